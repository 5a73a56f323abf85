#include "rules.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <snug/random.h>
#include <stdio.h>

/* A stream of random numbers that no node has. */
#define HOLDOUT_STREAM 0xFFFFFF10U

static int64_t share_of(const division *work, int64_t samples)
{
    return (int64_t)((double)samples * work->chosen.share + 0.5);
}

/* What rounding gives one class it takes from the next, so that the sum is the share of the whole. */
typedef struct rounding {
    int64_t samples, given;
} rounding;

/* With `needs_both_sides`, a class of two or more has a sample on each. */
static int64_t next_quota(const division *work, rounding *so_far, int64_t samples, bool needs_both_sides)
{
    so_far->samples += samples;
    const int64_t margin = needs_both_sides && samples > 0;
    const int64_t wanted = snug_max(share_of(work, so_far->samples) - so_far->given, margin);
    const int64_t quota = snug_min(wanted, samples - margin);
    so_far->given += quota;
    return quota;
}

/* The training part is the rest, less the samples that share data with a held-out one. */
static snug_status write_training(division *work)
{
    snug_host *host = work->memory.host;
    const int64_t overlap = snug_max(work->request->info->overlap, 0);
    cursor all = cursor_over(&work->all), held = cursor_over(&work->parts[SNUG_PART_HELD_OUT]);
    TRY(list_start(host, &work->out));
    for (const entry *sample, *near; all.next < all.end; all.next++) {
        TRY(cursor_peek(host, &all, &sample));
        TRY(cursor_peek(host, &held, &near));
        while (near && sample->index - near->index > overlap) {
            held.next++;
            TRY(cursor_peek(host, &held, &near));
        }
        if (!near || near->index - sample->index > overlap)
            TRY(list_add(host, &work->out, sample));
    }
    return list_finish(host, &work->out, &work->parts[SNUG_PART_TRAINING]);
}

/* ---- By content ---- */

/* Moves past the copies of the sample at the cursor. */
static snug_status next_group(snug_host *host, cursor *sorted, entry *out_first, int64_t *out_copies)
{
    const entry *item;
    TRY(cursor_peek(host, sorted, &item));
    *out_first = *item;
    for (*out_copies = 0; item && item->class == out_first->class && item->key == out_first->key; ++*out_copies) {
        sorted->next++;
        TRY(cursor_peek(host, sorted, &item));
    }
    return SNUG_OK;
}

/* Brings copies together. Where most samples have no copy, many copies are the mark of oversampling, unless they are
 * much of the data. */
static snug_status sort_copies(division *work, bool keeps_limit)
{
    int64_t lead = 0;
    TRY(list_sort(work->memory.host, &work->all, by_class_and_key, &work->out));
    for (cursor sorted = cursor_over(&work->all); sorted.next < sorted.end && !keeps_limit;) {
        entry first;
        int64_t copies;
        TRY(next_group(work->memory.host, &sorted, &first, &copies));
        lead += copies == 1 ? 1 : -1;
    }
    work->chosen.oversampling = keeps_limit ? work->saved.oversampling : lead > 0 ? work->chosen.samples / 16 : 0;
    return SNUG_OK;
}

/* A few copies are duplicates, which must stay on one side. Many are a common case, which both sides must have. */
static bool is_common(const division *work, const entry *sample, int64_t copies)
{
    const int64_t of_class = tally_of(work, sample->class)->samples;
    return ((double)copies * work->chosen.share >= 2 && copies > work->chosen.oversampling) || copies == of_class ||
           (copies >= 4 && 2 * copies >= of_class);
}

/* Leaves in `quota` how many of each class's other samples to hold out, and in `seen` how many there are. */
static snug_status share_out_the_uncommon(division *work)
{
    cursor sorted = cursor_over(&work->all);
    while (sorted.next < sorted.end) {
        entry first;
        int64_t copies;
        TRY(next_group(work->memory.host, &sorted, &first, &copies));
        tally_of(work, first.class)->seen += is_common(work, &first, copies) ? 0 : copies;
    }
    rounding so_far = {0};
    for (class_tally *class = work->classes.data; class < tally_of(work, count_classes(work)); class ++)
        class->quota = next_quota(work, &so_far, class->seen, class->seen == class->samples);
    return SNUG_OK;
}

/* -1 if any will do. */
static int64_t saved_cut(const division *work, bool keeps_cuts, int64_t class)
{
    return keeps_cuts && class < BUFFER_COUNT(work->saved.cuts, int64_t) ? ((int64_t *)work->saved.cuts.data)[class]
                                                                         : -1;
}

