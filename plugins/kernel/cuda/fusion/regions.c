/* Grows regions forwards. A region takes the place of its first node, its seed, and takes in each later node of the
 * same phase that reads what it makes and whose other inputs are there by then. */
#include "draft.h"

/* Small tensors are made earlier for a region that needs them, through so many nodes at the most. */
enum { NEGLIGIBLE = 8, MOST_PULLED = 4 };
/* A product waits for another that it is added to, and keeps its operands alive, for at most so many nodes. */
enum { LONGEST_WAIT = 64 };

typedef struct kept_draft {
    draft draft;
    const snug_node *seed;
    int32_t first_place;
    bool joined; /* it has become part of a later one */
    snug_value made, replaced[REGION_OUTPUTS];
    struct kept_draft *next;
} kept_draft;

/* Of a value that a node makes. */
typedef struct origin {
    int32_t place;
    kept_draft *region;
    bool pulled; /* an earlier region may need it, so it joins no later one, which may need that region */
} origin;

typedef struct growth {
    snug_host *host;
    snug_graph *graph;
    origin *origins;
    kept_draft *drafts;
} growth;

static bool is_member(const draft *grown, const snug_node *node)
{
    for (int32_t k = 0; k < grown->member_count; k++)
        if (grown->members[k] == node)
            return true;
    return false;
}

static bool is_there(const growth *pass, const draft *grown, snug_value value, int32_t place, int32_t depth)
{
    const snug_value_info *info = pass->graph->value(pass->graph, value);
    const snug_node *node = info->producer;
    if (!node || is_member(grown, node))
        return !node;
    if (pass->origins[value].place < place)
        return true;
    const bool small = NEGLIGIBLE * snug_type_elements(&info->type) <= snug_type_elements(&grown->region.type);
    bool there = depth < MOST_PULLED && (node->op->view || (small && node->op->traits & SNUG_OP_ELEMENTWISE));
    for (int32_t k = 0; there && k < node->inputs.count; k++)
        there = is_there(pass, grown, node->inputs.items[k], place, depth + 1);
    pass->origins[node->output].pulled |= there;
    return there;
}

static bool has_its_inputs(const growth *pass, const draft *grown, const snug_node *node, int32_t place)
{
    for (int32_t k = 0; k < node->inputs.count; k++) {
        const snug_value input = node->inputs.items[k];
        if (input && draft_find(grown, input) < 0 && !is_there(pass, grown, input, place, 0))
            return false;
    }
    return true;
}

/* The first node after `after` that reads a value which the region makes, or that sums one which it reads anyway. */
static const snug_node *next_reader(const growth *pass, const draft *grown, int32_t after)
{
    const snug_node *first = NULL;
    for (int32_t k = 0; k < ROW_VALUES; k++) {
        const bool computed = is_computed(grown, k);
        if (!grown->values[k] || (!computed && grown->region.program.inputs[k].kind != BY_ELEMENT))
            continue;
        for (int32_t use = 0; use < pass->graph->value(pass->graph, grown->values[k])->uses; use++) {
            const snug_node *reader = pass->graph->user(pass->graph, grown->values[k], use);
            const origin *at = reader ? &pass->origins[reader->output] : NULL;
            if (at && !at->region && !at->pulled && at->place > after && (computed || snug_node_is(reader, "sum")) &&
                (!first || at->place < pass->origins[first->output].place))
                first = reader;
        }
    }
    return first;
}

/* Products that are only added to each other share their sums. */
static void join_earlier_products(const growth *pass, kept_draft *kept, int32_t place)
{
    while (is_bare_sum(pass->graph, &kept->draft)) {
        const snug_value own = kept->draft.values[0];
        const snug_node *sum = pass->graph->user(pass->graph, own, 0);
        if (!is_unclaimed(sum, "add") || sum->phase != kept->seed->phase)
            return;
        const snug_value addend = sum->inputs.items[sum->inputs.items[0] == own];
        kept_draft *earlier = producer_of(pass->graph, addend) ? pass->origins[addend].region : NULL;
        draft both = kept->draft;
        if (!earlier || earlier->seed->phase != sum->phase || place - earlier->first_place > LONGEST_WAIT ||
            !is_bare_sum(pass->graph, &earlier->draft) || !draft_join(&both, &earlier->draft, sum))
            return;
        kept->draft = both;
        kept->first_place = earlier->first_place;
        earlier->joined = true;
    }
}

static void grow(const growth *pass, kept_draft *kept, int32_t place)
{
    for (int32_t after = place;;) {
        const snug_node *reader = next_reader(pass, &kept->draft, after);
        if (!reader || reader->phase != kept->seed->phase)
            return;
        after = pass->origins[reader->output].place;
        draft larger = kept->draft;
        if (has_its_inputs(pass, &larger, reader, place) && draft_add(pass->graph, &larger, reader))
            kept->draft = larger;
    }
}

