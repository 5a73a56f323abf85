#include "training.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name, *options;
} small_models[SMALL_MODELS] = {
    [MLP] = {"a small MLP", "'name': 'mlp', 'inputs': 6, 'depth': 4, 'width': 12, 'num_classes': 5"},
    [CONVOLUTIONAL] = {"LeNet", "'name': 'lenet'"},
    [TRANSFORMER] = {"a small GPT-2",
                     "'name': 'gpt2', 'layers': 2, 'width': 16, 'heads': 2, 'seq': 8, 'vocabulary': 23"},
};

const char *small_model_name(small_model which)
{
    return small_models[which].name;
}

snug_runtime *open_small_model(small_model which)
{
    snug_runtime *runtime = open_runtime(
        "{'data': {'train': 'synthetic'}, 'train': {'batch': 4, 'micro_batch': 4, 'steps': 100}, 'checkpoint': 'none',"
        " 'optimizer': {'use': 'sgd', 'lr': 0.0625}, 'device': {'use': 'cpu', 'threads': 1}, 'kernels': ['reference'],"
        " 'rewrites': []}");
    set(runtime, "model", "{'use': 'zoo', %s}", small_models[which].options);
    return runtime;
}

static snug_array weight_at(snug_runtime *runtime, int32_t index, float *data)
{
    snug_array weight;
    must(runtime, snug_list_weight(runtime, index, &weight));
    weight.type.dtype = SNUG_F32;
    weight.data = data;
    return weight;
}

static float *read_weights(snug_runtime *runtime, const training *run)
{
    float *all = new_bytes(run->count * (int64_t)sizeof *all);
    for (int32_t i = 0; i < run->tensor_count; i++) {
        const snug_array weight = weight_at(runtime, i, all + run->tensors[i].first);
        must(runtime, snug_read_weight(runtime, &weight));
    }
    return all;
}

static void list_weights(snug_runtime *runtime, training *run)
{
    while (weight_at(runtime, run->tensor_count, NULL).name)
        run->tensor_count++;
    run->tensors = new_bytes(run->tensor_count * (int64_t)sizeof *run->tensors);
    for (int32_t i = 0; i < run->tensor_count; i++) {
        const snug_array weight = weight_at(runtime, i, NULL);
        struct trained_tensor *tensor = &run->tensors[i];
        snprintf(tensor->name, sizeof tensor->name, "%s", weight.name);
        tensor->first = run->count;
        run->count += tensor->count = snug_type_elements(&weight.type);
    }
}

snug_status try_training(snug_runtime *runtime, int steps, training *out_training)
{
    training *run = memset(out_training, 0, sizeof *out_training);
    snug_status status = snug_plan(runtime);
    if (status)
        return status;
    list_weights(runtime, run);
    run->before = read_weights(runtime, run);
    for (; run->steps < steps; run->steps++) {
        snug_result result = {.size = sizeof result};
        const int64_t allocations = host_allocations();
        status = snug_step(runtime, NULL, &result);
        if (status && run->steps == 0) {
            forget(run);
            return status;
        }
        must(runtime, status);
        if (run->steps >= 2 && host_allocations() != allocations)
            flunk("it allocates during a step; do that while planning, or ask for a workspace");
        run->losses[run->steps] = result.loss;
        run->skipped_steps += result.skipped;
    }
    run->after = read_weights(runtime, run);
    snug_destroy(runtime);
    return SNUG_OK;
}

training train(snug_runtime *runtime, int steps)
{
    training run;
    must(runtime, try_training(runtime, steps, &run));
    return run;
}

void forget(training *run)
{
    free(run->tensors);
    free(run->before);
    free(run->after);
    *run = (training){0};
}

uint64_t hash_training(uint64_t hash, training run)
{
    hash = hash_bytes(hash_bytes(hash, run.losses, sizeof run.losses), run.after, run.count * (int64_t)sizeof(float));
    forget(&run);
    return hash;
}

static double distance(const float *a, const float *b, int64_t first, int64_t count)
{
    double squares = 0;
    for (int64_t i = first; i < first + count; i++) {
        const double difference = (double)a[i] - (b ? b[i] : 0);
        squares += difference * difference;
    }
    return sqrt(squares);
}

