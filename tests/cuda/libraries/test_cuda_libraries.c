/* The routes through cuBLASLt and cuDNN that the table of cases does not reach, and which of them a node takes. */
#include "kernels/trial.h"
#include "observe.h"

#include <stdlib.h>

#define WITHOUT_CUDNN ", 'cudnn': false"
#define ROUND_CONVOLUTION "conv([2,8,6,5] last, [16,8,3,3], [16] f32) pads=1,1,1,1"

static void require_cudnn(void)
{
    if (!SNUG_HAS_CUDNN) {
        print_message("Skipping: cuDNN's headers are not installed.\n");
        skip();
    }
}

static void odd_sizes_are_padded_onto_tensor_cores_in_pieces(void **state)
{
    (void)state;
    FOR_EACH (text, "matmul([136,128], [259,128], [259] f32) transpose_b=1", "matmul([259,129] swapped, [129,131])",
              "matmul([2,128,130] inset, [2,130,128])") {
        expect_right(NULL, TUNED, text);
        emulation_configure("");
        assert_int_equal(observe(NULL, SNUG_BF16, text).status, SNUG_OK);
        assert_true(emulation_count("product on tensor cores") > 0);
        assert_int_equal(emulation_count("product off tensor cores"), 0);
    }
}

static void operands_that_cannot_be_addressed_go_in_pieces(void **state)
{
    (void)state;
    FOR_EACH (text, "matmul([700,30] stepped, [30,5], [5] f32)", "matmul([5,30], [30,700] stepped, [700] f32)",
              "matmul([300,6,7] stepped, [300,7,3])", "matmul([257,70] stepped, [70,9], [9] f32)")
        expect_right(NULL, WHOLE, text);
}

static void batches_of_any_length_and_layout_work(void **state)
{
    (void)state;
    expect_right(NULL, WHOLE | FLOAT32, "matmul([70001,1,2], [70001,2,1])");
    FOR_EACH (text, "x = [9,3,10,4]; q = transpose(x) axes=0,2,1,3; matmul(q, q) transpose_b=1",
              "matmul([9,1,3,5], [1,10,5,3], [3] f32)")
        expect_right(NULL, TUNED, text);
}

static void random_convolutions_are_right_on_both_routes(void **state)
{
    (void)state;
    uint64_t seed = 7;
    for (int round = 0; round < 12; round++) {
        int n[13];
        for (int i = 0; i < 13; i++)
            n[i] = (int)test_random_below(&seed, 3);
        const int groups = 1 + n[0];
        const char *text =
            json_text("conv([3,%d,%d,17] last, [%d,%d,%d,%d], [%d] f32) groups=%d strides=%d,%d "
                      "dilations=%d,%d pads=%d,%d,%d,%d",
                      groups * (3 + n[1]), 9 + n[2], groups * 5, 3 + n[1], 1 + n[3], 1 + n[4], groups * 5, groups,
                      1 + n[5], 1 + n[6], 1 + n[7], 1 + n[8], n[9], n[10], n[11], n[12]);
        expect_right(NULL, WHOLE, text);
        expect_right(WITHOUT_CUDNN, WHOLE, text);
    }
}

/* The second run is a graph, in which what follows must wait for all of cuDNN's streams. */
static void groups_on_streams_of_their_own_are_waited_for(void **state)
{
    (void)state;
    for (int groups = 2; groups <= 4; groups += 2)
        expect_right(NULL, TUNED,
                     json_text("tanh([2,8,5,5] last); conv(_, [8,%d,3,3]) groups=%d; tanh(_)", 8 / groups, groups));
}

static void a_sum_of_gradients_joins_the_product_before_it(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"x = [9,16]; y = tanh(x); a = matmul(y, [16,16]); add(a, y)", "op=cuda::matmul_add"},
        {"x = [2,8,5,5] last; y = tanh(x); a = conv(y, [8,8,3,3]) pads=1,1,1,1; add(a, y)",
         "op=cuda::conv_grad_input_add"},
        {"x = [2,8,5,5] last; y = tanh(x); a = conv(y, [8,8,2,2]) pads=0,1,1,0; add(a, y)",
         "op=cuda::conv_grad_input_add"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        expect_right(NULL, TUNED, cases[i][0]);
        expect_right(WITHOUT_CUDNN, TUNED, cases[i][0]);
        assert_contains(observe(NULL, SNUG_F32, cases[i][0]).events, cases[i][1]);
    }
}

/* TF32 loses the last bit of 1 + 2^-20. */
static void tf32_is_used_only_when_the_manifest_asks(void **state)
{
    (void)state;
#define NEAR_ONE "in=1.00000095:1.00000096"
    FOR_EACH (text, "matmul([4,4] " NEAR_ONE ", [4,4] " NEAR_ONE ")",
              "conv([1,4,2,2] " NEAR_ONE ", [4,4,1,1] " NEAR_ONE ")") {
        assert_true(observe(NULL, SNUG_F32, text).first > 4);
        assert_true(observe(", 'tf32': true", SNUG_F32, text).first == 4);
    }
}

