/* Training on the device `cuda`, emulated or real, against the CPU. With --thorough it takes every model in every
 * precision, and ResNet-18 too. */
#include "core/runs.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>

enum { STEPS = 3 };

static bool thorough;
static const char *const precisions[] = {"fp32", "bf16", "fp16"};

/* Random floats of this shape, and labels below 10 of the shape given. */
static const char *random_arrays(const char *name, const char *shape, size_t floats, const char *label_shape,
                                 size_t labels)
{
    float *x = malloc(floats * sizeof *x);
    int64_t *y = malloc(labels * sizeof *y);
    uint64_t seed = 3;
    for (size_t i = 0; i < floats; i++)
        x[i] = test_random_float(&seed);
    for (size_t i = 0; i < labels; i++)
        y[i] = test_random_below(&seed, 10);
    const char *files = json_text("'x': '%s', 'labels': '%s'",
                                  write_npy(json_text("%s_x.npy", name), "<f4", shape, x, floats * sizeof *x),
                                  write_npy(json_text("%s_y.npy", name), "<i8", label_shape, y, labels * sizeof *y));
    free(x);
    free(y);
    return files;
}

/* Ten, so that the third batch of four is short. */
static const char *pictures(int side)
{
    return json_text("{'use': 'arrays', 'files': {%s}}",
                     random_arrays(json_text("pictures%d", side), json_text("10, 3, %d, %d", side, side),
                                   (size_t)side * (size_t)side * 30, "10,", 10));
}

static const char *graphs(void)
{
    int64_t edges[10][2][9];
    uint64_t seed = 4;
    for (int i = 0; i < 10 * 2 * 9; i++)
        edges[i / 18][i / 9 % 2][i % 9] = test_random_below(&seed, 7);
    return json_text("{'use': 'arrays', 'files': {%s, 'edge_index': '%s'}}",
                     random_arrays("graphs", "10, 7, 16", 1120, "10, 7", 70),
                     write_npy("edges.npy", "<i8", "10, 2, 9", edges, sizeof edges));
}

typedef struct outcome {
    weights before, after;
    double losses[STEPS];
} outcome;

/* `source` is a manifest's text, or the path of an ONNX file beside its manifest. */
static outcome train(const char *source, const char *device, const char *precision)
{
    harness test;
    if (source[0] == '{')
        harness_open(&test, "%s", source);
    else
        harness_open_export(&test, source);
    assert_ok(&test, snug_set(test.runtime, "device", device));
    assert_ok(&test, snug_set(test.runtime, "precision", precision));
    if (strcmp(precision, "fp16") == 0)
        assert_ok(&test, snug_set(test.runtime, "scaler", json_text("{'use': 'dynamic', 'init_scale': 16}")));
    assert_ok(&test, snug_plan(test.runtime));
    assert_int_equal(harness_number(&test, "plan", 0, "host_tasks"), 0);
    outcome out = {.before = read_weights(&test)};
    take_steps(&test, STEPS);
    out.after = read_weights(&test);
    for (int step = 0; step < STEPS; step++) {
        out.losses[step] = harness_number(&test, "step", step, "loss");
        assert_int_equal(harness_number(&test, "step", step, "skipped"), 0);
    }
    harness_close(&test);
    return out;
}

static double distance(weights a, weights b)
{
    assert_int_equal(a.count, b.count);
    double sum = 0;
    for (size_t i = 0; i < a.count; i++)
        sum += ((double)a.values[i] - b.values[i]) * ((double)a.values[i] - b.values[i]);
    return sqrt(sum);
}

typedef struct deviation {
    double weights; /* as a share of how far training moved them */
    double loss;    /* the largest, as a share of the loss */
} deviation;

static deviation deviation_from(const outcome *exact, const char *source, const char *device, const char *precision)
{
    const outcome run = train(source, device, precision);
    assert_near(distance(run.before, exact->before), 0, 0);
    deviation out = {distance(run.after, exact->after) / distance(exact->before, exact->after), 0};
    for (int step = 0; step < STEPS; step++) {
        assert_true(isfinite(run.losses[step]));
        out.loss = fmax(out.loss, fabs(run.losses[step] / exact->losses[step] - 1));
    }
    free(run.before.values);
    free(run.after.values);
    return out;
}

/* In 16 bits the GPU may stray from float32 three times as far as the CPU does, or by one rounding. Without
 * --thorough the models take turns at the two. */
