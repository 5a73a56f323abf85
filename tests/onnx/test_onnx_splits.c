/* A batch is split, for the budget, for ranks or for evaluation, only where the graph shows that nothing changes. */
#include "writer.h"

#include <math.h>

#define MSE ", 'loss': {'use': 'mse', 'output': 'y', 'target': 't'}"

enum { SAMPLES = 12, WIDTH = 4 };

typedef struct outcome {
    snug_status status;
    double evaluated, losses[2];
} outcome;

/* Some samples have no valid label, and the others different numbers of them. */
static snug_batch make_batch(void)
{
    static float x[SAMPLES * WIDTH], t[SAMPLES * WIDTH];
    static int64_t labels[SAMPLES * 2];
    static const snug_array arrays[] = {{"x", {SNUG_F32, 2, {SAMPLES, WIDTH}}, x},
                                        {"labels", {SNUG_I64, 2, {SAMPLES, 2}}, labels},
                                        {"t", {SNUG_F32, 2, {SAMPLES, WIDTH}}, t}};
    uint64_t seed = 5;
    for (int i = 0; i < SAMPLES * WIDTH; i++) {
        x[i] = test_random_float(&seed);
        t[i] = test_random_float(&seed);
    }
    for (int i = 0; i < SAMPLES * 2; i++)
        labels[i] = i < 9 || i == 12 ? -100 : test_random_below(&seed, 2);
    return (snug_batch){arrays, 3};
}

/* The nodes compute y, or the loss, from h. A wide layer before h makes a split worth its while. */
static outcome run(const char *batch_size, const char *nodes, const char *more, const char *refusal)
{
    const bool own_loss = strstr(nodes, "loss = ");
    const snug_batch batch = make_batch();
    harness test;
    open_model(
        &test,
        json_text("input x f[%s,4]; input labels l[%s,2]; tensor up f[4,1]; tensor copies l[2] 1 16384\n"
                  "tensor w f[4]; tensor first l[1] 0; tensor second l[1] 1; tensor zero l[] 0; tensor one l[] 1\n"
                  "thin = MatMul(x,up); wide = Expand(thin,copies); bent = Softmax(wide); peak = Mul(bent,wide)\n"
                  "narrow = ReduceSum(peak,second); scaled = Mul(x,w); h = Add(scaled,narrow)\n%s; output %s",
                  batch_size, batch_size, nodes, own_loss ? "loss" : "y"),
        json_text("'optimizer': {'use': 'sgd', 'lr': 0.1}%s%s%s", own_loss ? "" : MSE, *more ? ", " : "", more));
    outcome out = {0};
    snug_result result = {.size = sizeof result};
    out.status = snug_evaluate(test.runtime, &batch, &result);
    out.evaluated = result.loss;
    for (int i = 0; i < 2 && !out.status; i++) {
        out.status = snug_step(test.runtime, &batch, &result);
        out.losses[i] = result.loss;
    }
    if (refusal)
        assert_contains(snug_error_message(test.runtime), refusal);
    else if (out.status)
        fail_msg("%s with %s: %s", nodes, more, snug_error_message(test.runtime));
    harness_close(&test);
    return out;
}

static void assert_same(outcome got, outcome wanted)
{
    assert_near(got.evaluated, wanted.evaluated, 1e-5);
    assert_near(got.losses[0], wanted.losses[0], 1e-5);
    assert_near(got.losses[1], wanted.losses[1], 1e-5);
}

#define TIGHT "'memory': {'budget': 600000}"
#define SCORES "tensor cube l[3] -1 2 2; scores = Reshape(h,cube); "
#define PLACES "shape = Shape(h); n = Gather(shape,zero); rows = Range(zero,n,one); column = Unsqueeze(rows,second)\n"
#define COUNT PLACES "list = Unsqueeze(n,first); size = Cast(n) to=1; "
#define ONES COUNT "tensor unit f[] 1; lengths = Concat(list,second) axis=0; ones = Expand(unit,lengths); "
#define MASKED                                                                                       \
    "tensor none l[] -1; tensor two l[1] 2; valid = Greater(labels,none); mask = Cast(valid) to=1\n" \
    "part = Slice(h,first,two,second); each = Mul(part,mask); total = ReduceSum(each) keepdims=0\n"  \
    "count = ReduceSum(mask) keepdims=0; "

