/* Protobuf fields, read by nanopb through a window on one of the host's files. Data that is skipped is never read. */
#ifndef ONNX_WIRE_H
#define ONNX_WIRE_H

#include "../model.h"

typedef struct wire {
    onnx_model *model; /* takes the errors */
    int64_t position, window_start, window_bytes;
    uint8_t window[8192];
} wire;

typedef struct field {
    uint32_t number;
    uint64_t value;     /* of a varint */
    int64_t start, end; /* the bytes of the value, so that packed and single numbers read alike */
    int64_t limit;      /* the end of the enclosing message */
} field;

/* for (field f = wire_open(message); wire_next(in, &f);) visits a message's fields until it or the model ends. */
static inline field wire_open(const field *message)
{
    return (field){.end = message->start, .limit = message->end};
}
bool wire_next(wire *in, field *f);

/* Each takes one number from the front of `rest`, and returns false when there is none. */
bool wire_take_varint(wire *in, field *rest, uint64_t *out_value);
bool wire_take_float(wire *in, field *rest, float *out_value);

/* Gives "" if the text does not fit, or cannot be read. */
const char *wire_text(wire *in, const field *f, char *buffer, int64_t capacity);

#endif
