#include "checks.h"

#include "guard.h"
#include "table.h"
#include "trial.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Always returns false. */
SNUG_PRINTF(3) static bool complain(const kernel_case *test, const char *where, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error("%s\n    %s: ", test->text, where);
    vprint_error(format, arguments);
    print_error("\n");
    va_end(arguments);
    return false;
}

static bool succeeded(const kernel_case *test, const char *where, const trial *run, snug_status status)
{
    return !status || complain(test, where, "%s", snug_error_message(run->harness.runtime));
}

/* ---- Tolerances ---- */

/* The largest relative error of one rounding. */
static double unit_roundoff(snug_dtype dtype)
{
    return dtype == SNUG_BF16 ? 0x1p-8 : dtype == SNUG_F16 ? 0x1p-11 : 0x1p-24;
}

/* The root mean square of the finite elements, less any that are huge on purpose. */
static double typical_size(const snug_array *array)
{
    double squares = 0, count = 0;
    for (int64_t i = 0, elements = snug_type_elements(&array->type); i < elements; i++) {
        const double value = (double)array_get(array, i);
        if (fabs(value) < 1e9) {
            squares += value * value;
            count++;
        }
    }
    return count ? sqrt(squares / count) : 0;
}

typedef struct tolerance {
    double relative, absolute;
} tolerance;

/* A sum's error goes with the size that it would have if its terms did not happen to cancel. The tensor's typical
 * element stands for that size, but for no less than the root of the count of terms times this, since inputs are
 * near 1. */
#define LEAST_TERM 0.125

/* Arithmetic is float32 in every dtype: an elementary function may be off by a few roundings, and a sum of some
 * thousand terms by the root of that count. A 16-bit node adds one rounding of its result, and in a chain or a
 * backward pass the roundings of the results before it. */
static tolerance tolerance_for(unsigned flags, snug_dtype dtype, const results *oracle, int k, bool chain)
{
    const snug_array *wanted = &oracle->arrays[k];
    const bool gradient = k >= oracle->output_count;
    const double single = unit_roundoff(SNUG_F32), storage = dtype == SNUG_F32 ? 0 : unit_roundoff(dtype);
    const double underflow = dtype == SNUG_F16 ? 0x1p-24 : FLT_MIN;
    if (!snug_dtype_is_float(wanted->type.dtype) || (flags & EXACT && !gradient))
        return (tolerance){0, 0};
    if (flags & RELATIVE && !gradient)
        return (tolerance){16 * single + 2 * storage, underflow};
    /* The gradient of a tensor that is broadcast is a sum over the output. */
    const double terms = gradient ? (double)snug_type_elements(&oracle->arrays[0].type) /
                                        fmax((double)snug_type_elements(&wanted->type), 1)
                                  : 1;
    const double term = fmax(typical_size(wanted), LEAST_TERM * sqrt(fmax(terms, 1)));
    const double sums = (flags & ILL_CONDITIONED ? 1000 * 4 : flags & WINOGRAD ? 128 * 4 : 128) * single;
    if (gradient || chain || flags & ROUNDS_TWICE)
        return (tolerance){sums + 4 * storage, (sums + 6 * storage) * term};
    return (tolerance){sums + 2 * storage, sums * term + underflow};
}

static bool is_close(long double got, long double wanted, tolerance allowed)
{
    if (!isfinite(wanted) || !isfinite(got))
        return got == wanted || (isnan(got) && isnan(wanted));
    return fabsl(got - wanted) <= allowed.relative * fabsl(wanted) + allowed.absolute;
}

/* ---- Kernels against the oracle ---- */

/* cuDNN, and cuBLASLt for groups, may round a convolution before its bias is added, as PyTorch does. That makes a chain
 * of the two (docs/cuda.md). */
static bool has_chain(const kernel_case *test, const program *source, const subject *tested)
{
    const bool rounds_first = strcmp(tested->kernels, "cuda") == 0 &&
                              (!(tested->options && strstr(tested->options, "cudnn")) || strstr(test->text, "groups="));
    for (const statement *node = source->statements; node < source->statements + source->count; node++)
        if ((node->op[0] && node->read) ||
            (rounds_first && strcmp(node->op, "conv") == 0 && node->arguments[2].kind == RESULT))
            return true;
    return false;
}

