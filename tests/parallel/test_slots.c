/* The optimizers whose slots have types and shapes of their own: in every layout, under every lever, and in files. */
#include "layouts.h"

#include <stdlib.h>

#define SHARDED "'data': {'size': 2, 'shard_optimizer': true}"
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared
#define FOR_EACH(item, array) for (const char *const *item##_at = (array), *item; (item = *item##_at); item##_at++)

/* A large eps keeps the rounding of a gradient that should be 0 from becoming a whole step. */
static const char *const optimizers[] = {
    "'use': 'adamw8bit', 'lr': 0.002, 'eps': 1e-4, 'min_8bit_size': 100, 'quantize_embeddings': true",
    "'use': 'adafactor', 'eps': [1e-4, 0.001], 'weight_decay': 0.1",
    "'use': 'muon', 'lr': 0.01, 'adamw_eps': 1e-4, 'ns_dtype': 'fp32'", NULL};

static const char *keys_for(const char *optimizer)
{
    return json_text(GPT ", " SYNTHETIC ", 'train': {'batch': 6, 'steps': 4, 'clip_norm': 1}, 'optimizer': {%s, "
                         "'schedule': 'cosine', 'groups': [{'params': ['*.bias'], 'weight_decay': 0}]}",
                     optimizer);
}

static void save_after(const char *layout, const char *keys, int steps, const char *name)
{
    harness test;
    open_layout(&test, layout, keys);
    take_steps(&test, steps);
    assert_ok(&test, snug_save_snapshot(test.runtime, scratch_path("%s", name)));
    harness_close(&test);
}

static trained resume(const char *layout, const char *keys, const char *name)
{
    harness test;
    open_layout(&test, layout, keys);
    assert_ok(&test, snug_load_snapshot(test.runtime, scratch_path("%s", name)));
    return finish_training(&test);
}

static void every_layout_trains_as_one_device_and_resumes_in_another(void **state)
{
    (void)state;
    static const char *const layouts[] = {"{'pipeline': 2}", "{'tensor': 2}",
                                          "{'data': {'size': 3, 'shard_optimizer': true}}",
                                          ("{" SHARDED ", 'pipeline': 2, 'tensor': 2}"), NULL};
    FOR_EACH (optimizer, optimizers) {
        const char *keys = keys_for(optimizer);
        const trained wanted = train_layout(ONE_DEVICE, keys);
        save_after(ONE_DEVICE, keys, 2, "one.snug");
        assert_identical(resume(ONE_DEVICE, keys, "one.snug"), &wanted, optimizer);
        FOR_EACH (layout, layouts) {
            const char *what = json_text("%s in %s", optimizer, layout);
            save_after(layout, keys, 2, "many.snug");
            assert_alike(resume(ONE_DEVICE, keys, "many.snug"), &wanted, 1e-4, what);
            assert_alike(resume(layout, keys, "one.snug"), &wanted, 1e-4, what);
        }
        free(wanted.weights.values);
    }
}

static void sharded_slots_resume_bit_for_bit(void **state)
{
    (void)state;
    static const char layout[] = "{" SHARDED ", 'tensor': 2}";
    static const char *const defaults[] = {"'use': 'adamw8bit'", "'use': 'adafactor'", "'use': 'muon'", NULL};
    FOR_EACH (optimizer, defaults) {
        const trained wanted = train_layout(layout, keys_for(optimizer));
        save_after(layout, keys_for(optimizer), 2, "same.snug");
        assert_identical(resume(layout, keys_for(optimizer), "same.snug"), &wanted, optimizer);
        free(wanted.weights.values);
    }
}

#define WIDE "'model': {'use': 'zoo', 'name': 'mlp', 'inputs': 6, 'width': 160, 'depth': 8, 'num_classes': 3}"

static double planned(const char *layout, const char *keys, const char *field)
{
    harness test;
    open_layout(&test, layout, keys);
    assert_ok(&test, snug_plan(test.runtime));
    const double bytes = harness_number(&test, "plan", -1, field);
    harness_close(&test);
    return bytes;
}

static const char *wide_keys(const char *optimizer, const char *memory)
{
    return json_text(WIDE ", " SYNTHETIC ", 'train': {'batch': 2, 'steps': 3}, 'optimizer': '%s', 'memory': {%s}",
                     optimizer, memory);
}

static void they_need_the_memory_that_they_promise(void **state)
{
    (void)state;
    const double adamw = planned(ONE_DEVICE, wide_keys("adamw", ""), "optimizer_bytes");
    static const struct {
        const char *name;
        double share, sharded;
    } cases[] = {{"adamw8bit", 0.28, 0.15}, {"adafactor", 0.02, 0.02}, {"muon", 0.52, 0.27}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *keys = wide_keys(cases[i].name, "");
        assert_near(planned(ONE_DEVICE, keys, "optimizer_bytes") / adamw, cases[i].share - 0.01, 0.01);
        assert_near(planned("{" SHARDED "}", keys, "optimizer_bytes") / adamw, cases[i].sharded - 0.01, 0.01);
        /* No next version of a weight or a slot waits in the arena. */
        assert_true(planned(ONE_DEVICE, wide_keys(cases[i].name, "'early_update': true"), "arena_bytes") < adamw / 3);
    }
}

