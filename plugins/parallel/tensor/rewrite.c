/* Builds one rank's graph: each node again on what stands for its inputs, with collectives where a value is not held
 * as its reader needs it. */
#include "tensor.h"

#include "common/split.h"
#include "common/text.h"

#include <stdio.h>

/* A cut, with the number of pieces in which each block is dealt out. */
typedef struct holding {
    cut cut;
    int64_t pieces;
} holding;

/* What stands for an original value. Each form is made once, so that all its readers share one collective. */
typedef struct stand_in {
    snug_value made;       /* as the plan says that it is made */
    snug_value whole;      /* the same on every rank */
    snug_value replicated; /* whole, for readers whose gradients are each one rank's part of the sum */
    snug_value recut;      /* the latest share that was taken of the whole */
    holding recut_as;
} stand_in;

typedef struct rewriter {
    const split_plan *plan;
    snug_graph *graph;
    const snug_division *division;
    stand_in *stand_ins;
} rewriter;

static bool same_holding(holding a, holding b)
{
    return same_cut(a.cut, b.cut) && (!a.cut.block || a.pieces == b.pieces);
}

static holding holding_of(const rewriter *self, snug_value id)
{
    return (holding){self->plan->values[id].made, self->plan->values[id].pieces};
}

static snug_type type_of_share(const rewriter *self, snug_value id, holding held)
{
    snug_type type = *snug_type_of(self->graph, id);
    if (held.cut.block)
        type.shape[held.cut.axis] = type.shape[held.cut.axis] / held.pieces *
                                    snug_share_length(held.pieces, self->division->rank, self->division->ranks);
    return type;
}

/* Applies `share` or `all_gather`, which work along axis 0, to the blocks of x. */
static snug_value along_cut(const rewriter *self, const char *op, snug_value x, holding held, const snug_type *whole,
                            const snug_type *result)
{
    snug_graph *graph = self->graph;
    const snug_type *type = snug_type_of(graph, x);
    const int64_t blocks = whole->shape[held.cut.axis] / held.cut.block;
    int32_t axis = held.cut.axis;
    if (blocks > 1) {
        int64_t shape[] = {blocks, type->shape[axis] / blocks, 1};
        for (int32_t other = 0; other < type->rank; other++)
            shape[other < axis ? 0 : 2] *= other == axis ? 1 : type->shape[other];
        x = emit_reshape(graph, x, shape, 3);
        axis = 1;
    }
    const snug_attr attrs[] = {SNUG_INT("group", self->division->group), SNUG_INT("rank", self->division->rank),
                               SNUG_INT("ranks", self->division->ranks), SNUG_INT("unit", held.cut.block / held.pieces),
                               SNUG_INT("length", held.cut.block)};
    x = graph->add(graph, op, SNUG_VALUES(emit_move_axis(graph, x, axis, 0)),
                   (snug_attrs){attrs, result == whole ? 5 : 4});
    return emit_reshape(graph, emit_move_axis(graph, x, 0, axis), result->shape, result->rank);
}

static snug_value as_whole(const rewriter *self, snug_value id)
{
    stand_in *forms = &self->stand_ins[id];
    const snug_type *type = snug_type_of(self->graph, id);
    const holding held = holding_of(self, id);
    if (!forms->whole)
        forms->whole = held.cut.block ? along_cut(self, "all_gather", forms->made, held, type, type) : forms->made;
    return forms->whole;
}

static snug_value as_replicated(const rewriter *self, snug_value id, const snug_split *way)
{
    stand_in *forms = &self->stand_ins[id];
    if (!self->plan->values[id].trains)
        return as_whole(self, id);
    if (!forms->replicated)
        forms->replicated = emit_for_group(self->graph, "replicate", as_whole(self, id), way, self->division->group);
    return forms->replicated;
}

static snug_value as_share(const rewriter *self, snug_value id, holding wanted)
{
    stand_in *forms = &self->stand_ins[id];
    if (same_holding(holding_of(self, id), wanted))
        return forms->made;
    if (!forms->recut || !same_holding(forms->recut_as, wanted)) {
        const snug_type share = type_of_share(self, id, wanted);
        forms->recut = along_cut(self, "share", as_whole(self, id), wanted, snug_type_of(self->graph, id), &share);
        forms->recut_as = wanted;
    }
    return forms->recut;
}

static snug_value input_for(const rewriter *self, const node_plan *reader, int32_t input)
{
    const snug_value id = reader->node->inputs.items[input];
    const snug_split *way = reader->chosen.way;
    if (!way || way->inputs[input].axis == SNUG_SPLIT_OWN)
        return as_whole(self, id);
    if (way->inputs[input].axis == SNUG_SPLIT_WHOLE)
        return as_replicated(self, id, way);
    return as_share(self, id, (holding){input_cut(reader->chosen, input), reader->pieces});
}

