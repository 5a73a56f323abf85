/* Bad samples: each is an error or, if the manifest says so, skipped and counted. */
#ifndef DATA_FAULTS_H
#define DATA_FAULTS_H

#include <snug/plugin.h>

#define SKIP_BAD_OPTION                                                   \
    SNUG_OPTION("skip_bad", BOOL, "false", .flags = SNUG_OPTION_PER_FILE, \
                .help = "skip and count bad samples instead of failing")

/* Passed up like a failure as far as the loop over samples. The host never sees it. */
enum { SAMPLE_SKIPPED = -1 };

typedef struct faults {
    snug_host *host;
    const char *path;
    int64_t line;           /* 0 if the whole file is the sample */
    bool skip, cannot_skip; /* the second: whatever the manifest says */
    int64_t skipped;
    char first[640];
} faults;

faults faults_start(snug_host *host, const char *path);
/* Reports the sample at `path` and `line`. Returns SNUG_BAD_INPUT or SAMPLE_SKIPPED. */
snug_status fault(faults *bad, const char *format, ...) SNUG_PRINTF(2);
/* Says how many were skipped, if any. Fails if no sample is left. */
snug_status faults_report(const faults *bad, const char *path, int64_t kept);

static inline snug_status unless_skipped(snug_status status)
{
    return status == SAMPLE_SKIPPED ? SNUG_OK : status;
}

#endif
