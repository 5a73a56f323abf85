/* First-fit decreasing, for each of a few row lengths. They are few because each shape of a batch costs a plan. */
#include "packing.h"

#include "data/shared/check.h"

enum { SHORTENING_SHARE = 16, LENGTH_MULTIPLE = 16, LEAST_SAVING_SHARE = 32 };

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
            used[rows++] = 0;
        batch->places[order[i]] = row * row_length + used[row];
        used[row] += length;
    }
    return rows;
}

void pack(packing *batch, int64_t longest)
{
    int16_t order[MAX_PACKED_SAMPLES] = {0};
    for (int32_t i = 0; i < batch->count; i++) {
        int32_t hole = i;
        for (; hole > 0 && batch->lengths[order[hole - 1]] < batch->lengths[i]; hole--)
            order[hole] = order[hole - 1];
        order[hole] = (int16_t)i;
    }
    /* The lengths fall by a sixteenth at a time, so one long sample in the file does not coarsen all other batches. */
    int64_t least = INT64_MAX;
    for (int64_t length = longest; length >= batch->lengths[order[0]] && length > 0;) {
        const int64_t tokens = fill_rows(batch, order, length) * length;
        if (tokens < least - least / LEAST_SAVING_SHARE) {
            least = tokens;
            batch->row_length = length;
        }
        length = (length - snug_max(length / SHORTENING_SHARE, 1)) / LENGTH_MULTIPLE * LENGTH_MULTIPLE;
    }
    batch->rows = fill_rows(batch, order, batch->row_length);
    for (int32_t i = 0; i < batch->count && batch->rows == batch->count; i++)
        batch->places[i] = i * batch->row_length; /* the host then takes each row for its sample */
}
