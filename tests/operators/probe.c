#include "probe.h"

#include <snug/model.h>
#include <stdio.h>

static probe_fn *build_graph;
static snug_model_input model_input;

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    out_info->input_count = 1;
    out_info->inputs = &model_input;
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host;
    build_graph(graph, inputs[0]);
}

float probe_first_value(int64_t index)
{
    return (float)((index * 37 + 11) % 101 - 50) / 101;
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = probe_first_value(chunk->first + i);
    return SNUG_OK;
}

static const snug_model model = {sizeof model, describe, build, .initialize = initialize};
static const snug_entry entry = {
    .size = sizeof entry, .kind = "model", .name = "probe", .summary = "Built by a test", .table = &model};
static const snug_entry *const entries[] = {&entry, NULL};
static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};

void probe_open(harness *test, probe_fn *build_model, snug_array x, const char *format, ...)
{
    char keys[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(keys, sizeof keys, format, arguments);
    va_end(arguments);

    build_graph = build_model;
    model_input = (snug_model_input){.name = x.name, .type = x.type};
    model_input.type.shape[0] = SNUG_FREE_AXIS;
    harness_open(test, "{'model': 'probe', 'device': {'use': 'cpu', 'threads': 1}%s%s%s%s}", keys[0] ? ", " : "", keys,
                 strstr(keys, "'train'") ? "" : ", ",
                 strstr(keys, "'train'") ? "" : json_text("'train': {'batch': %d}", (int)x.type.shape[0]));
    assert_ok(test, snug_add_plugin(test->runtime, &plugin));
}

snug_status probe_build(harness *test, probe_fn *build_model)
{
    float value = 0;
    const snug_array x = FLOAT_ARRAY("x", &value, 1);
    snug_array output = {0};
    probe_open(test, build_model, x, "'kernels': ['reference'], 'rewrites': []");
    return snug_predict(test->runtime, &(snug_batch){&x, 1}, &output, 1);
}

snug_value probe_tensor(snug_graph *graph, snug_value x, snug_type type)
{
    return emit_expand(graph, emit_cast(graph, emit_reshape(graph, x, NULL, 0), type.dtype), type.shape, type.rank);
}

snug_value probe_state(snug_graph *graph, const char *name, int32_t role, snug_type type)
{
    return graph->state(graph,
                        &(snug_state_spec){.size = sizeof(snug_state_spec), .role = role, .name = name, .type = type});
}

snug_result probe_step(harness *test, const snug_array *arrays, int32_t count)
{
    snug_result result = {.size = sizeof result};
    assert_ok(test, snug_step(test->runtime, &(snug_batch){arrays, count}, &result));
    return result;
}

void probe_read(harness *test, snug_array weight)
{
    assert_ok(test, snug_read_weight(test->runtime, &weight));
}
