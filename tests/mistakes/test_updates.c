/* An optimizer whose update is not finite fails the step, and the last good state stays. */
#include "tests/core/runs.h"

#include "common/emit.h"

#include <snug/optimizer.h>

/* Momentum, times lr / lr for one weight, which is 0 / 0 at a rate of 0. */
static void update(snug_host *host, snug_graph *graph, const snug_update *given)
{
    const bool guards = snug_attr_int(host->options, "guards");
    const snug_value buffer = given->slot(given, "momentum_buffer", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value gradient =
        guards ? emit_binary(graph, "mul", given->gradient, given->gradient_scale) : given->gradient;
    snug_value next = emit_binary(graph, "add", emit_with_scalar(graph, "mul", buffer, 0.9), gradient);
    if (strstr(graph->value(graph, given->weight)->name, "layers.1.weight"))
        next = emit_binary(graph, "mul", next, emit_binary(graph, "div", given->lr, given->lr));
    const snug_value olds[] = {buffer, given->weight},
                     news[] = {next,
                               emit_binary(graph, "sub", given->weight, emit_binary(graph, "mul", next, given->lr))};
    for (int i = 0; i < 2; i++)
        graph->assign(graph, olds[i],
                      guards ? graph->add(graph, "where", SNUG_VALUES(given->apply, news[i], olds[i]), SNUG_NO_ATTRS)
                             : news[i]);
}

static void open_with(harness *test, uint32_t flags, const char *keys)
{
    static const snug_option options[] = {SNUG_OPTION("lr", FLOAT, "0.1", .help = "the rate"),
                                          SNUG_OPTION("guards", BOOL, "false", .help = "as the flag says"),
                                          {0}};
    const snug_optimizer table = {sizeof table, flags, .update = update};
    harness_open(test, "{%s, 'optimizer': {'use': 'mine', 'guards': %s}}", keys,
                 flags & SNUG_OPTIMIZER_GUARDED ? "true" : "false");
    assert_ok(test,
              snug_add_entry(
                  test->runtime,
                  &(snug_entry){sizeof(snug_entry), "optimizer", "mine", .options = options, .table = &table}, NULL));
}

static void an_update_that_is_not_finite_fails_the_step_and_changes_nothing(void **state)
{
    (void)state;
    static const char *const layouts[] = {"'precision': 'fp32'",
                                          "'train': {'micro_batch': 1}",
                                          "'precision': 'fp16', 'scaler': {'init_scale': 8, 'growth_interval': 1}",
                                          "'parallel': {'data': {'size': 2, 'shard_optimizer': true}}",
                                          "'parallel': {'pipeline': 2}",
                                          "'parallel': {'tensor': 2}"};
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {2, 6}}, (float[12]){1, 2, 3, 0, 0, 0, -1, 1}},
                                 {"labels", {SNUG_U8, 1, {2}}, (uint8_t[]){0, 2}}};
    const snug_batch batch = {arrays, 2};
    for (uint32_t i = 0; i < 4 * sizeof layouts / sizeof *layouts; i++) {
        harness runs[2];
        for (int fails = 0; fails < 2; fails++) {
            harness *test = &runs[fails];
            open_with(test, i % 4 | (fails ? 0 : SNUG_OPTIMIZER_FINITE), json_text(MLP ", %s", layouts[i / 4]));
            assert_ok(test, snug_step(test->runtime, &batch, NULL));
            if (fails) {
                assert_ok(test, snug_set_learning_rate(test->runtime, 0));
                assert_fails(test, snug_step(test->runtime, &batch, NULL), SNUG_NOT_FINITE,
                             "optimizer \"mine\": its update is not finite");
                assert_ok(test, snug_set_learning_rate(test->runtime, 0.1));
            }
            assert_ok(test, snug_step(test->runtime, &batch, NULL));
        }
        assert_near(harness_number(&runs[1], "step", -1, "loss_scale"),
                    harness_number(&runs[0], "step", -1, "loss_scale"), 0);
        assert_same_bits(read_weights(&runs[0]), read_weights(&runs[1]));
        harness_close(&runs[0]);
        harness_close(&runs[1]);
    }
}

