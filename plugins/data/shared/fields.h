/* The fields that a plugin offers, each with a role of the plugin's own, and which of them the host has bound. */
#ifndef DATA_FIELDS_H
#define DATA_FIELDS_H

#include "data/shared/memory.h"

#include <snug/data.h>

#define MAX_FIELDS 32
#define USUAL_IGNORE_INDEX (-100)

typedef struct field_list {
    snug_field offered[MAX_FIELDS];
    int32_t roles[MAX_FIELDS];
    int32_t count;
    const snug_field *bound;
    int32_t bound_roles[MAX_FIELDS];
    int32_t bound_count;
} field_list;

/* With zeros for what an older host lacks. */
snug_model_info model_described(const snug_data_context *context);
uint64_t read_flags(const snug_read *read);
/* The loss's SNUG_LOSS_ flags, or 0 when only predicting. */
uint32_t target_flags(const snug_data_context *context);

/* NULL if the model has none of that name. */
const snug_model_input *model_input(const snug_data_context *context, const char *name);
/* The input of that name, or else the model's first, if it has any. */
const snug_model_input *main_input(const snug_data_context *context, const char *usual_name);
/* The length of an axis if the model fixes it, and else 0. `input` may be NULL. */
int64_t fixed_length(const snug_model_input *input, int32_t axis);
/* The loss's target, or the input through which a model with its own loss takes labels. NULL when predicting. */
const char *label_name(const snug_data_context *context);

snug_status fields_offer(ledger *memory, field_list *fields, const char *name, int32_t role, snug_type type);
/* Hands the fields, and the count of memory, to the host. */
void fields_describe(const field_list *fields, const ledger *memory, snug_data_info *out_info);
snug_status fields_bind(snug_host *host, field_list *fields, const snug_field *bound, int32_t count);
/* NULL if no field with that role is bound. */
const snug_field *fields_bound(const field_list *fields, int32_t role);

/* The end of a message about a value that the dtype cannot hold: what to do if it is a fraction, or "". */
const char *fraction_advice(snug_dtype dtype, double value);
/* As store_real, with an error that names the sample. `line` may be 0. */
snug_status store_or_refuse(snug_host *host, const snug_array *array, int64_t index, double value, const char *path,
                            int64_t line);

#endif
