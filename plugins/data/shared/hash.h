/* Fast hashes, for tables and for seeding. They are the same on every machine. */
#ifndef DATA_HASH_H
#define DATA_HASH_H

#include <stdint.h>
#include <xxhash.h>

/* Output number `counter` of the SplitMix64 generator that starts from `key`. */
static inline uint64_t hash_counter(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

/* FNV-1a, mixed once more so that the low bits are good. For long runs of bytes, see hash_block. */
static inline uint64_t hash_bytes(uint64_t key, const void *bytes, int64_t count)
{
    uint64_t bits = 0xCBF29CE484222325U;
    for (int64_t i = 0; i < count; i++)
        bits = (bits ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
    return hash_counter(bits, key);
}

/* Held-out samples are known by this hash, so it must never change. */
static inline uint64_t hash_block(uint64_t key, const void *bytes, int64_t count)
{
    return XXH3_64bits_withSeed(bytes, (size_t)count, key);
}

#endif
