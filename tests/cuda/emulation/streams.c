/* Streams, events and graphs. Nothing runs until the host waits for it, and then only what that wait needs. */
#include "runtime.h"

#include <stdlib.h>
#include <time.h>

/* A wait that lasts this long is a hang. */
enum { HANG_SECONDS = 60 };

typedef struct lane lane;
typedef struct CUgraph_st dag;

/* The first `count` items that a lane ever had. */
typedef struct mark {
    lane *lane;
    int64_t count;
} mark;

/* Work, the launch of a graph, or a wait for a mark. */
typedef struct item {
    const char *name;
    emulation_work_fn *work;
    void *arguments;
    dag *graph;
    mark after;
    bool started;
} item;

/* The items of a stream, or those that one stream added to a graph. A stream's lane outlives it, as marks may. */
struct lane {
    lane *next;
    item *items;
    int64_t dropped, done, count, capacity;
    int64_t joined; /* in a graph: how many of its items another lane waits for */
    int gpu;
    bool visited;
};

/* A captured graph and its instance are one object, counted by `users`. */
struct CUgraph_st {
    lane *lanes, *origin;
    int64_t serial;
    int users;
    bool spoiled;
};

struct CUstream_st {
    struct CUstream_st *next;
    lane *lane;
    dag *capture;
    lane *captured;
    /* What it was last told to wait for, unless it has captured work since. A node is a lane, which has ended. */
    cudaGraphNode_t *frontier;
    size_t frontier_count;
    int64_t frontier_items;
};

struct CUevent_st {
    mark mark;
    int64_t capture; /* the serial of the graph whose capture recorded it, or 0 */
    int gpu;
};

static struct CUstream_st *streams;
static lane *stream_lanes;
static int64_t captures;
static _Thread_local dag *own_capture;

static lane *lane_new(lane **list)
{
    lane *added = calloc(1, sizeof *added);
    if (!added)
        abort();
    *added = (lane){.next = *list, .gpu = current_gpu};
    return *list = added;
}

static void lane_push(lane *to, item added)
{
    if (to->count - to->dropped == to->capacity) {
        to->capacity = 2 * to->capacity + 16;
        item *items = realloc(to->items, (size_t)to->capacity * sizeof *items);
        if (!items)
            abort();
        to->items = items;
    }
    to->items[to->count++ - to->dropped] = added;
}

static void graph_drop(dag *dropped);

static void lane_clear(lane *cleared)
{
    for (int64_t i = 0; i < cleared->count - cleared->dropped; i++) {
        free(cleared->items[i].arguments);
        if (cleared->items[i].graph)
            graph_drop(cleared->items[i].graph);
    }
    free(cleared->items);
    cleared->items = NULL;
    cleared->capacity = 0;
    cleared->dropped = cleared->done = cleared->count;
}

static void graph_drop(dag *dropped)
{
    if (--dropped->users > 0)
        return;
    for (lane *at = dropped->lanes, *next; at; at = next) {
        next = at->next;
        lane_clear(at);
        free(at);
    }
    free(dropped);
}

static bool run_work(const lane *on, item *next)
{
    gpu_state *gpu = &machine.gpu[on->gpu];
    cudaError_t error = gpu->sticky || next->started ? gpu->sticky : machine_count(next->name);
    if (!error) {
        const int callers = current_gpu;
        memory_open(current_gpu = on->gpu);
        error = next->work(next->arguments);
        current_gpu = callers;
    }
    if (error != cudaErrorNotReady)
        gpu->sticky = error;
    return error != cudaErrorNotReady;
}

static bool reach(mark goal);

/* Runs each lane as far as it can go, or by one item, but never a lane that another is waiting in. */
static bool run_others(lane *list, const lane *except, bool to_the_end)
{
    bool moved = false;
    for (lane *at = list; at; at = at->next) {
        const int64_t before = at->done;
        if (at != except && at->done < at->count)
            reach((mark){at, to_the_end ? at->count : at->done + 1});
        moved |= at->done > before;
    }
    return moved;
}

