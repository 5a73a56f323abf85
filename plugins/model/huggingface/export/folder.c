/* A whole folder, as save_pretrained writes it. It is made beside its path, and then renamed. */
#include "export.h"

#include "common/safetensors.h"
#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_ELEMENTS = 1 << 18, JSON_STYLE = JSON_INDENT(2) | JSON_SORT_KEYS };

typedef struct folder_writer {
    const exporter *from;
    snug_host *host;
    char *partial;
} folder_writer;

static const char *const tokenizer_files[] = {"tokenizer.json",
                                              "tokenizer_config.json",
                                              "special_tokens_map.json",
                                              "added_tokens.json",
                                              "vocab.json",
                                              "merges.txt",
                                              "vocab.txt",
                                              "tokenizer.model",
                                              "sentencepiece.bpe.model",
                                              NULL};

static snug_status write_file(const folder_writer *self, const char *name, const char *text, int64_t bytes)
{
    char *path = path_in(self->host, self->partial, name);
    if (!path)
        return SNUG_OUT_OF_MEMORY;
    output_file file;
    output_open(self->host, path, &file);
    output_write(&file, text, bytes);
    const snug_status status = output_close(&file, SNUG_OK);
    self->host->release(self->host, path);
    return status;
}

static snug_status copy_file(const folder_writer *self, const char *folder, const char *name)
{
    char *text = NULL;
    int64_t bytes = 0;
    snug_status status = read_optional_file(self->host, folder, name, &text, &bytes);
    if (!status && text)
        status = write_file(self, name, text, bytes);
    self->host->release(self->host, text);
    return status;
}

/* With room for a line's end. NULL if there is no memory. */
static char *dump(snug_host *host, const json_t *root, size_t flags, int64_t *out_bytes)
{
    const size_t bytes = json_dumpb(root, NULL, 0, flags);
    char *text = bytes ? host->allocate(host, (int64_t)bytes + 1) : NULL;
    *out_bytes = (int64_t)bytes;
    if (text && json_dumpb(root, text, bytes, flags) == bytes)
        return text;
    host->release(host, text);
    return NULL;
}

/* Writes the folder's file of that name as `change` leaves it, unless it is then empty. */
static snug_status change_json(const folder_writer *self, const char *name, bool (*change)(const exporter *, json_t *))
{
    json_t *root = NULL;
    snug_status status = read_optional_json(self->host, self->from->folder, name, &root);
    root = root ? root : json_object();
    if (!status && !(root && change(self->from, root)))
        status = out_of_memory(self->host);
    if (!status && json_object_size(root) > 0) {
        int64_t bytes = 0;
        char *text = dump(self->host, root, JSON_STYLE | JSON_REAL_PRECISION(15), &bytes);
        if (text)
            text[bytes] = '\n';
        status = text ? write_file(self, name, text, bytes + 1) : out_of_memory(self->host);
        self->host->release(self->host, text);
    }
    json_decref(root);
    return status;
}

static const char *dtype_name(encoding as)
{
    return as == AS_FLOAT16 ? "float16" : as == AS_BFLOAT16 ? "bfloat16" : "float32";
}

/* The data's names, or else the folder's if they are as many. */
static bool name_classes(const exporter *from, json_t *config)
{
    const json_t *learnt = json_object_get(from->preparation, "classes");
    const size_t classes = (size_t)from->described->model.classes;
    json_object_del(config, "num_labels");
    json_object_del(config, "_num_labels");
    if (!json_array_size(learnt) && json_object_size(json_object_get(config, "id2label")) == classes)
        return true;
    json_t *names = json_object(), *ids = json_object();
    bool done = !json_object_set_new(config, "id2label", names);
    done = !json_object_set_new(config, "label2id", ids) && done;
    for (size_t i = 0; i < classes && done; i++) {
        char key[24], plain[32];
        snprintf(key, sizeof key, "%zu", i);
        snprintf(plain, sizeof plain, "LABEL_%zu", i);
        const char *name = json_string_value(json_array_get(learnt, i));
        done = !json_object_set_new(names, key, json_string(name ? name : plain)) &&
               !json_object_set_new(ids, name ? name : plain, json_integer((json_int_t)i));
    }
    return done;
}

static bool change_config(const exporter *from, json_t *config)
{
    const char *dtype = dtype_name(from->encoding);
    json_object_del(config, "_name_or_path");
    json_object_del(config, "transformers.js_config");
    return !json_object_update_new(config, json_pack("{s[s] ss ss}", "architectures", from->described->class_name,
                                                     "dtype", dtype, "torch_dtype", dtype)) &&
           !(from->unties && json_object_set_new(config, "tie_word_embeddings", json_false())) &&
           (!from->described->model.classes || name_classes(from, config));
}

static bool change_generation_config(const exporter *from, json_t *config)
{
    const size_t count = json_array_size(from->end_ids);
    /* transformers would make the file anew from config.json. */
    json_object_del(config, "_from_model_config");
    return !count ||
           !json_object_set(config, "eos_token_id", count > 1 ? from->end_ids : json_array_get(from->end_ids, 0));
}

