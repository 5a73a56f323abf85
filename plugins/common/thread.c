#include "thread.h"

#include <signal.h>

int thread_start(pthread_t *out_thread, void *(*run)(void *), void *argument)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const int error = pthread_create(out_thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error;
}
