#include "session/runtime.h"

#include "base/tensor.h"
#include "base/text.h"

static const char *const places[FEED_COUNT] = {"data.train", "data.eval", "data.predict"};

/* Streams of random numbers that no node has. */
#define SHUFFLE_STREAM 0xFFFFFF00U
#define HOLDOUT_STREAM 0xFFFFFF10U

/* A shuffle that needs no memory: a Feistel network permutes the next power of four, and is applied again until
 * the result is in range. */
static int64_t permute(int64_t index, int64_t count, int64_t seed, int64_t epoch, uint32_t stream)
{
    int half = 1;
    while (INT64_C(1) << 2 * half < count)
        half++;
    const uint64_t mask = (UINT64_C(1) << half) - 1;
    uint64_t mixed = (uint64_t)index;
    do {
        for (uint32_t round = 0; round < 6; round++) {
            const uint64_t right = mixed & mask;
            mixed = right << half |
                    ((mixed >> half ^ snug_random_word((uint64_t)seed, (uint32_t)epoch, stream + round, right)) & mask);
        }
    } while (mixed >= (uint64_t)count);
    return (int64_t)mixed;
}

static snug_status read_once(const read_job *job, position from)
{
    const feed *feed = job->feed;
    snug_host *host = &feed->data->host;
    batch *batch = &job->slot->batch;
    const bool counted = feed->samples >= 0;
    const int64_t total = counted ? SMALLER(job->count, feed->samples - from.offset) : job->count;
    slot_lay_out(job->slot, feed->needs, total, job->share);
    const int64_t count = batch->samples;
    batch->feed = feed;
    batch->from = job->from;
    batch->next = counted && from.offset + total == feed->samples ? (position){from.epoch + 1, 0}
                                                                  : (position){from.epoch, from.offset + total};
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = from.offset + batch->first + i;
        batch->indexes[i] =
            feed->first +
            (job->shuffle && counted ? permute(index, feed->samples, job->seed, from.epoch, SHUFFLE_STREAM) : index);
        if (feed->scattered)
            batch->indexes[i] = permute(batch->indexes[i], feed->info.samples, job->seed, 0, HOLDOUT_STREAM);
    }

    snug_array arrays[MAX_FIELDS];
    for (int32_t i = 0; i < feed->bound_count; i++) {
        arrays[i] = (snug_array){feed->bound[i].name, feed->bound[i].type, batch->host[feed->field_of[i]]};
        arrays[i].type.shape[0] = count;
    }
    const snug_read read = {sizeof read, job->training, (uint64_t)job->seed, from.epoch, count, batch->indexes, arrays};
    TRY(count > 0 ? TABLE(snug_data, feed->data)->read(host, &read, &batch->samples) : SNUG_OK);
    if (batch->samples < 0 || batch->samples > count)
        return host->fail(host, SNUG_FAILED, "the plugin gave %" PRId64 " samples for %" PRId64, batch->samples, count);
    if (batch->samples < count && feed->samples != SNUG_STREAM)
        batch->indexes = NULL; /* some were skipped, and it is not known which */
    if (job->share.ranks <= 1)
        batch->total = batch->samples; /* other ranks could not know of what was skipped */
    if (feed->samples == SNUG_STREAM)
        batch->next.offset = from.offset + batch->samples;

    for (int32_t i = 0; i < feed->bound_count; i++) {
        snug_type *type = &batch->fields.fields[feed->field_of[i]];
        *type = feed->bound[i].type;
        for (int32_t axis = 1; axis < type->rank; axis++) {
            if (arrays[i].type.shape[axis] < 1 || arrays[i].type.shape[axis] > type->shape[axis])
                return host->fail(host, SNUG_FAILED, "the plugin gave \"%s\" an axis beyond its longest",
                                  arrays[i].name);
            type->shape[axis] = arrays[i].type.shape[axis];
        }
        batch->sample_bytes[feed->field_of[i]] = snug_type_bytes(type);
    }
    return SNUG_OK;
}

snug_status feed_read(const read_job *job)
{
    const batch *batch = &job->slot->batch;
    TRY(read_once(job, job->from));
    /* A whole batch of bad samples may have been skipped. Training looks on into the next epoch, but no further. */
    while (batch->total == 0 && job->feed->samples >= 0 && batch->next.epoch <= job->from.epoch + job->training)
        TRY(read_once(job, batch->next));
    return SNUG_OK;
}

bool feed_is_named(const session *session, feed_kind kind)
{
    return manifest_get(&session->config->manifest, places[kind]) ||
           (kind != FEED_TRAIN && settings_of(session)->holdout > 0) ||
           (kind == FEED_PREDICT && feed_is_named(session, FEED_EVAL));
}

