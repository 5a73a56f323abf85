#include "data/slot.h"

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

snug_status slot_upload(device *device, const slot *slot)
{
    const batch *batch = &slot->batch;
    for (int32_t i = 0; i < MAX_FIELDS && slot->host != slot->device && !batch->uploaded; i++)
        if (batch->host[i])
            TRY(DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, batch->device[i], batch->host[i],
                            batch->sample_bytes[i] * batch->samples));
    /* Should the batch be refused before it runs, the next is read into memory that the copy must be done with. */
    return slot->host != slot->device && !batch->uploaded ? device_synchronize(device) : SNUG_OK;
}