/* Groups come in the order of their keys, and are taken until one is refused. */
static bool takes_group(division *work, bool keeps_cuts, const entry *first, int64_t copies)
{
    class_tally *class = tally_of(work, first->class);
    int64_t *cut = (int64_t *)work->chosen.cuts.data + first->class;
    const int64_t most = saved_cut(work, keeps_cuts, first->class);
    if (most >= 0 && work->chosen.share == work->saved.share)
        return (int64_t)first->key < most;
    const bool is_wanted = 2 * class->quota >= copies || (class->quota > 0 && *cut == 0);
    if (!is_wanted || copies == class->seen || (most >= 0 && (int64_t)first->key >= most)) {
        class->quota = 0;
        return false;
    }
    class->quota -= copies;
    class->seen -= copies;
    *cut = (int64_t)first->key + 1;
    return true;
}

snug_status divide_by_content(division *work, bool keeps_cuts)
{
    snug_host *host = work->memory.host;
    const int64_t saved_classes = keeps_cuts ? BUFFER_COUNT(work->saved.cuts, int64_t) : 0;
    for (int64_t class = 0; class < snug_max(count_classes(work), saved_classes); class ++) {
        const int64_t saved = saved_cut(work, keeps_cuts, class);
        const bool is_absent = class >= count_classes(work) || tally_of(work, class)->samples == 0;
        const int64_t cut = is_absent || (saved >= 0 && work->chosen.share == work->saved.share) ? saved : 0;
        TRY(buffer_append(&work->memory, &work->chosen.cuts, &cut, sizeof cut));
    }
    TRY(sort_copies(work, keeps_cuts));
    TRY(share_out_the_uncommon(work));

    cursor ahead = cursor_over(&work->all), behind = ahead;
    TRY(list_start(host, &work->out));
    while (ahead.next < ahead.end) {
        entry first;
        int64_t copies;
        TRY(next_group(host, &ahead, &first, &copies));
        const int64_t held = is_common(work, &first, copies) ? snug_min(snug_max(share_of(work, copies), 1), copies - 1)
                             : takes_group(work, keeps_cuts, &first, copies) ? copies
                                                                             : 0;
        for (int64_t i = 0; i < copies; i++, behind.next++) {
            const entry *copy;
            TRY(cursor_peek(host, &behind, &copy));
            if (is_picked(i, held, copies))
                TRY(list_add(host, &work->out, copy));
        }
    }
    TRY(list_finish(host, &work->out, &work->parts[SNUG_PART_HELD_OUT]));
    TRY(list_sort(host, &work->parts[SNUG_PART_HELD_OUT], by_index, &work->out));
    TRY(list_sort(host, &work->all, by_index, &work->out));
    return write_training(work);
}

/* ---- By place ---- */

/* All of a short class's windows may overlap held-out ones. */
static snug_status refuse_untrained_class(division *work)
{
    const snug_data_info *info = work->request->info;
    for (cursor training = cursor_over(&work->parts[SNUG_PART_TRAINING]); training.next < training.end;
         training.next++) {
        const entry *sample;
        TRY(cursor_peek(work->memory.host, &training, &sample));
        tally_of(work, sample->class)->quota = 0;
    }
    for (int64_t class = 0; class < count_classes(work) && work->parts[SNUG_PART_TRAINING].bytes; class ++) {
        char number[24];
        if (tally_of(work, class)->quota == 0)
            continue;
        snprintf(number, sizeof number, "%" PRId64, class);
        return REFUSE(work->memory.host,
                      "data.holdout: every window of class \"%s\" is held out or overlaps one that is; use shorter "
                      "windows or a smaller share, or evaluate on another file through data.eval",
                      class < info->class_count && info->class_names ? info->class_names[class] : number);
    }
    return SNUG_OK;
}

/* Lists the samples with their places for keys. Duplicates all have the place of the first, so that they stay together,
 * and stay in training when more arrive. A series may repeat itself, so its windows are no duplicates. */
static snug_status list_places(division *work, bool is_related, data_file *out_places)
{
    snug_host *host = work->memory.host;
    const bool is_series = work->request->info->overlap > 0;
    TRY(sort_copies(work, is_related));
    TRY(list_start(host, &work->out));
    for (cursor ahead = cursor_over(&work->all), behind = ahead; ahead.next < ahead.end;) {
        entry first;
        int64_t copies;
        TRY(next_group(host, &ahead, &first, &copies));
        const bool stay_together = !is_series && !is_common(work, &first, copies);
        for (const entry *copy; behind.next < ahead.next; behind.next++) {
            TRY(cursor_peek(host, &behind, &copy));
            const int64_t place = stay_together ? first.index : copy->index;
            TRY(list_add(host, &work->out, &(entry){copy->index, copy->class, (uint64_t)place}));
        }
    }
    TRY(list_finish(host, &work->out, out_places));
    TRY(list_sort(host, &work->all, by_index, &work->out));
    return list_sort(host, out_places, by_class_and_key, &work->out);
}

