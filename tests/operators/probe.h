/* A model whose graph a test builds with a function of its own. */
#ifndef OPERATORS_PROBE_H
#define OPERATORS_PROBE_H

#include "common/emit.h"
#include "support/harness.h"

#define COUNT(array) ((int32_t)(sizeof(array) / sizeof *(array)))
#define FLOAT_ARRAY(name, data, ...) ((snug_array){(name), TYPE(F32, __VA_ARGS__), (data)})
#define TYPE(dtype, ...) ((snug_type){SNUG_##dtype, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define LIST(name, ...) \
    SNUG_INTS(name, ((const int64_t[]){__VA_ARGS__}), sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

typedef void probe_fn(snug_graph *graph, snug_value x);

/* Opens a runtime whose model takes one input like `x`, and is built by `build`. The format gives further keys of
 * the manifest, with ' for ". Probes that are open at once must have the same model. */
void probe_open(harness *test, probe_fn *build, snug_array x, const char *format, ...) SNUG_PRINTF(4);
/* Builds a model of one input, float32[1], as a prediction would, and returns the status. */
snug_status probe_build(harness *test, probe_fn *build);
/* A value of any type that is not a constant, so that nothing is folded. `x` has one element. */
snug_value probe_tensor(snug_graph *graph, snug_value x, snug_type type);

/* State starts as probe_first_value of each element's index. */
snug_value probe_state(snug_graph *graph, const char *name, int32_t role, snug_type type);
float probe_first_value(int64_t index);

/* Takes one step, which must succeed. */
snug_result probe_step(harness *test, const snug_array *arrays, int32_t count);
void probe_read(harness *test, snug_array weight);

#endif
