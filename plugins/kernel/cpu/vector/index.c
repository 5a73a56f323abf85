/* Gathers and scatters. Each pairs a list with the places in a table that indexes name along one axis. */
#include "common/util.h"
#include "tiles.h"

#include <inttypes.h>
#include <math.h>

/* Threads share the lines of an element-wise gather or scatter in strips of this many. */
#define STRIP 128
/* A slice of fewer elements is not worth a call. */
#define NARROW 8
/* A table of shorter rows is quicker to fetch whole. */
#define SHORTEST_READ_ROW 16

typedef enum scatter_mode { OVERWRITE, ADD, MULTIPLY, MAXIMUM, MINIMUM, GATHER } scatter_mode;

/* The table is [outer, length, inner] and the list [outer, count, inner]. */
typedef struct index_plan {
    int64_t outer, length, count, inner;
    int64_t lowest, frozen;
    int32_t axis;
    /* The indexes, each once however they are broadcast. */
    grid indexes;
    grid_strides index_strides;
    /* For the element-wise operators: the lines along the axis, in the list, the indexes and the table. */
    scatter_mode mode;
    bool along; /* the axis is innermost, so one line is finished before the next */
    grid lines;
    grid_strides line_strides[3];
} index_plan;

typedef struct index_job {
    const index_plan *plan;
    const vector_rows *rows;
    const snug_tensor *table, *list, *indexes;
    const int64_t *first, *next; /* for each place, a chain of the list's slices that go to it, ended by -1 */
    bool adds_on;                /* the table holds its start already, which is otherwise zero */
} index_job;

static snug_status check_indexes(snug_host *host, const index_plan *plan, const snug_tensor *indexes)
{
    tile at = tile_at(&plan->indexes, 0);
    for (int64_t k = 0; k < plan->indexes.tiles; k++, next_tile(&plan->indexes, &at)) {
        const patch run = tile_patch(&plan->indexes, &at, &plan->index_strides);
        for (int64_t i = 0; i < run.columns; i++) {
            const int64_t index = integer_at(indexes, run.offset + i * run.column_stride);
            if (index < plan->lowest || index >= plan->length)
                return host->fail(host, SNUG_BAD_INPUT,
                                  "index %" PRId64 " is out of range: axis %d takes indexes from %" PRId64
                                  " to %" PRId64,
                                  index, plan->axis, plan->lowest, plan->length - 1);
        }
    }
    return SNUG_OK;
}

static int64_t place_at(const index_job *job, int64_t offset)
{
    const int64_t index = integer_at(job->indexes, offset);
    return index < 0 ? index + job->plan->length : index;
}

/* Pairs of elements. Pair i is at `list + i * list_step`, and at `table + i * table_step + place * place_step` where
 * the place is that of the index `first_index + i * index_step`. */
typedef struct pairs {
    int64_t count, list, list_step, first_index, index_step, table, table_step, place_step;
} pairs;

static inline __attribute__((always_inline)) void pair_each(const index_job *job, pairs run, scatter_mode mode,
                                                            int64_t bytes, snug_dtype index_type)
{
    char *list = element_at(job->list, run.list), *table = element_at(job->table, run.table);
    const snug_tensor indexes = {.type.dtype = index_type, .data = job->indexes->data};
    const int64_t length = job->plan->length;
    for (int64_t i = 0; i < run.count; i++) {
        const int64_t index = integer_at(&indexes, run.first_index + i * run.index_step);
        char *listed = list + i * run.list_step * bytes;
        char *placed = table + (i * run.table_step + (index < 0 ? index + length : index) * run.place_step) * bytes;
        if (mode == GATHER || mode == OVERWRITE) {
            memcpy(mode == GATHER ? listed : placed, mode == GATHER ? placed : listed, (size_t)bytes);
            continue;
        }
        const float update = *(const float *)listed, old = *(const float *)placed;
        *(float *)placed = mode == ADD                                                     ? old + update
                           : mode == MULTIPLY                                              ? old * update
                           : isnan(old) || (mode == MAXIMUM ? old > update : old < update) ? old
                                                                                           : update;
    }
}

