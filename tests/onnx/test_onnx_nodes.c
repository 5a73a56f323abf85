/* ONNX's own node tests, from Debian's libonnx-testdata or from the folder in ONNX_NODE_TESTS.
 *
 * Each runs twice. First its inputs are initializers, so that those which decide a shape are constants. Then the rest
 * are fed as the second of three samples, which takes every operator through the rules for a fixed batch size.
 * A corrupted copy, or as many as ONNX_CORRUPTIONS says, must compile or be refused.
 * ONNX_ONLY chooses tests by a glob, and ONNX_VERBOSE says why each skipped one is skipped. */
#include "writer.h"

#include "common/text.h"
#include "model/onnx/step.h"

#include <glob.h>
#include <math.h>
#include <pb_decode.h>
#include <snug/half.h>
#include <stdio.h>
#include <stdlib.h>

#define DEBIAN_TESTS "/usr/share/libonnx-testdata/data/node"

enum { MOST_PORTS = 12, SAMPLES = 3, CHOSEN_SAMPLE = 1 };

typedef struct stored_tensor {
    char *file;
    size_t file_bytes;
    char name[100];
    snug_array array; /* the dtype is 0 if Snug lacks it */
} stored_tensor;

typedef struct node_test {
    const char *name;
    char *model;
    size_t model_bytes;
    stored_tensor inputs[MOST_PORTS], outputs[MOST_PORTS];
    int input_count, output_count;
    bool fed[MOST_PORTS];
    char fault[600];
} node_test;

static const struct {
    const char *pattern, *reason;
} exceptions[] = {
    {"test_batchnorm_*_training_mode", "the graph's mode decides whether batch norm trains"},
    {"test_training_dropout*", "the graph's mode decides whether dropout is on"},
    {"test_bernoulli*", "its expected output is one draw of NumPy's generator"},
    {"test_resize_downsample_scales_*_align_corners", "its expected output is from before ONNX corrected the formula"},
    {"test_scan_sum", "it has the form of opset 8"},
    {"test_*BFLOAT16*", "its bfloat16 data is stored as uint16, or rounded"},
};

/* Finds the next field of that number, and leaves its bytes in `out`. */
static bool next_field(pb_istream_t *in, uint32_t wanted, pb_istream_t *out)
{
    pb_wire_type_t type;
    uint32_t number;
    bool ended;
    while (pb_decode_tag(in, &type, &number, &ended)) {
        uint64_t length = 0;
        if (type == PB_WT_STRING)
            assert_true(pb_decode_varint(in, &length));
        const pb_byte_t *start = in->state;
        assert_true(type == PB_WT_STRING ? pb_read(in, NULL, length) : pb_skip_field(in, type));
        *out = pb_istream_from_buffer(start, (size_t)((const pb_byte_t *)in->state - start));
        if (number == wanted)
            return true;
    }
    return false;
}

/* Empty if there is none. */
static pb_istream_t field_of(pb_istream_t in, uint32_t wanted)
{
    pb_istream_t out;
    return next_field(&in, wanted, &out) ? out : pb_istream_from_buffer((const pb_byte_t *)"", 0);
}

static int64_t number_in(pb_istream_t in)
{
    uint64_t value = 0;
    return pb_decode_varint(&in, &value) ? (int64_t)value : 0;
}

static void load_tensor(stored_tensor *tensor, const char *path)
{
    static const snug_dtype dtypes[64] = {[1] = SNUG_F32,  [2] = SNUG_U8,   [6] = SNUG_I32, [7] = SNUG_I64,
                                          [9] = SNUG_BOOL, [10] = SNUG_F16, [11] = SNUG_F64};
    tensor->file = read_whole_file(path, &tensor->file_bytes);
    const pb_istream_t whole = pb_istream_from_buffer((pb_byte_t *)tensor->file, tensor->file_bytes);
    snug_type *type = &tensor->array.type;
    type->dtype = dtypes[number_in(field_of(whole, 2)) & 63];
    for (pb_istream_t in = whole, dim; next_field(&in, 1, &dim);)
        type->shape[type->rank++] = number_in(dim);
    const pb_istream_t raw = field_of(whole, 9);
    if ((int64_t)raw.bytes_left != snug_type_bytes(type))
        type->dtype = 0;
    tensor->array.data = raw.state;
    tensor->array.name = tensor->name;
}