static void compare(const char *name, const char *source)
{
    static int turn;
    const outcome exact = train(source, "cpu", "fp32");
    turn++;
    for (int i = 0; i < 3; i++) {
        if (!thorough && i > 0 && i != 1 + turn % 2)
            continue;
        deviation allowed = {1e-3, 2e-5};
        if (i > 0) {
            const deviation cpu = deviation_from(&exact, source, "cpu", precisions[i]);
            const double rounding = i == 1 ? 0x1p-8 : 0x1p-11;
            allowed = (deviation){3 * cpu.weights + rounding, 3 * cpu.loss + rounding};
        }
        const deviation gpu = deviation_from(&exact, source, "cuda", precisions[i]);
        print_message("%s, %s: the weights stray by %.1e of %.1e allowed, the loss by %.1e of %.1e\n", name,
                      precisions[i], gpu.weights, allowed.weights, gpu.loss, allowed.loss);
        assert_true(gpu.weights <= allowed.weights && gpu.loss <= allowed.loss);
    }
    free(exact.before.values);
    free(exact.after.values);
}

static void compare_zoo(const char *name, const char *options, const char *data)
{
    compare(
        name,
        json_text(
            "{'model': {'use': 'zoo', 'name': '%s'%s}, 'data': {'train': %s}, 'train': {'batch': 4, 'clip_norm': 1},"
            "'optimizer': {'use': 'sgd', 'lr': 0.01, 'momentum': 0.9}}",
            name, options, data));
}

#define TRANSFORMER ", 'layers': 2, 'width': 32, 'heads': 2, 'vocabulary': 200, 'seq': 12"

static void the_zoo_trains_as_on_the_cpu(void **state)
{
    (void)state;
    compare_zoo("mlp", ", 'inputs': 6, 'width': 16, 'num_classes': 3", mlp_data(10));
    compare_zoo("lenet", "", "'synthetic'");
    compare_zoo("cifar_resnet", ", 'depth': 8", pictures(8));
    compare_zoo("bert", TRANSFORMER, "'synthetic'");
    compare_zoo("gpt2", TRANSFORMER, gpt_data(10));
    compare_zoo("lstm", ", 'inputs': 5, 'seq': 4, 'width': 8, 'layers': 2, 'dropout': 0.2", "'synthetic'");
    compare_zoo("lstm", ", 'inputs': 5, 'seq': 3, 'width': 130", "'synthetic'"); /* too wide for one launch */
    compare_zoo("gcn", ", 'width': 8, 'dropout': 0.2", graphs());
    if (thorough)
        compare_zoo("resnet18", ", 'num_classes': 10", pictures(40));
}

/* A code may round the other way, and Muon magnifies the rounding of its 16-bit iterations. */
static void every_optimizer_trains_as_on_the_cpu(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        double allowed;
    } cases[] = {{"'use': 'adamw8bit', 'min_8bit_size': 100, 'eps': 1e-5", 2e-3},
                 {"'use': 'adafactor', 'eps': [1e-5, 1e-3], 'weight_decay': 0.1", 1e-3},
                 {"'use': 'muon', 'adamw_eps': 1e-5, 'ns_dtype': 'fp32'", 1e-3},
                 {"'use': 'muon', 'adamw_eps': 1e-5", 5e-2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *manifest =
            json_text("{" GPT ", " SYNTHETIC ", 'train': {'batch': 4}, 'optimizer': {%s}}", cases[i].options);
        const outcome exact = train(manifest, "cpu", "fp32");
        assert_near(deviation_from(&exact, manifest, "cuda", "fp32").weights, 0, cases[i].allowed);
        free(exact.before.values);
        free(exact.after.values);
    }
}

static void no_full_size_model_leaves_a_node_to_the_host(void **state)
{
    (void)state;
    static const char *const names[] = {"resnet18", "resnet50", "bert", "gpt2"};
    for (int i = 0; i < 12; i++) {
        harness test;
        harness_open(&test,
                     "{'model': {'use': 'zoo', 'name': '%s'}, " SYNTHETIC
                     ", 'train': {'batch': 64}, 'precision': '%s', 'device': 'cuda'}",
                     names[i / 3], precisions[i % 3]);
        assert_ok(&test, snug_plan(test.runtime));
        assert_int_equal(harness_number(&test, "plan", 0, "host_tasks"), 0);
        harness_close(&test);
    }
}

/* cuBLASLt may fail on such an operand, and an index of 32 bits would. */
static void logits_past_2_to_the_31_train_as_in_parts(void **state)
{
    (void)state;
    if (getenv("SNUG_PLUGIN_PATH"))
        skip(); /* the emulation would take hours */
    const char *manifest =
        "{'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 1, 'width': 64, 'heads': 1, 'seq': 1024, "
        "'vocabulary': 8000}, " SYNTHETIC /* too few classes for a loss in chunks */
        ", 'train': {'batch': 270, 'micro_batch': %d}, 'optimizer': {'use': 'sgd', 'lr': 1}}";
    const outcome parts = train(json_text(manifest, 27), "cuda", "fp32");
    for (int i = 0; i < 2; i++) {
        const deviation whole = deviation_from(&parts, json_text(manifest, 270), "cuda", precisions[i]);
        print_message("%s: the weights stray by %.1e, the loss by %.1e\n", precisions[i], whole.weights, whole.loss);
        assert_true(whole.weights <= (i ? 0x1p-6 : 1e-3) && whole.loss <= (i ? 0x1p-8 : 2e-5));
    }
    free(parts.before.values);
    free(parts.after.values);
}

