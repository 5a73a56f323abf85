/* The embedding API: checks arguments, brackets each call, and hands on. */
#include "api/call.h"

#include "passes/gradients.h"
#include "passes/infer.h"
#include "session/reports.h"
#include "session/save.h"
#include "session/setup.h"
#include "session/snapshot.h"
#include "session/step.h"
#include "session/swap.h"
#include "session/trainer.h"
#include "state/weights.h"

#include <libgen.h>

enum { MAX_MANIFEST_BYTES = 16 << 20 };

const char *snug_version(void)
{
    return SNUG_VERSION;
}

const char *snug_error_message(const snug_runtime *runtime)
{
    return runtime ? runtime->context.fault.message : "there is no runtime";
}

/* Until there are weights or swaps, set-up holds nothing of the program's, so it can be undone. */
static bool is_under_way(const snug_runtime *runtime)
{
    return runtime->session && (runtime->session->ranks.has_weights || runtime->session->swapped);
}

static snug_status reopen_manifest(snug_runtime *runtime)
{
    REFUSE_IF(is_under_way(runtime), &runtime->context,
              "the runtime has weights, a swap or a new rate already, so its manifest can change only through "
              "snug_swap");
    close_ranks(runtime);
    return SNUG_OK;
}

/* The strings are in the runtime's pool. */
static snug_status adopt_manifest(snug_runtime *runtime, const char *name, const char *text, const char *directory)
{
    NEED(name && text && directory);
    TRY(reopen_manifest(runtime));
    ON_EXIT(manifest_release) manifest parsed;
    TRY(manifest_parse(&runtime->context, name, text, directory, &parsed));
    const manifest old = runtime->manifest;
    runtime->manifest = parsed;
    parsed = old;
    return SNUG_OK;
}

static snug_status read_manifest(snug_runtime *runtime, const char *path)
{
    char *text = NULL, *absolute = path_join(&runtime->pool, NULL, path);
    NEED(absolute);
    TRY(file_read_text(&runtime->pool, path, MAX_MANIFEST_BYTES, &text));
    return adopt_manifest(runtime, pool_string(&runtime->pool, path), text, dirname(absolute));
}

snug_status snug_read_manifest(snug_runtime *runtime, const char *path)
{
    PLAIN_CALL(path, read_manifest(runtime, path));
}

snug_status snug_parse_manifest(snug_runtime *runtime, const char *text, const char *directory)
{
    PLAIN_CALL(text, adopt_manifest(runtime, "the manifest", pool_string(&runtime->pool, text + bom_bytes(text)),
                                    path_join(&runtime->pool, NULL, directory ? directory : ".")));
}

/* Takes over the value. */
static snug_status set_json(snug_runtime *runtime, const char *key, json_t *given, const char *label)
{
    json_auto_t *value = given;
    const char *directory = path_join(&runtime->pool, NULL, ".");
    TRY(json_succeeded(&runtime->context, value && directory));
    TRY(reopen_manifest(runtime));
    return manifest_set(&runtime->manifest, key, value, (origin){label, directory});
}

static json_t *json_or_string(const char *text)
{
    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    return value ? value : json_string_nocheck(text);
}

snug_status snug_set(snug_runtime *runtime, const char *key, const char *value)
{
    PLAIN_CALL(key && value, set_json(runtime, key, json_or_string(value), ORIGIN_OVERRIDE));
}

snug_status snug_add_plugin(snug_runtime *runtime, const struct snug_plugin *plugin)
{
    PLAIN_CALL(plugin, loader_embed(&runtime->loader, plugin, NULL));
}

snug_status snug_add_entry(snug_runtime *runtime, const struct snug_entry *entry, void *self)
{
    const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, (const snug_entry *const[]){entry, NULL}};
    PLAIN_CALL(entry, loader_embed(&runtime->loader, &plugin, self));
}

static snug_status add_file(snug_runtime *runtime, const char *path, const void *data, int64_t bytes)
{
    /* The path may be looked for as the manifest resolves it, or as a call is given it. */
    const char *names[] = {path_join(&runtime->pool, runtime->manifest.directory, path),
                           path_join(&runtime->pool, NULL, path), pool_string(&runtime->pool, path)};
    for (int32_t i = 0; i < COUNT_OF(names); i++) {
        memory_file *added =
            pool_copy(&runtime->pool, &(memory_file){runtime->context.files, names[i], data, bytes}, sizeof *added);
        NEED(added && names[i]);
        runtime->context.files = added;
    }
    return SNUG_OK;
}

snug_status snug_add_file(snug_runtime *runtime, const char *path, const void *data, int64_t bytes)
{
    PLAIN_CALL(path && data && bytes >= 0, add_file(runtime, path, data, bytes));
}

WORK(plan_run, session_plan_run(session, NULL))
RANKS_API(snug_plan, (snug_runtime *const runtime), true, plan_run, .only_plans = true)

WORK(train, session_train(session, false))
RANKS_API(snug_train, (snug_runtime *const runtime), true, train)

