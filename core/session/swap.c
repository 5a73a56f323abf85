#include "session/swap.h"

#include "report/describe.h"
#include "session/setup.h"

#include <unistd.h>

const char *const swapped_keys[] = {"optimizer", "precision", "scaler", "checkpoint", "memory", "freeze", NULL};

/* The base is settled by the first manifest, and ranks divide the weights and route their gradients once. */
static snug_status check_freeze(session *session, const config *next)
{
    REFUSE_KEY_IF(ranks_are_many(&session->ranks), &next->manifest, "freeze",
                  "ranks settle once which weights train, so it cannot be swapped; start a new run from the weights");
    TRY(session_declare_weights(session));
    const model *model = &session->model;
    FOR_EACH (own, model->states.all)
        REFUSE_IF(own->base && !model->adapter && !snug_patterns_select(next->settings.freeze, own->spec.name),
                  context_of(session), "\"%s\" is part of the frozen base; to thaw it later, freeze it by a swap",
                  own->spec.name);
    return SNUG_OK;
}

snug_status candidate_prepare(session *session, const manifest *manifest, int64_t batch, int64_t micro_batch,
                              candidate *out)
{
    plan_set *old = session->plans;
    *out = (candidate){0};
    /* The budget has room for one set of plans, and the old ones can be compiled again. */
    while (old && old->plans.count > 0 && plan_set_plan_bytes(old) > 0)
        plan_set_evict(old);
    TRY(config_open(session->config->loader, manifest, &out->config));
    TRY(config_create_policies(out->config, session->device.instance));
    const json_t *now = manifest_get(&session->config->manifest, "freeze"), *next = manifest_get(manifest, "freeze");
    TRY(now == next || json_equal(now, next) ? SNUG_OK : check_freeze(session, out->config));
    return batch ? session_fit(session, out->config, batch, micro_batch, &out->plans) : SNUG_OK;
}

void candidate_release(candidate *candidate)
{
    plan_set_destroy(&candidate->plans);
    config_destroy(&candidate->config);
}

/* The old state that carries over into this one: by name, type and shape. */
static state *predecessor(const plan_set *old, const state *state)
{
    struct state *found = map_get(&old->states.by_name, state->spec.name);
    return found && found->at.ready && !state_borrows_memory(found) && !state_borrows_memory(state) &&
                   types_equal(&found->spec.type, &state->spec.type)
               ? found
               : NULL;
}

static snug_status allocate_and_copy(session *session, const plan_set *old, plan_set *fresh)
{
    TRY(fetching_place(&fresh->fetching, &session->model, &session->device, fresh->config->settings.offload_dir));
    TRY(states_allocate(&fresh->states, &session->device, fresh->config->settings.offload_dir));
    FOR_EACH (state, fresh->states.all) {
        const struct state *from = predecessor(old, state);
        if (from && (state_is_offloaded(state) || state_is_offloaded(from)))
            TRY(state_copy(&session->device, state, from));
        state->at.ready = from;
    }
    TRY(workspace_fit(&session->workspace, fresh, plan_set_arena_bytes(fresh)));
    TRY(plan_prepare(fresh->plans.items[0]));
    return ranks_agree(&session->ranks);
}

/* Memory that both sets need is shared until it is known which of them goes on. */
static snug_status carry_over(session *session, const plan_set *old, plan_set *fresh)
{
    FOR_EACH (state, fresh->states.all)
        state->at.memory =
            predecessor(old, state) && !state_is_offloaded(state) ? predecessor(old, state)->at.memory : NULL;
    const snug_status status = allocate_and_copy(session, old, fresh);
    FOR_EACH (state, fresh->states.all) {
        struct state *from = predecessor(old, state);
        if (from && from->at.memory == state->at.memory)
            (status ? state : from)->at.memory = NULL;
    }
    return status;
}

snug_status candidate_commit(session *session, candidate *candidate)
{
    /* The arena holds nothing. If the rest fails, the next step allocates the old size again. */
    workspace_release(&session->workspace);
    if (session->data.feeds[FEED_TRAIN].samples != SNUG_STREAM)
        staging_wait(&session->data.staging);
    for (instance *own = session->data.instances->newest; own; own = own->older)
        if (strcmp(own->entry->offered.kind, "data") == 0 && TABLE(snug_data, own)->drop_cache &&
            budget_in_bytes(&candidate->config->settings, 0) != SNUG_NO_BUDGET)
            TABLE(snug_data, own)->drop_cache(&own->host);
    if (session->plans && candidate->plans && session->model.loaded) {
        const snug_status status = carry_over(session, session->plans, candidate->plans);
        if (status)
            workspace_release(&session->workspace);
        TRY(status);
    } else {
        TRY(ranks_agree(&session->ranks));
    }
    const instance *before = session->config->schedule, *after = candidate->config->schedule;
    if (!before || !after || before->entry != after->entry)
        memset(session->progress.schedule, 0, sizeof session->progress.schedule);
    const struct candidate old = {session->config, session->plans};
    session->config = session->data.config = candidate->config;
    session->plans = candidate->plans;
    *candidate = old;
    return SNUG_OK;
}

