/* Defines the block kernels, and their table under the name BLOCKS_TABLE. */
#include "transforms.h"

const block_kernels BLOCKS_TABLE = {
    .lanes = LANES,
    .panel = PANEL,
    .depth = LANES == 16 ? 384 : 256,
    .columns = LANES == 16 ? 256 : 192,
    .copy = block_copy,
    .zero = block_zero,
    .add = block_add,
    .pack_left = block_pack_left,
    .pack_right = block_pack_right,
    .multiply = block_multiply,
    .spread = tile_spread,
    .collect = tile_collect,
};
