/* Runs the snug command in the scratch folder. */
#ifndef TESTS_COMMAND_PROCESS_H
#define TESTS_COMMAND_PROCESS_H

#include "support/harness.h"

#include <sys/types.h>

typedef struct outcome {
    int exit_status; /* minus the signal, if one ended it */
    const char *out, *errors;
    int64_t resident_bytes; /* at the peak, as the kernel counts */
} outcome;

/* `words` are split at spaces, and ' stands for ". Standard output goes to `terminal`, if that is not NULL. */
pid_t start_snug(const char *words, const char *terminal);
outcome finish_snug(pid_t process);
outcome run_snug(const char *format, ...) SNUG_PRINTF(1);
/* Waits until the running command has printed these words. */
void await_output(const char *words);
void write_manifest(const char *name, const char *text);

#endif
