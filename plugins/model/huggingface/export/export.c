#include "export.h"

#include "common/merged.h"
#include "common/text.h"

#include <float.h>
#include <math.h>
#include <unistd.h>

enum { LARGEST_FILE_BYTES = 256 << 20 };

snug_status out_of_memory(snug_host *host)
{
    return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory, or a name is not UTF-8");
}

static snug_status read_path(snug_host *host, const char *path, bool required, char **out_text, int64_t *out_bytes)
{
    snug_file *file = NULL;
    *out_text = NULL;
    snug_status status = host->open_file(host, path, &file, out_bytes);
    if (status)
        return required || status == SNUG_OUT_OF_MEMORY || access(path, F_OK) == 0 ? status : SNUG_OK;
    if (*out_bytes > LARGEST_FILE_BYTES)
        status = host->fail(host, SNUG_BAD_INPUT, "%s is above the limit of %d bytes", path, LARGEST_FILE_BYTES);
    else if ((*out_text = host->allocate(host, *out_bytes + 1)))
        status = host->read_file(host, file, 0, *out_text, *out_bytes);
    else
        status = SNUG_OUT_OF_MEMORY;
    host->close_file(host, file);
    return status;
}

snug_status read_optional_file(snug_host *host, const char *folder, const char *name, char **out_text,
                               int64_t *out_bytes)
{
    char *path = path_in(host, folder, name);
    *out_text = NULL;
    const snug_status status = path ? read_path(host, path, false, out_text, out_bytes) : SNUG_OUT_OF_MEMORY;
    host->release(host, path);
    return status;
}

/* jansson takes no zero in a key, and some vocabularies have that token. As a noncharacter it matches no text, and
 * the byte's own token serves. */
static void hide_zeros(char *text)
{
    for (char *at = strchr(text, '\\'); at && at[1]; at = strchr(at + 2, '\\'))
        if (strncmp(at, "\\u0000", 6) == 0)
            at[2] = 'F', at[3] = at[4] = 'D';
}

snug_status read_optional_json(snug_host *host, const char *folder, const char *name, json_t **out_root)
{
    char *text = NULL;
    json_error_t error;
    *out_root = NULL;
    snug_status status = read_optional_file(host, folder, name, &text, &(int64_t){0});
    if (!status && text) {
        hide_zeros(text);
        *out_root = json_loads(text, 0, &error);
        /* Python writes integers of any size. */
        if (!*out_root && json_error_code(&error) == json_error_numeric_overflow)
            *out_root = json_loads(text, JSON_DECODE_INT_AS_REAL, &error);
        if (!json_is_object(*out_root))
            status = host->fail(host, SNUG_BAD_INPUT, "%s/%s, line %d: %s; download the file again, or mend it", folder,
                                name, error.line, *out_root ? "it holds no JSON object" : error.text);
    }
    host->release(host, text);
    return status;
}

const weight *find_weight(const exporter *self, const char *name)
{
    for (const weight *at = self->weights; at < self->weights + self->count; at++)
        if (strcmp(at->name, name) == 0)
            return at;
    return NULL;
}

snug_status read_weight(const exporter *self, const weight *from, int64_t first, int64_t count, float *out_values)
{
    const snug_export_source *source = self->source;
    if (from->origin == SNUG_ORIGIN_ADAPTER)
        return source->weights->read(source->weights, from->spec->name, first, count, out_values);
    return read_merged(self->host, source, from->spec->name, from->module, first, count, out_values);
}

static block_format format_of(encoding as)
{
    return as == AS_Q8_0 ? Q8_0 : Q4_0;
}

int64_t encoded_bytes(encoding as, int64_t count)
{
    return is_in_blocks(as) ? count / BLOCK_WEIGHTS * format_of(as) : count * (as == AS_FLOAT32 ? 4 : 2);
}

