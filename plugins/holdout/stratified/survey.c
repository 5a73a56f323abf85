#include "survey.h"

#include "data/shared/check.h"
#include "data/shared/classes.h"
#include "data/shared/fields.h"
#include "data/shared/hash.h"
#include "witnesses.h"

#include <snug/loss.h>

static bool is_target(const snug_holdout_request *request, const snug_field *field)
{
    return request->context->target && strcmp(field->name, request->context->target) == 0;
}

/* Of a target that is not bound yet. */
static bool will_be_whole(const snug_data_context *context)
{
    const snug_model_input *input = model_input(context, context->target);
    return input ? !snug_dtype_is_float(input->type.dtype) : (context->loss_flags & SNUG_LOSS_OF_CLASSES) != 0;
}

bool has_classes(const snug_holdout_request *request)
{
    const bool is_bound = request->field_count > 0;
    const snug_field *fields = is_bound ? request->fields : request->info->fields;
    const int32_t count = is_bound ? request->field_count : request->info->field_count;
    for (const snug_field *field = fields; field < fields + count; field++)
        if (is_target(request, field) && snug_type_elements(&field->type) == 1)
            return request->info->class_count > 0 ||
                   (is_bound ? !snug_dtype_is_float(field->type.dtype) : will_be_whole(request->context)) ||
                   (request->context->loss_flags & SNUG_LOSS_OF_PROBABILITIES);
    return false;
}

static int64_t room_for(const snug_field *field)
{
    return round_up(snug_type_bytes(&field->type), 64);
}

/* For a plugin that has no `identify`. Alone in its batch, a sample has a shape of its own. */
static snug_status identify_by_reading(const snug_holdout_request *request, char *room, int64_t index,
                                       uint64_t *out_key, double *out_target)
{
    snug_array arrays[MAX_FIELDS];
    for (int32_t i = 0; i < request->field_count; room += room_for(&request->fields[i++]))
        arrays[i] = (snug_array){request->fields[i].name, request->fields[i].type, room};
    int64_t count = 0;
    const snug_read read = {sizeof read, .count = 1, .indexes = &index, .arrays = arrays};
    TRY(request->data->read(request->data_host, &read, &count));
    *out_key = count == 1 ? 0 : hash_counter(0, (uint64_t)index);
    for (int32_t i = 0; i < request->field_count && count == 1; i++) {
        const snug_field *field = &request->fields[i];
        if (is_target(request, field))
            *out_target = snug_load_real(arrays[i].data, field->type.dtype, 0);
        else
            *out_key = hash_block(*out_key, arrays[i].data,
                                  clamp(snug_type_bytes(&arrays[i].type), 0, snug_type_bytes(&field->type)));
    }
    return SNUG_OK;
}

static snug_status identify(const snug_holdout_request *request, char *room, int64_t index, entry *out_entry,
                            bool *out_is_class)
{
    uint64_t key = 0;
    double label = 0;
    TRY(request->data->identify ? request->data->identify(request->data_host, index, &key, &label)
                                : identify_by_reading(request, room, index, &key, &label));
    *out_is_class = label >= 0 && label < MAX_CLASSES && label == (int32_t)label;
    *out_entry = (entry){index, *out_is_class ? (int64_t)label : 0, hash_counter(key, 0) % KEY_LIMIT};
    return SNUG_OK;
}

static snug_status note_sample(division *work, const entry *sample)
{
    witnesses_note(work, sample);
    work->chosen.digest = (int64_t)(hash_counter((uint64_t)work->chosen.digest, sample->key) % KEY_LIMIT);
    if (sample->index + 1 == work->saved.samples)
        work->saved_prefix_digest = work->chosen.digest;
    while (count_classes(work) <= sample->class)
        TRY(buffer_append(&work->memory, &work->classes, &(class_tally){0}, sizeof(class_tally)));
    tally_of(work, sample->class)->samples++;
    return list_add(work->memory.host, &work->out, sample);
}

snug_status survey_all(division *work)
{
    const snug_holdout_request *request = work->request;
    snug_host *host = work->memory.host;
    const bool classified = has_classes(request);
    int64_t bytes = 0;
    for (int32_t i = 0; i < request->field_count && !request->data->identify; i++)
        bytes += room_for(&request->fields[i]);
    char *room = host->allocate(host, bytes);
    if (!room)
        return SNUG_OUT_OF_MEMORY;
    TRY(list_start(host, &work->out));
    for (int64_t index = 0; index < request->info->samples; index++) {
        entry sample;
        if (index % CURSOR_ENTRIES == 0)
            TRY(host->poll_cancel(host));
        bool is_class = false;
        TRY(identify(request, room, index, &sample, &is_class));
        sample.class = classified ? sample.class : 0;
        work->has_other_labels |= !classified || !is_class;
        TRY(note_sample(work, &sample));
    }
    host->release(host, room);
    return list_finish(host, &work->out, &work->all);
}

snug_status survey_witnesses(division *work)
{
    const data_file *training = &work->parts[SNUG_PART_TRAINING];
    const int64_t samples = training->path ? entry_count(training) : work->request->info->samples;
    const int64_t count = training->path || work->request->data->identify ? snug_min(samples, MAX_WITNESSES) : 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t place = (samples - 1) * i / snug_max(count - 1, 1);
        entry sample;
        TRY(training->path
                ? file_read(work->memory.host, training, place * (int64_t)sizeof sample, &sample, sizeof sample)
                : identify(work->request, NULL, place, &sample, &(bool){0}));
        TRY(buffer_append(&work->memory, &work->chosen.witnesses, &sample.key, sizeof sample.key));
    }
    return SNUG_OK;
}
