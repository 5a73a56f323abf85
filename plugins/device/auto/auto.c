#include "device/shared/cuda_options.h"

#include <snug/device.h>

static const snug_option options[] = {
    CUDA_OPTIONS,
    SNUG_OPTION("threads", INT, NULL, .min = 1, .max = 1024, .help = "for the CPU"),
    {0},
};
static const char *const candidates[] = {"cuda", SNUG_HOST_DEVICE, NULL};
static const snug_device table = {.size = sizeof table, .candidates = candidates};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "device",
                                 .name = "auto",
                                 .summary = "a GPU if there is one, and else the CPU",
                                 .options = options,
                                 .table = &table};

SNUG_PLUGIN(&entry)
