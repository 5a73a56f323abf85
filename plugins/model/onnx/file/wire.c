#include "wire.h"

#include <inttypes.h>
#include <pb_decode.h>

static bool read_through_window(pb_istream_t *stream, pb_byte_t *out, size_t count)
{
    wire *in = stream->state;
    onnx_model *model = in->model;
    while (count && !model->status) {
        const int64_t offset = in->position - in->window_start;
        if (offset < 0 || offset >= in->window_bytes) {
            const int64_t left = model->file_bytes - in->position;
            in->window_start = in->position;
            in->window_bytes = left < (int64_t)sizeof in->window ? left : (int64_t)sizeof in->window;
            model->status =
                model->host->read_file(model->host, model->file, in->position, in->window, in->window_bytes);
            continue;
        }
        const size_t held = (size_t)(in->window_bytes - offset), taken = count < held ? count : held;
        memcpy(out, in->window + offset, taken);
        out += taken;
        count -= taken;
        in->position += (int64_t)taken;
    }
    return !model->status;
}

static pb_istream_t stream_over(wire *in, int64_t start, int64_t end)
{
    in->position = start;
    return (pb_istream_t){.callback = read_through_window, .state = in, .bytes_left = (size_t)(end - start)};
}

static bool damaged(wire *in, int64_t place)
{
    model_fail(in->model,
               "the field at byte %" PRId64 " of %" PRId64 " cannot be read: the file is truncated or damaged, or is "
               "not ONNX. Copy or export it again",
               place, in->model->file_bytes);
    return false;
}

bool wire_next(wire *in, field *f)
{
    const int64_t place = f->end;
    if (place >= f->limit || in->model->status)
        return false;
    pb_istream_t stream = stream_over(in, place, f->limit);
    pb_wire_type_t type;
    bool ended;
    if (!pb_decode_tag(&stream, &type, &f->number, &ended) || f->number == 0)
        return damaged(in, place);

    uint64_t skipped = 0;
    f->value = 0;
    f->start = in->position;
    if (type == PB_WT_32BIT || type == PB_WT_64BIT)
        skipped = type == PB_WT_32BIT ? 4 : 8;
    else if (type == PB_WT_STRING && pb_decode_varint(&stream, &skipped))
        f->start = in->position;
    else if (type != PB_WT_VARINT || !pb_decode_varint(&stream, &f->value))
        return damaged(in, place);
    if (skipped > stream.bytes_left)
        return damaged(in, place);
    f->end = in->position + (int64_t)skipped;
    return true;
}

static bool advance(wire *in, field *rest, bool decoded)
{
    if (!decoded)
        return damaged(in, rest->start);
    rest->start = in->position;
    return true;
}

bool wire_take_varint(wire *in, field *rest, uint64_t *out_value)
{
    pb_istream_t stream = stream_over(in, rest->start, rest->end);
    return stream.bytes_left && advance(in, rest, pb_decode_varint(&stream, out_value));
}

bool wire_take_float(wire *in, field *rest, float *out_value)
{
    pb_istream_t stream = stream_over(in, rest->start, rest->end);
    return stream.bytes_left && advance(in, rest, pb_decode_fixed32(&stream, out_value));
}

const char *wire_text(wire *in, const field *f, char *buffer, int64_t capacity)
{
    pb_istream_t stream = stream_over(in, f->start, f->end);
    const int64_t length = f->end - f->start;
    buffer[length < capacity && pb_read(&stream, (pb_byte_t *)buffer, (size_t)length) ? length : 0] = 0;
    return buffer;
}
