/* What is saved with the weights about which samples trained them. */
#ifndef STRATIFIED_RECORD_H
#define STRATIFIED_RECORD_H

#include "data/shared/memory.h"

enum { MAX_WITNESSES = 1024 };

typedef enum rule {
    RULE_NONE,    /* nothing is held out */
    RULE_CONTENT, /* in each class, the samples whose key is below the class's cut */
    RULE_LAST,    /* the last samples of each class */
    RULE_SEED,    /* the end of a seeded shuffle, as in files that have no record */
    RULE_COUNT
} rule;

/* Keys and cuts are below this, so that any JSON reader keeps them whole. */
#define KEY_LIMIT (INT64_C(1) << 52)

typedef struct record {
    rule rule;
    double share;
    int64_t samples;
    int64_t name;   /* a hash of the data file's name, or 0 */
    int64_t digest; /* of all keys in their order, or 0 */
    int64_t seed;   /* of RULE_SEED; -1 if it did not shuffle */
    buffer cuts;    /* int64_t for each class; -1 for one that had no samples */
    /* The keys of training samples at even steps, by which the same data is recognised in any order. */
    buffer witnesses;     /* int64_t */
    buffer earlier;       /* likewise, of the runs whose weights this one went on from */
    int64_t oversampling; /* up to this many copies are no common case */
    buffer class_counts;  /* int64_t, of an epoch; only the loss reads them back */
} record;

snug_status record_parse(ledger *memory, const char *text, record *out_record);
snug_status record_format(ledger *memory, const record *given, const char **out_text);
void record_free(ledger *memory, record *given);

#endif
