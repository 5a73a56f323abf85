#include "data/feed.h"

#include "compile/build.h"
#include "state/identity.h"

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

/* `context` and `data` are those of a new run, or NULL. */
static snug_status set_model_sizes(data_loader *loader, const snug_data_context *context, const snug_data_info *data)
{
    const char **saved = &loader->record.parts[RECORD_SIZES];
    char *rest = "";
    snug_model_sizes sizes = {.features = *saved ? strtoll(*saved, &rest, 10) : 0};
    sizes.outputs = strtoll(rest, NULL, 10);
    if (!loader->model->info.set_sizes || loader->model->declared)
        return SNUG_OK;
    loader->model->info.set_sizes(&loader->model->instance->host, context, data, &sizes);
    NEED(*saved = pool_format(loader->instances->pool, "%" PRId64 " %" PRId64, sizes.features, sizes.outputs));
    return SNUG_OK;
}

snug_status data_adopt_record(data_loader *loader, const tensor_file *file, bool resumes)
{
    const feed *train = &loader->feeds[FEED_TRAIN];
    bool changed = false;
    for (int32_t i = 0; i < RECORD_PARTS && map_get(&file->metadata, record_keys[RECORD_PREPARATION]); i++) {
        const char *saved = map_get(&file->metadata, record_keys[i]), **own = &loader->record.parts[i];
        changed |= saved && *own ? strcmp(saved, *own) != 0 : saved != *own;
        *own = saved ? pool_string(loader->instances->pool, saved) : NULL;
        NEED(*own || !saved);
    }
    loader->resumes = resumes;
    if (!changed)
        return SNUG_OK;
    REFUSE_IF(train->data && train->samples == SNUG_STREAM, file->context,
              "its data was prepared otherwise; load it before data.train's stream is read");
    staging_release(&loader->staging);
    memset(loader->feeds, 0, sizeof loader->feeds);
    return set_model_sizes(loader, NULL, NULL);
}

void data_restore(data_loader *loader, const data_loader *before)
{
    memcpy(loader->feeds, before->feeds, sizeof loader->feeds);
    loader->record = before->record;
    loader->resumes = before->resumes;
    loader->held_bytes = before->held_bytes;
}

/* A slip, or an abbreviation such as attn_mask. */
static bool is_misspelt(const char *name, const char *field)
{
    const char *word = strrchr(field, '_'), *own_word = strrchr(name, '_');
    suggestion near = {.given = name};
    suggestion_consider(&near, field);
    return near.distance <= MIN(2, (int64_t)strlen(name) / 4) ||
           (word && own_word && strcmp(word, own_word) == 0 && strncmp(name, field, 3) == 0);
}

snug_status check_spelling(const data_loader *loader, const signature *fields, const char *name)
{
    for (int32_t i = 0; i <= target_field(loader->model); i++)
        if (strcmp(field_name(loader, i), name) == 0)
            return SNUG_OK;
    for (int32_t i = 0; i < target_field(loader->model); i++)
        REFUSE_IF(!fields->fields[i].dtype && is_misspelt(name, field_name(loader, i)), loader->context,
                  "the model has no input \"%s\"; did you mean \"%s\"?", name, field_name(loader, i));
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
        suggestion_consider(&meant, offered->name);
        if (strcmp(offered->name, meant.given) != 0)
            continue;
        REFUSE_IF(!type_is_valid(&offered->type) || offered->type.rank == 0 || snug_type_elements(&offered->type) == 0,
                  loader->context, "the samples of \"%s\" are empty or too large", offered->name);
        feed->fields.fields[field] = (snug_type){offered->type.dtype, offered->type.rank, {0}};
        memcpy(feed->fields.fields[field].shape, offered->type.shape, (size_t)offered->type.rank * sizeof(int64_t));
        return SNUG_OK;
    }
    return required
               ? FAIL(loader->context, SNUG_BAD_INPUT, "the data has nothing named \"%s\", which the model needs; %s",
                      meant.given, suggestion_text(&meant))
               : SNUG_OK;
}

