#include <snug/scaler.h>

static const snug_scaler scaler = {.size = sizeof(snug_scaler)};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "scaler",
                                 .name = "none",
                                 .summary = "No loss scaling: a gradient that is not finite fails the step",
                                 .table = &scaler};

SNUG_PLUGIN(&entry)
