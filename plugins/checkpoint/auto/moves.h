/* The moves of simulated annealing: random edits of a draft, each of which leaves a valid schedule. One shifts a
 * run, adds a recomputation or removes one. */
#ifndef AUTO_MOVES_H
#define AUTO_MOVES_H

#include "draft.h"

typedef struct move_generator {
    draft *work;
    uint64_t random;
    int64_t negligible_bytes; /* buffers up to this size are not worth a move */
    double max_energy_gain;   /* a move that adds more seconds than this would be turned down anyway */
} move_generator;

/* On false, whatever edits it made must be undone. */
bool make_random_move(move_generator *generator);

#endif
