#include "manifest/options.h"

snug_option *options_copy_table(pool *pool, const snug_option *table)
{
    int32_t count = 0;
    const size_t stride = table ? table->size : 0;
    while (stride && ((const snug_option *)((const char *)table + count * stride))->size)
        count++;
    snug_option *copy = POOL_ARRAY(pool, snug_option, count + 1);
    for (int32_t i = 0; copy && i < count; i++)
        copy_sized(&copy[i], sizeof *copy, (const char *)table + i * stride);
    return copy;
}

static snug_status wrong_type(context *context, int32_t type, const json_t *json)
{
    const short_text shown = json_show(json);
    const char *found = json_is_object(json) ? "an object" : json_is_array(json) ? "a list" : shown.text;
    return FAIL(context, SNUG_BAD_INPUT, "expected %s, found %s", snug_attr_type_name(type),
                found[0] ? found : "long text");
}

typedef struct reader {
    const manifest *manifest; /* NULL for defaults */
    pool *pool;
    const snug_option *option;
    const char *place;
} reader;

static snug_status read_scalar(const reader *reader, int32_t type, const json_t *json, snug_attr *out)
{
    const double number = json_number_value(json);
    out->type = type;
    if (type == SNUG_ATTR_BOOL && json_is_boolean(json)) {
        out->integer = json_is_true(json);
    } else if (type == SNUG_ATTR_INT && json_is_integer(json)) {
        out->integer = json_integer_value(json);
    } else if (type == SNUG_ATTR_INT && json_is_real(json) && number == floor(number) && fabs(number) < 0x1p63) {
        out->integer = (int64_t)number;
    } else if (type == SNUG_ATTR_FLOAT && json_is_number(json)) {
        out->real = number;
    } else if (type == SNUG_ATTR_STRING && json_is_string(json)) {
        const char *text = json_string_value(json);
        const bool is_path = reader->manifest && (reader->option->flags & SNUG_OPTION_PATH);
        REFUSE_IF(is_path && !text[0], reader->pool->context, "expected a path, found an empty string");
        NEED(out->data = is_path ? manifest_resolve_path(reader->manifest, reader->pool, reader->place, text)
                                 : pool_string(reader->pool, text));
    } else {
        return wrong_type(reader->pool->context, type, json);
    }
    return SNUG_OK;
}

static snug_status read_list(const reader *reader, const json_t *json, snug_attr *out)
{
    const int32_t type = reader->option->type;
    /* A lone item stands for a list of one. */
    const size_t count = json_is_array(json) ? json_array_size(json) : 1;
    void *items = POOL_ARRAY(reader->pool, int64_t, (int64_t)count);
    NEED(items);
    for (size_t i = 0; i < count; i++) {
        snug_attr item = {0};
        TRY(read_scalar(reader, type - SNUG_ATTR_INTS + SNUG_ATTR_INT,
                        json_is_array(json) ? json_array_get(json, i) : json, &item));
        if (type == SNUG_ATTR_INTS)
            ((int64_t *)items)[i] = item.integer;
        else if (type == SNUG_ATTR_FLOATS)
            ((double *)items)[i] = item.real;
        else
            ((const char **)items)[i] = item.data;
    }
    *out = (snug_attr){out->name, type, (int32_t)count, 0, 0, items};
    return SNUG_OK;
}

static snug_status check_number(context *context, const snug_option *option, double number)
{
    if (!(option->min < option->max) || (number >= option->min && number <= option->max))
        return SNUG_OK;
    REFUSE_IF(isinf(option->max), context, "must be at least %.15g, not %.15g", option->min, number);
    return FAIL(context, SNUG_BAD_INPUT, "must be from %.15g to %.15g, not %.15g", option->min, option->max, number);
}

static snug_status check_choice(context *context, const snug_option *option, const char *text)
{
    if (!option->choices || snug_is_one_of(text, option->choices))
        return SNUG_OK;
    suggestion meant = {.given = text};
    suggestion_consider_all(&meant, option->choices);
    return FAIL(context, SNUG_BAD_INPUT, "unknown value \"%s\"; %s", text, suggestion_text(&meant));
}

snug_status option_check(context *context, const snug_option *option, const snug_attr *value)
{
    if (value->type == SNUG_ATTR_INT || value->type == SNUG_ATTR_FLOAT)
        return check_number(context, option, value->type == SNUG_ATTR_INT ? (double)value->integer : value->real);
    if (value->type == SNUG_ATTR_STRING)
        return check_choice(context, option, value->data);
    const snug_dtype dtype = value->type == SNUG_ATTR_INTS ? SNUG_I64 : SNUG_F64;
    for (int32_t i = 0; i < value->count && value->type >= SNUG_ATTR_INTS && value->type <= SNUG_ATTR_STRINGS; i++)
        TRY(value->type == SNUG_ATTR_STRINGS ? check_choice(context, option, ((const char *const *)value->data)[i])
                                             : check_number(context, option, snug_load_real(value->data, dtype, i)));
    return SNUG_OK;
}

