/* Whole models, from the zoo and from exports, split among ranks and on one device. */
#include "outcome.h"

#include <glob.h>
#include <stdlib.h>

#define ZOO(options) "'model': {'use': 'zoo', " options "}"
#define SGD "'optimizer': {'use': 'sgd', 'lr': 0.05, 'momentum': 0.9}"
/* No number of ranks divides the vocabulary, and two do not divide the heads. */
#define ODD_GPT ZOO("'name': 'gpt2', 'layers': 2, 'width': 24, 'heads': 3, 'vocabulary': 211, 'seq': 12")
#define BERT ZOO("'name': 'bert', 'layers': 2, 'width': 24, 'heads': 6, 'vocabulary': 53, 'seq': 7")

enum { STEPS = 3 };

static void open_model(harness *test, const char *keys)
{
    harness_open(test, "{%s%s%s%s}", keys, strstr(keys, "'data'") ? "" : ", " SYNTHETIC,
                 strstr(keys, "'train'") ? "" : ", 'train': {'batch': 4}", strstr(keys, "'optimizer'") ? "" : ", " SGD);
}

static outcome train_opened(harness *test, int ranks)
{
    outcome record;
    outcome_begin(&record, test, ranks, ranks == 3);
    for (int step = 0; step < STEPS; step++)
        outcome_step(&record, test, NULL);
    outcome_end(&record, test);
    return record;
}

static void compare(const char *keys, double tolerance)
{
    outcome whole = {0};
    for (int ranks = 1; ranks <= 3; ranks++) {
        harness test;
        open_model(&test, keys);
        outcome record = train_opened(&test, ranks);
        assert_null(strstr(test.events, "no layer can be split"));
        harness_close(&test);
        if (ranks == 1)
            whole = record;
        else
            assert_same_outcome(&record, &whole, tolerance, json_text("%d ranks of %s", ranks, keys));
    }
    outcome_free(&whole);
}

static void zoo_models_train_as_on_one_device(void **state)
{
    (void)state;
    compare(MLP, 1e-5);
    compare(ZOO("'name': 'lenet'"), 1e-5);
    compare(ODD_GPT, 1e-5);
    compare(BERT, 1e-5);
    compare(ZOO("'name': 'lstm', 'layers': 2, 'width': 10, 'vocabulary': 31, 'seq': 4, 'dropout': 0.3"), 1e-5);
    compare(ZOO("'name': 'lstm', 'width': 16, 'inputs': 3, 'seq': 64"), 1e-5); /* in chunks */
    compare(ZOO("'name': 'gcn', 'layers': 3, 'width': 7, 'inputs': 5, 'dropout': 0.3"), 1e-5);
    compare(RESNET ", 'train': {'batch': 2}, 'optimizer': {'use': 'sgd', 'lr': 0.001}", 1e-4);
}

static void policies_compose_with_a_split(void **state)
{
    (void)state;
    compare(ODD_GPT ", 'train': {'batch': 4, 'clip_norm': 0.1}", 1e-5);
    compare(ODD_GPT ", 'train': {'batch': 5, 'micro_batch': 2}", 1e-5);
    compare(ODD_GPT ", 'loss': {'use': 'cross_entropy', 'label_smoothing': 0.2}", 1e-5);
    compare(ODD_GPT ", 'freeze': ['*.wte.*', '*.h.0.*']", 1e-5);
    compare(ODD_GPT ", 'kernels': ['reference']", 1e-5);
    compare(ODD_GPT ", 'precision': 'bf16'", 2e-3);
    compare(BERT ", 'precision': 'fp16'", 1e-3);
}

static void a_budget_changes_no_bit(void **state)
{
    (void)state;
    outcome records[2];
    for (int tight = 0; tight < 2; tight++) {
        harness test;
        open_model(&test, tight ? ODD_GPT ", 'train': {'batch': 16, 'micro_batch': 16}, 'memory': {'budget': '75%'}"
                                : ODD_GPT ", 'train': {'batch': 16}");
        records[tight] = train_opened(&test, 2);
        assert_int_equal(harness_number(&test, "plan", -1, "recomputed_tasks") > 0, tight);
        harness_close(&test);
    }
    assert_same_bits(records[0].after, records[1].after);
}

/* A snapshot holds the first rank's copy of each whole weight, so this also shows that the copies have not drifted. */
static void uneven_shares_resume_with_the_same_bits(void **state)
{
    (void)state;
    static const char *const models[] = {ODD_GPT
                                         ", 'parallel': {'tensor': 2}, 'precision': 'bf16', 'optimizer': 'adamw'",
                                         RESNET ", 'parallel': {'tensor': 3}, 'train': {'batch': 2}"};
    for (int32_t i = 0; i < COUNT(models); i++) {
        weights ends[2];
        const char *path = scratch_path("uneven%d.snug", i);
        for (int resumed = 0; resumed < 2; resumed++) {
            harness test;
            open_model(&test, models[i]);
            take_steps(&test, resumed ? 0 : STEPS);
            assert_ok(&test, (resumed ? snug_load_snapshot : snug_save_snapshot)(test.runtime, path));
            take_steps(&test, 2);
            ends[resumed] = read_weights(&test);
            harness_close(&test);
        }
        assert_same_bits(ends[0], ends[1]);
    }
}

