/* The parsers that are reached through a runtime: the manifest, ONNX, safetensors, snapshots, and the files of
 * Hugging Face's and PEFT's folders. */
#include "targets.h"

#include <dlfcn.h>
#include <snug/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#define SMALL "\"kernels\": \"reference\", \"device\": {\"threads\": 1}, \"data\": {\"train\": \"synthetic\"}"
#define MLP \
    "\"model\": {\"use\": \"zoo\", \"name\": \"mlp\", \"inputs\": 3, \"width\": 4, \"depth\": 1, \"num_classes\": 2}"
#define SCALED_RUN "{" MLP ", " SMALL ", \"train\": {\"batch\": 4, \"steps\": 4}, \"scaler\": \"dynamic\"}"

/* A few bytes can ask for a model of any size, which is no fault. Such a run ends for lack of memory. */
enum { MEMORY_LIMIT = 24 << 20 };

typedef struct trial {
    snug_runtime *runtime;
    atomic_llong live_bytes;
} trial;

static void *limited_allocate(void *user, int64_t bytes)
{
    trial *self = user;
    void *memory = NULL;
    if (bytes > MEMORY_LIMIT - self->live_bytes || posix_memalign(&memory, 64, (size_t)bytes))
        return NULL;
    self->live_bytes += bytes;
    return memory;
}

static void limited_release(void *user, void *memory, int64_t bytes)
{
    ((trial *)user)->live_bytes -= bytes;
    free(memory);
}

/* One level down, so that ".." is also the test's own. */
static const char *own_folder(void)
{
    static const char *folder;
    if (!folder)
        mkdir(folder = scratch_path("runtime"), 0700);
    return folder;
}

/* Finding them as files for every input would take half of the time. */
static void add_usual_plugins(snug_runtime *runtime)
{
    static const char *const names[] = {"device_cpu",      "model_zoo",         "model_onnx",         "data_synthetic",
                                        "loss_mse",        "optimizer_sgd",     "loss_cross_entropy", "optimizer_adamw",
                                        "precision_fp32",  "scaler_none",       "scaler_dynamic",     "checkpoint_auto",
                                        "checkpoint_none", "model_huggingface", "adapter_lora",       "adapter_ia3"};
    static const snug_plugin *(*entry_points[sizeof names / sizeof *names])(void);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (!entry_points[i])
            *(void **)&entry_points[i] =
                dlsym(dlopen(json_text(SNUG_PLUGIN_DIR "/%s.so", names[i]), RTLD_NOW), "snug_plugin_main");
        if (!entry_points[i])
            abort();
        assert_int_equal(snug_add_plugin(runtime, entry_points[i]()), SNUG_OK);
    }
}

static void begin(trial *self, const char *manifest)
{
    *self = (trial){0};
    const snug_config config = {sizeof config, self, NULL, limited_allocate, limited_release};
    assert_int_equal(snug_create(&config, &self->runtime), SNUG_OK);
    add_usual_plugins(self->runtime);
    assert_int_equal(snug_parse_manifest(self->runtime, manifest, own_folder()), SNUG_OK);
}

static bool check(const trial *self, snug_status status)
{
    const char *message = snug_error_message(self->runtime);
    if (status && (status == SNUG_FAILED || status == SNUG_CANCELLED || !*message))
        fail_msg("status %d: %s", status, message);
    return !status;
}

static bool end(trial *self, bool accepted)
{
    snug_destroy(self->runtime);
    assert_int_equal(self->live_bytes, 0);
    return accepted;
}

/* A manifest must name nothing outside the test's folder, so it may have no slash, however spelled.
 * Nor may it choose a transport, which would open sockets. */
static bool stays_at_home(const uint8_t *data, size_t bytes)
{
    char *text = calloc(bytes + 1, 1);
    for (size_t i = 0, length = 0; text && i < bytes; i++)
        if (data[i])
            text[length++] = (char)data[i];
    const bool stays = text && !strchr(text, '/') && !strstr(text, "\\u00") && !strstr(text, "comm");
    free(text);
    return stays;
}

static bool run_manifest(const uint8_t *data, size_t bytes)
{
    static const char *path;
    if (!stays_at_home(data, bytes))
        return false;
    path = path ? path : json_text("%s/manifest.json", own_folder());
    overwrite(path, data, bytes);
    trial self;
    begin(&self, "{}");
    return end(&self, check(&self, snug_read_manifest(self.runtime, path)) &&
                          check(&self, snug_set(self.runtime, "device.threads", "1")) &&
                          check(&self, snug_plan(self.runtime)));
}

