#include "data/staging.h"

snug_status slot_upload(device *device, const slot *slot)
{
    const batch *batch = &slot->batch;
    if (slot->host == slot->device || batch->uploaded)
        return SNUG_OK;
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        if (batch->host[i])
            TRY(DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, batch->device[i], batch->host[i],
                            batch->sample_bytes[i] * batch->samples));
    /* Should the batch be refused before it runs, the next is read into memory that the copy must be done with. */
    return device_synchronize(device);
}

static void read_ahead(void *argument)
{
    staging *staging = argument;
    instance *data = staging->job.feed->data;
    data->fault = &staging->job_fault;
    staging->job_status = feed_read(&staging->job);
    data->fault = &staging->context->fault;
    batch *batch = &staging->job.slot->batch;
    batch->uploaded = !staging->job_status && !staging->device->info.host_memory && staging->device->table->upload;
    for (int32_t i = 0; i < MAX_FIELDS && batch->uploaded; i++)
        batch->uploaded = !batch->host[i] || DEVICE_CALL(staging->device, upload, batch->device[i], batch->host[i],
                                                         batch->sample_bytes[i] * batch->samples);
}

void staging_wait(staging *staging)
{
    worker_wait(&staging->reader);
    if (staging->reader.started)
        log_flush(staging->context);
}

static void release_slots(staging *staging)
{
    staging_wait(staging);
    for (slot *slot = staging->slots; slot < staging->slots + COUNT_OF(staging->slots); slot++) {
        if (slot->host && slot->host != slot->device && staging->device->table->release_staging)
            DEVICE_CALL(staging->device, release_staging, slot->host);
        else if (slot->host != slot->device)
            heap_release(staging->context, slot->host, staging->size.slot_bytes);
        device_release(staging->device, &slot->device);
        *slot = (struct slot){0};
    }
    staging->size = (staging_need){0};
}

void staging_release(staging *staging)
{
    release_slots(staging);
    worker_stop(&staging->reader);
}

static snug_status allocate_slot(staging *staging, slot *slot)
{
    device *device = staging->device;
    const int64_t bytes = staging->size.slot_bytes;
    void *host = NULL;
    TRY(device_allocate(device, bytes, &slot->device));
    if (device->info.host_memory)
        host = slot->device;
    else if (device->table->allocate_staging)
        TRY(DEVICE_CALL(device, allocate_staging, MAX(bytes, 1), &host));
    else
        NEED(host = heap_allocate(staging->context, bytes));
    slot->host = host;
    return SNUG_OK;
}

snug_status staging_fit(staging *staging, staging_need size)
{
    if (size.slot_bytes == staging->size.slot_bytes && size.slots == staging->size.slots)
        return SNUG_OK;
    release_slots(staging);
    staging->size = size;
    snug_status status = SNUG_OK;
    for (slot *slot = staging->slots; slot < staging->slots + size.slots && !status; slot++)
        status = allocate_slot(staging, slot);
    if (status)
        release_slots(staging);
    return status;
}

static bool holds(const slot *slot, position at)
{
    return slot->training_flags && slot->batch.from.epoch == at.epoch && slot->batch.from.offset == at.offset;
}

slot *staging_take(staging *staging, position next)
{
    staging_wait(staging);
    slot *taken = &staging->slots[staging->size.slots == 2 && holds(&staging->slots[0], next)];
    taken->training_flags = 0;
    return taken;
}

snug_status staging_next_training(staging *staging, read_job job, batch **out_batch)
{
    staging_wait(staging);
    job.slot = &staging->slots[holds(&staging->slots[1], job.from)];
    snug_status status = SNUG_OK;
    const snug_status ahead = job.slot == staging->job.slot ? staging->job_status : SNUG_OK;
    if (!holds(job.slot, job.from) || job.slot->training_flags != job.flags || ahead == SNUG_CANCELLED)
        status = feed_read(&job);
    else if (ahead)
        status = FAIL(staging->context, staging->job_status, "%s", staging->job_fault.message);
    staging->job_status = ahead ? SNUG_OK : staging->job_status;
    job.slot->training_flags = status ? 0 : job.flags;
    *out_batch = &job.slot->batch;
    TRY(annotate(staging->context, status, "%s", job.feed->place));
    TRY(slot_upload(staging->device, job.slot));

    job.from = job.slot->batch.next;
    job.slot = &staging->slots[job.slot == staging->slots];
    /* If no thread can be had, batches are simply read when they are needed. */
    if (staging->size.slots < 2 || (*out_batch)->total == 0 || holds(job.slot, job.from) ||
        worker_start(&staging->reader))
        return SNUG_OK;
    staging->job = job;
    job.slot->training_flags = job.flags;
    worker_post(&staging->reader, read_ahead, staging);
    return SNUG_OK;
}
