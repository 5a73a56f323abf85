#include "decode.h"

#include "data/shared/check.h"
#include "data/shared/convert.h"

#include <errno.h>
#include <inttypes.h>

int32_t exif_orientation(const uint8_t *data, int64_t bytes)
{
    enum { ORIENTATION_TAG = 0x112, TYPE_LONG = 4, ENTRY_BYTES = 12 };
    if (bytes < 8)
        return 1;
    const bool big = data[0] == 'M';
    const int64_t directory = (int64_t)load_unsigned(data + 4, 4, big);
    int64_t count = directory + 2 <= bytes ? (int64_t)load_unsigned(data + directory, 2, big) : 0;
    for (int64_t entry = directory + 2; count-- && entry + ENTRY_BYTES <= bytes; entry += ENTRY_BYTES) {
        if (load_unsigned(data + entry, 2, big) != ORIENTATION_TAG)
            continue;
        const uint64_t value =
            load_unsigned(data + entry + 8, load_unsigned(data + entry + 2, 2, big) == TYPE_LONG ? 4 : 2, big);
        return value >= 1 && value <= 8 ? (int32_t)value : 1;
    }
    return 1;
}

bool decoding_accepts_size(decoding *job)
{
    const int64_t width = job->info.size[0], height = job->info.size[1], side = snug_max(width, height);
    if (side > MAX_SIDE || width * height > job->max_pixels)
        snprintf(job->problem, sizeof job->problem,
                 "it has %" PRId64 " by %" PRId64 " pixels, past the limit of %d on a side and %" PRId64
                 " in all (\"max_pixels\")",
                 width, height, MAX_SIDE, job->max_pixels);
    else if (job->target && side > job->target->max_side)
        snprintf(job->problem, sizeof job->problem, "it has changed since training began");
    return !*job->problem;
}

void decoding_start(decoding *job, int64_t width, int64_t height, int reduction)
{
    canvas_start(job->target, width, height, reduction);
    if (job->cache)
        cache_start(job->cache, &job->info, width, height, reduction);
}

void decoding_add_row(decoding *job, int64_t y)
{
    canvas_add_row(job->target, job->target->source, y);
    if (job->cache)
        cache_add_row(job->cache, job->target->source);
}

static void decode_file(decoding *job)
{
    char magic[12] = {0};
    const bool is_empty = fread(magic, 1, sizeof magic, job->file) == 0;
    if (job->levels && memcmp(magic, "\x89PNG", 4) != 0)
        snprintf(job->problem, sizeof job->problem, "a mask must be a PNG picture, which keeps its levels exact");
    else if (fseek(job->file, 0, SEEK_SET) == 0 && memcmp(magic, "\xFF\xD8", 2) == 0)
        decode_jpeg(job);
    else if (memcmp(magic, "\x89PNG", 4) == 0)
        decode_png(job);
    else
        snprintf(job->problem, sizeof job->problem, "%s",
                 is_empty                            ? "the file is empty"
                 : memcmp(magic + 4, "ftyp", 4) == 0 ? "it is HEIC or AVIF; convert it to JPEG or PNG"
                 : memcmp(magic + 8, "WEBP", 4) == 0 ? "it is WebP; convert it to JPEG or PNG"
                                                     : "it is not a JPEG or PNG picture; convert it to one");
}

static snug_status decode(faults *bad, decoding job, picture_info *out_info)
{
    snug_host *host = bad->host;
    job.max_pixels = snug_attr_int(host->options, "max_pixels");
    job.info = (picture_info){.orientation = 1, .most_reduction = 1};
    if (job.target)
        job.target->is_mask = job.levels != NULL;
    struct stat status = {0};
    if (stat(bad->path, &status) == 0 && !S_ISREG(status.st_mode))
        return fault(bad, "it is not a file");
    if (job.cache && cache_replay(job.cache, job.slot, &status, job.target))
        return SNUG_OK;
    if (!(job.file = fopen(bad->path, "rbe")))
        return fault(bad, "cannot open it: %s", strerror(errno));
    decode_file(&job);
    fclose(job.file);
    *out_info = job.info;
    if (job.out_of_memory)
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory while decoding %s", bad->path);
    if (*job.problem)
        return fault(bad, "%s", job.problem);
    if (job.cache)
        cache_finish(job.cache);
    return SNUG_OK;
}

snug_status decode_picture(faults *bad, canvas *target, picture_info *out_info)
{
    return decode(bad, (decoding){.target = target}, out_info);
}

snug_status decode_mask(faults *bad, canvas *target, picture_info *out_info, bool out_levels[256])
{
    return decode(bad, (decoding){.target = target, .levels = out_levels}, out_info);
}

snug_status decode_cached(faults *bad, canvas *target, bool is_mask, picture_cache *cache, int64_t slot)
{
    bool levels[256];
    return decode(bad, (decoding){.target = target, .levels = is_mask ? levels : NULL, .cache = cache, .slot = slot},
                  &(picture_info){0});
}
