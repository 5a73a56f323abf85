#include "sizes.h"

#include <math.h>
#include <snug/names.h>
#include <snug/util.h>

typedef struct added_node {
    const char *op;
    snug_values inputs;
    snug_attrs attrs;
} added_node;

static const void *contents(const tracer *t, snug_value real)
{
    return t->real->value(t->real, real)->kind == SNUG_VALUE_CONSTANT ? t->real->constant_data(t->real, real) : NULL;
}

void sizes_set_probed(tracer *t, snug_value x, const snug_value *probed)
{
    const traced *value = traced_value(t, x);
    const void *own = contents(t, value->real);
    const size_t bytes = (size_t)snug_type_bytes(&value->info.type);
    bool differs = false;
    for (int32_t p = 0; p < PROBES && bytes; p++) {
        const void *other = contents(t, probed[p]);
        if (!own || !other) {
            sizing_of(t, x)->uses |= BY_SIZE;
            return;
        }
        differs |= memcmp(own, other, bytes) != 0;
    }
    if (differs)
        memcpy(sizing_of(t, x)->probed, probed, PROBES * sizeof *probed);
}

static double element_of(const tracer *t, snug_value real, int64_t index)
{
    const snug_type *type = snug_type_of(t->real, real);
    const void *data = index < snug_type_elements(type) ? contents(t, real) : NULL;
    return data ? snug_load_real(data, type->dtype, index) : 0;
}

double probed_element(const tracer *t, snug_value x, int32_t probe, int64_t index)
{
    const traced *value = traced_value(t, x);
    return element_of(t, value->size.probed[0] ? value->size.probed[probe] : value->real, index);
}

bool element_varies(const tracer *t, snug_value x, int64_t index)
{
    bool varies = false;
    for (int32_t p = 0; p < PROBES; p++)
        varies |= probed_element(t, x, p, index) != element_of(t, traced_value(t, x)->real, index);
    return varies;
}

bool element_is_proportional(const tracer *t, snug_value x, int64_t index)
{
    const double each = element_of(t, traced_value(t, x)->real, index) / (double)t->samples;
    bool holds = each != 0;
    for (int32_t p = 0; p < PROBES; p++)
        holds &= fabs(probed_element(t, x, p, index) / (double)PROBED_SIZES[p] - each) <= 1e-6 * fabs(each);
    return holds;
}

static bool is_lookup(const added_node *node)
{
    return snug_is_one_of(node->op, "gather|gather_elements|scatter_elements|index_add");
}

static const sizing *input_sizing(const tracer *t, const added_node *node, int32_t input)
{
    return sizing_of(t, input < node->inputs.count ? node->inputs.items[input] : SNUG_NO_VALUE);
}

/* Other indexes might be out of range, and a stranger's operator might fail in other ways. */
static bool is_shape_arithmetic(const tracer *t, const added_node *node, snug_value first)
{
    bool probed = false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const sizing *x = input_sizing(t, node, i);
        if (x->extent.inner || x->uses)
            return false;
        probed |= x->probed[0] != SNUG_NO_VALUE;
    }
    const bool indexes = is_lookup(node) || strcmp(node->op, "cross_entropy") == 0;
    return probed && traced_value(t, first)->info.kind == SNUG_VALUE_CONSTANT && !strstr(node->op, "::") &&
           !(indexes && input_sizing(t, node, 1)->probed[0]);
}

static void probe_node(tracer *t, const added_node *node, snug_value first, int32_t outputs)
{
    snug_value *reals = table_room(&t->graph, node->inputs.count, sizeof *reals), results[PROBES];
    if (!reals)
        return;
    for (int32_t p = 0; p < PROBES; p++) {
        for (int32_t i = 0; i < node->inputs.count; i++) {
            const traced *x = traced_value(t, node->inputs.items[i]);
            reals[i] = x->size.probed[0] ? x->size.probed[p] : x->real;
        }
        results[p] = t->real->add(t->real, node->op, (snug_values){reals, node->inputs.count}, node->attrs);
    }
    for (int32_t k = 0; k < outputs && !t->real->status; k++) {
        sizes_set_probed(t, first + k, results);
        for (int32_t p = 0; p < PROBES; p++)
            results[p]++;
    }
}

static bool is_contracted(const added_node *node, int32_t input, const traced *x)
{
    const bool transposed = snug_attr_int(node->attrs, input ? "transpose_b" : "transpose_a");
    return strcmp(node->op, "matmul") == 0 && input < 2 &&
           x->size.extent.axis == x->info.type.rank - ((input == 0) != transposed ? 1 : 2);
}

