/* The copy queue: one thread that runs transfers in order. Until it is started, they run on the caller's. */
#ifndef CPU_DEVICE_QUEUE_H
#define CPU_DEVICE_QUEUE_H

#include "store.h"

#include <pthread.h>

#define QUEUE_CAPACITY 256

/* With a store that has bytes, that stands for whichever of `to` and `from` is NULL. Without one, no `from` means
 * zeros. */
typedef struct transfer {
    void *to;
    const void *from;
    int64_t bytes;
    snug_store store;
    int64_t offset;
    bool from_weights; /* the store is a file of the model's */
} transfer;

typedef struct copy_queue {
    bool started, stopping;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t submitted, finished;
    int error;           /* the first errno since it was last cleared; later transfers are skipped */
    bool weights_failed; /* it is of a transfer `from_weights` */
    transfer ring[QUEUE_CAPACITY];
} copy_queue;

void queue_init(copy_queue *queue);
/* Returns 0 or an errno value. */
int queue_start(copy_queue *queue);
void queue_destroy(copy_queue *queue);
void queue_submit(copy_queue *queue, transfer work);
/* Waits until the first `count` transfers are over, and returns the queue's error. */
int queue_wait(copy_queue *queue, int64_t count);
/* Only while the queue is empty. */
void queue_clear_error(copy_queue *queue);

/* Returns 0 or an errno value. */
int transfer_run(const transfer *work);

#endif
