/* A set of byte strings, numbered in the order of their arrival. All zeros is an empty one. */
#ifndef DATA_NAMES_H
#define DATA_NAMES_H

#include "data/shared/memory.h"

typedef struct name_table {
    buffer text;    /* each name with a zero after it */
    buffer ends;    /* int64_t: where the next name starts */
    int32_t *slots; /* open addressing: a name's number plus one, or 0 */
    int64_t slot_count;
    int32_t count;
} name_table;

/* Returns -1 if it is absent. */
int32_t names_find(const name_table *table, const char *name, int64_t length);
/* Gives the number that it already has, if any. */
snug_status names_add(ledger *memory, name_table *table, const char *name, int64_t length, int32_t *out_number);
/* Valid until the next name is added. */
const char *names_text(const name_table *table, int32_t number);
int64_t names_length(const name_table *table, int32_t number);
/* Leaves an empty one. */
void names_free(ledger *memory, name_table *table);

#endif
