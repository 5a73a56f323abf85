/* Which cells of a header the names and patterns in "columns" stand for.
 *
 * A name takes the cell that is spelt exactly like it. Failing that it takes the one that is *alike*, which means equal
 * but for case and for how words are parted, unless that cell is *claimed*: the exact name of another column. */
#ifndef DATA_COLUMNS_H
#define DATA_COLUMNS_H

#include "data/shared/names.h"
#include "data/shared/spelling.h"

typedef struct cell_match {
    int32_t cell, twin; /* the first cell that matches and a second; -1 for none */
} cell_match;

/* All zeros but for `memory` is an empty one. */
typedef struct header_index {
    ledger *memory;
    const char *const *cells;
    int32_t count;
    name_table claimed;
    name_table spellings[2]; /* of the cells: exact, and loose */
    buffer matches[2];       /* a cell_match for each spelling */
} header_index;

/* The spelling that names have in common if they are alike. It is `name` itself, or written to `room`. */
const char *loose_spelling(const char *name, char room[MAX_NAME_BYTES]);

/* Claims come before the cells are set. */
snug_status index_claim(header_index *index, const char *name);
snug_status index_set_cells(header_index *index, const char *const *cells, int32_t count);
cell_match index_find(const header_index *index, const char *name);
/* Does not prefer the exact spelling. */
cell_match index_find_alike(const header_index *index, const char *name);
/* Sets `out_matches[cell]` where the cell matches the pattern exactly or, if none does, loosely. Returns whether any
 * does. `out_matches` may be NULL. */
bool index_match(const header_index *index, const char *pattern, bool *out_matches);
void index_free(header_index *index);

#endif
