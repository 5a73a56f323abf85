#include "common/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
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
    const size_t bytes = (size_t)length + sizeof ".2147483647.partial";
    char *partial = host->allocate(host, (int64_t)bytes);
    if (partial)
        snprintf(partial, bytes, "%.*s.%d.partial", length, path, (int)gettid());
    return partial;
}

/* A stream takes a short write for a failure, so it is completed here. */
static ssize_t write_whole(void *cookie, const char *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t put = write(((const output_file *)cookie)->descriptor, data + done, bytes - done);
        if (put < 0 && errno != EINTR)
            return 0;
        done += put < 0 ? 0 : (size_t)put;
    }
    return (ssize_t)bytes;
}

snug_status output_open(snug_host *host, const char *path, output_file *out_file)
{
    *out_file = (output_file){host, path, .partial = partial_path(host, path), .descriptor = -1};
    struct stat there;
    if (!out_file->partial)
        return out_file->status = SNUG_OUT_OF_MEMORY;
    if (stat(path, &there) == 0 && !S_ISREG(there.st_mode))
        return out_file->status = host->fail(host, SNUG_BAD_INPUT, "%s is a folder or a device; name a file", path);
    unlink(out_file->partial); /* of a killed process that had this id */
    out_file->descriptor = open(out_file->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (out_file->descriptor >= 0)
        out_file->stream = fopencookie(out_file, "w", (cookie_io_functions_t){.write = write_whole});
    check(out_file, out_file->stream, SNUG_BAD_INPUT);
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
        check(file, fflush(file->stream) == 0 && pwrite(file->descriptor, data, (size_t)bytes, offset) == bytes,
              SNUG_IO_ERROR);
}

/* A new name is durable only once its folder is. Some file systems cannot sync a folder. */
static void sync_folder(output_file *file)
{
    const int folder = open(dirname(file->partial), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    check(file, fsync(folder) == 0 || errno == EINVAL, SNUG_IO_ERROR);
    close(folder);
}

snug_status output_close(output_file *file, snug_status status)
{
    file->status = file->status ? file->status : status;
    if (file->descriptor >= 0) {
        check(file, !file->stream || fclose(file->stream) == 0, SNUG_IO_ERROR);
        check(file, file->status || fsync(file->descriptor) == 0, SNUG_IO_ERROR);
        check(file, close(file->descriptor) == 0, SNUG_IO_ERROR);
        check(file, file->status || rename(file->partial, file->path) == 0, SNUG_IO_ERROR);
        if (file->status)
            unlink(file->partial);
        else
            sync_folder(file);
    }
    file->host->release(file->host, file->partial);
    return file->status;
}
