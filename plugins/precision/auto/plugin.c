#include "precision/shared/autocast.h"

/* Native bfloat16 multiplies as fast as integers do, and moves half the bytes. float16 lacks its range. */
static const char *const candidates[] = {"bf16", "int16", NULL};
static const snug_precision precision = {.size = sizeof precision, .candidates = candidates};

static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "precision",
                                 .name = "auto",
                                 .summary = "The fastest on this device that is at least as exact as bfloat16",
                                 .options = autocast_options,
                                 .table = &precision};

SNUG_PLUGIN(&entry)
