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

static void offloading_weights_that_train_and_a_second_backward_pass_change_no_bit(void **state)
{
    (void)state;
    const char *folder = write_deep_llama(), *job = "adapter=null device=null device=cuda train.clip_norm=0.1";
    const char *const levers[] = {"memory.offload_dir=. memory.budget=30%",
                                  "memory.early_update=true memory.budget=75%"};
    for (int i = 0; i < 4; i++) {
        harness runs[2];
        for (int tight = 0; tight < 2; tight++) {
            open_deep_llama(&runs[tight], folder,
                            json_text("%s train.micro_batch=2 precision=%s %s", job, i / 2 ? "bf16" : "fp32",
                                      tight ? levers[i % 2] : ""));
            assert_near(planned(&runs[tight], "host_tasks"), 0, 0);
            take_steps(&runs[tight], 3);
        }
        assert_true(i % 2 ? planned(&runs[1], "backward_passes") == 2 : planned(&runs[1], "fetched_weight_bytes") > 0);
        assert_same_bits(read_weights(&runs[0]), read_weights(&runs[1]));
        harness_close(&runs[0]);
        harness_close(&runs[1]);
    }
}

static void blocks_give_the_losses_that_the_cpu_does(void **state)
{
    (void)state;
    const char *folder = write_deep_llama();
    for (int bits = 4; bits <= 8; bits += 4) {
        double losses[2];
        for (int on_cuda = 0; on_cuda < 2; on_cuda++) {
            harness test;
            open_deep_llama(
                &test, folder,
                json_text("quantize=q%d_0 %s", bits, on_cuda ? "device=null device=cuda memory.budget=70%" : ""));
            assert_near(planned(&test, "host_tasks"), 0, 0);
            snug_result result = {.size = sizeof result};
            for (int step = 0; step < 2; step++)
                assert_ok(&test, snug_step(test.runtime, NULL, &result));
            losses[on_cuda] = result.loss;
            harness_close(&test);
        }
        assert_near(losses[1], losses[0], 1e-5);
    }
}

static void packed_samples_give_the_losses_that_the_cpu_does(void **state)
{
    (void)state;
    harness on_cpu, on_cuda;
    train_on_completions(&on_cpu, "mistral", "");
    train_on_completions(&on_cuda, "mistral", "device=cuda");
    assert_near(planned(&on_cuda, "host_tasks"), 0, 0);
    for (int step = 0; step < 3; step++)
        assert_near(harness_number(&on_cuda, "step", step, "loss"), harness_number(&on_cpu, "step", step, "loss"),
                    2e-5);
    harness_close(&on_cpu);
    harness_close(&on_cuda);
}

static int32_t append(void *user, int64_t id, const char *text)
{
    (void)text;
    char *ids = user;
    ids[strlen(ids)] = (char)('a' + id);
    return 0;
}

static void generation_gives_the_text_that_the_cpu_does(void **state)
{
    (void)state;
    static const char *const names[] = {"llama", "gemma2", "phi3", "gpt2", "mistral", "gemma3"};
    size_t tokens = 0;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *folder = copy_with_letters(json_text("%s/model", names[i]));
        char texts[2][8] = {""};
        for (int on_cuda = 0; on_cuda < 2; on_cuda++) {
            harness test;
            open_fixture(&test, names[i], json_text("model.path=%s device=%s", folder, on_cuda ? "cuda" : "cpu"));
            const snug_generation request = {sizeof request, "cde", .max_new_tokens = 7, .receive = append,
                                             texts[on_cuda]};
            assert_ok(&test, snug_generate(test.runtime, &request, NULL));
            harness_close(&test);
        }
        assert_string_equal(texts[0], texts[1]);
        tokens += strlen(texts[0]);
    }
    assert_true(tokens > 14); /* some texts end early */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_trains_on_cuda_with_no_node_on_the_host),
        cmocka_unit_test(weights_that_come_from_pinned_memory_change_no_bit),
        cmocka_unit_test(offloading_weights_that_train_and_a_second_backward_pass_change_no_bit),
        cmocka_unit_test(blocks_give_the_losses_that_the_cpu_does),
        cmocka_unit_test(packed_samples_give_the_losses_that_the_cpu_does),
        cmocka_unit_test(generation_gives_the_text_that_the_cpu_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
