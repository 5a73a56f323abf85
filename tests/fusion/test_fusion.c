/* What the cpu kernels fuse, and what they must leave apart. tests/kernels checks the numbers. */
#include "kernels/trial.h"

#include <snug/kernel.h>
#include <stdio.h>

typedef struct expected {
    const char *phase, *kernel;
    int tasks;
} expected;

static int count_tasks(const harness *test, const char *phase, const char *kernel)
{
    char fields[200];
    snprintf(fields, sizeof fields, " kernel=vector %s phase=%s name=%s ", kernel, phase, PROGRAM_NODE);
    int count = 0;
    for (const char *at = test->events; (at = strstr(at, fields)); at++)
        count++;
    return count;
}

static void check_tasks(bool gradients, const char *text, const expected *wanted)
{
    program *source = program_parse(text, false);
    trial run;
    results found;
    trial_open(&run, source, (setting){"cpu", "cpu", 1, SNUG_F32, NULL, NULL}, gradients);
    assert_ok(&run.harness, trial_run(&run, &found));
    assert_ok(&run.harness, snug_describe(run.harness.runtime, "tasks"));
    for (; wanted->kernel; wanted++)
        if (count_tasks(&run.harness, wanted->phase, wanted->kernel) != wanted->tasks)
            fail_msg("%s\nshould have %d %s tasks \"%s\", but has:\n%s", text, wanted->tasks, wanted->phase,
                     wanted->kernel, run.harness.events);
    results_free(&found);
    trial_close(&run);
    program_free(source);
}

#define CHECK(text, ...) check_tasks(true, text, (const expected[]){__VA_ARGS__, {0}})
#define NORM "batch_norm([4,8,9,9] last, [8] f32, [8] f32)"

static void a_chain_becomes_one_task(void **state)
{
    (void)state;
    CHECK("add([9,40], [40]); dropout(_, key) rate=0.1 batch_axis=0; add(_, [9,40]); tanh(_)",
          {"forward", "add dropout add tanh", 1});
}

static void a_long_chain_is_cut_into_programs(void **state)
{
    (void)state;
    char text[400] = "neg([40])";
    for (int k = 0; k < 18; k++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "; neg(_)");
    CHECK(text, {"forward", "neg neg neg", 1}, {"forward", "neg", 0});
}

static void what_the_backward_pass_reads_stays_a_value(void **state)
{
    (void)state;
    CHECK("add([9,40], [40]); gelu(_); neg(_)", {"forward", "add", 1}, {"forward", "gelu neg", 1},
          {"backward", "neg gelu_grad", 1});
}

static void a_broadcast_result_is_computed_once(void **state)
{
    (void)state;
    CHECK("neg([40]); add(_, [9,40])", {"forward", "neg", 1}, {"forward", "add", 1});
}

static void terms_are_not_held_across_other_work(void **state)
{
    (void)state;
    CHECK("a = softmax([9,40]) axis=1; b = cumsum([9,40]) axis=1; c = cumsum([9,40]) axis=1; s = sub(b, c); add(s, a)",
          {"forward", "sub add", 1});
    CHECK("b = cumsum([9,40]) axis=1; c = cumsum([9,40]) axis=1; s = sub(b, c); a = softmax([9,40]) axis=1; add(s, a)",
          {"forward", "sub", 1}, {"forward", "add", 1});
    CHECK("b = cumsum([9,40]) axis=1; s = neg(b); a = softmax([9,40]) axis=1; add(s, a)", {"forward", "neg add", 1});
}

static void searches_and_sampling_stay_whole_in_training(void **state)
{
    (void)state;
    CHECK("x = [9,40]; top_k(x) axis=1 k=12; gather_elements(x, _) axis=1", {"forward", "top_k", 1});
    CHECK("grid_sample([2,3,4,5], [2,3,7,2])", {"forward", "grid_sample", 1}, {"backward", "grid_sample_grad_input", 1},
          {"backward", "grid_sample_grad_grid", 1});
}

static void batch_norm_takes_its_relu_both_ways(void **state)
{
    (void)state;
    CHECK(NORM "; relu(_)", {"forward", "batch_statistics", 1}, {"forward", "normalize relu", 1},
          {"backward", "relu_grad batch_norm_grad", 1});
    CHECK(NORM "; add(_, [4,8,9,9] last); relu(_)", {"forward", "normalize add relu", 1},
          {"backward", "batch_norm_grad", 1});
}

