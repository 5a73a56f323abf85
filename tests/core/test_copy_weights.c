/* Weights that pass from one runtime to another. */
#include "runs.h"

#define RUN "{%s, " SYNTHETIC ", 'train': {'batch': 4, 'seed': %d}, 'device': {'threads': 1}, 'parallel': %s}"
#define WIDE "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 600, 'width': 601, 'depth': 2, 'num_classes': 3}"
#define LORA "'adapter': {'use': 'lora', 'r': 2}"
#define LLAMA                                                                                              \
    "'model': {'use': 'huggingface', 'path': '" SNUG_SOURCE_DIR "/tests/language/fixtures/llama/model'}, " \
    "'optimizer': {'lr': 0.01}"

static void any_layout_gives_its_bits_to_any_other(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {RESNET, "{}", "{}"},
        {GPT, "{'pipeline': 2}", "{'tensor': 2}"},
        {GPT, "{'tensor': 2}", "{'data': {'size': 2, 'shard_optimizer': true}}"},
        {GPT, "{'data': 2}", "{'pipeline': 2}"},
        {WIDE, "{'tensor': 2}", "{'tensor': 3}"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness from, to;
        harness_open(&from, RUN, cases[i][0], 1, cases[i][1]);
        harness_open(&to, RUN, cases[i][0], 2, cases[i][2]);
        for (int round = 0; round < 2; round++) {
            take_steps(&from, 1);
            assert_ok(&to, snug_copy_weights(to.runtime, from.runtime));
            assert_same_bits(read_weights(&from), read_weights(&to));
            take_steps(&to, 1);
        }
        harness_close(&from);
        harness_close(&to);
    }
}

static void a_copy_allocates_nothing(void **state)
{
    (void)state;
    harness from, to;
    harness_open(&from, RUN, WIDE, 1, "{}");
    harness_open(&to, RUN, WIDE, 2, "{}");
    take_steps(&from, 1);
    assert_true(largest_difference(read_weights(&from), read_weights(&to)) > 0.01);
    const long long before = from.allocations + to.allocations;
    assert_ok(&to, snug_copy_weights(to.runtime, from.runtime));
    assert_int_equal(from.allocations + to.allocations, before);
    assert_same_bits(read_weights(&from), read_weights(&to));
    harness_close(&from);
    harness_close(&to);
}

static void assert_refused(const char *source, const char *destination, const char *words)
{
    harness from, to;
    harness_open(&from, RUN, source, 1, "{}");
    harness_open(&to, RUN, destination, 2, "{}");
    const weights before = read_weights(&to);
    assert_fails(&to, snug_copy_weights(to.runtime, from.runtime), SNUG_BAD_INPUT, words);
    assert_fails(&to, snug_copy_weights(to.runtime, to.runtime), SNUG_BAD_INPUT, "an argument");
    assert_fails(&to, snug_copy_weights(to.runtime, NULL), SNUG_BAD_INPUT, "an argument");
    assert_same_bits(before, read_weights(&to));
    harness_close(&from);
    harness_close(&to);
}

static void another_model_is_refused_and_nothing_changes(void **state)
{
    (void)state;
    assert_refused("'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 16, 'depth': 2, 'num_classes': 4}",
                   MLP, "the models differ");
    assert_refused("'model': 'absent'", MLP, "the source: ");
    assert_refused(LLAMA ", " LORA, LLAMA, "lora_A");
    assert_refused(LLAMA, LLAMA ", 'freeze': '*embed*'", "frozen base");
}

static void a_base_is_shared_or_read_from_its_file(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{LLAMA ", " LORA, LLAMA ", " LORA}, {LLAMA ", 'freeze': '*embed*'", LLAMA}};
    for (int i = 0; i < 2; i++) {
        harness from, to;
        harness_open(&from, RUN, cases[i][0], 1, "{}");
        harness_open(&to, RUN, cases[i][1], 2, "{}");
        take_steps(&from, 2);
        take_steps(&to, 1);
        assert_ok(&to, snug_copy_weights(to.runtime, from.runtime));
        assert_same_bits(read_weights(&from), read_weights(&to));
        harness_close(&from);
        harness_close(&to);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_layout_gives_its_bits_to_any_other),
        cmocka_unit_test(a_copy_allocates_nothing),
        cmocka_unit_test(another_model_is_refused_and_nothing_changes),
        cmocka_unit_test(a_base_is_shared_or_read_from_its_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
