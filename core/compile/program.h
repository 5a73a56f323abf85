/* A graph lowered to kernels and the memory that they touch. It does not depend on the budget or the strategy.
 *
 * task      a node with its kernel, or a transfer or collective
 * arena     the one block of device memory in which all intermediate tensors are placed
 * preamble  the start of the arena: the step's scalars and the constant pool */
#pragma once

#include "compile/step_graph.h"

#include <snug/checkpoint.h>

typedef enum home { IN_ARENA, IN_STATE, IN_BATCH, IN_PREAMBLE, IN_INBOX } home;

/* A block of memory, which views share. */
typedef struct storage {
    home home;
    int32_t index; /* the buffer in the arena, or the field of the batch */
    int64_t bytes, inbox_offset;
    state *state;
    struct task *producer;
    int32_t readers, last_reader;
    bool is_result;
    state *becomes;         /* the state whose next version this is */
    struct storage *reuses; /* the input that it may be written over */
} storage;

typedef struct location {
    storage *storage; /* NULL for an input that is left out */
    int64_t offset;   /* in bytes */
} location;

typedef enum task_kind {
    TASK_KERNEL,
    TASK_FETCH, /* from an offloaded state, its input, to the arena */
    TASK_PUT,   /* from the arena to an offloaded state, its output */
    /* All ranks take these in one order, which a strategy sees as a chain of empty buffers. */
    TASK_EXCHANGE,
    TASK_PAUSE /* its inputs go to the next stage, and its outputs come back */
} task_kind;

typedef struct task {
    task_kind kind;
    int32_t index, phase;
    const char *name, *op;
    bool heavy, writes_state;
    bool keeps_shard; /* a reduce-scatter, or what follows from one: a rank with no samples has its share too */
    instance *kernels;
    snug_choice choice;
    int64_t bytes_moved;
    int32_t input_count, output_count;
    snug_tensor *tensors; /* the inputs, then the outputs; shared, and given addresses at each launch */
    location *locations;  /* likewise */
    uint32_t *in_place;
    snug_exchange exchange; /* without its addresses */
    int64_t share_offset;   /* of an all-gather or a reduce-scatter: where this rank's bytes lie in the output */
} task;

/* A strategy sees a cache that is written in place as an empty buffer, which keeps its readers after its writer. */
static inline bool is_buffer(const storage *storage)
{
    return storage->home == IN_ARENA || (storage->becomes && storage->becomes->spec.role == SNUG_STATE_CACHE);
}

static inline bool task_is_ordered(const task *task)
{
    return task->kind == TASK_EXCHANGE || task->kind == TASK_PAUSE;
}

/* Those of ZeRO overlap with the kernels that follow them. */
static inline bool task_is_background(const task *task)
{
    return task->kind == TASK_EXCHANGE && task->exchange.group == SNUG_GROUP_DATA &&
           task->exchange.kind != SNUG_ALL_REDUCE;
}

/* The state that one of the task's inputs or outputs lies in, or NULL. */
static inline state *state_at(const task *task, int32_t tensor)
{
    return task->locations[tensor].storage ? task->locations[tensor].storage->state : NULL;
}

/* Dense and row-major. */
typedef struct result {
    const char *name;
    snug_type type;
    location location;
} result;

typedef struct program {
    pool *pool;
    LIST(task *) tasks;
    LIST(result) results;
    int32_t handed_on_count;  /* the last of them */
    LIST(storage *) received; /* from the stage before */
    int64_t inbox_bytes;
    uint32_t exchange_groups;  /* bit k: it exchanges within the group k */
    uint64_t background_order; /* a hash of those exchanges */
    /* The step's scalars and then the constants. Each run copies them to the start of the arena. */
    char *preamble;
    int64_t preamble_bytes;
    const config *config;
    const device *device;
    int32_t state_ids; /* the ids of its states are below this */
    bool updates_early;
    bool reads_results;   /* of the run before, so the inbox serves as its arena */
    bool may_fault;       /* a kernel may leave a snug_fault */
    snug_problem problem; /* with no budget */
} program;

/* The last part of lowering: decides what is written in place, and states the problem for checkpoint strategies. */
snug_status program_choose_overwrites(program *program);
snug_status program_state_problem(program *program);

bool task_has_work(const task *task);
snug_status task_blame(const task *task, snug_status status);
const result *program_result(const program *program, const char *name);
