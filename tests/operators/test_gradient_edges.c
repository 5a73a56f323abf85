/* Gradients at ties, zeros and kinks, where finite differences cannot judge and PyTorch's conventions hold. */
#include "probe.h"

#include <math.h>

enum { LENGTH = 4 };

/* The gradients of the sum of op(a, b), of op(a), of a reduction of a, or of b scattered into a at 0, 0, 1, 1. */
typedef struct edge {
    const char *op, *reduction;
    float operands[2][LENGTH], gradients[2][LENGTH];
} edge;

static const edge edges[] = {
    {"relu", NULL, {{-1, 0, -0.0F, 2}}, {{0, 0, 0, 1}}},
    {"abs", NULL, {{-1, 0, -0.0F, 2}}, {{-1, 0, 0, 1}}},
    {"sign", NULL, {{-1, 0, 0.5F, 2}}, {{0}}},
    {"round", NULL, {{-1, 0, 0.5F, 2}}, {{0}}},
    {"detach", NULL, {{-1, 0, 0.5F, 2}}, {{0}}},
    {"softplus", NULL, {{-200, 0, 200, 1e30F}}, {{0, 0.5F, 1, 1}}},
    {"silu", NULL, {{-200, 0, 200, 1e30F}}, {{0, 0.5F, 1, 1}}},
    {"gelu", NULL, {{-200, 0, 200, 1e30F}}, {{0, 0.5F, 1, 1}}},
    {"norm", NULL, {{0}}, {{0}}},
    {"maximum", NULL, {{1, 2, 3, 0}, {2, 2, 1, 0}}, {{0, 0.5F, 1, 0.5F}, {1, 0.5F, 0, 0.5F}}},
    {"minimum", NULL, {{1, 2, 3, 0}, {2, 2, 1, 0}}, {{1, 0.5F, 0, 0.5F}, {0, 0.5F, 1, 0.5F}}},
    {"pow", NULL, {{0, 0, 0, 1}, {0, 1, 2, 5}}, {{0, 1, 0, 5}, {0}}},
    {"mod", NULL, {{7, -7, 7, 6}, {2, 2, -2, 3}}, {{1, 1, 1, 1}, {-3, 4, 4, -2}}},
    {"max", NULL, {{3, 1, 3, 3}}, {{1.0F / 3, 0, 1.0F / 3, 1.0F / 3}}},
    {"min", NULL, {{3, 1, 1, 3}}, {{0, 0.5F, 0.5F, 0}}},
    {"prod", NULL, {{2, 0, 3, 4}}, {{0, 24, 0, 0}}},
    {"prod", NULL, {{2, 0, 0, 4}}, {{0}}},
    {"scatter_elements", "max", {{2, 1, 5, 6}, {2, 2, 3, 0}}, {{1.0F / 3, 0, 1, 1}, {1.0F / 3, 1.0F / 3, 1, 0}}},
    {"scatter_elements", "mul", {{2, 3, 5, 6}, {0, 4, 0, 0}}, {{0, 0, 1, 1}, {8, 0, 0, 0}}},
};

static const edge *current;

static snug_value apply(snug_graph *graph, snug_value a, snug_value b)
{
    const snug_operator *op = graph->find_operator(graph, current->op);
    const snug_value indexes = graph->constant(graph, &TYPE(I64, 1, 1, LENGTH), (int64_t[]){0, 0, 1, 1});
    if (current->reduction)
        return graph->add(graph, op->name, SNUG_VALUES(a, indexes, b),
                          SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_STRING("reduction", current->reduction)));
    if (op->attributes && op->attributes->name && strcmp(op->attributes->name, "axes") == 0)
        return emit_reduce(graph, op->name, a, 1U << 2, false);
    return op->min_inputs == 2 ? emit_binary(graph, op->name, a, b) : emit_unary(graph, op->name, a);
}

static void output_loss(snug_graph *graph, snug_value y)
{
    graph->output(graph, "loss", emit_reduce(graph, "sum", y, UINT32_MAX, false));
}

static void build_edge(snug_graph *graph, snug_value x)
{
    output_loss(graph, apply(graph, emit_narrow(graph, x, 1, 0, 1), emit_narrow(graph, x, 1, 1, 1)));
}

static void expect_gradients(probe_fn *build, const edge *row)
{
    static const char *const kernel_keys[] = {"", "'kernels': ['reference'], 'rewrites': []"};
    current = row;
    for (int32_t kernels = 0; kernels < COUNT(kernel_keys); kernels++) {
        harness test;
        edge got = *row;
        const snug_array x = FLOAT_ARRAY("x", got.operands, 1, 2, LENGTH);
        memset(got.gradients, 0xFF, sizeof got.gradients);
        probe_open(&test, build, x, "%s", kernel_keys[kernels]);
        assert_ok(&test, snug_gradients(test.runtime, &(snug_batch){&x, 1},
                                        &FLOAT_ARRAY("x", got.gradients, 1, 2, LENGTH), 1, NULL));
        for (int i = 0; i < 2 * LENGTH; i++) {
            const float value = got.gradients[i / LENGTH][i % LENGTH], wanted = row->gradients[i / LENGTH][i % LENGTH];
            if (!(fabsf(value - wanted) <= 1e-6F))
                fail_msg("%s: gradient %d is %g, not %g", row->op, i, value, wanted);
        }
        harness_close(&test);
    }
}

static void ties_zeros_and_kinks_follow_pytorch(void **state)
{
    (void)state;
    for (int32_t i = 0; i < COUNT(edges); i++)
        expect_gradients(build_edge, &edges[i]);
}

static void build_embedding(snug_graph *graph, snug_value x)
{
    const snug_value indexes = graph->constant(graph, &TYPE(I64, 5), (int64_t[]){1, 3, -1, 0, -3});
    output_loss(graph, graph->add(graph, "gather", SNUG_VALUES(x, indexes),
                                  SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_INT("frozen_index", 1))));
}

static void a_frozen_row_gets_no_gradient(void **state)
{
    (void)state;
    expect_gradients(build_embedding, &(edge){.op = "gather", .gradients = {{1, 0, 0, 2}, {1, 0, 0, 2}}});
}

/* The first query sees nothing, and the second only the second value. */
static void build_hidden_row(snug_graph *graph, snug_value x)
{
    const snug_value qkv = emit_reshape(graph, x, (int64_t[]){1, 1, 2, LENGTH}, 4);
    const snug_value mask =
        graph->constant(graph, &TYPE(F32, 1, 1, 2, 2), (float[]){-INFINITY, -INFINITY, -INFINITY, 0});
    output_loss(graph,
                graph->add(graph, "attention", SNUG_VALUES(qkv, qkv, qkv, mask), SNUG_ATTRS(SNUG_FLOAT("scale", 1))));
}

static void a_hidden_row_of_attention_gives_zeros(void **state)
{
    (void)state;
    expect_gradients(build_hidden_row, &(edge){"attention", NULL, {{1, 2, 3, 4}, {1, 0, -1, 2}}, {{0}, {1, 1, 1, 1}}});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(ties_zeros_and_kinks_follow_pytorch),
                                       cmocka_unit_test(a_frozen_row_gets_no_gradient),
                                       cmocka_unit_test(a_hidden_row_of_attention_gives_zeros)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
