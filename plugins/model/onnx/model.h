/* An ONNX file in memory: all of it but the tensors' data, which stays in the file until it is needed. */
#ifndef ONNX_MODEL_H
#define ONNX_MODEL_H

#include "arena.h"

#include <snug/model.h>

/* docs/onnx.md states these. */
enum {
    ONNX_NEWEST_OPSET = 29,
    ONNX_MAX_NESTING = 32,    /* of subgraphs and function calls, which bounds all recursion */
    ONNX_MAX_NODES = 2000000, /* in the file, and again with loops unrolled and functions inlined */
    ONNX_MAX_LIST = 1 << 24,  /* items in any list, sequence or table of indexes */
    ONNX_MAX_STEPS = 1 << 16, /* of a loop */
    ONNX_MAX_TEXT = 1 << 16,
    ONNX_MAX_LENGTH = INT32_MAX /* of an axis */
};
#define ONNX_MAX_ELEMENTS ((int64_t)1 << 40)

/* How messages end that tell of what an export lost. */
#define RECIPE "Export the model with share/snug/snug_export.py, which keeps it whole"

typedef struct onnx_node onnx_node;
typedef struct onnx_graph onnx_graph;
typedef struct onnx_tensor onnx_tensor;
typedef struct onnx_function onnx_function;

/* What a name stands for while a graph is built: a tensor, a sequence, or nothing. */
typedef struct binding {
    snug_value value;
    int32_t length;
    struct sequence_store *sequence;
} binding;

/* What the nodes that matter do with a name. */
enum {
    USE_LIVE = 1,        /* an output depends on it */
    USE_CONSTANT = 2,    /* it decides a shape or a branch */
    USE_STATISTIC = 4,   /* a batch norm's running mean or variance */
    USE_DATA = 8,        /* anything but a statistic */
    USE_PROJECTION = 16, /* the weight of a convolution, a matrix product or a recurrent layer */
    USE_GRADIENT = 32,   /* a gradient can reach it */
    USE_SCALING = 64     /* subtracted from one of the model's inputs, or dividing it */
};

/* What PyTorch's dynamo exporter says that an initializer was. */
enum { MARK_NONE, MARK_PARAMETER, MARK_BUFFER, MARK_CONSTANT };

/* Equal text within one scope is one symbol. Each function has a scope of its own, and all else has scope 0. */
typedef struct symbol {
    const char *text;
    int32_t scope;
    int32_t definitions; /* those in sight, while the order of the nodes is checked */
    uint8_t uses, mark;
    bool transient, computed;
    bool exported, in_subgraph, is_scaled; /* see export/ */
    int32_t element;                       /* of the model's inputs and outputs, as declared */
    bool listed;                           /* in the weights file that is being checked */
    onnx_tensor *tensor;                   /* the top-level initializer or the state of this name */
    onnx_function *function;               /* under its function_key */
    const onnx_node *producer;
    binding bound;

    /* What an export from PyTorch shows of it. */
    bool frozen;
    bool folded;               /* a parameter that went into another tensor, */
    bool rearranged;           /* which holds its elements in another order, and nothing else holds them */
    bool holds_parameter;      /* that other tensor */
    bool tied;                 /* the second name of a weight */
    const char *other_names;   /* of a tied weight, a line each */
    struct symbol *stands_for; /* the state or input behind a placeholder, or the parameter that this rearranges */

    /* What snug_export.py adds; see pytorch/marks.c. */
    struct symbol *updated_by, *in_evaluation;
    const char *gradient_norm, *lengths;
} symbol;

/* An optional input or output that is left out is NULL. */
typedef struct symbols {
    symbol **at;
    int32_t count;
} symbols;

struct onnx_tensor {
    onnx_tensor *next;
    symbol *name; /* NULL for an attribute of anything but a Constant node */
    int32_t element;
    snug_type type;       /* as Snug holds it; the dtype is 0 if Snug has nothing like it */
    const char *location; /* NULL for the model's own file */
    int64_t offset, bytes;
    bool varints, is_initializer;
    int64_t resume_element, resume_offset; /* where the last read of varints ended */
    int32_t role;                          /* SNUG_STATE_*, or 0 for a constant */
    const char *state_name;
    symbols sources;     /* what the exporter computed it from */
    symbols aliases;     /* the other names of a tied weight */
    symbol *merged_with; /* the tensor that stood for it in the file, as their values were equal */
    uint32_t state_flags;
    int32_t readers;
    bool is_table;
    const void *data; /* of a constant, once it has been read */
};

typedef struct onnx_attribute {
    const char *name;
    const char *reference; /* the enclosing function's attribute that this one stands for */
    int32_t type;          /* ATTRIBUTE_* */
    int32_t int_count, float_count, string_count;
    int64_t *ints; /* a single value is a list of one */
    double *floats;
    const char **strings;
    onnx_tensor *tensor;
    onnx_graph *graph;
} onnx_attribute;

typedef struct onnx_attributes {
    onnx_attribute *at;
    int32_t count;
} onnx_attributes;

struct onnx_node {
    const char *name, *op_type, *domain, *overload; /* the domain of ONNX's own operators is "" */
    const char *module;                             /* PyTorch's path, if the file has it */
    const char *call;                               /* see pytorch/calls.h; one call's nodes share the pointer */
    symbols inputs, outputs;
    onnx_attributes attributes;
    int32_t number;     /* unique in the file */
    int64_t start, end; /* of its fields in the file */
    bool live;
    bool in_dropout;                     /* its module is one of PyTorch's dropout layers */
    bool accumulates;                    /* a scatter that stands for scatter_add */
    uint32_t detached;                   /* bit k: no gradient flows into input k */
    double dropout;                      /* the rate of a dropout on input 0 that the export left out */
    const struct translator *translator; /* one of these is set unless a plugin must supply the operator */
    onnx_function *function;
};

