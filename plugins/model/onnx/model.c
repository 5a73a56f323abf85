#include "model.h"

#include <stdarg.h>
#include <stdio.h>

snug_status model_fail(onnx_model *model, const char *format, ...)
{
    if (model->status)
        return model->status;
    char text[1500];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return model->status = model->host->fail(model->host, SNUG_BAD_INPUT, "%s: %s", model->path, text);
}

static void *checked(onnx_model *model, void *memory)
{
    if (!memory)
        model->status = SNUG_OUT_OF_MEMORY;
    return memory;
}

void *model_allocate(onnx_model *model, int64_t bytes)
{
    return model->status ? NULL : checked(model, arena_allocate(&model->memory, bytes));
}

void *model_grow(onnx_model *model, void *items, int32_t count, int64_t item_bytes)
{
    if (count >= ONNX_MAX_LIST)
        model_fail(model, "a list has more than the limit of %d items", ONNX_MAX_LIST);
    return model->status ? NULL : checked(model, arena_grow(&model->memory, items, count, item_bytes));
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001B3U;
    return hash;
}

static symbol **find_slot(symbol **table, int64_t size, int32_t scope, const char *text)
{
    uint64_t hash = hash_bytes(HASH_START + (uint64_t)scope * 0x9E3779B97F4A7C15U, text, strlen(text));
    for (hash ^= hash >> 32;; hash++) {
        symbol **slot = &table[hash & (uint64_t)(size - 1)];
        if (!*slot || ((*slot)->scope == scope && strcmp((*slot)->text, text) == 0))
            return slot;
    }
}

symbol *model_lookup(const onnx_model *model, int32_t scope, const char *text)
{
    return model->table ? *find_slot(model->table, model->table_size, scope, text) : NULL;
}

static void enlarge_table(onnx_model *model)
{
    const int64_t size = model->table_size ? 4 * model->table_size : 256;
    symbol **table = model_allocate(model, size * (int64_t)sizeof *table);
    if (!table)
        return;
    for (int64_t i = 0; i < model->table_size; i++)
        if (model->table[i])
            *find_slot(table, size, model->table[i]->scope, model->table[i]->text) = model->table[i];
    model->table = table;
    model->table_size = size;
}

symbol *model_intern(onnx_model *model, int32_t scope, const char *text)
{
    if (2 * model->symbol_count >= model->table_size)
        enlarge_table(model);
    if (model->status)
        return NULL;
    symbol **slot = find_slot(model->table, model->table_size, scope, text);
    if (*slot)
        return *slot;
    const size_t bytes = strlen(text) + 1;
    symbol *fresh = model_allocate(model, (int64_t)(sizeof *fresh + bytes));
    if (!fresh)
        return NULL;
    fresh->text = memcpy(fresh + 1, text, bytes);
    fresh->scope = scope;
    model->symbol_count++;
    return *slot = fresh;
}

int64_t opset_version(const onnx_opsets *opsets, const char *domain)
{
    for (int32_t i = 0; i < opsets->count; i++)
        if (strcmp(opsets->at[i].domain, domain) == 0)
            return opsets->at[i].version;
    return 0;
}

const onnx_attribute *find_attribute(const onnx_attributes *attributes, const char *name)
{
    for (int32_t i = 0; i < attributes->count; i++)
        if (strcmp(attributes->at[i].name, name) == 0)
            return &attributes->at[i];
    return NULL;
}

short_text format_text(const char *format, ...)
{
    short_text out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

short_text function_key(const char *domain, const char *name, const char *overload)
{
    return format_text("%s::%s:%s", domain, name, overload);
}
