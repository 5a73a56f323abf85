#include "state/identity.h"

bool identity_add_options(json_t *options, const instance *plugin, const json_t *slot, uint32_t left_out)
{
    bool added = !json_object_set_new(options, "use", json_string(NAME_OF(plugin)));
    for (const snug_option *option = plugin->entry->offered.options; option->name; option++) {
        json_t *given = json_incref(member_of(slot, option->name));
        json_auto_t *value =
            given ? given : json_loads(option->fallback ? option->fallback : "null", JSON_DECODE_ANY, NULL);
        added &= (option->flags & left_out) || !json_object_set(options, option->name, value);
    }
    return added;
}

/* `own` is the plugin's account of itself, or NULL for its options. Paths and the learning rate may change. */
static snug_status add_plugin(const config *config, const instance *plugin, const char *own, json_t *identity)
{
    const char *kind = plugin->entry->offered.kind;
    json_auto_t *options = own ? NULL : json_object();
    if (own)
        TRY(instance_blame(plugin, parse_json(plugin->context, "its description", own, &options)));
    const bool added =
        own ? !json_object_set_new(options, "use", json_string(NAME_OF(plugin)))
            : identity_add_options(options, plugin, manifest_get(&config->manifest, kind), SNUG_OPTION_PATH);
    json_object_del(options, "lr");
    return json_succeeded(plugin->context, added && !json_object_set(identity, kind, options));
}

snug_status identity_of(const model *model, const config *config, bool for_snapshot, pool *pool, const char **out_text)
{
    json_auto_t *identity = json_object();
    const char *text = NULL;
    TRY(add_plugin(config, model->instance, model->info.architecture, identity));
    if (for_snapshot && model->adapter) {
        TRY(model_adapter_config(model, &(snug_model_info){.size = sizeof model->info}, &text)); /* the base may move */
        TRY(add_plugin(config, model->adapter, text, identity));
    }
    if (for_snapshot) {
        TRY(model->quantizer ? add_plugin(config, model->quantizer, "{}", identity) : SNUG_OK);
        TRY(add_plugin(config, config->loss, NULL, identity));
        TRY(add_plugin(config, config->groups.items[0].optimizer, NULL, identity));
    }
    NEED(*out_text = json_to_text(pool, identity, JSON_COMPACT));
    return SNUG_OK;
}

snug_status identity_check(const model *model, const config *config, const tensor_file *file, int32_t match)
{
    SCRATCH(scratch, file->context);
    const char *saved = map_get(&file->metadata, IDENTITY_KEY), *own = NULL;
    TRY(identity_of(model, config, true, &scratch, &own));
    return CALL(snug_trainer, model->saver, compare, file->file.path, saved ? saved : "{}", own, match);
}
