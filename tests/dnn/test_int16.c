/* The kernels that multiply block-scaled integers, against float32 and under the guard, on each instruction set. */
#include "kernels/guard.h"
#include "kernels/trial.h"

#include <math.h>
#include <snug/graph.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Of a result's root mean square. Rounding both operands to bfloat16 gives five times as much. */
#define TYPICAL_ERROR 0x1p-11

static const char *const levels[] = {"avx2", "avx_vnni", "avx512bw", "avx512"};

static bool has_integers(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

/* Returns whether a task took integers. */
static bool run_program(const program *source, int64_t allows, int threads, bool gradients, results *out)
{
    trial run;
    trial_open(&run, source, (setting){"cpu", "cpu", threads, SNUG_F32, open_bundled_plugin("kernel", "cpu"), NULL},
               gradients);
    run.model.allows = allows;
    assert_ok(&run.harness, trial_run(&run, out));
    results again;
    guard_rehearse(false);
    assert_ok(&run.harness, trial_run(&run, &again));
    for (int k = 0; k < again.count; k++)
        assert_memory_equal(again.arrays[k].data, out->arrays[k].data, (size_t)snug_type_bytes(&again.arrays[k].type));
    results_free(&again);
    assert_ok(&run.harness, snug_describe(run.harness.runtime, "tasks"));
    const bool integers = strstr(run.harness.events, "kernel=int16");
    trial_close(&run);
    return integers;
}

/* What is not finite in float32 must not be finite here, and the other way round. */
static void expect_close(const char *text, const snug_array *got, const snug_array *wanted, double allowed)
{
    long double errors = 0, squares = 0, worst = 0;
    const int64_t count = snug_type_elements(&got->type);
    for (int64_t i = 0; i < count; i++) {
        const long double own = array_get(got, i), exact = array_get(wanted, i);
        if (!isfinite(own) != !isfinite(exact))
            fail_msg("%s: element %lld of %s is %Lg, not %Lg", text, (long long)i, got->name, own, exact);
        if (!isfinite(exact))
            continue;
        errors += (own - exact) * (own - exact);
        squares += exact * exact;
        worst = fmaxl(worst, fabsl(own - exact));
    }
    if (sqrtl(errors) > allowed * sqrtl(squares) || worst > 16 * allowed * sqrtl(squares / (long double)count))
        fail_msg("%s on %s: %s is off by %Lg, and at most %Lg", text, getenv("SNUG_CPU_ISA"), got->name,
                 sqrtl(errors / squares), worst);
}

static int threads_for(const char *text, size_t level)
{
    return (level + strlen(text)) % 2 ? 1 : 3;
}

static void compare(const char *text, const program *source, bool gradients, bool integers, double allowed)
{
    if (!has_integers())
        skip();
    results wanted, got;
    setenv("SNUG_CPU_ISA", "", 1);
    assert_false(run_program(source, 0, 1, gradients, &wanted));
    for (size_t level = 0; level < COUNT(levels); level++) {
        setenv("SNUG_CPU_ISA", levels[level], 1);
        if (run_program(source, SNUG_ALLOWS_INT16, threads_for(text, level), gradients, &got) != integers)
            fail_msg("%s on %s %s integers", text, levels[level], integers ? "takes no" : "takes");
        for (int k = 0; k < got.count; k++)
            expect_close(text, &got.arrays[k], &wanted.arrays[k], allowed);
        results_free(&got);
    }
    results_free(&wanted);
}

static void check(const char *text, bool integers, double allowed)
{
    program *source = program_parse(text, false);
    compare(text, source, true, integers, allowed);
    program_free(source);
}

static void products_and_their_gradients_are_close(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "matmul([301,263], [263,277], [277] f32)",
        "matmul([290,257], [273,257]) transpose_b=1",
        "matmul([262,295], [262,321]) transpose_a=1",
        "matmul([263,289] inset, [258,263] inset) transpose_a=1 transpose_b=1",
        "matmul([250,1701], [1701,200] frozen)",
        "matmul([130,1100], [1100,700])",
        "matmul([70,5000], [5000,400] frozen)",
        "matmul([2,200,256], [2,256,260])",
        "w = cast([270,290] bf16 frozen) to=1; matmul([288,290], w) transpose_b=1",
        "w = cast([291,270] f16 frozen) to=1; matmul([288,291], w)",
        "r = relu([280,260]); matmul(r, [260,270]); neg(r)",
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check(cases[i], true, TYPICAL_ERROR);
}

static void a_head_is_close(void **state)
{
    (void)state;
    check("linear_cross_entropy([250,192], [2300,192] frozen, [250] i64 in=0:2300) transpose_b=1 dx=1 scale=0.2", true,
          TYPICAL_ERROR);
    /* A class's errors have one peak, beside which crossed pairs keep a bit less. */
    check("linear_cross_entropy([250,192], [192,700], [250] i64 in=0:700) dx=1 dweight=1 scale=0.2", true,
          2 * TYPICAL_ERROR);
}

static void attention_is_close(void **state)
{
    (void)state;
    check("attention([1,2,150,64], [1,2,301,64], [1,2,301,40]) scale=0.125", true, TYPICAL_ERROR);
    check("attention([1,2,107,33], [1,2,107,33] swapped, [1,2,107,80]) causal=1 scale=0.3", true, TYPICAL_ERROR);
    check("attention([1,1,32,32], [1,1,32,32], [1,1,32,32], [1,1,32,32] holes frozen) scale=0.2", true, TYPICAL_ERROR);
}

static void products_that_would_gain_nothing_stay_exact(void **state)
{
    (void)state;
    check("matmul([300,256], [256,8])", false, 0x1p-20);
    check("matmul([2,256], [256,300])", false, 0x1p-20);
    check("matmul([200,200] stepped, [200,200] stepped)", false, 0x1p-20);
}

enum { SIDE = 256, DEPTH = 1536 };

/* `element` gives each of the two operands' elements, by its line and its place along the depth. */
static void check_operands(float (*element)(int operand, int line, int step))
{
    for (int turned = 0; turned < 2; turned++) {
        const char *text =
            turned ? "matmul([1536,256], [1536,256]) transpose_a=1" : "matmul([256,1536], [256,1536]) transpose_b=1";
        program *source = program_parse(text, false);
        for (int operand = 0; operand < 2; operand++)
            for (int i = 0; i < SIDE * DEPTH; i++)
                array_set(&source->statements[operand].tensor.stored, i,
                          turned ? element(operand, i % SIDE, i / SIDE) : element(operand, i / DEPTH, i % DEPTH));
        compare(text, source, false, true, TYPICAL_ERROR);
        program_free(source);
    }
}

/* Parallel lines give the largest sums that there are, whether they are level or have a few peaks. */
static float parallel(int operand, int line, int step)
{
    return step % (1 + line % 8 * (line % 8) * 20) ? 0 : operand && line % 3 ? -1.0F - (float)line / SIDE : 1;
}

static float noise(int operand, int line, int step)
{
    uint64_t seed = ((uint64_t)operand * SIDE + (uint64_t)line) * DEPTH + (uint64_t)step;
    return test_random_float(&seed);
}

/* Their squares overflow and underflow. */
static float extreme(int operand, int line, int step)
{
    return noise(operand, line, step) * (operand ? 1e-30F : 3e38F);
}

static float spoilt(int operand, int line, int step)
{
    static const float values[] = {NAN, INFINITY, -INFINITY};
    return line % 50 == 7 && step == line * 6 + operand ? values[line % 3] : line == 9 ? 0 : noise(operand, line, step);
}

static void no_sum_overflows(void **state)
{
    (void)state;
    check_operands(parallel);
}

static void the_range_is_that_of_float32(void **state)
{
    (void)state;
    check_operands(extreme);
}

static void what_is_not_finite_spoils_its_own_results_alone(void **state)
{
    (void)state;
    check_operands(spoilt);
}

/* Winograd's transforms magnify the error about five times, which leaves it under half of bfloat16's. */
#define WINOGRAD_ERROR 0x1p-10

static const char *const routes[] = {"direct", "winograd", "patches"};
static const char *const passes[] = {"conv", "conv_grad_input", "conv_grad_weight"};

/* Has a bit for each route of each pass that the program takes on the instruction set in hand. */
static unsigned routes_taken(const program *source, int threads)
{
    trial run;
    trial_open(&run, source, (setting){"cpu", "cpu", threads, SNUG_F32, NULL, NULL}, true);
    run.model.allows = SNUG_ALLOWS_INT16;
    assert_ok(&run.harness, snug_describe(run.harness.runtime, "tasks"));
    unsigned taken = 0;
    for (size_t k = 0; k < COUNT(routes) * COUNT(passes); k++)
        if (strstr(run.harness.events, json_text(" op=%s plugin=cpu kernel=int16 %s", passes[k % COUNT(passes)],
                                                 routes[k / COUNT(passes)])))
            taken |= 1U << k;
    trial_close(&run);
    return taken;
}

static void convolutions_and_their_gradients_are_close(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        double allowed;
    } cases[] = {
        {"conv([5,259,13,11] last, [251,259,1,1], [251] f32)", TYPICAL_ERROR},
        {"r = relu([6,256,18,17] last); conv(r, [256,256,1,1]) strides=2,2; neg(r)", TYPICAL_ERROR},
        {"conv([7,83,19,22] last, [125,83,3,3]) strides=2,2 pads=1,1,1,1", TYPICAL_ERROR},
        {"conv([8,128,15,14] last, [190,64,2,3], [190] f32) groups=2 dilations=3,2 pads=4,0,1,3", TYPICAL_ERROR},
        {"conv([4,64,300] last, [64,64,5]) pads=2,2", TYPICAL_ERROR},
        {"conv([16,20,12,12] last, [50,20,5,5], [50] f32)", TYPICAL_ERROR},
        {"conv([2,97,5,9,10] last, [383,97,2,3,2], [383] f32) pads=1,1,0,0,1,1", TYPICAL_ERROR},
        {"conv([5,125,27,26] last, [123,125,3,3], [123] f32) pads=1,0,2,1", WINOGRAD_ERROR},
        {"conv([7,255,12,12] last, [253,255,3,3]) pads=1,1,1,1", WINOGRAD_ERROR},
        {"conv([3,229,40,40] last, [128,229,3,3]) pads=1,1,1,1", WINOGRAD_ERROR},
    };
    unsigned taken[COUNT(levels)] = {0};
    for (size_t i = 0; i < COUNT(cases); i++) {
        program *source = program_parse(cases[i].text, false);
        compare(cases[i].text, source, true, true, cases[i].allowed);
        for (size_t level = 0; level < COUNT(levels); level++) {
            setenv("SNUG_CPU_ISA", levels[level], 1);
            taken[level] |= routes_taken(source, threads_for(cases[i].text, level));
        }
        program_free(source);
    }
    for (size_t level = 0; level < COUNT(levels); level++)
        assert_int_equal(taken[level], (1U << COUNT(routes) * COUNT(passes)) - 1);
}

