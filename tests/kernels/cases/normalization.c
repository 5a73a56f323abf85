#include "kernels/table.h"

void add_normalization_cases(void)
{
    FOR_EACH (rest, "([5,67], [67] f32, [67] f32)", "([2,3,19])", "([19], -, [19] f32)", "([5,67], [67] f32) center=0",
              "([9,33] swapped, [33] f32 stepped, [33] f32) epsilon=0.1",
              "([9,33] inset, [33] f32 frozen, [33] f32 frozen)", "([131,259], [259] f32, [259] f32)",
              "([2100,8], [8] f32) center=0")
        add_case(WHOLE, "layer_norm%s", rest);
    FOR_EACH (rest, "([2,6,19], [6] f32, [6] f32) groups=2", "([3,20,5,3] last, [20] f32, [20] f32) groups=4",
              "([2,5,4,3]) groups=5", "([3,18], [18] f32) groups=1", "([2,4,3,3,5] stepped, -, [4] f32) groups=2",
              "([3,32,19,17] last, [32] f32, [32] f32) groups=8", "([3,32,19,17], [32] f32, [32] f32) groups=8")
        add_case(WHOLE, "group_norm%s", rest);
    FOR_EACH (x, "[19,35]", "[3,35,7]", "[2,35,3,5] last", "[2,35,3,5]", "[2,35,2,3,2] last", "[3,35,5] stepped",
              "[4,35,17,15] last", "[4,35,17,15]") {
        add_case(TUNED, "batch_norm(%s, [35] f32, [35] f32)", x);
        add_case(TUNED, "batch_norm_fixed(%s, [35] f32, [35] f32, [35] f32 frozen, [35] f32 frozen in=0.5:2)", x);
    }
    add_case(0, "batch_norm_fixed([2,3,5], [3] f32, [3] f32, [3] f32, [3] f32 in=0.5:2) epsilon=0.1");

    /* A variance taken as the mean square less the squared mean would lose all its digits here. */
    add_case(FORWARD | FLOAT32 | ILL_CONDITIONED, "layer_norm([5,259] in=999:1001)");
    FOR_EACH (layout, "", " last") {
        add_case(FORWARD | FLOAT32 | ILL_CONDITIONED, "group_norm([2,8,9,9] in=999:1001%s) groups=2", layout);
        add_case(FORWARD | FLOAT32 | ILL_CONDITIONED, "batch_norm([9,8,9,9] in=999:1001%s, [8] f32, [8] f32)", layout);
    }
    add_case(FORWARD, "layer_norm([3,1]); layer_norm([2,3]{1,nan,2,3,4,6}); batch_norm([1,3], [3] f32, [3] f32)");
    add_case(0, "layer_norm([0,5], [5] f32, [5] f32); group_norm([0,4,3], [4] f32, [4] f32) groups=2");

    add_case(FORWARD | WHOLE, "layer_norm_grad([5,19], [5,19], [19] f32, [5] f32, [5] f32 in=1:2)");
    add_case(FORWARD | WHOLE, "group_norm_grad([2,6,7], [2,6,7] last, -, [2,3] f32, [2,3] f32 in=1:2) groups=3");
    add_case(FORWARD | WHOLE, "batch_norm_grad([3,19,5], [3,19,5] last, [19] f32, [19] f32, [19] f32 in=1:2)");
}