/* A group goes to the side on which most of it lies, but a class's first trains and its last is held out. */
static bool lies_at_end(const class_tally *class, int64_t copies)
{
    return class->seen > 0 && class->quota > 0 &&
           (2 * class->seen + copies > 2 * (class->samples - class->quota) || class->seen + copies == class->samples);
}

snug_status divide_by_place(division *work, bool is_related)
{
    snug_host *host = work->memory.host;
    data_file *places = &work->parts[SNUG_PART_TRAINING]; /* until that is written */
    TRY(list_places(work, is_related, places));
    rounding so_far = {0};
    for (class_tally *class = work->classes.data; class < tally_of(work, count_classes(work)); class ++)
        class->quota = next_quota(work, &so_far, class->samples, true);
    TRY(list_start(host, &work->out));
    for (cursor ahead = cursor_over(places), behind = ahead; ahead.next < ahead.end; behind.next = ahead.next) {
        entry first, sample;
        int64_t copies;
        TRY(next_group(host, &ahead, &first, &copies));
        class_tally *class = tally_of(work, first.class);
        for (const entry *copy; behind.next < ahead.next && lies_at_end(class, copies); behind.next++) {
            TRY(cursor_peek(host, &behind, &copy));
            TRY(file_read(host, &work->all, copy->index * (int64_t)sizeof sample, &sample, sizeof sample));
            TRY(list_add(host, &work->out, &sample));
        }
        class->seen += copies;
    }
    TRY(list_finish(host, &work->out, &work->parts[SNUG_PART_HELD_OUT]));
    TRY(list_sort(host, &work->parts[SNUG_PART_HELD_OUT], by_index, &work->out));
    TRY(write_training(work));
    return refuse_untrained_class(work);
}

snug_status divide_by_seed(division *work)
{
    snug_host *host = work->memory.host;
    const int64_t count = entry_count(&work->all), seed = work->chosen.seed;
    const int64_t ends[] = {[SNUG_PART_TRAINING] = count - share_of(work, count), [SNUG_PART_HELD_OUT] = count};
    for (int64_t part = SNUG_PART_TRAINING, place = 0; part <= SNUG_PART_HELD_OUT; part++) {
        TRY(list_start(host, &work->out));
        for (entry sample; place < ends[part]; place++) {
            const int64_t index =
                seed < 0 ? place : snug_random_permute((uint64_t)seed, 0, HOLDOUT_STREAM, place, count);
            TRY(file_read(host, &work->all, index * (int64_t)sizeof sample, &sample, sizeof sample));
            TRY(list_add(host, &work->out, &sample));
        }
        TRY(list_finish(host, &work->out, &work->parts[part]));
    }
    return SNUG_OK;
}

/* ---- data.eval_samples ---- */

/* Each class gets one sample, as far as they go round, and then its share of the rest. */
static void share_out_evaluated(division *work, int64_t count, int64_t total)
{
    class_tally *const end = tally_of(work, count_classes(work));
    int64_t present = 0, place = 0, others = 0, given = 0;
    for (const class_tally *class = work->classes.data; class < end; class ++)
        present += class->samples > 0;
    for (class_tally *class = work->classes.data; class < end; class ++) {
        if (class->samples == 0)
            continue;
        others += class->samples - 1;
        const int64_t due = count > present ? others * (count - present) / (total - present) : 0;
        class->quota = is_picked(place++, snug_min(count, present), present) + due - given;
        given = due;
    }
}

snug_status choose_evaluated(division *work, int64_t count)
{
    snug_host *host = work->memory.host;
    cursor held = cursor_over(&work->parts[SNUG_PART_HELD_OUT]);
    const entry *sample;
    memset(work->classes.data, 0, (size_t)work->classes.bytes);
    for (; held.next < held.end; held.next++) {
        TRY(cursor_peek(host, &held, &sample));
        tally_of(work, sample->class)->samples++;
    }
    share_out_evaluated(work, count, held.end);
    TRY(list_start(host, &work->out));
    for (held.next = 0; held.next < held.end; held.next++) {
        TRY(cursor_peek(host, &held, &sample));
        class_tally *class = tally_of(work, sample->class);
        if (work->chosen.rule == RULE_SEED ? held.next < count : is_picked(class->seen++, class->quota, class->samples))
            TRY(list_add(host, &work->out, sample));
    }
    return list_finish(host, &work->out, &work->parts[SNUG_PART_EVALUATED]);
}

snug_status choose_evaluated_evenly(division *work, int64_t count)
{
    snug_host *host = work->memory.host;
    const int64_t total = work->request->info->samples;
    TRY(list_start(host, &work->out));
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = (int64_t)(((double)i + 0.5) * (double)total / (double)count);
        TRY(list_add(host, &work->out, &(entry){.index = snug_min(index, total - 1)}));
    }
    return list_finish(host, &work->out, &work->parts[SNUG_PART_EVALUATED]);
}
