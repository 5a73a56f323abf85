/* Adds a node for all groups of samples at once.
 *
 * The groups ride on an axis that the operator treats alike, which gives the nodes of a symbolic export. Where the
 * operator works along that axis, they get an axis of their own. Where even that cannot do, as for a third party's
 * operator, the node is added once for each group. */
#include "trace.h"

#include "common/recurrence.h"

enum { ALL_INPUTS = INT32_MAX, MOST_ATTRIBUTES = 8 };

typedef enum rule_kind {
    BROADCASTS, /* over all axes */
    MULTIPLIES, /* broadcasts over all but the last two */
    ALONG_AXES, /* works along the axes that its attributes name or change */
    ALONG_LAST,
    ALONG_NONE,
    BY_SAMPLE /* only axis 0 is free */
} rule_kind;

typedef struct rule {
    const char *op;
    rule_kind kind;
    int32_t carriers; /* how many of its inputs may hold groups */
} rule;

static const rule rules[] = {
    {"matmul", MULTIPLIES, 2},
    {"transpose", ALONG_NONE, 1},
    {"detach", ALONG_NONE, 1},
    {"cast", ALONG_NONE, 1},
    {"slice", ALONG_AXES, 1},
    {"unslice", ALONG_AXES, 1},
    {"expand", ALONG_AXES, 1},
    {"split", ALONG_AXES, 1},
    {"concat", ALONG_AXES, ALL_INPUTS},
    {"gather", ALONG_AXES, 1},
    {"index_add", ALONG_AXES, 1},
    {"gather_elements", ALONG_AXES, 2},
    {"scatter_elements", ALONG_AXES, 3},
    {"sum", ALONG_AXES, 1},
    {"max", ALONG_AXES, 1},
    {"min", ALONG_AXES, 1},
    {"prod", ALONG_AXES, 1},
    {"argmax", ALONG_AXES, 1},
    {"top_k", ALONG_AXES, 1},
    {"cumsum", ALONG_AXES, 1},
    {"softmax", ALONG_AXES, 1},
    {"log_softmax", ALONG_AXES, 1},
    {"layer_norm", ALONG_LAST, 1},
    {"conv", BY_SAMPLE, 1},
    {"conv_grad_input", BY_SAMPLE, 1},
    {"max_pool", BY_SAMPLE, 1},
    {"avg_pool", BY_SAMPLE, 1},
    {"grid_sample", BY_SAMPLE, 2},
    {"group_norm", BY_SAMPLE, 1},
    {"cross_entropy", BY_SAMPLE, 2},
    {"attention", BY_SAMPLE, 4},
    {"recurrence", BY_SAMPLE, RECUR_MASK + 1},
};

/* A node on its way to the host's graph. Its inputs are a copy, to be replaced freely. */
typedef struct request {
    tracer *t;
    rule rule;
    snug_value *inputs;
    int32_t count, outputs;
    snug_attrs attrs;
} request;

static bool holds_groups(const tracer *t, snug_value x)
{
    return traced_value(t, x)->batch.inner != 0;
}

static bool is_carrier(const request *r, int32_t input)
{
    return input < r->rule.carriers && !(input == RECUR_WEIGHT && strcmp(r->rule.op, "recurrence") == 0);
}

snug_value groups_move(tracer *t, snug_value x, int32_t axis, int64_t inner)
{
    snug_graph *real = t->real;
    const traced *value = traced_value(t, x);
    if (t->graph.status || (value->batch.axis == axis && value->batch.inner == inner && value->info.type.rank))
        return x;
    snug_type shape = value->info.type;
    const int64_t total = snug_type_elements(&shape), groups = t->groups;
    const int64_t had = group_stride(value), stride = inner * span_of(&shape, axis + 1, shape.rank);
    const bool unit_axis = shape.shape[axis] == 1;
    shape.shape[axis] *= groups;

    snug_value y = value->real;
    if (total == 0) {
        /* Only the node that takes it as an operand sees this shape. */
        return trace_record(t, emit_filled(real, &shape, 0), (place){0});
    } else if (!had && unit_axis) {
        y = expanded(real, y, &shape);
    } else if (!had) {
        y = expanded(real, reshaped(real, y, SHAPE(total / stride, 1, stride)), SHAPE(total / stride, groups, stride));
    } else if (had != stride) {
        y = emit_swap_axes(real, reshaped(real, y, SHAPE(total / had, groups, had)), 0, 1);
        y = emit_swap_axes(real, reshaped(real, y, SHAPE(groups, total / stride, stride)), 0, 1);
    }
    const bool ordered = t->group == 1 || (had == stride && value->batch.ordered && inner % t->group == 0);
    return trace_record(t, reshaped(real, y, &shape), (place){axis, inner, ordered});
}