static void pair_elements(const index_job *job, scatter_mode mode, pairs run)
{
    static const map_operation operations[] = {
        [ADD] = MAP_add, [MULTIPLY] = MAP_mul, [MAXIMUM] = MAP_maximum, [MINIMUM] = MAP_minimum};
    const int64_t bytes = snug_dtype_bytes(job->list->type.dtype);
    const snug_dtype index_type = job->indexes->type.dtype;
    if (run.index_step == 0 && run.list_step == 1 && run.table_step == 1) {
        char *listed = element_at(job->list, run.list);
        char *placed = element_at(job->table, run.table + place_at(job, run.first_index) * run.place_step);
        if (mode == GATHER || mode == OVERWRITE)
            memcpy(mode == GATHER ? listed : placed, mode == GATHER ? placed : listed, (size_t)(run.count * bytes));
        else
            map_pair(job->rows, operations[mode], (float *)placed, (float *)placed, (float *)listed, run.count);
    } else if (mode == GATHER && bytes == 4 && index_type == SNUG_I64) {
        pair_each(job, run, GATHER, 4, SNUG_I64);
    } else if (mode == ADD && index_type == SNUG_I64) {
        pair_each(job, run, ADD, 4, SNUG_I64);
    } else if (bytes == 4) {
        pair_each(job, run, mode, 4, index_type);
    } else if (bytes == 2) {
        pair_each(job, run, mode, 2, index_type);
    } else {
        pair_each(job, run, mode, bytes, index_type);
    }
}

/* Takes narrow slices `first` to `end` - 1 of the list, at one place along the outer axes, an element of each at a
 * time. */
static void pair_narrow_slices(const index_job *job, scatter_mode mode, int64_t outer, int64_t first, int64_t end)
{
    const index_plan *plan = job->plan;
    for (int64_t i = 0; i < plan->inner; i++)
        pair_elements(job, mode,
                      (pairs){end - first, (outer * plan->count + first) * plan->inner + i, plan->inner, first, 1,
                              outer * plan->length * plan->inner + i, 0, plan->inner});
}

static void gather_slices(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const index_job *job = argument;
    const index_plan *plan = job->plan;
    const int64_t bytes = plan->inner * snug_dtype_bytes(job->list->type.dtype);
    for (int64_t outer = begin / plan->count; outer * plan->count < end; outer++) {
        const int64_t first = snug_max(begin - outer * plan->count, 0);
        const int64_t last = snug_min(end - outer * plan->count, plan->count);
        if (plan->inner < NARROW / 2)
            pair_narrow_slices(job, GATHER, outer, first, last);
        else
            for (int64_t k = first; k < last; k++)
                memcpy((char *)job->list->data + (outer * plan->count + k) * bytes,
                       (const char *)job->table->data + (outer * plan->length + place_at(job, k)) * bytes,
                       (size_t)bytes);
    }
}

/* From a table that is not in memory. Rows that follow each other, as positions do, are read at once. */
static snug_status read_rows(const snug_launch *launch, const index_job *job)
{
    const int64_t bytes = job->plan->inner * snug_dtype_bytes(job->list->type.dtype), count = job->plan->count;
    for (int64_t k = 0, rows; k < count; k += rows) {
        const int64_t first = place_at(job, k);
        for (rows = 1; k + rows < count && place_at(job, k + rows) == first + rows;)
            rows++;
        TRY(launch->read_piece(launch, 0, first * bytes, (char *)job->list->data + k * bytes, rows * bytes));
    }
    return SNUG_OK;
}

static snug_status run_gather(snug_host *host, const snug_launch *launch)
{
    const index_plan *plan = launch->prepared;
    const index_job job = {plan, .table = launch->inputs, .list = launch->outputs, .indexes = &launch->inputs[1]};
    TRY(check_indexes(host, plan, job.indexes));
    if (!job.table->data)
        return read_rows(launch, &job);
    for_ranges(host, plan->outer * plan->count, plan->inner + 8, gather_slices, &job);
    return SNUG_OK;
}

/* Each slice of the table is summed by one thread, in the order of the list. */
static void add_slices(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const index_job *job = argument;
    const index_plan *plan = job->plan;
    _Alignas(64) float scratch[BLOCK], sum_scratch[BLOCK];
    for (int64_t slice = begin; slice < end; slice++) {
        const int64_t outer = slice / plan->length, place = slice % plan->length;
        if (job->adds_on && job->first[place] < 0)
            continue;
        for (int64_t start = 0; start < plan->inner; start += BLOCK) {
            const int64_t width = snug_min(plan->inner - start, BLOCK), offset = slice * plan->inner + start;
            float *sum = row_target(job->table, offset, sum_scratch);
            if (job->adds_on)
                read_row(job->rows, job->table, offset, width, sum);
            else
                job->rows->fill(sum, 0, width);
            for (int64_t k = job->first[place]; k >= 0; k = job->next[k])
                map_pair(
                    job->rows, MAP_add, sum, sum,
                    read_row(job->rows, job->list, (outer * plan->count + k) * plan->inner + start, width, scratch),
                    width);
            write_row(job->rows, job->table, offset, width, sum);
        }
    }
}