static void exports_train_as_on_the_cpu(void **state)
{
    (void)state;
    glob_t found;
    assert_int_equal(glob(SNUG_SOURCE_DIR "/tests/onnx/fixtures/*/*.onnx", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        compare(found.gl_pathv[i] + strlen(SNUG_SOURCE_DIR "/tests/onnx/fixtures/"), found.gl_pathv[i]);
    globfree(&found);
}

static void open_on_gpu(harness *test, const char *model, const char *data, const char *keys)
{
    harness_open(
        test, "{%s, 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 4, 'micro_batch': 4}, 'device': 'cuda', %s}",
        model, data, data, keys);
}

static weights finish(harness *test, int steps)
{
    take_steps(test, steps);
    const weights trained = read_weights(test);
    harness_close(test);
    return trained;
}

static void check_budgets(const char *model, const char *data, const char *precision)
{
    harness test;
    open_on_gpu(&test, model, data, json_text("'precision': '%s'", precision));
    assert_ok(&test, snug_plan(test.runtime));
    double above = harness_number(&test, "plan", 0, "peak_bytes");
    const weights plain = finish(&test, STEPS + 1);
    for (int offloads = 0; offloads < 2; offloads++) {
        const char *keys = json_text("'precision': '%s', 'memory': {'budget': 1%s}", precision,
                                     offloads ? ", 'offload_dir': '.'" : "");
        open_on_gpu(&test, model, data, keys);
        assert_fails(&test, snug_plan(test.runtime), SNUG_OVER_BUDGET, "cannot be met");
        const double least = harness_number(&test, "error", -1, "minimum_bytes");
        harness_close(&test);
        assert_true(least < above);
        above = least;

        open_on_gpu(&test, model, data, keys);
        assert_ok(&test, snug_set(test.runtime, "memory.budget", json_text("%.0f", least)));
        assert_ok(&test, snug_plan(test.runtime));
        assert_true(harness_number(&test, "plan", 0, offloads ? "offloaded_bytes" : "recomputed_tasks") > 0);
        const weights tight = finish(&test, STEPS + 1);
        assert_memory_equal(tight.values, plain.values, plain.count * sizeof(float));
        free(tight.values);
    }
    free(plain.values);
}

/* Long enough for its activations to outweigh its gradients. */
#define LONG_GPT \
    "'model': {'use': 'zoo', 'name': 'gpt2', 'layers': 3, 'width': 32, 'heads': 2, 'vocabulary': 50, 'seq': 40}"

static void no_budget_changes_a_bit(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++) {
        if (thorough || i == 0)
            check_budgets(RESNET, pictures(16), precisions[i]);
        if (thorough || i == 1)
            check_budgets(LONG_GPT, "'synthetic'", precisions[i]);
    }
}

static void a_swap_and_a_snapshot_change_no_bit(void **state)
{
    (void)state;
    harness test;
    open_on_gpu(&test, GPT, gpt_data(10), "'precision': 'fp16'");
    const weights plain = finish(&test, 6);
    open_on_gpu(&test, GPT, gpt_data(10), "'precision': 'fp16'");
    take_steps(&test, 2);
    assert_ok(&test, snug_swap(test.runtime, json_text("{'checkpoint': 'sqrt'}")));
    take_steps(&test, 2);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("gpt.snug")));
    take_steps(&test, 1);
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("gpt.snug")));
    const weights reloaded = finish(&test, 2);
    assert_memory_equal(reloaded.values, plain.values, plain.count * sizeof(float));
    free(reloaded.values);
    open_on_gpu(&test, GPT, gpt_data(10), "'precision': 'fp16'");
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("gpt.snug")));
    assert_same_bits(plain, finish(&test, 2));
}

static void an_overflow_skips_the_step(void **state)
{
    (void)state;
    harness test;
    open_on_gpu(&test, RESNET, pictures(8), "'precision': 'fp16', 'scaler': {'init_scale': 1e30}");
    const weights before = read_weights(&test);
    take_steps(&test, 2);
    assert_int_equal(harness_number(&test, "step", 1, "skipped"), 1);
    assert_near(harness_number(&test, "step", 1, "loss_scale") / harness_number(&test, "step", 0, "loss_scale"), 0.5,
                0);
    assert_same_bits(before, finish(&test, 0));
}

