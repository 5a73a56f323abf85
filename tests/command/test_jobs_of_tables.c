/* Everyday jobs on tables, from the files to the result. */
#include "process.h"

#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 120 };

#define MODEL "'model': {'use': 'zoo', 'name': 'mlp', 'width': 8, 'depth': 1}, 'device': {'use': 'cpu', 'threads': 1}"

static double price_of(int row)
{
    return 1e4 + 50 * row;
}

/* 100 rows are common, 15 are rare, and 5 have a name that a page must not take for markup. */
static int write_files(void **state)
{
    (void)state;
    uint64_t seed = 7;
    FILE *file = fopen(scratch_path("table.csv"), "w");
    fputs("id,a,b,kind,is_rare,is_high,price\n", file);
    for (int row = 0; row < ROWS; row++) {
        const int kind = row % 24 == 0 ? 2 : row % 6 == 0;
        const double b = test_random_float(&seed);
        fprintf(file, "%d,%.4f,%.4f,%s,%d,%d,%.1f\n", row + 1, kind + 0.7 * test_random_float(&seed), b,
                (const char *[]){"common", "rare", "<b>odd&</b>"}[kind], kind > 0, b > 0, price_of(row));
    }
    fclose(file);
    write_manifest("m.json", "{" MODEL ", 'data': {'train': {'use': 'csv', 'path': 'table.csv', 'standardize': true, "
                             "'columns': {'x': ['a', 'b'], 'labels': ['kind']}}, 'eval': {'path': 'table.csv'}}, "
                             "'optimizer': {'use': 'sgd', 'lr': 0.3}, 'train': {'batch': 30, 'epochs': 3}}");
    return 0;
}

static outcome succeeds(outcome got)
{
    if (got.exit_status != 0)
        fail_msg("exit status %d: %s", got.exit_status, got.errors);
    return got;
}

static void is_refused(outcome got, const char *words)
{
    assert_int_equal(got.exit_status, 2);
    assert_contains(got.errors, words);
}

/* From the last line that holds `words`. */
static double number_in(const char *text, const char *words, const char *field)
{
    const char *line = NULL, *key = json_text("'%s': ", field);
    for (const char *at = text; (at = strstr(at, json_text("%s", words))); at++)
        line = at;
    const char *found = line ? strstr(line, key) : NULL;
    if (!found)
        fail_msg("no %s after %s in %s", field, words, text);
    return found ? strtod(found + strlen(key), NULL) : NAN;
}

static double final(const char *flags, const char *field)
{
    return number_in(succeeds(run_snug("train m.json --json %s", flags)).out, "'event': 'eval'", field);
}

static void balanced_weights_are_those_of_scikit_learn_however_the_batch_is_split(void **state)
{
    (void)state;
    assert_contains(succeeds(run_snug("train m.json")).errors,
                    json_text("by class: '<b>odd&</b>' 5, 'common' 100, 'rare' 15; loss.weight"));
    const double loss = final("--set loss.weight=[8,0.4,2.66666667]", "loss");
    assert_true(fabs(final("", "loss") - loss) > 0.01);
    static const char *const splits[] = {"", "--set train.micro_batch=7", "--set parallel.data=2",
                                         "--set parallel.pipeline=2", "--set parallel.tensor=2"};
    const double f1 = final("--set loss.weight=balanced", "f1");
    for (size_t i = 0; i < sizeof splits / sizeof *splits; i++) {
        const char *out = succeeds(run_snug("train m.json --json --set loss.weight=balanced %s", splits[i])).out;
        assert_near(number_in(out, "'event': 'eval'", "loss"), loss, 1e-5);
        assert_near(number_in(out, "'event': 'eval'", "f1"), f1, 0);
    }

    /* The weights remember the counts. */
    final("--set loss.weight=balanced --set output.dir=weighted", "loss");
    const outcome alone = succeeds(run_snug("eval m.json --json --set loss.weight=balanced --set output.dir=weighted "
                                            "--set data.train.path=absent.csv"));
    assert_near(number_in(alone.out, "'event': 'eval'", "loss"), loss, 1e-5);

#define BINARY "--set data.train.columns.labels=is_rare --set model.num_classes=1 --set loss.use=bce_with_logits "
    assert_near(final(BINARY "--set loss.pos_weight=balanced", "loss"), final(BINARY "--set loss.pos_weight=5", "loss"),
                1e-6);
}

