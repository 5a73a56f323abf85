/* Training in the precisions `int16` and `auto`. Given manifests as arguments, it measures their gradients' errors
 * instead. */
#include "folders.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ZOO(options, batch) "{'model': {'use': 'zoo', " options "}, 'train': {'batch': " #batch "}, " SYNTHETIC "}"
#define TRANSFORMER "'layers': 2, 'width': 128, 'heads': 2, 'vocabulary': 2100, 'seq': 64"
#define SMALL_GPT ZOO("'name': 'gpt2', " TRANSFORMER, 2)
#define SMALL_RESNET ZOO("'name': 'cifar_resnet', 'depth': 8", 48)
#define WIDE_MLP ZOO("'name': 'mlp', 'inputs': 256, 'width': 256, 'depth': 2, 'num_classes': 256", 256)

/* Makes the tests the same on every CPU that has integer kernels. */
static void imitate_avx2(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        setenv("SNUG_CPU_ISA", "avx2", 1);
        return;
    }
#endif
    skip();
}

static void open_with(harness *test, const char *manifest, const char *settings)
{
    harness_open(test, "%s", manifest);
    apply_settings(test, json_text("device.threads=1 %s", settings));
}

static int integer_tasks(harness *test)
{
    int count = 0;
    test->events[test->events_length = 0] = '\0';
    assert_ok(test, snug_describe(test->runtime, "tasks"));
    for (const char *at = test->events; (at = strstr(at, "kernel=int16")); at++)
        count++;
    return count;
}

/* One step of SGD so long that the weights' own rounding does not count. */
static weights gradient_in(const char *manifest, const char *precision)
{
    harness test;
    open_with(&test, manifest, json_text("precision=%s optimizer={'use':'sgd','lr':1024}", precision));
    assert_ok(&test, snug_plan(test.runtime));
    const weights before = read_weights(&test);
    take_steps(&test, 1);
    const weights after = read_weights(&test);
    for (size_t i = 0; i < after.count; i++)
        after.values[i] -= before.values[i];
    free(before.values);
    harness_close(&test);
    return after;
}

static double error_in(const char *manifest, const char *precision, weights exact)
{
    const weights own = gradient_in(manifest, precision);
    double errors = 0, squares = 0;
    for (size_t i = 0; i < own.count; i++) {
        errors += pow((double)own.values[i] - exact.values[i], 2);
        squares += pow(exact.values[i], 2);
    }
    free(own.values);
    return sqrt(errors / squares);
}

/* Returns int16's error. */
static double expect_as_exact_as_bfloat16(const char *name, const char *manifest)
{
    const weights exact = gradient_in(manifest, "fp32");
    const double integers = error_in(manifest, "int16", exact), halves = error_in(manifest, "bf16", exact);
    free(exact.values);
    print_message("%s: the gradient is off by %.4f%% in int16 and %.4f%% in bf16\n", name, 100 * integers,
                  100 * halves);
    assert_true(integers <= halves);
    return integers;
}

static void gradients_are_as_exact_as_in_bfloat16(void **state)
{
    (void)state;
    imitate_avx2();
    const char *lora = json_text("{'model': {'use': 'huggingface', 'path': '%s', 'seq': 64}, 'adapter': 'lora', "
                                 "'train': {'batch': 2}, " SYNTHETIC "}",
                                 write_deep_llama());
    assert_true(expect_as_exact_as_bfloat16("lenet", ZOO("'name': 'lenet'", 64)) > 0);
    assert_true(expect_as_exact_as_bfloat16("bert", ZOO("'name': 'bert', " TRANSFORMER, 2)) > 0);
    assert_true(expect_as_exact_as_bfloat16("gpt2", SMALL_GPT) > 0);
    assert_true(expect_as_exact_as_bfloat16("llama with LoRA", lora) > 0);
    assert_true(expect_as_exact_as_bfloat16("resnet", SMALL_RESNET) > 0);
}

static int resnet_tasks(const char *precision)
{
    harness test;
    open_with(&test, SMALL_RESNET, json_text("precision=%s", precision));
    const int tasks = integer_tasks(&test);
    harness_close(&test);
    return tasks;
}

static void bfloat16_loses_little_by_winograd_in_integers(void **state)
{
    (void)state;
    imitate_avx2();
    assert_true(resnet_tasks("bf16") > 0);
    assert_int_equal(resnet_tasks("fp16"), 0);
    const weights exact = gradient_in(SMALL_RESNET, "fp32");
    const double with_integers = error_in(SMALL_RESNET, "bf16", exact);
    setenv("SNUG_CPU_ISA", "baseline", 1);
    assert_int_equal(resnet_tasks("bf16"), 0);
    const double without = error_in(SMALL_RESNET, "bf16", exact);
    print_message("bf16 is off by %.2f%% with integers and %.2f%% without\n", 100 * with_integers, 100 * without);
    assert_true(with_integers < 1.1 * without);
    free(exact.values);
}

