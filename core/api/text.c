/* The calls of the API that concern text: tokens, and generation. */
#include "api/call.h"

#include "passes/infer.h"
#include "session/setup.h"

#include <snug/generator.h>

WORK(encode_text, feed_encode(&session->data, call->text, ANSWER(snug_tokens, call->user)))
RANKS_API(snug_encode_text, (snug_runtime *const runtime, const char *text, snug_tokens *out_tokens),
          text != NULL && out_tokens && out_tokens->size >= sizeof out_tokens->size, encode_text, .text = text,
          .user = out_tokens)

WORK(decode_token, feed_decode(&session->data, call->index, ANSWER(const char *, call->user)))
RANKS_API(snug_decode_token, (snug_runtime *const runtime, int64_t id, const char **out_text), out_text, decode_token,
          .index = id, .user = (void *)out_text)

WORK_AFTER(decode, session_plan_decoding(session, call->index),
           runner_predict_each(&runner, call->batch, call->receive, call->user))
WORK(end_decoding, (plan_set_destroy(&session->decoding), SNUG_OK))

typedef struct decoder {
    snug_decoder public; /* first, so that the service can find the rest */
    snug_runtime *runtime;
} decoder;

static snug_status decode_on_ranks(const snug_decoder *public, const snug_batch *batch, int64_t cache_length,
                                   snug_prediction_fn *receive, void *user)
{
    EXPECT(((const decoder *)public)->runtime->session->generator, batch && receive, "it gives no batch or receiver");
    const call each = {decode, .batch = batch, .index = cache_length, .receive = receive, .user = user};
    return call_ranks(((const decoder *)public)->runtime, &each);
}

/* The generator runs once, and each of its predictions is a call of its own that the other ranks join. */
static snug_status generate(snug_runtime *runtime, const snug_generation *request, snug_generated *out_result)
{
    TRY(call_ranks(runtime, &(call){encode_text, .text = "", .user = &(snug_tokens){0}}));
    session *session = runtime->session;
    instance *data = NULL, *plugin = session->generator;
    TRY(feed_tokenizer(&session->data, &data));
    if (!plugin)
        TRY(config_create(session->config, &session->instances, "generator", "sampling", &plugin));
    session->generator = plugin;
    const snug_model_info *model = &session->model.info;
    const decoder lent = {{sizeof lent.public, model, {&data->host, TABLE(snug_data, data)}, decode_on_ranks}, runtime};
    snug_generated result = {.size = sizeof result};
    session->workspace.loading_ms = 0;
    const snug_status status = CALL(snug_generator, plugin, generate, request, &lent.public, &result);
    result.prompt_ms = fmax(result.prompt_ms - session->workspace.loading_ms, 0);
    if (out_result)
        fill_sized(out_result, &result, sizeof result);
    const snug_status ended = call_ranks(runtime, &(call){.work = end_decoding});
    return status ? status : ended;
}

snug_status snug_generate(snug_runtime *runtime, const snug_generation *request, snug_generated *out_result)
{
    PLAIN_CALL(request && request->size >= sizeof *request, generate(runtime, request, out_result));
}
