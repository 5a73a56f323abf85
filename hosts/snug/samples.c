#include "samples.h"

#include <inttypes.h>
#include <snug/util.h>
#include <stdlib.h>

enum { MOST_SAMPLES = 1000000, SHOWN_VALUES = 12 };

typedef struct kept_sample {
    struct kept_sample *next;
    int32_t count;
    snug_attr fields[];
} kept_sample;

static bool keep_field(snug_attr field, snug_attr *out_copy)
{
    const int64_t kept = field.type == SNUG_ATTR_INTS ? field.count : snug_min(field.count, SHOWN_VALUES);
    void *values = malloc((size_t)kept * sizeof(int64_t));
    *out_copy = field;
    out_copy->name = strdup(field.name);
    out_copy->data = values ? memcpy(values, field.data, (size_t)kept * sizeof(int64_t)) : NULL;
    return out_copy->name && values;
}

bool samples_hear(samples *kept, const char *event, snug_attrs fields)
{
    if (strcmp(event, "sample") != 0)
        return kept->is_decoding; /* ids with no tokenizer are shown as numbers */
    kept_sample *added = calloc(1, sizeof *added + (size_t)fields.count * sizeof *added->fields);
    kept->lacks_memory |= !added;
    if (!added)
        return true;
    for (; added->count < fields.count; added->count++)
        kept->lacks_memory |= !keep_field(fields.items[added->count], &added->fields[added->count]);
    *(kept->last ? &kept->last->next : &kept->first) = added;
    kept->last = added;
    return true;
}

static void show_numbers(FILE *out, const snug_attr *field)
{
    fprintf(out, "  %s:", field->name);
    for (int32_t i = 0; i < field->count && i < SHOWN_VALUES; i++) {
        if (field->type == SNUG_ATTR_INTS)
            fprintf(out, " %" PRId64, ((const int64_t *)field->data)[i]);
        else
            fprintf(out, " %.6g", ((const double *)field->data)[i]);
    }
    fprintf(out, field->count > SHOWN_VALUES ? " ... (%d values)\n" : "\n", field->count);
}

/* A control character of the data must not reach a terminal. */
static void show_token(FILE *out, snug_runtime *runtime, int64_t id)
{
    const char *text = "";
    snug_decode_token(runtime, id, &text);
    for (; *text; text++) {
        if (*text == '\n')
            fputs("\n  ", out);
        else
            fprintf(out, ((uint8_t)*text < ' ' && *text != '\t') || *text == 0x7F ? "\\x%02x" : "%c", *text);
    }
}

/* Each label is the next token, so a token counts if the place before it has one. `labels` may be NULL. */
static void show_text(const display *screen, snug_runtime *runtime, const snug_attr *tokens, const int64_t *labels)
{
    const int64_t *ids = tokens->data;
    bool is_marked = false;
    fputs("  ", screen->out);
    for (int32_t i = 0; i <= tokens->count + 1; i++) {
        const bool counts = labels && i > 0 && i <= tokens->count && labels[i - 1] >= 0;
        if (counts != is_marked)
            fputs(screen->terminal ? (counts ? "\033[1;32m«" : "»\033[0m") : (counts ? "«" : "»"), screen->out);
        is_marked = counts;
        if (counts || i < tokens->count)
            show_token(screen->out, runtime, i < tokens->count ? ids[i] : labels[i - 1]);
    }
    fputc('\n', screen->out);
}

static void show_sample(const display *screen, snug_runtime *runtime, const kept_sample *sample, int64_t number)
{
    const snug_attrs fields = {sample->fields, sample->count};
    const snug_attr *tokens = snug_attr_get(fields, "input_ids"), *target = &sample->fields[sample->count - 1];
    const bool is_text = tokens->type == SNUG_ATTR_INTS && !snug_decode_token(runtime, 0, &(const char *){NULL});
    const bool shifts = is_text && target != tokens && target->type == SNUG_ATTR_INTS && target->count == tokens->count;
    int32_t counted = 0;
    for (int32_t i = 0; shifts && i < target->count; i++)
        counted += ((const int64_t *)target->data)[i] >= 0;
    fprintf(screen->out, "%sSample %" PRId64, number > 1 ? "\n" : "", number);
    fprintf(screen->out, shifts ? ": %d tokens in, and %d «marked» ones in the loss\n" : is_text ? ": %d tokens\n" : "\n", tokens->count, counted);
    if (is_text)
        show_text(screen, runtime, tokens, shifts ? target->data : NULL);
    for (const snug_attr *field = sample->fields; field <= target; field++)
        if (!is_text || field->count != tokens->count || (field == target && !shifts))
            show_numbers(screen->out, field);
}

snug_status samples_show(samples *kept, snug_runtime *runtime, const char *count, display *screen)
{
    char *end, batch[24];
    const long long wanted = strtoll(count ? count : "3", &end, 10);
    if (*end || wanted < 1 || wanted > MOST_SAMPLES) {
        display_event(screen, "error", SNUG_ATTRS(SNUG_STRING("message", "--count takes a number from 1 to 1000000")));
        return SNUG_BAD_INPUT;
    }
    snprintf(batch, sizeof batch, "%lld", wanted);
    SNUG_TRY(snug_set(runtime, "parallel", "null"));
    SNUG_TRY(snug_set(runtime, "train.micro_batch", "null"));
    SNUG_TRY(snug_set(runtime, "train.batch", batch));
    snug_status status = snug_describe(runtime, "samples");
    if (!status && kept->lacks_memory) {
        display_event(screen, "error", SNUG_ATTRS(SNUG_STRING("message", "out of memory")));
        status = SNUG_OUT_OF_MEMORY;
    }
    kept->is_decoding = true;
    for (int64_t number = 1; kept->first; number++) {
        kept_sample *sample = kept->first;
        if (!status)
            show_sample(screen, runtime, sample, number);
        for (int32_t i = 0; i < sample->count; i++) {
            free((void *)sample->fields[i].name);
            free((void *)sample->fields[i].data);
        }
        kept->first = sample->next;
        free(sample);
    }
    return status;
}
