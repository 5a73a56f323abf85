/* Turns nodes into element-wise programs, and programs into nodes. */
#include "program.h"

#include "layout.h"

#include <snug/random.h>
#include <stdio.h>

/* A step in the attribute `code`: the operation, the operands, and a dropout's stream, batch axis and share. */
enum {
    CODE_OPERANDS = 1,
    CODE_STREAM = CODE_OPERANDS + MAP_MAX_OPERANDS,
    CODE_BATCH_AXIS,
    CODE_SHARE,
    CODE_WORDS = CODE_SHARE + 3
};

#define MAP_DESCRIPTION(name, operands) {#name, operands},

static const struct {
    const char *name;
    int32_t operands;
} operations[MAP_OPERATION_COUNT] = {MAP_OPERATIONS(MAP_DESCRIPTION){"dropout", 2}};

const snug_option map_attributes[] = {
    SNUG_OPTION("code", INTS, NULL, .help = "ten numbers for each step", .flags = SNUG_OPTION_REQUIRED),
    SNUG_OPTION("rates", FLOATS, NULL, .help = "each step's dropout rate", .flags = SNUG_OPTION_REQUIRED),
    SNUG_OPTION("shape", INTS, NULL, .help = "the result's shape", .flags = SNUG_OPTION_REQUIRED),
    SNUG_OPTION("dtype", INT, NULL, .help = "the result's type", .flags = SNUG_OPTION_REQUIRED),
    {0},
};

const char *map_operation_name(int32_t operation)
{
    return operations[operation].name;
}

int32_t map_operand_count(int32_t operation)
{
    return operations[operation].operands;
}

static bool fits_float32(snug_dtype dtype)
{
    return snug_dtype_is_float(dtype) || dtype == SNUG_BOOL;
}

static void decode(snug_attrs attrs, map_program *out_program)
{
    const int64_t *code = snug_attr_ints(attrs, "code");
    const snug_attr *rates = snug_attr_get(attrs, "rates");
    out_program->step_count = rates->count;
    for (int32_t k = 0; k < rates->count; k++, code += CODE_WORDS) {
        map_step *step = &out_program->steps[k];
        *step = (map_step){
            (int32_t)code[0], {0}, code[CODE_STREAM], code[CODE_BATCH_AXIS], ((const double *)rates->data)[k], {0}};
        memcpy(step->share, code + CODE_SHARE, sizeof step->share);
        for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++)
            step->operands[i] = (int32_t)code[CODE_OPERANDS + i];
    }
}

/* Returns -1 for any other operator. */
static int32_t standard_operation(const snug_node *node, snug_dtype result)
{
    if (strcmp(node->op->name, "cast") == 0)
        return result == SNUG_F32    ? MAP_to_float32
               : result == SNUG_BF16 ? MAP_to_bfloat16
               : result == SNUG_F16  ? MAP_to_float16
                                     : MAP_to_bool;
    int32_t operation = MAP_OPERATION_COUNT - 1;
    while (operation >= 0 && strcmp(node->op->name, operations[operation].name) != 0)
        operation--;
    if (snug_attr_int(node->attrs, "tanh"))
        return operation == MAP_gelu ? MAP_gelu_tanh : operation == MAP_gelu_grad ? MAP_gelu_tanh_grad : operation;
    return operation == MAP_mod && snug_attr_int(node->attrs, "fmod") ? MAP_fmod : operation;
}

bool map_program_of(const snug_node *node, snug_dtype first, snug_dtype result, map_program *out_program)
{
    if (strcmp(node->domain, FUSED_DOMAIN) == 0 && strcmp(node->op->name, "map") == 0) {
        decode(node->attrs, out_program);
        return true;
    }
    const int32_t operation = strcmp(node->domain, "standard") == 0 ? standard_operation(node, result) : -1;
    if (operation < 0 || !fits_float32(result) || !(fits_float32(first) || snug_node_is(node, "cast")))
        return false;
    out_program->step_count = 1;
    out_program->steps[0] = (map_step){operation,
                                       {0, 1, 2, 3},
                                       snug_attr_int(node->attrs, "stream"),
                                       snug_attr_int(node->attrs, "batch_axis"),
                                       snug_attr_float(node->attrs, "rate"),
                                       {0}};
    if (operation == MAP_DROPOUT && snug_attr_ints(node->attrs, "share"))
        memcpy(out_program->steps->share, snug_attr_ints(node->attrs, "share"), sizeof out_program->steps->share);
    return true;
}

