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
    finding folded_norms, renamed, constants;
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

static void classify(onnx_model *model, onnx_tensor *tensor, int32_t number, findings *found)
{
    symbol *name = tensor->name;
    if (!tensor->type.dtype)
        return;
    if (tensor->is_initializer && (tensor->role = role_of_initializer(model, tensor))) {
        tensor->state_name = name->text;
        if (tensor->role != SNUG_STATE_WEIGHT || !model->from_pytorch || name->mark)
            return;
        if (starts_with(name->text, "onnx::Conv_") ||
            (model->has_marks && !is_generated(name->text) && tensor->type.rank > 2))
            record(&found->folded_norms, name);
        else if (model->has_marks || is_generated(name->text))
            record(&found->renamed, name);
        return;
    }
    if (name && !name->uses)
        return;
    const snug_type *type = &tensor->type;
    if (name && (name->uses & USE_PROJECTION) && !name->mark && type->dtype == SNUG_F32 && type->rank >= 2 &&
        type->shape[0] > 1)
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
    int32_t number = 0;
    for (onnx_tensor *tensor = model->tensors; tensor && !model->status; tensor = tensor->next)
        classify(model, tensor, number++, &found);

    warn(model, found.folded_norms, "batch norm was folded into convolutions, so the model trains without it");
    warn(model, found.renamed,
         "the export transposed or folded weights and renamed them, so load_state_dict cannot take them back, and it "
         "may also have untied, merged or frozen others");
    warn(model, found.constants, "weights are stored as constants, so they do not train");
}

static void copy_initializer(onnx_model *model, onnx_tensor *original, symbol *name, finding *merged)
{
    onnx_tensor *copy = model_allocate(model, sizeof *copy);
    if (!copy)
        return;
    *copy = *original;
    copy->name = name;
    name->tensor = original->next = copy;
    MODEL_APPEND(model, model->graph.initializers, model->graph.initializer_count, copy);
    record(merged, name);
}

/* The TorchScript exporter keeps one of the equal tensors, and gives it the others' names with Identity nodes. */
static void separate_alias(onnx_model *model, onnx_node *node, finding *merged)
{
    if (node->inputs.count != 1 || node->outputs.count != 1 || !node->inputs.at[0] || !node->outputs.at[0])
        return;
    onnx_tensor *original = node->inputs.at[0]->tensor;
    if (!original || original->type.dtype != SNUG_F32 || node->outputs.at[0]->text[0] == '/')
        return;
    copy_initializer(model, original, node->outputs.at[0], merged);
    node->outputs.count = 0;
}

/* The dynamo exporter lets a fresh batch norm's weight and bias stand for its variance and mean. */
static void separate_statistics(onnx_model *model, onnx_node *node, finding *merged)
{
    for (int32_t i = 3; i < 5 && i < node->inputs.count; i++) {
        symbol **name = &node->inputs.at[i];
        if (!*name || (*name)->mark != MARK_PARAMETER || !(*name)->tensor)
            continue;
        const short_text text =
            format_text("%s.running_%s", node->module ? node->module : node->name, i == 3 ? "mean" : "var");
        symbol *own = model_intern(model, 0, text.text);
        if (own && !own->tensor)
            copy_initializer(model, (*name)->tensor, own, merged);
        *name = own;
    }
}

void separate_merged(onnx_model *model)
{
    finding merged = {0};
    for (int32_t i = 0; i < model->graph.node_count && model->from_pytorch; i++) {
        onnx_node *node = &model->graph.nodes[i];
        if (model->has_marks && is_operator(node, "BatchNormalization"))
            separate_statistics(model, node, &merged);
        else if (!model->has_marks && is_operator(node, "Identity"))
            separate_alias(model, node, &merged);
    }
    warn(model, merged,
         "the export merged tensors whose values were equal, and Snug has parted those that it can tell");
}
