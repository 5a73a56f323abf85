/* Adds nodes, with shape inference and constant folding: the services of snug_graph. */
#pragma once

#include "graph/graph.h"

snug_status graph_init(graph *graph, context *context, const name_map *operators);
snug_value graph_add(graph *graph, const definition *definition, snug_values inputs, snug_attrs attrs);
snug_value emit(graph *graph, const char *op, snug_values inputs, snug_attrs attrs);
#define EMIT(graph, op, ...) emit(graph, op, SNUG_VALUES(__VA_ARGS__), SNUG_NO_ATTRS)
snug_value emit_float(graph *graph, float number);
snug_value emit_cast(graph *graph, snug_value x, snug_dtype dtype);
snug_value emit_reshape(graph *graph, snug_value x, const snug_type *like);
