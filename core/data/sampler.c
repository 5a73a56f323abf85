#include "data/sampler.h"

#include <snug/random.h>

/* Streams of random numbers that no node has. */
#define SHUFFLE_STREAM 0xFFFFFF00U
#define HOLDOUT_STREAM 0xFFFFFF10U

/* A shuffle that needs no memory: a Feistel network permutes the next power of four, and is applied again until
 * the result is in range. */
static int64_t permute(int64_t index, int64_t count, int64_t seed, int64_t epoch, uint32_t stream)
{
    int half = 1;
    while (INT64_C(1) << 2 * half < count)
        half++;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t mixed = (uint64_t)index;
    do {
        for (uint32_t round = 0; round < 6; round++) {
            const uint64_t right = mixed & mask;
            mixed = right << half |
                    ((mixed >> half ^ snug_random_word((uint64_t)seed, (uint32_t)epoch, stream + round, right)) & mask);
        }
    } while (mixed >= (uint64_t)count);
    return (int64_t)mixed;
}

static snug_status read_once(const read_job *job, position from)
{
    const feed *feed = job->feed;
    snug_host *host = &feed->data->host;
    batch *batch = &job->slot->batch;
    const bool counted = feed->samples >= 0;
    const int64_t total = counted ? MIN(job->count, feed->samples - from.offset) : job->count;
    slot_lay_out(job->slot, feed->needs, total, job->share);
    const int64_t count = batch->samples;
    batch->feed = feed;
    batch->from = job->from;
    batch->next = counted && from.offset + total == feed->samples ? (position){from.epoch + 1, 0}
                                                                  : (position){from.epoch, from.offset + total};
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = from.offset + batch->first + i;
        batch->indexes[i] =
            feed->first +
            (job->shuffle && counted ? permute(index, feed->samples, job->seed, from.epoch, SHUFFLE_STREAM) : index);
        if (feed->scattered)
            batch->indexes[i] = permute(batch->indexes[i], feed->info.samples, job->seed, 0, HOLDOUT_STREAM);
    }

    snug_array arrays[MAX_FIELDS];
    for (int32_t i = 0; i < feed->bound_count; i++) {
        arrays[i] = (snug_array){feed->bound[i].name, feed->bound[i].type, batch->host[feed->field_of[i]]};
        arrays[i].type.shape[0] = count;
    }
    const snug_read read = {sizeof read, job->training, (uint64_t)job->seed, from.epoch, count, batch->indexes, arrays};
    if (count > 0)
        TRY(TABLE(snug_data, feed->data)->read(host, &read, &batch->samples));
    if (batch->samples < 0 || batch->samples > count)
        return host->fail(host, SNUG_FAILED, "the plugin gave %" PRId64 " samples for %" PRId64, batch->samples, count);
    if (batch->samples < count && feed->samples != SNUG_STREAM)
        batch->indexes = NULL; /* some were skipped, and it is not known which */
    if (job->share.ranks <= 1)
        batch->total = batch->samples; /* other ranks could not know of what was skipped */
    if (feed->samples == SNUG_STREAM)
        batch->next.offset = from.offset + batch->samples;

    for (int32_t i = 0; i < feed->bound_count; i++) {
        snug_type *type = &batch->fields.fields[feed->field_of[i]];
        *type = feed->bound[i].type;
        for (int32_t axis = 1; axis < type->rank; axis++) {
            if (arrays[i].type.shape[axis] < 1 || arrays[i].type.shape[axis] > type->shape[axis])
                return host->fail(host, SNUG_FAILED, "the plugin gave \"%s\" an axis beyond its longest",
                                  arrays[i].name);
            type->shape[axis] = arrays[i].type.shape[axis];
        }
        batch->sample_bytes[feed->field_of[i]] = snug_type_bytes(type);
    }
    return SNUG_OK;
}

snug_status feed_read(const read_job *job)
{
    const batch *batch = &job->slot->batch;
    TRY(read_once(job, job->from));
    /* A whole batch of bad samples may have been skipped. Training looks on into the next epoch, but no further. */
    while (batch->total == 0 && job->feed->samples >= 0 && batch->next.epoch <= job->from.epoch + job->training)
        TRY(read_once(job, batch->next));
    return SNUG_OK;
}
