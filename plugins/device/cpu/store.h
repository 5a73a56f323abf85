/* A store is a file with no name, so that nothing is left of it however the process ends. */
#ifndef CPU_DEVICE_STORE_H
#define CPU_DEVICE_STORE_H

#include <snug/device.h>

struct snug_store {
    int file;
    int64_t bytes;
};

snug_status store_open(snug_host *host, const char *directory, int64_t bytes, snug_store **out_store);
void store_close(snug_host *host, snug_store *store);
/* These return 0 or an errno value. */
int store_write(const snug_store *store, int64_t offset, const void *from, int64_t bytes);
int store_read(const snug_store *store, int64_t offset, void *to, int64_t bytes);

#endif
