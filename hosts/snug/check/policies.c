/* The kinds that shape a training step, each against a run that does without it. */
#include "kinds.h"

#include <math.h>
#include <snug/adapter.h>
#include <snug/checkpoint.h>
#include <snug/loss.h>
#include <snug/model.h>
#include <snug/parallel.h>
#include <snug/quantizer.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 3 };
/* Of a tensor's change over those steps: what another order of sums may cost, and what 16 bits may. */
#define ROUNDING 1e-3
#define LOW_PRECISION 0.25

static bool is_loss_with(uint32_t flag)
{
    return is_kind(tested.entry, "loss") && (((const snug_loss *)tested.entry->table)->flags & flag);
}

/* A loss of embeddings takes a transformer's tokens as its texts, and one of preferences needs an adapter. */
static snug_runtime *open_with_subject(small_model model)
{
    model = is_loss_with(SNUG_LOSS_OF_EMBEDDINGS | SNUG_LOSS_OF_PREFERENCES) ? TRANSFORMER : model;
    doing("training %s", small_model_name(model));
    snug_runtime *runtime = open_small_model(model);
    add_with_operators(runtime, tested.entry);
    if (is_loss_with(SNUG_LOSS_OF_PREFERENCES))
        set(runtime, "adapter", "{'use': 'lora', 'r': 2, 'lora_alpha': 64}");
    if (!is_kind(tested.entry, "rewrite"))
        choose_subject(runtime, tested.entry->kind);
    return runtime;
}

static void expect_alike_without(small_model model, snug_runtime *runtime, double tolerance)
{
    training plain = train(open_small_model(model), STEPS);
    expect_alike(train(runtime, STEPS), &plain, tolerance, "without the plugin");
    forget(&plain);
}

uint64_t exercise_policy(void)
{
    const bool reads_nodes =
        is_kind(tested.entry, "rewrite") || is_kind(tested.entry, "precision") || is_kind(tested.entry, "adapter");
    return hash_training(0, train(open_with_subject(reads_nodes ? TRANSFORMER : MLP), MOST_STEPS));
}

/* The runtime itself refuses a rate that is negative or not finite. */
uint64_t exercise_rate_schedule(void)
{
    snug_runtime *runtime = open_small_model(MLP);
    add_with_operators(runtime, tested.entry);
    choose_subject(runtime, "optimizer.schedule");
    set(runtime, "train.steps", "1000");
    set(runtime, "data.eval", "synthetic");
    return hash_training(0, train(runtime, MOST_STEPS));
}

uint64_t exercise_trainer(void)
{
    snug_runtime *runtime = open_with_subject(MLP);
    set(runtime, "train.steps", "3");
    must(runtime, snug_train(runtime));
    return hash_training(0, train(runtime, 1));
}

static snug_status schedule_small_graph(snug_runtime *runtime)
{
    FILE *file = tmpfile();
    if (!file ||
        fputs("{\"nodes\": [{\"cost\": 1, \"bytes\": 8}, {\"cost\": 1, \"bytes\": 8, \"inputs\": [0]}]}", file) < 0 ||
        fflush(file))
        skip("a temporary file cannot be written");
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    const snug_status status = snug_schedule_graph(runtime, path);
    fclose(file);
    return status;
}

uint64_t exercise_report(void)
{
    snug_runtime *runtime = open_small_model(MLP);
    add_with_operators(runtime, tested.entry);
    set(runtime, "memory.budget", "1MiB");
    doing("asking for the report");
    must(runtime, strcmp(tested.entry->name, "graph") == 0 ? schedule_small_graph(runtime)
                                                           : snug_describe(runtime, tested.entry->name));
    snug_destroy(runtime);
    return 0;
}

void check_rewrite(void)
{
    for (small_model model = MLP; model <= TRANSFORMER; model++)
        expect_alike_without(model, open_with_subject(model), ROUNDING);
}

/* ---- Losses ---- */

static snug_runtime *open_for_gradients(const void *argument)
{
    (void)argument;
    snug_runtime *runtime = open_with_subject(MLP);
    if (is_loss_with(SNUG_LOSS_OF_EMBEDDINGS | SNUG_LOSS_OF_PREFERENCES))
        set(runtime, "model.layers", "1");
    else
        set(runtime, "model.depth", "0");
    return runtime;
}

