/* Host memory. Most of the core allocates from pools, which are freed whole, so that error paths free nothing. */
#pragma once

#include "base/context.h"

#include <xxhash.h>

enum { HOST_ALIGNMENT = 64 };

static inline int64_t align_up(int64_t bytes, int64_t alignment)
{
    return (bytes + alignment - 1) / alignment * alignment;
}

/* Of two limits, where 0 stands for none. */
static inline int64_t least_limit(int64_t a, int64_t b)
{
    return MIN(a > 0 ? a : INT64_MAX, b > 0 ? b : INT64_MAX);
}

/* Zeroed and aligned. The first records no error, so any thread may call it. */
void *heap_try(context *context, int64_t bytes);
void *heap_allocate(context *context, int64_t bytes);
void heap_release(context *context, void *memory, int64_t bytes);

typedef struct pool {
    context *context;
    struct pool_chunk *chunks;
    char *next;
    int64_t room, total;
} pool;

/* Zeroed, and never NULL for 0 bytes. These record their failure. */
void *pool_allocate(pool *pool, int64_t bytes);
void *pool_copy(pool *pool, const void *data, int64_t bytes);
char *pool_string(pool *pool, const char *text);
char *pool_format(pool *pool, const char *format, ...) SNUG_PRINTF(2);
/* A zeroed struct that starts with the pool that it lies in. Releasing that pool ends it. */
void *pool_create_owner(context *context, size_t bytes);
void pool_release(pool *pool);

#define POOL_ARRAY(pool, type, count) ((type *)pool_allocate(pool, (int64_t)sizeof(type) * (count)))
#define POOL_NEW(pool, type) POOL_ARRAY(pool, type, 1)
/* Calls `release` on the address of the variable that follows, when its scope ends. */
#define ON_EXIT(release) __attribute__((cleanup(release)))
#define SCRATCH(name, owner) ON_EXIT(pool_release) struct pool name = {.context = (owner)}

#define LIST(type)               \
    struct {                     \
        type *items;             \
        int32_t count, capacity; \
    }

#define LAST(list) ((list).items[(list).count - 1])

/* Over the items that the list has at the start. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH(item, list)                                                                            \
    for (__typeof__(*(list).items) item, *item##_next = (list).items,                                   \
                                         *item##_end = item##_next ? item##_next + (list).count : NULL; \
         item##_next != item##_end && (item = *item##_next++, true);)
/* NOLINTEND(bugprone-macro-parentheses) */

#define KEEP_IF(item, list, condition)       \
    do {                                     \
        int32_t kept = 0;                    \
        FOR_EACH (item, list)                \
            if (condition)                   \
                (list).items[kept++] = item; \
        (list).count = kept;                 \
    } while (0)

void *pool_grow(pool *pool, void *items, int32_t count, int32_t *capacity, size_t item_bytes);

/* Gives a status. */
#define LIST_PUSH(pool, list, ...)                                                                        \
    ((list).items = pool_grow(pool, (list).items, (list).count, &(list).capacity, sizeof(*(list).items)), \
     (list).count < (list).capacity ? ((list).items[(list).count++] = (__VA_ARGS__), SNUG_OK) : SNUG_OUT_OF_MEMORY)

/* From names, or other bytes, to pointers. It keeps the names that it is given, not copies. */
typedef struct name_map {
    struct name_slot *slots;
    int32_t count, capacity;
} name_map;

void *map_get(const name_map *map, const char *name);
snug_status map_put(pool *pool, name_map *map, const char *name, void *item);

/* A copy in the pool, which is shared by all who ask this map for the same bytes. */
void *map_intern(pool *pool, name_map *map, const void *data, size_t bytes);

/* Copies a struct that starts with its size into one that has, and states, today's. Missing fields are zero. */
void copy_sized(void *to, size_t to_bytes, const void *from);
/* The other way: fills as much of a caller's struct as both sides know, and keeps its size. */
void fill_sized(void *to, const void *from, size_t from_bytes);
