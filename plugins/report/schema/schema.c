/* The manifest's JSON Schema (draft 7), made from the same option tables that manifests are read with. */
#include "common/text.h"

#include <jansson.h>
#include <math.h>
#include <snug/report.h>

#define SWAPPABLE_KINDS "checkpoint|scaler|precision|optimizer|schedule"

static const snug_option rank_count = SNUG_OPTION("size", INT, NULL, .help = "ranks", .min = 1, .max = INFINITY);
static const snug_option timeout =
    SNUG_OPTION("timeout_s", FLOAT, NULL, .help = "seconds to wait for another rank", .min = 0, .max = INFINITY);

/* Every function here takes over the JSON values that it is given, and gives NULL if one is NULL or memory runs out. */
static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *appended(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *described(json_t *schema, const char *help)
{
    json_t *text = help ? json_string(help) : NULL; /* NULL too if it is not UTF-8 */
    return text ? with(schema, "description", text) : schema;
}

static json_t *reference(const char *name)
{
    return json_pack("{ss+}", "$ref", "#/definitions/", name);
}

static json_t *split_choices(const char *choices)
{
    json_t *list = json_array();
    for (size_t length; choices; choices = choices[length] ? choices + length + 1 : NULL)
        list = appended(list, json_stringn(choices, length = strcspn(choices, "|")));
    return list;
}

/* Null stands for a key that is left out, so it is valid everywhere. */
static json_t *scalar_schema(const snug_option *option, int32_t type)
{
    static const char *const names[] = {"boolean", "integer", "number", "string"};
    if (type < SNUG_ATTR_BOOL || type > SNUG_ATTR_STRING)
        return json_object();
    json_t *schema = json_pack("{s[ss]}", "type", names[type - SNUG_ATTR_BOOL], "null");
    if (option->min < option->max && isfinite(option->min))
        schema = with(schema, "minimum", json_real(option->min));
    if (option->min < option->max && isfinite(option->max))
        schema = with(schema, "maximum", json_real(option->max));
    return option->choices && type == SNUG_ATTR_STRING
               ? with(schema, "enum", appended(split_choices(option->choices), json_null()))
               : schema;
}

static json_t *option_schema(const snug_option *option)
{
    const bool list = option->type >= SNUG_ATTR_INTS && option->type <= SNUG_ATTR_STRINGS;
    json_t *schema = scalar_schema(option, list ? option->type - SNUG_ATTR_INTS + SNUG_ATTR_INT : option->type);
    if (list) /* a lone item stands for a list of one */
        schema = json_pack("{s[{sssO}o]}", "anyOf", "type", "array", "items", schema, schema);
    if (option->type == SNUG_ATTR_FLOATS && option->choices)
        schema = json_pack("{s[o{so}]}", "anyOf", schema, "enum", split_choices(option->choices));
    if (option->flags & SNUG_OPTION_MAP)
        schema = json_pack("{s[ss]so}", "type", "object", "null", "additionalProperties", schema);
    json_t *fallback = option->fallback ? json_loads(option->fallback, JSON_DECODE_ANY, NULL) : NULL;
    return described(fallback ? with(schema, "default", fallback) : schema, option->help);
}

static json_t *with_options(json_t *properties, const snug_option *table)
{
    for (const snug_option *option = table; option->name; option++)
        properties = with(properties, option->name, option_schema(option));
    return properties;
}

/* An object with no keys but these properties and the table's. */
static json_t *object_schema(json_t *properties, const snug_option *table, bool with_required)
{
    json_t *required = json_array();
    for (const snug_option *option = table; with_required && option->name; option++)
        if (option->flags & SNUG_OPTION_REQUIRED)
            required = appended(required, json_string(option->name));
    return json_pack("{s[ss]sosbso}", "type", "object", "null", "properties", with_options(properties, table),
                     "additionalProperties", false, "required", required);
}

static json_t *list_schema(json_t *item)
{
    return json_pack("{s[ss]so}", "type", "array", "null", "items", item);
}

static const snug_option *keys_of(const snug_subject *subject, const char *name)
{
    static const snug_option none[] = {{0}};
    for (const snug_section *section = subject->sections; section->name; section++)
        if (strcmp(section->name, name) == 0)
            return section->options;
    return none;
}

static json_t *section(const snug_subject *subject, const char *name, json_t *properties)
{
    return object_schema(properties, keys_of(subject, name), true);
}

/* A name, or an object whose `use` says which of `choices` holds for it. */
static json_t *slot_schema(json_t *choices)
{
    json_t *names = choices ? json_array() : NULL, *cases = json_array(), *options;
    const char *name;
    json_object_foreach (choices, name, options) {
        const char *summary = json_string_value(json_object_get(options, "description"));
        names = appended(names, described(json_pack("{ss}", "const", name), summary));
        cases = appended(cases, json_pack("{s{sss{s{ss}}s[s]}sO}", "if", "type", "object", "properties", "use", "const",
                                          name, "required", "use", "then", options));
    }
    json_decref(choices);
    names = appended(names, json_pack("{ss}", "type", "null"));
    json_t *schema = json_pack("{s{ss}s{s{s{sO}}}s{so}}", "if", "type", "object", "then", "properties", "use", "anyOf",
                               names, "else", "anyOf", names);
    return json_pack("{so}", "allOf", appended(cases, schema));
}

static json_t *entry_schema(const snug_subject *subject, const snug_entry *entry)
{
    json_t *own = json_pack("{sb}", "use", true);
    if (snug_is_one_of(entry->kind, "parallel"))
        own = with(own, "size", option_schema(&rank_count));
    if (snug_is_one_of(entry->kind, "comm"))
        own = with(own, timeout.name, option_schema(&timeout));
    if (snug_is_one_of(entry->kind, "loss"))
        own = with_options(own, keys_of(subject, "loss"));
    if (snug_is_one_of(entry->kind, "optimizer")) {
        json_t *group = object_schema(with_options(json_object(), entry->options), keys_of(subject, "group"), true);
        own = with(with_options(own, keys_of(subject, "optimizer")), "groups", list_schema(group));
        own = with(own, "schedule", reference("schedule"));
    }
    /* A swap merges into a slot, and so need not repeat what that requires. */
    return described(object_schema(own, entry->options, !snug_is_one_of(entry->kind, SWAPPABLE_KINDS)), entry->summary);
}

/* The schema of each entry of a kind, by name. Of two with one name, the first counts. */
static json_t *entries_of(const snug_subject *subject, const char *kind)
{
    json_t *found = json_object();
    for (const snug_listed *listed = subject->entries; listed->path; listed++) {
        const snug_entry *entry = listed->entry;
        if (entry && snug_is_one_of(entry->kind, kind) && !json_object_get(found, entry->name))
            found = with(found, entry->name, entry_schema(subject, entry));
    }
    return found;
}

/* With no `use`, a slot's options are those of its usual plugin. */
static json_t *slot_with_usual(const snug_subject *subject, const char *kind, const char *usual)
{
    json_t *entries = entries_of(subject, kind), *options = usual ? json_object_get(entries, usual) : NULL;
    json_t *schema = !options ? reference(kind)
                              : json_pack("{s[o{s{sss{s[s]}}sO}]}", "allOf", reference(kind), "if", "type", "object",
                                          "not", "required", "use", "then", options);
    json_decref(entries);
    return schema;
}

static json_t *parallel_schema(const snug_subject *subject)
{
    static const char *const ways[] = {"data", "pipeline", "tensor"};
    json_t *properties = json_object();
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        properties = with(properties, ways[i],
                          json_pack("{s[o{sss[o]}]}", "anyOf", option_schema(&rank_count), "type", "object", "allOf",
                                    slot_with_usual(subject, "parallel", ways[i])));
    return object_schema(properties, &(snug_option){0}, false);
}

/* Other data takes the options that it lacks from data.train, so none is required. */
static json_t *other_data_schema(const snug_subject *subject)
{
    json_t *entries = entries_of(subject, "data"), *options;
    const char *name;
    json_object_foreach (entries, name, options)
        json_object_del(options, "required");
    return slot_schema(entries);
}

static json_t *manifest_schema(const snug_subject *subject)
{
    static const struct {
        const char *kind, *usual;
    } slots[] = {{"model", NULL},        {"data", NULL},     {"loss", "cross_entropy"}, {"optimizer", "adamw"},
                 {"precision", "fp32"},  {"scaler", NULL},   {"checkpoint", "auto"},    {"device", "cpu"},
                 {"comm", NULL},         {"parallel", NULL}, {"adapter", NULL},         {"generator", "sampling"},
                 {"trainer", "standard"}};
    json_t *top = json_pack("{s{ss}}", "$schema", "type", "string"), *swap = json_object();
    json_t *definitions = with(json_object(), "schedule", slot_schema(entries_of(subject, "schedule")));
    for (size_t i = 0; i < sizeof slots / sizeof *slots; i++) {
        const char *kind = slots[i].kind;
        definitions = with(definitions, kind, slot_schema(entries_of(subject, kind)));
        top = with(top, kind, slot_with_usual(subject, kind, slots[i].usual));
        swap = snug_is_one_of(kind, SWAPPABLE_KINDS) ? with(swap, kind, reference(kind)) : swap;
    }
    top = with(top, "quantize", slot_schema(entries_of(subject, "quantizer")));
    definitions = with(definitions, "other_data", other_data_schema(subject));
    json_t *budget =
        json_pack("{s[sss]ss}", "type", "number", "string", "null", "description",
                  "bytes, a size such as \"512MiB\", or a share of the unconstrained peak such as \"40%\"");
    json_t *micro_batch = json_pack("{s[{ss}{s[ss]si}]ss}", "anyOf", "const", "auto", "type", "integer", "null",
                                    "minimum", 1, "description", "samples held at once");
    definitions = with(definitions, "memory", section(subject, "memory", json_pack("{so}", "budget", budget)));
    swap = with(swap, "memory", reference("memory"));
    for (const snug_option *key = keys_of(subject, ""); key->name; key++)
        swap = snug_is_one_of(key->name, "plugins|freeze") ? with(swap, key->name, option_schema(key)) : swap;
    top = with(top, "data",
               section(subject, "data",
                       json_pack("{sososo}", "train", reference("data"), "eval", reference("other_data"), "predict",
                                 reference("other_data"))));
    top = with(top, "train", section(subject, "train", json_pack("{so}", "micro_batch", micro_batch)));
    top = with(top, "memory", reference("memory"));
    top = with(top, "output", section(subject, "output", json_object()));
    top = with(top, "parallel", parallel_schema(subject));
    top = with(top, "swaps", list_schema(section(subject, "swaps", swap)));
    json_t *schema = with(section(subject, "", top), "$schema", json_string("http://json-schema.org/draft-07/schema#"));
    return with(with(schema, "title", json_string("Snug manifest")), "definitions", definitions);
}

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    const size_t format = JSON_INDENT(1) | JSON_REAL_PRECISION(15);
    json_t *schema = manifest_schema(subject);
    const size_t length = json_dumpb(schema, NULL, 0, format);
    char *text = length ? host->allocate(host, (int64_t)length + 1) : NULL;
    const bool written = text && json_dumpb(schema, text, length, format) == length;
    json_decref(schema);
    if (!written)
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory while handling JSON");
    subject->send(subject, "schema", SNUG_ATTRS(SNUG_STRING("text", text)));
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "schema",
                                 .summary = "the manifest's JSON Schema, for editors",
                                 .table = &table};

SNUG_PLUGIN(&entry)