void expect_alike(training got, const training *wanted, double tolerance, const char *other)
{
    for (int step = 0; step < got.steps; step++)
        if (!(fabs(got.losses[step] - wanted->losses[step]) <= tolerance * (fabs(wanted->losses[step]) + 1)))
            flunk("the loss of step %d is %.9g, but %.9g %s", step + 1, got.losses[step], wanted->losses[step], other);
    if (got.count != wanted->count)
        flunk("the weights have %lld elements, but %lld %s", (long long)got.count, (long long)wanted->count, other);
    /* A gradient that should be zero is rounding alone, so it is measured against the others. */
    const double typical = distance(wanted->after, wanted->before, 0, wanted->count) / sqrt((double)wanted->count + 1);
    for (int32_t i = 0; i < got.tensor_count; i++) {
        const int64_t first = got.tensors[i].first, count = got.tensors[i].count;
        const double change = distance(wanted->after, wanted->before, first, count);
        const double error = distance(got.after, wanted->after, first, count);
        const double rounding = tolerance ? 0x1p-21 * distance(wanted->after, NULL, first, count) : 0;
        if (!(error <= tolerance * (change + typical * sqrt((double)count)) + rounding))
            flunk("\"%s\" ends %.3g away from where it does %s, after a change of %.3g", got.tensors[i].name, error,
                  other, change);
    }
    forget(&got);
}

/* ---- Finite differences ---- */

enum { PROBES = 3 };
#define NUDGE 0x1p-8

typedef struct slopes {
    snug_runtime *(*open)(const void *argument);
    const void *argument;
    training base; /* one step at a rate of 1, so that each weight fell by its gradient */
} slopes;

/* A fresh runtime takes the same batch and the same random numbers. */
static double loss_after_nudge(const slopes *probed, int32_t tensor, int64_t element, double by)
{
    snug_runtime *runtime = probed->open(probed->argument);
    float *values = probed->base.before + probed->base.tensors[tensor].first;
    const float original = values[element];
    const snug_array weight = weight_at(runtime, tensor, values);
    values[element] += (float)by;
    must(runtime, snug_write_weight(runtime, &weight));
    values[element] = original;
    snug_result result = {.size = sizeof result};
    const snug_status status = snug_step(runtime, NULL, &result);
    must(runtime, status == SNUG_NOT_FINITE ? SNUG_OK : status);
    snug_destroy(runtime);
    return status ? NAN : result.loss;
}

static void probe_element(const slopes *probed, int32_t tensor, int64_t element)
{
    const training *base = &probed->base;
    const int64_t at = base->tensors[tensor].first + element;
    const double loss = base->losses[0], rule = (double)base->before[at] - base->after[at];
    const double up = loss_after_nudge(probed, tensor, element, NUDGE) - loss;
    const double down = loss_after_nudge(probed, tensor, element, -NUDGE) - loss;
    const double slope = (up - down) / (2 * NUDGE);
    /* The true slope lies between those to the left and to the right, even beside a kink. */
    const double bend = fabs(up + down) / (2 * NUDGE), rounding = 0x1p-20 * (fabs(loss) + 4) / NUDGE;
    if (fabs(rule - slope) > bend + rounding + 0.01 * fabs(slope))
        flunk("element %lld of \"%s\" has the gradient %.5g, but finite differences give %.5g", (long long)element,
              base->tensors[tensor].name, rule, slope);
}

/* An adapter's base has no gradient, and cannot be written. */
static bool is_fixed(const slopes *probed, int32_t tensor)
{
    snug_runtime *runtime = probed->open(probed->argument);
    const snug_array weight = weight_at(runtime, tensor, probed->base.before + probed->base.tensors[tensor].first);
    const snug_status status = snug_write_weight(runtime, &weight);
    snug_destroy(runtime);
    return status == SNUG_BAD_INPUT;
}

void expect_true_gradients(snug_runtime *(*open)(const void *argument), const void *argument)
{
    snug_runtime *runtime = open(argument);
    set(runtime, "optimizer.lr", "1");
    slopes probed = {open, argument, train(runtime, 1)};
    const training *base = &probed.base;
    uint64_t random = 1;
    for (int32_t tensor = 0; tensor < base->tensor_count; tensor++) {
        const int64_t first = base->tensors[tensor].first, count = base->tensors[tensor].count;
        if (distance(base->before, base->after, first, count) == 0 && is_fixed(&probed, tensor))
            continue;
        /* The steepest element is always probed, since in some gradients most are zero. */
        int64_t steepest = 0;
        for (int64_t i = 0; i < count; i++)
            if (distance(base->before, base->after, first + i, 1) >
                distance(base->before, base->after, first + steepest, 1))
                steepest = i;
        for (int64_t probe = 0; probe < PROBES && probe < count; probe++)
            probe_element(&probed, tensor, probe == 0 ? steepest : draw(&random, count));
    }
    forget(&probed.base);
}
