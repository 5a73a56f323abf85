/* The memory profile: the live bytes at each of a row of slots, as a segment tree over their changes from slot to
 * slot. */
#ifndef AUTO_PROFILE_H
#define AUTO_PROFILE_H

#include "checkpoint/shared/planner.h"

enum { SLOTS_PER_LEAF = 8 };

typedef struct stretch {
    int64_t change; /* from before its first slot to its last */
    int64_t peak;   /* above the level before its first slot */
} stretch;

typedef struct profile {
    int32_t leaf_count; /* a power of two */
    int64_t *changes;
    stretch *nodes; /* the root is 1, and the children of k are 2k and 2k + 1 */
    bool *is_stale;
    int32_t *stale;  /* leaves, then after a refresh their ancestors too */
    stretch *former; /* what each of those held before the refresh */
    int32_t stale_count, refreshed_count;
} profile;

/* Starts flat. Returns false after an error. */
bool profile_open(profile *memory, planner *plan, int32_t slot_count);

/* Adds to the memory at this slot and all later ones. It shows after the next refresh. */
static inline void profile_add(profile *memory, int32_t slot, int64_t bytes)
{
    memory->changes[slot] += bytes;
    const int32_t leaf = memory->leaf_count + slot / SLOTS_PER_LEAF;
    if (!memory->is_stale[leaf]) {
        memory->is_stale[leaf] = true;
        memory->stale[memory->stale_count++] = leaf;
    }
}

/* At most once between calls of profile_settle. */
void profile_refresh(profile *memory);
/* Ends an edit: one that is kept must have been refreshed, and one that is not must have been subtracted again. */
void profile_settle(profile *memory, bool keep);

static inline int64_t profile_peak(const profile *memory)
{
    return memory->nodes[1].peak;
}

/* The sum, over a few dozen equal parts, of how far each part's peak is above the limit. Unlike the peak alone, it
 * rewards lowering one of several equal peaks. */
int64_t profile_excess(const profile *memory, int64_t limit);

#endif
