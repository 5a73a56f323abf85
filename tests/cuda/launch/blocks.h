/* Runs the threads of one block. Emulated work runs one piece at a time, so there is only ever one. */
#ifndef LAUNCH_BLOCKS_H
#define LAUNCH_BLOCKS_H

#include "launch.h"

enum { MAX_THREADS = 1024, MAX_SHARED_BYTES = 228 << 10, MAX_JOB_BYTES = 8192 /* with a recipe */ };

typedef struct queued_launch {
    launch_entry_fn *entry;
    launch_kernel_fn *kernel;
    unsigned blocks, threads;
    size_t shared_bytes;
    _Alignas(64) char job[MAX_JOB_BYTES];
} queued_launch;

/* Returns false after a misuse. */
bool run_block(const queued_launch *launch, unsigned index, bool backwards);

/* For what else makes threads wait. */
typedef struct waiters {
    struct worker *first;
} waiters;

/* Steps aside until the list is woken. */
void block_sleep(waiters *list);
void block_wake(waiters *list);
/* Traps unless the bytes lie in the block's shared memory. */
void block_check_shared(const void *memory, size_t bytes, size_t alignment);
/* In hopper.c. Forgets the block's barriers, and returns whether nothing of the block was still under way. */
bool hopper_end_block(void);

#endif
