/* Lists of samples in temporary files, so that memory does not grow with the data. */
#ifndef STRATIFIED_ENTRIES_H
#define STRATIFIED_ENTRIES_H

#include "data/shared/spool.h"

typedef struct entry {
    int64_t index, class;
    uint64_t key; /* a hash of the sample's inputs */
} entry;

typedef int entry_order(const void *a, const void *b);
int by_index(const void *a, const void *b);
int by_class_and_key(const void *a, const void *b);

enum { CURSOR_ENTRIES = 128 };

/* Reads the entries from `next` up to `end`. */
typedef struct cursor {
    const data_file *file;
    int64_t next, end;
    int64_t first, count; /* of those in `block` */
    entry block[CURSOR_ENTRIES];
} cursor;

static inline int64_t entry_count(const data_file *file)
{
    return file->bytes / (int64_t)sizeof(entry);
}

static inline cursor cursor_over(const data_file *file)
{
    return (cursor){file, .end = entry_count(file)};
}

/* The entry at `next`, or NULL at the end. It lasts until the next call. */
snug_status cursor_peek(snug_host *host, cursor *reader, const entry **out_entry);

snug_status list_start(snug_host *host, spool *out);
snug_status list_add(snug_host *host, spool *out, const entry *item);
/* Closes `*out_file`, and makes it the finished list. */
snug_status list_finish(snug_host *host, spool *out, data_file *out_file);
/* An external merge sort. `out` is closed, and serves as scratch. */
snug_status list_sort(snug_host *host, data_file *list, entry_order *order, spool *out);

#endif
