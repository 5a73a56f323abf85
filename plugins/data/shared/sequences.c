#include "data/shared/sequences.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <stdio.h>

enum { DEFAULT_LENGTH = 512, LONGEST_DEFAULT = 2048, SMALLEST_BUCKET = 16 };

static const char *const role_names[] = {"input_ids", "attention_mask", "token_type_ids", "position_ids"};

snug_status sequences_choose_length(snug_host *host, const snug_data_context *context, int64_t saved_length,
                                    sequences *batches)
{
    const snug_model_input *input = main_input(context, role_names[ROLE_TOKENS]);
    const int64_t asked = snug_attr_int(host->options, "max_length"), fixed = fixed_length(input, 1);
    const int64_t usual = saved_length > 0             ? saved_length
                          : input && input->typical[1] ? input->typical[1]
                                                       : DEFAULT_LENGTH;
    if (asked && fixed && asked != fixed)
        return REFUSE(host,
                      "\"max_length\" is %" PRId64 ", but the model takes exactly %" PRId64 " tokens; leave it out",
                      asked, fixed);
    batches->is_fixed = fixed != 0;
    batches->max_length = snug_min(fixed ? fixed : asked ? asked : usual, MAX_SEQUENCE_LENGTH);
    const int64_t most = model_described(context).max_length;
    const int64_t longest = most > 0 ? snug_min(most, LONGEST_DEFAULT) : snug_max(batches->max_length, DEFAULT_LENGTH);
    batches->max_example = fixed || asked || saved_length > 0 ? batches->max_length : longest;
    return SNUG_OK;
}

int64_t sequences_bucket(const sequences *batches, const snug_read *read, int64_t longest)
{
    int64_t length = SMALLEST_BUCKET;
    if (read_flags(read) & SNUG_READ_UNPADDED)
        return longest;
    while (length < longest)
        length *= 2;
    return batches->is_fixed ? batches->last_bucket : snug_min(length, batches->last_bucket);
}

snug_status sequences_offer(ledger *memory, const snug_data_context *context, sequences *batches, int64_t longest,
                            snug_dtype label_dtype)
{
    batches->last_bucket = batches->is_fixed ? batches->max_length : longest;
    const snug_type row = {SNUG_I64, 2, {1, batches->last_bucket}};
    const snug_model_input *input = main_input(context, role_names[ROLE_TOKENS]);
    const char *labels = label_name(context);
    batches->model_shifts =
        context->model->size > offsetof(snug_model_info, shifts_labels) && context->model->shifts_labels;
    TRY(fields_offer(memory, &batches->fields, input ? input->name : role_names[ROLE_TOKENS], ROLE_TOKENS, row));
    /* A model that takes packed samples pays for telling them apart, so it gets positions only if they are packed. */
    const int32_t withheld = batches->packs                                  ? ROLE_MASK
                             : model_described(context).takes_packed_samples ? ROLE_POSITIONS
                                                                             : ROLE_TOKENS;
    for (int32_t role = ROLE_MASK; role <= ROLE_POSITIONS; role++)
        if (role != withheld)
            TRY(fields_offer(memory, &batches->fields, role_names[role], role, row));
    if (!labels)
        return SNUG_OK;
    return batches->shifts
               ? fields_offer(memory, &batches->fields, labels, ROLE_NEXT_TOKENS, row)
               : fields_offer(memory, &batches->fields, labels, ROLE_LABEL, (snug_type){label_dtype, 1, {1}});
}

static int64_t count_tokens(const sequences *batches)
{
    return batches->tokens->bytes / batches->format.bytes;
}

int64_t sequences_count_windows(const sequences *batches)
{
    return (snug_max(count_tokens(batches) - batches->shifts, 0) + batches->max_length - 1) / batches->max_length;
}

sequence sequences_window(const sequences *batches, int64_t index)
{
    const int64_t first = index * batches->max_length;
    return (sequence){.first = first,
                      .count = snug_min(batches->max_length + batches->shifts, count_tokens(batches) - first)};
}

void sequences_locate_window(const sequences *batches, int64_t index, char *out_text, int64_t capacity)
{
    snprintf(out_text, (size_t)capacity, "%s from token %" PRId64, batches->path, index * batches->max_length);
}

snug_status sequences_read_windows(snug_host *host, const sequences *batches, const snug_read *read, int64_t *out_count)
{
    const int64_t longest =
        sequences_window(batches, read_flags(read) & SNUG_READ_UNPADDED ? read->indexes[0] : 0).count;
    const int64_t length = sequences_bucket(batches, read, longest - batches->shifts);
    sequences_pad(batches, read, read->count, length);
    for (int64_t row = 0; row < read->count; row++) {
        const sequence sample = sequences_window(batches, read->indexes[row]);
        TRY(sequences_fill(host, batches, read, row * length, length, &sample));
    }
    *out_count = read->count;
    return SNUG_OK;
}

snug_status sequences_identify(snug_host *host, const sequences *batches, const sequence *sample, uint64_t *out_key)
{
    const int64_t bytes = batches->format.bytes;
    *out_key = 0;
    return file_hash(host, batches->tokens, sample->first * bytes, sample->count * bytes, out_key);
}

