/* Weights and snapshots as safetensors files. A snapshot's last tensor is its checksum. */
#ifndef STANDARD_FILES_H
#define STANDARD_FILES_H

#include <snug/trainer.h>

/* The XXH3-64 of every byte before it, little-endian. */
#define CHECKSUM_TENSOR "snug.checksum"

#ifdef HAVE_XXHASH_DISPATCH /* the same hashes, on the widest vectors that the CPU has */
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

enum { BUFFER_BYTES = 1 << 20 };

snug_status save_file(snug_host *host, const snug_saving *saving);
/* With no `add_tensor` and `add_metadata`, it only checks the file. */
snug_status list_file(snug_host *host, snug_loading *loading);
snug_status compare_identities(snug_host *host, const char *path, const char *saved, const char *own, int32_t match);

#endif
