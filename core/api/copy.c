/* Copies weights from one runtime to another, in pieces, however their ranks divide them. */
#include "api/call.h"

#include "session/setup.h"

/* Some elements of a weight go to the bounce buffer, which is in the budget already, or else come from `user`. */
static snug_status move_piece(model *model, device *device, const call *call)
{
    const state *own = map_get(&model->states.by_name, call->text);
    const snug_dtype dtype = own->spec.role == SNUG_STATE_WEIGHT ? SNUG_F32 : own->spec.type.dtype;
    if (!call->user)
        return own->base ? model_read_first(model, own, call->index, call->count, device->bounce, dtype)
                         : state_gather(model->ranks, device, own, call->index, call->count, device->bounce);
    for (int64_t done = 0, at, length; done < call->count; done += length) {
        length = state_next_range(own, call->index + done, &at);
        char *from = (char *)call->user + done * snug_dtype_bytes(dtype);
        TRY(at == NOT_HELD ? SNUG_OK : state_transfer(device, own, at, MIN(length, call->count - done), from, true));
    }
    return SNUG_OK;
}

WORK(move, move_piece(&session->model, &session->device, call))
WORK_AFTER(open_weights, session_load_weights(session), model_digest_base(&session->model, &session->device))

static snug_status ask_source(snug_runtime *to, snug_runtime *from, const call *call)
{
    REFUSE_IF(!call_enter(from), &to->context, "the source is in another call; each runtime takes one at a time");
    const snug_status status = call_leave(from, call_ranks(from, call));
    return status ? FAIL(&to->context, status, "the source: %s", from->context.fault.message) : SNUG_OK;
}

static snug_status copy_weights(snug_runtime *to, snug_runtime *from)
{
    TRY(ask_source(to, from, &(call){.work = open_weights}));
    TRY(call_ranks(to, &(call){.work = open_weights}));
    const model *const models[] = {&to->session->model, &from->session->model};
    FAIL_IF(from->session->torn, &to->context, "a step of the source failed halfway through its update");
    for (int32_t i = 0; i < 2; i++)
        FOR_EACH (own, models[i]->states.all) {
            const state *twin = map_get(&models[!i]->states.by_name, own->spec.name);
            const bool same = twin && twin->spec.role == own->spec.role &&
                              (own->spec.role == SNUG_STATE_WEIGHT ? snug_type_same_shape
                                                                   : types_equal)(&own->part.whole, &twin->part.whole);
            REFUSE_IF(!same && state_is_in_weights_file(own), &to->context, "the models differ in \"%s\"",
                      own->spec.name);
        }
    REFUSE_IF(models[0]->base_digest[0] && strcmp(models[0]->base_digest, models[1]->base_digest) != 0, &to->context,
              "the frozen base is fixed for a run, and the source has another; give both the same weights and freeze");
    FOR_EACH (own, models[0]->states.all) {
        const int64_t elements = state_is_in_weights_file(own) && !own->base ? snug_type_elements(&own->part.whole) : 0;
        for (int64_t at = 0, most = state_chunk_elements(&from->session->device, own); at < elements; at += most) {
            call piece = {move, .text = own->spec.name, .index = at, .count = (int32_t)MIN(elements - at, most)};
            TRY(ask_source(to, from, &piece));
            piece.user = from->session->device.bounce;
            TRY(call_ranks(to, &piece));
        }
    }
    return SNUG_OK;
}

snug_status snug_copy_weights(snug_runtime *runtime, snug_runtime *from)
{
    PLAIN_CALL(from && from != runtime, copy_weights(runtime, from));
}
