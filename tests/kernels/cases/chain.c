/* Runs of nodes that a kernel plugin may fuse, and near misses that it must not get wrong. */
#include "kernels/table.h"

static void add_heavy_chains(void)
{
    /* Gated activations, also of the two halves of one product, and a norm in a residual branch. */
    FOR_EACH (activation, "silu(g)", "gelu(g)", "gelu(g) tanh=1") {
        add_case(TUNED, "g = [2,5,37] in=-4:4; %s; mul(_, [2,5,37])", activation);
        add_case(TUNED | ROUNDS_TWICE,
                 "g = [2,5,37]; %s; y = mul(_, [2,5,37]); matmul(y, [37,9]); matmul(y, [4,37]) transpose_b=1",
                 activation);
        add_case(TUNED | ROUNDS_TWICE, "g = [5,5]; %s; y = mul(_, [5,5]); matmul(y, y)", activation);
        add_case(TUNED, "g = [6,19] swapped; %s; mul([6,19] spread, _)", activation);
        add_case(TUNED, "s = split([2,3,40]) axis=2 sizes=20,20; g = reshape(s) shape=2,3,20; %s; mul(_, s.1)",
                 activation);
    }
    add_case(TUNED, "x = neg([3,600]); layer_norm(x, [600] f32) epsilon=0.001 center=0; tanh(_); add(_, x); tanh(_)");
    FOR_EACH (conv, "conv([2,1,9,9], [20,1,3,3], [20] f32)",
              "conv([2,17,7,7] last, [19,17,3,3], [19] f32) pads=1,1,1,1", "conv([2,9,7,7] last, [9,1,3,3]) groups=9")
        add_case(TUNED, "%s; relu(_)", conv);
    add_case(TUNED, "conv([2,3,7,7], [9,3,3,3], [9] f32) output; relu(_)");
    add_case(TUNED, "conv([2,8,5,5] last, [9,8,1,1]); add(_, [2,9,5,5] last far); relu(_)");
    add_case(TUNED | FLOAT32,
             "conv([3,1,10,10] frozen, [20,1,3,3], [20] f32); relu(_); avg_pool(_) kernel=2,2 strides=2,2; "
             "conv(_, [9,20,3,3] in=-0.2:0.2, [9] f32); relu(_); max_pool(_) kernel=2,2; reshape(_) shape=3,9; "
             "matmul(_, [10,9], [10] f32) transpose_b=1; cross_entropy(_, [3] i64 in=0:10) axis=1");
    FOR_EACH (tail, "relu(_)", "gelu(_)", "gelu(_) tanh=1", "silu(_)", "add(_, [3,9,35])", "add(_, [35]); tanh(_)",
              "dropout(_, key) rate=0.2 batch_axis=0; add(_, [3,9,35]); layer_norm(_, [35] f32, [35] f32)")
        add_case(TUNED, "matmul([3,9,19], [35,19] in=-0.4:0.4, [35] f32) transpose_b=1; %s", tail);
    add_case(TUNED, "x = [9,19]; a = matmul(x, [19,7]); b = matmul(x, [19,7]); silu(a); mul(_, b)");
    add_case(FORWARD, "matmul([3,2]{1,nan,-inf,1,2,3}, [2,2]{1,-1,2,2}); relu(_)");
    add_case(FORWARD, "conv([1,1,8]{1,nan,2,3,4,inf,5,6}, [2,1,2]{1,2,-1,1}); relu(_)");
}

static void add_norm_chains(void)
{
    FOR_EACH (x, "[3,19,5,5] last", "[3,19,5,5]", "[5,19,21,19] last") {
        add_case(TUNED | FLOAT32, "batch_norm(%s, [19] f32, [19] f32); relu(_)", x);
        add_case(TUNED, "batch_norm(%s, [19] f32, [19] f32); add(_, %s far); relu(_)", x, x);
    }
    add_case(TUNED, "a = batch_norm([3,35,5,4] last, [35] f32, [35] f32); "
                    "batch_norm([3,35,5,4] last, [35] f32, [35] f32 far); add(a, _); relu(_)");
    add_case(TUNED, "batch_norm([3,35,5,4] last, [35] f32, [35] f32); add([3,35,5,4] last, _)");
    add_case(TUNED, "batch_norm([3,19,5,5] last, [19] f32, [19] f32) output; add([19,1,1] far, _); relu(_)");
    add_case(TUNED, "batch_norm([3,19,5,5] last, [19] f32, [19] f32 far); relu(_); max_pool(_) kernel=1,1");
    add_case(TUNED, "batch_norm_fixed([3,19,5,5] last, [19] f32, [19] f32, [19] f32 frozen, [19] f32 frozen in=1:2); "
                    "add(_, [3,19,5,5] far); relu(_)");
    add_case(TUNED | FLOAT32, "x = [3,8,5,5] last; r = relu(x); conv(r, [8,8,3,3]) pads=1,1,1,1; "
                              "batch_norm(_, [8] f32, [8] f32); add(_, r); relu(_)");
    add_case(TUNED, "s = add([9,35], [9,35]); layer_norm(s, [35] f32, [35] f32); add(_, s)");
}

static void add_elementwise_chains(void)
{
    FOR_EACH (x, "[3,45]", "[1700,45]", "[2,3,5,45] last", "[7,45] stepped")
        add_case(TUNED, "x = %s; mul(x, [45]); add(_, 0.5); tanh(_); mul(_, x)", x);
    add_case(FORWARD | WHOLE, "x = [7,45]; mul(x, [45]); add(_, 0.5); tanh(_); mul(_, x)");
    add_case(TUNED, "x = [3,45]; e = exp(x) output; add(e, 1); log(_) output; mul(_, e)");
    add_case(TUNED, "s = sigmoid([45]); mul([7,45], s); add(_, [7,1])");
    add_case(TUNED, "x = [7,45]; less(x, 0); m = where(_, 0.125, 1); mul(m, x)");
    add_case(TUNED, "x = [7,45]; e = exp(x); sum(e) axes=1 keep=1; div(e, _)");
    add_case(TUNED, "x = [7,45]; mul(x, x); sum(_) axes=1 keep=1; add(_, 0.5); rsqrt(_); mul(x, _); mul(_, [45])");
    add_case(TUNED, "gelu([7,45]); dropout(_, key) rate=0.25 batch_axis=0; add(_, [7,45] swapped)");
    add_case(TUNED, "gelu([7,45]); dropout(_, key) rate=0.25 batch_axis=0 share=1,45,91; neg(_)");
    add_case(TUNED, "add([7,45], [45]); cast(_) to=%d; exp(_)", SNUG_F32);
    add_case(FIXED, "cast([7,45]) to=%d; cast(_) to=%d; neg(_)", SNUG_BF16, SNUG_F32);
    add_case(FORWARD | FLOAT32, "x = [403] wild; relu(x); minimum(_, 6); maximum(_, x); neg(_)");
    add_case(
        TUNED,
        "a = add([45], [45]); b = mul([45], [45]); c = sub([45], [45]); d = mul([45], [45]); e = add([45], [45]); "
        "f = mul([45], [45]); mul(a, b); add(_, c); mul(_, d); add(_, e); mul(_, f); add(_, a); mul(_, b); add(_, c); "
        "tanh(_); add(_, d); tanh(_); add(_, e); tanh(_); add(_, f)");
}

void add_chain_cases(void)
{
    add_heavy_chains();
    add_norm_chains();
    add_elementwise_chains();
}