snug_value groups_to_front(tracer *t, snug_value x)
{
    return groups_move(t, x, 0, length_of(&t->graph, x, 0));
}

static snug_value reshape_groups(tracer *t, snug_value x, snug_attrs attrs)
{
    snug_graph *graph = &t->graph;
    const snug_attr *lengths = snug_attr_get(attrs, "shape");
    snug_type shape = {0};
    for (int32_t axis = 0; axis < lengths->count; axis++)
        push_axis(graph, &shape, ((const int64_t *)lengths->data)[axis]);
    if (snug_type_elements(&shape) != snug_type_elements(snug_type_of(graph, x)))
        graph->fail(graph, SNUG_BAD_INPUT, "a reshape changes the number of elements");
    if (graph->status)
        return SNUG_NO_VALUE;
    if (shape.rank == 0)
        return trace_record_scalar(t, traced_value(t, x)->real);

    place batch = place_after_reshape(t, traced_value(t, x), &shape);
    if (!batch.inner) {
        x = groups_to_front(t, x);
        batch = (place){0, shape.shape[0], t->group == 1};
    }
    shape.shape[batch.axis] *= t->groups;
    return trace_record(t, reshaped(t->real, traced_value(t, x)->real, &shape), batch);
}

/* Gives a node's outputs consecutive numbers again. */
static snug_value renumbered(tracer *t, const snug_value *outputs, int32_t count)
{
    const snug_value first = t->count;
    for (int32_t k = 0; k < count; k++) {
        const traced *value = traced_value(t, outputs[k]);
        if (value->batch.inner && value->info.type.rank == 0)
            trace_record_scalar(t, value->real);
        else
            trace_record(t, value->real, value->batch);
    }
    return t->graph.status ? SNUG_NO_VALUE : first;
}

static bool names_axis(snug_attrs attrs, int32_t axis)
{
    const snug_attr *one = snug_attr_get(attrs, "axis"), *many = snug_attr_get(attrs, "axes");
    for (int32_t i = 0; i < many->count; i++)
        if (((const int64_t *)many->data)[i] == axis)
            return true;
    return one->type && one->integer == axis;
}

static snug_value add_for_each_group(const request *r)
{
    tracer *t = r->t;
    snug_graph *graph = &t->graph;
    snug_value *parts = table_room(graph, r->count, sizeof *parts), *own = table_room(graph, r->count, sizeof *own);
    snug_value *firsts = table_room(graph, t->groups, sizeof *firsts);
    snug_value *results = table_room(graph, t->groups, sizeof *results);
    snug_value *outputs = table_room(graph, r->outputs, sizeof *outputs);
    for (int32_t i = 0; i < r->count && !graph->status; i++) {
        if (!holds_groups(t, r->inputs[i]))
            continue;
        const snug_value all = traced_value(t, groups_to_front(t, with_rank(graph, r->inputs[i], 1)))->real;
        parts[i] = split_evenly(graph, trace_record(t, all, (place){0}), 0, t->groups);
    }
    for (int32_t g = 0; g < t->groups && !graph->status; g++) {
        for (int32_t i = 0; i < r->count; i++)
            own[i] = parts[i] ? reshaped(graph, parts[i] + g, snug_type_of(graph, r->inputs[i])) : r->inputs[i];
        firsts[g] = trace_apply(t, r->rule.op, (snug_values){own, r->count}, r->attrs, r->outputs, -1);
    }
    for (int32_t k = 0; k < r->outputs && !graph->status; k++) {
        for (int32_t g = 0; g < t->groups; g++)
            results[g] = with_rank(graph, firsts[g] + k, 1);
        const snug_value all = traced_value(t, joined(graph, (snug_values){results, (int32_t)t->groups}, 0))->real;
        const int64_t inner = length_of(graph, results[0], 0);
        /* Such an operator keeps the samples in order, if it keeps an axis of their number in front. */
        const bool in_front = inner == t->group && (r->rule.kind != ALONG_AXES || names_axis(r->attrs, 0));
        outputs[k] = trace_record(t, all, (place){0, inner, t->group == 1 || in_front});
        outputs[k] = reshaped(graph, outputs[k], snug_type_of(graph, firsts[0] + k));
    }
    return graph->status ? SNUG_NO_VALUE : renumbered(t, outputs, r->outputs);
}

/* The input whose groups stay where they are. */
static int32_t choose_leader(const request *r)
{
    int32_t leader = 0;
    int64_t best = -1;
    for (int32_t i = 0; i < r->rule.carriers; i++) {
        const traced *x = traced_value(r->t, r->inputs[i]);
        const int64_t score = snug_type_elements(&x->info.type) + (x->batch.ordered ? ONNX_MAX_ELEMENTS : 0);
        if (x->batch.inner && score > best) {
            best = score;
            leader = i;
        }
    }
    return leader;
}

