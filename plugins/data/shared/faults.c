#include "data/shared/faults.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

faults faults_start(snug_host *host, const char *path)
{
    return (faults){.host = host, .path = path, .skip = snug_attr_int(host->options, "skip_bad")};
}

snug_status fault(faults *bad, const char *format, ...)
{
    if (bad->skip && bad->skipped++)
        return SAMPLE_SKIPPED;
    char cause[400], line[32] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    make_printable(cause);
    if (bad->line)
        snprintf(line, sizeof line, " line %" PRId64, bad->line);
    if (!bad->skip)
        return REFUSE(bad->host, "%s%s: %s%s", bad->path, line, cause,
                      bad->cannot_skip ? "" : " (\"skip_bad\": true skips such samples)");
    snprintf(bad->first, sizeof bad->first, "%s%s: %s", bad->path, line, cause);
    make_printable(bad->first);
    return SAMPLE_SKIPPED;
}

snug_status faults_report(const faults *bad, const char *path, int64_t kept)
{
    if (kept == 0)
        return REFUSE(bad->host, "%s has no %s%s", path,
                      bad->skipped ? "good samples; the first bad one is " : "samples", bad->first);
    if (bad->skipped)
        bad->host->log(bad->host, SNUG_LOG_WARNING, "skipped %" PRId64 " bad sample%s in %s; the first is %s",
                       bad->skipped, bad->skipped == 1 ? "" : "s", path, bad->first);
    return SNUG_OK;
}
