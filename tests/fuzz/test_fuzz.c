/* A short seeded run of each fuzz target, and every input with which libFuzzer ever found a fault. */
#include "targets.h"

#include <stdlib.h>

enum { ROUNDS = 300, MOST_SEEDS = 2048, MOST_GROWTH = 128 };

static struct seed {
    uint8_t *data;
    size_t bytes;
} seeds[MOST_SEEDS];
static int seed_count;

static void keep_seed(const void *data, size_t bytes)
{
    if (seed_count < MOST_SEEDS)
        seeds[seed_count++] = (struct seed){memcpy(test_malloc(bytes), data, bytes), bytes};
}

/* Changes a byte, or else cuts or repeats a run of them. */
static size_t mutate(uint8_t *data, size_t bytes, uint64_t *random)
{
    static const char telling[] = "\0\1\x7F\x80\xFF\"\n,.-019e[]{}";
    const size_t at = (size_t)test_random_below(random, (int64_t)bytes);
    const size_t length = (size_t)test_random_below(random, (int64_t)(bytes - at < 32 ? bytes - at : 32));
    switch (test_random_below(random, 6)) {
    case 0: memmove(data + at, data + at + length, bytes - at - length); return bytes - length;
    case 1: memmove(data + at + length, data + at, bytes - at); return bytes + length;
    case 2: data[at] = (uint8_t)test_random(random); return bytes;
    case 3: data[at] = (uint8_t)telling[test_random_below(random, sizeof telling - 1)]; return bytes;
    default: data[at] ^= (uint8_t)(1U << test_random_below(random, 3)); return bytes;
    }
}

static void mutated_inputs_are_accepted_or_refused_with_a_message(void **state)
{
    const fuzz_target *target = *state;
    uint64_t random = 1;
    int accepted = 0;
    target->seeds(keep_seed);
    for (int round = 0; round < ROUNDS; round++) {
        const struct seed *seed = &seeds[test_random_below(&random, seed_count)];
        mutable_input input = {test_malloc(seed->bytes + MOST_GROWTH), seed->bytes, seed->bytes + MOST_GROWTH};
        memcpy(input.data, seed->data, seed->bytes);
        for (int change = 0; change <= round % 3; change++) {
            if (target->mutate && round % 2)
                target->mutate(&input, &random);
            else
                input.bytes = mutate(input.data, input.bytes, &random);
        }
        accepted += target->run(input.data, input.bytes);
        test_free(input.data);
    }
    while (seed_count)
        test_free(seeds[--seed_count].data);
    /* Otherwise the seeds have gone stale, and the target no longer gets past the parser's door. */
    assert_in_range(accepted, 1, ROUNDS - 1);
}

static const fuzz_target *replayed;

static void replay(const void *data, size_t bytes)
{
    replayed->run(data, bytes);
    seed_count++;
}

static void what_fuzzing_found_stays_mended(void **state)
{
    (void)state;
    for (const fuzz_target *const *target = fuzz_targets; (replayed = *target); target++)
        seed_with_files(replay, json_text(SNUG_SOURCE_DIR "/tests/fuzz/findings/%s-*", replayed->name));
    assert_true(seed_count > 0);
    seed_count = 0;
}

#define TARGET(name)                                                                                     \
    {                                                                                                    \
#name, mutated_inputs_are_accepted_or_refused_with_a_message, NULL, NULL, (void *)&name##_target \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        TARGET(manifest),
        TARGET(onnx),
        TARGET(safetensors),
        TARGET(snapshot),
        TARGET(data_record),
        TARGET(numpy),
        TARGET(idx),
        TARGET(csv),
        TARGET(tokenizer),
        TARGET(template),
        TARGET(examples),
        TARGET(pairs),
        TARGET(model_config),
        TARGET(shard_index),
        TARGET(adapter_config),
        TARGET(gguf_vocabulary),
        TARGET(metrics),
        cmocka_unit_test(what_fuzzing_found_stays_mended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
