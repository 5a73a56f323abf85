/* Random edits of a draft, each of which leaves a valid schedule. */
#ifndef AUTO_MOVES_H
#define AUTO_MOVES_H

#include "draft.h"

typedef struct mover {
    draft *work;
    uint64_t random;
    int64_t slight_bytes; /* buffers up to this size are not worth a move */
    double allowance;     /* a move that adds more seconds than this would be turned down anyway */
} mover;

/* On false, whatever edits it made must be undone. */
bool make_random_move(mover *hand);

#endif
