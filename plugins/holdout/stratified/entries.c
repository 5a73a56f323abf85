#include "entries.h"

#include "data/shared/check.h"

#include <stdlib.h>

enum { RUN_ENTRIES = 1 << 14, MERGED_RUNS = 16 };

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

int by_index(const void *a, const void *b)
{
    return COMPARE(((const entry *)a)->index, ((const entry *)b)->index);
}

int by_class_and_key(const void *a, const void *b)
{
    const entry *first = a, *second = b;
    if (first->class != second->class)
        return COMPARE(first->class, second->class);
    return first->key != second->key ? COMPARE(first->key, second->key) : by_index(a, b);
}

snug_status cursor_peek(snug_host *host, cursor *reader, const entry **out_entry)
{
    *out_entry = NULL;
    if (reader->next >= reader->end)
        return SNUG_OK;
    if (reader->next < reader->first || reader->next >= reader->first + reader->count) {
        reader->first = reader->next;
        reader->count = snug_min(CURSOR_ENTRIES, reader->end - reader->next);
        TRY(host->poll_cancel(host));
        TRY(file_read(host, reader->file, reader->first * (int64_t)sizeof(entry), reader->block,
                      reader->count * (int64_t)sizeof(entry)));
    }
    *out_entry = &reader->block[reader->next - reader->first];
    return SNUG_OK;
}

snug_status list_start(snug_host *host, spool *out)
{
    return file_open_temporary(host, "the list of held-out samples", &out->file);
}

snug_status list_add(snug_host *host, spool *out, const entry *item)
{
    return spool_append(host, out, item, sizeof *item);
}

snug_status list_finish(snug_host *host, spool *out, data_file *out_file)
{
    TRY(spool_flush(host, out));
    file_close(out_file);
    *out_file = out->file;
    out->file = (data_file){0};
    return SNUG_OK;
}

static snug_status sort_runs(snug_host *host, data_file *list, entry_order *order, entry *run)
{
    const int64_t most = RUN_ENTRIES * (int64_t)sizeof *run;
    for (int64_t offset = 0; offset < list->bytes; offset += most) {
        const int64_t bytes = snug_min(most, list->bytes - offset);
        TRY(host->poll_cancel(host));
        TRY(file_read(host, list, offset, run, bytes));
        qsort(run, (size_t)bytes / sizeof *run, sizeof *run, order);
        TRY(file_write(host, list, offset, run, bytes));
    }
    return SNUG_OK;
}

static snug_status merge(snug_host *host, cursor *runs, entry_order *order, spool *out)
{
    const entry *heads[MERGED_RUNS];
    for (int32_t i = 0; i < MERGED_RUNS; i++)
        TRY(cursor_peek(host, &runs[i], &heads[i]));
    for (;;) {
        int32_t least = 0;
        for (int32_t i = 1; i < MERGED_RUNS; i++)
            if (heads[i] && (!heads[least] || order(heads[i], heads[least]) < 0))
                least = i;
        if (!heads[least])
            return SNUG_OK;
        TRY(list_add(host, out, heads[least]));
        runs[least].next++;
        TRY(cursor_peek(host, &runs[least], &heads[least]));
    }
}

static snug_status merge_runs(snug_host *host, data_file *list, entry_order *order, cursor *runs, spool *out)
{
    const int64_t count = entry_count(list);
    for (int64_t length = RUN_ENTRIES; length < count; length *= MERGED_RUNS) {
        TRY(list_start(host, out));
        for (int64_t first = 0; first < count;) {
            for (int32_t i = 0; i < MERGED_RUNS; i++, first += length)
                runs[i] = (cursor){list, first, .end = snug_min(first + length, count)};
            TRY(merge(host, runs, order, out));
        }
        TRY(list_finish(host, out, list));
    }
    return SNUG_OK;
}

snug_status list_sort(snug_host *host, data_file *list, entry_order *order, spool *out)
{
    _Static_assert(MERGED_RUNS * sizeof(cursor) <= RUN_ENTRIES * sizeof(entry), "the cursors take the place of a run");
    void *room = host->allocate(host, snug_min(entry_count(list), RUN_ENTRIES) * (int64_t)sizeof(entry));
    if (!room)
        return SNUG_OUT_OF_MEMORY;
    TRY(sort_runs(host, list, order, room));
    TRY(merge_runs(host, list, order, room, out));
    host->release(host, room);
    return SNUG_OK;
}
