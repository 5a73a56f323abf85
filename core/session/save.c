#include "session/save.h"

#include "session/setup.h"
#include "state/identity.h"
#include "state/weights.h"

#include <snug/export.h>

static snug_status find_non_finite(session *session, const state *state, bool in_first_value, bool *out_found)
{
    float values[16 << 10];
    const int64_t elements = in_first_value ? snug_type_elements(&state->part.whole) : state_elements(state);
    for (int64_t first = 0; first < elements && !*out_found; first += COUNT_OF(values)) {
        const int64_t count = MIN(elements - first, COUNT_OF(values));
        TRY(in_first_value ? model_read_first(&session->model, state, first, count, values, SNUG_F32)
                           : state_read(&session->device, state, first, count, values, SNUG_F32));
        for (int64_t i = 0; i < count; i++)
            *out_found |= !isfinite(values[i]);
    }
    return SNUG_OK;
}

/* A mask may have held infinities from the start. */
snug_status weights_check_finite(session *session)
{
    FOR_EACH (state, session->model.states.all) {
        bool now = false, at_first = false;
        if (state->saved && snug_dtype_is_float(state->spec.type.dtype))
            TRY(find_non_finite(session, state, false, &now));
        if (now)
            TRY(find_non_finite(session, state, true, &at_first));
        if (now && !at_first)
            return FAIL(context_of(session), SNUG_NOT_FINITE,
                        "after step %" PRId64 ", \"%s\" is not finite, so nothing is saved; try a lower learning rate",
                        session->progress.step, state->spec.name);
    }
    return ranks_agree(&session->ranks);
}

typedef struct saving {
    snug_saving public; /* first, so that the service can find the rest */
    session *session;
    LIST(const state *) states;
} saving;

static snug_status read_saved(const snug_saving *public, int32_t index, int64_t first, int64_t count, void *out)
{
    const saving *self = (const saving *)public;
    session *session = self->session;
    const state *state = index >= 0 && index < self->states.count ? self->states.items[index] : NULL;
    EXPECT(session->model.saver,
           state && first >= 0 && count >= 0 && count <= snug_type_elements(&state->part.whole) - first,
           "it reads elements that are not to be saved");
    /* So that no rank's deadline has to cover the whole file. */
    TRY(first == 0 ? ranks_agree(&session->ranks) : SNUG_OK);
    if ((state->base || !state_is_spread(state)) && !rank_is_first(&session->ranks))
        return SNUG_OK;
    return state->base ? model_read_first(&session->model, state, first, count, out, state->spec.type.dtype)
                       : state_gather(&session->ranks, &session->device, state, first, count, out);
}

static snug_status list_states(pool *pool, const state_table *policy, saving *self)
{
    const model *model = &self->session->model;
    FOR_EACH (state, model->states.all)
        if (state->base ? !policy && !model->adapter && !state->original : state->saved)
            TRY(LIST_PUSH(pool, self->states, state));
    FOR_EACH (state, (policy ? policy : &(state_table){0})->all)
        TRY(state->saved ? LIST_PUSH(pool, self->states, state) : SNUG_OK);
    const char *prefix = model->adapter && !policy ? SNUG_ADAPTER_PREFIX : "";
    snug_array *tensors = POOL_ARRAY(pool, snug_array, self->states.count);
    NEED(self->public.tensors.arrays = tensors);
    FOR_EACH (state, self->states) {
        tensors[self->public.tensors.count].type = state->part.whole;
        NEED(tensors[self->public.tensors.count++].name = pool_format(pool, "%s%s", prefix, state->spec.name));
    }
    return SNUG_OK;
}

