/* Which weights the command takes for a Hugging Face model, and the memory that they need. */
#include "command/process.h"
#include "folders.h"

#include <stdlib.h>
#include <unistd.h>

static void write_run(const char *folder, const char *members)
{
    write_manifest("m.json", json_text("{'model': {'use': 'huggingface', 'path': '%s', 'seq': 4}, 'device': "
                                       "{'threads': 1}, 'data': {'train': 'synthetic', 'eval': 'synthetic', "
                                       "'eval_samples': 2}, 'train': {'batch': 2, 'steps': 2}, 'optimizer': {'use': "
                                       "'sgd', 'lr': 0.1}, 'checkpoint': {'use': 'auto', 'effort': 0.01}, %s}",
                                       folder, members));
}

/* That of the last evaluation. */
static double loss_of(const char *words)
{
    const outcome done = run_snug("%s m.json --json", words);
    if (done.exit_status)
        fail_msg("%s: %s%s", words, done.out, done.errors);
    const char *last = "";
    for (const char *at = done.out; (at = strstr(at, "\"event\": \"eval\"")); at++)
        last = at;
    const char *loss = strstr(last, "\"loss\":");
    assert_non_null(loss);
    return loss ? strtod(loss + strlen("\"loss\":"), NULL) : 0;
}

static void where_nothing_trains_the_weights_need_not_fit_the_budget(void **state)
{
    (void)state;
    write_run(write_deep_llama(), "'output': {'dir': 'whole'}");
    const double first = loss_of("eval");
    assert_near(loss_of("eval --budget 1MiB"), first, 0);
    const double trained = loss_of("train");
    assert_true(trained != first);
    assert_near(loss_of("eval --budget 2MiB"), trained, 1e-6);
    assert_near(loss_of("eval --budget 2MiB --weights whole/weights.safetensors"), trained, 1e-6);
    assert_int_equal(run_snug("export m.json --budget 2MiB --format huggingface --output out").exit_status, 0);
    assert_near(loss_of("eval --set output.dir=null --set model.path=out"), trained, 1e-6);

    /* The snapshot is left. */
    assert_int_equal(unlink(scratch_path("whole/weights.safetensors")), 0);
    assert_near(loss_of("eval --budget 2MiB"), trained, 1e-6);
    assert_near(loss_of("eval --budget 2MiB --set freeze=[]"), trained, 1e-6);
}

static void a_partly_frozen_run_keeps_its_base_under_a_snapshot(void **state)
{
    (void)state;
    write_run(FIXTURES "/llama/model", "'freeze': ['*.layers.0.*'], 'output': {'dir': 'partly'}");
    const double trained = loss_of("train");
    assert_int_equal(unlink(scratch_path("partly/weights.safetensors")), 0);
    assert_near(loss_of("eval"), trained, 1e-6);
}

static void weights_that_an_adapter_left_lie_over_the_base(void **state)
{
    (void)state;
    write_run(FIXTURES "/llama/model", "'adapter': {'use': 'lora', 'r': 2}, 'output': {'dir': 'late'}");
    const double early = loss_of("train --set output.dir=early --set train.steps=1"), late = loss_of("train");
    assert_true(early != late);
    assert_near(loss_of("eval --weights early"), early, 0);
    assert_near(loss_of("eval --weights early/adapter_model.safetensors"), early, 0);
    assert_near(loss_of("eval --weights early/snapshot-00000001.snug"), early, 0);
    assert_near(loss_of("eval --weights " FIXTURES "/llama/model/model.safetensors"), late, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(where_nothing_trains_the_weights_need_not_fit_the_budget),
        cmocka_unit_test(a_partly_frozen_run_keeps_its_base_under_a_snapshot),
        cmocka_unit_test(weights_that_an_adapter_left_lie_over_the_base),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
