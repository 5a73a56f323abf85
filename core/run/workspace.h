/* The memory that all plans share, and that holds nothing between steps. */
#pragma once

#include "schedule/ledger.h"

/* A flight is a micro-batch that a pipeline stage has under way. Its inbox is its receive buffer. */
typedef struct workspace_sizes {
    int64_t flights, arena_bytes, ring_bytes;
    int64_t inbox_bytes, flight_bytes, store_bytes; /* for each flight */
    int64_t relayed_bytes;
} workspace_sizes;

typedef struct workspace {
    device *device;
    ranks *ranks;
    char *memory;           /* each flight's inbox, and then the arena, of which each flight has an equal part */
    char *ring;             /* for fetched weights; it follows those */
    snug_store *store;      /* for offloaded activations */
    snug_exchange *relayed; /* room for what two runs send and receive */
    workspace_sizes size;
    int32_t events;
    double loading_ms; /* that the weights took, the first time since this was 0 */
} workspace;

/* Sizes the workspace for the set's plans. It is freed before it is allocated again, so never held twice. */
snug_status workspace_fit(workspace *workspace, const plan_set *set, int64_t arena_bytes);
void workspace_release(workspace *workspace);
/* Makes all ready that a run of the plan needs; with no plan, the state. The model has declared its own. */
snug_status workspace_prepare(workspace *workspace, plan_set *set, plan *plan);
/* Lets each kernel get ready to run. */
snug_status plan_prepare(plan *plan);
