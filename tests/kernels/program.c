#include "program.h"

#include "support/harness.h"

#include <ctype.h>
#include <math.h>
#include <snug/half.h>
#include <stdio.h>
#include <stdlib.h>

long double array_get(const snug_array *array, int64_t index)
{
    switch (array->type.dtype) {
    case SNUG_F32: return ((const float *)array->data)[index];
    case SNUG_BF16: return snug_bf16_to_float(((const uint16_t *)array->data)[index]);
    case SNUG_F16: return snug_f16_to_float(((const uint16_t *)array->data)[index]);
    case SNUG_I64: return ((const int64_t *)array->data)[index];
    case SNUG_I32: return ((const int32_t *)array->data)[index];
    default: return ((const uint8_t *)array->data)[index];
    }
}

void array_set(const snug_array *array, int64_t index, long double value)
{
    switch (array->type.dtype) {
    case SNUG_F32: ((float *)array->data)[index] = (float)value; break;
    case SNUG_BF16: ((uint16_t *)array->data)[index] = snug_bf16_from_float((float)value); break;
    case SNUG_F16: ((uint16_t *)array->data)[index] = snug_f16_from_float((float)value); break;
    case SNUG_I64: ((int64_t *)array->data)[index] = (int64_t)value; break;
    case SNUG_I32: ((int32_t *)array->data)[index] = (int32_t)value; break;
    default: ((uint8_t *)array->data)[index] = (uint8_t)(int64_t)value; break;
    }
}

long double rounded_to(snug_dtype dtype, long double value)
{
    if (dtype == SNUG_BF16)
        return snug_bf16_to_float(snug_bf16_from_float((float)value));
    return dtype == SNUG_F16 ? snug_f16_to_float(snug_f16_from_float((float)value)) : value;
}

typedef struct parser {
    const char *text, *at;
    program *program;
    bool coarse;
    uint64_t random;
} parser;

/* How a tensor's elements are made. */
typedef struct recipe {
    const char *elements;
    double low, high;
    bool ties, far, wild, holes;
} recipe;

static void require(const parser *in, bool condition, const char *what)
{
    if (condition)
        return;
    fail_msg("expected %s at \"%.20s\" in: %s", what, in->at, in->text);
    abort();
}

static bool take(parser *in, const char *token)
{
    in->at += strspn(in->at, " ");
    const size_t length = strlen(token);
    if (strncmp(in->at, token, length) != 0 || (isalnum(token[length - 1]) && isalnum(in->at[length])))
        return false;
    in->at += length;
    return true;
}

static long double take_number(parser *in)
{
    char *end;
    const long double number = strtold(in->at, &end);
    require(in, end != in->at, "a number");
    in->at = end;
    return number;
}

static void take_word(parser *in, char out_word[MAX_WORD])
{
    int length = 0;
    require(in, sscanf(in->at, " %23[a-z0-9_]%n", out_word, &length) == 1, "a name");
    in->at += length;
}

static statement *new_statement(parser *in)
{
    require(in, in->program->count < MAX_STATEMENTS, "fewer statements");
    return &in->program->statements[in->program->count++];
}

static bool take_tensor_word(parser *in, tensor *made, recipe *how)
{
    static const char *const dtypes[] = {NULL, "f32", "bf16", "f16", "i64", "i32", "u8", "bool"};
    static const char *const layouts[] = {NULL, "last", "swapped", "inset", "stepped", "spread"};
    static const char *const switches[] = {"ties", "far", "wild", "holes", "frozen"};
    bool *const switched[] = {&how->ties, &how->far, &how->wild, &how->holes, &made->frozen};
    const char *before = in->at += strspn(in->at, " ");
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_BOOL; dtype++)
        if (take(in, dtypes[dtype]))
            made->type.dtype = dtype;
    for (layout kind = CHANNELS_LAST; kind <= SPREAD; kind++)
        if (take(in, layouts[kind]))
            made->layout = kind;
    for (size_t i = 0; i < sizeof switches / sizeof *switches; i++)
        *switched[i] |= take(in, switches[i]);
    if (take(in, "in=")) {
        how->low = (double)take_number(in);
        require(in, take(in, ":"), "a colon");
        how->high = (double)take_number(in);
    }
    return in->at != before;
}

void stored_axes(const tensor *laid, int64_t out_axes[SNUG_MAX_RANK])
{
    const int32_t rank = laid->type.rank;
    const int32_t innermost = laid->layout == CHANNELS_LAST ? 1 : laid->layout == SWAPPED ? rank - 2 : rank - 1;
    for (int32_t axis = 0; axis < rank; axis++)
        out_axes[axis] = axis == rank - 1 ? innermost : axis + (axis >= innermost);
}

static snug_type stored_type(const tensor *made)
{
    int64_t axes[SNUG_MAX_RANK];
    stored_axes(made, axes);
    snug_type type = made->type;
    if (!type.dtype || snug_dtype_is_float(type.dtype))
        type.dtype = SNUG_F32;
    for (int32_t axis = 0; axis < type.rank; axis++)
        type.shape[axis] = made->type.shape[axes[axis]];
    if (made->layout == INSET || made->layout == STEPPED)
        type.shape[type.rank - 1] = type.shape[type.rank - 1] * (made->layout == STEPPED ? 2 : 1) + 3;
    if (made->layout == SPREAD)
        type.shape[0] = 1;
    return type;
}

