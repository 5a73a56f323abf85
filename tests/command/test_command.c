#include "process.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int write_small_manifest(void **state)
{
    (void)state;
    write_manifest("m.json", "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 4, 'width': 8, 'num_classes': 2}, "
                             "'data': {'train': 'synthetic', 'eval': 'synthetic'}, 'train': {'batch': 3, 'steps': 2}}");
    return 0;
}

static void check(outcome got, int exit_status, const char *out, const char *errors)
{
    if (got.exit_status != exit_status)
        fail_msg("exit status %d: %s", got.exit_status, got.errors);
    assert_contains(got.out, json_text("%s", out));
    assert_contains(got.errors, errors);
}

static void bad_input_exits_with_2_and_a_failure_while_running_with_1(void **state)
{
    (void)state;
    check(run_snug("--version"), 0, "snug 0.", "");
    check(run_snug("train --help"), 0, "--resume", "");
    check(run_snug("%s", ""), 2, "", "give a command");
    check(run_snug("trian m.json"), 2, "", "unknown command");
    check(run_snug("train"), 2, "", "give a manifest");
    check(run_snug("train m.json --report x"), 2, "", "--report is no option");
    check(run_snug("train m.json --set batch --json"), 2, "{'event': 'error', 'message': '--set needs KEY=VALUE'}", "");
    check(run_snug("train absent.json"), 2, "", "cannot open absent.json");
    check(run_snug("train m.json --set train.steps=null"), 2, "", "give train.steps or train.epochs");
    check(run_snug("train m.json --budget=100 --json"), 2, "'minimum_bytes': ", "cannot be met");
    check(run_snug("train m.json --set \xFF\\=1 --json"), 2, "'message': '\\ufffd\\\\ (override): unknown key", "");
    check(run_snug("train m.json --set optimizer={'use':'sgd','lr':1e30} --set train.steps=9"), 1, "", "is not finite");
}

static void json_gives_one_event_a_line(void **state)
{
    (void)state;
    const outcome got = run_snug("train m.json --json --set swaps=[{'after_step':1,'checkpoint':'sqrt'}]");
    const char *line = got.out;
    static const char *const starts[] = {"'plan', 'peak_bytes': ", "'step', 'step': 1, 'loss': 0.",
                                         "'swap', 'after_step': 1, 'peak_bytes': ", "'step', 'step': 2, ",
                                         "'eval', 'loss': "};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++, line = strchr(line, '\n') + 1)
        assert_ptr_equal(strstr(line, json_text("{'event': %s", starts[i])), line);
    assert_string_equal(line, "");
    check(got, 0, "'skipped': false, 'loss_scale': 1,", "");
}

static void a_terminal_gets_a_progress_bar_and_anything_else_plain_lines(void **state)
{
    (void)state;
    const outcome plain = run_snug("train m.json");
    check(plain, 0, "\nstep 2/2  loss ", "");
    assert_null(strpbrk(plain.out, "\r\033"));

    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    if (terminal < 0 || grantpt(terminal) || unlockpt(terminal)) {
        print_message("skipped: this machine gives no pseudo-terminal\n");
        skip();
    }
    assert_int_equal(finish_snug(start_snug("train m.json", ptsname(terminal))).exit_status, 0);
    char screen[4096] = "";
    for (ssize_t length = 0, got; (got = read(terminal, screen + length, sizeof screen - 1 - (size_t)length)) > 0;)
        length += got;
    close(terminal);
    assert_contains(screen, "\r[=====");
    assert_contains(screen, "samples/s  0:00 left\033[K");
}

static void eval_and_predict_use_the_weights_that_training_left(void **state)
{
    (void)state;
    const char *trained =
        json_text("%s", strstr(run_snug("train m.json --set output.dir=run --set optimizer.lr=0.1").out, "eval: "));
    check(run_snug("eval m.json --set output.dir=run"), 0, trained, "using the weights in");
    check(run_snug("eval m.json --weights run/weights.safetensors"), 0, trained, "");
    assert_null(strstr(run_snug("eval m.json").out, trained));
    check(run_snug("eval m.json --set output.dir=none"), 0, "eval: ", "holds no trained weights");
    check(run_snug("predict m.json --set output.dir=none"), 2, "", "starting weights are random");
    check(run_snug("predict m.json --set output.dir=run --set model.num_classes=3"), 2, "", "another shape");
    check(run_snug("train m.json --set output.dir=run"), 2, "", "holds another run");

    const outcome csv = run_snug("predict m.json --set output.dir=run --output -");
    check(csv, 0, "sample,logits_0,logits_1,label\n0,", "");
    const char *before_label = memrchr(csv.out, ',', (size_t)(strrchr(csv.out, ',') - csv.out));
    const float last = strtof(before_label + 1, NULL);
    static const char *const headers[][2] = {
        {"p.npy", "{'descr': '<f4', 'fortran_order': False, 'shape': (3,2,)}"},
        {"p.safetensors", "{\"logits\":{\"dtype\":\"F32\",\"shape\":[3,2],\"data_offsets\":[0,24]}}"}};
    for (int i = 0; i < 2; i++) {
        check(run_snug("predict m.json --set output.dir=run --output %s", headers[i][0]), 0, "wrote p.", "");
        size_t bytes;
        char *file = read_whole_file(scratch_path("%s", headers[i][0]), &bytes);
        assert_int_equal(bytes, 128 + 24);
        assert_int_equal(file[i ? 0 : 8], i ? 120 : 118);
        assert_contains(file + (i ? 8 : 10), headers[i][1]);
        assert_memory_equal(file + bytes - 4, &last, 4);
        free(file);
    }
    check(run_snug("predict m.json --output p.xlsx"), 2, "", "must end in .csv");
}

