#include "data/batch.h"

static const snug_array *find_array(const data_loader *loader, const snug_batch *batch, int32_t field)
{
    if (loader->gradient && field == target_field(loader->model))
        return loader->gradient;
    for (int32_t i = 0; i < batch->count; i++)
        if (batch->arrays[i].name && strcmp(batch->arrays[i].name, field_name(loader, field)) == 0)
            return &batch->arrays[i];
    return NULL;
}

snug_status batch_describe(const data_loader *loader, const snug_batch *given, bool with_target, signature *out_fields,
                           int64_t *out_samples)
{
    *out_fields = (signature){0};
    strncpy(out_fields->output.text, loader->gradient ? loader->gradient->name : "", sizeof(short_text) - 1);
    *out_samples = 0;
    for (int32_t i = 0; i < loader->model->info.input_count + with_target; i++) {
        const snug_array *array = find_array(loader, given, i);
        if (!array)
            continue;
        const snug_type *type = &array->type;
        REFUSE_IF(!type_is_valid(type) || type->rank == 0 || snug_type_elements(type) == 0 || !array->data,
                  loader->context, "the batch's \"%s\" needs a dtype, data, and a shape with at least one sample",
                  array->name);
        REFUSE_IF(*out_samples && type->shape[0] != *out_samples, loader->context,
                  "the batch's \"%s\" has %" PRId64 " samples, but the arrays before it have %" PRId64, array->name,
                  type->shape[0], *out_samples);
        *out_samples = type->shape[0];
        out_fields->fields[i] = (snug_type){type->dtype, type->rank, {0}};
        memcpy(&out_fields->fields[i].shape[1], &type->shape[1], (size_t)(type->rank - 1) * sizeof(int64_t));
    }
    for (int32_t i = 0; i < given->count && *out_samples; i++)
        TRY(check_spelling(loader, out_fields, given->arrays[i].name ? given->arrays[i].name : ""));
    return *out_samples
               ? SNUG_OK
               : FAIL(loader->context, SNUG_BAD_INPUT, "the batch has no array named \"%s\"", field_name(loader, 0));
}

snug_status batch_stage(data_loader *loader, const snug_batch *given, const signature *fields, const plan *plan,
                        position next, int64_t first, int64_t total, share share, batch **out_batch)
{
    slot *slot = staging_take(&loader->staging, next);
    batch *batch = *out_batch = &slot->batch;
    slot_lay_out(slot, plan->needs, total, share);
    const int64_t samples = batch->samples;
    first += batch->first;
    batch->fields = *fields;
    for (int64_t i = 0; i < samples; i++)
        batch->indexes[i] = first + i;
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        const snug_array *array = batch->host[i] ? find_array(loader, given, i) : NULL;
        REFUSE_IF(batch->host[i] && !array, loader->context, "the model's input \"%s\" is missing",
                  field_name(loader, i));
        if (!array)
            continue;
        const snug_dtype dtype = plan->needs[i].type.dtype;
        const int64_t each = snug_type_elements(&array->type) / array->type.shape[0];
        const char *from = (const char *)array->data + first * each * snug_dtype_bytes(array->type.dtype);
        const int64_t bad = convert_elements(batch->host[i], dtype, from, array->type.dtype, samples * each);
        REFUSE_IF(bad >= 0, loader->context, "sample %" PRId64 " of the batch: \"%s\" holds %g, which is no %s",
                  first + bad / each, array->name, snug_load_real(from, array->type.dtype, bad),
                  snug_dtype_name(dtype));
    }
    return slot_upload(loader->staging.device, slot);
}

static short_text describe_sample(const data_loader *loader, const batch *batch, int64_t sample)
{
    if (!batch->feed)
        return format_short("sample %" PRId64 " of the batch", batch->indexes[sample]);
    if (!batch->indexes)
        return format_short("%s: a sample", batch->feed->place);
    short_text source = {{0}};
    /* The plugin may be reading ahead, and is not to be called from two threads. */
    staging_wait((staging *)&loader->staging);
    if (TABLE(snug_data, batch->feed->data)->locate)
        CALL(snug_data, batch->feed->data, locate, batch->indexes[sample], source.text, sizeof source.text - 1);
    return format_short("%s: sample %" PRId64 "%s%s%s", batch->feed->place, batch->indexes[sample],
                        source.text[0] ? " (" : "", source.text, source.text[0] ? ")" : "");
}

static int64_t sample_elements(const field_need *need)
{
    return snug_type_elements(&need->type) / need->type.shape[0];
}

snug_status batch_check_ranges(const data_loader *loader, const batch *batch, const field_need *needs)
{
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        const snug_range range = needs[i].range;
        const bool is_probability = i == target_field(loader->model) && needs[i].type.dtype && !loader->gradient &&
                                    (TABLE(snug_loss, loader->config->loss)->flags & SNUG_LOSS_OF_PROBABILITIES);
        const double low = (double)range.low, high = is_probability ? 1 : (double)range.high - 1;
        const int64_t each = low <= high ? sample_elements(&needs[i]) : 0;
        for (int64_t k = 0; k < each * batch->samples; k++) {
            const double value = snug_load_real(batch->host[i], needs[i].type.dtype, k);
            REFUSE_IF(!(value >= low && value <= high) && value != (double)range.exempt, loader->context,
                      "%s: \"%s\" holds %.9g, but the %s takes %.0f to %.0f",
                      describe_sample(loader, batch, k / each).text, field_name(loader, i), value,
                      is_probability ? "loss" : "model", low, high);
        }
    }
    return SNUG_OK;
}

bool batch_blame_non_finite(const data_loader *loader, const batch *batch, const field_need *needs)
{
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        const snug_dtype dtype = needs[i].type.dtype;
        const int64_t each = snug_dtype_is_float(dtype) ? sample_elements(&needs[i]) : 0;
        for (int64_t k = 0; k < each * batch->samples; k++) {
            if (!isfinite(snug_load_real(batch->host[i], dtype, k))) {
                context_record(
                    loader->context, "%s: the input \"%s\" holds %g", describe_sample(loader, batch, k / each).text,
                    loader->gradient && i == target_field(loader->model) ? "gradient" : field_name(loader, i),
                    snug_load_real(batch->host[i], dtype, k));
                return true;
            }
        }
    }
    return false;
}
