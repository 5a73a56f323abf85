/* Forms of layers that the zoo lacks, and a stranger's operator. */
#include "outcome.h"

#include <math.h>

enum { TOKENS = 5, WIDTH = 12, HEADS = 6, DEPTH = 2, HIDDEN = 31, CLASSES = 13 };

#define SHAPE(...) TYPE(F32, __VA_ARGS__).shape, TYPE(F32, __VA_ARGS__).rank

static int64_t length_of(snug_graph *graph, snug_value x, int32_t axis)
{
    const snug_type *type = snug_type_of(graph, x);
    return type->shape[axis < 0 && type->rank ? type->rank - 1 : axis > 0 ? axis : 0];
}

static snug_value weight(snug_graph *graph, const char *name, snug_type type)
{
    graph->set_name(graph, name);
    return probe_state(graph, name, SNUG_STATE_WEIGHT, type);
}

static snug_value linear(snug_graph *graph, const char *name, snug_value x, int64_t units)
{
    return emit_binary(graph, "matmul", x, weight(graph, name, TYPE(F32, length_of(graph, x, -1), units)));
}

/* With no weights, so that the layers before it are all there are. */
static void classify(snug_graph *graph, snug_value x)
{
    graph->output(graph, "logits", emit_reduce(graph, "sum", emit_unary(graph, "tanh", x), 1U << 1, false));
}

static snug_value as_heads(snug_graph *graph, snug_value x)
{
    const int64_t heads = length_of(graph, x, -1) / DEPTH;
    return emit_swap_axes(graph, emit_reshape(graph, x, SHAPE(length_of(graph, x, 0), TOKENS, heads, DEPTH)), 1, 2);
}

static void attend_and_classify(snug_graph *graph, snug_value x, const snug_value qkv[3], snug_value mask)
{
    const int64_t samples = length_of(graph, x, 0);
    const double rate = graph->mode & SNUG_MODE_TRAINING ? 0.3 : 0;
    snug_value y = graph->add(graph, "attention", SNUG_VALUES(qkv[0], qkv[1], qkv[2], mask, graph->random_key(graph)),
                              SNUG_ATTRS(SNUG_FLOAT("scale", 0.7), SNUG_FLOAT("dropout", rate)));
    y = emit_swap_axes(graph, emit_reshape(graph, y, SHAPE(samples, HEADS, TOKENS, DEPTH)), 1, 2);
    classify(graph, linear(graph, "out", emit_reshape(graph, y, SHAPE(samples, TOKENS, WIDTH)), CLASSES));
}

/* Pairs of heads share their keys and values, and each head has a learnt bias. */
static void grouped_queries(snug_graph *graph, snug_value x)
{
    const int64_t samples = length_of(graph, x, 0);
    snug_value qkv[] = {as_heads(graph, linear(graph, "q", x, WIDTH)), 0, 0};
    for (int i = 1; i < 3; i++) {
        const snug_value few = as_heads(graph, linear(graph, i == 1 ? "k" : "v", x, WIDTH / 2));
        const snug_value column = emit_reshape(graph, few, SHAPE(samples, HEADS / 2, 1, TOKENS, DEPTH));
        const snug_value pairs = emit_expand(graph, column, SHAPE(samples, HEADS / 2, 2, TOKENS, DEPTH));
        qkv[i] = emit_reshape(graph, pairs, SHAPE(samples, HEADS, TOKENS, DEPTH));
    }
    attend_and_classify(graph, x, qkv, weight(graph, "bias", TYPE(F32, 1, HEADS, TOKENS, TOKENS)));
}

/* As torch.nn.MultiheadAttention: slices of one weight, and the heads merged into the samples. */
static void merged_heads(snug_graph *graph, snug_value x)
{
    const snug_value fused = weight(graph, "qkv", TYPE(F32, 3 * WIDTH, WIDTH));
    snug_value qkv[3];
    for (int64_t i = 0; i < 3; i++) {
        const snug_value part = emit_swap_axes(graph, emit_narrow(graph, fused, 0, i * WIDTH, WIDTH), 0, 1);
        qkv[i] = emit_reshape(graph, as_heads(graph, emit_binary(graph, "matmul", x, part)),
                              SHAPE(length_of(graph, x, 0) * HEADS, 1, TOKENS, DEPTH));
    }
    attend_and_classify(graph, x, qkv, SNUG_NO_VALUE);
}