static snug_status match_field(const session *session, feed *feed, int32_t field, bool required)
{
    suggestion meant = {.given = field_name(session, field)};
    for (int32_t i = 0; i < feed->info.field_count; i++) {
        const snug_field *offered = &feed->info.fields[i];
        suggestion_consider(&meant, offered->name, strlen(offered->name));
        if (strcmp(offered->name, meant.given) != 0)
            continue;
        if (!type_is_valid(&offered->type) || offered->type.rank == 0 || snug_type_elements(&offered->type) == 0)
            return FAIL(context_of(session), SNUG_BAD_INPUT, "the samples of \"%s\" are empty or too large",
                        offered->name);
        feed->fields.fields[field] = (snug_type){offered->type.dtype, offered->type.rank, {0}};
        memcpy(feed->fields.fields[field].shape, offered->type.shape, (size_t)offered->type.rank * sizeof(int64_t));
        return SNUG_OK;
    }
    return required ? FAIL(context_of(session), SNUG_BAD_INPUT,
                           "the data has nothing named \"%s\", which the model needs; %s", meant.given,
                           suggestion_text(&meant))
                    : SNUG_OK;
}

static snug_status bind(session *session, feed *feed, bool with_target)
{
    const model *model = &session->model;
    const bool makes_anything = feed->info.field_count == 0;
    if (makes_anything && !typical_fields(session, &feed->fields))
        return FAIL(context_of(session), SNUG_BAD_INPUT,
                    "the model leaves the length of an axis to the data, so it needs real data");
    for (int32_t i = 0; !makes_anything && i < model->info.input_count + with_target; i++)
        TRY(match_field(session, feed, i, i < model->info.input_count && !model->info.inputs[i].optional));
    feed->fields.mode = with_target ? MODE_EVALUATE : MODE_PREDICT;
    snug_status status = probe_fields(session, &feed->fields, makes_anything, feed->needs);
    if (status == SNUG_BAD_INPUT && !makes_anything) {
        name_list offered = {0};
        for (int32_t i = 0; i < feed->info.field_count; i++)
            name_list_add(&offered, "%s", feed->info.fields[i].name);
        context_record(context_of(session), "%s (the data has: %s)", context_of(session)->fault.message, offered.text);
    }
    TRY(status);

    NEED(feed->bound = POOL_ARRAY(&session->pool, snug_field, MAX_FIELDS));
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        snug_type *type = &feed->fields.fields[i];
        *type = feed->needs[i].type;
        if (!type->dtype)
            continue;
        type->shape[0] = 1;
        feed->field_of[feed->bound_count] = i;
        NEED(feed->bound[feed->bound_count].name = pool_string(&session->pool, field_name(session, i)));
        feed->bound[feed->bound_count].type = *type;
        feed->bound[feed->bound_count++].range = feed->needs[i].range;
    }
    return TABLE(snug_data, feed->data)->bind(&feed->data->host, feed->bound, feed->bound_count);
}

static snug_status describe_and_bind(session *session, feed *feed, feed_kind kind)
{
    const bool with_target = kind != FEED_PREDICT;
    const char *preparation = kind == FEED_TRAIN ? NULL : session_preparation(session);
    const snug_data_context *context =
        pool_copy(&session->pool,
                  &(snug_data_context){sizeof *context, &session->model.info,
                                       with_target ? pool_string(&session->pool, session->config->loss_target) : NULL,
                                       .preparation = preparation && preparation[0] ? preparation : NULL},
                  sizeof *context);
    NEED(context && (context->target || !with_target));
    feed->info.size = sizeof feed->info;
    TRY(TABLE(snug_data, feed->data)->describe(&feed->data->host, context, &feed->info));
    feed->samples = feed->info.samples;
    if (feed->samples == 0 || feed->samples < SNUG_ENDLESS)
        return FAIL(context_of(session), SNUG_BAD_INPUT, "it has no samples");
    if (feed->samples == SNUG_STREAM && ranks_are_many(&session->ranks))
        return FAIL(context_of(session), SNUG_BAD_INPUT,
                    "it is a stream, which only one rank can read; put the data in a file");
    TRY(bind(session, feed, with_target));
    session->data_bytes += feed->info.held_bytes;
    return SNUG_OK;
}

/* The last part of the samples is held out: of a fixed shuffled order, unless the manifest keeps their order. */
static snug_status hold_out(session *session, feed *train)
{
    const int64_t held = (int64_t)((double)train->samples * settings_of(session)->holdout + 0.5);
    if (held < 1 || held >= train->samples)
        return MANIFEST_FAIL(&session->config->manifest, "data.holdout", "%s",
                             train->samples < 0
                                 ? "the training data has no known length, so no share of it can be held out"
                                 : "that share leaves no sample on one side");
    train->samples -= held;
    train->scattered = settings_of(session)->shuffle;
    session->feeds[FEED_EVAL] = *train;
    session->feeds[FEED_EVAL].first = train->samples;
    session->feeds[FEED_EVAL].samples = held;
    return SNUG_OK;
}

