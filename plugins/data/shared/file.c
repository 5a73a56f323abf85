#include "data/shared/file.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum { PIPE_WAIT_MS = 50 }; /* between looks at whether to give up */
enum { MAX_CACHED_BYTES = 64 << 20, CACHE_LINE = 64, MAX_PREFETCHED_BYTES = 512 };
enum { COARSEST_TICK_S = 2 }; /* of a file system's clock */

static snug_status open_checked(snug_host *host, const char *path, bool allow_pipe, data_file *out_file)
{
    /* Opening a pipe waits for its writer, which is wrong for one that is about to be refused. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | (allow_pipe ? 0 : O_NONBLOCK));
    struct stat status;
    if (descriptor < 0)
        return REFUSE(host, "cannot open %s: %s", path, strerror(errno));
    const bool known = fstat(descriptor, &status) == 0;
    const bool regular = known && S_ISREG(status.st_mode), folder = known && S_ISDIR(status.st_mode);
    if (!regular && (folder || !allow_pipe)) {
        close(descriptor);
        return REFUSE(host, "%s is %s; name a file", path, folder ? "a folder" : "a pipe or a device");
    }
    *out_file = (data_file){path, descriptor, regular ? status.st_size : 0, .is_pipe = !regular};
    return SNUG_OK;
}

snug_status file_open(snug_host *host, const char *path, data_file *out_file)
{
    return open_checked(host, path, false, out_file);
}

snug_status file_open_or_pipe(snug_host *host, const char *path, data_file *out_file)
{
    return open_checked(host, strcmp(file_name(path), "-") == 0 ? "/dev/stdin" : path, true, out_file);
}

static bool is_in_memory(const char *folder)
{
    struct statfs system;
    return statfs(folder, &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

static int create_unlinked(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/snug-data-XXXXXX", folder);
    const int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor >= 0)
        unlink(path);
    return descriptor;
}

/* Returns the folder, or NULL. */
static const char *open_unlinked(const char *purpose, bool allow_memory, data_file *out_file)
{
    const char *const folders[] = {getenv("TMPDIR"), "/var/tmp", "/tmp"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
        if (!folders[i] || !*folders[i] || (!allow_memory && is_in_memory(folders[i])))
            continue;
        const int descriptor = create_unlinked(folders[i]);
        if (descriptor >= 0) {
            *out_file = (data_file){.path = purpose, .descriptor = descriptor};
            return folders[i];
        }
    }
    return NULL;
}

bool file_open_on_disk(const char *purpose, data_file *out_file)
{
    return open_unlinked(purpose, false, out_file);
}

snug_status file_open_temporary(snug_host *host, const char *purpose, data_file *out_file)
{
    if (file_open_on_disk(purpose, out_file))
        return SNUG_OK;
    const char *folder = open_unlinked(purpose, true, out_file);
    if (!folder)
        return host->fail(host, SNUG_IO_ERROR,
                          "cannot make a temporary file for %s: %s; set TMPDIR to a writable folder", purpose,
                          strerror(errno));
    host->log(host, SNUG_LOG_WARNING,
              "data is unpacked into %s, which is memory outside the budget; set TMPDIR to a folder on a disk", folder);
    return SNUG_OK;
}

void file_close(data_file *file)
{
    if (file->path)
        close(file->descriptor);
    *file = (data_file){0};
}

/* A copy may keep the time of writing, but never the time of change. */
static uint64_t stamp_of(const struct stat *status)
{
    const int64_t parts[] = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                             status->st_ctim.tv_nsec};
    return hash_block(0, parts, sizeof parts);
}

/* A file that was written just now could be written again with no change to its times. Nobody else has a nameless one.
 */
static bool shows_changes(const struct stat *status)
{
    return status->st_nlink == 0 || status->st_mtime < time(NULL) - COARSEST_TICK_S;
}

