#include "data/feed.h"

#include "compile/build.h"

static const char *const places[FEED_COUNT] = {"data.train", "data.eval", "data.predict"};

/* For an axis that neither the model nor any data gives a length, when only the model's weights are wanted. */
enum { GUESSED_LENGTH = 32 };

const char *field_name(const data_loader *loader, int32_t field)
{
    return field < target_field(loader->model) ? loader->model->info.inputs[field].name : loader->config->loss_target;
}

snug_status probe_fields(const data_loader *loader, const signature *fields, bool any_target, field_need *out_needs)
{
    const int64_t batch = loader->config->settings.batch, most = loader->model->info.max_samples;
    const int64_t samples = MIN(batch ? batch : 2, most > 0 ? most : INT64_MAX);
    const signature probed = signature_for(fields, (plan_mode)fields->mode, samples);
    return step_graph_dry_run(
        (step_request){loader->model, loader->config, .signature = &probed, .any_target = any_target}, out_needs);
}

bool typical_fields(const data_loader *loader, signature *out_fields)
{
    bool known = true;
    *out_fields = (signature){0};
    for (int32_t i = 0; i < loader->model->info.input_count; i++) {
        const snug_model_input *input = &loader->model->info.inputs[i];
        snug_type *type = &out_fields->fields[i];
        *type = (snug_type){input->optional ? 0 : input->type.dtype, input->optional ? 0 : input->type.rank, {0}};
        for (int32_t axis = 1; axis < type->rank; axis++) {
            const int64_t length =
                input->type.shape[axis] == SNUG_FREE_AXIS ? input->typical[axis] : input->type.shape[axis];
            known &= length > 0;
            type->shape[axis] = length > 0 ? length : GUESSED_LENGTH;
        }
    }
    return known;
}

const char *data_preparation(const data_loader *loader)
{
    const feed *train = &loader->feeds[FEED_TRAIN];
    if (!train->data || loader->saved_preparation)
        return loader->saved_preparation;
    return train->info.preparation ? train->info.preparation : "";
}

snug_status data_read_preparation(data_loader *loader, const tensor_file *file)
{
    const char *saved = json_string_value(json_object_get(file->metadata, PREPARATION_KEY));
    NEED(!saved || (loader->saved_preparation = pool_string(loader->instances->pool, saved)));
    return SNUG_OK;
}

bool feed_is_named(const data_loader *loader, feed_kind kind)
{
    return manifest_get(&loader->config->manifest, places[kind]) ||
           (kind != FEED_TRAIN && loader->config->settings.holdout > 0) ||
           (kind == FEED_PREDICT && feed_is_named(loader, FEED_EVAL));
}

static snug_status match_field(const data_loader *loader, feed *feed, int32_t field, bool required)
{
    suggestion meant = {.given = field_name(loader, field)};
    for (int32_t i = 0; i < feed->info.field_count; i++) {
        const snug_field *offered = &feed->info.fields[i];
        suggestion_consider(&meant, offered->name, strlen(offered->name));
        if (strcmp(offered->name, meant.given) != 0)
            continue;
        if (!type_is_valid(&offered->type) || offered->type.rank == 0 || snug_type_elements(&offered->type) == 0)
            return FAIL(loader->staging.context, SNUG_BAD_INPUT, "the samples of \"%s\" are empty or too large",
                        offered->name);
        feed->fields.fields[field] = (snug_type){offered->type.dtype, offered->type.rank, {0}};
        memcpy(feed->fields.fields[field].shape, offered->type.shape, (size_t)offered->type.rank * sizeof(int64_t));
        return SNUG_OK;
    }
    return required ? FAIL(loader->staging.context, SNUG_BAD_INPUT,
                           "the data has nothing named \"%s\", which the model needs; %s", meant.given,
                           suggestion_text(&meant))
                    : SNUG_OK;
}

