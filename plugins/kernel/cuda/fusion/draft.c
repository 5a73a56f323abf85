/* Turns each kind of node into steps of a row program. region.h has the terms. */
#include "draft.h"

#include "compiled/plans.h"

enum { NONE = -1 };

bool suits_rows(const snug_host *host, const snug_type *type, int32_t axis)
{
    const int64_t elements = snug_type_elements(type);
    return type->rank >= 2 && snug_dtype_is_float(type->dtype) && compiles(host, elements) &&
           type->shape[axis] % ROW_PACK == 0 && snug_max(elements / type->shape[axis], type->shape[axis]) <= MOST_ROWS;
}

/* ---- Heads ---- */

static bool read_window(const snug_node *node, region_head *head)
{
    bool suits = snug_attr_int(node->attrs, "groups") == 1;
    for (int32_t axis = 0; axis < 2; axis++) {
        const int64_t stride = snug_attr_ints(node->attrs, "strides")[axis],
                      pad = snug_attr_ints(node->attrs, "pads")[axis];
        const int64_t dilation = snug_attr_ints(node->attrs, "dilations")[axis];
        suits &= snug_max(snug_max(stride, pad), dilation) <= INT8_MAX && (stride == 1 || head->kind == CONV_HEAD);
        head->strides[axis] = (int32_t)stride;
        head->dilations[axis] = (int32_t)dilation;
        head->pads[axis] = (int32_t)pad;
    }
    return suits;
}

bool draft_head(const snug_host *host, snug_graph *graph, const snug_node *node, draft *out_draft)
{
    const head_kind kind = is_unclaimed(node, "matmul")            ? MATMUL_HEAD
                           : is_unclaimed(node, "conv")            ? CONV_HEAD
                           : is_unclaimed(node, "conv_grad_input") ? CONV_GRAD_INPUT_HEAD
                                                                   : NO_HEAD;
    if (kind == NO_HEAD)
        return false;
    const snug_value *inputs = node->inputs.items, bias = node->inputs.count > 2 ? inputs[2] : SNUG_NO_VALUE;
    const snug_type *type = snug_type_of(graph, node->output), *right = snug_type_of(graph, inputs[1]);
    const bool depth_major = kind == MATMUL_HEAD ? !snug_attr_int(node->attrs, "transpose_b") : kind != CONV_HEAD;
    *out_draft = (draft){.region = {*type,
                                    kind == MATMUL_HEAD ? type->rank - 1 : 1,
                                    {kind, 1, bias != 0, {depth_major}},
                                    .program = {1, .inputs = {{PRODUCT_RESULT, type->dtype}}}},
                         .operands = {inputs[0], inputs[1], bias},
                         .values = {node->output},
                         .members = {node},
                         .member_count = 1};
    const bool plain = kind == MATMUL_HEAD ? right->rank == 2 && !snug_attr_int(node->attrs, "transpose_a")
                                           : type->rank == 4 && read_window(node, &out_draft->region.head);
    return plain && suits_rows(host, type, out_draft->region.axis) &&
           product_suits(host, &out_draft->region, snug_type_of(graph, inputs[0]), right);
}

bool is_bare_sum(snug_graph *graph, const draft *products)
{
    const row_program *program = &products->region.program;
    return products->region.head.kind == MATMUL_HEAD && program->step_count + program->sum_count == 0 &&
           used_once(graph, products->values[0]);
}

bool draft_join(draft *later, const draft *earlier, const snug_node *sum)
{
    region_head *head = &later->region.head;
    const region_head *other = &earlier->region.head;
    if (head->term_count + other->term_count > MOST_TERMS || (head->has_bias && other->has_bias) ||
        !snug_type_same_shape(&later->region.type, &earlier->region.type))
        return false;
    const snug_value bias =
        head->has_bias ? later->operands[2 * head->term_count] : earlier->operands[2 * other->term_count];
    memcpy(later->operands + 2 * head->term_count, earlier->operands, 2 * (size_t)other->term_count * sizeof bias);
    memcpy(head->depth_major + head->term_count, other->depth_major,
           (size_t)other->term_count * sizeof *head->depth_major);
    head->term_count += other->term_count;
    head->has_bias |= other->has_bias;
    later->operands[2 * head->term_count] = bias;
    for (int32_t k = 0; k < earlier->member_count; k++)
        later->members[later->member_count++] = earlier->members[k];
    later->members[later->member_count++] = sum;
    later->values[0] = sum->output;
    return true;
}

