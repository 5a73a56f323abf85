#include "graph/builder.h"

#include "graph/fold.h"

static snug_status fail(snug_graph *public, snug_status status, const char *format, ...)
{
    if (!public->status)
        WITH_ARGUMENTS(fault_record(&((graph *)public)->pool.context->fault, format, arguments));
    graph_check((graph *)public, status);
    return status;
}

static bool is_given(snug_graph *public, const void *argument, const char *what)
{
    return !(argument ? public->status : fail(public, SNUG_FAILED, "%s is NULL", what));
}

static void *allocate(snug_graph *public, int64_t bytes)
{
    return graph_allocate((graph *)public, bytes);
}

static snug_status copy_inputs(graph *graph, snug_node *node, snug_values given)
{
    const snug_operator *op = node->op;
    const int32_t count = op->max_inputs == SNUG_ANY_INPUTS ? given.count : op->max_inputs;
    REFUSE_IF(given.count < op->min_inputs || given.count > count, graph->pool.context,
              "it cannot take %d inputs; its form is %s", given.count, op->signature ? op->signature : "not stated");
    snug_value *inputs = POOL_ARRAY(&graph->pool, snug_value, count);
    NEED(inputs);
    for (int32_t i = 0; i < given.count; i++) {
        inputs[i] = given.items ? given.items[i] : -1;
        REFUSE_IF(inputs[i] < 0 || inputs[i] >= graph->values.count || (!inputs[i] && i < op->min_inputs),
                  graph->pool.context, "input %d is missing, or is no value of this graph", i);
    }
    node->inputs = (snug_values){inputs, count};
    return SNUG_OK;
}

static snug_status infer_outputs(graph *graph, snug_node *node)
{
    snug_type few[8] = {{0}}, *types = few;
    FAIL_IF(graph->nesting++ > 2 * MAX_NESTING, graph->pool.context, "its shape rule never ends");
    int32_t count = node->op->infer(&graph->public, node, types, COUNT_OF(few));
    graph->nesting--;
    if (!graph->public.status && count > COUNT_OF(few) && count <= MAX_NODES) {
        NEED(types = POOL_ARRAY(&graph->pool, snug_type, count));
        node->op->infer(&graph->public, node, types, count);
    }
    TRY(graph->public.status);
    REFUSE_IF(count < 1 || count > MAX_NODES, graph->pool.context, "its shape rule gives %d outputs", count);

    bool foldable = node->inputs.count > 0 && !(node->op->traits & SNUG_OP_COLLECTIVE);
    for (int32_t i = 0; i < node->inputs.count; i++)
        foldable &= !node->inputs.items[i] || graph_value(graph, node->inputs.items[i])->foldable;
    node->output = graph->values.count;
    node->output_count = count;
    for (int32_t i = 0; i < count; i++) {
        value *output = graph_value(graph, graph_new_value(graph, SNUG_VALUE_COMPUTED, &types[i]));
        TRY(graph->public.status);
        FAIL_IF(node->op->view &&
                    types[i].dtype != graph_type(graph, node->inputs.count ? node->inputs.items[0] : 0)->dtype,
                graph->pool.context, "a view must have the dtype of its first input");
        output->info.producer = node;
        output->foldable = foldable;
    }
    return SNUG_OK;
}

static snug_status add_node(graph *graph, node *added, snug_values inputs, snug_attrs attrs)
{
    snug_node *public = &added->public;
    TRY(graph_poll(graph));
    REFUSE_IF(added->serial >= MAX_NODES, graph->pool.context, "the graph has grown past the limit of %d nodes",
              MAX_NODES);
    TRY(copy_inputs(graph, public, inputs));
    TRY(definition_read_attrs(&graph->pool, DEFINITION_OF(public), attrs, &public->attrs));
    TRY(infer_outputs(graph, public));
    if (fold_if_small(graph, public))
        return SNUG_OK;
    TRY(graph->public.status);
    for (int32_t i = 0; i < public->inputs.count; i++)
        TRY(graph_add_use(graph, added, (snug_value *)&public->inputs.items[i]));
    return LIST_PUSH(&graph->pool, graph->nodes, added);
}

