/* Many small allocations that end together. */
#ifndef ONNX_ARENA_H
#define ONNX_ARENA_H

#include <snug/plugin.h>

typedef struct arena {
    snug_host *host;
    struct arena_block *blocks;
    char *free;
    int64_t free_bytes;
} arena;

/* Zeroed memory, or NULL with the failure recorded by the host. */
void *arena_allocate(arena *memory, int64_t bytes);
/* `items`, or a larger copy, with room for one more than `count`. The array must have come from this call. */
void *arena_grow(arena *memory, void *items, int64_t count, int64_t item_bytes);
void arena_release(arena *memory);

#endif
