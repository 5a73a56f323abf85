#ifndef COMMON_THREAD_H
#define COMMON_THREAD_H

#include <pthread.h>

/* The thread takes no signals, so that the program's handlers stay on its own threads. Returns an errno. */
int thread_start(pthread_t *out_thread, void *(*run)(void *), void *argument);

#endif
