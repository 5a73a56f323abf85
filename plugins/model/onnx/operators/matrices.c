#include "../step.h"

static snug_value matmul(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t left = input_type(s, 0)->rank, right = input_type(s, 1)->rank;
    require(s, left && right, "it cannot multiply a scalar");
    const snug_value a = with_rank(g, input(s, 0), 2);
    snug_value y = product(g, a, right == 1 ? unsqueezed(g, input(s, 1), 1) : input(s, 1));
    if (left == 1 && !g->status)
        y = squeezed(g, y, rank_of(g, y) - 2);
    return right == 1 && !g->status ? squeezed(g, y, rank_of(g, y) - 1) : y;
}

static snug_value gemm(const step *s)
{
    snug_graph *g = s->graph;
    if (!require(s, input_type(s, 0)->rank == 2 && input_type(s, 1)->rank == 2, "its operands must be matrices"))
        return SNUG_NO_VALUE;
    const snug_value a = int_attribute(s, "transA", 0) ? emit_swap_axes(g, input(s, 0), 0, 1) : input(s, 0);
    const bool transposed = int_attribute(s, "transB", 0);
    const double alpha = float_attribute(s, "alpha", 1), beta = float_attribute(s, "beta", 1);
    const snug_value b = input(s, 1), c = beta != 0 && input(s, 2) ? times(g, input(s, 2), beta) : SNUG_NO_VALUE;
    const bool is_bias = alpha == 1 && rank_of(g, c) == 1 && length_of(g, c, 0) == length_of(g, b, !transposed);
    const snug_value y = g->add(g, "matmul", SNUG_VALUES(a, b, is_bias ? c : SNUG_NO_VALUE),
                                SNUG_ATTRS(SNUG_FLAG("transpose_b", transposed)));
    return c && !is_bias ? emit_binary(g, "add", times(g, y, alpha), c) : times(g, y, alpha);
}

static snug_value trilu(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), diagonal = input(s, 1) ? input(s, 1) : emit_scalar(g, SNUG_I64, 0);
    require(s, rank_of(g, x) >= 2, "its input needs two axes");
    const snug_value rows =
        emit_binary(g, "add", along_axis(g, counting(g, 0, 1, length_of(g, x, -2)), 0, 2), diagonal);
    const snug_value columns = counting(g, 0, 1, length_of(g, x, -1));
    const snug_value kept = int_attribute(s, "upper", 1) ? emit_binary(g, "less_equal", rows, columns)
                                                         : emit_binary(g, "less_equal", columns, rows);
    return emit_where(g, kept, x, scalar_like(g, x, 0));
}

const translator matrix_translators[] = {
    TRANSLATOR("Gemm", gemm, 2, .weight_inputs = INPUT(1) | INPUT(2)),
    TRANSLATOR("MatMul", matmul, 2, .weight_inputs = INPUT(1)),
    TRANSLATOR("Trilu", trilu, 1),
    {0},
};