snug_value graph_add(graph *graph, const definition *definition, snug_values inputs, snug_attrs attrs)
{
    node *added = graph->public.status ? NULL : graph_allocate(graph, sizeof *added);
    if (!added)
        return SNUG_NO_VALUE;
    added->public = (snug_node){sizeof(snug_node),  graph->phase, &definition->op,
                                definition->domain, graph->name,  .allows = graph->public.allows};
    added->serial = graph->serials++;
    added->position = graph->position < 0 ? added->serial : graph->position;
    if (!graph_check(graph, add_node(graph, added, inputs, attrs)))
        return added->public.output;
    graph_blame(graph, &added->public);
    return SNUG_NO_VALUE;
}

static const snug_operator *find_operator(snug_graph *public, const char *op)
{
    return op ? (const snug_operator *)operators_find(((graph *)public)->operators, op) : NULL;
}

static snug_value add(snug_graph *public, const char *op, snug_values inputs, snug_attrs attrs)
{
    const definition *found = (const definition *)find_operator(public, op);
    if (found)
        return graph_add((graph *)public, found, inputs, attrs);
    if (is_given(public, op, "an operator's name"))
        fail(public, SNUG_BAD_INPUT, "no operator %s is defined; a plugin listed under \"plugins\" can add it", op);
    return SNUG_NO_VALUE;
}

static snug_value constant(snug_graph *public, const snug_type *type, const void *data)
{
    graph *self = (graph *)public;
    const snug_value id =
        is_given(public, type, "a constant's type") ? graph_new_value(self, SNUG_VALUE_CONSTANT, type) : 0;
    const void *copy = id && (!snug_type_bytes(type) || is_given(public, data, "a constant's data"))
                           ? pool_copy(&self->pool, data, snug_type_bytes(type))
                           : NULL;
    if (graph_check(self, copy ? SNUG_OK : SNUG_OUT_OF_MEMORY))
        return SNUG_NO_VALUE;
    graph_value(self, id)->data = copy;
    graph_value(self, id)->foldable = true;
    return id;
}

static snug_value declare_state(snug_graph *public, const snug_state_spec *given)
{
    graph *self = (graph *)public;
    snug_state_spec spec;
    copy_sized(&spec, sizeof spec, given ? given : &(snug_state_spec){0});
    if (!spec.name || spec.role < SNUG_STATE_WEIGHT ||
        spec.role > (public->cache_length ? SNUG_STATE_CACHE : SNUG_STATE_POLICY) || !type_is_valid(&spec.type) ||
        (spec.role == SNUG_STATE_WEIGHT && spec.type.dtype != SNUG_F32))
        fail(public, SNUG_BAD_INPUT,
             "the state \"%s\" needs a size, a name, a role and a type of at most %" PRId64
             " elements, which is float32 for a weight",
             spec.name ? spec.name : "", MAX_ELEMENTS);
    state *declared = NULL;
    state_table *table = spec.role >= SNUG_STATE_POLICY ? self->policy_states : &self->model->states;
    if (public->status || graph_check(self, spec.role == SNUG_STATE_POLICY && self->updating
                                                ? state_declare_beside(table, spec, self->updating, &declared)
                                                : state_declare(table, &spec, &declared)))
        return SNUG_NO_VALUE;
    if (spec.role < SNUG_STATE_POLICY && !declared->owner)
        graph_check(self,
                    model_adopt(self->model, declared, self->owner, snug_patterns_select(self->freeze, spec.name)));
    return graph_state_value(self, declared);
}

static void assign(snug_graph *public, snug_value target, snug_value id)
{
    graph *self = (graph *)public;
    state *assigned = graph_value(self, target)->state;
    if (!assigned || !types_equal(graph_type(self, target), graph_type(self, id)))
        fail(public, SNUG_BAD_INPUT, "cannot assign %s to %s", snug_show_type(graph_type(self, id)).text,
             assigned ? assigned->spec.name : "a value that is no state");
    else if (assigned->base)
        fail(public, SNUG_BAD_INPUT,
             "\"%s\" is frozen, yet training changes it; name its module in adapter.modules_to_save",
             assigned->spec.name);
    else if (map_get(&self->assignments, assigned->spec.name))
        /* A layer that is used twice assigns twice. Its old use is recounted when the graph is tidied. */
        ((root *)map_get(&self->assignments, assigned->spec.name))->value = id;
    else
        graph_add_root(self, assigned->spec.name, assigned, id);
}

