/* Optimizers, scalers and schedules, held to their meaning on a model whose gradient is its input. */
#include "kinds.h"

#include <math.h>
#include <snug/model.h>
#include <snug/optimizer.h>
#include <snug/schedule.h>

/* The weights are a matrix of 8 x 8, and then a vector that starts at zero, as a bias does. */
enum { SIDE = 8, MATRIX = SIDE * SIDE, COUNT = MATRIX + SIDE, STEPS = 6, MOST_SLOTS = 64 };
#define RATE 0x1p-7

typedef struct vector {
    float at[COUNT];
} vector;

typedef struct piece {
    const char *name;
    snug_type type;
    int64_t first;
} piece;

/* Both end with a row of zeros. The second cuts the same elements as a rank's shard would be. */
static const piece whole[] = {{"matrix", {SNUG_F32, 2, {SIDE, SIDE}}, 0}, {"bias", {SNUG_F32, 1, {SIDE}}, MATRIX}, {0}};
static const piece sliced[] = {{"head", {SNUG_F32, 1, {3}}, 0},
                               {"tail", {SNUG_F32, 1, {MATRIX - 3}}, 3},
                               {"bias", {SNUG_F32, 1, {SIDE}}, MATRIX},
                               {0}};

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input input = {.name = "gradient", .type = {SNUG_F32, 2, {SNUG_FREE_AXIS, COUNT}}};
    out_info->input_count = 1;
    out_info->inputs = &input;
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    snug_value flat[COUNT];
    int32_t count = 0;
    for (const piece *part = host->self; part->name; part++) {
        const snug_state_spec spec = {sizeof spec, SNUG_STATE_WEIGHT, part->name, .type = part->type};
        const int64_t length = snug_type_elements(&part->type);
        flat[count++] = graph->add(graph, "reshape", SNUG_VALUES(graph->state(graph, &spec)),
                                   SNUG_ATTRS(SNUG_INTS("shape", &length, 1)));
    }
    const snug_value all = graph->add(graph, "concat", (snug_values){flat, count}, SNUG_ATTRS(SNUG_INT("axis", 0)));
    const snug_value terms = graph->add(graph, "mul", SNUG_VALUES(inputs[0], all), SNUG_NO_ATTRS);
    graph->output(graph, "loss",
                  graph->add(graph, "sum", SNUG_VALUES(terms), SNUG_ATTRS(SNUG_INTS("axes", ((int64_t[]){0, 1}), 2))));
}

static float first_value(int64_t index)
{
    return index < MATRIX ? (float)(index * 7 % 23 - 11) / 16 + 0x1p-5F : 0;
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    const piece *part = host->self;
    while (strcmp(part->name, chunk->name) != 0)
        part++;
    for (int64_t i = 0; i < chunk->count; i++)
        ((float *)chunk->data)[i] = first_value(part->first + chunk->first + i);
    return SNUG_OK;
}

static snug_runtime *open_model(const piece *pieces, const snug_entry *entry)
{
    static const snug_model table = {sizeof table, describe, build, .initialize = initialize};
    static const snug_entry model = {.size = sizeof model, .kind = "model", .name = "linear", .table = &table};
    snug_runtime *runtime = open_runtime("{'model': 'linear', 'optimizer': 'sgd', 'checkpoint': 'none', 'rewrites': [],"
                                         " 'device': {'use': 'cpu', 'threads': 1}, 'kernels': ['reference']}");
    must(runtime, snug_add_entry(runtime, &model, (void *)pieces));
    add_with_operators(runtime, entry);
    choose_subject(runtime, entry->kind);
    return runtime;
}

/* Of unlike sizes and signs, and never zero unless `factor` is. */
static vector gradient_times(float factor)
{
    vector gradient;
    for (int i = 0; i < COUNT; i++)
        gradient.at[i] = factor * ((float)(i * 5 % 17 - 8) + 0.5F) / 8;
    return gradient;
}

static snug_status step_on(snug_runtime *runtime, vector gradient)
{
    return snug_step(runtime, &(snug_batch){&(snug_array){"gradient", {SNUG_F32, 2, {1, COUNT}}, gradient.at}, 1},
                     NULL);
}