static snug_status bind(data_loader *loader, feed *feed, bool with_target)
{
    const model *model = loader->model;
    const bool makes_anything = feed->info.field_count == 0;
    if (makes_anything && !typical_fields(loader, &feed->fields))
        return FAIL(loader->staging.context, SNUG_BAD_INPUT,
                    "the model leaves the length of an axis to the data, so it needs real data");
    for (int32_t i = 0; !makes_anything && i < model->info.input_count + with_target; i++)
        TRY(match_field(loader, feed, i, i < model->info.input_count && !model->info.inputs[i].optional));
    feed->fields.mode = with_target ? MODE_EVALUATE : MODE_PREDICT;
    snug_status status = probe_fields(loader, &feed->fields, makes_anything, feed->needs);
    if (status == SNUG_BAD_INPUT && !makes_anything) {
        name_list offered = {0};
        for (int32_t i = 0; i < feed->info.field_count; i++)
            name_list_add(&offered, "%s", feed->info.fields[i].name);
        context_record(loader->staging.context, "%s (the data has: %s)", loader->staging.context->fault.message,
                       offered.text);
    }
    TRY(status);

    NEED(feed->bound = POOL_ARRAY(loader->instances->pool, snug_field, MAX_FIELDS));
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        snug_type *type = &feed->fields.fields[i];
        *type = feed->needs[i].type;
        if (!type->dtype)
            continue;
        type->shape[0] = 1;
        feed->field_of[feed->bound_count] = i;
        NEED(feed->bound[feed->bound_count].name = pool_string(loader->instances->pool, field_name(loader, i)));
        feed->bound[feed->bound_count].type = *type;
        feed->bound[feed->bound_count++].range = feed->needs[i].range;
    }
    return TABLE(snug_data, feed->data)->bind(&feed->data->host, feed->bound, feed->bound_count);
}

static snug_status describe_and_bind(data_loader *loader, feed *feed, feed_kind kind)
{
    const bool with_target = kind != FEED_PREDICT;
    const char *preparation = kind == FEED_TRAIN ? NULL : data_preparation(loader);
    const snug_data_context *context = pool_copy(
        loader->instances->pool,
        &(snug_data_context){sizeof *context, &loader->model->info,
                             with_target ? pool_string(loader->instances->pool, loader->config->loss_target) : NULL,
                             .preparation = preparation && preparation[0] ? preparation : NULL},
        sizeof *context);
    NEED(context && (context->target || !with_target));
    feed->info.size = sizeof feed->info;
    TRY(TABLE(snug_data, feed->data)->describe(&feed->data->host, context, &feed->info));
    feed->samples = feed->info.samples;
    if (feed->samples == 0 || feed->samples < SNUG_ENDLESS)
        return FAIL(loader->staging.context, SNUG_BAD_INPUT, "it has no samples");
    if (feed->samples == SNUG_STREAM && ranks_are_many(loader->model->ranks))
        return FAIL(loader->staging.context, SNUG_BAD_INPUT,
                    "it is a stream, which only one rank can read; put the data in a file");
    TRY(bind(loader, feed, with_target));
    loader->held_bytes += feed->info.held_bytes;
    return SNUG_OK;
}

