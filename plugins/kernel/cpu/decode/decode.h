/* Decoding with a key-value cache. One token's weights pass through every cache, so each launch starts cold and costs
 * as much as reading 100 kB. These operators bring a layer down to six launches. */
#ifndef CPU_DECODE_DECODE_H
#define CPU_DECODE_DECODE_H

#include "cpu.h"

enum { MOST_PROJECTIONS = 8 };

/* The inputs of `cpu::project`: x, the scale of an RMS norm, and then three for each projection. */
enum { PROJECT_X, PROJECT_NORM, PROJECT_FIRST };
enum { PROJECTION_WEIGHT, PROJECTION_ADDEND, PROJECTION_INPUTS = PROJECTION_ADDEND + 2 };

/* The inputs of `cpu::extend_cache`. The first three have its outputs' types. */
enum { KEY_CACHE, VALUE_CACHE, NEW_QUERIES, NEW_KEYS, NEW_VALUES, NEW_PLACES, NEW_COS, NEW_SIN, EXTEND_INPUTS };

extern const snug_operator decode_operators[];

/* Returns whether it changed anything. */
bool fuse_decoding(snug_graph *graph);

snug_status choose_project(snug_host *host, snug_offer *offer, snug_choice *out_choice);
snug_status choose_extend_cache(snug_host *host, snug_offer *offer, snug_choice *out_choice);

#endif
