/* An export keeps one name of a tied weight, and a weights file may have another. */
#include "../step.h"

static void add_alias(onnx_model *model, onnx_tensor *weight, symbol *alias)
{
    for (int32_t i = 0; i < weight->aliases.count; i++)
        if (weight->aliases.at[i] == alias)
            return;
    if (alias && alias != weight->name) {
        MODEL_APPEND(model, weight->aliases.at, weight->aliases.count, alias);
        alias->tied = !alias->tensor;
    }
}

/* Each module that reads a weight may have a name of its own for it. */
static void note_reader(onnx_model *model, const onnx_node *node, onnx_tensor *weight)
{
    const char *dot = strrchr(weight->name->text, '.');
    weight->readers += !is_operator(node, "Shape") && !is_operator(node, "CastLike");
    weight->is_table |= is_operator(node, "Gather");
    if (!node->module || !dot || model->exact)
        return;
    symbol *alias = model_intern(model, 0, format_text("%s%s", node->module, dot).text);
    if (alias && !alias->tensor && !alias->folded && (!model->signature || alias->mark == MARK_PARAMETER))
        add_alias(model, weight, alias);
}

/* With no record of modules, a token table that is read twice still accounts for the tables that are missing. */
static void tie_tables(onnx_model *model)
{
    onnx_tensor *table = NULL;
    for (onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next) {
        if (!tensor->is_table || tensor->readers < 2)
            continue;
        if (table || tensor->aliases.count)
            return;
        table = tensor;
    }
    static const char *const words[] = {"emb", "wte", "shared", "lm_head", "decoder.weight"};
    for (int32_t i = 0; table && i < model->parameters.count; i++) {
        symbol *name = model->parameters.at[i];
        for (size_t k = 0; k < sizeof words / sizeof *words && !name->tensor && !name->folded; k++)
            if (strstr(name->text, words[k]))
                add_alias(model, table, name);
    }
}

void find_ties(onnx_model *model)
{
    for (int32_t i = 0; i < model->graph.node_count && model->from_pytorch; i++) {
        const onnx_node *node = &model->graph.nodes[i];
        for (int32_t k = 0; k < node->inputs.count && node->live; k++)
            if (node->inputs.at[k] && node->inputs.at[k]->tensor && node->inputs.at[k]->tensor->type.dtype == SNUG_F32)
                note_reader(model, node, node->inputs.at[k]->tensor);
    }
    tie_tables(model);
    for (onnx_tensor *tensor = model->tensors; tensor && !model->status; tensor = tensor->next) {
        for (const char *name = tensor->is_initializer ? tensor->name->other_names : NULL; name && *name;) {
            const size_t length = strcspn(name, "\n");
            add_alias(model, tensor, model_intern(model, 0, format_text("%.*s", (int)length, name).text));
            name += length + (name[length] != 0);
        }
    }
}
