#include "kernels/table.h"

#include <string.h>

#define LABELS "[2,3]{4,-100,0,6,-100,2} i64"

void add_head_cases(void)
{
    /* Without its flags, the gradient rule runs the operator again. */
    FOR_EACH (flags, "", "dx=1 argmax=1", "dx=1 dweight=1 dbias=1")
        FOR_EACH (options, "", "label_smoothing=0.2 scale=1.5", "soft_cap=2 scale=3",
                  "soft_cap=2 label_smoothing=0.1") {
            add_case(TUNED | ROUNDS_TWICE,
                     "linear_cross_entropy([2,3,5], [7,5], " LABELS ", [7] f32) transpose_b=1 %s %s", flags, options);
            add_case(TUNED | ROUNDS_TWICE,
                     "linear_cross_entropy([2,3,5], [5,7] frozen, " LABELS ", [7] f32 frozen) %s %s", flags, options);
        }
    FOR_EACH (rest, "([5], [5,7], [] i32 in=0:7)",
              "([4,5] swapped, [5,7] stepped, [4] i64 stepped in=0:7) ignore_index=3",
              "([4,5] inset, [7,5] swapped frozen, [4] i32 in=0:7) transpose_b=1 dx=1",
              "([4,5] frozen, [5,7] f32, [4] i64 in=0:7) dweight=1",
              "([2,5], [5,7], [2]{-100,-100} i64) dx=1 dweight=1", "([2,5], [5,7] frozen, [2]{-100,-100} i64) dx=1")
        add_case(TUNED | ROUNDS_TWICE, "linear_cross_entropy%s", rest);
    /* Class weights, and a low-rank update. */
    FOR_EACH (flags, "", "dx=1 dh=1 dup=1 argmax=1", "dx=1 dh=1 dup=1 soft_cap=2 scale=3")
        add_case(TUNED | ROUNDS_TWICE,
                 "linear_cross_entropy([2,3,5], [5,7] frozen, " LABELS
                 ", [7] f32 frozen, [7] f32 frozen in=0:3, [2,3,2], [7,2]) %s",
                 flags);
    add_case(TUNED | ROUNDS_TWICE, "linear_cross_entropy([19,6], [4200,6] frozen, [19] i64 in=0:4200, -, [4200] f32 "
                                   "frozen in=0:3, [19,3], [4200,3] frozen) transpose_b=1 dx=1 dh=1");
    add_case(TUNED | ROUNDS_TWICE, "linear_cross_entropy([600,6], [9,6], [600] i64 in=0:9, -, -, [600,2], [9,2]) "
                                   "transpose_b=1 dx=1 dweight=1 dh=1 dup=1 label_smoothing=0.1");
    /* Several tiles of classes, of rows, and of both. */
    FOR_EACH (rest, "([19,24], [4200,24] frozen, [19] i64 in=0:4200) transpose_b=1 dx=1",
              "([19,24], [24,4096] frozen, [19] i64 in=0:4096, [4096] f32 frozen) dx=1 soft_cap=3",
              "([600,6], [6,9] frozen, [600] i64 in=0:9) dx=1 ignore_index=0",
              "([600,6], [9,6], [600] i64 in=0:9, [9] f32) transpose_b=1 dx=1 dweight=1 dbias=1 ignore_index=0",
              "([530,4], [4,2100] frozen, [530] i64 in=0:2100) dx=1")
        add_case(TUNED | ROUNDS_TWICE, "linear_cross_entropy%s", rest);
    /* The last layers skip the rows that have no target: none, few, several tiles of them, and most. */
    FOR_EACH (labels, "[1,70] i64 in=0:1", "[1,70] i64 in=0:2", "[2,150] i64 in=0:2", "[2,33] i64 in=0:9")
        add_case(
            TUNED | FLOAT32,
            "x = %.*s,128] in=-0.2:0.2; h = matmul(x, [128,128] in=-0.2:0.2, [128] f32); layer_norm(h) epsilon=0.1; "
            "matmul(_, [128,128] in=-0.2:0.2) transpose_b=1; gelu(_); add(_, h); "
            "linear_cross_entropy(_, [128,9], %s) dx=1 dweight=1 ignore_index=0",
            (int)strcspn(labels, "]"), labels, labels);
    add_case(FORWARD | FLOAT32,
             "linear_cross_entropy([300,3] ties, [3,5] ties, [300] i64 in=0:5) argmax=1 ignore_index=1");
    add_case(FORWARD | FLOAT32,
             "linear_cross_entropy([5,8], [8,4200], [5] i64 in=0:4200) scale=200 label_smoothing=0.1");
    add_case(FORWARD | FLOAT32, "linear_cross_entropy([2,2], [2,3], [2]{0,2} i64, [3]{1,-inf,2} f32) dx=1");
    add_case(FORWARD | FLOAT32, "linear_cross_entropy([2,2]{1,nan,2,1}, [2,3], [2]{0,2} i64) argmax=1");
    add_case(FORWARD | BAD_INDEX, "linear_cross_entropy([2,5], [5,7], [2]{1,7} i64)");
    add_case(FORWARD | BAD_INDEX, "linear_cross_entropy([2,5], [5,7], [2]{-1,0} i64)");
}
