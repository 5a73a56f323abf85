#include "blocks.h"

#include "fibers.h"

/* Writes up to SHARED_MARGIN past either end of shared memory are noticed, and reads there give NaN. */
enum { RUBBISH = 0xFF, SHARED_MARGIN = 1024, COPY_BYTES = 16, MAX_COPIES = 256 };

typedef struct pending_copy {
    void *to;
    const void *from;
    int group;
} pending_copy;

/* A fiber, which runs one thread after another. */
typedef struct worker {
    fiber fiber;
    struct worker *next_asleep;
    int copy_count, closed_groups;
    pending_copy copies[MAX_COPIES];
} worker;

typedef struct worker_list {
    unsigned count;
    worker *items[MAX_THREADS];
} worker_list;

typedef struct warp {
    unsigned arrived;
    launch_warp_fn *operation;
    void *operands[LAUNCH_WARP];
    worker *waiting[LAUNCH_WARP];
} warp;

uint3 threadIdx, blockIdx, blockDim, gridDim;

static struct {
    const queued_launch *launch;
    bool backwards, failed;
    unsigned started, finished, at_barrier;
    worker *running, *waiting[MAX_THREADS];
    worker_list ready;
    warp warps[MAX_THREADS / LAUNCH_WARP];
} block;

static fiber host;
static worker workers[MAX_THREADS];
static unsigned workers_started;
static worker_list idle;
static _Alignas(SHARED_MARGIN) unsigned char shared[SHARED_MARGIN + MAX_SHARED_BYTES + SHARED_MARGIN];

void launch_trap(const char *why)
{
    emulation_misuse("block %u, thread %u of a kernel: %s", blockIdx.x, threadIdx.x, why);
    block.failed = true;
    for (;;)
        fiber_switch(&block.running->fiber, &host);
}

static void work(void);

/* One that can go on, else one for the next thread, else NULL. */
static worker *next_worker(void)
{
    if (block.ready.count > 0)
        return block.ready.items[--block.ready.count];
    if (block.started == blockDim.x)
        return NULL;
    if (idle.count > 0)
        return idle.items[--idle.count];
    worker *fresh = &workers[workers_started];
    return fiber_start(&fresh->fiber, work) ? (workers_started++, fresh) : NULL;
}

static void step_aside(void)
{
    worker *self = block.running, *next = next_worker();
    const unsigned thread = threadIdx.x;
    if (!next && block.finished < blockDim.x)
        launch_trap("threads wait at a barrier or a warp's operation that others never reach");
    block.running = next ? next : self;
    fiber_switch(&self->fiber, next ? &next->fiber : &host);
    threadIdx.x = thread;
}

static unsigned thread_in_turn(unsigned turn, unsigned count)
{
    return block.backwards ? count - 1 - turn : turn;
}

static void work(void)
{
    for (worker *self = block.running;; step_aside()) {
        while (block.started < blockDim.x && block.ready.count == 0) {
            threadIdx.x = thread_in_turn(block.started++, blockDim.x);
            self->copy_count = self->closed_groups = 0;
            block.launch->entry(block.launch->kernel, block.launch->job);
            if (self->copy_count > 0)
                launch_trap("it ends before its copies to shared memory");
            block.finished++;
        }
        idle.items[idle.count++] = self;
    }
}

/* The last to arrive lets all go on, in their turns. */
static void release(worker *const *waiting, unsigned count)
{
    for (unsigned turn = count; turn-- > 0;)
        block.ready.items[block.ready.count++] = waiting[thread_in_turn(turn, count)];
    if (block.ready.items[block.ready.count - 1] == block.running)
        block.ready.count--;
    else
        step_aside();
}

void launch_barrier(void)
{
    block.waiting[threadIdx.x] = block.running;
    if (++block.at_barrier < blockDim.x) {
        step_aside();
        return;
    }
    block.at_barrier = 0;
    release(block.waiting, blockDim.x);
}

