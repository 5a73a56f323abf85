#include "state/ranks.h"

#define LOST_TOUCH "the ranks have lost touch with each other; start anew from the last snapshot"

static int32_t stride_of(const ranks *ranks, int32_t group)
{
    int32_t stride = 1;
    for (int32_t inner = group + 1; inner < GROUP_COUNT; inner++)
        stride *= ranks->sizes[inner];
    return stride;
}

int32_t place_in_group(const ranks *ranks, int32_t rank, int32_t group)
{
    return group == SNUG_GROUP_ALL ? rank : rank / stride_of(ranks, group) % ranks->sizes[group];
}

/* After a comm's failure the ranks are out of step for good. */
static snug_status check(ranks *ranks, instance *comm, snug_status status)
{
    if (!status || ranks->broken)
        return status;
    ranks->broken = true;
    ranks->broken_ms = now_ms();
    const fault cause = ranks->context->fault;
    if (ranks->device_comm && ranks->device_comm != ranks->host_comm)
        TABLE(snug_comm, ranks->device_comm)->abort(&ranks->device_comm->host);
    TABLE(snug_comm, ranks->host_comm)->abort(&ranks->host_comm->host);
    ranks->context->fault = cause;
    return annotate(ranks->context, status, "rank %d: comm \"%s\"", ranks->places[SNUG_GROUP_ALL], NAME_OF(comm));
}

snug_status ranks_start(ranks *ranks, const snug_exchange *exchanges, int32_t count, bool background)
{
    FAIL_IF(ranks->broken, ranks->context, LOST_TOUCH);
    instance *comm = ranks->device_comm;
    return count ? check(ranks, comm, CALL(snug_comm, comm, start, exchanges, count, background, ranks->queue))
                 : SNUG_OK;
}

snug_status ranks_finish(ranks *ranks)
{
    instance *comm = ranks->device_comm;
    return comm && !ranks->broken ? check(ranks, comm, TABLE(snug_comm, comm)->finish(&comm->host)) : SNUG_OK;
}

snug_status ranks_exchange_on_host(ranks *ranks, snug_exchange exchange)
{
    instance *comm = ranks->host_comm;
    FAIL_IF(ranks->broken, ranks->context, LOST_TOUCH);
    TRY(check(ranks, comm, CALL(snug_comm, comm, start, &exchange, 1, false, NULL)));
    return check(ranks, comm, TABLE(snug_comm, comm)->finish(&comm->host));
}

snug_status ranks_add_group(ranks *ranks, int32_t group, uint64_t places)
{
    int32_t *numbers = (int32_t *)ranks->ballots; /* room for one each, which cannot fail to be there */
    for (int32_t rank = 0; rank < ranks->count; rank++) {
        const int32_t place = place_in_group(ranks, rank, group);
        numbers[rank] =
            ranks->sizes[group] > 1 && places >> place % 64 & 1U ? rank - place * stride_of(ranks, group) : -1;
    }
    return check(ranks, ranks->device_comm, CALL(snug_comm, ranks->device_comm, add_group, numbers));
}

snug_status ranks_defer(ranks *ranks, snug_status status)
{
    if (ranks->count == 1 || ranks->broken)
        return status;
    if (status && !ranks->deferred) {
        ranks->deferred = status;
        ranks->deferred_fault = ranks->context->fault;
    }
    return SNUG_OK;
}

static snug_status compare_digests(const ranks *ranks)
{
    static const char *const kinds[] = {"another manifest", "another model or other data", "other weights"};
    for (int32_t rank = 1; rank < ranks->count; rank++) {
        for (int32_t kind = 0; kind < DIGEST_COUNT; kind++) {
            const int32_t peer = kind == DIGEST_WEIGHTS ? rank % stride_of(ranks, SNUG_GROUP_DATA) : 0;
            const uint64_t own = ranks->ballots[rank].digests[kind], other = ranks->ballots[peer].digests[kind];
            REFUSE_IF(own && other && own != other, ranks->context,
                      "rank %d has %s than rank %d; give every rank the same files and overrides", rank, kinds[kind],
                      peer);
        }
    }
    return SNUG_OK;
}

static snug_status share_failure(ranks *ranks)
{
    int32_t culprit = -1, failed = 0;
    for (int32_t rank = 0; rank < ranks->count; rank++) {
        const int64_t status = ranks->ballots[rank].status;
        failed += status != SNUG_OK;
        if (status && (culprit < 0 || (ranks->ballots[culprit].status == SNUG_CANCELLED && status != SNUG_CANCELLED)))
            culprit = rank;
    }
    if (!failed)
        return compare_digests(ranks);
    fault *shared = &ranks->context->fault;
    TRY(ranks_exchange_on_host(ranks, exchange_of(SNUG_BROADCAST, SNUG_GROUP_ALL, culprit, shared, sizeof *shared)));
    const snug_status status = (snug_status)ranks->ballots[culprit].status;
    return failed < ranks->count ? annotate(ranks->context, status, "rank %d", culprit) : status;
}

static snug_status vote(ranks *ranks, ballot own)
{
    if (ranks->deferred) {
        own.status = ranks->deferred;
        ranks->context->fault = ranks->deferred_fault;
        ranks->deferred = SNUG_OK;
    }
    own.has_weights = ranks->has_weights;
    memcpy(own.digests, ranks->digests, sizeof own.digests);
    TRY(ranks_exchange_on_host(ranks, (snug_exchange){SNUG_ALL_GATHER, .dtype = SNUG_U8,
                                                      .count = ranks->count * (int64_t)sizeof own, .unit = sizeof own,
                                                      .from = &own, .to = ranks->ballots}));
    for (int32_t rank = 0; rank < ranks->count; rank++)
        ranks->has_weights |= ranks->ballots[rank].has_weights != 0;
    const snug_status status = share_failure(ranks);
    ranks->told = status != SNUG_OK;
    return status;
}

snug_status ranks_agree(ranks *ranks)
{
    return ranks->count > 1 ? vote(ranks, (ballot){0}) : SNUG_OK;
}

snug_status ranks_max(ranks *ranks, int64_t *number)
{
    if (ranks->count == 1)
        return SNUG_OK;
    TRY(vote(ranks, (ballot){.most = *number}));
    for (int32_t rank = 0; rank < ranks->count; rank++)
        *number = MAX(*number, ranks->ballots[rank].most);
    return SNUG_OK;
}

snug_status ranks_sum(ranks *ranks, double *sums, int32_t count)
{
    if (ranks->count == 1)
        return SNUG_OK;
    ballot own = {0};
    memcpy(own.sums, sums, (size_t)count * sizeof *sums);
    TRY(vote(ranks, own));
    for (int32_t i = 0; i < count; i++) {
        sums[i] = 0;
        for (int32_t rank = 0; rank < ranks->count; rank++)
            sums[i] += ranks->ballots[rank].sums[i];
    }
    return SNUG_OK;
}

snug_status ranks_settle(ranks *ranks, snug_status status)
{
    if (ranks->count > 1 && !ranks->told && !ranks->broken)
        status = vote(ranks, (ballot){.status = status});
    ranks->told = false;
    return status;
}
