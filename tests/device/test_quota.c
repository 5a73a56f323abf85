/* The CPU quota, read from made-up control groups. */
#include "plugins/device/cpu/cores.h"
#include "support/harness.h"

#include <limits.h>
#include <sys/stat.h>

static void put(const char *path, const char *text)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scratch_path("%.*s", (int)(slash - path), path), 0700);
    scratch_write(path, text, strlen(text));
}

static int cores_of(const char *mount, const char *membership)
{
    put("cgroup", membership);
    return quota_cores(scratch_path("cgroup"), scratch_path("%s", mount));
}

static void the_tightest_ancestor_decides(void **state)
{
    (void)state;
    put("unified/pods/cpu.max", "350000 100000\n");
    put("unified/pods/wide/cpu.max", "800000 100000\n");
    put("unified/pods/free/cpu.max", "max 100000\n");
    put("unified/pods/narrow/cpu.max", "20000 100000\n");
    assert_int_equal(cores_of("unified", "0::/pods/wide\n"), 3);
    assert_int_equal(cores_of("unified", "0::/pods/free\n"), 3);
    assert_int_equal(cores_of("unified", "0::/pods/narrow\n"), 1);
    assert_int_equal(cores_of("unified", "0::/\n"), INT_MAX);
}

static void a_container_sees_its_group_as_the_root(void **state)
{
    (void)state;
    put("inside/cpu.max", "100000 50000\n");
    assert_int_equal(cores_of("inside", "0::/\n"), 2);
    assert_int_equal(cores_of("inside", "0::/name/on/the/host\n"), 2);
}

static void version_one_has_a_folder_for_each_controller(void **state)
{
    (void)state;
    put("old/cpu,cpuacct/job/cpu.cfs_quota_us", "400000\n");
    put("old/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
    put("old/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    put("old/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cores_of("old", "5:cpuset:/other\n3:cpu,cpuacct:/job\n0::/\n"), 4);
    assert_int_equal(cores_of("old", "5:cpuset:/job\n3:cpu,cpuacct:/\n"), INT_MAX);
}

static void what_cannot_be_read_is_no_limit(void **state)
{
    (void)state;
    put("broken/cpu.max", "100000 0\n");
    assert_int_equal(cores_of("broken", "0::/\n"), INT_MAX);
    assert_int_equal(cores_of("broken", "rubbish\n:\n"), INT_MAX);
    assert_int_equal(quota_cores(scratch_path("absent"), scratch_path("absent")), INT_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_ancestor_decides),
        cmocka_unit_test(a_container_sees_its_group_as_the_root),
        cmocka_unit_test(version_one_has_a_folder_for_each_controller),
        cmocka_unit_test(what_cannot_be_read_is_no_limit),
    };
    return cmocka_run_group_tests_name("quota", tests, NULL, NULL);
}
