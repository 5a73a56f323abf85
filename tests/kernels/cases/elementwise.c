#include "kernels/table.h"

static void add_unary(void)
{
    FOR_EACH (op, "neg", "abs", "relu", "sign", "floor", "ceil", "round") {
        add_case(EXACT, "%s([3,45] in=-4:4)", op);
        add_case(EXACT | FORWARD, "%s([203] wild); %s([8]{-2.5,-1.5,-0.5,0.5,1.5,2.5,8388609,-3e9})", op, op);
    }
    FOR_EACH (op, "exp", "tanh", "sigmoid", "erf", "softplus") {
        add_case(RELATIVE | TUNED, "%s([3,45] in=-3:3)", op);
        add_case(RELATIVE | FORWARD, "%s([403] wild in=-20:20); %s([33] in=-1e-3:1e-3)", op, op);
    }
    add_case(RELATIVE | FORWARD | FLOAT32, "exp([999] in=-87:88.7)");
    FOR_EACH (op, "log", "sqrt", "rsqrt", "reciprocal") {
        add_case(RELATIVE | TUNED, "%s([3,45] in=0.3:9)", op);
        add_case(RELATIVE | FORWARD, "%s([403] wild in=-1:3)", op);
    }
    FOR_EACH (op, "sin", "cos", "tan", "asin", "acos", "atan") {
        add_case(RELATIVE, "%s([3,45] in=-0.8:0.8)", op);
        add_case(FORWARD | FLOAT32, "%s([203] wild in=-1000:1000)", op);
    }
    FOR_EACH (x, "[2001] in=-30:30", "[2001] in=-20000:20000", "[203] in=-1e9:1e9", "[33] in=-1e-20:1e-20",
              "[4]{3.14159274,-1.57079637,355,4.71238899}")
        add_case(RELATIVE | FORWARD | FLOAT32 | TUNED, "x = %s; sin(x); cos(x)", x);
    FOR_EACH (node, "silu(x)", "gelu(x)", "gelu(x) tanh=1") {
        add_case(WHOLE, "x = [3,45] in=-5:5; %s", node);
        add_case(FORWARD | FLOAT32, "x = [403] wild in=-12:12; %s", node);
    }
    FOR_EACH (x, "[]", "[1]", "[70001]", "[2,19,5,7] last", "[17,33] swapped", "[5,33] inset", "[5,33] stepped")
        add_case(TUNED, "x = %s; relu(x); tanh(x)", x);
    add_case(EXACT, "exp([2,0,3])");
    add_case(FORWARD | EXACT, "x = [203] wild; is_nan(x); is_finite(x)");
    add_case(FIXED, "not([5,27] bool swapped)");
    FOR_EACH (dtype, "i64", "i32", "u8")
        add_case(FIXED | TUNED, "x = [37] %s; neg(x); abs(x); sign(x); relu(x)", dtype);

    FOR_EACH (op, "relu_grad", "sigmoid_grad", "tanh_grad", "silu_grad", "gelu_grad")
        add_case(FORWARD | WHOLE, "%s([3,45], [3,45] swapped)", op);
    add_case(FORWARD | WHOLE, "gelu_grad([3,45], [3,45] in=-5:5) tanh=1");
    add_case(FORWARD | EXACT, "relu_grad([403] wild, [403] wild)");
}

