/* The device's threads: the caller, and workers that help it when they get a core. */
#ifndef CPU_DEVICE_TEAM_H
#define CPU_DEVICE_TEAM_H

#include <fenv.h>
#include <pthread.h>
#include <snug/plugin.h>
#include <stdatomic.h>

/* A number that threads wait on. */
typedef struct beacon {
    _Alignas(64) atomic_uint value;
    atomic_int sleepers;
} beacon;

typedef struct team {
    beacon posted;  /* counts the jobs */
    beacon helping; /* the workers that are in a job */
    beacon stopping;
    _Alignas(64) atomic_llong open_job; /* the number of the job that workers may join */
    atomic_int share_count;             /* of that job: one for each thread that it has tasks for */
    atomic_int ended;                   /* workers */
    snug_work_fn *task;
    void *argument;
    struct share *shares;
    int32_t size;
    int64_t spin_nanoseconds;
    bool started;
    pthread_t starter;

    int32_t depth; /* of team_enter */
    int caller_threads, caller_dynamic;
    fenv_t caller_mode;
} team;

/* A size of 0 takes all the cores that the process may use. */
snug_status team_create(snug_host *host, team *threads, int32_t size);
void team_destroy(team *threads);
void team_enter(team *threads);
void team_leave(team *threads);
void team_run(team *threads, int64_t count, snug_work_fn *task, void *argument);

#endif
