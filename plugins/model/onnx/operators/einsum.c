/* Einsum, as a matrix product for each pair of operands from left to right. */
#include "../step.h"

/* Labels are bits: the axes of an ellipsis, counted so that their ends line up, then the letters in ASCII's order. */
enum { FIRST_LETTER = SNUG_MAX_RANK, LABELS = FIRST_LETTER + 52 };

typedef struct operand {
    snug_value value;
    int32_t rank;
    int8_t labels[SNUG_MAX_RANK];
} operand;

static uint64_t bit(int label)
{
    return (uint64_t)1 << label;
}

static uint64_t labels_of(const operand *x)
{
    uint64_t labels = 0;
    for (int32_t axis = 0; axis < x->rank; axis++)
        labels |= bit(x->labels[axis]);
    return labels;
}

static void push_label(const step *s, operand *x, int label)
{
    if (require(s, x->rank < SNUG_MAX_RANK, "a term has more than the limit of %d axes", SNUG_MAX_RANK))
        x->labels[x->rank++] = (int8_t)label;
}

static void push_labels(const step *s, operand *x, const operand *from, uint64_t chosen)
{
    for (int32_t axis = 0; axis < from->rank; axis++)
        if (chosen & bit(from->labels[axis]))
            push_label(s, x, from->labels[axis]);
}

/* Reads one term, in which an ellipsis stands for `unnamed` axes, and returns what follows it. */
static const char *read_term(const step *s, const char *text, int32_t unnamed, operand *x)
{
    for (; *text && *text != ',' && *text != '-'; text++) {
        if (strncmp(text, "...", 3) == 0) {
            for (int32_t i = unnamed; i > 0; i--)
                push_label(s, x, FIRST_LETTER - i);
            text += 2;
        } else if (*text >= 'A' && *text <= 'Z') {
            push_label(s, x, FIRST_LETTER + *text - 'A');
        } else if (*text >= 'a' && *text <= 'z') {
            push_label(s, x, FIRST_LETTER + 26 + *text - 'a');
        } else {
            require(s, *text == ' ', "its equation cannot be read from \"%s\"", text);
        }
    }
    return text;
}

static int32_t axis_of(const operand *x, int label)
{
    int32_t axis = 0;
    while (axis < x->rank - 1 && x->labels[axis] != label)
        axis++;
    return axis;
}

static snug_value in_order(snug_graph *g, const operand *x, const operand *order)
{
    int64_t axes[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < order->rank; axis++)
        axes[axis] = axis_of(x, order->labels[axis]);
    return emit_transpose(g, x->value, axes);
}

static void take_diagonals(const step *s, operand *x)
{
    snug_graph *g = s->graph;
    for (int32_t axis = x->rank - 1; axis > 0 && !g->status; axis--) {
        const int32_t twin = axis_of(x, x->labels[axis]);
        if (twin == axis)
            continue;
        const int64_t length = length_of(g, x->value, axis);
        const snug_value paired = moved_axis(g, x->value, axis, twin + 1);
        const snug_type *type = snug_type_of(g, paired);
        snug_type merged = {0};
        push_axes(g, &merged, type, 0, twin);
        push_axis(g, &merged, length * length);
        push_axes(g, &merged, type, twin + 2, type->rank);
        x->value = strided(g, reshaped(g, paired, &merged), twin, 0, length + 1, length);
        memmove(x->labels + axis, x->labels + axis + 1, (size_t)(--x->rank - axis));
    }
}

static operand keep_only(const step *s, operand x, uint64_t needed)
{
    uint32_t axes = 0;
    for (int32_t axis = 0; axis < x.rank; axis++)
        axes |= needed & bit(x.labels[axis]) ? 0 : 1U << axis;
    operand kept = {.value = emit_reduce(s->graph, "sum", x.value, axes, false)};
    push_labels(s, &kept, &x, needed);
    return kept;
}