static void predictions_name_classes_and_text_stays_text_in_a_spreadsheet(void **state)
{
    (void)state;
    write_manifest("rows.csv", "a,kind\n-1,=cmd()\n1,'plain, really'\n-2,=cmd()\n2,'plain, really'\n");
    write_manifest("new.csv", "a\n3\n-3\n");
    write_manifest("csv.json",
                   "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'width': 8, 'num_classes': 2}, 'optimizer': "
                   "{'lr': 0.05}, "
                   "'data': {'train': {'use': 'csv', 'path': 'rows.csv', 'columns': {'x': 'a', 'labels': 'kind'}}}, "
                   "'train': {'batch': 4, 'epochs': 30}, 'output': {'dir': 'words'}}");
    check(run_snug("train csv.json"), 0, "", "");
    assert_int_equal(unlink(scratch_path("rows.csv")), 0);
    const outcome got = run_snug("predict csv.json --input new.csv --output -");
    check(got, 0, "line 2,'plain, really',", "");
    assert_contains(got.out, "line 3,'=cmd(),");
}

static void the_budget_that_a_refused_prediction_names_has_room_for_the_targets(void **state)
{
    (void)state;
    check(run_snug("train m.json --set output.dir=least"), 0, "", "");
    static const char *const predict = "predict m.json --set output.dir=least --output least.csv --json --budget";
    const outcome refused = run_snug("%s 1", predict);
    check(refused, 2, "'minimum_bytes': ", "cannot be met");
    const long least = strtol(strrchr(refused.out, ':') + 1, NULL, 10);
    check(run_snug("%s %ld", predict, least), 0, "least.csv", "");
}

static void no_command_replaces_its_input_or_weights(void **state)
{
    (void)state;
    write_manifest("old.csv", "a,y\n1,2\n2,4\n");
    write_manifest("fresh.csv", "a\n3\n");
    write_manifest("own.json", "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'num_classes': 1}, 'loss': 'mse', "
                               "'data': {'train': {'use': 'csv', 'path': 'old.csv', 'columns': {'x': 'a', 'labels': "
                               "'y'}}}, 'train': {'batch': 2, 'steps': 1}, 'output': {'dir': 'own'}}");
    check(run_snug("train own.json"), 0, "", "");
    assert_int_equal(symlink("own", scratch_path("link")), 0);
    assert_int_equal(link(scratch_path("fresh.csv"), scratch_path("same.csv")), 0);
    static const char *const refused[][2] = {
        {"predict own.json --input fresh.csv --output ./fresh.csv", "the manifest's data.predict.path"},
        {"predict own.json --input fresh.csv --output same.csv", "the manifest's data.predict.path"},
        {"predict own.json --input fr*.csv --output fresh.csv", "the manifest's data.predict.path"},
        {"predict own.json --input fresh.csv --output old.csv", "the manifest's data.train.path"},
        {"predict own.json --input fresh.csv --output link/weights.safetensors", "would be replaced"},
        {"plan own.json --report own/snapshot-00000001.snug", "holds weights"},
        {"plan own.json --report own.json", "is the manifest,"},
        {"train own.json --resume --profile --output old.csv", "the manifest's data.train.path"}};
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        check(run_snug("%s", refused[i][0]), 2, "", refused[i][1]);
    for (int i = 0; i < 4; i++)
        check(run_snug("predict own.json --input fresh.csv --output own/p.%s", i % 2 ? "csv" : "safetensors"), 0,
              "wrote own/p.", "");
    for (int i = 0; i < 2; i++)
        check(run_snug("plan own.json --report page.html --set freeze=['*','!*bias']"), 0, "wrote page.html", "");
}

