/* Embedding models, preferences and lists of labels, from files to a result, against make_pairs.py's losses. */
#include "folders.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define PAIRS SNUG_SOURCE_DIR "/tests/language/pairs/"
#define COMMON                                                                                                 \
    "'train': {'batch': 6, 'steps': 3, 'shuffle': false}, 'optimizer': {'use': 'sgd', 'lr': 0.02}, 'device': " \
    "{'threads': 1}"
#define FRESH_LORA "adapter.path=null"

static const char *embedder(const char *family, const char *path)
{
    return json_text(
        "{'model': {'use': 'huggingface', 'path': '%s', 'pooling': 'mean'}, 'loss': {'use': 'contrastive'}, "
        "'data': {'train': {'use': 'text', 'path': '%s'}}, " COMMON "}",
        copy_with_letters(json_text("%s/model", family)), path);
}

static void open_embedder(harness *test, const char *family, const char *path, const char *settings)
{
    harness_open(test, "%s", embedder(family, path));
    apply_settings(test, settings);
}

static void open_preferences(harness *test, const char *path, const char *settings)
{
    harness_open(test,
                 "{'model': {'use': 'huggingface', 'path': '%s'}, 'loss': {'use': 'dpo', 'beta': 0.3}, "
                 "'adapter': {'use': 'lora', 'path': '" FIXTURES "/llama/adapter'}, "
                 "'data': {'train': {'use': 'text', 'path': '%s'}}, " COMMON "}",
                 copy_with_letters("llama/model"), path);
    apply_settings(test, settings);
}

static const char *write_text(const char *name, const char *text)
{
    text = json_text("%s", text);
    return scratch_write(name, text, strlen(text));
}

/* These two close the runtime. */
static void expect_losses(harness *test, const char *name)
{
    char *losses = read_whole_file(json_text(PAIRS "%s.txt", name), NULL), *next = losses;
    assert_ok(test, snug_train(test->runtime));
    for (int step = 0; step < FIXTURE_STEPS; step++)
        assert_near(harness_number(test, "step", step, "loss"), strtod(next, &next), 2e-5);
    free(losses);
    harness_close(test);
}

static void expect_refusal(harness *test, snug_status status, const char *words)
{
    assert_fails(test, snug_train(test->runtime), status, words);
    harness_close(test);
}

/* The caller frees what it printed. */
static char *run_command(const char *words)
{
    const int status = system(json_text("%s %s >%s 2>&1", SNUG_COMMAND, words, scratch_path("output")));
    char *text = read_whole_file(scratch_path("output"), NULL);
    if (status)
        fail_msg("snug %s: %s", words, text);
    return text;
}

static void the_contrastive_loss_is_pytorchs(void **state)
{
    (void)state;
    harness test;
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "");
    expect_losses(&test, "bert");
    open_embedder(&test, "roberta", PAIRS "triplets.jsonl", "");
    expect_losses(&test, "roberta");
    open_embedder(&test, "distilbert", PAIRS "pairs.jsonl", "model.pooling=cls");
    expect_losses(&test, "distilbert");
}

static void every_budget_keeps_the_batch_whole_or_is_refused(void **state)
{
    (void)state;
    harness test;
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "");
    double budget = planned(&test, "peak_bytes");
    harness_close(&test);
    for (int fitted = 0;; fitted++) {
        budget *= 0.8;
        open_embedder(&test, "bert", PAIRS "pairs.jsonl",
                      json_text("memory.budget=%.0f checkpoint={'use':'auto','effort':0.01}", budget));
        if (snug_plan(test.runtime)) {
            assert_true(fitted > 0);
            break;
        }
        expect_losses(&test, "bert");
    }
    assert_null(strstr(snug_error_message(test.runtime), "with train.micro_batch 1"));
    expect_refusal(&test, SNUG_OVER_BUDGET, "the loss mixes samples");
    for (int whole = 0; whole < 2; whole++) {
        open_embedder(&test, "bert", PAIRS "pairs.jsonl", whole ? "train.batch=1" : "train.micro_batch=1");
        expect_refusal(&test, SNUG_BAD_INPUT, "a pair that is alone");
    }
}

static void an_evaluation_takes_whole_batches_under_a_budget(void **state)
{
    (void)state;
    char *losses = read_whole_file(PAIRS "bert.txt", NULL);
    harness test;
    open_embedder(&test, "bert", PAIRS "pairs.jsonl",
                  "optimizer.lr=0 memory.budget=80% data.eval.path=" PAIRS "pairs.jsonl");
    assert_ok(&test, snug_train(test.runtime));
    assert_near(harness_number(&test, "eval", -1, "loss"), strtod(losses, NULL), 2e-5);
    harness_close(&test);
    free(losses);
}

static void ranks_keep_the_batch_whole_or_are_refused(void **state)
{
    (void)state;
    harness test;
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "parallel.tensor=2");
    expect_losses(&test, "bert");
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "parallel.pipeline=2");
    expect_losses(&test, "bert");
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "parallel.data=2");
    expect_refusal(&test, SNUG_BAD_INPUT, "the loss mixes samples");
}