static void samples_that_stay_apart_are_split(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "m = ReduceMean(h,second); y = Sub(h,m)",
        "tensor flat l[1] -1; tensor back l[2] 4 -1; a = Transpose(h); b = Reshape(a,flat); c = Reshape(b,back)\n"
        "d = Softmax(c) axis=0; y = Transpose(d)",
        /* Two views in one batch, as a siamese network has them. */
        "both = Concat(h,x) axis=0; bent2 = Tanh(both); a,b = Split(bent2) axis=0 num_outputs=2; y = Mul(a,b)",
        /* h[arange(N), h.argmax(1)] */
        PLACES
        "best = ArgMax(h) axis=1; at = Concat(column,best) axis=1; top = GatherND(h,at); u = Unsqueeze(top,second)\n"
        "y = Add(h,u)",
        /* A constant of the batch's shape that is the same for every sample. */
        PLACES "tensor row f[1,4] 1 2 3 4; ones = Equal(column,column); c = Cast(ones) to=1; table = Mul(c,row)\n"
               "y = Mul(h,table)",
        SCORES "loss = SoftmaxCrossEntropyLoss(scores,labels) ignore_index=-100",
        SCORES "ce = SoftmaxCrossEntropyLoss(scores,labels) ignore_index=-100; tensor half f[] 0.5\n"
               "decay = ReduceSumSquare(w) keepdims=0; a = Mul(half,ce); loss = Add(a,decay)",
        MASKED "loss = Div(total,count)",
        MASKED "tensor least f[] 1; safe = Clip(count,least); loss = Div(total,safe)",
        "squares = Mul(h,h); a = ReduceMean(squares) keepdims=0; b = ReduceMean(h) keepdims=0; loss = Sub(a,b)",
        /* The batch's size as a length, in indexes, as the divisor of a mean, or cancelled out. */
        COUNT "tensor rest l[2] 2 2; cube = Concat(list,rest) axis=0; a = Reshape(h,cube); s = Shape(a)\n"
              "last = Gather(s,one); d = Cast(last) to=1; b = Div(a,d); y = Reshape(b,shape)",
        ONES "token = Mul(ones,w); both = Concat(token,h) axis=1; m = ReduceMean(both,second); y = Add(h,m)",
        ONES "a = Slice(ones,first,second,first); y = Add(h,a)",
        COUNT "tensor row f[1,4]; times = Concat(list,second) axis=0; tiled = Tile(row,times); y = Add(h,tiled)",
        COUNT "all = Size(h); width = Div(all,n); d = Cast(width) to=1; y = Div(h,d)",
        COUNT "tensor far l[1] 99; both = Concat(h,x) axis=0; a = Slice(both,first,list); b = Slice(both,list,far)\n"
              "y = Mul(a,b)",
        COUNT "tensor flat l[1] -1; k = Transpose(h); line = Reshape(k,flat); best = ArgMax(h) axis=1\n"
              "offset = Mul(best,n); at = Add(offset,column); top = Gather(line,at); y = Add(h,top)",
        COUNT "total = ReduceSumSquare(h) keepdims=0; loss = Div(total,size)",
        ONES "spread = Mul(ones,w); a = ReduceMean(spread) keepdims=0; b = ReduceMean(h) keepdims=0; loss = Add(a,b)",
    };
    static const char *const splits[] = {TIGHT, "'parallel': {'data': 2}", "'train': {'micro_batch': 1}",
                                         "'train': {'batch': 5}"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const outcome whole = run("N", cases[i], "", NULL);
        for (size_t k = 0; k < sizeof splits / sizeof *splits; k++)
            assert_same(run("N", cases[i], splits[k], NULL), whole);
    }
}

static void a_fixed_batch_size_is_split_too(void **state)
{
    (void)state;
    static const char *const cases[] = {"y = Tanh(h)", "squares = Mul(h,h); loss = ReduceMean(squares) keepdims=0",
                                        SCORES "loss = SoftmaxCrossEntropyLoss(scores,labels) ignore_index=-100"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const outcome whole = run("N", cases[i], "", NULL);
        assert_same(run("5", cases[i], "", NULL), whole);
        assert_same(run("5", cases[i], "'parallel': {'data': 2}", NULL), whole);
    }
}

