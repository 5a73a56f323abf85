/* Known answers that pin the `reference` kernels and the decompositions, which are the oracle for all others. */
#include "trial.h"

#include <math.h>
#include <stdlib.h>

/* The elements of each output, with | between outputs. */
typedef struct known_answer {
    const char *program, *outputs;
} known_answer;

#define LEAST "-9223372036854775808"
#define MOST "9223372036854775807"

static known_answer by_hand[] = {
    {"a = [4]{7,-7," LEAST ",5} i64; b = [4]{-2,2,-1,0} i64; div(a, b); mod(a, b); mod(a, b) fmod=1; abs(a)",
     "-3 -3 " LEAST " 0 | -1 1 0 0 | 1 -1 0 0 | 7 7 " LEAST " 5"},
    {"a = [2]{9007199254740993," MOST "} i64; add(a, [2]{2,1} i64); equal(a, []{9007199254740992} i64); sum(a) axes=0",
     "9007199254740995 " LEAST " | 0 0 | -9214364837600034816"},
    {"pow([6]{3,2,-1,-1,0,2} i64, [6]{39,-1,-3,-2,0,64} i64)", "4052555153018976267 0 -1 1 1 0"},
    {"mul([1]{65537} i32, [1]{65536} i32); sub([1]{3} u8, [1]{5} u8); div([1]{-2147483648} i32, [1]{-1} i32)",
     "65536 | 254 | -2147483648"},
    {"x = [6]{nan,inf,-1e30,-2.9,300.5,0}; cast(x) to=4; cast(x) to=5; cast(x) to=6; cast(x) to=7",
     "0 " MOST " " LEAST " -2 300 0 | 0 2147483647 -2147483648 -2 300 0 | 0 255 0 0 255 0 | 1 1 1 1 1 0"},
    {"x = [3]{256,-1,4294967298} i64; cast(x) to=5; cast(x) to=6; cast(x) to=7", "256 -1 2 | 0 255 2 | 1 1 1"},
    {"x = [3]{257,259,65520}; cast(x) to=2; cast(x) to=3", "256 260 65536 | 257 259 inf"},
    {"x = [5]{-2.5,-0.5,1.5,2.5,nan}; round(x); floor(x); ceil(x); sign(x); relu(x); is_nan(x)",
     "-2 0 2 2 nan | -3 -1 1 2 nan | -2 0 2 3 nan | -1 -1 1 1 nan | 0 0 1.5 2.5 nan | 0 0 0 0 1"},
    {"x = [4]{-inf,-1000,1000,inf}; softplus(x); sigmoid(x); is_finite(x)", "0 0 1000 inf | 0 0 1 1 | 0 1 1 0"},
    {"a = [3]{nan,1,-5.5}; b = [3]{1,nan,2}; maximum(a, b); minimum(a, b); less_equal(a, b); mod(a, b); mod(a, b) "
     "fmod=1",
     "nan nan 2 | nan nan -5.5 | 0 0 1 | nan nan 0.5 | nan nan -1.5"},
    {"a = [2,1]{0,1} bool; b = [2]{0,1} bool; and(a, b); or(a, b); xor(a, b); not(b); where(a, [2]{1,2}, 7)",
     "0 0 0 1 | 0 1 1 1 | 0 1 1 0 | 1 0 | 7 7 1 2"},
    {"x = [2,3]{1,2,3,4,5,6} swapped; copy(x); concat(x, [2,1]{7,8}) axis=1; sum(x) axes=0; prod(x) axes=1; "
     "cumsum(x) axis=1 reverse=1",
     "1 3 5 2 4 6 | 1 3 5 7 2 4 6 8 | 3 7 11 | 15 48 | 9 8 5 12 10 6"},
    {"unslice([2]{1,2}) starts=1 steps=2 shape=5", "0 1 0 2 0"},
    {"sum([3]{1e10,1,-1e10}) axes=0; sum([4]{256,1,1,2} bf16) axes=0; norm([2]{3e30,4e30})", "1 | 260 | 5e30"},
    {"max([0]) axes=0; min([0] i64) axes=0; max([0] bool) axes=0; prod([0]) axes=0; sum([0] i32) axes=0",
     "-inf | " MOST " | 0 | 1 | 0"},
    {"x = [2,4]{1,3,3,2,9,nan,1,nan}; argmax(x) axis=1; argmax(x) axis=1 last=1; max(x) axes=1; min(x) axes=0",
     "1 1 | 2 3 | 3 nan | 1 nan 1 nan"},
    {"x = [2,3]{1,2,3,4,5,6}; i = [2,2]{2,0,-1,1} i64; gather(x, i) axis=1; gather_elements(x, i) axis=1",
     "3 1 3 2 6 4 6 5 | 3 1 6 5"},
    {"index_add([5]{256,1,1,5,7} bf16, [5]{0,0,-3,1,2} i32) size=3 frozen_index=1", "258 0 7"},
    {"x = [2]{3,4}; i = [2]{1,1} i64; u = [2]{5,2}; scatter_elements(x, i, u); scatter_elements(x, i, u) "
     "reduction=add; "
     "scatter_elements(x, i, u) reduction=mul; scatter_elements(x, i, u) reduction=max; "
     "scatter_elements(x, i, u) reduction=min",
     "3 2 | 3 11 | 3 40 | 3 5 | 3 2"},
    {"a = [2,2]{1,2,3,4}; matmul(a, [2,2,1]{1,0,1,1}, [1]{10}); matmul(a, [1,2]{1,2}) transpose_a=1 transpose_b=1",
     "11 13 13 17 | 7 10"},
    {"max_pool_grad([1,1,4]{1,2,4,8}, [1,1,5]{3,3,5,nan,nan}) kernel=2", "1 0 2 12 0"},
    /* Philox's first published words are 0.40, 0.88, 0.74 and 0.61 of their range. */
    {"dropout([4]{1,2,3,4}, [5]{0,0,0,1,1} i64) rate=0.75; dropout([1,2]{1,2}, [5]{0,0,1,1,2} i64) rate=0.7 "
     "batch_axis=0",
     "0 8 0 0 | 3.333333 0"},
    {0},
};

