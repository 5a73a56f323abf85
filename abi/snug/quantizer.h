/* Kind "quantizer": holds weights of the frozen base in fewer bits, as blocks of bytes. The manifest's key `quantize`
 * names it. Graphs read the blocks in those weights' place, and all else, such as an export, still reads the weights.
 * An instance outlives swaps. */
#ifndef SNUG_QUANTIZER_H
#define SNUG_QUANTIZER_H

#include "adapter.h"

typedef struct snug_quantizer {
    uint32_t size;
    /* [plan] Asked of each weight of the base, in the first forward graph as the model built it. To round the weight,
     * gives its blocks a type. Errors go through graph->fail. */
    void (*choose)(snug_host *host, snug_graph *graph, snug_value weight, snug_type *out_type);
    /* [plan] Adds the nodes that give one reader the rounded weight, in that dtype. `blocks` has the weight's name. */
    snug_value (*dequantize)(snug_host *host, snug_graph *graph, snug_value blocks, snug_dtype dtype);
    /* [step] Fills a chunk of the blocks, which has the weight's name, from the weight in `base`. The result must not
     * depend on how it is chunked. It runs while loading, and in steps for blocks that the budget has no room for. */
    snug_status (*quantize)(snug_host *host, const snug_state_chunk *chunk, const snug_base *base);
} snug_quantizer;

#endif
