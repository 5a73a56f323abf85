/* `snug check` finds each way in which a plugin is wrong, and names the check and the cause. */
#include "command/process.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct finding {
    const char *fault; /* as faults.h has it */
    const char *check, *words;
} finding;

static outcome check_faulty(const char *fault, const char *more)
{
    setenv("SNUG_FAULT", fault, 1);
    const bool model = strncmp(fault, "model", strlen("model")) == 0;
    return run_snug("check %s%s%s", FAULTY_PLUGIN, model ? " --set name=mlp --set width=8 --set inputs=8" : "", more);
}

static void expect_findings(const finding *findings, const char *more)
{
    int missed = 0;
    for (const finding *wanted = findings; wanted->fault; wanted++) {
        const outcome run = check_faulty(wanted->fault, json_text(" --only %s%s", wanted->check, more));
        bool found = false;
        for (const char *line = run.out; (line = strstr(line, "FAILED")); line++) {
            const char *text = json_text("%.*s", (int)strcspn(line, "\n"), line);
            found |= strstr(text, json_text(": %s: ", wanted->check)) && strstr(text, wanted->words);
        }
        if (run.exit_status != 1 || !found) {
            print_error("%s: expected `%s` to say \"%s\", but the status is %d after:\n%s%s\n", wanted->fault,
                        wanted->check, wanted->words, run.exit_status, run.out, run.errors);
            missed++;
        }
    }
    assert_int_equal(missed, 0);
}

#define EXPECT(...) expect_findings((const finding[]){__VA_ARGS__, {NULL, NULL, NULL}}, "")

static void without_a_fault_every_kind_passes(void **state)
{
    (void)state;
    static const char *const kinds[] = {
        "schedule", "loss",     "optimizer", "checkpoint", "precision",
        "scaler",   "rewrite",  "device",    "data",       "model",
        "comm",     "operator", "parallel",  "adapter",    "device of the first release"};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        const outcome run = check_faulty(kinds[i], "");
        assert_contains(run.out, ": leaks\n");
        assert_contains(run.out, " passed, 0 failed, ");
        assert_int_equal(run.exit_status, 0);
    }
}

static void wrong_struct_sizes_are_found(void **state)
{
    (void)state;
    EXPECT({"loss plugin size", "sizes", "without its size"}, {"loss version", "sizes", "ABI version 2"},
           {"loss entry size", "sizes", "the size of its snug_entry is 8"},
           {"loss table size", "sizes", "the size of its table is 8"},
           {"loss option size", "sizes", "the size of an option is 0"},
           {"loss missing slot", "sizes", "a required slot"}, {"loss kind", "sizes", "no such kind"},
           {"operator operator size", "sizes", "\"square\": the size of its snug_operator"});
}

static void wrong_shapes_are_found(void **state)
{
    (void)state;
    EXPECT({"operator negative length", "shapes", "no valid dtype, rank and shape"},
           {"operator no dtype", "shapes", "no valid dtype, rank and shape"},
           {"operator shorter output", "shapes", "SNUG_OP_ELEMENTWISE"},
           {"operator gradient shape", "shapes", "gradient"}, {"loss shape", "gradients", "scalar"},
           {"scaler shape", "results", "scalar"}, {"precision mixes dtypes", "results", "bfloat16"},
           {"data lengthens an axis", "reads", "other than by shortening"});
}

static void wrong_gradients_are_found(void **state)
{
    (void)state;
    EXPECT({"adapter starts at zero", "results", "no gradient reaches it"},
           {"operator gradient", "gradients", "finite differences"},
           {"operator no gradient", "gradients", "finite differences"},
           {"loss gradient", "gradients", "finite differences"});
}

