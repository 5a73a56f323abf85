/* The directory of a ZIP or ZIP64 archive. libzip does not tell where a member's bytes lie, which reading a stored
 * array in place needs. */
#ifndef ARRAYS_ZIP_H
#define ARRAYS_ZIP_H

#include "stream.h"

#define ZIP_MAX_MEMBERS 4096
#define ZIP_MAX_NAME 1024

typedef struct zip_directory {
    const data_file *file;
    int64_t count, next_offset;
} zip_directory;

typedef struct zip_member {
    char name[ZIP_MAX_NAME + 1];
    region region;
} zip_member;

snug_status zip_open(snug_host *host, const data_file *file, zip_directory *out_directory);
/* Call it `count` times. */
snug_status zip_next(snug_host *host, zip_directory *directory, zip_member *out_member);

#endif
