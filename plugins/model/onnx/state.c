/* Decides which tensors train, which are only saved, and which are constants. Where the file cannot tell, or shows
 * that the export lost a part of the model, the option `roles` must. */
#include "step.h"

#include <fnmatch.h>
#include <stdio.h>

enum { LARGE_CONSTANT_BYTES = 64 << 10, NAMES_SHOWN = 8, UNDECIDED = -1 };

/* The tensors that have one kind of fault. */
typedef struct finding {
    int count;
    const char *first;
    char names[400];
} finding;

typedef struct findings {
    finding doubtful, folded_norms, untied, lost, mutated, renamed;
    bool *role_used;
} findings;

static void record(finding *kind, const char *name)
{
    const size_t used = strlen(kind->names);
    if (kind->count <= NAMES_SHOWN)
        snprintf(kind->names + used, sizeof kind->names - used, "%s%s", used ? ", " : "",
                 kind->count < NAMES_SHOWN ? name : "...");
    if (kind->count++ == 0)
        kind->first = name;
}

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

#define MATCHES(name, ...) matches_any(name, (const char *const[]){__VA_ARGS__, NULL})

/* What `roles` says of a name. A pattern covers only what is in doubt, and the last one that matches decides. */
static int32_t chosen_role(const onnx_model *model, findings *found, const char *name, bool in_doubt)
{
    const snug_attr *roles = snug_attr_get(model->host->options, "roles");
    int32_t role = UNDECIDED;
    for (int32_t i = 0; i < roles->count; i++) {
        const snug_attr *row = (const snug_attr *)roles->data + i;
        const bool exact = strcmp(row->name, name) == 0, matches = exact || fnmatch(row->name, name, 0) == 0;
        found->role_used[i] |= matches;
        if (exact || (matches && in_doubt))
            role = strcmp(row->data, "parameter") == 0 ? SNUG_STATE_WEIGHT : SNUG_STATE_BUFFER;
        if (exact)
            break;
    }
    return role;
}

static bool is_shape_argument(const onnx_tensor *tensor)
{
    return (tensor->name->uses & USE_CONSTANT) &&
           (tensor->type.dtype != SNUG_F32 || snug_type_elements(&tensor->type) <= 2 * SNUG_MAX_RANK);
}

static const symbol *sibling(const onnx_model *model, const char *name, const char *leaf, const char *other)
{
    const symbol *found = model_lookup(model, 0, format_text("%.*s%s", (int)(leaf - name), name, other).text);
    return found && found->tensor ? found : NULL;
}

/* The TorchScript exporter writes parameters and buffers alike. Only the names that PyTorch's layers use tell. */
static bool is_named_as_parameter(const onnx_model *model, const char *name)
{
    const char *dot = strrchr(name, '.'), *leaf = dot ? dot + 1 : name;
    const symbol *variance = sibling(model, name, leaf, "running_var");
    if (variance && (variance->uses & USE_DATA))
        return false; /* a frozen batch norm, all of whose tensors are buffers */
    if (strcmp(leaf, "weight_v") == 0)
        return sibling(model, name, leaf, "weight_g") != NULL;
    return MATCHES(leaf, "weight", "bias", "*_proj_weight", "in_proj_bias", "bias_[kv]", "weight_[ih][hr]*",
                   "bias_[ih]h*", "weight_g", "*_orig", "original", "original[0-9]", "cls_token", "class_token",
                   "relative_position_bias_table");
}

/* The transposed copy of a token table, which the TorchScript exporter makes of a tied output layer. */
static bool is_transposed_table(onnx_model *model, onnx_tensor *copy)
{
    const int64_t rows = copy->type.shape[0], columns = copy->type.shape[1];
    for (onnx_tensor *table = model->tensors; table && copy->type.rank == 2 && rows && columns; table = table->next) {
        bool same = table->is_table && snug_type_same_shape(&table->type, SHAPE(columns, rows));
        for (int64_t i = 0; same && i < rows && i < 16; i++) {
            float a, b;
            same = !read_tensor(model, copy, i * columns + columns - 1, 1, &a) &&
                   !read_tensor(model, table, (columns - 1) * rows + i, 1, &b) && a == b;
        }
        if (same)
            return true;
    }
    return false;
}