/* Takes steps at a rate that differs from the option's, destroys the runtime, and gives how far each element moved. */
static vector moves(snug_runtime *runtime, const piece *pieces, vector gradient, double rate)
{
    vector moved;
    must(runtime, snug_set_learning_rate(runtime, rate));
    for (int step = 0; step < STEPS; step++)
        must(runtime, step_on(runtime, gradient));
    for (const piece *part = pieces; part->name; part++)
        must(runtime, snug_read_weight(runtime, &(snug_array){part->name, part->type, moved.at + part->first}));
    snug_destroy(runtime);
    for (int i = 0; i < COUNT; i++)
        if (!isfinite(moved.at[i] -= first_value(i)))
            flunk("a weight is no longer finite");
    return moved;
}

static vector plain_moves(vector gradient, double rate)
{
    return moves(open_model(whole, tested.entry), whole, gradient, rate);
}

static double dot(vector a, vector b)
{
    double sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += (double)a.at[i] * b.at[i];
    return sum;
}

static bool are_alike(vector a, vector b)
{
    for (int i = 0; i < COUNT; i++)
        if (fabs((double)a.at[i] - b.at[i]) > 1e-4 * sqrt(dot(a, a) / COUNT) + 0x1p-22)
            return false;
    return true;
}

/* ---- Optimizers ---- */

/* With zeros for the slots that an earlier release lacked. */
static snug_optimizer tested_optimizer(void)
{
    const snug_optimizer *given = tested.entry->table;
    snug_optimizer table = {0};
    memcpy(&table, given, given->size < sizeof table ? given->size : sizeof table);
    return table;
}

void check_optimizer_descent(void)
{
    doing("following a constant gradient");
    /* Weight decay is the same for both signs of the gradient. */
    const vector gradient = gradient_times(1), moved = plain_moves(gradient, RATE);
    if (!(dot(moved, gradient) < dot(plain_moves(gradient_times(-1), RATE), gradient)))
        flunk("the weights do not move against the gradient, so the loss does not fall");

    doing("lowering the learning rate to a sixteenth");
    const vector slower = plain_moves(gradient, RATE / 16);
    if (!(dot(slower, slower) < dot(moved, moved) / 4))
        flunk("the steps hardly shrink; take the rate from update->lr, which follows the schedule");

    doing("taking steps with a gradient of zero");
    plain_moves(gradient_times(0), RATE);
    vector sparse = gradient;
    memset(sparse.at, 0, sizeof(float[SIDE]));
    plain_moves(sparse, RATE);
}

/* What one call of `update` has asked for, and what the runtime offered it. */
static struct {
    const snug_update *offered;
    void (*assign)(snug_graph *graph, snug_value state, snug_value value);
    snug_value unwritten[MOST_SLOTS];
    int count;
} watch;

static snug_value watched(snug_value slot)
{
    if (watch.count < MOST_SLOTS)
        watch.unwritten[watch.count++] = slot;
    return slot;
}

static snug_value watch_slot(const snug_update *update, const char *name, int32_t shape)
{
    (void)update;
    return watched(watch.offered->slot(watch.offered, name, shape));
}

static snug_value watch_typed_slot(const snug_update *update, const char *name, const snug_type *type, int64_t block)
{
    (void)update;
    return watched(watch.offered->typed_slot(watch.offered, name, type, block));
}

/* On one rank, a weight's part is the whole. */
static snug_value unchanged(const snug_update *update, snug_value x)
{
    (void)update;
    return x;
}

static void watch_assign(snug_graph *graph, snug_value state, snug_value value)
{
    for (int i = 0; i < watch.count; i++)
        watch.unwritten[i] = watch.unwritten[i] == state && value != state ? SNUG_NO_VALUE : watch.unwritten[i];
    watch.assign(graph, state, value);
}

static void watch_update(snug_host *host, snug_graph *graph, const snug_update *offered)
{
    snug_update update = *offered;
    update.slot = watch_slot;
    update.typed_slot = watch_typed_slot;
    update.gather = update.own_part = unchanged;
    watch.offered = offered;
    watch.assign = graph->assign;
    watch.count = 0;
    graph->assign = watch_assign;
    ((const snug_optimizer *)tested.entry->table)->update(host, graph, &update);
    graph->assign = watch.assign;
    for (int i = 0; i < watch.count && !graph->status; i++)
        if (watch.unwritten[i])
            flunk("it never writes \"%s\"; give it its next value with graph->assign",
                  graph->value(graph, watch.unwritten[i])->name);
}