snug_status write_encoded(output_file *file, encoding as, const char *name, const float *values, int64_t count)
{
    enum { RUN = 128 * BLOCK_WEIGHTS, LARGEST_HALF = 65504 };
    const float limit = as == AS_FLOAT16 ? LARGEST_HALF
                        : as == AS_Q8_0  ? INT8_MAX * LARGEST_HALF
                        : as == AS_Q4_0  ? 8 * LARGEST_HALF
                                         : FLT_MAX;
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i]) <= limit))
            return file->host->fail(file->host, SNUG_BAD_INPUT, "\"%s\" holds %g%s", name, values[i],
                                    isfinite(values[i]) ? ", which needs the dtype bfloat16 or float32"
                                                        : ", so the model is of no use");
    if (as == AS_FLOAT32)
        output_write(file, values, encoded_bytes(as, count));
    for (int64_t done = 0; as != AS_FLOAT32 && done < count; done += RUN) {
        uint16_t packed[RUN];
        const int64_t length = snug_min(RUN, count - done);
        for (int64_t i = 0; !is_in_blocks(as) && i < length; i++)
            packed[i] = (as == AS_FLOAT16 ? snug_f16_from_float : snug_bf16_from_float)(values[done + i]);
        if (is_in_blocks(as))
            round_to_blocks(format_of(as), values + done, length / BLOCK_WEIGHTS, (uint8_t *)packed);
        output_write(file, packed, encoded_bytes(as, length));
    }
    return file->status;
}

static bool adapts(const exporter *self, const char *layer)
{
    int32_t origin = 0;
    const snug_state_spec *spec;
    for (int32_t i = 0; (spec = self->source->weights->list(self->source->weights, i, &origin)); i++)
        if (origin == SNUG_ORIGIN_ADAPTER && strncmp(spec->name, layer, strlen(layer)) == 0 &&
            spec->name[strlen(layer)] == '.')
            return true;
    return false;
}

/* A decoder declares its token table first. */
static snug_status list_weights(exporter *self)
{
    int32_t origin = 0, total = 0;
    while (self->source->weights->list(self->source->weights, total, &origin))
        total++;
    if (!(self->weights = self->host->allocate(self->host, (total + 1) * (int64_t)sizeof *self->weights)))
        return SNUG_OUT_OF_MEMORY;
    for (int of_adapter = 0; of_adapter < 2; of_adapter++) {
        self->model_count = self->count;
        for (int32_t i = 0; i < total; i++) {
            const snug_state_spec *spec = self->source->weights->list(self->source->weights, i, &origin);
            if ((origin == SNUG_ORIGIN_ADAPTER) != of_adapter || spec->role != SNUG_STATE_WEIGHT)
                continue;
            weight *added = &self->weights[self->count++];
            *added = (weight){spec->name, spec, origin, ""};
            const char *dot = strrchr(spec->name, '.');
            snprintf(added->module, sizeof added->module, "%.*s", dot ? (int)(dot - spec->name) : 0, spec->name);
        }
        const transformer *model = &self->described->model;
        if (of_adapter || model->classes || !model->tied)
            continue;
        self->unties = adapts(self, OUTPUT_LAYER) || adapts(self, self->weights[0].module);
        if (self->unties)
            self->weights[self->count++] =
                (weight){OUTPUT_LAYER ".weight", self->weights[0].spec, self->weights[0].origin, OUTPUT_LAYER};
    }
    return SNUG_OK;
}

static bool lists_id(const json_t *list, int64_t id)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_integer_value(json_array_get(list, i)) == id)
            return true;
    return false;
}

/* Those of a text, and then those of a reply, if there is a template that takes this one. */
static snug_status find_end_ids(exporter *self, snug_tokenizer tokenizer)
{
    for (int of_chat = 0; of_chat <= (tokenizer.table->encode_chat != NULL); of_chat++) {
        snug_tokens tokens = {.size = sizeof tokens};
        const snug_status status =
            of_chat
                ? tokenizer.table->encode_chat(tokenizer.host, "[{\"role\": \"user\", \"content\": \"Hi\"}]", &tokens)
                : tokenizer.table->encode(tokenizer.host, "", &tokens);
        if (status)
            return of_chat && status == SNUG_BAD_INPUT ? SNUG_OK : status;
        for (int64_t i = 0; i < tokens.end_id_count; i++) {
            if (lists_id(self->end_ids, tokens.end_ids[i]))
                continue;
            if (json_array_append_new(self->end_ids, json_integer(tokens.end_ids[i])))
                return out_of_memory(self->host);
        }
    }
    return SNUG_OK;
}

