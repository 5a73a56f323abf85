#include "data/sampler.h"

#include <snug/random.h>

/* A stream of random numbers that no node has. */
#define SHUFFLE_STREAM 0xFFFFFF00U

void slot_lay_out(slot *slot, const field_need *needs, int64_t total, share share)
{
    const int64_t samples = snug_share_length(total, share.rank, MAX(share.ranks, 1));
    batch *batch = &slot->batch;
    *batch = (struct batch){samples, snug_share_start(total, share.rank, MAX(share.ranks, 1)), total,
                            .indexes = (int64_t *)slot->host};
    int64_t offset = align_up(samples * (int64_t)sizeof(int64_t), HOST_ALIGNMENT);
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        if (!needs[i].type.dtype)
            continue;
        batch->host[i] = slot->host + offset;
        batch->device[i] = slot->device + offset;
        batch->sample_bytes[i] = snug_type_bytes(&needs[i].type) / needs[i].type.shape[0];
        offset += align_up(batch->sample_bytes[i] * samples, HOST_ALIGNMENT);
    }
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
    for (int64_t i = 0; i < count; i++)
        batch->indexes[i] = from.offset + batch->first + i;
    if (job->shuffle && counted)
        snug_shuffle_indexes((uint64_t)job->seed, (uint32_t)from.epoch, SHUFFLE_STREAM, batch->indexes, count,
                             feed->samples);
    if (feed->holdout)
        TRY(CALL(snug_holdout, feed->holdout, find, feed->part, batch->indexes, count));
    for (int64_t i = 0; feed->holdout && i < count; i++)
        if (batch->indexes[i] < 0 || batch->indexes[i] >= feed->info.samples)
            return host->fail(host, SNUG_FAILED, "holdout \"%s\" gave an index out of range", NAME_OF(feed->holdout));

    snug_array arrays[MAX_FIELDS] = {0};
    for (int32_t i = 0; i < feed->bound_count; i++) {
        arrays[i] = (snug_array){feed->bound[i].name, feed->bound[i].type, batch->host[feed->field_of[i]]};
        arrays[i].type.shape[0] = count;
    }
    const snug_read read = {sizeof read,    job->training, (uint64_t)job->seed, from.epoch, count,
                            batch->indexes, arrays,        job->flags};
    if (count > 0)
        TRY(TABLE(snug_data, feed->data)->read(host, &read, &batch->samples));
    if (batch->samples < 0 || batch->samples > count)
        return host->fail(host, SNUG_FAILED, "the plugin gave %" PRId64 " samples for %" PRId64, batch->samples, count);
    if (job->share.ranks <= 1)
        batch->total = batch->samples; /* other ranks could not know of what was skipped */
    if (feed->samples == SNUG_STREAM)
        batch->next.offset = from.offset + batch->samples;
    const int64_t rows = job->flags & SNUG_READ_MAY_PACK ? arrays[0].type.shape[0] : count;
    batch->packed = rows > 0 && rows < batch->samples ? batch->samples - rows : 0;
    batch->samples -= batch->packed;
    const int64_t folds[] = {job->flags & SNUG_READ_MAY_LENGTHEN && batch->packed ? count / rows : 1, 1};
    if (batch->samples < count && feed->samples != SNUG_STREAM)
        batch->indexes = NULL; /* some were skipped or packed, and it is not known which */

    for (int32_t i = 0; i < feed->bound_count; i++) {
        snug_type *type = &batch->fields.fields[feed->field_of[i]];
        *type = feed->bound[i].type;
        for (int32_t axis = 1; axis < type->rank; axis++) {
            if (arrays[i].type.shape[axis] < 1 || arrays[i].type.shape[axis] > type->shape[axis] * folds[axis > 1])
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