/* ---- Values. Whatever does not fit is NONE, as is all that is made from it. ---- */

int32_t draft_find(const draft *grown, snug_value value)
{
    for (int32_t k = 0; k < ROW_VALUES; k++)
        if (grown->values[k] == value)
            return k;
    return NONE;
}

bool is_computed(const draft *grown, int32_t value)
{
    return value >= ROW_INPUTS || (value == 0 && grown->region.head.kind != NO_HEAD);
}

/* Of a tensor that is broadcast to the region's. */
static int32_t kind_of(const region *fused, const snug_type *type)
{
    const int32_t own_axis = fused->axis - (fused->type.rank - type->rank);
    const int64_t columns = own_axis >= 0 ? type->shape[own_axis] : 1, rows = snug_type_elements(type) / columns;
    const bool all_rows =
        rows * fused->type.shape[fused->axis] == snug_type_elements(&fused->type) && type->rank == fused->type.rank;
    return !all_rows && rows > 1 ? NONE : (columns > 1 ? BY_COLUMN : 0) | (all_rows ? BY_ROW : 0);
}

static int32_t read_as(snug_graph *graph, draft *grown, snug_value value, int32_t kind)
{
    row_program *program = &grown->region.program;
    const snug_dtype dtype = snug_type_of(graph, value)->dtype;
    int32_t found = draft_find(grown, value);
    if (found == NONE && program->input_count < ROW_INPUTS && kind != NONE &&
        (kind == DROPOUT_KEY || snug_dtype_is_float(dtype))) {
        grown->values[found = program->input_count++] = value;
        program->inputs[found] = (row_input){kind, dtype};
    }
    if (found == NONE || kind != (!is_computed(grown, found) ? program->inputs[found].kind
                                  : grown->by_row[found]     ? BY_ROW
                                                             : BY_ELEMENT))
        return NONE;
    grown->reads[found]++;
    return found;
}

static int32_t add_step(draft *grown, int32_t operation, int32_t a, int32_t b)
{
    row_program *program = &grown->region.program;
    if (a == NONE || b == NONE || program->step_count == ROW_STEPS)
        return NONE;
    program->steps[program->step_count] = (row_step){operation, {a, b, a, a}};
    return ROW_INPUTS + program->step_count++;
}

static bool name_value(draft *grown, int32_t value, snug_value name, bool by_row)
{
    if (value == NONE)
        return false;
    grown->values[value] = name;
    grown->by_row[value] = by_row;
    return true;
}

static bool add_sum(draft *grown, int32_t value, snug_value name, bool moments)
{
    row_program *program = &grown->region.program;
    if (value == NONE || program->sum_count == ROW_SUMS)
        return false;
    grown->sums[program->sum_count] = name;
    program->sums[program->sum_count++] = (column_sum){value, moments};
    return true;
}

/* ---- Members ---- */

static bool add_elementwise(snug_graph *graph, draft *grown, const snug_node *node, const map_program *program)
{
    int32_t sources[MAP_MAX_INPUTS] = {0};
    uint32_t keys = 0;
    for (const map_step *step = program->steps; step < program->steps + program->step_count; step++)
        keys |= step->operation == MAP_DROPOUT ? 1U << step->operands[1] : 0;
    for (int32_t k = 0; k < node->inputs.count && node->inputs.items[k]; k++) {
        const snug_value input = node->inputs.items[k];
        sources[k] = read_as(graph, grown, input,
                             keys >> k & 1 ? DROPOUT_KEY : kind_of(&grown->region, snug_type_of(graph, input)));
        if (sources[k] == NONE)
            return false;
    }
    return name_value(grown, append_map(&grown->region, program, sources), node->output, false);
}

static bool sums_all_rows(const region *fused, const snug_node *sum)
{
    const snug_attr *axes = snug_attr_get(sum->attrs, "axes");
    int64_t rows = 1;
    for (int32_t k = 0; k < axes->count; k++)
        rows *=
            ((const int64_t *)axes->data)[k] == fused->axis ? 0 : fused->type.shape[((const int64_t *)axes->data)[k]];
    return rows * fused->type.shape[fused->axis] == snug_type_elements(&fused->type);
}

