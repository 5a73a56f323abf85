/* ggml's block formats. A block is 32 weights: a float16 scale d, and an integer q for each.
 *
 * Q8_0  32 int8; a weight is d * q
 * Q4_0  16 bytes, whose low nibbles are weights 0 to 15 and whose high ones 16 to 31; a weight is d * (q - 8) */
#ifndef COMMON_GGML_BLOCKS_H
#define COMMON_GGML_BLOCKS_H

#include <stdbool.h>
#include <stdint.h>

enum { BLOCK_WEIGHTS = 32, BLOCK_SCALE_BYTES = 2 };

/* Each is numbered by the bytes of its block. */
typedef enum block_format { Q4_0 = 18, Q8_0 = 34 } block_format;

/* Rounds `count` blocks as ggml does. Returns false if a weight is not finite, or its scale too large for float16. */
bool round_to_blocks(block_format format, const float *weights, int64_t count, uint8_t *out_blocks);

#endif