static snug_status bind(data_loader *loader, feed *feed, bool with_target)
{
    const model *model = loader->model;
    const bool makes_anything = feed->info.field_count == 0;
    REFUSE_IF(makes_anything && !typical_fields(loader, &feed->fields), loader->context,
              "the model leaves the length of an axis to the data, so it needs real data");
    for (int32_t i = 0; !makes_anything && i < model->info.input_count + with_target; i++)
        TRY(match_field(loader, feed, i, i < model->info.input_count && !model->info.inputs[i].optional));
    for (int32_t i = 0; i < feed->info.field_count; i++)
        TRY(check_spelling(loader, &feed->fields, feed->info.fields[i].name));
    feed->fields.mode = with_target ? MODE_EVALUATE : MODE_PREDICT;
    snug_status status = probe_fields(loader, &feed->fields, makes_anything, feed->needs);
    if (status == SNUG_BAD_INPUT && !makes_anything && !model->failed_key) {
        name_list offered = {0};
        for (int32_t i = 0; i < feed->info.field_count; i++)
            name_list_add(&offered, "%s", feed->info.fields[i].name);
        context_record(loader->context, "%s (the data has: %s)", loader->context->fault.message, offered.text);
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
    return CALL(snug_data, feed->data, bind, feed->bound, feed->bound_count);
}

/* The training data always has a holdout plugin, where that is installed, since a later run must know its samples. */
static snug_status divide(data_loader *loader, feed *feed, feed_kind kind, const snug_data_context *context,
                          snug_holdout_result *out_result)
{
    const settings *settings = &loader->config->settings;
    const char *const *saved = loader->record.parts;
    const bool limits = kind == FEED_EVAL && settings->eval_samples && settings->eval_samples < feed->samples;
    const double share = kind == FEED_TRAIN ? settings->holdout : limits;
    REFUSE_IF(share > 0 && feed->samples < 0, loader->context,
              "it has no known length, so data.holdout can take no share of it");
    if (share == 0 &&
        (kind != FEED_TRAIN || feed->samples < 0 || !loader_has_file(loader->config->loader, "holdout", "stratified")))
        return SNUG_OK;
    const char *record = saved[RECORD_PREPARATION] && !saved[RECORD_OPTIONS] ? "" : saved[RECORD_HOLDOUT];
    const snug_holdout_request request = {
        sizeof request,    feed->bound_count, feed->bound, &feed->data->host,      TABLE(snug_data, feed->data),
        context,           &feed->info,       share,       settings->eval_samples, settings->seed,
        settings->shuffle, loader->resumes,   record,      settings->train,        loader->config->loss->host.options};
    TRY(config_create(loader->config, loader->instances, "holdout", "stratified", &feed->holdout));
    TRY(CALL(snug_holdout, feed->holdout, divide, &request, out_result));
    feed->part = kind == FEED_TRAIN ? SNUG_PART_TRAINING : SNUG_PART_EVALUATED;
    feed->samples = out_result->samples[feed->part];
    EXPECT(feed->holdout, feed->samples > 0, "it gives a wrong count");
    return SNUG_OK;
}

static snug_status check_description(const instance *data, const snug_data_info *info)
{
    json_auto_t *text = json_string(info->preparation ? info->preparation : "");
    EXPECT(data, text, "its preparation is not UTF-8");
    EXPECT(data, info->field_count >= 0 && info->class_count >= 0 && info->held_bytes >= 0,
           "it gives a negative count");
    for (int32_t i = 0; i < info->field_count; i++)
        EXPECT(data, info->fields && info->fields[i].name, "field %d has no name", i);
    for (int32_t i = 0; info->class_names && i < info->class_count; i++)
        EXPECT(data, info->class_names[i], "class %d has no name", i);
    return SNUG_OK;
}

static snug_status describe_and_bind(data_loader *loader, feed *feed, feed_kind kind, uint32_t flags,
                                     snug_holdout_result *out_parts)
{
    pool *pool = loader->instances->pool;
    const char *preparation = loader->record.parts[RECORD_PREPARATION];
    const char *target = kind == FEED_PREDICT ? NULL : pool_string(pool, loader->config->loss_target);
    flags |= budget_in_bytes(&loader->config->settings, 0) == SNUG_NO_BUDGET ? SNUG_DATA_MAY_CACHE : 0;
    const snug_data_context *context =
        pool_copy(pool,
                  &(snug_data_context){sizeof *context, &loader->model->info, target,
                                       preparation && preparation[0] ? preparation : NULL, flags,
                                       TABLE(snug_loss, loader->config->loss)->flags},
                  sizeof *context);
    NEED(context && (target || kind == FEED_PREDICT));
    feed->info.size = sizeof feed->info;
    TRY(CALL(snug_data, feed->data, describe, context, &feed->info));
    TRY(check_description(feed->data, &feed->info));
    feed->samples = out_parts->samples[SNUG_PART_HELD_OUT] = feed->info.samples;
    REFUSE_IF(feed->samples == 0 || feed->samples < SNUG_ENDLESS, loader->context, "it has no samples");
    REFUSE_IF(feed->samples == SNUG_STREAM && ranks_are_many(loader->model->ranks), loader->context,
              "it is a stream, which only one rank can read; put the data in a file");
    TRY(TABLE(snug_data, feed->data)->fit ? divide(loader, feed, kind, context, out_parts) : SNUG_OK); /* may narrow */
    TRY(flags & SNUG_DATA_NEW_RUN ? set_model_sizes(loader, context, &feed->info) : SNUG_OK);
    TRY(bind(loader, feed, target));
    loader->held_bytes += feed->info.held_bytes;
    return TABLE(snug_data, feed->data)->fit ? SNUG_OK : divide(loader, feed, kind, context, out_parts);
}

static void share_feed(feed *to, const feed *from, const snug_holdout_result *parts, int32_t part)
{
    *to = *from;
    to->part = part;
    to->samples = parts->samples[part];
}

static snug_status open_feed(data_loader *loader, feed_kind kind, const char *place, bool new_run)
{
    const manifest *manifest = &loader->config->manifest;
    const char **record = loader->record.parts;
    feed opened = {.place = place}, *feeds = loader->feeds;
    snug_holdout_result parts = {.size = sizeof parts};
    if (new_run && loader->config->settings.fresh_data)
        loader->record = (data_record){.parts[RECORD_SIZES] = loader->model->declared ? record[RECORD_SIZES] : NULL};
    TRY(record_apply_options(&loader->record, manifest, place, !new_run));
    TRY(config_create_slot(loader->config, loader->instances, place, "data", NULL, "use", &opened.data));
    const uint32_t flags = kind != FEED_TRAIN ? SNUG_DATA_NOT_TRAINING : new_run ? SNUG_DATA_NEW_RUN : 0;
    const snug_status status = describe_and_bind(loader, &opened, kind, flags, &parts);
    TRY(manifest_annotate(manifest, status, loader->model->failed_key ? loader->model->failed_key : place));
    if (kind == FEED_TRAIN) {
        json_auto_t *options = json_object();
        const uint32_t unsaved = SNUG_OPTION_PATH | SNUG_OPTION_PER_FILE;
        const bool listed = identity_add_options(options, opened.data, manifest_get(manifest, place), unsaved);
        NEED(record[RECORD_OPTIONS] = json_to_text(loader->instances->pool, listed ? options : NULL, JSON_COMPACT));
        if (opened.info.preparation || !record[RECORD_PREPARATION])
            record[RECORD_PREPARATION] = opened.info.preparation ? opened.info.preparation : "";
        record[RECORD_HOLDOUT] = parts.record;
        feeds[FEED_EVAL].data = feeds[FEED_PREDICT].data = NULL;
        if (loader->config->settings.holdout > 0)
            share_feed(&feeds[FEED_EVAL], &opened, &parts, SNUG_PART_EVALUATED);
    }
    feeds[kind] = opened;
    if (kind != FEED_PREDICT && feeds[FEED_EVAL].data && !manifest_get(manifest, places[FEED_PREDICT]))
        share_feed(&feeds[FEED_PREDICT], &feeds[FEED_EVAL], &parts, SNUG_PART_HELD_OUT);
    return SNUG_OK;
}

snug_status feed_open(data_loader *loader, feed_kind kind, feed **out_feed)
{
    const bool own = manifest_get(&loader->config->manifest, places[kind]);
    /* Other data is prepared as the training data was, which only that knows unless the weights say. */
    const bool needs_train =
        !loader->record.parts[RECORD_PREPARATION] || (!own && loader->config->settings.holdout > 0);
    if (kind != FEED_TRAIN && needs_train && feed_is_named(loader, kind) && feed_is_named(loader, FEED_TRAIN) &&
        !loader->feeds[FEED_TRAIN].data)
        TRY(open_feed(loader, FEED_TRAIN, places[FEED_TRAIN],
                      !loader->record.parts[RECORD_PREPARATION] && !loader->model->files.count));
    *out_feed = &loader->feeds[kind];
    if (loader->feeds[kind].data)
        return SNUG_OK;
    kind = kind == FEED_PREDICT && !own ? FEED_EVAL : kind;
    return open_feed(loader, kind, places[kind], kind == FEED_TRAIN && !loader->resumes);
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
    TRY(record_apply_options(&loader->record, manifest, places[kind], true));
    TRY(config_create_slot(loader->config, loader->instances, places[kind], "data", "text", "use", out_data));
    if (!TABLE(snug_data, *out_data)->encode || !TABLE(snug_data, *out_data)->decode)
        TRY(config_create_slot(loader->config, loader->instances, "tokenizer", "data", "text", "use", out_data));
    if (TABLE(snug_data, *out_data)->open_tokenizer) {
        const snug_data_context context = {sizeof context, &loader->model->info,
                                           .preparation = loader->record.parts[RECORD_PREPARATION]};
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
    TRY(CALL(snug_data, data, encode, text, &tokens));
    EXPECT(data, tokens.count == 0 || (tokens.count > 0 && tokens.ids), "it gives no list of tokens");
    fill_sized(out_tokens, &tokens, sizeof tokens);
    return SNUG_OK;
}

snug_status feed_decode(data_loader *loader, int64_t id, const char **out_text)
{
    instance *data = NULL;
    TRY(feed_tokenizer(loader, &data));
    *out_text = NULL;
    TRY(CALL(snug_data, data, decode, id, out_text));
    EXPECT(data, *out_text, "it gives no text for token %" PRId64, id);
    return SNUG_OK;
}
