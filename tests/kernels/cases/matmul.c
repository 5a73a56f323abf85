#include "kernels/table.h"

/* The value `b`: blocks with any levels, and scales whose high byte is in that range. */
static const char *blocks(int rows, int count, int bits, const char *range)
{
    return json_text("b = concat([%d,%d,1] u8 in=0:256, [%d,%d,1] u8 in=%s, [%d,%d,%d] u8 in=0:256) axis=2", rows,
                     count, rows, count, range, rows, count, 4 * bits);
}

static void add_quantized_cases(int bits)
{
    static const struct {
        int rows, blocks;
        const char *x, *attributes;
    } products[] = {{35, 3, "[1,96]", "transpose_b=1"},
                    {531, 9, "[1,1,288]", "transpose_b=1"},
                    {35, 3, "[1,35]", ""},
                    {1, 2, "[5,64]", "transpose_b=1"},
                    {53, 5, "[2,3,160]", "transpose_b=1"},
                    {53, 5, "[5,53]", ""},
                    {83, 27, "[101,864]", "transpose_b=1"},
                    {830, 5, "[101,830]", ""},
                    {19, 2, "[64,7]", "transpose_a=1 transpose_b=1"}};
    FOR_EACH (range, "0:124", "128:252", "0:5")
        add_case(FORWARD | EXACT | TUNED, "%s; dequantize(b) format=q%d_0 transpose=%d", blocks(7, 3, bits, range),
                 bits, range[0] == '1');
    for (size_t i = 0; i < sizeof products / sizeof *products; i++)
        add_case(TUNED, "%s; w = dequantize(b) format=q%d_0; matmul(%s, w) %s",
                 blocks(products[i].rows, products[i].blocks, bits, "24:34"), bits, products[i].x,
                 products[i].attributes);
    add_case(TUNED, "%s; w = dequantize(b) format=q%d_0 transpose=1; matmul([9,64], w, [35] f32)",
             blocks(35, 2, bits, "24:34"), bits);
}

void add_matmul_cases(void)
{
    FOR_EACH (rest, "([531,70], [70,1], [1] f32)", "([70,531], [1,70] stepped) transpose_a=1 transpose_b=1",
              "([3,9,41] inset, [41,1])")
        add_case(WHOLE, "matmul%s", rest);
    add_case(TUNED, "transpose([3,37,40]) axes=1,0,2; matmul(_, [50,40], [50] f32) transpose_b=1");
    add_quantized_cases(4);
    add_quantized_cases(8);
    /* Low-rank adapters, whose gradients are thin the other way round. */
    static const char *const inputs[][2] = {{"[2,25,67]", "67"}, {"[53,800] inset", "800"}, {"[30,64] swapped", "64"}};
    for (int i = 0; i < 3; i++)
        FOR_EACH (rank, "3", "8", "13")
            add_case(TUNED | ROUNDS_TWICE,
                     "x = %s; w = [70,%s]; y = matmul(x, w) transpose_b=1; matmul(x, [%s,%s]) transpose_b=1; "
                     "matmul(_, [70,%s]) transpose_b=1; add(y, _)",
                     inputs[i][0], inputs[i][1], rank, inputs[i][1], rank);
    FOR_EACH (rest, "([1,1], [1,1])", "([5,7], [7,3])", "([1,67], [67,35])", "([35,67], [67,1])", "([9,1], [1,19])",
              "([7,5], [7,19]) transpose_a=1", "([5,7], [19,7], [19] f32) transpose_b=1",
              "([7,5], [19,7], [19] f32 stepped) transpose_a=1 transpose_b=1",
              "([67,131], [53,131], [53] f32) transpose_b=1", "([13,1100], [1100,25])", "([523,9], [9,70], [70] f32)",
              "([9,17] swapped, [17,11] swapped)", "([9,17] inset, [17,11] inset)", "([9,17] stepped, [17,11] stepped)",
              "([9,17] spread, [17,11] spread)", "([9,17] frozen, [17,11])", "([9,17], [17,11] frozen, [11] f32)",
              "([3,5,7], [7,9], [9] f32)", "([2,3,5,7], [9,7]) transpose_b=1", "([3,5,7] last, [7,9])",
              "([5,7], [3,7,9])", "([3,7,5], [7,9]) transpose_a=1", "([3,5,7], [3,7,9], [9] f32)",
              "([2,1,5,7], [3,7,9])", "([4,5,7] spread, [4,7,9])", "([2,3,5,7] last, [2,3,9,7] last) transpose_b=1",
              "([2,5,33,17], [2,5,17,35])", "([2,1,2,1,2,1,3,4], [1,2,1,2,1,2,4,3])")
        add_case(WHOLE, "matmul%s", rest);
    FOR_EACH (rest, "([1,67], [35,67], [35] f32) transpose_b=1", "([1,1,259], [531,259]) transpose_b=1",
              "([1,259] stepped, [259,531] inset, [531] f32)", "([3,1], [3,2]) transpose_a=1")
        add_case(WHOLE, "matmul%s", rest);
    add_case(TUNED, "x = [9,9]; matmul(x, x) transpose_b=1");
    add_case(TUNED, "x = [2,9,3,8]; q = transpose(x) axes=0,2,1,3; matmul(q, q) transpose_b=1");
    FOR_EACH (rest, "([3,0], [0,4], [4] f32)", "([0,3], [3,4], [4] f32)", "([2,3], [3,0])", "([0,2,3], [3,4])")
        add_case(EXACT, "matmul%s", rest);
    add_case(FORWARD, "matmul([3,2]{1,nan,inf,1,2,3}, [2,3]{1,0,-1,2,2,2})");
    add_case(FIXED, "matmul([3,5] i64, [5,4] i64)");
}
