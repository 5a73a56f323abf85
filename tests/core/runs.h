/* Small models for the core's tests, and ways to compare runs. */
#ifndef TESTS_CORE_RUNS_H
#define TESTS_CORE_RUNS_H

#include "support/harness.h"

#define MLP "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 16, 'depth': 2, 'num_classes': 3}"
/* With batch norm. */
#define RESNET "'model': {'use': 'zoo', 'name': 'cifar_resnet', 'depth': 8}"
/* With dropout and tied weights. */
#define GPT \
    "'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 2, 'width': 32, 'heads': 2, 'vocabulary': 200, 'seq': 12}"
#define SYNTHETIC "'data': {'train': 'synthetic'}"

/* A data plugin's slot for `samples` samples of MLP, or of GPT, whose labels can be learnt. Every fifth of GPT's
 * targets is ignored, and all those of its first two samples. */
const char *mlp_data(int samples);
const char *gpt_data(int samples);
const char *write_npy(const char *name, const char *descr, const char *shape, const void *data, size_t bytes);

typedef struct weights {
    float *values;
    size_t count;
} weights;

/* All weights and buffers, one after another. */
weights read_weights(harness *test);
/* These free both. */
void assert_same_bits(weights a, weights b);
double largest_difference(weights a, weights b);

void take_steps(harness *test, int count);

#endif
