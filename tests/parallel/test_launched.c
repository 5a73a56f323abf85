/* The command under mpirun. */
#include "layouts.h"

#include "comm/launcher.h"

#include <stdlib.h>
#include <sys/stat.h>

#define TRAIN SNUG_COMMAND " train %s --json"

static const char *gpt_keys(void)
{
    return json_text(GPT ", " SGD
                         ", 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 8, 'steps': 3, 'clip_norm': 1}",
                     gpt_data(17), gpt_data(5));
}

static const char *manifest_for(const char *name, const char *layout)
{
    write_manifest(name, json_text("{%s, 'parallel': %s, 'device': {'threads': 1}, 'comm': {'timeout_s': 120}, "
                                   "'output': {'dir': '%s.run'}}",
                                   gpt_keys(), layout, name));
    return name;
}

static int count_in(const char *text, const char *words)
{
    int count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

static void check_trained(const char *name, outcome run, const trained *alone)
{
    if (run.exit_status != 0)
        fail_msg("%s", run.errors);
    assert_int_equal(count_in(run.out, "\"event\": \"step\""), 3);
    harness test;
    open_layout(&test, ONE_DEVICE, json_text(GPT ", 'weights': '%s.run/weights.safetensors'", name));
    const weights read = read_weights(&test);
    harness_close(&test);
    for (size_t i = 0; i < read.count; i++)
        assert_near(read.values[i], alone->weights.values[i], 2e-5);
    free(read.values);
}

static void processes_train_as_one_device_does_and_only_the_first_prints(void **state)
{
    (void)state;
    const trained alone = train_layout(ONE_DEVICE, gpt_keys());
    const outcome unsaid = finish_snug(start_ranks(3, TRAIN, manifest_for("unsaid.json", "null")));
    check_trained("unsaid.json", unsaid, &alone);
    assert_contains(unsaid.out, "\"ranks\": 3");
    const char *spread = "{'data': {'size': 2, 'shard_optimizer': true}, 'pipeline': 2, 'tensor': 2}";
    check_trained("spread.json", finish_snug(start_ranks(8, TRAIN, manifest_for("spread.json", spread))), &alone);
    const char *sharded = "{'data': {'size': 3, 'shard': 'weights'}}";
    check_trained("sharded.json", finish_snug(start_ranks(3, TRAIN, manifest_for("sharded.json", sharded))), &alone);
    free(alone.weights.values);
}

static void check_refused(outcome run, const char *words)
{
    assert_int_equal(run.exit_status, 2);
    assert_contains(run.errors, words);
    assert_int_equal(count_in(run.out, "\"event\": \"step\""), 0);
}

static void a_layout_that_does_not_match_the_ranks_started_is_refused(void **state)
{
    (void)state;
    check_refused(finish_snug(start_ranks(3, TRAIN, manifest_for("two.json", "{'pipeline': 2}"))),
                  "need 2 ranks, but 3 were started");
}

static void ranks_with_different_manifests_or_models_refuse_to_start(void **state)
{
    (void)state;
    const char *name = manifest_for("same.json", "null");
    check_refused(finish_snug(start_ranks(1, TRAIN " : -n 1 " TRAIN " --set train.seed=1", name, name)),
                  "rank 1 has another manifest than rank 0");
    /* One manifest, in two folders whose files of one name differ. */
    for (int folder = 0; folder < 2; folder++) {
        harness test;
        open_layout(&test, ONE_DEVICE,
                    json_text(MLP ", " SYNTHETIC
                                  ", 'train': {'batch': 2, 'steps': 1, 'seed': %d}, 'output': {'dir': 'host%d'}",
                              folder, folder));
        free(finish_training(&test).weights.values);
        write_manifest(
            json_text("host%d/m.json", folder),
            json_text("{" MLP ", " SYNTHETIC ", 'weights': 'weights.safetensors', 'train': {'batch': 2, 'steps': 1}}"));
    }
    check_refused(finish_snug(start_ranks(1, TRAIN " : -n 1 " TRAIN, "host0/m.json", "host1/m.json")),
                  "rank 1 has other weights than rank 0");
}

static void a_swaps_plugin_that_one_host_lacks_is_checked_by_none_yet(void **state)
{
    (void)state;
    const char *manifest = json_text("{" MLP ", " SYNTHETIC ", 'train': {'batch': 2, 'steps': 1}, "
                                     "'swaps': [{'after_step': 5, 'plugins': ['late.so']}]}");
    assert_int_equal(mkdir(scratch_path("other"), 0777), 0);
    write_manifest("late.json", manifest);
    write_manifest("other/late.json", manifest);
    scratch_write("other/late.so", "half copied", 11);
    const outcome run = finish_snug(start_ranks(1, TRAIN " : -n 1 " TRAIN, "late.json", "other/late.json"));
    assert_int_equal(run.exit_status, 0);
    assert_contains(run.errors, "does not exist yet");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(processes_train_as_one_device_does_and_only_the_first_prints),
        cmocka_unit_test(a_layout_that_does_not_match_the_ranks_started_is_refused),
        cmocka_unit_test(ranks_with_different_manifests_or_models_refuse_to_start),
        cmocka_unit_test(a_swaps_plugin_that_one_host_lacks_is_checked_by_none_yet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
