/* Shape rules give the right types or a clear error, and the other rules agree with them about types. */
#include "probe.h"

#include "common/text.h"

#include <stdlib.h>

enum { MOST_INPUTS = 10, MOST_ATTRIBUTES = 8, MOST_ITEMS = 10 };

/* Inputs are written as "f2,3 i4 -": a dtype's letter and a shape, or - for none. f is the floating-point type under
 * test, and F is always float32. Attributes are written as "axis=1 shape=[2,3] keep=true rate=0.5". */
typedef struct node_case {
    const char *op, *inputs, *attributes;
    const char *result; /* the outputs, written like inputs; or words of the error */
} node_case;

#define WINDOW "strides=[2,1] dilations=[1,2] pads=[1,0,0,2] "
#define LINE "kernel=[2] strides=[2] dilations=[1] "

static const node_case valid[] = {
    {"reshape", "f2,6", "shape=[3,1,4]", "f3,1,4"},
    {"reshape", "f0,6", "shape=[5,0]", "f5,0"},
    {"transpose", "f2,3,4", "axes=[2,0,1]", "f4,2,3"},
    {"slice", "f7,3", "starts=[1,3] steps=[5,1] shape=[2,0]", "f2,0"},
    {"expand", "f3,1", "shape=[2,3,4]", "f2,3,4"},
    {"split", "f2,9", "axis=1 sizes=[1,1,1,1,0,1,1,1,2]", "f2,1 f2,1 f2,1 f2,1 f2,0 f2,1 f2,1 f2,1 f2,2"},
    {"cast", "f2", "to=1", "F2"},
    {"all_reduce", "f2,3", "group=3", "f2,3"},
    {"replicate", "f2,3", "group=3", "f2,3"},
    {"all_gather", "f4,3", "group=3 rank=0 ranks=3 unit=2 length=8", "f8,3"},
    {"share", "f8,3", "group=3 rank=1 ranks=3 unit=2", "f2,3"},
    {"concat", "f2,1 f2,0 f2,3", "axis=1", "f2,4"},
    {"unslice", "f2", "starts=[1] steps=[3] shape=[5]", "f5"},
    {"gather", "f2,5,3 i4,6", "axis=1 frozen_index=0", "f2,4,6,3"},
    {"gather", "f5,3 i", "axis=0", "f3"},
    {"index_add", "f2,4,6,3 i4,6", "axis=1 size=5 frozen_index=2", "f2,5,3"},
    {"gather_elements", "f3,4 i2,9", "axis=1", "f2,9"},
    {"scatter_elements", "f3,4 i2,9 f2,9", "axis=1 reduction=mul", "f3,4"},
    {"scatter_elements", "f3,4 i2,9 f2,9", "axis=1 reduction=max", "f3,4"},
    {"pow", "f2,1,3 f4,1", "", "f2,4,3"},
    {"maximum", "f0,1 f3", "", "f0,3"},
    {"less", "i3 i2,1", "", "b2,3"},
    {"where", "b2,1 f f3", "", "f2,3"},
    {"gelu", "f2,3", "tanh=true", "f2,3"},
    {"gelu_grad", "f2,3 f2,3", "", "f2,3"},
    {"dropout", "f2,3 i5", "rate=0.5 stream=1 batch_axis=0", "f2,3"},
    {"dropout", "f2,3 i5", "rate=0.5 share=[1,2,5]", "f2,3"},
    {"max", "f2,3,4", "axes=[2,0] keep=true", "f1,3,1"},
    {"prod", "f2,3,4", "axes=[1]", "f2,4"},
    {"argmax", "f2,3", "axis=1", "i2"},
    {"top_k", "f2,3", "axis=1 k=2", "i2,2"},
    {"cumsum", "f2,3", "axis=1", "f2,3"},
    {"grid_sample", "f2,3,4,5 f2,6,7,2", "", "f2,3,6,7"},
    {"grid_sample_grad_input", "f2,3,6 f2,6,1", "shape=[2,3,4]", "f2,3,4"},
    {"grid_sample_grad_grid", "f2,3,6 f2,3,4 f2,6,1", "", "f2,6,1"},
    {"norm", "f2,3", "", "F"},
    {"matmul", "f2,1,4,3 f5,6,4 F6", "transpose_a=true transpose_b=true", "f2,5,3,6"},
    {"matmul", "f3,4 f2,4,5", "", "f2,3,5"},
    {"matmul", "f0,3,4 f1,4,5", "", "f0,3,5"},
    {"matmul", "f1,3,4 f4,5", "", "f1,3,5"},
    {"conv", "f2,4,8,9 f6,2,3,2 F6", WINDOW "groups=2", "f2,6,4,9"},
    {"conv_grad_input", "f2,6,4,9 f6,2,3,2", WINDOW "groups=2 shape=[2,4,9,9]", "f2,4,9,9"},
    {"conv_grad_weight", "f2,4,8,9 f2,6,4,9", WINDOW "groups=2 shape=[6,2,3,2] bias=true", "f6,2,3,2 F6"},
    {"max_pool", "f1,2,5", LINE "pads=[0,0] ceil_mode=true", "f1,2,3"},
    {"avg_pool", "f1,2,5", LINE "pads=[1,1] ceil_mode=true", "f1,2,3"},
    {"avg_pool_grad", "f1,2,2", LINE "pads=[0,0] shape=[1,2,5]", "f1,2,5"},
    {"log_softmax", "f2,3,4", "axis=1", "f2,3,4"},
    {"softmax_grad", "f2,3 f2,3", "axis=0", "f2,3"},
    {"layer_norm", "f2,3,4 - F4", "center=false", "f2,3,4 F2,3 F2,3"},
    {"layer_norm_grad", "f2,4 f2,4 - F2 F2", "", "f2,4 F4 F4"},
    {"group_norm", "f2,6,5,3 F6 F6", "groups=3", "f2,6,5,3 F2,3 F2,3"},
    {"group_norm_grad", "f2,6 f2,6 F6 F2,3 F2,3", "groups=3", "f2,6 F6 F6"},
    {"batch_norm", "f2,3,4 F3 F3", "", "f2,3,4 F3 F3"},
    {"batch_norm_fixed", "f2,3 F3 F3 F3 F3", "", "f2,3"},
    {"attention", "f2,3,4,5 f2,3,6,5 f2,3,6,7 F2,1,1,6 i5", "scale=0.5 causal=true dropout=0.1", "f2,3,4,7 F2,3,4,2"},
    {"attention_grad", "f1,1,4,7 f1,1,4,5 f1,1,6,5 f1,1,6,7 - - f1,1,4,7 F1,1,4,2", "scale=0.5",
     "f1,1,4,5 f1,1,6,5 f1,1,6,7"},
    {"windowed_attention", "f2,3,4,5 f2,3,6,5 f2,3,6,7 - - i2,1,4,1", "scale=0.5 window=2 soft_cap=1",
     "f2,3,4,7 F2,3,4,2"},
    {"cross_entropy", "f2,3,4 i2,4", "axis=1 ignore_index=0 label_smoothing=0.1", "F2,4 F2,4"},
    {"cross_entropy_grad", "F2,4 f2,3,4 i2,4 F2,4", "axis=1 ignore_index=0", "f2,3,4"},
    {"sgd_update", "F2,3 F2,3 F F b", "", "F2,3"},
    {"sgd_update", "F2,3 F2,3 F F b F2,3 F", "momentum=0.9", "F2,3 F2,3 F"},
    {"adam_update", "F3 F3 F F b F3 F3 F", "", "F3 F3 F3 F"},
    {"adamw8bit_update", "F257 F257 F F b u257 u257 F2 F2 F", "", "F257 u257 u257 F2 F2 F"},
    {"adafactor_update", "F3 F3 F F b F F3", "", "F3 F F3"},
    {"adafactor_update", "F4,2,3 F4,2,3 F F b F F4,2,1 F4,1,3", "", "F4,2,3 F F4,2,1 F4,1,3"},
};

