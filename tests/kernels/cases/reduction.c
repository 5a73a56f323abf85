#include "kernels/table.h"

static void add_plain_reductions(void)
{
    FOR_EACH (rest, "([67]) axes=0", "([5,67]) axes=1 keep=1", "([67,37]) axes=0", "([3,5,19]) axes=0,2 keep=1",
              "([3,5,19]) axes=1", "([2,19,5,7] last) axes=2,3", "([2,19,5,7] last) axes=0,2,3",
              "([9,33] stepped) axes=0,1", "([9,33] spread) axes=0", "([70001]) axes=0", "([523,131]) axes=0",
              "([9001,5]) axes=1", "([9001,5]) axes=0", "([3,4]) axes=") {
        add_case(TUNED, "sum%s", rest);
        add_case(EXACT, "max%s", rest);
    }
    add_case(EXACT, "x = [5,19] ties in=0:3; min(x) axes=1; min(x) axes=0 keep=1; max(x) axes=0,1");
    add_case(FORWARD | EXACT, "x = [41,19] wild; max(x) axes=1; min(x) axes=1; max(x) axes=0; min(x) axes=0");
    add_case(FORWARD, "x = [5,3]{1,nan,2,inf,1,2,inf,-inf,0,-inf,3,4,1,2,3}; sum(x) axes=1; sum(x) axes=0");
    add_case(FORWARD | EXACT, "x = [3,0]; sum(x) axes=1; prod(x) axes=1; max(x) axes=1; min(x) axes=1; sum(x) axes=0");
    add_case(FORWARD | FLOAT32, "sum([300001] in=1:2) axes=0");
    add_case(0, "prod([3,5,4] last in=0.5:1.5) axes=0,2");
    add_case(FLOAT32, "prod([3,3]{1,2,3,4,0,5,0,6,0}) axes=1");
    FOR_EACH (dtype, "i64", "i32", "u8")
        add_case(FIXED | TUNED,
                 "x = [5,19] %s; sum(x) axes=1; prod(x) axes=0; max(x) axes=1; min(x) axes=0; argmax(x) axis=1; "
                 "cumsum(x) axis=1",
                 dtype);
    add_case(FIXED | TUNED, "x = [19,3] bool; max(x) axes=1; min(x) axes=1; argmax(x) axis=0 last=1");
    add_case(FIXED | TUNED, "x = [3,19,5] i64 last; sum(x) axes=0,2; max(x) axes=1 keep=1; min(x) axes=0,1,2; "
                            "sum(x) axes=; argmax(x) axis=2 keep=1; cumsum(x) axis=0 reverse=1");
    add_case(FIXED, "x = [3,0] i32; sum(x) axes=1; prod(x) axes=1; max(x) axes=1; min(x) axes=1");

    FOR_EACH (x, "[7,67]", "[41,37] ties in=0:4", "[41,19] wild", "[99,4] wild ties", "[3,19,5] last", "[131,523]")
        add_case(FORWARD | EXACT, "x = %s; argmax(x) axis=1; argmax(x) axis=1 last=1; argmax(x) axis=0 keep=1", x);
    FOR_EACH (x, "[7,67]", "[41,37] ties in=-2:3", "[41,39] wild", "[3,45,5] last", "[9,41] holes", "[3,1500] stepped",
              "[5,40] i64", "[5,40] i32 swapped", "[5,40] u8")
        add_case(FORWARD | EXACT | TUNED, "x = %s; top_k(x) axis=1 k=1; top_k(x) axis=1 k=7; top_k(x) axis=1 k=37", x);
    add_case(FORWARD | EXACT | TUNED, "top_k([6]{0,-0.0,nan,inf,-inf,nan}) axis=0 k=6; top_k([3,2]) axis=0 k=3");
    add_case(FIXED | TUNED, "top_k([4]{-9223372036854775808,9223372036854775807,0,-1} i64) axis=0 k=4");
    add_case(EXACT | TUNED, "x = [3,45]; top_k(x) axis=1 k=9; gather_elements(x, _) axis=1");
    add_case(FORWARD | EXACT, "top_k([0,5]) axis=1 k=2");
    add_case(0, "x = [3,19,5] swapped; cumsum(x) axis=1; cumsum(x) axis=2 reverse=1");
    FOR_EACH (x, "[]", "[67]", "[70001]", "[3,19,5] last", "[9,33] inset")
        add_case(RELATIVE, "norm(%s)", x);
    add_case(RELATIVE | FORWARD | FLOAT32 | WHOLE, "norm([999] in=-1e30:1e30)");
    add_case(RELATIVE | FORWARD | FLOAT32,
             "norm([99] in=-1e-30:1e-30); norm([0]); norm([3]{1,inf,2}); norm([3]{1,nan,2})");
}

