/* What a normalizer replaces or a pre-tokenizer splits at: a string, a class of characters, or a regular expression. */
#ifndef TOKENIZER_PATTERN_H
#define TOKENIZER_PATTERN_H

#include "classes.h"
#include "common/json_file.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* The recent characters that PCRE2 may match where the library does not, with a bit for each range. */
typedef struct doubts {
    bool has_any;
    uint8_t bits[MAX_RECENT_RANGES / 8];
} doubts;

typedef struct program {
    pcre2_code *code;
    pcre2_match_data *match;
    bool is_native; /* PCRE2 has compiled it for this processor */
} program;

/* All zeros may be closed. */
typedef struct pattern {
    span literal;              /* unless one of the next two is set */
    bool (*has)(int32_t code); /* each such character is a match */
    program plain;
    program extended; /* also lists recent characters, which slows it, so it is only for texts that have one */
    doubts doubted;
    snug_host *host;
    const char *path; /* for messages */
} pattern;

/* `expression` is in Oniguruma's syntax, which the `tokenizers` library uses. */
snug_status pattern_compile(ledger *memory, json_file *file, const char *expression, pattern *out_pattern);
/* Reads the key "pattern" of a step in tokenizer.json. */
snug_status pattern_read(ledger *memory, json_file *file, const json_t *step, pattern *out_pattern);
void pattern_close(pattern *self);

void doubts_add(doubts *all, const pattern *source);
/* The first such character of the text, or 0. */
int32_t doubts_find(const doubts *all, span text);

/* A text as its matches and what lies between them, in order. Set the first two fields. */
typedef struct segments {
    const pattern *pattern;
    span text;
    int64_t start, end;
    bool is_match;
    snug_status status;
    bool has_matched, has_waiting_match;
    int64_t waiting_end;
    const program *program;
} segments;

/* Returns false at the end, or if `status` is a failure. A match may be empty. */
bool next_segment(segments *walk);

/* A copy of a string in the file, which lasts as long as the instance. */
snug_status read_span(ledger *memory, json_file *file, const json_t *object, const char *key, const char *fallback,
                      span *out_text);

#endif