static void a_pool_takes_the_relu_after_a_convolution(void **state)
{
    (void)state;
    CHECK("conv([2,3,8,8], [8,3,3,3]); relu(_); avg_pool(_) kernel=2,2", {"forward", "relu avg_pool", 1},
          {"forward", "relu", 0}, {"backward", "avg_pool_grad relu_grad", 1});
    CHECK("conv([2,3,8,8], [8,3,3,3]); relu(_); max_pool(_) kernel=2,2", {"forward", "relu max_pool", 1},
          {"forward", "relu", 0}, {"backward", "max_pool_grad relu_grad", 1});
}

static void sparse_gradients_add_in_place(void **state)
{
    (void)state;
    CHECK("x = [9,40]; slice(x) starts=0,0 steps=1,1 shape=1,40; slice(x) starts=1,0 steps=1,1 shape=1,40; "
          "slice(x) starts=2,0 steps=1,1 shape=1,40",
          {"backward", "unslice", 1}, {"backward", "unslice add", 2});
    CHECK("x = [9,40]; gather(x, [3] i64 in=0:9) axis=0; exp(x)", {"backward", "index_add add", 1});
}

static void an_update_reads_a_narrow_gradient(void **state)
{
    (void)state;
    check_tasks(false, "g = cast([40] bf16) to=1; norm(g); sgd_update([40], g, 0.1, 1, []{1} bool)",
                (const expected[]){{"forward", "to_float32", 0}, {"forward", "norm", 1}, {"forward", "sgd", 1}, {0}});
}

static void a_decayed_moment_becomes_zero(void **state)
{
    (void)state;
    program *source =
        program_parse("adam_update([1], [1]{0}, 0.1, 1, []{1} bool, [1]{1.2e-38}, [1]{1e-40}, []{9})", false);
    trial run;
    results found;
    trial_open(&run, source, (setting){"cpu", "cpu", 1, SNUG_F32, NULL, NULL}, false);
    assert_ok(&run.harness, trial_predict(&run, &found));
    for (int moment = 1; moment <= 2; moment++)
        assert_memory_equal(found.arrays[moment].data, &(float){0}, sizeof(float));
    results_free(&found);
    trial_close(&run);
    program_free(source);
}

static snug_status run_marked_relu(snug_host *host, const snug_launch *launch)
{
    (void)host;
    for (int64_t i = 0; i < snug_type_elements(&launch->outputs->type); i++)
        ((float *)launch->outputs->data)[i] = 7;
    return SNUG_OK;
}

static snug_status choose_relu(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    out_choice->run = snug_node_is(offer->node, "relu") ? run_marked_relu : NULL;
    return SNUG_OK;
}

static void a_kernel_that_comes_first_keeps_its_nodes(void **state)
{
    (void)state;
    static const snug_kernels table = {sizeof table, "cpu", choose_relu, NULL, NULL};
    static const snug_entry entry = {sizeof entry, "kernel", "marked", "a relu that gives 7", .table = &table};
    static const snug_entry *const entries[] = {&entry, NULL};
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    program *source = program_parse(
        "a = conv([2,3,4,4], [8,3,3,3]); relu(a); avg_pool(_) kernel=2,2; " NORM "; relu(_); neg(_); abs(_)", false);
    trial run;
    results found;
    trial_open(&run, source, (setting){"cpu", "marked', 'cpu", 1, SNUG_F32, NULL, NULL}, false);
    assert_ok(&run.harness, snug_add_plugin(run.harness.runtime, &plugin));
    assert_ok(&run.harness, trial_predict(&run, &found));
    assert_int_equal(found.count, 2);
    for (int k = 0; k < found.count; k++)
        assert_near(((const float *)found.arrays[k].data)[0], 7, 1e-6);
    results_free(&found);
    trial_close(&run);
    program_free(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_becomes_one_task),
        cmocka_unit_test(a_long_chain_is_cut_into_programs),
        cmocka_unit_test(what_the_backward_pass_reads_stays_a_value),
        cmocka_unit_test(a_broadcast_result_is_computed_once),
        cmocka_unit_test(terms_are_not_held_across_other_work),
        cmocka_unit_test(searches_and_sampling_stay_whole_in_training),
        cmocka_unit_test(batch_norm_takes_its_relu_both_ways),
        cmocka_unit_test(a_pool_takes_the_relu_after_a_convolution),
        cmocka_unit_test(sparse_gradients_add_in_place),
        cmocka_unit_test(an_update_reads_a_narrow_gradient),
        cmocka_unit_test(a_decayed_moment_becomes_zero),
        cmocka_unit_test(a_kernel_that_comes_first_keeps_its_nodes),
    };
    return cmocka_run_group_tests_name("fusion", tests, NULL, NULL);
}
