#include "destination.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void refuse(destination *self, const char *role, const char *key)
{
    snprintf(self->error, sizeof self->error, "%s %s%s, and would be replaced; choose another name", self->path, role,
             key);
}

/* Links and other spellings of a path lead to one file. */
static bool is_same_file(const destination *self, const char *path)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == self->status.st_dev && other.st_ino == self->status.st_ino;
}

static bool has_text_at(const char *path, long offset, const char *text)
{
    char found[32] = "";
    FILE *file = fopen(path, "rb");
    const bool read = file && fseek(file, offset, SEEK_SET) == 0 && fread(found, strlen(text), 1, file) == 1;
    if (file)
        fclose(file);
    return read && strcmp(found, text) == 0;
}

/* A plugin may read any file of its folder, but has no use for earlier predictions. */
static bool is_input_in_folder(const destination *self, const char *folder)
{
    char own[PATH_MAX], outer[PATH_MAX];
    return realpath(self->path, own) && realpath(folder, outer) && strncmp(own, outer, strlen(outer)) == 0 &&
           own[strlen(outer)] == '/' && !has_text_at(own, 0, "sample,");
}

bool destination_hear(destination *self, const char *event, snug_attrs fields)
{
    if (strcmp(event, "path") != 0)
        return false;
    const char *key = snug_attr_string(fields, "key"), *path = snug_attr_string(fields, "path"),
               *last = strrchr(key, '.');
    if (!self->path)
        return true;
    if (is_same_file(self, path))
        refuse(self, "is the manifest's ", key);
    /* Other patterns are of columns, weights or tasks, not of files. */
    const bool is_path = last && strcmp(last, ".path") == 0;
    if (strstr(key, ".columns.") || !(is_path || strncmp(key, "data.", strlen("data.")) == 0))
        return true;
    glob_t matches = {0};
    glob(path, 0, NULL, &matches);
    for (size_t i = 0; i < matches.gl_pathc && !self->error[0]; i++)
        if (is_same_file(self, matches.gl_pathv[i]) || (is_path && is_input_in_folder(self, matches.gl_pathv[i])))
            refuse(self, "is part of the manifest's ", key);
    globfree(&matches);
    return true;
}

snug_status destination_check(destination *self, snug_runtime *runtime, const char *manifest, const char *path)
{
    *self = (destination){.path = path};
    if (stat(path, &self->status) || !S_ISREG(self->status.st_mode) || self->status.st_size == 0)
        return SNUG_OK;
    /* The header of a file of weights, a snapshot too, starts so. That of predictions does not. */
    if (has_text_at(path, 8, "{\"__metadata__\""))
        refuse(self, "holds weights", "");
    if (manifest && is_same_file(self, manifest))
        refuse(self, "is the manifest", "");
    const snug_status status = snug_describe(runtime, "paths");
    return self->error[0] ? SNUG_BAD_INPUT : status;
}
