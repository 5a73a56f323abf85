/* What a run of days relies on: signals, kills, and a budget that the kernel agrees with. */
#include "process.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUN "train long.json --json --resume --set output.dir="

static int write_long_manifest(void **state)
{
    (void)state;
    write_manifest("long.json", "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 32, 'width': 64, 'depth': 2}, "
                                "'data': {'train': 'synthetic'}, "
                                "'train': {'batch': 4, 'steps': 1000000}, 'device': {'threads': 1}, 'output': "
                                "{'snapshot_every': 1, 'keep_snapshots': 1}}");
    return 0;
}

static long last_step(const char *events, const char *event)
{
    const char *start = json_text("{'event': '%s', 'step': ", event);
    long step = 0;
    for (const char *at = events; (at = strstr(at, start)); at++)
        step = strtol(at + strlen(start), NULL, 10);
    return step;
}

/* Resumes the run in `folder` up to a step, and compares its weights with those of a run that nothing disturbed. */
static void check_against_an_unbroken_run(const char *folder, long steps)
{
    char *files[2];
    size_t bytes[2];
    for (int i = 0; i < 2; i++) {
        const char *name = json_text("%s%s", folder, i ? "" : "-unbroken");
        assert_int_equal(
            run_snug(RUN "%s --set train.steps=%ld --set output.snapshot_every=0", name, steps).exit_status, 0);
        files[i] = read_whole_file(scratch_path("%s/weights.safetensors", name), &bytes[i]);
    }
    assert_true(bytes[0] == bytes[1] && memcmp(files[0], files[1], bytes[0]) == 0);
    free(files[0]);
    free(files[1]);
}

static int count_files(const char *name)
{
    int count = -2;
    DIR *folder = opendir(scratch_path("%s", name));
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static void a_signal_that_asks_to_end_finishes_the_step_saves_and_exits(void **state)
{
    (void)state;
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM};
    signal(SIGHUP, SIG_DFL);
    long step = 0;
    for (size_t round = 0; round < sizeof numbers / sizeof *numbers; round++) {
        const pid_t process = start_snug(RUN "signalled --set output.snapshot_every=0", NULL);
        await_output(json_text("'step': %ld,", step + 3));
        /* Wrappers such as `timeout` send it more than once. */
        for (int repeat = 0; repeat < 5; repeat++, usleep(100))
            kill(process, numbers[round]);
        const outcome got = finish_snug(process);
        assert_int_equal(got.exit_status, 0);
        step = last_step(got.out, "step");
        assert_int_equal(last_step(got.out, "snapshot"), step);
    }
    check_against_an_unbroken_run("signalled", step + 2);
}

static void a_run_under_nohup_outlives_a_hang_up(void **state)
{
    (void)state;
    signal(SIGHUP, SIG_IGN);
    const pid_t process = start_snug(RUN "nohup --set output.snapshot_every=0 --set train.steps=3000", NULL);
    signal(SIGHUP, SIG_DFL);
    await_output("\"step\": 1,");
    kill(process, SIGHUP);
    assert_int_equal(last_step(finish_snug(process).out, "step"), 3000);
}

static void a_signal_saves_a_run_whose_output_nobody_reads(void **state)
{
    (void)state;
    assert_int_equal(mkfifo(scratch_path("pager"), 0666), 0);
    const int pager = open(scratch_path("pager"), O_RDWR | O_CLOEXEC);
    const pid_t process = start_snug(RUN "unread --set output.snapshot_every=0", scratch_path("pager"));
    while (poll(&(struct pollfd){pager, .events = POLLOUT}, 1, 0) > 0)
        usleep(1000);
    usleep(200000); /* for the pipe's last page to fill */
    kill(process, SIGTERM);
    assert_int_equal(finish_snug(process).exit_status, 0);
    close(pager);
    assert_int_equal(count_files("unread"), 3);
}

static void a_prediction_that_is_ended_leaves_no_partial_file(void **state)
{
    (void)state;
    assert_int_equal(mkdir(scratch_path("answers"), 0777), 0);
    const pid_t process = start_snug("predict long.json --output answers/a.csv --set data.eval=synthetic --set "
                                     "model.width=4096 --set train.batch=100000 --set train.micro_batch=8",
                                     NULL);
    while (count_files("answers") == 0)
        usleep(500);
    kill(process, SIGTERM);
    assert_int_equal(finish_snug(process).exit_status, -SIGTERM);
    assert_int_equal(count_files("answers"), 0);
}

