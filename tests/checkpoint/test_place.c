/* Offsets in the arena. */
#include "support/harness.h"

#include "schedule/place.h"

#include <stdlib.h>

enum { ALIGNMENT = 64, MOST = 100000 };

static interval blocks[MOST];

static int64_t place(int32_t count)
{
    static context quiet;
    int64_t bytes = -1;
    assert_int_equal(place_intervals(&quiet, blocks, count, &bytes), SNUG_OK);
    return bytes;
}

static int by_first_step(const void *left, const void *right)
{
    return ((const interval *)left)->first - ((const interval *)right)->first;
}

static void check_apart(int32_t count, int64_t arena)
{
    qsort(blocks, (size_t)count, sizeof *blocks, by_first_step);
    for (const interval *a = blocks; a < blocks + count; a++) {
        assert_true(a->offset >= 0 && a->offset % ALIGNMENT == 0 && a->offset + a->bytes <= arena);
        for (const interval *b = a + 1; b < blocks + count && b->first <= a->last; b++)
            if (a->bytes && b->bytes && a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes)
                fail_msg("two blocks share byte %lld at step %d", (long long)b->offset, b->first);
    }
}

static int32_t draw_blocks(uint64_t seed, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        const int32_t first = (int32_t)test_random_below(&seed, count);
        const int32_t length = (int32_t)test_random_below(&seed, 1 << test_random_below(&seed, 8));
        const int64_t bytes = test_random_below(&seed, 1 << test_random_below(&seed, 14)) * ALIGNMENT;
        blocks[i] = (interval){first, first + length, bytes, -1};
    }
    return count;
}

static void live_blocks_never_overlap(void **state)
{
    (void)state;
    for (int32_t count = 0; count < 150; count++)
        check_apart(count, place(draw_blocks((uint64_t)count, count)));
    check_apart(MOST, place(draw_blocks(1, MOST)));
}

static void placement_repeats(void **state)
{
    (void)state;
    static interval first[200];
    place(draw_blocks(7, 200));
    memcpy(first, blocks, sizeof first);
    place(draw_blocks(7, 200));
    assert_memory_equal(first, blocks, sizeof first);
}

/* Cuts a full arena into pieces, again and again, so that a packing with no waste is known to exist. */
static void a_full_arena_is_packed_with_little_waste(void **state)
{
    (void)state;
    const int64_t arena = 1 << 24;
    double waste = 0;
    for (uint64_t trial = 0; trial < 20; trial++) {
        uint64_t random = trial;
        int32_t count = 1;
        blocks[0] = (interval){0, 999, arena, 0};
        while (count < 60) {
            interval *old = &blocks[test_random_below(&random, count)], *cut = &blocks[count];
            *cut = *old;
            if (test_random_below(&random, 2) && old->last > old->first) {
                old->last = old->first + (int32_t)test_random_below(&random, old->last - old->first);
                cut->first = old->last + 1;
            } else {
                old->bytes = cut->bytes = old->bytes / 2 / ALIGNMENT * ALIGNMENT;
            }
            count++;
        }
        const int64_t bytes = place(count);
        check_apart(count, bytes);
        waste += ((double)bytes / (double)arena - 1) / 20;
    }
    assert_true(waste < 0.02);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_blocks_never_overlap),
        cmocka_unit_test(placement_repeats),
        cmocka_unit_test(a_full_arena_is_packed_with_little_waste),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
