/* A configuration: one version of the manifest and the policy plugins that it chooses. A swap makes a new one. */
#pragma once

#include "plugin/instance.h"

#include <snug/loss.h>

enum { MAX_GROUPS = 64 };

typedef struct group {
    const snug_attr *patterns; /* NULL for the last group, which takes the remaining weights */
    instance *optimizer;
    bool has_own_rate;
    double rate;
} group;

typedef struct config {
    pool pool;
    manifest manifest;
    settings settings;
    loader *loader;
    library_list listed;

    instance_set instances;
    name_map operators;
    const struct snug_operators *standard;
    instance_list rewrites, kernels;
    instance_list host_kernels; /* the CPU's, on another device; the last of `kernels` then runs them */
    instance *reference, *loss, *precision, *scaler, *checkpoint;
    instance *placer, *schedule;           /* the strategy that places; the second may be NULL */
    const char *loss_output, *loss_target; /* the output may be NULL */
    bool plans_count;                      /* in the budget, as the device's memory is the host's */
    LIST(group) groups;
    int64_t reference_batch; /* the rate grows in proportion to the batch from here; 0 if it does not */
} config;

/* Copies the manifest, reads the core's keys and opens the listed plugins. Destroy the result even after a failure. */
snug_status config_open(loader *loader, const manifest *manifest, config **out_config);
/* Creates the policy plugins for a device. */
snug_status config_create_policies(config *config, instance *device);
void config_destroy(config **config);

/* Creates a plugin with its default options. */
snug_status config_create_named(config *config, instance_set *set, const char *kind, const char *name, instance **out);
/* Creates the plugin that a slot of the manifest names, in `set`. `others` are the keys that the core reads. */
snug_status config_create_slot(config *config, instance_set *set, const char *place, const char *kind,
                               const char *fallback, const char *others, instance **out);
#define config_create(config, set, kind, fallback, out) \
    config_create_slot(config, set, kind, kind, fallback, "use", out)
