#include "mistakes.h"

#include <math.h>
#include <snug/checkpoint.h>
#include <snug/comm.h>
#include <snug/data.h>
#include <snug/device.h>
#include <snug/kernel.h>
#include <snug/optimizer.h>

static snug_status describe_data(snug_host *host, const snug_data_context *context, snug_data_info *out_info)
{
    (void)host, (void)context;
    static snug_field fields[2];
    static const char *const names[] = {"a", NULL};
    fields[0] = (snug_field){makes("data: a field without a name") ? NULL : "x", .type = {SNUG_F32, 2, {1, 4}}};
    fields[1] = (snug_field){"labels", .type = {SNUG_F32, makes("data: a field of rank 99") ? 99 : 2, {1, 4}}};
    out_info->samples = makes("data: a strange count") ? -9 : 8;
    out_info->field_count = makes("data: a negative count of fields") ? -1 : 2;
    out_info->fields = makes("data: no list of fields") ? NULL : fields;
    out_info->held_bytes = makes("data: holds negative bytes") ? INT64_MIN : 0;
    out_info->class_count = makes("data: a class without a name") ? 2 : makes("data: negative classes") ? -1 : 1;
    out_info->class_names = names;
    out_info->preparation = makes("data: a preparation that is no text") ? "\xFF" : NULL;
    return SNUG_OK;
}

static snug_status bind(snug_host *host, const snug_field *fields, int32_t count)
{
    (void)fields;
    *(int32_t *)(host->self = host->allocate(host, sizeof count)) = count;
    return SNUG_OK;
}

static snug_status read_data(snug_host *host, const snug_read *read, int64_t *out_count)
{
    for (int32_t field = 0; field < *(const int32_t *)host->self; field++)
        for (int64_t i = 0; i < 4 * read->count; i++)
            ((float *)read->arrays[field].data)[i] = (float)((read->indexes[i / 4] + i + field) % 3);
    read->arrays[0].type.shape[1] += makes("data: lengthens an axis");
    *out_count = makes("data: reads too many") ? read->count + 1 : makes("data: reads nothing") ? 0 : read->count;
    return makes("data: fails in silence") ? SNUG_IO_ERROR : SNUG_OK;
}

/* With no zero at the end, as strncpy leaves a long text. */
static void locate(snug_host *host, int64_t index, char *out_text, int64_t capacity)
{
    (void)host, (void)index;
    memset(out_text, 'x', (size_t)capacity);
}

static snug_status encode(snug_host *host, const char *text, snug_tokens *out_tokens)
{
    (void)host, (void)text;
    out_tokens->count = makes("data: tokens without ids") ? 3 : makes("data: a negative count of tokens") ? -1 : 0;
    out_tokens->max_length = 4;
    return SNUG_OK;
}

static snug_status decode(snug_host *host, int64_t id, const char **out_text)
{
    (void)host, (void)id;
    *out_text = makes("data: a token without text") ? NULL : "a";
    return SNUG_OK;
}

static snug_status run_tanh(snug_host *host, const snug_launch *launch)
{
    (void)host;
    for (int64_t i = 0; i < snug_type_elements(&launch->inputs[0].type); i++)
        ((float *)launch->outputs[0].data)[i] = tanhf(((const float *)launch->inputs[0].data)[i]);
    if (launch->fault)
        launch->fault->task = makes("kernel: a fault of no task") ? 1 << 20 : launch->task;
    return makes("kernel: fails in silence") ? SNUG_FAILED : SNUG_OK;
}

static snug_status explain(snug_host *host, void *prepared, const snug_fault *fault)
{
    (void)host, (void)prepared, (void)fault;
    return SNUG_OK;
}

static snug_status choose_kernel(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    if (!snug_node_is(offer->node, "tanh"))
        return SNUG_OK;
    snug_tensor *output = &offer->outputs[0];
    out_choice->run = run_tanh;
    out_choice->workspace_bytes = makes("kernel: a negative workspace") ? -1 : 0;
    out_choice->alignment = makes("kernel: an alignment above the device's") ? 1 << 20 : 0;
    out_choice->seconds = makes("kernel: a time of NaN") ? NAN : 0;
    out_choice->explain = makes("kernel: a fault of no task") ? explain : NULL;
    output->type.rank = makes("kernel: an output of rank 99") ? 99 : output->type.rank;
    output->type.dtype = makes("kernel: an output of dtype 99") ? 99 : output->type.dtype;
    output->type.shape[0] += makes("kernel: a longer output");
    output->strides[0] = makes("kernel: strides that overlap") ? 1 : output->strides[0];
    offer->inputs[0].type.dtype = makes("kernel: an input of another type") ? SNUG_I32 : offer->inputs[0].type.dtype;
    return SNUG_OK;
}