static bool change_preprocessor(const exporter *from, json_t *config)
{
    json_t *mean = json_object_get(from->preparation, "mean"), *std = json_object_get(from->preparation, "std");
    const int64_t *shape = from->described->inputs[0].type.shape;
    if (!json_is_array(mean) || !json_is_array(std))
        return true;
    while ((int64_t)json_array_size(mean) > shape[1] && (int64_t)json_array_size(std) > shape[1]) {
        json_array_remove(mean, (size_t)shape[1]);
        json_array_remove(std, (size_t)shape[1]);
    }
    return !json_object_update_missing_new(config, json_pack("{ss}", "image_processor_type", "ViTImageProcessor")) &&
           !json_object_update_new(config, json_pack("{sO sO sb s{sI sI}}", "image_mean", mean, "image_std", std,
                                                     "do_normalize", true, "size", "height", (json_int_t)shape[2],
                                                     "width", (json_int_t)shape[3]));
}

/* transformers 5 has renamed some modules, but its files keep the names that every version reads. */
static const char *stored_name(const weight *tensor)
{
    const size_t start = strcspn(tensor->name, ".") + 1;
    for (const char *const *alias = tensor->spec->aliases; tensor->name == tensor->spec->name && *alias; alias++)
        if (strncmp(*alias, tensor->name, start) == 0 && ends_with(*alias, strrchr(tensor->name, '.')))
            return *alias;
    return tensor->name;
}

static snug_status write_header(const exporter *from, output_file *file)
{
    json_auto_t *header = json_pack("{s{ss}}", SAFETENSORS_METADATA, "format", "pt");
    int64_t offset = 0, bytes = 0;
    for (const weight *at = from->weights; at < from->weights + from->model_count; at++) {
        snug_type type = at->spec->type;
        type.dtype = from->encoding == AS_FLOAT16 ? SNUG_F16 : from->encoding == AS_BFLOAT16 ? SNUG_BF16 : SNUG_F32;
        if (!safetensors_add(header, stored_name(at), &type, &offset))
            return out_of_memory(from->host);
    }
    char *start = NULL;
    const snug_status status = safetensors_dump(from->host, header, &start, &bytes);
    if (!status)
        output_write(file, start, bytes);
    from->host->release(from->host, start);
    return status ? status : file->status;
}

static snug_status write_tensors(const exporter *from, output_file *file, float *values)
{
    TRY(write_header(from, file));
    for (const weight *at = from->weights; at < from->weights + from->model_count; at++) {
        const int64_t elements = snug_type_elements(&at->spec->type);
        for (int64_t first = 0; first < elements; first += CHUNK_ELEMENTS) {
            const int64_t count = snug_min(CHUNK_ELEMENTS, elements - first);
            TRY(read_weight(from, at, first, count, values));
            TRY(write_encoded(file, from->encoding, at->name, values, count));
        }
    }
    return SNUG_OK;
}

static snug_status write_weights(const folder_writer *self)
{
    char *path = path_in(self->host, self->partial, "model.safetensors");
    float *values = path ? self->host->allocate(self->host, CHUNK_ELEMENTS * sizeof *values) : NULL;
    snug_status status = SNUG_OUT_OF_MEMORY;
    if (values) {
        output_file file;
        status = output_open(self->host, path, &file);
        status = output_close(&file, status ? status : write_tensors(self->from, &file, values));
    }
    self->host->release(self->host, values);
    self->host->release(self->host, path);
    return status;
}

static snug_status fill(const folder_writer *self)
{
    const exporter *from = self->from;
    const char *template = from->own_template;
    TRY(change_json(self, "config.json", change_config));
    TRY(copy_file(self, from->folder, "LICENSE"));
    if (!from->described->max_length)
        TRY(change_json(self, "preprocessor_config.json", change_preprocessor));
    if (!from->described->model.classes && !from->described->pooling)
        TRY(change_json(self, "generation_config.json", change_generation_config));
    for (const char *const *name = tokenizer_files; *name; name++)
        TRY(copy_file(self, from->tokenizer_folder, *name));
    TRY(template ? write_file(self, "chat_template.jinja", template, (int64_t)strlen(template))
                 : copy_file(self, from->tokenizer_folder, "chat_template.jinja"));
    return write_weights(self);
}

/* Returns how many entries the folder had. */
static int count_entries(const char *path, bool removing)
{
    DIR *listed = opendir(path);
    int count = 0;
    for (const struct dirent *entry; listed && (entry = readdir(listed));) {
        const bool own = !snug_is_one_of(entry->d_name, ".|..");
        count += own;
        if (own && removing)
            unlinkat(dirfd(listed), entry->d_name, 0);
    }
    if (listed)
        closedir(listed);
    return count;
}

snug_status export_folder(const exporter *from)
{
    snug_host *host = from->host;
    struct stat there;
    if (lstat(from->path, &there) == 0 && (!S_ISDIR(there.st_mode) || count_entries(from->path, false) > 0))
        return host->fail(host, SNUG_BAD_INPUT, "%s exists already; name a new or empty folder, or delete that",
                          from->path);
    const folder_writer self = {from, host, partial_path(host, from->path)};
    if (!self.partial)
        return SNUG_OUT_OF_MEMORY;
    const bool made = mkdir(self.partial, 0777) == 0;
    snug_status status =
        made ? fill(&self) : host->fail(host, SNUG_BAD_INPUT, "cannot make %s: %s", from->path, strerror(errno));
    if (!status && rename(self.partial, from->path))
        status = host->fail(host, SNUG_IO_ERROR, "cannot make %s: %s", from->path, strerror(errno));
    if (status && made) {
        count_entries(self.partial, true);
        rmdir(self.partial);
    }
    host->release(host, self.partial);
    return status;
}