void check_optimizer_slots(void)
{
    snug_optimizer table = tested_optimizer();
    table.size = sizeof table;
    table.update = watch_update;
    snug_entry entry = *tested.entry;
    entry.size = sizeof entry;
    entry.table = &table;
    doing("building an update");
    moves(open_model(whole, &entry), whole, gradient_times(1), RATE);

    doing("skipping a step that overflows");
    snug_runtime *runtime = open_model(whole, tested.entry);
    set(runtime, "scaler", "{'use': 'static', 'scale': 1}");
    must(runtime, snug_set_learning_rate(runtime, RATE));
    must(runtime, step_on(runtime, gradient_times(INFINITY)));
    if (!are_alike(plain_moves(gradient_times(1), RATE), moves(runtime, whole, gradient_times(1), RATE)))
        flunk("later steps differ, so a slot changed although `apply` was false");
}

void check_optimizer_slices(void)
{
    if (tested_optimizer().block || !(tested_optimizer().flags & SNUG_OPTIMIZER_ELEMENTWISE)) {
        remark("it does not claim SNUG_OPTIMIZER_ELEMENTWISE");
        return;
    }
    doing("updating a weight in slices");
    /* A large gradient shows clipping by a norm. */
    for (int large = 0; large < 2; large++) {
        const vector gradient = gradient_times(large ? 64 : 0x1p-4F);
        if (!are_alike(plain_moves(gradient, RATE), moves(open_model(sliced, tested.entry), sliced, gradient, RATE)))
            flunk("it claims SNUG_OPTIMIZER_ELEMENTWISE, but the result is not that of the whole weight");
    }
}

/* ---- Scalers ---- */

/* A step reports the scale that it used, so one that is finite shows what those before it left. */
static double scale_now(snug_runtime *runtime)
{
    must(runtime, step_on(runtime, gradient_times(0)));
    if (!(last_loss_scale > 0 && isfinite(last_loss_scale)))
        flunk("its scale is %g", last_loss_scale);
    return last_loss_scale;
}

void check_scaler_overflow(void)
{
    enum { GOOD_STEPS = 40, OVERFLOWS = 8 };
    doing("taking steps whose gradients are finite");
    snug_runtime *runtime = open_model(whole, tested.entry);
    double scale = scale_now(runtime);
    for (int step = 0; step < GOOD_STEPS; step++) {
        const double before = scale;
        if ((scale = scale_now(runtime)) < before)
            flunk("its scale falls from %g to %g with no overflow", before, scale);
    }
    doing("taking steps that overflow");
    snug_status status = step_on(runtime, gradient_times(INFINITY));
    for (int step = 1; step < OVERFLOWS && !status; step++) {
        scale = last_loss_scale;
        status = step_on(runtime, gradient_times(INFINITY));
        if (!status && last_loss_scale > scale)
            flunk("its scale grows from %g to %g after an overflow", scale, last_loss_scale);
    }
    must(runtime, status == SNUG_NOT_FINITE ? SNUG_OK : status);
    doing("going on after overflows");
    const double last = last_loss_scale;
    if (scale_now(runtime) > last)
        flunk("its scale grew from %g to %g", last, last_loss_scale);
    snug_destroy(runtime);
}

/* ---- Schedules ---- */

static void ask_for_rates(snug_host *host, void *argument)
{
    (void)argument;
    enum { TOTAL = 1000, ASKED = 2 * TOTAL };
    const snug_schedule *table = tested.entry->table;
    double rates[ASKED], numbers[SNUG_SCHEDULE_NUMBERS] = {0};
    snug_progress progress = {sizeof progress, 1, 0, TOTAL, numbers};
    must_on(host, table->check ? table->check(host, &progress) : SNUG_OK);
    for (; progress.updates < ASKED; progress.updates++) {
        const double rate = rates[progress.updates] = table->rate(host, &progress, RATE);
        if (!(rate >= 0 && isfinite(rate)))
            flunk("after %lld of %d updates its rate is %g", (long long)progress.updates, TOTAL, rate);
    }
    for (int i = 0; i < SNUG_SCHEDULE_NUMBERS; i++)
        if (numbers[i] != 0)
            flunk("it changes its numbers outside `observe`");
    while (progress.updates-- > 0)
        if (table->rate(host, &progress, RATE) != rates[progress.updates])
            flunk("its rate depends on earlier calls, so a resumed run would get another");
}

void check_schedule_rates(void)
{
    doing("asking for the rates of a run, and beyond its end");
    with_instance(ask_for_rates, NULL);
}