static void after_a_hundred_kills_at_random_moments_no_work_is_lost(void **state)
{
    (void)state;
    uint64_t seed = 5;
    long saved = 0;
    for (int round = 0; round < 100; round++) {
        const pid_t process = start_snug(RUN "killed", NULL);
        /* Some rounds, the last among them, wait for a snapshot, so that a slow disk still saves one. */
        await_output(round % 10 == 0 ? "" : round % 10 == 9 ? "\"event\": \"snapshot\"" : "\"event\": \"step\"");
        usleep((useconds_t)test_random_below(&seed, 8000));
        kill(process, SIGKILL);
        const outcome got = finish_snug(process);
        assert_int_equal(got.exit_status, -SIGKILL);
        assert_null(strstr(got.errors, "warning"));
        const char *first = strstr(got.out, "{\"event\": \"step\", \"step\": ");
        assert_true(!first || strtol(first + 26, NULL, 10) > saved);
        saved = last_step(got.out, "snapshot") ? last_step(got.out, "snapshot") : saved;
    }
    assert_true(saved > 0);
    check_against_an_unbroken_run("killed", saved + 20);
    assert_int_equal(count_files("killed"), 3);
}

static void offloaded_files_do_not_outlive_a_kill(void **state)
{
    (void)state;
    assert_int_equal(mkdir(scratch_path("spill"), 0777), 0);
    const pid_t process = start_snug("train long.json --json --set model.width=256 --set model.depth=8 --set "
                                     "memory={'budget':'75%','offload_dir':'spill'}",
                                     NULL);
    await_output("\"step\": 2,");
    kill(process, SIGKILL);
    assert_null(strstr(finish_snug(process).out, "\"offloaded_bytes\": 0"));
    assert_int_equal(count_files("spill"), 0);
}

static void peak_resident_memory_stays_within_the_budget_plus_48_mib(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer's own memory is resident too\n");
    skip();
#endif
    write_manifest("big.json", "{'model': {'use': 'zoo', 'name': 'cifar_resnet', 'depth': 32}, 'data': {'train': "
                               "'synthetic', 'eval': 'synthetic'}, "
                               "'train': {'batch': 192, 'steps': 1}, 'output': {'dir': 'big', 'overwrite': true}}");
    const outcome held = run_snug("train big.json --budget 120MiB");
    assert_int_equal(held.exit_status, 0);
    assert_in_range(held.resident_bytes, 100 << 20, (120 + 48) << 20);
    assert_true(run_snug("train big.json").resident_bytes > (120 + 48) << 20);
}

static void predicting_among_very_many_named_classes_keeps_the_budget(void **state)
{
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("skipped: the sanitizer's own memory is resident too\n");
    skip();
#endif
    enum { CLASSES = 400000 };
    FILE *table = fopen(scratch_path("classes.csv"), "w");
    assert_non_null(table);
    for (int i = -1; i < CLASSES; i++)
        fprintf(table, i < 0 ? "a,y\n" : "%d,class_number_%d\n", i % 7, i);
    assert_int_equal(fclose(table), 0);
    write_manifest("one.csv", "a\n1\n");
    write_manifest(
        "classes.json",
        json_text("{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'width': 1, 'num_classes': %d}, "
                  "'data': {'train': {'use': 'csv', 'path': 'classes.csv', 'columns': {'x': 'a', 'labels': 'y'}}}, "
                  "'train': {'batch': 1, 'steps': 1}, 'output': {'dir': 'classes'}}",
                  CLASSES));
    assert_int_equal(run_snug("train classes.json").exit_status, 0);
    const char *words = "predict classes.json --input one.csv --output one.npy --json --budget";
    const long long least =
        strtoll(strstr(run_snug("%s 1", words).out, "minimum_bytes") + strlen("minimum_bytes':"), NULL, 10);
    const outcome got = run_snug("%s %lld", words, least);
    assert_int_equal(got.exit_status, 0);
    assert_in_range(got.resident_bytes, least / 2, least + (24 << 20));
}

static void a_run_whose_reader_has_gone_saves(void **state)
{
    (void)state;
    assert_int_equal(mkfifo(scratch_path("tee"), 0666), 0);
    const int reader = open(scratch_path("tee"), O_RDWR | O_CLOEXEC);
    const pid_t process = start_snug(RUN "piped --set output.snapshot_every=0", "tee");
    for (int lines = 0; lines < 2;) {
        char next;
        assert_int_equal(read(reader, &next, 1), 1);
        lines += next == '\n';
    }
    close(reader);
    assert_int_equal(finish_snug(process).exit_status, 1);
    assert_int_equal(count_files("piped"), 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_that_asks_to_end_finishes_the_step_saves_and_exits),
        cmocka_unit_test(a_run_under_nohup_outlives_a_hang_up),
        cmocka_unit_test(a_signal_saves_a_run_whose_output_nobody_reads),
        cmocka_unit_test(a_prediction_that_is_ended_leaves_no_partial_file),
        cmocka_unit_test(after_a_hundred_kills_at_random_moments_no_work_is_lost),
        cmocka_unit_test(offloaded_files_do_not_outlive_a_kill),
        cmocka_unit_test(peak_resident_memory_stays_within_the_budget_plus_48_mib),
        cmocka_unit_test(predicting_among_very_many_named_classes_keeps_the_budget),
        cmocka_unit_test(a_run_whose_reader_has_gone_saves),
    };
    return cmocka_run_group_tests(tests, write_long_manifest, NULL);
}
