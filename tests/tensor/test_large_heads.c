/* A large output layer and its cross-entropy as one operator, against the same model in separate nodes. */
#include "outcome.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 4, TOKENS = 6, ROWS = SAMPLES * TOKENS, WIDTH = 8, CLASSES = 8203 };

typedef struct form {
    const char *name, *keys, *loss;
    bool tied, bias, capped, classes_first, own_loss, adapted, weighted;
    int masked; /* how many of the first classes are impossible */
} form;

static form current;
static int64_t classes;
static bool apart;

static snug_value weight(snug_graph *graph, const char *name, snug_type type)
{
    graph->set_name(graph, name);
    return probe_state(graph, name, SNUG_STATE_WEIGHT, type);
}

/* The first values repeat after 101 elements, so a slope keeps the classes' logits apart. */
static snug_value head_bias(snug_graph *graph)
{
    static float slope[CLASSES];
    for (int i = 0; i < classes; i++)
        slope[i] = i < current.masked ? -INFINITY : (float)i / CLASSES;
    return emit_binary(graph, "add", weight(graph, "head.bias", TYPE(F32, classes)),
                       graph->constant(graph, &TYPE(F32, classes), slope));
}

/* Each token predicts the next, as in the causal models of transformers. */
static void add_own_loss(snug_graph *graph, snug_value logits, snug_value ids)
{
    const int64_t rows = snug_type_of(graph, ids)->shape[0] * (TOKENS - 1);
    const snug_value shifted =
        emit_reshape(graph, emit_narrow(graph, logits, 1, 0, TOKENS - 1), (int64_t[]){rows, classes}, 2);
    const snug_value labels = emit_reshape(graph, emit_narrow(graph, ids, 1, 1, TOKENS - 1), &rows, 1);
    const snug_value losses =
        graph->add(graph, "cross_entropy", SNUG_VALUES(shifted, labels), SNUG_ATTRS(SNUG_INT("axis", 1)));
    graph->output(graph, "loss",
                  emit_with_scalar(graph, "div", emit_reduce(graph, "sum", losses, 1, false), (double)rows));
}

static void build(snug_graph *graph, snug_value ids)
{
    const snug_value table = weight(graph, "table", TYPE(F32, classes, WIDTH));
    const snug_value embedded = emit_binary(graph, "gather", table, ids);
    const snug_value x = emit_unary(
        graph, "tanh", emit_binary(graph, "matmul", embedded, weight(graph, "body", TYPE(F32, WIDTH, WIDTH))));
    const snug_value matrix =
        current.tied ? emit_swap_axes(graph, table, 0, 1) : weight(graph, "head.weight", TYPE(F32, WIDTH, classes));
    snug_value logits = emit_binary(graph, "matmul", x, matrix);
    if (current.bias)
        logits = emit_binary(graph, "add", logits, head_bias(graph));
    if (current.adapted) {
        const snug_value h = emit_binary(graph, "matmul", x, weight(graph, "down", TYPE(F32, WIDTH, 2)));
        const snug_value update =
            graph->add(graph, "matmul", SNUG_VALUES(h, weight(graph, "up", TYPE(F32, classes, 2))),
                       SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
        logits = emit_binary(graph, "add", logits, update);
    }
    if (current.capped)
        logits =
            emit_with_scalar(graph, "mul", emit_unary(graph, "tanh", emit_with_scalar(graph, "div", logits, 0.5)), 3);
    if (apart)
        logits = emit_with_scalar(graph, "minimum", logits, 1000);
    graph->output(graph, "logits", current.classes_first ? emit_swap_axes(graph, logits, 1, 2) : logits);
    if (current.own_loss)
        add_own_loss(graph, logits, ids);
}

static void open_model(harness *test, int64_t samples, const char *keys)
{
    const char *loss =
        current.own_loss ? "" : json_text(", 'loss': {'use': 'cross_entropy'%s}", current.loss ? current.loss : "");
    probe_open(test, build, (snug_array){"ids", TYPE(I64, samples, TOKENS), NULL},
               SYNTHETIC ", 'optimizer': {'use': 'sgd', 'lr': 0.5}%s%s%s", loss, current.keys ? current.keys : "",
               keys);
    static char list[2 * CLASSES + 2];
    for (int64_t i = 0; current.weighted && i < classes; i++)
        snprintf(list + 2 * i, sizeof "[1]", "%c%d]", i ? ',' : '[', 1 + (int)(i % 3));
    if (current.weighted)
        assert_ok(test, snug_set(test->runtime, "loss.weight", list));
}

/* A third of the tokens get the label that the model prefers, a third any label, and a third none. */
static void choose_labels(harness *test, const snug_array *ids, int64_t *labels)
{
    static float logits[ROWS * CLASSES];
    snug_array output = {.name = "logits"};
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){ids, 1}, &output, 1));
    output.data = logits;
    assert_ok(test, snug_predict(test->runtime, &(snug_batch){ids, 1}, &output, 1));
    for (int row = 0; row < ROWS; row++) {
        const int64_t stride = current.classes_first ? TOKENS : 1;
        const float *own =
            logits + (current.classes_first ? row / TOKENS * TOKENS * classes + row % TOKENS : row * classes);
        int64_t best = 0;
        for (int64_t i = 0; i < classes; i++)
            best = own[i * stride] > own[best * stride] ? i : best;
        labels[row] = row % 3 == 0 ? best : row % 3 == 1 ? classes - 1 - INT64_C(211) * row : -100;
    }
}

