/* Defines the row functions, and their table under the name ROWS_TABLE. */
#include "channels.h"
#include "dropout.h"
#include "elementwise.h"
#include "online_softmax.h"
#include "pools.h"
#include "sampling.h"
#include "sums.h"
#include "transformer.h"
#include "updates.h"

#define MAP_FUNCTION(name, operands) map_##name,

const vector_rows ROWS_TABLE = {
    .lanes = LANES,
    .widen = row_widen,
    .narrow = row_narrow,
    .fill = row_fill,
    .fill_lines = row_fill_lines,
    .map = {MAP_OPERATIONS(MAP_FUNCTION)},
    .max = row_max,
    .min = row_min,
    .sum = row_sum,
    .sum_each = row_sum_each,
    .dot = row_dot,
    .deviation = row_deviation,
    .squares = row_squares,
    .add_lines = row_add_lines,
    .add_to_totals = row_add_to_totals,
    .exp_sum = row_exp_sum,
    .exp_affine = row_exp_affine,
    .affine = row_affine,
    .scale_add = row_scale_add,
    .softmax_grad = row_softmax_grad,
    .log_softmax_grad = row_log_softmax_grad,
    .dropout = row_dropout,
    .scale_lines = strip_scale_lines,
    .dot_lines = strip_dot_lines,
    .online_softmax = strip_online_softmax,
    .softmax_backward = strip_softmax_backward,
    .rotate = row_rotate,
    .gated = row_gated,
    .layer_norm = row_layer_norm,
    .layer_norm_grad = row_layer_norm_grad,
    .channel_sums = row_channel_sums,
    .channel_grad = row_channel_grad,
    .sum_norms = rows_sum_norms,
    .pool_gather = row_pool_gather,
    .pool_sum = row_pool_sum,
    .pool_max = row_pool_max,
    .pool_argmax = row_pool_argmax,
    .pool_relu_grad = row_pool_relu_grad,
    .pool_route = row_pool_route,
    .sample_grid = run_sample_grid,
    .sgd = row_sgd,
    .adam = row_adam,
    .adamw8bit = row_adamw8bit,
};