static void fused_gate(snug_graph *graph, snug_value x)
{
    const snug_value both = emit_dropout(graph, linear(graph, "up", x, 2 * HIDDEN), 0.3, 1, 0);
    const snug_value gate = emit_unary(graph, "silu", emit_narrow(graph, both, 2, 0, HIDDEN));
    classify(graph, linear(graph, "out", emit_binary(graph, "mul", gate, emit_narrow(graph, both, 2, HIDDEN, HIDDEN)),
                           CLASSES));
}

static const char *stranger;

static void with_stranger(snug_graph *graph, snug_value x)
{
    const snug_value wide = linear(graph, "up", x, 20), mixer = weight(graph, "out", TYPE(F32, CLASSES, 20));
    classify(graph, emit_binary(graph, stranger, emit_unary(graph, "tanh", wide), mixer));
}

static int32_t infer_mix(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *snug_type_of(graph, node->inputs.items[0]);
    out_types->shape[2] = length_of(graph, node->inputs.items[1], 0);
    return 1;
}

static void decompose_mix(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    out_outputs[0] = graph->add(graph, "matmul", node->inputs, SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
}

/* Along the inner axis, so the output is a sum. */
static int32_t split_mix(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    out_split->parts = length_of(graph, node->inputs.items[1], 1);
    out_split->inputs[0].axis = 2;
    out_split->inputs[1].axis = 1;
    return 1;
}

static int32_t split_misfit(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    split_mix(graph, node, way, out_split);
    out_split->outputs[0].axis = 2;
    return 1;
}

static void emit_input(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                       const snug_value *inputs, snug_value *out_outputs)
{
    (void)graph, (void)node, (void)split, (void)share;
    out_outputs[0] = inputs[0];
}

#define MIX(name_, ...)                                                                                 \
    {                                                                                                   \
        .size = sizeof(snug_operator), .name = (name_), .version = 1, .min_inputs = 2, .max_inputs = 2, \
        .traits = SNUG_OP_HEAVY, .infer = infer_mix, .decompose = decompose_mix, __VA_ARGS__            \
    }

static void open_layers(harness *test, probe_fn *build, const char *keys)
{
    static const snug_operator mixers[] = {MIX("mix", .split = split_mix),
                                           MIX("plain", .split = NULL),
                                           MIX("misfit", .split = split_misfit),
                                           MIX("wrong_share", .split = split_mix, .emit_share = emit_input),
                                           {0}};
    static const snug_operator *const tables[] = {mixers, NULL};
    static const snug_operators operators = {sizeof operators, .tables = tables};
    static const snug_entry entry = {.size = sizeof entry, .kind = "operator", .name = "mine", .table = &operators};
    open_probe(test, build, TOKENS, WIDTH, keys);
    assert_ok(test, snug_add_entry(test->runtime, &entry, NULL));
}

/* Leaves the last runtime, of three ranks, open. */
static void compare(harness *test, probe_fn *build, const char *keys)
{
    open_layers(test, build, keys);
    outcome whole = train_probe(test, 1, TOKENS, WIDTH, CLASSES);
    for (int ranks = 2; ranks <= 3; ranks++) {
        harness_close(test);
        open_layers(test, build, keys);
        outcome split = train_probe(test, ranks, TOKENS, WIDTH, CLASSES);
        assert_same_outcome(&split, &whole, 1e-5, json_text("%d ranks", ranks));
    }
    outcome_free(&whole);
}

static void assert_one_sum_and_close(harness *test)
{
    assert_int_equal(cut_axis(test, "out") >= 0, true);
    assert_int_equal(count_tasks(test, "all_reduce", "forward"), 1);
    assert_int_equal(count_tasks(test, "all_gather", "forward") + count_tasks(test, "all_gather", "backward"), 0);
    harness_close(test);
}

static void heads_and_gates_of_every_form_need_one_sum(void **state)
{
    (void)state;
    probe_fn *const forms[] = {grouped_queries, merged_heads, fused_gate};
    for (int32_t i = 0; i < COUNT(forms); i++) {
        harness test;
        compare(&test, forms[i], "");
        assert_one_sum_and_close(&test);
    }
}

static void a_strangers_operator_splits_as_its_trait_says(void **state)
{
    (void)state;
    harness test;
    stranger = "mine::mix";
    compare(&test, with_stranger, "");
    assert_one_sum_and_close(&test);

    stranger = "mine::plain";
    compare(&test, with_stranger, "");
    assert_int_equal(cut_axis(&test, "out"), -1);
    assert_int_equal(cut_axis(&test, "up") >= 0, true);
    assert_contains(test.events, "are replicated: plain \"out\"");
    harness_close(&test);
}

static void a_wrong_trait_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"mine::misfit", "mine::misfit \"out\": its `split` trait does not fit output 0"},
        {"mine::wrong_share", "its share gives float32[3, 5, 10] for output 0"}};
    for (int32_t i = 0; i < COUNT(cases); i++) {
        harness test;
        stranger = cases[i][0];
        open_layers(&test, with_stranger, "'parallel': {'tensor': 2}");
        assert_fails(&test, snug_plan(test.runtime), SNUG_FAILED, cases[i][1]);
        harness_close(&test);
    }
}

