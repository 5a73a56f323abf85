/* The headers of NumPy's .npy files and of IDX files. */
#ifndef ARRAYS_HEADER_H
#define ARRAYS_HEADER_H

#include "data/shared/convert.h"
#include "stream.h"

typedef struct array_header {
    number_format format; /* its kind is 0 if the array does not hold plain numbers */
    char numpy_type[32];
    snug_type type; /* the first axis is the sample */
    bool fortran_order;
    int64_t header_bytes;
} array_header;

/* Reads from the start of the stream, and checks the shape against the limits and the size of the file. */
snug_status header_read(stream *source, array_header *out_header);

static inline int64_t header_data_bytes(const array_header *header)
{
    return snug_type_elements(&header->type) * header->format.bytes;
}

#endif