static bool matches_oracle(const kernel_case *test, const char *where, const trial *run, const results *got,
                           const results *oracle, bool chain)
{
    bool good = true;
    for (int k = 0; k < got->count; k++) {
        const snug_array *array = &got->arrays[k], *wanted = &oracle->arrays[k];
        const bool gradient = k >= got->output_count;
        const tolerance allowed = tolerance_for(test->flags, run->model.dtype, oracle, k, chain);
        const long long count = snug_type_elements(&array->type);
        long long first = 0, wrong = 0;
        for (int64_t i = count - 1; i >= 0; i--)
            if (!is_close(array_get(array, i), rounded_to(array->type.dtype, array_get(wanted, i)), allowed)) {
                first = i;
                wrong++;
            }
        if (wrong)
            good = complain(test, where, "%s %s is wrong in %lld of %lld elements; element %lld is %.9Lg, not %.9Lg",
                            gradient ? "the gradient of" : "the output", array->name, wrong, count, first,
                            array_get(array, first), array_get(wanted, first));
    }
    return good;
}

static bool repeats(const kernel_case *test, const char *where, trial *run, const results *first)
{
    results again;
    guard_rehearse(false);
    bool good = succeeded(test, where, run, trial_run(run, &again));
    for (int k = 0; good && k < again.count; k++)
        if (memcmp(again.arrays[k].data, first->arrays[k].data, (size_t)snug_type_bytes(&again.arrays[k].type)) != 0)
            good = complain(test, where, "a second run gives other bits in %s", again.arrays[k].name);
    results_free(&again);
    return good;
}

static bool has_field(const char *line, const char *field)
{
    const size_t length = strlen(field);
    const char *found = memmem(line, strcspn(line, "\n"), field, length);
    return found && (found[length] == ' ' || found[length] == '\n');
}

static bool stays_on_device(const kernel_case *test, const char *where, trial *run)
{
    if (!succeeded(test, where, run, snug_describe(run->harness.runtime, "tasks")))
        return false;
    for (const char *line = run->harness.events; *line; line = strchr(line, '\n') + 1)
        if (has_field(line, " plugin=host"))
            return complain(test, where, "this is left to the host: %.*s", (int)strcspn(line, "\n"), line);
    run->harness.events[run->harness.events_length = 0] = '\0';
    return true;
}

static bool is_tuned(const kernel_case *test, const char *where, trial *run)
{
    if (!succeeded(test, where, run, snug_describe(run->harness.runtime, "tasks")))
        return false;
    int tasks = 0, forward = 0;
    for (const char *line = run->harness.events; *line; line = strchr(line, '\n') + 1) {
        if (strncmp(line, "task ", strlen("task ")) != 0 || !has_field(line, " name=" PROGRAM_NODE))
            continue;
        if (has_field(line, " plugin=reference"))
            return complain(test, where, "this is left to `reference`: %.*s", (int)strcspn(line, "\n"), line);
        tasks++;
        forward += has_field(line, " phase=forward") && !has_field(line, " op=copy") && !has_field(line, " op=cast");
    }
    if (tasks == 0 || (test->flags & ONE_TASK && forward != 1))
        return complain(test, where, "it has %d tasks, of which %d compute forwards", tasks, forward);
    return true;
}

static bool is_cpu(const subject *tested)
{
    return strcmp(tested->device, "cpu") == 0;
}

/* One run of the subject. */
typedef struct variant {
    int level, threads;
    snug_dtype dtype;
} variant;

