/* Brings what a product needs next into the cache, in step with its arithmetic. */
#ifndef CPU_DNN_LANES_FETCHES_H
#define CPU_DNN_LANES_FETCHES_H

#include "dnn/blocks.h"
#include "vector/lanes/typed.h"

enum { FETCHES = 4 };

/* Addresses are numbers here, since what is fetched ahead may lie past the end of a tensor. */
INLINE void fetch_ahead(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

INLINE void fetch_now(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 3);
}

/* Walks through memory that is fetched ahead, in bursts of FETCHES addresses that lie `step` apart. */
typedef struct fetch_cursor {
    uintptr_t address, run_end, last;
    uintptr_t step, run_distance, run_bytes;
} fetch_cursor;

/* It must not branch: a wrong guess there drains the pipeline, and costs more than the fetches save. */
INLINE void fetch_burst(fetch_cursor *at)
{
    UNROLLED(i, FETCHES)
    fetch_ahead(at->address + i * at->step);
    at->address += FETCHES * at->step;
    const uintptr_t ended = -(uintptr_t)(at->address >= at->run_end);
    at->address += ended & (at->run_distance - at->run_bytes);
    at->run_end += ended & at->run_distance;
    at->address = at->address < at->last ? at->address : at->last;
}

/* The bursts of a run reach from its first cache line to its last. */
static inline fetch_cursor cursor_at(const fetch_runs *memory)
{
    const int64_t skew = (int64_t)((uintptr_t)memory->data % LINE_BYTES);
    const bool alike = memory->run_distance % LINE_BYTES == 0; /* every run starts at that place in a line */
    const int64_t reach = alike ? (skew + memory->bytes - 1) & -LINE_BYTES : memory->bytes - 1;
    const int64_t count = round_up(ceil_div(reach, LINE_BYTES) + 1, FETCHES);
    const uintptr_t start = (uintptr_t)memory->data - (uintptr_t)(alike ? skew : 0);
    const uintptr_t step = (uintptr_t)snug_max(ceil_div(reach, count - 1), 1);
    const uintptr_t run_bytes = (uintptr_t)count * step, run_distance = (uintptr_t)memory->run_distance;
    const uintptr_t last = start + (uintptr_t)(memory->runs - 1) * run_distance + run_bytes;
    return (fetch_cursor){start, start + run_bytes, last, step, run_distance, run_bytes};
}

/* Gives a cursor that has finished the next memory that is not empty, or else an address to rest on. */
INLINE void renew_cursor(fetch_cursor *at, const block_product *work, int *next)
{
    if (at->address < at->last || *next > UPCOMING)
        return;
    while (*next < UPCOMING && (work->upcoming[*next].runs <= 0 || work->upcoming[*next].bytes <= 0))
        ++*next;
    *at = *next < UPCOMING ? cursor_at(&work->upcoming[*next]) : (fetch_cursor){(uintptr_t)at, .last = (uintptr_t)at};
    ++*next;
}

#endif
