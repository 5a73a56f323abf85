/* A JSON object in a file that comes with a model, such as config.json. Errors stick, and name the file and the key. */
#ifndef COMMON_JSON_FILE_H
#define COMMON_JSON_FILE_H

#include <jansson.h>
#include <snug/plugin.h>

typedef struct json_file {
    snug_host *host;
    const char *path; /* for messages */
    json_t *root;     /* the caller's to release, even after a failure */
    snug_status status;
} json_file;

/* It lasts as long as the instance. NULL if there is no memory. */
char *path_in(snug_host *host, const char *folder, const char *name);

snug_status json_file_open(snug_host *host, const char *folder, const char *name, json_file *out_file);
void json_refuse(json_file *file, const char *key, const char *format, ...) SNUG_PRINTF(3);
/* Takes the result of a jansson call that allocates, and returns whether all is still well. */
bool json_went_well(json_file *file, bool succeeded);

/* NULL for a key that is absent or null. */
json_t *json_member(const json_t *object, const char *key);
/* Whether a value is absent, null, false or empty. */
bool json_is_unset(const json_t *value);

/* These give `fallback` for a key that is absent or null, and after an error. A fallback out of range makes the key
 * required, and `least` stands in for it. */
int64_t json_read_count(json_file *file, const json_t *object, const char *key, int64_t fallback, int64_t least,
                        int64_t most);
double json_read_real(json_file *file, const json_t *object, const char *key, double fallback, double least,
                      double most);
bool json_read_flag(json_file *file, const json_t *object, const char *key, bool fallback);
const char *json_read_text(json_file *file, const json_t *object, const char *key, const char *fallback);

#endif
