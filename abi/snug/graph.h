/* Reading and building a graph. All of it is [plan] phase.
 *
 * The graph is functional: a node never changes a value, and shapes are concrete. Errors stick. After the first,
 * `status` is set and calls that add something do nothing and return SNUG_NO_VALUE, so code need only check
 * `status` before it relies on a shape. The graph copies what it is given, and what it returns lasts as long as
 * the graph. docs/operators.md lists the standard operators. */
#ifndef SNUG_GRAPH_H
#define SNUG_GRAPH_H

#include "plugin.h"

typedef int32_t snug_value;
#define SNUG_NO_VALUE 0 /* also stands for an optional input that is left out */

typedef struct snug_values {
    const snug_value *items;
    int32_t count;
} snug_values;

#define SNUG_VALUES(...) \
    ((snug_values){(const snug_value[]){__VA_ARGS__}, sizeof((const snug_value[]){__VA_ARGS__}) / sizeof(snug_value)})

enum { SNUG_PHASE_FORWARD = 0, SNUG_PHASE_BACKWARD = 1, SNUG_PHASE_UPDATE = 2 };

/* Float32 operands of a product may be rounded to block-scaled 16-bit integers, if that is as exact as bfloat16. */
enum { SNUG_ALLOWS_INT16 = 1 };

typedef struct snug_node {
    uint32_t size;
    int32_t phase;
    const struct snug_operator *op;
    const char *domain; /* the operator's */
    const char *name;   /* its place in the model, such as "layer1.0.conv1"; not unique */
    snug_attrs attrs;   /* checked against the operator's table, defaults filled in */
    snug_values inputs; /* padded with SNUG_NO_VALUE to the operator's `max_inputs` */
    snug_value output;  /* output k is `output + k` */
    int32_t output_count;
    int64_t claimed; /* during `fuse`: 1 if a kernel plugin that comes first takes the node, which must then stay */
    int64_t allows;  /* SNUG_ALLOWS_*: what its kernel may do for speed */
} snug_node;

enum { SNUG_VALUE_COMPUTED = 1, SNUG_VALUE_INPUT = 2, SNUG_VALUE_STATE = 3, SNUG_VALUE_CONSTANT = 4 };

typedef struct snug_value_info {
    uint32_t size;
    int32_t kind;
    snug_type type;
    const snug_node *producer; /* of a computed value, else NULL */
    const char *name;          /* of an input or a state, else NULL */
    int32_t uses;              /* node inputs, graph outputs and assignments that read it */
    int32_t trains;            /* 1 for a weight that is not frozen */
} snug_value_info;

enum {
    SNUG_STATE_WEIGHT = 1, /* trained and saved; float32, though the host may hold a frozen one as its file does */
    SNUG_STATE_BUFFER = 2, /* saved but not trained, such as a running mean */
    SNUG_STATE_FIXED = 3,  /* neither: a large constant, held once for all plans */
    SNUG_STATE_POLICY = 4, /* an optimizer's or scaler's: starts as `fill`, and is saved in snapshots only */
    /* Only with a `cache_length`: it starts as zeros and lasts for one text. The node that makes its next version may
     * write it in place, so no other reads the old one. */
    SNUG_STATE_CACHE = 5
};

enum {
    SNUG_STATE_FLAG_HEAD = 1, /* starts fresh when a weights file lacks it or has another shape */
    /* These two open the files of a release that built the model otherwise. A state that was added since starts from an
     * alias, as does its optimizer's state, or else from its first value; `check_weights` may refuse that. */
    SNUG_STATE_FLAG_ADDED = 2,
    SNUG_STATE_FLAG_RETIRED = 4 /* it no longer trains, so its optimizer's state is dropped */
};

typedef struct snug_state_spec {
    uint32_t size;
    int32_t role; /* SNUG_STATE_WEIGHT, _BUFFER, _FIXED, _POLICY or _CACHE */
    const char *name;
    snug_type type;
    uint32_t flags; /* SNUG_STATE_FLAG_* */
    double fill;
    const char *const *aliases; /* optional, ends with NULL: other names that a weights file may give it */
} snug_state_spec;

enum {
    SNUG_MODE_TRAINING = 1,         /* dropout is on, and batch norm uses the batch's statistics */
    SNUG_MODE_FREEZE_BATCH_NORM = 2 /* batch norm uses and keeps its running statistics even so */
};

typedef struct snug_graph snug_graph;
struct snug_graph {
    uint32_t size;
    snug_status status;
    uint32_t mode; /* SNUG_MODE_* */

    /* Records an error, unless there is one already, and returns `status`. */
    snug_status (*fail)(snug_graph *graph, snug_status status, const char *format, ...) SNUG_PRINTF(3);
    /* Zeroed memory that lasts as long as the graph. NULL sets `status`. */
    void *(*allocate)(snug_graph *graph, int64_t bytes);

    /* Adds a node and returns its first output; output k is that plus k. `op` is a standard operator's name, or
     * "domain::name" for its newest version, or "domain::name@3" for the newest up to 3. Small results that depend on
     * constants alone are folded, and come back as constants. */
    snug_value (*add)(snug_graph *graph, const char *op, snug_values inputs, snug_attrs attrs);
    /* `data` is dense and row-major. Every plan holds a copy: make a large constant a SNUG_STATE_FIXED. */
    snug_value (*constant)(snug_graph *graph, const snug_type *type, const void *data);
    /* Named state as it is when the step starts. The same name gives the same value, which ties weights. */
    snug_value (*state)(snug_graph *graph, const snug_state_spec *spec);
    /* Makes `value` the state's next version. A model's assignments take effect only if the step's update does. */
    void (*assign)(snug_graph *graph, snug_value state, snug_value value);
    /* Declares one of the model's outputs. */
    void (*output)(snug_graph *graph, const char *name, snug_value value);
    /* Names the nodes that are added from now on. */
    void (*set_name)(snug_graph *graph, const char *name);
    /* The input of every random operator: see random.h. */
    snug_value (*random_key)(snug_graph *graph);
    /* The operator that `add` would use, or NULL. Never an error. */
    const struct snug_operator *(*find_operator)(snug_graph *graph, const char *op);

    /* Never NULL: SNUG_NO_VALUE gives zeros. */
    const snug_value_info *(*value)(snug_graph *graph, snug_value value);
    /* The dense row-major contents of a value that depends on constants alone, else NULL. */
    const void *(*constant_data)(snug_graph *graph, snug_value value);

    /* For rewrites. When a pass starts, the nodes are all needed and in an order that can be run. New nodes come
     * after them, and replaced ones stay, and count in `uses`, until the pass ends. */
    int32_t (*node_count)(snug_graph *graph);
    const snug_node *(*node)(snug_graph *graph, int32_t index);
    /* The node behind use `index` of a value, in no set order; NULL for an output, an assignment or past the end. */
    const snug_node *(*user)(snug_graph *graph, snug_value value, int32_t index);
    /* Nodes that are added from now on take this node's place in the order, its name and its phase. */
    void (*move_to)(snug_graph *graph, const snug_node *node);
    /* All that reads `old` now reads `value`, which has the same type, except nodes added since `move_to`. */
    void (*replace)(snug_graph *graph, snug_value old, snug_value value);

    int64_t cache_length; /* above 0 while decoding; see `has_cache` in model.h */
    /* What nodes that are added from now on allow. It is set from the node that is moved to, differentiated or
     * decomposed, and a plugin may change it. */
    int64_t allows;
};

static inline const snug_type *snug_type_of(snug_graph *graph, snug_value value)
{
    return &graph->value(graph, value)->type;
}

#endif
