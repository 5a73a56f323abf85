/* Threads and deadlines, on a clock that nobody can set. */
#ifndef COMM_WAITING_H
#define COMM_WAITING_H

#include "common/thread.h"

void sleep_for(double seconds);

/* Times a wait, but for most of the time that the process was stopped: a job that is suspended as a whole, as by
 * Ctrl-Z, has not stalled. Read it at least once in STOPWATCH_TICK seconds. */
typedef struct stopwatch {
    double read_at, seconds;
} stopwatch;

#define STOPWATCH_TICK 0.25

stopwatch stopwatch_start(void);
double stopwatch_read(stopwatch *self);

void condition_init(pthread_cond_t *condition);
void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds);

#endif
