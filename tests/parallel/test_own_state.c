/* An optimizer that declares its state through the graph, rather than through slots, in every layout. */
#include "layouts.h"

#include <snug/optimizer.h>
#include <stdio.h>

#define OP(name, ...) graph->add(graph, name, SNUG_VALUES(__VA_ARGS__), SNUG_NO_ATTRS)
#define KEYS GPT ", " SYNTHETIC ", 'train': {'batch': 4, 'steps': 4}, 'optimizer': '%s'"

static const char *before_weight = "";

/* Adds to the state "KIND/NAME", and gives its next version. */
static snug_value add_to(snug_graph *graph, const char *kind, const char *owner, snug_value added)
{
    char name[256];
    snprintf(name, sizeof name, "%s/%s%s", kind, owner[0] ? before_weight : "", owner);
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_POLICY, name, .type = *snug_type_of(graph, added), .fill = 1};
    const snug_value state = graph->state(graph, &spec), next = OP("add", state, added);
    graph->assign(graph, state, next);
    return next;
}

/* AdaGrad, by element or by row as the instance says, and slowed by a clock that all weights share. */
static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const char *kind = host->self, *name = graph->value(graph, update->weight)->name;
    const int64_t last = snug_type_of(graph, update->weight)->rank - 1;
    snug_value squares = OP("mul", update->gradient, update->gradient);
    if (strcmp(kind, "elements") != 0)
        squares = graph->add(graph, "sum", SNUG_VALUES(squares),
                             SNUG_ATTRS(SNUG_INTS("axes", &last, 1), SNUG_FLAG("keep", true)));
    const snug_value sums = add_to(graph, kind, name, squares);
    const snug_value clock = add_to(graph, "clock", "", strcmp(kind, "shared") == 0 ? OP("norm", sums) : update->lr);
    const snug_value step = OP("div", OP("mul", update->gradient, update->lr), OP("mul", OP("sqrt", sums), clock));
    graph->assign(graph, update->weight, OP("sub", update->weight, step));
}

static void open_with(harness *test, const char *layout, const char *kind)
{
    static const snug_option options[] = {SNUG_OPTION("lr", FLOAT, "0.05", .help = ""), {0}};
    const snug_optimizer table = {sizeof table, .flags = strcmp(kind, "elements") == 0 ? SNUG_OPTIMIZER_ELEMENTWISE : 0,
                                  .update = update_weight};
    open_layout(test, layout, json_text(KEYS, kind));
    assert_ok(test, snug_add_entry(test->runtime,
                                   &(snug_entry){sizeof(snug_entry), "optimizer", kind, NULL, options, .table = &table},
                                   (void *)kind));
}

static void it_trains_as_on_one_rank_and_resumes_there(void **state)
{
    (void)state;
    static const char *const kinds[] = {"rows", "elements"};
    static const char *const layouts[] = {"{'pipeline': 2}", "{'tensor': 2}",
                                          "{'data': {'size': 2, 'shard_optimizer': true}}", ALL_THREE};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        for (size_t k = 0; k < sizeof layouts / sizeof *layouts; k++) {
            harness test;
            open_with(&test, layouts[k], kinds[i]);
            take_steps(&test, 2);
            assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("own.snug")));
            harness_close(&test);
            weights after[2];
            for (int resumed = 0; resumed < 2; resumed++) {
                open_with(&test, ONE_DEVICE, kinds[i]);
                if (resumed)
                    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("own.snug")));
                after[resumed] = finish_training(&test).weights;
            }
            assert_near(largest_difference(after[0], after[1]), 0, 1e-5);
        }
    }
}

static void format_1s_names_from_tensor_parallelism_are_read(void **state)
{
    (void)state;
    weights after[2];
    for (int old = 0; old < 2; old++) {
        harness test;
        before_weight = old ? "whole/" : "";
        open_with(&test, ONE_DEVICE, "rows");
        take_steps(&test, 2);
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("old.snug")));
        harness_close(&test);
        before_weight = "";
        open_with(&test, "{'tensor': 2}", "rows");
        assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("old.snug")));
        after[old] = finish_training(&test).weights;
    }
    assert_same_bits(after[0], after[1]);
}

static void state_that_mixes_the_weights_of_two_stages_is_refused(void **state)
{
    (void)state;
    harness test;
    open_with(&test, "{'pipeline': 2}", "shared");
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "which another pipeline stage holds");
    harness_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_trains_as_on_one_rank_and_resumes_there),
        cmocka_unit_test(format_1s_names_from_tensor_parallelism_are_read),
        cmocka_unit_test(state_that_mixes_the_weights_of_two_stages_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
