/* Texts to embed have a row each, so their fields are [samples, texts, tokens]. Two replies are packed into one row, as
 * SNUG_LOSS_OF_PREFERENCES describes. Either way the first axis counts samples, so no split parts a group. */
#include "groups.h"

#include "data/shared/check.h"

int64_t group_row_length(group_kind kind, const sequence *texts, int64_t count)
{
    if (kind == GROUP_PREFERENCES)
        return texts[0].count - 1 + texts[1].count - 1;
    int64_t longest = 2; /* the model would take a last axis of 1 for one text */
    for (int64_t i = 0; i < count; i++)
        longest = snug_max(longest, texts[i].count);
    return longest;
}

int64_t group_samples(const corpus *text)
{
    return text->examples.file.bytes / (int64_t)sizeof(sequence) / snug_max(text->group.size, 1);
}

static bool has_rows(const corpus *text, int32_t role)
{
    return text->group.kind == GROUP_EMBEDDINGS || role == ROLE_NEXT_TOKENS;
}

snug_status group_offer(const corpus *text, const snug_data_context *context, sequences *batches)
{
    field_list *fields = &batches->fields;
    batches->packs = batches->shifts;
    TRY(sequences_offer(text->tokenizer->memory, context, batches, text->longest, SNUG_I64));
    fields->count -= fields->roles[fields->count - 1] == ROLE_LABEL;
    for (int32_t i = 0; i < fields->count; i++)
        if (has_rows(text, fields->roles[i]))
            fields->offered[i].type = (snug_type){SNUG_I64, 3, {1, text->group.size, batches->last_bucket}};
    return SNUG_OK;
}

static snug_status read_texts(const corpus *text, int64_t index, sequence *out_texts)
{
    const int64_t bytes = text->group.size * (int64_t)sizeof *out_texts;
    return file_read(text->bad.host, &text->examples.file, index * bytes, out_texts, bytes);
}

snug_status group_find(const corpus *text, int64_t index, sequence *out_whole)
{
    sequence texts[MAX_GROUP_TEXTS];
    TRY(read_texts(text, index, texts));
    *out_whole = texts[0];
    for (int64_t i = 1; i < text->group.size; i++)
        out_whole->count += texts[i].count;
    return SNUG_OK;
}

/* Pads one row of each field, and makes `out_row` a batch of that alone. */
static void start_row(const corpus *text, const sequences *batches, const snug_read *read, int64_t sample, int64_t row,
                      int64_t length, snug_read *out_row)
{
    for (int32_t f = 0; f < batches->fields.bound_count; f++) {
        const snug_array *whole = &read->arrays[f];
        const int64_t before =
            has_rows(text, batches->fields.bound_roles[f]) ? sample * text->group.size + row : sample;
        out_row->arrays[f] = (snug_array){whole->name,
                                          {whole->type.dtype, 2, {1, length}},
                                          (char *)whole->data + before * length * snug_dtype_bytes(whole->type.dtype)};
    }
    sequences_pad(batches, out_row, 1, length);
}

static void mark_chosen(const sequences *batches, const snug_read *row, int64_t length, int64_t chosen)
{
    for (int32_t f = 0; f < batches->fields.bound_count; f++)
        for (int64_t i = 0; i < length && batches->fields.bound_roles[f] == ROLE_NEXT_TOKENS; i++)
            store_integer(row->arrays[f].type.dtype, row->arrays[f].data, length + i, i < chosen);
}

static snug_status write_sample(const corpus *text, const sequences *batches, const snug_read *read, int64_t sample,
                                int64_t length)
{
    sequence texts[MAX_GROUP_TEXTS];
    snug_array arrays[MAX_FIELDS];
    snug_read row = {sizeof row, .arrays = arrays};
    const bool embeds = text->group.kind == GROUP_EMBEDDINGS;
    TRY(read_texts(text, read->indexes[sample], texts));
    for (int64_t i = 0; i < text->group.size; i++) {
        if (embeds || i == 0)
            start_row(text, batches, read, sample, i, length, &row);
        TRY(sequences_fill(text->bad.host, batches, &row, embeds || i == 0 ? 0 : texts[0].count - 1, length,
                           &texts[i]));
    }
    if (!embeds)
        mark_chosen(batches, &row, length, texts[0].count - 1);
    return SNUG_OK;
}

snug_status group_read(const corpus *text, const sequences *batches, const snug_read *read, int64_t *out_count)
{
    sequence texts[MAX_GROUP_TEXTS];
    int64_t longest = 0;
    for (int64_t i = 0; i < read->count; i++) {
        TRY(read_texts(text, read->indexes[i], texts));
        longest = snug_max(longest, group_row_length(text->group.kind, texts, text->group.size));
    }
    const int64_t length = sequences_bucket(batches, read, longest);
    for (int32_t f = 0; f < batches->fields.bound_count; f++)
        read->arrays[f].type.shape[read->arrays[f].type.rank - 1] = length;
    for (int64_t i = 0; i < read->count; i++)
        TRY(write_sample(text, batches, read, i, length));
    *out_count = read->count;
    return SNUG_OK;
}
