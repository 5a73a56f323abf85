/* What the `cuda` kernels fuse and compile. The table's family `region` checks their numbers. */
#include "libraries/observe.h"

#include <stdlib.h>

#define LAYER "matmul([300,72], [136,72] in=-0.2:0.2, [136] f32) transpose_b=1; gelu(_)"

static observed compiled_from(const char *threshold, const char *text)
{
    setenv("SNUG_CUDA_COMPILE_FROM", threshold, 1);
    return observe(NULL, SNUG_BF16, text);
}

static int count_of(const char *events, const char *word)
{
    int count = 0;
    for (; (events = strstr(events, word)); events++)
        count++;
    return count;
}

static void only_large_nodes_are_compiled(void **state)
{
    (void)state;
    assert_int_equal(count_of(compiled_from("", LAYER).events, "kernel=product"), 0);
    assert_int_equal(count_of(compiled_from("never", "gelu([600,512])").events, "kernel=sweep"), 0);
    assert_int_equal(emulation_count("nvrtcCompileProgram"), 0);
    assert_contains(compiled_from("", "gelu([600,512])").events, "kernel=sweep gelu");
    assert_contains(compiled_from("0", LAYER).events, "kernel=product");
}

static void a_recipe_is_compiled_once(void **state)
{
    (void)state;
    compiled_from("0", "matmul([64,64], [64,64], [64] f32); matmul(_, [64,64], [64] f32)");
    const int64_t two = emulation_count("nvrtcCompileProgram");
    compiled_from("0",
                  "matmul([64,64], [64,64], [64] f32); matmul(_, [64,64], [64] f32); matmul(_, [64,64], [64] f32)");
    assert_int_equal(emulation_count("nvrtcCompileProgram"), 2 * two);
}

static void failures_say_what_to_do(void **state)
{
    (void)state;
    emulation_inject("nvrtcCompileProgram", 1, cudaErrorUnknown);
    observed seen = compiled_from("0", LAYER);
    assert_int_equal(seen.status, SNUG_FAILED);
    assert_contains(seen.message, "SNUG_CUDA_COMPILE_FROM=never");
    assert_contains(seen.message, "the emulation was told to fail");
    emulation_inject("cuModuleLoadData", 1, cudaErrorMemoryAllocation);
    assert_int_equal(compiled_from("0", LAYER).status, SNUG_OUT_OF_MEMORY);
    seen = compiled_from("many", LAYER);
    assert_int_equal(seen.status, SNUG_BAD_INPUT);
    assert_contains(seen.message, "SNUG_CUDA_COMPILE_FROM is \"many\"");
    assert_int_equal(emulation_count("cuModuleLoadData") - 1, emulation_count("cuModuleUnload"));
}

/* With one multiprocessor, the least tile that covers the result is the quickest. */
static void every_tiling_is_right(void **state)
{
    (void)state;
    static const int tiles[][2] = {{128, 256}, {256, 128}, {128, 192}, {128, 128}, {256, 64}, {128, 64}};
    emulation_configure("processors=1");
    for (size_t i = 0; i < sizeof tiles / sizeof *tiles; i++) {
        const int rows = tiles[i][0] - 3, columns = tiles[i][1] - 8;
        const char *text =
            json_text("matmul([%d,1032] frozen, [1032,%d] frozen in=-0.2:0.2, [%d] f32)", rows, columns, columns);
        assert_contains(compiled_from("0", text).events, json_text("kernel=product %dx%d", tiles[i][0], tiles[i][1]));
        expect_right(NULL, TUNED, text);
    }
}

/* One pass forwards, one over each gradient, and one over x. */
static void two_adapters_read_their_input_once_each_way(void **state)
{
    (void)state;
    const observed seen = compiled_from(
        "0", "x = [2,75,136] frozen; matmul(x, [8,136]) transpose_b=1; mul(_, 2); a = matmul(_, [72,8]) "
             "transpose_b=1; matmul(x, [8,136]) transpose_b=1; matmul(_, [72,8]) transpose_b=1; mul(_, a)");
    assert_int_equal(count_of(seen.events, "kernel=thin products"), 4);
}

static void rotary_positions_take_no_pass_of_their_own(void **state)
{
    (void)state;
    const observed seen = compiled_from(
        "0",
        "matmul([2,70,24], [24,128]); reshape(_) shape=2,70,2,64; transpose(_) axes=0,2,1,3; "
        "rotary(_, [1,1,70,32] f32 frozen, [1,1,70,32] f32 frozen); attention(_, [2,2,70,64], [2,2,70,64]) scale=0.1");
    assert_contains(seen.events, "kernel=flash attention gradient");
    assert_int_equal(count_of(seen.events, "kernel=rotary"), 0);
}

static void an_odd_vocabulary_is_padded_only_where_the_copy_is_small(void **state)
{
    (void)state;
    for (int rows = 16; rows <= 64; rows *= 4) {
        const char *text = json_text(
            "matmul([%d,24], [259,24] frozen) transpose_b=1; cross_entropy(_, [%d] i64 in=0:259) axis=1", rows, rows);
        assert_int_equal(strstr(compiled_from("0", text).events, "unslice") != NULL, rows > 24);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_large_nodes_are_compiled),
        TEST(a_recipe_is_compiled_once),
        TEST(failures_say_what_to_do),
        TEST(every_tiling_is_right),
        TEST(two_adapters_read_their_input_once_each_way),
        TEST(an_odd_vocabulary_is_padded_only_where_the_copy_is_small),
        TEST(rotary_positions_take_no_pass_of_their_own),
    };
    return cmocka_run_group_tests_name("cuda_regions", tests, NULL, NULL);
}