static const node_case invalid[] = {
    {"all_gather", "f3,3", "group=3 rank=0 ranks=3 unit=2 length=8", "this rank's share, 4"},
    {"share", "f8,3", "group=3 rank=3 ranks=3", "`rank` must be below `ranks`"},
    {"share", "f8,3", "group=3 rank=0 ranks=3 unit=3", "does not divide 8"},
    {"reshape", "f2,6", "shape=[5,2]", "float32[5, 2] has another number of elements"},
    {"reshape", "f2,6", "shape=[-1,2]", "`shape` holds -1"},
    {"reshape", "f0", "shape=[4294967296,4294967296]", "too large"},
    {"reshape", "f1", "shape=[1,1,1,1,1,1,1,1,1]", "9 axes, and the limit is 8"},
    {"transpose", "f2,3", "axes=[1,1]", "holds 1 twice"},
    {"transpose", "f2,3", "axes=[0]", "must hold 2 values, not 1"},
    {"slice", "f7", "starts=[1] steps=[3] shape=[3]", "run past the end of axis 0"},
    {"slice", "f7", "starts=[1] steps=[0] shape=[3]", "`steps` holds 0"},
    {"expand", "f3,2", "shape=[3,1]", "does not broadcast to float32[3, 1]"},
    {"split", "f7", "axis=0 sizes=[3,3]", "must add up to 7"},
    {"cast", "f2", "to=8", "no dtype that a graph can hold"},
    {"concat", "f2,1 f3,1", "axis=1", "only along axis 1"},
    {"concat", "f2 i2", "axis=0", "must have the same dtype"},
    {"gather", "f5 f2", "", "input 1 must be int64 or int32"},
    {"gather", "f5 i2", "frozen_index=5", "`frozen_index` is 5"},
    {"gather", "f1,1,1,1,1 i1,1,1,1,1", "", "9 axes"},
    {"index_add", "f3,2 i4", "size=5", "must be float32[4, 2]"},
    {"gather_elements", "f3,4 i4,4", "axis=1", "longer than x along axis 0"},
    {"scatter_elements", "f3 i2 f3", "", "must be float32[2]"},
    {"exp", "i2", "", "must be floating-point"},
    {"add", "f2,3 f2", "", "add: given float32[2, 3], float32[2]: the shapes do not broadcast"},
    {"add", "b2 b2", "", "must be a number"},
    {"where", "f2 f2 f2", "", "input 0 must be bool"},
    {"dropout", "f2 i4", "rate=0.5", "must be int64[5]"},
    {"dropout", "f2 i5", "rate=0.5 share=[0,4,5]", "`share` must name an axis"},
    {"dropout", "f2 i5", "rate=0.5 batch_axis=1", "`batch_axis` is 1"},
    {"sum", "f2,3", "axes=[-1]", "`axes` holds -1"},
    {"top_k", "f2,3", "axis=1 k=4", "`k` is 4"},
    {"argmax", "f2,0", "axis=1", "axis 1 is empty"},
    {"grid_sample", "f2,3,4,5 f2,6,7,3", "", "a coordinate for each axis"},
    {"matmul", "f2,3 f4,5", "", "3 columns, but the right one has 4 rows"},
    {"matmul", "f3 f3,5", "", "rank 2 to 8"},
    {"matmul", "f2,3 f3,5 F4", "", "must be float32[5]"},
    {"conv", "f2,4,8,9 f6,3,3,2", WINDOW, "4 channels in each group, but the weight takes 3"},
    {"conv", "f2,4,8,9 f6,1,3,2", WINDOW "groups=4", "must divide the 4 input and 6 output channels"},
    {"conv", "f2,4,1,9 f6,4,3,2", WINDOW, "the window spans 3 along axis 2, but the padded input only 2"},
    {"conv_grad_input", "f2,6,4,9 f6,4,3,2", WINDOW "shape=[2,4,10,9]", "must be float32[2, 6, 5, 9]"},
    {"max_pool", "f1,2,5", LINE "pads=[0]", "`pads` must hold 2 values"},
    {"softmax", "f2,3", "axis=2", "`axis` is 2"},
    {"layer_norm", "f2,3 F2", "", "must be float32[3]"},
    {"group_norm", "f2,6", "groups=4", "must divide the 6 channels"},
    {"attention", "f1,1,4,5 f1,1,6,5 f1,1,6,7 F1,1,6,4", "scale=1.0", "the mask does not broadcast"},
    {"attention", "f1,1,4,5 f1,1,6,5 f1,1,6,7", "scale=1.0 dropout=0.1", "must be int64[5]"},
    {"cross_entropy", "f2,3 i3", "axis=1", "must be int64[2]"},
    {"sgd_update", "F2 F2 F F b F2", "", "input 6"},
};

