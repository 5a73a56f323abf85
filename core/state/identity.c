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

snug_status identity_of(const model *model, const config *config, bool for_snapshot, json_t **out_identity)
{
    *out_identity = json_object();
    TRY(add_plugin(config, model->instance, model->info.architecture, *out_identity));
    const char *text = NULL;
    if (!for_snapshot)
        return SNUG_OK;
    if (model->adapter) {
        TRY(model_adapter_config(model, &(snug_model_info){.size = sizeof model->info}, &text)); /* the base may move */
        TRY(add_plugin(config, model->adapter, text, *out_identity));
    }
    if (model->quantizer)
        TRY(add_plugin(config, model->quantizer, "{}", *out_identity));
    TRY(add_plugin(config, config->loss, NULL, *out_identity));
    return add_plugin(config, config->groups.items[0].optimizer, NULL, *out_identity);
}

short_text identity_show(const json_t *value)
{
    short_text shown = json_is_number(value) ? format_short("%.15g", json_number_value(value)) : (short_text){{0}};
    if (!shown.text[0])
        json_dumpb(value, shown.text, sizeof shown.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return shown;
}

bool identity_is_same(const json_t *a, const json_t *b)
{
    return json_equal(a, b) || (json_is_number(a) && strcmp(identity_show(a).text, identity_show(b).text) == 0);
}

snug_status identity_check(const model *model, const config *config, const tensor_file *file, identity_match match)
{
    const char *text = map_get(&file->metadata, IDENTITY_KEY), *kind, *key;
    json_auto_t *saved = NULL, *own = NULL;
    json_t *options, *value;
    TRY(parse_json(file->context, file->file.path, text ? text : "{}", &saved));
    TRY(identity_of(model, config, true, &own));
    const char *rounded = json_string_value(json_object_get(json_object_get(saved, "quantizer"), "use"));
    REFUSE_IF(match == MATCH_RUN && !rounded != !model->quantizer, file->context,
              "its run had %s%s; set that back, or start from its weights with --weights",
              rounded ? "quantize " : "no quantize", rounded ? rounded : "");
    json_object_foreach (saved, kind, options) {
        json_object_foreach (options, key, value) {
            const json_t *now = json_object_get(json_object_get(own, kind), key);
            const bool is_strict = strcmp(key, "use") == 0 || snug_pattern_matches("graph*", key);
            const bool matters =
                match == MATCH_RUN || (snug_is_one_of(kind, "model|adapter") &&
                                       !snug_pattern_matches("*dropout", key) && (match == MATCH_MODEL || !is_strict));
            if (!matters || !now || identity_is_same(value, now))
                continue;
            context_record(file->context, "its %s has another %s, %s rather than %s; set that back%s", kind,
                           strcmp(key, "use") == 0 ? "name" : key, identity_show(value).text, identity_show(now).text,
                           strcmp(kind, "optimizer") == 0 ? ", and change it with a swap"
                           : is_strict                    ? ", or start from its weights with --weights"
                                                          : "");
            return match == MATCH_RUN ? SNUG_BAD_INPUT : annotate(file->context, SNUG_BAD_INPUT, "%s", file->file.path);
        }
    }
    return SNUG_OK;
}