static void predictions_are_embeddings(void **state)
{
    (void)state;
    const char *manifest = write_text("embed.json", embedder("bert", PAIRS "pairs.jsonl"));
    const char *trained = json_text("--set weights=%s", FIXTURES "/bert/model/model.safetensors");
    free(run_command(json_text("predict %s %s --set data.predict.path=" PAIRS "anchors.txt --output %s", manifest,
                               trained, scratch_path("vectors.csv"))));
    char *got = read_whole_file(scratch_path("vectors.csv"), NULL),
         *wanted = read_whole_file(PAIRS "embeddings.txt", NULL);
    char *cell = got, *next = wanted;
    for (int sample = 0; sample < 6; sample++) {
        assert_non_null(cell = strchr(cell, '\n'));
        assert_non_null(cell = strchr(cell, ','));
        for (int i = 0; i < 8; i++)
            assert_near(strtod(cell + 1, &cell), strtod(next, &next), 1e-5);
    }
    free(got);
    free(wanted);
}

static void an_embedding_model_learns_from_a_table(void **state)
{
    (void)state;
    harness test;
    open_embedder(&test, "bert", write_text("pairs.csv", "Query;Answer\ncc;jk\ndd;lll\nee;gh\nff;i\n"),
                  "data.train.keys={'anchor':'query','positive':'answer'} train.steps=60 train.batch=4 optimizer=adam "
                  "optimizer.lr=0.01");
    apply_settings(&test, json_text("data.eval.path=%s data.eval.keys={'anchor':'query','positive':'answer'}",
                                    scratch_path("pairs.csv")));
    assert_ok(&test, snug_train(test.runtime));
    assert_near(harness_number(&test, "eval", -1, "accuracy"), 1, 0);
    harness_close(&test);
}

static void dpo_is_pytorchs_in_each_form(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"plain", "plain"}, {"chats", "chats"}, {"whole_chats", "chats"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        open_preferences(&test, json_text(PAIRS "%s.jsonl", cases[i][0]), "");
        expect_losses(&test, cases[i][1]);
    }
}

static void dpo_may_be_split_and_takes_no_dropout(void **state)
{
    (void)state;
    static const char *const settings[] = {"train.micro_batch=1", "train.micro_batch=4", "parallel.data=2",
                                           "parallel.tensor=2",   "parallel.pipeline=2", "adapter.lora_dropout=0.5"};
    harness test;
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        open_preferences(&test, PAIRS "plain.jsonl", settings[i]);
        expect_losses(&test, "plain");
    }
    open_preferences(&test, PAIRS "plain.jsonl", "checkpoint={'use':'auto','effort':0.01} memory.budget=50%");
    expect_losses(&test, "plain");
}

static void a_new_adapter_starts_at_its_reference_and_learns(void **state)
{
    (void)state;
    harness test;
    open_preferences(&test, PAIRS "chats.jsonl",
                     FRESH_LORA " train.steps=20 optimizer=adam optimizer.lr=0.02 data.eval.path=" PAIRS "chats.jsonl");
    assert_ok(&test, snug_train(test.runtime));
    assert_near(harness_number(&test, "step", 0, "loss"), log(2), 1e-6);
    assert_near(harness_number(&test, "eval", -1, "accuracy"), 1, 0);
    harness_close(&test);
}

static void both_replies_keep_the_same_part_of_a_long_prompt(void **state)
{
    (void)state;
    const char *path = write_text("long.jsonl", "{'prompt': 'cdefghijklcdefg', 'chosen': 'k', 'rejected': 'llll'}\n");
    const char *manifest = write_text(
        "long.json", json_text("{'model': {'use': 'huggingface', 'path': '%s'}, 'loss': 'dpo', 'adapter': 'lora', "
                               "'data': {'train': {'use': 'text', 'path': '%s'}}}",
                               copy_with_letters("llama/model"), path));
    char *shown = run_command(json_text("data %s", manifest));
    assert_contains(shown, "<s>klcdefg«k</s>»<s>klcdefg«llll</s>»");
    assert_contains(shown, "1 of the 1 examples");
    free(shown);
}

static void what_cannot_be_right_is_refused(void **state)
{
    (void)state;
    harness test;
    open_preferences(&test, PAIRS "plain.jsonl", "adapter=null");
    expect_refusal(&test, SNUG_BAD_INPUT, "its reference is the frozen base");
    open_preferences(&test, PAIRS "plain.jsonl", FRESH_LORA " adapter.modules_to_save=['norm']");
    expect_refusal(&test, SNUG_BAD_INPUT, "\"model.norm.weight\" trains");
    open_preferences(&test, PAIRS "plain.jsonl", "loss=null");
    expect_refusal(&test, SNUG_BAD_INPUT, "\"loss\" to \"dpo\"");
    open_preferences(&test, PAIRS "pairs.jsonl", "");
    expect_refusal(&test, SNUG_BAD_INPUT, "it has no \"chosen\"");
    open_preferences(&test, write_text("mixed.jsonl", "{'prompt': 'c', 'chosen': 'd', 'rejected': []}"), "");
    expect_refusal(&test, SNUG_BAD_INPUT, "mixes strings and lists");
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "model.pooling=null");
    expect_refusal(&test, SNUG_BAD_INPUT, "set model.pooling");
    open_embedder(&test, "bert", PAIRS "pairs.jsonl", "loss=null");
    expect_refusal(&test, SNUG_BAD_INPUT, "\"loss\" to \"contrastive\"");
    open_embedder(&test, "llama", PAIRS "pairs.jsonl", "");
    expect_refusal(&test, SNUG_BAD_INPUT, "is no encoder of text");
    open_embedder(&test, "bert", PAIRS "anchors.txt", "");
    expect_refusal(&test, SNUG_BAD_INPUT, "the loss takes pairs");
    open_embedder(&test, "bert",
                  write_text("uneven.jsonl",
                             "{'anchor': 'c', 'positive': 'd'}\n{'anchor': 'c', 'positive': 'd', 'negative': 'e'}"),
                  "");
    expect_refusal(&test, SNUG_BAD_INPUT, "it has 1 negatives, but the first example has 0");
}

