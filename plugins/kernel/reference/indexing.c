/* Gathers and scatters. Each pairs every element of a `list` with the element of a `table` that an index names. */
#include "common/util.h"
#include "elements.h"
#include "reference.h"

#include <inttypes.h>

typedef struct indexing {
    int32_t axis;
    bool whole_slices; /* an index names a slice of the table, not one element */
    bool wrap;
    int64_t frozen_index;
    const combiner *combine; /* of a scatter; NULL overwrites */
} indexing;

/* The operands are the list, the indexes, and the table at index 0. */
static walk walk_pairs(const indexing *how, const snug_tensor *list, const snug_tensor *indexes,
                       const snug_tensor *table)
{
    const int32_t index_rank = how->whole_slices ? indexes->type.rank : 1;
    int64_t index_strides[SNUG_MAX_RANK] = {0}, table_strides[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < table->type.rank; axis++)
        if (axis != how->axis)
            table_strides[axis < how->axis ? axis : axis + index_rank - 1] = table->strides[axis];
    for (int32_t axis = 0; axis < indexes->type.rank; axis++)
        index_strides[how->whole_slices ? how->axis + axis : axis] = indexes->strides[axis];
    return walk_over(how->whole_slices ? &list->type : &indexes->type, list->strides, index_strides, table_strides);
}

static snug_status check_indexes(snug_host *host, const indexing *how, const snug_tensor *indexes, int64_t length)
{
    const int64_t low = how->wrap ? -length : 0;
    int64_t position = 0;
    for (walk at = walk_over(&indexes->type, indexes->strides, NULL, NULL); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++, position++) {
            const int64_t index = get_integer(indexes, walk_place(&at, 0, i));
            if (index < low || index >= length)
                return host->fail(host, SNUG_BAD_INPUT,
                                  "index %" PRId64 " (element %" PRId64 " of the indexes) is out of range: axis %d "
                                  "takes indexes from %" PRId64 " to %" PRId64,
                                  index, position, how->axis, low, length - 1);
        }
    return SNUG_OK;
}

static int64_t wrapped_index(const snug_tensor *indexes, int64_t offset, int64_t length)
{
    const int64_t index = get_integer(indexes, offset);
    return index < 0 ? index + length : index;
}

static snug_status run_gather(snug_host *host, const snug_launch *launch)
{
    const indexing *how = launch->prepared;
    const snug_tensor *table = &launch->inputs[0], *indexes = &launch->inputs[1], *list = launch->outputs;
    const int64_t length = table->type.shape[how->axis], stride = table->strides[how->axis];
    TRY(check_indexes(host, how, indexes, length));
    for (walk at = walk_pairs(how, list, indexes, table); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++)
            move_element(list, walk_place(&at, 0, i), table,
                         walk_place(&at, 2, i) + wrapped_index(indexes, walk_place(&at, 1, i), length) * stride);
    return SNUG_OK;
}

static void scatter(const indexing *how, const snug_tensor *list, const snug_tensor *indexes, const snug_tensor *table)
{
    const int64_t length = table->type.shape[how->axis], stride = table->strides[how->axis];
    for (walk at = walk_pairs(how, list, indexes, table); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++) {
            const int64_t index = wrapped_index(indexes, walk_place(&at, 1, i), length);
            const int64_t from = walk_place(&at, 0, i), to = walk_place(&at, 2, i) + index * stride;
            if (index == how->frozen_index)
                continue;
            if (!how->combine)
                move_element(table, to, list, from);
            else if (holds_reals(table))
                set_real(table, to, how->combine->real(get_real(table, to), get_real(list, from)));
            else
                set_integer(table, to, how->combine->integer(get_integer(table, to), get_integer(list, from)));
        }
}

/* 16-bit results build up in a float32 workspace, so that they are rounded once. */
static bool needs_wide_table(const indexing *how, const snug_tensor *y)
{
    return how->combine && holds_reals(y) && y->type.dtype != SNUG_F32;
}

