#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define FAULT(fault, status, ...) (fault_set(fault, __VA_ARGS__), status)

char *path_join(pool *pool, const char *directory, const char *path)
{
    char working[PATH_MAX];
    if (!directory)
        directory = getcwd(working, sizeof working) ? working : ".";
    while (path[0] == '.' && path[1] == '/' && path[2] != '/')
        path += 2;
    if (path[0] == '/' || strcmp(path, ".") == 0)
        return pool_string(pool, path[0] == '/' ? path : directory);
    return pool_format(pool, "%s/%s", strcmp(directory, "/") == 0 ? "" : directory, path);
}

snug_status file_open(const context *context, fault *fault, const char *path, snug_file *file)
{
    *file = (snug_file){.descriptor = -1};
    snprintf(file->path, sizeof file->path, "%s", path);
    for (const memory_file *supplied = context->files; supplied; supplied = supplied->next) {
        if (strcmp(supplied->path, path) == 0) {
            file->data = supplied->data;
            file->bytes = supplied->bytes;
            return SNUG_OK;
        }
    }
    struct stat status;
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &status))
        return FAULT(fault, SNUG_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return FAULT(fault, SNUG_BAD_INPUT, "cannot read %s: it is not a regular file", path);
    file->bytes = status.st_size;
    file->modified = status.st_mtim;
    return SNUG_OK;
}

snug_status file_check_unchanged(fault *fault, const snug_file *file)
{
    struct stat now;
    if (file->data || (!fstat(file->descriptor, &now) && now.st_size == file->bytes &&
                       memcmp(&now.st_mtim, &file->modified, sizeof now.st_mtim) == 0))
        return SNUG_OK;
    return FAULT(fault, SNUG_IO_ERROR, "%s has changed while the run reads from it; restore it, and resume",
                 file->path);
}

snug_status file_read(fault *fault, const snug_file *file, int64_t offset, void *buffer, int64_t bytes)
{
    if (offset < 0 || bytes < 0 || offset > file->bytes || bytes > file->bytes - offset)
        return FAULT(fault, SNUG_BAD_INPUT,
                     "%s is truncated or damaged: it has %" PRId64 " bytes, but %" PRId64
                     " are needed at byte %" PRId64,
                     file->path, file->bytes, bytes, offset);
    if (file->data && bytes)
        memcpy(buffer, file->data + offset, (size_t)bytes);
    for (int64_t done = 0; !file->data && done < bytes;) {
        const ssize_t got = pread(file->descriptor, (char *)buffer + done, (size_t)(bytes - done), offset + done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return FAULT(fault, SNUG_IO_ERROR, "cannot read %s: %s", file->path, got ? strerror(errno) : "it shrank");
        done += MAX(got, 0);
    }
    return SNUG_OK;
}

void file_close(snug_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

snug_status file_read_text(pool *pool, const char *path, int64_t limit, char **out_text)
{
    ON_EXIT(file_close) snug_file file = {.descriptor = open(path, O_RDONLY | O_CLOEXEC)};
    REFUSE_IF(file.descriptor < 0, pool->context, "cannot open %s: %s", path, strerror(errno));
    char *text = NULL;
    int32_t bytes = 0, capacity = 0;
    for (ssize_t got = -1; got != 0; bytes += (int32_t)MAX(got, 0)) {
        REFUSE_IF(bytes > limit, pool->context, "%s is above the limit of %" PRId64 " bytes", path, limit);
        text = pool_grow(pool, text, bytes, &capacity, 1);
        NEED(bytes < capacity);
        got = read(file.descriptor, text + bytes, (size_t)(capacity - bytes));
        REFUSE_IF(got < 0 && errno != EINTR, pool->context, "cannot read %s: %s", path, strerror(errno));
    }
    REFUSE_IF(strlen(text) != (size_t)bytes, pool->context, "%s is not UTF-8 text: byte %zu is zero; save it as UTF-8",
              path, strlen(text));
    *out_text = text + bom_bytes(text);
    return SNUG_OK;
}