/* The data may have another tokenizer or template than the folder. A model that was not trained through one need have
 * none that Snug reads. */
static snug_status find_tokenizer(exporter *self)
{
    const char *reader = json_string_value(json_object_get(self->preparation, "plugin"));
    const snug_tokenizer tokenizer = self->source->tokenizer;
    if (!tokenizer.table)
        return reader && strcmp(reader, "text") == 0 ? SNUG_BAD_INPUT : SNUG_OK;
    const snug_attr *folder = snug_attr_get(tokenizer.host->options, "tokenizer"),
                    *template = snug_attr_get(tokenizer.host->options, "chat_template");
    if (folder->type == SNUG_ATTR_STRING)
        self->tokenizer_folder = folder->data;
    if (template->type == SNUG_ATTR_STRING)
        TRY(read_path(self->host, template->data, true, &self->own_template, &(int64_t){0}));
    return find_end_ids(self, tokenizer);
}

typedef struct format {
    const char *name, *dtypes;
    encoding usual;
    snug_status (*write)(const exporter *self);
} format;

/* A folder is float32 unless asked, since 16 bits would round much of a merged update away. */
static const format formats[] = {
    {"huggingface", "float32|bfloat16|float16", AS_FLOAT32, export_folder},
    {"gguf", "float16|bfloat16|float32|q8_0|q4_0", AS_FLOAT16, export_gguf},
    {"gguf-lora", "float32|float16", AS_FLOAT32, export_gguf_lora},
};

static snug_status write_as(exporter *self, const format *chosen, const char *dtype)
{
    snug_host *host = self->host;
    if (dtype && !snug_is_one_of(dtype, chosen->dtypes))
        return host->fail(host, SNUG_BAD_INPUT, "the format %s has no dtype \"%s\"; it has %s", chosen->name, dtype,
                          chosen->dtypes);
    self->encoding = !dtype                              ? chosen->usual
                     : snug_is_one_of(dtype, "float16")  ? AS_FLOAT16
                     : snug_is_one_of(dtype, "bfloat16") ? AS_BFLOAT16
                     : snug_is_one_of(dtype, "q8_0")     ? AS_Q8_0
                     : snug_is_one_of(dtype, "q4_0")     ? AS_Q4_0
                                                         : AS_FLOAT32;
    const char *preparation = self->source->preparation;
    json_error_t error;
    self->preparation = json_loads(preparation ? preparation : "", 0, &error);
    if (!(self->end_ids = json_array()) || (!self->preparation && json_error_code(&error) == json_error_out_of_memory))
        return out_of_memory(host);
    TRY(find_tokenizer(self));
    TRY(list_weights(self));
    const snug_model_info unnamed = {.size = sizeof unnamed};
    if (self->source->adapter)
        TRY(self->source->adapter->configuration(self->source->adapter_host, &unnamed, &self->adapter_config));
    return chosen->write(self);
}

snug_status export_model(snug_host *host, const architecture *described, const snug_export_request *request,
                         const snug_export_source *source)
{
    const char *folder = snug_attr_string(host->options, "path");
    exporter self = {host, described, source, request->path, .folder = folder, .tokenizer_folder = folder};
    const format *chosen = formats;
    while (strcmp(chosen->name, request->format) != 0)
        if (++chosen == formats + sizeof formats / sizeof *formats)
            return host->fail(host, SNUG_BAD_INPUT,
                              "a Hugging Face model exports as huggingface, gguf or gguf-lora, not as \"%s\"",
                              request->format);
    const snug_status status = write_as(&self, chosen, request->dtype);
    json_decref(self.preparation);
    json_decref(self.end_ids);
    host->release(host, self.own_template);
    host->release(host, self.weights);
    return status;
}
