/* The file of a model that was trained on a table takes and gives the table's own units. */
#include "writer.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_VALUES = 16 };

#define TRAINING(columns, more)                                                                                 \
    "'loss': {'use': 'mse', 'output': 'y'}, 'train': {'batch': 2, 'steps': 2}, 'data': {'train': {'use': "      \
    "'csv', 'path': 'table.csv', 'standardize': true, 'columns': {'x': " columns ", 'labels': ['p', 'q']}" more \
    "}, 'predict': {'path': 'table.csv'}}"

typedef struct predictions {
    float values[MOST_VALUES];
    int64_t count;
} predictions;

static snug_status keep(void *user, const snug_prediction *prediction)
{
    predictions *kept = user;
    const snug_array *y = &prediction->outputs.arrays[0];
    memcpy(kept->values + kept->count, y->data, (size_t)snug_type_bytes(&y->type));
    kept->count += snug_type_elements(&y->type);
    return SNUG_OK;
}

static void assert_alike(const predictions *got, const predictions *wanted)
{
    for (int64_t i = 0; i < wanted->count; i++)
        assert_near(got->values[i], wanted->values[i], 1e-4 * fabsf(wanted->values[i]));
}

static predictions train_and_export(const char *model, const char *keys, const char *words)
{
    static const char table[] = "a,c,d,p,q\n100,red,2024-01-01,5000,-1\n,blue,2024-01-02,7000,-2\n"
                                "400,red,2024-01-05,6500,-4\n250,blue,2024-01-09,9000,-3\n";
    const snug_export_request request = {sizeof request, "onnx", .path = scratch_path("trained.onnx")};
    predictions wanted = {0};
    harness test;
    scratch_write("table.csv", table, strlen(table));
    unlink(request.path);
    open_model(&test, model, keys);
    assert_ok(&test, snug_train(test.runtime));
    assert_ok(&test, snug_predict_data(test.runtime, keep, &wanted));
    assert_ok(&test, snug_export(test.runtime, &request));
    assert_contains(test.events, words);
    harness_close(&test);

    /* Snug reads it as the model alone, so the same manifest scales nothing twice. */
    predictions again = {0};
    harness_open(&test, "{'model': {'use': 'onnx', 'path': 'trained.onnx'}, %s}", keys);
    assert_ok(&test, snug_predict_data(test.runtime, keep, &again));
    assert_alike(&again, &wanted);
    harness_close(&test);
    return wanted;
}

/* Under other names, the added nodes run as they would in another program. */
static void assert_file_gives(const snug_array *raw, const predictions *wanted)
{
    size_t bytes;
    char *file = read_whole_file(scratch_path("trained.onnx"), &bytes);
    for (char *at = file; (at = memmem(at, bytes - (size_t)(at - file), "snug.preparation/", 17));)
        *at = 'S';
    scratch_write("renamed.onnx", file, bytes);
    free(file);
    predictions got = {0};
    snug_array y = {"y", {SNUG_F32, 2, {wanted->count / 2, 2}}, got.values};
    harness test;
    harness_open(&test, "{'model': {'use': 'onnx', 'path': 'renamed.onnx', 'roles': {'*': 'buffer'}}}");
    assert_ok(&test, snug_predict(test.runtime, &(snug_batch){raw, 1}, &y, 1));
    assert_alike(&got, wanted);
    harness_close(&test);
}

static void numbers_gaps_categories_and_dates_go_in_as_they_are(void **state)
{
    float rows[] = {100, 7, 0, 1, 19723, NAN, 7, 1, 0, 19724, 400, 7, 0, 1, 19727, 250, 7, 1, 0, 19731};
    (void)state;
    for (const char *type = "fd"; *type; type++) {
        const predictions wanted = train_and_export(
            json_text("input x %c[N,5]; tensor w %c[5,2]; h = MatMul(x,w); y = Tanh(h); output y %c[N,2]", *type, *type,
                      *type),
            TRAINING("['a', 'c', 'd']", ""),
            "its flag; \"c\" one-hot over \"blue\", \"red\"; \"d\" in days since 1970");
        assert_int_equal(wanted.count, 8);
        assert_file_gives(&(snug_array){"x", {SNUG_F32, 2, {4, 5}}, rows}, &wanted);
    }
}

static void windows_are_scaled_along_their_columns(void **state)
{
    float by_row[] = {19723, 5000, 19724, 7000, 19727, 6500, 19724, 7000, 19727, 6500, 19731, 9000};
    float by_column[] = {19723, 19724, 19727, 5000, 7000, 6500, 19724, 19727, 19731, 7000, 6500, 9000};
    const snug_array raw[] = {{"x", {SNUG_F32, 3, {2, 3, 2}}, by_row}, {"x", {SNUG_F32, 3, {2, 2, 3}}, by_column}};
    (void)state;
    for (int i = 0; i < 2; i++) {
        const predictions wanted = train_and_export(
            json_text("input x f[N,%s]; tensor w f[6,2]; h = Flatten(x); y = MatMul(h,w); output y f[N,2]",
                      i ? "2,3" : "3,2"),
            TRAINING("['d', 'p']", ", 'window': 3"), "gives \"y\" in the table's own units");
        assert_int_equal(wanted.count, 4);
        assert_file_gives(&raw[i], &wanted);
    }
}

static void what_no_node_can_do_is_named(void **state)
{
    (void)state;
    train_and_export("input x f[N,1]; tensor w f[1,2]; tensor yes t[] 1\n"
                     "h = If(yes) then_branch={ a = Tanh(x); output a } else_branch={ b = Relu(x); output b }\n"
                     "y = MatMul(h,w); output y f[N,2]",
                     TRAINING("['d']", ""), "must fill and standardize \"x\"");
    train_and_export(
        "input x f[N,1]; tensor w f[1,2]; y = MatMul(x,w); output y f[N,2]; loss = ReduceMean(y); output loss",
        TRAINING("['d']", ""), "gives \"y\" in");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_gaps_categories_and_dates_go_in_as_they_are),
        cmocka_unit_test(windows_are_scaled_along_their_columns),
        cmocka_unit_test(what_no_node_can_do_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
