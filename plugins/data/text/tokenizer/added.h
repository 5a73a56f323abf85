/* Added tokens, such as <|endoftext|>, which are found in a text before it is split into words. */
#ifndef TOKENIZER_ADDED_H
#define TOKENIZER_ADDED_H

#include "normalizer.h"
#include "vocabulary.h"

typedef struct added_token {
    int32_t id;
    bool strips_left, strips_right; /* it swallows the white space on that side */
    bool is_single_word;            /* it does not match inside a word */
    bool is_normalized;             /* it is looked for after the normalizer, and not before */
    bool is_special;
    int32_t spelling; /* its piece among the spellings, or -1 if the normalizer leaves nothing of it */
} added_token;

/* In these vocabularies, an id is a place in `tokens`. */
typedef struct added_set {
    buffer tokens;
    vocabulary contents, ids; /* the second by the bytes of an int32_t */
    vocabulary spellings[2];  /* by `is_normalized` */
    bool first_bytes[2][256];
} added_set;

/* A token with the same content is replaced. */
snug_status added_put(ledger *memory, added_set *set, span content, added_token token);
/* NULL if there is none. */
const added_token *added_find(const added_set *set, span content);
snug_status added_finish(ledger *memory, added_set *set, normalizer *stage);
/* These two need a finished set. The second gives the token's text as it is looked for. */
const added_token *added_with_id(const added_set *set, int32_t id);
span added_spelling(const added_set *set, const added_token *token);

/* A text as pairs of what comes before a token, and that token. Set the first three fields. */
typedef struct added_search {
    const added_set *set;
    bool is_normalized;
    span text;
    span before;
    int32_t id; /* NO_TOKEN after the last */
    int64_t scanned, taken;
} added_search;

void next_added(added_search *search);

#endif
