/* Runs the table of cases on one kernel plugin, and checks the gradient rules on it.
 *
 *     test_kernels [--device NAME] [--kernels NAME] [--without-cudnn] [--thorough] [--part K/N] [--list] [WORDS...]
 *
 * The kernels are those named like the device, unless --kernels follows. Off the CPU, no node may run on the host.
 * With WORDS, only the cases run whose family is one of them or whose text holds one. --thorough takes minutes: it
 * runs every combination of level, thread count and dtype, the largest sizes, and more random shapes. --part runs
 * every Nth case, from the Kth on. */
#include "checks.h"
#include "guard.h"
#include "plugins/kernel/cpu/dnn/amx_permission.h"
#include "table.h"

#include <snug/operator.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_CASES = 4096 };

static kernel_case cases[MAX_CASES];
static int case_count;
static const char *current_family;
static subject tested = {.device = "cpu", .kernels = "cpu", .levels = {""}, .level_count = 1};
static char **filters;
static long part = 1, parts = 1;

static void add_some_large_cases(void)
{
    add_large_cases(tested.thorough);
}

static void add_some_grid_cases(void)
{
    if (strcmp(tested.device, "cpu") != 0)
        add_grid_cases();
}

static void add_some_region_cases(void)
{
    if (strcmp(tested.device, "cpu") != 0)
        add_region_cases();
}

static void add_some_random_cases(void)
{
    add_random_cases(tested.thorough ? 200 : 10);
}

static void add_some_wide_cases(void)
{
    add_wide_cases(tested.thorough ? 200 : 12);
}

static const struct family {
    const char *name;
    void (*add_cases)(void);
} families[] = {
    {"movement", add_movement_cases},
    {"elementwise", add_elementwise_cases},
    {"reduction", add_reduction_cases},
    {"matmul", add_matmul_cases},
    {"convolution", add_convolution_cases},
    {"pooling", add_pooling_cases},
    {"normalization", add_normalization_cases},
    {"attention", add_attention_cases},
    {"recurrence", add_recurrence_cases},
    {"head", add_head_cases},
    {"update", add_update_cases},
    {"chain", add_chain_cases},
    {"cut", add_cut_cases},
    {"large", add_some_large_cases},
    {"wide", add_some_wide_cases},
    {"block", add_block_cases},
    {"grid", add_some_grid_cases},
    {"random", add_some_random_cases},
    {"region", add_some_region_cases}, /* last, as it changes the environment */
};

enum { FAMILIES = sizeof families / sizeof *families };

void add_case(unsigned flags, const char *format, ...)
{
    char text[1000];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    assert_true(length < (int)sizeof text && case_count < MAX_CASES);
    cases[case_count++] = (kernel_case){current_family, json_text("%s", text), flags};
}

static bool is_selected(const kernel_case *test)
{
    if ((test - cases) % parts != part - 1)
        return false;
    for (char **word = filters; *word; word++)
        if (strcmp(test->family, *word) == 0 || strstr(test->text, *word))
            return true;
    return !*filters;
}

static void run_family(void **state)
{
    const struct family *family = *state;
    const bool on_gpu = strcmp(tested.device, "cpu") != 0; /* gradient rules are the same on every device */
    int failed = 0;
    /* These are for kernels that the `cuda` plugin compiles, which it would not do for such small tensors. */
    if (family->add_cases == add_some_region_cases)
        setenv("SNUG_CUDA_COMPILE_FROM", "0", 0);
    for (const kernel_case *test = cases; test < cases + case_count; test++)
        if (test->family == family->name && is_selected(test))
            failed += (!on_gpu && !check_gradient_rules(test)) || !check_kernels(test, &tested);
    if (failed)
        fail_msg("%d cases failed", failed);
}

static bool has_case(const char *op)
{
    const char *call = json_text("%s(", op);
    for (const kernel_case *test = cases; test < cases + case_count; test++)
        for (const char *at = test->text; (at = strstr(at, call)); at++)
            if (at == test->text || at[-1] == ' ')
                return true;
    return false;
}

/* tests/tensor covers these. */
static bool needs_ranks(const snug_operator *op)
{
    return op->attributes && strcmp(op->attributes->name, "group") == 0;
}

static void every_standard_operator_has_a_case(void **state)
{
    (void)state;
    const snug_operators *standard = open_bundled_plugin("operator", "standard")->entries[0]->table;
    for (const snug_operator *const *table = standard->tables; *table; table++)
        for (const snug_operator *op = *table; op->size; op++)
            if (!needs_ranks(op) && !has_case(op->name))
                fail_msg("the operator %s has no case in tests/kernels/cases", op->name);
}

static void add_level(const char *name, bool supported)
{
    if (supported)
        tested.levels[tested.level_count++] = name;
    else
        printf("Skipping the level %s: this machine does not offer its instructions.\n", name);
}

static void find_cpu_levels(void)
{
    tested.level_count = 0;
#ifdef __x86_64__
    add_level("amx", request_amx());
    add_level("avx512", __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
    add_level("avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
#endif
    add_level("baseline", true);
}

static bool read_part(const char *text)
{
    char *rest;
    part = strtol(text, &rest, 10);
    parts = *rest == '/' ? strtol(rest + 1, &rest, 10) : 0;
    return !*rest && part >= 1 && part <= parts;
}

/* Returns false for an option that is not known. */
static bool read_options(char **arguments, bool *out_list)
{
    for (filters = arguments; *filters && strncmp(*filters, "--", 2) == 0; filters++) {
        if (strcmp(*filters, "--device") == 0 && filters[1])
            tested.kernels = tested.device = *++filters;
        else if (strcmp(*filters, "--kernels") == 0 && filters[1])
            tested.kernels = *++filters;
        else if (strcmp(*filters, "--without-cudnn") == 0)
            tested.options = ", 'cudnn': false";
        else if (strcmp(*filters, "--thorough") == 0)
            tested.thorough = true;
        else if (strcmp(*filters, "--list") == 0)
            *out_list = true;
        else if (strcmp(*filters, "--part") != 0 || !filters[1] || !read_part(*++filters))
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    bool list = false;
    if (argc < 1 || !read_options(argv + 1, &list)) {
        fputs(
            "usage: test_kernels [--device NAME] [--kernels NAME] [--without-cudnn] [--thorough] [--part K/N] [--list] "
            "[WORDS...]\n",
            stderr);
        return 2;
    }
    struct CMUnitTest tests[FAMILIES + 1] = {cmocka_unit_test(every_standard_operator_has_a_case)};
    for (int i = 0; i < FAMILIES; i++) {
        current_family = families[i].name;
        families[i].add_cases();
        tests[i + 1] =
            (struct CMUnitTest){.name = current_family, .test_func = run_family, .initial_state = (void *)&families[i]};
    }
    int selected = 0;
    for (const kernel_case *test = cases; test < cases + case_count; test++) {
        selected += is_selected(test);
        if (list && is_selected(test))
            printf("%s: %s\n", test->family, test->text);
    }
    printf("%d of %d cases are selected.\n", selected, case_count);
    if (list || selected == 0)
        return selected == 0;

    tested.plugin = open_bundled_plugin("kernel", tested.kernels);
    tested.tuned = strcmp(tested.kernels, "reference") != 0;
    if (strcmp(tested.kernels, "cpu") == 0)
        find_cpu_levels();
    return cmocka_run_group_tests_name("kernels", tests, NULL, NULL);
}
