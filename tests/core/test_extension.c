/* What a stranger's plugin can do with the ABI alone, and how the core treats one that is wrong. */
#include "runs.h"

#include "common/emit.h"

#include <snug/checkpoint.h>
#include <snug/device.h>
#include <snug/kernel.h>
#include <snug/model.h>
#include <snug/optimizer.h>
#include <stdlib.h>

/* An operator with a float32 kernel for dense tensors, and no traits. */
static int32_t infer_cube(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = *snug_type_of(graph, node->inputs.items[0]);
    return 1;
}

static void cube_gradient(snug_graph *graph, const snug_node *node, const snug_value *gradients, const uint8_t *wanted,
                          snug_value *out)
{
    (void)wanted;
    const snug_value x = node->inputs.items[0];
    out[0] =
        emit_binary(graph, "mul", gradients[0], emit_with_scalar(graph, "mul", emit_binary(graph, "mul", x, x), 3));
}

static snug_status run_cube(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const float *x = launch->inputs[0].data;
    for (int64_t i = 0; i < snug_type_elements(&launch->inputs[0].type); i++)
        ((float *)launch->outputs[0].data)[i] = x[i] * x[i] * x[i];
    return SNUG_OK;
}

static snug_status choose_cube(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    if (strcmp(offer->node->domain, "mine") == 0 && offer->given[0].type.dtype == SNUG_F32)
        out_choice->run = run_cube;
    return SNUG_OK;
}

static void describe_model(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input input = {"x", {SNUG_F32, 2, {SNUG_FREE_AXIS, 4}}, {0}, 0};
    out_info->inputs = &input;
    out_info->input_count = 1;
}

static void build_model(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, "w", .type = {SNUG_F32, 2, {4, 4}}};
    const char *form = snug_attr_string(host->options, "form");
    snug_value y = inputs[0];
    for (int64_t layer = 0; layer < snug_attr_int(host->options, "layers"); layer++) {
        y = emit_swap_axes(graph, emit_binary(graph, "matmul", y, graph->state(graph, &spec)), 0, 1);
        y = strcmp(form, "standard") ? emit_unary(graph, form, y)
                                     : emit_binary(graph, "mul", emit_binary(graph, "mul", y, y), y);
        y = emit_unary(graph, "tanh", emit_swap_axes(graph, y, 0, 1));
    }
    graph->output(graph, "logits", y);
}

static snug_status initialize_model(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = (float)((chunk->first + i) * 7 % 11 - 5) / 5;
    return SNUG_OK;
}

