/* W + scale * B A as one weight. DoRA then gives each output's weights their trained length. */
#include "lora.h"

#include "common/util.h"

#include <math.h>

static snug_status transpose(snug_host *host, float **values, int64_t rows, int64_t columns)
{
    float *turned = host->allocate(host, rows * columns * (int64_t)sizeof *turned);
    if (!turned)
        return SNUG_OUT_OF_MEMORY;
    for (int64_t i = 0; i < rows * columns; i++)
        turned[i % columns * rows + i / columns] = (*values)[i];
    host->release(host, *values);
    *values = turned;
    return SNUG_OK;
}

/* Both factors are held as [rank, length], so that a row of the weight adds up rows of one of them. */
static void add_update(const lora *self, const adapted_layer *at, int64_t first, int64_t count, float *values)
{
    const int64_t rows = at->transposed ? at->inner : at->out, columns = at->transposed ? at->out : at->inner;
    const float *down = at->transposed ? self->a : self->b, *across = at->transposed ? self->b : self->a;
    for (int64_t done = 0, length; done < count; done += length) {
        const int64_t row = (first + done) / columns, column = (first + done) % columns;
        length = snug_min(columns - column, count - done);
        for (int64_t k = 0; k < self->rank; k++) {
            const float factor = (float)self->scale * down[k * rows + row], *terms = across + k * columns + column;
            for (int64_t i = 0; i < length; i++)
                values[done + i] += factor * terms[i];
        }
    }
}

static int64_t output_of(const adapted_layer *at, int64_t element)
{
    return at->transposed ? element % at->out : element / at->inner;
}

static snug_status find_gains(snug_host *host, const adapted_layer *at, const char *weight, const snug_base *base)
{
    enum { CHUNK = 1 << 16 };
    lora *self = host->self;
    TRY(peft_read_weight(host, base, at, "lora_magnitude_vector", at->out, &self->gains));
    double *squares = host->allocate(host, at->out * (int64_t)sizeof *squares);
    float *values = host->allocate(host, CHUNK * sizeof *values);
    snug_status status = squares && values ? SNUG_OK : SNUG_OUT_OF_MEMORY;
    for (int64_t first = 0; first < at->out * at->inner && !status; first += CHUNK) {
        const int64_t count = snug_min(CHUNK, at->out * at->inner - first);
        status = base->read(base, weight, first, count, values);
        add_update(self, at, first, count, values);
        for (int64_t i = 0; i < count; i++)
            squares[output_of(at, first + i)] += (double)values[i] * values[i];
    }
    for (int64_t i = 0; i < at->out && !status; i++)
        self->gains[i] = (float)(self->gains[i] / sqrt(squares[i]));
    host->release(host, squares);
    host->release(host, values);
    return status;
}

static snug_status start_layer(snug_host *host, const adapted_layer *at, const char *weight, const snug_base *base)
{
    lora *self = host->self;
    const bool embeds = at->kind == EMBEDDING;
    if (at->groups > 1)
        return host->fail(host, SNUG_BAD_INPUT,
                          "\"%s\" cannot be merged, as its update mixes the convolution's groups; train with it in "
                          "adapter.exclude_modules",
                          at->module);
    TRY(peft_read_weight(host, base, at, embeds ? "lora_embedding_A" : "lora_A.weight", self->rank * at->inner,
                         &self->a));
    TRY(peft_read_weight(host, base, at, embeds ? "lora_embedding_B" : "lora_B.weight", at->out * self->rank,
                         &self->b));
    TRY(transpose(host, &self->b, at->out, self->rank));
    return self->dora ? find_gains(host, at, weight, base) : SNUG_OK;
}

snug_status lora_merge(snug_host *host, const snug_state_chunk *chunk, const char *module, const snug_base *base)
{
    lora *self = host->self;
    adapted_layer at;
    TRY(peft_find_layer(host, chunk->name, module, &at));
    if (!at.module || at.is_bias)
        return SNUG_OK;
    if (chunk->first == 0 || self->merged_module != at.module) {
        self->merged_module = NULL;
        TRY(start_layer(host, &at, chunk->name, base));
        self->merged_module = at.module;
    }
    float *values = chunk->data;
    add_update(self, &at, chunk->first, chunk->count, values);
    for (int64_t i = 0; self->dora && i < chunk->count; i++)
        values[i] *= self->gains[output_of(&at, chunk->first + i)];
    return SNUG_OK;
}
