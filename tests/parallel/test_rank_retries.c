/* A failure leaves ranks at different points of a call. Whatever the program calls next finds them in step. */
#include "layouts.h"

#include <signal.h>
#include <sys/resource.h>

/* Of the allocations that are made to fail. Threads start slowly under ASan. */
#ifdef __SANITIZE_ADDRESS__
enum { STRIDE = 397 };
#else
enum { STRIDE = 131 };
#endif

static void after_a_bad_first_batch_on_one_rank_every_call_works(void **state)
{
    (void)state;
    static float x[4][3][32][32];
    int64_t labels[4] = {0};
    snug_array arrays[] = {{"x", {SNUG_F32, 4, {4, 3, 32, 32}}, x}, {"labels", {SNUG_I64, 1, {4}}, labels}};
    const snug_batch batch = {arrays, 2};
    const char *snapshot = scratch_path("other.snug");
    harness test;
    open_layout(&test, ONE_DEVICE, RESNET ", " SGD);
    assert_ok(&test, snug_step(test.runtime, &batch, NULL));
    assert_ok(&test, snug_save_snapshot(test.runtime, snapshot));
    harness_close(&test);
    for (int trial = 0; trial < 6; trial++) {
        open_layout(&test, "{'data': 2}", RESNET ", " SGD);
        labels[trial % 2 * 3] = 99;
        assert_fails(&test, snug_step(test.runtime, &batch, NULL), SNUG_BAD_INPUT, "holds 99");
        labels[trial % 2 * 3] = 0;
        /* One rank has made its weights by now, and the other has not. */
        if (trial / 2 == 0)
            assert_ok(&test, snug_evaluate(test.runtime, &batch, NULL));
        else if (trial / 2 == 1)
            assert_ok(&test, snug_load_snapshot(test.runtime, snapshot));
        else
            assert_fails(&test, snug_set(test.runtime, "train.seed", "1"), SNUG_BAD_INPUT, "has weights");
        assert_ok(&test, snug_step(test.runtime, &batch, NULL));
        harness_close(&test);
    }
}

/* Only the first rank writes. The limit falls on each line of the metrics in turn, once those outgrow a snapshot. */
static void a_full_disk_at_any_line_is_reported_and_the_run_can_go_on(void **state)
{
    (void)state;
    const char *format =
        "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 2, 'depth': 1, 'num_classes': 3},"
        "'optimizer': {'use': 'sgd', 'lr': 0.1}, 'data': {'train': %s, 'eval': %s}, 'train': {'batch': "
        "4, 'steps': 24, 'eval_every': %d, 'keep_best': %s}, 'output': {'dir': 'full%d', "
        "'snapshot_every': 1}";
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    for (int trial = 0; trial < 18; trial++) {
        harness test;
        const int limit = 1700 + trial / 3 * 50, eval_every = trial % 3 ? 1 : 100;
        const char *keep_best = trial % 3 == 2 ? "true" : "false";
        open_layout(&test, "{'data': 2}", json_text(format, mlp_data(4), mlp_data(4), eval_every, keep_best, trial));
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)limit, before.rlim_max});
        const snug_status status = snug_train(test.runtime);
        setrlimit(RLIMIT_FSIZE, &before);
        assert_fails(&test, status, SNUG_IO_ERROR, "metrics.jsonl");
        assert_ok(&test, snug_train(test.runtime));
        assert_true(harness_number(&test, "snapshot", -1, "step") == 24);
        harness_close(&test);
    }
}

/* Only the first rank looks at the folder. For one sample the stages would be cut elsewhere than for this batch. */
static void a_refused_run_leaves_no_rank_with_stages_of_its_own(void **state)
{
    (void)state;
    const char *keys = "'model': {'use': 'zoo', 'name': 'lenet'}, " SGD ", " SYNTHETIC
                       ", 'train': {'batch': 64, 'micro_batch': 64, 'steps': 1}, 'output': {'dir': 'taken'}";
    const trained alone = train_layout(ONE_DEVICE, keys);
    harness test;
    open_layout(&test, "{'pipeline': 3}", keys);
    assert_fails(&test, snug_train(test.runtime), SNUG_BAD_INPUT, "holds another run");
    assert_ok(&test, snug_load_weights(test.runtime, scratch_path("taken/weights.safetensors")));
    assert_same_bits(read_weights(&test), alone.weights);
    take_steps(&test, 1);
    harness_close(&test);
}

static snug_status ignore_prediction(void *user, const snug_prediction *prediction)
{
    (void)user, (void)prediction;
    return SNUG_OK;
}

static snug_status make_call(snug_runtime *runtime, int which)
{
    switch (which) {
    case 0: return snug_step(runtime, NULL, NULL);
    case 1: return snug_evaluate(runtime, NULL, NULL);
    case 2: return snug_save_snapshot(runtime, scratch_path("retried.snug"));
    case 3: return snug_swap(runtime, "{\"optimizer\": \"adam\"}");
    case 4: return snug_load_snapshot(runtime, scratch_path("retried.snug"));
    case 5: return snug_predict_data(runtime, ignore_prediction, NULL);
    default: return snug_train(runtime);
    }
}

static void after_running_out_of_memory_on_any_rank_every_call_works(void **state)
{
    (void)state;
    enum { CALLS = 7 };
    const char *manifest = json_text(
        "{" MLP ", " SGD ", 'data': {'train': %s, 'holdout': 0.25}, 'train': {'batch': 4, 'steps': 3, 'keep_best': "
        "true}, 'output': {'dir': 'retried', 'overwrite': true, 'snapshot_every': 1}, 'device': {'threads': 1},"
        "'parallel': {'data': 2, 'pipeline': 2}, 'comm': {'timeout_s': 120}}",
        mlp_data(8));
    for (long long failing = 20, reached = 1; reached; failing += STRIDE) {
        harness test;
        assert_int_equal(harness_create(&test, failing), SNUG_OK);
        assert_ok(&test, snug_parse_manifest(test.runtime, manifest, scratch_path(".")));
        for (int call = 0; call < CALLS; call++) {
            const snug_status status = make_call(test.runtime, call);
            if (!status)
                continue;
            assert_fails(&test, status, SNUG_OUT_OF_MEMORY, "memory");
            assert_ok(&test, make_call(test.runtime, failing % 2));
            assert_ok(&test, make_call(test.runtime, call));
        }
        reached = test.allocations >= failing;
        harness_close(&test);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(after_a_bad_first_batch_on_one_rank_every_call_works),
        cmocka_unit_test(a_full_disk_at_any_line_is_reported_and_the_run_can_go_on),
        cmocka_unit_test(a_refused_run_leaves_no_rank_with_stages_of_its_own),
        cmocka_unit_test(after_running_out_of_memory_on_any_rank_every_call_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
