/* The table's checks must catch a kernel that is wrong, in each of the ways that they claim to. */
#include "checks.h"
#include "table.h"

#include <snug/kernel.h>

static enum {
    NO_FAULT,
    IS_SLIGHTLY_OFF,
    WRITES_PAST_OUTPUT,
    WRITES_BEFORE_OUTPUT,
    WRITES_PAST_WORKSPACE,
    CHANGES_INPUT,
    SKIPS_AN_ELEMENT,
    READS_WORKSPACE,
    DEPENDS_ON_ADDRESS,
    BREAKS_IN_PLACE,
    DECLINES,
    FAULTS
} fault;

static snug_status run_neg(snug_host *host, const snug_launch *launch)
{
    (void)host;
    float *x = launch->inputs->data, *y = launch->outputs->data;
    uint8_t *workspace = launch->workspace;
    const int64_t count = snug_type_elements(&launch->outputs->type);
    if (fault == BREAKS_IN_PLACE)
        y[0] = 0;
    for (int64_t i = fault == SKIPS_AN_ELEMENT; i < count; i++)
        y[i] = -x[i];
    /* Some of these change only the last bits, which no tolerance would notice. */
    switch (fault) {
    case IS_SLIGHTLY_OFF: y[1] *= 1.001F; break;
    case WRITES_PAST_OUTPUT: y[count] = 0; break;
    case WRITES_BEFORE_OUTPUT: y[-1] = 0; break;
    case WRITES_PAST_WORKSPACE: workspace[1] = 0; break;
    case CHANGES_INPUT: x[2] = y[2]; break;
    case READS_WORKSPACE: y[1] *= workspace[0] > 127 ? 1.0000002F : 1; break;
    case DEPENDS_ON_ADDRESS: y[1] *= (uintptr_t)y % 16 ? 1.0000002F : 1; break;
    default: break;
    }
    return SNUG_OK;
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    if (snug_node_is(offer->node, "neg") && fault != DECLINES) {
        out_choice->run = run_neg;
        out_choice->workspace_bytes = 1;
        offer->in_place[0] = 1;
    }
    return SNUG_OK;
}

static void each_fault_of_a_kernel_is_caught(void **state)
{
    (void)state;
    static const snug_kernels table = {sizeof table, "cpu", choose, NULL, NULL};
    static const snug_entry entry = {.size = sizeof entry, .kind = "kernel", .name = "faulty", .table = &table};
    static const snug_entry *const entries[] = {&entry, NULL};
    static const snug_plugin plugin = {sizeof plugin, SNUG_ABI_VERSION, entries};
    const subject tested = {"cpu", "faulty", .plugin = &plugin, .tuned = true, .levels = {""}, .level_count = 1};
    const kernel_case test = {"", "neg([7] far)", FLOAT32 | FORWARD | WHOLE};
    for (fault = NO_FAULT; fault < FAULTS; fault++)
        assert_int_equal(check_kernels(&test, &tested), fault == NO_FAULT);
}

static void a_gradient_that_is_not_the_slope_is_caught(void **state)
{
    (void)state;
    assert_true(check_gradient_rules(&(kernel_case){"", "x = [7]; mul(x, 0.01); add(_, x)", 0}));
    assert_false(check_gradient_rules(&(kernel_case){"", "x = [7]; mul(x, 0.01); detach(_); add(_, x)", 0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fault_of_a_kernel_is_caught),
        cmocka_unit_test(a_gradient_that_is_not_the_slope_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
