#include <snug/precision.h>

static const snug_precision precision = {.size = sizeof(snug_precision)};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "precision",
                                 .name = "fp32",
                                 .summary = "Every value keeps the type that the model gave it",
                                 .table = &precision};

SNUG_PLUGIN(&entry)