static void samples_that_mix_are_split_only_when_asked(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "m = ReduceMean(h,first); y = Sub(h,m)",
        "m = ReduceMax(h); y = Div(h,m)",
        "y = Softmax(h) axis=0",
        "y = CumSum(h,zero)",
        (PLACES "ramp = Cast(column) to=1; y = Mul(h,ramp)"),
        (PLACES "early = Less(column,one); y = Where(early,x,h)"),
        "k = Transpose(h); pairs = MatMul(h,k); y = MatMul(pairs,x)",
        "tensor last l[1] -1; tensor far l[1] -99; flipped = Slice(h,last,far,first,last); y = Add(h,flipped)",
        "tensor far l[1] 99; a = Slice(h,second,far,first); b = Slice(h,first,second,first); y = Concat(a,b) axis=0",
        "best = ArgMax(h) axis=1 keepdims=0; tensor two l[] 2; at = Mod(best,two); y = Gather(h,at)",
        "loss = ReduceSumSquare(h) keepdims=0",
        "m = ReduceMean(h) keepdims=0; loss = Mul(m,m)",
        (MASKED "a = Div(total,count); b = ReduceMean(h) keepdims=0; loss = Add(a,b)"),
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const outcome whole = run("N", cases[i], "", NULL);
        assert_int_equal(run("N", cases[i], TIGHT, "budget").status, SNUG_OVER_BUDGET);
        assert_int_equal(run("N", cases[i], "'parallel': {'data': 2}", "train.micro_batch splits it").status,
                         SNUG_BAD_INPUT);
        assert_same(run("N", cases[i], "'train': {'batch': 5}", NULL), whole);
        if (!strstr(cases[i], "Div(total"))
            run("N", cases[i], "'parallel': {'data': 2}, 'train': {'micro_batch': 6}", NULL);
    }
}

static void a_batch_whose_size_is_a_number_stays_whole(void **state)
{
    (void)state;
    static const char *const cases[] = {
        COUNT "y = Div(h,size)",
        "all = Size(x); size = Cast(all) to=1; root = Sqrt(size); y = Mul(h,root)",
        "k = Transpose(h); s = Shape(k) start=-1; size = Cast(s) to=1; y = Add(h,size)",
        COUNT "tensor most f[] 8; least = Min(size,most); y = Div(h,least)",
        COUNT "tensor few l[] 8; many = Greater(n,few)\n"
              "y = If(many) then_branch={ a = Tanh(h); output a } else_branch={ b = Relu(h); output b }",
        ONES "count = ReduceSum(ones); y = Div(h,count)",
        ONES "share = Softmax(ones) axis=0; y = Mul(h,share)",
        ONES "s = Shape(ones); again = Gather(s,zero); d = Cast(again) to=1; y = Div(h,d)",
        COUNT "tensor table f[16,4]; own = Gather(table,rows); y = Add(h,own)",
        COUNT "tensor table f[16,4]; own = Slice(table,first,list); y = Add(h,own)",
        COUNT "tensor table f[16,4]; one_row = Gather(table,n); y = Add(h,one_row)",
        COUNT "cut = Slice(wide,first,list,second); m = ReduceSum(cut,second); y = Add(h,m)",
        COUNT "m = ReduceMean(h) keepdims=0; loss = Div(m,size)",
        COUNT "m = ReduceMean(h) keepdims=0; decay = ReduceSumSquare(w) keepdims=0; d = Div(decay,size)\n"
              "loss = Add(m,d)",
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const outcome whole = run("N", cases[i], "", NULL);
        assert_int_equal(run("N", cases[i], TIGHT, "budget").status, SNUG_OVER_BUDGET);
        assert_int_equal(run("N", cases[i], "'parallel': {'data': 2}", "uses the size of the batch").status,
                         SNUG_BAD_INPUT);
        assert_same(run("N", cases[i], "'train': {'batch': 5}", NULL), whole);
    }
    assert_same(run("N", cases[0], "", NULL), run("N", "tensor size f[] 12; y = Div(h,size)", "", NULL));
}

static void a_fixed_batch_size_holds_for_samples_that_mix(void **state)
{
    (void)state;
    static const char centred[] = "m = ReduceMean(h,first); y = Sub(h,m)";
    assert_same(run("12", centred, "'train': {'batch': 12}", NULL), run("N", centred, "", NULL));
    assert_int_equal(run("4", centred, "", "fixed batch size of 4").status, SNUG_BAD_INPUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_that_stay_apart_are_split),
        cmocka_unit_test(a_fixed_batch_size_is_split_too),
        cmocka_unit_test(samples_that_mix_are_split_only_when_asked),
        cmocka_unit_test(a_batch_whose_size_is_a_number_stays_whole),
        cmocka_unit_test(a_fixed_batch_size_holds_for_samples_that_mix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