static void balanced_sampling_takes_each_class_as_often(void **state)
{
    (void)state;
#define SAMPLED "--set train.sampling=balanced "
    const double loss = final(SAMPLED, "loss");
    assert_near(final(SAMPLED, "step"), 3 * 3 * 100 / 30.0, 0);
    assert_true(final(SAMPLED, "recall") > final("", "recall") + 0.1);
    assert_near(final(SAMPLED "--set parallel.data=2 --set train.micro_batch=4", "loss"), loss, 1e-5);
    assert_near(final(SAMPLED "--set loss.weight=balanced", "loss"), loss, 1e-5);
    final(SAMPLED "--set output.dir=sampled --set train.steps=13", "loss");
    assert_near(final(SAMPLED "--set output.dir=sampled --resume", "loss"), loss, 0);
    /* Held-out samples are neither repeated nor counted. */
    assert_near(final(SAMPLED "--set data.eval=null --set data.holdout=0.2", "samples"), 24, 0);
    assert_near(final(SAMPLED "--set data.eval=null --set data.holdout=0.2", "step"), 3 * 3 * 80 / 30.0, 0);
    is_refused(run_snug("train m.json " SAMPLED "--set data.train.columns.labels=price --set loss=mse"),
               "one class for each sample");
}

static void classes_are_scored_as_the_predictions_show(void **state)
{
    (void)state;
    final(SAMPLED "--set output.dir=scored", "loss");
    const char *rows = succeeds(run_snug("predict m.json --set output.dir=scored --output -")).out;
    assert_contains(rows, "sample,class,probability,logits_0,logits_1,logits_2,label\n");
    double actual = 0, predicted = 0, found = 0;
    for (const char *line = rows; (line = strchr(line, '\n') + 1)[0];) {
        const bool says = strncmp(strchr(line, ','), ",rare,", 6) == 0,
                   is = strncmp(strchr(line, '\n') - 5, ",rare", 5) == 0;
        actual += is, predicted += says, found += is && says;
    }
    const char *out = succeeds(run_snug("eval m.json --json --set output.dir=scored")).out;
    assert_true(actual == 15 && found > 0);
    assert_near(number_in(out, "'name': 'rare'", "samples"), actual, 0);
    assert_near(number_in(out, "'name': 'rare'", "precision"), found / predicted, 1e-8);
    assert_near(number_in(out, "'name': 'rare'", "recall"), found / actual, 1e-8);
    assert_contains(succeeds(run_snug("eval m.json --set output.dir=scored")).out, "predicted as");
}

static void a_dash_among_numbers_is_refused_with_the_spelling_of_a_gap(void **state)
{
    (void)state;
    const char rows[] = "a,b,kind\n1,2,rare\n2,-,common\n3,5,common\n";
    scratch_write("dash.csv", rows, sizeof rows - 1);
    is_refused(run_snug("train m.json --set data.train.path=dash.csv"), "write a missing value as NA");
}

static void the_best_weights_follow_any_metric(void **state)
{
    (void)state;
    const char *out = succeeds(run_snug("train m.json --json --set output.dir=best --set train.keep_best=true " SAMPLED
                                        "--set train.eval_every=1 --set train.patience=4 --set train.epochs=20 "
                                        "--set train.metric_for_best_model=f1"))
                          .out;
    double best = 0, best_step = 0;
    for (const char *line = out; (line = strstr(line, "\"eval\"")); line++) {
        const double f1 = strtod(strstr(line, "\"f1\": ") + 6, NULL);
        best_step = f1 > best ? strtod(strstr(line, "\"step\": ") + 8, NULL) : best_step;
        best = fmax(best, f1);
    }
    assert_near(number_in(out, "'event': 'eval'", "step"), best_step + 4, 0);
    assert_near(number_in(succeeds(run_snug("eval m.json --json --set output.dir=best")).out, "'event': 'eval'", "f1"),
                best, 0);
    is_refused(run_snug("train m.json --set train.metric_for_best_model=r2"),
               "it has loss, accuracy, precision, recall, f1");
    const outcome misspelt =
        run_snug("train m.json --json --set output.dir=misspelt --set train.metric_for_best_model=fl");
    assert_int_equal(misspelt.exit_status, 2);
    assert_contains(misspelt.out, "it has loss, accuracy, precision, recall, f1");
    assert_null(strstr(misspelt.out, "step_ms"));
    succeeds(run_snug("train m.json --set output.dir=misspelt --set train.metric_for_best_model=f1"));
}

