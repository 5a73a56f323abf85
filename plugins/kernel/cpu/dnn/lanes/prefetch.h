/* Software prefetching of what a GEMM needs next, in step with its arithmetic. */
#ifndef CPU_DNN_LANES_PREFETCH_H
#define CPU_DNN_LANES_PREFETCH_H

#include "dnn/blocks.h"
#include "vector/lanes/typed.h"

enum { PREFETCH_BURST = 4 };

/* Addresses are numbers here, since what is prefetched may lie past the end of a tensor. */
INLINE void prefetch_l2(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

INLINE void prefetch_l1(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3);
}

/* Walks through memory that is prefetched, in bursts of PREFETCH_BURST addresses that lie `step` apart. */
typedef struct prefetch_cursor {
    uintptr_t address, run_end, last;
    uintptr_t step, run_distance, run_bytes;
} prefetch_cursor;

/* It must not branch: a wrong guess there drains the pipeline, and costs more than the prefetches save. */
INLINE void prefetch_burst(prefetch_cursor *at)
{
    UNROLLED (i, PREFETCH_BURST)
        prefetch_l2(at->address + i * at->step);
    at->address += PREFETCH_BURST * at->step;
    const uintptr_t ended = -(uintptr_t)(at->address >= at->run_end);
    at->address += ended & (at->run_distance - at->run_bytes);
    at->run_end += ended & at->run_distance;
    at->address = at->address < at->last ? at->address : at->last;
}

/* The bursts of a run reach from its first cache line to its last. */
static inline prefetch_cursor cursor_at(const prefetch_runs *memory)
{
    const int64_t skew = (int64_t)((uintptr_t)memory->data % LINE_BYTES);
    const bool alike = memory->run_distance % LINE_BYTES == 0; /* every run starts at that place in a line */
    const int64_t reach = alike ? (skew + memory->bytes - 1) & -LINE_BYTES : memory->bytes - 1;
    const int64_t count = round_up(ceil_div(reach, LINE_BYTES) + 1, PREFETCH_BURST);
    const uintptr_t start = (uintptr_t)memory->data - (uintptr_t)(alike ? skew : 0);
    const uintptr_t step = (uintptr_t)snug_max(ceil_div(reach, count - 1), 1);
    const uintptr_t run_bytes = (uintptr_t)count * step, run_distance = (uintptr_t)memory->run_distance;
    const uintptr_t last = start + (uintptr_t)(memory->runs - 1) * run_distance + run_bytes;
    return (prefetch_cursor){start, start + run_bytes, last, step, run_distance, run_bytes};
}

/* Gives a cursor that has finished the next memory that is not empty, or else an address to rest on. */
INLINE void renew_cursor(prefetch_cursor *at, const block_gemm *work, int *next)
{
    if (at->address < at->last || *next > MAX_PREFETCHES)
        return;
    while (*next < MAX_PREFETCHES && (work->prefetches[*next].runs <= 0 || work->prefetches[*next].bytes <= 0))
        ++*next;
    *at = *next < MAX_PREFETCHES ? cursor_at(&work->prefetches[*next])
                                 : (prefetch_cursor){(uintptr_t)at, .last = (uintptr_t)at};
    ++*next;
}

#endif