/* Appends a list of paths, or a lone one, to `paths`, unless they are there already. */
static snug_status add_paths(const manifest *manifest, pool *scratch, const json_t *list, const char *directory,
                             json_t *paths)
{
    for (size_t i = 0; list && i < (json_is_array(list) ? json_array_size(list) : 1); i++) {
        const char *given = json_string_value(json_is_array(list) ? json_array_get(list, i) : list);
        REFUSE_IF(!given, manifest->context, "a swap's plugins: expected a list of paths");
        const char *path = directory ? path_join(scratch, directory, given)
                                     : manifest_resolve_path(manifest, scratch, "plugins", given);
        NEED(path);
        bool known = false;
        for (size_t k = 0; k < json_array_size(paths); k++)
            known |= strcmp(json_string_value(json_array_get(paths, k)), path) == 0;
        TRY(json_succeeded(manifest->context, known || !json_array_append_new(paths, json_string_nocheck(path))));
    }
    return SNUG_OK;
}

/* They are added to those that are there. The two lists may be relative to different folders. */
snug_status add_swapped_plugins(manifest *manifest, const json_t *swap, origin origin)
{
    if (!member_of(swap, "plugins"))
        return SNUG_OK;
    SCRATCH(scratch, manifest->context);
    json_auto_t *paths = json_array();
    TRY(add_paths(manifest, &scratch, manifest_get(manifest, "plugins"), NULL, paths));
    TRY(add_paths(manifest, &scratch, member_of(swap, "plugins"),
                  origin.directory[0] ? origin.directory : manifest->directory, paths));
    return manifest_set(manifest, "plugins", paths, origin);
}

/* A slot that gives options but no name means the plugin that is running, whose options another must not get. */
static snug_status apply_swap(const config *running, const json_t *swap, origin origin, manifest *out)
{
    const instance *const plugins[] = {running->groups.items[0].optimizer, running->precision, running->scaler,
                                       running->checkpoint};
    TRY(manifest_copy(&running->manifest, out));
    for (int32_t i = 0; i < COUNT_OF(plugins); i++) {
        json_t *slot = manifest_get(out, swapped_keys[i]);
        if (slot && !name_in_slot(slot) && member_of(swap, swapped_keys[i]))
            TRY(json_succeeded(out->context, !json_object_set_new(slot, "use", json_string(NAME_OF(plugins[i])))));
    }
    for (const char *const *key = swapped_keys; *key; key++)
        if (json_object_get(swap, *key))
            TRY(manifest_set(out, *key, json_object_get(swap, *key), origin));
    return add_swapped_plugins(out, swap, origin);
}

snug_status session_reconfigure(session *session, const manifest *manifest, int64_t samples)
{
    plan_set *old = session->plans;
    const bool trains = old && old->trains;
    ON_EXIT(candidate_release) candidate candidate;
    TRY(candidate_prepare(session, manifest, trains && !samples ? old->batch : 0, trains ? old->micro_batch : 0,
                          &candidate));
    if (samples) {
        /* A share stays one of the usual batch's peak. */
        candidate.config->settings.budget_bytes = old->budget == SNUG_NO_BUDGET ? 0 : old->budget;
        candidate.config->settings.budget_share = 0;
        TRY(session_fit(session, candidate.config, samples, 0, &candidate.plans));
    }
    if (!trains && (session->model.loaded || (session->model.declared && manifest_get(manifest, "freeze"))))
        TRY(session_check_inference(session, candidate.config));
    TRY(candidate_commit(session, &candidate));
    if (trains)
        describe_split(session->plans);
    if (samples) {
        session->plans->most_samples = plan_set_splits(session->plans) ? session->plans->micro_batch : 0;
        session->plans->batch = old->batch;
        session->plans->micro_batch = old->micro_batch;
    }
    return SNUG_OK;
}

