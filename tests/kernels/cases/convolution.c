#include "kernels/table.h"

void add_convolution_cases(void)
{
    FOR_EACH (rest,
              /* 1-D */
              "([2,3,19], [5,3,4], [5] f32)", "([2,6,23] last, [4,3,3]) groups=2 strides=2 dilations=3 pads=4,1",
              "([1,17,40], [17,1,7], [17] f32) groups=17 pads=6,0", "([1,3,10] last, [3,3,1], [3] f32) strides=2",
              /* 2-D */
              "([1,1,1,1], [1,1,1,1])", "([3,1,12,12], [20,1,3,3], [20] f32)",
              "([3,1,12,12] frozen, [20,1,3,3], [20] f32)", "([2,20,7,7] last, [50,20,5,5], [50] f32)",
              "([2,3,17,15] frozen, [16,3,7,7]) strides=2,2 pads=3,3,3,3",
              "([2,16,9,9] last, [32,16,3,3]) pads=1,1,1,1",
              "([2,17,9,8], [19,17,3,3] frozen, [19] f32) strides=2,2 pads=1,1,1,1",
              "([3,33,5,7] last, [35,33,1,1], [35] f32)", "([2,16,8,7] last, [24,16,1,1]) strides=2,2",
              "([2,4,5,5], [3,4,1,1], [3] f32) pads=2,1,0,2",
              "([2,3,11,9], [4,3,2,3], [4] f32) strides=3,1 dilations=2,2 pads=0,3,2,1",
              "([2,3,12,12], [9,3,4,4], [9] f32) strides=4,4", "([2,5,3,3], [7,5,3,3], [7] f32)",
              "([1,2,2,3], [3,2,5,5]) pads=2,2,2,2", "([2,12,7,6] last, [9,4,3,3], [9] f32) groups=3 pads=1,1,1,1",
              "([2,32,6,6] last, [32,8,3,3]) groups=4 strides=2,2 pads=1,1,1,1",
              "([2,19,9,9] last, [19,1,3,3], [19] f32) groups=19 pads=1,1,1,1",
              "([2,32,9,9], [32,1,5,5]) groups=32 strides=2,2 pads=1,1,2,2",
              "([2,16,9,9] last, [16,1,3,3]) groups=16 dilations=2,2 pads=2,2,2,2", "([2,4,7,7], [12,1,3,3]) groups=4",
              "([2,3,7,7] stepped, [4,3,3,3] last, [4] f32 stepped)", "([3,3,7,7] spread, [4,3,3,3] inset)",
              "([7,8,21,19] last, [9,8,3,3], [9] f32) pads=1,1,1,1",
              /* 3-D */
              "([2,3,5,6,7], [4,3,2,3,2], [4] f32)",
              "([1,8,6,5,7] last, [6,4,3,2,3]) groups=2 strides=2,1,2 dilations=1,2,1 pads=1,0,2,0,1,1",
              "([2,9,4,5,4] last, [9,1,3,3,3]) groups=9 pads=1,1,1,1,1,1")
        add_case(WHOLE, "conv%s", rest);
    add_case(EXACT, "conv([0,3,5,5], [4,3,3,3], [4] f32)");
    add_case(FORWARD, "conv([1,1,8]{1,nan,2,3,4,inf,5,6}, [2,1,2]{1,2,-1,1})");

    FOR_EACH (rest, "([2,5,7], [5,3,4]) strides=2 pads=1,1 shape=2,3,14",
              "([2,18,4,5] last, [18,9,3,3]) strides=2,2 pads=1,1,1,1 shape=2,9,8,10",
              "([2,6,3,3], [6,2,2,2]) groups=2 strides=3,3 dilations=1,2 shape=2,4,10,9",
              "([1,3,2,3,2], [3,2,2,2,2]) strides=2,2,2 shape=1,2,4,6,4")
        add_case(WHOLE, "conv_grad_input%s", rest);
    add_case(WHOLE, "conv_grad_weight([2,3,7,6], [2,5,3,2] last) strides=2,2 shape=5,3,3,3 bias=1");
    add_case(WHOLE, "conv_grad_weight([2,4,9], [2,6,9]) groups=2 pads=1,1 shape=6,2,3");
}
