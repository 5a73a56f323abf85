#include "history.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

snug_status history_read(trainer *self)
{
    json_error_t error;
    json_t *notes = json_loads(self->run->notes ? self->run->notes : "{}", 0, &error);
    json_int_t stale = 0, bytes = 0, samples = 0;
    int keeps_best = true;
    /* Format 1 does not say when it last evaluated, and did so before each snapshot where that was due. */
    json_int_t evaluated =
        json_object_get(notes, "metrics_bytes") ? json_integer_value(json_object_get(notes, "step")) : 0;
    const char *unwritten = "", *metric = "loss";
    double best = INFINITY;
    const bool valid = notes && !json_unpack_ex(notes, &error, 0, "{s?F s?I s?I s?I s?s s?s s?b s?I}", "best_loss",
                                                &best, "stale_evaluations", &stale, "evaluated_step", &evaluated,
                                                "metrics_bytes", &bytes, "unwritten", &unwritten, "metric", &metric,
                                                "keeps_best", &keeps_best, "eval_samples", &samples);
    /* The best of another metric says nothing of this one. */
    const bool is_same = strcmp(metric, self->metric) == 0;
    self->history =
        (history){is_same ? best : INFINITY, keeps_best, samples, is_same ? stale : 0, evaluated, bytes, ""};
    snprintf(self->history.unwritten, sizeof self->history.unwritten, "%s", unwritten);
    json_decref(notes);
    return valid ? SNUG_OK
                 : self->host->fail(self->host, SNUG_BAD_INPUT, "the snapshot's record is not valid: %s", error.text);
}

static char *print_member(char *at, const char *end, const char *key, const char *text)
{
    at += snprintf(at, (size_t)(end - at), ", \"%s\": \"", key);
    for (const unsigned char *next = (const unsigned char *)text; *next; next++)
        at += snprintf(at, (size_t)(end - at), *next < ' ' || *next > '~' || strchr("\"\\", *next) ? "\\u%04x" : "%c",
                       *next);
    return at + snprintf(at, (size_t)(end - at), "\"");
}

/* It allocates nothing, so that the notes are whole even when memory has run out. */
void history_note(trainer *self)
{
    const history *known = &self->history;
    char *at = self->notes, *const end = at + sizeof self->notes;
    at += snprintf(
        at, (size_t)(end - at), "{\"stale_evaluations\": %lld, \"evaluated_step\": %lld, \"metrics_bytes\": %lld",
        (long long)known->stale_evaluations, (long long)known->evaluated_step, (long long)known->metrics_bytes);
    if (isfinite(known->best_loss))
        at += snprintf(at, (size_t)(end - at), ", \"best_loss\": %.17e, \"keeps_best\": %s, \"eval_samples\": %lld",
                       known->best_loss, known->keeps_best ? "true" : "false", (long long)known->eval_samples);
    at = print_member(print_member(at, end, "metric", self->metric), end, "unwritten", known->unwritten);
    snprintf(at, (size_t)(end - at), "}");
    self->run->notes = self->notes;
}