static void convolutions_take_cudnn_and_its_tensor_cores(void **state)
{
    (void)state;
    require_cudnn();
    FOR_EACH (text, ROUND_CONVOLUTION, "conv([2,8,6,6] last, [16,8,3,3]) strides=2,2 pads=0,0,1,1",
              "conv([2,8,9], [8,8,3])") {
        const observed seen = observe(NULL, SNUG_F16, text);
        assert_contains(seen.events, "kernel=cuDNN convolution");
        assert_null(strstr(seen.events, "cuBLASLt"));
    }
    assert_true(emulation_count("convolution on tensor cores") > 0);
    assert_int_equal(emulation_count("convolution off tensor cores"), 0);
}

static void cudnn_is_not_started_unless_it_is_needed_and_wanted(void **state)
{
    (void)state;
    assert_contains(observe(WITHOUT_CUDNN, SNUG_F32, ROUND_CONVOLUTION).events, "kernel=cuBLASLt convolution");
    assert_contains(observe(NULL, SNUG_F32, "matmul([3,4], [4,5])").events, "kernel=cuBLASLt product");
    assert_int_equal(emulation_count("cudnnCreate"), 0);
}

static void cudnn_is_asked_once_for_each_shape(void **state)
{
    (void)state;
    require_cudnn();
    observe(NULL, SNUG_F32, "a = conv([2,8,5,5], [8,8,3,3]) pads=1,1,1,1");
    const int64_t once = emulation_count("cuDNN's plan");
    emulation_configure("");
    observe(NULL, SNUG_F32, "a = conv([2,8,5,5], [8,8,3,3]) pads=1,1,1,1; conv(a, [8,8,3,3]) pads=1,1,1,1");
    assert_true(once > 0);
    assert_int_equal(emulation_count("cuDNN's plan"), once);
}

static void what_a_library_declines_takes_another_route_and_says_so(void **state)
{
    (void)state;
    const char *product = "matmul([3,4], [4,5])";
    const float wanted = observe(NULL, SNUG_F32, product).first;
    emulation_inject("cublasLtMatmulAlgoGetHeuristic", 1, cudaErrorNotSupported);
    observed seen = observe(NULL, SNUG_F32, product);
    assert_contains(seen.events, "cuBLASLt declines a float32 product");
    assert_near(seen.first, wanted, 1e-6);

    require_cudnn();
    seen = observe(NULL, SNUG_F32, "conv([1,2,5,5,5], [2,2,2,2,2]) dilations=2,1,1");
    assert_contains(seen.events, "cuDNN declines a convolution");
    assert_contains(seen.events, "kernel=cuBLASLt convolution");
    emulation_inject("cudnnCreate", 1, cudaErrorUnknown);
    seen = observe(NULL, SNUG_F32, ROUND_CONVOLUTION);
    assert_contains(seen.events, "cuDNN could not start");
    assert_contains(seen.events, "kernel=cuBLASLt convolution");
}

static void a_library_that_fails_is_named_with_the_node(void **state)
{
    (void)state;
    emulation_inject("cublasLtCreate", 1, cudaErrorMemoryAllocation);
    assert_int_equal(observe(NULL, SNUG_F32, "matmul([3,4], [4,5])").status, SNUG_OUT_OF_MEMORY);
    emulation_inject("cublasLtMatmul", 1, cudaErrorUnknown);
    observed seen = observe(NULL, SNUG_F32, "matmul([3,4], [4,5])");
    assert_int_equal(seen.status, SNUG_FAILED);
    assert_contains(seen.message, PROGRAM_NODE);
    assert_contains(seen.message, "cuBLASLt could not multiply");

    require_cudnn();
    emulation_inject("cudnnBackendExecute", 1, cudaErrorUnknown);
    seen = observe(NULL, SNUG_F32, ROUND_CONVOLUTION);
    assert_int_equal(seen.status, SNUG_FAILED);
    assert_contains(seen.message, PROGRAM_NODE);
    assert_contains(seen.message, "set device.cudnn to false");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(odd_sizes_are_padded_onto_tensor_cores_in_pieces),
        TEST(operands_that_cannot_be_addressed_go_in_pieces),
        TEST(batches_of_any_length_and_layout_work),
        TEST(random_convolutions_are_right_on_both_routes),
        TEST(groups_on_streams_of_their_own_are_waited_for),
        TEST(a_sum_of_gradients_joins_the_product_before_it),
        TEST(tf32_is_used_only_when_the_manifest_asks),
        TEST(convolutions_take_cudnn_and_its_tensor_cores),
        TEST(cudnn_is_not_started_unless_it_is_needed_and_wanted),
        TEST(cudnn_is_asked_once_for_each_shape),
        TEST(what_a_library_declines_takes_another_route_and_says_so),
        TEST(a_library_that_fails_is_named_with_the_node),
    };
    return cmocka_run_group_tests_name("cuda_libraries", tests, NULL, NULL);
}