static void a_transformer_block_needs_two_sums_each_way(void **state)
{
    (void)state;
    harness test;
    open_model(&test, ODD_GPT ", 'parallel': {'tensor': 3}");
    /* One more each way for the tied table, and the loss gathers two numbers a token. */
    assert_int_equal(count_tasks(&test, "all_reduce", "forward"), 2 * 2 + 1);
    assert_int_equal(count_tasks(&test, "all_reduce", "backward"), 2 * 2 + 1);
    assert_int_equal(count_tasks(&test, "all_gather", "forward"), 1);
    assert_int_equal(count_tasks(&test, "all_gather", "backward"), 0);
    assert_null(strstr(test.events, "[4, 12, 211]"));
    assert_int_equal(cut_axis(&test, "transformer.wte.weight"), 0);
    assert_int_equal(cut_axis(&test, "transformer.h.1.attn.c_attn.weight"), 1);
    assert_int_equal(cut_axis(&test, "transformer.h.1.attn.c_proj.weight"), 0);
    assert_int_equal(cut_axis(&test, "transformer.h.1.attn.c_proj.bias"), -1);
    harness_close(&test);

    open_model(&test, BERT ", 'parallel': {'tensor': 2}, 'precision': 'bf16'");
    /* The words, and the pooler with the classifier. */
    assert_int_equal(count_tasks(&test, "all_reduce", "forward"), 2 * 2 + 2);
    assert_int_equal(count_tasks(&test, "all_reduce", "backward"), 2 * 2 + 1);
    assert_int_equal(count_tasks(&test, "all_gather", "forward") + count_tasks(&test, "all_gather", "backward"), 0);
    assert_int_equal(cut_axis(&test, "bert.embeddings.word_embeddings.weight"), 0);
    harness_close(&test);
}

static void batch_norm_follows_its_convolution(void **state)
{
    (void)state;
    harness test;
    open_model(&test, RESNET ", 'parallel': {'tensor': 2}");
    for (int block = 1; block <= 3; block++)
        for (int layer = 1; layer <= 2; layer++) {
            const int axis = cut_axis(&test, json_text("layer%d.0.conv%d.weight", block, layer));
            assert_in_range(axis, 0, 1);
            assert_int_equal(cut_axis(&test, json_text("layer%d.0.bn%d.running_var", block, layer)), axis ? -1 : 0);
        }
    harness_close(&test);
}

static void what_stays_whole_is_named(void **state)
{
    (void)state;
    harness test;
    open_model(&test, ODD_GPT ", 'parallel': {'tensor': 4}");
    assert_ok(&test, snug_plan(test.runtime));
    assert_contains(test.events, "are replicated: attention \"transformer.h.0.attn\", attention \"transformer.h.1");
    assert_contains(test.events, "gather their shares for");
    harness_close(&test);

    open_model(&test, ZOO("'name': 'mlp', 'inputs': 2, 'width': 2, 'num_classes': 2") ", 'parallel': {'tensor': 3}");
    take_steps(&test, 1);
    assert_contains(test.events, "no layer can be split among 3 ranks");
    harness_close(&test);
}

static void a_token_or_label_out_of_range_names_its_sample(void **state)
{
    (void)state;
    int64_t fields[2][3][2] = {{{1, 2}, {210, 4}, {5, 6}}, {{2, -100}, {4, 210}, {6, 7}}};
    const snug_array arrays[] = {{"input_ids", TYPE(I64, 3, 2), fields[0]}, {"labels", TYPE(I64, 3, 2), fields[1]}};
    const snug_batch batch = {arrays, COUNT(arrays)};
    for (int field = 0; field < 2; field++) {
        harness test;
        open_model(&test, ODD_GPT ", 'parallel': {'tensor': 2}");
        assert_ok(&test, snug_step(test.runtime, &batch, NULL));
        fields[field][2][1] = 211;
        assert_fails(&test, snug_step(test.runtime, &batch, NULL), SNUG_BAD_INPUT, "sample 2");
        assert_contains(snug_error_message(test.runtime), arrays[field].name);
        fields[field][2][1] = 0;
        harness_close(&test);
    }
}

static void exports_train_as_on_one_device(void **state)
{
    (void)state;
    if (!HAS_ONNX) {
        print_message("Skipped: the plugin model/onnx was not built.\n");
        skip();
    }
    glob_t found;
    assert_int_equal(glob(SNUG_SOURCE_DIR "/tests/onnx/fixtures/*/*.onnx", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *model = found.gl_pathv[i];
        outcome records[2];
        for (int split = 0; split < 2; split++) {
            harness test;
            harness_open_export(&test, model);
            records[split] = train_opened(&test, split ? 2 + (int)i % 2 : 1);
            assert_null(strstr(test.events, "no layer can be split"));
            harness_close(&test);
        }
        assert_same_outcome(&records[1], &records[0], 2e-5, model);
        outcome_free(&records[0]);
    }
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zoo_models_train_as_on_one_device),
        cmocka_unit_test(policies_compose_with_a_split),
        cmocka_unit_test(a_budget_changes_no_bit),
        cmocka_unit_test(uneven_shares_resume_with_the_same_bits),
        cmocka_unit_test(a_transformer_block_needs_two_sums_each_way),
        cmocka_unit_test(batch_norm_follows_its_convolution),
        cmocka_unit_test(what_stays_whole_is_named),
        cmocka_unit_test(a_token_or_label_out_of_range_names_its_sample),
        cmocka_unit_test(exports_train_as_on_one_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