static void fill(const snug_array *array, int64_t place, int64_t count, int64_t value, int64_t step)
{
    int64_t *wide = array->type.dtype == SNUG_I64 ? array->data : NULL;
    for (int64_t i = 0; i < count; i++) {
        if (wide)
            wide[place + i] = value + i * step;
        else
            store_integer(array->type.dtype, array->data, place + i, value + i * step);
    }
}

static int64_t ignored_label(const snug_field *field)
{
    return field->range.low < field->range.high ? field->range.exempt : USUAL_IGNORE_INDEX;
}

void sequences_pad(const sequences *batches, const snug_read *read, int64_t rows, int64_t length)
{
    for (int32_t f = 0; f < batches->fields.bound_count; f++) {
        snug_array *array = &read->arrays[f]; /* which may have more axes, of length 1 */
        const int32_t role = batches->fields.bound_roles[f];
        const int64_t value = role == ROLE_TOKENS        ? batches->padding
                              : role == ROLE_NEXT_TOKENS ? ignored_label(&batches->fields.bound[f])
                                                         : 0;
        array->type.shape[0] = rows;
        for (int32_t axis = 1; axis < array->type.rank; axis++)
            array->type.shape[axis] =
                axis == 1 && length > batches->last_bucket ? length : snug_min(array->type.shape[axis], length);
        for (int64_t row = 0; row < rows && role != ROLE_LABEL; row++)
            fill(array, row * length, length, value, role == ROLE_POSITIONS);
    }
}

void sequences_set_positions(const sequences *batches, const snug_read *read, int64_t place, int64_t count,
                             int64_t first, int64_t step)
{
    for (int32_t f = 0; f < batches->fields.bound_count; f++)
        if (batches->fields.bound_roles[f] == ROLE_POSITIONS)
            fill(&read->arrays[f], place, count, first, step);
}

/* Leaves of each token what the field's role takes. */
static void read_marks(const sequences *batches, int32_t field, int32_t *tokens, int64_t count)
{
    const int32_t role = batches->fields.bound_roles[field],
                  ignored = (int32_t)ignored_label(&batches->fields.bound[field]);
    for (int64_t i = 0; i < count; i++) {
        if (role == ROLE_SEGMENTS)
            tokens[i] = (tokens[i] & ~TOKEN_UNSCORED) >> TOKEN_TYPE_SHIFT;
        else
            tokens[i] = role == ROLE_NEXT_TOKENS && tokens[i] & TOKEN_UNSCORED
                            ? ignored
                            : tokens[i] & ((1 << TOKEN_TYPE_SHIFT) - 1);
    }
}

/* The tokens that were read last, which serve all of a short sample's fields. */
typedef struct token_block {
    int64_t first, end, limit;
    int32_t bytes[2048];
} token_block;

static snug_status take_tokens(snug_host *host, const sequences *batches, token_block *held, int64_t first,
                               int64_t count, void *out)
{
    const int64_t size = batches->format.bytes;
    if (first < held->first || first + count > held->end) {
        held->first = first;
        held->end = snug_min(first + (int64_t)sizeof held->bytes / size, held->limit);
        TRY(file_read(host, batches->tokens, first * size, held->bytes, (held->end - first) * size));
    }
    memcpy(out, (const char *)held->bytes + (first - held->first) * size, (size_t)(count * size));
    return SNUG_OK;
}

static snug_status copy_tokens(snug_host *host, const sequences *batches, token_block *held, int32_t field,
                               int64_t first, int64_t count, const snug_array *array, int64_t place)
{
    int32_t block[sizeof held->bytes / sizeof *held->bytes];
    const int32_t size = batches->format.bytes;
    for (int64_t done = 0, step; done < count; done += step) {
        step = snug_min((int64_t)sizeof block / size, count - done);
        TRY(take_tokens(host, batches, held, first + done, step, block));
        if (batches->has_marks)
            read_marks(batches, field, block, step);
        const int64_t good =
            convert_numbers(batches->format, block, step, 1, array->type.dtype, array->data, place + done);
        if (good < step)
            return REFUSE(host, "token %" PRId64 " of %s is %.0f, which the model's %s cannot hold",
                          first + done + good, batches->path,
                          load_number(batches->format, (const char *)block + good * size),
                          snug_dtype_name(array->type.dtype));
    }
    return SNUG_OK;
}

snug_status sequences_fill(snug_host *host, const sequences *batches, const snug_read *read, int64_t place,
                           int64_t length, const sequence *sample)
{
    const int64_t inputs = sample->count - batches->shifts;
    token_block held;
    held.first = held.end = 0;
    held.limit = sample->first + sample->count;
    for (int32_t f = 0; f < batches->fields.bound_count; f++) {
        const snug_array *array = &read->arrays[f];
        const int32_t role = batches->fields.bound_roles[f];
        if (role == ROLE_LABEL)
            TRY(store_or_refuse(host, array, place / length, sample->label, batches->path, sample->line));
        else if (role == ROLE_MASK || role == ROLE_POSITIONS)
            fill(array, place, inputs, role == ROLE_MASK, role == ROLE_POSITIONS);
        else if (role == ROLE_NEXT_TOKENS && batches->model_shifts)
            TRY(copy_tokens(host, batches, &held, f, sample->first + 1, inputs - 1, array, place + 1));
        else if (role != ROLE_SEGMENTS || batches->has_marks)
            TRY(copy_tokens(host, batches, &held, f, sample->first + (role == ROLE_NEXT_TOKENS), inputs, array, place));
    }
    return SNUG_OK;
}