static void plan_shows_memory_weights_the_largest_batch_and_bare_graphs(void **state)
{
    (void)state;
    check(run_snug("plan m.json"), 0, "trains  fc.bias [2]", "");
    check(run_snug("plan m.json --tasks --json"), 0, "'op': 'matmul', 'plugin': 'cpu'", "");
    check(run_snug("plugins"), 0, "optimizer adamw: ", "");

    const outcome largest = run_snug("plan m.json --largest-batch --budget 1MiB --set checkpoint=none --json");
    const long batch = strtol(strstr(largest.out, "\"batch\": ") + 9, NULL, 10);
    for (long extra = 0; extra < 2; extra++)
        check(run_snug("plan m.json --budget 1MiB --set checkpoint=none --set train={'batch':%ld,'micro_batch':%ld}",
                       batch + extra, batch + extra),
              2 * (int)extra, "", "");

    write_manifest("g.json", "{'nodes': [{'cost': 1, 'bytes': 10}, {'cost': 9, 'bytes': 1, 'inputs': [0]}, {'cost': 9, "
                             "'bytes': 10, 'inputs': [1]},"
                             "{'cost': 9, 'bytes': 1, 'inputs': [2]}, {'cost': 9, 'bytes': 1, 'inputs': [0, 3, 3]}]}");
    check(run_snug("plan --graph g.json --budget 12 --json"), 0, "{'event': 'schedule', 'order': [0, 1, 2, 3, 0, 4]",
          "");
    check(run_snug("plan --graph g.json --budget 11 --json"), 2, "'minimum_bytes': 12}", "");
    write_manifest("g.json", "{'nodes': [{'cost': 1, 'bytes': 10, 'inputs': [0]}]}");
    check(run_snug("plan --graph g.json"), 2, "", "g.json: node 0: each input must be the index of an earlier node");
}

static void a_profile_sums_the_kernels_of_a_step_and_writes_a_trace(void **state)
{
    (void)state;
    const outcome got = run_snug("train m.json --profile --output t.json --set train.steps=4 --json");
    check(got, 0, "'op': 'adam_update', 'kernel': 'vector adam', 'calls': 6, ", "");
    double shares = 0;
    for (const char *at = got.out; (at = strstr(at, "\"share\": ")); at++)
        shares += strtod(at + 9, NULL);
    assert_near(shares, 1, 1e-6);
    char *trace = read_whole_file(scratch_path("t.json"), NULL);
    assert_contains(trace, json_text("'name': 'matmul', 'args': {'step': 4, "));
    assert_string_equal(trace + strlen(trace) - 6, "}}\n]}\n");
    free(trace);
    check(run_snug("train m.json --profile --output /nowhere/t.json"), 2, "", "cannot write /nowhere/t.json");
}

static double number_after(const char *text, const char *key)
{
    assert_contains(text, key);
    return strtod(strstr(text, key) + strlen(key), NULL);
}

static void a_profile_counts_tasks_and_the_serial_share(void **state)
{
    (void)state;
    write_manifest("wide.json", "{'model': {'use': 'zoo', 'name': 'lenet'}, 'data': {'train': 'synthetic'}, "
                                "'train': {'batch': 64, 'steps': 2}, 'device': {'use': 'cpu', 'threads': 8}}");
    const outcome got = run_snug("train wide.json --profile --output t.json --json");
    check(got, 0, "'event': 'scaling'", "");
    assert_true(number_after(strstr(got.out, "\"op\": \"conv\""), "\"tasks\": ") >= 8);
    assert_near(number_after(strstr(got.out, "\"op\": \"is_finite\""), "\"tasks\": "), 1, 0);
    const double serial = number_after(got.out, "\"serial_share\": ");
    assert_true(serial > number_after(got.out, "\"outside_share\": ") && serial < 1);
    const double parallelism = number_after(got.out, "\"parallelism\": ");
    assert_true(parallelism > 1 && parallelism < 1 / serial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_input_exits_with_2_and_a_failure_while_running_with_1),
        cmocka_unit_test(json_gives_one_event_a_line),
        cmocka_unit_test(a_profile_sums_the_kernels_of_a_step_and_writes_a_trace),
        cmocka_unit_test(a_profile_counts_tasks_and_the_serial_share),
        cmocka_unit_test(a_terminal_gets_a_progress_bar_and_anything_else_plain_lines),
        cmocka_unit_test(eval_and_predict_use_the_weights_that_training_left),
        cmocka_unit_test(predictions_name_classes_and_text_stays_text_in_a_spreadsheet),
        cmocka_unit_test(the_budget_that_a_refused_prediction_names_has_room_for_the_targets),
        cmocka_unit_test(no_command_replaces_its_input_or_weights),
        cmocka_unit_test(plan_shows_memory_weights_the_largest_batch_and_bare_graphs),
    };
    return cmocka_run_group_tests(tests, write_small_manifest, NULL);
}
