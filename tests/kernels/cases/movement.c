#include "kernels/table.h"

static void add_views(void)
{
    add_case(EXACT, "reshape([3,4,5]) shape=2,30");
    add_case(EXACT, "reshape([3,4,5] swapped) shape=3,20");
    add_case(EXACT, "transpose([3,4,5] inset) axes=2,0,1");
    add_case(EXACT, "slice([5,9]) starts=1,2 steps=2,3 shape=2,3");
    add_case(EXACT, "expand([3,1]) shape=2,3,5");
    add_case(EXACT, "split([3,9,2]) axis=1 sizes=2,0,7");
    add_case(EXACT, "s = split([3,9]) axis=1 sizes=2,3,4; neg(s.1)");
    add_case(EXACT | NO_DIFFERENCES, "x = [7]; detach(x); mul(x, _)");
    add_case(EXACT, "x = [7]; batch_dependent(x); mul(x, _)");
}

static void add_copies(void)
{
    FOR_EACH (x, "[]", "[67]", "[2,19,5,7] last", "[37,41] swapped", "[5,33] inset", "[5,33] stepped", "[4,9] spread",
              "[3,70,23,17] last", "[2,1,2,1,2,3,2,3] last")
        add_case(EXACT | TUNED, "copy(%s)", x);
    add_case(EXACT, "copy([3,0,2] last)");
    FOR_EACH (dtype, "i64", "i32", "u8", "bool")
        add_case(FIXED, "copy([3,17,9] %s last)", dtype);
    FOR_EACH (x, "[131] wild", "[2,9,5,7] last in=-70000:70000", "[70001] in=-1e-4:1e-4")
        for (snug_dtype to = SNUG_BF16; to <= SNUG_F16; to++)
            add_case(FIXED | TUNED, "cast(%s) to=%d", x, to);
    FOR_EACH (from, "bf16 wild", "f16 wild", "i64", "i32", "u8", "bool")
        add_case(FIXED | TUNED, "x = [5,27] %s; cast(x) to=%d; cast(x) to=%d; cast(x) to=%d; cast(x) to=%d", from,
                 SNUG_F32, SNUG_BF16, SNUG_I64, SNUG_BOOL);
    add_case(FIXED | TUNED, "x = [99] wild in=-300:300; cast(x) to=%d; cast(x) to=%d; cast(x) to=%d", SNUG_I32, SNUG_U8,
             SNUG_BOOL);
    add_case(EXACT, "cast([5,7]) to=%d", SNUG_F32);

    add_case(EXACT | TUNED, "concat([2,3,5], [2,1,5] inset, [2,18,5] last) axis=1");
    add_case(EXACT | TUNED, "concat([2,24,23,23] last, [2,41,23,23] last) axis=1");
    add_case(EXACT | TUNED, "x = [3,5]; concat(x, [4,5] spread, x) axis=0");
    add_case(EXACT, "concat([3,0], [3,4], [3,0]) axis=1");
    add_case(FIXED, "concat([2,3] i64, [2,5] i64 swapped) axis=1");
    add_case(EXACT | TUNED, "unslice([2,3] swapped) starts=1,2 steps=2,3 shape=5,9");
    add_case(EXACT | TUNED, "unslice([2,33,20,21] last) starts=0,0,1,2 steps=1,1,1,1 shape=2,33,23,25");
    add_case(EXACT, "unslice([2,0]) starts=1,0 steps=1,1 shape=3,4");
}

