#include "data/shared/names.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

static int64_t start_of(const name_table *table, int32_t number)
{
    return number ? ((const int64_t *)table->ends.data)[number - 1] : 0;
}

const char *names_text(const name_table *table, int32_t number)
{
    return (const char *)table->text.data + start_of(table, number);
}

int64_t names_length(const name_table *table, int32_t number)
{
    return start_of(table, number + 1) - start_of(table, number) - 1;
}

static int32_t *find_slot(const name_table *table, const char *name, int64_t length)
{
    for (uint64_t place = hash_bytes(0, name, length);; place++) {
        int32_t *slot = &table->slots[place & (uint64_t)(table->slot_count - 1)];
        if (!*slot || (names_length(table, *slot - 1) == length &&
                       memcmp(names_text(table, *slot - 1), name, (size_t)length) == 0))
            return slot;
    }
}

int32_t names_find(const name_table *table, const char *name, int64_t length)
{
    return table->count ? *find_slot(table, name, length) - 1 : -1;
}

static snug_status grow(ledger *memory, name_table *table)
{
    const int64_t slot_count = snug_max(16, 2 * table->slot_count);
    int32_t *slots = ledger_allocate(memory, slot_count * (int64_t)sizeof *slots);
    if (!slots)
        return SNUG_OUT_OF_MEMORY;
    ledger_release(memory, table->slots, table->slot_count * (int64_t)sizeof *slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (int32_t i = 0; i < table->count; i++)
        *find_slot(table, names_text(table, i), names_length(table, i)) = i + 1;
    return SNUG_OK;
}

snug_status names_add(ledger *memory, name_table *table, const char *name, int64_t length, int32_t *out_number)
{
    if (table->count >= table->slot_count / 2)
        TRY(grow(memory, table));
    int32_t *slot = find_slot(table, name, length);
    if (!*slot) {
        TRY(buffer_append(memory, &table->text, name, length));
        TRY(buffer_append(memory, &table->text, "", 1));
        TRY(buffer_append(memory, &table->ends, &table->text.bytes, sizeof table->text.bytes));
        *slot = ++table->count;
    }
    *out_number = *slot - 1;
    return SNUG_OK;
}

void names_free(ledger *memory, name_table *table)
{
    buffer_free(memory, &table->text);
    buffer_free(memory, &table->ends);
    ledger_release(memory, table->slots, table->slot_count * (int64_t)sizeof *table->slots);
    *table = (name_table){0};
}
