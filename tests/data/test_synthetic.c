#include "driver.h"

#include <math.h>

static const consumer model = {.inputs = {INPUT("x", F32, 501), INPUT("mask", I32, 3), INPUT("half", BF16, 5)},
                               .target = {"labels", {SNUG_I64, 2, {1, 20}}, {-7, 7, -100}}};

static void test_values_suit_each_field(void **state)
{
    driver test;
    double sum = 0, squares = 0;
    int seen[7] = {0};
    (void)state;
    assert_loads(&test, "synthetic", &model, "");
    assert_int_equal(test.info.samples, SNUG_ENDLESS);
    for (int64_t i = 0; i < 64 * 501; i++) {
        const double value = driver_value(&test, "x", i);
        assert_true(value >= -1 && value < 1);
        sum += value;
        squares += value * value;
    }
    assert_near(sum / (64 * 501), 0, 0.02);
    assert_near(squares / (64 * 501), 1.0 / 3, 0.02);
    for (int64_t i = 0; i < 64 * 3; i++)
        assert_true(driver_value(&test, "mask", i) == 1 && fabs(driver_value(&test, "half", i)) <= 1);
    for (int64_t i = 0; i < 64 * 20; i++) {
        const int label = (int)driver_value(&test, "labels", i);
        assert_in_range(label, 0, 6);
        seen[label]++;
    }
    for (int label = 0; label < 7; label++)
        assert_in_range(seen[label], 120, 250);
    driver_close(&test);
}

static void test_a_sample_depends_on_seed_and_index_alone(void **state)
{
    driver test;
    (void)state;
    assert_loads(&test, "synthetic", &model, "");
    const double wanted = driver_value(&test, "x", 9 * 501 + 500);
    assert_true(wanted != driver_value(&test, "x", 8 * 501 + 500));
    test.request.epoch = 3;
    assert_int_equal(driver_read_range(&test, 9, 1), SNUG_OK);
    assert_true(driver_value(&test, "x", 500) == wanted);
    test.request.seed = 1;
    assert_int_equal(driver_read_range(&test, 9, 1), SNUG_OK);
    assert_true(driver_value(&test, "x", 500) != wanted);
    driver_close(&test);
    check_allocation_failures("synthetic", &model, "");
}

static void test_real_targets_are_probabilities(void **state)
{
    driver test;
    (void)state;
    assert_loads(&test, "synthetic", &(consumer){.target = REAL_TARGET}, "");
    for (int64_t i = 0; i < 64; i++)
        assert_near(driver_value(&test, "labels", i), 0.5, 0.5);
    driver_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_suit_each_field),
        cmocka_unit_test(test_a_sample_depends_on_seed_and_index_alone),
        cmocka_unit_test(test_real_targets_are_probabilities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