static bool broadcasts(const request *r)
{
    return r->rule.kind == BROADCASTS || r->rule.kind == MULTIPLIES || strcmp(r->rule.op, "attention") == 0;
}

/* Whether the groups can stay on the leader's axis. */
static bool axis_is_free(const request *r, int32_t leader)
{
    snug_graph *graph = &r->t->graph;
    const traced *x = traced_value(r->t, r->inputs[leader]);
    const int32_t axis = x->batch.axis, back = axis - x->info.type.rank;
    const int64_t length = x->info.type.shape[axis], *shape = snug_attr_ints(r->attrs, "shape");
    if (back == 0 || (r->rule.kind == ALONG_LAST && back == -1))
        return false;
    if (r->rule.kind == MULTIPLIES && back >= -2)
        return leader == 0 && back == -2 && !holds_groups(r->t, r->inputs[1]);
    if (r->rule.kind == ALONG_AXES && (names_axis(r->attrs, axis) || (shape && shape[axis] != length)))
        return false;
    for (int32_t i = 0; i < r->rule.carriers; i++) {
        const int64_t other = length_of(graph, r->inputs[i], back);
        if (other != length && !(other == 1 && broadcasts(r)))
            return false;
    }
    return true;
}

/* A copy of the attributes with room to change their lists. */
typedef struct own_attrs {
    snug_attr items[MOST_ATTRIBUTES];
    int64_t lists[MOST_ATTRIBUTES][SNUG_MAX_RANK + 1];
} own_attrs;

static snug_attrs with_all_groups(const request *r, int32_t axis, own_attrs *own)
{
    const snug_attr *shape = snug_attr_get(r->attrs, "shape");
    if (!shape->type || broadcasts(r))
        return r->attrs;
    memcpy(own->items, r->attrs.items, (size_t)r->attrs.count * sizeof *own->items);
    own->items[shape - r->attrs.items].data =
        memcpy(own->lists[0], shape->data, (size_t)shape->count * sizeof(int64_t));
    own->lists[0][axis] *= r->t->groups;
    return (snug_attrs){own->items, r->attrs.count};
}

static snug_attrs with_leading_axis(const request *r, own_attrs *own)
{
    if (r->rule.kind != ALONG_AXES)
        return r->attrs;
    for (int32_t i = 0; i < r->attrs.count; i++) {
        snug_attr *attr = &own->items[i];
        *attr = r->attrs.items[i];
        attr->integer += strcmp(attr->name, "axis") == 0;
        if (attr->type != SNUG_ATTR_INTS || strcmp(attr->name, "sizes") == 0)
            continue;
        const bool of_axes = strcmp(attr->name, "axes") == 0;
        own->lists[i][0] = strcmp(attr->name, "starts") != 0;
        for (int32_t k = 0; k < attr->count; k++)
            own->lists[i][k + !of_axes] = ((const int64_t *)attr->data)[k] + of_axes;
        attr->count += !of_axes;
        attr->data = own->lists[i];
    }
    return (snug_attrs){own->items, r->attrs.count};
}

/* Lines the other inputs' groups up with the leader's, and adds the node. */
static snug_value add_aligned(const request *r, int32_t leader)
{
    tracer *t = r->t;
    snug_graph *graph = &t->graph;
    const traced *x = traced_value(t, r->inputs[leader]);
    const int32_t rank = x->info.type.rank, axis = x->batch.axis;
    const bool on_rows = r->rule.kind == MULTIPLIES && axis == rank - 2;
    for (int32_t i = 0; i < r->rule.carriers && !on_rows && !graph->status; i++) {
        snug_value y = r->inputs[i];
        if (i == leader || !y || !is_carrier(r, i) ||
            (broadcasts(r) && !holds_groups(t, y) && length_of(graph, y, axis - rank) == 1))
            continue;
        if (broadcasts(r)) {
            snug_type shape = *snug_type_of(graph, y = with_rank(graph, y, rank));
            shape.shape[axis] = x->info.type.shape[axis];
            y = expanded(graph, y, &shape);
        }
        if (length_of(graph, y, axis) != x->info.type.shape[axis] || rank_of(graph, y) <= axis)
            graph->fail(graph, SNUG_BAD_INPUT, "the inputs of %s disagree on the length of axis %d", r->rule.op, axis);
        r->inputs[i] = groups_move(t, y, axis, x->batch.inner);
    }
    own_attrs own;
    return trace_apply(t, r->rule.op, (snug_values){r->inputs, r->count}, with_all_groups(r, axis, &own), r->outputs,
                       leader);
}

