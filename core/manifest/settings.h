/* The manifest's keys that belong to the core rather than to a plugin. */
#pragma once

#include "manifest/options.h"

#include <snug/report.h>

#define SWAPPABLE_KEYS "checkpoint|memory|scaler|precision|optimizer|freeze|plugins"

typedef struct settings {
    const snug_attr *plugins, *kernels, *rewrites, *freeze;
    const char *weights;

    double holdout;
    int64_t eval_samples;

    /* For the numbers, 0 means that the manifest gives none. */
    int64_t batch, micro_batch, steps, epochs, seed;
    bool fresh_data, shuffle, freeze_batch_norm, keep_best, profile;
    double clip_norm;

    int64_t budget_bytes;
    double budget_share;
    const char *offload_dir;
    bool early_update;
    snug_attrs train, output; /* whole, for the trainer */
} settings;

/* The core's own keys in slots whose other keys belong to a plugin, and the tables of all sections. */
extern const snug_option loss_keys[], optimizer_keys[], group_keys[];
extern const snug_section settings_sections[];

snug_status settings_read(const manifest *manifest, pool *pool, settings *out);
/* INT64_MAX if there is none. */
int64_t budget_in_bytes(const settings *settings, int64_t unconstrained_bytes);
/* Of an entry of `swaps` that settings_read has passed. */
int64_t swap_step(const json_t *swap);
