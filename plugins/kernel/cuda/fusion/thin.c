#include "thin.h"

#include "common/emit.h"
#include "compiled/plans.h"
#include "fusion.h"
#include "kernel/shared/operators.h"

#include <snug/util.h>

/* A pass takes the products within so many nodes, since their operands and results live longer for it. */
enum { LONGEST_WAIT = 128 };
/* With more columns, or fewer than so many times as many in x, the libraries do as well. */
enum { MOST_RANK = 32, LEAST_RATIO = 8 };

typedef struct thin_product {
    snug_value x, thin, result;
    int64_t form, rank;
    bool swapped; /* the thin matrix is given as its transpose */
    double factor;
} thin_product;

typedef struct thin_pass {
    const snug_node *first;
    int32_t place, level, count, strips;
    thin_product products[MOST_STRIPS];
    snug_value made;
    struct thin_pass *earlier;
} thin_pass;

static int64_t columns_of(snug_graph *graph, snug_value x)
{
    const snug_type *type = snug_type_of(graph, x);
    return type->shape[type->rank - 1];
}

/* The forward and the backward products see one tensor through different reshapes. */
static snug_value behind_reshapes(snug_graph *graph, snug_value x)
{
    const snug_node *view = producer_of(graph, x);
    return is_unclaimed(view, "reshape") && columns_of(graph, view->inputs.items[0]) == columns_of(graph, x)
               ? behind_reshapes(graph, view->inputs.items[0])
               : x;
}

/* The kernel rounds a weight itself. */
static snug_value behind_cast(snug_graph *graph, snug_value x)
{
    const snug_node *cast = producer_of(graph, x);
    const snug_value_info *source =
        graph->value(graph, is_unclaimed(cast, "cast") ? cast->inputs.items[0] : SNUG_NO_VALUE);
    return source->kind == SNUG_VALUE_STATE && source->type.dtype == SNUG_F32 ? cast->inputs.items[0] : x;
}

static void take_in_factor(snug_graph *graph, const snug_node *product, thin_product *found)
{
    const snug_node *user = exclusive_user(graph, product->output, "mul");
    if (!user || !same_shape(graph, user->output, product->output))
        return;
    const snug_value other = user->inputs.items[1];
    const snug_type *type = snug_type_of(graph, other);
    const void *data = snug_type_elements(type) == 1 ? graph->constant_data(graph, other) : NULL;
    if (data) {
        found->factor = (float)snug_load_real(data, type->dtype, 0);
        found->result = user->output;
    }
}

static bool is_thin(const snug_host *host, snug_graph *graph, const snug_node *node, thin_product *out_found)
{
    if (!is_unclaimed(node, "matmul") || node->inputs.items[2])
        return false;
    const snug_value a = node->inputs.items[0], b = node->inputs.items[1];
    const bool flips_a = snug_attr_int(node->attrs, "transpose_a"), flips_b = snug_attr_int(node->attrs, "transpose_b");
    const snug_type *result = snug_type_of(graph, node->output);
    if (snug_type_of(graph, b)->rank != 2 || (flips_a && (flips_b || result->rank != 2)))
        return false;
    const bool flipped = flips_a && result->shape[0] < result->shape[1];
    *out_found = (thin_product){behind_reshapes(graph, flipped ? b : a),
                                behind_cast(graph, flipped ? a : b),
                                node->output,
                                flipped   ? DOWN_COLUMNS_FLIPPED
                                : flips_a ? DOWN_COLUMNS
                                          : ALONG_ROWS,
                                flipped ? result->shape[0] : columns_of(graph, node->output),
                                flips_b,
                                1};
    const snug_type *x = snug_type_of(graph, out_found->x);
    const int64_t columns = columns_of(graph, out_found->x), rank = out_found->rank;
    take_in_factor(graph, node, out_found);
    return x->dtype != SNUG_F32 && suits_rows(host, x, x->rank - 1) && rank > 0 && rank <= MOST_RANK &&
           snug_min(columns, snug_type_elements(x) / columns) >= LEAST_RATIO * rank;
}

/* A node's level is the most thin products on any path to it. Those of one level cannot need each other. */
static thin_pass *find_passes(const snug_host *host, snug_graph *graph, int32_t *levels)
{
    thin_pass *latest = NULL;
    for (int32_t place = 0, count = graph->node_count(graph); place < count; place++) {
        const snug_node *node = graph->node(graph, place);
        thin_product found;
        const bool thin = is_thin(host, graph, node, &found);
        int32_t level = 0;
        for (int32_t k = 0; k < node->inputs.count; k++)
            if (producer_of(graph, node->inputs.items[k]))
                level = (int32_t)snug_max(level, levels[producer_of(graph, node->inputs.items[k])->output]);
        levels[node->output] = level + thin;
        if (!thin)
            continue;
        thin_pass *pass = latest;
        while (pass && (pass->products->x != found.x || pass->level != level || pass->first->phase != node->phase ||
                        pass->strips + strips_of(found.rank) > MOST_STRIPS))
            pass = place - pass->place < LONGEST_WAIT ? pass->earlier : NULL;
        if (!pass) {
            if (!(pass = graph->allocate(graph, sizeof *pass)))
                return NULL;
            *pass = (thin_pass){node, place, level, .earlier = latest};
            latest = pass;
        }
        pass->products[pass->count++] = found;
        pass->strips += (int32_t)strips_of(found.rank);
    }
    return latest;
}

