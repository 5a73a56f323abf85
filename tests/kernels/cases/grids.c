/* Sizes on each side of the places where the `cuda` kernels change their route, their team or their count of blocks. */
#include "kernels/table.h"

static void add_movements(void)
{
    FOR_EACH (x, "[5,301] inset", "[3,7,128] inset", "[5,3,40,70] swapped", "[9,40] spread")
        add_case(EXACT | TUNED | FORWARD, "copy(%s)", x);
    add_case(FIXED, "copy([5,301] i64 inset); copy([40,70] i32 swapped); copy([40,70] u8 swapped)");
    add_case(TUNED, "unslice([3,264]) starts=1,8 steps=1,1 shape=5,280; add(_, [5,280])");
    add_case(TUNED | EXACT, "concat([300,16], [300,24], [300,3], [300,8] inset) axis=1");
    /* Long stretches of one index, with runs of the sort that are whole, short and alone. */
    FOR_EACH (count, "256", "257", "1030")
        add_case(TUNED | FORWARD, "index_add([2,%s,9], [%s] i64 in=0:3) axis=1 size=4 frozen_index=1", count, count);
    add_case(FORWARD | EXACT, "scatter_elements([7,3], [600,3] i64 in=-7:7, [600,3]) axis=0");
}

static void add_maps(void)
{
    /* Enough for two packs a thread. */
    add_case(WHOLE | FORWARD | FLOAT32,
             "x = [1025,4096] bf16 ties; a = add(x, [4096] bf16 ties); neg(a); mul(_, x); add(_, a)");
    /* So many inputs and waiting results that a block must be smaller. */
    add_case(WHOLE | FORWARD | FLOAT32,
             "a = add([999], [999]); b = sub([999], [999]); c = add([999], [999]); d = sub([999], [999]); "
             "e = add([999], [999]); f = sub([999], [999]); mul(e, f); add(_, d); mul(_, c); add(_, b); mul(_, a)");
    /* Places in the global batch that need more than 32 bits. */
    add_case(RELATIVE | WHOLE, "dropout([3,2,37], [5]{1,2,900000000,2,1000000000} i64) rate=0.5 batch_axis=1");
    add_case(FORWARD | FLOAT32, "x = [64] bf16 wild; cast(x) to=%d; where([64] bool, _, 0)", SNUG_F32);
}

static void add_sums(void)
{
    FOR_EACH (rest, "([3,700,24]) axes=1", "([130,520]) axes=0", "([2,40000]) axes=1", "([3000,40] inset) axes=0")
        add_case(TUNED | FORWARD, "sum%s", rest);
    add_case(FORWARD | EXACT, "x = [2,9000] ties in=0:50; argmax(x) axis=1; argmax(x) axis=1 last=1; max(x) axes=1");
    add_case(FIXED, "x = [2,9000] i64; sum(x) axes=1; min(x) axes=1; cumsum(x) axis=1 reverse=1");
    add_case(FORWARD, "x = [3,2100,2]; cumsum(x) axis=1");
    add_case(TUNED, "batch_norm([3,8,41,41] last, [8] f32, [8] f32 far); relu(_)");
    add_case(TUNED, "group_norm([3,264,13,11] last, [264] f32, [264] f32) groups=3");
    add_case(TUNED, "layer_norm([70,768], [768] f32, [768] f32)");
    add_case(EXACT | TUNED, "max_pool([1,9,19,20] last) kernel=17,16");
}

static void add_heads(void)
{
    FOR_EACH (rest, "([1,1,130,64], [1,1,130,64], [1,1,130,64], -, key) causal=1 dropout=0.2",
              "([1,1,65,128], [1,1,70,128], [1,1,70,128], [1,1,1,70] f32 holes frozen, key) causal=1 dropout=0.2",
              "([2,1,3,8], [2,1,67,8], [2,1,67,8], -, [5]{1,2,900000000,2,1000000000} i64) dropout=0.5")
        add_case(WHOLE, "attention%s scale=0.1", rest);
    add_case(TUNED, "attention([1,1,5,129], [1,1,6,129], [1,1,6,4]) scale=0.1 causal=1");
}

/* Depths at which cuBLASLt's first algorithm loses the last terms of a sum. */
static void add_long_products(void)
{
    FOR_EACH (rest, "([11528,64] bf16 ties, [11528,32] bf16 ties) transpose_a=1",
              "([16,23048] bf16 ties, [128,23048] bf16 ties) transpose_b=1")
        add_case(FIXED, "matmul%s", rest);
    add_case(FIXED, "conv_grad_weight([8,32,11,131] bf16 last ties, [8,64,11,131] bf16 last ties) shape=64,32,1,1");
}

void add_grid_cases(void)
{
    add_long_products();
    add_movements();
    add_maps();
    add_sums();
    add_heads();
}