void check_loss_gradients(void)
{
    expect_true_gradients(open_for_gradients, NULL);
}

void check_loss_splits(void)
{
    if (!is_loss_with(SNUG_LOSS_INDEPENDENT))
        skip("it does not claim SNUG_LOSS_INDEPENDENT");
    training whole = train(open_with_subject(MLP), STEPS);
    snug_runtime *runtime = open_with_subject(MLP);
    set(runtime, "train.micro_batch", "3");
    doing("splitting the batch, which SNUG_LOSS_INDEPENDENT allows");
    expect_alike(train(runtime, STEPS), &whole, ROUNDING, "in one piece");
}

/* ---- Optimizers, precisions and scalers ---- */

static bool changed_a_weight(const training *run)
{
    return memcmp(run->before, run->after, (size_t)run->count * sizeof(float)) != 0;
}

void check_optimizer_guards(void)
{
    training plain = train(open_with_subject(MLP), STEPS);
    for (int64_t i = 0; i < plain.count; i++)
        if (!isfinite(plain.after[i]))
            flunk("a weight is no longer finite");
    if (!changed_a_weight(&plain))
        flunk("no weight changed; assign it with graph->assign");

    snug_runtime *runtime = open_with_subject(MLP);
    doing("training with a scaled loss, so that `gradient_scale` matters");
    set(runtime, "scaler", "{'use': 'static', 'scale': 1024}");
    expect_alike(train(runtime, STEPS), &plain, ROUNDING, "with no scale");

    runtime = open_with_subject(MLP);
    doing("training with gradients that overflow, so that `apply` is false");
    set(runtime, "precision", "fp16");
    set(runtime, "scaler", "{'use': 'dynamic', 'init_scale': 1e20}");
    const training overflowed = train(runtime, STEPS);
    if (overflowed.skipped_steps != STEPS || changed_a_weight(&overflowed))
        flunk("a weight changed in a step that was to be skipped");
}

/* Both runs have the same gradients, whose rounding an optimizer might magnify. */
void check_optimizer_shards(void)
{
    training runs[2];
    for (int sharded = 0; sharded < 2; sharded++) {
        snug_runtime *runtime = open_with_subject(MLP);
        doing("training on two ranks%s", sharded ? " that each update a shard" : "");
        set(runtime, "model.width", "80"); /* wide enough to shard in blocks */
        set(runtime, "comm", "local");
        set(runtime, "train.micro_batch", "2");
        set(runtime, "parallel.data", "{'size': 2, 'shard_optimizer': %s}", sharded ? "true" : "false");
        runs[sharded] = train(runtime, STEPS);
    }
    expect_alike(runs[1], &runs[0], ROUNDING, "with whole weights");
    forget(&runs[0]);
}

/* Starts low, so that no step is skipped. */
void check_precision(void)
{
    for (small_model model = MLP; model <= TRANSFORMER; model++) {
        snug_runtime *runtime = open_with_subject(model);
        set(runtime, "scaler", "{'use': 'static', 'scale': 256}");
        expect_alike_without(model, runtime, LOW_PRECISION);
    }
}

void check_scaler(void)
{
    expect_alike_without(MLP, open_with_subject(MLP), ROUNDING);
}

/* ---- Checkpoint strategies, whose schedules the runtime verifies ---- */

static const snug_checkpoint *real_strategy(void)
{
    return tested.entry->table;
}

static uint64_t schedules_hash;
static int schedule_count;

static snug_status watch_schedule(snug_host *host, const snug_problem *problem, snug_action **out_actions,
                                  int32_t *out_count)
{
    const snug_status status = real_strategy()->schedule(host, problem, out_actions, out_count);
    if (!status && *out_actions && *out_count > 0)
        schedules_hash = hash_bytes(schedules_hash, *out_actions, *out_count * (int64_t)sizeof **out_actions);
    schedule_count++;
    return status;
}

