/* The bytes of a GGUF file, version 3. */
#include "gguf.h"

enum { VERSION = 3, ALIGNMENT = 32, COUNTS_OFFSET = 8, CHUNK_ELEMENTS = 1 << 18, EXTRA_TENSORS = 2 };
static const char MAGIC[4] = {'G', 'G', 'U', 'F'};

#define PUT(self, type, value) output_write(&(self)->file, &(type){(type)(value)}, sizeof(type))

void gguf_item(gguf *self, const char *text)
{
    PUT(self, uint64_t, strlen(text));
    output_write(&self->file, text, (int64_t)strlen(text));
}

static void put_key(gguf *self, const char *key, uint32_t type)
{
    char whole[128];
    snprintf(whole, sizeof whole, "%s%s", key[0] == '.' ? self->architecture : "", key);
    gguf_item(self, whole);
    PUT(self, uint32_t, type);
    self->keys++;
}

void gguf_count(gguf *self, const char *key, int64_t value)
{
    put_key(self, key, GGUF_UINT32);
    PUT(self, uint32_t, value);
}

void gguf_real(gguf *self, const char *key, double value)
{
    put_key(self, key, GGUF_FLOAT32);
    PUT(self, float, value);
}

void gguf_flag(gguf *self, const char *key, bool value)
{
    put_key(self, key, GGUF_BOOL);
    PUT(self, uint8_t, value);
}

void gguf_text(gguf *self, const char *key, const char *text)
{
    put_key(self, key, GGUF_STRING);
    gguf_item(self, text);
}

void gguf_array(gguf *self, const char *key, uint32_t type, int64_t count)
{
    put_key(self, key, GGUF_ARRAY);
    PUT(self, uint32_t, type);
    PUT(self, uint64_t, count);
}

snug_status gguf_refuse(const gguf *self, const char *what)
{
    return self->from->host->fail(self->from->host, SNUG_BAD_INPUT,
                                  "%s: llama.cpp cannot run %s; export with the format huggingface", self->from->folder,
                                  what);
}

static void align(gguf *self)
{
    static const char zeros[ALIGNMENT];
    output_write(&self->file, zeros, round_up(self->file.bytes, ALIGNMENT) - self->file.bytes);
}

/* ggml lists axes from the innermost. */
static void put_table(gguf *self)
{
    int64_t offset = 0;
    for (const gguf_tensor *at = self->tensors; at < self->tensors + self->tensor_count; at++) {
        gguf_item(self, at->name);
        PUT(self, uint32_t, at->rank);
        if (at->rank == 2)
            PUT(self, uint64_t, at->columns);
        PUT(self, uint64_t, at->rows);
        PUT(self, uint32_t, at->encoding);
        PUT(self, uint64_t, offset);
        offset += round_up(encoded_bytes(at->encoding, at->rows * at->columns), ALIGNMENT);
    }
}

/* `given` has `rows` of the tensor's rows, as the weight holds them. */
static snug_status put_rows(gguf *self, const gguf_tensor *tensor, const float *given, int64_t rows, float *line)
{
    const int64_t head = tensor->head_rows, columns = tensor->columns;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t source = head ? row - row % head + row % 2 * (head / 2) + row % head / 2 : row;
        for (int64_t i = 0; i < columns; i++)
            line[i] =
                (given[tensor->transposed ? i * rows + source : source * columns + i] + tensor->offset) * tensor->gain;
        TRY(write_encoded(&self->file, tensor->encoding, tensor->name, line, columns));
    }
    return SNUG_OK;
}

static snug_status put_tensor(gguf *self, const gguf_tensor *tensor)
{
    snug_host *host = self->from->host;
    align(self);
    if (!tensor->from)
        return write_encoded(&self->file, tensor->encoding, tensor->name, tensor->values, tensor->rows);
    const int64_t wanted = tensor->transposed ? tensor->rows : ceil_div(CHUNK_ELEMENTS, tensor->columns);
    const int64_t most = snug_min(tensor->rows, round_up(wanted, snug_max(tensor->head_rows, 1)));
    float *line = host->allocate(host, (most + 1) * tensor->columns * (int64_t)sizeof *line);
    snug_status status = line ? SNUG_OK : SNUG_OUT_OF_MEMORY;
    for (int64_t row = 0; row < tensor->rows && !status; row += most) {
        const int64_t rows = snug_min(most, tensor->rows - row);
        float *given = line + tensor->columns;
        status = read_weight(self->from, tensor->from, row * tensor->columns, rows * tensor->columns, given);
        status = status ? status : put_rows(self, tensor, given, rows, line);
    }
    host->release(host, line);
    return status;
}

static snug_status put_all(gguf *self, snug_status (*describe)(gguf *))
{
    output_write(&self->file, MAGIC, sizeof MAGIC);
    PUT(self, uint32_t, VERSION);
    output_write(&self->file, (const int64_t[2]){0}, 2 * sizeof(int64_t));
    TRY(describe(self));
    output_patch(&self->file, COUNTS_OFFSET, (const int64_t[]){self->tensor_count, self->keys}, 2 * sizeof(int64_t));
    put_table(self);
    for (int32_t i = 0; i < self->tensor_count; i++)
        TRY(put_tensor(self, &self->tensors[i]));
    align(self);
    return SNUG_OK;
}

/* A slip of the hand must not cost the model's own weights. */
static bool holds_something_else(const char *path)
{
    char start[sizeof MAGIC];
    FILE *there = fopen(path, "rbe");
    const size_t bytes = there ? fread(start, 1, sizeof start, there) : 0;
    if (there)
        fclose(there);
    return bytes > 0 && (bytes < sizeof start || memcmp(start, MAGIC, sizeof start) != 0);
}

snug_status gguf_write(const exporter *from, snug_status (*describe)(gguf *self))
{
    snug_host *host = from->host;
    gguf self = {from, .tensors = host->allocate(host, (from->count + EXTRA_TENSORS) * (int64_t)sizeof *self.tensors)};
    if (!self.tensors)
        return SNUG_OUT_OF_MEMORY;
    snug_status status = output_open(host, from->path, &self.file);
    if (!status && holds_something_else(from->path))
        status = host->fail(host, SNUG_BAD_INPUT, "%s exists, and is no GGUF file; name another", from->path);
    status = output_close(&self.file, status ? status : put_all(&self, describe));
    host->release(host, self.tensors);
    return status;
}