static struct {
    const node_case *row;
    snug_dtype real;
    snug_type inputs[MOST_INPUTS];
    int32_t input_count, attribute_count;
    snug_attr attributes[MOST_ATTRIBUTES];
    int64_t items[MOST_ATTRIBUTES][MOST_ITEMS];
    char text[200];
    bool as_written;
} trial;

static int32_t read_integers(char **text, int64_t *out)
{
    int32_t count = 0;
    while (**text && **text != ' ' && **text != ']')
        out[count++] = strtoll(*text + (**text == ','), text, 10);
    return count;
}

static int32_t read_types(const char *text, snug_type *out)
{
    int32_t count = 0;
    for (char *at = (char *)text; *at; at += *at == ' ', count++) {
        const char letter = *at++;
        const snug_dtype dtypes[] = {0, trial.real, SNUG_F32, SNUG_I64, SNUG_BOOL, SNUG_U8};
        out[count] = (snug_type){.dtype = dtypes[strcspn("-fFibu", (char[]){letter, 0})]};
        out[count].rank = read_integers(&at, out[count].shape);
    }
    return count;
}

static void load(const node_case *row, snug_dtype real)
{
    trial.row = row;
    trial.real = real;
    trial.as_written = true;
    trial.input_count = read_types(row->inputs, trial.inputs);
    trial.attribute_count = 0;
    memcpy(trial.text, row->attributes, strlen(row->attributes) + 1);
    for (char *rest = trial.text, *name; (name = strsep(&rest, "=")) && rest;) {
        char *value = strsep(&rest, " ");
        int64_t *items = trial.items[trial.attribute_count];
        snug_attr *attribute = &trial.attributes[trial.attribute_count++];
        if (*value == '[' && value++)
            *attribute = SNUG_INTS(name, items, read_integers(&value, items));
        else if (strcmp(value, "true") == 0 || strcmp(value, "false") == 0)
            *attribute = SNUG_FLAG(name, *value == 't');
        else if (*value >= 'a')
            *attribute = SNUG_STRING(name, value);
        else if (strchr(value, '.'))
            *attribute = SNUG_FLOAT(name, strtod(value, NULL));
        else
            *attribute = SNUG_INT(name, strtoll(value, NULL, 10));
    }
}

