/* The record of the training data, which is saved with the weights so that later data means the same to them. */
#pragma once

#include "manifest/manifest.h"

typedef enum record_part {
    RECORD_PREPARATION, /* as the data plugin words it, or "" */
    RECORD_OPTIONS,     /* JSON: the plugin's name, and its options that are neither paths nor for one file */
    RECORD_SIZES,       /* that the model took from the data */
    RECORD_HOLDOUT,     /* as the holdout plugin words it */
    RECORD_PARTS
} record_part;

/* A part that is not known is NULL. */
typedef struct data_record {
    const char *parts[RECORD_PARTS];
} data_record;

extern const char *const record_keys[RECORD_PARTS]; /* in a file's metadata */

/* Gives the data at `place` the options that it lacks: all of data.train's if it names no plugin, and else the
 * record's. If the record `binds`, data.train must agree with it. */
snug_status record_apply_options(const data_record *record, const manifest *manifest, const char *place, bool binds);
