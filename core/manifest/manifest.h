/* The manifest as a JSON tree that knows where each part came from. A place is written like "swaps[0].memory". */
#pragma once

#include "base/file.h"
#include "base/tensor.h"
#include "base/text.h"

#include <jansson.h>

typedef struct manifest {
    context *context;
    const char *name, *text, *directory;
    json_t *root;
    json_t *origins; /* for each place that was changed since: the label and directory of its origin */
} manifest;

#define place_of(place, key) format_short("%s%s%s", place, (place)[0] ? "." : "", key)

/* Where a change came from. An empty `directory` is the manifest's. */
typedef struct origin {
    const char *label, *directory;
} origin;

#define ORIGIN_OVERRIDE "override"
#define ORIGIN_TRAINED "from output.dir"

/* The strings must outlive the manifest and its copies. Release both even after a failure. */
snug_status manifest_parse(context *context, const char *name, const char *text, const char *directory, manifest *out);
snug_status manifest_copy(const manifest *from, manifest *out);
void manifest_release(manifest *manifest);

/* `key` has dots between its parts. Objects merge key by key, null removes a key, and a changed `use` drops the old
 * options. */
snug_status manifest_set(manifest *manifest, const char *key, json_t *value, origin origin);
/* These give NULL when it is absent or null. A slot's name may be of a wrong type. */
json_t *member_of(const json_t *object, const char *key);
const json_t *name_in_slot(const json_t *slot);
json_t *manifest_get(const manifest *manifest, const char *key);
/* Whether some part of the key was set with that label. */
bool manifest_has_origin(const manifest *manifest, const char *key, const char *label);

char *manifest_resolve_path(const manifest *manifest, pool *pool, const char *place, const char *path);
/* Sends the event "path" for each string within `json`, which lies at `place`. */
snug_status manifest_describe_paths(const manifest *manifest, pool *pool, const char *place, json_t *json);
/* Puts the file, line, column and place before the recorded message. */
snug_status manifest_annotate(const manifest *manifest, snug_status status, const char *place);
#define MANIFEST_FAIL(manifest, place, ...) \
    (manifest_annotate(manifest, FAIL((manifest)->context, SNUG_BAD_INPUT, __VA_ARGS__), place), SNUG_BAD_INPUT)
#define REFUSE_KEY_IF(bad, manifest, place, ...) TRY((bad) ? MANIFEST_FAIL(manifest, place, __VA_ARGS__) : SNUG_OK)

snug_status parse_json(context *context, const char *name, const char *text, json_t **out);
/* NULL after a failure, such as that of making `json`. */
char *json_to_text(pool *pool, const json_t *json, size_t flags);
/* For a message. It is cut short, or empty, if it is long. */
short_text json_show(const json_t *json);
/* For jansson's calls, which fail only for lack of memory. */
snug_status json_succeeded(context *context, bool succeeded);