static void expect_type(snug_graph *graph, const char *what, snug_value value, const snug_type *wanted)
{
    const snug_type_text got = snug_show_type(snug_type_of(graph, value)), expected = snug_show_type(wanted);
    if (strcmp(got.text, expected.text) != 0)
        graph->fail(graph, SNUG_FAILED, "%s of %s is %s, not %s", what, trial.row->op, got.text, expected.text);
}

static void check_rules(snug_graph *graph, const snug_node *node)
{
    snug_type outputs[MOST_ITEMS];
    snug_value own[MOST_ITEMS], decomposed[MOST_ITEMS], gradients[MOST_INPUTS] = {0};
    uint8_t wanted[MOST_INPUTS] = {0};
    assert_int_equal(node->output_count, read_types(trial.row->result, outputs));
    if (node->op->decompose)
        node->op->decompose(graph, node, decomposed);
    for (int32_t i = 0; i < node->output_count; i++) {
        own[i] = node->output + i;
        expect_type(graph, "an output", own[i], &outputs[i]);
        if (node->op->decompose)
            expect_type(graph, "a decomposed output", decomposed[i], &outputs[i]);
    }
    if (!snug_dtype_is_float(outputs->dtype) || snug_node_is(node, "adamw8bit_update"))
        return;
    assert_true(node->op->gradient || node->op->decompose);
    for (int32_t i = 0; i < trial.input_count; i++)
        wanted[i] = snug_dtype_is_float(trial.inputs[i].dtype);
    if (node->op->gradient)
        node->op->gradient(graph, node, own, wanted, gradients);
    for (int32_t i = 0; node->op->gradient && i < trial.input_count; i++)
        if (wanted[i])
            expect_type(graph, "a gradient", gradients[i], &trial.inputs[i]);
}