static snug_status read_plain(const reader *reader, const json_t *json, snug_attr *out)
{
    const bool is_word = reader->option->type == SNUG_ATTR_FLOATS && reader->option->choices && json_is_string(json);
    const int32_t type = is_word ? SNUG_ATTR_STRING : reader->option->type;
    TRY(type >= SNUG_ATTR_INTS && type <= SNUG_ATTR_STRINGS ? read_list(reader, json, out)
                                                            : read_scalar(reader, type, json, out));
    return option_check(reader->pool->context, reader->option, out);
}

static snug_status read_value(const reader *outer, const json_t *json, snug_attr *out)
{
    context *context = outer->pool->context;
    out->name = outer->option->name;
    if (!(outer->option->flags & SNUG_OPTION_MAP))
        return read_plain(outer, json, out);
    if (!json_is_object(json))
        return wrong_type(context, SNUG_ATTR_MAP, json);
    snug_attr *items = POOL_ARRAY(outer->pool, snug_attr, (int64_t)json_object_size(json));
    NEED(items);
    *out = (snug_attr){out->name, SNUG_ATTR_MAP, 0, 0, 0, items};
    const char *key;
    json_t *item;
    json_object_foreach ((json_t *)json, key, item) {
        if (json_is_null(item))
            continue;
        const short_text place = format_short("%s.%s", outer->place, key);
        const reader inner = {outer->manifest, outer->pool, outer->option, place.text};
        NEED(items[out->count].name = pool_string(outer->pool, key));
        TRY(annotate(context, read_plain(&inner, item, &items[out->count++]), "\"%s\"", key));
    }
    return SNUG_OK;
}

snug_status option_default(pool *pool, const snug_option *option, snug_attr *out)
{
    *out = (snug_attr){0};
    if (!option->fallback)
        return SNUG_OK;
    json_auto_t *json = json_loads(option->fallback, JSON_DECODE_ANY, NULL);
    const snug_status status = json ? read_value(&(reader){NULL, pool, option, ""}, json, out)
                                    : FAIL(pool->context, SNUG_BAD_INPUT, "%s is not JSON", option->fallback);
    return annotate(pool->context, status, "the default of \"%s\"", option->name);
}

snug_status options_check_name(context *context, const snug_option *table, const char *others, const char *name)
{
    for (const snug_option *option = table; option->name; option++)
        if (strcmp(option->name, name) == 0)
            return SNUG_OK;
    if (snug_is_one_of(name, others) || snug_is_one_of(ANY_KEYS, others))
        return SNUG_OK;
    suggestion meant = {.given = name};
    for (const snug_option *option = table; option->name; option++)
        suggestion_consider(&meant, option->name);
    suggestion_consider_all(&meant, others);
    return FAIL(context, SNUG_BAD_INPUT, "%s", suggestion_text(&meant));
}

snug_status options_read(const manifest *manifest, pool *pool, const char *place, const json_t *object,
                         const snug_option *table, const char *others, snug_attrs *out)
{
    if (object && !json_is_object(object))
        return manifest_annotate(manifest, wrong_type(pool->context, SNUG_ATTR_MAP, object), place);
    const char *key;
    json_t *json;
    json_object_foreach ((json_t *)object, key, json)
        REFUSE_KEY_IF(options_check_name(pool->context, table, others, key), manifest, place_of(place, key).text,
                      "unknown key; %s", pool->context->fault.message);

    LIST(snug_attr) values = {0};
    for (const snug_option *option = table; option->name; option++) {
        const short_text inner = place_of(place, option->name);
        const reader reader = {manifest, pool, option, inner.text};
        snug_attr value = {0};
        json = member_of(object, option->name);
        REFUSE_KEY_IF(!json && option->flags & SNUG_OPTION_REQUIRED, manifest, inner.text, "is missing (%s)",
                      option->help ? option->help : "required");
        TRY(json ? manifest_annotate(manifest, read_value(&reader, json, &value), inner.text)
                 : option_default(pool, option, &value));
        TRY(value.type ? LIST_PUSH(pool, values, value) : SNUG_OK);
    }
    *out = (snug_attrs){values.items, values.count};
    return SNUG_OK;
}
