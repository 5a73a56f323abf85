#include "manifest/manifest.h"

#define PLUGIN_SLOTS "loss|optimizer|precision|scaler|checkpoint|device"
#define JSON_SPACE " \t\r\n"

snug_status json_succeeded(context *context, bool succeeded)
{
    return succeeded ? SNUG_OK : FAIL(context, SNUG_OUT_OF_MEMORY, "out of memory");
}

char *json_to_text(pool *pool, const json_t *json, size_t flags)
{
    const size_t length = json_dumpb(json, NULL, 0, flags);
    char *text = length ? pool_allocate(pool, (int64_t)length + 1) : NULL;
    return json_succeeded(pool->context, text && json_dumpb(json, text, length, flags) == length) ? NULL : text;
}

short_text json_show(const json_t *json)
{
    short_text shown = {{0}};
    json_dumpb(json, shown.text, sizeof shown.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return shown;
}

snug_status parse_json(context *context, const char *name, const char *text, json_t **out)
{
    json_error_t error;
    *out = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    REFUSE_IF(!*out, context, "%s:%d:%d: not valid JSON: %s%s", name, error.line, error.column, error.text,
              json_error_code(&error) == json_error_invalid_syntax
                  ? " (JSON has no comments or trailing commas, and its quotes are plain double ones)"
              : json_error_code(&error) == json_error_invalid_utf8 ? "; save it as UTF-8"
                                                                   : "");
    if (json_is_object(*out))
        return SNUG_OK;
    json_decref(*out);
    *out = NULL;
    return FAIL(context, SNUG_BAD_INPUT, "%s: expected a JSON object, in braces", name);
}

snug_status manifest_parse(context *context, const char *name, const char *text, const char *directory, manifest *out)
{
    *out = (manifest){context, name, text, directory, NULL, json_object()};
    TRY(json_succeeded(context, out->origins));
    return parse_json(context, name, text, &out->root);
}

snug_status manifest_copy(const manifest *from, manifest *out)
{
    *out = *from;
    out->root = json_deep_copy(from->root);
    out->origins = json_deep_copy(from->origins);
    return json_succeeded(from->context, out->root && out->origins);
}

void manifest_release(manifest *manifest)
{
    json_decref(manifest->root);
    json_decref(manifest->origins);
    manifest->root = manifest->origins = NULL;
}

static bool is_within(const char *place, const char *outer)
{
    const size_t length = strlen(outer);
    return strncmp(place, outer, length) == 0 && strchr(".[", place[length]);
}

static snug_status record_origin(manifest *manifest, const char *place, origin origin)
{
    const char *known;
    json_t *item;
    void *next;
    json_object_foreach_safe (manifest->origins, next, known, item)
        if (is_within(known, place))
            json_object_del(manifest->origins, known);
    item = json_pack("[oo]", json_string_nocheck(origin.label), json_string_nocheck(origin.directory));
    return json_succeeded(manifest->context, !json_object_set_new_nocheck(manifest->origins, place, item));
}

/* Later changes come later in the object, so the last that covers the place made it. */
static origin find_origin(const manifest *manifest, const char *place)
{
    origin found = {NULL, ""};
    const char *known;
    json_t *item;
    json_object_foreach (manifest->origins, known, item)
        if (is_within(place, known))
            found = (origin){json_string_value(json_array_get(item, 0)), json_string_value(json_array_get(item, 1))};
    return found;
}

bool manifest_has_origin(const manifest *manifest, const char *key, const char *label)
{
    const char *known;
    json_t *item;
    json_object_foreach (manifest->origins, known, item)
        if (is_within(known, key) && strcmp(json_string_value(json_array_get(item, 0)), label) == 0)
            return true;
    return false;
}

json_t *member_of(const json_t *object, const char *key)
{
    json_t *found = json_object_get(object, key);
    return json_is_null(found) ? NULL : found;
}

const json_t *name_in_slot(const json_t *slot)
{
    return json_is_object(slot) ? member_of(slot, "use") : slot;
}

static const json_t *plugin_of(const json_t *slot)
{
    return json_is_string(slot) ? slot : json_object_get(slot, "use");
}

static snug_status merge_key(manifest *manifest, json_t *parent, const char *place, const char *key,
                             const json_t *value, origin origin)
{
    json_t *old = json_object_get(parent, key);
    const bool same_plugin = !plugin_of(old) || !plugin_of(value) || json_equal(plugin_of(old), plugin_of(value));
    /* A count of ranks is short for {"size": count}. */
    const bool counts = snug_is_one_of(place, "parallel.data|parallel.pipeline|parallel.tensor");
    if (counts && json_is_object(old) && json_is_number(value))
        return merge_key(manifest, old, format_short("%s.size", place).text, "size", value, origin);
    if (counts && json_is_number(old) && json_is_object(value)) {
        old = json_pack("{sO}", "size", old);
        TRY(json_succeeded(manifest->context, !json_object_set_new_nocheck(parent, key, old)));
    }
    if (!json_is_object(value)) {
        if (json_is_object(old) && plugin_of(old) && plugin_of(value) && same_plugin)
            return SNUG_OK;
        TRY(record_origin(manifest, place, origin));
        if (json_is_object(old) && json_is_string(value) && !plugin_of(old) && snug_is_one_of(key, PLUGIN_SLOTS))
            return json_succeeded(manifest->context, !json_object_set_new(old, "use", json_deep_copy(value)));
        return json_succeeded(manifest->context, !json_object_set_new_nocheck(parent, key, json_deep_copy(value)));
    }
    if (!json_is_object(old) || !same_plugin) {
        const bool keeps_name = json_is_string(old) && same_plugin;
        if (!keeps_name)
            TRY(record_origin(manifest, place, (struct origin){origin.label, ""}));
        old = keeps_name ? json_pack("{sO}", "use", old) : json_object();
        TRY(json_succeeded(manifest->context, !json_object_set_new_nocheck(parent, key, old)));
    }
    const char *inner_key;
    json_t *inner;
    json_object_foreach ((json_t *)value, inner_key, inner)
        TRY(merge_key(manifest, old, place_of(place, inner_key).text, inner_key, inner, origin));
    return SNUG_OK;
}

snug_status manifest_set(manifest *manifest, const char *key, json_t *value, origin origin)
{
    const size_t length = strlen(key);
    REFUSE_IF(length == 0 || length >= sizeof(short_text) || key[0] == '.' || key[length - 1] == '.' ||
                  strstr(key, ".."),
              manifest->context, "\"%s\" is not a key; write one like train.batch", key);
    const char *dot = strrchr(key, '.');
    json_auto_t *changes = json_object();
    TRY(json_succeeded(manifest->context, !json_object_set_nocheck(changes, dot ? dot + 1 : key, value)));
    return dot ? manifest_set(manifest, format_short("%.*s", (int)(dot - key), key).text, changes, origin)
               : merge_key(manifest, manifest->root, key, key, value, origin);
}

json_t *manifest_get(const manifest *manifest, const char *key)
{
    json_t *found = manifest->root;
    while (found && *key) {
        const size_t length = strcspn(key, ".");
        found = member_of(found, format_short("%.*s", (int)length, key).text);
        key += length + (key[length] == '.');
    }
    return found;
}

char *manifest_resolve_path(const manifest *manifest, pool *pool, const char *place, const char *path)
{
    const origin origin = find_origin(manifest, place);
    return path_join(pool, origin.directory[0] ? origin.directory : manifest->directory, path);
}

snug_status manifest_describe_paths(const manifest *manifest, pool *pool, const char *place, json_t *json)
{
    const char *key, *path;
    json_t *item;
    json_object_foreach (json, key, item)
        TRY(manifest_describe_paths(manifest, pool, place_of(place, key).text, item));
    for (size_t i = 0; i < json_array_size(json); i++)
        TRY(manifest_describe_paths(manifest, pool, place, json_array_get(json, i)));
    if (!json_is_string(json))
        return SNUG_OK;
    NEED(path = manifest_resolve_path(manifest, pool, place, json_string_value(json)));
    send_event(manifest->context, "path", SNUG_ATTRS(SNUG_STRING("key", place), SNUG_STRING("path", path)));
    return SNUG_OK;
}

/* jansson keeps no positions, so messages find theirs by walking the text, which is known to be valid. */
static const char *skip_value(const char *at)
{
    json_error_t end;
    json_auto_t *value = json_loads(at, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end);
    return value ? at + end.position + strspn(at + end.position, JSON_SPACE) : strchr(at, 0);
}

/* Returns the innermost part of the place that the text has, or NULL. */
static const char *find_place(const char *at, const char *place)
{
    const char *found = NULL;
    at += strspn(at, JSON_SPACE);
    while (*place && (*at == '{' || *at == '[')) {
        const bool in_object = *at == '{';
        const size_t length = strcspn(place + 1, ".[") + 1;
        for (long index = 0;; index++) {
            at += 1 + strspn(at + 1, JSON_SPACE);
            const char *item = at;
            if (*at == '}' || *at == ']')
                return found;
            at = in_object ? skip_value(at) : at;
            at += strspn(at, ":" JSON_SPACE);
            if (in_object ? strncmp(item + 1, place, length) == 0 && item[length + 1] == '"'
                          : *place == '[' && strtol(place + 1, NULL, 10) == index) {
                found = item;
                break;
            }
            at = skip_value(at);
            if (*at != ',')
                return found;
        }
        place += length + (place[length] == '.');
    }
    return found;
}

snug_status manifest_annotate(const manifest *manifest, snug_status status, const char *place)
{
    if (status == SNUG_OK)
        return status;
    const origin origin = find_origin(manifest, place);
    if (origin.label)
        return annotate(manifest->context, status, "%s (%s)", place, origin.label);
    const char *found = find_place(manifest->text, place);
    if (!found)
        return annotate(manifest->context, status, "%s%s%s", manifest->name, place[0] ? ": " : "", place);
    int line = 1, column = 1;
    for (const char *at = manifest->text; at < found; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xC0) != 0x80);
    }
    return annotate(manifest->context, status, "%s:%d:%d: %s", manifest->name, line, column, place);
}
