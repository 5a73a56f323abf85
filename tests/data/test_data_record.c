/* What the weights record of their data applies to all later data, and that data is checked as training data is. */
#include "driver.h"

#include <math.h>
#include <stdio.h>

#define FORMAT_1 SNUG_SOURCE_DIR "/tests/data/fixtures/format-1/"
#define ONE_THREAD "'device': {'use': 'cpu', 'threads': 1}"
#define LINEAR "'model': {'use': 'zoo', 'name': 'mlp', 'depth': 0}, " ONE_THREAD
#define TRAINED "'weights': 'trained.safetensors'"
#define CSV(path, more) "{'use': 'csv', 'path': '" path "', 'columns': {'x': ['*'], 'labels': ['y']}" more "}"

static double step_loss(harness *test)
{
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_step(test->runtime, NULL, &result));
    return result.loss;
}

static double eval_loss(harness *test)
{
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_evaluate(test->runtime, NULL, &result));
    return result.loss;
}

static void train_and_close(harness *test)
{
    assert_ok(test, snug_train(test->runtime));
    assert_ok(test, snug_save_weights(test->runtime, scratch_path("trained.safetensors")));
    assert_ok(test, snug_save_snapshot(test->runtime, scratch_path("trained.snug")));
    harness_close(test);
}

static void assert_head(harness *test, int64_t outputs, int64_t inputs)
{
    snug_array weight;
    assert_ok(test, snug_list_weight(test->runtime, 0, &weight));
    assert_int_equal(weight.type.shape[0], outputs);
    assert_int_equal(weight.type.shape[1], inputs);
}

static snug_status keep_first_value(void *user, const snug_prediction *prediction)
{
    *(float *)user = *(const float *)prediction->outputs.arrays[0].data;
    return SNUG_OK;
}

/* ---- A plugin that records nothing ---- */

static double last_gain;

static snug_status describe_plain(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)context;
    last_gain = snug_attr_float(host->options, "gain");
    out_info->samples = 4;
    return SNUG_OK;
}

static snug_status bind_plain(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)host, (void)fields, (void)count;
    return SNUG_OK;
}

static snug_status read_plain(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host;
    for (int32_t i = 0; i < 2; i++)
        memset(read->arrays[i].data, 0, (size_t)snug_type_bytes(&read->arrays[i].type));
    *out_count = read->count;
    return SNUG_OK;
}

static void open_plain(harness *test, const char *more, const char *data)
{
    static const snug_option options[] = {
        SNUG_OPTION("gain", FLOAT, "1", .help = "prepares"),
        SNUG_OPTION("retries", INT, "0", .flags = SNUG_OPTION_PER_FILE, .help = "does not"),
        {0}};
    static const snug_data table = {sizeof table, describe_plain, bind_plain, .read = read_plain};
    static const snug_entry entry = {sizeof entry, "data", "plain", .options = options, .table = &table};
    harness_open(test, "{" LINEAR ", %s 'train': {'batch': 2, 'steps': 1}, 'data': {%s}}", more, data);
    assert_ok(test, snug_add_entry(test->runtime, &entry, NULL));
    last_gain = 0;
}

static void test_any_plugins_options_apply_or_are_checked(void **state)
{
    static const struct {
        const char *data;
        bool trains;
        double gain;
    } cases[] = {{"'eval': 'plain'", false, 3},
                 {"'eval': {}", false, 3},
                 {"'eval': {'use': 'plain', 'gain': 5}", false, 5},
                 {"'train': {'use': 'plain', 'gain': 3.0, 'retries': 9}, 'eval': {}", false, 3},
                 {"'train': 'plain'", true, 3},
                 {"'train': {'use': 'plain', 'gain': 2}, 'eval': 'plain'", true, 2},
                 {"'train': 'plain', 'fresh': true", true, 1}};
    harness test;
    (void)state;
    open_plain(&test, "", "'train': {'use': 'plain', 'gain': 3}");
    train_and_close(&test);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        open_plain(&test, TRAINED ",", cases[i].data);
        assert_ok(&test, cases[i].trains ? snug_train(test.runtime) : snug_evaluate(test.runtime, NULL, NULL));
        assert_near(last_gain, cases[i].gain, 0);
        harness_close(&test);
    }
    open_plain(&test, TRAINED ",", "'train': {'use': 'plain', 'gain': 2}, 'eval': 'plain'");
    assert_fails(&test, snug_evaluate(test.runtime, NULL, NULL), SNUG_BAD_INPUT,
                 "data.train.gain: the weights were trained with 3");
    harness_close(&test);
    for (int planned = 0; planned < 2; planned++) {
        open_plain(&test, "", "'train': {'use': 'plain', 'gain': 2}");
        assert_ok(&test, planned ? snug_plan(test.runtime) : SNUG_OK);
        assert_fails(&test, snug_load_snapshot(test.runtime, scratch_path("trained.snug")), SNUG_BAD_INPUT, "gain");
        assert_ok(&test, snug_train(test.runtime));
        assert_near(last_gain, 2, 0);
        harness_close(&test);
    }
}

