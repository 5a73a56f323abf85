#include "label_lists.h"

#include "data/shared/check.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"

#include <stdio.h>

#define END_OF_LIST (-1.0)

bool is_label_list(const corpus *text, const json_t *label)
{
    return json_is_array(label) || (text->takes_label_lists && span_starts_with(span_of_json(label), span_of("[")));
}

/* Numbers alone could be classes or a row of 0 and 1, and would not say how many classes there are. */
static snug_status mark_item(corpus *text, const json_t *item, double *out_mark)
{
    char name[MAX_NAME_BYTES];
    if (json_is_integer(item) && classes_are_listed(text->classes))
        return classes_mark_number(text->classes, json_number_value(item), &text->bad, out_mark);
    if (!json_is_string(item) || json_string_length(item) >= sizeof name)
        return fault(&text->bad, "a list of labels holds class names, or their numbers if \"classes\" lists the names");
    snprintf(name, sizeof name, "%s", json_string_value(item));
    return classes_mark_name(text->classes, trim_spaces(name), &text->bad, out_mark);
}

static snug_status add_items(corpus *text, const json_t *list)
{
    ledger *memory = text->tokenizer->memory;
    size_t flags = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        double mark = 0;
        flags += json_is_integer(item) && (json_integer_value(item) == 0 || json_integer_value(item) == 1);
        if (flags > 2)
            return fault(&text->bad, "its labels look like a 0 or 1 for each class; list only the classes that it has");
        TRY(mark_item(text, item, &mark));
        TRY(buffer_append(memory, &text->label_lists, &mark, sizeof mark));
    }
    return buffer_append(memory, &text->label_lists, &(double){END_OF_LIST}, sizeof(double));
}

snug_status label_list_read(corpus *text, json_t *label, double *out_place)
{
    const int64_t before = text->label_lists.bytes, first = BUFFER_COUNT(text->label_lists, double);
    json_auto_t *parsed = NULL;
    json_error_t error;
    if (!text->takes_label_lists)
        return fault(&text->bad, "its label is a list; for several labels, set \"loss\" to \"bce_with_logits\"");
    if (!is_label_list(text, label) || (!before && spool_bytes(&text->examples)))
        return fault(&text->bad, "some labels are lists and others are not; make each a list");
    if (json_is_string(label)) {
        TRY(parse_sample(text->bad.host, span_of_json(label), 0, &parsed, &error));
        if (!parsed)
            return fault(&text->bad, "its labels are no JSON list, such as [\"a\", \"b\"]: %s", error.text);
    }
    const snug_status status = add_items(text, parsed ? parsed : label);
    if (status)
        text->label_lists.bytes = before;
    *out_place = (double)first;
    return status;
}

snug_status label_lists_offer(const corpus *text, field_list *fields)
{
    const int32_t classes = text->classes->names.count;
    if (classes == 0)
        return REFUSE(text->bad.host, "every list of labels in %s is empty", text->bad.path);
    for (int32_t i = 0; i < fields->count; i++)
        if (fields->roles[i] == ROLE_LABEL)
            fields->offered[i].type = (snug_type){SNUG_F32, 2, {1, classes}};
    return SNUG_OK;
}

snug_status label_lists_write(const corpus *text, const field_list *fields, const snug_read *read)
{
    const snug_field *field = fields_bound(fields, ROLE_LABEL);
    if (!field)
        return SNUG_OK;
    snug_array *array = &read->arrays[field - fields->bound];
    const int64_t classes = array->type.shape[1] = field->type.shape[1];
    memset(array->data, 0, (size_t)(read->count * classes * snug_dtype_bytes(array->type.dtype)));
    for (int64_t row = 0; row < read->count; row++) {
        sequence sample;
        const int64_t bytes = sizeof sample;
        TRY(file_read(text->bad.host, &text->examples.file, read->indexes[row] * bytes, &sample, bytes));
        for (const double *mark = (const double *)text->label_lists.data + (int64_t)sample.label; *mark >= 0; mark++)
            store_real(array->type.dtype, array->data, row * classes + (int64_t)classes_label(text->classes, *mark), 1);
    }
    return SNUG_OK;
}
