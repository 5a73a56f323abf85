/* Which options may differ between a file and the run that takes it. Only those that both have are compared. */
#include "files.h"

#include "common/util.h"

#include <jansson.h>
#include <snug/names.h>

typedef struct shown {
    char text[256];
} shown;

/* 1 and 1.0 are alike. */
static shown show(const json_t *value)
{
    shown out = {""};
    if (json_is_number(value))
        snprintf(out.text, sizeof out.text, "%.15g", json_number_value(value));
    else
        json_dumpb(value, out.text, sizeof out.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    return out;
}

static snug_status compare_option(snug_host *host, const char *path, const char *kind, const char *key,
                                  const json_t *saved, const json_t *own, int32_t match)
{
    const bool resumes = match == SNUG_MATCH_RUN, is_name = strcmp(key, "use") == 0;
    const bool is_strict = is_name || snug_pattern_matches("graph*", key);
    const bool matters = resumes || (snug_is_one_of(kind, "model|adapter") && !snug_pattern_matches("*dropout", key) &&
                                     (match == SNUG_MATCH_MODEL || !is_strict));
    if (!matters || !own || json_equal(saved, own) ||
        (json_is_number(saved) && strcmp(show(saved).text, show(own).text) == 0))
        return SNUG_OK;
    const char *advice = strcmp(kind, "optimizer") == 0 ? ", and change it with a swap"
                         : is_strict                    ? ", or start from its weights with --weights"
                                                        : "";
    return host->fail(host, SNUG_BAD_INPUT, "%s%sits %s has another %s, %s rather than %s; set that back%s",
                      resumes ? "" : path, resumes ? "" : ": ", kind, is_name ? "name" : key, show(saved).text,
                      show(own).text, advice);
}

snug_status compare_identities(snug_host *host, const char *path, const char *saved, const char *own, int32_t match)
{
    json_error_t error;
    json_auto_t *before = json_loads(saved, JSON_REJECT_DUPLICATES, &error), *now = json_loads(own, 0, NULL);
    if (!now)
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    if (!json_is_object(before))
        return host->fail(host, SNUG_BAD_INPUT, "%s is damaged: its identity is not valid JSON: %s", path,
                          before ? "expected an object" : error.text);
    const char *rounded = json_string_value(json_object_get(json_object_get(before, "quantizer"), "use")), *kind, *key;
    if (match == SNUG_MATCH_RUN && !rounded != !json_object_get(now, "quantizer"))
        return host->fail(host, SNUG_BAD_INPUT,
                          "its run had %s%s; set that back, or start from its weights with --weights",
                          rounded ? "quantize " : "no quantize", rounded ? rounded : "");
    json_t *options, *value;
    json_object_foreach (before, kind, options)
        json_object_foreach (options, key, value)
            TRY(compare_option(host, path, kind, key, value, json_object_get(json_object_get(now, kind), key), match));
    return SNUG_OK;
}