static void early_updates_and_offloading_change_no_bit(void **state)
{
    (void)state;
    static const char *const names[] = {"adamw8bit", "muon", NULL};
    FOR_EACH (name, names) {
        const trained wanted = train_layout(ONE_DEVICE, wide_keys(name, ""));
        const char *early = wide_keys(name, "'early_update': true");
        assert_identical(train_layout(ONE_DEVICE, early), &wanted, name);
        const double budget =
            planned(ONE_DEVICE, early, "peak_bytes") - planned(ONE_DEVICE, early, "optimizer_bytes") / 2;
        const char *tight =
            wide_keys(name, json_text("'early_update': true, 'offload_dir': '.', 'budget': %.0f", budget));
        assert_true(planned(ONE_DEVICE, tight, "optimizer_bytes") < planned(ONE_DEVICE, early, "optimizer_bytes") / 2);
        assert_identical(train_layout(ONE_DEVICE, tight), &wanted, name);
        free(wanted.weights.values);
    }
}

/* With a rate of 0 the first optimizer moves nothing, and with the same data in each step it only ages its slots. */
static void a_swap_takes_no_slot_that_means_something_else(void **state)
{
    (void)state;
    static const char *const names[] = {"adamw", "adamw8bit", "adafactor", "muon", NULL};
    static const char *const all = "{'optimizer': {'use': '%s', 'lr': %g%s}}";
    FOR_EACH (to, names) {
        weights wanted = {0};
        static const char *const before[] = {"sgd", "adamw", "adamw8bit", "adafactor", "muon", NULL};
        FOR_EACH (from, before) {
            if (strcmp(from, to) == 0)
                continue;
            harness test;
            open_layout(&test, ONE_DEVICE, MLP ", " SYNTHETIC ", 'train': {'batch': 2}, 'freeze': ['*.bias']");
            for (int second = 0; second < 2; second++) {
                const char *name = second ? to : from;
                const char *more = strcmp(name, "sgd") == 0         ? ", 'momentum': 0.9"
                                   : strcmp(name, "muon") == 0      ? ", 'use_muon': true"
                                   : strcmp(name, "adamw8bit") == 0 ? ", 'min_8bit_size': 0"
                                                                    : "";
                assert_ok(&test, snug_swap(test.runtime, json_text(all, name, second * 0.01, more)));
                take_steps(&test, 2);
            }
            const weights got = read_weights(&test);
            harness_close(&test);
            if (wanted.values)
                assert_memory_equal(got.values, wanted.values, got.count * sizeof(float));
            free(wanted.values);
            wanted = got;
        }
        free(wanted.values);
    }
}

/* Each pair is a slot and a weight. */
static void assert_slots(const char *model, const char *optimizer, const char *const *slots)
{
    save_after(ONE_DEVICE, json_text("%s, " SYNTHETIC ", 'train': {'batch': 2}, 'optimizer': {%s}", model, optimizer),
               1, "slots.snug");
    char *file = read_whole_file(scratch_path("slots.snug"), NULL);
    FOR_EACH (slot, slots)
        assert_contains(file + sizeof(int64_t), json_text("'optimizer/%s'", slot));
    free(file);
}

#define SLOTS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void weights_get_the_update_that_suits_their_layers(void **state)
{
    (void)state;
    assert_slots(GPT, "'use': 'muon'",
                 SLOTS("exp_avg/transformer.wte.weight", "exp_avg/transformer.wpe.weight",
                       "exp_avg/transformer.ln_f.weight", "exp_avg/transformer.h.1.mlp.c_proj.bias",
                       "momentum_average/transformer.h.0.attn.c_attn.weight",
                       "momentum_average/transformer.h.1.mlp.c_proj.weight"));
    assert_slots(RESNET, "'use': 'muon'",
                 SLOTS("momentum_average/conv1.weight", "exp_avg/bn1.weight", "exp_avg/fc.weight"));
    assert_slots(
        RESNET,
        "'use': 'muon', 'groups': [{'params': 'fc.*', 'use_muon': true}, {'params': 'conv1.*', 'use_muon': false}]",
        SLOTS("exp_avg/conv1.weight", "momentum_average/fc.weight", "exp_avg/fc.bias"));
    assert_slots(GPT, "'use': 'adamw8bit'",
                 SLOTS("exp_avg/transformer.wte.weight", "exp_avg/transformer.h.0.attn.c_attn.weight",
                       "absmax1/transformer.h.0.mlp.c_fc.weight"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_trains_as_one_device_and_resumes_in_another),
        cmocka_unit_test(sharded_slots_resume_bit_for_bit),
        cmocka_unit_test(they_need_the_memory_that_they_promise),
        cmocka_unit_test(early_updates_and_offloading_change_no_bit),
        cmocka_unit_test(a_swap_takes_no_slot_that_means_something_else),
        cmocka_unit_test(weights_get_the_update_that_suits_their_layers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
