/* Batched matrix products with broadcasting, as one dot product for each result. */
#include "elements.h"
#include "reference.h"

typedef struct matmul {
    bool transpose_a, transpose_b;
} matmul;

/* An operand's strides along the axes of y, when its summed axis is set aside. `free_axis` is the one of y's last
 * two that the operand has. Returns the stride of the summed axis. */
static int64_t align_with_output(const snug_tensor *x, bool free_axis_last, const snug_type *y, int32_t free_axis,
                                 int64_t out_strides[SNUG_MAX_RANK])
{
    const int32_t last = x->type.rank - 1;
    memcpy(out_strides, broadcast_to(x, y).strides, SNUG_MAX_RANK * sizeof *out_strides);
    out_strides[y->rank - 1] = out_strides[y->rank - 2] = 0;
    out_strides[free_axis] = x->strides[free_axis_last ? last : last - 1];
    return x->strides[free_axis_last ? last - 1 : last];
}

static int64_t summed_length(const matmul *how, const snug_tensor *a)
{
    return a->type.shape[a->type.rank - (how->transpose_a ? 2 : 1)];
}

static int64_t integer_dot_product(line a, line b, int64_t count)
{
    int64_t sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum = wrapping_add(sum, wrapping_mul(get_integer(a.tensor, a.offset + i * a.step),
                                             get_integer(b.tensor, b.offset + i * b.step)));
    return sum;
}

static snug_status run_matmul(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const matmul *how = launch->prepared;
    const snug_tensor *a = &launch->inputs[0], *b = &launch->inputs[1], *y = launch->outputs;
    const snug_tensor *bias = optional_input(launch, 2);
    int64_t a_strides[SNUG_MAX_RANK], b_strides[SNUG_MAX_RANK], bias_strides[SNUG_MAX_RANK] = {0};
    const int64_t a_step = align_with_output(a, how->transpose_a, &y->type, y->type.rank - 2, a_strides);
    const int64_t b_step = align_with_output(b, !how->transpose_b, &y->type, y->type.rank - 1, b_strides);
    bias_strides[y->type.rank - 1] = bias ? bias->strides[0] : 0;
    const int64_t depth = summed_length(how, a);

    const int64_t *const strides[WALK_OPERANDS] = {y->strides, a_strides, b_strides, bias_strides};
    for (walk at = walk_over_all(&y->type, strides); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++) {
            const line row = {a, walk_place(&at, 1, i), a_step}, column = {b, walk_place(&at, 2, i), b_step};
            const double added = bias ? get_real(bias, walk_place(&at, 3, i)) : 0;
            if (holds_reals(y))
                set_real(y, walk_place(&at, 0, i), dot_product(row, column, depth) + added);
            else
                set_integer(y, walk_place(&at, 0, i), integer_dot_product(row, column, depth));
        }
    return SNUG_OK;
}

static void plan_matmul(snug_offer *offer, snug_choice *choice)
{
    matmul *how = choice->prepared;
    how->transpose_a = snug_attr_int(offer->node->attrs, "transpose_a");
    how->transpose_b = snug_attr_int(offer->node->attrs, "transpose_b");
    const double results = (double)snug_type_elements(&offer->outputs->type);
    const double products = results * (double)summed_length(how, offer->given);
    choice->flops = 2 * products;
    choice->seconds = products * SECONDS_PER_PRODUCT + results * SECONDS_PER_ELEMENT;
}

const reference_kernel matmul_kernels[] = {
    {"matmul", run_matmul, plan_matmul, sizeof(matmul)},
    {0},
};
