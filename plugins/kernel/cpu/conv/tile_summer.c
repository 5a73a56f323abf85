/* Sums the weights' gradient with the matrix unit: a row for each output channel, and in it a segment for each tap.
 * Where a dense band has few channels, a whole line of taps is one segment. */
#include "direct_weights.h"

#define TURNING_STEPS 200 /* that vectors take as long over as turning one output channel of one run of dy */
#define RELOADING_STEPS 8 /* the same, for loading and storing a sum */

typedef struct segments {
    int64_t count, taps; /* in each */
    int64_t groups;      /* of AMX_SIDE columns, in each */
} segments;

typedef struct tile_room {
    float *sums, *turned;
    staged_box box;
    int32_t *group_offsets;
    int64_t pitch, floats;
} tile_room;

static segments segments_of(const direct_route *plan)
{
    const slide_axis *columns = &plan->grid.axes[COLUMNS];
    const bool joined = columns->dilation == 1 && plan->band.strides[COLUMNS] == plan->rows;
    const int64_t taps = joined ? columns->taps : 1;
    return (segments){grid_taps(&plan->grid) / taps, taps, ceil_div(taps * plan->rows, AMX_SIDE)};
}

/* `room` may be NULL when only the size is wanted. */
static tile_room lay_out_room(const direct_route *plan, float *room)
{
    const segments cut = segments_of(plan);
    const int64_t groups = cut.count * cut.groups + plan->problem.bias;
    tile_room parts = {.pitch = odd_lines(groups * AMX_SIDE)};
    parts.sums = take_floats(room, &parts.floats, plan->columns * parts.pitch);
    parts.turned = take_floats(room, &parts.floats, TURNED_FLOATS);
    parts.box = take_staged_box(plan, room, &parts.floats);
    parts.group_offsets = take_floats(room, &parts.floats, groups);
    return parts;
}

/* Returns their count. The bias has the last. */
static int64_t list_groups(const direct_route *plan, const gradient_task *task, const tile_room *room)
{
    const slide_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    const segments cut = segments_of(plan);
    const int64_t *strides = plan->band.strides;
    const int64_t count =
        list_offsets(room->group_offsets, 0, (int64_t[]){lines->taps, columns->taps / cut.taps, cut.groups},
                     (int64_t[]){lines->dilation * strides[LINES], columns->dilation * strides[COLUMNS], AMX_SIDE});
    if (!task->bias)
        return count;
    stage_ones(plan, &room->box);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a plan lays out a room with no memory
    room->group_offsets[count] = (int32_t)plan->band.words;
    return count + 1;
}

static void store_sums(const gradient_job *job, const gradient_task *task, const tile_room *room)
{
    const direct_route *plan = job->plan;
    const segments cut = segments_of(plan);
    const int64_t taps = grid_taps(&plan->grid), length = cut.groups * AMX_SIDE;
    const int64_t tap_pitch = cut.taps == 1 ? length : plan->rows;
    const int64_t even_taps = cut.taps * tap_pitch == length ? taps : cut.taps; /* that lie at one pitch */
    float *biases;
    const matrix dw = gradient_results(job, task, &biases);
    if (taps == 1)
        job->blocks->copy(dw, float_matrix(room->sums, room->pitch), task->dy.channels, task->x.channels);
    for (int64_t output = 0; output < task->dy.channels; output++) {
        float *sums = room->sums + output * room->pitch;
        for (int64_t tap = 0; taps > 1 && tap < taps; tap += even_taps)
            job->blocks->copy((matrix){matrix_at(dw, output, tap).data, dw.dtype, taps, 1},
                              matrix_transposed(float_matrix(sums + tap / cut.taps * length, tap_pitch)),
                              task->x.channels, even_taps);
        if (biases)
            biases[output] = sums[cut.count * length];
    }
}

static void sum_block(void *argument, int64_t number, int32_t thread)
{
    const gradient_job *job = argument;
    const direct_route *plan = job->plan;
    const tile_room room = lay_out_room(plan, room_of(plan->rooms, job->data->workspace, number, thread));
    const gradient_task task = gradient_task_at(job, number);
    fetch_list upcoming;
    turned_product work = {.rows = task.dy.channels,
                           .groups = list_groups(plan, &task, &room),
                           .dy = room.box.panels,
                           .panel_stride = panel_stride(plan),
                           .band = room.box.band,
                           .step_offsets = room.box.step_offsets,
                           .group_offsets = room.group_offsets,
                           .turned = room.turned,
                           .sums = room.sums,
                           .pitch = room.pitch,
                           .fetches = upcoming.pieces};
    /* What a small box leaves unwritten is multiplied by zero, so it must be finite. */
    job->blocks->zero(room.box.band, 0, 1, plan->band.words);
    for (int64_t box = task.first_box; box < task.end_box; box++, work.adding = true) {
        work.depth = stage_box(plan, &task, &room.box, box);
        list_box_after(plan, &task, box, &upcoming);
        work.fetch_count = upcoming.count;
        plan->kernels->multiply_turned(&work);
    }
    store_sums(job, &task, &room);
}

static int64_t room_floats(const direct_route *plan)
{
    return lay_out_room(plan, NULL).floats;
}

static double box_flops(const direct_route *plan)
{
    const segments cut = segments_of(plan);
    const double rows = (double)snug_min(plan->columns, round_up(plan->grid.to_channels, AMX_SIDE));
    const double columns = (double)(cut.count * cut.groups * AMX_SIDE);
    const double runs = (double)ceil_div(box_steps(plan), AMX_SIDE);
    return 2 * rows * (columns * (runs * TILE_RUN_STEPS + RELOADING_STEPS) + runs * TURNING_STEPS);
}

const gradient_summer tile_summer = {sum_block, room_floats, box_flops};
