#include "weights.h"

#include "common/json_file.h"

#include <errno.h>
#include <snug/adapter.h>
#include <stdio.h>
#include <sys/stat.h>

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE SINGLE_FILE ".index.json"

/* Gives NULL for a file that cannot be opened. Fails only for lack of memory. */
static snug_status look_for(snug_host *host, const char *folder, const char *name, const char **out_path)
{
    char *path = path_in(host, folder, name);
    snug_file *file = NULL;
    const snug_status status = path ? host->open_file(host, path, &file, &(int64_t){0}) : SNUG_OUT_OF_MEMORY;
    if (!status)
        host->close_file(host, file);
    *out_path = status ? NULL : path;
    return status == SNUG_OUT_OF_MEMORY ? status : SNUG_OK;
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

static snug_status advise(snug_host *host, const char *folder, weight_files *out)
{
    const char *pickle = NULL;
    if (look_for(host, folder, "pytorch_model.bin", &pickle) ||
        (!pickle && look_for(host, folder, "pytorch_model.bin.index.json", &pickle)))
        return SNUG_OUT_OF_MEMORY;
    if (pickle)
        snprintf(
            out->advice, sizeof out->advice,
            "the weights are only in %s, and Snug reads no PyTorch pickle, as one can run code; download " SINGLE_FILE
            ", or load the model with transformers and call save_pretrained",
            pickle);
    else
        snprintf(out->advice, sizeof out->advice,
                 "%s has no " SINGLE_FILE " and no " INDEX_FILE
                 ", so the model can only be planned; download its weights",
                 folder);
    return SNUG_OK;
}

snug_status check_folder(snug_host *host, const char *folder)
{
    const char *config = NULL, *adapter = NULL;
    struct stat there;
    if (look_for(host, folder, "config.json", &config) ||
        (!config && look_for(host, folder, SNUG_ADAPTER_CONFIG, &adapter)))
        return SNUG_OUT_OF_MEMORY;
    if (adapter)
        return host->fail(host, SNUG_BAD_INPUT,
                          "%s holds only an adapter; name it as adapter.path, and its base as model.path", folder);
    const bool exists = config || stat(folder, &there) == 0;
    if (!exists && errno == ENOENT)
        return host->fail(host, SNUG_BAD_INPUT,
                          "there is no folder %s, and Snug downloads no model; fetch one with `hf download NAME "
                          "--local-dir FOLDER`",
                          folder);
    if (exists && !config && !S_ISDIR(there.st_mode))
        return host->fail(host, SNUG_BAD_INPUT, "%s is a file; name the model's folder, which has its config.json",
                          folder);
    return SNUG_OK;
}

snug_status find_weight_files(snug_host *host, const char *folder, weight_files *out_files)
{
    const char *index_path = NULL;
    if (look_for(host, folder, SINGLE_FILE, out_files->paths) || look_for(host, folder, INDEX_FILE, &index_path))
        return SNUG_OUT_OF_MEMORY;
    if (out_files->paths[0])
        return SNUG_OK;
    if (!index_path)
        return advise(host, folder, out_files);
    json_file index;
    if (!json_file_open(host, folder, INDEX_FILE, &index))
        list_shards(&index, folder, out_files->paths);
    json_decref(index.root);
    return index.status;
}
