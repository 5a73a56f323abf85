/* Reads a bare graph, {"nodes": [{"cost": 5, "bytes": 100, "inputs": [0, 2]}, ...]}, and shows its schedule. */
#include <jansson.h>
#include <math.h>
#include <snug/report.h>
#include <snug/util.h>

enum {
    MAX_NODES = 1 << 22,
    NAME_BYTES = 12,
    EFFORT = 20 /* here the schedule is the whole job, where a run waits for several before its first step */
};

typedef struct reader {
    snug_host *host;
    const char *path;
    snug_task *tasks;
    snug_buffer *buffers;
    int32_t *inputs; /* room for those of the nodes to come */
    int32_t *listed_by;
    char *names;
} reader;

static snug_status refuse_node(const reader *self, int32_t index, const char *reason)
{
    return self->host->fail(self->host, SNUG_BAD_INPUT, "%s: node %d: %s", self->path, index, reason);
}

static snug_status read_node(reader *self, const json_t *node, int32_t index)
{
    const json_t *cost = json_object_get(node, "cost"), *bytes = json_object_get(node, "bytes"),
                 *inputs = json_object_get(node, "inputs");
    if (!json_is_number(cost) || !json_is_number(bytes) || json_number_value(cost) < 0 ||
        json_number_value(cost) > 1e100 || json_number_value(bytes) < 0 || json_number_value(bytes) > 0x1p40 ||
        (inputs && !json_is_array(inputs)))
        return refuse_node(self, index, "it needs a \"cost\", \"bytes\" from 0 to 2^40, and a list of \"inputs\"");
    char *name = self->names + (int64_t)index * NAME_BYTES;
    snprintf(name, NAME_BYTES, "%d", index);
    snug_task *task = &self->tasks[index];
    *task = (snug_task){name, json_number_value(cost), 0, self->inputs, 0, index, 1, SNUG_PHASE_FORWARD, 0};
    self->buffers[index] = (snug_buffer){(int64_t)ceil(json_number_value(bytes)), index, -1, 0};
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        const double source = json_number_value(input);
        if (!json_is_number(input) || source < 0 || source >= index || source != floor(source))
            return refuse_node(self, index, "each input must be the index of an earlier node");
        if (self->listed_by[(int32_t)source] != index)
            self->inputs[task->input_count++] = (int32_t)source;
        self->listed_by[(int32_t)source] = index;
    }
    self->inputs += task->input_count;
    return SNUG_OK;
}

static snug_status read_problem(snug_host *host, const char *path, const json_t *nodes, snug_problem *out)
{
    if (json_array_size(nodes) == 0 || json_array_size(nodes) > MAX_NODES)
        return host->fail(host, SNUG_BAD_INPUT, "%s: expected \"nodes\", a list of 1 to %d", path, MAX_NODES);
    const int32_t count = (int32_t)json_array_size(nodes);
    int64_t edges = 0;
    for (int32_t i = 0; i < count; i++)
        edges += (int64_t)json_array_size(json_object_get(json_array_get(nodes, (size_t)i), "inputs"));
    reader self = {host,
                   path,
                   host->allocate(host, count * (int64_t)sizeof(snug_task)),
                   host->allocate(host, count * (int64_t)sizeof(snug_buffer)),
                   host->allocate(host, edges * (int64_t)sizeof(int32_t)),
                   host->allocate(host, count * (int64_t)sizeof(int32_t)),
                   host->allocate(host, count * (int64_t)NAME_BYTES)};
    if (!self.tasks || !self.buffers || !self.inputs || !self.listed_by || !self.names)
        return SNUG_OUT_OF_MEMORY;
    for (int32_t i = 0; i < count; i++)
        SNUG_TRY(read_node(&self, json_array_get(nodes, (size_t)i), i));
    *out = (snug_problem){sizeof *out, count, count, self.tasks, self.buffers, SNUG_NO_BUDGET, 0, EFFORT};
    return SNUG_OK;
}

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    if (!subject->schedule)
        return host->fail(host, SNUG_BAD_INPUT, "the topic \"graph\" needs a file; call snug_schedule_graph");
    json_error_t error;
    json_t *graph = json_loads(subject->text, JSON_REJECT_DUPLICATES, &error);
    if (!graph)
        return host->fail(host, SNUG_BAD_INPUT, "%s:%d:%d: not valid JSON: %s", subject->path, error.line, error.column,
                          error.text);
    snug_problem problem = {0};
    const snug_status status = read_problem(host, subject->path, json_object_get(graph, "nodes"), &problem);
    json_decref(graph);
    SNUG_TRY(status);

    snug_cost cost = {.size = sizeof cost};
    const snug_action *actions = NULL;
    int32_t count = 0;
    SNUG_TRY(subject->schedule(subject, &problem, &actions, &count, &cost));
    int64_t *order = host->allocate(host, count * (int64_t)sizeof *order);
    if (!order)
        return SNUG_OUT_OF_MEMORY;
    double seconds = 0, plain_seconds = 0;
    for (int32_t i = 0; i < count; i++) {
        order[i] = actions[i].index;
        seconds += problem.tasks[order[i]].seconds;
        plain_seconds += i < problem.task_count ? problem.tasks[i].seconds : 0;
    }
    subject->send(subject, "schedule",
                  SNUG_ATTRS(SNUG_INTS("order", order, count), SNUG_INT("peak_bytes", cost.peak_bytes),
                             SNUG_INT("unconstrained_bytes", cost.unconstrained_bytes),
                             SNUG_FLOAT("extra_time", plain_seconds > 0 ? seconds / plain_seconds - 1 : 0)));
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "graph",
                                 .summary = "the schedule of a bare graph, for snug_schedule_graph",
                                 .table = &table};

SNUG_PLUGIN(&entry)
