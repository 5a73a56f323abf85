/* A full disk, by failing each write, sync and rename of a run in turn. */
#include "runs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int calls, failing_call;
static bool stays_full;

static bool fails(void)
{
    if (!failing_call || ++calls < failing_call || (calls > failing_call && !stays_full))
        return false;
    errno = ENOSPC;
    return true;
}

#define STANDS_IN __attribute__((visibility("default")))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
STANDS_IN ssize_t write(int descriptor, const void *data, size_t bytes)
{
    /* Short writes must be completed. */
    return descriptor > 2 && fails() ? -1
                                     : syscall(SYS_write, descriptor, data, failing_call && bytes > 200 ? 200 : bytes);
}

STANDS_IN int fsync(int descriptor)
{
    (void)descriptor;
    return fails() ? -1 : 0;
}

STANDS_IN int rename(const char *from, const char *to)
{
    return fails() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void open_run(harness *test, const char *folder)
{
    harness_open(test,
                 "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 4, 'width': 4, 'depth': 1}, " SYNTHETIC
                 ", 'train': {'batch': 2, 'steps': 4}, "
                 "'optimizer': {'use': 'sgd', 'momentum': 0.9}, 'output': {'dir': '%s', 'snapshot_every': 2, "
                 "'keep_snapshots': 1}}",
                 folder);
}

static void assert_no_partial_file(const char *folder)
{
    DIR *listing = opendir(scratch_path("%s", folder));
    for (const struct dirent *file; listing && (file = readdir(listing));)
        assert_null(strstr(file->d_name, "partial"));
    assert_true(listing && closedir(listing) == 0);
}

static void after_a_full_disk_at_any_moment_the_old_snapshot_or_the_new_one_loads_whole(void **state)
{
    (void)state;
    harness clean, test;
    open_run(&clean, "clean");
    assert_ok(&clean, snug_train(clean.runtime));
    for (int round = 2;; round++) {
        const char *folder = json_text("full%d", round);
        open_run(&test, folder);
        calls = 0;
        failing_call = round / 2;
        stays_full = round % 2;
        const snug_status status = snug_train(test.runtime);
        const bool reached = calls >= failing_call;
        failing_call = 0;
        assert_fails(&test, status, reached ? SNUG_IO_ERROR : SNUG_OK, reached ? "No space left on device" : "");
        const double saved = harness_count(&test, "snapshot") ? harness_number(&test, "snapshot", -1, "step") : 0;
        harness_close(&test);
        assert_no_partial_file(folder);

        open_run(&test, folder);
        assert_ok(&test, snug_resume(test.runtime));
        assert_ok(&test, snug_train(test.runtime));
        assert_null(strstr(test.events, "older snapshot"));
        assert_true(harness_count(&test, "step") <= 4 - saved);
        assert_same_bits(read_weights(&clean), read_weights(&test));
        harness_close(&test);
        if (!reached) {
            assert_true(round > 80);
            break;
        }
    }
    harness_close(&clean);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_a_full_disk_at_any_moment_the_old_snapshot_or_the_new_one_loads_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
