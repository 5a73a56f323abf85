/* A device's slots, called directly. */
#include "kinds.h"

#include <snug/device.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { BYTES = 4099, START = 13, LENGTH = 1001, TASKS = 1000, MOST_THREADS = 1024 };

typedef struct device {
    snug_host *host;
    const snug_device *slots;
    snug_device_info info;
    char *memory;                 /* BYTES of the device's */
    unsigned char pattern[BYTES]; /* no byte of which is zero */
    unsigned char wanted[BYTES];  /* what `memory` should hold */
} device;

typedef struct trial {
    void (*run)(device *self);
} trial;

#define CALL(self, slot, ...) must_on((self)->host, (self)->slots->slot((self)->host, __VA_ARGS__))

static void expect_memory(device *self, const char *fault)
{
    unsigned char *read = new_guarded(BYTES);
    CALL(self, copy, SNUG_QUEUE_COMPUTE, read, self->memory, BYTES);
    must_on(self->host, self->slots->synchronize(self->host));
    const bool same = memcmp(read, self->wanted, BYTES) == 0;
    free_guarded(read, BYTES, "the target of a copy");
    if (!same)
        flunk("%s", fault);
}

static void run_trial(snug_host *host, void *argument)
{
    device self = {host, tested.entry->table, {.size = sizeof self.info}, NULL, {0}, {0}};
    if (self.slots->size > offsetof(snug_device, candidates) && self.slots->candidates)
        return; /* it stands for other devices, and has no slots */
    doing("describing it");
    self.slots->describe(host, &self.info);
    const snug_device_info *info = &self.info;
    if (info->threads < 1 || info->alignment < 1 || (info->alignment & (info->alignment - 1)) ||
        !(info->arithmetic_rate > 0 && info->memory_rate > 0))
        flunk("it gives no thread count, alignment or rates");
    host->threads = info->threads;
    if (self.slots->enter)
        self.slots->enter(host);
    for (int i = 0; i < BYTES; i++)
        self.pattern[i] = (unsigned char)(1 + i % 251);
    doing("allocating");
    void *memory = NULL;
    CALL(&self, allocate, BYTES, &memory);
    if (!memory || (uintptr_t)memory % (uintptr_t)info->alignment)
        flunk("the memory is not aligned as `describe` says");
    self.memory = memory;
    expect_memory(&self, "the memory is not zeroed");
    ((const trial *)argument)->run(&self);
    self.slots->release(host, memory);
    if (self.slots->leave)
        self.slots->leave(host);
}

static void try_memory(device *self)
{
    doing("copying");
    CALL(self, copy, SNUG_QUEUE_COMPUTE, self->memory, self->pattern, BYTES);
    CALL(self, copy, SNUG_QUEUE_COMPUTE, self->memory + START, self->memory + 2 * LENGTH, LENGTH);
    memcpy(self->wanted, self->pattern, BYTES);
    memcpy(self->wanted + START, self->pattern + 2 * LENGTH, LENGTH);
    expect_memory(self, "the copies wrote out of bounds, too little, or out of order");
    doing("zeroing");
    CALL(self, zero, SNUG_QUEUE_COMPUTE, self->memory + START, LENGTH);
    memset(self->wanted + START, 0, LENGTH);
    expect_memory(self, "it wrote out of bounds, or too little");
}

void check_device_memory(void)
{
    /* The second time, memory that was used may come back. */
    for (int round = 0; round < 2; round++)
        with_instance(run_trial, &(trial){try_memory});
}

typedef struct tally {
    int32_t threads;
    atomic_int runs[TASKS], busy[MOST_THREADS];
} tally;

static void count_task(void *argument, int64_t task, int32_t thread)
{
    tally *counts = argument;
    if (task < 0 || task >= TASKS || thread < 0 || thread >= counts->threads)
        flunk("task %lld runs on thread %d, and one of them is out of range", (long long)task, thread);
    if (counts->busy[thread % MOST_THREADS]++ && counts->threads <= MOST_THREADS)
        flunk("two tasks run at once as thread %d", thread);
    counts->runs[task]++;
    counts->busy[thread % MOST_THREADS]--;
}

