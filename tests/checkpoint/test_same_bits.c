/* No strategy, budget or offloading changes a bit of training, and none raises the peak. */
#include "support/harness.h"
#include "tangle.h"

#include <stdlib.h>

enum { STEPS = 2, GRAPHS = 8 };

static const char *const precisions[] = {"fp32", "bf16", "fp16"};

typedef struct trained {
    uint64_t digest; /* of the losses, weights and running statistics */
    double peak, recomputed, offloaded;
} trained;

static void add_to_digest(trained *result, const void *data, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        result->digest = (result->digest ^ ((const uint8_t *)data)[i]) * 0x100000001B3U;
}

static void open_run(harness *test, const char *job, const char *policy)
{
    harness_open(test, "{%s, %s, 'data': {'train': 'synthetic'}, 'device': {'use': 'cpu', 'threads': 2}}", job, policy);
    assert_ok(test, snug_add_plugin(test->runtime, &tangle_plugin));
}

static trained train(const char *job, const char *policy)
{
    harness test;
    trained result = {0};
    open_run(&test, job, policy);
    for (int step = 0; step < STEPS; step++) {
        snug_result done = {.size = sizeof done};
        assert_ok(&test, snug_step(test.runtime, NULL, &done));
        assert_false(done.skipped);
        add_to_digest(&result, &done.loss, sizeof done.loss);
    }
    for (int32_t index = 0;; index++) {
        snug_array weight;
        assert_ok(&test, snug_list_weight(test.runtime, index, &weight));
        if (!weight.name)
            break;
        weight.data = malloc((size_t)snug_type_bytes(&weight.type));
        assert_ok(&test, snug_read_weight(test.runtime, &weight));
        add_to_digest(&result, weight.data, (size_t)snug_type_bytes(&weight.type));
        free(weight.data);
    }
    result.peak = harness_number(&test, "plan", 0, "peak_bytes");
    result.recomputed = harness_number(&test, "plan", 0, "recomputed_tasks");
    result.offloaded =
        harness_number(&test, "plan", 0, "offloaded_bytes") + harness_number(&test, "plan", 0, "fetched_weight_bytes");
    harness_close(&test);
    return result;
}

static const char *budgeted(double budget, const char *lever)
{
    return json_text("'checkpoint': {'use': 'auto', 'effort': 0.05}, 'memory': {'budget': %.0f%s}", budget, lever);
}

/* The budget that the refusal of one byte names. */
static double least_budget(const char *job, const char *lever)
{
    harness test;
    open_run(&test, job, budgeted(1, lever));
    assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "cannot be met");
    const double least = harness_number(&test, "error", 0, "minimum_bytes");
    harness_close(&test);
    return least;
}

static trained check_policy(const char *job, const char *policy, trained plain, double most_bytes)
{
    const trained result = train(job, policy);
    if (result.digest != plain.digest || result.peak > most_bytes)
        fail_msg("%s with %s: other bits, or a peak of %.0f above %.0f", job, policy, result.peak, most_bytes);
    return result;
}

/* Returns the number of strategies that recomputed something. */
static int check_job(const char *job, const char *keep)
{
    static const char *const strategies[] = {"speed", "memory", "sqrt", "genetic", "recursive"};
    const trained plain = train(job, "'checkpoint': 'none'");
    const char *manual = json_text("'checkpoint': {'use': 'manual', 'keep': ['%s']}", keep);
    int active = check_policy(job, manual, plain, plain.peak).recomputed > 0;
    for (size_t i = 0; i < sizeof strategies / sizeof *strategies; i++)
        active += check_policy(job, json_text("'checkpoint': '%s'", strategies[i]), plain, plain.peak).recomputed > 0;

    const double least = least_budget(job, ""), middle = (least + plain.peak) / 2;
    active += check_policy(job, budgeted(least, ""), plain, least).recomputed > 0;
    check_policy(job, budgeted(middle, ""), plain, middle + 1);
    check_policy(job, budgeted(plain.peak, ", 'early_update': true"), plain, plain.peak);
    const char *offloading = ", 'offload_dir': '.'";
    const double offloaded_least = least_budget(job, offloading);
    const trained offloaded = check_policy(job, budgeted(offloaded_least, offloading), plain, offloaded_least);
    assert_true(offloaded.offloaded > 0 || offloaded_least > 0.99 * least);
    return active;
}

static const char *job_text(const char *model, int variant, int batch, int micro_batch)
{
    return json_text("'model': {%s}, 'precision': '%s', 'scaler': %s, 'optimizer': %s, "
                     "'train': {'batch': %d, 'micro_batch': %d%s}",
                     model, precisions[variant % 3],
                     variant % 3 == 2 ? "{'use': 'dynamic', 'init_scale': 8}" : "'none'",
                     variant % 2 ? "'adamw'" : "{'use': 'sgd', 'lr': 0.01, 'momentum': 0.9}", batch, micro_batch,
                     variant % 5 == 4 ? ", 'clip_norm': 0.5" : "");
}

static void random_graphs_train_to_the_same_bits(void **state)
{
    (void)state;
    int active = 0;
    for (int seed = 0; seed < GRAPHS; seed++) {
        const char *job = job_text(json_text("'use': 'tangle', 'seed': %d", seed), seed, 64, seed % 4 == 3 ? 32 : 64);
        active += check_job(seed % 4 == 1 ? json_text("%s, 'freeze': ['w0']", job) : job, "layer*[0369]");
    }
    assert_true(active > 5 * GRAPHS);
}

static void zoo_models_train_to_the_same_bits(void **state)
{
    (void)state;
    const char *text = "'seq': 16, 'layers': 3, 'width': 16, 'heads': 2, 'vocabulary': 20";
    assert_true(check_job(job_text("'use': 'zoo', 'name': 'cifar_resnet', 'depth': 8", 0, 2, 2), "*.conv1") > 3);
    assert_true(check_job(job_text(json_text("'use': 'zoo', 'name': 'gpt2', %s", text), 1, 4, 4), "*.1.*") > 3);
    assert_true(check_job(job_text(json_text("'use': 'zoo', 'name': 'bert', %s", text), 5, 4, 4), "*.1.*") > 3);
    check_job(job_text("'use': 'zoo', 'name': 'lstm', 'seq': 6, 'layers': 2, 'width': 8, 'dropout': 0.2", 3, 32, 32),
              "lstm.0");
    /* In chunks. */
    assert_true(
        check_job(job_text("'use': 'zoo', 'name': 'lstm', 'seq': 96, 'inputs': 2, 'width': 16", 1, 16, 16), "fc") > 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_graphs_train_to_the_same_bits),
        cmocka_unit_test(zoo_models_train_to_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
