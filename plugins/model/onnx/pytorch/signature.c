/* The dynamo exporter lists the model's parameters and buffers, those that it went on to lose among them:
 *
 *     p_fc_weight: PARAMETER target='fc.weight'
 *     x: USER_INPUT
 *     div_1: BUFFER_MUTATION target='fc.weight_u' */
#include "calls.h"

#include <stdio.h>

static void read_line(onnx_model *model, const char *line, int32_t *inputs)
{
    char own[512], kind[32], target[512];
    const int fields = sscanf(line, " %511[^: ]: %31s target='%511[^']", own, kind, target);
    if (fields < 2)
        return;
    symbol *name = fields == 3 ? model_intern(model, 0, target) : NULL;
    if (strcmp(kind, "USER_INPUT") == 0 && *inputs < model->graph.inputs.count)
        name = model->graph.inputs.at[(*inputs)++];
    symbol *result = strcmp(kind, "USER_OUTPUT") == 0 ? model_intern(model, RESULT_SCOPE, own) : NULL;
    if (result)
        MODEL_APPEND(model, model->results.at, model->results.count, result);
    if (!name)
        return;
    if (strstr(kind, "_MUTATION")) {
        MODEL_APPEND(model, model->mutated.at, model->mutated.count, name);
        return;
    }
    symbol *placeholder = model_intern(model, PLACEHOLDER_SCOPE, own);
    if (placeholder)
        placeholder->stands_for = name;
    if (strcmp(kind, "PARAMETER") == 0) {
        name->mark = MARK_PARAMETER;
        MODEL_APPEND(model, model->parameters.at, model->parameters.count, name);
    } else if (strcmp(kind, "BUFFER") == 0) {
        name->mark = MARK_BUFFER;
        name->transient = strstr(line, "persistent=False") != NULL;
    }
    model->has_marks = true;
}

void read_signature(onnx_model *model)
{
    int32_t inputs = 0;
    for (const char *line = model->signature; line && *line && !model->status; line += strspn(line, "\n")) {
        char text[1200];
        const size_t length = strcspn(line, "\n");
        snprintf(text, sizeof text, "%.*s", (int)(length < sizeof text ? length : sizeof text), line);
        read_line(model, text, &inputs);
        line += length;
    }
}
