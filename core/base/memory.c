#include "base/memory.h"

#include <sys/mman.h>

/* Blocks from this size up are mapped, so that releasing one returns it to the system, and so that its pages
 * cost nothing until they are touched. */
enum { MAPPED_BYTES = 64 << 10, LARGEST_CHUNK = 1 << 20 };

/* The sanitizer can only guard what it sees allocated. */
#ifdef __SANITIZE_ADDRESS__
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif

static bool is_mapped(const context *context, int64_t bytes)
{
    return !context->config.allocate && !SANITIZED && bytes >= MAPPED_BYTES;
}

void *heap_try(context *context, int64_t bytes)
{
    if (bytes < 0 || bytes > INT64_C(1) << 60)
        return NULL;
    bytes = MAX(bytes, 1);
    void *memory = NULL;
    if (is_mapped(context, bytes)) {
        memory = mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory != MAP_FAILED && bytes > 2 * LARGEST_CHUNK)
            madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
        return memory == MAP_FAILED ? NULL : memory;
    }
    if (context->config.allocate)
        memory = context->config.allocate(context->config.user, bytes);
    else if (posix_memalign(&memory, HOST_ALIGNMENT, (size_t)bytes))
        return NULL;
    return memory ? memset(memory, 0, (size_t)bytes) : NULL;
}

void *heap_allocate(context *context, int64_t bytes)
{
    void *memory = heap_try(context, bytes);
    if (!memory)
        context_record(context, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
    return memory;
}

void heap_release(context *context, void *memory, int64_t bytes)
{
    if (!memory)
        return;
    bytes = MAX(bytes, 1);
    if (is_mapped(context, bytes))
        munmap(memory, (size_t)bytes);
    else if (context->config.release)
        context->config.release(context->config.user, memory, bytes);
    else
        free(memory);
}

typedef struct pool_chunk {
    struct pool_chunk *next;
    int64_t bytes;
} pool_chunk;

static char *add_chunk(pool *pool, int64_t bytes)
{
    pool_chunk *chunk = heap_allocate(pool->context, bytes + (int64_t)sizeof *chunk);
    if (!chunk)
        return NULL;
    *chunk = (pool_chunk){pool->chunks, bytes + (int64_t)sizeof *chunk};
    pool->chunks = chunk;
    pool->total += chunk->bytes;
    pool->context->pool_bytes += chunk->bytes;
    return (char *)(chunk + 1);
}

void *pool_allocate(pool *pool, int64_t bytes)
{
    const int64_t chunk_bytes = MIN(MAX(pool->total, 2048), LARGEST_CHUNK);
    if (SANITIZED || bytes < 0 || bytes > chunk_bytes / 4)
        return add_chunk(pool, bytes < 0 || bytes > INT64_MAX / 2 ? INT64_MAX / 2 : bytes);
    bytes = align_up(MAX(bytes, 1), _Alignof(max_align_t));
    if (bytes > pool->room) {
        char *chunk = add_chunk(pool, chunk_bytes);
        if (!chunk)
            return NULL;
        pool->next = chunk;
        pool->room = chunk_bytes;
    }
    pool->next += bytes;
    pool->room -= bytes;
    return pool->next - bytes;
}

void *pool_copy(pool *pool, const void *data, int64_t bytes)
{
    void *copy = pool_allocate(pool, bytes);
    return copy && bytes ? memcpy(copy, data, (size_t)bytes) : copy;
}

char *pool_string(pool *pool, const char *text)
{
    return pool_copy(pool, text, (int64_t)strlen(text) + 1);
}

char *pool_format(pool *pool, const char *format, ...)
{
    int length;
    WITH_ARGUMENTS(length = vsnprintf(NULL, 0, format, arguments));
    char *text = pool_allocate(pool, (int64_t)length + 1);
    if (text)
        WITH_ARGUMENTS(vsnprintf(text, (size_t)length + 1, format, arguments));
    return text;
}

void *pool_create_owner(context *context, size_t bytes)
{
    pool own = {.context = context};
    void *owner = pool_allocate(&own, (int64_t)bytes);
    return owner ? memcpy(owner, &own, sizeof own) : NULL;
}

void pool_release(pool *pool)
{
    context *context = pool->context;
    pool_chunk *chunk = pool->chunks;
    context->pool_bytes -= pool->total;
    *pool = (struct pool){.context = context};
    while (chunk) {
        pool_chunk *next = chunk->next;
        heap_release(context, chunk, chunk->bytes);
        chunk = next;
    }
}

void *pool_grow(pool *pool, void *items, int32_t count, int32_t *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    const int32_t larger = MAX(2 * count, 2);
    void *grown = pool_allocate(pool, larger * (int64_t)item_bytes);
    if (!grown)
        return items;
    *capacity = larger;
    return count ? memcpy(grown, items, (size_t)count * item_bytes) : grown;
}

typedef struct name_slot {
    const void *name;
    size_t bytes;
    void *item;
} name_slot;

static name_slot *find_slot(const name_map *map, const void *name, size_t bytes)
{
    for (uint64_t hash = XXH3_64bits(name, bytes);; hash++) {
        name_slot *slot = &map->slots[hash & (uint64_t)(map->capacity - 1)];
        if (!slot->name || (slot->bytes == bytes && memcmp(slot->name, name, bytes) == 0))
            return slot;
    }
}

static snug_status put_slot(pool *pool, name_map *map, name_slot added)
{
    if (4 * map->count >= 3 * map->capacity) {
        name_map grown = {.count = map->count, .capacity = MAX(2 * map->capacity, 16)};
        NEED(grown.slots = POOL_ARRAY(pool, name_slot, grown.capacity));
        for (int32_t i = 0; i < map->capacity; i++)
            if (map->slots[i].name)
                *find_slot(&grown, map->slots[i].name, map->slots[i].bytes) = map->slots[i];
        *map = grown;
    }
    name_slot *slot = find_slot(map, added.name, added.bytes);
    map->count += !slot->name;
    *slot = added;
    return SNUG_OK;
}

void *map_get(const name_map *map, const char *name)
{
    return map->count ? find_slot(map, name, strlen(name))->item : NULL;
}

snug_status map_put(pool *pool, name_map *map, const char *name, void *item)
{
    return put_slot(pool, map, (name_slot){name, strlen(name), item});
}

void *map_intern(pool *pool, name_map *map, const void *data, size_t bytes)
{
    void *known = map->count ? find_slot(map, data, bytes)->item : NULL;
    void *copy = known ? known : pool_copy(pool, data, (int64_t)bytes);
    return known || (copy && !put_slot(pool, map, (name_slot){copy, bytes, copy})) ? copy : NULL;
}

void copy_sized(void *to, size_t to_bytes, const void *from)
{
    memcpy(memset(to, 0, to_bytes), from, MIN(to_bytes, *(const uint32_t *)from));
    *(uint32_t *)to = (uint32_t)to_bytes;
}

void fill_sized(void *to, const void *from, size_t from_bytes)
{
    const uint32_t to_bytes = *(uint32_t *)to;
    *(uint32_t *)memcpy(to, from, MIN(to_bytes, from_bytes)) = to_bytes;
}
