/* First-fit decreasing, for each of a few row lengths. They are few because each shape of a batch costs a plan. */
#include "packing.h"

#include "data/shared/check.h"

enum { SHORTENING_SHARE = 16, LENGTH_MULTIPLE = 16, LEAST_SAVING_SHARE = 32 };
/* Long rows have this many lengths between two powers of two. They leave a share of the largest batch's tokens unused,
 * so that they fit the budget that it met. */
enum { LONG_ROW_LENGTHS = 16, LONGEST_ROW = 4096, SPARE_SHARE = 8 };
enum { COMPARED_TOKENS = 256 };

/* Shortens the prefix to what the sample shares with the first. None of those tokens may have a label, and the sample
 * keeps one of its own. */
static snug_status limit_prefix(snug_host *host, const sequences *batches, packing *batch, const sequence *sample)
{
    int32_t first[COMPARED_TOKENS], own[COMPARED_TOKENS];
    const int64_t size = sizeof *own;
    batch->prefix = snug_min(batch->prefix, sample->count - 2);
    for (int64_t done = 0; done <= batch->prefix; done += COMPARED_TOKENS) {
        const int64_t count = snug_min(batch->prefix + 1 - done, COMPARED_TOKENS);
        TRY(file_read(host, batches->tokens, (batch->samples[0].first + done) * size, first, count * size));
        TRY(file_read(host, batches->tokens, (sample->first + done) * size, own, count * size));
        for (int64_t i = 0; i < count && done + i <= batch->prefix; i++) {
            if (!(own[i] & TOKEN_UNSCORED))
                batch->prefix = done + i - 1;
            else if (own[i] != first[i])
                batch->prefix = done + i;
        }
    }
    return SNUG_OK;
}

/* A short one would cost attention more than it saves. */
static snug_status find_prefix(snug_host *host, const sequences *batches, packing *batch)
{
    int64_t tokens = 0;
    batch->prefix = batch->may_share ? INT32_MAX : 0;
    for (int32_t i = 0; i < batch->count; i++) {
        tokens += batch->samples[i].count - 1;
        if (batch->prefix > 0)
            TRY(limit_prefix(host, batches, batch, &batch->samples[i]));
    }
    if (batch->prefix < 0 || batch->prefix * (batch->count - 1) <= tokens / LEAST_SAVING_SHARE)
        batch->prefix = 0;
    for (int32_t i = 0; i < batch->count; i++)
        batch->lengths[i] = (int32_t)(batch->samples[i].count - 1 - batch->prefix);
    return SNUG_OK;
}

static int64_t fill_rows(packing *batch, const int16_t *order, int64_t row_length)
{
    int32_t used[MAX_PACKED_SAMPLES];
    int64_t rows = 0;
    for (int32_t i = 0; i < batch->count; i++) {
        const int32_t length = batch->lengths[order[i]];
        int64_t row = 0;
        while (row < rows && used[row] + length > row_length)
            row++;
        if (row == rows)
            used[rows++] = (int32_t)batch->prefix;
        batch->places[order[i]] = row * row_length + used[row];
        used[row] += length;
    }
    return rows;
}

/* The lengths fall by a sixteenth at a time, so one long sample in the file does not coarsen all other batches. Returns
 * the tokens of the best. */
static int64_t choose_short_rows(packing *batch, const int16_t *order, int64_t longest)
{
    int64_t least = INT64_MAX;
    for (int64_t length = longest; length >= batch->prefix + batch->lengths[order[0]] && length > 0;) {
        const int64_t tokens = fill_rows(batch, order, length) * length;
        if (tokens < least - least / LEAST_SAVING_SHARE) {
            least = tokens;
            batch->row_length = length;
        }
        length = (length - snug_max(length / SHORTENING_SHARE, 1)) / LENGTH_MULTIPLE * LENGTH_MULTIPLE;
    }
    return least;
}

static int64_t long_row_length(int64_t least)
{
    int64_t step = LENGTH_MULTIPLE;
    while (2 * LONG_ROW_LENGTHS * step < least)
        step *= 2;
    return round_up(least, step);
}

/* The fewest rows that hold the batch, if they have at most that many tokens. */
static void choose_long_rows(packing *batch, const int16_t *order, int64_t longest_sample, int64_t most_tokens)
{
    const int64_t longest = snug_min(batch->longest_row, LONGEST_ROW), least = batch->prefix + batch->lengths[order[0]];
    if (longest < least)
        return;
    int64_t tokens = 0;
    for (int32_t i = 0; i < batch->count; i++)
        tokens += batch->lengths[i];
    const int64_t rows = snug_max(fill_rows(batch, order, longest), 1);
    const int64_t most = snug_min(snug_min(longest, batch->count / rows * longest_sample), most_tokens / rows);
    for (int64_t length = long_row_length(snug_max(batch->prefix + ceil_div(tokens, rows), least)); length <= most;
         length = long_row_length(length + 1)) {
        if (fill_rows(batch, order, length) <= rows) {
            batch->row_length = length;
            return;
        }
    }
}

static void pack(packing *batch, int64_t longest)
{
    int16_t order[MAX_PACKED_SAMPLES] = {0};
    for (int32_t i = 0; i < batch->count; i++) {
        int32_t hole = i;
        for (; hole > 0 && batch->lengths[order[hole - 1]] < batch->lengths[i]; hole--)
            order[hole] = order[hole - 1];
        order[hole] = (int16_t)i;
    }
    const int64_t tokens = choose_short_rows(batch, order, longest), largest = batch->count * longest;
    choose_long_rows(batch, order, longest, snug_min(tokens, largest - largest / SPARE_SHARE));
    batch->rows = fill_rows(batch, order, batch->row_length);
    for (int32_t i = 0; i < batch->count && batch->rows == batch->count; i++)
        batch->places[i] = i * batch->row_length + batch->prefix; /* the host then takes each row for its sample */
}

snug_status write_packed(snug_host *host, const sequences *batches, const snug_read *read, packing *batch)
{
    TRY(find_prefix(host, batches, batch));
    pack(batch, batches->last_bucket);
    const int64_t prefix = batch->prefix, length = batch->row_length;
    sequences_pad(batches, read, batch->rows, length);
    /* Each token of the padding is a sample of its own, which costs attention least. */
    sequences_set_positions(batches, read, 0, batch->rows * length, prefix, 0);
    sequence part = batch->samples[0];
    part.count = prefix + 1;
    for (int64_t row = 0; prefix > 0 && row < batch->rows; row++)
        TRY(sequences_fill(host, batches, read, row * length, length, &part));
    for (int32_t i = 0; i < batch->count; i++) {
        part = batch->samples[i];
        part.first += prefix;
        part.count -= prefix;
        TRY(sequences_fill(host, batches, read, batch->places[i], length, &part));
        sequences_set_positions(batches, read, batch->places[i], batch->lengths[i], prefix, 1);
    }
    return SNUG_OK;
}
