#include "session/save.h"

#include "session/setup.h"
#include "state/state_file.h"
#include "state/weights.h"

snug_status save_states(session *session, const char *path, const state_table *policy, json_t *metadata)
{
    if (session->torn)
        return FAIL(context_of(session), SNUG_FAILED,
                    "%s is not saved, since a step failed halfway through its update; load a snapshot", path);
    model *model = &session->model;
    TRY(model_digest_base(model, &session->device));
    json_t *own = json_pack("{ssss*ss*}", "format", "pt", PREPARATION_KEY, data_preparation(&session->data), BASE_KEY,
                            model->base_digest[0] ? model->base_digest : NULL);
    TRY(json_succeeded(context_of(session), !json_object_update_new(metadata, own)));
    return state_file_write(model, &session->device, path, policy, metadata);
}

snug_status weights_save(session *session, const char *path)
{
    TRY(session_load_weights(session));
    json_auto_t *metadata = json_object();
    return save_states(session, path, NULL, metadata);
}

snug_status weights_load(session *session, const char *path)
{
    TRY(session_load_weights(session));
    __attribute__((cleanup(tensor_file_close))) tensor_file file;
    TRY(tensor_file_open(context_of(session), path, &file));
    TRY(weights_load_file(&session->model, &session->device, &file));
    return data_read_preparation(&session->data, &file);
}
