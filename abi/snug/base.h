/* Statuses, tensor types and named values: what programs and plugins have in common.
 *
 * A struct that may grow starts with `size`. Whoever fills it sets that to the size it was compiled with, and
 * the reader takes missing fields as zero. One that is handed over to be filled has its size set already: write no
 * field beyond it. A struct without `size` never grows. Paths and text are UTF-8.
 *
 * "The host" is the runtime as a plugin sees it, and "host memory" is the CPU's. A type's rank is its number of axes;
 * any other rank is one of the runtimes that train a model together. */
#ifndef SNUG_BASE_H
#define SNUG_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
#define SNUG_EXTERN extern "C"
#else
#define SNUG_EXTERN extern
#endif

#ifdef __GNUC__
#define SNUG_API SNUG_EXTERN __attribute__((visibility("default")))
#define SNUG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define SNUG_API SNUG_EXTERN
#define SNUG_PRINTF(format_index)
#endif

#define SNUG_ABI_VERSION 1
#define SNUG_MAX_RANK 8 /* axes of a tensor */

typedef int32_t snug_status;
enum {
    SNUG_OK = 0,
    SNUG_BAD_INPUT = 1,     /* a manifest, model, file, batch or argument is wrong */
    SNUG_OVER_BUDGET = 2,   /* the memory budget cannot be met */
    SNUG_OUT_OF_MEMORY = 3, /* an allocation failed */
    SNUG_IO_ERROR = 4,      /* a read or write failed while running */
    SNUG_NOT_FINITE = 5,    /* a gradient is infinite or NaN, and the scaler cannot mend it */
    SNUG_CANCELLED = 6,
    SNUG_FAILED = 7 /* a device, library or plugin failed */
};

typedef int32_t snug_dtype;
enum {
    SNUG_F32 = 1,
    SNUG_BF16 = 2,
    SNUG_F16 = 3,
    SNUG_I64 = 4,
    SNUG_I32 = 5,
    SNUG_U8 = 6,
    SNUG_BOOL = 7, /* one byte, 0 or 1 */
    SNUG_F64 = 8   /* in files and a program's arrays only, never in a graph */
};

/* Axes are logical, in PyTorch's order. */
typedef struct snug_type {
    snug_dtype dtype;
    int32_t rank;
    int64_t shape[SNUG_MAX_RANK];
} snug_type;

/* A dense row-major tensor in host memory. */
typedef struct snug_array {
    const char *name;
    snug_type type;
    void *data;
} snug_array;

/* A text as the input of a language model. */
typedef struct snug_tokens {
    uint32_t size; /* set by the caller */
    const int64_t *ids;
    int64_t count;
    int64_t min_length, max_length; /* of the model's input, which may be padded on the right */
    int64_t end_of_text;            /* the id with which the model ends a text, or -1 */
    const int64_t *end_ids;         /* all that end a text or a reply, that one among them */
    int64_t end_id_count;
} snug_tokens;

/* A trained model as a file or a folder that other programs load. */
typedef struct snug_export_request {
    uint32_t size;
    const char *format; /* one that the model plugin writes, such as "huggingface", "gguf" or "gguf-lora" */
    const char *path;
    const char *dtype; /* of the weights, such as "bfloat16" or "q8_0"; NULL for the format's own choice */
} snug_export_request;

/* Returns 0 for an unknown type. */
static inline int64_t snug_dtype_bytes(snug_dtype dtype)
{
    static const int8_t bytes[] = {0, 4, 2, 2, 8, 4, 1, 1, 8};
    return dtype > 0 && dtype <= SNUG_F64 ? bytes[dtype] : 0;
}

static inline const char *snug_dtype_name(snug_dtype dtype)
{
    static const char *const names[] = {"none",  "float32", "bfloat16", "float16", "int64",
                                        "int32", "uint8",   "bool",     "float64"};
    return names[dtype > 0 && dtype <= SNUG_F64 ? dtype : 0];
}

static inline bool snug_dtype_is_float(snug_dtype dtype)
{
    return dtype == SNUG_F32 || dtype == SNUG_BF16 || dtype == SNUG_F16 || dtype == SNUG_F64;
}