/* The last part of the samples is held out: of a fixed shuffled order, unless the manifest keeps their order. */
static snug_status hold_out(data_loader *loader, feed *train)
{
    const int64_t held = (int64_t)((double)train->samples * loader->config->settings.holdout + 0.5);
    if (held < 1 || held >= train->samples)
        return MANIFEST_FAIL(&loader->config->manifest, "data.holdout", "%s",
                             train->samples < 0
                                 ? "the training data has no known length, so no share of it can be held out"
                                 : "that share leaves no sample on one side");
    train->samples -= held;
    train->scattered = loader->config->settings.shuffle;
    loader->feeds[FEED_EVAL] = *train;
    loader->feeds[FEED_EVAL].first = train->samples;
    loader->feeds[FEED_EVAL].samples = held;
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

snug_status feed_open(data_loader *loader, feed_kind kind, feed **out_feed)
{
    const manifest *manifest = &loader->config->manifest;
    const bool own = manifest_get(manifest, places[kind]);
    const char *place = places[kind == FEED_PREDICT && !own ? FEED_EVAL : kind];
    /* Other data is prepared as the training data was, which only that knows unless the weights say. */
    const bool needs_train = !data_preparation(loader) || (!own && loader->config->settings.holdout > 0);
    if (kind != FEED_TRAIN && needs_train && feed_is_named(loader, kind) && feed_is_named(loader, FEED_TRAIN))
        TRY(feed_open(loader, FEED_TRAIN, out_feed));
    if (kind == FEED_PREDICT && !own && loader->feeds[FEED_EVAL].data)
        kind = FEED_EVAL;
    *out_feed = &loader->feeds[kind];
    if (loader->feeds[kind].data)
        return SNUG_OK;

    feed opened = {.place = place};
    TRY(inherit_options(manifest));
    TRY(config_create_slot(loader->config, loader->instances, place, "data", NULL, "use", &opened.data));
    TRY(manifest_annotate(manifest, describe_and_bind(loader, &opened, kind), place));
    if (kind == FEED_TRAIN) {
        const char *saved = loader->saved_preparation, *now = opened.info.preparation;
        if (saved && saved[0] && now && strcmp(saved, now) != 0)
            log_message(loader->staging.context, SNUG_LOG_WARNING,
                        "the weights were trained on data with other class names or scaling than data.train has");
        loader->feeds[FEED_EVAL].data = loader->feeds[FEED_PREDICT].data = NULL;
        if (loader->config->settings.holdout > 0)
            TRY(hold_out(loader, &opened));
    }
    loader->feeds[kind] = opened;
    return SNUG_OK;
}

/* Data that is not open yet is left unread, if its plugin can do without. */
snug_status feed_tokenizer(data_loader *loader, instance **out_data)
{
    const manifest *manifest = &loader->config->manifest;
    const feed_kind kind = manifest_get(manifest, places[FEED_PREDICT]) ? FEED_PREDICT : FEED_TRAIN;
    feed *feed = &loader->feeds[kind];
    staging_wait(&loader->staging);
    *out_data = loader->tokenizer ? loader->tokenizer : feed->data;
    if (*out_data && TABLE(snug_data, *out_data)->encode)
        return SNUG_OK;
    TRY(inherit_options(manifest));
    TRY(config_create_slot(loader->config, loader->instances, places[kind], "data", "text", "use", out_data));
    if (!TABLE(snug_data, *out_data)->encode || !TABLE(snug_data, *out_data)->decode)
        TRY(config_create_slot(loader->config, loader->instances, "tokenizer", "data", "text", "use", out_data));
    if (TABLE(snug_data, *out_data)->open_tokenizer) {
        const snug_data_context context = {sizeof context, &loader->model->info,
                                           .preparation = loader->saved_preparation};
        snug_data_info info = {.size = sizeof info};
        TRY(TABLE(snug_data, *out_data)->open_tokenizer(&(*out_data)->host, &context, &info));
        loader->held_bytes += info.held_bytes;
    } else {
        TRY(feed_open(loader, kind, &feed));
        *out_data = feed->data;
    }
    loader->tokenizer = *out_data;
    return SNUG_OK;
}

snug_status feed_encode(data_loader *loader, const char *text, snug_tokens *out_tokens)
{
    instance *data = NULL;
    TRY(feed_tokenizer(loader, &data));
    snug_tokens tokens = {.size = sizeof tokens};
    TRY(TABLE(snug_data, data)->encode(&data->host, text, &tokens));
    if (out_tokens)
        fill_sized(out_tokens, &tokens, sizeof tokens);
    return SNUG_OK;
}

snug_status feed_decode(data_loader *loader, int64_t id, const char **out_text)
{
    instance *data = NULL;
    TRY(feed_tokenizer(loader, &data));
    return TABLE(snug_data, data)->decode(&data->host, id, out_text);
}
