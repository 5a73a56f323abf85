/* First values of the state: a pure function of the seed, the state's name and the element. */
#ifndef COMMON_INITIALIZER_H
#define COMMON_INITIALIZER_H

#include <snug/model.h>

typedef enum distribution { DISTRIBUTION_CONSTANT, DISTRIBUTION_UNIFORM, DISTRIBUTION_NORMAL } distribution;

typedef struct initializer {
    distribution kind;
    double scale;          /* the constant, the bound or the standard deviation */
    int64_t leading_zeros; /* elements at the start that are zero instead, as a padding token's row is */
} initializer;

#define CONSTANT(value) ((initializer){DISTRIBUTION_CONSTANT, (value), 0})
#define UNIFORM(bound) ((initializer){DISTRIBUTION_UNIFORM, (bound), 0})
#define NORMAL(deviation) ((initializer){DISTRIBUTION_NORMAL, (deviation), 0})

/* Finds an initializer by the name of its state. All zeros is an empty table. */
typedef struct initializer_table {
    struct initializer_slot *slots;
    int64_t capacity, count;
} initializer_table;

snug_status initializer_record(snug_host *host, initializer_table *table, const char *name, initializer rule);
snug_status initializer_fill(snug_host *host, const initializer_table *table, const snug_state_chunk *chunk);

#endif
