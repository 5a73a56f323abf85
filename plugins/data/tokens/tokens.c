/* A flat file of little-endian token ids, cut into windows whose labels are the next tokens. */
#include "data/shared/check.h"
#include "data/shared/sequences.h"

#include <inttypes.h>

typedef struct tokens {
    ledger memory;
    data_file file;
    sequences batches;
} tokens;

/* No vocabulary reaches 2^20, so the upper half of a 32-bit id is tiny, while in a file of 16-bit ids every second
 * one looks like the rest. */
static snug_status detect_bits(snug_host *host, const data_file *file, int64_t *out_bits)
{
    char block[16384];
    const int64_t bytes = snug_min(sizeof block, file->bytes);
    int64_t largest[2] = {0, 0};
    TRY(file_read(host, file, 0, block, bytes));
    if (bytes >= 6 && memcmp(block, "\x93NUMPY", 6) == 0)
        return REFUSE(host, "%s is an .npy file; write the bare ids with the array's tofile method", file->path);
    if (*out_bits)
        return SNUG_OK;
    for (int64_t i = 0; i < bytes / 2; i++)
        largest[i % 2] = snug_max(largest[i % 2], (int64_t)load_unsigned(block + 2 * i, 2, false));
    if (file->bytes % 4 || largest[1] >= 16)
        *out_bits = 16;
    else if (largest[1] == 0 || largest[0] >= 256)
        *out_bits = 32;
    else
        return REFUSE(host, "%s could hold ids of 16 or of 32 bits; set \"bits\"", file->path);
    return SNUG_OK;
}

static snug_status describe(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    tokens *self = ledger_create_self(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    const char *path = snug_attr_string(host->options, "path");
    int64_t bits = snug_attr_int(host->options, "bits");
    TRY(file_open(host, path, &self->file));
    TRY(detect_bits(host, &self->file, &bits));
    if (bits != 16 && bits != 32)
        return REFUSE(host, "\"bits\" must be 16 or 32");
    if (self->file.bytes % (bits / 8))
        return REFUSE(host, "%s has %" PRId64 " bytes, which is not a whole number of %" PRId64 "-bit ids", path,
                      self->file.bytes, bits);
    sequences *batches = &self->batches;
    *batches = (sequences){
        .path = path, .tokens = &self->file, .format = {'u', (int32_t)bits / 8, false}, .shifts = label_name(context)};
    TRY(sequences_choose_length(host, context, 0, batches));
    if ((out_info->samples = sequences_count_windows(batches)) == 0)
        return REFUSE(host, "%s has no samples: it needs at least two tokens", path);
    TRY(sequences_offer(&self->memory, context, batches, sequences_window(batches, 0).count - batches->shifts,
                        SNUG_I64));
    out_info->overlap = batches->shifts;
    fields_describe(&batches->fields, &self->memory, out_info);
    return context->flags & SNUG_DATA_MAY_CACHE ? file_fill_cache(host, &self->file, 0, self->file.bytes) : SNUG_OK;
}

static snug_status bind_fields(snug_host *host, const snug_field *fields, int32_t count)
{
    return fields_bind(host, &((tokens *)host->self)->batches.fields, fields, count);
}

static snug_status read_samples(snug_host *host, const snug_read *read, int64_t *out_count)
{
    tokens *self = host->self;
    file_check_cache(&self->file);
    return sequences_read_windows(host, &self->batches, read, out_count);
}

static void drop_cache(snug_host *host)
{
    if (host->self)
        file_drop_cache(host, &((tokens *)host->self)->file);
}

static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    sequences_locate_window(&((const tokens *)host->self)->batches, index, out_text, capacity);
}

static snug_status identify(snug_host *host, int64_t index, uint64_t *out_key, double *out_target)
{
    const sequences *batches = &((const tokens *)host->self)->batches;
    const sequence window = sequences_window(batches, index);
    *out_target = 0;
    return sequences_identify(host, batches, &window, out_key);
}

static void destroy(snug_host *host)
{
    if (host->self)
        file_close(&((tokens *)host->self)->file);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH | SNUG_OPTION_REQUIRED, .help = "the file of ids"),
    SNUG_OPTION("bits", INT, NULL, .flags = SNUG_OPTION_PER_FILE, .min = 16, .max = 32,
                .help = "16 or 32; by default the ids tell"),
    MAX_LENGTH_OPTION,
    {0},
};

static const snug_data table = {.size = sizeof table,
                                .describe = describe,
                                .bind = bind_fields,
                                .read = read_samples,
                                .locate = locate,
                                .identify = identify,
                                .drop_cache = drop_cache};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "data",
    .name = "tokens",
    .summary = "a flat file of 16- or 32-bit token ids, for predicting the next token",
    .options = options,
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
