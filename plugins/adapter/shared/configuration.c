/* adapter_config.json, read and written. */
#include "adapter/shared/peft.h"

#include "common/text.h"

#define COMMON_KEYS \
    "peft_type|target_modules|exclude_modules|modules_to_save|task_type|base_model_name_or_path|revision"
/* They say how an adapter was made or is loaded, or go with a key that is refused. */
#define IDLE_KEYS                                                                              \
    "peft_version|auto_mapping|inference_mode|fan_in_fan_out|megatron_core|qalora_group_size|" \
    "layers_pattern|eva_config"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:-"

/* To the manifest a lone string is a list of one, so an expression is told by its characters. */
static json_t *modules_to_json(const snug_attr *option)
{
    const char *const *names = option->data;
    if (option->count == 1 && (names[0][strspn(names[0], NAME_CHARACTERS)] || strcmp(names[0], "all-linear") == 0))
        return json_string(names[0]);
    json_t *list = json_array();
    for (int32_t i = 0; list && i < option->count; i++) {
        if (json_array_append_new(list, json_string(names[i]))) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

static void lay_options_over(json_file *config, snug_attrs options)
{
    for (const snug_attr *option = options.items; option < options.items + options.count; option++) {
        if (!option->type || strcmp(option->name, "path") == 0)
            continue;
        json_t *value = option->type == SNUG_ATTR_STRINGS ? modules_to_json(option)
                        : option->type == SNUG_ATTR_FLOAT ? json_real(option->real)
                        : option->type == SNUG_ATTR_BOOL  ? json_boolean(option->integer)
                                                          : json_integer(option->integer);
        const json_t *saved = json_object_get(config->root, option->name);
        if (saved && option->type != SNUG_ATTR_STRINGS &&
            (json_number_value(saved) != json_number_value(value) || json_is_true(saved) != json_is_true(value)))
            config->host->log(config->host, SNUG_LOG_WARNING,
                              "%s has another %s than the manifest, whose value is used", config->path, option->name);
        json_went_well(config, !json_object_set_new(config->root, option->name, value));
    }
}

/* Leaves only the keys that are to be written again. */
static void check_keys(json_file *config, const char *type, const char *own_keys)
{
    const char *given = json_read_text(config, config->root, "peft_type", ""), *key;
    if (strcmp(given, type) != 0)
        json_refuse(config, "peft_type", "is \"%s\", not %s; set adapter.use to the adapter that the folder holds",
                    given, type);
    json_t *value;
    void *next;
    json_object_foreach_safe (config->root, next, key, value) {
        if (snug_is_one_of(key, COMMON_KEYS) || snug_is_one_of(key, own_keys))
            continue;
        const bool is_none = json_is_string(value) && strcmp(json_string_value(value), "none") == 0;
        if (!snug_is_one_of(key, IDLE_KEYS) && !json_is_unset(value) && !is_none)
            json_refuse(config, key,
                        "is not supported; merge that adapter into its base with PEFT, and start a new one");
        json_object_del(config->root, key);
    }
}

json_file *peft_create(snug_host *host, int64_t bytes, const char *type, const char *own_keys)
{
    peft *self = host->self = host->allocate(host, bytes);
    if (!self)
        return NULL;
    json_file *config = &self->config;
    const char *folder = snug_attr_string(host->options, "path");
    if (folder)
        json_file_open(host, folder, SNUG_ADAPTER_CONFIG, config);
    else
        *config = (json_file){host, "its options",
                              json_pack("{ssss}", "peft_type", type, "target_modules", "all-linear"), SNUG_OK};
    self->weights = json_object();
    self->kept = json_object();
    self->adapted = json_object();
    if (!json_went_well(config, config->root && self->weights && self->kept && self->adapted))
        return config;
    lay_options_over(config, host->options);
    check_keys(config, type, own_keys);
    const char *targets = json_string_value(json_object_get(config->root, "target_modules"));
    self->all_linear = targets && strcmp(targets, "all-linear") == 0;
    selector_read(config, "target_modules", &self->targets);
    selector_read(config, "exclude_modules", &self->excluded);
    selector_read(config, "modules_to_save", &self->saved);
    return config;
}

void peft_destroy(snug_host *host)
{
    peft *self = host->self;
    if (!self)
        return;
    selector_close(&self->targets);
    selector_close(&self->excluded);
    selector_close(&self->saved);
    json_decref(self->config.root);
    json_decref(self->weights);
    json_decref(self->kept);
    json_decref(self->adapted);
}

static bool set_to_keys(json_t *object, const char *key, json_t *set)
{
    json_t *list = json_array(), *ignored;
    bool done = !json_object_set_new(object, key, list);
    const char *name;
    json_object_foreach (set, name, ignored)
        done = done && !json_array_append_new(list, json_string(name));
    return done;
}

/* For SEQ_CLS, PEFT saves "classifier" as one module, and cannot also save the two layers that RoBERTa has in it. */
static bool list_kept(const peft *self, json_t *root)
{
    json_auto_t *kept = json_copy(self->kept);
    if (json_object_get(kept, "classifier.dense") && json_object_get(kept, "classifier.out_proj")) {
        json_object_del(kept, "classifier.dense");
        json_object_del(kept, "classifier.out_proj");
        if (json_object_set_new(kept, "classifier", json_true()))
            return false;
    }
    return kept && set_to_keys(root, "modules_to_save", kept);
}

/* For SEQ_CLS, PEFT looks for all of the head among the adapter's weights. */
static const char *task_type(const peft *self, const char *model_class)
{
    if (ends_with(model_class, "ForCausalLM") || ends_with(model_class, "LMHeadModel"))
        return "CAUSAL_LM";
    const char *name;
    json_t *kept;
    json_object_foreach (self->weights, name, kept)
        if ((strstr(name, "classifier.") || strstr(name, "score.") == name) && !json_is_true(kept))
            return NULL;
    return ends_with(model_class, "ForSequenceClassification") ? "SEQ_CLS" : NULL;
}

/* What AutoPeftModel loads the base by: its folder, and a task or else a class. */
static bool name_base(const peft *self, const snug_model_info *model, json_t *root)
{
    if (model->size <= offsetof(snug_model_info, transformers_class) || !model->transformers_class || !model->folder)
        return true;
    const char *task = task_type(self, model->transformers_class);
    json_t *folder = json_string(model->folder); /* NULL for a path that is not UTF-8 */
    return !json_object_update_new(root, json_pack("{so? ss? s{ssss}}", "base_model_name_or_path", folder, "task_type",
                                                   task, "auto_mapping", "base_model_class", model->transformers_class,
                                                   "parent_library", "transformers"));
}

/* Modules are listed by their whole names, so that PEFT picks the same ones whatever its own rules. */
snug_status peft_configuration(snug_host *host, const snug_model_info *model, const char **out_text)
{
    enum { FORMAT = JSON_INDENT(2) | JSON_SORT_KEYS };
    peft *self = host->self;
    json_t *root = json_copy(self->config.root);
    json_object_del(root, "exclude_modules");
    const bool filled = root && name_base(self, model, root) && set_to_keys(root, "target_modules", self->adapted) &&
                        list_kept(self, root) &&
                        !json_object_set_new(root, "fan_in_fan_out", json_boolean(self->transposed));
    const size_t length = filled ? json_dumpb(root, NULL, 0, FORMAT) : 0;
    host->release(host, self->text);
    *out_text = self->text = length ? host->allocate(host, (int64_t)length + 2) : NULL;
    const bool written = self->text && json_dumpb(root, self->text, length, FORMAT) == length;
    if (written)
        self->text[length] = '\n';
    json_decref(root);
    return written ? SNUG_OK : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory for " SNUG_ADAPTER_CONFIG);
}