/* The middle rank of three holds only masked classes. */
static void masked_classes(snug_graph *graph, snug_value x)
{
    float mask[CLASSES] = {0};
    for (int i = 5; i < 9; i++)
        mask[i] = -INFINITY;
    const snug_value logits = linear(graph, "out", emit_reduce(graph, "sum", x, 1U << 1, false), CLASSES);
    graph->output(graph, "logits",
                  emit_binary(graph, "add", logits, graph->constant(graph, &TYPE(F32, CLASSES), mask)));
}

static void a_rank_may_hold_only_masked_classes(void **state)
{
    (void)state;
    harness test;
    compare(&test, masked_classes, "");
    assert_int_equal(cut_axis(&test, "out"), 1);
    harness_close(&test);
}

static double row_offset;

/* The indexes are computed, so the host cannot check them with the data. Some count from the end. */
static void computed_rows(snug_graph *graph, snug_value x)
{
    const snug_value largest = graph->add(graph, "argmax", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", 2)));
    const snug_value rows = emit_with_scalar(graph, "add", largest, row_offset);
    classify(graph, graph->add(graph, "gather", SNUG_VALUES(weight(graph, "out", TYPE(F32, 14, CLASSES)), rows),
                               SNUG_ATTRS(SNUG_INT("frozen_index", 11))));
}

static void computed_indexes_wrap_and_are_checked(void **state)
{
    (void)state;
    harness test;
    row_offset = -6;
    compare(&test, computed_rows, "");
    assert_int_equal(cut_axis(&test, "out"), 0);
    harness_close(&test);

    row_offset = 14;
    open_layers(&test, computed_rows, "'parallel': {'tensor': 2}");
    assert_fails(&test, snug_step(test.runtime, NULL, NULL), SNUG_BAD_INPUT, "out of range");
    harness_close(&test);
}

/* Outside training the weights are read in ways that do not fit their cuts. */
static void other_graph_outside_training(snug_graph *graph, snug_value x)
{
    snug_value y = linear(graph, "up", x, 20), out = weight(graph, "out", TYPE(F32, 20, CLASSES));
    if (!(graph->mode & SNUG_MODE_TRAINING)) {
        y = graph->add(graph, "softmax", SNUG_VALUES(y), SNUG_ATTRS(SNUG_INT("axis", 2)));
        out = graph->add(graph, "cumsum", SNUG_VALUES(out), SNUG_ATTRS(SNUG_INT("axis", 0)));
    }
    classify(graph, emit_binary(graph, "matmul", y, out));
}

static void later_graphs_make_do_with_the_first_cuts(void **state)
{
    (void)state;
    harness test;
    compare(&test, other_graph_outside_training, "");
    assert_one_sum_and_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(heads_and_gates_of_every_form_need_one_sum),
                                       cmocka_unit_test(a_strangers_operator_splits_as_its_trait_says),
                                       cmocka_unit_test(a_wrong_trait_is_refused),
                                       cmocka_unit_test(a_rank_may_hold_only_masked_classes),
                                       cmocka_unit_test(computed_indexes_wrap_and_are_checked),
                                       cmocka_unit_test(later_graphs_make_do_with_the_first_cuts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