/* The table starts as input 0, or as zeros if that is the list. */
static snug_status run_scatter(snug_host *host, const snug_launch *launch, int32_t list)
{
    const indexing *how = launch->prepared;
    const snug_tensor *indexes = &launch->inputs[1], *y = launch->outputs;
    TRY(check_indexes(host, how, indexes, y->type.shape[how->axis]));
    snug_tensor table = *y;
    if (needs_wide_table(how, y)) {
        table.type.dtype = SNUG_F32;
        table.data = launch->workspace;
    }
    if (list != 0)
        copy_tensor(&table, 0, &launch->inputs[0]);
    else
        zero_tensor(&table);
    scatter(how, &launch->inputs[list], indexes, &table);
    if (needs_wide_table(how, y))
        copy_tensor(y, 0, &table);
    return SNUG_OK;
}

static snug_status run_index_add(snug_host *host, const snug_launch *launch)
{
    return run_scatter(host, launch, 0);
}

static snug_status run_scatter_elements(snug_host *host, const snug_launch *launch)
{
    return run_scatter(host, launch, 2);
}

static void plan_indexing(const snug_offer *offer, snug_choice *choice, const snug_tensor *list, indexing how)
{
    const snug_attr *wrap = snug_attr_get(offer->node->attrs, "wrap");
    const snug_attr *frozen_index = snug_attr_get(offer->node->attrs, "frozen_index");
    how.axis = (int32_t)snug_attr_int(offer->node->attrs, "axis");
    how.wrap = !wrap->type || wrap->integer;
    how.frozen_index = frozen_index->type ? frozen_index->integer : -1;
    *(indexing *)choice->prepared = how;

    const int64_t pairs = snug_type_elements(&list->type), written = snug_type_elements(&offer->outputs->type);
    choice->flops = how.combine ? (double)pairs : 0;
    choice->seconds = ((double)pairs + (double)written) * SECONDS_PER_ELEMENT;
    if (needs_wide_table(&how, offer->outputs))
        choice->workspace_bytes = written * (int64_t)sizeof(float);
}

static void plan_gather(snug_offer *offer, snug_choice *choice)
{
    plan_indexing(offer, choice, offer->outputs, (indexing){.whole_slices = true});
}

static void plan_gather_elements(snug_offer *offer, snug_choice *choice)
{
    plan_indexing(offer, choice, offer->outputs, (indexing){0});
}

static void plan_index_add(snug_offer *offer, snug_choice *choice)
{
    plan_indexing(offer, choice, &offer->given[0], (indexing){.whole_slices = true, .combine = &combine_add});
}

static const combiner *named_combiner(const char *name)
{
    static const char *const names[] = {"add", "mul", "max", "min"};
    static const combiner *const combiners[] = {&combine_add, &combine_mul, &combine_max, &combine_min};
    for (size_t i = 0; name && i < sizeof names / sizeof *names; i++)
        if (strcmp(names[i], name) == 0)
            return combiners[i];
    return NULL;
}

static void plan_scatter_elements(snug_offer *offer, snug_choice *choice)
{
    const combiner *combine = named_combiner(snug_attr_string(offer->node->attrs, "reduction"));
    plan_indexing(offer, choice, &offer->given[2], (indexing){.combine = combine});
    /* The other inputs are read after the output is first written, so they must not be x itself. */
    const snug_value *inputs = offer->node->inputs.items;
    offer->in_place[0] = inputs[0] != inputs[1] && inputs[0] != inputs[2];
}

const reference_kernel indexing_kernels[] = {
    {"gather", run_gather, plan_gather, sizeof(indexing)},
    {"gather_elements", run_gather, plan_gather_elements, sizeof(indexing)},
    {"index_add", run_index_add, plan_index_add, sizeof(indexing)},
    {"scatter_elements", run_scatter_elements, plan_scatter_elements, sizeof(indexing)},
    {0},
};