static inline int64_t snug_type_elements(const snug_type *type)
{
    int64_t elements = 1;
    for (int32_t axis = 0; axis < type->rank; axis++)
        elements *= type->shape[axis];
    return elements;
}

static inline int64_t snug_type_bytes(const snug_type *type)
{
    return snug_type_elements(type) * snug_dtype_bytes(type->dtype);
}

static inline bool snug_type_same_shape(const snug_type *a, const snug_type *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof(int64_t)) == 0;
}

/* A named value: a node's attribute, a plugin's option or an event's field. */
enum {
    SNUG_ATTR_BOOL = 1,    /* `integer` */
    SNUG_ATTR_INT = 2,     /* `integer` */
    SNUG_ATTR_FLOAT = 3,   /* `real` */
    SNUG_ATTR_STRING = 4,  /* `data` is a C string */
    SNUG_ATTR_INTS = 5,    /* `data` is int64_t[count] */
    SNUG_ATTR_FLOATS = 6,  /* `data` is double[count] */
    SNUG_ATTR_STRINGS = 7, /* `data` is const char *[count] */
    SNUG_ATTR_MAP = 8      /* `data` is snug_attr[count] */
};

typedef struct snug_attr {
    const char *name;
    int32_t type;
    int32_t count;
    int64_t integer;
    double real;
    const void *data;
} snug_attr;

typedef struct snug_attrs {
    const snug_attr *items;
    int32_t count;
} snug_attrs;

/* Literals, for C: SNUG_ATTRS(SNUG_INT("axis", 1), SNUG_INTS("shape", shape, rank)). */
#define SNUG_FLAG(name, value) ((snug_attr){(name), SNUG_ATTR_BOOL, 0, (value) ? 1 : 0, 0, NULL})
#define SNUG_INT(name, value) ((snug_attr){(name), SNUG_ATTR_INT, 0, (value), 0, NULL})
#define SNUG_FLOAT(name, value) ((snug_attr){(name), SNUG_ATTR_FLOAT, 0, 0, (value), NULL})
#define SNUG_STRING(name, value) ((snug_attr){(name), SNUG_ATTR_STRING, 0, 0, 0, (value)})
#define SNUG_INTS(name, items, count) ((snug_attr){(name), SNUG_ATTR_INTS, (count), 0, 0, (items)})
#define SNUG_FLOATS(name, items, count) ((snug_attr){(name), SNUG_ATTR_FLOATS, (count), 0, 0, (items)})
#define SNUG_STRINGS(name, items, count) ((snug_attr){(name), SNUG_ATTR_STRINGS, (count), 0, 0, (items)})
#define SNUG_ATTRS(...) \
    ((snug_attrs){(const snug_attr[]){__VA_ARGS__}, sizeof((const snug_attr[]){__VA_ARGS__}) / sizeof(snug_attr)})
#define SNUG_NO_ATTRS ((snug_attrs){NULL, 0})

/* Never NULL: an absent name gives a value whose every field is zero, so `type` tells whether it was there. */
static inline const snug_attr *snug_attr_get(snug_attrs attrs, const char *name)
{
    static const snug_attr absent = {NULL, 0, 0, 0, 0, NULL};
    for (int32_t i = 0; i < attrs.count; i++)
        if (strcmp(attrs.items[i].name, name) == 0)
            return &attrs.items[i];
    return &absent;
}

static inline int64_t snug_attr_int(snug_attrs attrs, const char *name)
{
    return snug_attr_get(attrs, name)->integer;
}

static inline double snug_attr_float(snug_attrs attrs, const char *name)
{
    return snug_attr_get(attrs, name)->real;
}

/* NULL when absent. */
static inline const char *snug_attr_string(snug_attrs attrs, const char *name)
{
    return (const char *)snug_attr_get(attrs, name)->data;
}

/* NULL when absent; snug_attr_get(attrs, name)->count is the length. */
static inline const int64_t *snug_attr_ints(snug_attrs attrs, const char *name)
{
    return (const int64_t *)snug_attr_get(attrs, name)->data;
}

#endif