/* A floating-point initializer of a file that has no marks. `*out_fault` takes it if the role is UNDECIDED. */
static int32_t role_with_no_mark(onnx_model *model, onnx_tensor *tensor, findings *found, finding **out_fault)
{
    const symbol *name = tensor->name;
    if (!(name->uses & USE_GRADIENT))
        return tensor->type.rank ? SNUG_STATE_BUFFER : 0;
    if (!model->from_pytorch)
        return tensor->type.rank == 0 ? 0 : name->uses & USE_SCALING ? UNDECIDED : SNUG_STATE_WEIGHT;
    if (MATCHES(name->text, "onnx::Conv_*"))
        *out_fault = &found->folded_norms;
    else if (!MATCHES(name->text, "onnx::*", "_v_*") || !(name->uses & USE_PROJECTION))
        return is_named_as_parameter(model, name->text) ? SNUG_STATE_WEIGHT : UNDECIDED;
    else if (is_transposed_table(model, tensor))
        *out_fault = &found->untied;
    else
        record(&found->renamed, name->text);
    return *out_fault == &found->doubtful ? SNUG_STATE_WEIGHT : UNDECIDED;
}

/* SNUG_STATE_WEIGHT, SNUG_STATE_BUFFER, 0 for an initializer that is not saved, or UNDECIDED. */
static int32_t role_in_file(onnx_model *model, onnx_tensor *tensor, findings *found, finding **out_fault)
{
    const symbol *name = tensor->name;
    const bool floating = tensor->type.dtype == SNUG_F32;
    if (name->mark == MARK_PARAMETER && floating)
        return name->frozen ? SNUG_STATE_BUFFER : SNUG_STATE_WEIGHT;
    if (is_shape_argument(tensor))
        return 0;
    if (name->uses & USE_STATISTIC || name->updated_by)
        return SNUG_STATE_BUFFER;
    if (name->mark)
        return name->mark == MARK_CONSTANT || name->transient ? 0 : SNUG_STATE_BUFFER;
    if (!floating)
        return 0;
    if (!model->has_marks)
        return role_with_no_mark(model, tensor, found, out_fault);
    /* Among marked initializers, one with no mark is the optimizer's work: a constant, or a transformed weight. */
    if (!(name->uses & USE_PROJECTION))
        return 0;
    if (model->has_calls && !name->holds_parameter)
        return model->exact ? 0 : SNUG_STATE_BUFFER; /* saved, as the first release trained it */
    record(&found->renamed, name->text);
    return SNUG_STATE_WEIGHT;
}

static int32_t decide(onnx_model *model, findings *found, const char *name, int32_t role, finding *fault)
{
    const int32_t chosen = chosen_role(model, found, name, role == UNDECIDED);
    if (role == UNDECIDED && chosen == UNDECIDED)
        record(fault, name);
    return chosen != UNDECIDED ? chosen : role != UNDECIDED ? role : 0;
}

/* Some exporters store weights as Constant nodes. Beside initializers from PyTorch, those are plain tensors. */
static bool may_be_stored_weight(const onnx_model *model, const onnx_tensor *tensor)
{
    const symbol *name = tensor->name;
    return name && name->scope == 0 && !name->tensor && (name->uses & USE_PROJECTION) && (name->uses & USE_GRADIENT) &&
           tensor->type.dtype == SNUG_F32 && tensor->type.rank >= 2 && tensor->type.shape[0] > 1 &&
           !(model->from_pytorch && model->graph.initializer_count);
}

