#include "region.h"

#include "kernel/shared/operators.h"

#include <math.h>
#include <snug/random.h>

enum { REGION_WORDS = sizeof(region) / sizeof(int64_t) };

const region *region_of(const snug_node *node)
{
    const snug_attr *code = snug_attr_get(node->attrs, "code");
    return code->count == REGION_WORDS ? code->data : NULL;
}

snug_value emit_region(snug_graph *graph, const region *fused, snug_values inputs)
{
    return graph->add(graph, fused->head.kind == NO_HEAD ? "cuda::region" : "cuda::product_region", inputs,
                      SNUG_ATTRS(SNUG_INTS("code", fused, REGION_WORDS)));
}

/* A row's elements must have consecutive random numbers, after those of the row before. */
static bool describe_dropout(const region *fused, const map_step *step, row_dropout *out_rule)
{
    const int64_t threshold = dropout_threshold(step->rate);
    *out_rule =
        (row_dropout){(uint32_t)step->stream, (uint32_t)threshold,
                      snug_random_share_of(&fused->type, step->batch_axis, NULL).span, dropout_scale(step->rate)};
    return fused->axis == fused->type.rank - 1 && step->batch_axis < snug_min(1, fused->axis) && !step->share[2] &&
           threshold <= UINT32_MAX;
}

int32_t append_map(region *fused, const map_program *program, const int32_t *sources)
{
    const int32_t first = fused->program.step_count;
    if (first + program->step_count > ROW_STEPS)
        return -1;
    for (int32_t k = 0; k < program->step_count; k++) {
        const map_step *step = &program->steps[k];
        row_step *made = &fused->program.steps[fused->program.step_count++];
        made->operation = step->operation;
        for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++) {
            const int32_t value = step->operands[i < map_operand_count(step->operation) ? i : 0];
            made->operands[i] = value < MAP_MAX_INPUTS ? sources[value] : ROW_INPUTS + first + value - MAP_MAX_INPUTS;
        }
        if (step->operation == MAP_DROPOUT && !describe_dropout(fused, step, &fused->dropouts[first + k]))
            return -1;
    }
    return ROW_INPUTS + fused->program.step_count - 1;
}

static int32_t infer_region(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const region *fused = region_of(node);
    if (!fused || fused->output_count < 1 || fused->output_count > REGION_OUTPUTS) {
        graph->fail(graph, SNUG_BAD_INPUT,
                    "the region is not valid: add standard nodes, and let the kernels fuse them");
        return 0;
    }
    memcpy(out_types, fused->outputs, (size_t)snug_min(fused->output_count, capacity) * sizeof *out_types);
    return fused->output_count;
}

static const snug_option attributes[] = {
    SNUG_OPTION("code", INTS, NULL, .help = "the region's bytes", .flags = SNUG_OPTION_REQUIRED), {0}};

const snug_operator region_operators[] = {
    OPERATOR("region", "x, ... -> y, ...", "Element-wise operators, layer norms and sums over rows.", 1,
             SNUG_ANY_INPUTS, attributes, .infer = infer_region),
    OPERATOR("product_region", "a, b, ... -> y, ...", "A sum of products or a convolution, and a region that reads it.",
             2, SNUG_ANY_INPUTS, attributes, .infer = infer_region, .traits = SNUG_OP_HEAVY),
    {0},
};
