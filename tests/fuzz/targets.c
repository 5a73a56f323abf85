#include "targets.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST_SEED = 16 << 10 };

const fuzz_target *const fuzz_targets[] = {&manifest_target,
                                           &onnx_target,
                                           &safetensors_target,
                                           &snapshot_target,
                                           &data_record_target,
                                           &numpy_target,
                                           &idx_target,
                                           &csv_target,
                                           &tokenizer_target,
                                           &template_target,
                                           &examples_target,
                                           &pairs_target,
                                           &model_config_target,
                                           &shard_index_target,
                                           &adapter_config_target,
                                           &gguf_vocabulary_target,
                                           &metrics_target,
                                           NULL};

void seed_with_files(seed_fn *add, const char *pattern)
{
    glob_t files = {0};
    glob(pattern, 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        size_t bytes;
        char *data = read_whole_file(files.gl_pathv[i], &bytes);
        if (bytes <= LARGEST_SEED)
            add(data, bytes);
        free(data);
    }
    globfree(&files);
}

void overwrite(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file))
        abort();
}
