/* Small combinations of standard nodes. Like the graph's own calls, they do nothing once the graph has failed. */
#ifndef ONNX_PIECES_H
#define ONNX_PIECES_H

#include "common/emit.h"

int32_t rank_of(snug_graph *graph, snug_value x);
snug_dtype dtype_of(snug_graph *graph, snug_value x);
/* A negative axis counts from the end. An axis that x lacks has length 1, as in broadcasting. */
int64_t length_of(snug_graph *graph, snug_value x, int32_t axis);
/* The product of the lengths of axes `first` to `end` - 1. */
int64_t span_of(const snug_type *type, int32_t first, int32_t end);
/* Bit k is set for `first` <= k < `end`. */
uint32_t axis_range(int32_t first, int32_t end);
/* The shape that both broadcast to, with a's dtype. Where they do not, the node that takes them says so. */
snug_type broadcast_types(const snug_type *a, const snug_type *b);
/* Adds an axis at the end, or fails past SNUG_MAX_RANK. */
void push_axis(snug_graph *graph, snug_type *type, int64_t length);
void push_axes(snug_graph *graph, snug_type *type, const snug_type *from, int32_t first, int32_t end);

#define SHAPE(...) (&(snug_type){.rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), .shape = {__VA_ARGS__}})

snug_value reshaped(snug_graph *graph, snug_value x, const snug_type *shape);
snug_value expanded(snug_graph *graph, snug_value x, const snug_type *shape);
snug_value unsqueezed(snug_graph *graph, snug_value x, int32_t axis);
snug_value squeezed(snug_graph *graph, snug_value x, int32_t axis);
/* Adds axes of length 1 in front. */
snug_value with_rank(snug_graph *graph, snug_value x, int32_t rank);
/* Lays all of x's elements along one axis of `rank`, for broadcasting. */
snug_value along_axis(snug_graph *graph, snug_value x, int32_t axis, int32_t rank);
snug_value moved_axis(snug_graph *graph, snug_value x, int32_t from, int32_t to);

/* Room for a table of that many items, which may be at most ONNX_MAX_LIST; else NULL. */
void *table_room(snug_graph *graph, int64_t count, int64_t item_bytes);
snug_value vector_constant(snug_graph *graph, snug_dtype dtype, const void *items, int64_t count);
/* start, start + step, ... as int64. */
snug_value counting(snug_graph *graph, int64_t start, int64_t step, int64_t count);
snug_value scalar_like(snug_graph *graph, snug_value x, double value);

snug_value gathered(snug_graph *graph, snug_value x, snug_value indexes, int32_t axis);
snug_value gathered_along(snug_graph *graph, snug_value x, snug_value indexes, int32_t axis);
snug_value joined(snug_graph *graph, snug_values parts, int32_t axis);
snug_value stacked(snug_graph *graph, snug_values parts, int32_t axis);
/* Part k is the result plus k. */
snug_value split_sizes(snug_graph *graph, snug_value x, int32_t axis, const int64_t *sizes, int32_t count);
snug_value split_evenly(snug_graph *graph, snug_value x, int32_t axis, int64_t count);
/* A negative step reverses. */
snug_value strided(snug_graph *graph, snug_value x, int32_t axis, int64_t start, int64_t step, int64_t count);
/* Zeros around x; neither count is negative. */
snug_value zero_padded(snug_graph *graph, snug_value x, const int64_t *before, const int64_t *after);

/* x, where it is within the bound. At the bound, PyTorch's clamp passes the gradient on, and hardtanh does not. */
snug_value bounded(snug_graph *g, snug_value x, snug_value bound, bool below, bool passes);
snug_value times(snug_graph *graph, snug_value x, double factor);
snug_value mean_over(snug_graph *graph, snug_value x, uint32_t axes, bool keep);
/* The p-norm, whose gradient is zero where the norm is, as PyTorch has it. */
snug_value norm_over(snug_graph *graph, snug_value x, uint32_t axes, bool keep, int64_t p);
/* The matrix product of operands of rank 2 or more, integers included. */
snug_value product(snug_graph *graph, snug_value a, snug_value b);
snug_value along(snug_graph *graph, const char *op, snug_value x, int32_t axis);
snug_value first_maximum(snug_graph *graph, snug_value x, int32_t axis, bool keep);

#endif