static bool arrays_are_valid(const snug_array *arrays, int32_t count, bool filled)
{
    for (int32_t i = 0; arrays && filled && i < count; i++)
        if (!arrays[i].name || !type_is_valid(&arrays[i].type) ||
            (!arrays[i].data && snug_type_elements(&arrays[i].type)))
            return false;
    return count >= 0 && (arrays || count == 0);
}

static bool can_run(const snug_batch *batch, const snug_result *result)
{
    return (!batch || arrays_are_valid(batch->arrays, batch->count, false)) &&
           (!result || result->size > sizeof result->size);
}

static snug_status step(snug_runtime *runtime, const call *call, snug_result *result)
{
    runtime->session->data.gradient = call->arrays;
    const snug_status status = session_step(runtime->session, call->batch, result);
    runtime->session->data.gradient = NULL;
    return status || result->samples ? status : FAIL(&runtime->context, SNUG_BAD_INPUT, "the training data has ended");
}

RANKS_API(snug_step, (snug_runtime *const runtime, const snug_batch *batch, snug_result *out_result),
          can_run(batch, out_result), step, .batch = batch, .out_result = out_result)

RANKS_API(snug_step_from_gradient,
          (snug_runtime *const runtime, const snug_batch *batch, const snug_array *gradient, snug_result *out_result),
          batch != NULL && can_run(batch, out_result) && arrays_are_valid(gradient, 1, true) && gradient->name[0], step,
          .batch = batch, .arrays = (snug_array *)gradient, .out_result = out_result)

WORK(evaluate, session_evaluate(session, call->batch, !call->batch, result))
RANKS_API(snug_evaluate, (snug_runtime *const runtime, const snug_batch *batch, snug_result *out_result),
          can_run(batch, out_result), evaluate, .batch = batch, .out_result = out_result)

/* A budget's share is one of training's peak. */
WORK_AFTER(find_gradients,
           settings_of(session)->budget_share > 0 ? session_plan_training(session, call->batch)
                                                  : session_plan_inference(session),
           runner_gradients(&runner, call->batch, call->arrays, call->count, result))
RANKS_API(snug_gradients,
          (snug_runtime *const runtime, const snug_batch *batch, const snug_array *gradients, int32_t count,
           snug_result *out_result),
          batch != NULL && can_run(batch, out_result) && arrays_are_valid(gradients, count, true), find_gradients,
          .batch = batch, .arrays = (snug_array *)gradients, .count = count, .out_result = out_result)

WORK(make_swap, session_swap(session, call->text))
RANKS_API(snug_swap, (snug_runtime *const runtime, const char *changes), changes, make_swap, .text = changes)

WORK(give_rate, (*ANSWER(double, call->user) = LAST(session->config->groups).rate, SNUG_OK))
RANKS_API(snug_get_learning_rate, (snug_runtime *const runtime, double *out_rate), out_rate, give_rate,
          .only_plans = true, .user = out_rate)

/* The rate is no part of a plan. It goes into the manifest so that swaps and snapshots keep it. */
static snug_status set_rate(session *session, double rate)
{
    config *config = session->config;
    json_auto_t *value = json_real(rate);
    TRY(manifest_set(&config->manifest, "optimizer.lr", value, (origin){"set by the program", ""}));
    session->swapped = true;
    for (int32_t i = 0; i < config->groups.count; i++)
        if (!config->groups.items[i].has_own_rate)
            config->groups.items[i].rate = rate;
    return SNUG_OK;
}

WORK(take_rate, set_rate(session, call->number))
RANKS_API(snug_set_learning_rate, (snug_runtime *const runtime, double rate), rate >= 0 && isfinite(rate), take_rate,
          .number = rate)

void snug_cancel(snug_runtime *runtime)
{
    if (runtime)
        atomic_store(&runtime->context.cancel, true);
}

void snug_stop(snug_runtime *runtime)
{
    if (runtime)
        atomic_store(&runtime->context.stop, true);
}

WORK_AFTER(predict, session_plan_inference(session), runner_predict(&runner, call->batch, call->arrays, call->count))
RANKS_API(snug_predict, (snug_runtime *const runtime, const snug_batch *batch, snug_array *outputs, int32_t count),
          batch != NULL && can_run(batch, NULL) && arrays_are_valid(outputs, count, false), predict, .batch = batch,
          .arrays = outputs, .count = count)

WORK_AFTER(predict_data, session_plan_inference(session), runner_predict_each(&runner, NULL, call->receive, call->user))
RANKS_API(snug_predict_data, (snug_runtime *const runtime, snug_prediction_fn *receive, void *user), receive,
          predict_data, .receive = receive, .user = user)

WORK_AFTER(list_weight, session_load_weights(session),
           weights_list(&session->model, call->index, ANSWER(snug_array, call->arrays)))
RANKS_API(snug_list_weight, (snug_runtime *const runtime, int32_t index, snug_array *out_weight),
          out_weight != NULL && index >= 0, list_weight, .index = index, .arrays = out_weight)