static void seed_manifests(seed_fn *add)
{
    static const char *const rests[] = {
        "'train': {'batch': 4, 'steps': 1e1}",
        "'train': {'batch': 6, 'micro_batch': 4, 'epochs': 2, 'shuffle': false, 'seed': 3, 'clip_norm': 1.0, "
        "'eval_every': 2, 'keep_best': true, 'patience': 1, 'freeze_batch_norm': true}, 'freeze': ['*', '!fc.*'], "
        "'loss': {'use': 'cross_entropy', 'output': 'logits', 'target': 'labels', 'ignore_index': -100, "
        "'label_smoothing': 0.1}, 'output': {'dir': 'run', 'snapshot_every': 5, 'keep_snapshots': 1}",
        "'train': {'batch': 4, 'micro_batch': 'auto', 'steps': 9}, 'optimizer': {'use': 'adamw', 'betas': [0.9, 0.99], "
        "'lr_reference_batch': 8, 'groups': [{'params': ['*.bias'], 'lr': 0.1}], 'schedule': {'use': 'cosine', "
        "'warmup_steps': 2}}, 'precision': 'fp16', 'scaler': {'use': 'dynamic', 'init_scale': 8}, "
        "'memory': {'budget': '2 MiB', 'early_update': false}, 'rewrites': ['simplify']",
        "'train': {'batch': 4, 'steps': 9}, 'loss': 'mse', 'checkpoint': {'use': 'sqrt'}, 'memory': {'budget': "
        "'100%'}, "
        "'parallel': {'data': 1, 'tensor': {'size': 1}}, 'weights': null, 'swaps': [{'after_step': 2, 'checkpoint': "
        "'none', 'optimizer': {'use': 'sgd', 'momentum': 0.9, 'schedule': {'use': 'step', 'step_size': 2}}}, "
        "{'after_step': 3, 'precision': 'bf16', 'scaler': 'static', 'memory': {'budget': 99999}}]"};
    for (size_t i = 0; i < sizeof rests / sizeof *rests; i++) {
        const char *text = json_text("%s{" MLP ", " SMALL ",\r\n%s}", i % 2 ? "\xEF\xBB\xBF" : "", rests[i]);
        add(text, strlen(text));
    }
}

const fuzz_target manifest_target = {"manifest", run_manifest, seed_manifests, mutate_json_number};

static snug_status ignore_prediction(void *user, const snug_prediction *prediction)
{
    (void)user, (void)prediction;
    return SNUG_OK;
}

/* The budget keeps the runs short. */
static bool run_onnx(const uint8_t *data, size_t bytes)
{
    trial self;
    begin(&self, "{\"model\": {\"use\": \"onnx\", \"path\": \"model.onnx\"}, " SMALL
                 ", \"train\": {\"batch\": 2}, \"loss\": \"mse\", \"optimizer\": \"sgd\", \"checkpoint\": \"none\", "
                 "\"memory\": {\"budget\": 200000}}");
    assert_int_equal(snug_set(self.runtime, "data.eval", "synthetic"), SNUG_OK);
    assert_int_equal(snug_add_file(self.runtime, "model.onnx", bytes ? data : (const uint8_t *)"", (int64_t)bytes),
                     SNUG_OK);
    const bool loaded = check(&self, snug_list_weight(self.runtime, 0, &(snug_array){0}));
    if (loaded && check(&self, snug_predict_data(self.runtime, ignore_prediction, NULL)))
        check(&self, snug_step(self.runtime, NULL, NULL));
    return end(&self, loaded);
}

static void seed_onnx(seed_fn *add)
{
    seed_with_files(add, SNUG_SOURCE_DIR "/tests/onnx/fixtures/*/*.onnx");
    seed_with_files(add, "/usr/share/libonnx-testdata/data/pytorch-*/*/model.onnx");
    seed_with_files(add, "/usr/share/libonnx-testdata/data/node/*/model.onnx");
}

const fuzz_target onnx_target = {"onnx", run_onnx, seed_onnx, mutate_protobuf};

/* Hardly any mutation would get past a header's length or a checksum. So an input that starts with a brace is a
 * header, a zero and the tensors, and gets both made for it. Any other is the file itself. */