/* ---- Tables ---- */

static void test_class_numbers_last(void **state)
{
    const char *first = "{" LINEAR ", 'data': {'train': " CSV("a.csv", "") "}, 'optimizer': {'lr': 0.3}, "
                                                                           "'train': {'batch': 3, 'steps': 100}}";
    harness test;
    (void)state;
    scratch_text("a.csv", "p,q,y\n1,0,ant\n0,1,bee\n-1,-1,cat\n");
    harness_open(&test, "%s", first);
    train_and_close(&test);

    scratch_text("a.csv", "q,p,y\n1,0,bee\n-1,-1,cat\n");
    harness_open(&test, "{" LINEAR ", " TRAINED ", 'data': {'train': " CSV("a.csv", "") "}, 'train': {'batch': 2}}");
    assert_near(step_loss(&test), 0, 0.01);
    assert_head(&test, 3, 2);
    harness_close(&test);

    scratch_text("a.csv", "p,q,y\n1,0,wasp\n0,1,bee\n-1,-1,cat\n");
    harness_open(&test, "%s", first);
    assert_fails(&test, snug_load_snapshot(test.runtime, scratch_path("trained.snug")), SNUG_BAD_INPUT,
                 "the class \"wasp\" is not among");
    harness_close(&test);

    /* Weights that arrive after the data was opened and planned for. */
    harness_open(&test, "%s", first);
    scratch_text("a.csv", "q,p,y\n1,0,bee\n-1,-1,cat\n");
    assert_ok(&test, snug_set(test.runtime, "model.num_classes", "3"));
    assert_ok(&test, snug_plan(test.runtime));
    assert_ok(&test, snug_load_weights(test.runtime, scratch_path("trained.safetensors")));
    assert_near(step_loss(&test), 0, 0.01);
    harness_close(&test);
}

static void test_the_zoo_takes_its_sizes_from_the_data(void **state)
{
    static const struct {
        const char *table, *loss;
        int64_t outputs, inputs;
    } cases[] = {{"a,b,y\n1,2,p\n1,3,q\n1,4,r\n", "cross_entropy", 3, 2},
                 {"a,y\n1,0\n2,11\n", "cross_entropy", 12, 1},
                 {"a,y\n1,no\n2,yes\n", "bce_with_logits", 1, 1},
                 {"a,b,c,y\n1,2,3,7\n", "mse", 1, 3}};
    harness test;
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        scratch_text("a.csv", cases[i].table);
        harness_open(&test,
                     "{" LINEAR
                     ", 'loss': '%s', 'data': {'train': " CSV("a.csv", "") "}, 'train': {'batch': 2, 'steps': 1}}",
                     cases[i].loss);
        assert_head(&test, cases[i].outputs, cases[i].inputs);
        train_and_close(&test);
        harness_open(&test, "{" LINEAR ", 'data': {'train': " CSV("absent.csv", "") "}}");
        assert_ok(&test, snug_load_weights(test.runtime, scratch_path("trained.safetensors")));
        assert_head(&test, cases[i].outputs, cases[i].inputs);
        harness_close(&test);
    }
}

