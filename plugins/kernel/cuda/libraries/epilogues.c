/* The epilogue that the libraries take: a product accumulates onto another gradient, as a GEMM does with beta = 1. */
#include "libraries.h"

#include "kernel/shared/operators.h"
#include "routes.h"

snug_value libraries_emit_epilogue(snug_graph *graph, const snug_node *product, epilogue_kind kind, snug_value other)
{
    const bool matmul = snug_node_is(product, "matmul") && !operand(product, 2);
    /* cuDNN's quick engines for groups may not accumulate. */
    const bool conv = snug_node_is(product, "conv_grad_input") && snug_attr_int(product->attrs, "groups") == 1;
    if (kind != EPILOGUE_ADD || !(matmul || conv))
        return SNUG_NO_VALUE;
    return graph->add(graph, matmul ? "cuda::matmul_add" : "cuda::conv_grad_input_add",
                      SNUG_VALUES(operand(product, 0), operand(product, 1), other), product->attrs);
}

static int32_t infer_sum(snug_graph *graph, const snug_node *node, const char *op, snug_type *out_types,
                         int32_t capacity)
{
    const int32_t count = infer_product(graph, node, op, out_types, capacity);
    if (count)
        require_type(graph, node, ADDEND, out_types);
    return count;
}

static int32_t infer_matmul_add(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_sum(graph, node, "matmul", out_types, capacity);
}

static int32_t infer_conv_add(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_sum(graph, node, "conv_grad_input", out_types, capacity);
}

static const snug_option matmul_attributes[] = {OPTIONAL("transpose_a", BOOL), OPTIONAL("transpose_b", BOOL), {0}};
static const snug_option conv_attributes[] = {OPTIONAL("strides", INTS), OPTIONAL("dilations", INTS),
                                              OPTIONAL("pads", INTS),    OPTIONAL("groups", INT),
                                              OPTIONAL("shape", INTS),   {0}};

const snug_operator library_operators[] = {
    OPERATOR("matmul_add", "a, b, addend -> y", "`matmul(a, b) + addend`, rounded once.", 3, 3, matmul_attributes,
             .infer = infer_matmul_add, .traits = SNUG_OP_HEAVY),
    OPERATOR("conv_grad_input_add", "dy, w, addend -> dx", "The same for `conv_grad_input`.", 3, 3, conv_attributes,
             .infer = infer_conv_add, .traits = SNUG_OP_HEAVY),
    {0},
};
