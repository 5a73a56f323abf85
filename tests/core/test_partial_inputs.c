/* Predictions from only the inputs that the wanted outputs use. */
#include "runs.h"

#include "common/emit.h"

#include <snug/model.h>

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input inputs[] = {{.name = "a", .type = {SNUG_F32, 2, {SNUG_FREE_AXIS, SNUG_FREE_AXIS}}},
                                              {.name = "b", .type = {SNUG_F32, 2, {SNUG_FREE_AXIS, SNUG_FREE_AXIS}}}};
    out_info->inputs = inputs;
    out_info->input_count = 2;
}

static snug_value layer(snug_graph *graph, const char *weight, snug_value input)
{
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, weight, .type = {SNUG_F32, 2, {2, 2}}};
    return emit_binary(graph, "matmul", input, graph->state(graph, &spec));
}

/* Each weight is its name times the identity, so left = 2 a, right = 3 b, and both is their sum. */
static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host;
    const snug_value left = layer(graph, "2", inputs[0]), right = layer(graph, "3", inputs[1]);
    graph->output(graph, "left", left);
    graph->output(graph, "right", right);
    graph->output(graph, "both", layer(graph, "1", emit_binary(graph, "add", left, right)));
}

/* Of b it uses only the length. */
static void build_scaled(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host;
    const float length = (float)snug_type_of(graph, inputs[1])->shape[1];
    graph->output(graph, "scaled",
                  emit_binary(graph, "mul", layer(graph, "1", inputs[0]),
                              graph->constant(graph, &(snug_type){.dtype = SNUG_F32}, &length)));
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = (chunk->first + i) % 3 ? 0 : (float)(chunk->name[0] - '0');
    return SNUG_OK;
}

static void open_towers(harness *test, const char *keys)
{
    static const snug_model model = {
        .size = sizeof model, .describe = describe, .build = build, .initialize = initialize};
    static const snug_entry entry = {sizeof entry, "model", "towers", .table = &model};
    harness_open(test, "{'model': 'towers', 'device': {'threads': 1}, %s}", keys);
    assert_ok(test, snug_add_entry(test->runtime, &entry, NULL));
}

static float values[] = {1, 2, 3, 4, 5, 6};
static const snug_array given[] = {{"a", {SNUG_F32, 2, {3, 2}}, values}, {"b", {SNUG_F32, 2, {3, 2}}, values}};
static const snug_batch only_a = {given, 1}, only_b = {given + 1, 1}, all = {given, 2};

static snug_status predict(harness *test, const snug_batch *batch, const char *name, double factor)
{
    float got[6];
    snug_array output = {name, given[0].type, got};
    const snug_status status = snug_predict(test->runtime, batch, &output, 1);
    for (int i = 0; i < 6 && !status; i++)
        assert_near(got[i], factor * values[i], 0);
    return status;
}

static void an_output_needs_only_its_own_inputs(void **state)
{
    (void)state;
    static const char *const ways[] = {"'checkpoint': 'auto'", "'train': {'micro_batch': 2}",
                                       "'parallel': {'data': 2}"};
    for (int way = 0; way < 3; way++) {
        harness test;
        open_towers(&test, ways[way]);
        snug_array asked = {.name = "right"};
        assert_ok(&test, snug_predict(test.runtime, &only_b, &asked, 1));
        assert_true(snug_type_same_shape(&asked.type, &given[0].type));
        assert_ok(&test, predict(&test, &only_b, "right", 3));
        assert_ok(&test, predict(&test, &only_a, "left", 2));
        assert_ok(&test, predict(&test, &only_a, NULL, 2));
        assert_ok(&test, predict(&test, &all, "both", 5));
        assert_fails(&test, predict(&test, &only_a, "both", 0), SNUG_BAD_INPUT, "input \"b\" is missing");
        assert_fails(&test, predict(&test, &only_b, NULL, 0), SNUG_BAD_INPUT, "input \"a\" is missing");
        assert_fails(&test, predict(&test, &only_a, "lefts", 0), SNUG_BAD_INPUT, "did you mean \"left\"");
        assert_ok(&test, snug_swap(test.runtime, json_text("{'memory': {'budget': '1MiB'}}")));
        assert_ok(&test, predict(&test, &only_b, "right", 3));
        harness_close(&test);
    }
}

static void outputs_come_in_the_order_that_is_asked_and_stages_need_every_input(void **state)
{
    (void)state;
    for (int stages = 1; stages <= 2; stages++) {
        harness test;
        float got[3][6];
        snug_array outputs[] = {
            {"both", given[0].type, got[0]}, {NULL, given[0].type, got[1]}, {"both", given[0].type, got[2]}};
        open_towers(&test, json_text("'parallel': {'pipeline': %d}", stages));
        assert_ok(&test, snug_predict(test.runtime, &all, outputs, 3));
        for (int i = 0; i < 6; i++)
            assert_true(got[0][i] == 5 * values[i] && got[1][i] == 2 * values[i] && got[2][i] == got[0][i]);
        if (stages > 1)
            assert_fails(&test, predict(&test, &only_a, "left", 0), SNUG_BAD_INPUT, "input \"b\" is missing");
        harness_close(&test);
    }
}

static void an_input_is_needed_where_only_its_length_counts(void **state)
{
    (void)state;
    static const snug_model model = {
        .size = sizeof model, .describe = describe, .build = build_scaled, .initialize = initialize};
    static const snug_entry entry = {sizeof entry, "model", "scaled", .table = &model};
    harness test;
    harness_open(&test, "{'model': 'scaled'}");
    assert_ok(&test, snug_add_entry(test.runtime, &entry, NULL));
    assert_fails(&test, predict(&test, &only_a, NULL, 0), SNUG_BAD_INPUT, "input \"b\" is missing");
    const snug_array shorter[] = {given[0], {"b", {SNUG_F32, 2, {3, 1}}, values}};
    assert_ok(&test, predict(&test, &(snug_batch){shorter, 2}, NULL, 1));
    assert_ok(&test, predict(&test, &all, NULL, 2));
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_input_is_needed_where_only_its_length_counts),
        cmocka_unit_test(an_output_needs_only_its_own_inputs),
        cmocka_unit_test(outputs_come_in_the_order_that_is_asked_and_stages_need_every_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
