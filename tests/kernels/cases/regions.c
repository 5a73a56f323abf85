/* What the `cuda` kernels compile: row programs, products with epilogues, and Hopper's attention. The sizes leave part
 * of a tile along every axis. */
#include "kernels/table.h"

static void add_sweeps(void)
{
    FOR_EACH (x, "[37,40]", "[3,1100,8]", "[2,24,5,7] last", "[5,2056]", "[3,16,1,1]")
        add_case(TUNED, "x = %s; gelu(x) tanh=1; mul(_, 0.5); add(_, x)", x);
    add_case(TUNED, "x = [67,48]; mul(x, [48]); add(_, [67,1]); tanh(_); div(_, [1] in=1:2)");
    add_case(TUNED, "s = split([33,48]) axis=1 sizes=24,24; silu(s); mul(_, s.1)");
    add_case(TUNED, "x = [2,24,5,7] last; mul(x, [24,1,1]); add(_, [2,24,1,1])");
    add_case(RELATIVE | WHOLE, "dropout([3,5,40], [5]{1,2,900000000,3,1000000000} i64) rate=0.5 batch_axis=0 stream=3");
    add_case(TUNED, "dropout([3,50,264], key) rate=0.25 batch_axis=0; add(_, [264])");
    add_case(TUNED, "x = [700,72]; e = exp(x) output; sum(e) axes=0; sum(x) axes=0 keep=1");
    add_case(FORWARD | FLOAT32, "x = [16,40] wild; relu(x); minimum(_, 6); maximum(_, x); neg(_)");
}

static void add_norms(void)
{
    FOR_EACH (rest, "([70,768], [768] f32, [768] f32)", "([3,11,40], [40] f32) center=0", "([5,4096])",
              "([9,264], [264] f32 frozen) center=0")
        add_case(WHOLE, "layer_norm%s", rest);
    add_case(FORWARD | FLOAT32 | ILL_CONDITIONED, "layer_norm([9,520] in=999:1001)");
    add_case(TUNED, "dropout([2,19,264], key) rate=0.2 batch_axis=0; s = add(_, [2,19,264]); layer_norm(s, [264] f32, "
                    "[264] f32); add(_, s)");
    add_case(FORWARD | FLOAT32 | ILL_CONDITIONED, "batch_norm([5,16,21,19] last in=999:1001, [16] f32, [16] f32)");
    add_case(TUNED, "batch_norm([5,264,9,7] last, [264] f32, [264] f32 far); relu(_)");
    add_case(TUNED, "batch_norm([70,24], [24] f32, [24] f32)");
    add_case(TUNED, "a = batch_norm([3,40,5,4] last, [40] f32, [40] f32); batch_norm([3,40,5,4], [40] f32, [40] f32 "
                    "far); add(a, _); relu(_)");
}

static void add_products(void)
{
    FOR_EACH (rest, "([300,136], [264,136], [264] f32) transpose_b=1", "([2,70,72], [72,200], [200] f32)",
              "([1100,8], [8,56], [56] f32)", "([5,264], [264,8] swapped, [8] f32)", "([700,40], [40,384], [384] f32)")
        add_case(WHOLE, "matmul%s", rest);
    FOR_EACH (tail, "gelu(_) tanh=1", "dropout(_, key) rate=0.2 batch_axis=0; add(_, [3,90,136])",
              "tanh(_); sum(_) axes=0,1", "gelu(_); matmul(_, [136,72] in=-0.2:0.2, [72] f32)")
        add_case(TUNED, "matmul([3,90,72], [136,72] in=-0.2:0.2, [136] f32) transpose_b=1; %s", tail);
    add_case(TUNED, "x = [150,72]; g = matmul(x, [72,136] in=-0.2:0.2); u = matmul(x, [72,136] in=-0.2:0.2); silu(g); "
                    "mul(_, u); matmul(_, [136,72] in=-0.2:0.2)");
    /* The product's region takes in a later, small node, from which a second region could grow that needs the first. */
    add_case(TUNED,
             "h = matmul([1,16,32], [32,32] in=-0.2:0.2); g = tanh([1,1,32]); m = mul(h, g); "
             "slice(m) starts=0,0,0 steps=1,1,1 shape=1,1,32; add(g, _); layer_norm(_, [32] f32, [32] f32); add(m, _)");
    /* Low-rank adapters on two layers that read one input. */
    add_case(TUNED,
             "x = [2,75,136]; q = matmul(x, [72,136] frozen in=-0.2:0.2) transpose_b=1; matmul(x, [8,136] in=-0.2:0.2) "
             "transpose_b=1; mul(_, 2); "
             "matmul(_, [72,8]) transpose_b=1; a = add(q, _); k = matmul(x, [72,136] frozen, [72] f32) transpose_b=1; "
             "matmul(x, [16,136] in=-0.2:0.2) transpose_b=1; matmul(_, [72,16]) transpose_b=1; add(k, _); add(_, "
             "[2,75,72])");
    FOR_EACH (head, "matmul([2,35,24], [259,24]) transpose_b=1", "matmul([2,35,24], [24,259], [259] f32)")
        add_case(TUNED, "%s; cross_entropy(_, [2,35] i64 in=0:259) axis=2 label_smoothing=0.1", head);
}