static void test_predictions_are_in_the_units_of_the_target(void **state)
{
    harness test;
    float predicted = 0;
    (void)state;
    scratch_text("a.csv", "a,y\n1,250000\n2,300000\n3,350000\n");
    harness_open(
        &test,
        "{" LINEAR ", 'loss': 'mse', 'data': {'train': " CSV(
            "a.csv",
            ", 'standardize': true") "}, "
                                     "'optimizer': {'use': 'sgd', 'lr': 0.3}, 'train': {'batch': 3, 'steps': 30}}");
    train_and_close(&test);
    scratch_text("new.csv", "a\n5\n");
    harness_open(&test, "{" LINEAR ", " TRAINED ", 'data': {'predict': {'path': 'new.csv'}}}");
    assert_ok(&test, snug_predict_data(test.runtime, keep_first_value, &predicted));
    assert_near(predicted / 450000, 1, 1e-5);
    harness_close(&test);
}

static void test_evaluation_data_names_its_own_file(void **state)
{
    harness test;
    (void)state;
    scratch_text("a.csv", "a,y\n1,0\n2,1\n");
    harness_open(&test, "{" LINEAR ", 'data': {'train': " CSV("a.csv", "") ", 'eval': {'skip_bad': true}}}");
    assert_fails(&test, snug_evaluate(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "data.eval.path: is missing");
    harness_close(&test);
}

/* The files were written by the first release after step 2, and the losses are those with which it went on. */
static void test_files_with_no_record_go_on_as_they_did(void **state)
{
    static const struct {
        const char *target, *more;
        double losses[3];
    } runs[] = {{"kind", "}", {2.76739573, 3.74064064, 2.87507901}},
                {"y", ", 'num_classes': 1}, 'loss': 'mse'", {162950.688, 136988.083, 55695.6297}}};
#define OLD_RUN                                                                                                   \
    "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 2, 'depth': 0%s, 'optimizer': {'use': 'sgd', 'lr': 0.1}, " \
    "'data': {'train': {'use': 'csv', 'path': '" FORMAT_1 "table.csv', 'columns': {'x': ['a', 'b'], 'labels': "   \
    "['%s']}, 'standardize': true}, 'holdout': 0.25}, 'train': {'batch': 4, 'seed': 3}, " ONE_THREAD "}"
    harness test;
    (void)state;
    for (size_t i = 0; i < 3; i++) {
        const size_t run = i > 0;
        const char *path = json_text(FORMAT_1 "%s.snug", runs[run].target);
        for (int step = 0; step < 2; step++) {
            harness_open(&test, OLD_RUN, runs[run].more, runs[run].target);
            assert_ok(&test, i == 2 ? snug_plan(test.runtime) : SNUG_OK);
            assert_ok(&test, snug_load_snapshot(test.runtime, path));
            assert_near(step_loss(&test) / runs[run].losses[step], 1, 1e-5);
            if (step == 1)
                assert_near(eval_loss(&test) / runs[run].losses[2], 1, 1e-5);
            assert_ok(&test, snug_save_snapshot(test.runtime, path = scratch_path("again.snug")));
            harness_close(&test);
        }
    }
    harness_open(&test, OLD_RUN, "}, 'weights': '" FORMAT_1 "kind.safetensors'", "kind");
    assert_near(eval_loss(&test), 2.98040619, 1e-5);
    harness_close(&test);
}

/* Of 16 rows, with a gap in the first and text in the last four that only those have, if `is_odd`. */
static void write_table_with_end(bool is_odd)
{
    const char *text = "c,a,b,y\n";
    for (int i = 0; i < 16; i++)
        text = is_odd && i >= 12 ? json_text("%s%s,%d.5,,%d\n", text, i % 2 ? "amber" : "", 1000 * i, 50 * i)
                                 : json_text("%s%s,%s,%d.5,%d\n", text, i % 2 ? "red" : "blue",
                                             i ? json_text("%d.5", i % 5) : "", i % 7, i % 3);
    scratch_text("table.csv", text);
}

static void test_nothing_of_held_out_rows_reaches_training(void **state)
{
#define HELD_RUN                                                     \
    "{" LINEAR ", 'loss': 'mse', 'data': {'train': " CSV(            \
        "table.csv", ", 'standardize': true") ", 'holdout': 0.25}, " \
                                              "'train': {'batch': 4, 'steps': 3, 'shuffle': %s}%s}"
    double losses[2][3];
    harness test;
    (void)state;
    for (int is_odd = 0; is_odd < 2; is_odd++) {
        write_table_with_end(is_odd);
        harness_open(&test, HELD_RUN, "false", "");
        for (int step = 0; step < 3; step++)
            losses[is_odd][step] = step_loss(&test);
        assert_head(&test, 1, 5);
        harness_close(&test);
    }
    assert_memory_equal(losses[0], losses[1], sizeof losses[0]);

    /* Later uses, which know only training's categories, find the same rows. */
    const char *text = "c,a,y\n";
    for (int i = 0; i < 60; i++)
        text = json_text("%skind %d,%d.5,%d\n", text, i < 30 ? i % 3 : i, i, i % 7);
    scratch_text("table.csv", text);
    for (int shuffles = 0; shuffles < 2; shuffles++) {
        harness_open(&test, HELD_RUN, shuffles ? "true" : "false", "");
        assert_ok(&test, snug_train(test.runtime));
        const double loss = eval_loss(&test);
        train_and_close(&test);
        harness_open(&test, HELD_RUN, shuffles ? "true" : "false", ", " TRAINED);
        assert_near(eval_loss(&test), loss, 1e-6);
        harness_close(&test);
        harness_open(&test, HELD_RUN, shuffles ? "true" : "false", "");
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("trained.snug")));
        assert_near(eval_loss(&test), loss, 1e-6);
        harness_close(&test);
    }
}