static snug_status swap(session *session, const json_t *changes, origin origin)
{
    ON_EXIT(manifest_release) manifest merged;
    TRY(apply_swap(session->config, changes, origin, &merged));
    TRY(session_reconfigure(session, &merged, 0));
    session->swapped = true;
    const plan_set *set = session->plans;
    send_event(context_of(session), "swap",
               SNUG_ATTRS(SNUG_INT("after_step", session->progress.step),
                          SNUG_INT("peak_bytes", set ? set->peak_bytes : 0),
                          SNUG_INT("micro_batch", set ? set->micro_batch : 0)));
    return SNUG_OK;
}

snug_status session_swap(session *session, const char *text)
{
    json_auto_t *changes = NULL;
    TRY(parse_json(context_of(session), "the swap", text, &changes));
    const manifest given = {context_of(session), "the swap", "{}", "", changes, NULL};
    SCRATCH(scratch, context_of(session));
    const char *directory = path_join(&scratch, NULL, ".");
    NEED(directory);
    TRY(options_read(&given, &scratch, "", changes, &(snug_option){0}, SWAPPABLE_KEYS, &(snug_attrs){0}));
    if (settings_of(session)->batch && feed_is_named(&session->data, FEED_TRAIN))
        TRY(session_plan_training(session, NULL));
    return swap(session, changes, (origin){"in the swap", directory});
}

/* Leaves the candidate empty if the swap cannot be checked yet. */
static snug_status check_swap(session *session, const config *before, size_t index, candidate *out)
{
    const json_t *swap = json_array_get(manifest_get(&before->manifest, "swaps"), index);
    ON_EXIT(manifest_release) manifest merged;
    TRY(apply_swap(before, swap, (origin){format_short("in swaps[%zu]", index).text, ""}, &merged));
    const json_t *paths = member_of(swap, "plugins") ? manifest_get(&merged, "plugins") : NULL;
    const char *missing = NULL;
    for (size_t i = 0; (missing = json_string_value(json_array_get(paths, i))) && access(missing, F_OK) == 0;)
        i++;
    int64_t postponed = missing != NULL; /* hosts may see different files */
    TRY(ranks_max(&session->ranks, &postponed));
    if (missing)
        log_message(context_of(session), SNUG_LOG_NOTE,
                    "%s does not exist yet, so swaps[%zu] and those after it are checked when they are due", missing,
                    index);
    return postponed ? SNUG_OK
                     : candidate_prepare(session, &merged, session->plans->batch, session->plans->micro_batch, out);
}

snug_status session_plan_run(session *session, const snug_batch *first)
{
    TRY(session_plan_training(session, first));
    if (session->swaps_checked)
        return SNUG_OK;
    const config *before = session->config;
    const size_t count = json_array_size(manifest_get(&before->manifest, "swaps"));
    candidate last = {0};
    snug_status status = SNUG_OK;
    for (size_t i = (size_t)session->progress.swaps_passed; !status && before && i < count; i++) {
        candidate next = {0};
        status = manifest_annotate(&before->manifest, check_swap(session, before, i, &next),
                                   format_short("swaps[%zu]", i).text);
        candidate_release(&last);
        plan_set_destroy(&next.plans);
        last.config = next.config;
        before = last.config;
    }
    candidate_release(&last);
    session->swaps_checked = !status;
    return status;
}

snug_status session_apply_due_swaps(session *session)
{
    for (progress *progress = &session->progress;; progress->swaps_passed++) {
        /* The swap ends the configuration that holds it. */
        json_auto_t *due = json_incref(
            json_array_get(manifest_get(&session->config->manifest, "swaps"), (size_t)progress->swaps_passed));
        if (!due || swap_step(due) > progress->step)
            return SNUG_OK;
        TRY(ranks_agree(&session->ranks));
        const short_text label = format_short("in swaps[%" PRId64 "]", progress->swaps_passed);
        const snug_status status = ranks_settle(&session->ranks, swap(session, due, (origin){label.text, ""}));
        /* Without a new strategy the results and the budget are still the ones that were asked for. */
        bool matters = status == SNUG_CANCELLED || session->ranks.broken;
        for (const char *const *key = swapped_keys; *key; key++)
            matters |= json_object_get(due, *key) && strcmp(*key, "checkpoint") != 0;
        if (status && matters)
            return annotate(context_of(session), status, "the swap after step %" PRId64, progress->step);
        if (status)
            log_message(context_of(session), SNUG_LOG_WARNING,
                        "the swap after step %" PRId64 " failed, and training goes on without it: %s", progress->step,
                        context_of(session)->fault.message);
    }
}
