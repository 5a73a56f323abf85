/* Adam and AdamW differ only in how they decay weights. Their slots are the same, so a swap keeps the moments, also of
 * the weights that another optimizer leaves to AdamW. */
#ifndef OPTIMIZER_SHARED_ADAM_H
#define OPTIMIZER_SHARED_ADAM_H

#include "optimizer/shared/assign.h"

#include <float.h>

typedef struct adam_settings {
    double beta1, beta2, eps, weight_decay;
    bool decoupled;
} adam_settings;

/* These two take the names of the options. The settings are AdamW's. */
adam_settings adam_read(const snug_host *host, const char *betas, const char *eps);
snug_status adam_check(snug_host *host, const char *betas, const char *eps);
/* With PyTorch's names. */
snug_status adam_check_options(snug_host *host);
void adam_emit(snug_graph *graph, const snug_update *update, snug_value lr, adam_settings by);

#define ADAM_ATTRIBUTES(by)                                                                        \
    SNUG_FLOAT("beta1", (by).beta1), SNUG_FLOAT("beta2", (by).beta2), SNUG_FLOAT("eps", (by).eps), \
        SNUG_FLOAT("weight_decay", (by).weight_decay)

#define ADAM_OPTIONS(default_decay_)                                                               \
    SNUG_OPTION("lr", FLOAT, "0.001", .help = "the learning rate", .max = FLT_MAX),                \
        SNUG_OPTION("betas", FLOATS, "[0.9, 0.999]", .help = "how slowly the two moments forget"), \
        SNUG_OPTION("eps", FLOAT, "1e-8", .help = "added to the denominator", .max = FLT_MAX),     \
        SNUG_OPTION("weight_decay", FLOAT, default_decay_, .help = "pulls weights towards 0", .max = FLT_MAX)

#define ADAM_PLUGIN(name_, summary_, decoupled_, default_decay_)                                             \
    static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)                 \
    {                                                                                                        \
        adam_settings settings = adam_read(host, "betas", "eps");                                            \
        settings.decoupled = (decoupled_);                                                                   \
        adam_emit(graph, update, update->lr, settings);                                                      \
    }                                                                                                        \
    static const snug_option options[] = {ADAM_OPTIONS(default_decay_), {0}};                                \
    static const snug_optimizer optimizer = {                                                                \
        sizeof(snug_optimizer), SNUG_OPTIMIZER_ELEMENTWISE | SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE, \
        .update = update_weight};                                                                            \
    static const snug_entry entry = {.size = sizeof(snug_entry),                                             \
                                     .kind = "optimizer",                                                    \
                                     .name = (name_),                                                        \
                                     .summary = (summary_),                                                  \
                                     .options = options,                                                     \
                                     .table = &optimizer,                                                    \
                                     .create = adam_check_options};                                          \
    SNUG_PLUGIN(&entry)

#endif