/* Returns false if the budget is out of the strategy's reach, which is no fault. */
static bool train_within(small_model model, int percent, training *out_run)
{
    static const snug_checkpoint table = {sizeof table, .schedule = watch_schedule};
    snug_entry watched = *tested.entry;
    watched.size = sizeof watched;
    watched.table = &table;
    doing("training %s in %d%% of its memory", small_model_name(model), percent);
    snug_runtime *runtime = open_small_model(model);
    add_with_operators(runtime, &watched);
    set(runtime, "memory.budget", "%d%%", percent);
    choose_subject(runtime, "checkpoint");
    const snug_status status = try_training(runtime, STEPS, out_run);
    if (status != SNUG_OVER_BUDGET)
        must(runtime, status);
    else
        snug_destroy(runtime);
    return !status;
}

void check_schedules(void)
{
    static const int percents[] = {100, 90, 75, 1};
    for (small_model model = MLP; model <= TRANSFORMER; model += TRANSFORMER) {
        training plain = train(open_small_model(model), STEPS), run;
        for (size_t i = 0; i < sizeof percents / sizeof *percents; i++)
            if (train_within(model, percents[i], &run))
                expect_alike(run, &plain, 0, "with nothing recomputed");
        forget(&plain);
    }
    if (schedule_count == 0)
        flunk("the runtime never asked it for a schedule");
}

uint64_t exercise_checkpoint(void)
{
    training run;
    schedules_hash = 0;
    return train_within(TRANSFORMER, 90, &run) ? hash_training(schedules_hash, run) : schedules_hash;
}

/* ---- Models ---- */

static training train_model(const snug_entry *entry)
{
    doing("training it on made-up data");
    snug_runtime *runtime = open_small_model(MLP);
    set(runtime, "model", "null");
    set(runtime, "kernels", "null");
    set(runtime, "train", "{'batch': 2, 'micro_batch': 'auto'}");
    set(runtime, "optimizer.lr", "0.001");
    for (const snug_entry *const *other = tested.plugin->entries; *other; other++)
        if (is_kind(*other, "kernel"))
            must(runtime, snug_add_entry(runtime, *other, NULL));
    add_with_operators(runtime, entry);
    choose_subject(runtime, "model");
    return train(runtime, STEPS);
}

uint64_t exercise_model(void)
{
    return hash_training(0, train_model(tested.entry));
}

/* Fills the chunk as it is asked, and then again in three uneven parts, each between guards. A model has no
 * base. */
static snug_status initialize_in_parts(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    const int64_t size = snug_dtype_bytes(chunk->type.dtype);
    const int64_t edges[][2] = {
        {0, chunk->count}, {0, 1}, {1, chunk->count / 2 + 1}, {chunk->count / 2 + 1, chunk->count}};
    doing("initialising \"%s\"", chunk->name);
    for (size_t i = 0; i < sizeof edges / sizeof *edges; i++) {
        snug_state_chunk part = *chunk;
        part.first += edges[i][0];
        part.count = edges[i][1] - edges[i][0];
        if (part.count <= 0 || chunk->count == 0)
            continue;
        rubbish = i ? 0x7B : 0xFF;
        part.data = new_guarded(part.count * size);
        const snug_status status = !base ? ((const snug_model *)tested.entry->table)->initialize(host, &part)
                                   : is_kind(tested.entry, "adapter")
                                       ? ((const snug_adapter *)tested.entry->table)->initialize(host, &part, base)
                                       : ((const snug_quantizer *)tested.entry->table)->quantize(host, &part, base);
        char *place = (char *)chunk->data + edges[i][0] * size;
        if (i == 0)
            memcpy(place, part.data, (size_t)(part.count * size));
        const bool same = memcmp(place, part.data, (size_t)(part.count * size)) == 0;
        free_guarded(part.data, part.count * size, "the chunk");
        if (status)
            return status;
        if (!same)
            flunk("its values depend on how it is chunked, or some are not written");
    }
    return SNUG_OK;
}

static snug_status initialize_model_in_parts(snug_host *host, const snug_state_chunk *chunk)
{
    return initialize_in_parts(host, chunk, NULL);
}

void check_model_chunks(void)
{
    snug_model table = *(const snug_model *)tested.entry->table;
    snug_entry watched = *tested.entry;
    table.size = sizeof table;
    table.initialize = initialize_model_in_parts;
    watched.size = sizeof watched;
    watched.table = &table;
    train_model(&watched);
}

