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

snug_status save_states(session *session, destination to, const state_table *policy, json_t *more)
{
    TRY(session_load_weights(session));
    FAIL_IF(session->torn, context_of(session),
            "%s is not saved, since a step failed halfway through its update; load a snapshot",
            to.path ? to.path : "the state");
    model *model = &session->model;
    TRY(model_digest_base(model, &session->device));
    TRY(weights_check_finite(session));
    SCRATCH(scratch, context_of(session));
    json_auto_t *identity = NULL;
    TRY(identity_of(model, session->config, policy, &identity));
    /* The snapshots of a run that keeps its best weights do not outdate those. */
    const int64_t step = policy && settings_of(session)->keep_best ? 0 : session->progress.step;
    json_auto_t *metadata = json_pack(
        "{ss ss* ss ss}", "format", "pt", BASE_KEY, model->base_digest[0] ? model->base_digest : NULL, IDENTITY_KEY,
        json_to_text(&scratch, identity, JSON_COMPACT), "snug.step", format_short("%" PRId64, step).text);
    TRY(json_succeeded(context_of(session), metadata && (!policy || !json_object_update(metadata, more)) &&
                                                record_write(&session->data.record, metadata)));
    return state_file_write(model, &session->device, to, policy, metadata);
}

snug_status weights_load(session *session, const char *path)
{
    ON_EXIT(tensor_file_close) tensor_file file;
    TRY(tensor_file_open(context_of(session), path, &file));
    if (!session->model.declared) /* its sizes are in the record */
        TRY(data_adopt_record(&session->data, &file, false));
    TRY(session_load_weights(session));
    TRY(weights_load_file(&session->model, &session->device, session->config, &file));
    /* A run that is under way keeps its data as it is, and one that is only planned is planned again. */
    const bool had_data = session->plans && session->plans->trains && session->data.feeds[FEED_TRAIN].data;
    if (!had_data || session->progress.step == 0)
        TRY(data_adopt_record(&session->data, &file, false));
    if (had_data && !session->data.feeds[FEED_TRAIN].data) {
        plan_set_destroy(session->plans);
        session->plans = NULL;
    }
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
