/* The topic "samples": the first of the training data as the model gets them, and tokens as their text. */
#include "common/text.h"
#include "common/util.h"

#include <snug/report.h>
#include <stdio.h>
#include <stdlib.h>

enum { MORE_FIELDS = 4 };

typedef struct viewer {
    snug_host *host;
    snug_training_data data;
    snug_array *arrays;
    snug_attr *fields; /* a list for each array, and then what is said about the sample */
} viewer;

static snug_status make_room(viewer *self)
{
    snug_host *host = self->host;
    const int32_t count = self->data.field_count;
    self->arrays = host->allocate(host, count * (int64_t)sizeof *self->arrays);
    self->fields = host->allocate(host, (count + MORE_FIELDS) * (int64_t)sizeof *self->fields);
    if (!self->arrays || !self->fields)
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < count; i++) {
        const snug_field *field = &self->data.fields[i];
        const int64_t elements = snug_type_elements(&field->type);
        if (elements > INT32_MAX)
            return host->fail(host, SNUG_BAD_INPUT, "a sample's \"%s\" is too large to show", field->name);
        self->arrays[i] = (snug_array){field->name, field->type, host->allocate(host, snug_type_bytes(&field->type))};
        self->fields[i] =
            (snug_attr){field->name, snug_dtype_is_float(field->type.dtype) ? SNUG_ATTR_FLOATS : SNUG_ATTR_INTS,
                        .data = host->allocate(host, elements * (int64_t)sizeof(int64_t))};
        if (!self->arrays[i].data || !self->fields[i].data)
            return SNUG_OUT_OF_MEMORY;
    }
    return SNUG_OK;
}

static snug_status read_sample(const viewer *self, int64_t index, int64_t *out_count)
{
    const snug_training_data *data = &self->data;
    const snug_read read = {sizeof read, .count = 1, .indexes = &index, .arrays = self->arrays,
                            .flags = SNUG_READ_UNPADDED};
    for (int32_t i = 0; i < data->field_count; i++)
        self->arrays[i].type = data->fields[i].type;
    TRY(data->table->read(data->host, &read, out_count));
    for (int32_t i = 0; i < data->field_count; i++) {
        const snug_dtype dtype = data->fields[i].type.dtype;
        snug_attr *list = &self->fields[i];
        list->count =
            (int32_t)clamp(snug_type_elements(&self->arrays[i].type), 0, snug_type_elements(&data->fields[i].type));
        for (int32_t k = 0; k < list->count; k++) {
            if (list->type == SNUG_ATTR_FLOATS)
                ((double *)list->data)[k] = snug_load_real(self->arrays[i].data, dtype, k);
            else
                ((int64_t *)list->data)[k] = snug_load_integer(self->arrays[i].data, dtype, k);
        }
    }
    return SNUG_OK;
}

/* NULL unless the last field starts with the token that follows each place. That of a preference has a second row. */
static const int64_t *find_next_tokens(const viewer *self, const snug_attr *tokens)
{
    const snug_attr *last = &self->fields[self->data.field_count - 1];
    const bool is_input = last == tokens || snug_is_one_of(last->name, "attention_mask|token_type_ids|position_ids");
    const snug_type *type = &self->arrays[self->data.field_count - 1].type;
    const int32_t rows = type->rank == 3 && type->shape[1] == 2 ? 2 : 1;
    return !is_input && last->type == SNUG_ATTR_INTS && last->count == rows * tokens->count ? last->data : NULL;
}

/* A token counts in the loss if the place before it has a label. */
static snug_status write_text(const viewer *self, const snug_attr *tokens, FILE *out, int64_t *out_targets)
{
    const int64_t *ids = tokens->data, *labels = find_next_tokens(self, tokens);
    const bool is_preference = labels && self->fields[self->data.field_count - 1].count > tokens->count;
    bool is_marked = false;
    for (int64_t i = 0; i <= (int64_t)tokens->count + 1; i++) {
        const int64_t label = labels && i > 0 && i <= tokens->count ? labels[i - 1] : -1;
        bool counts = label >= 0;
        const char *piece = NULL;
        *out_targets += counts;
        if (is_preference && counts && i < tokens->count && label != ids[i]) { /* the end of the chosen reply */
            TRY(self->data.table->decode(self->data.host, label, &piece));
            fprintf(out, "%s%s»", is_marked ? "" : "«", piece);
            counts = is_marked = false;
        }
        if (counts || i < tokens->count)
            TRY(self->data.table->decode(self->data.host, i < tokens->count ? ids[i] : label, &piece));
        fprintf(out, "%s%s", counts == is_marked ? "" : counts ? "«" : "»", piece ? piece : "");
        is_marked = counts;
    }
    return SNUG_OK;
}

static snug_status send_sample(const viewer *self, const snug_subject *subject, int64_t index)
{
    const snug_data *table = self->data.table;
    snug_attrs event = {self->fields, self->data.field_count};
    const snug_attr *named = snug_attr_get(event, "input_ids"), *tokens = named->type ? named : self->fields;
    char source[4096] = "", *text = NULL;
    int64_t targets = 0;
    snug_status status = SNUG_OK;
    if (table->locate)
        table->locate(self->data.host, index, source, sizeof source - 1);
    self->fields[event.count++] = SNUG_INT("sample", index + 1);
    self->fields[event.count++] = SNUG_STRING("source", source);
    if (table->decode && tokens->type == SNUG_ATTR_INTS) {
        size_t bytes;
        FILE *out = open_memstream(&text, &bytes);
        status = out ? write_text(self, tokens, out, &targets) : SNUG_OK;
        if (!out || fclose(out) != 0)
            status = self->host->fail(self->host, SNUG_OUT_OF_MEMORY, "out of memory");
        self->fields[event.count++] = SNUG_STRING("text", text);
        self->fields[event.count++] = SNUG_INT("targets", targets);
    }
    if (!status)
        subject->send(subject, "sample", event);
    free(text);
    return status;
}

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    viewer self = {.host = host};
    TRY(subject->open_data(subject, &self.data));
    TRY(make_room(&self));
    const int64_t total = self.data.samples < 0 ? self.data.batch : snug_min(self.data.batch, self.data.samples);
    for (int64_t index = 0, count = 1; index < total && (count || self.data.samples != SNUG_STREAM); index++) {
        TRY(host->poll_cancel(host));
        TRY(read_sample(&self, index, &count));
        if (count)
            TRY(send_sample(&self, subject, index));
    }
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .flags = SNUG_REPORT_PLANS, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "samples",
                                 .summary = "the first training samples, as the model gets them",
                                 .table = &table};

SNUG_PLUGIN(&entry)
