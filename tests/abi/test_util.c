/* The inline helpers of snug/util.h. */
#include "support/harness.h"

#include <math.h>
#include <snug/util.h>

static double stored(snug_dtype dtype, double value)
{
    snug_element element;
    snug_store_real(&element, dtype, 0, value);
    return snug_load_real(&element, dtype, 0);
}

static void an_element_at_any_address_round_trips_and_spares_its_neighbours(void **state)
{
    (void)state;
    for (snug_dtype dtype = SNUG_F32; dtype <= SNUG_F64; dtype++) {
        unsigned char bytes[32];
        memset(bytes, 0xAA, sizeof bytes);
        const int64_t size = snug_dtype_bytes(dtype);
        snug_store_real(bytes + 1, dtype, 2, 96);
        assert_true(snug_load_real(bytes + 1, dtype, 2) == (dtype == SNUG_BOOL ? 1 : 96));
        assert_int_equal(bytes[2 * size], 0xAA);
        assert_int_equal(bytes[1 + 3 * size], 0xAA);
    }
}

static void reals_round_or_saturate(void **state)
{
    (void)state;
    assert_true(stored(SNUG_BF16, 257) == 256 && stored(SNUG_F16, 2051) == 2052 && isinf(stored(SNUG_F16, 65520)));
    assert_true(stored(SNUG_I32, -2.9) == -2 && stored(SNUG_I32, 1e10) == INT32_MAX);
    assert_true(stored(SNUG_U8, -1) == 0 && stored(SNUG_U8, 300) == 255);
    assert_true(stored(SNUG_I64, NAN) == 0 && stored(SNUG_I64, -INFINITY) == -0x1p63);
    assert_true(stored(SNUG_BOOL, 0.25) == 1);
}

static void integers_are_exact_or_keep_their_low_bits(void **state)
{
    (void)state;
    snug_element element;
    snug_store_integer(&element, SNUG_I64, 0, INT64_MAX - 1);
    assert_true(snug_load_integer(&element, SNUG_I64, 0) == INT64_MAX - 1);
    snug_store_integer(&element, SNUG_U8, 0, 258);
    assert_int_equal(snug_load_integer(&element, SNUG_U8, 0), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_element_at_any_address_round_trips_and_spares_its_neighbours),
        cmocka_unit_test(reals_round_or_saturate),
        cmocka_unit_test(integers_are_exact_or_keep_their_low_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