static void add_narrow_slices(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const index_job *job = argument;
    for (int64_t outer = begin; outer < end; outer++)
        pair_narrow_slices(job, ADD, outer, 0, job->plan->count);
}

static snug_status run_index_add(snug_host *host, const snug_launch *launch)
{
    const index_plan *plan = launch->prepared;
    int64_t *first = launch->workspace, *next = first + plan->length;
    const index_job job = {plan,  rows_in(host), launch->outputs,        launch->inputs, &launch->inputs[1],
                           first, next,          launch->input_count > 2};
    TRY(check_indexes(host, plan, job.indexes));
    const bool narrow = plan->inner < NARROW && plan->frozen < 0 && job.list->type.dtype == SNUG_F32;
    if (job.adds_on || narrow)
        start_from(host, launch->outputs, job.adds_on ? &launch->inputs[2] : NULL);
    if (narrow) {
        for_ranges(host, plan->outer, 4 * plan->count * plan->inner, add_narrow_slices, &job);
        return SNUG_OK;
    }
    memset(first, -1, (size_t)plan->length * sizeof *first);
    for (int64_t k = plan->count - 1; k >= 0; k--) {
        const int64_t place = place_at(&job, k);
        next[k] = first[place];
        first[place] = place == plan->frozen ? -1 : k;
    }
    for_ranges(host, plan->outer * plan->length, (plan->inner + 16) * (1 + plan->count / plan->length), add_slices,
               &job);
    return SNUG_OK;
}

/* No two lines meet in the table, and each is walked in order. */
static void pair_lines(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const index_job *job = argument;
    const index_plan *plan = job->plan;
    const int64_t list_step = job->list->strides[plan->axis], index_step = job->indexes->strides[plan->axis];
    const int64_t place_step = job->table->strides[plan->axis];
    tile at = tile_at(&plan->lines, begin);
    for (int64_t strip = begin; strip < end; strip++, next_tile(&plan->lines, &at)) {
        const patch list = tile_patch(&plan->lines, &at, &plan->line_strides[0]);
        const patch indexes = tile_patch(&plan->lines, &at, &plan->line_strides[1]);
        const patch table = tile_patch(&plan->lines, &at, &plan->line_strides[2]);
        for (int64_t i = 0; plan->along && i < at.columns; i++)
            pair_elements(job, plan->mode,
                          (pairs){plan->count, list.offset + i * list.column_stride, list_step,
                                  indexes.offset + i * indexes.column_stride, index_step,
                                  table.offset + i * table.column_stride, 0, place_step});
        for (int64_t k = 0; !plan->along && k < plan->count; k++)
            pair_elements(job, plan->mode,
                          (pairs){at.columns, list.offset + k * list_step, list.column_stride,
                                  indexes.offset + k * index_step, indexes.column_stride, table.offset,
                                  table.column_stride, place_step});
    }
}

static snug_status run_elements(snug_host *host, const snug_launch *launch)
{
    const index_plan *plan = launch->prepared;
    const bool gathers = plan->mode == GATHER;
    const index_job job = {plan, rows_in(host), gathers ? launch->inputs : launch->outputs,
                           gathers ? launch->outputs : &launch->inputs[2], .indexes = &launch->inputs[1]};
    TRY(check_indexes(host, plan, job.indexes));
    if (!gathers)
        start_from(host, launch->outputs, launch->inputs);
    for_ranges(host, plan->lines.tiles, 4 * plan->count * tile_elements(&plan->lines), pair_lines, &job);
    return SNUG_OK;
}

static index_plan *plan_indexes(const vector_offer *node, const snug_type *table)
{
    index_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return NULL;
    const snug_attr *wrap = snug_attr_get(node->attrs, "wrap");
    plan->axis = (int32_t)snug_attr_int(node->attrs, "axis");
    plan->length = table->shape[plan->axis];
    plan->lowest = wrap->type && !wrap->integer ? 0 : -plan->length;

    snug_tensor distinct = node->offer->inputs[1];
    for (int32_t axis = 0; axis < distinct.type.rank; axis++)
        if (distinct.strides[axis] == 0)
            distinct.type.shape[axis] = snug_min(distinct.type.shape[axis], 1);
    plan->index_strides = broadcast_strides(&distinct, distinct.type.rank);
    plan->indexes = merge_axes(&distinct.type, row_major(), &plan->index_strides, 1);
    cut_tiles(&plan->indexes, 1, INT64_MAX);
    return plan;
}

