/* For LD_PRELOAD: drops a file's pages from the page cache as they are read, as on a machine with no memory to spare.
 */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The cache holds pages in groups of up to this many bytes, and drops only whole ones. */
enum { FOLIO_BYTES = 2 << 20 };

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */
__attribute__((visibility("default"))) ssize_t pread(int file, void *to, size_t bytes, off_t offset)
{
    const ssize_t got = syscall(SYS_pread64, file, to, bytes, offset);
    if (got > 0)
        posix_fadvise(file, offset - offset % FOLIO_BYTES, offset % FOLIO_BYTES + got, POSIX_FADV_DONTNEED);
    return got;
}
