#include "plugin/operators.h"

static snug_status add_operator(pool *pool, name_map *operators, const entry *entry, const snug_operator *offered)
{
    definition *added = POOL_NEW(pool, definition);
    NEED(added);
    snug_operator *op = &added->op;
    copy_sized(op, sizeof *op, offered);
    REFUSE_IF(!op->name || !op->infer || op->min_inputs < 0 ||
                  (op->max_inputs != SNUG_ANY_INPUTS && op->max_inputs < op->min_inputs),
              pool->context, "%s: the operator \"%s\" lacks a name, a shape rule or a range of inputs",
              entry->library->path, op->name ? op->name : "");
    added->domain = entry->offered.name;
    added->library = entry->library;
    NEED(added->label =
             strcmp(added->domain, "standard") == 0 ? op->name : pool_format(pool, "%s::%s", added->domain, op->name));
    added->other_version = map_get(operators, added->label);
    for (const definition *other = added->other_version; other; other = other->other_version)
        if (other->op.version == op->version)
            return other->library == entry->library
                       ? SNUG_OK
                       : FAIL(pool->context, SNUG_BAD_INPUT,
                              "the operator %s, version %d, is defined both in %s and in %s; remove one", added->label,
                              op->version, other->library->path, entry->library->path);

    NEED(op->attributes = options_copy_table(pool, op->attributes));
    while (op->attributes[added->attribute_count].name)
        added->attribute_count++;
    NEED(added->defaults = POOL_ARRAY(pool, snug_attr, added->attribute_count));
    for (int32_t i = 0; i < added->attribute_count; i++)
        TRY(annotate(pool->context, option_default(pool, &op->attributes[i], &added->defaults[i]), "%s: operator %s",
                     entry->library->path, added->label));
    return map_put(pool, operators, added->label, added);
}

snug_status operators_add(pool *pool, name_map *operators, const library *library)
{
    FOR_EACH (entry, library->entries) {
        if (strcmp(entry->offered.kind, "operator") != 0)
            continue;
        for (const snug_operator *const *table = ((const snug_operators *)entry->offered.table)->tables; *table;
             table++)
            for (const snug_operator *op = *table; op->size; op = (const snug_operator *)((const char *)op + op->size))
                TRY(add_operator(pool, operators, entry, op));
    }
    return SNUG_OK;
}

const definition *operators_find(const name_map *operators, const char *op)
{
    if (strncmp(op, "standard::", strlen("standard::")) == 0)
        op += strlen("standard::");
    const char *at = strrchr(op, '@');
    const long newest = at ? strtol(at + 1, NULL, 10) : INT32_MAX;
    const definition *found = NULL,
                     *known = map_get(operators, at ? format_short("%.*s", (int)(at - op), op).text : op);
    for (; known; known = known->other_version)
        if (known->op.version <= newest && (!found || known->op.version > found->op.version))
            found = known;
    return found;
}

static snug_status copy_attr(pool *pool, const snug_option *option, const snug_attr *given, snug_attr *out)
{
    *out = *given;
    out->name = option->name;
    out->type = option->type;
    if (option->type == SNUG_ATTR_FLOAT && given->type == SNUG_ATTR_INT)
        out->real = (double)given->integer;
    else if (option->type == SNUG_ATTR_BOOL && given->type == SNUG_ATTR_INT)
        out->integer = given->integer != 0;
    else if (option->type != given->type || option->type == SNUG_ATTR_MAP || given->count < 0 ||
             (!given->data && (given->count > 0 || given->type == SNUG_ATTR_STRING)))
        return FAIL(pool->context, SNUG_BAD_INPUT, "expected %s", snug_attr_type_name(option->type));

    if (out->type == SNUG_ATTR_STRING) {
        NEED(out->data = pool_string(pool, given->data));
    } else if (out->type == SNUG_ATTR_STRINGS) {
        const char **strings = POOL_ARRAY(pool, const char *, given->count);
        NEED(out->data = strings);
        for (int32_t i = 0; i < given->count; i++) {
            const char *item = ((const char *const *)given->data)[i];
            REFUSE_IF(!item, pool->context, "string %d is NULL", i);
            NEED(strings[i] = pool_string(pool, item));
        }
    } else if (out->type == SNUG_ATTR_INTS || out->type == SNUG_ATTR_FLOATS) {
        NEED(out->data = pool_copy(pool, given->data, given->count * (int64_t)sizeof(int64_t)));
    }
    return option_check(pool->context, option, out);
}

snug_status definition_read_attrs(pool *pool, const definition *definition, snug_attrs given, snug_attrs *out)
{
    const snug_option *table = definition->op.attributes;
    for (int32_t i = 0; i < given.count; i++) {
        REFUSE_IF(!given.items || !given.items[i].name, pool->context, "attribute %d has no name", i);
        REFUSE_IF(options_check_name(pool->context, table, NULL, given.items[i].name), pool->context,
                  "unknown attribute \"%s\"; %s", given.items[i].name, pool->context->fault.message);
    }
    *out = SNUG_NO_ATTRS;
    if (definition->attribute_count == 0)
        return SNUG_OK;
    snug_attr *items = POOL_ARRAY(pool, snug_attr, definition->attribute_count);
    NEED(out->items = items);
    for (int32_t i = 0; i < definition->attribute_count; i++) {
        const snug_attr *attr = snug_attr_get(given, table[i].name);
        if (attr->type)
            TRY(annotate(pool->context, copy_attr(pool, &table[i], attr, &items[out->count++]), "attribute \"%s\"",
                         table[i].name));
        else if (table[i].flags & SNUG_OPTION_REQUIRED)
            return FAIL(pool->context, SNUG_BAD_INPUT, "the attribute \"%s\" is missing", table[i].name);
        else if (definition->defaults[i].type)
            items[out->count++] = definition->defaults[i];
    }
    return SNUG_OK;
}