WORK_AFTER(read_weight, session_load_weights(session),
           weights_exchange(&session->model, &session->device, call->arrays, false))
RANKS_API(snug_read_weight, (snug_runtime *const runtime, const snug_array *weight), arrays_are_valid(weight, 1, true),
          read_weight, .arrays = (snug_array *)weight)

WORK_AFTER(write_weight, session_load_weights(session),
           weights_exchange(&session->model, &session->device, call->arrays, true))
RANKS_API(snug_write_weight, (snug_runtime *const runtime, const snug_array *weight), arrays_are_valid(weight, 1, true),
          write_weight, .arrays = (snug_array *)weight)

WORK(save_weights, save_states(session, (snug_saving){.path = call->text, call->write, call->user}, NULL, NULL))
RANKS_API(snug_save_weights, (snug_runtime *const runtime, const char *path), path, save_weights, .text = path)

RANKS_API(snug_save_weights_to, (snug_runtime *const runtime, snug_write_fn *write, void *user), write, save_weights,
          .write = write, .user = user)

WORK(replace_weights, weights_load(session, call->text))

/* Before there are weights, the trained ones take the place of the manifest's, so that none are made in vain. */
static snug_status load_trained_weights(snug_runtime *runtime)
{
    const manifest *manifest = &runtime->manifest;
    const bool adapted = manifest_get(manifest, "adapter");
    const char *key = adapted ? "adapter.path" : "weights", *path = NULL;
    ON_EXIT(config_destroy) config *config = NULL;
    bool is_snapshot = false;
    if (!manifest_get(manifest, "output.dir") || manifest_has_origin(manifest, key, ORIGIN_OVERRIDE))
        return SNUG_OK;
    TRY(config_open(&runtime->loader, manifest, &config));
    const char *folder = snug_attr_string(config->settings.output, "dir");
    instance *trainer = NULL;
    TRY(config_create(config, &config->instances, "trainer", "standard", &trainer));
    TRY(CALL(snug_trainer, trainer, find_weights, folder, adapted, &path, &is_snapshot));
    if (!path) {
        log_message(&runtime->context, SNUG_LOG_WARNING,
                    "%s holds no trained weights yet, so the starting ones are used", folder);
        return SNUG_OK;
    }
    log_message(&runtime->context, SNUG_LOG_NOTE, "using the weights in %s", path);
    /* A snapshot leaves out a frozen base. */
    if (is_under_way(runtime) || (is_snapshot && (adapted || manifest_get(manifest, "freeze"))))
        return call_ranks(runtime, &(call){replace_weights, .text = path});
    return set_json(runtime, key, json_string_nocheck(adapted ? folder : path), ORIGIN_TRAINED);
}

snug_status snug_load_weights(snug_runtime *runtime, const char *path)
{
    PLAIN_CALL(true,
               path ? call_ranks(runtime, &(call){replace_weights, .text = path}) : load_trained_weights(runtime));
}

WORK(export_model, session_export(session, call->user))
RANKS_API(snug_export, (snug_runtime *const runtime, const snug_export_request *request),
          request && request->size >= sizeof *request && request->format && request->path && request->path[0],
          export_model, .user = (void *)request)

WORK(save_snapshot, snapshot_save(session, (snug_saving){.path = call->text, call->write, call->user}))
RANKS_API(snug_save_snapshot, (snug_runtime *const runtime, const char *path), path, save_snapshot, .text = path)

RANKS_API(snug_save_snapshot_to, (snug_runtime *const runtime, snug_write_fn *write, void *user), write, save_snapshot,
          .write = write, .user = user)

WORK(load_snapshot, snapshot_load(session, call->text, &(bool){false}))
RANKS_API(snug_load_snapshot, (snug_runtime *const runtime, const char *path), path, load_snapshot, .text = path)

WORK(resume, session_train(session, true))
RANKS_API(snug_resume, (snug_runtime *const runtime), true, resume)

WORK(describe_model, describe_topic(session->config, session, call->text, &(bool){false}))

/* With a `graph`, of that file. */
static snug_status describe(snug_runtime *runtime, const char *topic, const char *graph)
{
    ON_EXIT(config_destroy) config *config = NULL;
    bool plans = false;
    if (strcmp(topic, "paths") == 0)
        return manifest_describe_paths(&runtime->manifest, &runtime->pool, "", runtime->manifest.root);
    TRY(config_open(&runtime->loader, &runtime->manifest, &config));
    TRY(graph ? describe_bare_graph(config, graph) : describe_topic(config, NULL, topic, &plans));
    return plans ? call_ranks(runtime, &(call){describe_model, .only_plans = true, .text = topic}) : SNUG_OK;
}

snug_status snug_describe(snug_runtime *runtime, const char *topic)
{
    PLAIN_CALL(topic, describe(runtime, topic, NULL));
}

snug_status snug_schedule_graph(snug_runtime *runtime, const char *path)
{
    PLAIN_CALL(path, describe(runtime, "graph", path));
}