static void add_binary(void)
{
    static const char *const pairs[][2] = {
        {"[3,45]", "[3,45]"},
        {"[3,45]", "[]"},
        {"[]", "[3,45]"},
        {"[3,45]", "[45]"},
        {"[7,1]", "[7,45]"},
        {"[4,1,19]", "[5,1]"},
        {"[2,19,3,5] last", "[19,1,1]"},
        {"[2,19,3,5] last", "[2,19,3,5]"},
        {"[17,33] stepped", "[17,33] swapped"},
        {"[5,33] spread", "[5,33] inset"},
        {"[271,259]", "[259]"},
        {"[2,37,5,21]", "[2,37,5,21] last"},
        {"[3,70,90] swapped", "[3,70,90]"},
        {"[9001,3]", "[9001,1]"},
    };
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++)
        add_case(TUNED, "a = %s; b = %s in=0.5:2; add(a, b); sub(a, b); mul(a, b); div(a, b)", pairs[i][0],
                 pairs[i][1]);
    FOR_EACH (op, "add", "sub", "mul", "div", "maximum", "minimum") {
        add_case(RELATIVE | TUNED, "%s([3,45], [3,45] far)", op);
        add_case(RELATIVE | FORWARD, "%s([999] wild, [999] wild)", op);
    }
    add_case(EXACT, "a = [5,9] ties in=-2:2; b = [9] ties in=-2:2; maximum(a, b); minimum(a, b)");
    add_case(EXACT, "add([0,5], [5])");
    add_case(TUNED, "add([3,40,90] swapped, [3,40,1]); mul(_, [3,40,90])");
    add_case(0, "x = [9,9]; y = exp(x); transpose(y) axes=1,0; sub(y, _)");
    add_case(0, "x = [9,9]; y = exp(x); slice(y) starts=0,0 steps=1,1 shape=1,9; sub(y, _)");

    add_case(RELATIVE, "pow([3,45] in=0.5:2, [45] in=-2:2)");
    FOR_EACH (exponent, "0", "1", "2", "3", "-1", "0.5", "-0.5") {
        add_case(RELATIVE, "pow([37] in=0.5:2, %s)", exponent);
        add_case(RELATIVE | FORWARD | FLOAT32, "pow([203] wild in=-2:2, %s)", exponent);
    }
    add_case(RELATIVE | FORWARD | FLOAT32, "pow([999] wild in=-2:2, [999] wild ties in=-3:4)");
    add_case(FLOAT32, "a = [3,45] in=-9:9; b = [45] in=1:3; mod(a, b); mod(a, b) fmod=1");

    add_case(FORWARD | EXACT, "a = [9,45] wild ties; b = [45] wild ties; equal(a, b); less(a, b); less_equal(a, b)");
    add_case(FIXED, "a = [9,45] bool; b = [9,1] bool; and(a, b); or(a, b); xor(a, b); equal(a, b)");
    FOR_EACH (dtype, "i64", "i32", "u8")
        add_case(FIXED | TUNED,
                 "a = [9,15] %s; b = [15] %s; add(a, b); sub(a, b); mul(a, b); div(a, b); mod(a, b); "
                 "mod(a, b) fmod=1; maximum(a, b); minimum(a, b); equal(a, b); less(a, b); less_equal(a, b)",
                 dtype, dtype);
    FOR_EACH (dtype, "i64", "i32", "u8")
        add_case(FIXED, "pow([9,15] %s, [15] %s)", dtype, dtype);
    add_case(FIXED | TUNED, "a = [3,1]{-9223372036854775808,9223372036854775807,7} i64; b = [4]{-1,0,2,-3} i64; "
                            "add(a, b); sub(a, b); mul(a, b); div(a, b); mod(a, b); neg(a); abs(a)");
    add_case(FIXED | TUNED, "a = [3,70,301] i64 last; add(a, [70,301] i64 swapped); less(a, [3,1,1] i64)");
    add_case(EXACT | TUNED, "where([3,45] bool, [3,45], [3,45] swapped)");
    add_case(EXACT | TUNED, "where([1,1,37,37] bool, [4,13,37,37], -10000)");
    add_case(EXACT, "where([5,1] bool, [], [7])");
    add_case(EXACT | FORWARD, "where([203] bool, [203] wild, [203] wild)");
    add_case(FIXED | TUNED, "where([5,7] bool, [7] i64, [5,1] i64)");
}

static void add_dropout(void)
{
    FOR_EACH (x, "[1]", "[3,45]", "[3,23011]", "[2,19,5,7] last", "[5,33] stepped")
        add_case(RELATIVE | WHOLE, "dropout(%s, key) rate=0.3 stream=7 batch_axis=0", x);
    /* This key is that of samples 3 and 4 in a batch of 9. */
    FOR_EACH (node, "dropout([2,37], k) batch_axis=0", "dropout([5,2,7], k) batch_axis=1",
              "dropout([6,11], k) batch_axis=0", "dropout([7,9], k)")
        add_case(RELATIVE | WHOLE, "k = [5]{-77,5000000001,3,2,9} i64; %s rate=0.5 stream=4000000000", node);
    FOR_EACH (node, "dropout([2,37], k) batch_axis=0 share=1,11,50",
              "dropout([2,5,4,3] last, k) batch_axis=0 share=1,5,13", "dropout([1,2,7], k) batch_axis=1 share=0,2,3",
              "dropout([7,9] swapped, k) share=1,1,10", "dropout([2,700], k) batch_axis=0 share=1,3,999")
        add_case(RELATIVE | WHOLE, "k = [5]{-77,5,3,2,9} i64; %s rate=0.5", node);
    add_case(FORWARD, "add([2,37,5,21] last, [2,37,5,21]); dropout(_, key) rate=0.3 batch_axis=0");
    add_case(EXACT, "x = [37]; dropout(x, key) rate=0; dropout(x, key) rate=1");
    add_case(RELATIVE | FORWARD, "dropout([203] wild, key) rate=0.5");
    add_case(EXACT, "dropout([0,3], key) rate=0.5 batch_axis=0");
}

void add_elementwise_cases(void)
{
    add_unary();
    add_binary();
    add_dropout();
}
