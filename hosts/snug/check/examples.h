/* Nodes of an operator that nothing is known of: inputs and attributes are drawn until its shape rule takes them. */
#ifndef CHECK_EXAMPLES_H
#define CHECK_EXAMPLES_H

#include "training.h"

enum { MOST_INPUTS = 12, MOST_ATTRIBUTES = 16, MOST_SHAPES = 3, MOST_EXAMPLES = 48 };

typedef struct example {
    const char *domain;
    const snug_operator *op;
    int32_t input_count, attribute_count;
    snug_type inputs[MOST_INPUTS];
    int64_t limits[MOST_INPUTS]; /* of the indexes in an input, or 0 */
    snug_attr attributes[MOST_ATTRIBUTES];
    snug_attr varied,
        replaced;  /* the attribute in which it differs from an earlier example, if their types are not 0 */
    bool positive; /* its inputs are, since others give no finite result */
} example;

/* Gives examples with unlike inputs, floating-point ones where it can, and then ones with other values of each
 * attribute. Fails the check if the shape rule breaks its
 * contract on any draw. */
int find_examples(const char *domain, const snug_operator *op, example out_examples[MOST_EXAMPLES]);

/* Such as "mul(float32[3, 5], float32[5])", with the attribute that is varied. It lasts until the next call. */
const char *describe_example(const example *node);

/* How a model is made of an example. Its floating-point inputs are its weights, and its loss weighs each element of
 * the first output. */
typedef struct staging {
    const example *node;
    snug_dtype dtype; /* that the weights are cast to, if the operator takes it */
    bool transposed;  /* they lie in memory with their last two axes swapped */
    bool all_outputs; /* the others add to the loss too, but have no gradient */
} staging;

/* With no kernels but `reference`. The staging must outlive the runtime. */
snug_runtime *open_example(const staging *how);

#endif