static void output(snug_graph *public, const char *name, snug_value id)
{
    if (is_given(public, name, "an output's name"))
        graph_add_root((graph *)public, name, NULL, id);
}

static void set_name(snug_graph *public, const char *name)
{
    graph *self = (graph *)public;
    const char *copy = !is_given(public, name, "a node's name") || strcmp(name, self->name) == 0
                           ? self->name
                           : pool_string(&self->pool, name);
    if (!graph_check(self, copy ? SNUG_OK : SNUG_OUT_OF_MEMORY))
        self->name = copy;
}

static snug_value random_key(snug_graph *public)
{
    graph *self = (graph *)public;
    const snug_type type = {SNUG_I64, 1, {sizeof(snug_random_key) / sizeof(int64_t)}};
    if (!self->random_key)
        self->random_key = graph_scalar_input(self, &type, offsetof(step_scalars, key));
    return self->random_key;
}

static const snug_value_info *value_info(snug_graph *public, snug_value id)
{
    return &graph_value((graph *)public, id)->info;
}

static int32_t node_count(snug_graph *public)
{
    return ((graph *)public)->nodes.count;
}

static const snug_node *node_at(snug_graph *public, int32_t index)
{
    return index >= 0 && index < node_count(public) ? &((graph *)public)->nodes.items[index]->public : NULL;
}

static const snug_node *user(snug_graph *public, snug_value id, int32_t index)
{
    const value *used = graph_value((graph *)public, id);
    return index >= 0 && index < used->uses.count ? (const snug_node *)used->uses.items[index].node : NULL;
}

static void move_to(snug_graph *public, const snug_node *place)
{
    graph *self = (graph *)public;
    if (!place)
        return;
    self->name = place->name;
    self->phase = place->phase;
    public->allows = place->allows;
    self->position = ((const node *)place)->position;
    self->moved_at = self->serials;
}

static void replace(snug_graph *public, snug_value old, snug_value id)
{
    graph *self = (graph *)public;
    if (!types_equal(graph_type(self, old), graph_type(self, id)) || (old != id && !graph_type(self, id)->dtype))
        fail(public, SNUG_FAILED, "cannot replace %s by %s in \"%s\"", snug_show_type(graph_type(self, old)).text,
             snug_show_type(graph_type(self, id)).text, self->name);
    if (public->status || old == id)
        return;
    value *replaced = graph_value(self, old);
    int32_t kept = 0;
    for (int32_t i = 0; i < replaced->uses.count; i++) {
        const use moved = replaced->uses.items[i];
        if (moved.node && moved.node->serial >= self->moved_at) {
            replaced->uses.items[kept++] = moved;
        } else if (*moved.slot == old) {
            *moved.slot = id;
            graph_check(self, graph_add_use(self, moved.node, moved.slot));
            self->replacements++;
        }
    }
    replaced->info.uses = replaced->uses.count = kept;
}

snug_status graph_init(graph *graph, context *context, const name_map *operators)
{
    *graph = (struct graph){
        .public = {sizeof(snug_graph), SNUG_OK,    0,       fail,     allocate,   add,           constant,
                   declare_state,      assign,     output,  set_name, random_key, find_operator, value_info,
                   constant_data,      node_count, node_at, user,     move_to,    replace},
        .pool = {.context = context},
        .operators = operators,
    };
    graph_append(graph, SNUG_PHASE_FORWARD, "");
    value *none = POOL_NEW(&graph->pool, value);
    NEED(none);
    none->info.size = sizeof none->info;
    none->field = NOT_A_FIELD;
    return LIST_PUSH(&graph->pool, graph->values, none);
}

snug_value emit(graph *graph, const char *op, snug_values inputs, snug_attrs attrs)
{
    return add(&graph->public, op, inputs, attrs);
}

snug_value emit_float(graph *graph, float number)
{
    return constant(&graph->public, &(snug_type){.dtype = SNUG_F32}, &number);
}

snug_value emit_cast(graph *graph, snug_value x, snug_dtype dtype)
{
    if (graph_type(graph, x)->dtype == dtype)
        return x;
    return add(&graph->public, "cast", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("to", dtype)));
}

snug_value emit_reshape(graph *graph, snug_value x, const snug_type *like)
{
    if (snug_type_same_shape(graph_type(graph, x), like))
        return x;
    return add(&graph->public, "reshape", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("shape", like->shape, like->rank)));
}