/* ---- Adapters ---- */

static training train_with_adapter(small_model model, snug_adapter table)
{
    snug_entry watched = *tested.entry;
    table.size = sizeof table;
    watched.size = sizeof watched;
    watched.table = &table;
    doing("training %s", small_model_name(model));
    snug_runtime *runtime = open_small_model(model);
    add_with_operators(runtime, &watched);
    choose_subject(runtime, "adapter");
    return train(runtime, STEPS);
}

static void adapt_and_configure(snug_host *host, snug_graph *graph)
{
    const snug_adapter *adapter = tested.entry->table;
    const char *text = NULL;
    adapter->adapt(host, graph);
    if (!graph->status && (adapter->configuration(host, &(snug_model_info){.size = sizeof(snug_model_info)}, &text) ||
                           !text || text[strspn(text, " \n")] != '{'))
        flunk("it gives no JSON object for " SNUG_ADAPTER_CONFIG);
}

void check_adapter(void)
{
    const snug_option *option;
    int index = 0;
    while ((option = option_at(tested.entry->options, index++)) && strcmp(option->name, "path") != 0)
        continue;
    if (!option || option->type != SNUG_ATTR_STRING || !(option->flags & SNUG_OPTION_PATH))
        flunk("it lacks the option \"path\", through which a trained adapter is loaded");
    snug_adapter table = *(const snug_adapter *)tested.entry->table;
    table.adapt = adapt_and_configure;
    for (small_model model = MLP; model <= TRANSFORMER; model++) {
        training run = train_with_adapter(model, table);
        if (!changed_a_weight(&run))
            flunk("no weight changed; with its first values, no gradient reaches it");
        forget(&run);
    }
}

void check_adapter_chunks(void)
{
    snug_adapter table = *(const snug_adapter *)tested.entry->table;
    table.initialize = initialize_in_parts;
    for (small_model model = MLP; model <= TRANSFORMER; model++) {
        training run = train_with_adapter(model, table);
        forget(&run);
    }
}

/* ---- Quantizers ---- */

/* Its layers are wide enough for the largest blocks in use. */
static training train_with_quantizer(const snug_entry *entry)
{
    doing("training an adapter on an MLP");
    snug_runtime *runtime = open_small_model(MLP);
    add_with_operators(runtime, entry);
    set(runtime, "model.width", "256");
    set(runtime, "adapter", "lora");
    choose_subject(runtime, "quantize");
    return train(runtime, STEPS);
}

uint64_t exercise_quantizer(void)
{
    return hash_training(0, train_with_quantizer(tested.entry));
}

void check_quantizer_chunks(void)
{
    snug_quantizer table = *(const snug_quantizer *)tested.entry->table;
    snug_entry watched = *tested.entry;
    table.size = sizeof table;
    table.quantize = initialize_in_parts;
    watched.size = sizeof watched;
    watched.table = &table;
    training run = train_with_quantizer(&watched);
    forget(&run);
}

/* ---- Parallel plugins, on two ranks of this process ---- */

static snug_runtime *open_on_two_ranks(small_model model)
{
    const snug_parallel *table = tested.entry->table;
    const char *key = table->assign_stages ? "pipeline" : table->split && !table->route_gradients ? "tensor" : "data";
    char slot[40], size[48];
    snprintf(slot, sizeof slot, "parallel.%s", key);
    snprintf(size, sizeof size, "%s.size", slot);
    doing("training %s with %s on two ranks", small_model_name(model), slot);
    snug_runtime *runtime = open_small_model(model);
    add_with_operators(runtime, tested.entry);
    set(runtime, "comm", "local");
    set(runtime, "train.micro_batch", "2");
    choose_subject(runtime, slot);
    set(runtime, size, "2"); /* afterwards, as a change of plugin drops a slot's options */
    return runtime;
}

void check_parallel(void)
{
    for (small_model model = MLP; model <= TRANSFORMER; model++)
        expect_alike_without(model, open_on_two_ranks(model), ROUNDING);
}

uint64_t exercise_parallel(void)
{
    return hash_training(0, train(open_on_two_ranks(MLP), STEPS));
}
