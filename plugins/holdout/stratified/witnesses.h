/* A *witness* is the key of a training sample that is saved with the weights. It shows that sample in later data. */
#ifndef STRATIFIED_WITNESSES_H
#define STRATIFIED_WITNESSES_H

#include "division.h"

/* Makes the saved record's witnesses ready to be looked for. */
snug_status witnesses_index(division *work);
void witnesses_note(division *work, const entry *sample);
/* Whether the weights were last trained on this data, or on much that it shares. Call it once all samples are noted. */
bool witnesses_relate(const division *work);

/* Witnesses that are held out, and not as a common case that also trains. */
typedef struct leaks {
    int64_t latest, earlier;
} leaks;

snug_status witnesses_find_leaks(division *work, leaks *out_leaks);
/* Gives the chosen record its `earlier` ones. */
snug_status witnesses_pass_on(division *work, bool is_new_run);

#endif
