/* Text in an example that does not reach its sample. */
#ifndef TEXT_LEFTOVERS_H
#define TEXT_LEFTOVERS_H

#include "keys.h"

typedef struct sample_texts {
    span first, second;
    const json_t *messages;
    key_set used;
    key_set essential;  /* leaving one of these out would teach the model something else */
    bool expects_notes; /* such as a document's title, so that only keys with a role are of interest */
} sample_texts;

/* An essential one makes a bad sample. Any other gets a warning, unless `*has_warned`. */
snug_status check_leftovers(const key_names *keys, json_t *example, const sample_texts *sample, faults *bad,
                            bool *has_warned);

#endif
