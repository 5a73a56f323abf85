#include "initializer.h"

#include <math.h>
#include <snug/random.h>

#define ELEMENTS_PER_TASK 16384

typedef struct initializer_slot {
    uint64_t key; /* 0 in a free slot */
    initializer rule;
} initializer_slot;

/* FNV-1a. It also picks the state's random stream, so two names that share a key would share their values. */
static uint64_t key_of(const char *name)
{
    uint64_t hash = 0xCBF29CE484222325U;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001B3U;
    return hash ? hash : 1;
}

static initializer_slot *slot_of(const initializer_table *table, uint64_t key)
{
    const uint64_t mask = (uint64_t)table->capacity - 1;
    uint64_t index = (key ^ key >> 32) & mask;
    while (table->slots[index].key && table->slots[index].key != key)
        index = (index + 1) & mask;
    return &table->slots[index];
}

static snug_status grow(snug_host *host, initializer_table *table)
{
    initializer_table grown = {.capacity = table->capacity ? 2 * table->capacity : 64, .count = table->count};
    grown.slots = host->allocate(host, grown.capacity * (int64_t)sizeof *grown.slots);
    if (!grown.slots)
        return SNUG_OUT_OF_MEMORY;
    for (int64_t i = 0; table->slots && i < table->capacity; i++)
        if (table->slots[i].key)
            *slot_of(&grown, table->slots[i].key) = table->slots[i];
    if (table->slots)
        host->release(host, table->slots);
    *table = grown;
    return SNUG_OK;
}

snug_status initializer_record(snug_host *host, initializer_table *table, const char *name, initializer rule)
{
    const uint64_t key = key_of(name);
    if (table->slots && slot_of(table, key)->key)
        return SNUG_OK;
    const snug_status status = 2 * table->count < table->capacity ? SNUG_OK : grow(host, table);
    if (status)
        return status;
    *slot_of(table, key) = (initializer_slot){key, rule};
    table->count++;
    return SNUG_OK;
}

typedef struct fill_job {
    const snug_state_chunk *chunk;
    const initializer_slot *slot;
} fill_job;

/* The values of elements 4 * block to 4 * block + 3. */
static void draw_block(const fill_job *job, int64_t block, float out[4])
{
    const uint64_t key = job->slot->key;
    const float scale = (float)job->slot->rule.scale;
    uint32_t words[4];
    snug_random_block(job->chunk->seed, (uint32_t)(key >> 32), (uint32_t)key, (uint64_t)block, words);
    if (job->slot->rule.kind == DISTRIBUTION_UNIFORM) {
        for (int i = 0; i < 4; i++)
            out[i] = scale * (2 * snug_random_uniform(words[i]) - 1);
        return;
    }
    for (int i = 0; i < 4; i += 2) { /* Box and Muller's transform */
        const float radius = scale * sqrtf(-2 * logf(1 - snug_random_uniform(words[i])));
        const float angle = 2 * (float)M_PI * snug_random_uniform(words[i + 1]);
        out[i] = radius * cosf(angle);
        out[i + 1] = radius * sinf(angle);
    }
}

static void fill_part(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const fill_job *job = argument;
    const initializer *rule = &job->slot->rule;
    const int64_t first = job->chunk->first, begin = task * ELEMENTS_PER_TASK;
    const int64_t end = begin + ELEMENTS_PER_TASK < job->chunk->count ? begin + ELEMENTS_PER_TASK : job->chunk->count;
    float *data = job->chunk->data;
    float block[4] = {(float)rule->scale, (float)rule->scale, (float)rule->scale, (float)rule->scale};
    for (int64_t i = begin; i < end; i++) {
        const int64_t element = first + i;
        if (rule->kind != DISTRIBUTION_CONSTANT && (i == begin || (element & 3) == 0))
            draw_block(job, element / 4, block);
        data[i] = element < rule->leading_zeros ? 0 : block[element & 3];
    }
}

snug_status initializer_fill(snug_host *host, const initializer_table *table, const snug_state_chunk *chunk)
{
    fill_job job = {chunk, table->slots ? slot_of(table, key_of(chunk->name)) : NULL};
    if (!job.slot || !job.slot->key)
        return host->fail(host, SNUG_FAILED, "the model has no state named \"%s\"", chunk->name);
    if (chunk->count <= ELEMENTS_PER_TASK)
        fill_part(&job, 0, 0);
    else
        host->parallel_for(host, (chunk->count + ELEMENTS_PER_TASK - 1) / ELEMENTS_PER_TASK, fill_part, &job);
    return SNUG_OK;
}
