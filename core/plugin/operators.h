/* The operators that a configuration knows, by domain, name and version. */
#pragma once

#include "plugin/loader.h"

#include <snug/operator.h>

typedef struct definition {
    snug_operator op; /* first, so that a node's `op` leads here */
    const char *domain;
    const char *label; /* "name" for a standard operator, else "domain::name" */
    const library *library;
    snug_attr *defaults; /* one for each attribute */
    int32_t attribute_count;
    struct definition *other_version;
} definition;

/* Adds the operators of every operator entry in the library, unless they are there already. */
snug_status operators_add(pool *pool, name_map *operators, const library *library);
/* `op` is as for snug_graph.add. */
const definition *operators_find(const name_map *operators, const char *op);

/* Checks attributes against the definition, and copies them with the defaults filled in. */
snug_status definition_read_attrs(pool *pool, const definition *definition, snug_attrs given, snug_attrs *out);
