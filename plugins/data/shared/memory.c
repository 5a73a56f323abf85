#include "data/shared/memory.h"

#include "data/shared/check.h"

#include <stdarg.h>
#include <stdio.h>

void *ledger_create_self(snug_host *host, int64_t bytes)
{
    ledger *memory = host->self = host->allocate(host, bytes);
    if (memory)
        *memory = (ledger){host, bytes, bytes};
    return memory;
}

void *ledger_allocate(ledger *memory, int64_t bytes)
{
    memory->held += bytes;
    memory->peak = snug_max(memory->peak, memory->held);
    return memory->host->allocate(memory->host, bytes);
}

void ledger_release(ledger *memory, void *block, int64_t bytes)
{
    if (!block)
        return;
    memory->held -= bytes;
    memory->host->release(memory->host, block);
}

char *ledger_format(ledger *memory, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int bytes = vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = ledger_allocate(memory, bytes);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)bytes, format, arguments);
    va_end(arguments);
    return text;
}

snug_status buffer_reserve(ledger *memory, buffer *array, int64_t capacity)
{
    if (array->data && capacity <= array->capacity)
        return SNUG_OK;
    capacity = snug_max(snug_max(capacity, 64), array->capacity + array->capacity / 2);
    void *data = ledger_allocate(memory, capacity);
    if (!data)
        return SNUG_OUT_OF_MEMORY;
    if (array->data)
        memcpy(data, array->data, (size_t)array->bytes);
    ledger_release(memory, array->data, array->capacity);
    *array = (buffer){data, array->bytes, capacity};
    return SNUG_OK;
}

snug_status buffer_append(ledger *memory, buffer *array, const void *data, int64_t bytes)
{
    TRY(buffer_reserve(memory, array, array->bytes + bytes));
    memcpy((char *)array->data + array->bytes, data, (size_t)bytes);
    array->bytes += bytes;
    return SNUG_OK;
}

void buffer_free(ledger *memory, buffer *array)
{
    ledger_release(memory, array->data, array->capacity);
    *array = (buffer){0};
}
