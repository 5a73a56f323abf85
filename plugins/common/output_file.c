#include "common/output_file.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

static void check(output_file *file, bool succeeded, snug_status failure)
{
    if (!succeeded && !file->status)
        file->status = file->host->fail(file->host, failure, "cannot write %s: %s", file->path, strerror(errno));
}

char *partial_path(snug_host *host, const char *path)
{
    int length = (int)strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    const size_t bytes = (size_t)length + sizeof ".partial-2147483647";
    char *partial = host->allocate(host, (int64_t)bytes);
    if (partial)
        snprintf(partial, bytes, "%.*s.partial-%d", length, path, (int)getpid());
    return partial;
}

snug_status output_open(snug_host *host, const char *path, output_file *out_file)
{
    *out_file = (output_file){host, path, .partial = partial_path(host, path)};
    struct stat there;
    if (!out_file->partial)
        out_file->status = SNUG_OUT_OF_MEMORY;
    else if (stat(path, &there) == 0 && !S_ISREG(there.st_mode))
        out_file->status = host->fail(host, SNUG_BAD_INPUT, "%s is a folder or a device; name a file", path);
    else
        check(out_file, (out_file->stream = fopen(out_file->partial, "wbxe")) != NULL, SNUG_BAD_INPUT);
    return out_file->status;
}

void output_write(output_file *file, const void *data, int64_t bytes)
{
    if (!file->status && bytes > 0)
        check(file, fwrite(data, (size_t)bytes, 1, file->stream) == 1, SNUG_IO_ERROR);
    file->bytes += bytes;
}

void output_patch(output_file *file, int64_t offset, const void *data, int64_t bytes)
{
    if (!file->status)
        check(file, fflush(file->stream) == 0 && pwrite(fileno(file->stream), data, (size_t)bytes, offset) == bytes,
              SNUG_IO_ERROR);
}

snug_status output_close(output_file *file, snug_status status)
{
    file->status = file->status ? file->status : status;
    if (file->stream) {
        check(file, file->status || (fflush(file->stream) == 0 && fsync(fileno(file->stream)) == 0), SNUG_IO_ERROR);
        check(file, fclose(file->stream) == 0, SNUG_IO_ERROR);
        check(file, file->status || rename(file->partial, file->path) == 0, SNUG_IO_ERROR);
        if (file->status)
            unlink(file->partial);
    }
    file->host->release(file->host, file->partial);
    return file->status;
}