static int32_t times_optional(snug_graph *graph, draft *grown, int32_t operation, int32_t value, snug_value vector)
{
    return vector ? add_step(grown, operation, value, read_as(graph, grown, vector, BY_COLUMN)) : value;
}

static bool is_used(snug_graph *graph, snug_value value)
{
    return graph->value(graph, value)->uses > 0;
}

static bool add_layer_norm(snug_graph *graph, draft *grown, const snug_node *node)
{
    enum { X, SCALE, BIAS };
    const snug_value *inputs = node->inputs.items;
    const float epsilon = (float)snug_attr_float(node->attrs, "epsilon");
    const int32_t x = read_as(graph, grown, inputs[X], BY_ELEMENT);
    const int32_t small =
        read_as(graph, grown, graph->constant(graph, &(snug_type){.dtype = SNUG_F32}, &epsilon), SCALAR);
    const bool center = snug_attr_int(node->attrs, "center");
    const int32_t mean = center ? add_step(grown, ROW_MEAN, x, x) : add_step(grown, MAP_sub, small, small);
    const int32_t apart = center ? add_step(grown, MAP_sub, x, mean) : x,
                  squares = add_step(grown, MAP_mul, apart, apart);
    const int32_t spread = add_step(grown, MAP_add, add_step(grown, ROW_MEAN, squares, squares), small);
    const int32_t rstd = add_step(grown, MAP_rsqrt, spread, spread);
    const int32_t scaled = times_optional(graph, grown, MAP_mul, add_step(grown, MAP_mul, apart, rstd), inputs[SCALE]);
    return name_value(grown, times_optional(graph, grown, MAP_add, scaled, inputs[BIAS]), node->output, false) &&
           name_value(grown, mean, node->output + 1, true) && name_value(grown, rstd, node->output + 2, true);
}

static bool add_layer_norm_gradient(snug_graph *graph, draft *grown, const snug_node *node)
{
    enum { DY, X, SCALE, MEAN, RSTD };
    const snug_value *inputs = node->inputs.items;
    const int32_t dy = read_as(graph, grown, inputs[DY], BY_ELEMENT), x = read_as(graph, grown, inputs[X], BY_ELEMENT);
    const int32_t rstd = read_as(graph, grown, inputs[RSTD], BY_ROW);
    const int32_t normal =
        add_step(grown, MAP_mul, add_step(grown, MAP_sub, x, read_as(graph, grown, inputs[MEAN], BY_ROW)), rstd);
    const int32_t g = times_optional(graph, grown, MAP_mul, dy, inputs[SCALE]),
                  along = add_step(grown, MAP_mul, g, normal);
    const int32_t centred =
        snug_attr_int(node->attrs, "center") ? add_step(grown, MAP_sub, g, add_step(grown, ROW_MEAN, g, g)) : g;
    const int32_t lost = add_step(grown, MAP_mul, normal, add_step(grown, ROW_MEAN, along, along));
    return name_value(grown, add_step(grown, MAP_mul, add_step(grown, MAP_sub, centred, lost), rstd), node->output,
                      false) &&
           (!is_used(graph, node->output + 1) ||
            add_sum(grown, add_step(grown, MAP_mul, dy, normal), node->output + 1, false)) &&
           (!is_used(graph, node->output + 2) || add_sum(grown, dy, node->output + 2, false));
}