typedef struct answers {
    float logits[5][3], gradient[5][6];
    double received, loss, accuracy;
    weights trained;
} answers;

static snug_status add_up(void *user, const snug_prediction *prediction)
{
    const snug_array *logits = &prediction->outputs.arrays[0];
    for (int64_t i = 0; i < snug_type_elements(&logits->type); i++)
        ((answers *)user)->received += fabsf(((const float *)logits->data)[i]);
    return SNUG_OK;
}

/* Goes on from a snapshot of the CPU's, in micro-batches, with a change of optimizer, and asks all there is to ask. */
static answers use_every_call(const char *device)
{
    harness test;
    answers out = {0};
    double x[5][6];
    int32_t labels[5] = {0, 1, 2, 1, 0};
    for (int i = 0; i < 30; i++)
        x[i / 6][i % 6] = sin(i);
    const snug_array arrays[] = {{"x", {SNUG_F64, 2, {5, 6}}, x}, {"labels", {SNUG_I32, 1, {5}}, labels}};
    const snug_batch batch = {arrays, 2};
    snug_result result = {.size = sizeof result};
    harness_open(
        &test, "{" MLP ", 'data': {'train': %s, 'eval': %s}, 'train': {'batch': 5, 'micro_batch': 2}, 'device': '%s'}",
        mlp_data(11), mlp_data(7), device);
    if (strcmp(device, "cpu") == 0) {
        take_steps(&test, 1);
        assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("cpu.snug")));
    }
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("cpu.snug")));
    take_steps(&test, 2);
    assert_ok(&test, snug_evaluate(test.runtime, NULL, &result));
    out.loss = result.loss;
    out.accuracy = result.accuracy;
    assert_ok(&test, snug_swap(test.runtime, json_text("{'optimizer': {'use': 'sgd', 'lr': 0.1, 'momentum': 0.5}}")));
    assert_ok(&test, snug_step(test.runtime, &batch, NULL));
    assert_ok(&test, snug_predict(test.runtime, &batch, &(snug_array){NULL, {SNUG_F32, 2, {5, 3}}, out.logits}, 1));
    assert_ok(&test,
              snug_gradients(test.runtime, &batch, &(snug_array){"x", {SNUG_F32, 2, {5, 6}}, out.gradient}, 1, NULL));
    assert_ok(&test, snug_predict_data(test.runtime, add_up, &out));
    assert_ok(&test, snug_save_weights(test.runtime, scratch_path("mlp.safetensors")));
    take_steps(&test, 1);
    assert_ok(&test, snug_load_weights(test.runtime, scratch_path("mlp.safetensors")));
    labels[3] = 3;
    assert_fails(&test, snug_step(test.runtime, &batch, NULL), SNUG_BAD_INPUT, "sample 3");
    out.trained = finish(&test, 2);
    return out;
}

static void every_call_answers_as_on_the_cpu(void **state)
{
    (void)state;
    const answers cpu = use_every_call("cpu"), gpu = use_every_call("cuda");
    for (int i = 0; i < 15; i++)
        assert_near(gpu.logits[i / 3][i % 3], cpu.logits[i / 3][i % 3], 1e-5);
    for (int i = 0; i < 30; i++)
        assert_near(gpu.gradient[i / 6][i % 6], cpu.gradient[i / 6][i % 6], 1e-6);
    assert_near(gpu.received, cpu.received, 1e-4);
    assert_near(gpu.loss, cpu.loss, 1e-5);
    assert_near(gpu.accuracy, cpu.accuracy, 0);
    assert_near(largest_difference(gpu.trained, cpu.trained), 0, 1e-5);
}

int main(int count, char **words)
{
    thorough = count > 1 && strcmp(words[1], "--thorough") == 0;
    if (count > 1 + thorough)
        cmocka_set_test_filter(words[1 + thorough]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_call_answers_as_on_the_cpu),
        cmocka_unit_test(an_overflow_skips_the_step),
        cmocka_unit_test(a_swap_and_a_snapshot_change_no_bit),
        cmocka_unit_test(no_budget_changes_a_bit),
        cmocka_unit_test(the_zoo_trains_as_on_the_cpu),
        cmocka_unit_test(exports_train_as_on_the_cpu),
        cmocka_unit_test(logits_past_2_to_the_31_train_as_in_parts),
        cmocka_unit_test(every_optimizer_trains_as_on_the_cpu),
        cmocka_unit_test(no_full_size_model_leaves_a_node_to_the_host),
    };
    return cmocka_run_group_tests_name("cuda_training", tests, NULL, NULL);
}