static void classify(onnx_model *model, onnx_tensor *tensor, int32_t number, findings *found)
{
    symbol *name = tensor->name;
    finding *fault = &found->doubtful;
    if (!tensor->type.dtype)
        return;
    if (tensor->is_initializer || may_be_stored_weight(model, tensor)) {
        const int32_t role = tensor->is_initializer ? role_in_file(model, tensor, found, &fault) : UNDECIDED;
        tensor->role = decide(model, found, name->text, role, fault);
    }
    if (tensor->role) {
        name->tensor = tensor;
        tensor->state_name = name->text;
        return;
    }
    if (name && !name->uses)
        return;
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

/* What the file lacks cannot train, so only the role of a buffer lets the import go on. */
static void require_consent(onnx_model *model, findings *found, finding *kind, const char *name)
{
    if (chosen_role(model, found, name, true) != SNUG_STATE_BUFFER)
        record(kind, name);
}

/* A parameter that is missing was lost, unless the model never read it or knows it by another name. */
static void find_losses(onnx_model *model, findings *found)
{
    for (int32_t i = 0; i < model->parameters.count; i++) {
        const symbol *name = model->parameters.at[i];
        const bool may_be_merged = model->optimized && !model->has_calls;
        const bool may_be_scalar = model->lost_arithmetic && !is_named_as_parameter(model, name->text);
        if ((name->folded || ((may_be_merged || may_be_scalar) && !name->tensor && !name->tied)) && !name->rearranged)
            require_consent(model, found, &found->lost, name->text);
    }
    for (int32_t i = 0; i < model->mutated.count; i++) {
        const symbol *name = model->mutated.at[i];
        if (!(name->uses & USE_STATISTIC) && !MATCHES(name->text, "*num_batches_tracked"))
            require_consent(model, found, &found->mutated, name->text);
    }
}

static void refuse_finding(onnx_model *model, const finding *kind, const char *what, const char *role,
                           const char *effect)
{
    if (kind->count)
        model_fail(model, "%s: %s. " RECIPE ". Or set model.roles, whose names may be patterns: {\"%s\": \"%s\"} %s",
                   what, kind->names, kind->first, role, effect);
}

static void report(onnx_model *model, findings *found)
{
    const snug_attr *roles = snug_attr_get(model->host->options, "roles");
    if (model->lost_detach && chosen_role(model, found, "detach", true) == UNDECIDED)
        model_fail(model,
                   "the export removed a detach() before node %s, and does not show from which input. " RECIPE
                   ". Or set model.roles to {\"detach\": \"parameter\"}, which lets the gradient through",
                   model->lost_detach);
    for (int32_t i = 0; i < roles->count; i++)
        if (!found->role_used[i])
            model_fail(model, "\"%s\" in model.roles matches none of its tensors",
                       ((const snug_attr *)roles->data)[i].name);
    refuse_finding(model, &found->lost, "the export folded these parameters into other tensors, so they cannot train",
                   "buffer", "goes on without training it");
    refuse_finding(model, &found->folded_norms, "the export folded batch norm into these convolution weights",
                   "parameter", "trains it with no batch norm");
    refuse_finding(model, &found->untied, "the export made these copies of a tied weight", "parameter",
                   "trains it apart");
    refuse_finding(model, &found->mutated, "the model updates these tensors as it runs, which the export left out",
                   "buffer", "keeps it as it is");
    refuse_finding(model, &found->doubtful, "the file does not tell whether these are parameters or buffers",
                   "parameter", "trains it, and \"buffer\" keeps it as it is");
    if (found->renamed.count && !model->status)
        model->host->log(model->host, SNUG_LOG_NOTE,
                         "%s: the export transposed or reordered weights and renamed them (%s). They train as they "
                         "should, but load_state_dict cannot take them back. " RECIPE,
                         model->path, found->renamed.names);
}

void choose_state(onnx_model *model)
{
    findings found = {.role_used = model_allocate(model, snug_attr_get(model->host->options, "roles")->count + 1)};
    int32_t number = 0;
    for (onnx_tensor *tensor = model->tensors; tensor && !model->status; tensor = tensor->next)
        classify(model, tensor, number++, &found);
    if (model->status)
        return;
    find_losses(model, &found);
    report(model, &found);
}