static int pick(uint64_t *seed, int least, int most)
{
    return least + (int)test_random_below(seed, most - least + 1);
}

/* Half of them suit Winograd's route. */
static const char *random_convolution(uint64_t *seed)
{
    const bool plain = pick(seed, 0, 1);
    const int batch = pick(seed, 1, 5), inputs = pick(seed, 17, 150), outputs = pick(seed, 17, 150);
    int sizes[2], taps[2], strides[2], dilations[2], pads[4];
    for (int axis = 0; axis < 2; axis++) {
        sizes[axis] = pick(seed, 7, 30);
        taps[axis] = plain ? 3 : pick(seed, 1, 4);
        strides[axis] = plain ? 1 : pick(seed, 1, 3);
        dilations[axis] = plain ? 1 : pick(seed, 1, 2);
        pads[axis] = pick(seed, 0, 2);
        pads[axis + 2] = pick(seed, 0, 2);
    }
    return json_text("conv([%d,%d,%d,%d] last, [%d,%d,%d,%d], [%d] f32) strides=%d,%d dilations=%d,%d pads=%d,%d,%d,%d",
                     batch, inputs, sizes[0], sizes[1], outputs, inputs, taps[0], taps[1], outputs, strides[0],
                     strides[1], dilations[0], dilations[1], pads[0], pads[1], pads[2], pads[3]);
}

