/* The translation of one ONNX node into standard nodes, and what the translators share.
 *
 * Errors stick, as in the graph. After one, every call here returns something harmless: an axis of 0, an empty list,
 * SNUG_NO_VALUE. */
#ifndef ONNX_STEP_H
#define ONNX_STEP_H

#include "batch/trace.h"

/* Sequences that grew by appending share a store, which keeps a loop that fills one linear. */
typedef struct sequence_store {
    snug_value *items;
    int32_t used, capacity;
} sequence_store;

/* The top-level graph, one run of a subgraph, or one call of a function. */
typedef struct frame {
    struct builder *builder;
    const struct step *call; /* of the enclosing function, or NULL */
    const char *module;      /* of the node that opened this frame, or NULL */
    int64_t opset;
    uint64_t path; /* a hash of the way here, the same in every build */
    int32_t depth;
} frame;

typedef struct step {
    snug_graph *graph;
    tracer *trace;
    const frame *frame;
    const onnx_node *node;
    const char *variant; /* the translator's */
    int64_t opset;
    const binding *inputs; /* NULL if they are what the node's names stand for */
    binding *outputs;
} step;

/* Returns output 0, unless it sets that itself. */
typedef snug_value translate_fn(const step *s);

typedef struct translator {
    const char *op_type;
    translate_fn *translate;
    int32_t tensors; /* how many inputs, from the first, must be tensors */
    const char *variant;
    /* Bit k is input k. */
    uint32_t constant_inputs; /* must be known while compiling */
    uint32_t type_inputs;     /* only its type is read */
    uint32_t weight_inputs;
} translator;

/* TRANSLATOR("Add", binary, 2, .variant = "add"). Each table ends with a row of zeros. */
#define TRANSLATOR(op_type_, translate_, ...)                                    \
    {                                                                            \
        .op_type = (op_type_), .translate = (translate_), .tensors = __VA_ARGS__ \
    }
#define INPUT(k) (1U << (k))

extern const translator attention_translators[], control_translators[], convolution_translators[], einsum_translators[],
    elementwise_translators[], index_translators[], loss_translators[], matrix_translators[], norm_translators[],
    random_translators[], recurrent_translators[], reduction_translators[], resizing_translators[],
    sequence_translators[], shape_translators[], source_translators[];
/* All of those, ending with NULL. */
extern const translator *const translator_tables[];

const translator *find_translator(const char *op_type);
bool is_operator(const onnx_node *node, const char *op_type);

/* Fails with that message unless the condition holds. Returns whether all is still well. */
#define require(s, condition, ...) still_well(s, (condition) || (refuse(s, __VA_ARGS__), false))
void refuse(const step *s, const char *format, ...) SNUG_PRINTF(2);

static inline bool still_well(const step *s, bool condition)
{
    return condition && !s->graph->status;
}

/* Nothing if the input is left out. */
binding input_binding(const step *s, int32_t index);
snug_value input(const step *s, int32_t index);
const snug_type *input_type(const step *s, int32_t index);
bool output_is_used(const step *s, int32_t index);
void set_output(const step *s, int32_t index, snug_value value);

/* NULL if it is absent. */
const onnx_attribute *attribute(const step *s, const char *name);
int64_t int_attribute(const step *s, const char *name, int64_t fallback);
double float_attribute(const step *s, const char *name, double fallback);
const char *string_attribute(const step *s, const char *name, const char *fallback);
/* The place of the attribute's value in "first|second|third". The first is the default. */
int choice_attribute(const step *s, const char *name, const char *choices);
snug_dtype dtype_attribute(const step *s, const char *name, snug_dtype fallback);

typedef struct ints {
    const int64_t *at;
    int32_t count;
} ints;

typedef struct floats {
    const double *at;
    int32_t count;
} floats;

/* The contents of a value that must be known while compiling. */
ints constant_ints(const step *s, snug_value x, const char *what);
/* An argument that is an attribute in some opsets and input `index` in others; -1 if it never is an input. */
ints ints_argument(const step *s, const char *name, int32_t index);
floats floats_argument(const step *s, const char *name, int32_t index);
int64_t int_argument(const step *s, const char *name, int32_t index, int64_t fallback);
/* The same, for lengths: each is within ONNX_MAX_LENGTH of zero, so that sums and products cannot overflow. */
ints lengths_argument(const step *s, const char *name, int32_t index);
snug_type shape_argument(const step *s, const char *name, int32_t index);

/* Counts a negative axis from the end, and checks it. */
int32_t checked_axis(const step *s, int64_t axis, int32_t rank);
/* The attribute "axis", of input 0. */
int32_t axis_attribute(const step *s, int64_t fallback);
uint32_t axis_mask(const step *s, ints axes, int32_t rank);

/* The same in every build, and different for each node, call and turn of a loop. */
uint64_t path_of(const step *s, int64_t turn);

/* build.c */
snug_value tensor_value(const step *s, const onnx_tensor *tensor);
/* Runs a subgraph on `count` inputs, and returns its outputs; NULL on failure. */
binding *run_subgraph(const step *s, const onnx_graph *body, const binding *inputs, int32_t count, int64_t turn);

/* operators/random.c. Outside training, if input 0 holds coin tosses with a fixed chance, that chance in its shape. */
snug_value mean_of_coins(const step *s);
/* Dropout, where the mode has it. */
snug_value dropped_out(const step *s, snug_value x, double rate);

/* operators/foreign.c. The name under which a plugin would supply the node's operator. */
short_text foreign_name(const onnx_node *node, int64_t version);
void translate_foreign(const step *s, int64_t version);

#endif
