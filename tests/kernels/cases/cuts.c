/* Shapes that are just large enough for each way in which the `cpu` kernels cut a product or a convolution. */
#include "kernels/table.h"

static void add_products(void)
{
    FOR_EACH (rest,
              /* several blocks of the depth and of the columns, for each way that the operands lie */
              "([55,1603], [1603,275], [275] f32)", "([803,50], [70,803]) transpose_a=1 transpose_b=1",
              /* a wide and shallow block, which spares packing the left operand again */
              "([350,101], [350,700]) transpose_a=1",
              /* several tasks along the rows */
              "([3101,5], [5,3])",
              /* enough strips for one thread to help another, in several blocks of the depth */
              "([390,1603] frozen, [1603,67] frozen, [67] f32)",
              /* the threads share the depth */
              "([5,2500], [2500,21], [21] f32)", "([2,2500,3], [2,2500,9]) transpose_a=1",
              /* the transpose is computed instead */
              "([3,810], [75,810], [75] f32) transpose_b=1", "([2,1,300], [2,41,300] inset) transpose_b=1")
        add_case(WHOLE, "matmul%s", rest);
}

static void add_patches(void)
{
    FOR_EACH (rest,
              /* blocks that end within a tap */
              "([2,45,7,6] last, [7,45,5,4], [7] f32) pads=2,1,1,2", "([1,5,6,5] last, [401,5,2,2])",
              /* bands of one image, and runs of images */
              "([1,3,61,9] last, [5,3,3,2]) strides=2,1 pads=1,0,2,1", "([2,3,500], [4,3,5]) strides=7 dilations=2",
              "([1,2,40,3,4], [3,2,2,2,2]) pads=3,0,1,0,1,0", "([40,2,9,9], [3,2,2,2], [3] f32)",
              /* narrow groups that are merged, all or some, and wide ones that are not */
              "([2,36,6,5] last, [24,3,3,2], [24] f32) groups=12", "([2,14,5,5] last, [14,2,1,1]) groups=7",
              "([2,34,5,5] last, [38,17,1,1], [38] f32) groups=2")
        add_case(WHOLE, "conv%s", rest);
}

static void add_direct(void)
{
    FOR_EACH (rest,
              /* several panels and blocks of channels, with an odd batch and odd channels for pairs of bfloat16 */
              "([3,277,3,3] last, [83,277,1,1], [83] f32)", "([2,34,5,5] last, [290,34,2,1])",
              /* boxes of images, of lines, and of part of a line */
              "([33,16,4,3] last, [16,16,2,2], [16] f32)", "([1,17,45,14] last, [16,17,2,3]) pads=1,1,0,2",
              "([1,16,2,530] last, [18,16,2,2], [18] f32) pads=0,3,0,0",
              /* phases of the input's gradient: uneven, with no taps, and with a last panel that is narrower */
              "([2,83,9,8] last, [18,83,3,3]) strides=2,2 pads=1,1,1,1", "([2,32,8,11] last, [32,32,1,2]) strides=2,3",
              "([2,16,13,12] last, [17,16,3,2]) strides=2,4 dilations=2,3 pads=3,0,1,2",
              "([3,32,5,4] last, [32,32,1,1]) strides=2,1 pads=2,1,1,0",
              "([2,64,6,5] last, [64,32,2,2], [64] f32) groups=2")
        add_case(WHOLE, "conv%s", rest);
}

static void add_winograd(void)
{
    FOR_EACH (rest, "([3,19,13,14] last, [35,19,3,3], [35] f32) pads=1,1,1,1",
              "([4,24,11,10] last, [17,24,3,3]) pads=0,2,1,0", "([9,16,16,16] last, [16,16,3,3]) pads=2,0,2,1")
        add_case(WHOLE, "conv%s", rest);
    /* Shared tiles with several runs of weights, and several blocks of their gradient. */
    add_case(WHOLE | WINOGRAD, "conv([3,13,21,18] last, [16,13,3,3], [16] f32) pads=2,1,0,2");
    add_case(WHOLE | WINOGRAD, "conv([3,29,18,23] last, [22,29,3,3]) pads=1,0,1,0");
    add_case(WHOLE | WINOGRAD, "conv([5,70,15,16] last, [83,70,3,3]) pads=1,1,1,1");
    add_case(WHOLE | WINOGRAD, "conv([2,133,8,8] last, [141,133,3,3], [141] f32) pads=1,1,1,1");
}

