/* The dynamic 8-bit maps of Dettmers et al., in which `adamw8bit_update` keeps its moments, for C and CUDA.
 *
 * A block is divided by its absmax, and a magnitude becomes the rank of the nearest of: 0; the middles of the equal
 * steps of each decade d, which runs from 10^(d - 7) to 10^(d - 6) and has 2^(d + spare) steps; and 1. `spare` is 1 for
 * the unsigned map, whose code is the rank, and 0 for the signed one, whose code is 127 plus or minus the rank.
 *
 * So where the float `rank + spare + 0.5` is 2^(d + spare) * f with f from 1 to 2, the magnitude is
 * 10^(d - 6) * (0.9 * f - 0.8), and kernels need no search. */
#ifndef COMMON_DYNAMIC_MAP_H
#define COMMON_DYNAMIC_MAP_H

enum { DYNAMIC_BLOCK = 256, DYNAMIC_DECADES = 7, DYNAMIC_SIGNED_ZERO = 127 };

/* Halfway from the last value of decade d, which ends at `end`, to the next value. */
#define DYNAMIC_LIMIT(d, end, spare) \
    ((end) * (1 + ((d) == DYNAMIC_DECADES - 1 ? -0.225F : 0.9F) / (float)(1 << ((d) + (spare)))))
/* Halfway from 0 to the least value of the signed map. */
#define DYNAMIC_SIGNED_LEAST 2.75e-7F

#endif
