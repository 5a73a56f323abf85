/* The data loader: opens the manifest's data plugins, and binds their fields to the model. */
#pragma once

#include "data/record.h"
#include "data/staging.h"

typedef enum feed_kind { FEED_TRAIN, FEED_EVAL, FEED_PREDICT, FEED_COUNT } feed_kind;

typedef struct data_loader {
    context *context;
    instance_set *instances;
    model *model;
    config *config; /* the one in force */
    feed feeds[FEED_COUNT];
    instance *tokenizer; /* once one is needed */
    int64_t held_bytes;  /* by the plugins */
    staging staging;
    data_record record;         /* of the weights, until the training data is open */
    bool resumes;               /* it is a snapshot's */
    const snug_array *gradient; /* during a step from one, for which it stands in the target's place */
} data_loader;

bool feed_is_named(const data_loader *loader, feed_kind kind);
snug_status feed_open(data_loader *loader, feed_kind kind, feed **out_feed);
/* The data that has a tokenizer, or else the plugin "text" on the model's own. */
snug_status feed_tokenizer(data_loader *loader, instance **out_data);
snug_status feed_encode(data_loader *loader, const char *text, snug_tokens *out_tokens);
snug_status feed_decode(data_loader *loader, int64_t id, const char **out_text);

/* Takes the record of a file, if it has one. If that is another than before, all feeds must be opened again. */
snug_status data_adopt_record(data_loader *loader, const tensor_file *file, bool resumes);
/* Takes that back, given a copy of the loader from before. */
void data_restore(data_loader *loader, const data_loader *before);

const char *field_name(const data_loader *loader, int32_t field);
/* For an array that is offered beside `fields`. Fails if it seems meant for an optional input that they lack. */
snug_status check_spelling(const data_loader *loader, const signature *fields, const char *name);
/* Builds the forward graph, only to learn what it needs of each field. */
snug_status probe_fields(const data_loader *loader, const signature *fields, bool any_target, field_need *out_needs);
/* The shapes that the model calls typical. Returns whether it gave a length for every axis. */
bool typical_fields(const data_loader *loader, signature *out_fields);