static void add_thin_products(void)
{
    FOR_EACH (rest, "([300,520], [8,520]) transpose_b=1", "([2,131,264], [264,4])", "([520,264] inset, [264,20])",
              "([530,264], [530,8]) transpose_a=1", "([300,12], [300,520]) transpose_a=1",
              "([600,256], [256,32] swapped)")
        add_case(WHOLE, "matmul%s", rest);
    /* One of these needs another, so they cannot share a pass. */
    add_case(TUNED,
             "x = [264,264] in=-0.2:0.2; u = matmul(x, [264,8]); matmul(x, u) transpose_a=1; matmul(x, _); add(_, u)");
    add_case(TUNED, "x = [270,264] in=-0.2:0.2; a = matmul(x, [264,32]); b = matmul(x, [264,32]); matmul(x, [264,32]); "
                    "mul(_, 0.3); add(_, a); add(_, b)");
    FOR_EACH (rank, "16", "24", "48")
        add_case(TUNED,
                 "x = [3,90,264] in=-0.2:0.2; q = matmul(x, [200,264] frozen) transpose_b=1; "
                 "matmul(x, [%s,264]) transpose_b=1; matmul(_, [200,%s] in=-0.2:0.2) transpose_b=1; add(q, _)",
                 rank, rank);
}

static void add_rotations(void)
{
    static const int shapes[][3] = {{1, 3, 64}, {2, 1, 128}, {2, 5, 16}, {1, 2, 40}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        const int samples = shapes[i][0], heads = shapes[i][1], width = shapes[i][2];
        add_case(TUNED,
                 "c = [%d,1,70,%d] f32 frozen; s = [%d,1,70,%d] f32 frozen; matmul([2,70,24], [24,%d] in=-0.2:0.2); "
                 "reshape(_) shape=2,70,%d,%d; transpose(_) axes=0,2,1,3; q = rotary(_, c, s); x = [2,%d,70,%d]; "
                 "%s(x%s); attention(q, _, [2,%d,70,%d]) scale=0.1 causal=1",
                 samples, width / 2, samples, width / 2, heads * width, heads, width, heads, width,
                 i == 1 ? "neg" : "rotary", i == 1 ? "" : ", c, s", heads, width);
    }
}

static void add_convolutions(void)
{
    static const struct {
        const char *text;
        int channels;
    } convolutions[] = {{"([3,72,19,17] last, [24,72,3,3] in=-0.2:0.2) pads=1,1,1,1", 24},
                        {"([3,24,33,29] last, [16,24,3,2]) strides=2,1 dilations=1,2 pads=2,0,1,3", 16},
                        {"([5,16,31,29] last, [72,16,1,1]) strides=2,2", 72},
                        {"([3,24,9,7] last, [264,24,1,1])", 264},
                        {"([2,3,97,99] frozen, [16,3,7,7] in=-0.2:0.2) strides=2,2 pads=3,3,3,3", 16}};
    for (size_t i = 0; i < sizeof convolutions / sizeof *convolutions; i++)
        add_case(TUNED, "conv%s; batch_norm(_, [%d] f32, [%d] f32)", convolutions[i].text, convolutions[i].channels,
                 convolutions[i].channels);
    add_case(TUNED, "tanh([3,16,19,17] last); conv(_, [72,16,2,3], [72] f32) dilations=2,1 pads=1,2,0,1");
    add_case(TUNED, "conv([2,3,32,36], [24,3,4,4], [24] f32) strides=4,4");
    add_case(TUNED, "conv([2,1,9,11], [8,1,3,3], [8] f32) pads=1,0,1,2");
    add_case(TUNED, "batch_norm([3,16,9,7] last, [16] f32, [16] f32 far); r = relu(_); conv(r, [16,16,1,1] "
                    "in=-0.2:0.2); add(_, r)");
}

static void add_heads(void)
{
    FOR_EACH (rest, "([2,2,200,64], [2,2,200,64], [2,2,200,64]) causal=1", "([1,3,70,40], [1,3,333,40], [1,3,333,40])",
              "([1,1,70,64], [1,1,200,64], [1,1,200,64]) causal=1",
              "([1,1,330,8], [1,1,70,8], [1,1,70,8], -, key) causal=1 dropout=0.2",
              "([1,2,130,128], [1,2,130,128], [1,2,130,128], -, key) causal=1 dropout=0.2",
              "([2,1,65,72], [2,1,131,72], [2,1,131,72], [2,1,1,131] f32 holes frozen, key) dropout=0.1",
              "([1,2,65,16], [1,2,70,16], [1,2,70,16], [1,1,65,70] f32 holes frozen) causal=1",
              "([5,7,3,16], [5,7,3,16] spread, [5,7,3,16] inset)",
              "([2,2,7,8], [2,2,9,8], [2,2,9,8], -, [5]{9,2,3,2,7} i64) dropout=0.5 share=1,3,6")
        add_case(WHOLE | ROUNDS_TWICE, "attention%s scale=0.125", rest);
    add_case(TUNED, "x = [2,70,3,2,16]; transpose(x) axes=2,0,3,1,4; reshape(_) shape=6,2,70,16; "
                    "s = split(_) axis=0 sizes=2,2,2; attention(s, s.1, s.2) scale=0.4 causal=1");
    add_case(ROUNDS_TWICE,
             "attention([1,1,2,8], [1,1,2,8], [1,1,2,8], [1,1,2,2]{-3.4e38,-3.4e38,0,-3.4e38} f32 frozen) scale=1");
}

void add_region_cases(void)
{
    add_sweeps();
    add_norms();
    add_products();
    add_thin_products();
    add_rotations();
    add_convolutions();
    add_heads();
}