static void a_regression_is_scaled_by_its_training_rows_and_measured_in_its_units(void **state)
{
    (void)state;
#define PRICES                                                                                                 \
    "--set data.train.columns.labels=price --set loss=mse --set data.eval=null --set data.holdout=0.25 --set " \
    "train.shuffle=false --set optimizer.lr=0.01 --set output.dir=prices"
    final(PRICES, "loss");
    const char *out = json_text("%s", succeeds(run_snug("eval m.json --json " PRICES)).out);
    const char *rows = succeeds(run_snug("predict m.json --output - " PRICES)).out;
    assert_contains(rows, "sample,logits_0,label\n");
    double absolute = 0, squared = 0;
    int row = 90;
    for (const char *line = rows; (line = strchr(line, '\n') + 1)[0]; row++) {
        char *end;
        const double error = strtod(strchr(line, ',') + 1, &end) - price_of(row);
        assert_near(strtod(end + 1, NULL), price_of(row), 0);
        absolute += fabs(error) / 30, squared += error * error / 30;
    }
    assert_int_equal(row, ROWS);
    /* n prices that are 50 apart have the variance 2500 (n² - 1) / 12. */
    assert_near(number_in(out, "'event': 'eval'", "mae"), absolute, 0.01);
    assert_near(number_in(out, "'event': 'eval'", "r2"), 1 - squared / (2500 * (30 * 30 - 1) / 12.0), 1e-3);
    assert_near(number_in(out, "'event': 'eval'", "loss"), squared / (2500 * (90 * 90 - 1) / 12.0), 1e-4);
}

static void several_columns_are_several_labels(void **state)
{
    (void)state;
#define LABELS \
    "--set data.train.columns.labels=['is_rare','is_high'] --set loss=bce_with_logits --set output.dir=labels "
    assert_true(final(LABELS "--set train.epochs=40", "f1") > 0.8);
    assert_near(number_in(succeeds(run_snug("eval m.json --json " LABELS)).out, "'name': 'is_rare'", "samples"), 20, 0);
    static const char rows[] = "b,a\n0.9,2\n-0.9,0\n";
    scratch_write("new.csv", rows, sizeof rows - 1);
    const char *out = succeeds(run_snug("predict m.json --input new.csv --output - " LABELS)).out;
    assert_contains(out, "line 2,is_rare|is_high,");
    assert_contains(out, "line 3,,");
}

static void a_gap_is_filled_from_the_training_rows(void **state)
{
    (void)state;
    static const char rows[] = "a,b,price\nNA,1,1\n1,2,2\n3,1,3\n1000,2,4\n";
    scratch_write("gaps.csv", rows, sizeof rows - 1);
    const outcome got = succeeds(run_snug("data m.json --json --count 1 --set data.train.path=gaps.csv --set "
                                          "data.train.standardize=false " PRICES " --set output.dir=null"));
    assert_contains(got.out, json_text("'x': [2, 1, 1]"));
}

static void a_column_that_numbers_the_rows_is_an_input_only_by_name(void **state)
{
    (void)state;
    is_refused(run_snug("train m.json --set data.train.columns.x=['*']"), "column \"id\" of");
    succeeds(run_snug("train m.json --set data.train.columns.x=['*','!id'] --set output.dir=starred"));
    for (int again = 0; again < 2; again++) /* the pattern does not make an input of the earlier file */
        succeeds(run_snug("predict m.json --set data.train.columns.x=['*','!id'] --set output.dir=starred"));
    succeeds(run_snug("train m.json --set data.train.columns.x=['id','*']"));
}

