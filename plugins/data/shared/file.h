/* Files that are read in place and never mapped, so that they take none of the budget. */
#ifndef DATA_FILE_H
#define DATA_FILE_H

#include <snug/plugin.h>

/* A part of a file in memory, which serves reads for as long as the file stays the same. */
typedef struct file_cache {
    char *data;
    int64_t offset, bytes;
    uint64_t stamp; /* of the file's size and times when it was copied */
} file_cache;

/* All zeros is a closed file. */
typedef struct data_file {
    const char *path; /* borrowed; NULL when closed */
    int descriptor;
    int64_t bytes;
    bool is_pipe;
    file_cache cache;
} data_file;

/* Refuses anything but a regular file. */
snug_status file_open(snug_host *host, const char *path, data_file *out_file);
/* The name "-" stands for standard input. */
snug_status file_open_or_pipe(snug_host *host, const char *path, data_file *out_file);
/* An empty file with no name, on a disk if there is one, that goes when it is closed. Messages call it `purpose`. */
snug_status file_open_temporary(snug_host *host, const char *purpose, data_file *out_file);
/* The same, for a file that can be done without. Returns false if no disk takes one. */
bool file_open_on_disk(const char *purpose, data_file *out_file);
void file_close(data_file *file);

/* Under SNUG_DATA_MAY_CACHE: copies those bytes into memory, unless they are too many. No write may follow. */
snug_status file_fill_cache(snug_host *host, data_file *file, int64_t offset, int64_t bytes);
void file_drop_cache(snug_host *host, data_file *file);
/* Before each batch: reads go to the file again if it has changed. */
void file_check_cache(data_file *file);
/* A hint that those bytes will soon be read. */
void file_prefetch(const data_file *file, int64_t offset, int64_t bytes);

/* Reads exactly that many bytes. Any thread may call it. */
snug_status file_read(snug_host *host, const data_file *file, int64_t offset, void *buffer, int64_t bytes);
/* Reads what there is, and nothing only at the end. A pipe ignores `offset`. */
snug_status file_read_some(snug_host *host, const data_file *file, int64_t offset, void *buffer, int64_t capacity,
                           int64_t *out_bytes);
/* Mixes those bytes into `*key`. */
snug_status file_hash(snug_host *host, const data_file *file, int64_t offset, int64_t bytes, uint64_t *key);
snug_status file_write(snug_host *host, data_file *file, int64_t offset, const void *buffer, int64_t bytes);

bool is_folder(const char *path);
/* What follows the last slash. */
const char *file_name(const char *path);

#endif
