/* Serves predictions on one thread while another learns: is a point inside a circle? Each thread has a runtime, so an
 * answer waits for a copy of the weights at most, and never for a step.
 *
 *     cc serve.c -pthread $(pkg-config --cflags --libs snug) */
#include <pthread.h>
#include <snug/snug.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCH = 64, STEPS = 600, PUBLISH_EVERY = 100, QUESTIONS = 500 };

static const char manifest[] =
    "{\"model\": {\"use\": \"zoo\", \"name\": \"mlp\", \"inputs\": 2, \"width\": 32, \"depth\": 2, \"num_classes\": 2},"
    " \"optimizer\": {\"use\": \"adam\", \"lr\": 0.01}, \"device\": {\"threads\": 1}}";

typedef struct service {
    snug_runtime *learner, *server;
    pthread_mutex_t lock; /* of the server and its step */
    int served_step;
    atomic_bool finished;
    bool learnt;
} service;

static bool succeeded(const snug_runtime *runtime, snug_status status)
{
    if (status)
        fprintf(stderr, "%s\n", snug_error_message(runtime));
    return !status;
}

static void observe(uint32_t *seed, int count, float (*points)[2], int64_t *labels)
{
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < 2; axis++) {
            *seed = *seed * 1664525U + 1013904223U;
            points[i][axis] = (float)(*seed >> 8) / (1 << 23) - 1;
        }
        labels[i] = points[i][0] * points[i][0] + points[i][1] * points[i][1] < 0.6F;
    }
}

static bool publish(service *self, int step)
{
    pthread_mutex_lock(&self->lock);
    const bool copied = succeeded(self->server, snug_copy_weights(self->server, self->learner));
    self->served_step = step;
    pthread_mutex_unlock(&self->lock);
    return copied;
}

static void *learn(void *argument)
{
    service *self = argument;
    float points[BATCH][2];
    int64_t labels[BATCH];
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {BATCH, 2}}, points}, {"labels", {SNUG_I64, 1, {BATCH}}, labels}};
    uint32_t seed = 1;
    bool fine = true;
    for (int step = 1; step <= STEPS && fine; step++) {
        observe(&seed, BATCH, points, labels);
        fine = succeeded(self->learner, snug_step(self->learner, &(snug_batch){arrays, 2}, NULL));
        if (fine && step % PUBLISH_EVERY == 0)
            fine = publish(self, step);
    }
    self->learnt = fine;
    atomic_store(&self->finished, true);
    return NULL;
}

/* Answers one request, and says how well if the weights are new. */
static bool answer(service *self, uint32_t *seed, int *reported_step)
{
    float points[QUESTIONS][2], scores[QUESTIONS][2];
    int64_t labels[QUESTIONS];
    observe(seed, QUESTIONS, points, labels);
    const snug_array question = {"x", {SNUG_F32, 2, {QUESTIONS, 2}}, points};
    snug_array output = {"logits", {SNUG_F32, 2, {QUESTIONS, 2}}, scores};

    pthread_mutex_lock(&self->lock);
    const bool answered = succeeded(self->server, snug_predict(self->server, &(snug_batch){&question, 1}, &output, 1));
    const int step = self->served_step;
    pthread_mutex_unlock(&self->lock);
    if (!answered || step == *reported_step)
        return answered;

    int right = 0;
    for (int i = 0; i < QUESTIONS; i++)
        right += (scores[i][1] > scores[i][0]) == labels[i];
    printf("with the weights of step %d: %d%% right\n", step, 100 * right / QUESTIONS);
    *reported_step = step;
    return true;
}

static bool serve(service *self)
{
    uint32_t seed = 2;
    int reported_step = -1;
    pthread_t learner;
    bool fine = answer(self, &seed, &reported_step);
    if (!fine || pthread_create(&learner, NULL, learn, self))
        return false;
    while (fine && !atomic_load(&self->finished)) {
        fine = answer(self, &seed, &reported_step);
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); /* as if for the next request */
    }
    pthread_join(learner, NULL);
    return fine && self->learnt && answer(self, &seed, &reported_step);
}

static bool open_runtime(snug_runtime **out)
{
    return !snug_create(NULL, out) && succeeded(*out, snug_parse_manifest(*out, manifest, NULL));
}

int main(void)
{
    static service self = {.lock = PTHREAD_MUTEX_INITIALIZER};
    const bool fine = open_runtime(&self.learner) && open_runtime(&self.server) && serve(&self);
    snug_destroy(self.learner);
    snug_destroy(self.server);
    return fine ? EXIT_SUCCESS : EXIT_FAILURE;
}