snug_value emit_map(snug_graph *graph, const map_program *program, snug_values inputs, const snug_type *type)
{
    int64_t code[MAP_MAX_STEPS][CODE_WORDS] = {{0}};
    double rates[MAP_MAX_STEPS] = {0};
    for (int32_t k = 0; k < program->step_count; k++) {
        const map_step *step = &program->steps[k];
        code[k][0] = step->operation;
        for (int32_t i = 0; i < map_operand_count(step->operation); i++)
            code[k][CODE_OPERANDS + i] = step->operands[i];
        code[k][CODE_STREAM] = step->stream;
        code[k][CODE_BATCH_AXIS] = step->batch_axis;
        memcpy(&code[k][CODE_SHARE], step->share, sizeof step->share);
        rates[k] = step->rate;
    }
    return graph->add(graph, FUSED_DOMAIN "::map", inputs,
                      SNUG_ATTRS(SNUG_INTS("code", code, program->step_count * CODE_WORDS),
                                 SNUG_FLOATS("rates", rates, program->step_count),
                                 SNUG_INTS("shape", type->shape, type->rank), SNUG_INT("dtype", type->dtype)));
}

const char *map_program_name(snug_offer *offer, const char *prefix, const map_program *program)
{
    size_t bytes = strlen(prefix) + 1;
    for (int32_t k = 0; k < program->step_count; k++)
        bytes += 1 + strlen(operations[program->steps[k].operation].name);
    char *name = offer->allocate(offer, (int64_t)bytes);
    if (!name)
        return NULL;
    size_t length = (size_t)snprintf(name, bytes, "%s", prefix);
    for (int32_t k = 0; k < program->step_count; k++)
        length += (size_t)snprintf(name + length, bytes - length, " %s", operations[program->steps[k].operation].name);
    return name;
}

static bool broadcasts_to(const snug_type *from, const snug_type *to)
{
    bool fits = from->dtype && from->rank <= to->rank;
    for (int32_t axis = 0; fits && axis < from->rank; axis++)
        fits = from->shape[axis] == 1 || from->shape[axis] == to->shape[to->rank - from->rank + axis];
    return fits;
}

static bool step_is_valid(snug_graph *graph, const snug_node *node, const map_step *step, int32_t place,
                          const snug_type *result)
{
    bool valid =
        step->operation >= 0 && step->operation < MAP_OPERATION_COUNT && step->batch_axis < snug_max(result->rank, 1);
    for (int32_t i = 0; valid && i < map_operand_count(step->operation); i++) {
        const int32_t operand = step->operands[i];
        const bool is_input = operand >= 0 && operand < node->inputs.count;
        const snug_type *type = snug_type_of(graph, is_input ? node->inputs.items[operand] : SNUG_NO_VALUE);
        if (step->operation == MAP_DROPOUT && i == 1)
            valid = type->dtype == SNUG_I64 && snug_type_bytes(type) == sizeof(snug_random_key);
        else
            valid =
                is_input ? broadcasts_to(type, result) : operand >= MAP_MAX_INPUTS && operand < MAP_MAX_INPUTS + place;
    }
    return valid;
}

int32_t infer_map(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_attr *shape = snug_attr_get(node->attrs, "shape");
    const int32_t steps = snug_attr_get(node->attrs, "rates")->count;
    *out_types = (snug_type){.dtype = (snug_dtype)snug_attr_int(node->attrs, "dtype"), .rank = shape->count};
    bool valid = steps > 0 && steps <= MAP_MAX_STEPS &&
                 snug_attr_get(node->attrs, "code")->count == steps * CODE_WORDS && shape->count <= SNUG_MAX_RANK &&
                 fits_float32(out_types->dtype);
    map_program program = {0};
    if (valid)
        decode(node->attrs, &program);
    for (int32_t axis = 0; valid && axis < shape->count; axis++)
        out_types->shape[axis] = ((const int64_t *)shape->data)[axis];
    for (int32_t k = 0; valid && k < steps; k++)
        valid = step_is_valid(graph, node, &program.steps[k], k, out_types);
    if (!valid)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "the program is not valid: add standard nodes, and let the kernels fuse them");
    return 1;
}
