#include "metrics.h"

#include "folder.h"
#include "tensorboard.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

static snug_status cannot_write(const trainer *self)
{
    return self->host->fail(self->host, SNUG_IO_ERROR, "cannot write %s/" METRICS_FILE ": %s", self->dir,
                            strerror(errno));
}

/* A line that a full disk cut short is taken back. A step's stays in the history, and so is written after a resume. */
static snug_status flush(trainer *self)
{
    history *known = &self->history;
    const int64_t bytes = (int64_t)strlen(known->unwritten);
    for (int64_t done = 0, put; done < bytes; done += snug_max(put, 0)) {
        put = write(self->metrics, known->unwritten + done, (size_t)(bytes - done));
        if (put < 0 && errno != EINTR) {
            const snug_status status = cannot_write(self);
            (void)!ftruncate(self->metrics, known->metrics_bytes);
            return status;
        }
    }
    known->metrics_bytes += bytes;
    known->unwritten[0] = 0;
    return SNUG_OK;
}

snug_status metrics_open(trainer *self)
{
    if (self->lock < 0)
        return SNUG_OK;
    if (self->metrics < 0)
        self->metrics = openat(self->lock, METRICS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    const int64_t bytes = self->metrics < 0 ? -1 : lseek(self->metrics, 0, SEEK_END);
    self->history.metrics_bytes = self->ours ? clamp(bytes, 0, self->history.metrics_bytes) : 0;
    if (bytes < 0 || (bytes > 0 && ftruncate(self->metrics, self->history.metrics_bytes)))
        return cannot_write(self);
    self->ours = true;
    return flush(self);
}

static snug_status append(trainer *self, const char *event, snug_attrs fields)
{
    TRY(flush(self));
    char *line = self->history.unwritten;
    size_t length = (size_t)snprintf(line, METRICS_LINE_BYTES, METRICS_START "\"%s\"", event);
    for (const snug_attr *field = fields.items; field < fields.items + fields.count; field++) {
        /* Lists, such as the confusion matrix, would swell the file. */
        if (field->type > SNUG_ATTR_FLOAT || length + strlen(field->name) + 64 > METRICS_LINE_BYTES)
            continue;
        char value[32] = "null";
        if (field->type == SNUG_ATTR_INT)
            snprintf(value, sizeof value, "%lld", (long long)field->integer);
        else if (field->type == SNUG_ATTR_BOOL)
            snprintf(value, sizeof value, "%s", field->integer ? "true" : "false");
        else if (isfinite(field->real))
            snprintf(value, sizeof value, "%.9g", field->real);
        length += (size_t)snprintf(line + length, METRICS_LINE_BYTES - length, ", \"%s\": %s", field->name, value);
    }
    snprintf(line + length, METRICS_LINE_BYTES - length, "}\n");
    const snug_status status = flush(self);
    if (strcmp(event, "eval") == 0) /* one that fails is made again */
        line[0] = 0;
    return status;
}

snug_status metrics_append(trainer *self, const char *event, snug_attrs fields)
{
    if (self->metrics >= 0)
        TRY(append(self, event, fields));
    tensorboard_append(self, event, fields);
    return self->dir[0] ? agree(self) : SNUG_OK;
}
