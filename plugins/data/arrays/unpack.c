#include "unpack.h"

#include "data/shared/check.h"

/* A stored array is checked against its CRC only up to this size, so that huge data opens at once. */
#define MAX_CHECKED_BYTES ((int64_t)1 << 30)

enum { TILE_SIDE = 256 };

static bool needs_transposing(const array_header *header)
{
    return header->fortran_order && header->type.rank > 1 && header_data_bytes(header) > 0;
}

static int64_t tile_bytes(const array_header *header)
{
    return snug_min((int64_t)TILE_SIDE * TILE_SIDE * header->format.bytes, header_data_bytes(header));
}

int64_t unpack_bytes(region place, const array_header *header)
{
    return snug_max(place.packing == PACKING_NONE ? 0 : STREAM_HELD_BYTES,
                    needs_transposing(header) ? tile_bytes(header) : 0);
}

/* With no `copy` it only checks. */
static snug_status drain(stream *source, int64_t bytes, data_file *copy)
{
    char block[32768];
    for (int64_t done = 0, step; done < bytes; done += step) {
        step = snug_min(sizeof block, bytes - done);
        TRY(source->host->poll_cancel(source->host));
        TRY(stream_read(source, block, step));
        if (copy)
            TRY(file_write(source->host, copy, done, block, step));
    }
    return stream_finish(source);
}

/* Where a sample's element lies in Fortran order, given where it lies in row-major order. */
static int64_t fortran_place(const snug_type *type, int64_t element)
{
    int64_t place = 0;
    for (int32_t axis = type->rank - 1; axis > 0; axis--) {
        place = place * type->shape[axis] + element % type->shape[axis];
        element /= type->shape[axis];
    }
    return place;
}

static snug_status transpose(snug_host *host, const array_header *header, const unpacked *from, char *tile,
                             data_file *to)
{
    const int64_t size = header->format.bytes, samples = header->type.shape[0];
    const int64_t width = snug_type_elements(&header->type) / samples;
    char run[TILE_SIDE * sizeof(double)];
    for (int64_t top = 0; top < samples; top += TILE_SIDE) {
        for (int64_t left = 0; left < width; left += TILE_SIDE) {
            const int64_t rows = snug_min(TILE_SIDE, samples - top), columns = snug_min(TILE_SIDE, width - left);
            TRY(host->poll_cancel(host));
            for (int64_t column = 0; column < columns; column++) {
                const int64_t first = fortran_place(&header->type, left + column) * samples + top;
                TRY(file_read(host, from->file, from->offset + first * size, run, rows * size));
                for (int64_t row = 0; row < rows; row++)
                    memcpy(tile + (row * columns + column) * size, run + row * size, (size_t)size);
            }
            const int64_t rows_at_once = columns == width ? rows : 1;
            for (int64_t row = 0; row < rows; row += rows_at_once)
                TRY(file_write(host, to, ((top + row) * width + left) * size, tile + row * columns * size,
                               rows_at_once * columns * size));
        }
    }
    return SNUG_OK;
}

static snug_status reorder(snug_host *host, const char *title, const array_header *header, unpacked *data)
{
    data_file copy = {0};
    char *tile = host->allocate(host, tile_bytes(header));
    if (!tile)
        return SNUG_OUT_OF_MEMORY;
    snug_status status = file_open_temporary(host, title, &copy);
    if (status == SNUG_OK)
        status = transpose(host, header, data, tile, &copy);
    host->release(host, tile);
    file_close(&data->copy);
    *data = (unpacked){&data->copy, 0, copy};
    return status;
}

snug_status unpack(snug_host *host, const char *title, region place, const array_header *header, unpacked *out_data)
{
    const bool packed = place.packing != PACKING_NONE;
    *out_data = (unpacked){.file = packed ? &out_data->copy : place.file,
                           .offset = (packed ? 0 : place.offset) + header->header_bytes};
    if (packed)
        TRY(file_open_temporary(host, title, &out_data->copy));
    if (packed || (place.has_checksum && place.bytes <= MAX_CHECKED_BYTES)) {
        stream source;
        snug_status status = stream_open(host, title, place, &source);
        if (status == SNUG_OK)
            status = drain(&source, header->header_bytes + header_data_bytes(header), packed ? &out_data->copy : NULL);
        stream_close(&source);
        TRY(status);
    }
    return needs_transposing(header) ? reorder(host, title, header, out_data) : SNUG_OK;
}
