/* A small graph and its data, written as text:
 *
 *     x = [2,3,9,9] last; y = conv(x, [4,3,3,3], [4] f32) strides=2,2; relu(y)
 *
 * A statement is a tensor or a node, and may be given a name. The outputs are those of each node that no other node
 * reads, and of each that ends with `output`. Strides, dilations and pads that are left out mean 1, 1 and 0, and
 * `to` the type under test.
 *
 * An argument is a tensor, a name, `name.1` for a node's second output, `_` for the statement before, `key` for the
 * random key, `-` for an input that is left out, or a number, which becomes a constant.
 *
 * A tensor is a shape, then optionally its elements as {1,2,3}, then any of these words:
 *   f32 bf16 f16 i64 i32 u8 bool  its dtype; with none it is the floating-point type under test
 *   in=LOW:HIGH  the range of its random elements; by default -1:1, or -9:10 for integers
 *   ties         whole numbers only
 *   far          each element is 8 further from zero, so that it decides the sign of a sum
 *   wild         about one element in eight is NaN, infinite, zero, huge or tiny
 *   holes        -inf in the whole first row, and in about a third of the rest
 *   frozen       it gets no gradient
 *   last         it lies in memory with axis 1 innermost
 *   swapped      it lies with its last two axes swapped
 *   inset        it is cut from a tensor that is longer at both ends of the last axis
 *   stepped      it is every second element along the last axis of such a tensor
 *   spread       it is broadcast along its first axis */
#ifndef KERNELS_PROGRAM_H
#define KERNELS_PROGRAM_H

#include <snug/base.h>

enum { MAX_STATEMENTS = 64, MAX_ARGUMENTS = 12, MAX_WORD = 24 };

typedef enum layout { ROW_MAJOR, CHANNELS_LAST, SWAPPED, INSET, STEPPED, SPREAD } layout;

typedef struct tensor {
    snug_type type; /* as its readers see it; dtype 0 stands for the type under test */
    layout layout;
    bool frozen;
    snug_array stored; /* the model's state, of which it is a view; floating-point elements are float32 here */
} tensor;

typedef struct argument {
    enum { ABSENT, RESULT, CONSTANT, RANDOM_KEY } kind;
    int statement, output;
    double constant;
} argument;

typedef struct statement {
    char name[MAX_WORD], op[MAX_WORD]; /* a tensor has no `op` */
    char state_name[MAX_WORD];
    tensor tensor;
    argument arguments[MAX_ARGUMENTS];
    int argument_count;
    const char *attributes; /* the rest of the text, up to a semicolon */
    bool read, output;
} statement;

typedef struct program {
    statement statements[MAX_STATEMENTS];
    int count;
} program;

/* The text must outlive the program. With `coarse`, the elements of tensors of the type under test are exact in both
 * 16-bit formats. Text that breaks the rules fails the test. */
program *program_parse(const char *text, bool coarse);
void program_free(program *parsed);

/* The order in which a tensor's axes lie in memory. */
void stored_axes(const tensor *laid, int64_t out_axes[SNUG_MAX_RANK]);

/* A long double holds every element of every dtype exactly. */
long double array_get(const snug_array *array, int64_t index);
void array_set(const snug_array *array, int64_t index, long double value);
/* The nearest value of that dtype. */
long double rounded_to(snug_dtype dtype, long double value);

#endif
