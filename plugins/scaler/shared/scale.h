/* The state that the static and dynamic scalers share, by whose names a swap carries it from one to the other. */
#ifndef SCALER_SHARED_SCALE_H
#define SCALER_SHARED_SCALE_H

#include "common/emit.h"

#include <float.h>
#include <snug/scaler.h>

/* Gradients are multiplied by the clipping factor over the scale, which devices flush to zero below 2^-126. */
#define SCALE_CEILING 0x1p100
#define SCALE_BOUNDS .min = FLT_MIN, .max = FLT_MAX
#define PATIENCE_OPTION(help_) SNUG_OPTION("patience", INT, "3", .help = (help_), .max = INT32_MAX)

snug_value scale_state(snug_graph *graph, double first_value);
/* An int64 scalar that starts at 0. */
snug_value counter_state(snug_graph *graph, const char *name);
/* Counts the steps in a row for which the bool `stuck` holds. Returns whether they are more than `patience`. */
snug_value out_of_patience(snug_host *host, snug_graph *graph, snug_value stuck);

#endif
