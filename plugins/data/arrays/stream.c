#include "stream.h"

#include "data/shared/check.h"

static void *allocate_for_zlib(void *opaque, unsigned count, unsigned bytes)
{
    snug_host *host = opaque;
    return host->allocate(host, (int64_t)count * bytes);
}

static void release_for_zlib(void *opaque, void *memory)
{
    snug_host *host = opaque;
    host->release(host, memory);
}

snug_status stream_open(snug_host *host, const char *title, region place, stream *out_stream)
{
    *out_stream = (stream){.host = host, .title = title, .region = place};
    if (place.packing == PACKING_NONE)
        return SNUG_OK;
    out_stream->inflater = (z_stream){.zalloc = allocate_for_zlib, .zfree = release_for_zlib, .opaque = host};
    const int result = inflateInit2(&out_stream->inflater, place.packing == PACKING_GZIP ? 16 + MAX_WBITS : -MAX_WBITS);
    if (result == Z_MEM_ERROR)
        return SNUG_OUT_OF_MEMORY;
    return result == Z_OK ? SNUG_OK : host->fail(host, SNUG_FAILED, "zlib cannot start: %s", zError(result));
}

void stream_close(stream *source)
{
    if (source->inflater.state)
        inflateEnd(&source->inflater);
}

static snug_status take_input(stream *source, void *buffer, int64_t capacity, int64_t *out_bytes)
{
    const int64_t offset = source->region.offset + source->consumed;
    *out_bytes = snug_min(capacity, source->region.bytes - source->consumed);
    source->consumed += *out_bytes;
    return file_read(source->host, source->region.file, offset, buffer, *out_bytes);
}

static snug_status inflate_some(stream *source, void *buffer, int64_t capacity, int64_t *out_bytes)
{
    z_stream *inflater = &source->inflater;
    inflater->next_out = buffer;
    inflater->avail_out = (unsigned)capacity;
    while (inflater->avail_out) {
        if (!inflater->avail_in) {
            int64_t got;
            TRY(take_input(source, source->input, sizeof source->input, &got));
            inflater->next_in = source->input;
            inflater->avail_in = (unsigned)got;
        }
        if (source->at_boundary) {
            /* A gzip file may be several, end to end, and then padding. */
            if (source->region.packing != PACKING_GZIP || !inflater->avail_in || *inflater->next_in == 0)
                break;
            inflateReset(inflater);
        }
        const int result = inflate(inflater, Z_NO_FLUSH);
        source->at_boundary = result == Z_STREAM_END;
        if (result == Z_BUF_ERROR)
            break;
        if (result == Z_MEM_ERROR)
            return SNUG_OUT_OF_MEMORY;
        if (result != Z_OK && result != Z_STREAM_END)
            return REFUSE(source->host, "%s is corrupt (%s); fetch or save it again", source->title,
                          inflater->msg ? inflater->msg : zError(result));
    }
    *out_bytes = capacity - inflater->avail_out;
    return SNUG_OK;
}

static snug_status read_some(stream *source, void *buffer, int64_t capacity, int64_t *out_bytes)
{
    TRY(source->region.packing == PACKING_NONE ? take_input(source, buffer, capacity, out_bytes)
                                               : inflate_some(source, buffer, capacity, out_bytes));
    if (source->region.has_checksum)
        source->checksum = (uint32_t)crc32(source->checksum, buffer, (unsigned)*out_bytes);
    source->produced += *out_bytes;
    return SNUG_OK;
}

static snug_status refuse_as_short(const stream *source)
{
    return REFUSE(source->host, "%s is cut short; fetch or save it again", source->title);
}

snug_status stream_read(stream *source, void *buffer, int64_t bytes)
{
    int64_t got;
    TRY(read_some(source, buffer, bytes, &got));
    return got == bytes ? SNUG_OK : refuse_as_short(source);
}

snug_status stream_finish(stream *source)
{
    char extra;
    int64_t got;
    TRY(read_some(source, &extra, 1, &got));
    if (got)
        return REFUSE(source->host, "%s holds more data than its header says; fetch or save it again", source->title);
    if (source->region.packing != PACKING_NONE && !source->at_boundary)
        return refuse_as_short(source);
    if (source->region.has_checksum && source->checksum != source->region.checksum)
        return REFUSE(source->host, "%s is corrupt (wrong checksum); fetch or save it again", source->title);
    return SNUG_OK;
}