static void add_gathers(void)
{
    add_case(EXACT | TUNED, "gather([11,37], [3,5] i64 in=-11:11) axis=0");
    add_case(EXACT | TUNED, "gather([301,130], [4,129] i32 in=0:301) axis=0 wrap=0");
    add_case(EXACT | TUNED | NO_DIFFERENCES, "gather([4,19], [23] i64 in=-4:4) axis=0 frozen_index=2");
    add_case(EXACT, "gather([3,7,5] last, [2,3] i64 swapped in=-7:7) axis=1");
    add_case(EXACT, "gather([3,7] inset, [9] i32 stepped in=0:7) axis=1");
    add_case(EXACT, "gather([3,7,2], [] i64 in=0:7) axis=1");
    add_case(EXACT, "gather([3,7], [0] i64) axis=0");
    add_case(FIXED, "gather([9] i64, [4] i64 in=-9:9)");
    add_case(TUNED, "index_add([700,67], [700] i64 in=-5:5) axis=0 size=6");
    add_case(0, "index_add([2,3,4,5] last, [3,4] i32 in=0:6) axis=1 size=7 frozen_index=1");
    add_case(EXACT, "index_add([0,3], [0] i64) axis=0 size=2");
    add_case(FIXED, "index_add([9] i64, [9] i64 in=0:3) size=3");

    add_case(EXACT, "gather_elements([4,7,5], [3,9,5] i64 in=-7:7) axis=1");
    add_case(EXACT, "gather_elements([130,90] swapped, [130,301] i32 spread in=0:90) axis=1");
    add_case(EXACT, "scatter_elements([3,4], [2,2]{3,0,-3,2} i64, [2,2] swapped) axis=1");
    add_case(FORWARD | EXACT, "scatter_elements([3,4], [9,4] i64 in=0:3, [9,4]) axis=0");
    FOR_EACH (reduction, "add", "mul", "max", "min") {
        add_case(0, "scatter_elements([5,6] swapped, [9,4] i64 in=-5:5, [9,4] inset) axis=0 reduction=%s", reduction);
        add_case(FIXED, "scatter_elements([5] i32, [9] i32 in=0:5, [9] i32) reduction=%s", reduction);
    }
    add_case(FLOAT32, "scatter_elements([9] ties in=-1:3, [14] i64 in=0:9, [14] ties in=-1:3) reduction=mul");
    add_case(0, "expand([70,1] i64 in=0:9) shape=70,37; scatter_elements([9,37], _, [70,37]) axis=0 reduction=add");
    FOR_EACH (reduction, "none", "mul", "max", "min")
        add_case(FORWARD,
                 "i = expand([2,1,9] i64 in=-7:7) shape=2,150,9; x = [2,150,7] last wild; "
                 "gather_elements(x, i) axis=2; scatter_elements(x, i, [2,150,9] last) axis=2 reduction=%s",
                 reduction);
    FOR_EACH (x, "[9,4001]", "[9,4001,3]", "[3,4001,7]")
        add_case(TUNED, "gather(%s, [2,4500] i64 in=-4001:4001) axis=1", x);
    add_case(0, "scatter_elements([90,40], [900,40] i64 in=0:90, [900,40]) axis=0 reduction=add");
    add_case(FLOAT32,
             "x = [4,4]; y = neg(x); transpose(y) axes=1,0; scatter_elements(y, [4,4] i64 in=0:4, _) reduction=add");
}

static void add_sampling(void)
{
    FOR_EACH (mode, "linear", "nearest", "cubic")
        FOR_EACH (padding, "zeros", "border", "reflection", "reflection align_corners=1")
            add_case(FLOAT32 | TUNED, "grid_sample([2,3,4,5], [2,3,7,2] in=-2.5:2.5) mode=%s padding=%s", mode,
                     padding);
    FOR_EACH (rest, "([2,19,9,7] last, [2,23,25,2] swapped) align_corners=1",
              "([1,2,6], [1,9,1] in=-1.3:1.3) mode=cubic", "([2,2,3,4,3], [2,2,3,2,3] in=-1.3:1.3)",
              "([1,2,3,2,3], [1,2,1,2,3]) mode=cubic padding=border",
              "([1,2,1,1], [1,2,3,2] in=-3:3) padding=reflection align_corners=1")
        add_case(FLOAT32 | TUNED, "grid_sample%s", rest);
    FOR_EACH (padding, "zeros", "border")
        add_case(FLOAT32 | FORWARD, "grid_sample([2,3,4,5], [2,9,7,2] wild) padding=%s", padding);
    add_case(0, "grid_sample([2,3,4,5], [2,0,7,2])");
    add_case(FORWARD, "dy = [2,3,2,7]; g = [2,2,7,2]; grid_sample_grad_input(dy, g) shape=2,3,4,5; "
                      "grid_sample_grad_grid(dy, [2,3,4,5], g)");
}

static void add_bad_indexes(void)
{
    FOR_EACH (index, "5", "-6", "9223372036854775807", "-9223372036854775808", "4294967296") {
        add_case(BAD_INDEX, "gather([5,3], [2]{0,%s} i64)", index);
        add_case(BAD_INDEX, "index_add([2,3], [2]{0,%s} i64) size=5", index);
        add_case(BAD_INDEX, "gather_elements([5], [2]{0,%s} i64)", index);
        add_case(BAD_INDEX, "scatter_elements([5], [2]{0,%s} i64, [2]) reduction=add", index);
        add_case(BAD_INDEX, "cross_entropy([2,5], [2]{0,%s} i64) axis=1", index);
    }
    add_case(BAD_INDEX, "gather([5,3], [1]{-1} i32) wrap=0");
    add_case(BAD_INDEX, "gather([0,3], [1]{0} i64)");
    add_case(BAD_INDEX, "cross_entropy([2,5], [2]{0,-1} i64) axis=1");
}

void add_movement_cases(void)
{
    add_views();
    add_copies();
    add_gathers();
    add_sampling();
    add_bad_indexes();
}
