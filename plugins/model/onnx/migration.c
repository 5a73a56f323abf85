/* Opens the snapshots and weights of the first release. It left merged tensors as one, kept scalars and Constant nodes
 * out of its files, and trained some tensors that now stay fixed. */
#include "model.h"

#include "common/weights_fit.h"

#include <snug/util.h>

static bool was_saved(const onnx_tensor *tensor)
{
    const symbol *name = tensor->name;
    if (name->uses & USE_STATISTIC)
        return !tensor->merged_with || tensor->merged_with->mark == MARK_PARAMETER;
    return !tensor->merged_with && tensor->is_initializer && (name->mark || tensor->type.rank > 0);
}

/* The model has no name for it, so its published weights lack it. */
static bool is_constant(const onnx_model *model, const onnx_tensor *tensor)
{
    return model->has_marks && !tensor->name->mark && tensor->role == SNUG_STATE_BUFFER &&
           (tensor->name->uses & USE_PROJECTION);
}

void note_first_release(onnx_model *model)
{
    for (onnx_tensor *tensor = model->tensors; tensor && !model->exact; tensor = tensor->next) {
        if (tensor->role != SNUG_STATE_WEIGHT && tensor->role != SNUG_STATE_BUFFER)
            continue;
        if (!was_saved(tensor) || is_constant(model, tensor))
            tensor->state_flags |= SNUG_STATE_FLAG_ADDED;
        if (tensor->role == SNUG_STATE_BUFFER || !(tensor->name->uses & USE_GRADIENT))
            tensor->state_flags |= SNUG_STATE_FLAG_RETIRED;
        if (tensor->merged_with && !was_saved(tensor))
            MODEL_APPEND(model, tensor->aliases.at, tensor->aliases.count, tensor->merged_with);
    }
}

static bool is_listed(const onnx_tensor *tensor)
{
    bool listed = tensor->name->listed;
    for (int32_t i = 0; i < tensor->aliases.count; i++)
        listed |= tensor->aliases.at[i]->listed && tensor->aliases.at[i] != tensor->merged_with;
    return listed;
}

static void mark_listed(const onnx_model *model, const snug_weights_listing *listing, bool listed)
{
    for (int32_t i = 0; i < listing->tensor_count; i++) {
        symbol *name = model_lookup(model, 0, listing->tensors[i].name);
        if (name)
            name->listed = listed;
    }
}

/* That release's weights bear no mark. They are known by having none of the added tensors. */
snug_status check_weights(snug_host *host, const snug_weights_listing *listing)
{
    const onnx_model *model = host->self;
    const char *missing = NULL;
    int32_t lacking = 0;
    bool has_some = false;
    mark_listed(model, listing, true);
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next) {
        if (!(tensor->state_flags & SNUG_STATE_FLAG_ADDED) || tensor->type.dtype != SNUG_F32 || was_saved(tensor))
            continue;
        if (is_listed(tensor))
            has_some = true;
        else if (lacking++ == 0)
            missing = tensor->state_name;
    }
    mark_listed(model, listing, false);
    const char *path = listing->tensor_count ? listing->tensors->path : "the weights file";
    if (missing && has_some)
        return host->fail(host, SNUG_BAD_INPUT, "%s does not fit the model: %d tensors are missing, such as %s", path,
                          lacking, missing);
    SNUG_TRY(check_weights_fit(host, listing));
    if (missing)
        host->log(host, SNUG_LOG_WARNING,
                  "%s lacks %s (%d tensors in all), as the files of Snug's first release do. Each starts from the "
                  "tensor that the export merged it with, or else as in %s",
                  path, missing, lacking, model->path);
    return SNUG_OK;
}
