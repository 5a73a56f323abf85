/* A capturing stream has a frontier: the graph's nodes that its next one will wait for. Before a launch, that is
 * narrowed to the launches it conflicts with. Afterwards it is widened to all that nothing waits for yet, so that work
 * which others enqueue, and the end of the capture, come after everything. */
#include "overlap.h"

#include <stddef.h>

/* After a window of launches, all wait for all. */
enum { WINDOW = 256, WORD_BITS = 64, WINDOW_RANGES = 4096, MOST_RANGES = 512, MOST_ENDS = 2 };

typedef struct range {
    uintptr_t start, end;
    bool written;
} range;

/* The memory that some work touches. */
typedef struct footprint {
    int32_t count;
    range *ranges;
} footprint;

typedef struct recorded {
    footprint touched;
    uint64_t awaited[WINDOW / WORD_BITS]; /* the launches that end before it starts */
    size_t end_count;
    cudaGraphNode_t ends[MOST_ENDS]; /* its last nodes */
} recorded;

typedef struct held_batch {
    const batcher *batch;
    int32_t count, range_count;
    range ranges[MOST_RANGES];
    char items[BATCH_BYTES];
} held_batch;

typedef struct wrapped {
    snug_choice choice;
    const batcher *batch;
} wrapped;

typedef struct frontier {
    size_t count;
    cudaGraphNode_t nodes[WINDOW * (MOST_ENDS + 1)];
} frontier;

typedef struct overlap {
    unsigned long long capture;
    frontier start, left; /* before the window, and as the last launch left it */
    int32_t count, range_count;
    recorded launches[WINDOW];
    range ranges[WINDOW_RANGES];
    held_batch held[BATCH_KINDS];
} overlap;

typedef struct capture_state {
    bool active;
    unsigned long long id;
    const cudaGraphNode_t *nodes;
    size_t count;
} capture_state;

snug_status overlap_create(snug_host *host)
{
    cuda_state *state = host->self;
    return (state->overlap = host->allocate(host, sizeof(overlap))) ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static snug_status read_capture(snug_host *host, cudaStream_t stream, capture_state *out)
{
    enum cudaStreamCaptureStatus status;
#if CUDART_VERSION >= 13000
    CUDA_TRY(host, cudaStreamGetCaptureInfo, stream, &status, &out->id, NULL, &out->nodes, NULL, &out->count);
#else
    CUDA_TRY(host, cudaStreamGetCaptureInfo, stream, &status, &out->id, NULL, &out->nodes, &out->count);
#endif
    out->active = status == cudaStreamCaptureStatusActive;
    return SNUG_OK;
}

static snug_status set_frontier(snug_host *host, cudaStream_t stream, frontier *wanted)
{
#if CUDART_VERSION >= 13000
    CUDA_TRY(host, cudaStreamUpdateCaptureDependencies, stream, wanted->nodes, NULL, wanted->count,
             cudaStreamSetCaptureDependencies);
#else
    CUDA_TRY(host, cudaStreamUpdateCaptureDependencies, stream, wanted->nodes, wanted->count,
             cudaStreamSetCaptureDependencies);
#endif
    return SNUG_OK;
}

static bool holds(const frontier *nodes, cudaGraphNode_t node)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->nodes[i] == node)
            return true;
    return false;
}

static void extend(frontier *nodes, const cudaGraphNode_t *more, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!holds(nodes, more[i]))
            nodes->nodes[nodes->count++] = more[i];
}

static void add_range(footprint *work, const void *start, int64_t bytes, bool written)
{
    if (start && bytes > 0)
        work->ranges[work->count++] = (range){(uintptr_t)start, (uintptr_t)start + (uintptr_t)bytes, written};
}