/* Where the extent of an input lies in an output, if it is still there. */
static place carried_extent(const tracer *t, const added_node *node, int32_t input, const snug_type *out)
{
    traced x = *traced_value(t, node->inputs.items[input]);
    x.batch = x.size.extent;
    const place to = place_after(t, node->op, &x, input, node->attrs, out);
    const bool fits = to.inner && to.axis >= 0 && to.axis < out->rank && !is_contracted(node, input, &x) &&
                      out->shape[to.axis] % (to.inner * t->samples) == 0;
    return fits ? to : (place){0};
}

/* Picking one sample's part, or the largest, gives the same whatever their number. */
static uint8_t uses_of_lost_extent(const added_node *node, int32_t axis, const snug_type *out)
{
    if (snug_is_one_of(node->op, "sum|matmul"))
        return BY_TOTAL;
    if (snug_is_one_of(node->op, "prod|norm"))
        return BY_SIZE;
    const bool is_uneven = snug_is_one_of(node->op, "reshape|split|concat|unslice") ||
                           (strcmp(node->op, "slice") == 0 && out->shape[axis] > 1);
    return is_uneven ? BY_LENGTH : 0;
}

static bool works_along_extent(const added_node *node, const sizing *x)
{
    return x->extent.inner && x->extent.axis == snug_attr_int(node->attrs, "axis");
}

/* What reaches the outputs from one input. Indexes into the samples' axis are for the host to judge. */
static uint8_t passed_uses(const tracer *t, const added_node *node, int32_t input)
{
    const sizing *x = input_sizing(t, node, input), *first = input_sizing(t, node, 0);
    const uint8_t uses = x->uses | (x->probed[0] ? BY_SIZE : 0);
    if (input == 1 && is_lookup(node) && works_along_extent(node, first))
        return uses & ~(BY_PLACE | BY_SIZE);
    return snug_is_one_of(node->op, "softmax|log_softmax|cumsum") && works_along_extent(node, x) ? uses | BY_SIZE
                                                                                                 : uses;
}

static bool takes_mean(const tracer *t, const added_node *node)
{
    if (strcmp(node->op, "div") != 0 || input_sizing(t, node, 0)->uses != BY_TOTAL)
        return false;
    const snug_value divisor = node->inputs.items[1];
    return sizing_of(t, divisor)->uses == BY_TOTAL ||
           (snug_type_elements(&traced_value(t, divisor)->info.type) == 1 && element_is_proportional(t, divisor, 0));
}

/* As with arange(N) >= 0. */
static bool is_alike_for_all(const tracer *t, const traced *x)
{
    const snug_type *type = &x->info.type;
    const char *data = x->size.extent.inner ? contents(t, x->real) : NULL;
    const int64_t bytes =
        x->size.extent.inner * span_of(type, x->size.extent.axis + 1, type->rank) * snug_dtype_bytes(type->dtype);
    for (int64_t block = 0; data && block * bytes < snug_type_bytes(type); block++)
        if (memcmp(data + block * bytes, data + (block - block % t->samples) * bytes, (size_t)bytes) != 0)
            return false;
    return data != NULL;
}

static void follow_output(const tracer *t, const added_node *node, snug_value output)
{
    const snug_type *type = &traced_value(t, output)->info.type;
    sizing *y = sizing_of(t, output);
    int32_t best_rank = -1;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const traced *x = traced_value(t, node->inputs.items[i]);
        y->uses |= passed_uses(t, node, i);
        if (!x->size.extent.inner)
            continue;
        const place to = carried_extent(t, node, i, type);
        if (!to.inner) {
            y->uses |= uses_of_lost_extent(node, x->size.extent.axis, type);
        } else if (x->info.type.rank > best_rank) {
            y->extent = to;
            best_rank = x->info.type.rank;
        }
    }
    if (y->extent.inner && (y->uses & BY_TOTAL))
        y->uses |= BY_SIZE;
    if (y->uses == BY_PLACE && is_alike_for_all(t, traced_value(t, output)))
        y->uses = 0;
}

void sizes_follow_node(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, snug_value first,
                       int32_t outputs)
{
    const added_node node = {op, inputs, attrs};
    if (is_shape_arithmetic(t, &node, first))
        probe_node(t, &node, first, outputs);
    else if (!takes_mean(t, &node))
        for (int32_t k = 0; k < (strcmp(op, "batch_norm") == 0 ? 1 : outputs); k++)
            if (snug_type_elements(&traced_value(t, first + k)->info.type))
                follow_output(t, &node, first + k);
}