snug_status file_fill_cache(snug_host *host, data_file *file, int64_t offset, int64_t bytes)
{
    struct stat status;
    if (!file->path || bytes <= 0 || bytes > MAX_CACHED_BYTES || fstat(file->descriptor, &status) != 0 ||
        !shows_changes(&status))
        return SNUG_OK;
    char *data = host->allocate(host, bytes);
    if (!data)
        return SNUG_OUT_OF_MEMORY;
    /* A fault is left for the read that meets it. */
    const int64_t got = pread(file->descriptor, data, (size_t)bytes, offset);
    file->cache = (file_cache){data, offset, snug_max(got, 0), stamp_of(&status)};
    return SNUG_OK;
}

void file_drop_cache(snug_host *host, data_file *file)
{
    if (!file->cache.data)
        return;
    host->release(host, file->cache.data);
    file->cache = (file_cache){0};
}

void file_check_cache(data_file *file)
{
    struct stat status;
    if (file->cache.bytes && (fstat(file->descriptor, &status) != 0 || stamp_of(&status) != file->cache.stamp))
        file->cache.bytes = 0;
}

/* NULL unless all of them are in memory. */
static const char *find_cached(const data_file *file, int64_t offset, int64_t bytes)
{
    const file_cache *cache = &file->cache;
    const bool is_held = cache->bytes && offset >= cache->offset && offset - cache->offset <= cache->bytes - bytes;
    return is_held ? cache->data + (offset - cache->offset) : NULL;
}

void file_prefetch(const data_file *file, int64_t offset, int64_t bytes)
{
    const char *cached = find_cached(file, offset, bytes);
    for (int64_t i = 0; cached && i < snug_min(bytes, MAX_PREFETCHED_BYTES) + CACHE_LINE - 1; i += CACHE_LINE)
        __builtin_prefetch(cached + snug_min(i, bytes));
}

snug_status file_read_some(snug_host *host, const data_file *file, int64_t offset, void *buffer, int64_t capacity,
                           int64_t *out_bytes)
{
    while (file->is_pipe && poll(&(struct pollfd){file->descriptor, POLLIN, 0}, 1, PIPE_WAIT_MS) < 1)
        TRY(host->poll_cancel(host));
    do
        *out_bytes = file->is_pipe ? read(file->descriptor, buffer, (size_t)capacity)
                                   : pread(file->descriptor, buffer, (size_t)capacity, offset);
    while (*out_bytes < 0 && errno == EINTR);
    if (*out_bytes < 0)
        return host->fail(host, SNUG_IO_ERROR, "cannot read %s: %s", file->path, strerror(errno));
    return SNUG_OK;
}

snug_status file_read(snug_host *host, const data_file *file, int64_t offset, void *buffer, int64_t bytes)
{
    const char *cached = bytes > 0 ? find_cached(file, offset, bytes) : NULL;
    if (cached) {
        memcpy(buffer, cached, (size_t)bytes);
        return SNUG_OK;
    }
    for (int64_t done = 0, got; done < bytes; done += got) {
        TRY(file_read_some(host, file, offset + done, (char *)buffer + done, bytes - done, &got));
        if (got == 0)
            return REFUSE(host, "%s ends before byte %" PRId64 ": it is cut short, or changed while in use", file->path,
                          offset + bytes);
    }
    return SNUG_OK;
}

snug_status file_hash(snug_host *host, const data_file *file, int64_t offset, int64_t bytes, uint64_t *key)
{
    char block[16384];
    for (int64_t done = 0, step; done < bytes; done += step) {
        step = snug_min(sizeof block, bytes - done);
        TRY(file_read(host, file, offset + done, block, step));
        *key = hash_block(*key, block, step);
    }
    return SNUG_OK;
}

snug_status file_write(snug_host *host, data_file *file, int64_t offset, const void *buffer, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        const ssize_t put =
            pwrite(file->descriptor, (const char *)buffer + done, (size_t)(bytes - done), offset + done);
        if (put < 0 && errno != EINTR)
            return host->fail(host, SNUG_IO_ERROR,
                              "cannot write the temporary file for %s: %s; set TMPDIR to a folder with more room",
                              file->path, strerror(errno));
        done += snug_max(put, 0);
    }
    file->bytes = snug_max(file->bytes, offset + bytes);
    return SNUG_OK;
}

bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