/* The run that is `apart` chooses the labels for those after it. */
static outcome train(const char *keys, int tensor_ranks, int fused_tasks)
{
    static int64_t labels[ROWS];
    int64_t ids[ROWS];
    uint64_t seed = 7;
    for (int row = 0; row < ROWS; row++)
        ids[row] = test_random_below(&seed, classes);
    const snug_array arrays[] = {{"ids", TYPE(I64, SAMPLES, TOKENS), ids},
                                 {"labels", TYPE(I64, SAMPLES, TOKENS), labels}};
    const snug_batch batch = {arrays, current.own_loss ? 1 : 2};
    harness test;
    outcome record;
    open_model(&test, SAMPLES, strstr(keys, "'train'") ? keys : json_text(", 'train': {'batch': 4}%s", keys));
    outcome_begin(&record, &test, tensor_ranks, false);
    if (apart)
        choose_labels(&test, arrays, labels);
    outcome_evaluate(&record, &test, &batch);
    if (current.own_loss)
        record.result_count--; /* it has no accuracy */
    else if (apart)
        assert_near(record.results[1], 0.5, 1e-6);
    outcome_step(&record, &test, &batch);
    outcome_step(&record, &test, &batch);
    outcome_end(&record, &test);
    if (fused_tasks >= 0)
        assert_int_equal(count_tasks(&test, "linear_cross_entropy", "forward"), fused_tasks);
    if (fused_tasks > 0)
        assert_int_equal(count_tasks(&test, "linear_cross_entropy", "backward"), 0);
    if (tensor_ranks > 1)
        assert_int_equal(cut_axis(&test, current.tied ? "table" : "head.weight"), !current.tied);
    harness_close(&test);
    return record;
}

#define FROZEN ", 'freeze': ['table']"

static const form forms[] = {
    {"trained", .bias = true},
    {"tied and smoothed", .loss = ", 'label_smoothing': 0.1", .tied = true, .bias = true, .capped = true},
    {"frozen", FROZEN, .tied = true, .bias = true},
    {"frozen and masked", ", 'freeze': ['head.*']", .bias = true, .masked = 2500},
    {"frozen and capped", ", 'freeze': ['head.*']", .bias = true, .capped = true},
    {"with an adapter", ", 'freeze': ['head.*']", .bias = true, .adapted = true},
    {"weighted classes", .bias = true, .weighted = true},
    {"weighted classes, frozen", FROZEN, .tied = true, .bias = true, .capped = true, .weighted = true},
    {"the head alone", ", 'freeze': ['table', 'body']", .bias = true},
    {"classes on axis 1", .loss = ", 'class_axis': 1", .bias = true, .classes_first = true},
    {"the model's own loss", .tied = true, .own_loss = true},
    {"its own loss, frozen", FROZEN, .tied = true, .capped = true, .own_loss = true}};

