/* Writes the model's file again for inference, with the weights as they are now. */
#ifndef ONNX_EXPORT_H
#define ONNX_EXPORT_H

#include "../model.h"

#include <snug/export.h>

/* write.c */
snug_status export_model(onnx_model *model, const snug_export_request *request, const snug_export_source *source);

/* inference.c. The first sets `exported` in the symbols, which the others read. */
void choose_exported(onnx_model *model);
bool is_exported_output(const onnx_model *model, const symbol *name);
bool is_exported_node(const onnx_node *node);
bool becomes_fixed_norm(const onnx_model *model, const onnx_node *node);
/* How many of the node's inputs stay. */
int32_t exported_inputs(const onnx_model *model, const onnx_node *node);

#endif
