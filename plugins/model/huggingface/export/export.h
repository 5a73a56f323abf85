/* Writing the trained model for other programs: what the formats share. */
#ifndef HUGGINGFACE_EXPORT_H
#define HUGGINGFACE_EXPORT_H

#include "../family.h"

#include "common/ggml_blocks.h"
#include "common/output_file.h"
#include "common/util.h"

#include <snug/export.h>

#define OUTPUT_LAYER "lm_head"

/* How a file holds a weight's elements. The numbers are ggml's. */
typedef enum encoding { AS_FLOAT32 = 0, AS_FLOAT16 = 1, AS_Q4_0 = 2, AS_Q8_0 = 8, AS_BFLOAT16 = 30 } encoding;

static inline bool is_in_blocks(encoding as)
{
    return as == AS_Q8_0 || as == AS_Q4_0;
}

typedef struct weight {
    const char *name; /* as transformers has it */
    const snug_state_spec *spec;
    int32_t origin;
    char module[96]; /* the layer whose weight it is, where layers share one */
} weight;

typedef struct exporter {
    snug_host *host;
    const architecture *described;
    const snug_export_source *source;
    const char *path;
    encoding encoding; /* of matrices */

    weight *weights; /* the model's, and then the adapter's */
    int32_t model_count, count;
    const char *adapter_config; /* NULL with no adapter */
    bool unties;                /* the adapter parts the output layer from the token table */

    const char *folder, *tokenizer_folder;
    json_t *preparation; /* may be NULL */
    char *own_template;  /* the chat template that the manifest names, or NULL */
    json_t *end_ids;     /* a list of all that end a text or a reply; it may be empty */
} exporter;

snug_status export_model(snug_host *host, const architecture *described, const snug_export_request *request,
                         const snug_export_source *source);
snug_status export_folder(const exporter *from);
snug_status export_gguf(const exporter *self);
snug_status export_gguf_lora(const exporter *self);

/* NULL if there is none. */
const weight *find_weight(const exporter *self, const char *name);
/* The model's have the adapter merged. */
snug_status read_weight(const exporter *self, const weight *from, int64_t first, int64_t count, float *out_values);
int64_t encoded_bytes(encoding as, int64_t count);
/* Refuses a value that the encoding cannot hold. `count` is whole blocks, if it has any. */
snug_status write_encoded(output_file *file, encoding as, const char *name, const float *values, int64_t count);

/* These give NULL for a file that is not there. The text is the caller's to release, and a zero byte follows it. */
snug_status read_optional_file(snug_host *host, const char *folder, const char *name, char **out_text,
                               int64_t *out_bytes);
snug_status read_optional_json(snug_host *host, const char *folder, const char *name, json_t **out_root);
snug_status out_of_memory(snug_host *host);

#endif
