/* The kernel that runs element-wise programs. */
#ifndef CPU_VECTOR_MAP_H
#define CPU_VECTOR_MAP_H

#include "tiles.h"

/* Leaves the choice untouched for a node that is no program. */
snug_status plan_map(const vector_offer *node);

enum { NORM_OPERANDS = 4 };

typedef struct norm_sum_plan {
    int64_t rows, channels;
    int32_t inputs[2][NORM_OPERANDS]; /* of each term: x, center, gain and bias, or -1 */
    bool fused_relu;
} norm_sum_plan;

/* Whether the value `result` of a program over that grid is one that run_norm_sum computes. */
bool match_norm_sum(const snug_offer *offer, const map_step *steps, int32_t result, const grid *space,
                    const grid_strides *input_strides, norm_sum_plan *out_plan);
snug_status run_norm_sum(snug_host *host, const snug_launch *launch);

#endif
