#include "mistakes.h"

#include "common/emit.h"

#include <math.h>
#include <snug/adapter.h>
#include <snug/loss.h>
#include <snug/optimizer.h>
#include <snug/parallel.h>
#include <snug/precision.h>
#include <snug/rewrite.h>
#include <snug/scaler.h>

enum { STRANGE_VALUE = 1 << 30 };

static const snug_type scalar = {.dtype = SNUG_F32};

static void describe_model(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static snug_model_input inputs[2];
    inputs[0] = inputs[1] = (snug_model_input){"x", {SNUG_F32, 2, {SNUG_FREE_AXIS, 4}}, {0}, 0};
    inputs[0].name = makes("model: input without a name") ? NULL : "x";
    inputs[0].type.rank = makes("model: input of rank 99") ? 99 : makes("model: input of rank 0") ? 0 : 2;
    inputs[0].type.dtype = makes("model: input of dtype 99") ? 99 : makes("model: input of dtype 0") ? 0 : SNUG_F32;
    out_info->inputs = makes("model: no list of inputs") ? NULL : inputs;
    out_info->input_count = makes("model: no inputs") ? 0 : 1;
}

static void misuse_builder(snug_graph *graph, snug_value x)
{
    if (makes("add: no operator"))
        graph->add(graph, NULL, SNUG_VALUES(x), SNUG_NO_ATTRS);
    if (makes("add: no list of inputs"))
        graph->add(graph, "tanh", (snug_values){NULL, 1}, SNUG_NO_ATTRS);
    if (makes("add: a strange input"))
        emit_unary(graph, "tanh", STRANGE_VALUE);
    if (makes("add: no list of attributes"))
        graph->add(graph, "softmax", SNUG_VALUES(x), (snug_attrs){NULL, 1});
    if (makes("add: an attribute without a name"))
        graph->add(graph, "softmax", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT(NULL, 1)));
    if (makes("add: an attribute without its list"))
        graph->add(graph, "reshape", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("shape", NULL, 2)));
    if (makes("add: a list of strings with a hole"))
        graph->add(graph, "mine::copy", SNUG_VALUES(x),
                   SNUG_ATTRS({"words", SNUG_ATTR_STRINGS, 1, .data = (const char *const[]){NULL}}));
    if (makes("constant: no type"))
        graph->constant(graph, NULL, &(float){1});
    if (makes("constant: no data"))
        graph->constant(graph, &scalar, NULL);
    if (makes("state: no spec"))
        graph->state(graph, NULL);
    if (makes("state: no size"))
        graph->state(graph, &(snug_state_spec){0, SNUG_STATE_WEIGHT, "v", .type = scalar});
    if (makes("assign: to no state"))
        graph->assign(graph, x, x);
    if (makes("output: no name"))
        graph->output(graph, NULL, x);
    if (makes("output: a strange value"))
        graph->output(graph, "extra", -7);
    if (makes("set_name: no name"))
        graph->set_name(graph, NULL);
    if (makes("fail: with no error"))
        graph->fail(graph, SNUG_OK, "a message");
    if (makes("allocate: a negative size"))
        graph->allocate(graph, -1);
    if (makes("replace: strange values"))
        graph->replace(graph, STRANGE_VALUE, SNUG_NO_VALUE);
    if (makes("find_operator: no name") && !graph->find_operator(graph, NULL))
        graph->fail(graph, SNUG_FAILED, "none was found");
}

static void build_model(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host;
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, "w", .type = {SNUG_F32, 2, {4, 4}}};
    const snug_value w = graph->state(graph, &spec);
    misuse_builder(graph, inputs[0]);
    snug_value y = emit_unary(graph, "mine::copy", emit_binary(graph, "matmul", inputs[0], w));
    y = emit_unary(graph, "mine::view", emit_unary(graph, "tanh", y));
    if (makes("view: of a constant, outside it"))
        y = emit_binary(graph, "add", y, emit_unary(graph, "mine::view", graph->constant(graph, &scalar, &(float){1})));
    if (makes("view: of nothing"))
        y = graph->add(graph, "mine::view", (snug_values){0}, SNUG_NO_ATTRS);
    if (makes("model: assigns a weight that trains"))
        graph->assign(graph, w, emit_unary(graph, "tanh", w));
    if (makes("model: state in training only") && (graph->mode & SNUG_MODE_TRAINING))
        y = emit_binary(graph, "add", y,
                        graph->state(graph, &(snug_state_spec){sizeof spec, SNUG_STATE_WEIGHT, "b", .type = scalar}));
    if (!makes("model: no output"))
        graph->output(graph, "logits", makes("model: an output with no batch") ? w : y);
}