static void try_threads(device *self)
{
    if (!self->slots->parallel_for)
        return;
    doing("running tasks in parallel");
    tally counts = {.threads = self->info.threads};
    self->slots->parallel_for(self->host, TASKS, count_task, &counts);
    for (int task = 0; task < TASKS; task++)
        if (counts.runs[task] != 1)
            flunk("task %d ran %d times", task, (int)counts.runs[task]);
}

void check_device_threads(void)
{
    if (!((const snug_device *)tested.entry->table)->parallel_for)
        skip("it has no parallel_for");
    with_instance(run_trial, &(trial){try_threads});
}

/* Out to the store and back to another place, with only events between the two queues. */
static void try_offloading(device *self)
{
    snug_store *store = NULL;
    doing("offloading to the working directory");
    CALL(self, reserve_events, 2);
    if (self->slots->open_store(self->host, ".", BYTES, &store))
        skip("it opens no store in the working directory: %s", failure_of(self->host));
    CALL(self, copy, SNUG_QUEUE_COMPUTE, self->memory, self->pattern, BYTES);
    CALL(self, record_event, SNUG_QUEUE_COMPUTE, 0);
    CALL(self, wait_event, SNUG_QUEUE_COPY, 0);
    CALL(self, write_store, store, 0, self->memory + 2 * LENGTH, LENGTH);
    CALL(self, read_store, store, 0, self->memory + START, LENGTH);
    CALL(self, record_event, SNUG_QUEUE_COPY, 1);
    CALL(self, wait_event, SNUG_QUEUE_COMPUTE, 1);
    memcpy(self->wanted, self->pattern, BYTES);
    memcpy(self->wanted + START, self->pattern + 2 * LENGTH, LENGTH);
    expect_memory(self, "what came back from the store is wrong, or a queue did not wait for its event");
    self->slots->close_store(self->host, store);
}

static void try_reading(device *self)
{
    doing("reading from a file");
    FILE *file = tmpfile();
    if (!file || fwrite(self->pattern, 1, BYTES, file) != BYTES || fflush(file))
        skip("no temporary file can be written");
    CALL(self, read_file, fileno(file), 2 * LENGTH, self->memory + START, LENGTH);
    must_on(self->host, self->slots->synchronize(self->host));
    fclose(file);
    memcpy(self->wanted + START, self->pattern + 2 * LENGTH, LENGTH);
    expect_memory(self, "what it read from the file is wrong");
}

void check_device_offloading(void)
{
    const snug_device *slots = tested.entry->table;
    const int given = !!slots->reserve_events + !!slots->record_event + !!slots->wait_event + !!slots->open_store +
                      !!slots->close_store + !!slots->write_store + !!slots->read_store;
    if (given == 0)
        skip("it offloads nothing");
    if (given != 7)
        flunk("it has only some of the slots for events and stores, which are optional as a whole");
    with_instance(run_trial, &(trial){try_offloading});
    if (slots->size > offsetof(snug_device, read_file) && slots->read_file)
        with_instance(run_trial, &(trial){try_reading});
}

static training train_on_device(void)
{
    doing("training %s", small_model_name(MLP));
    snug_runtime *runtime = open_small_model(MLP);
    add_with_operators(runtime, tested.entry);
    set(runtime, "device", "null");
    set(runtime, "kernels", "null");
    choose_subject(runtime, "device");
    return train(runtime, MOST_STEPS);
}

void check_device_training(void)
{
    with_instance(run_trial, &(trial){try_memory});
    training wanted = train(open_small_model(MLP), MOST_STEPS);
    expect_alike(train_on_device(), &wanted, 1e-3, "on the CPU");
    forget(&wanted);
}

uint64_t exercise_device(void)
{
    with_instance(run_trial, &(trial){try_memory});
    with_instance(run_trial, &(trial){try_threads});
    return hash_training(0, train_on_device());
}