static snug_status schedule(snug_host *host, const snug_problem *problem, snug_action **out_actions, int32_t *out_count)
{
    static snug_action own[1000];
    snug_action *actions = makes("checkpoint: a list of its own memory")
                               ? own
                               : host->allocate(host, problem->task_count * (int64_t)sizeof *actions);
    for (int32_t i = 0; i < problem->task_count; i++)
        actions[i] = (snug_action){makes("checkpoint: a strange action") ? 9 : SNUG_ACTION_RUN, i};
    *out_actions = makes("checkpoint: no list") ? NULL : actions;
    *out_count = problem->task_count + (makes("checkpoint: more than its list holds") ? 1 << 20 : 0);
    return SNUG_OK;
}

static snug_status join(snug_host *host, snug_world *world)
{
    (void)host;
    world->rank = makes("comm: a strange rank") ? 5 : 0;
    world->ranks = 1;
    return SNUG_OK;
}

static snug_status add_group(snug_host *host, const int32_t *numbers)
{
    (void)host, (void)numbers;
    return SNUG_OK;
}

static snug_status start(snug_host *host, const snug_exchange *exchanges, int32_t count, int32_t background,
                         void *queue)
{
    (void)host, (void)exchanges, (void)count, (void)background, (void)queue;
    return SNUG_OK;
}

static snug_status wait_for_all(snug_host *host)
{
    (void)host;
    return SNUG_OK;
}

static void give_up(snug_host *host)
{
    (void)host;
}

static void describe_device(snug_host *host, snug_device_info *out_info)
{
    (void)host;
    *out_info =
        (snug_device_info){sizeof *out_info, 1, 1, 64, .arithmetic_rate = 1e9, .memory_rate = 1e9, .offload_rate = 1e9};
    out_info->threads = !makes("device: no threads");
    out_info->alignment = makes("device: an odd alignment") ? 48 : 64;
    out_info->records = makes("device: records without the slots");
    out_info->offloads = makes("device: offloads without the slots");
}

static snug_status allocate(snug_host *host, int64_t bytes, void **out_memory)
{
    *out_memory = makes("device: allocates nothing") ? NULL : host->allocate(host, bytes);
    return SNUG_OK;
}

static void release(snug_host *host, void *memory)
{
    host->release(host, memory);
}

static snug_status copy(snug_host *host, int32_t queue, void *to, const void *from, int64_t bytes)
{
    (void)host, (void)queue;
    memcpy(to, from, (size_t)bytes);
    return SNUG_OK;
}

static snug_status zero(snug_host *host, int32_t queue, void *memory, int64_t bytes)
{
    (void)host, (void)queue;
    memset(memory, 0, (size_t)bytes);
    return SNUG_OK;
}

static snug_status open_store(snug_host *host, const char *directory, int64_t bytes, snug_store **out_store)
{
    (void)directory;
    return allocate(host, bytes, (void **)out_store);
}

const snug_entry *const services[] = {
    ENTRY("data", "mine", NULL, snug_data, describe_data, bind, read_data, locate, .encode = encode, .decode = decode),
    ENTRY("kernel", "mine", NULL, snug_kernels, "cpu", .choose = choose_kernel),
    ENTRY("checkpoint", "mine", NULL, snug_checkpoint, .schedule = schedule),
    ENTRY("comm", "mine", NULL, snug_comm, 0, NULL, join, add_group, start, wait_for_all, give_up), NULL};

#define DEVICE(...)                                                                                                    \
    ENTRY("device", "cpu", NULL, snug_device, describe_device, .allocate = allocate, .release = release, .copy = copy, \
          .zero = zero, .synchronize = wait_for_all, __VA_ARGS__)
#define OPTIONS(...) \
    ENTRY("checkpoint", "odd", ((const snug_option[]){__VA_ARGS__, {0}}), snug_checkpoint, .schedule = schedule)

static const struct {
    const char *mistake; /* or its start */
    const snug_entry *entry;
} special_entries[] = {
    {"device: a store that it cannot write", DEVICE(.open_store = open_store)},
    {"device: ", DEVICE(.comm = NULL)},
    {"entry: no name", ENTRY("optimizer", NULL, NULL, snug_optimizer, .flags = 0)},
    {"entry: a missing slot", ENTRY("optimizer", "odd", NULL, snug_optimizer, .flags = 0)},
    {"option: a strange type", OPTIONS({sizeof(snug_option), "a", 77, .fallback = "1"})},
    {"option: a default that is no JSON", OPTIONS(SNUG_OPTION("a", STRING, "word", .help = "bare"))},
};

const snug_entry *entry_for_mistake(void)
{
    for (size_t i = 0; i < sizeof special_entries / sizeof *special_entries; i++)
        if (strncmp(mistake, special_entries[i].mistake, strlen(special_entries[i].mistake)) == 0)
            return special_entries[i].entry;
    return NULL;
}
