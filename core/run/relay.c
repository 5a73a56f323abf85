#include "run/relay.h"

typedef struct relay {
    workspace *workspace;
    int32_t peer, count;
} relay;

static void add(relay *relay, int32_t kind, void *memory, int64_t bytes)
{
    if (bytes > 0)
        relay->workspace->relayed[relay->count++] = exchange_of(kind, SNUG_GROUP_PIPELINE, relay->peer, memory, bytes);
}

/* Those that are handed on are sent, and a prediction's outputs, which come before them, are broadcast. */
static void add_results(relay *relay, int32_t kind, const run *run)
{
    const program *program = &run->plan->program;
    for (int32_t i = 0; i < program->results.count; i++) {
        const result *result = &program->results.items[i];
        if ((i >= program->results.count - program->handed_on_count) == (kind == SNUG_SEND))
            add(relay, kind, (char *)result_address(run, result), snug_type_bytes(&result->type));
    }
}

static void add_pause(relay *relay, int32_t kind, const run *run)
{
    const launch *pause = run->plan->timeline->pause;
    const int32_t inputs = pause->task->input_count;
    for (int32_t i = 0; i < inputs; i++) {
        const int32_t tensor = kind == SNUG_SEND ? i : inputs + i;
        add(relay, kind, tensor_address(run, pause, tensor), snug_type_bytes(&pause->task->tensors[tensor].type));
    }
}

static relay open_relay(const run *run, int32_t distance)
{
    return (relay){run->workspace, run->workspace->ranks->places[SNUG_GROUP_PIPELINE] + distance, 0};
}

static snug_status start(const relay *relay)
{
    return ranks_start(relay->workspace->ranks, relay->workspace->relayed, relay->count, false);
}

snug_status relay_with_next(const run *sender, const run *receiver)
{
    relay relay = open_relay(sender ? sender : receiver, 1);
    if (stages_after(relay.workspace->ranks) == 0)
        return SNUG_OK;
    if (sender && sender->paused)
        add_pause(&relay, SNUG_SEND, sender);
    else if (sender)
        add_results(&relay, SNUG_SEND, sender);
    if (receiver)
        add_pause(&relay, SNUG_RECEIVE, receiver);
    return start(&relay);
}

snug_status relay_with_previous(const run *sender, const run *receiver)
{
    relay relay = open_relay(sender ? sender : receiver, -1);
    if (relay.peer < 0)
        return SNUG_OK;
    if (sender)
        add_results(&relay, SNUG_SEND, sender);
    for (int32_t i = 0; receiver && i < receiver->plan->program.received.count; i++) {
        storage *inbox = receiver->plan->program.received.items[i];
        add(&relay, SNUG_RECEIVE, location_address(receiver, (location){inbox, 0}, 0), inbox->bytes);
    }
    return start(&relay);
}

snug_status relay_predictions(const run *run)
{
    relay relay = open_relay(run, stages_after(run->workspace->ranks));
    if (relay.peer > 0)
        add_results(&relay, SNUG_BROADCAST, run);
    return start(&relay);
}
