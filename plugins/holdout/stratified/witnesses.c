#include "witnesses.h"

#include "data/shared/check.h"

#include <stdlib.h>

enum { LATEST = 1, EARLIER = 2, PRESENT = 4, TRAINS = 8, HELD_OUT = 16 };

/* Fewer may be alike by chance, as short sentences are. */
enum { LEAST_EVIDENCE = 8 };

typedef struct witness {
    int64_t key;
    int32_t marks;
} witness;

static int by_key(const void *a, const void *b)
{
    const witness *first = a, *second = b;
    return (first->key > second->key) - (first->key < second->key);
}

static snug_status add_keys(division *work, const buffer *keys, int32_t marks)
{
    for (int64_t i = 0; i < BUFFER_COUNT(*keys, int64_t); i++)
        TRY(buffer_append(&work->memory, &work->known, &(witness){((const int64_t *)keys->data)[i], marks},
                          sizeof(witness)));
    return SNUG_OK;
}

snug_status witnesses_index(division *work)
{
    TRY(add_keys(work, &work->saved.witnesses, LATEST));
    TRY(add_keys(work, &work->saved.earlier, EARLIER));
    witness *known = work->known.data;
    const int64_t count = BUFFER_COUNT(work->known, witness);
    if (count == 0)
        return SNUG_OK;
    qsort(known, (size_t)count, sizeof *known, by_key);
    int64_t last = 0;
    for (int64_t i = 1; i < count; i++) {
        if (known[i].key == known[last].key)
            known[last].marks |= known[i].marks;
        else
            known[++last] = known[i];
    }
    work->known.bytes = (last + 1) * (int64_t)sizeof *known;
    return SNUG_OK;
}

static void mark(division *work, const entry *sample, int32_t marks)
{
    const size_t count = (size_t)BUFFER_COUNT(work->known, witness);
    witness *found =
        count ? bsearch(&(witness){.key = (int64_t)sample->key}, work->known.data, count, sizeof *found, by_key) : NULL;
    if (found)
        found->marks |= marks;
}

void witnesses_note(division *work, const entry *sample)
{
    mark(work, sample, PRESENT);
}

static int64_t count_marked(const division *work, int32_t with, int32_t without)
{
    const witness *known = work->known.data;
    int64_t count = 0;
    for (int64_t i = 0; i < BUFFER_COUNT(work->known, witness); i++)
        count += (known[i].marks & (with | without)) == with;
    return count;
}

/* What the two share is a sixteenth of the old data, or of the new. */
bool witnesses_relate(const division *work)
{
    const int64_t all = count_marked(work, LATEST, 0), found = count_marked(work, LATEST | PRESENT, 0);
    if (all == 0)
        return work->saved.samples == work->chosen.samples;
    const double shared = (double)found / (double)all * (double)work->saved.samples;
    return found > all / 16 || (found >= LEAST_EVIDENCE && 16 * shared > (double)work->chosen.samples);
}

static snug_status mark_part(division *work, int32_t part, int32_t marks)
{
    for (cursor list = cursor_over(&work->parts[part]); work->known.bytes && list.next < list.end; list.next++) {
        const entry *sample;
        TRY(cursor_peek(work->memory.host, &list, &sample));
        mark(work, sample, marks);
    }
    return SNUG_OK;
}

snug_status witnesses_find_leaks(division *work, leaks *out_leaks)
{
    TRY(mark_part(work, SNUG_PART_TRAINING, TRAINS));
    TRY(mark_part(work, SNUG_PART_HELD_OUT, HELD_OUT));
    *out_leaks = (leaks){count_marked(work, LATEST | HELD_OUT, TRAINS), count_marked(work, EARLIER | HELD_OUT, TRAINS)};
    return SNUG_OK;
}

/* Those that this run was let hold out must not refuse its own evaluation later. */
snug_status witnesses_pass_on(division *work, bool is_new_run)
{
    const witness *known = work->known.data;
    const int32_t wanted = is_new_run ? 0 : EARLIER;
    const int64_t total = count_marked(work, wanted, HELD_OUT), room = snug_min(total, MAX_WITNESSES);
    for (int64_t i = 0, place = 0; i < BUFFER_COUNT(work->known, witness); i++)
        if ((known[i].marks & (wanted | HELD_OUT)) == wanted && is_picked(place++, room, total))
            TRY(buffer_append(&work->memory, &work->chosen.earlier, &known[i].key, sizeof known[i].key));
    return SNUG_OK;
}
