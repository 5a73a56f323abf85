/* The rules that pick samples. Each reads the division's `all`, which is in the order of the indexes, and writes the
 * training and the held-out part. */
#ifndef STRATIFIED_RULES_H
#define STRATIFIED_RULES_H

#include "division.h"

/* With `keeps_cuts`, no class's cut rises above the saved one. */
snug_status divide_by_content(division *work, bool keeps_cuts);
snug_status divide_by_place(division *work, bool is_related);
snug_status divide_by_seed(division *work);

/* Writes the evaluated part: `count` of the held-out samples, from every class and from all over the data. */
snug_status choose_evaluated(division *work, int64_t count);
/* The same for data.eval with no classes, which need not be surveyed. */
snug_status choose_evaluated_evenly(division *work, int64_t count);

#endif