/* ---- Values ---- */

static void test_values_are_checked_in_evaluation_too(void **state)
{
    float x[2] = {1, NAN}, labels[2] = {0.5F, 1};
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {2, 1}}, x}, {"labels", {SNUG_F32, 1, {2}}, labels}};
    harness test;
    (void)state;
    harness_open(&test, "{'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 1, 'width': 4, 'num_classes': 1}, "
                        "'loss': 'bce_with_logits'}");
    assert_fails(&test, snug_evaluate(test.runtime, &(snug_batch){arrays, 2}, NULL), SNUG_NOT_FINITE,
                 "sample 1 of the batch: the input \"x\" holds nan");
    x[1] = 2;
    assert_ok(&test, snug_evaluate(test.runtime, &(snug_batch){arrays, 2}, NULL));
    for (int i = 0; i < 2; i++) {
        labels[1] = i ? -1 : 1.5F;
        assert_fails(&test, (i ? snug_step : snug_evaluate)(test.runtime, &(snug_batch){arrays, 2}, NULL),
                     SNUG_BAD_INPUT, "but the loss takes 0 to 1");
    }
    harness_close(&test);
}

static void test_a_misspelt_optional_input_is_named(void **state)
{
    int64_t ids[2] = {1, 1}, label = 0;
    snug_array arrays[] = {{"input_ids", {SNUG_I64, 2, {1, 2}}, ids},
                           {"labels", {SNUG_I64, 1, {1}}, &label},
                           {"attention_masks", {SNUG_I64, 2, {1, 2}}, ids}};
    harness test;
    (void)state;
    harness_open(&test,
                 "{'model': {'use': 'zoo', 'name': 'bert', 'layers': 1, 'width': 8, 'heads': 2, 'vocabulary': 4}}");
    assert_fails(&test, snug_step(test.runtime, &(snug_batch){arrays, 3}, NULL), SNUG_BAD_INPUT,
                 "no input \"attention_masks\"; did you mean \"attention_mask\"?");
    arrays[2].name = "attn_mask";
    assert_fails(&test, snug_step(test.runtime, &(snug_batch){arrays, 3}, NULL), SNUG_BAD_INPUT, "\"attention_mask\"?");
    arrays[2].name = "ids";
    assert_ok(&test, snug_step(test.runtime, &(snug_batch){arrays, 3}, NULL));
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_plugins_options_apply_or_are_checked),
        cmocka_unit_test(test_class_numbers_last),
        cmocka_unit_test(test_the_zoo_takes_its_sizes_from_the_data),
        cmocka_unit_test(test_predictions_are_in_the_units_of_the_target),
        cmocka_unit_test(test_evaluation_data_names_its_own_file),
        cmocka_unit_test(test_files_with_no_record_go_on_as_they_did),
        cmocka_unit_test(test_nothing_of_held_out_rows_reaches_training),
        cmocka_unit_test(test_values_are_checked_in_evaluation_too),
        cmocka_unit_test(test_a_misspelt_optional_input_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