static void every_form_trains_as_it_does_apart(void **unused)
{
    (void)unused;
    static const struct {
        const char *keys;
        int tensor_ranks, fused_tasks;
    } ways[] = {{"", 1, 1},
                {", 'kernels': ['reference']", 1, 0},
                {", 'train': {'batch': 4, 'micro_batch': 3}", 1, 1},
                {", 'parallel': {'data': 2}", 1, 1},
                {", 'parallel': {'pipeline': 2}", 1, -1},
                {"", 3, -1}};
    classes = CLASSES;
    for (const form *next = forms; next < forms + COUNT(forms); next++) {
        current = *next;
        apart = true;
        outcome wanted = train("", 1, 0);
        apart = false;
        for (int i = 0; i < COUNT(ways); i++) {
            outcome got = train(ways[i].keys, ways[i].tensor_ranks, ways[i].fused_tasks);
            assert_same_outcome(&got, &wanted, 2e-6, json_text("%s, way %d", current.name, i));
        }
        outcome_free(&wanted);
    }
}

static void recomputation_changes_no_bit(void **unused)
{
    (void)unused;
    classes = CLASSES;
    for (const form *next = forms; next < forms + COUNT(forms); next++) {
        current = *next;
        apart = true;
        outcome got = train("", 1, 0);
        outcome_free(&got);
        apart = false;
        outcome wanted = train(", 'precision': 'bf16', 'checkpoint': 'none'", 1, 1);
        got = train(", 'precision': 'bf16', 'checkpoint': 'memory'", 1, -1);
        assert_memory_equal(got.after.values, wanted.after.values, wanted.after.count * sizeof(float));
        assert_same_outcome(&got, &wanted, 0, current.name);
        outcome_free(&wanted);
    }
}

static void memory_does_not_grow_with_the_logits(void **unused)
{
    (void)unused;
    enum { MANY = 2000 };
    classes = CLASSES;
    apart = false;
    for (const form *next = forms; next < forms + COUNT(forms); next++) {
        harness test;
        current = *next;
        open_model(&test, MANY, json_text(", 'train': {'batch': %d, 'micro_batch': %d}", MANY, MANY));
        assert_ok(&test, snug_plan(test.runtime));
        assert_true(harness_number(&test, "plan", -1, "peak_bytes") < MANY * TOKENS * sizeof(float) * CLASSES / 20.0);
        harness_close(&test);
    }
}

static void assert_stays_apart(int64_t count, form shape)
{
    harness test;
    classes = count;
    apart = false;
    current = shape;
    open_model(&test, SAMPLES, ", 'train': {'batch': 4}");
    assert_int_equal(count_tasks(&test, "linear_cross_entropy", "forward"), 0);
    assert_int_equal(count_tasks(&test, "cross_entropy", "forward"), 1);
    harness_close(&test);
}

static void small_heads_and_smoothed_weighted_classes_stay_apart(void **unused)
{
    (void)unused;
    assert_stays_apart(8191, forms[0]);
    assert_stays_apart(CLASSES, (form){.loss = ", 'label_smoothing': 0.1", .weighted = true});
}

static void a_bad_label_names_its_sample(void **unused)
{
    (void)unused;
    harness test;
    int64_t ids[ROWS] = {0}, labels[ROWS] = {[2 * TOKENS] = CLASSES};
    const snug_array arrays[] = {{"ids", TYPE(I64, SAMPLES, TOKENS), ids},
                                 {"labels", TYPE(I64, SAMPLES, TOKENS), labels}};
    classes = CLASSES;
    apart = false;
    current = forms[0];
    open_model(&test, SAMPLES, "");
    assert_fails(&test, snug_step(test.runtime, &(snug_batch){arrays, 2}, NULL), SNUG_BAD_INPUT, "sample 2");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_form_trains_as_it_does_apart),
                                       cmocka_unit_test(recomputation_changes_no_bit),
                                       cmocka_unit_test(memory_does_not_grow_with_the_logits),
                                       cmocka_unit_test(small_heads_and_smoothed_weighted_classes_stay_apart),
                                       cmocka_unit_test(a_bad_label_names_its_sample)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
