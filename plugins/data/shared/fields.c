#include "data/shared/fields.h"

#include "data/shared/check.h"
#include "data/shared/convert.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

snug_model_info model_described(const snug_data_context *context)
{
    snug_model_info model = {0};
    memcpy(&model, context->model, (size_t)snug_min(context->model->size, sizeof model));
    return model;
}

uint64_t read_flags(const snug_read *read)
{
    return read->size > offsetof(snug_read, flags) ? read->flags : 0;
}

uint32_t target_flags(const snug_data_context *context)
{
    return context->target && context->size > offsetof(snug_data_context, loss_flags) ? context->loss_flags : 0;
}

const snug_model_input *model_input(const snug_data_context *context, const char *name)
{
    for (int32_t i = 0; i < context->model->input_count; i++)
        if (strcmp(context->model->inputs[i].name, name) == 0)
            return &context->model->inputs[i];
    return NULL;
}

const snug_model_input *main_input(const snug_data_context *context, const char *usual_name)
{
    const snug_model_input *input = model_input(context, usual_name);
    return input || context->model->input_count == 0 ? input : &context->model->inputs[0];
}

int64_t fixed_length(const snug_model_input *input, int32_t axis)
{
    return input && axis < input->type.rank ? snug_max(input->type.shape[axis], 0) : 0;
}

const char *label_name(const snug_data_context *context)
{
    return context->target ? context->target : model_input(context, "labels") ? "labels" : NULL;
}

snug_status fields_offer(ledger *memory, field_list *fields, const char *name, int32_t role, snug_type type)
{
    if (fields->count == MAX_FIELDS)
        return REFUSE(memory->host, "the data has more than the limit of %d fields", MAX_FIELDS);
    if (!(name = ledger_format(memory, "%s", name)))
        return SNUG_OUT_OF_MEMORY;
    fields->offered[fields->count] = (snug_field){.name = name, .type = type};
    fields->roles[fields->count++] = role;
    return SNUG_OK;
}

void fields_describe(const field_list *fields, const ledger *memory, snug_data_info *out_info)
{
    out_info->fields = fields->offered;
    out_info->field_count = fields->count;
    out_info->held_bytes += memory->peak;
}

snug_status fields_bind(snug_host *host, field_list *fields, const snug_field *bound, int32_t count)
{
    fields->bound = bound;
    for (fields->bound_count = 0; fields->bound_count < count; fields->bound_count++) {
        const char *name = bound[fields->bound_count].name;
        int32_t i = 0;
        while (i < fields->count && strcmp(fields->offered[i].name, name) != 0)
            i++;
        if (i == fields->count || fields->bound_count == MAX_FIELDS)
            return REFUSE(host, "the data has no field named \"%s\"", name);
        fields->bound_roles[fields->bound_count] = fields->roles[i];
    }
    return SNUG_OK;
}

const snug_field *fields_bound(const field_list *fields, int32_t role)
{
    for (int32_t i = 0; i < fields->bound_count; i++)
        if (fields->bound_roles[i] == role)
            return &fields->bound[i];
    return NULL;
}

const char *fraction_advice(snug_dtype dtype, double value)
{
    return !snug_dtype_is_float(dtype) && isfinite(value) && value != floor(value)
               ? "; if the target is a quantity and no class, set \"loss\" to \"mse\""
               : "";
}

snug_status store_or_refuse(snug_host *host, const snug_array *array, int64_t index, double value, const char *path,
                            int64_t line)
{
    if (store_real(array->type.dtype, array->data, index, value))
        return SNUG_OK;
    char place[32] = "";
    if (line)
        snprintf(place, sizeof place, " line %" PRId64, line);
    return REFUSE(host, "%s%s: the model takes \"%s\" as %s, which cannot hold %.9g%s", path, place, array->name,
                  snug_dtype_name(array->type.dtype), value, fraction_advice(array->type.dtype, value));
}