/* x as [shared..., rows, columns]. The axes that are summed over take `other`'s length where x broadcasts. */
static snug_value as_matrices(const step *s, const operand *x, const operand *other, const operand parts[3], int summed)
{
    snug_graph *g = s->graph;
    operand order = {0};
    snug_type full = {0}, shape = {0};
    for (int part = 0; part < 3; part++) {
        const int32_t first = full.rank;
        push_labels(s, &order, &parts[part], UINT64_MAX);
        for (int32_t axis = first; axis < order.rank; axis++) {
            const int64_t length = length_of(g, x->value, axis_of(x, order.labels[axis]));
            const bool stretched = part == summed && length == 1;
            push_axis(g, &full, stretched ? length_of(g, other->value, axis_of(other, order.labels[axis])) : length);
        }
        if (part == 0)
            shape = full;
        else
            push_axis(g, &shape, span_of(&full, first, full.rank));
    }
    return reshaped(g, expanded(g, in_order(g, x, &order), &full), &shape);
}

static operand contract(const step *s, operand a, operand b, uint64_t needed)
{
    snug_graph *g = s->graph;
    a = keep_only(s, a, needed | labels_of(&b));
    b = keep_only(s, b, needed | labels_of(&a));
    const uint64_t both = labels_of(&a) & labels_of(&b);
    operand shared = {0}, summed = {0}, rows = {0}, columns = {0};
    push_labels(s, &shared, &a, both & needed);
    push_labels(s, &summed, &a, both & ~needed);
    push_labels(s, &rows, &a, ~both);
    push_labels(s, &columns, &b, ~both);

    const snug_value left = as_matrices(s, &a, &b, (operand[]){shared, rows, summed}, 2);
    const snug_value right = as_matrices(s, &b, &a, (operand[]){shared, summed, columns}, 1);
    const snug_value matrices = summed.rank ? product(g, left, right) : emit_binary(g, "mul", left, right);

    operand result = shared;
    push_labels(s, &result, &rows, UINT64_MAX);
    push_labels(s, &result, &columns, UINT64_MAX);
    snug_type shape = {0};
    push_axes(g, &shape, snug_type_of(g, matrices), 0, shared.rank);
    for (int32_t axis = shared.rank; axis < result.rank; axis++) {
        const operand *owner = axis < shared.rank + rows.rank ? &a : &b;
        push_axis(g, &shape, length_of(g, owner->value, axis_of(owner, result.labels[axis])));
    }
    result.value = reshaped(g, matrices, &shape);
    return result;
}

static snug_value einsum(const step *s)
{
    snug_graph *g = s->graph;
    const char *text = string_attribute(s, "equation", "");
    const int32_t count = s->node->inputs.count;
    operand *terms = table_room(g, count, sizeof *terms), result = {0};
    uint64_t *later = table_room(g, count + 1, sizeof *later), seen = 0, repeated = 0;
    for (int32_t i = 0; i < count && !g->status; i++) {
        operand named = {0}, *x = &terms[i];
        x->value = input(s, i);
        read_term(s, text, 0, &named);
        text = read_term(s, text, rank_of(g, x->value) - named.rank, x);
        require(s, x->rank == rank_of(g, x->value) && (*text == ',') == (i < count - 1),
                "term %d of its equation does not fit its input", i);
        text += *text == ',';
        for (int32_t axis = 0; axis < x->rank; axis++) {
            repeated |= seen & bit(x->labels[axis]);
            seen |= bit(x->labels[axis]);
        }
        take_diagonals(s, x);
    }
    if (strncmp(text, "->", 2) == 0)
        text = read_term(s, text + 2, __builtin_popcountll(seen & (bit(FIRST_LETTER) - 1)), &result);
    else
        for (int label = 0; label < LABELS; label++)
            if (seen & bit(label) & (label < FIRST_LETTER ? UINT64_MAX : ~repeated))
                push_label(s, &result, label);
    if (!require(s, !*text && !(labels_of(&result) & ~seen) && __builtin_popcountll(labels_of(&result)) == result.rank,
                 "the result of its equation repeats a label, or has one that no input has"))
        return SNUG_NO_VALUE;

    later[count] = labels_of(&result);
    for (int32_t i = count - 1; i >= 0; i--)
        later[i] = later[i + 1] | labels_of(&terms[i]);
    operand x = terms[0];
    for (int32_t i = 1; i < count; i++)
        x = contract(s, x, terms[i], later[i + 1]);
    x = keep_only(s, x, later[count]);
    return in_order(g, &x, &result);
}

const translator einsum_translators[] = {
    TRANSLATOR("Einsum", einsum, 1),
    {0},
};