static void build(snug_graph *graph, snug_value x)
{
    snug_value inputs[MOST_INPUTS];
    for (int32_t i = 0; i < trial.input_count; i++)
        inputs[i] = trial.inputs[i].dtype ? probe_tensor(graph, x, trial.inputs[i]) : SNUG_NO_VALUE;
    const snug_value y = graph->add(graph, trial.row->op, (snug_values){inputs, trial.input_count},
                                    (snug_attrs){trial.attributes, trial.attribute_count});
    if (y && trial.as_written)
        check_rules(graph, graph->value(graph, y)->producer);
    graph->output(graph, "y", emit_unary(graph, "neg", x));
}

static void valid_nodes_have_their_types_in_every_precision(void **state)
{
    (void)state;
    for (int32_t i = 0; i < COUNT(valid); i++)
        for (snug_dtype real = SNUG_F32; real <= SNUG_F16; real++) {
            harness test;
            load(&valid[i], real);
            assert_ok(&test, probe_build(&test, build));
            harness_close(&test);
        }
}

static void invalid_nodes_say_what_is_wrong(void **state)
{
    (void)state;
    for (int32_t i = 0; i < COUNT(invalid); i++) {
        harness test;
        load(&invalid[i], SNUG_F32);
        assert_fails(&test, probe_build(&test, build), SNUG_BAD_INPUT, invalid[i].result);
        harness_close(&test);
    }
}

/* Returns 1 if the changed node was refused. */
static int try_changed(void)
{
    harness test;
    trial.as_written = false;
    const snug_status status = probe_build(&test, build);
    if (status)
        assert_fails(&test, status, SNUG_BAD_INPUT, trial.row->op);
    harness_close(&test);
    return status != SNUG_OK;
}

static int try_extremes(int64_t *number)
{
    static const int64_t extremes[] = {INT64_MIN, -2, 0, INT32_MAX, INT64_C(1) << 56, INT64_MAX};
    const int64_t old = *number;
    int refused = 0;
    for (int32_t i = 0; i < COUNT(extremes); i++) {
        *number = extremes[i];
        refused += try_changed();
    }
    *number = old;
    return refused;
}

/* Under the sanitizers this also shows that no check overflows or reads past a list. */
static void extreme_attributes_and_wrong_inputs_do_no_harm(void **state)
{
    (void)state;
    int refused = 0;
    for (int32_t row = 0; row < COUNT(valid); row++) {
        load(&valid[row], SNUG_F32);
        for (int32_t i = 0; i < trial.attribute_count; i++) {
            if (trial.attributes[i].type == SNUG_ATTR_INT)
                refused += try_extremes(&trial.attributes[i].integer);
            for (int32_t item = 0; item < trial.attributes[i].count; item++)
                refused += try_extremes(&trial.items[i][item]);
        }
        for (int32_t i = 0; i < trial.input_count; i++) {
            const snug_type old = trial.inputs[i];
            const snug_type others[] = {{0}, {.dtype = old.dtype}, {old.dtype, old.rank, {0}}, {old.dtype, 8, {0}}};
            for (int32_t other = 0; other < COUNT(others); other++) {
                trial.inputs[i] = others[other];
                refused += try_changed();
            }
            trial.inputs[i] = old;
        }
    }
    assert_true(refused > 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(valid_nodes_have_their_types_in_every_precision),
                                       cmocka_unit_test(invalid_nodes_say_what_is_wrong),
                                       cmocka_unit_test(extreme_attributes_and_wrong_inputs_do_no_harm)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