static snug_value add_with_own_axis(request *r, int32_t leader)
{
    tracer *t = r->t;
    snug_graph *graph = &t->graph;
    for (int32_t i = 0; i < r->rule.carriers; i++) {
        if (holds_groups(t, r->inputs[i]))
            r->inputs[i] = groups_move(t, unsqueezed(graph, r->inputs[i], 0), 0, 1);
        else if (!broadcasts(r))
            r->inputs[i] = unsqueezed(graph, r->inputs[i], 0);
    }
    own_attrs own;
    request lifted = *r;
    lifted.attrs = with_leading_axis(r, &own);
    const snug_value first = add_aligned(&lifted, leader);
    snug_value *outputs = table_room(graph, r->outputs, sizeof *outputs);
    if (!outputs)
        return SNUG_NO_VALUE;
    for (int32_t k = 0; k < r->outputs; k++)
        outputs[k] = squeezed(graph, first + k, 0);
    return renumbered(t, outputs, r->outputs);
}

/* Gives the inputs that hold groups the rank of the result, so that all count their axes alike. */
static void level_ranks(const request *r)
{
    snug_graph *graph = &r->t->graph;
    int32_t rank = strcmp(r->rule.op, "expand") == 0 ? snug_attr_get(r->attrs, "shape")->count : 0;
    for (int32_t i = 0; i < r->rule.carriers && broadcasts(r); i++)
        rank = rank_of(graph, r->inputs[i]) > rank ? rank_of(graph, r->inputs[i]) : rank;
    for (int32_t i = 0; i < r->rule.carriers; i++)
        if (holds_groups(r->t, r->inputs[i]))
            r->inputs[i] = with_rank(graph, r->inputs[i], rank);
}

static snug_value look_up_groups(const request *r)
{
    snug_graph *graph = &r->t->graph;
    const bool scalar = rank_of(graph, r->inputs[1]) == 0;
    const snug_values inputs = SNUG_VALUES(r->inputs[0], with_rank(graph, r->inputs[1], 1));
    const snug_value rows = trace_apply(r->t, "gather", inputs, r->attrs, 1, 1);
    return scalar ? squeezed(graph, rows, (int32_t)snug_attr_int(r->attrs, "axis")) : rows;
}

static rule rule_for(const tracer *t, const char *op)
{
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (strcmp(rules[i].op, op) == 0)
            return rules[i];
    const snug_operator *definition = t->real->find_operator(t->real, op);
    return (rule){op, BROADCASTS, definition && (definition->traits & SNUG_OP_ELEMENTWISE) ? ALL_INPUTS : 0};
}

/* Whether the node does arithmetic across a group's samples, where the model means the whole batch's. */
static bool mixes_samples(const request *r)
{
    static const char *const along[] = {"sum", "max", "min", "prod", "cumsum", "softmax", "log_softmax"};
    const traced *x = traced_value(r->t, r->inputs[0]);
    if (r->t->group == 1 || !snug_dtype_is_float(x->info.type.dtype))
        return false;
    for (size_t i = 0; i < sizeof along / sizeof *along; i++)
        if (strcmp(r->rule.op, along[i]) == 0)
            return x->batch.inner && x->batch.ordered && names_axis(r->attrs, x->batch.axis);
    const traced *y = traced_value(r->t, r->rule.kind == MULTIPLIES ? r->inputs[1] : SNUG_NO_VALUE);
    return x->batch.inner && y->batch.inner && y->batch.ordered && y->batch.axis >= y->info.type.rank - 2;
}

snug_value groups_add(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs)
{
    snug_graph *graph = &t->graph;
    if (strcmp(op, "reshape") == 0)
        return reshape_groups(t, inputs.items[0], attrs);
    request r = {t, rule_for(t, op), table_room(graph, inputs.count, sizeof *r.inputs), inputs.count, outputs, attrs};
    if (!r.inputs)
        return SNUG_NO_VALUE;
    memcpy(r.inputs, inputs.items, (size_t)inputs.count * sizeof *r.inputs);
    r.rule.carriers = r.rule.carriers < r.count ? r.rule.carriers : r.count;

    if (strcmp(op, "gather") == 0 && !holds_groups(t, r.inputs[0]))
        return look_up_groups(&r);
    for (int32_t i = 0; i < r.count; i++)
        if (!is_carrier(&r, i) && holds_groups(t, r.inputs[i]))
            return add_for_each_group(&r);

    level_ranks(&r);
    const int32_t leader = choose_leader(&r);
    if (graph->status)
        return SNUG_NO_VALUE;
    if (mixes_samples(&r))
        refuse_groups(t, "it");
    if (r.rule.kind == BY_SAMPLE)
        r.inputs[leader] = groups_to_front(t, r.inputs[leader]);
    else if (!axis_is_free(&r, leader))
        return add_with_own_axis(&r, leader);
    return add_aligned(&r, leader);
}
