/* Runtimes for checks. All their host memory lies between guard bytes, which are checked when it is released. */
#ifndef CHECK_RUNTIMES_H
#define CHECK_RUNTIMES_H

#include "subject.h"

#include <snug/snug.h>

/* In the manifest, ' stands for ". */
snug_runtime *open_runtime(const char *manifest);
/* The value is JSON, or else a string. */
void set(snug_runtime *runtime, const char *key, const char *format, ...) SNUG_PRINTF(3);
/* Fails the check with the runtime's message, unless the status is SNUG_OK. */
void must(snug_runtime *runtime, snug_status status);

/* Gives the runtime an entry, and the operators of the subject's file. `entry` may be NULL. */
void add_with_operators(snug_runtime *runtime, const snug_entry *entry);
/* Chooses the subject for a slot of the manifest, with the command's settings. Skips the check if it lacks a required
 * option. */
void choose_subject(snug_runtime *runtime, const char *slot);

/* Calls `use` with an instance of the subject that no runtime is using, between its `create` and `destroy`. A
 * `create` that fails skips the check if the subject depends on the machine. */
void with_instance(void (*use)(snug_host *host, void *argument), void *argument);
/* Fails the check with the message that the instance recorded, unless the status is SNUG_OK. */
void must_on(snug_host *host, snug_status status);
const char *failure_of(const snug_host *host);

/* Of the latest step of any runtime that did not fail. */
extern double last_loss_scale;
/* Counts those of every runtime so far. */
int64_t host_allocations(void);
/* What fills memory that nobody has written. It can be changed, to see whether anything reads it. */
extern unsigned char rubbish;

/* Rubbish, between guard bytes that `free_guarded` checks. `what` names it in the message. */
void *new_guarded(int64_t bytes);
void free_guarded(void *memory, int64_t bytes, const char *what);

uint64_t hash_bytes(uint64_t hash, const void *data, int64_t bytes);
/* A seeded generator, of numbers below `limit`. */
int64_t draw(uint64_t *state, int64_t limit);

#endif
