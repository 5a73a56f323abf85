/* Adam and AdamW differ only in how they decay weights. Their slots are the same, so a swap keeps the moments. */
#ifndef OPTIMIZER_SHARED_ADAM_H
#define OPTIMIZER_SHARED_ADAM_H

#include <float.h>
#include <snug/optimizer.h>

snug_status adam_check_options(snug_host *host);
void adam_emit(snug_host *host, snug_graph *graph, const snug_update *update, bool decoupled);

#define ADAM_PLUGIN(name_, summary_, decoupled_, default_decay_)                                               \
    static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)                   \
    {                                                                                                          \
        adam_emit(host, graph, update, decoupled_);                                                            \
    }                                                                                                          \
    static const snug_option options[] = {                                                                     \
        SNUG_OPTION("lr", FLOAT, "0.001", .help = "the learning rate", .max = FLT_MAX),                        \
        SNUG_OPTION("betas", FLOATS, "[0.9, 0.999]", .help = "how slowly the two moments forget"),             \
        SNUG_OPTION("eps", FLOAT, "1e-8", .help = "added to the denominator", .max = FLT_MAX),                 \
        SNUG_OPTION("weight_decay", FLOAT, default_decay_, .help = "pulls weights towards 0", .max = FLT_MAX), \
        {0}};                                                                                                  \
    static const snug_optimizer optimizer = {                                                                  \
        sizeof(snug_optimizer), SNUG_OPTIMIZER_ELEMENTWISE | SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE,   \
        .update = update_weight};                                                                              \
    static const snug_entry entry = {.size = sizeof(snug_entry),                                               \
                                     .kind = "optimizer",                                                      \
                                     .name = (name_),                                                          \
                                     .summary = (summary_),                                                    \
                                     .options = options,                                                       \
                                     .table = &optimizer,                                                      \
                                     .create = adam_check_options};                                            \
    SNUG_PLUGIN(&entry)

#endif
