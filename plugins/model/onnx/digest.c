/* Tells a file from another model's with the same weights' names. It must stay the same for a file in every release. */
#include "model.h"

#include <inttypes.h>
#include <stdio.h>

/* A larger constant is a table, rather than a size or a factor. */
enum { SMALL_BYTES = 64 };

static void add_constant(onnx_model *model, const onnx_tensor *tensor, uint64_t *digest)
{
    char bytes[SMALL_BYTES];
    if (model->status || tensor->location || tensor->bytes <= 0 || tensor->bytes > SMALL_BYTES)
        return;
    model->status = model->host->read_file(model->host, model->file, tensor->offset, bytes, tensor->bytes);
    if (!model->status)
        *digest = hash_bytes(*digest, bytes, (size_t)tensor->bytes);
}

void digest_model(onnx_model *model)
{
    uint64_t digest = HASH_START;
    for (const onnx_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++) {
        /* Exporters merge weights whose first values are equal through these, and those values may change. */
        if (strcmp(node->op_type, "Identity") == 0)
            continue;
        digest = hash_bytes(digest, node->op_type, strlen(node->op_type));
        for (int32_t i = 0; i < node->attributes.count; i++) {
            const onnx_attribute *attribute = &node->attributes.at[i];
            digest = hash_bytes(digest, attribute->ints, (size_t)attribute->int_count * sizeof(int64_t));
            digest = hash_bytes(digest, attribute->floats, (size_t)attribute->float_count * sizeof(double));
            if (attribute->tensor)
                add_constant(model, attribute->tensor, &digest);
        }
    }
    /* Lists of integers are shapes, such as the one that counts the heads. Scalars may be a batch norm's counter. */
    for (int32_t i = 0; i < model->graph.initializer_count; i++)
        if (model->graph.initializers[i]->type.dtype == SNUG_I64 && model->graph.initializers[i]->type.rank == 1)
            add_constant(model, model->graph.initializers[i], &digest);
    snprintf(model->architecture, sizeof model->architecture, "{\"graph\": \"%016" PRIx64 "\"}", digest);
}
