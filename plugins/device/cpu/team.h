/* The device's threads. They are OpenMP's, so that oneDNN and parallel-for share one set. */
#ifndef CPU_DEVICE_TEAM_H
#define CPU_DEVICE_TEAM_H

#include <snug/plugin.h>

typedef struct team {
    int32_t size;
    int32_t depth; /* of team_enter */
    int caller_threads, caller_dynamic;
    struct member *members;
} team;

/* A size of 0 takes all the cores that the process may use. */
snug_status team_create(snug_host *host, team *threads, int32_t size);
void team_enter(team *threads);
void team_leave(team *threads);
void team_run(team *threads, int64_t count, snug_task_fn *task, void *argument);

#endif
