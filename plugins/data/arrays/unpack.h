/* Makes an array's samples readable in any order. */
#ifndef ARRAYS_UNPACK_H
#define ARRAYS_UNPACK_H

#include "header.h"

/* Plain row-major data, in the array's own file or in a temporary copy. */
typedef struct unpacked {
    const data_file *file;
    int64_t offset;
    data_file copy; /* the caller closes it, also after a failure */
} unpacked;

/* The memory that unpacking takes while it runs. */
int64_t unpack_bytes(region place, const array_header *header);
snug_status unpack(snug_host *host, const char *title, region place, const array_header *header, unpacked *out_data);

#endif