static void the_page_shows_the_run_and_text_stays_text(void **state)
{
    (void)state;
    is_refused(run_snug("report m.json"), "output.dir is missing");
    is_refused(run_snug("report m.json --set output.dir=paged"), "train first");
    const double f1 =
        final("--set output.dir=paged --set train.batch=1 --set train.epochs=4 --set optimizer.lr=0.01", "f1");
    succeeds(run_snug("report m.json --set output.dir=paged"));
    char *page = read_whole_file(scratch_path("report.html"), NULL);
    static const char *const parts[] = {"<dt>Steps<dd>480<",
                                        "training loss, in means of 2<",
                                        "learning rate",
                                        "samples a second",
                                        "evaluation f1",
                                        "Confusion matrix",
                                        "<tr><th>&#60;b&#62;odd&#38;&#60;/b&#62;<td",
                                        "<td>rare<td class=n>15<"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        assert_contains(page, parts[i]);
    assert_contains(page, json_text("<dt>f1<dd>%.4g<", f1));
    assert_null(strstr(page, "<b>"));
    assert_null(strstr(page, "Left out"));

    /* The first of the worst is the one whose class gets the least probability. */
    const char *rows = succeeds(run_snug("predict m.json --set output.dir=paged --output -")).out;
    double most = 0;
    int line_of_most = 0;
    for (int line = 2; (rows = strchr(rows, '\n') + 1)[0]; line++) {
        char *end = strchr(strchr(strchr(rows, ',') + 1, ',') + 1, ',');
        double logits[3], total = 0;
        for (int i = 0; i < 3; i++)
            total += exp(logits[i] = strtod(end + 1, &end));
        const double cost = log(total) - logits[end[1] == '<' ? 0 : end[1] == 'c' ? 1 : 2];
        line_of_most = cost > most ? line : line_of_most;
        most = fmax(most, cost);
    }
    const char *first = strstr(strstr(page, "Worst samples"), " line ");
    assert_int_equal(strtol(first + 6, NULL, 10), line_of_most);
    assert_near(strtod(strstr(first, "<td class=n>") + 12, NULL), most, 1e-3 * most);
    free(page);

    static const char damaged[] = "{\"event\": \"step\", \"step\": 1, \"loss\": null, \"lr\": 0}\n\xff,,\n"
                                  "{\"event\": \"eval\", \"step\": 1, \"<i>\": -3}\n{\"event\": \"step\", \"step\": 9";
    scratch_write("paged/metrics.jsonl", damaged, sizeof damaged - 1);
    assert_contains(succeeds(run_snug("report m.json --set output.dir=paged --set data.eval.path=moved.csv")).errors,
                    "moved.csv");
    page = read_whole_file(scratch_path("report.html"), NULL);
    assert_contains(page, "<dt>Steps<dd>1<");
    assert_contains(page, "evaluation &#60;i&#62;");
    assert_null(strstr(page, "nan"));
    free(page);
}

static void tensorboard_gets_a_file_for_each_start_of_one_run(void **state)
{
    (void)state;
    static const char *const flags[] = {"--set train.steps=2", "--resume", "--set output.overwrite=true"};
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        glob_t found;
        size_t bytes;
        succeeds(run_snug("train m.json --set output.dir=board --set output.tensorboard=true %s", flags[i]));
        assert_int_equal(glob(scratch_path("board/events.out.tfevents.*"), 0, NULL, &found), 0);
        assert_int_equal(found.gl_pathc, i == 1 ? 2 : 1);
        char *file = read_whole_file(found.gl_pathv[0], &bytes);
        /* A length of 26, and the checksum that TensorBoard's writer gives it. */
        assert_memory_equal(file, "\x1a\0\0\0\0\0\0\0\x12\x9b\xd8\x2d", 12);
        assert_non_null(memmem(file, bytes, "train/loss", 10));
        assert_non_null(memmem(file, bytes, "eval/f1", 7));
        free(file);
        globfree(&found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(balanced_weights_are_those_of_scikit_learn_however_the_batch_is_split),
        cmocka_unit_test(balanced_sampling_takes_each_class_as_often),
        cmocka_unit_test(classes_are_scored_as_the_predictions_show),
        cmocka_unit_test(a_dash_among_numbers_is_refused_with_the_spelling_of_a_gap),
        cmocka_unit_test(the_best_weights_follow_any_metric),
        cmocka_unit_test(a_regression_is_scaled_by_its_training_rows_and_measured_in_its_units),
        cmocka_unit_test(several_columns_are_several_labels),
        cmocka_unit_test(a_gap_is_filled_from_the_training_rows),
        cmocka_unit_test(a_column_that_numbers_the_rows_is_an_input_only_by_name),
        cmocka_unit_test(the_page_shows_the_run_and_text_stays_text),
        cmocka_unit_test(tensorboard_gets_a_file_for_each_start_of_one_run),
    };
    return cmocka_run_group_tests(tests, write_files, NULL);
}
