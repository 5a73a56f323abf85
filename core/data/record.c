#include "data/record.h"

const char *const record_keys[RECORD_PARTS] = {"snug.preparation", "snug.data", "snug.sizes", "snug.holdout"};

static snug_status fill_options(const manifest *manifest, const char *place, json_t *source, bool checks)
{
    json_t *slot = manifest_get(manifest, place), *value;
    const char *key;
    if (!json_is_object(slot) || (member_of(slot, "use") && !json_equal(name_in_slot(slot), name_in_slot(source))))
        return SNUG_OK;
    /* Other data must name its own files. */
    const char *own =
        strcmp(place, "data.predict") != 0 || member_of(slot, "path") || member_of(slot, "files") ? "path|files" : NULL;
    json_object_foreach (source, key, value) {
        const json_t *given = member_of(slot, key);
        const bool same = json_equal(given, value) || (json_is_number(given) && json_is_number(value) &&
                                                       json_number_value(given) == json_number_value(value));
        REFUSE_KEY_IF(checks && given && !same, manifest, place_of(place, key).text,
                      "the weights were trained with %s; set it back, or leave it out", json_show(value).text);
        if (!given && !snug_is_one_of(key, own))
            TRY(json_succeeded(manifest->context, !json_object_set(slot, key, value)));
    }
    return SNUG_OK;
}

snug_status record_apply_options(const data_record *record, const manifest *manifest, const char *place, bool binds)
{
    json_auto_t *saved = NULL;
    json_t *slot = manifest_get(manifest, place);
    if (json_is_string(slot))
        TRY(json_succeeded(manifest->context,
                           !json_object_set_new(manifest_get(manifest, "data"), strchr(place, '.') + 1,
                                                json_pack("{sO}", "use", slot))));
    if (record->parts[RECORD_OPTIONS])
        TRY(parse_json(manifest->context, "the weights' record of their data", record->parts[RECORD_OPTIONS], &saved));
    TRY(fill_options(manifest, "data.train", saved, binds));
    if (!member_of(manifest_get(manifest, place), "use"))
        TRY(fill_options(manifest, place, manifest_get(manifest, "data.train"), false));
    return fill_options(manifest, place, saved, false);
}
