#include "kernels/table.h"

void add_pooling_cases(void)
{
    FOR_EACH (rest, "([2,3,19]) kernel=3 strides=2 pads=1,1", "([2,20,8,8] last) kernel=2,2 strides=2,2",
              "([2,3,9,7]) kernel=2,2 strides=2,2", "([2,19,9,8] last) kernel=3,3 strides=2,2 pads=1,1,1,1",
              "([2,5,8,9] last) kernel=3,2 strides=2,3 pads=1,0,0,1 ceil_mode=1",
              "([1,9,9,9] last) kernel=3,2 dilations=2,3 pads=1,1,1,1", "([2,35,7,7] last) kernel=7,7",
              "([2,3,9,9] stepped) kernel=2,2 strides=3,3", "([5,33,19,17] last) kernel=3,3 pads=1,1,1,1",
              "([2,9,5,6,7] last) kernel=2,3,2 strides=2,1,2 pads=1,1,0,0,1,1 ceil_mode=1") {
        add_case(EXACT | WHOLE, "max_pool%s", rest);
        add_case(WHOLE, "avg_pool%s", rest);
        if (strstr(rest, "pads"))
            add_case(WHOLE, "avg_pool%s count_pad=1", rest);
    }
    FOR_EACH (layout, "", " last") {
        add_case(EXACT | NO_DIFFERENCES, "max_pool([2,19,7,7] ties in=0:3%s) kernel=3,3 strides=2,2 pads=1,1,1,1",
                 layout);
        add_case(EXACT | FORWARD, "max_pool([2,19,6,6] wild%s) kernel=2,2", layout);
        add_case(EXACT | FORWARD, "max_pool_grad([2,19,3,3], [2,19,6,6] wild%s) kernel=2,2 strides=2,2", layout);
        add_case(EXACT | FORWARD, "max_pool_grad([2,19,3,3], [2,19,6,6] holes%s) kernel=1,2 strides=2,2", layout);
    }
    add_case(FORWARD, "x = [1,2,3]; max_pool(x) kernel=2 pads=3,3; avg_pool(x) kernel=2 pads=3,3 count_pad=1");
    add_case(EXACT, "x = [0,3,4,4]; max_pool(x) kernel=2,2; avg_pool(x) kernel=2,2");
    add_case(WHOLE, "avg_pool_grad([2,9,4,4] last) kernel=3,3 strides=2,2 pads=1,1,1,1 shape=2,9,8,7");
}
