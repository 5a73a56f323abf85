/* Which route the `cpu` kernels take for a product or a convolution, and how much workspace that needs. The table in
 * tests/kernels checks their results. */
#include "kernels/trial.h"

#include <stdlib.h>

#define MIB (1 << 20)

static void use(const char *isa)
{
    setenv("SNUG_CPU_ISA", isa, 1);
}

/* The tasks must hold each of `wanted`, which ends with NULL. Returns the largest workspace. */
static double check_plan(const char *text, snug_dtype dtype, int threads, const char *const *wanted)
{
    program *source = program_parse(text, false);
    trial run;
    trial_open(&run, source, (setting){"cpu", "cpu", threads, dtype, NULL, NULL}, true);
    assert_ok(&run.harness, snug_describe(run.harness.runtime, "tasks"));
    for (; *wanted; wanted++)
        assert_contains(run.harness.events, *wanted);
    double largest = 0;
    for (int task = 0, count = harness_count(&run.harness, "task"); task < count; task++) {
        const double bytes = harness_number(&run.harness, "task", task, "workspace_bytes");
        largest = bytes > largest ? bytes : largest;
    }
    trial_close(&run);
    program_free(source);
    return largest;
}

#define TASK(op, kernel) " op=" op " plugin=cpu kernel=" kernel
#define TASKS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ALL_PASSES(kernel) \
    TASKS(TASK("conv", kernel), TASK("conv_grad_input", kernel), TASK("conv_grad_weight", kernel))

static void each_kind_of_convolution_has_its_route(void **state)
{
    (void)state;
    use("");
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_F16; dtype += SNUG_F16 - SNUG_F32) {
        check_plan("conv([8,64,16,16] last, [64,64,3,3]) pads=1,1,1,1", dtype, 2, ALL_PASSES("winograd"));
        check_plan("conv([8,64,16,16] last, [64,64,3,3]) strides=2,2", dtype, 2, ALL_PASSES("direct"));
        check_plan("conv([2,16,6,6,6] last, [16,16,3,3,3])", dtype, 2, ALL_PASSES("patches"));
        check_plan("conv([8,64,16,16] last, [64,64,1,1])", dtype, 2, ALL_PASSES("direct"));
        check_plan("conv([8,64,16,16] last, [64,1,3,3]) groups=64", dtype, 2, ALL_PASSES("depthwise"));
    }
    check_plan("conv([16,960,7,7] last, [960,1,3,3]) groups=960 pads=1,1,1,1", SNUG_BF16, 2, ALL_PASSES("depthwise"));
    check_plan("conv([16,3,64,64] last, [64,3,7,7]) strides=2,2 pads=3,3,3,3", SNUG_BF16, 2,
               TASKS(TASK("conv", "direct"), TASK("conv_grad_weight", "direct")));
    /* The corner taps meet only padding, so their gradient must be exactly zero. */
    check_plan("conv([512,64,1,8] last, [64,64,3,3]) pads=1,1,1,1", SNUG_F32, 2,
               TASKS(TASK("conv_grad_weight", "direct")));
}

static void what_follows_a_gradient_joins_its_product(void **state)
{
    (void)state;
    use("");
    check_plan("r = relu([9,35]); matmul(r, [35,7]); neg(r)", SNUG_F32, 1,
               TASKS(TASK("cpu::matmul_epilogue", "product")));
    check_plan("r = relu([2,8,6,6] last); conv(r, [7,8,1,1]) strides=2,2; neg(r)", SNUG_F32, 1,
               TASKS(TASK("cpu::conv_grad_input_epilogue", "direct")));
    check_plan("r = relu([8,64,16,16] last); conv(r, [64,64,3,3]); neg(r)", SNUG_F32, 1, ALL_PASSES("winograd"));
}

static void a_product_rounds_a_weight_that_only_it_reads(void **state)
{
    (void)state;
#ifdef __x86_64__
    const bool native = __builtin_cpu_supports("avx512bf16");
#else
    const bool native = false;
#endif
    const char *once = json_text("w = cast([35,35] f32) to=%d; matmul([9,35] bf16, w)", SNUG_BF16);
    const char *twice = json_text("%s; matmul(_, w)", once);
    use("avx2");
    check_plan(once, SNUG_F32, 1, TASKS(TASK("matmul", "product")));
    if (!native) {
        print_message("Skipping the rest: this CPU does not multiply bfloat16.\n");
        skip();
    }
    use("");
    check_plan(once, SNUG_F32, 1, TASKS(TASK("cpu::matmul", "product phase=forward")));
    check_plan(twice, SNUG_F32, 1, TASKS(TASK("matmul", "product phase=forward")));
    check_plan(json_text("%s; relu(_); matmul(_, [35,7] bf16)", once), SNUG_F32, 1,
               TASKS(TASK("cpu::matmul", "product phase=backward")));
}

/* Each tensor here is broadcast, or small beside the scores or patches that must never be held. */
static void workspaces_stay_small(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int mib;
    } cases[] = {
        {"matmul([4096,256] spread, [4096,256] spread) transpose_b=1; sum(_) axes=0,1", 3},
        {"conv([512,16,32,32] spread, [16,16,7,7]); sum(_) axes=0,2,3", 2},
        {"conv([512,128,14,14] spread, [128,128,3,3]); sum(_) axes=0,2,3", 12},
        {"x = [1,2,4096,16]; attention(x, x, x) scale=1", 3},
    };
    use("");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_in_range(check_plan(cases[i].text, SNUG_BF16, 2, TASKS("")), 1, cases[i].mib * MIB);
}

