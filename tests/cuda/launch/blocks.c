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
    unsigned first, threads, thread; /* the cluster's first block and count of threads, and which of those runs */
    unsigned started, finished, at_barrier[MAX_CLUSTER], at_cluster_barrier, ended[MAX_CLUSTER];
    worker *running, *waiting[MAX_THREADS];
    worker_list ready;
    warp warps[MAX_THREADS / LAUNCH_WARP];
} block;

static fiber host;
static worker workers[MAX_THREADS];
static unsigned workers_started;
static worker_list idle;
static _Alignas(SHARED_MARGIN) unsigned char shared[MAX_CLUSTER][SHARED_MARGIN + MAX_SHARED_BYTES + SHARED_MARGIN];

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
    if (block.started == block.threads)
        return NULL;
    if (idle.count > 0)
        return idle.items[--idle.count];
    worker *fresh = &workers[workers_started];
    return fiber_start(&fresh->fiber, work) ? (workers_started++, fresh) : NULL;
}

static void become(unsigned thread)
{
    block.thread = thread;
    threadIdx.x = thread < blockDim.x ? thread : thread - blockDim.x;
    blockIdx.x = block.first + (thread >= blockDim.x);
}

unsigned block_thread(void)
{
    return block.thread;
}

static unsigned own_block(void)
{
    return blockIdx.x - block.first;
}

static void step_aside(void)
{
    worker *self = block.running, *next = next_worker();
    const unsigned thread = block.thread;
    if (!next && block.finished < block.threads)
        launch_trap("threads wait at a barrier or a warp's operation that others never reach");
    block.running = next ? next : self;
    fiber_switch(&self->fiber, next ? &next->fiber : &host);
    become(thread);
}

static unsigned thread_in_turn(unsigned turn, unsigned count)
{
    return block.backwards ? count - 1 - turn : turn;
}

static void work(void)
{
    for (worker *self = block.running;; step_aside()) {
        while (block.started < block.threads && block.ready.count == 0) {
            become(thread_in_turn(block.started++, block.threads));
            self->copy_count = self->closed_groups = 0;
            block.launch->entry(block.launch->kernel, block.launch->job);
            if (self->copy_count > 0)
                launch_trap("it ends before its copies to shared memory");
            block.finished++;
            block.ended[own_block()]++;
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

static void meet(unsigned *arrived, unsigned first, unsigned count)
{
    block.waiting[block.thread] = block.running;
    if (++*arrived < count) {
        step_aside();
        return;
    }
    *arrived = 0;
    release(block.waiting + first, count);
}

void launch_barrier(void)
{
    meet(&block.at_barrier[own_block()], own_block() * blockDim.x, blockDim.x);
}

void launch_cluster_barrier(void)
{
    meet(&block.at_cluster_barrier, 0, block.threads);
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
    warp *own = &block.warps[block.thread / LAUNCH_WARP];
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
    return shared[own_block()] + SHARED_MARGIN;
}

void *launch_in_block(void *memory, unsigned place)
{
    if (place >= block.launch->cluster || block.ended[place] == blockDim.x)
        launch_trap("it reaches into a block that has ended, or that is not of its cluster");
    return shared[place] + ((unsigned char *)memory - shared[own_block()]);
}

void block_check_shared(const void *memory, size_t bytes, size_t alignment)
{
    uintptr_t offset = (uintptr_t)memory - (uintptr_t)(shared[0] + SHARED_MARGIN);
    offset -= block.launch->cluster > 1 && offset >= sizeof *shared ? sizeof *shared : 0;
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
    for (unsigned place = 0; place < block.launch->cluster; place++)
        for (size_t k = 0; k < SHARED_MARGIN; k++)
            both &= shared[place][k] & shared[place][SHARED_MARGIN + shared_bytes + k];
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
    block.first = index;
    block.threads = launch->cluster * launch->threads;
    block.launch = launch;
    block.backwards = backwards;
    block.started = block.finished = 0;
    for (unsigned place = 0; place < launch->cluster; place++) {
        block.ended[place] = 0;
        memset(shared[place], RUBBISH, SHARED_MARGIN + launch->shared_bytes + SHARED_MARGIN);
    }
    if ((block.running = next_worker()))
        fiber_switch(&host, &block.running->fiber);
    const bool settled = hopper_end_block();
    if (block.failed || block.finished < block.threads) {
        abandon_workers();
        return false;
    }
    if (!settled)
        return !emulation_misuse("block %u of a kernel ends before its copies or its products", index);
    return margins_are_whole(launch->shared_bytes) ||
           !emulation_misuse("block %u of a kernel writes outside its shared memory", index);
}