static void writes_out_of_bounds_are_found(void **state)
{
    (void)state;
    EXPECT({"operator overruns the output", "bounds", "bounds: square(float32[2, 5, 3]): step 1"},
           {"operator overruns the output", "bounds", "of output 0"},
           {"operator overruns the workspace", "bounds", "byte 16 of workspace"},
           {"operator writes its input", "bounds", "byte 0 of input 0"},
           {"operator overruns the types", "shapes", "out of bounds"},
           {"loss overruns its state", "gradients", "past the end of memory from the host"},
           {"data overruns", "reads", "past the end of a field"},
           {"model overruns", "chunks", "past the end of the chunk"},
           {"device zeroes too much", "memory", "out of bounds"},
           {"device ignores the offset", "offloading", "read from the file"},
           {"adapter reads past the base", "results", "no such elements"});
}

static void results_that_do_not_repeat_are_found(void **state)
{
    (void)state;
    EXPECT({"operator counts its calls", "bounds", "other bits"},
           {"operator leaves some out", "bounds", "other rubbish"}, {"operator not in place", "bounds", "in place"},
           {"loss counts its calls", "repeats", "other bits"}, {"checkpoint wavers", "repeats", "other bits"},
           {"data counts its calls", "reads", "differs"}, {"data leaves a sample out", "reads", "not written whole"},
           {"model ignores the place", "chunks", "how it is chunked"},
           {"adapter ignores the place", "chunks", "how it is chunked"});
}

static void schedules_that_are_not_valid_are_found(void **state)
{
    (void)state;
    EXPECT({"checkpoint backwards", "schedules", "before"}, {"checkpoint drops a task", "schedules", "never"},
           {"checkpoint no such task", "schedules", "schedule"}, {"checkpoint updates twice", "schedules", "once"});
}

static void wrong_results_are_found(void **state)
{
    (void)state;
    EXPECT({"operator wrong relu", "results", "relu("}, {"rewrite changes results", "results", "without the plugin"},
           {"loss mixes samples", "splits", "SNUG_LOSS_INDEPENDENT"},
           {"optimizer ignores the scale", "updates", "`gradient_scale`"},
           {"optimizer decays when skipped", "updates", "to be skipped"},
           {"optimizer changes nothing", "updates", "no weight changed"}, {"scaler zero", "results", "training"},
           {"device dirty memory", "memory", "not zeroed"}, {"device drops a task", "threads", "ran 0 times"},
           {"parallel changes results", "results", "without the plugin"},
           {"comm always sums", "exchanges", "after a maximum"});
}

static void what_breaks_the_meaning_of_its_kind_is_found(void **state)
{
    (void)state;
    EXPECT({"operator forgets the factor", "gradients", "with factor 0.375"},
           {"operator forgets the sign", "gradients", "with sign \"minus\""},
           {"optimizer goes uphill", "descent", "against the gradient"},
           {"optimizer ignores the rate", "descent", "update->lr"},
           {"optimizer divides 0 by 0", "descent", "a gradient of zero: a weight is no longer finite"},
           {"optimizer never writes its slot", "slots", "never writes \"optimizer/momentum_buffer/"},
           {"optimizer never writes its typed slot", "slots", "never writes \"optimizer/counts/"},
           {"optimizer needs more than its block", "shards", "with whole weights"},
           {"optimizer counts a skipped step", "slots", "`apply` was false"},
           {"optimizer is not element-wise", "slices", "SNUG_OPTIMIZER_ELEMENTWISE"},
           {"scaler grows on overflow", "overflow", "grows from 8 to 16"},
           {"scaler shrinks for nothing", "overflow", "no overflow"},
           {"schedule goes below zero", "rates", "after 1001 of 1000"},
           {"schedule counts its calls", "rates", "earlier calls"});
}

static void leaks_are_found(void **state)
{
    (void)state;
    EXPECT({"loss leaks memory", "leaks", "bytes of the heap"}, {"loss leaks files", "leaks", "open files"},
           {"operator allocates", "repeats", "allocates during a step"});
#ifndef __SANITIZE_ADDRESS__ /* whose own mappings hide any others */
    EXPECT({"loss leaks mappings", "leaks", "mapped memory"});
#endif
}