static void describe(footprint *work, const snug_launch *launch, int64_t workspace_bytes)
{
    for (int32_t k = 0; k < launch->input_count + launch->output_count; k++) {
        const snug_tensor *tensor =
            k < launch->input_count ? &launch->inputs[k] : &launch->outputs[k - launch->input_count];
        int64_t span = snug_type_elements(&tensor->type) > 0;
        for (int32_t axis = 0; span && axis < tensor->type.rank; axis++)
            span += (tensor->type.shape[axis] - 1) * tensor->strides[axis];
        add_range(work, tensor->data, span * snug_dtype_bytes(tensor->type.dtype), k >= launch->input_count);
    }
    add_range(work, launch->workspace, workspace_bytes, true);
    add_range(work, launch->fault, sizeof *launch->fault, true);
}

static bool conflict(const footprint *a, const footprint *b)
{
    for (const range *own = a->ranges; own < a->ranges + a->count; own++)
        for (const range *other = b->ranges; other < b->ranges + b->count; other++)
            if ((own->written || other->written) && own->start < other->end && other->start < own->end)
                return true;
    return false;
}

/* The ends of the window's launches that conflict with `work`, or of all if that is NULL, less those that another of
 * them waits for. */
static void find_ends(const overlap *self, const footprint *work, uint64_t awaited[WINDOW / WORD_BITS], frontier *out)
{
    out->count = 0;
    for (int32_t k = self->count - 1; k >= 0; k--) {
        const recorded *earlier = &self->launches[k];
        if (awaited[k / WORD_BITS] >> k % WORD_BITS & 1 || (work && !conflict(work, &earlier->touched)))
            continue;
        extend(out, earlier->ends, earlier->end_count);
        awaited[k / WORD_BITS] |= UINT64_C(1) << k % WORD_BITS;
        for (int32_t word = 0; word < WINDOW / WORD_BITS; word++)
            awaited[word] |= earlier->awaited[word];
    }
    if (out->count == 0)
        *out = self->start;
}

static bool is_as_left(const overlap *self, const capture_state *now)
{
    bool same = self->count > 0 && self->left.count == now->count;
    for (size_t i = 0; same && i < now->count; i++)
        same = holds(&self->left, now->nodes[i]);
    return same;
}

/* Enqueues a node's work, or else a batch's. */
static snug_status enqueue(snug_host *host, const snug_launch *launch, const wrapped *node, const held_batch *held)
{
    if (held)
        return held->batch->run(host, launch, held->items, held->count);
    snug_launch inner = *launch;
    inner.prepared = node->choice.prepared;
    if (!node->batch)
        return node->choice.run(host, &inner);
    char item[BATCH_BYTES];
    node->batch->describe(&inner, item);
    return node->batch->run(host, launch, item, 1);
}

static snug_status capture(snug_host *host, const snug_launch *launch, const footprint *touched, const wrapped *node,
                           const held_batch *held)
{
    overlap *self = ((const cuda_state *)host->self)->overlap;
    cudaStream_t stream = cuda_stream(launch);
    capture_state now = {0};
    TRY(read_capture(host, stream, &now));
    if (now.count > WINDOW)
        return enqueue(host, launch, node, held);
    if (self->count == WINDOW || self->range_count + touched->count > WINDOW_RANGES || !is_as_left(self, &now)) {
        self->start.count = self->count = self->range_count = 0;
        extend(&self->start, now.nodes, now.count);
    }
    recorded *work = &self->launches[self->count];
    *work = (recorded){.touched = {touched->count, self->ranges + self->range_count}};
    memcpy(work->touched.ranges, touched->ranges, (size_t)touched->count * sizeof(range));
    frontier before;
    find_ends(self, touched, work->awaited, &before);
    TRY(set_frontier(host, stream, &before));
    TRY(enqueue(host, launch, node, held));
    TRY(read_capture(host, stream, &now));

    /* A library may fork onto streams of its own. The frontier then has all their ends, and perhaps the old ones. */
    for (size_t i = 0; i < now.count; i++)
        if (!holds(&before, now.nodes[i]) && work->end_count++ < MOST_ENDS)
            work->ends[work->end_count - 1] = now.nodes[i];
    if (work->end_count > WINDOW)
        return host->fail(host, SNUG_FAILED, "its work ends in %zu branches", work->end_count);
    if (work->end_count > 0 && work->end_count <= MOST_ENDS) {
        self->count++;
        self->range_count += touched->count;
    }
    find_ends(self, NULL, (uint64_t[WINDOW / WORD_BITS]){0}, &self->left);
    if (work->end_count > MOST_ENDS) {
        for (size_t i = 0; i < now.count; i++)
            extend(&self->left, &now.nodes[i], !holds(&before, now.nodes[i]));
        self->count = 0; /* which ends the window */
    }
    return set_frontier(host, stream, &self->left);
}

