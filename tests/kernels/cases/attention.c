#include "kernels/table.h"

void add_attention_cases(void)
{
    FOR_EACH (rest, "([1,1,1,1], [1,1,1,1], [1,1,1,1])", "([2,3,5,7], [2,3,9,7], [2,3,9,4])",
              "([2,2,9,8], [2,2,9,8], [2,2,9,8]) causal=1", "([1,2,5,8], [1,2,19,8], [1,2,19,8]) causal=1",
              "([1,2,19,8], [1,2,5,8], [1,2,5,8]) causal=1", "([1,2,1,16], [1,2,37,16], [1,2,37,16])",
              "([2,3,5,7] last, [2,3,9,7] swapped, [2,3,9,4] stepped)",
              "([2,3,5,7] inset, [2,3,9,7] spread, [2,3,9,4] frozen)",
              "([2,2,5,7], [2,2,19,7], [2,2,19,7], [2,1,1,19] f32 holes frozen)",
              "([2,2,5,7], [2,2,19,7], [2,2,19,7], [1,1,5,19] f32 holes frozen) causal=1",
              "([2,2,5,7], [2,2,9,7], [2,2,9,7], [2,2,5,1] f32 frozen)",
              "([2,2,5,7], [2,2,9,7], [2,2,9,7], [2,2,5,9] f32 swapped frozen)",
              "([2,2,7,8], [2,2,9,8], [2,2,9,8], -, key) dropout=0.3 stream=5",
              "([2,2,7,8], [2,2,9,8], [2,2,9,8], -, [5]{9,2,3,2,7} i64) dropout=0.5 causal=1",
              "([2,2,7,8], [2,2,9,8], [2,2,9,8], -, [5]{9,2,3,2,7} i64) dropout=0.5 share=1,3,6",
              "([1,2,3,19] swapped, [1,2,531,19], [1,2,531,9], [1,1,1,531] f32 holes frozen)",
              "([1,3,70,33], [1,3,67,33], [1,3,67,17])", "([1,1,270,8], [1,1,270,8], [1,1,270,8]) causal=1",
              "([1,2,35,8] in=-4:4, [1,2,530,8] in=-4:4, [1,2,530,8], [1,1,35,530] f32 holes frozen, key) dropout=0.1")
        add_case(WHOLE, "attention%s scale=0.4", rest);
    FOR_EACH (rest, "([2,2,9,8], [2,2,9,8], [2,2,9,5]) causal=1 window=3",
              "([2,2,9,8], [2,2,11,8], [2,2,11,5]) window=1",
              "([2,2,5,7], [2,2,19,7], [2,2,19,7], [2,1,1,19] f32 holes frozen) soft_cap=0.3",
              "([1,2,3,7], [1,2,40,7], [1,2,40,7], [1,1,3,40] f32 holes frozen) soft_cap=0.3",
              "([2,2,4,8], [2,2,4,8], [2,2,4,8], -, -, [2,1,4,1]{0,1,0,1,0,-1,9,2} i64) causal=1 soft_cap=1",
              "([2,2,7,8], [2,2,7,8], [2,2,7,8], -, key, [1,1,7,1] i64 in=0:4) causal=1 window=3 dropout=0.3",
              "([1,1,600,8], [1,1,600,8], [1,1,600,8], [1,1,1,600] f32 holes frozen) causal=1 window=70 soft_cap=0.5")
        add_case(TUNED, "windowed_attention%s scale=0.4", rest);
    FOR_EACH (rest, "", "window=3", "window=5 dropout=0.3")
        add_case(TUNED,
                 "windowed_attention([2,2,7,8], [2,2,7,8], [2,2,7,8], -, key, [2,1,7,1]{-2,-1,0,1,0,1,2,0,1,2,0,1,0,0} "
                 "i64, [2,1,1,1]{2,0} i64) causal=1 scale=0.4 %s",
                 rest);
    add_case(TUNED, "windowed_attention([2,2,7,8], [2,2,40,8], [2,2,40,8], -, -, [2,1,7,1] i64 in=-30:5, "
                    "[2,1,1,1]{19,-1} i64) scale=0.4 window=9");
    add_case(TUNED | ROUNDS_TWICE, "windowed_attention([2,1,330,8], [2,1,330,8], [2,1,330,8], -, -, [2,1,330,1] i64 "
                                   "in=0:40, [2,1,1,1]{21,270} i64) causal=1 scale=0.4");
    /* Grouped queries, as a model spells them. */
    FOR_EACH (length, "5", "210")
        FOR_EACH (op, "attention(q, k, v) causal=1", "attention(q, k, v, -, key) dropout=0.2",
                  "windowed_attention(q, k, v) causal=1 window=3")
            add_case(TUNED | ROUNDS_TWICE,
                     "q = [2,6,%s,4]; expand([2,2,1,%s,4]) shape=2,2,3,%s,4; k = reshape(_) shape=2,6,%s,4; "
                     "expand([2,2,1,%s,3]) shape=2,2,3,%s,3; v = reshape(_) shape=2,6,%s,3; %s scale=0.4",
                     length, length, length, length, length, length, length, op);
    /* On a GPU, a block of this goes to the kernel that rounds its probabilities. */
    add_case(TUNED | ROUNDS_TWICE, "windowed_attention([2,1,530,8], [2,1,530,8], [2,1,530,8], -, -, "
                                   "[2,1,530,1] i64 in=0:90) causal=1 scale=0.4");
    add_case(FORWARD | TUNED, "windowed_attention_grad([1,2,5,4], [1,2,5,7], [1,2,9,7], [1,2,9,4], -, -, [1,2,5,4], "
                              "[1,2,5,2] f32 in=1:2, [1,1,5,1] i64 in=0:3) scale=0.4 soft_cap=2");
    add_case(0, "windowed_attention([1,2,0,4], [1,2,3,4], [1,2,3,4]) scale=1 window=2");
    add_case(0, "attention([2,2,5,7], [2,2,9,7], [2,2,9,7], [1,2,5,9] f32) scale=-0.5");
    add_case(TUNED, "x = [2,9,3,2,8]; transpose(x) axes=2,0,3,1,4; reshape(_) shape=6,2,9,8; "
                    "s = split(_) axis=0 sizes=2,2,2; attention(s, s.1, s.2) scale=0.4 causal=1");
    add_case(TUNED, "x = [2,9,3,8]; h = transpose(x) axes=0,2,1,3; attention(h, h, h) scale=0.4");
    /* Exported masks often hide a score with the lowest float32, which swallows it. */
    add_case(NO_DIFFERENCES,
             "attention([1,1,2,4], [1,1,2,4], [1,1,2,4], [1,1,2,2]{-3.4e38,-3.4e38,0,-3.4e38} f32 frozen) scale=1");
    add_case(FORWARD, "attention([1,1,3,4] in=20:30, [1,1,9,4] in=20:30, [1,1,9,4]) scale=1");
    add_case(0,
             "attention([0,2,3,4], [0,2,3,4], [0,2,3,4]) scale=1; attention([1,2,3,4], [1,2,0,4], [1,2,0,4]) scale=1");
    add_case(
        FORWARD | WHOLE,
        "attention_grad([1,2,5,4], [1,2,5,7], [1,2,9,7], [1,2,9,4], -, -, [1,2,5,4], [1,2,5,2] f32 in=1:2) scale=0.4");

    FOR_EACH (rest, "([1,1,1,2], [1,1,1,1] f32 frozen, [1,1,1,1] f32 frozen)",
              "([2,3,5,8], [1,1,5,4] f32 frozen, [1,1,5,4] f32 frozen)",
              "([2,3,5,6], [2,1,5,3] f32 frozen, [2,1,5,3] f32 frozen) inverse=1",
              "([2,3,5,6] stepped, [1,1,5,3] f32 swapped frozen, [1,1,5,3] f32 inset frozen)",
              "([1,2,37,64], [1,1,37,32] f32 frozen, [1,1,37,32] f32 frozen)")
        add_case(WHOLE, "rotary%s", rest);
    add_case(TUNED,
             "x = [2,9,3,16]; h = transpose(x) axes=0,2,1,3; rotary(h, [1,1,9,8] f32 frozen, [1,1,9,8] f32 frozen)");
    FOR_EACH (rest, "([2,3,5,4], [1,1,5,2] f32, [1,1,5,2] f32)", "([2,3,5,4], [2,1,5,2] f32, [2,1,5,2] f32) inverse=1")
        add_case(0, "rotary%s", rest);
}