static void add_softmax(void)
{
    FOR_EACH (op, "softmax", "log_softmax") {
        FOR_EACH (rest, "([5,1]) axis=1", "([5,67] in=-4:4) axis=1", "([3,19,5] in=-4:4) axis=1",
                  "([2,19,3,5] last) axis=1", "([9,33] stepped) axis=1", "([37,1031] in=-4:4) axis=1",
                  "([2100,10]) axis=1")
            add_case(WHOLE, "%s%s", op, rest);
        add_case(FORWARD, "%s([5,37] in=900:1000) axis=1; %s([9,37] holes) axis=1", op, op);
        add_case(FORWARD | FLOAT32, "%s([40,9] wild) axis=1", op);
        add_case(0, "%s([0,5]) axis=1; %s([5,0]) axis=1", op, op);
        add_case(FORWARD | WHOLE, "%s_grad([5,67], [5,67] swapped) axis=1", op);
    }
    FOR_EACH (rest, "([7,10] in=-4:4, [7] i64 in=0:10) axis=1", "([3,9,67], [3,9] i32 in=-1:67) axis=2 ignore_index=-1",
              "([19,5], [19] i64 in=0:5) axis=1 ignore_index=2 label_smoothing=0.1",
              "([2,5,3,7], [2,3,7] i64 in=0:5) axis=1",
              "([2,5,3,7] last, [2,3,7] i64 in=0:5) axis=1 label_smoothing=0.2",
              "([9,5003] in=-6:6, [9] i64 in=0:5003) axis=1", "([9,33] inset, [9] i64 stepped in=0:33) axis=1",
              "([3,1], [3]{0,-100,0} i64) axis=1")
        add_case(WHOLE, "cross_entropy%s", rest);
    FOR_EACH (rest, "([2,5,13,11] in=-4:4, [2,13,11] i64 in=0:5) axis=1 ignore_index=2",
              "([2,21,13,11] last, [2,13,11] i32 in=0:21) axis=1 label_smoothing=0.2",
              "([130,2] inset, [130] i64 in=0:2) axis=1", "([9001,32], [9001] i64 in=-1:32) axis=1 ignore_index=-1",
              "([70,1], [70] i64 in=0:1) axis=1")
        add_case(WHOLE, "cross_entropy%s", rest);
    add_case(FORWARD, "cross_entropy([99,7] in=900:1000, [99] i64 in=0:7) axis=1");
    add_case(FORWARD | FLOAT32, "cross_entropy([199,3] wild, [199] i64 in=0:3) axis=1 ignore_index=1");
    add_case(FORWARD | WHOLE, "cross_entropy_grad([99] f32, [99,6], [99] i64 in=-3:9, [99] f32 in=2:3) axis=1");
    add_case(BAD_INDEX, "cross_entropy([99,5], [99] i64 in=0:6) axis=1");
    add_case(FORWARD, "cross_entropy([5,37] in=900:1000, [5] i64 in=0:37) axis=1");
    add_case(NO_DIFFERENCES, "cross_entropy([2,3]{1,-inf,2,-inf,-inf,0}, [2]{0,2} i64) axis=1");
    add_case(FORWARD, "cross_entropy([2,3]{1,nan,2,nan,1,0}, [2]{0,-100} i64) axis=1");
    add_case(NO_DIFFERENCES, "cross_entropy_share([3,5], [3]{5,2,-100} i64, [3] f32 in=2:3 frozen, [3] f32 frozen) "
                             "axis=1 classes=9 label_smoothing=0.1");
    add_case(0, "cross_entropy([0,5], [0] i64) axis=1");
    add_case(FORWARD | WHOLE, "cross_entropy_grad([7] f32, [7,19], [7] i64 in=0:19, [7] f32 in=2:3) axis=1");
    add_case(FORWARD | WHOLE,
             "cross_entropy_grad([4] f32, [4,19], [4]{19,3,-1,4000} i64, [4] f32 in=2:3) axis=1 label_smoothing=0.1");
}

void add_reduction_cases(void)
{
    add_plain_reductions();
    add_softmax();
}