/* As PyTorch gives them in float64. */
static known_answer from_pytorch[] = {
    {"x = [2]{0.25,0.75}; exp(x); log(x); sqrt(x); rsqrt(x); reciprocal(x); erf(x)",
     "1.284025 2.117 | -1.386294 -0.2876821 | 0.5 0.8660254 | 2 1.154701 | 4 1.333333 | 0.2763264 0.7111556"},
    {"x = [2]{0.25,0.75}; sin(x); cos(x); tan(x); asin(x); acos(x); atan(x)",
     "0.247404 0.6816388 | 0.9689124 0.7316889 | 0.2553419 0.9315965 | 0.2526803 0.8480621 | 1.318116 0.7227342 | "
     "0.2449787 0.6435011"},
    {"x = [2]{0.25,0.75}; tanh(x); sigmoid(x); softplus(x); silu(x); gelu(x)",
     "0.2449187 0.635149 | 0.5621765 0.6791787 | 0.8259394 1.136871 | 0.1405441 0.509384 | 0.1496766 0.5800295"},
    {"gelu([2]{-2,1}) tanh=1", "-0.04540231 0.841192"},
    {"conv([1,2,3,4]{4,-4,-2,2,3,2,3,-3,-3,-4,4,-2,2,-1,-3,-2,-4,-4,1,-1,4,-2,4,-2}, "
     "[4,1,2,2]{4,1,3,4,2,-4,-3,-4,4,2,-3,2,-3,4,4,3}, [4]{-2,-1,3,3}) groups=2 strides=2,1 dilations=1,2 pads=1,0,0,1",
     "2 -6 -8 20 -17 22 -5 3 5 -14 35 -7 -9 2 12 -15 -13 -5 2 -7 -9 47 -3 16"},
    {"conv([1,2,2,2,3]{-3,1,0,3,1,3,0,-2,1,0,4,1,1,0,-2,-2,0,0,-4,2,0,1,0,3}, [1,2,2,1,2]{4,0,4,-2,2,3,-4,1}) "
     "pads=0,0,1,0,0,0 strides=1,1,2",
     "-1 -20 -5 21"},
    {"conv_grad_input([1,2,3]{-1,0,-3,4,1,4}, [2,2,3]{1,3,-1,-2,-3,3,3,-2,0,0,-3,-3}) strides=2 pads=1,1 shape=1,2,6",
     "-11 4 -2 9 -17 3 -9 -15 -3 3 -3 -21"},
    {"x = [1,1,4,4]{-8,5,7,-2,8,1,-4,3,1,-6,-1,-3,-3,-4,8,-1}; max_pool(x) kernel=3,3 strides=2,2 pads=1,1,1,1 "
     "ceil_mode=1; avg_pool(x) kernel=3,3 strides=2,2 pads=1,1,1,1 ceil_mode=1; avg_pool(x) kernel=3,3 strides=2,2 "
     "pads=1,1,1,1 ceil_mode=1 count_pad=1",
     "8 7 3 8 8 3 -3 8 -1 | 1.5 1.666667 0.5 -0.5 -0.7777778 -0.3333333 -3.5 1 -1 | 0.6666667 1.111111 0.1666667 "
     "-0.3333333 -0.7777778 -0.1666667 -1.166667 0.5 -0.25"},
    {"x = [2,3]{-2,3,1,-2,0,2}; softmax(x) axis=1; log_softmax(x) axis=0; cross_entropy(x, [2]{2,0} i64) axis=1 "
     "label_smoothing=0.1",
     "0.00589975 0.8756006 0.1184997 0.01587624 0.1173104 0.8668133 | -0.6931472 -0.04858735 -1.313262 -0.6931472 "
     "-3.048587 -0.3132617 | 2.166179 3.942932 | 3.132845 2.142932"},
    {"layer_norm([2,3]{-2,3,1,-2,0,2}, [3]{3,-1,-3}, [3]{2,2,-3}) epsilon=0.5",
     "-1.681432 0.926249 -3.460179 -1.371709 2 -6.371709 | 0.6666667 0 | 0.460179 0.5619515"},
    {"layer_norm([2,3]{-2,3,1,-2,0,2}, [3]{3,-1,-3}) epsilon=0.5 center=0",
     "-2.639648 -1.319824 -1.319824 -3.371709 0 -3.371709 | 0 0 | 0.4399413 0.5619515"},
    {"group_norm([1,4,2]{-3,3,0,4,-3,-3,3,3}, [4]{-3,3,3,3}, [4]{1,0,1,-2}) groups=2",
     "5.381778 -1.190889 -1.095444 3.286333 -1.999998 -1.999998 0.9999983 0.9999983 | 1 0 | 0.3651481 0.3333331"},
    {"batch_norm([2,2,2]{-1,0,2,0,-1,-1,-4,-3}, [2]{4,2}, [2]{3,3})",
     "0.6906605 9.928018 5.725538 4.048284 0.6906605 0.6906605 0.6937754 1.532403 | -0.75 -1.25 | 0.1875 5.6875"},
    {"attention([1,1,3,2]{-1,0,-4,3,4,-3}, [1,1,3,2]{4,1,-2,-2,-3,4}, [1,1,3,2]{1,-2,4,-1,-1,2}, [1,1,1,3]{0,0,-1}) "
     "scale=0.25 causal=1",
     "1 -2 3.931068 -1.022977 1.068861 -1.976885 | -1 1 0.5 1.023518 3.25 1.023553"},
    {0},
};

