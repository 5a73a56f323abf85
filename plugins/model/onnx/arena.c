#include "arena.h"

enum { BLOCK_BYTES = 64 << 10, ALIGNMENT = 8 };

typedef struct arena_block {
    struct arena_block *next;
} arena_block;

static char *add_block(arena *memory, int64_t bytes)
{
    arena_block *block = memory->host->allocate(memory->host, ALIGNMENT + bytes);
    if (!block)
        return NULL;
    block->next = memory->blocks;
    memory->blocks = block;
    return (char *)block + ALIGNMENT;
}

void *arena_allocate(arena *memory, int64_t bytes)
{
    bytes = bytes ? (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT : ALIGNMENT;
    if (bytes > BLOCK_BYTES / 4)
        return add_block(memory, bytes);
    if (bytes > memory->free_bytes) {
        char *fresh = add_block(memory, BLOCK_BYTES);
        if (!fresh)
            return NULL;
        memory->free = fresh;
        memory->free_bytes = BLOCK_BYTES;
    }
    memory->free += bytes;
    memory->free_bytes -= bytes;
    return memory->free - bytes;
}

void *arena_grow(arena *memory, void *items, int64_t count, int64_t item_bytes)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if (count & (count - 1))
        return items;
    void *larger = arena_allocate(memory, (count ? 2 * count : 1) * item_bytes);
    if (larger && count)
        memcpy(larger, items, (size_t)(count * item_bytes));
    return larger;
}

void arena_release(arena *memory)
{
    while (memory->blocks) {
        arena_block *next = memory->blocks->next;
        memory->host->release(memory->host, memory->blocks);
        memory->blocks = next;
    }
    memory->free_bytes = 0;
}
