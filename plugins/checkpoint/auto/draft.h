/* A draft is a schedule of runs that is cheap to edit: its runs lie in a row of mostly empty slots, so that adding
 * or removing one takes logarithmic time. It keeps liveness and the memory profile up to date. Edits are then kept
 * or undone together. */
#ifndef AUTO_DRAFT_H
#define AUTO_DRAFT_H

#include "profile.h"

enum { NO_TASK = -1, NO_SLOT = -1, MOST_EDITS = 128 };

/* The slots at which one buffer is defined or used, in order. */
typedef struct def_use_chain {
    int32_t *events;
    int32_t count, capacity;
    int64_t bytes;
} def_use_chain;

typedef struct edit {
    int32_t slot;
    int32_t removed; /* NO_TASK if a run was added */
} edit;

typedef struct draft {
    planner *plan;
    int32_t *slots; /* a task, or NO_TASK */
    int32_t end;    /* runs lie before this slot */
    int32_t fixed;  /* and those from this one on are not to be edited */
    int32_t *runs;  /* of each task */
    def_use_chain *chains;
    profile memory;
    int32_t length;
    double seconds;
    double area;          /* bytes times slots */
    int64_t events_moved; /* by edits: the measure of their work */
    edit edits[MOST_EDITS];
    int32_t edit_count;
} draft;

/* Spreads the schedule's runs evenly, in the planner's scratch memory. Returns false after an error. */
bool draft_open(draft *work, planner *plan, const schedule *steps);

/* Fails, and changes nothing, if an input is not made by then or there is no room. */
bool draft_add(draft *work, int32_t slot, int32_t task);
/* The caller sees to it that the run's readers have an earlier copy by the time that the edits are kept. */
bool draft_remove(draft *work, int32_t slot);
void draft_keep(draft *work);
void draft_undo(draft *work);

/* The reaching definition: where the copy that a reader at this slot would take is made, or NO_SLOT. */
int32_t draft_reaching_def(const draft *work, int32_t buffer, int32_t slot);
/* The next slot that reads that copy, or NO_SLOT. */
int32_t draft_next_use(const draft *work, int32_t buffer, int32_t slot);

#endif
