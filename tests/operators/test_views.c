/* Random chains of views, against a table that holds the address of every element. */
#include "probe.h"

enum { MOST_ELEMENTS = 1024, LINKS = 6, CHAINS = 400 };

typedef struct tracked {
    snug_value value;
    snug_type type;
    snug_view view;
    int64_t addresses[MOST_ELEMENTS];
} tracked;

static uint64_t seed = 1;
static int reshapes_viewed, reshapes_refused;

static int64_t below(int64_t limit)
{
    return test_random_below(&seed, limit);
}

static int64_t address_in(const snug_type *type, const snug_view *view, int64_t element)
{
    int64_t address = view->offset;
    for (int32_t axis = type->rank - 1; axis >= 0; element /= type->shape[axis--])
        address += element % type->shape[axis] * view->strides[axis];
    return address;
}

static snug_view row_major(const snug_type *type)
{
    snug_view view = {0};
    for (int64_t axis = type->rank - 1, stride = 1; axis >= 0; stride *= type->shape[axis--])
        view.strides[axis] = stride;
    return view;
}

static void make_dense(tracked *tensor)
{
    tensor->view = row_major(&tensor->type);
    for (int64_t i = 0; i < snug_type_elements(&tensor->type); i++)
        tensor->addresses[i] = i;
}

static bool view_fits(const tracked *tensor, const snug_view *view)
{
    for (int64_t i = 0; i < snug_type_elements(&tensor->type); i++)
        if (address_in(&tensor->type, view, i) != tensor->addresses[i])
            return false;
    return true;
}

/* If any strides fit, those between the first element and its neighbours do. */
static bool some_view_fits(const tracked *tensor)
{
    snug_view view = row_major(&tensor->type);
    view.offset = tensor->addresses[0];
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        view.strides[axis] = tensor->type.shape[axis] > 1 ? tensor->addresses[view.strides[axis]] - view.offset : 0;
    return view_fits(tensor, &view);
}

/* Each of these adds a view of `from`, and changes `picks` from its row-major order to the elements that are taken. */
static snug_value random_reshape(snug_graph *graph, const tracked *from, snug_view *picks)
{
    snug_type type = {SNUG_F32, 1 + (int32_t)below(5), {1, 1, 1, 1, 1}};
    for (int64_t left = snug_type_elements(&from->type), factor = 2; left > 1; factor++)
        for (; left % factor == 0; left /= factor)
            type.shape[below(type.rank)] *= factor;
    *picks = row_major(&type);
    return graph->add(graph, "reshape", SNUG_VALUES(from->value),
                      SNUG_ATTRS(SNUG_INTS("shape", type.shape, type.rank)));
}

static snug_value random_transpose(snug_graph *graph, const tracked *from, snug_view *picks)
{
    int64_t axes[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < from->type.rank; axis++) {
        const int64_t other = below(axis + 1);
        axes[axis] = axes[other];
        axes[other] = axis;
    }
    for (int32_t axis = 0; axis < from->type.rank; axis++)
        picks->strides[axis] = row_major(&from->type).strides[axes[axis]];
    return emit_transpose(graph, from->value, axes);
}

static snug_value random_slice(snug_graph *graph, const tracked *from, snug_view *picks)
{
    const int32_t rank = from->type.rank;
    int64_t starts[SNUG_MAX_RANK], steps[SNUG_MAX_RANK], shape[SNUG_MAX_RANK];
    for (int32_t axis = 0; axis < rank; axis++) {
        starts[axis] = below(3) == 0 ? below(from->type.shape[axis]) : 0;
        steps[axis] = below(4) == 0 ? 2 : 1;
        shape[axis] = (from->type.shape[axis] - starts[axis] + steps[axis] - 1) / steps[axis];
        picks->offset += starts[axis] * picks->strides[axis];
        picks->strides[axis] *= steps[axis];
    }
    return graph->add(graph, "slice", SNUG_VALUES(from->value),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, rank), SNUG_INTS("steps", steps, rank),
                                 SNUG_INTS("shape", shape, rank)));
}

static snug_value random_expand(snug_graph *graph, const tracked *from, snug_view *picks)
{
    snug_type type = {SNUG_F32, from->type.rank + 1, {1}};
    memcpy(type.shape + 1, from->type.shape, (size_t)from->type.rank * sizeof(int64_t));
    *picks = row_major(&type);
    for (int32_t axis = 0; axis < type.rank; axis++)
        if (type.shape[axis] == 1 && 2 * snug_type_elements(&type) <= MOST_ELEMENTS) {
            type.shape[axis] = 2;
            picks->strides[axis] = 0;
        }
    return type.rank < SNUG_MAX_RANK ? emit_expand(graph, from->value, type.shape, type.rank) : from->value;
}

static snug_value random_split(snug_graph *graph, const tracked *from, snug_view *picks)
{
    const int64_t axis = below(from->type.rank), cut = below(from->type.shape[axis]);
    picks->offset = cut * picks->strides[axis];
    return 2 + graph->add(graph, "split", SNUG_VALUES(from->value),
                          SNUG_ATTRS(SNUG_INT("axis", axis), LIST("sizes", 0, cut, from->type.shape[axis] - cut)));
}

static void add_link(snug_graph *graph, tracked *tensor)
{
    snug_value (*const links[])(snug_graph *, const tracked *, snug_view *) = {
        random_reshape, random_reshape, random_transpose, random_slice, random_expand, random_split};
    const tracked from = *tensor;
    snug_view picks = row_major(&from.type);
    tensor->value = links[below(COUNT(links))](graph, &from, &picks);
    assert_int_equal(graph->status, SNUG_OK);
    if (tensor->value == from.value)
        return;
    tensor->type = *snug_type_of(graph, tensor->value);
    for (int64_t i = 0; i < snug_type_elements(&tensor->type); i++)
        tensor->addresses[i] = from.addresses[address_in(&tensor->type, &picks, i)];

    const snug_node *node = graph->value(graph, tensor->value)->producer;
    if (node->op->view(graph, node, tensor->value - node->output, from.view.strides, &tensor->view)) {
        tensor->view.offset += from.view.offset;
        assert_true(view_fits(tensor, &tensor->view));
        reshapes_viewed += snug_node_is(node, "reshape");
    } else {
        assert_false(some_view_fits(tensor));
        reshapes_refused++;
        make_dense(tensor);
    }
}

static void build_chains(snug_graph *graph, snug_value x)
{
    for (int chain = 0; chain < CHAINS; chain++) {
        tracked tensor = {.type = TYPE(F32, 1 + below(4), 1 + below(6), 1 + below(4), 1 + below(4))};
        tensor.value = probe_tensor(graph, x, tensor.type);
        make_dense(&tensor);
        for (int link = 0; link < LINKS; link++)
            add_link(graph, &tensor);
    }
    graph->output(graph, "y", emit_unary(graph, "neg", x));
}

static void views_find_their_elements_and_reshape_copies_only_when_it_must(void **state)
{
    (void)state;
    harness test;
    assert_ok(&test, probe_build(&test, build_chains));
    assert_true(reshapes_viewed > 100 && reshapes_refused > 100);
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_find_their_elements_and_reshape_copies_only_when_it_must)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
