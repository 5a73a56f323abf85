/* Whether weights files belong to a model's architecture, beyond having a tensor of the right shape for each weight. */
#ifndef COMMON_WEIGHTS_FIT_H
#define COMMON_WEIGHTS_FIT_H

#include <snug/model.h>

#define IGNORE_WEIGHTS_OPTION \
    SNUG_OPTION("ignore_weights", STRINGS, NULL, .help = "patterns of tensors in the weights file to pass over")

/* A snug_model's `check_weights`, for a model with that option. It refuses two different values for a tied weight, and
 * spare tensors that lie within the model's layers, as those of a deeper model do. Other heads may be left over. */
snug_status check_weights_fit(snug_host *host, const snug_weights_listing *listing);

#endif