static void add_depthwise(void)
{
    FOR_EACH (rest, "([2,70,33,31] last, [70,1,3,3], [70] f32) groups=70 pads=1,1,1,1",
              "([1,21,70,45] last, [21,1,2,5]) groups=21 strides=2,3 dilations=2,1 pads=3,0,0,2",
              "([2,17,2500] last, [17,1,4], [17] f32) groups=17 pads=3,0",
              "([2,18,5,7,6] last, [18,1,2,3,2]) groups=18 strides=2,1,2 pads=0,1,1,1,0,1")
        add_case(WHOLE, "conv%s", rest);
}

/* In the backward pass, a sum of gradients or the gradient of a ReLU follows a product. */
static void add_epilogues(void)
{
    FOR_EACH (product, "matmul(r, [35,35])", "matmul(r, [2,35,35]) transpose_b=1", "matmul(r, [35,900])") {
        add_case(TUNED, "r = [2,9,35]; %s; tanh(r)", product);
        add_case(TUNED, "r = relu([2,9,35]); %s", product);
        add_case(TUNED, "r = relu([2,9,35] swapped); %s; neg(r)", product);
    }
    add_case(TUNED, "x = [9,35]; matmul(x, [35,35]); add(_, x)");
    add_case(TUNED, "x = [3,5]; matmul(x, [5,2500] frozen in=-0.1:0.1); neg(x)");
    add_case(TUNED, "w = [19,19] in=-0.3:0.3; matmul([5,19], w); matmul(_, w); matmul(_, w); matmul(_, w)");
    FOR_EACH (conv, "conv(r, [7,19,1,1])", "conv(r, [7,19,1,1]) strides=2,2", "conv(r, [7,19,3,2]) pads=1,0,1,1") {
        add_case(TUNED, "r = [2,19,37,5] last; %s; neg(r)", conv);
        add_case(TUNED, "r = relu([2,19,37,5] last); %s; neg(r)", conv);
    }
    add_case(TUNED, "r = relu([2,64,4,4] last); conv(r, [16,64,1,1]); neg(r)");
    add_case(TUNED, "r = relu([2,19,6,5]); conv(r, [7,19,2,2])");
    add_case(TUNED | NO_DIFFERENCES, "r = relu([2,3]{1,nan,-1,2,-2,3}); matmul(r, [3,5] frozen)");
}

/* A product may round a float32 weight itself. These sums are exact, but only of weights that were rounded. */
static void add_weight_casts(void)
{
    FOR_EACH (weight, "[75,403]", "[75,403] stepped")
        FOR_EACH (product, "[55,403] bf16 ties, w) transpose_b=1",
                  "[55,403] bf16 ties, w, [75] f32 ties) transpose_b=1", "[2,403] bf16 ties, w) transpose_b=1",
                  "[3,7,75] bf16 ties, w, [403] f32 ties)", "[75,101] bf16 ties, w) transpose_a=1",
                  "[2,75] bf16 ties, w)")
            add_case(TUNED | FIXED, "w = cast(%s f32 in=1:2) to=%d; matmul(%s", weight, SNUG_BF16, product);
    /* In the backward pass, with an epilogue. */
    add_case(TUNED | FLOAT32 | EXACT | NO_DIFFERENCES,
             "r = relu([9,35] bf16 ties); w = cast([35,1] f32 in=1:2 frozen) to=%d; matmul(r, w)", SNUG_BF16);
}

void add_cut_cases(void)
{
    add_products();
    add_weight_casts();
    add_patches();
    add_direct();
    add_winograd();
    add_depthwise();
    add_epilogues();
    add_case(WHOLE, "attention([1,1,1100,3], [1,1,300,3], [1,1,300,5], -, key) scale=1 causal=1 dropout=0.2");
    add_case(WHOLE, "attention([1,3,150,17], [1,3,131,17], [1,3,131,5], [1,1,150,131] f32 swapped frozen, key) "
                    "scale=0.3 dropout=0.2");
    add_case(WHOLE, "attention([1,1,9,80], [1,1,11,80], [1,1,11,70]) scale=0.1");
}
