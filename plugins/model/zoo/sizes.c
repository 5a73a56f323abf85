#include "sizes.h"

#include <snug/loss.h>
#include <snug/util.h>

/* Larger labels are more likely codes, or a slip, than the numbers of that many classes. */
enum { USUAL_CLASS_LIMIT = 1000 };

static const snug_type *field_type(const snug_data_info *data, const char *name)
{
    for (int32_t i = 0; i < data->field_count && name; i++)
        if (strcmp(data->fields[i].name, name) == 0 && data->fields[i].type.rank > 0)
            return &data->fields[i].type;
    return NULL;
}

/* `label_rank` is the rank of a target with one number for each row of the output. */
static int64_t count_outputs(const snug_data_context *context, const snug_data_info *data, const snug_type *target,
                             int32_t label_rank, int64_t saved)
{
    const int64_t width = target->rank > label_rank ? target->shape[target->rank - 1] : 1;
    if (context->loss_flags & (SNUG_LOSS_OF_VALUES | SNUG_LOSS_OF_PROBABILITIES))
        return width;
    if (width > 1) /* probabilities, or the next tokens of a language model */
        return snug_dtype_is_float(target->dtype) && (context->loss_flags & SNUG_LOSS_OF_CLASSES) ? width : saved;
    if (data->class_count > 0)
        return snug_max(data->class_count, 2);
    const bool counts_classes =
        data->label_count > 0 && data->label_count <= snug_max(data->samples, USUAL_CLASS_LIMIT);
    return counts_classes && (context->loss_flags & SNUG_LOSS_OF_CLASSES)
               ? snug_max(snug_max(data->label_count, saved), 2)
               : saved;
}

void sizes_from_data(const snug_data_context *context, const snug_data_info *data, const snug_model_input *input,
                     snug_model_sizes *sizes)
{
    const snug_type *given = field_type(data, input->name), *target = field_type(data, context->target);
    const bool labels_nodes = field_type(data, "edge_index");
    if (given && input->type.rank == 2)
        sizes->features = snug_type_elements(given);
    else if (given && given->rank == input->type.rank)
        sizes->features = given->shape[given->rank - 1];
    if (target)
        sizes->outputs = count_outputs(context, data, target, 1 + labels_nodes, sizes->outputs);
}