static bool run_graph(item *next)
{
    const dag *launched = next->graph;
    for (lane *at = launched->lanes; at && !next->started; at = at->next)
        at->done = 0;
    if (machine.eager)
        run_others(launched->lanes, launched->origin, true);
    while (!reach((mark){launched->origin, launched->origin->count}))
        if (!run_others(launched->lanes, NULL, false))
            return false;
    return true;
}

/* False if some work on the way is not ready. */
static bool reach(mark goal)
{
    lane *on = goal.lane;
    if (!on || on->done >= goal.count || on->visited)
        return !on || on->done >= goal.count;
    on->visited = true;
    while (on->done < goal.count) {
        item *next = &on->items[on->done - on->dropped];
        const bool finished = next->work ? run_work(on, next) : next->graph ? run_graph(next) : reach(next->after);
        next->started = !finished;
        if (!finished)
            break;
        on->done++;
    }
    on->visited = false;
    return on->done >= goal.count;
}

/* Work that is not ready waits for another GPU or stream, which would be running by now. */
static cudaError_t attempt(mark goal, int gpu)
{
    if (machine.eager)
        run_others(stream_lanes, goal.lane, true);
    bool reached = reach(goal);
    for (bool moved = true; !reached && moved; reached = reach(goal))
        moved = run_others(stream_lanes, goal.lane, false);
    memory_open(NO_GPU);
    for (lane *at = stream_lanes; at; at = at->next)
        if (at->done == at->count)
            lane_clear(at);
    return machine.gpu[gpu].sticky ? machine.gpu[gpu].sticky : reached ? cudaSuccess : cudaErrorNotReady;
}

static cudaError_t finish(mark goal, int gpu)
{
    const time_t start = time(NULL);
    cudaError_t error;
    while ((error = attempt(goal, gpu)) == cudaErrorNotReady) {
        if (time(NULL) - start > HANG_SECONDS) {
            emulation_misuse("a wait for GPU %d would never end", gpu);
            machine.gpu[gpu].sticky = cudaErrorLaunchTimeout;
        }
        machine_unlock();
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        machine_lock();
    }
    return error;
}

static mark end_of(lane *of)
{
    return (mark){of, of->count};
}

cudaError_t gpu_finish(int gpu)
{
    for (lane *at = stream_lanes; at; at = at->next)
        if (at->gpu == gpu && at->done < at->count)
            finish(end_of(at), gpu);
    return machine.gpu[gpu].sticky;
}

cudaError_t cudaDeviceSynchronize(void)
{
    RUNTIME_CALL(emulation_blocking_call, gpu_finish(current_gpu));
}

static bool is_stream(cudaStream_t stream)
{
    cudaStream_t at = streams;
    while (at && at != stream)
        at = at->next;
    return at;
}

