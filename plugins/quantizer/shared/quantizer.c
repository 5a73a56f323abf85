/* A weight's blocks are [outputs, inputs / 32, bytes of a block], whichever way round the weight lies, as in a GGUF
 * file. They are rounded a band of outputs at a time, and chunks are copied out of the band. */
#include "quantizer/shared/quantizer.h"

#include "common/json_file.h"
#include "common/match.h"
#include "common/util.h"

#include <inttypes.h>

enum { BAND_BYTES = 128 << 10, READ_BLOCKS = 512 };

typedef struct quantizer {
    const char *name;
    block_format format;
    json_t *transposed; /* for each weight that is rounded: whether it is [inputs, outputs] */
    int64_t refused_width;
    struct {
        const void *weight;         /* its entry in `transposed`, or NULL while the band holds nothing */
        int64_t first, count, room; /* in bytes of the weight's blocks */
        uint8_t *data;
    } band;
    float values[READ_BLOCKS * BLOCK_WEIGHTS];
} quantizer;

snug_status quantizer_create(snug_host *host, const char *name, block_format format)
{
    quantizer *self = host->self = host->allocate(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    self->name = name;
    self->format = format;
    return (self->transposed = json_object()) ? SNUG_OK : host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
}

void quantizer_destroy(snug_host *host)
{
    if (host->self)
        json_decref(((quantizer *)host->self)->transposed);
}

/* The weight of a linear layer, or SNUG_NO_VALUE if the node is none. */
static snug_value weight_of(snug_graph *graph, const snug_node *node, bool *out_transposed)
{
    if (!snug_node_is(node, "matmul") || snug_type_of(graph, operand(node, 1))->rank != 2)
        return SNUG_NO_VALUE;
    const snug_node *view = made_by(graph, operand(node, 1), "transpose");
    const snug_value weight = view ? operand(view, 0) : operand(node, 1);
    *out_transposed =
        (view && snug_attr_ints(view->attrs, "axes")[0] == 1) == snug_attr_int(node->attrs, "transpose_b");
    return graph->value(graph, weight)->kind == SNUG_VALUE_STATE ? weight : SNUG_NO_VALUE;
}

static snug_value output_weight(snug_graph *graph)
{
    snug_value weight = SNUG_NO_VALUE;
    for (int32_t i = graph->node_count(graph) - 1; i >= 0 && !weight; i--)
        weight = weight_of(graph, graph->node(graph, i), &(bool){false});
    return weight;
}

/* Whether linear layers alone read it, which a table that is tied to one does not. */
static bool is_linear(snug_graph *graph, snug_value weight, bool *out_transposed)
{
    const int32_t uses = graph->value(graph, weight)->uses;
    for (int32_t use = 0; use < uses; use++) {
        const snug_node *reader = graph->user(graph, weight, use);
        if (snug_node_is(reader, "transpose"))
            reader = graph->user(graph, reader->output, 0);
        if (weight_of(graph, reader, out_transposed) != weight)
            return false;
    }
    return uses > 0;
}

static snug_status make_room(snug_host *host, const snug_type *blocks)
{
    quantizer *self = host->self;
    const int64_t room = snug_max(snug_min(snug_type_bytes(blocks), BAND_BYTES), blocks->shape[1] * self->format);
    if (room <= self->band.room)
        return SNUG_OK;
    host->release(host, self->band.data);
    self->band.weight = NULL;
    self->band.room = (self->band.data = host->allocate(host, room)) ? room : 0;
    return self->band.data ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static void choose(snug_host *host, snug_graph *graph, snug_value weight, snug_type *out_type)
{
    quantizer *self = host->self;
    const snug_value_info *info = graph->value(graph, weight);
    bool transposed = false;
    if (!is_linear(graph, weight, &transposed) || weight == output_weight(graph) || !snug_type_elements(&info->type))
        return;
    const int64_t inputs = info->type.shape[!transposed];
    if (inputs % BLOCK_WEIGHTS) {
        if (inputs != self->refused_width)
            host->log(host, SNUG_LOG_WARNING,
                      "%s rounds inputs in blocks of %d, so layers with %" PRId64
                      " inputs stay as they are, such as %s",
                      self->name, BLOCK_WEIGHTS, inputs, info->name);
        self->refused_width = inputs;
        return;
    }
    *out_type = (snug_type){SNUG_U8, 3, {info->type.shape[transposed], inputs / BLOCK_WEIGHTS, self->format}};
    if (make_room(host, out_type) ||
        json_object_set_new_nocheck(self->transposed, info->name, json_integer(transposed)))
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while rounding %s", info->name);
}

static snug_value dequantize(snug_host *host, snug_graph *graph, snug_value blocks, snug_dtype dtype)
{
    const quantizer *self = host->self;
    const bool transposed = json_integer_value(json_object_get(self->transposed, graph->value(graph, blocks)->name));
    return graph->add(
        graph, "dequantize", SNUG_VALUES(blocks),
        SNUG_ATTRS(SNUG_STRING("format", self->name), SNUG_INT("to", dtype), SNUG_FLAG("transpose", transposed)));
}

static snug_status refuse_values(snug_host *host, const char *weight)
{
    return host->fail(host, SNUG_BAD_INPUT,
                      "\"%s\" holds a value that is not finite, or too large for %s; do without quantize", weight,
                      ((const quantizer *)host->self)->name);
}

static snug_status round_rows(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    quantizer *self = host->self;
    const int64_t first = self->band.first / self->format, blocks = self->band.count / self->format;
    for (int64_t done = 0; done < blocks; done += READ_BLOCKS) {
        const int64_t count = snug_min(blocks - done, READ_BLOCKS);
        TRY(base->read(base, chunk->name, (first + done) * BLOCK_WEIGHTS, count * BLOCK_WEIGHTS, self->values));
        if (!round_to_blocks(self->format, self->values, count, self->band.data + done * self->format))
            return refuse_values(host, chunk->name);
    }
    return SNUG_OK;
}

/* The band's outputs are a piece of each row of the weight, and 32 such pieces give each output a block. */
static snug_status round_columns(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    quantizer *self = host->self;
    const int64_t outputs = chunk->type.shape[0], pitch = chunk->type.shape[1] * self->format;
    const int64_t first = self->band.first / pitch, count = self->band.count / pitch;
    for (int64_t block = 0; block < chunk->type.shape[1]; block++) {
        for (int64_t i = 0; i < BLOCK_WEIGHTS; i++)
            TRY(base->read(base, chunk->name, (block * BLOCK_WEIGHTS + i) * outputs + first, count,
                           self->values + i * count));
        for (int64_t output = 0; output < count; output++) {
            float column[BLOCK_WEIGHTS];
            for (int64_t i = 0; i < BLOCK_WEIGHTS; i++)
                column[i] = self->values[i * count + output];
            if (!round_to_blocks(self->format, column, 1, self->band.data + output * pitch + block * self->format))
                return refuse_values(host, chunk->name);
        }
    }
    return SNUG_OK;
}

static snug_status quantize(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    quantizer *self = host->self;
    const json_t *transposed = json_object_get(self->transposed, chunk->name);
    const int64_t pitch = chunk->type.shape[1] * self->format, end = chunk->first + chunk->count;
    for (int64_t at = chunk->first, count; at < end; at += count) {
        if (self->band.weight != transposed || at < self->band.first || at >= self->band.first + self->band.count) {
            self->band.weight = NULL;
            self->band.first = at / pitch * pitch;
            self->band.count = snug_min(snug_min(self->band.room / pitch, READ_BLOCKS) * pitch,
                                        snug_type_bytes(&chunk->type) - self->band.first);
            TRY((json_integer_value(transposed) ? round_columns : round_rows)(host, chunk, base));
            self->band.weight = transposed;
        }
        count = snug_min(end, self->band.first + self->band.count) - at;
        memcpy((char *)chunk->data + (at - chunk->first), self->band.data + (at - self->band.first), (size_t)count);
    }
    return SNUG_OK;
}

const snug_quantizer quantizer_table = {sizeof quantizer_table, choose, dequantize, quantize};