static void add_again(snug_graph *graph, const snug_node *node, const snug_value *inputs, snug_value *out_outputs)
{
    const size_t room = strlen(node->domain) + strlen(node->op->name) + sizeof "::@-2147483648";
    char *name = graph->allocate(graph, (int64_t)room);
    if (!name)
        return;
    snprintf(name, room, "%s::%s@%d", node->domain, node->op->name, node->op->version);
    const snug_value first = graph->add(graph, name, (snug_values){inputs, node->inputs.count}, node->attrs);
    for (int32_t i = 0; first && i < node->output_count; i++)
        out_outputs[i] = first + i;
}

static void add_share(const rewriter *self, const node_plan *split, const snug_value *inputs, snug_value *out_outputs)
{
    const snug_division *division = self->division;
    const int64_t piece = split->chosen.block / split->pieces;
    const snug_share share = {sizeof share,
                              division->group,
                              division->rank,
                              division->ranks,
                              split->chosen.block,
                              piece * snug_share_start(split->pieces, division->rank, division->ranks),
                              piece * snug_share_length(split->pieces, division->rank, division->ranks)};
    split->node->op->emit_share(self->graph, split->node, split->chosen.way, &share, inputs, out_outputs);
}

static void keep_output(const rewriter *self, const node_plan *producer, int32_t output, snug_value made)
{
    snug_graph *graph = self->graph;
    const snug_node *node = producer->node;
    const snug_value id = node->output + output;
    const snug_type wanted = type_of_share(self, id, holding_of(self, id)), *type = snug_type_of(graph, made);
    if (type->dtype != wanted.dtype || !snug_type_same_shape(type, &wanted))
        graph->fail(
            graph, SNUG_FAILED, "%s::%s \"%s\": its share gives %s for output %d, but by its `split` trait that is %s",
            node->domain, node->op->name, node->name, snug_show_type(type).text, output, snug_show_type(&wanted).text);
    const bool summed = producer->chosen.way && producer->chosen.way->outputs[output].axis == SNUG_SPLIT_WHOLE;
    self->stand_ins[id].made =
        summed ? emit_for_group(graph, "all_reduce", made, producer->chosen.way, self->division->group) : made;
}

static void rewrite_node(const rewriter *self, const node_plan *planned)
{
    snug_graph *graph = self->graph;
    const snug_node *node = planned->node;
    snug_value *inputs = GRAPH_ARRAY(graph, snug_value, node->inputs.count + node->output_count);
    if (!inputs)
        return;
    snug_value *outputs = inputs + node->inputs.count;
    graph->move_to(graph, node);
    bool changed = planned->chosen.way != NULL;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        inputs[i] = input_for(self, planned, i);
        changed |= inputs[i] != node->inputs.items[i];
    }
    if (!changed)
        return;
    if (planned->chosen.way && node->op->emit_share)
        add_share(self, planned, inputs, outputs);
    else
        add_again(graph, node, inputs, outputs);
    for (int32_t i = 0; i < node->output_count && !graph->status; i++)
        keep_output(self, planned, i, outputs[i]);
}

static snug_value share_of_state(const rewriter *self, snug_value id)
{
    const holding held = holding_of(self, id);
    const int64_t length = snug_type_of(self->graph, id)->shape[held.cut.axis];
    const snug_cut held_as = {held.cut.axis, length / held.cut.block, held.cut.block / held.pieces};
    return self->division->share(self->division, id, &held_as);
}

static void move_to_producer(const rewriter *self, snug_value id)
{
    const node_plan *producer = self->plan->values[id].producer;
    if (producer)
        self->graph->move_to(self->graph, producer->node);
}

/* Outputs, and the next versions of whole states, are whole. What only a share reads whole is then dead. */
static void rewrite_roots(const rewriter *self)
{
    const split_plan *plan = self->plan;
    snug_graph *graph = self->graph;
    for (snug_value id = 1; id < plan->value_count && !graph->status; id++) {
        move_to_producer(self, id);
        if (plan->values[id].is_root)
            graph->replace(graph, id, as_whole(self, id));
    }
    for (snug_value id = 1; id < plan->value_count && !graph->status; id++) {
        const snug_value next = plan->values[id].next;
        move_to_producer(self, next);
        if (next && plan->values[id].made.block)
            graph->assign(graph, self->stand_ins[id].made, as_share(self, next, holding_of(self, id)));
    }
}

void rewrite(const split_plan *plan)
{
    snug_graph *graph = plan->graph;
    const rewriter self = {plan, graph, plan->division, GRAPH_ARRAY(graph, stand_in, plan->value_count)};
    for (snug_value id = 1; id < plan->value_count && !graph->status; id++)
        self.stand_ins[id].made =
            plan->values[id].is_state && plan->values[id].made.block ? share_of_state(&self, id) : id;
    for (int32_t i = 0; i < plan->node_count && !graph->status; i++)
        rewrite_node(&self, &plan->nodes[i]);
    rewrite_roots(&self);
}
