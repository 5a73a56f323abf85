/* The memory that all plans share, and that holds nothing between steps. */
#pragma once

#include "schedule/ledger.h"

typedef struct workspace {
    device *device;
    ranks *ranks;
    char *memory; /* each flight's inbox, and then the arena, of which each flight has an equal part */
    char *ring;   /* for fetched weights; it follows those */
    int64_t arena_bytes, inbox_bytes, flight_bytes, ring_bytes;
    int32_t flights;
    snug_store *store;   /* for offloaded activations */
    int64_t store_bytes; /* for each flight */
    int32_t events;
    snug_exchange *relayed; /* room for what two runs send and receive */
    int32_t relayed_capacity;
} workspace;

/* Sizes the workspace for the set's plans. It is freed before it is allocated again, so never held twice. */
snug_status workspace_fit(workspace *workspace, const plan_set *set);
void workspace_release(workspace *workspace);
/* Makes all ready that a run of the plan needs; with no plan, the state. The model has declared its own. */
snug_status workspace_prepare(workspace *workspace, plan_set *set, plan *plan);
/* Lets each kernel get ready to run. */
snug_status plan_prepare(plan *plan);