static bool check_variant(const kernel_case *test, const subject *tested, variant how, const program *source,
                          const results *oracle)
{
    char where[100];
    const char *level = tested->levels[how.level];
    snprintf(where, sizeof where, "%s %s, %d threads, %s", tested->kernels, level, how.threads,
             snug_dtype_name(how.dtype));
    setenv("SNUG_CPU_ISA", level, 1);
    trial run;
    results got;
    trial_open(&run, source,
               (setting){tested->device, tested->kernels, how.threads, how.dtype, tested->plugin, tested->options},
               !(test->flags & FORWARD));
    const bool good = succeeded(test, where, &run, trial_run(&run, &got)) &&
                      matches_oracle(test, where, &run, &got, oracle, has_chain(test, source, tested)) &&
                      repeats(test, where, &run, &got) && (is_cpu(tested) || stays_on_device(test, where, &run)) &&
                      (!tested->tuned || !(test->flags & TUNED) || is_tuned(test, where, &run));
    results_free(&got);
    trial_close(&run);
    return good;
}

/* Float32 runs at both thread counts on the widest level, and once on each other. The 16-bit formats run once each, on
 * levels and thread counts that differ from case to case, and bfloat16 also on the widest. Other devices have neither,
 * and take one format a case. */
static bool is_sampled(const kernel_case *test, const subject *tested, variant how)
{
    const int turn = (int)strlen(test->text) + how.dtype;
    const bool threads_turn = how.threads == (turn / MAX_LEVELS % 2 ? 1 : 3);
    if (!is_cpu(tested))
        return how.threads == 1 && (tested->thorough || how.dtype == SNUG_F32 || turn % 2);
    if (tested->thorough)
        return true;
    if (how.dtype == SNUG_F32)
        return how.level == 0 || threads_turn;
    const bool widest_bfloat16 = how.dtype == SNUG_BF16 && how.level == 0;
    return (widest_bfloat16 || how.level == turn % tested->level_count) && threads_turn;
}

/* On `cuda` the bias of a 16-bit product is one more of its 16-bit inputs (docs/cuda.md), so like those it is made
 * exact in both formats. */
static void coarsen_biases(program *source)
{
    for (const statement *node = source->statements; node < source->statements + source->count; node++) {
        if ((strcmp(node->op, "matmul") != 0 && strcmp(node->op, "conv") != 0) || node->arguments[2].kind != RESULT)
            continue;
        const snug_array *bias = &source->statements[node->arguments[2].statement].tensor.stored;
        for (int64_t i = 0; bias->data && i < snug_type_elements(&bias->type); i++)
            array_set(bias, i, rounded_to(SNUG_F16, rounded_to(SNUG_BF16, array_get(bias, i))));
    }
}

/* The oracle always works in float32, so that it also judges how decompositions round. */
static bool check_dtypes(const kernel_case *test, const subject *tested, snug_dtype first, snug_dtype last)
{
    program *source = program_parse(test->text, first != SNUG_F32);
    if (first != SNUG_F32 && strcmp(tested->kernels, "cuda") == 0)
        coarsen_biases(source);
    trial run;
    results oracle;
    trial_open(&run, source, ORACLE, !(test->flags & FORWARD));
    bool good = succeeded(test, "the oracle", &run, trial_run(&run, &oracle));
    for (variant how = {.dtype = first}; how.dtype <= last; how.dtype++)
        for (how.level = 0; how.level < tested->level_count; how.level++)
            for (how.threads = 1; good && how.threads <= 3; how.threads += 2)
                if (is_sampled(test, tested, how))
                    good = check_variant(test, tested, how, source, &oracle);
    results_free(&oracle);
    trial_close(&run);
    program_free(source);
    return good;
}

static bool check_refusal(const kernel_case *test, const subject *tested)
{
    program *source = program_parse(test->text, false);
    trial run;
    results got;
    trial_open(&run, source, (setting){tested->device, tested->kernels, 3, SNUG_F32, tested->plugin, tested->options},
               false);
    const snug_status status = trial_predict(&run, &got);
    const char *message = status ? snug_error_message(run.harness.runtime) : "no error";
    const bool good = (status == SNUG_BAD_INPUT && strstr(message, "out of range")) ||
                      complain(test, tested->kernels, "status %d: %s", status, message);
    results_free(&got);
    trial_close(&run);
    program_free(source);
    return good;
}

