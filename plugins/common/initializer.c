#include "common/initializer.h"
#include "util.h"

#include <math.h>
#include <snug/half.h>

#define BLOCK 128 /* elements that are drawn together */
#define ELEMENTS_PER_TASK 65536
#define ONE_BITS 0x3F800000U
#define ROOT_HALF_BITS 0x3F3504F3U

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
    if (2 * table->count >= table->capacity)
        TRY(grow(host, table));
    *slot_of(table, key) = (initializer_slot){key, rule};
    table->count++;
    return SNUG_OK;
}

typedef struct fill_job {
    const snug_state_chunk *chunk;
    const initializer_slot *slot;
} fill_job;

/* Output `index` of SplitMix64 (Steele et al. 2014), which is several times as fast as scalar Philox. */
static uint64_t random_bits(uint64_t state, uint64_t index)
{
    uint64_t bits = state + (index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

/* In [-1, 1), from the top 24 bits. */
static float centered(uint32_t word)
{
    return (float)(int32_t)(word >> 8) / 8388608.0F - 1;
}

/* For x in (0, 1]. Series stand in for libm here and below: they vectorise, and give the same bits everywhere. */
static float logarithm(float x)
{
    const uint32_t bits = snug_float_bits(x) - ROOT_HALF_BITS + ONE_BITS;
    const float mantissa = snug_float_from_bits((bits & 0x7FFFFFU) + ROOT_HALF_BITS);
    const float t = (mantissa - 1) / (mantissa + 1), s = t * t;
    return (float)((int32_t)(bits >> 23) - 127) * (float)M_LN2 +
           t * (2 + s * (2.0F / 3 + s * (2.0F / 5 + s * (2.0F / 7))));
}

/* Box and Muller's transform, on half a circle that one more bit mirrors. */
static void draw_normal(const uint32_t *restrict words, float scale, float *restrict out)
{
    for (int i = 0; i < BLOCK / 2; i++) {
        const float radius = scale * sqrtf(-2 * logarithm(0.5F - 0.5F * centered(words[i])));
        const float angle = (float)M_PI_2 * centered(words[BLOCK / 2 + i]), s = angle * angle;
        const float sine = angle * (1 + s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s * (1.0F / 362880)))));
        const float cosine =
            1 + s * (-0.5F + s * (1.0F / 24 + s * (-1.0F / 720 + s * (1.0F / 40320 + s * (-1.0F / 3628800)))));
        out[i] = radius * sine;
        out[BLOCK / 2 + i] = snug_float_from_bits(snug_float_bits(radius * cosine) ^ words[i] << 31);
    }
}

static void draw_block(const fill_job *job, int64_t block, float out[BLOCK])
{
    const initializer *rule = &job->slot->rule;
    const float scale = (float)rule->scale;
    const uint64_t stream = random_bits(job->slot->key, job->chunk->seed);
    uint32_t words[BLOCK];
    for (int i = 0; i < BLOCK / 2; i++) {
        const uint64_t bits = random_bits(stream, (uint64_t)(block * (BLOCK / 2) + i));
        words[i] = (uint32_t)bits;
        words[BLOCK / 2 + i] = (uint32_t)(bits >> 32);
    }
    if (rule->kind == DISTRIBUTION_NORMAL)
        draw_normal(words, scale, out);
    else
        for (int i = 0; i < BLOCK; i++)
            out[i] = rule->kind == DISTRIBUTION_UNIFORM ? scale * centered(words[i]) : scale;
    for (int64_t i = 0; i < BLOCK && block * BLOCK + i < rule->leading_zeros; i++)
        out[i] = 0;
}

static void fill_part(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const fill_job *job = argument;
    const int64_t end = snug_min((task + 1) * ELEMENTS_PER_TASK, job->chunk->count);
    for (int64_t done = task * ELEMENTS_PER_TASK; done < end;) {
        const int64_t element = job->chunk->first + done, count = snug_min(BLOCK - element % BLOCK, end - done);
        float block[BLOCK];
        draw_block(job, element / BLOCK, block);
        memcpy((float *)job->chunk->data + done, block + element % BLOCK, (size_t)count * sizeof *block);
        done += count;
    }
}

snug_status initializer_fill(snug_host *host, const initializer_table *table, const snug_state_chunk *chunk)
{
    fill_job job = {chunk, table->slots ? slot_of(table, key_of(chunk->name)) : NULL};
    if (!job.slot || !job.slot->key)
        return host->fail(host, SNUG_FAILED, "it declared no state named \"%s\"", chunk->name);
    if (chunk->count <= ELEMENTS_PER_TASK)
        fill_part(&job, 0, 0);
    else
        host->parallel_for(host, (chunk->count + ELEMENTS_PER_TASK - 1) / ELEMENTS_PER_TASK, fill_part, &job);
    return SNUG_OK;
}
