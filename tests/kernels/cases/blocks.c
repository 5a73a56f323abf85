/* Sizes and layouts on each side of the places where vector kernels cut their work into blocks, strips and parts. */
#include "kernels/table.h"

static void add_block_edges(void)
{
    add_case(WHOLE | FORWARD | FLOAT32, "add([3,1100], [1100]); mul(_, [3,1]); sub(_, [3,1100] stepped)");
    add_case(WHOLE | FORWARD, "mul([5,19,7,9] last, [5,19,1,1]); add(_, [7,1]); maximum(_, [5,19,7,9] spread)");
    add_case(TUNED | FORWARD,
             "dropout([3,19,9,7] last, key) rate=0.3 batch_axis=0; dropout([2,1301], key) rate=0.3 batch_axis=1");
    add_case(TUNED | FORWARD | EXACT, "copy([131,70] swapped); copy([3,700,5] last); copy([2,3,1501] last)");
    add_case(TUNED | FORWARD, "sum([70,1100]) axes=0; sum([3,1100,9] stepped) axes=1; sum([2,3,17000] inset) axes=0,2");
    add_case(TUNED | FORWARD, "sum([3,263,67] inset) axes=0,1; sum([2,131,1031]) axes=1; sum([301,70] spread) axes=0");
    add_case(TUNED | FORWARD, "norm([3,17003] inset); norm([40001])");
    add_case(TUNED | FLOAT32, "batch_norm([5,1030], [1030] f32, [1030] f32); relu(_)");
    add_case(TUNED | FLOAT32, "batch_norm([101,650], [650] f32, [650] f32)");
    add_case(TUNED | FORWARD, "x = [11,48,2000] last; batch_norm(x, [48] f32, [48] f32); relu(_); max(x) axes=0,2");
    add_case(TUNED | FLOAT32 | NO_DIFFERENCES, "batch_norm([11,48,2000] last, [48] f32, [48] f32)");
    add_case(TUNED, "batch_norm([3,3,61,63] last, [3] f32, [3] f32)");
    add_case(TUNED, "group_norm([2,1030,3] last, [1030] f32, [1030] f32) groups=5");
    add_case(TUNED | FORWARD, "index_add([9,700], [9] i64 in=-4:4) axis=0 size=5");
    add_case(TUNED | FORWARD | EXACT, "gather([2,19,5,7] last, [9] i32 in=-5:5) axis=2");
    add_case(TUNED | FORWARD, "index_add([2,19,9,7] last, [9] i32 in=-5:5) axis=2 size=5");
    add_case(
        TUNED | FORWARD | FLOAT32,
        "x = [5,70]; u = [9,70]; expand([9,1] i64 in=0:5) shape=9,70; scatter_elements(x, _, u) axis=0 reduction=add");
    /* More windows than the gradient looks at in one go. */
    add_case(TUNED | FORWARD | FLOAT32, "max_pool_grad([3,17,4000] last, [3,17,4001] last) kernel=2");
}

static void add_rectified_pools(void)
{
    FOR_EACH (pool, "avg_pool(_) kernel=2,2 strides=2,2", "avg_pool(_) kernel=3,2 pads=1,1,1,1 count_pad=1",
              "max_pool(_) kernel=2,2 strides=2,2", "max_pool(_) kernel=3,3 strides=2,2 pads=1,1,1,1") {
        add_case(TUNED | NO_DIFFERENCES, "conv([2,3,7,7] ties in=-2:3, [19,3,1,1] ties in=-2:3); relu(_); %s", pool);
        add_case(TUNED | NO_DIFFERENCES, "conv([2,3,7,7] ties in=-2:3, [19,3,1,1] ties in=-2:3); relu(_) output; %s",
                 pool);
        add_case(TUNED, "relu([2,19,7,7] last); %s", pool);
    }
}

static void add_sparse_sums(void)
{
    FOR_EACH (base, "[7,3,37]", "[7,3,37] last", "[7,3,37] spread", "[37]") {
        add_case(TUNED, "unslice([3,2,9]) starts=1,0,2 steps=2,1,3 shape=7,3,37; add(_, %s)", base);
        add_case(TUNED, "index_add([5,3,37], [5] i64 in=-2:3) axis=0 size=7 frozen_index=1; add(%s, _)", base);
    }
    add_case(TUNED | FORWARD, "unslice([70,3,41] swapped) starts=1,0,0 steps=1,1,1 shape=80,3,41; add(_, [80,3,41])");
    add_case(TUNED, "x = [4,19]; index_add(x, [4] i64 in=0:4) axis=0 size=4; add(_, x)");
}

static void add_narrow_gradients(void)
{
    FOR_EACH (dtype, "bf16", "f16")
        FOR_EACH (update, "sgd_update([1301], g, 0.1, 0.5, []{1} bool)",
                  "sgd_update([1301], g, 0.1, 0.5, []{1} bool, [1301], []{2}) momentum=0.9",
                  "adam_update([1301], g, 0.1, 0.5, []{1} bool, [1301], [1301] in=0:1, []{3})",
                  "sgd_update(g, g, 0.1, 0.5, []{1} bool)")
            add_case(TUNED | FORWARD | FLOAT32, "g = cast([1301] %s) to=%d; norm(g); %s", dtype, SNUG_F32, update);
}

void add_block_cases(void)
{
    add_block_edges();
    add_rectified_pools();
    add_sparse_sums();
    add_narrow_gradients();
}