static const char *check_output(const known_answer *known, const snug_array *output, const char *text)
{
    for (int64_t i = 0; i < snug_type_elements(&output->type); i++) {
        char *end;
        const long double wanted = strtold(text, &end), got = array_get(output, i);
        const bool near =
            output->type.dtype == SNUG_F32 && isfinite(wanted) && fabsl(got - wanted) <= 2e-6 * (fabsl(wanted) + 0.1);
        if (end == text || !(near || got == wanted || (isnan(got) && isnan(wanted))))
            fail_msg("%s\nelement %d of %s is %.19Lg, not \"%.20s\"", known->program, (int)i, output->name, got, text);
        text = end;
    }
    return text + strspn(text, " |");
}

static void answers_are_right(void **state)
{
    for (const known_answer *known = *state; known->program; known++) {
        program *source = program_parse(known->program, false);
        trial run;
        results got;
        trial_open(&run, source, ORACLE, false);
        assert_ok(&run.harness, trial_predict(&run, &got));
        const char *rest = known->outputs;
        for (int k = 0; k < got.count; k++)
            rest = check_output(known, &got.arrays[k], rest);
        assert_string_equal(rest, "");
        results_free(&got);
        trial_close(&run);
        program_free(source);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(answers_are_right, by_hand),
        cmocka_unit_test_prestate(answers_are_right, from_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
