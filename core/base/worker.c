#include "base/worker.h"

#include <signal.h>

static void *work(void *argument)
{
    worker *self = argument;
    pthread_mutex_lock(&self->lock);
    while (self->job || !self->quitting) {
        if (!self->job) {
            pthread_cond_wait(&self->changed, &self->lock);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        self->job(self->argument);
        pthread_mutex_lock(&self->lock);
        self->job = NULL;
        pthread_cond_broadcast(&self->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

int worker_start(worker *worker)
{
    if (worker->started)
        return 0;
    *worker = (struct worker){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const int error = pthread_create(&worker->thread, NULL, work, worker);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    worker->started = !error;
    return error;
}

void worker_post(worker *worker, void (*job)(void *), void *argument)
{
    pthread_mutex_lock(&worker->lock);
    assert(worker->started && !worker->job);
    worker->job = job;
    worker->argument = argument;
    worker->quitting = !job;
    pthread_cond_broadcast(&worker->changed);
    pthread_mutex_unlock(&worker->lock);
}

void worker_wait(worker *worker)
{
    if (!worker->started)
        return;
    pthread_mutex_lock(&worker->lock);
    while (worker->job)
        pthread_cond_wait(&worker->changed, &worker->lock);
    pthread_mutex_unlock(&worker->lock);
}

void worker_stop(worker *worker)
{
    if (!worker->started)
        return;
    worker_wait(worker);
    worker_post(worker, NULL, NULL);
    pthread_join(worker->thread, NULL);
    worker->started = false;
}
