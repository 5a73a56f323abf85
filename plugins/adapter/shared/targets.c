/* Which modules an adapter changes, and which it keeps whole. */
#include "adapter/shared/peft.h"

#include <stdio.h>

/* The outermost module around a weight that `modules_to_save` names; for a new head, at least its own. */
static bool find_kept_module(const peft *self, char *name, bool is_new)
{
    for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        *dot = 0;
        if (selector_takes(&self->saved, name) || (is_new && !strchr(dot + 1, '.')))
            return true;
        *dot = '.';
    }
    return is_new;
}

snug_status peft_keep(snug_host *host, const snug_state_spec *spec, int32_t is_new, int32_t *out_kept)
{
    peft *self = host->self;
    char *module = host->allocate(host, (int64_t)strlen(spec->name) + 1);
    if (!module)
        return SNUG_OUT_OF_MEMORY;
    *out_kept = find_kept_module(self, memcpy(module, spec->name, strlen(spec->name)), is_new);
    bool noted = !*out_kept || !json_object_set_new(self->kept, module, json_true());
    if (spec->role == SNUG_STATE_WEIGHT)
        noted = noted && !json_object_set_new(self->weights, spec->name, json_boolean(*out_kept));
    host->release(host, module);
    return noted ? SNUG_OK : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory, or a weight's name is not UTF-8");
}

snug_value peft_weight(snug_host *host, snug_graph *graph, const layer *at, const char *name, snug_type type,
                       initializer rule)
{
    peft *self = host->self;
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, name_within(graph, at->module, name), .type = type};
    if (initializer_record(host, &self->initializers, spec.name, rule))
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while declaring %s", spec.name);
    return graph->state(graph, &spec);
}

/* The distinct last parts of the layers' names. */
static void list_endings(const layer *layers, int32_t count, char *text, size_t room)
{
    for (int32_t i = 0; i < count; i++) {
        const char *dot = strrchr(layers[i].module, '.');
        char item[128];
        snprintf(item, sizeof item, " \"%s\"", dot ? dot + 1 : layers[i].module);
        if (!strstr(text, item))
            snprintf(text + strlen(text), room - strlen(text), "%s", item);
    }
}

/* The first name in one of the manifest's lists that ends none of these modules. PEFT's own lists have such names. */
static const char *name_in_vain(snug_host *host, const char *key, const selector *list, json_t *modules)
{
    for (size_t i = 0; snug_attr_get(host->options, key)->type && i < json_array_size(list->names); i++) {
        const char *name = json_string_value(json_array_get(list->names, i)), *module;
        bool found = false;
        json_t *ignored;
        json_object_foreach (modules, module, ignored)
            found |= module_ends_with(module, name);
        if (!found)
            return name;
    }
    return NULL;
}

#define AN_EXPRESSION "its string, which is no list and so is read as a regular expression,"

static const char *exclusion_in_vain(const selector *excluded, const layer *layers, int32_t count)
{
    for (size_t k = 0; k < (excluded->expression ? 1 : json_array_size(excluded->names)); k++) {
        const char *name = json_string_value(json_array_get(excluded->names, k));
        bool found = false;
        for (const layer *at = layers; at < layers + count; at++)
            found |= name ? module_ends_with(at->module, name) : selector_takes(excluded, at->module);
        if (!found)
            return name ? name : AN_EXPRESSION;
    }
    return NULL;
}

static void check_names(snug_host *host, snug_graph *graph, const layer *layers, int32_t count)
{
    const peft *self = host->self;
    const char *saved = name_in_vain(host, "modules_to_save", &self->saved, self->kept);
    const char *target = name_in_vain(host, "target_modules", &self->targets, self->adapted);
    if (saved)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "modules_to_save: no module \"%s\" has weights of its own; `snug plan --tasks` lists the weights",
                    saved);
    const char *spared = snug_attr_get(host->options, "exclude_modules")->type
                             ? exclusion_in_vain(&self->excluded, layers, count)
                             : NULL;
    if (!target && !spared && json_object_size(self->adapted) > 0)
        return;
    char endings[1024] = "";
    list_endings(layers, count, endings, sizeof endings);
    const char *name = spared                                          ? spared
                       : target                                        ? target
                       : self->targets.expression && !self->all_linear ? AN_EXPRESSION
                                                                       : NULL;
    graph->fail(graph, SNUG_BAD_INPUT, "%s: %s%s%s picks no layer%s; the names of this model's layers end in%s",
                self->config.path, spared ? "exclude_modules" : "target_modules", name ? ": " : "", name ? name : "",
                spared ? "" : " to adapt", endings);
}

void peft_adapt(snug_host *host, snug_graph *graph, layer_fn *adapt)
{
    peft *self = host->self;
    layer *layers = NULL;
    const int32_t count = find_layers(graph, self->weights, &layers);
    const char *output_layer = "";
    for (int32_t i = 0; i < count; i++)
        output_layer = layers[i].kind == LINEAR ? layers[i].module : output_layer;
    for (layer *at = layers; at < layers + count && !graph->status; at++) {
        const bool kept = json_is_true(json_object_get(self->weights, at->weight_name));
        if (kept && at->tied)
            graph->fail(graph, SNUG_BAD_INPUT,
                        "modules_to_save: \"%s\" is tied to the output layer, and PEFT would part the two; name it in "
                        "target_modules instead",
                        at->weight_name);
        const bool named = self->all_linear ? at->kind == LINEAR && strcmp(at->module, output_layer) != 0
                                            : selector_takes(&self->targets, at->module);
        if (kept || !named || selector_takes(&self->excluded, at->module))
            continue;
        if (!peft_record_layer(self, graph, at))
            graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory, or a module's name is not UTF-8");
        self->transposed |= at->kind == LINEAR && at->transposed;
        if (at->recurrent)
            unfold_recurrent(graph, at);
        graph->move_to(graph, at->last);
        adapt(host, graph, at);
    }
    if (!graph->status)
        check_names(host, graph, layers, count);
}