static void random_convolutions_are_close(void **state)
{
    (void)state;
    enum { ROUNDS = 16 };
    if (!has_integers())
        skip();
    uint64_t seed = 18;
    int rounded = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        const char *text = random_convolution(&seed);
        program *source = program_parse(text, false);
        results wanted, got;
        setenv("SNUG_CPU_ISA", levels[round % COUNT(levels)], 1);
        run_program(source, 0, 1, true, &wanted);
        rounded += run_program(source, SNUG_ALLOWS_INT16, pick(&seed, 1, 5), true, &got);
        for (int k = 0; k < got.count; k++)
            expect_close(text, &got.arrays[k], &wanted.arrays[k], WINOGRAD_ERROR);
        results_free(&got);
        results_free(&wanted);
        program_free(source);
    }
    assert_true(rounded > ROUNDS / 2);
}

static void convolutions_that_would_gain_nothing_stay_exact(void **state)
{
    (void)state;
    check("conv([4,3,32,32] frozen, [8,3,5,5] frozen); mul(_, [1])", false, 0x1p-20);
    check("conv([4,64,9,9] last, [64,1,3,3]) groups=64", false, 0x1p-20);
}

/* Sets the elements of x and of the weights, by the operand and their place in it. */
static void check_filled(float (*element)(int operand, int64_t place), double allowed)
{
    static const char *const texts[] = {"conv([12,128,16,16], [128,128,3,3]) pads=1,1,1,1",
                                        "conv([4,128,16,16], [128,128,3,3]) strides=2,2"};
    for (size_t k = 0; k < COUNT(texts); k++) {
        program *source = program_parse(texts[k], false);
        for (int operand = 0; operand < 2; operand++) {
            snug_array *stored = &source->statements[operand].tensor.stored;
            for (int64_t i = 0; i < snug_type_elements(&stored->type); i++)
                array_set(stored, i, element(operand, i));
        }
        compare(texts[k], source, true, true, allowed);
        program_free(source);
    }
}