static double random_element(parser *in, const recipe *how, const snug_type *type, int64_t index)
{
    static const double wild[] = {NAN, INFINITY, -INFINITY, 0, -0.0, 1e30, -1e30, 1e-30, 100, -100};
    double value = how->low + (how->high - how->low) * (test_random_float(&in->random) + 1.0) / 2;
    if (how->ties || type->dtype != SNUG_F32)
        value = floor(value);
    if (how->far)
        value += copysign(8, value);
    if (how->wild && test_random_below(&in->random, 8) == 0)
        value = wild[test_random_below(&in->random, sizeof wild / sizeof *wild)];
    if (how->holes && (index < type->shape[type->rank - 1] || test_random_below(&in->random, 3) == 0))
        value = -INFINITY;
    return value;
}

static void fill(parser *in, tensor *made, recipe how)
{
    const snug_type *type = &made->stored.type;
    if (how.low == how.high) {
        how.low = type->dtype == SNUG_F32 ? -1 : type->dtype == SNUG_BOOL ? 0 : -9;
        how.high = type->dtype == SNUG_F32 ? 1 : type->dtype == SNUG_BOOL ? 2 : 10;
    }
    parser listed = {.text = in->text, .at = how.elements};
    made->stored.data = malloc((size_t)snug_type_bytes(type) + 1);
    for (int64_t i = 0, count = snug_type_elements(type); i < count; i++) {
        long double value = how.elements ? take_number(&listed) : random_element(in, &how, type, i);
        if (how.elements)
            require(&listed, take(&listed, i + 1 < count ? "," : "}"), "one element for each place");
        if (in->coarse && !made->type.dtype)
            value = rounded_to(SNUG_F16, rounded_to(SNUG_BF16, value));
        array_set(&made->stored, i, value);
    }
}

/* After the opening bracket. */
static statement *parse_tensor(parser *in)
{
    statement *parsed = new_statement(in);
    tensor *made = &parsed->tensor;
    recipe how = {0};
    for (; !take(in, "]"); take(in, ",")) {
        require(in, made->type.rank < SNUG_MAX_RANK, "fewer axes");
        made->type.shape[made->type.rank++] = (int64_t)take_number(in);
    }
    if (take(in, "{")) {
        how.elements = in->at;
        in->at += strcspn(in->at, "}");
        require(in, take(in, "}"), "a closing brace");
    }
    while (take_tensor_word(in, made, &how))
        continue;
    snprintf(parsed->state_name, MAX_WORD, "tensor%d", in->program->count);
    made->stored = (snug_array){parsed->state_name, stored_type(made), NULL};
    fill(in, made, how);
    return parsed;
}

static argument parse_argument(parser *in, int previous)
{
    argument parsed = {.kind = RESULT, .statement = previous};
    if (take(in, "key"))
        return (argument){.kind = RANDOM_KEY};
    if (isdigit(in->at[in->at[0] == '-']))
        return (argument){.kind = CONSTANT, .constant = (double)take_number(in)};
    if (take(in, "-"))
        return (argument){.kind = ABSENT};
    if (take(in, "[")) {
        parsed.statement = (int)(parse_tensor(in) - in->program->statements);
    } else if (!take(in, "_")) {
        char name[MAX_WORD];
        take_word(in, name);
        while (parsed.statement >= 0 && strcmp(in->program->statements[parsed.statement].name, name) != 0)
            parsed.statement--;
    }
    require(in, parsed.statement >= 0, "the name of an earlier statement");
    if (take(in, "."))
        parsed.output = (int)take_number(in);
    in->program->statements[parsed.statement].read = true;
    return parsed;
}

static statement *parse_node(parser *in)
{
    const int previous = in->program->count - 1;
    statement node = {0};
    take_word(in, node.op);
    require(in, take(in, "("), "arguments");
    do {
        require(in, node.argument_count < MAX_ARGUMENTS, "fewer arguments");
        node.arguments[node.argument_count++] = parse_argument(in, previous);
    } while (take(in, ","));
    require(in, take(in, ")"), "a closing parenthesis");
    node.attributes = in->at;
    while (*in->at && *in->at != ';' && !(node.output = take(in, "output")))
        in->at += strcspn(in->at, " ;");
    statement *added = new_statement(in);
    *added = node;
    return added;
}

program *program_parse(const char *text, bool coarse)
{
    parser in = {text, text, calloc(1, sizeof(program)), coarse, 0};
    for (const char *at = text; *at; at++)
        in.random = in.random * 31 + (uint64_t)*at;
    do {
        char name[MAX_WORD] = "";
        int length = 0;
        if (sscanf(in.at, " %23[a-z0-9] =%n", name, &length) < 1 || length == 0)
            name[0] = 0;
        in.at += length;
        memcpy((take(&in, "[") ? parse_tensor(&in) : parse_node(&in))->name, name, sizeof name);
    } while (take(&in, ";"));
    require(&in, !*in.at, "a semicolon");
    return in.program;
}

void program_free(program *parsed)
{
    for (int i = 0; i < parsed->count; i++)
        free(parsed->statements[i].tensor.stored.data);
    free(parsed);
}