static void a_plugin_that_crashes_or_hangs_is_reported(void **state)
{
    (void)state;
    EXPECT({"loss crashes", "gradients", "training a small MLP: it crashed (Aborted)"},
           {"loss crashes on loading", "sizes", "it crashed"},
           {"parallel one rank crashes", "results", "on two ranks: it crashed"},
           {"loss exits", "gradients", "it ended the process with status 0"},
           {"loss prints", "gradients", "it printed: chatter"});
    expect_findings((const finding[]){{"scaler hangs", "results", "it hung for 2 s"},
                                      {"comm no deadline", "deadline", "it hung for 2 s"},
                                      {NULL, NULL, NULL}},
                    " --timeout 2");
}

static void the_other_checks_go_on_after_a_crash(void **state)
{
    (void)state;
    const outcome run = check_faulty("loss crashes", "");
    assert_contains(run.out, "gradients: training a small MLP: it crashed");
    assert_contains(run.out, "splits: training a small MLP: it crashed");
    assert_int_equal(run.exit_status, 1);
}

static void json_has_an_event_for_each_check(void **state)
{
    (void)state;
    const outcome run = check_faulty("loss gradient", " --json");
    assert_contains(run.out, json_text("{'event': 'check', 'kind': 'loss', 'name': 'faulty', 'check': 'gradients', "
                                       "'result': 'failed', 'message': '"));
    assert_contains(run.out, json_text("{'event': 'checked', 'passed': 2, 'failed': 1, 'skipped': 0}\n"));
    assert_int_equal(run.exit_status, 1);
}

static void settings_reach_the_plugin_and_the_manifest(void **state)
{
    (void)state;
    assert_contains(run_snug("check manual").out, "schedules: it needs --set keep=VALUE");
    assert_contains(run_snug("check sgd --set lr=0").out, "no weight changed");
    assert_contains(run_snug("check sgd --set manifest.loss=absent").out, "no loss plugin \"absent\"");
}

static void what_is_no_plugin_is_bad_input(void **state)
{
    (void)state;
    scratch_write("text.so", "no code", 7);
    static const char *const calls[][2] = {
        {"check", "give a plugin"},
        {"check absent.so", "there is no file absent.so"},
        {"check absent", "no plugin \"absent\" is installed"},
        {"check none", "give KIND_NAME"},
        {"check text.so", "cannot load the plugin"},
        {"check " SNUG_PLUGIN_DIR "/../libsnug.so", "does not export snug_plugin_main"},
        {"check sgd --set rate=1", "names no option"},
        {"check mse --only bounds", "names no check"},
        {"check mse --timeout soon", "--timeout takes a number"}};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        const outcome run = run_snug("%s", calls[i][0]);
        assert_contains(run.errors, calls[i][1]);
        assert_int_equal(run.exit_status, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_a_fault_every_kind_passes),
        cmocka_unit_test(wrong_struct_sizes_are_found),
        cmocka_unit_test(wrong_shapes_are_found),
        cmocka_unit_test(wrong_gradients_are_found),
        cmocka_unit_test(writes_out_of_bounds_are_found),
        cmocka_unit_test(results_that_do_not_repeat_are_found),
        cmocka_unit_test(schedules_that_are_not_valid_are_found),
        cmocka_unit_test(wrong_results_are_found),
        cmocka_unit_test(what_breaks_the_meaning_of_its_kind_is_found),
        cmocka_unit_test(leaks_are_found),
        cmocka_unit_test(a_plugin_that_crashes_or_hangs_is_reported),
        cmocka_unit_test(the_other_checks_go_on_after_a_crash),
        cmocka_unit_test(json_has_an_event_for_each_check),
        cmocka_unit_test(settings_reach_the_plugin_and_the_manifest),
        cmocka_unit_test(what_is_no_plugin_is_bad_input),
    };
    return cmocka_run_group_tests_name("check", tests, NULL, NULL);
}
