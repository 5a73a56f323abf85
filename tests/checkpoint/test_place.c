/* Offsets in the arena. */
#include "core/runs.h"

#include "checkpoint/shared/place.h"

#include <stdlib.h>

enum { ALIGNMENT = 64, MOST = 100000 };

static snug_interval blocks[MOST];

static void *allocate(snug_host *host, int64_t bytes)
{
    (void)host;
    return calloc(1, (size_t)bytes + 1);
}

static void release(snug_host *host, void *memory)
{
    (void)host;
    free(memory);
}

static snug_status go_on(snug_host *host)
{
    (void)host;
    return SNUG_OK;
}

static int64_t place(int32_t count)
{
    snug_host host = {.allocate = allocate, .release = release, .poll_cancel = go_on};
    int64_t bytes = 0;
    assert_int_equal(place_intervals(&host, blocks, count), SNUG_OK);
    for (int32_t i = 0; i < count; i++)
        bytes = blocks[i].offset + blocks[i].bytes > bytes ? blocks[i].offset + blocks[i].bytes : bytes;
    return bytes;
}

static int by_first_step(const void *left, const void *right)
{
    return ((const snug_interval *)left)->first - ((const snug_interval *)right)->first;
}

static void check_apart(int32_t count, int64_t arena)
{
    qsort(blocks, (size_t)count, sizeof *blocks, by_first_step);
    for (const snug_interval *a = blocks; a < blocks + count; a++) {
        assert_true(a->offset >= 0 && a->offset % ALIGNMENT == 0 && a->offset + a->bytes <= arena);
        for (const snug_interval *b = a + 1; b < blocks + count && b->first <= a->last; b++)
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
        blocks[i] = (snug_interval){first, first + length, bytes, -1};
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
    static snug_interval first[200];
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
        blocks[0] = (snug_interval){0, 999, arena, 0};
        while (count < 60) {
            snug_interval *old = &blocks[test_random_below(&random, count)], *cut = &blocks[count];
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

static snug_status in_listed_order(snug_host *host, const snug_problem *problem, snug_action **out, int32_t *out_count)
{
    *out = host->allocate(host, problem->task_count * (int64_t)sizeof **out);
    for (*out_count = 0; *out_count < problem->task_count; ++*out_count)
        (*out)[*out_count].index = *out_count;
    return SNUG_OK;
}

/* A strategy that puts the intervals end to end, and then, with a seed, moves one onto or beside another. */
typedef struct stacker {
    uint64_t seed;
    int64_t shift;
    bool overlaps;
} stacker;

static snug_status end_to_end(snug_host *host, snug_interval *all, int32_t count)
{
    stacker *self = host->self;
    for (int32_t i = 0; i < count; i++)
        all[i].offset = i ? all[i - 1].offset + all[i - 1].bytes : self->shift;
    uint64_t random = self->seed;
    snug_interval *moved = &all[count - 1 - test_random_below(&random, count / 3)];
    moved->offset = self->seed ? all[count - 1 - test_random_below(&random, count / 3)].offset : moved->offset;
    for (const snug_interval *other = all; other < all + count; other++)
        self->overlaps |= other != moved && other->bytes && moved->bytes && other->first <= moved->last &&
                          moved->first <= other->last && other->offset < moved->offset + moved->bytes &&
                          moved->offset < other->offset + other->bytes;
    return SNUG_OK;
}

static void open_with(harness *test, stacker *self)
{
    static const snug_checkpoint table = {sizeof table, in_listed_order, end_to_end};
    static const snug_entry entry = {sizeof entry, "checkpoint", "stacker", .table = &table};
    harness_open(test, "{" MLP ", " SYNTHETIC ", 'train': {'batch': 4}, 'checkpoint': '%s'}",
                 self ? "stacker" : "none");
    assert_ok(test, snug_add_entry(test->runtime, &entry, self));
}

static void a_placement_is_refused_just_when_it_is_wrong(void **state)
{
    (void)state;
    harness test;
    open_with(&test, NULL);
    take_steps(&test, 2);
    const double loss = harness_number(&test, "step", -1, "loss");
    harness_close(&test);
    int refused = 0;
    for (uint64_t seed = 0; seed < 100; seed++) {
        stacker self = {.seed = seed};
        open_with(&test, &self);
        const snug_status status = snug_plan(test.runtime);
        assert_fails(&test, status, self.overlaps ? SNUG_FAILED : SNUG_OK,
                     self.overlaps ? "its placement is wrong" : "");
        refused += self.overlaps;
        if (!status) {
            take_steps(&test, 2);
            assert_near(harness_number(&test, "step", -1, "loss"), loss, 0);
        }
        harness_close(&test);
    }
    assert_in_range(refused, 5, 95);
    for (int64_t shift = -64; shift < 64; shift += 68) {
        open_with(&test, &(stacker){.shift = shift});
        assert_fails(&test, snug_plan(test.runtime), SNUG_FAILED, "checkpoint \"stacker\": its placement is wrong");
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_blocks_never_overlap),
        cmocka_unit_test(placement_repeats),
        cmocka_unit_test(a_placement_is_refused_just_when_it_is_wrong),
        cmocka_unit_test(a_full_arena_is_packed_with_little_waste),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
