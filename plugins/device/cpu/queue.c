#include "queue.h"

#include <signal.h>

int transfer_run(const transfer *work)
{
    if (work->bytes == 0)
        return 0;
    if (work->store.bytes)
        return work->from ? store_write(&work->store, work->offset, work->from, work->bytes)
                          : store_read(&work->store, work->offset, work->to, work->bytes);
    if (work->from)
        memmove(work->to, work->from, (size_t)work->bytes);
    else
        memset(work->to, 0, (size_t)work->bytes);
    return 0;
}

static void *serve(void *argument)
{
    copy_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < queue->submitted || !queue->stopping) {
        if (queue->finished == queue->submitted) {
            pthread_cond_wait(&queue->changed, &queue->lock);
            continue;
        }
        if (!queue->error) {
            const transfer work = queue->ring[queue->finished % QUEUE_CAPACITY];
            pthread_mutex_unlock(&queue->lock);
            const int error = transfer_run(&work);
            pthread_mutex_lock(&queue->lock);
            queue->error = error;
            queue->weights_failed = work.from_weights;
        }
        queue->finished++;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

void queue_init(copy_queue *queue)
{
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->changed, NULL);
}

int queue_start(copy_queue *queue)
{
    if (queue->started)
        return 0;
    /* The program's signal handlers stay on its own threads. */
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    const int error = pthread_create(&queue->thread, NULL, serve, queue);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    queue->started = error == 0;
    return error;
}

void queue_destroy(copy_queue *queue)
{
    if (queue->started) {
        pthread_mutex_lock(&queue->lock);
        queue->stopping = true;
        pthread_cond_broadcast(&queue->changed);
        pthread_mutex_unlock(&queue->lock);
        pthread_join(queue->thread, NULL);
    }
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
}

void queue_submit(copy_queue *queue, transfer work)
{
    if (!queue->started) {
        transfer_run(&work); /* no store is open, and nothing else can fail */
        return;
    }
    pthread_mutex_lock(&queue->lock);
    while (queue->submitted - queue->finished == QUEUE_CAPACITY)
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->ring[queue->submitted++ % QUEUE_CAPACITY] = work;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

int queue_wait(copy_queue *queue, int64_t count)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->finished < count)
        pthread_cond_wait(&queue->changed, &queue->lock);
    const int error = queue->error;
    pthread_mutex_unlock(&queue->lock);
    return error;
}

void queue_clear_error(copy_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->error = 0;
    pthread_mutex_unlock(&queue->lock);
}
