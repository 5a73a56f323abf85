/* Values, which behave as Python's do. Only a namespace ever changes. */
#ifndef JINJA_VALUE_H
#define JINJA_VALUE_H

#include "machine.h"

typedef enum value_kind {
    VALUE_UNDEFINED, /* `string` is the name that was looked up */
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING,
    /* These have `list`. */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_RANGE,
    VALUE_VIEW,      /* of a dict: it has a length, but no indexes */
    VALUE_GENERATOR, /* of a filter such as `map`: it has neither, and can be read once */
    /* These have `dict`. */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_CALLABLE,
} value_kind;

typedef struct value {
    value_kind kind;
    bool is_safe; /* a string that is Markup: it escapes what is added to it */
    union {
        int64_t integer;
        double real;
        span string;
        struct list *list;
        struct dict *dict;
        const struct loop *loop;
        const struct callable *callable;
    };
} value;

typedef struct list {
    value *items;
    int64_t count;
    bool is_spent;
} list;

typedef struct dict {
    list keys, values;
} dict;

typedef struct loop {
    const list *items;
    int64_t index;
} loop;

/* A macro, or else a method if it has an owner, or else a global function. */
typedef struct callable {
    span name;
    const struct node *macro;
    struct scope *scope;
    const value *owner;
} callable;

typedef struct arguments {
    span callee;
    list ordered;
    dict named;
} arguments;

static inline value undefined_value(span name)
{
    return (value){VALUE_UNDEFINED, .string = name};
}

static inline value none_value(void)
{
    return (value){.kind = VALUE_NONE};
}

static inline value bool_value(bool truth)
{
    return (value){VALUE_BOOL, .integer = truth};
}

static inline value integer_value(int64_t integer)
{
    return (value){VALUE_INTEGER, .integer = integer};
}

static inline value float_value(double real)
{
    return (value){VALUE_FLOAT, .real = real};
}

static inline value string_value(span string)
{
    return (value){VALUE_STRING, .string = string};
}

static inline bool is_whole(value x)
{
    return x.kind == VALUE_BOOL || x.kind == VALUE_INTEGER;
}

static inline bool is_number(value x)
{
    return is_whole(x) || x.kind == VALUE_FLOAT;
}

static inline double real_of(value x)
{
    return x.kind == VALUE_FLOAT ? x.real : (double)x.integer;
}

static inline bool has_list(value x)
{
    return x.kind >= VALUE_LIST && x.kind <= VALUE_GENERATOR;
}

value new_list(machine *vm, value_kind kind);
value new_dict(machine *vm, value_kind kind);
value new_callable(machine *vm, callable described);
void push(machine *vm, list *items, value item);
/* NULL if the key is absent. */
value *dict_find(machine *vm, const dict *entries, value key);
void dict_set(machine *vm, dict *entries, value key, value item);
/* Tuples of a key and its value. */
value dict_items(machine *vm, const dict *entries, value_kind kind);

/* Says that `x` is undefined, or else that its type cannot be what `use` says, such as "sliced". */
_Noreturn void fail_on(machine *vm, value x, const char *use);
span expect_string(machine *vm, value x);
int64_t expect_integer(machine *vm, value x);

bool is_true(value x);
bool are_equal(machine *vm, value a, value b);
/* Below, at or above zero. */
int compare(machine *vm, value a, value b);
bool contains(machine *vm, value whole, value part);
int64_t length_of(machine *vm, value x);
const list *iterate(machine *vm, value x);

/* Sets `out[i]` to the argument for parameter `i`, where one is given. `parameters` is like "old new count". The first
 * `required` must be. */
void bind_arguments(machine *vm, const arguments *given, const char *parameters, int32_t required, value *out);

#endif