/* Returns how many ports the graph has in that field, or -1 if one is no tensor of a type that Snug has. */
static int load_ports(const char *folder, pb_istream_t graph, uint32_t field, stored_tensor *tensors)
{
    int count = 0;
    for (pb_istream_t info; next_field(&graph, field, &info); count++) {
        if (!field_of(field_of(info, 2), 1).bytes_left)
            return -1;
        char path[4096];
        snprintf(path, sizeof path, "%s/test_data_set_0/%s_%d.pb", folder, field == 11 ? "input" : "output", count);
        load_tensor(&tensors[count], path);
        const pb_istream_t name = field_of(info, 1);
        memcpy(tensors[count].name, name.state, name.bytes_left);
        if (!tensors[count].array.type.dtype)
            return -1;
    }
    return count;
}

static double element_at(const snug_array *array, int64_t index)
{
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        uint16_t f16;
        uint8_t u8;
    } value = {0};
    const int64_t width = snug_dtype_bytes(array->type.dtype);
    memcpy(&value, (const char *)array->data + index * width, (size_t)width);
    switch (array->type.dtype) {
    case SNUG_F64: return value.f64;
    case SNUG_F32: return value.f32;
    case SNUG_F16: return snug_f16_to_float(value.f16);
    case SNUG_I64: return (double)value.i64;
    case SNUG_I32: return value.i32;
    default: return value.u8;
    }
}

static snug_type with_samples(snug_type type)
{
    memmove(type.shape + 1, type.shape, (size_t)type.rank++ * sizeof *type.shape);
    type.shape[0] = SAMPLES;
    return type;
}

/* The other samples hold the same elements in reverse, so that they are valid but different. */
static snug_array among_other_samples(const snug_array *one)
{
    const int64_t count = snug_type_elements(&one->type), width = snug_dtype_bytes(one->type.dtype);
    const bool reverse = snug_dtype_is_float(one->type.dtype) || one->type.dtype == SNUG_BOOL;
    char *data = malloc((size_t)(SAMPLES * count * width));
    for (int64_t i = 0; i < SAMPLES * count; i++) {
        const int64_t from = i / count != CHOSEN_SAMPLE && reverse ? count - 1 - i % count : i % count;
        memcpy(data + i * width, (const char *)one->data + from * width, (size_t)width);
    }
    return (snug_array){one->name, with_samples(one->type), data};
}

static void compare(node_test *test, const snug_array *got, const snug_array *wanted, bool among_samples)
{
    const int64_t count = snug_type_elements(&wanted->type);
    const snug_type all = with_samples(wanted->type);
    const bool batched = among_samples && snug_type_same_shape(&got->type, &all);
    const snug_dtype dtype = snug_dtype_is_float(wanted->type.dtype) ? SNUG_F32 : wanted->type.dtype;
    if (got->type.dtype != dtype || (!batched && !snug_type_same_shape(&got->type, &wanted->type))) {
        snprintf(test->fault, sizeof test->fault, "%s is %s, not %s", got->name, snug_show_type(&got->type).text,
                 snug_show_type(&wanted->type).text);
        return;
    }
    for (int64_t i = 0; i < count && !*test->fault; i++) {
        const double a = element_at(got, batched * CHOSEN_SAMPLE * count + i), b = element_at(wanted, i);
        /* ONNX's own tolerances, but for results of float32 sums that cancel. */
        if (a != b && !(isnan(a) && isnan(b)) && !(dtype == SNUG_F32 && fabs(a - b) <= 1e-6 + 1e-3 * fabs(b)))
            snprintf(test->fault, sizeof test->fault, "%s[%d] is %g, not %g", got->name, (int)i, a, b);
    }
}