cudaError_t stream_check(cudaStream_t stream, const char *user)
{
    if (!is_stream(stream))
        return emulation_misuse("%s gets the default stream, or one that does not exist", user);
    if (stream->lane->gpu != current_gpu)
        return emulation_misuse("%s gets a stream of GPU %d while %d is current", user, stream->lane->gpu, current_gpu);
    return stream->capture && stream->capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

static lane *target_of(cudaStream_t stream)
{
    return stream->capture ? stream->captured : stream->lane;
}

bool capture_spoil(void)
{
    if (own_capture)
        own_capture->spoiled = true;
    return own_capture;
}

bool emulation_is_capturing(cudaStream_t stream)
{
    machine_lock();
    const bool capturing = is_stream(stream) && stream->capture;
    machine_unlock();
    return capturing;
}

cudaError_t emulation_enqueue(cudaStream_t stream, const char *name, emulation_work_fn *work, const void *arguments,
                              size_t bytes)
{
    machine_lock();
    cudaError_t error = stream_check(stream, name);
    error = error ? error : machine.gpu[current_gpu].sticky;
    if (!error) {
        void *copy = aligned_alloc(64, bytes / 64 * 64 + 64);
        if (!copy)
            abort();
        if (bytes)
            memcpy(copy, arguments, bytes);
        lane_push(target_of(stream), (item){.name = name, .work = work, .arguments = copy});
    }
    return machine_leave(error);
}

static cudaError_t create_stream(cudaStream_t *out, unsigned flags)
{
    if (flags != cudaStreamNonBlocking)
        return emulation_misuse("a stream that waits for the default stream is not emulated");
    cudaStream_t added = malloc(sizeof *added);
    if (!added)
        return cudaErrorMemoryAllocation;
    *added = (struct CUstream_st){.next = streams, .lane = lane_new(&stream_lanes)};
    *out = streams = added;
    machine.objects++;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags)
{
    RUNTIME_CALL(emulation_call, create_stream(pStream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority)
{
    (void)priority;
    RUNTIME_CALL(emulation_call, create_stream(pStream, flags));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    RUNTIME_CALL(emulation_call, cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    machine_lock();
    if (!is_stream(stream) || stream->capture)
        return machine_leave(emulation_misuse("a stream is destroyed twice, or while it captures"));
    const cudaError_t error = finish(end_of(stream->lane), stream->lane->gpu);
    cudaStream_t *link = &streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    free(stream->frontier);
    free(stream);
    machine.objects--;
    return machine_leave(error);
}

static cudaError_t wait_for_stream(cudaStream_t stream, cudaError_t (*wait)(mark, int))
{
    if (!is_stream(stream))
        return stream_check(stream, "a wait");
    if (!stream->capture)
        return wait(end_of(stream->lane), stream->lane->gpu);
    stream->capture->spoiled = true;
    emulation_misuse("the host waits for a stream that captures");
    return cudaErrorStreamCaptureUnsupported;
}

cudaError_t stream_finish(cudaStream_t stream)
{
    return wait_for_stream(stream, finish);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    RUNTIME_CALL(emulation_blocking_call, stream_finish(stream));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    RUNTIME_CALL(emulation_blocking_call, wait_for_stream(stream, attempt));
}

static cudaError_t create_event(cudaEvent_t *out)
{
    *out = calloc(1, sizeof **out);
    if (!*out)
        return cudaErrorMemoryAllocation;
    (*out)->gpu = current_gpu;
    machine.objects++;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags)
{
    (void)flags;
    RUNTIME_CALL(emulation_call, create_event(event));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    machine_lock();
    machine.objects -= event != NULL;
    const cudaError_t error = event ? cudaSuccess : emulation_misuse("a null event is destroyed");
    free(event);
    return machine_leave(error);
}

static cudaError_t record(cudaEvent_t event, cudaStream_t stream)
{
    const cudaError_t error = stream_check(stream, "cudaEventRecord");
    if (error)
        return error;
    if (event->gpu != current_gpu)
        return emulation_misuse("an event is recorded on another GPU's stream");
    event->mark = end_of(target_of(stream));
    event->capture = stream->capture ? stream->capture->serial : 0;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    RUNTIME_CALL(emulation_call, record(event, stream));
}

/* Waiting for a captured event draws a stream into that capture. Nothing else may cross a capture's border. */
static cudaError_t wait_for_event(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    const cudaError_t error = stream_check(stream, "cudaStreamWaitEvent");
    if (error || flags || !event->mark.lane)
        return error ? error : flags ? emulation_misuse("external events are not emulated") : cudaSuccess;
    if (!stream->capture && own_capture && event->capture == own_capture->serial) {
        stream->capture = own_capture;
        stream->captured = lane_new(&own_capture->lanes);
    }
    if (event->capture != (stream->capture ? stream->capture->serial : 0)) {
        capture_spoil();
        emulation_misuse("a wait crosses the border of a capture");
        return cudaErrorStreamCaptureIsolation;
    }
    if (event->mark.lane == target_of(stream))
        return cudaSuccess;
    lane_push(target_of(stream), (item){.after = event->mark});
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags)
{
    RUNTIME_CALL(emulation_call, wait_for_event(stream, event, flags));
}

static cudaError_t wait_on_host(cudaEvent_t event, cudaError_t (*wait)(mark, int))
{
    return event->capture ? emulation_misuse("the host waits for a captured event") : wait(event->mark, event->gpu);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    RUNTIME_CALL(emulation_blocking_call, wait_on_host(event, finish));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    RUNTIME_CALL(emulation_blocking_call, wait_on_host(event, attempt));
}

static cudaError_t begin_capture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    const cudaError_t error = stream_check(stream, "cudaStreamBeginCapture");
    if (error)
        return error;
    if (stream->capture || own_capture)
        return emulation_misuse("a capture begins within another");
    if (mode != cudaStreamCaptureModeThreadLocal)
        return emulation_misuse("a capture that is not thread-local disturbs other runtimes, or checks nothing");
    dag *added = calloc(1, sizeof *added);
    if (!added)
        return cudaErrorMemoryAllocation;
    *added = (dag){.serial = ++captures, .users = 1};
    stream->captured = added->origin = lane_new(&added->lanes);
    stream->capture = own_capture = added;
    stream->frontier_count = 0;
    stream->frontier_items = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    RUNTIME_CALL(emulation_call, begin_capture(stream, mode));
}

static void mark_joined(mark joined)
{
    lane *on = joined.lane;
    while (on->joined < joined.count) {
        const mark after = on->items[on->joined++].after;
        if (after.lane)
            mark_joined(after);
    }
}

/* Whether the origin waits for all the work of the other streams. */
static bool is_joined(const dag *captured)
{
    mark_joined(end_of(captured->origin));
    for (const lane *at = captured->lanes; at; at = at->next)
        for (int64_t i = at->joined; i < at->count; i++)
            if (at->items[i].work)
                return false;
    return true;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    machine_lock();
    dag *captured = own_capture;
    *pGraph = NULL;
    if (!is_stream(stream) || !captured || stream->capture != captured || stream->captured != captured->origin)
        return machine_leave(emulation_misuse("a capture ends on another stream or thread than it began on"));
    for (cudaStream_t at = streams; at; at = at->next)
        at->capture = at->capture == captured ? NULL : at->capture;
    own_capture = NULL;
    cudaError_t error = emulation_call(__func__);
    if (!error && (captured->spoiled || !is_joined(captured)))
        error = captured->spoiled ? cudaErrorStreamCaptureInvalidated : cudaErrorStreamCaptureUnjoined;
    /* A GPU may take such a graph, and then nothing waits for that work. */
    if (error == cudaErrorStreamCaptureUnjoined)
        emulation_misuse("a capture ends with work that its stream does not wait for");
    if (error)
        graph_drop(captured);
    else
        *pGraph = captured;
    machine.objects += !error;
    return machine_leave(error);
}

static cudaError_t capture_status(cudaStream_t stream, enum cudaStreamCaptureStatus *out)
{
    if (!is_stream(stream))
        return stream_check(stream, "cudaStreamIsCapturing");
    *out = !stream->capture           ? cudaStreamCaptureStatusNone
           : stream->capture->spoiled ? cudaStreamCaptureStatusInvalidated
                                      : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    RUNTIME_CALL(emulation_call, capture_status(stream, pCaptureStatus));
}

static void set_frontier(cudaStream_t stream, const cudaGraphNode_t *nodes, size_t count)
{
    cudaGraphNode_t *copy = calloc(count + 1, sizeof(cudaGraphNode_t));
    if (!copy)
        abort();
    stream->captured = stream->capture->origin = lane_new(&stream->capture->lanes);
    for (size_t i = 0; i < count; i++)
        lane_push(stream->captured, (item){.after = end_of((lane *)(copy[i] = nodes[i]))});
    free(stream->frontier);
    stream->frontier = copy;
    stream->frontier_count = count;
    stream->frontier_items = (int64_t)count;
}

static cudaError_t describe_capture(cudaStream_t stream, enum cudaStreamCaptureStatus *out_status,
                                    unsigned long long *out_id, const cudaGraphNode_t **out_nodes, size_t *out_count)
{
    const cudaError_t error = capture_status(stream, out_status);
    if (error || *out_status != cudaStreamCaptureStatusActive)
        return error;
    if (stream->captured->count > stream->frontier_items)
        set_frontier(stream, &(cudaGraphNode_t){(cudaGraphNode_t)stream->captured}, 1);
    *out_id = (unsigned long long)stream->capture->serial;
    *out_nodes = stream->frontier;
    *out_count = stream->frontier_count;
    return cudaSuccess;
}

cudaError_t emulation_enqueue_aside(cudaStream_t stream, int branches, const char *name, emulation_work_fn *work,
                                    const void *arguments, size_t bytes)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaGraphNode_t *nodes = NULL;
    size_t count = 0;
    machine_lock();
    describe_capture(stream, &status, &(unsigned long long){0}, &nodes, &count);
    cudaGraphNode_t *joined = calloc(count + (size_t)branches, sizeof(cudaGraphNode_t));
    if (!joined)
        abort();
    for (size_t i = 0; i < count; i++)
        joined[i] = nodes[i];
    /* The last branch does the work. */
    for (int branch = 0; nodes && branch < branches; branch++) {
        set_frontier(stream, joined, count);
        joined[count + (size_t)branch] = (cudaGraphNode_t)stream->captured;
    }
    machine_unlock();
    const cudaError_t error = emulation_enqueue(stream, name, work, arguments, bytes);
    machine_lock();
    if (nodes)
        set_frontier(stream, joined, count + (size_t)branches);
    free(joined);
    return machine_leave(error);
}

static cudaError_t update_capture(cudaStream_t stream, const cudaGraphNode_t *nodes, size_t count, unsigned flags)
{
    if (!is_stream(stream) || !stream->capture || stream->captured != stream->capture->origin ||
        flags != cudaStreamSetCaptureDependencies)
        return emulation_misuse("only the stream that began a capture may set its dependencies");
    set_frontier(stream, nodes, count);
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000
#define WITH_EDGES(parameter) parameter,
#else
#define WITH_EDGES(parameter)
#endif

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *graph_out __attribute__((unused)),
                                     const cudaGraphNode_t **dependencies_out,
                                     WITH_EDGES(const cudaGraphEdgeData **edgeData_out __attribute__((unused)))
                                         size_t *numDependencies_out)
{
    RUNTIME_CALL(emulation_call,
                 describe_capture(stream, captureStatus_out, id_out, dependencies_out, numDependencies_out));
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t *dependencies,
                                                WITH_EDGES(const cudaGraphEdgeData *dependencyData
                                                           __attribute__((unused))) size_t numDependencies,
                                                unsigned int flags)
{
    RUNTIME_CALL(emulation_call, update_capture(stream, dependencies, numDependencies, flags));
}

static cudaError_t instantiate(cudaGraphExec_t *out, dag *captured)
{
    const cudaError_t error = emulation_check_no_exchange("cudaGraphInstantiate");
    if (error)
        return error;
    captured->users++;
    machine.objects++;
    *out = (cudaGraphExec_t)captured;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    RUNTIME_CALL(emulation_blocking_call,
                 flags || !graph ? emulation_misuse("no graph, or flags") : instantiate(pGraphExec, graph));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    machine_lock();
    if (!graph)
        return machine_leave(emulation_misuse("a null graph is destroyed"));
    graph_drop(graph);
    machine.objects--;
    return machine_leave(cudaSuccess);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return cudaGraphDestroy((dag *)graphExec);
}

static cudaError_t launch_graph(dag *launched, cudaStream_t stream)
{
    const cudaError_t error = stream_check(stream, "cudaGraphLaunch");
    if (error)
        return error;
    if (stream->capture || launched->origin->gpu != current_gpu)
        return emulation_misuse("a graph is launched into a capture, or on another GPU");
    launched->users++;
    lane_push(stream->lane, (item){.graph = launched});
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    RUNTIME_CALL(emulation_call, launch_graph((dag *)graphExec, stream));
}
