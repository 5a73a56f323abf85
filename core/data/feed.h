/* The data loader: opens the manifest's data plugins, and binds their fields to the model. */
#pragma once

#include "data/staging.h"

typedef enum feed_kind { FEED_TRAIN, FEED_EVAL, FEED_PREDICT, FEED_COUNT } feed_kind;

typedef struct data_loader {
    instance_set *instances;
    model *model;
    config *config; /* the one in force */
    feed feeds[FEED_COUNT];
    instance *tokenizer; /* once one is needed */
    int64_t held_bytes;  /* by the plugins */
    staging staging;
    const char *saved_preparation; /* from the weights file; NULL if Snug did not write that */
} data_loader;

bool feed_is_named(const data_loader *loader, feed_kind kind);
snug_status feed_open(data_loader *loader, feed_kind kind, feed **out_feed);
/* The data that has a tokenizer, or else the plugin "text" on the model's own. */
snug_status feed_tokenizer(data_loader *loader, instance **out_data);
snug_status feed_encode(data_loader *loader, const char *text, snug_tokens *out_tokens);
snug_status feed_decode(data_loader *loader, int64_t id, const char **out_text);

/* How data is prepared, as its plugin words it: as the weights say, or else as the training data is. May be NULL. */
const char *data_preparation(const data_loader *loader);
snug_status data_read_preparation(data_loader *loader, const tensor_file *file);

const char *field_name(const data_loader *loader, int32_t field);
/* Builds the forward graph, only to learn what it needs of each field. */
snug_status probe_fields(const data_loader *loader, const signature *fields, bool any_target, field_need *out_needs);
/* The shapes that the model calls typical. Returns whether it gave a length for every axis. */
bool typical_fields(const data_loader *loader, signature *out_fields);