/* A projection that is cut into heads, and then rotated, ends there. */
static bool add_rotary(const growth *pass, kept_draft *kept, int32_t place)
{
    snug_graph *graph = pass->graph;
    const snug_node *cut =
        is_bare_sum(graph, &kept->draft) ? exclusive_user(graph, kept->draft.values[0], "reshape") : NULL;
    const snug_node *turn = cut ? exclusive_user(graph, cut->output, "transpose") : NULL;
    const snug_node *rotary = turn ? exclusive_user(graph, turn->output, "rotary") : NULL;
    return rotary && is_there(pass, &kept->draft, rotary->inputs.items[1], place, 0) &&
           is_there(pass, &kept->draft, rotary->inputs.items[2], place, 0) &&
           draft_rotate(graph, &kept->draft, turn, rotary);
}

/* What is element-wise alone is left to fuse_maps, which keeps apart the values that a strategy may recompute. */
static bool reduces(const row_program *program)
{
    bool means = false;
    for (int32_t k = 0; k < program->step_count; k++)
        means |= program->steps[k].operation == ROW_MEAN;
    return means || program->sum_count > 0;
}

static bool grow_from(const growth *pass, const snug_node *seed, int32_t place, kept_draft *out_kept)
{
    snug_graph *graph = pass->graph;
    *out_kept = (kept_draft){.seed = seed, .first_place = place};
    if (draft_head(pass->host, graph, seed, &out_kept->draft)) {
        join_earlier_products(pass, out_kept, place);
        if (!add_rotary(pass, out_kept, place))
            grow(pass, out_kept, place);
        return true;
    }
    const bool sums = snug_node_is(seed, "sum") || is_fused(seed, "batch_statistics");
    const snug_type *type = snug_type_of(graph, sums ? seed->inputs.items[0] : seed->output);
    /* The columns are features, which come last, or channels. */
    for (int32_t axis = type->rank - 1; axis > 0; axis = axis > 1) {
        if (!suits_rows(pass->host, type, axis))
            continue;
        out_kept->draft = (draft){.region = {*type, axis}};
        if (!draft_add(graph, &out_kept->draft, seed))
            continue;
        grow(pass, out_kept, place);
        if (reduces(&out_kept->draft.region.program))
            return true;
    }
    return false;
}

/* A product with nothing to join it is the libraries'. */
static bool is_worth_emitting(const kept_draft *kept)
{
    const region_head *head = &kept->draft.region.head;
    return !kept->joined &&
           (head->kind == NO_HEAD || head->has_bias || kept->draft.member_count > 1 || kept->draft.rotary);
}

static void find_regions(growth *pass, int32_t count)
{
    snug_graph *graph = pass->graph;
    kept_draft found;
    for (int32_t place = 0; place < count && !graph->status; place++) {
        const snug_node *seed = graph->node(graph, place);
        if (seed->op->view || pass->origins[seed->output].region || pass->origins[seed->output].pulled ||
            !grow_from(pass, seed, place, &found))
            continue;
        kept_draft *kept = graph->allocate(graph, sizeof *kept);
        if (!kept)
            return;
        *kept = found;
        kept->next = pass->drafts;
        pass->drafts = kept;
        for (int32_t k = 0; k < kept->draft.member_count; k++)
            for (int32_t i = 0; i < kept->draft.members[k]->output_count; i++)
                pass->origins[kept->draft.members[k]->output + i] = (origin){place, kept, false};
    }
}

/* All regions are added before any value is replaced, since they read each other's. */
static bool emit_regions(const growth *pass)
{
    snug_graph *graph = pass->graph;
    bool changed = false;
    for (kept_draft *kept = pass->drafts; kept; kept = kept->next) {
        graph->move_to(graph, kept->seed);
        kept->made = is_worth_emitting(kept) ? draft_emit(graph, &kept->draft, kept->replaced) : SNUG_NO_VALUE;
    }
    for (const kept_draft *kept = pass->drafts; kept && !graph->status; kept = kept->next) {
        graph->move_to(graph, kept->seed);
        for (int32_t k = 0; k < kept->draft.region.output_count; k++)
            graph->replace(graph, kept->replaced[k], kept->made + k);
        if (kept->draft.rotary)
            graph->replace(graph, kept->draft.rotary->output, kept->draft.rotary->inputs.items[0]);
        changed |= kept->made != SNUG_NO_VALUE;
    }
    return changed;
}

bool fuse_regions(snug_host *host, snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    growth pass = {host, graph, allocate_by_value(host, graph, sizeof(origin)), NULL};
    if (!pass.origins)
        return false;
    for (int32_t place = 0; place < count; place++)
        for (int32_t k = 0; k < graph->node(graph, place)->output_count; k++)
            pass.origins[graph->node(graph, place)->output + k].place = place;
    find_regions(&pass, count);
    const bool changed = emit_regions(&pass);
    host->release(host, pass.origins);
    return changed;
}