static bool run_tensor_file(const uint8_t *data, size_t bytes, const char *manifest, bool snapshot)
{
    const uint8_t *zero = bytes && data[0] == '{' ? memchr(data, 0, bytes) : NULL;
    const uint64_t header = zero ? (uint64_t)(zero - data) : 0;
    if (memmem(data, header, "offload", strlen("offload"))) /* the one path that a snapshot's swaps can hold */
        return false;
    uint8_t *file = malloc(bytes + 8);
    if (!file)
        abort();
    memcpy(file, data, bytes);
    if (zero) {
        memcpy(file, &header, 8);
        memcpy(file + 8, data, header);
        memcpy(file + 8 + header, zero + 1, bytes - header - 1);
        bytes += 7;
    }
    if (zero && snapshot)
        memcpy(file + bytes - 8, &(uint64_t){XXH3_64bits(file, bytes - 8)}, 8);

    trial self;
    begin(&self, manifest);
    assert_int_equal(snug_add_file(self.runtime, "file", file, (int64_t)bytes), SNUG_OK);
    const bool loaded = check(&self, (snapshot ? snug_load_snapshot : snug_load_weights)(self.runtime, "file"));
    if (loaded && snapshot)
        check(&self, snug_step(self.runtime, NULL, NULL));
    end(&self, loaded);
    free(file);
    return loaded;
}

static void seed_with_tensor_file(seed_fn *add, const char *path)
{
    size_t bytes;
    uint64_t header;
    char *file = read_whole_file(path, &bytes);
    add(file, bytes);
    memcpy(&header, file, 8);
    memmove(file + 7, file + 8, header);
    file[7 + header] = 0;
    add(file + 7, bytes - 7);
    free(file);
}

static void seed_with_saved(seed_fn *add, snug_status (*save)(snug_runtime *, const char *))
{
    const char *path = scratch_path("saved");
    trial self;
    begin(&self, SCALED_RUN);
    for (int swapped = 0; swapped < 2; swapped++) {
        assert_int_equal(snug_step(self.runtime, NULL, NULL), SNUG_OK);
        assert_int_equal(save(self.runtime, path), SNUG_OK);
        seed_with_tensor_file(add, path);
        assert_int_equal(
            snug_swap(self.runtime, json_text("{'optimizer': {'use': 'sgd', 'momentum': 0.5}, 'precision': "
                                              "'bf16', 'memory': {'budget': '1MiB'}}")),
            SNUG_OK);
    }
    end(&self, true);
}

static bool run_safetensors(const uint8_t *data, size_t bytes)
{
    return run_tensor_file(data, bytes, SCALED_RUN, false);
}

static void seed_safetensors(seed_fn *add)
{
    seed_with_saved(add, snug_save_weights);
}

const fuzz_target safetensors_target = {"safetensors", run_safetensors, seed_safetensors, mutate_json_number};

static bool run_snapshot(const uint8_t *data, size_t bytes)
{
    return run_tensor_file(data, bytes, SCALED_RUN, true);
}

static void seed_snapshots(seed_fn *add)
{
    seed_with_saved(add, snug_save_snapshot);
    seed_with_tensor_file(add, SNUG_SOURCE_DIR "/tests/core/fixtures/format-1.snug");
}

const fuzz_target snapshot_target = {"snapshot", run_snapshot, seed_snapshots, mutate_json_number};

/* What a snapshot records of its data: the plugin's options and preparation, and the held-out samples. */
static const char *table_run(void)
{
    static const char table[] = "c,a,d,y\nred,1,2024-01-13,p\nblue,,2024-01-03,q\nred,3,,p\nblue,4,2024-02-01,q\n";
    static const char *manifest;
    if (!manifest) {
        overwrite(json_text("%s/table.csv", own_folder()), table, sizeof table - 1);
        manifest = json_text(
            "{'model': {'use': 'zoo', 'name': 'mlp', 'depth': 0}, 'optimizer': 'sgd', 'kernels': 'reference', "
            "'device': {'threads': 1}, 'train': {'batch': 2}, 'data': {'holdout': 0.5, 'train': {'use': "
            "'csv', 'path': 'table.csv', 'columns': {'x': ['*'], 'labels': ['y']}, 'standardize': true}}}");
    }
    return manifest;
}

static bool run_data_record(const uint8_t *data, size_t bytes)
{
    return run_tensor_file(data, bytes, table_run(), true);
}