/* Weights and index tensors are data. The first run has shown which floats are weights. */
static bool choose_fed_inputs(node_test *test, const harness *run)
{
    /* A reduced loss spans the batch. */
    if (test->outputs[0].array.type.rank == 0 && (strstr(test->name, "nllloss") || strstr(test->name, "_sce_")))
        return false;
    bool any = false;
    for (int i = 0; i < test->input_count; i++) {
        const snug_type *type = &test->inputs[i].array.type;
        test->fed[i] = !snug_dtype_is_float(type->dtype) && type->rank >= 2 && !strstr(test->name, "nonzero");
        snug_array weight;
        for (int k = 0; !snug_list_weight(run->runtime, k, &weight) && weight.name; k++)
            test->fed[i] |= strcmp(weight.name, test->inputs[i].name) == 0;
        /* Batch norm's parameters are the same for the whole batch. */
        test->fed[i] &= snug_type_elements(type) > 0 && !(i > 0 && strstr(test->name, "batchnorm"));
        any |= test->fed[i];
    }
    return any;
}

static message with_bound_inputs(const node_test *test, bool among_samples)
{
    message model = {0}, graph = write_graph(among_samples ? "" : "input sample f[N]");
    for (int i = 0; i < test->input_count; i++) {
        message tensor = {0};
        put_bytes(&tensor, test->inputs[i].file, test->inputs[i].file_bytes);
        put_field(&tensor, 8, test->inputs[i].name, strlen(test->inputs[i].name));
        if (test->fed[i])
            free(tensor.data);
        else
            put_message(&graph, 5, tensor);
    }
    put_bytes(&model, test->model, test->model_bytes);
    put_message(&model, 7, graph);
    return model;
}

static void open_from_memory(harness *run, const message *model, bool whole_examples)
{
    harness_open(run,
                 "{'model': {'use': 'onnx', 'path': '/model.onnx', 'whole_examples': %s}, 'device': {'use': 'cpu', "
                 "'threads': 1}}",
                 whole_examples ? "true" : "false");
    assert_ok(run, snug_add_file(run->runtime, "/model.onnx", model->data, (int64_t)model->bytes));
}

/* Returns whether a run among samples should follow. */
static bool run_once(node_test *test, bool among_samples)
{
    const message model = with_bound_inputs(test, among_samples);
    harness run;
    open_from_memory(&run, &model, among_samples);

    snug_array arrays[MOST_PORTS], outputs[MOST_PORTS] = {{0}};
    snug_batch batch = {arrays, 0};
    if (!among_samples)
        arrays[batch.count++] = (snug_array){"sample", {SNUG_F32, 1, {1}}, calloc(1, sizeof(float))};
    for (int i = 0; i < test->input_count; i++)
        if (test->fed[i])
            arrays[batch.count++] = among_other_samples(&test->inputs[i].array);
    for (int i = 0; i < test->output_count; i++)
        outputs[i].name = test->outputs[i].name;

    snug_status status = snug_predict(run.runtime, &batch, outputs, test->output_count);
    for (int i = 0; i < test->output_count && !status; i++)
        outputs[i].data = malloc((size_t)snug_type_bytes(&outputs[i].type) + 1);
    if (status || snug_predict(run.runtime, &batch, outputs, test->output_count))
        snprintf(test->fault, sizeof test->fault, "%s", snug_error_message(run.runtime));
    for (int i = 0; i < test->output_count && !*test->fault; i++)
        compare(test, &outputs[i], &test->outputs[i].array, among_samples);
    if (*test->fault && among_samples)
        strncat(test->fault, " (among samples)", sizeof test->fault - strlen(test->fault) - 1);
    const bool again = !*test->fault && !among_samples && choose_fed_inputs(test, &run);

    for (int i = 0; i < batch.count; i++)
        free(arrays[i].data);
    for (int i = 0; i < test->output_count; i++)
        free(outputs[i].data);
    harness_close(&run);
    free(model.data);
    return again;
}