/* These give the largest sums. */
static float constant(int operand, int64_t place)
{
    (void)place;
    return operand ? -3 : 7;
}

static float far_apart(int operand, int64_t place)
{
    return noise(operand, 0, (int)place) * (operand ? 1e-28F : 1e30F);
}

static void convolutions_keep_the_range_of_float32(void **state)
{
    (void)state;
    check_filled(constant, WINOGRAD_ERROR);
    /* Where squares overflow, the largest element bounds the norm, which costs a bit. */
    check_filled(far_apart, 2 * WINOGRAD_ERROR);
}

/* One sample is huge, or not finite. That must show in its own result, and change no bit of the others'. */
static void samples_of_a_convolution_do_not_disturb_each_other(void **state)
{
    (void)state;
    enum { SAMPLE = 128 * 8 * 8 };
    if (!has_integers())
        skip();
    static const float values[] = {1e20F, NAN, -INFINITY};
    setenv("SNUG_CPU_ISA", "", 1);
    for (int stride = 1; stride <= 2; stride++) {
        program *source = program_parse(
            json_text("conv([16,128,8,8], [128,128,3,3]) pads=1,1,1,1 strides=%d,%d", stride, stride), false);
        results clean, got;
        assert_true(run_program(source, SNUG_ALLOWS_INT16, 1, false, &clean));
        const int64_t own = SAMPLE / stride / stride;
        for (size_t k = 0; k < COUNT(values); k++) {
            array_set(&source->statements[0].tensor.stored, 5 * 64, values[k]);
            assert_true(run_program(source, SNUG_ALLOWS_INT16, 3, false, &got));
            assert_int_equal(!isfinite(array_get(got.arrays, 0)), !isfinite(values[k]));
            assert_memory_equal((float *)got.arrays[0].data + own, (float *)clean.arrays[0].data + own,
                                15 * own * sizeof(float));
            results_free(&got);
        }
        results_free(&clean);
        program_free(source);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_and_their_gradients_are_close),
                                       cmocka_unit_test(a_head_is_close),
                                       cmocka_unit_test(attention_is_close),
                                       cmocka_unit_test(convolutions_and_their_gradients_are_close),
                                       cmocka_unit_test(random_convolutions_are_close),
                                       cmocka_unit_test(convolutions_that_would_gain_nothing_stay_exact),
                                       cmocka_unit_test(convolutions_keep_the_range_of_float32),
                                       cmocka_unit_test(samples_of_a_convolution_do_not_disturb_each_other),
                                       cmocka_unit_test(products_that_would_gain_nothing_stay_exact),
                                       cmocka_unit_test(no_sum_overflows),
                                       cmocka_unit_test(the_range_is_that_of_float32),
                                       cmocka_unit_test(what_is_not_finite_spoils_its_own_results_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