/* data.predict may give only a path, and takes the rest from data.train. */
static snug_status inherit_options(const manifest *manifest)
{
    json_t *own = manifest_get(manifest, "data.predict"), *train = manifest_get(manifest, "data.train");
    if (!json_is_object(own) || member_of(own, "use") || !json_is_object(train))
        return SNUG_OK;
    TRY(json_succeeded(manifest->context, !json_object_update_missing(own, train)));
    if (json_object_get(own, "path") && json_object_get(own, "files") == json_object_get(train, "files"))
        json_object_del(own, "files");
    return SNUG_OK;
}

snug_status feed_open(session *session, feed_kind kind, feed **out_feed)
{
    const manifest *manifest = &session->config->manifest;
    const bool own = manifest_get(manifest, places[kind]);
    const char *place = places[kind == FEED_PREDICT && !own ? FEED_EVAL : kind];
    /* Other data is prepared as the training data was, which only that knows unless the weights say. */
    const bool needs_train = !session_preparation(session) || (!own && settings_of(session)->holdout > 0);
    if (kind != FEED_TRAIN && needs_train && feed_is_named(session, kind) && feed_is_named(session, FEED_TRAIN))
        TRY(feed_open(session, FEED_TRAIN, out_feed));
    if (kind == FEED_PREDICT && !own && session->feeds[FEED_EVAL].data)
        kind = FEED_EVAL;
    *out_feed = &session->feeds[kind];
    if (session->feeds[kind].data)
        return SNUG_OK;

    feed opened = {.place = place};
    TRY(inherit_options(manifest));
    TRY(config_create_slot(session->config, &session->instances, place, "data", NULL, "use", &opened.data));
    TRY(manifest_annotate(manifest, describe_and_bind(session, &opened, kind), place));
    if (kind == FEED_TRAIN) {
        const char *saved = session->saved_preparation, *now = opened.info.preparation;
        if (saved && saved[0] && now && strcmp(saved, now) != 0)
            log_message(context_of(session), SNUG_LOG_WARNING,
                        "the weights were trained on data with other class names or scaling than data.train has");
        session->feeds[FEED_EVAL].data = session->feeds[FEED_PREDICT].data = NULL;
        TRY(settings_of(session)->holdout > 0 ? hold_out(session, &opened) : SNUG_OK);
    }
    session->feeds[kind] = opened;
    return SNUG_OK;
}

/* Data that is not open yet is left unread, if its plugin can do without. */
snug_status feed_tokenizer(session *session, instance **out_data)
{
    const manifest *manifest = &session->config->manifest;
    const feed_kind kind = manifest_get(manifest, places[FEED_PREDICT]) ? FEED_PREDICT : FEED_TRAIN;
    feed *feed = &session->feeds[kind];
    staging_wait(&session->staging);
    *out_data = session->tokenizer ? session->tokenizer : feed->data;
    if (*out_data && TABLE(snug_data, *out_data)->encode)
        return SNUG_OK;
    TRY(inherit_options(manifest));
    TRY(config_create_slot(session->config, &session->instances, places[kind], "data", "text", "use", out_data));
    if (!TABLE(snug_data, *out_data)->encode || !TABLE(snug_data, *out_data)->decode)
        TRY(config_create_slot(session->config, &session->instances, "tokenizer", "data", "text", "use", out_data));
    if (TABLE(snug_data, *out_data)->open_tokenizer) {
        const snug_data_context context = {sizeof context, &session->model.info,
                                           .preparation = session->saved_preparation};
        snug_data_info info = {.size = sizeof info};
        TRY(TABLE(snug_data, *out_data)->open_tokenizer(&(*out_data)->host, &context, &info));
        session->data_bytes += info.held_bytes;
    } else {
        TRY(feed_open(session, kind, &feed));
        *out_data = feed->data;
    }
    session->tokenizer = *out_data;
    return SNUG_OK;
}

snug_status feed_encode(session *session, const char *text, snug_tokens *out_tokens)
{
    instance *data = NULL;
    TRY(feed_tokenizer(session, &data));
    snug_tokens tokens = {.size = sizeof tokens};
    TRY(TABLE(snug_data, data)->encode(&data->host, text, &tokens));
    if (out_tokens)
        fill_sized(out_tokens, &tokens, sizeof tokens);
    return SNUG_OK;
}

snug_status feed_decode(session *session, int64_t id, const char **out_text)
{
    instance *data = NULL;
    TRY(feed_tokenizer(session, &data));
    return TABLE(snug_data, data)->decode(&data->host, id, out_text);
}