#define GROUPED_HEADS                                                                            \
    "q = [1,4,400,8]; expand([1,2,1,400,8]) shape=1,2,2,400,8; k = reshape(_) shape=1,4,400,8; " \
    "expand([1,2,1,400,8]) shape=1,2,2,400,8; v = reshape(_) shape=1,4,400,8; "

static void a_decoder_layer_has_its_kernels(void **state)
{
    (void)state;
    use("");
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_F16; dtype++) {
        check_plan("x = [48,64]; y = matmul(x, [64,96] frozen); matmul(x, [64,8]); matmul(_, [8,96]); add(y, _)", dtype,
                   2, TASKS(TASK("matmul", "thin"), TASK("cpu::matmul_epilogue", "product")));
        check_plan("silu([4,9]); mul(_, [4,9]); matmul(_, [9,5])", dtype, 1,
                   TASKS(TASK("cpu::gated_with_grad", "vector gated_grad")));
        check_plan("silu([4,9]); mul(_, [4,9])", dtype, 1,
                   TASKS(TASK("cpu::gated", "vector gated"), TASK("cpu::gated_grad", "vector gated_grad")));
        check_plan("x = neg([3,9]); layer_norm(x) epsilon=0.1; tanh(_); add(_, x); tanh(_)", dtype, 1,
                   TASKS(TASK("cpu::layer_norm_grad", "vector layer_norm_grad")));
    }
}

static void products_before_the_loss_skip_rows_unless_those_matter(void **state)
{
    (void)state;
    use("");
    static const char *const head = "linear_cross_entropy(_, [128,9], [64] i64 in=0:2) dx=1 dweight=1 ignore_index=0";
    check_plan(json_text("neg([64,128]); matmul(_, [128,128] frozen); gelu(_); %s", head), SNUG_F32, 1,
               TASKS(TASK("cpu::target_matmul", "product phase=forward"),
                     TASK("cpu::target_matmul", "product phase=backward")));
    check_plan(json_text("neg([64,128]); matmul(_, [128,128] frozen); softmax(_) axis=0; %s", head), SNUG_F32, 1,
               TASKS(TASK("matmul", "product phase=forward"), TASK("matmul", "product phase=backward")));
}

static void grouped_queries_repeat_no_keys(void **state)
{
    (void)state;
    use("");
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_F16; dtype++)
        check_plan(GROUPED_HEADS "attention(q, k, v) scale=1", dtype, 1,
                   TASKS(TASK("cpu::grouped_attention", "tiles"), TASK("cpu::grouped_attention_grad", "tiles")));
}

static results run_on(const program *source, snug_dtype dtype, int threads)
{
    trial run;
    results found;
    trial_open(&run, source, (setting){"cpu", "cpu", threads, dtype, NULL, NULL}, true);
    assert_ok(&run.harness, trial_run(&run, &found));
    trial_close(&run);
    return found;
}

/* More threads than heads cut each head into pieces. */
static void threads_change_no_bit_of_attention(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "attention([1,1,500,20], [1,1,430,20], [1,1,430,9], -, key) scale=0.3 dropout=0.1",
        "attention([1,1,500,20], [1,1,430,20], [1,1,430,9]) scale=0.3 causal=1",
        GROUPED_HEADS "windowed_attention(q, k, v) scale=0.3 causal=1 window=150",
        GROUPED_HEADS "windowed_attention(q, k, v, -, -, [1,1,400,1] i64 in=0:60, [1,1,1,1]{33} i64) scale=1 causal=1",
    };
    use("");
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        program *source = program_parse(cases[i / 2], false);
        results alone = run_on(source, i % 2 ? SNUG_BF16 : SNUG_F32, 1);
        for (int threads = 3; threads < 10; threads += 5) {
            results shared = run_on(source, i % 2 ? SNUG_BF16 : SNUG_F32, threads);
            for (int k = 0; k < alone.count; k++)
                assert_memory_equal(shared.arrays[k].data, alone.arrays[k].data,
                                    (size_t)snug_type_bytes(&alone.arrays[k].type));
            results_free(&shared);
        }
        results_free(&alone);
        program_free(source);
    }
}

static void a_wrong_setting_is_named(void **state)
{
    (void)state;
    use("sse");
    harness test;
    harness_open(&test, "{'model': {'use': 'zoo', 'name': 'lenet'}, 'train': {'batch': 1}}");
    assert_fails(&test, snug_plan(test.runtime), SNUG_BAD_INPUT, "SNUG_CPU_ISA is \"sse\"");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_convolution_has_its_route),
        cmocka_unit_test(what_follows_a_gradient_joins_its_product),
        cmocka_unit_test(a_product_rounds_a_weight_that_only_it_reads),
        cmocka_unit_test(workspaces_stay_small),
        cmocka_unit_test(a_decoder_layer_has_its_kernels),
        cmocka_unit_test(products_before_the_loss_skip_rows_unless_those_matter),
        cmocka_unit_test(grouped_queries_repeat_no_keys),
        cmocka_unit_test(threads_change_no_bit_of_attention),
        cmocka_unit_test(a_wrong_setting_is_named),
    };
    return cmocka_run_group_tests_name("routes", tests, NULL, NULL);
}