snug_status save_states(session *session, snug_saving to, const state_table *policy, const char *record)
{
    TRY(session_load_weights(session));
    FAIL_IF(session->torn, context_of(session),
            "%s is not saved, since a step failed halfway through its update; load a snapshot",
            to.path ? to.path : "the state");
    model *model = &session->model;
    TRY(model_digest_base(model, &session->device));
    TRY(weights_check_finite(session));
    SCRATCH(scratch, context_of(session));
    const char *identity = NULL;
    TRY(identity_of(model, session->config, policy, &scratch, &identity));
    /* The snapshots of a run that keeps its best weights do not outdate those. */
    const short_text step =
        format_short("%" PRId64, policy && settings_of(session)->keep_best ? 0 : session->progress.step);
    snug_attr metadata[6 + RECORD_PARTS] = {SNUG_STRING("format", "pt"),
                                            SNUG_STRING(BASE_KEY, model->base_digest[0] ? model->base_digest : NULL),
                                            SNUG_STRING(IDENTITY_KEY, identity),
                                            SNUG_STRING("snug.step", step.text),
                                            SNUG_STRING(FORMAT_KEY, record ? FORMAT_VERSION : NULL),
                                            SNUG_STRING(RECORD_KEY, record)};
    for (int32_t i = 0; i < RECORD_PARTS; i++)
        metadata[6 + i] = SNUG_STRING(record_keys[i], session->data.record.parts[i]);
    saving self = {rank_is_first(&session->ranks) ? to : (snug_saving){0}, .session = session};
    self.public.size = sizeof self.public;
    self.public.is_snapshot = policy != NULL;
    self.public.metadata = (snug_attrs){metadata, COUNT_OF(metadata)};
    self.public.read = read_saved;
    TRY(list_states(&scratch, policy, &self));
    TRY(CALL(snug_trainer, model->saver, save, &self.public));
    return ranks_agree(&session->ranks);
}

snug_status weights_load(session *session, const char *path)
{
    ON_EXIT(tensor_file_close) tensor_file file;
    TRY(tensor_file_open(session->model.saver, path, false, &file));
    if (!session->model.declared) /* its sizes are in the record */
        TRY(data_adopt_record(&session->data, &file, false));
    TRY(session_load_weights(session));
    TRY(weights_load_file(&session->model, &session->device, session->config, &file));
    /* A run that is under way keeps its data as it is, and one that is only planned is planned again. */
    const bool had_data = session->plans && session->plans->trains && session->data.feeds[FEED_TRAIN].data;
    if (!had_data || session->progress.step == 0)
        TRY(data_adopt_record(&session->data, &file, false));
    if (had_data && !session->data.feeds[FEED_TRAIN].data)
        plan_set_destroy(&session->plans);
    return SNUG_OK;
}

snug_status session_export(session *session, const snug_export_request *request)
{
    instance *writer = session->model.instance, *adapter = session->model.adapter, *data = NULL;
    REFUSE_KEY_IF(!TABLE(snug_model, writer)->export_to, &session->config->manifest, "model",
                  "%s has no format to export to", NAME_OF(writer));
    FAIL_IF(session->torn, context_of(session), "a step failed halfway through its update; load a snapshot");
    REFUSE_KEY_IF(session->ranks.sizes[SNUG_GROUP_DATA] != session->ranks.count, &session->config->manifest, "parallel",
                  "no rank holds all weights; export without it");
    TRY(session_load_weights(session));
    const snug_status status = feed_tokenizer(&session->data, &data);
    TRY(status == SNUG_BAD_INPUT ? SNUG_OK : status);
    const base_reader weights = model_reader(&session->model, &session->device);
    snug_export_source source = {sizeof source, &weights.public, .adapter_host = adapter ? &adapter->host : NULL};
    source.preparation = session->data.record.parts[RECORD_PREPARATION];
    source.adapter = adapter ? TABLE(snug_adapter, adapter) : NULL;
    source.tokenizer = status ? source.tokenizer : (snug_tokenizer){&data->host, TABLE(snug_data, data)};
    return rank_is_first(&session->ranks) ? CALL(snug_model, writer, export_to, request, &source) : SNUG_OK;
}