void block_sleep(waiters *list)
{
    block.running->next_asleep = list->first;
    list->first = block.running;
    step_aside();
}

void block_wake(waiters *list)
{
    for (; list->first; list->first = list->first->next_asleep)
        block.ready.items[block.ready.count++] = list->first;
}

void launch_with_warp(launch_warp_fn *operation, void *operand)
{
    warp *own = &block.warps[threadIdx.x / LAUNCH_WARP];
    if (own->arrived > 0 && own->operation != operation)
        launch_trap("the lanes of its warp are at different operations");
    own->operation = operation;
    own->operands[threadIdx.x % LAUNCH_WARP] = operand;
    own->waiting[threadIdx.x % LAUNCH_WARP] = block.running;
    if (++own->arrived < LAUNCH_WARP) {
        step_aside();
        return;
    }
    own->arrived = 0;
    operation(own->operands);
    release(own->waiting, LAUNCH_WARP);
}

void *launch_shared_memory(void)
{
    return shared + SHARED_MARGIN;
}

void block_check_shared(const void *memory, size_t bytes, size_t alignment)
{
    const uintptr_t offset = (uintptr_t)memory - (uintptr_t)launch_shared_memory();
    if (offset % alignment || offset >= block.launch->shared_bytes || offset + bytes > block.launch->shared_bytes)
        launch_trap("an address is not that of aligned bytes of shared memory");
}

void launch_check_shared(const void *memory)
{
    block_check_shared(memory, COPY_BYTES, COPY_BYTES);
}

void launch_start_copy(void *to, const void *from)
{
    worker *self = block.running;
    launch_check_shared(to);
    if ((uintptr_t)from % COPY_BYTES)
        launch_trap("the source of a copy is not aligned");
    if (self->copy_count == MAX_COPIES)
        launch_trap("it has more copies under way than the emulation holds");
    memset(to, RUBBISH, COPY_BYTES);
    self->copies[self->copy_count++] = (pending_copy){to, from, self->closed_groups};
}

void launch_close_copies(void)
{
    block.running->closed_groups++;
}

void launch_finish_copies(int groups_left)
{
    worker *self = block.running;
    int done = 0;
    for (; done < self->copy_count && self->copies[done].group < self->closed_groups - groups_left; done++)
        memcpy(self->copies[done].to, self->copies[done].from, COPY_BYTES);
    self->copy_count -= done;
    memmove(self->copies, self->copies + done, (size_t)self->copy_count * sizeof *self->copies);
}

static bool margins_are_whole(size_t shared_bytes)
{
    unsigned char both = RUBBISH;
    for (size_t k = 0; k < SHARED_MARGIN; k++)
        both &= shared[k] & shared[SHARED_MARGIN + shared_bytes + k];
    return both == RUBBISH;
}

/* Threads were left in the middle of their kernel. Their stacks are given up, as a sanitizer may have marked them. */
static void abandon_workers(void)
{
    memset(&block, 0, sizeof block);
    for (; workers_started > 0; workers_started--)
        workers[workers_started - 1].fiber.stack = NULL;
    idle.count = 0;
}

bool run_block(const queued_launch *launch, unsigned index, bool backwards)
{
    gridDim = (uint3){launch->blocks, 1, 1};
    blockDim = (uint3){launch->threads, 1, 1};
    blockIdx.x = index;
    block.launch = launch;
    block.backwards = backwards;
    block.started = block.finished = 0;
    memset(shared, RUBBISH, SHARED_MARGIN + launch->shared_bytes + SHARED_MARGIN);
    if ((block.running = next_worker()))
        fiber_switch(&host, &block.running->fiber);
    const bool settled = hopper_end_block();
    if (block.failed || block.finished < launch->threads) {
        abandon_workers();
        return false;
    }
    if (!settled)
        return !emulation_misuse("block %u of a kernel ends before its copies or its products", index);
    return margins_are_whole(launch->shared_bytes) ||
           !emulation_misuse("block %u of a kernel writes outside its shared memory", index);
}
