/* Sizes that cross the edges of cache blocks and of the threads' tasks. The oracle is slow on them. */
#include "kernels/table.h"

static void add_largest(void)
{
    FOR_EACH (text, "matmul([1543,70], [70,131], [131] f32)", "matmul([300,1100], [270,1100]) transpose_b=1",
              "matmul([7,20011], [20011,9])", "matmul([521,515], [517,515], [517] f32) transpose_b=1",
              "matmul([3,67], [67,4099])", "matmul([37,130,33], [37,33,70])",
              "conv([3,24,56,57] last, [40,24,3,3]) pads=1,0,2,1",
              "conv([2,3,97,99], [64,3,7,7]) strides=2,2 pads=3,3,3,3",
              "conv([2,300,15,15] last, [130,300,1,1]) strides=2,2",
              "conv([2,70,29,29] last, [70,70,3,3]) strides=2,2 pads=1,1,1,1",
              "conv([2,96,57,55] last, [96,1,7,7], [96] f32) groups=96 pads=3,3,3,3",
              "conv([2,128,15,15] last, [128,4,3,3]) groups=32 pads=1,1,1,1", "conv([2,5,9001], [33,5,10]) strides=5",
              "conv([1,17,11,19,21] last, [18,17,3,3,3]) pads=1,1,1,1,1,1",
              "attention([1,1,1100,16], [1,1,1100,16], [1,1,1100,16]) scale=0.25 causal=1",
              "attention([2,2,150,130], [2,2,300,130], [2,2,300,70], -, key) scale=0.1 dropout=0.1",
              "max_pool([2,64,113,113] last) kernel=3,3 strides=2,2 pads=1,1,1,1",
              "avg_pool([2,64,113,113]) kernel=3,3 strides=2,2 pads=1,1,1,1",
              "cross_entropy([11,50257] in=-9:9, [11] i64 in=0:50257) axis=1")
        add_case(TUNED, "%s", text);
    add_case(TUNED | WINOGRAD, "conv([3,136,14,13] last, [140,136,3,3], [140] f32) pads=1,1,1,1");
    add_case(TUNED | WINOGRAD | FLOAT32, "conv([1,530,4,5] last, [530,530,3,3]) pads=1,1,1,1");
}

void add_large_cases(bool all)
{
    FOR_EACH (text, "matmul([1543,5], [5,19], [19] f32)", "conv([2,8,35,37] last, [8,8,3,3]) pads=1,0,2,1",
              "attention([1,1,1030,4], [1,1,9,4], [1,1,9,4]) scale=0.5",
              "batch_norm([3,1031,3] last, [1031] f32, [1031] f32)", "layer_norm([3,17001], [17001] f32, [17001] f32)",
              "max_pool([2,1031,4,4] last) kernel=3,3 strides=2,2 pads=1,1,1,1")
        add_case(TUNED | (all ? 0 : FLOAT32), "%s", text);
    add_case(TUNED | WINOGRAD | FLOAT32, "conv([1,130,5,6] last, [66,130,3,3], [66] f32) pads=1,1,1,1");
    /* A tall weight goes in pieces, whose products take it as their left operand. */
    add_case(TUNED | FORWARD | FLOAT32, "matmul([3,512], [8300,512], [8300] f32) transpose_b=1");
    if (all)
        add_largest();
}
