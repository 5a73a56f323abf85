#include "cache.h"

#include "data/shared/check.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { BLOCK_BYTES = 64 << 10, ROOM_DIVISOR = 4 };

static int64_t free_bytes(const data_file *file)
{
    struct statvfs disk;
    return fstatvfs(file->descriptor, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : 0;
}

static int64_t bytes_of_row(int64_t width, bool is_deep)
{
    return width * (is_deep ? 8 : 4);
}

snug_status cache_create(ledger *memory, int64_t slots, int64_t max_side, picture_cache *out_cache)
{
    picture_cache *self = out_cache;
    *self = (picture_cache){.block_bytes = snug_max(bytes_of_row(max_side, true), BLOCK_BYTES)};
    if (!(self->block = ledger_allocate(memory, self->block_bytes)))
        return SNUG_OUT_OF_MEMORY;
    if (!file_open_on_disk("decoded pictures", &self->file))
        return SNUG_OK;
    /* What the machine's memory cannot hold may come from the disk more slowly than from the decoder. */
    const int64_t available = free_bytes(&self->file), machine = (int64_t)sysconf(_SC_PHYS_PAGES) * getpagesize();
    self->room = snug_min(available, machine) / ROOM_DIVISOR;
    self->least_free = available - self->room;
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)self->room)
        self->room = (int64_t)limit.rlim_cur;
    self->file.bytes = slots * (int64_t)sizeof(cache_entry);
    return SNUG_OK;
}

static bool read_all(const picture_cache *self, void *to, int64_t bytes, int64_t offset)
{
    return pread(self->file.descriptor, to, (size_t)bytes, offset) == bytes;
}

static bool write_all(picture_cache *self, const void *from, int64_t bytes, int64_t offset)
{
    const bool written = pwrite(self->file.descriptor, from, (size_t)bytes, offset) == bytes;
    self->room = written ? self->room : 0;
    return written;
}

static struct cached_rows *rows_at(picture_cache *self, int reduction)
{
    return &self->entry.reduced[__builtin_ctz((unsigned)reduction)];
}

static bool draw(picture_cache *self, canvas *target)
{
    const int reduction = canvas_frame(target, &self->entry.info);
    const struct cached_rows *kept = rows_at(self, reduction);
    if (!kept->offset)
        return false;
    canvas_start(target, kept->width, kept->height, reduction);
    const int64_t row_bytes = bytes_of_row(kept->width, self->entry.info.is_deep);
    for (int64_t y = target->rows[0]; y < target->rows[1];) {
        const int64_t count = snug_min(target->rows[1] - y, self->block_bytes / row_bytes);
        if (!read_all(self, self->block, count * row_bytes, kept->offset + y * row_bytes))
            return false;
        for (int64_t row = 0; row < count; row++)
            canvas_add_row(target, self->block + row * row_bytes, y++);
    }
    return true;
}

bool cache_replay(picture_cache *self, int64_t slot, const struct stat *status, canvas *target)
{
    const cache_entry fresh = {status->st_size, status->st_mtim.tv_sec, .nanoseconds = status->st_mtim.tv_nsec};
    self->slot = slot;
    self->recording = NULL;
    if (self->file.path && read_all(self, &self->entry, sizeof fresh, slot * (int64_t)sizeof fresh) &&
        fresh.file_bytes > 0 && memcmp(&self->entry, &fresh, offsetof(cache_entry, info)) == 0)
        return draw(self, target);
    self->entry = fresh;
    return false;
}

void cache_start(picture_cache *self, const picture_info *info, int64_t width, int64_t height, int reduction)
{
    self->row_bytes = bytes_of_row(width, info->is_deep);
    const int64_t bytes = height * self->row_bytes;
    /* Other ranks fill the same disk. */
    if (self->file.bytes + bytes > self->room || free_bytes(&self->file) - bytes < self->least_free)
        return;
    self->entry.info = *info;
    self->recording = rows_at(self, reduction);
    *self->recording = (struct cached_rows){self->file.bytes, width, height};
    self->rows = self->pending_bytes = 0;
}

void cache_add_row(picture_cache *self, const uint8_t *row)
{
    if (!self->recording)
        return;
    self->rows++;
    memcpy(self->block + self->pending_bytes, row, (size_t)self->row_bytes);
    self->pending_bytes += self->row_bytes;
    if (self->pending_bytes + self->row_bytes <= self->block_bytes && self->rows < self->recording->height)
        return;
    const int64_t end = self->recording->offset + self->rows * self->row_bytes;
    if (!write_all(self, self->block, self->pending_bytes, end - self->pending_bytes))
        self->recording = NULL;
    self->pending_bytes = 0;
}

void cache_finish(picture_cache *self)
{
    if (!self->recording)
        return;
    self->file.bytes += self->rows * self->row_bytes;
    if (!write_all(self, &self->entry, sizeof self->entry, self->slot * (int64_t)sizeof self->entry))
        file_close(&self->file);
}