static void seed_data_record(seed_fn *add)
{
    trial self;
    begin(&self, table_run());
    assert_int_equal(snug_step(self.runtime, NULL, NULL), SNUG_OK);
    assert_int_equal(snug_save_snapshot(self.runtime, scratch_path("saved")), SNUG_OK);
    seed_with_tensor_file(add, scratch_path("saved"));
    end(&self, true);
}

const fuzz_target data_record_target = {"data_record", run_data_record, seed_data_record, mutate_json_number};

#define LANGUAGE SNUG_SOURCE_DIR "/tests/language/fixtures"

/* The input stands in for one file of a fixture. Its folder has weights only if `trains`. */
static bool run_folder(const char *model, const char *rest, const char *path, const uint8_t *data, size_t bytes,
                       bool trains)
{
    char manifest[2048];
    snprintf(manifest, sizeof manifest,
             "{\"model\": {\"use\": \"huggingface\", \"path\": \"%s\", \"seq\": 3}, " SMALL
             ", \"train\": {\"batch\": 1}, \"optimizer\": \"sgd\", \"checkpoint\": \"none\", \"rewrites\": []%s}",
             model, rest);
    trial self;
    begin(&self, manifest);
    assert_int_equal(snug_add_file(self.runtime, path, bytes ? data : (const uint8_t *)"", (int64_t)bytes), SNUG_OK);
    return end(&self, check(&self, trains ? snug_step(self.runtime, NULL, NULL) : snug_plan(self.runtime)));
}

static bool run_model_config(const uint8_t *data, size_t bytes)
{
    return run_folder("model", ", \"adapter\": \"lora\"", "model/config.json", data, bytes, false);
}

static void seed_model_configs(seed_fn *add)
{
    seed_with_files(add, LANGUAGE "/*/model/config.json");
}

const fuzz_target model_config_target = {"model_config", run_model_config, seed_model_configs, mutate_json_number};

#define SHARD_INDEX LANGUAGE "/llama_whole/model/model.safetensors.index.json"

static bool run_shard_index(const uint8_t *data, size_t bytes)
{
    return run_folder(LANGUAGE "/llama_whole/model", "", SHARD_INDEX, data, bytes, true);
}

static void seed_shard_index(seed_fn *add)
{
    seed_with_files(add, SHARD_INDEX);
}

const fuzz_target shard_index_target = {"shard_index", run_shard_index, seed_shard_index, NULL};

static bool run_adapter_config(const uint8_t *data, size_t bytes)
{
    char adapter[1024];
    snprintf(adapter, sizeof adapter, ", \"adapter\": {\"use\": \"%s\", \"path\": \"" LANGUAGE "/llama/adapter\"}",
             bytes && memmem(data, bytes, "IA3", strlen("IA3")) ? "ia3" : "lora");
    return run_folder(LANGUAGE "/llama/model", adapter, LANGUAGE "/llama/adapter/adapter_config.json", data, bytes,
                      false);
}

static void seed_adapter_configs(seed_fn *add)
{
    seed_with_files(add, LANGUAGE "/*/adapter/adapter_config.json");
}

const fuzz_target adapter_config_target = {"adapter_config", run_adapter_config, seed_adapter_configs,
                                           mutate_json_number};

static bool run_gguf_vocabulary(const uint8_t *data, size_t bytes)
{
    static const char *path;
    path = path ? path : scratch_path("fuzzed.gguf");
    trial self;
    begin(&self, "{\"model\": {\"use\": \"huggingface\", \"path\": \"" LANGUAGE "/llama/model\", \"seq\": 1}}");
    assert_int_equal(snug_add_file(self.runtime, LANGUAGE "/llama/model/tokenizer.json",
                                   bytes ? data : (const uint8_t *)"", (int64_t)bytes),
                     SNUG_OK);
    const snug_export_request request = {sizeof request, "gguf", path, NULL};
    return end(&self, check(&self, snug_export(self.runtime, &request)));
}

static void seed_vocabularies(seed_fn *add)
{
    const char *of_bytes = json_text("{'pre_tokenizer': {'type': 'ByteLevel'}, 'model': {'type': 'BPE', "
                                     "'vocab': {'a': 0, 'b': 1, 'ab': 2, '\\u0000': 3}, 'merges': ['a b']}}");
    add(of_bytes, strlen(of_bytes));
    seed_with_files(add, LANGUAGE "/../letters/tokenizer.json");
}

const fuzz_target gguf_vocabulary_target = {"gguf_vocabulary", run_gguf_vocabulary, seed_vocabularies,
                                            mutate_json_number};