static snug_status initialize_model(snug_host *host, const snug_state_chunk *chunk)
{
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = makes("model: first values of NaN") ? NAN : (float)((chunk->first + i) % 5) / 5;
    if (makes("host: opens no path"))
        return host->open_file(host, NULL, &(snug_file *){NULL}, &(int64_t){0});
    if (makes("host: reads no file"))
        return host->read_file(host, NULL, 0, chunk->data, 1);
    return makes("model: a strange status") ? -42 : makes("model: fails in silence") ? SNUG_FAILED : SNUG_OK;
}

static int32_t infer(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = node->inputs.items[0] ? *snug_type_of(graph, node->inputs.items[0]) : scalar;
    out_types[0].rank = makes("infer: rank 99") ? 99 : out_types[0].rank;
    if (makes("view: of a wider type") && node->op->view)
        out_types[0].dtype = SNUG_I64;
    if (makes("infer: adds its own operator"))
        emit_unary(graph, "mine::copy", node->inputs.items[0]);
    return makes("infer: no outputs") ? 0 : makes("infer: outputs with no type") ? 9 : 1;
}

static void pass_gradient(snug_graph *graph, const snug_node *node, const snug_value *gradients, const uint8_t *wanted,
                          snug_value *out)
{
    (void)node, (void)wanted;
    out[0] = makes("gradient: a strange value") ? STRANGE_VALUE
             : makes("gradient: another shape") ? graph->constant(graph, &scalar, &(float){1})
                                                : gradients[0];
}

static void decompose(snug_graph *graph, const snug_node *node, snug_value *out)
{
    out[0] = makes("decompose: nothing")      ? SNUG_NO_VALUE
             : makes("decompose: its output") ? node->output
             : makes("decompose: itself")     ? emit_unary(graph, "mine::copy", node->inputs.items[0])
                                              : emit_unary(graph, "tanh", node->inputs.items[0]);
}

static int32_t view(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *strides, snug_view *out)
{
    (void)output;
    const int32_t rank = snug_type_of(graph, node->output)->rank;
    memcpy(out->strides, strides, (size_t)rank * sizeof *strides);
    if (makes("view: outside its input") || (rank == 0 && makes("view: of a constant, outside it")))
        out->offset = INT64_C(1) << 40;
    if (makes("view: strides that overflow"))
        out->strides[0] = INT64_C(1) << 62;
    return !makes("view: never");
}

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered, snug_type *out)
{
    (void)host, (void)offered;
    if (!makes("loss: no type of target"))
        *out = *snug_type_of(graph, output);
    out->rank = makes("loss: a target of rank 99") ? 99 : out->rank;
}

static void emit_loss(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out)
{
    (void)host;
    const snug_value error = emit_binary(graph, "sub", output, target);
    out->sum = makes("loss: a sum that is no scalar") ? error : emit_unary(graph, "norm", error);
    out->count = makes("loss: no count") ? SNUG_NO_VALUE : graph->constant(graph, &scalar, &(float){4});
    out->correct = makes("loss: a strange value") ? STRANGE_VALUE : SNUG_NO_VALUE;
}

static void update(snug_host *host, snug_graph *graph, const snug_update *given)
{
    (void)host;
    const snug_value last = given->slot(given, makes("slot: no name") ? NULL : "last",
                                        makes("slot: a strange shape") ? 7 : SNUG_SLOT_LIKE_WEIGHT);
    if (makes("slot: two shapes"))
        given->slot(given, "last", SNUG_SLOT_SCALAR);
    graph->assign(graph, last, makes("optimizer: assigns another shape") ? given->lr : given->gradient);
    if (!makes("optimizer: leaves the weight"))
        graph->assign(graph, given->weight,
                      emit_binary(graph, "sub", given->weight, emit_binary(graph, "mul", given->gradient, given->lr)));
}

static snug_value give_scale(snug_host *host, snug_graph *graph)
{
    (void)host;
    return makes("scaler: no scale") ? SNUG_NO_VALUE
                                     : graph->constant(graph, &scalar, &(float){makes("scaler: a scale of 0") ? 0 : 2});
}

static snug_value adjust_scale(snug_host *host, snug_graph *graph, snug_value finite)
{
    (void)host;
    return makes("scaler: a strange verdict") ? STRANGE_VALUE : emit_unary(graph, "not", finite);
}

