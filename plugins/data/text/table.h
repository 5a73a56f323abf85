/* The rows of a CSV or TSV file, as the objects that JSON Lines would have. */
#ifndef TEXT_TABLE_H
#define TEXT_TABLE_H

#include "data/shared/columns.h"
#include "data/shared/records.h"
#include "keys.h"

typedef struct table {
    record_reader records;
    const key_names *keys;
    bool needs_reply;         /* beside a question, for a row to be the header */
    int32_t cells[KEY_COUNT]; /* or -1 */
    int32_t width;            /* of the header */
    json_t *others;           /* the name of each column that has no role; else null */
} table;

/* Close it even if this fails. */
snug_status table_open(ledger *memory, const char *path, const key_names *keys, bool needs_reply, table *out_table);
/* `*out_row` is NULL at the end, and else the caller's to release. */
snug_status table_next(table *self, faults *bad, json_t **out_row);
void table_close(table *self);

#endif