typedef struct onnx_input {
    symbol *name;
    int32_t element; /* 0 if it is no tensor */
    int32_t rank;    /* -1 if the file does not say */
    int64_t shape[SNUG_MAX_RANK];
} onnx_input;

struct onnx_graph {
    onnx_node *nodes;
    onnx_tensor **initializers;
    int32_t node_count, initializer_count;
    symbols inputs, outputs;
};

typedef struct onnx_opsets {
    struct onnx_opset {
        const char *domain;
        int64_t version;
    } * at;
    int32_t count;
} onnx_opsets;

struct onnx_function {
    const char *name;
    onnx_graph body;
    onnx_attributes defaults;
    onnx_opsets opsets;
    enum { FUNCTION_UNSEEN, FUNCTION_OPEN, FUNCTION_DONE } progress;
};

/* How the samples of a batch meet the graph. */
typedef struct batch_form {
    int64_t group;       /* the batch size that the export baked in, or 0 */
    bool whole_examples; /* the inputs have no batch axis, so the data has one axis more */
} batch_form;

typedef struct onnx_model {
    snug_host *host;
    snug_status status; /* of loading; the first failure sticks */
    arena memory;
    const char *path;
    snug_file *file, *external_file;
    int64_t file_bytes, external_bytes;
    const char *external_location;

    symbol **table;
    int64_t table_size, symbol_count;

    onnx_graph graph;
    onnx_opsets opsets;
    onnx_tensor *tensors;
    onnx_input *declared_inputs; /* beside graph.inputs */
    int32_t node_total;

    bool from_pytorch, has_marks, has_calls, optimized, exported_in_training, knows_recurrent_dropout;
    bool lost_arithmetic; /* the optimizer removed a sum with 0 or a product with 1 */
    bool exact;           /* snug_export.py wrote it, so nothing is left to infer */
    bool has_evaluation_graph, is_under_test, shifts_labels;
    const char *signature, *lost_detach, *checked_loss;
    const symbol *check;
    snug_self_test self_test;
    symbols outputs;                      /* the model's own */
    symbols parameters, mutated, results; /* as the signature lists them */

    const onnx_node **foreign; /* the live nodes that neither ONNX nor the file defines */
    int32_t foreign_count;
    snug_model_input *inputs; /* those that the data feeds */
    symbols input_names;
    batch_form batch;
    char architecture[32];
} onnx_model;

/* FNV-1a. */
#define HASH_START UINT64_C(0xCBF29CE484222325)
uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);
/* Fills `architecture`, from the file as it was decoded. */
void digest_model(onnx_model *model);

/* model.c. Like the graph's calls, these do nothing once the model has failed. */
snug_status model_fail(onnx_model *model, const char *format, ...) SNUG_PRINTF(2);
void *model_allocate(onnx_model *model, int64_t bytes);
void *model_grow(onnx_model *model, void *items, int32_t count, int64_t item_bytes);
symbol *model_intern(onnx_model *model, int32_t scope, const char *text);
symbol *model_lookup(const onnx_model *model, int32_t scope, const char *text);
/* 0 if the domain is not imported. */
int64_t opset_version(const onnx_opsets *opsets, const char *domain);
const onnx_attribute *find_attribute(const onnx_attributes *attributes, const char *name);

/* Use `.text` within the expression that made it. */
typedef struct short_text {
    char text[512];
} short_text;
short_text format_text(const char *format, ...) SNUG_PRINTF(1);
short_text function_key(const char *domain, const char *name, const char *overload);

/* Appends to an array in the model's memory. On failure the array is left empty. */
#define MODEL_APPEND(model, items, count, item)                     \
    do {                                                            \
        (items) = model_grow(model, items, count, sizeof *(items)); \
        if (items)                                                  \
            (items)[(count)++] = (item);                            \
        else                                                        \
            (count) = 0;                                            \
    } while (0)

/* The stages of loading, in order. */
void decode_model(onnx_model *model);
void drop_preparation(onnx_model *model);
void read_signature(onnx_model *model);
void repair_export(onnx_model *model);
void check_model(onnx_model *model);
void sort_outputs(onnx_model *model);
void mark_uses(onnx_model *model);
void find_ties(onnx_model *model);
void choose_inputs(onnx_model *model);
void choose_state(onnx_model *model);
void note_first_release(onnx_model *model);
void find_mode(onnx_model *model);
void find_label_shift(onnx_model *model);
void prepare_self_test(onnx_model *model);

/* pytorch/marks.c. Refuses an input whose lengths the export does not hold for. */
void check_lengths(const onnx_model *model, snug_graph *graph, const symbol *input, snug_value value);
/* migration.c. The model's `check_weights`. */
snug_status check_weights(snug_host *host, const snug_weights_listing *listing);
/* pytorch/modes.c. Whether a BatchNormalization node used the batch's statistics when it was exported. */
bool norm_was_training(const onnx_node *node);
/* analyse.c. The first element of a constant, seen through casts and reshapes; false if `name` is no such thing. */
bool stored_integer(onnx_model *model, const symbol *name, int64_t *out_value);

/* file/tensor.c */
snug_dtype dtype_of_element(int64_t element);
int64_t element_bytes(int32_t element);
void check_tensor(onnx_model *model, onnx_tensor *tensor);
snug_status read_tensor(onnx_model *model, onnx_tensor *tensor, int64_t first, int64_t count, void *out);

/* build.c */
void build_model(onnx_model *model, snug_graph *graph, const snug_value *inputs);

#endif