static snug_value emit_pass(snug_graph *graph, const thin_pass *pass)
{
    const snug_value x = pass->products->x;
    const int64_t columns = columns_of(graph, x);
    snug_value inputs[1 + MOST_STRIPS];
    int64_t forms[MOST_STRIPS];
    double factors[MOST_STRIPS];
    graph->move_to(graph, pass->first);
    inputs[0] =
        emit_reshape(graph, x, (const int64_t[]){snug_type_elements(snug_type_of(graph, x)) / columns, columns}, 2);
    for (int32_t k = 0; k < pass->count; k++) {
        const thin_product *product = &pass->products[k];
        inputs[1 + k] = product->swapped ? emit_swap_axes(graph, product->thin, 0, 1) : product->thin;
        forms[k] = product->form;
        factors[k] = product->factor;
    }
    return graph->add(graph, "cuda::thin_products", (snug_values){inputs, 1 + pass->count},
                      SNUG_ATTRS(SNUG_INTS("forms", forms, pass->count), SNUG_FLOATS("factors", factors, pass->count)));
}

bool fuse_thin_products(snug_host *host, snug_graph *graph)
{
    const cuda_gpu *gpu = &((const cuda_state *)host->self)->gpu;
    int32_t *levels = has_thin_products(gpu) ? allocate_by_value(host, graph, sizeof *levels) : NULL;
    if (!levels)
        return false;
    thin_pass *passes = find_passes(host, graph, levels);
    host->release(host, levels);
    /* All are added before any value is replaced, since they read each other's. */
    for (thin_pass *pass = passes; pass; pass = pass->earlier)
        pass->made = emit_pass(graph, pass);
    for (const thin_pass *pass = passes; pass && !graph->status; pass = pass->earlier) {
        graph->move_to(graph, pass->first);
        for (int32_t k = 0; k < pass->count; k++) {
            const snug_type type = *snug_type_of(graph, pass->products[k].result);
            graph->replace(graph, pass->products[k].result, emit_reshape(graph, pass->made + k, type.shape, type.rank));
        }
    }
    return passes != NULL;
}

static int32_t infer_thin_products(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const snug_attr *forms = snug_attr_get(node->attrs, "forms");
    const snug_type *x = snug_type_of(graph, node->inputs.items[0]);
    bool valid = x->rank == 2 && (x->dtype == SNUG_BF16 || x->dtype == SNUG_F16) && x->shape[1] % ROW_PACK == 0 &&
                 snug_max(x->shape[0], x->shape[1]) <= MOST_ROWS && forms->count == node->inputs.count - 1 &&
                 snug_attr_get(node->attrs, "factors")->count == forms->count;
    int64_t strips = 0;
    for (int32_t k = 0; valid && k < forms->count; k++) {
        const int64_t form = ((const int64_t *)forms->data)[k];
        const snug_type *thin = snug_type_of(graph, node->inputs.items[1 + k]);
        const int64_t length = x->shape[form != ALONG_ROWS], rank = thin->shape[1];
        valid = thin->rank == 2 && (thin->dtype == x->dtype || thin->dtype == SNUG_F32) &&
                thin->shape[0] == x->shape[form == ALONG_ROWS] && (strips += strips_of(rank)) <= MOST_STRIPS;
        if (k < capacity)
            out_types[k] = form == DOWN_COLUMNS_FLIPPED ? (snug_type){x->dtype, 2, {rank, length}}
                                                        : (snug_type){x->dtype, 2, {length, rank}};
    }
    if (!valid)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "the products are not valid: add matmul nodes, and let the kernels fuse them");
    return forms->count;
}

static const snug_option attributes[] = {
    SNUG_OPTION("forms", INTS, NULL, .help = "for each t: 0 for `x t`, 1 for `x' t`, 2 for `t' x`",
                .flags = SNUG_OPTION_REQUIRED),
    SNUG_OPTION("factors", FLOATS, NULL, .help = "multiply the results", .flags = SNUG_OPTION_REQUIRED),
    {0}};

const snug_operator thin_operators[] = {
    OPERATOR("thin_products", "x, t, ... -> y, ...", "Products of one matrix with thin ones.", 2, SNUG_ANY_INPUTS,
             attributes, .infer = infer_thin_products, .traits = SNUG_OP_HEAVY),
    {0},
};
