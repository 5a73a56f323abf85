#include "waiting.h"

#include <time.h>

static struct timespec as_timespec(double seconds)
{
    const time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 999999999)};
}

static double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_for(double seconds)
{
    const struct timespec length = as_timespec(seconds);
    nanosleep(&length, NULL);
}

stopwatch stopwatch_start(void)
{
    return (stopwatch){monotonic_seconds(), 0};
}

double stopwatch_read(stopwatch *self)
{
    const double now = monotonic_seconds(), gap = now - self->read_at;
    self->read_at = now;
    return self->seconds += gap < 2 * STOPWATCH_TICK ? gap : 2 * STOPWATCH_TICK;
}

void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds)
{
    const struct timespec until = as_timespec(monotonic_seconds() + seconds);
    pthread_cond_timedwait(condition, lock, &until);
}
