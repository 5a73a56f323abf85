/* From JSON to typed values, checked against an option table. Tables here have rows of today's size. */
#pragma once

#include "manifest/manifest.h"

/* Copies a plugin's table, whose rows may be of another size. NULL gives an empty table. */
snug_option *options_copy_table(pool *pool, const snug_option *table);

#define ANY_KEYS "*"

/* `object` may be NULL. `others` names, as "a|b", the keys that are allowed but left to the caller. */
snug_status options_read(const manifest *manifest, pool *pool, const char *place, const json_t *object,
                         const snug_option *table, const char *others, snug_attrs *out);

/* For a name that is not known, the message is only the hint at what was meant. */
snug_status options_check_name(context *context, const snug_option *table, const char *others, const char *name);
/* Leaves `out->type` 0 for an option with no default. */
snug_status option_default(pool *pool, const snug_option *option, snug_attr *out);
/* Checks bounds and choices. */
snug_status option_check(context *context, const snug_option *option, const snug_attr *value);
