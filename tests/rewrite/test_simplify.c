#include "trial.h"

#include <math.h>

static snug_value gather(snug_value x, snug_value places, int64_t axis, int64_t frozen_index)
{
    return graph->add(graph, "gather", SNUG_VALUES(x, places),
                      SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INT("frozen_index", frozen_index)));
}

static snug_value convolve(snug_value x, snug_value w)
{
    const int64_t one[] = {1}, zeros[] = {0, 0};
    return graph->add(
        graph, "conv", SNUG_VALUES(x, w),
        SNUG_ATTRS(SNUG_INTS("strides", one, 1), SNUG_INTS("dilations", one, 1), SNUG_INTS("pads", zeros, 2)));
}

REWRITE_CASE(identities_vanish, "all=0")
{
    snug_value x = minus(plus(weight(DIMS(3, 1, 4)), number(0)), number(0));
    x = over(times(x, emit_filled(graph, snug_type_of(graph, x), 1)), number(1));
    x = apply("neg", apply("neg", apply("copy", reshape(x, DIMS(3, 1, 4)))));
    x = emit_where(graph, emit_scalar(graph, SNUG_BOOL, 1), along("concat", x, 0), number(2));
    x = graph->add(graph, "concat", SNUG_VALUES(emit_narrow(graph, x, 2, 1, 0), x), SNUG_ATTRS(SNUG_INT("axis", 2)));
    return scale(scale(emit_with_scalar(graph, "pow", reduce("sum", x, 2), 1), 4), 0.25);
}

REWRITE_CASE(identities_still_broadcast, "add=0")
{
    return plus(weight(DIMS(4)), emit_filled(graph, &(snug_type){SNUG_F32, 2, {3, 4}}, 0));
}

REWRITE_CASE(near_identities_stay, "sub=1 mul=1 add=1")
{
    return times(plus(minus(number(0), weight(DIMS(4))), number(1e-3)), number(0));
}

REWRITE_CASE(small_powers_become_products_and_roots, "pow=0 rsqrt=2 reciprocal=0 div=0")
{
    const snug_value x = weight(DIMS(5)), positive = plus(emit_with_scalar(graph, "pow", x, 2), number(1));
    const snug_value root = emit_with_scalar(graph, "pow", plus(positive, number(1)), 0.5);
    return plus(plus(emit_with_scalar(graph, "pow", x, 3), emit_with_scalar(graph, "pow", positive, -0.5)),
                pick(2) ? over(number(1), root) : apply("reciprocal", root));
}

REWRITE_CASE(a_transpose_between_reshapes_is_one_transpose, "transpose=1 all=1")
{
    const snug_value x = reshape(weight(DIMS(2, 3, 4, 5)), DIMS(6, 4, 5));
    return reshape(transpose(x, DIMS(0, 2, 1)), DIMS(2, 3, 5, 4));
}

REWRITE_CASE(views_that_undo_each_other_vanish, "all=0")
{
    const snug_value heads = transpose(reshape(weight(DIMS(2, 3, 20)), DIMS(2, 3, 4, 5)), DIMS(0, 2, 1, 3));
    const snug_value again = reshape(reshape(heads, DIMS(8, 3, 5)), DIMS(2, 4, 3, 5));
    return reshape(transpose(again, DIMS(0, 2, 1, 3)), DIMS(2, 3, 20));
}

REWRITE_CASE(a_reshape_that_cuts_across_a_transpose_stays, "transpose=2 reshape=1")
{
    return transpose(reshape(transpose(weight(DIMS(2, 3)), DIMS(1, 0)), DIMS(2, 3)), DIMS(1, 0));
}

REWRITE_CASE(slices_of_slices_merge, "slice=1")
{
    return emit_narrow(graph, gather(weight(DIMS(3, 9)), indexes(DIMS(1, 3, 5, 7)), 1, -1), 1, 1, 2);
}

REWRITE_CASE(only_exact_casts_merge, "cast=3")
{
    const snug_value exact = emit_cast(graph, emit_cast(graph, flags(DIMS(6)), SNUG_I64), SNUG_F32);
    return times(exact, emit_cast(graph, emit_cast(graph, weight(DIMS(6)), SNUG_BF16), SNUG_F32));
}

REWRITE_CASE(repeated_work_is_done_once, "add=1 exp=1")
{
    const snug_value x = weight(DIMS(5));
    return times(apply("exp", plus(x, number(0.5))), apply("exp", plus(x, number(0.5))));
}

REWRITE_CASE(different_work_stays_apart, "dropout=2 sub=2 add=2")
{
    const snug_value x = weight(DIMS(40)), y = weight(DIMS(40));
    const snug_value dropped = times(emit_dropout(graph, x, 0.5, 1, -1), emit_dropout(graph, x, 0.5, 2, -1));
    return times(times(dropped, times(minus(x, y), minus(y, x))), times(plus(x, number(1)), plus(x, number(2))));
}

REWRITE_CASE(broadcasting_comes_last_but_not_after_dropout, "exp=1 expand=1 dropout=1")
{
    const snug_value wide = emit_expand(graph, weight(DIMS(1, 4)), DIMS(9, 4));
    return emit_dropout(graph, plus(apply("exp", wide), wide), 0.5, 0, -1);
}

