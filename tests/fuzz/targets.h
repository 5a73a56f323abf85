/* A target for each parser. libFuzzer drives them through libfuzzer.c, and test_fuzz.c with a seeded mutator. */
#ifndef FUZZ_TARGETS_H
#define FUZZ_TARGETS_H

#include "data/driver.h"

typedef void seed_fn(const void *data, size_t bytes);

typedef struct mutable_input {
    uint8_t *data;
    size_t bytes, capacity;
} mutable_input;

void mutate_json_number(mutable_input *input, uint64_t *random);
void mutate_protobuf(mutable_input *input, uint64_t *random);

typedef struct fuzz_target {
    const char *name;
    /* Returns whether the input was accepted. Fails the test unless it was, or was refused with a message. */
    bool (*run)(const uint8_t *data, size_t bytes);
    /* Gives inputs to start from. */
    void (*seeds)(seed_fn *add);
    /* Optional. It knows the format, and makes half of the changes. */
    void (*mutate)(mutable_input *input, uint64_t *random);
} fuzz_target;

extern const fuzz_target manifest_target, onnx_target, safetensors_target, snapshot_target, data_record_target;
extern const fuzz_target model_config_target, shard_index_target, adapter_config_target, gguf_vocabulary_target;
extern const fuzz_target numpy_target, idx_target, csv_target, tokenizer_target, template_target, examples_target;
extern const fuzz_target pairs_target, metrics_target;
/* Ends with NULL. */
extern const fuzz_target *const fuzz_targets[];

/* Adds each file that a glob pattern matches, and that is small enough to be mutated to some effect. */
void seed_with_files(seed_fn *add, const char *pattern);
/* Opens a data plugin and reads from it. `text` is for one with a tokenizer, or NULL. */
bool load_data(const char *plugin, const consumer *model, const char *options, const char *text);
/* Replaces a file's contents. Unlike scratch_write, it keeps no memory. */
void overwrite(const char *path, const void *data, size_t bytes);

#endif
