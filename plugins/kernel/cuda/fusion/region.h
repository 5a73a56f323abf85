/* A region is a fusion group, nodes that run as one compiled kernel: a row program, and perhaps a head, the GEMM whose
 * epilogue that is. The operators `region` and `product_region` hold one in their attribute.
 *
 * Their inputs are the head's operands, in pairs, and its bias; then those of the program; and then, if it has moments,
 * a batch norm's scale. Their outputs are the stores, and then the sums; moments give those of `batch_statistics`. */
#ifndef CUDA_FUSION_REGION_H
#define CUDA_FUSION_REGION_H

#include "compiled/compiler.h"

typedef enum head_kind { NO_HEAD, MATMUL_HEAD, CONV_HEAD, CONV_GRAD_INPUT_HEAD } head_kind;

typedef struct region_head {
    int32_t kind, term_count, has_bias;
    int32_t depth_major[MOST_TERMS];
    int32_t strides[2], dilations[2], pads[2];
} region_head;

enum { HEAD_OPERANDS = 2 * MOST_TERMS + 1, REGION_OUTPUTS = ROW_STORES + ROW_SUMS + 2 };

typedef struct region {
    snug_type type; /* of the matrix, and of the head's result */
    int32_t axis;   /* of its columns; all the others make its rows */
    region_head head;
    row_program program;
    row_dropout dropouts[ROW_STEPS];
    float epsilon; /* for the moments */
    int32_t output_count;
    snug_type outputs[REGION_OUTPUTS];
} region;

static inline int32_t head_operands(const region_head *head)
{
    return 2 * head->term_count + head->has_bias;
}

/* Where the program's input 0 would be among the node's. With a head, that is the product and is not among them. */
static inline int32_t first_program_input(const region_head *head)
{
    return head_operands(head) - (head->kind != NO_HEAD);
}

extern const snug_operator region_operators[];
snug_value emit_region(snug_graph *graph, const region *fused, snug_values inputs);
const region *region_of(const snug_node *node);

/* Appends an element-wise program of a tensor of the region's type, whose input k is the region's value sources[k].
 * Returns the value of its result, or -1 if a step does not suit or fit. */
int32_t append_map(region *fused, const map_program *program, const int32_t *sources);

#endif
