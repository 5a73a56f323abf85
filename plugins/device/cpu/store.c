#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int open_unnamed(const char *directory)
{
    int file = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR && errno != EINVAL))
        return file;
    /* Some file systems lack O_TMPFILE. The name exists only while the file is empty. */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/.snug-offload-XXXXXX", directory);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0)
        unlink(path);
    return file;
}

static int reserve_space(int file, int64_t bytes)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && (rlim_t)bytes > limit.rlim_cur)
        return EFBIG; /* trying would raise SIGXFSZ */
    struct statfs disk;
    if (fstatfs(file, &disk) == 0 && disk.f_blocks && disk.f_bsize > 0 &&
        (uint64_t)(bytes / disk.f_bsize) > disk.f_bfree)
        return ENOSPC; /* trying would fill the disk for a moment */
    int error = 0;
    while (bytes > 0 && (error = posix_fallocate(file, 0, bytes)) == EINTR)
        continue;
    return error;
}

snug_status store_open(snug_host *host, const char *directory, int64_t bytes, snug_store **out_store)
{
    if (!directory || !*directory)
        return host->fail(host, SNUG_BAD_INPUT, "offloading on the CPU needs a folder: set memory.offload_dir");
    int file = open_unnamed(directory);
    if (file < 0 && errno == ENOENT && (mkdir(directory, 0777) == 0 || errno == EEXIST))
        file = open_unnamed(directory);
    if (file < 0)
        return host->fail(host, SNUG_BAD_INPUT,
                          "cannot make a file in %s: %s; set memory.offload_dir to a folder that can be written",
                          directory, strerror(errno));
    const int error = reserve_space(file, bytes);
    if (error) {
        close(file);
        return host->fail(host, SNUG_IO_ERROR,
                          "cannot reserve %" PRId64 " bytes for offloading in %s: %s; free some space, choose another "
                          "memory.offload_dir, or raise memory.budget",
                          bytes, directory, strerror(error));
    }
    struct statfs disk;
    if (fstatfs(file, &disk) == 0 && disk.f_type == TMPFS_MAGIC)
        host->log(host, SNUG_LOG_WARNING, "memory.offload_dir %s is itself held in memory: choose a folder on a disk",
                  directory);
    *out_store = host->allocate(host, sizeof **out_store);
    if (!*out_store) {
        close(file);
        return SNUG_OUT_OF_MEMORY;
    }
    **out_store = (snug_store){file, bytes};
    return SNUG_OK;
}

void store_close(snug_host *host, snug_store *store)
{
    close(store->file);
    host->release(host, store);
}

static int transfer(const snug_store *store, int64_t offset, const char *from, char *to, int64_t bytes)
{
    if (offset < 0 || bytes < 0 || bytes > store->bytes - offset)
        return ERANGE;
    for (int64_t done = 0; done < bytes;) {
        const size_t left = (size_t)(bytes - done);
        const ssize_t moved = from ? pwrite(store->file, from + done, left, offset + done)
                                   : pread(store->file, to + done, left, offset + done);
        if (moved > 0)
            done += moved;
        else if (moved == 0 || errno != EINTR)
            return moved == 0 ? EIO : errno;
    }
    return 0;
}

int store_write(const snug_store *store, int64_t offset, const void *from, int64_t bytes)
{
    return transfer(store, offset, from, NULL, bytes);
}

int store_read(const snug_store *store, int64_t offset, void *to, int64_t bytes)
{
    return transfer(store, offset, NULL, to, bytes);
}
