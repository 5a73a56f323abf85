#include "common/json_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { LARGEST_FILE_BYTES = 16 << 20 };

char *path_in(snug_host *host, const char *folder, const char *name)
{
    const size_t bytes = strlen(folder) + strlen(name) + sizeof "/";
    char *path = host->allocate(host, (int64_t)bytes);
    if (path)
        snprintf(path, bytes, "%s%s%s", folder, folder[0] && folder[strlen(folder) - 1] == '/' ? "" : "/", name);
    return path;
}

static snug_status parse(json_file *file, snug_file *opened, int64_t bytes)
{
    snug_host *host = file->host;
    if (bytes > LARGEST_FILE_BYTES)
        return host->fail(host, SNUG_BAD_INPUT, "%s is above the limit of %d bytes", file->path, LARGEST_FILE_BYTES);
    char *text = host->allocate(host, bytes + 1);
    snug_status status = text ? host->read_file(host, opened, 0, text, bytes) : SNUG_OUT_OF_MEMORY;
    /* Python writes integers of any size. */
    json_error_t error;
    file->root = status ? NULL : json_loadb(text, (size_t)bytes, 0, &error);
    if (!status && !file->root && json_error_code(&error) == json_error_numeric_overflow)
        file->root = json_loadb(text, (size_t)bytes, JSON_DECODE_INT_AS_REAL, &error);
    if (!status && !file->root)
        status = host->fail(host, SNUG_BAD_INPUT, "%s, line %d: %s; download the file again, or mend it", file->path,
                            error.line, error.text);
    else if (!status && !json_is_object(file->root))
        status = host->fail(host, SNUG_BAD_INPUT, "%s holds no JSON object", file->path);
    host->release(host, text);
    return status;
}

snug_status json_file_open(snug_host *host, const char *folder, const char *name, json_file *out_file)
{
    *out_file = (json_file){.host = host, .path = path_in(host, folder, name)};
    snug_file *opened = NULL;
    int64_t bytes = 0;
    out_file->status = out_file->path ? host->open_file(host, out_file->path, &opened, &bytes) : SNUG_OUT_OF_MEMORY;
    if (out_file->status)
        return out_file->status;
    out_file->status = parse(out_file, opened, bytes);
    host->close_file(host, opened);
    return out_file->status;
}

void json_refuse(json_file *file, const char *key, const char *format, ...)
{
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!file->status)
        file->status = file->host->fail(file->host, SNUG_BAD_INPUT, "%s: \"%s\" %s", file->path, key, reason);
}

bool json_went_well(json_file *file, bool succeeded)
{
    if (!succeeded && !file->status)
        file->status = file->host->fail(file->host, SNUG_OUT_OF_MEMORY, "out of memory, or a name is not UTF-8");
    return !file->status;
}

json_t *json_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool json_is_unset(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) || (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

int64_t json_read_count(json_file *file, const json_t *object, const char *key, int64_t fallback, int64_t least,
                        int64_t most)
{
    const json_t *value = json_member(object, key);
    const double number = value ? json_number_value(value) : (double)fallback;
    if ((!value || json_is_number(value)) && number >= (double)least && number <= (double)most &&
        number == floor(number))
        return (int64_t)number;
    json_refuse(file, key, "%s a whole number from %" PRId64 " to %" PRId64, value ? "must be" : "is missing; give it",
                least, most);
    return fallback < least || fallback > most ? least : fallback;
}

double json_read_real(json_file *file, const json_t *object, const char *key, double fallback, double least,
                      double most)
{
    const json_t *value = json_member(object, key);
    const double number = value ? json_number_value(value) : fallback;
    if ((!value || json_is_number(value)) && number >= least && number <= most)
        return number;
    json_refuse(file, key, "%s a number from %g to %g", value ? "must be" : "is missing; give it", least, most);
    return fallback < least || fallback > most ? least : fallback;
}

bool json_read_flag(json_file *file, const json_t *object, const char *key, bool fallback)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_boolean(value))
        json_refuse(file, key, "must be true or false");
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

const char *json_read_text(json_file *file, const json_t *object, const char *key, const char *fallback)
{
    const json_t *value = json_member(object, key);
    if (value && !json_is_string(value))
        json_refuse(file, key, "must be a string");
    return json_is_string(value) ? json_string_value(value) : fallback;
}