REWRITE_CASE(matmul_takes_transposes_and_a_bias, "matmul+transpose_a+transpose_b+input2=1 all=1")
{
    const snug_value w = emit_expand(graph, transpose(weight(DIMS(5, 4)), DIMS(1, 0)), DIMS(2, 4, 5));
    return plus(matmul(transpose(weight(DIMS(2, 4, 3)), DIMS(0, 2, 1)), w), reshape(weight(DIMS(5)), DIMS(1, 5)));
}

REWRITE_CASE(matmul_leaves_what_is_no_bias, "matmul=2 matmul+input2=0 transpose=1")
{
    const snug_value x = transpose(weight(DIMS(3, 2, 4)), DIMS(1, 0, 2));
    const snug_value by_rows = plus(matmul(x, weight(DIMS(4, 3))), weight(DIMS(3, 1)));
    const snug_value shared = matmul(by_rows, weight(DIMS(3, 3)));
    return times(plus(shared, weight(DIMS(3))), shared);
}

REWRITE_CASE(conv_takes_a_bias_by_channel_only, "conv=2 conv+input2=1 add=1")
{
    const snug_value y = plus(convolve(weight(DIMS(2, 3, 4)), weight(DIMS(4, 3, 1))), weight(DIMS(4, 1)));
    return plus(convolve(y, weight(DIMS(4, 4, 1))), weight(DIMS(4)));
}

REWRITE_CASE(a_regular_gather_is_a_view, "gather=0")
{
    const snug_value table = weight(DIMS(6, 2)), rising = emit_expand(graph, indexes(DIMS(1, 2, 3)), DIMS(4, 3));
    return times(gather(table, rising, 0, 0), gather(table, indexes(DIMS(-1, -1, -1)), 0, -1));
}

REWRITE_CASE(an_irregular_or_frozen_gather_stays, "gather=3")
{
    const snug_value table = weight(DIMS(6, 2)), frozen = gather(table, indexes(DIMS(0, 1, 2)), 0, 1);
    return times(times(frozen, gather(table, indexes(DIMS(0, 1, 3)), 0, -1)),
                 gather(table, indexes(DIMS(2, 1, 0)), 0, -1));
}

REWRITE_CASE(slices_that_cover_a_tensor_are_a_split, "split=1 slice=0")
{
    const snug_value x = weight(DIMS(2, 5)), last = apply("exp", emit_narrow(graph, x, 1, 3, 2));
    return times(times(last, emit_narrow(graph, x, 1, 0, 2)), gather(x, indexes(DIMS(2)), 1, -1));
}

REWRITE_CASE(slices_with_a_gap_stay, "split=0 slice=2")
{
    const snug_value x = weight(DIMS(2, 5));
    return times(emit_narrow(graph, x, 1, 3, 2), emit_narrow(graph, x, 1, 0, 2));
}

static snug_value pass_messages(snug_value places)
{
    const snug_value x = weight(DIMS(2, 4, 3)), everywhere = emit_expand(graph, places, DIMS(2, 3, 3));
    const snug_value sent =
        graph->add(graph, "gather_elements", SNUG_VALUES(x, everywhere), SNUG_ATTRS(SNUG_INT("axis", 1)));
    return graph->add(graph, "scatter_elements", SNUG_VALUES(x, everywhere, sent),
                      SNUG_ATTRS(SNUG_INT("axis", 1), SNUG_STRING("reduction", "add")));
}

REWRITE_CASE(indexing_by_whole_slices_is_found, "gather=1 index_add=1 gather_elements=0 scatter_elements=0")
{
    return pass_messages(reshape(indexes(DIMS(3, 0, -1)), DIMS(3, 1)));
}

REWRITE_CASE(indexing_by_elements_stays, "gather_elements=1 scatter_elements=1")
{
    return pass_messages(indexes(DIMS(3, 0, -1)));
}

static snug_value long_chain(void)
{
    snug_value x = weight(DIMS(2, 3));
    for (int i = 0; i < 5000; i++)
        x = reshape(transpose(plus(reshape(x, DIMS(1, 6)), number(0)), DIMS(1, 0)), DIMS(2, 3));
    return apply("exp", x);
}

static void a_long_chain_collapses_whole(void **state)
{
    (void)state;
    check_rewrite(long_chain, "all=1", 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(identities_vanish),
        cmocka_unit_test(identities_still_broadcast),
        cmocka_unit_test(near_identities_stay),
        cmocka_unit_test(small_powers_become_products_and_roots),
        cmocka_unit_test(a_transpose_between_reshapes_is_one_transpose),
        cmocka_unit_test(views_that_undo_each_other_vanish),
        cmocka_unit_test(a_reshape_that_cuts_across_a_transpose_stays),
        cmocka_unit_test(slices_of_slices_merge),
        cmocka_unit_test(only_exact_casts_merge),
        cmocka_unit_test(repeated_work_is_done_once),
        cmocka_unit_test(different_work_stays_apart),
        cmocka_unit_test(broadcasting_comes_last_but_not_after_dropout),
        cmocka_unit_test(matmul_takes_transposes_and_a_bias),
        cmocka_unit_test(matmul_leaves_what_is_no_bias),
        cmocka_unit_test(conv_takes_a_bias_by_channel_only),
        cmocka_unit_test(a_regular_gather_is_a_view),
        cmocka_unit_test(an_irregular_or_frozen_gather_stays),
        cmocka_unit_test(slices_that_cover_a_tensor_are_a_split),
        cmocka_unit_test(slices_with_a_gap_stay),
        cmocka_unit_test(indexing_by_whole_slices_is_found),
        cmocka_unit_test(indexing_by_elements_stays),
        cmocka_unit_test(a_long_chain_collapses_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
