/* Memory from the host, with a count of it for `held_bytes`. What is not freed goes when the instance ends. */
#ifndef DATA_MEMORY_H
#define DATA_MEMORY_H

#include <snug/plugin.h>

typedef struct ledger {
    snug_host *host;
    int64_t held, peak;
} ledger;

/* Makes `host->self` a zeroed struct of that size, whose first member is a ledger. */
void *ledger_create_self(snug_host *host, int64_t bytes);
void *ledger_allocate(ledger *memory, int64_t bytes);
void ledger_release(ledger *memory, void *block, int64_t bytes);
char *ledger_format(ledger *memory, const char *format, ...) SNUG_PRINTF(2);

/* A growing array. All zeros is an empty one. */
typedef struct buffer {
    void *data;
    int64_t bytes, capacity;
} buffer;

snug_status buffer_reserve(ledger *memory, buffer *array, int64_t capacity);
snug_status buffer_append(ledger *memory, buffer *array, const void *data, int64_t bytes);
void buffer_free(ledger *memory, buffer *array);

#define BUFFER_COUNT(array, type) ((array).bytes / (int64_t)sizeof(type))

#endif
