#include "data/shared/sequences.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <stdio.h>

enum { DEFAULT_LENGTH = 512, SMALLEST_BUCKET = 16 };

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
    batches->max_example =
        fixed || asked || saved_length > 0 ? batches->max_length : snug_max(batches->max_length, DEFAULT_LENGTH);
    return SNUG_OK;
}

static int64_t bucket(const sequences *batches, int64_t longest)
{
    int64_t length = SMALLEST_BUCKET;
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
    TRY(fields_offer(memory, &batches->fields, input ? input->name : role_names[ROLE_TOKENS], ROLE_TOKENS, row));
    for (int32_t role = ROLE_MASK; role <= ROLE_POSITIONS; role++)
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
    const int64_t length = sequences_shape(batches, read, sequences_window(batches, 0).count - batches->shifts);
    for (int64_t row = 0; row < read->count; row++) {
        const sequence sample = sequences_window(batches, read->indexes[row]);
        TRY(sequences_fill(host, batches, read, row, length, &sample));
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

int64_t sequences_shape(const sequences *batches, const snug_read *read, int64_t longest)
{
    const int64_t length = bucket(batches, longest);
    for (int32_t f = 0; f < batches->fields.bound_count; f++) {
        snug_type *type = &read->arrays[f].type; /* which may have more axes, of length 1 */
        for (int32_t axis = 1; axis < type->rank; axis++)
            type->shape[axis] = snug_min(type->shape[axis], length);
    }
    return length;
}

static snug_status copy_tokens(snug_host *host, const sequences *batches, int64_t first, int64_t count,
                               const snug_array *array, int64_t place)
{
    char block[8192];
    const int32_t size = batches->format.bytes;
    for (int64_t done = 0, step; done < count; done += step) {
        step = snug_min((int64_t)sizeof block / size, count - done);
        TRY(file_read(host, batches->tokens, (first + done) * size, block, step * size));
        const int64_t good =
            convert_numbers(batches->format, block, step, 1, array->type.dtype, array->data, place + done);
        if (good < step)
            return REFUSE(host, "token %" PRId64 " of %s is %.0f, which the model's %s cannot hold",
                          first + done + good, batches->path, load_number(batches->format, block + good * size),
                          snug_dtype_name(array->type.dtype));
    }
    return SNUG_OK;
}

static void fill(const snug_array *array, int64_t place, int64_t count, int64_t value, int64_t step)
{
    for (int64_t i = 0; i < count; i++)
        store_integer(array->type.dtype, array->data, place + i, value + i * step);
}

snug_status sequences_fill(snug_host *host, const sequences *batches, const snug_read *read, int64_t row,
                           int64_t length, const sequence *sample)
{
    const int64_t inputs = sample->count - batches->shifts, place = row * length,
                  unscored = snug_max(sample->prompt - 1, 0);
    for (int32_t f = 0; f < batches->fields.bound_count; f++) {
        const snug_array *array = &read->arrays[f];
        const snug_range range = batches->fields.bound[f].range;
        switch (batches->fields.bound_roles[f]) {
        case ROLE_TOKENS:
            TRY(copy_tokens(host, batches, sample->first, inputs, array, place));
            fill(array, place + inputs, length - inputs, batches->padding, 0);
            break;
        case ROLE_MASK:
            fill(array, place, inputs, 1, 0);
            fill(array, place + inputs, length - inputs, 0, 0);
            break;
        case ROLE_SEGMENTS: fill(array, place, length, 0, 0); break;
        case ROLE_POSITIONS: fill(array, place, length, 0, 1); break;
        case ROLE_NEXT_TOKENS:
            fill(array, place, length, range.low < range.high ? range.exempt : USUAL_IGNORE_INDEX, 0);
            TRY(copy_tokens(host, batches, sample->first + 1 + unscored, inputs - unscored, array, place + unscored));
            break;
        default: TRY(store_or_refuse(host, array, row, sample->label, batches->path, sample->line));
        }
    }
    return SNUG_OK;
}