static void a_skipped_sample_leaves_none_of_its_texts(void **state)
{
    (void)state;
    harness test;
    char *good = read_whole_file(PAIRS "pairs.jsonl", NULL);
    const char *path = write_text("spoilt.jsonl", json_text("{'anchor': 'c', 'positive': ''}\n%s", good));
    free(good);
    open_embedder(&test, "bert", path, "data.train.skip_bad=true");
    expect_losses(&test, "bert");
}

#define SEVERAL_LABELS "model.pooling=null loss.use=bce_with_logits "

static void lists_of_labels_give_pytorchs_loss(void **state)
{
    (void)state;
    harness test;
    open_embedder(&test, "bert", PAIRS "labels.jsonl", SEVERAL_LABELS);
    expect_losses(&test, "labels");
    open_embedder(&test, "bert", PAIRS "labels.jsonl", SEVERAL_LABELS "train.micro_batch=2 parallel.data=2");
    expect_losses(&test, "labels");
}

static double first_loss_of_labels(const char *name, const char *text, const char *settings)
{
    harness test;
    open_embedder(&test, "bert", write_text(name, text), json_text(SEVERAL_LABELS "%s", settings));
    assert_ok(&test, snug_train(test.runtime));
    const double loss = harness_number(&test, "step", 0, "loss");
    harness_close(&test);
    return loss;
}

static void lists_of_labels_read_alike_in_each_form(void **state)
{
    (void)state;
    const char *names = "{'text': 'cd', 'label': ['z', 'x']}\n{'text': 'e', 'label': ['y']}";
    const char *numbers = "{'text': 'cd', 'label': [2, 0]}\n{'text': 'e', 'label': [1]}";
    const char *cells = "text,label\ncd,'[''z'', ''x'']'\ne,'[''y'']'\n";
    const double loss = first_loss_of_labels("names.jsonl", names, "");
    assert_near(first_loss_of_labels("numbers.jsonl", numbers, "data.train.classes=['x','y','z']"), loss, 0);
    assert_near(first_loss_of_labels("cells.csv", cells, ""), loss, 0);
}

static void doubtful_lists_of_labels_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"['x']", "['y']", "loss=null", "\"bce_with_logits\""},
        {"['x']", "'y'", "", "make each a list"},
        {"'x'", "['y']", "", "make each a list"},
        {"[0]", "[2]", "", "if \"classes\" lists the names"},
        {"[0, 1, 0]", "[1, 1, 0]", "data.train.classes=['x','y','z']", "a 0 or 1 for each class"},
        {"[]", "[]", "", "is empty"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        harness test;
        const char *lines =
            json_text("{'text': 'c', 'label': %s}\n{'text': 'd', 'label': %s}", cases[i][0], cases[i][1]);
        open_embedder(&test, "bert", write_text("lists.jsonl", lines), json_text(SEVERAL_LABELS "%s", cases[i][2]));
        expect_refusal(&test, SNUG_BAD_INPUT, cases[i][3]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_contrastive_loss_is_pytorchs),
        cmocka_unit_test(every_budget_keeps_the_batch_whole_or_is_refused),
        cmocka_unit_test(an_evaluation_takes_whole_batches_under_a_budget),
        cmocka_unit_test(ranks_keep_the_batch_whole_or_are_refused),
        cmocka_unit_test(predictions_are_embeddings),
        cmocka_unit_test(an_embedding_model_learns_from_a_table),
        cmocka_unit_test(dpo_is_pytorchs_in_each_form),
        cmocka_unit_test(dpo_may_be_split_and_takes_no_dropout),
        cmocka_unit_test(a_new_adapter_starts_at_its_reference_and_learns),
        cmocka_unit_test(both_replies_keep_the_same_part_of_a_long_prompt),
        cmocka_unit_test(what_cannot_be_right_is_refused),
        cmocka_unit_test(a_skipped_sample_leaves_none_of_its_texts),
        cmocka_unit_test(lists_of_labels_give_pytorchs_loss),
        cmocka_unit_test(lists_of_labels_read_alike_in_each_form),
        cmocka_unit_test(doubtful_lists_of_labels_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
