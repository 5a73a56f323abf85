/* A thread that does one job at a time for its owner. It takes no signals, since those are for the program's own. */
#pragma once

#include "base/context.h"

#include <semaphore.h>

typedef struct worker {
    void (*job)(void *argument); /* NULL once the owner has waited for it */
    void *argument;
    bool started;
    pthread_t thread;
    sem_t posted, done;
} worker;

/* Does nothing if it has been started. Returns an errno. */
int worker_start(worker *worker);
void worker_post(worker *worker, void (*job)(void *), void *argument);
/* These do nothing unless it has been started. The second waits too. */
void worker_wait(worker *worker);
void worker_stop(worker *worker);
