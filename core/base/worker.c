#include "base/worker.h"

#include <signal.h>

/* A signal ends a wait early. */
static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *work(void *argument)
{
    worker *self = argument;
    for (take(&self->posted); self->job; take(&self->posted)) {
        self->job(self->argument);
        sem_post(&self->done);
    }
    return NULL;
}

int worker_start(worker *worker)
{
    if (worker->started)
        return 0;
    sem_init(&worker->posted, 0, 0);
    sem_init(&worker->done, 0, 0);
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
    assert(worker->started && !worker->job);
    worker->job = job;
    worker->argument = argument;
    sem_post(&worker->posted);
}

void worker_wait(worker *worker)
{
    if (worker->job)
        take(&worker->done);
    worker->job = NULL;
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