/* For gather, and with the variant 1 for index_add, which may have a third input to add to. */
static snug_status plan_slices(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const bool adds = node->variant;
    const snug_type *table = adds ? &offer->outputs->type : &offer->given->type;
    if (adds && !snug_dtype_is_float(table->dtype))
        return decline_node(node, "it adds floating-point tensors only");
    index_plan *plan = plan_indexes(node, table);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_attr *frozen = snug_attr_get(node->attrs, "frozen_index");
    plan->frozen = frozen->type ? frozen->integer : -1;
    plan->count = snug_type_elements(&offer->given[1].type);

    /* With one axis of indexes both sides have the same axes, and so can keep the input's order. */
    const axis_order order = offer->given[1].type.rank == 1 ? stride_order(offer->given) : row_major();
    lay_out(offer->inputs, order);
    lay_out(offer->outputs, order);
    plan->outer = plan->inner = 1;
    int64_t *side = &plan->outer;
    for (int32_t place = 0; place < table->rank; place++) {
        if (order.axes[place] == plan->axis)
            side = &plan->inner;
        else
            *side *= table->shape[order.axes[place]];
    }
    node->choice->piecewise = !adds && plan->outer == 1 && plan->inner >= SHORTEST_READ_ROW;
    if (!adds)
        return accept_node(node, "vector gather", run_gather, 0, 2 * (double)snug_type_bytes(&offer->outputs->type));
    double bytes = bytes_touched(offer);
    if (offer->node->inputs.count > 2) {
        lay_out(&offer->inputs[2], order);
        offer->in_place[0] = 1U << 2;
        bytes = 3 * (double)snug_type_bytes(&offer->given->type);
    }
    node->choice->workspace_bytes = (plan->length + plan->count) * (int64_t)sizeof(int64_t);
    return accept_node(node, offer->node->inputs.count > 2 ? "vector index_add add" : "vector index_add", run_index_add,
                       (double)snug_type_elements(&offer->given->type), bytes);
}

static scatter_mode mode_of(const char *reduction)
{
    static const char *const names[] = {[ADD] = "add", [MULTIPLY] = "mul", [MAXIMUM] = "max", [MINIMUM] = "min"};
    for (scatter_mode mode = ADD; reduction && mode <= MINIMUM; mode++)
        if (strcmp(reduction, names[mode]) == 0)
            return mode;
    return OVERWRITE;
}

/* For gather_elements, and with the variant 1 for scatter_elements. */
static snug_status plan_elements(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const bool scatters = node->variant;
    const scatter_mode mode = scatters ? mode_of(snug_attr_string(node->attrs, "reduction")) : GATHER;
    if (mode != GATHER && mode != OVERWRITE && offer->given->type.dtype != SNUG_F32)
        return decline_node(node, "it combines elements in float32 only");
    const axis_order order = leading_order(offer);
    lay_out(offer->outputs, order);
    lay_out(offer->inputs, order);
    take_as_given(offer, 1);
    take_as_given(offer, scatters ? 2 : 0);
    index_plan *plan = plan_indexes(node, &offer->given->type);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_tensor *list = scatters ? &offer->inputs[2] : offer->outputs, *indexes = &offer->inputs[1];

    snug_type lines = indexes->type;
    lines.shape[plan->axis] = 1;
    plan->mode = mode;
    plan->count = indexes->type.shape[plan->axis];
    plan->line_strides[0] = broadcast_strides(list, lines.rank);
    plan->line_strides[1] = broadcast_strides(indexes, lines.rank);
    plan->line_strides[2] = broadcast_strides(offer->inputs, lines.rank);
    plan->lines = merge_axes(&lines, order, plan->line_strides, 3);
    plan->along = plan->count >= NARROW && offer->outputs->strides[plan->axis] < NARROW / 2;
    cut_tiles(&plan->lines, 1, plan->along ? STRIP / plan->count : STRIP);
    offer->in_place[0] = scatters;
    return accept_node(node, scatters ? "vector scatter_elements" : "vector gather_elements", run_elements,
                       20 * (double)snug_type_elements(&indexes->type), bytes_touched(offer));
}

const vector_kernel index_kernels[] = {
    {"standard", "gather", plan_slices, 0},
    {"standard", "index_add", plan_slices, 1},
    {"cpu", "index_add_to", plan_slices, 1},
    {"standard", "gather_elements", plan_elements, 0},
    {"standard", "scatter_elements", plan_elements, 1},
    {0},
};
