/* Decides which tensors train, which are only saved, and which are constants, and warns of exports that destroyed
 * what training needs. */
#include "step.h"

enum { LARGE_CONSTANT_BYTES = 64 << 10 };

static const char recipe[] =
    "To keep a model whole, export it with torch.onnx.export(model.train(), ..., optimize=False), or with "
    "dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False";

/* How many tensors show one kind of damage, and the first of them. */
typedef struct finding {
    int count;
    const char *example;
} finding;

typedef struct findings {
    finding folded_norms, renamed, merged, shared_statistics, constants;
} findings;

static void record(finding *kind, const symbol *name)
{
    if (kind->count++ == 0)
        kind->example = name->text;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Whether one of PyTorch's exporters made the name up. */
static bool is_generated(const char *name)
{
    return name[0] == '/' || starts_with(name, "onnx::") || starts_with(name, "val_") || starts_with(name, "_v_") ||
           !name[strspn(name, "0123456789")];
}

static bool is_shape_argument(const onnx_tensor *tensor)
{
    return (tensor->name->uses & USE_CONSTANT) &&
           (tensor->type.dtype != SNUG_F32 || snug_type_elements(&tensor->type) <= 2 * SNUG_MAX_RANK);
}

/* SNUG_STATE_WEIGHT, SNUG_STATE_BUFFER, or 0 for an initializer that is not saved. */
static int32_t role_of_initializer(const onnx_model *model, const onnx_tensor *tensor)
{
    const symbol *name = tensor->name;
    const bool floating = tensor->type.dtype == SNUG_F32;
    if (name->mark == MARK_PARAMETER && floating)
        return SNUG_STATE_WEIGHT;
    if (is_shape_argument(tensor))
        return 0;
    if (name->uses & USE_STATISTIC)
        return SNUG_STATE_BUFFER;
    if (name->mark)
        return name->mark == MARK_CONSTANT || name->transient ? 0 : SNUG_STATE_BUFFER;
    if (!floating || tensor->type.rank == 0)
        return 0;
    /* Among marked initializers, one with no mark is the optimizer's work: a constant, or a transformed weight. */
    return !model->has_marks || (name->uses & USE_PROJECTION) ? SNUG_STATE_WEIGHT : 0;
}

/* In evaluation mode the TorchScript exporter keeps one of several equal tensors, and gives it the others' names
 * with Identity nodes. Each becomes an initializer again. */
static void separate_merged(onnx_model *model, findings *found)
{
    onnx_graph *graph = &model->graph;
    for (int32_t i = 0; i < graph->node_count && model->from_pytorch && !model->has_marks; i++) {
        onnx_node *node = &graph->nodes[i];
        if (!node->live || !is_operator(node, "Identity") || node->inputs.count != 1 || !node->inputs.at[0])
            continue;
        symbol *name = node->outputs.at[0];
        onnx_tensor *original = node->inputs.at[0]->tensor;
        if (!name || !original || original->type.dtype != SNUG_F32 || name->text[0] == '/')
            continue;
        onnx_tensor *copy = model_allocate(model, sizeof *copy);
        if (!copy)
            return;
        *copy = *original;
        copy->name = name;
        name->tensor = original->next = copy;
        node->live = false;
        MODEL_APPEND(model, graph->initializers, graph->initializer_count, copy);
        record(&found->merged, name);
    }
}

static void classify(onnx_model *model, onnx_tensor *tensor, int32_t number, findings *found)
{
    symbol *name = tensor->name;
    if (!tensor->type.dtype)
        return;
    if (tensor->is_initializer && (tensor->role = role_of_initializer(model, tensor))) {
        tensor->state_name = name->text;
        if ((name->uses & USE_STATISTIC) && (name->uses & USE_DATA) && !name->mark)
            record(&found->shared_statistics, name);
        if (tensor->role != SNUG_STATE_WEIGHT || !model->from_pytorch || name->mark)
            return;
        if (starts_with(name->text, "onnx::Conv_") && tensor->type.rank == 1)
            record(&found->folded_norms, name);
        else if (model->has_marks || is_generated(name->text))
            record(&found->renamed, name);
        return;
    }
    if (name && !name->uses)
        return;
    if (name && (name->uses & USE_PROJECTION) && !name->mark && tensor->type.rank >= 2)
        record(&found->constants, name);
    if (name && !is_shape_argument(tensor) && snug_type_bytes(&tensor->type) > LARGE_CONSTANT_BYTES) {
        /* Names in subgraphs and functions need not be unique. */
        symbol *key = tensor->is_initializer ? name : model_intern(model, 0, format_text("constant #%d", number).text);
        if (!key)
            return;
        key->tensor = tensor;
        tensor->state_name = key->text;
        tensor->role = SNUG_STATE_FIXED;
        return;
    }
    void *data = model_allocate(model, snug_type_bytes(&tensor->type));
    read_tensor(model, tensor, 0, snug_type_elements(&tensor->type), data);
    tensor->data = data;
}

static void warn(const onnx_model *model, finding kind, const char *what)
{
    if (kind.count && !model->status)
        model->host->log(model->host, SNUG_LOG_WARNING, "%s: %s (%s, %d in all). %s", model->path, what, kind.example,
                         kind.count, recipe);
}

void choose_state(onnx_model *model)
{
    findings found = {0};
    separate_merged(model, &found);
    int32_t number = 0;
    for (onnx_tensor *tensor = model->tensors; tensor && !model->status; tensor = tensor->next)
        classify(model, tensor, number++, &found);

    warn(model, found.folded_norms, "batch norm was folded into convolutions, so the model trains without it");
    warn(model, found.renamed,
         "the export transposed or folded weights and renamed them, so they train untied and load_state_dict cannot "
         "take them back");
    warn(model, found.merged,
         "the export merged tensors whose values were equal, as it does in evaluation mode, which also drops "
         "dropout. They train apart again");
    warn(model, found.shared_statistics, "running statistics were merged with other tensors, so they are not updated");
    warn(model, found.constants, "weights are stored as constants, so they do not train");
}