/* Lets go of the batches that conflict with that work, or of all if it is NULL. */
static snug_status flush(snug_host *host, const snug_launch *launch, const footprint *work, int32_t full)
{
    overlap *self = ((const cuda_state *)host->self)->overlap;
    for (held_batch *held = self->held; held < self->held + BATCH_KINDS; held++) {
        const footprint touched = {held->range_count, held->ranges};
        if (held->count == 0 || (work && held->batch->kind != full && !conflict(work, &touched)))
            continue;
        TRY(capture(host, launch, &touched, NULL, held));
        held->count = held->range_count = 0;
    }
    return SNUG_OK;
}

static snug_status run_overlapped(snug_host *host, const snug_launch *launch)
{
    overlap *self = ((const cuda_state *)host->self)->overlap;
    const wrapped *node = launch->prepared;
    capture_state now = {0};
    TRY(read_capture(host, cuda_stream(launch), &now));
    if (!now.active)
        return enqueue(host, launch, node, NULL);
    /* A capture that failed may have left some behind. */
    for (int32_t kind = 0; self->capture != now.id && kind < BATCH_KINDS; kind++)
        self->count = self->held[kind].count = self->held[kind].range_count = 0;
    self->capture = now.id;

    range ranges[MOST_RANGES] = {{0, UINTPTR_MAX, true}};
    footprint touched = {launch->input_count + launch->output_count + 2 > MOST_RANGES, ranges};
    if (touched.count == 0)
        describe(&touched, launch, node->choice.workspace_bytes);
    held_batch *held = node->batch ? &self->held[node->batch->kind] : NULL;
    const bool full = held && ((held->count + 1) * node->batch->item_bytes > BATCH_BYTES ||
                               held->range_count + touched.count > MOST_RANGES);
    TRY(flush(host, launch, &touched, full ? node->batch->kind : -1));
    if (held) {
        snug_launch inner = *launch;
        inner.prepared = node->choice.prepared;
        held->batch = node->batch;
        held->batch->describe(&inner, held->items + held->count++ * held->batch->item_bytes);
        memcpy(held->ranges + held->range_count, ranges, (size_t)touched.count * sizeof *ranges);
        held->range_count += touched.count;
    } else {
        TRY(capture(host, launch, &touched, node, NULL));
    }
    return launch->size > offsetof(snug_launch, followed) && launch->followed ? SNUG_OK : flush(host, launch, NULL, -1);
}

static snug_status prepare(snug_host *host, void *prepared)
{
    const snug_choice *choice = prepared;
    return choice->prepare(host, choice->prepared);
}

static void release(snug_host *host, void *prepared)
{
    const snug_choice *choice = prepared;
    choice->release(host, choice->prepared);
}

static snug_status explain(snug_host *host, void *prepared, const snug_fault *fault)
{
    const snug_choice *choice = prepared;
    return choice->explain(host, choice->prepared, fault);
}

snug_status overlap_choice(snug_offer *offer, snug_choice *choice, const batcher *batch)
{
    wrapped *node = offer->allocate(offer, sizeof *node);
    if (!node)
        return SNUG_OUT_OF_MEMORY;
    *node = (wrapped){*choice, batch};
    choice->prepared = node;
    choice->run = run_overlapped;
    choice->prepare = choice->prepare ? prepare : NULL;
    choice->release = choice->release ? release : NULL;
    choice->explain = choice->explain ? explain : NULL;
    return SNUG_OK;
}
