#include "weights.h"

#include "common/json_file.h"

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE SINGLE_FILE ".index.json"

enum { MOST_SHARDS = 1000 };

static snug_status look_for(snug_host *host, const char *folder, const char *name, const char **out_path)
{
    char *path = path_in(host, folder, name);
    *out_path = path && file_exists(host, path) ? path : NULL;
    return path ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static void list_shards(json_file *index, const char *folder, const char **out_paths)
{
    json_t *map = json_object_get(index->root, "weight_map"), *seen = json_object(), *value;
    if (json_went_well(index, seen) && json_object_size(map) == 0)
        json_refuse(index, "weight_map", "must say which file holds each weight; download the file again");
    const char *weight;
    json_object_foreach (map, weight, value) {
        const char *name = json_string_value(value);
        const size_t count = json_object_size(seen);
        if (index->status || (name && json_object_get(seen, name)))
            continue;
        if (!name || strchr(name, '/') || count == MOST_SHARDS)
            json_refuse(index, weight, "must name one of at most %d files in that folder", MOST_SHARDS);
        else if (json_went_well(index, !json_object_set(seen, name, value) &&
                                           !look_for(index->host, folder, name, &out_paths[count])) &&
                 !out_paths[count])
            json_refuse(index, weight, "lies in the shard %s, which is missing or cannot be read; download it", name);
    }
    json_decref(seen);
}

snug_status find_weight_files(snug_host *host, const char *folder, const char ***out_paths)
{
    const char **paths = host->allocate(host, (MOST_SHARDS + 1) * (int64_t)sizeof *paths), *index_path = NULL;
    if (!paths || look_for(host, folder, SINGLE_FILE, paths) || look_for(host, folder, INDEX_FILE, &index_path))
        return SNUG_OUT_OF_MEMORY;
    *out_paths = paths[0] || index_path ? paths : NULL;
    if (paths[0] || !index_path)
        return SNUG_OK;
    json_file index;
    if (!json_file_open(host, folder, INDEX_FILE, &index))
        list_shards(&index, folder, paths);
    json_decref(index.root);
    return index.status;
}

snug_status refuse_without_weights(snug_host *host, const char *folder)
{
    const char *pickle = NULL;
    if (look_for(host, folder, "pytorch_model.bin", &pickle) ||
        (!pickle && look_for(host, folder, "pytorch_model.bin.index.json", &pickle)))
        return SNUG_OUT_OF_MEMORY;
    if (pickle)
        return host->fail(
            host, SNUG_BAD_INPUT,
            "the weights are only in %s, and Snug reads no PyTorch pickle, as one can run code; download " SINGLE_FILE
            ", or load the model with transformers and call save_pretrained",
            pickle);
    return host->fail(host, SNUG_BAD_INPUT,
                      "%s has no " SINGLE_FILE " and no " INDEX_FILE
                      ", so the model can only be planned; download its weights",
                      folder);
}