static bool add_member(snug_graph *graph, draft *grown, const snug_node *node)
{
    region *fused = &grown->region;
    const snug_value first = node->inputs.count ? node->inputs.items[0] : SNUG_NO_VALUE;
    const snug_type *from = snug_type_of(graph, first), *to = snug_type_of(graph, node->output);
    map_program program;
    if (node->claimed || !first || !snug_dtype_is_float(to->dtype))
        return false;
    if (map_program_of(node, from->dtype, to->dtype, &program))
        return snug_type_same_shape(to, &fused->type) && add_elementwise(graph, grown, node, &program);
    if (!snug_type_same_shape(from, &fused->type))
        return false;
    if (snug_node_is(node, "sum"))
        return sums_all_rows(fused, node) &&
               add_sum(grown, read_as(graph, grown, first, BY_ELEMENT), node->output, false);
    if (is_fused(node, "batch_statistics") && fused->axis == 1 && !grown->scale) {
        grown->scale = node->inputs.items[1];
        fused->epsilon = (float)snug_attr_float(node->attrs, "epsilon");
        return add_sum(grown, read_as(graph, grown, first, BY_ELEMENT), node->output, true);
    }
    /* Only a block that has whole rows can find their means. */
    if (fused->head.kind != NO_HEAD || fused->axis != from->rank - 1 || from->shape[fused->axis] > MOST_MEAN_COLUMNS)
        return false;
    return snug_node_is(node, "layer_norm")
               ? add_layer_norm(graph, grown, node)
               : snug_node_is(node, "layer_norm_grad") && add_layer_norm_gradient(graph, grown, node);
}

bool draft_rotate(snug_graph *graph, draft *products, const snug_node *turn, const snug_node *rotary)
{
    static const int64_t heads_first[] = {0, 2, 1, 3};
    region *fused = &products->region;
    const int64_t *shape = snug_type_of(graph, rotary->output)->shape, width = shape[3];
    if (snug_attr_int(rotary->attrs, "inverse") || shape[1] * width != fused->type.shape[fused->axis] ||
        memcmp(snug_attr_ints(turn->attrs, "axes"), heads_first, sizeof heads_first) != 0 || width < 2 * ROW_PACK ||
        WIDEST_ROTATED % width)
        return false;
    row_program *program = &fused->program;
    for (int32_t k = 1; k < 3; k++) {
        products->values[program->input_count] = rotary->inputs.items[k];
        program->inputs[program->input_count++] = (row_input){ANGLE, SNUG_F32};
    }
    program->steps[program->step_count++] = (row_step){ROW_ROTATE, {0, 1, 2}};
    products->values[ROW_INPUTS] = products->values[0];
    products->values[0] = SNUG_NO_VALUE;
    products->rotary = rotary;
    return true;
}

static bool is_stored(snug_graph *graph, const draft *grown, int32_t value)
{
    return is_computed(grown, value) && grown->values[value] &&
           graph->value(graph, grown->values[value])->uses > grown->reads[value];
}

bool draft_add(snug_graph *graph, draft *grown, const snug_node *node)
{
    if (grown->member_count == MOST_MEMBERS || !add_member(graph, grown, node))
        return false;
    grown->members[grown->member_count++] = node;
    int32_t stores = 0;
    for (int32_t value = 0; value < ROW_VALUES; value++)
        stores += is_stored(graph, grown, value);
    return stores <= ROW_STORES;
}

snug_value draft_emit(snug_graph *graph, draft *whole, snug_value out_replaced[REGION_OUTPUTS])
{
    region *fused = &whole->region;
    row_program *program = &fused->program;
    for (int32_t value = 0; value < ROW_VALUES; value++)
        if (is_stored(graph, whole, value)) {
            program->stores[program->store_count++] = (row_store){value, whole->by_row[value] ? BY_ROW : BY_ELEMENT,
                                                                  snug_type_of(graph, whole->values[value])->dtype};
            out_replaced[fused->output_count++] = whole->values[value];
        }
    for (int32_t k = 0; k < program->sum_count; k++)
        for (int32_t output = 0; output < (program->sums[k].moments ? 3 : 1); output++)
            out_replaced[fused->output_count++] = whole->sums[k] + output;
    for (int32_t k = 0; k < fused->output_count; k++)
        fused->outputs[k] = *snug_type_of(graph, out_replaced[k]);

    snug_value inputs[HEAD_OPERANDS + ROW_INPUTS + 1];
    int32_t count = head_operands(&fused->head);
    memcpy(inputs, whole->operands, sizeof whole->operands);
    for (int32_t k = fused->head.kind != NO_HEAD; k < program->input_count; k++)
        inputs[count++] = whole->values[k];
    if (whole->scale)
        inputs[count++] = whole->scale;
    return emit_region(graph, fused, (snug_values){inputs, count});
}