static void choose_dtypes(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes)
{
    (void)host, (void)graph;
    if (makes("precision: mixes types") && snug_node_is(node, "matmul"))
        dtypes[0] = SNUG_BF16;
    if (makes("precision: adds nodes") && node->inputs.count > 0)
        graph->replace(graph, node->output, emit_unary(graph, "tanh", node->output));
}

static void rewrite(snug_host *host, snug_graph *graph)
{
    (void)host;
    const snug_node *first = graph->node(graph, 0), *last = graph->node(graph, graph->node_count(graph) - 1);
    if (makes("rewrite: a cycle"))
        graph->replace(graph, first->output, last->output);
    if (makes("rewrite: another shape"))
        graph->replace(graph, last->output, graph->constant(graph, &scalar, &(float){1}));
}

static snug_status keep_nothing(snug_host *host, const snug_state_spec *spec, int32_t is_new, int32_t *out_kept)
{
    (void)host, (void)spec, (void)is_new;
    *out_kept = 0;
    return SNUG_OK;
}

static void adapt(snug_host *host, snug_graph *graph)
{
    (void)host;
    const snug_node *first = graph->node(graph, 0);
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, "shift", .type = scalar};
    graph->move_to(graph, first);
    graph->replace(graph, first->output, emit_binary(graph, "add", first->output, graph->state(graph, &spec)));
}

static snug_status initialize_adapter(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    (void)host;
    return base->read(base, makes("adapter: reads no name") ? NULL : "w", makes("adapter: reads past the end") ? 16 : 0,
                      1, chunk->data);
}

static snug_status configure(snug_host *host, const snug_model_info *base, const char **out_text)
{
    (void)host, (void)base;
    *out_text = makes("adapter: no configuration")                  ? NULL
                : makes("adapter: a configuration that is no JSON") ? "{"
                                                                    : "{}";
    return SNUG_OK;
}

static void split(snug_host *host, snug_graph *graph, const snug_division *division)
{
    (void)host;
    const snug_value weight = graph->node(graph, 0)->inputs.items[1];
    if (makes("parallel: no cut"))
        division->share(division, weight, NULL);
    if (makes("parallel: a cut of axis 9"))
        division->share(division, weight, &(snug_cut){9, 1, 1});
    if (makes("parallel: reads what it cut"))
        division->share(division, weight, &(snug_cut){0, 1, 1});
}

static void assign_stages(snug_host *host, snug_graph *graph, const snug_division *division, int32_t *out_stages)
{
    (void)host, (void)graph, (void)division;
    out_stages[0] = makes("parallel: stage 99") ? 99 : 0;
}

static const snug_option words[] = {SNUG_OPTION("words", STRINGS, NULL, .help = "unused"), {0}};
static const snug_operator operators[] = {
    {sizeof(snug_operator), "copy", 1, .attributes = words, .min_inputs = 1, .max_inputs = 1, .infer = infer,
     .gradient = pass_gradient, .decompose = decompose},
    {sizeof(snug_operator), "view", 1, .max_inputs = 1, .infer = infer, .gradient = pass_gradient, .view = view},
    {0}};
static const snug_option rate[] = {SNUG_OPTION("lr", FLOAT, "0.1", .help = "the rate"), {0}};

const snug_entry *const builders[] = {
    ENTRY("model", "mine", NULL, snug_model, describe_model, build_model, .initialize = initialize_model),
    ENTRY("operator", "mine", NULL, snug_operators, .tables = (const snug_operator *const[]){operators, NULL}),
    ENTRY("loss", "mine", NULL, snug_loss, SNUG_LOSS_INDEPENDENT, .target_type = target_type, .emit = emit_loss),
    ENTRY("loss", "mixing", NULL, snug_loss, .target_type = target_type, .emit = emit_loss),
    ENTRY("optimizer", "mine", rate, snug_optimizer, .update = update),
    ENTRY("optimizer", "no_rate", NULL, snug_optimizer, .update = update),
    ENTRY("scaler", "mine", NULL, snug_scaler, give_scale, adjust_scale),
    ENTRY("precision", "mine", NULL, snug_precision, .choose = choose_dtypes),
    ENTRY("rewrite", "mine", NULL, snug_rewrite, rewrite),
    ENTRY("adapter", "mine", NULL, snug_adapter, keep_nothing, adapt, initialize_adapter, .configuration = configure),
    ENTRY("parallel", "mine", NULL, snug_parallel, .split = split, .assign_stages = assign_stages),
    NULL};
