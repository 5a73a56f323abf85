/* What the bundled losses share. */
#ifndef LOSS_SHARED_TERMS_H
#define LOSS_SHARED_TERMS_H

#include "common/emit.h"
#include "loss/shared/metrics.h"

#include <snug/loss.h>

/* The target type of a loss that compares element by element. */
void target_like_output(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type);

/* The output in float32, less the target. An evaluation measures the two as quantities. */
snug_value difference(snug_host *host, snug_graph *graph, snug_value output, snug_value target,
                      snug_loss_terms *out_terms);
/* The float32 sum of all elements. */
snug_value total(snug_graph *graph, snug_value x);
/* Fills in the sum and the count where each element of `losses` is one valid target. */
void count_every_element(snug_graph *graph, snug_value losses, snug_loss_terms *out_terms);

#define LOSS_PLUGIN(name_, summary_, flags_, options_, target_type_, emit_)                                    \
    static const snug_loss loss = {                                                                            \
        sizeof(snug_loss), SNUG_LOSS_INDEPENDENT | (flags_), target_type_, emit_, meter_tally, meter_measure}; \
    static const snug_entry entry = {.size = sizeof(snug_entry),                                               \
                                     .kind = "loss",                                                           \
                                     .name = (name_),                                                          \
                                     .summary = (summary_),                                                    \
                                     .options = (options_),                                                    \
                                     .table = &loss,                                                           \
                                     .create = meter_create};                                                  \
    SNUG_PLUGIN(&entry)

#endif