/* Each of the later two layers has three products. The first reads the data, whose features may be in any units. */
static void raw_features_and_named_nodes_stay_in_float32(void **state)
{
    (void)state;
    static const struct {
        const char *precision;
        int tasks;
    } cases[] = {{"fp32", 0},
                 {"int16", 6},
                 {"{'use':'int16','float32_nodes':['layers.1']}", 3},
                 {"{'use':'auto','float32_nodes':['layers.1']}", 3},
                 {"{'use':'int16','float32_operators':['matmul']}", 0}};
    imitate_avx2();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_with(&test, WIDE_MLP, json_text("precision=%s", cases[i].precision));
        assert_int_equal(integer_tasks(&test), cases[i].tasks);
        harness_close(&test);
    }
}

static weights train_within(const char *manifest, const char *budget)
{
    harness test;
    open_with(&test, manifest, json_text("precision=int16 device.threads=3 %s", budget));
    take_steps(&test, 2);
    assert_int_equal(planned(&test, "recomputed_tasks") > 0, *budget != 0);
    const weights trained = read_weights(&test);
    harness_close(&test);
    return trained;
}

static void recomputing_changes_no_bit(void **state)
{
    (void)state;
    imitate_avx2();
    assert_same_bits(train_within(SMALL_GPT, ""), train_within(SMALL_GPT, "checkpoint=sqrt train.micro_batch=2"));
    assert_same_bits(train_within(SMALL_RESNET, ""),
                     train_within(SMALL_RESNET, "checkpoint=sqrt train.micro_batch=48"));
}

static void a_weight_that_is_not_finite_fails_the_step(void **state)
{
    (void)state;
    static float values[256 * 256];
    imitate_avx2();
    for (int i = 0; i < 2; i++) {
        harness test;
        open_with(&test, WIDE_MLP, "precision=int16");
        values[1000] = i ? NAN : INFINITY;
        assert_ok(&test,
                  snug_write_weight(test.runtime, &(snug_array){"layers.1.weight", {SNUG_F32, 2, {256, 256}}, values}));
        assert_int_equal(snug_step(test.runtime, NULL, NULL), SNUG_NOT_FINITE);
        harness_close(&test);
    }
}

static void expect_choice(const char *isa, const char *asked, const char *taken)
{
    harness test;
    setenv("SNUG_CPU_ISA", isa, 1);
    open_with(&test, WIDE_MLP, json_text("precision={'use':'%s','float32_nodes':['layers.1']}", asked));
    assert_ok(&test, snug_plan(test.runtime));
    assert_contains(test.events, json_text("the precision '%s' takes '%s'", asked, taken));
    assert_contains(test.events, json_text(" precision=%s ", taken));
    harness_close(&test);
}

static void the_choice_goes_by_the_instructions_and_is_told(void **state)
{
    (void)state;
    expect_choice("baseline", "auto", "fp32");
    expect_choice("baseline", "int16", "fp32");
    imitate_avx2();
    expect_choice("avx2", "auto", "int16");
#ifdef __x86_64__
    expect_choice("", "auto", __builtin_cpu_supports("avx512bf16") ? "bf16" : "int16");
#endif
}

/* Returns its count of tasks in integers. */
static int resume_with(const char *isa, const char *settings)
{
    harness test;
    setenv("SNUG_CPU_ISA", isa, 1);
    open_with(&test, WIDE_MLP, settings);
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("auto.snug")));
    take_steps(&test, 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("auto.snug")));
    const int tasks = integer_tasks(&test);
    harness_close(&test);
    return tasks;
}

static void begin_with_auto(const char *isa)
{
    harness test;
    setenv("SNUG_CPU_ISA", isa, 1);
    open_with(&test, WIDE_MLP, "precision=auto");
    take_steps(&test, 1);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("auto.snug")));
    harness_close(&test);
}

static void the_choice_is_kept_on_resume_unless_another_is_named(void **state)
{
    (void)state;
    imitate_avx2();
    begin_with_auto("avx2");
    for (int time = 0; time < 2; time++)
        assert_true(resume_with("", "precision=auto") > 0);
    assert_int_equal(resume_with("avx2", "precision=bf16"), 0);
    begin_with_auto("baseline");
    assert_int_equal(resume_with("avx2", "precision=auto"), 0);
    assert_true(resume_with("avx2", "precision=int16") > 0);
}

static void measure_manifests(void **state)
{
    for (char **path = *state; *path; path++) {
        char *manifest = read_whole_file(*path, NULL);
        expect_as_exact_as_bfloat16(*path, manifest);
        free(manifest);
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest given[] = {cmocka_unit_test_prestate(measure_manifests, (void *)(arguments + 1))};
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_are_as_exact_as_in_bfloat16),
                                       cmocka_unit_test(bfloat16_loses_little_by_winograd_in_integers),
                                       cmocka_unit_test(raw_features_and_named_nodes_stay_in_float32),
                                       cmocka_unit_test(recomputing_changes_no_bit),
                                       cmocka_unit_test(a_weight_that_is_not_finite_fails_the_step),
                                       cmocka_unit_test(the_choice_goes_by_the_instructions_and_is_told),
                                       cmocka_unit_test(the_choice_is_kept_on_resume_unless_another_is_named)};
    return count > 1 ? cmocka_run_group_tests(given, NULL, NULL) : cmocka_run_group_tests(tests, NULL, NULL);
}