/* Momentum from primitives, with no guard of its own. */
static void update_plainly(snug_host *host, snug_graph *graph, const snug_update *update)
{
    (void)host;
    const snug_value buffer = update->slot(update, "momentum_buffer", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value next = emit_binary(graph, "add", emit_with_scalar(graph, "mul", buffer, 0.9), update->gradient);
    graph->assign(graph, buffer, next);
    graph->assign(graph, update->weight,
                  emit_binary(graph, "sub", update->weight, emit_binary(graph, "mul", next, update->lr)));
}

static snug_status schedule_wrongly(snug_host *host, const snug_problem *problem, snug_action **out_actions,
                                    int32_t *out_count)
{
    const int32_t count = *out_count = problem->task_count;
    snug_action *actions = *out_actions = host->allocate(host, (count + 1) * (int64_t)sizeof *actions);
    int32_t writer = 0;
    for (int32_t i = 0; i < count; i++) {
        actions[i].index = i;
        writer = problem->tasks[i].flags & SNUG_TASK_ONCE ? i : writer;
    }
    switch (snug_attr_int(host->options, "flaw")) {
    case 0: actions[0].index = writer; break;
    case 1: --*out_count; break;
    case 2: actions[(*out_count)++].index = writer; break;
    case 3: actions[(*out_count)++].index = count; break;
    case 4: actions[(*out_count)++] = (snug_action){SNUG_ACTION_STORE, 0}; break;
    default: *out_count = -1; break;
    }
    return SNUG_OK;
}

/* A device whose memory the core may not touch. It can, so this tests only that the copies are all there. */
static void describe_device(snug_host *host, snug_device_info *out_info)
{
    (void)host;
    *out_info = (snug_device_info){sizeof *out_info, 1, 0, 64, .arithmetic_rate = 1e9, .memory_rate = 1e9};
}

static snug_status allocate(snug_host *host, int64_t bytes, void **out_memory)
{
    *out_memory = host->allocate(host, bytes);
    return *out_memory ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static void release(snug_host *host, void *memory)
{
    host->release(host, memory);
}

static snug_status copy(snug_host *host, int32_t queue, void *to, const void *from, int64_t bytes)
{
    (void)host, (void)queue;
    if (from)
        memcpy(to, from, (size_t)bytes);
    else
        memset(to, 0, (size_t)bytes);
    return SNUG_OK;
}

static snug_status zero(snug_host *host, int32_t queue, void *memory, int64_t bytes)
{
    return copy(host, queue, memory, NULL, bytes);
}

static snug_status synchronize(snug_host *host)
{
    (void)host;
    return SNUG_OK;
}

static const snug_operator cubes[] = {
    {sizeof(snug_operator), "cube", 1, .min_inputs = 1, .max_inputs = 1, .infer = infer_cube,
     .gradient = cube_gradient},
    {sizeof(snug_operator), "no_gradient", 1, .min_inputs = 1, .max_inputs = 1, .infer = infer_cube},
    {0}};
static const snug_option model_options[] = {SNUG_OPTION("form", STRING, "\"mine::cube\"", .help = "an operator"),
                                            SNUG_OPTION("layers", INT, "3", .help = "depth"),
                                            {0}};
static const snug_option optimizer_options[] = {SNUG_OPTION("lr", FLOAT, "0.1", .help = "rate"), {0}};
static const snug_option strategy_options[] = {SNUG_OPTION("flaw", INT, "0", .help = "which"), {0}};

#define ENTRY(kind, name, options, type, ...)                                                             \
    &(const snug_entry)                                                                                   \
    {                                                                                                     \
        sizeof(snug_entry), kind, name, "", options, &(const type){sizeof(type), __VA_ARGS__}, NULL, NULL \
    }
static const snug_entry *const entries[] = {
    ENTRY("operator", "mine", NULL, snug_operators, .tables = (const snug_operator *const[]){cubes, NULL}),
    ENTRY("kernel", "mine", NULL, snug_kernels, "cpu", .choose = choose_cube),
    ENTRY("model", "mine", model_options, snug_model, describe_model, build_model, .initialize = initialize_model),
    ENTRY("optimizer", "mine", optimizer_options, snug_optimizer, .update = update_plainly),
    ENTRY("checkpoint", "wrong", strategy_options, snug_checkpoint, .schedule = schedule_wrongly),
    NULL};
static const snug_entry *const device_entries[] = {ENTRY("device", "cpu", NULL, snug_device, describe_device,
                                                         .allocate = allocate, .release = release, .copy = copy,
                                                         .zero = zero, .synchronize = synchronize),
                                                   NULL};

static void open_with(harness *test, const char *keys)
{
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    harness_open(test, "{" SYNTHETIC ", 'train': {'batch': 6, 'steps': 4}, %s}", keys);
    assert_ok(test, snug_add_plugin(test->runtime, &plugin));
}

static weights train_with(const char *keys)
{
    harness test;
    open_with(&test, keys);
    assert_ok(&test, snug_train(test.runtime));
    const weights trained = read_weights(&test);
    harness_close(&test);
    return trained;
}

static void an_operator_gains_layouts_recomputation_and_mixed_precision(void **state)
{
    (void)state;
    assert_near(
        largest_difference(train_with("'model': 'mine'"), train_with("'model': {'use': 'mine', 'form': 'standard'}")),
        0, 1e-6);
    assert_same_bits(train_with("'model': 'mine'"), train_with("'model': 'mine', 'checkpoint': 'recursive'"));
    const double rounding = largest_difference(train_with("'model': 'mine', 'optimizer': 'sgd'"),
                                               train_with("'model': 'mine', 'optimizer': 'sgd', 'precision': 'bf16'"));
    assert_true(rounding > 0 && rounding < 1e-3);
}

static void an_optimizer_made_of_primitives_is_scaled_clipped_and_guarded(void **state)
{
    (void)state;
    assert_near(largest_difference(train_with(MLP ", 'optimizer': 'mine', 'scaler': 'static'"),
                                   train_with(MLP ", 'optimizer': {'use': 'sgd', 'lr': 0.1, 'momentum': 0.9}")),
                0, 1e-6);
    harness test;
    open_with(&test, MLP ", 'optimizer': 'mine', 'precision': 'fp16', 'scaler': {'init_scale': 1e30}");
    const weights before = read_weights(&test);
    take_steps(&test, 2);
    assert_int_equal(harness_number(&test, "step", 1, "skipped"), 1);
    assert_same_bits(before, read_weights(&test));
    harness_close(&test);
}

static void refuses(const char *keys, snug_status status, const char *words)
{
    harness test;
    open_with(&test, keys);
    assert_fails(&test, snug_train(test.runtime), status, words);
    harness_close(&test);
}

static void what_an_operator_lacks_is_named(void **state)
{
    (void)state;
    refuses("'model': {'use': 'mine', 'form': 'mine::square'}", SNUG_BAD_INPUT,
            "no operator mine::square is defined; a plugin");
    refuses("'model': {'use': 'mine', 'form': 'mine::cube@0'}", SNUG_BAD_INPUT, "no operator mine::cube@0");
    refuses("'model': {'use': 'mine', 'form': 'mine::no_gradient'}", SNUG_BAD_INPUT,
            "mine::no_gradient: it has no gradient rule");
    refuses("'model': {'use': 'mine', 'form': 'add'}", SNUG_BAD_INPUT, "add: it cannot take 1 inputs");
    refuses("'model': 'mine', 'kernels': []", SNUG_BAD_INPUT, "no kernel takes it");
}

static void a_wrong_schedule_is_refused_by_the_verifier(void **state)
{
    (void)state;
    static const char *const causes[] = {"before task",  "never runs task", "must run once",
                                         "do not exist", "not allowed",     "is missing"};
    for (int flaw = 0; flaw < 6; flaw++)
        refuses(json_text(MLP ", 'checkpoint': {'use': 'wrong', 'flaw': %d}", flaw), SNUG_FAILED, causes[flaw]);
}

static void a_very_deep_graph_overflows_no_stack(void **state)
{
    (void)state;
    harness test;
    open_with(&test, "'model': {'use': 'mine', 'layers': 4000}");
    assert_ok(&test, snug_plan(test.runtime));
    assert_true(harness_number(&test, "plan", 0, "tasks") > 20000);
    harness_close(&test);
}

static void a_device_with_memory_of_its_own_gets_every_batch_and_weight(void **state)
{
    (void)state;
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, device_entries};
    harness tests[2];
    for (int i = 0; i < 2; i++) {
        harness_open(&tests[i],
                     "{" MLP ", 'data': {'train': %s, 'holdout': 0.3}, 'train': {'batch': 5, 'micro_batch': 2, "
                     "'epochs': 2}, 'kernels': 'reference'}",
                     mlp_data(20));
        if (i)
            assert_ok(&tests[i], snug_add_plugin(tests[i].runtime, &plugin));
        assert_ok(&tests[i], snug_train(tests[i].runtime));
        assert_ok(&tests[i], snug_save_weights(tests[i].runtime, scratch_path("w.safetensors")));
        assert_ok(&tests[i], snug_load_weights(tests[i].runtime, scratch_path("w.safetensors")));
    }
    assert_same_bits(read_weights(&tests[0]), read_weights(&tests[1]));
    assert_near(harness_number(&tests[0], "eval", -1, "loss"), harness_number(&tests[1], "eval", -1, "loss"), 0);
    harness_close(&tests[0]);
    harness_close(&tests[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_operator_gains_layouts_recomputation_and_mixed_precision),
        cmocka_unit_test(an_optimizer_made_of_primitives_is_scaled_clipped_and_guarded),
        cmocka_unit_test(what_an_operator_lacks_is_named),
        cmocka_unit_test(a_wrong_schedule_is_refused_by_the_verifier),
        cmocka_unit_test(a_very_deep_graph_overflows_no_stack),
        cmocka_unit_test(a_device_with_memory_of_its_own_gets_every_batch_and_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