static void one_that_vouched_for_its_update_in_vain_saves_nothing(void **state)
{
    (void)state;
    harness test;
    open_with(&test, SNUG_OPTIMIZER_FINITE, MLP ", " SYNTHETIC ", 'train': {'batch': 2}");
    assert_ok(&test, snug_set_learning_rate(test.runtime, 0));
    take_steps(&test, 1);
    assert_fails(&test, snug_save_weights(test.runtime, scratch_path("w")), SNUG_NOT_FINITE,
                 "\"layers.1.weight\" is not finite");
    assert_fails(&test, snug_save_snapshot(test.runtime, scratch_path("s")), SNUG_NOT_FINITE, "nothing is saved");
    harness_close(&test);
}

static void adam_refuses_to_divide_by_zero(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        harness test;
        harness_open(&test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': {'eps': %s}}",
                     i ? "1e-50" : "0");
        assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, "optimizer.eps is 0 in float32");
        harness_close(&test);
    }
}

static void the_check_holds_no_second_copy_of_the_state(void **state)
{
    (void)state;
    double least[2];
    weights trained[2];
    for (int checked = 0; checked < 2; checked++) {
        harness test;
        open_with(&test, checked ? 0 : SNUG_OPTIMIZER_FINITE,
                  "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 64, 'width': 64, 'depth': 40}, " SYNTHETIC
                  ", 'train': {'batch': 1}, 'memory': {'budget': 1, 'offload_dir': '.'}");
        assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "");
        least[checked] = harness_number(&test, "error", -1, "minimum_bytes");
        assert_ok(&test, snug_set(test.runtime, "memory.budget", json_text("%.0f", least[checked])));
        take_steps(&test, 2);
        assert_true(harness_number(&test, "plan", -1, "offloaded_bytes") > 0);
        trained[checked] = read_weights(&test);
        harness_close(&test);
    }
    assert_true(least[1] - least[0] < 2 * 64 * 64 * sizeof(float)); /* of the 40 layers, it holds one more */
    assert_same_bits(trained[0], trained[1]);
}

/* The instance is the block that it asks of its slot, while it lets ranks divide a weight anywhere. */
static void update_with_slot(snug_host *host, snug_graph *graph, const snug_update *given)
{
    const int64_t block = *(const int64_t *)host->self;
    given->typed_slot(given, "scales", &(snug_type){.dtype = block == 1 ? 0 : SNUG_F16}, block);
    graph->assign(graph, given->weight, emit_binary(graph, "sub", given->weight, given->gradient));
}

static void a_slot_that_ranks_cannot_divide_or_with_no_dtype_is_refused(void **state)
{
    (void)state;
    static const snug_option options[] = {SNUG_OPTION("lr", FLOAT, "0.1", .help = "the rate"), {0}};
    static const snug_optimizer table = {sizeof table, SNUG_OPTIMIZER_ELEMENTWISE, .update = update_with_slot};
    static const snug_entry entry = {sizeof entry, "optimizer", "mine", .options = options, .table = &table};
    static const int64_t blocks[] = {-1, 1, 48};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) {
        harness test;
        harness_open(&test,
                     "{" MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': 'mine', 'parallel': {'tensor': 2}}");
        assert_ok(&test, snug_add_entry(test.runtime, &entry, (void *)&blocks[i]));
        assert_fails(&test, snug_plan(test.runtime), SNUG_FAILED, "a block that fits");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_that_ranks_cannot_divide_or_with_no_dtype_is_refused),
        cmocka_unit_test(an_update_that_is_not_finite_fails_the_step_and_changes_nothing),
        cmocka_unit_test(one_that_vouched_for_its_update_in_vain_saves_nothing),
        cmocka_unit_test(adam_refuses_to_divide_by_zero),
        cmocka_unit_test(the_check_holds_no_second_copy_of_the_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