/* Changes one byte of the nodes or of the end of the file, where the last constants lie. */
static void compile_corrupted(const node_test *test, uint64_t *seed)
{
    const message model = with_bound_inputs(test, false);
    const int64_t reach = test->model_bytes < 300 ? (int64_t)test->model_bytes : 300;
    const int64_t offset = test_random_below(seed, reach), kind = test_random_below(seed, 6);
    uint8_t *byte = kind < 4 ? model.data + offset : model.data + model.bytes - 1 - offset;
    *byte = kind % 2 ? (uint8_t)test_random(seed) : (uint8_t)test_random_below(seed, 5);

    harness run;
    open_from_memory(&run, &model, false);
    const snug_batch batch = {&(snug_array){"sample", {SNUG_F32, 1, {1}}, &(float){0}}, 1};
    const snug_status status = snug_predict(run.runtime, &batch, &(snug_array){0}, 1);
    assert_fails(&run, status, status ? SNUG_BAD_INPUT : SNUG_OK, "");
    harness_close(&run);
    free(model.data);
}

/* Returns why the test was skipped, or NULL. */
static const char *run_case(node_test *test, const char *folder)
{
    for (size_t i = 0; i < sizeof exceptions / sizeof *exceptions; i++)
        if (snug_pattern_matches(exceptions[i].pattern, test->name))
            return exceptions[i].reason;
    test->model = read_whole_file(json_text("%s/model.onnx", folder), &test->model_bytes);
    const pb_istream_t graph = field_of(pb_istream_from_buffer((pb_byte_t *)test->model, test->model_bytes), 7);
    test->input_count = load_ports(folder, graph, 11, test->inputs);
    test->output_count = load_ports(folder, graph, 12, test->outputs);
    if (test->input_count < 0 || test->output_count < 0)
        return "an input or output is no tensor of a type that Snug has";
    const char *rounds = getenv("ONNX_CORRUPTIONS");
    uint64_t seed = test->model_bytes;
    for (int round = rounds ? atoi(rounds) : 1; round > 0; round--)
        compile_corrupted(test, &seed);
    if (run_once(test, false))
        run_once(test, true);
    return strstr(test->fault, "Snug lacks these operators") ? "Snug does not list its operator" : NULL;
}

static void node_tests_pass(void **state)
{
    (void)state;
    const char *folder = getenv("ONNX_NODE_TESTS"), *only = getenv("ONNX_ONLY");
    glob_t found;
    if (glob(json_text("%s/%s", folder ? folder : DEBIAN_TESTS, only ? only : "test_*"), 0, NULL, &found)) {
        print_message("no node tests: install libonnx-testdata\n");
        skip();
    }
    int passed = 0, failed = 0, skipped = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        node_test test = {.name = strrchr(found.gl_pathv[i], '/') + 1};
        const char *reason = run_case(&test, found.gl_pathv[i]);
        if (reason ? getenv("ONNX_VERBOSE") != NULL : *test.fault != 0)
            print_message("%s %s: %s\n", reason ? "skipped" : "FAILED", test.name, reason ? reason : test.fault);
        ++*(reason ? &skipped : *test.fault ? &failed : &passed);
        free(test.model);
        for (int k = 0; k < MOST_PORTS; k++) {
            free(test.inputs[k].file);
            free(test.outputs[k].file);
        }
    }
    globfree(&found);
    print_message("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    assert_int_equal(failed, 0);

    /* The manual's count is for one release of the tests. */
    char *manual = read_whole_file(SNUG_SOURCE_DIR "/docs/operators.md", NULL);
    if (!folder && strstr(manual, json_text(" of the %d node tests", passed + skipped)))
        assert_contains(manual, json_text("%d of the %d node tests", passed, passed + skipped));
    free(manual);
}

static void the_manual_lists_every_operator(void **state)
{
    (void)state;
    char *manual = read_whole_file(SNUG_SOURCE_DIR "/docs/onnx.md", NULL), *list = strstr(manual, "\n## Operators\n");
    assert_non_null(list);
    list = strstr(list, "\n|");
    *strstr(list, "\n\n") = 0;
    int ticks = 0, count = 0;
    for (const char *letter = list; *letter; letter++)
        ticks += *letter == '`';
    for (const translator *const *table = translator_tables; *table; table++)
        for (const translator *row = *table; row->op_type; row++, count++)
            assert_contains(list, json_text("`%s`", row->op_type));
    assert_int_equal(ticks, 2 * count);
    free(manual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(node_tests_pass),
        cmocka_unit_test(the_manual_lists_every_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