bool check_kernels(const kernel_case *test, const subject *tested)
{
    if (test->flags & BAD_INDEX)
        return check_refusal(test, tested);
    return check_dtypes(test, tested, SNUG_F32, SNUG_F32) &&
           (test->flags & FLOAT32 || check_dtypes(test, tested, SNUG_BF16, SNUG_F16));
}

/* ---- Gradient rules against finite differences ---- */

enum { PROBES = 6, MOST_PROBED_ELEMENTS = 4096 };
#define NUDGE 0x1p-8

/* How the loss changes when one element of a weight moves, and how much of that change may be rounding. */
typedef struct change {
    double loss, noise;
} change;

static change nudge(trial *run, const snug_array *weight, int64_t index, double by, const results *base)
{
    float *elements = weight->data;
    const float original = elements[index];
    elements[index] += (float)by;
    assert_ok(&run->harness, snug_write_weight(run->harness.runtime, weight));
    elements[index] = original;
    results moved;
    assert_ok(&run->harness, trial_predict(run, &moved));
    change found = {0, 0};
    for (int k = 0; k < moved.count; k++)
        for (int64_t i = 0; run->model.differentiable[k] && i < moved.arrays[k].type.shape[1]; i++) {
            const double before = (double)array_get(&base->arrays[k], i),
                         after = (double)array_get(&moved.arrays[k], i);
            if (after != before) {
                found.loss += (after - before) * loss_factor(k, i);
                found.noise = hypot(found.noise, 4 * unit_roundoff(SNUG_F32) * fmax(fabs(before), 1));
            }
        }
    results_free(&moved);
    return found;
}

static bool check_slopes(const kernel_case *test, trial *run, const snug_array *weight, const snug_array *gradient,
                         const results *base)
{
    const int64_t count = snug_type_elements(&weight->type);
    /* The steepest element is always probed, since in some gradients most are zero. */
    int64_t steepest = 0;
    for (int64_t i = 0; i < count; i++)
        steepest = fabsl(array_get(gradient, i)) > fabsl(array_get(gradient, steepest)) ? i : steepest;
    uint64_t seed = (uint64_t)count;
    for (int64_t probe = 0; probe < count && probe < PROBES; probe++) {
        const int64_t index = count <= PROBES ? probe : probe == 0 ? steepest : test_random_below(&seed, count);
        const change up = nudge(run, weight, index, NUDGE, base), down = nudge(run, weight, index, -NUDGE, base);
        const double slope = (up.loss - down.loss) / (2 * NUDGE), rule = (double)array_get(gradient, index);
        /* The true slope lies between those to the left and to the right, even beside a kink. */
        const double bend = fabs(up.loss + down.loss) / (2 * NUDGE);
        if (!(fabs(rule - slope) <= bend + (up.noise + down.noise) / NUDGE + 1e-3 * (fabs(slope) + LEAST_TERM)))
            return complain(test, "finite differences", "element %lld of %s has the gradient %.6g, but the slope %.6g",
                            (long long)index, weight->name, rule, slope);
    }
    assert_ok(&run->harness, snug_write_weight(run->harness.runtime, weight));
    return true;
}

bool check_gradient_rules(const kernel_case *test)
{
    /* A prediction and a gradient get different random keys, so only cases that spell theirs out can be probed. */
    if (test->flags & (FORWARD | NO_DIFFERENCES | BAD_INDEX) || strstr(test->text, "key"))
        return true;
    program *source = program_parse(test->text, false);
    int64_t elements = 0;
    for (int i = 0; i < source->count; i++)
        elements += snug_type_elements(&source->statements[i].tensor.type);
    bool good = true;
    /* Large cases are there for the kernels, and have small twins. */
    if (elements <= MOST_PROBED_ELEMENTS) {
        trial run;
        results base;
        trial_open(&run, source, ORACLE, true);
        good = succeeded(test, "the oracle", &run, trial_run(&run, &base));
        for (int i = 0, k = base.output_count; good && i < source->count; i++)
            if (is_weight(&run.model, &source->statements[i]))
                good = check_slopes(test, &run, &source->statements[i].tensor.stored, &base.arrays[k++], &base);
        results_free(&base);
        trial_close(&run);
    }
    program_free(source);
    return good;
}
