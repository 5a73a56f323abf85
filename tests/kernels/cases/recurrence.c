#include "kernels/table.h"

/* Weights are small, as a trained layer's are: with larger ones the steps would magnify each other's rounding. */
#define SMALL "in=-0.3:0.3"
#define TINY "in=-0.06:0.06"
#define MASK "[3,4]{1,1,1,1,1,0,1,0,0,0,0,0} bool"

static void add_lstm_cases(void)
{
    FOR_EACH (rest, "([1,1,4], [4,1]) cell=lstm", "([2,5,12], [12,3]) cell=lstm",
              "([3,4,20], [20,5] " SMALL ", [3,5] f32, [3,5] f32) cell=lstm order=iofg reverse=1",
              "([3,4,20], [20,5] " SMALL ", -, [3,5] f32, " MASK ", [15] f32) cell=lstm",
              "([3,4,20], [20,5] " SMALL ", [3,5] f32, -, " MASK ", [15] f32) cell=lstm order=iofg reverse=1",
              "([3,4,20], [20,5] " SMALL ", [3,5] f32, [3,5] f32, -, [15] f32) cell=lstm_coupled",
              "([3,4,20] swapped, [20,5] swapped " SMALL ", [3,5] f32 stepped, [3,5] f32 spread) cell=lstm",
              "([3,4,20] inset, [20,5] stepped frozen " SMALL ", [3,5] f32 inset, -, [3,4] bool swapped) cell=lstm",
              "([3,4,20] spread, [20,5] inset " SMALL ") cell=lstm", "([7,9,148], [148,37] " TINY ") cell=lstm",
              "([1,6,256], [256,64] " TINY ") cell=lstm", "([101,2,68], [68,17] " SMALL ") cell=lstm",
              "([2,3,1076], [1076,269] " TINY ", [2,269] f32) cell=lstm")
        add_case(WHOLE | ROUNDS_TWICE, "recurrence%s", rest);
    add_case(TUNED, "x = [4,3,20]; transpose(x) axes=1,0,2; recurrence(_, [20,5] " SMALL ") cell=lstm");
    add_case(TUNED, "w = [20,5] " SMALL "; a = recurrence([3,2,20], w) cell=lstm; "
                    "b = recurrence([3,4,20], w, a.1, a.2) cell=lstm; add(b.1, b.2)");
    add_case(0, "recurrence([0,2,8], [8,2]) cell=lstm; recurrence([2,2,0], [0,0]) cell=lstm");
    add_case(FORWARD | FLOAT32, "recurrence([2,3,8] in=-200:200, [8,2]) cell=lstm");
    add_case(FORWARD | FLOAT32, "recurrence([2,2,4]{0,0,nan,0,0,0,0,0,inf,-inf,inf,inf,1,1,1,1}, [4,1]) cell=lstm");
    add_case(FORWARD | WHOLE, "recurrence_grad([3,4,20], [20,5] " SMALL ", [3,5] f32, [3,5] f32, " MASK
                              ", [15] f32, [3,4,5], [3,4,5] f32) cell=lstm");
}

static void add_other_cells(void)
{
    FOR_EACH (cell, "gru", "gru_reset_first") {
        FOR_EACH (rest, "([1,1,3], [3,1])", "([3,4,15], [15,5] " SMALL ", [3,5] f32, -, " MASK ")",
                  "([3,4,15], [15,5] swapped " SMALL ", [3,5] f32, -, " MASK ") reverse=1",
                  "([7,5,111], [111,37] " TINY ")", "([2,3,807], [807,269] " TINY ", [2,269] f32) reverse=1")
            add_case(WHOLE | ROUNDS_TWICE, "recurrence%s cell=%s", rest, cell);
        add_case(TUNED, "a = recurrence([3,4,15], [15,5] " SMALL ") cell=%s; neg(a.1)", cell);
    }
    add_case(WHOLE | ROUNDS_TWICE, "recurrence([3,4,15], [15,5] " SMALL ", -, -, " MASK ", -, [5] f32) cell=gru");
    FOR_EACH (rest, "([1,1,1], [1,1])", "([3,4,5], [5,5] " SMALL ", [3,5] f32, -, " MASK ") reverse=1",
              "([7,5,37], [37,37] " TINY ")", "([2,3,601], [601,601] " TINY ")")
        add_case(WHOLE | ROUNDS_TWICE, "recurrence%s cell=rnn", rest);
}

/* In 16 bits, a sum that is rounded across a kink has another slope. */
static void add_nonlinearity_cases(void)
{
    FOR_EACH (nonlinearity, "sigmoid", "relu", "hard_sigmoid", "affine", "celu", "elu", "hard_swish", "leaky_relu",
              "mish", "scaled_tanh", "selu", "softplus", "softsign", "swish", "thresholded_relu")
        add_case(WHOLE | FLOAT32,
                 "recurrence([2,3,5] in=-4:4, [5,5] " SMALL
                 ") cell=rnn candidate_activation=%s parameters=0,0,0.7,0.4,0,0",
                 nonlinearity);
    FOR_EACH (rest, "clip=0.6",
              "gate_activation=hard_sigmoid candidate_activation=softsign cell_activation=scaled_tanh "
              "parameters=0.2,0.5,0,0,2,0.3") {
        add_case(WHOLE | FLOAT32, "recurrence([3,4,20], [20,5], -, [3,5] f32, -, [15] f32) cell=lstm %s", rest);
        add_case(WHOLE | FLOAT32, "recurrence([3,4,15], [15,5]) cell=gru %s", rest);
    }
}

void add_recurrence_cases(void)
{
    add_lstm_cases();
    add_other_cells();
    add_nonlinearity_cases();
}
