/* Hugging Face's families, adapters and fetched weights on the device `cuda`. */
#include "folders.h"

static void each_family_trains_on_cuda_with_no_node_on_the_host(void **state)
{
    (void)state;
    for (const char *const *name = fixtures; *name; name++) {
        harness test;
        expect_fixture_losses(&test, *name, "device=cuda", 5e-6);
        if (planned(&test, "host_tasks") != 0)
            fail_msg("%s leaves nodes on the host", *name);
        harness_close(&test);
    }
}

static void weights_that_come_from_pinned_memory_change_no_bit(void **state)
{
    (void)state;
    const char *folder = write_deep_llama();
    harness runs[2];
    for (int tight = 0; tight < 2; tight++) {
        open_deep_llama(&runs[tight], folder,
                        json_text("device=null device=cuda precision=bf16 %s", tight ? "memory.budget=35%" : ""));
        assert_true((planned(&runs[tight], "fetched_weight_bytes") > 0) == tight);
        assert_near(planned(&runs[tight], "host_tasks"), 0, 0);
        /* The second step is recorded, and the third replayed. */
        take_steps(&runs[tight], 3);
    }
    assert_ok(&runs[1], snug_swap(runs[1].runtime, json_text("{'memory': {'budget': '70%%'}}")));
    take_steps(&runs[0], 1);
    take_steps(&runs[1], 1);
    assert_same_bits(read_weights(&runs[0]), read_weights(&runs[1]));
    harness_close(&runs[0]);
    harness_close(&runs[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_trains_on_cuda_with_no_node_on_the_host),
        cmocka_unit_test(weights_that_come_from_pinned_memory_change_no_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
