/* What snug_export.py adds to a file. Beside the model's own outputs it has
 *
 *     snug.eval/NAME      that output in evaluation mode, where the model then does something else
 *     snug.update/NAME    that buffer after a training step
 *     snug.check          a loss, whose value and gradient norms on the initializers snug.example/NAME are stored */
#include "../step.h"

#include "common/json_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Stored as "value tolerance". */
static bool agrees(const char *stored, double found, double *out_expected)
{
    char *rest;
    *out_expected = strtod(stored, &rest);
    return fabs(found - *out_expected) <= strtod(rest, NULL);
}

static snug_status compare_with_pytorch(snug_host *host, double loss)
{
    onnx_model *model = host->self;
    const snug_self_test *test = &model->self_test;
    const char *advice = "So the file is not the model that PyTorch ran: it was edited, or the export lost something. "
                         "Export it again, or set model.self_test to \"skip\" to train it as it is";
    double expected, first_expected = 0;
    const snug_array *first = NULL;
    int32_t differing = 0;
    for (const snug_array *norm = test->norms; norm < test->norms + test->norm_count; norm++) {
        if (agrees(model_lookup(model, 0, norm->name)->gradient_norm, fabs(*(double *)norm->data), &expected))
            continue;
        first_expected = first ? first_expected : expected;
        first = first ? first : norm;
        differing++;
    }
    const bool same_loss = agrees(model->checked_loss, loss, &expected);
    if (first)
        return host->fail(host, SNUG_BAD_INPUT,
                          "%s: on the example that it stores, the gradient of %s has a norm of %.6g, and in PyTorch of "
                          "%.6g. In all, %d of %d weights differ, and the loss is %.6g for %.6g. %s",
                          model->path, first->name, fabs(*(double *)first->data), first_expected, differing,
                          test->norm_count, loss, expected, advice);
    return same_loss ? SNUG_OK
                     : host->fail(host, SNUG_BAD_INPUT,
                                  "%s: on the example that it stores, the loss is %.6g, and in PyTorch %.6g. %s",
                                  model->path, loss, expected, advice);
}

static snug_status judge(snug_host *host, snug_status status, const char *error, double loss)
{
    const char *path = ((const onnx_model *)host->self)->path;
    if (status != SNUG_OVER_BUDGET)
        return status ? host->fail(host, status, "%s: its self-test cannot run: %s", path, error)
                      : compare_with_pytorch(host, loss);
    host->log(host, SNUG_LOG_WARNING,
              "%s is not compared with PyTorch, as its example does not fit the budget. Run `snug eval` on it once "
              "with no budget, then set model.self_test to \"skip\"",
              path);
    return SNUG_OK;
}

static void read_example(onnx_model *model, snug_array *arrays)
{
    for (int32_t i = 0; i < model->input_names.count && !model->status; i++) {
        const char *input = model->input_names.at[i]->text;
        const symbol *name = model_lookup(model, 0, format_text("snug.example/%s", input).text);
        if (!name || !name->tensor || !name->tensor->type.dtype ||
            name->tensor->type.rank != model->inputs[i].type.rank - model->batch.whole_examples) {
            model_fail(model, "it stores no example of input %s. Export it again", input);
            return;
        }
        const snug_type *type = &name->tensor->type;
        arrays[i] = (snug_array){input, model->inputs[i].type, model_allocate(model, snug_type_bytes(type))};
        arrays[i].type.shape[0] = 1;
        memcpy(arrays[i].type.shape + model->batch.whole_examples, type->shape, (size_t)type->rank * sizeof(int64_t));
        arrays[i].type.dtype = type->dtype;
        read_tensor(model, name->tensor, 0, snug_type_elements(type), arrays[i].data);
    }
}

static const char *test_manifest(onnx_model *model, int64_t samples)
{
    json_auto_t *manifest =
        json_pack("{s{sssosssb}s{sssi}s{sI}ss}", "model", "use", "onnx", "path", json_string_nocheck(model->path),
                  "self_test", "only", "whole_examples", model->batch.whole_examples, "device", "use", "cpu", "threads",
                  model->host->threads, "train", "micro_batch", (json_int_t)samples, "comm", "local");
    const size_t length = manifest ? json_dumpb(manifest, NULL, 0, 0) : 0;
    char *text = model_allocate(model, (int64_t)length + 1);
    if (text && (!length || json_dumpb(manifest, text, length, 0) != length))
        model->status = model->host->fail(model->host, SNUG_OUT_OF_MEMORY, "out of memory for the model's self-test");
    return text;
}

void prepare_self_test(onnx_model *model)
{
    if (!model->checked_loss || strcmp(snug_attr_string(model->host->options, "self_test"), "first") != 0)
        return;
    snug_array *example = model_allocate(model, (model->input_names.count + 1) * (int64_t)sizeof *example),
               *norms = NULL;
    int32_t count = 0;
    read_example(model, example);
    for (const onnx_tensor *tensor = model->tensors; tensor; tensor = tensor->next) {
        if (!tensor->is_initializer || !tensor->name->gradient_norm || tensor->name->mark != MARK_PARAMETER)
            continue;
        const snug_array norm = {tensor->name->text, {.dtype = SNUG_F64}, model_allocate(model, sizeof(double))};
        MODEL_APPEND(model, norms, count, norm);
    }
    if (!model->status)
        model->self_test = (snug_self_test){sizeof model->self_test,
                                            test_manifest(model, example->type.shape[0]),
                                            example,
                                            norms,
                                            model->input_names.count,
                                            count,
                                            judge};
}

static const char *after_prefix(const symbol *name, const char *prefix)
{
    return strncmp(name->text, prefix, strlen(prefix)) == 0 ? name->text + strlen(prefix) : NULL;
}

void sort_outputs(onnx_model *model)
{
    model->is_under_test = strcmp(snug_attr_string(model->host->options, "self_test"), "only") == 0;
    for (int32_t i = 0; i < model->graph.outputs.count && !model->status; i++) {
        symbol *output = model->graph.outputs.at[i];
        const char *evaluated = after_prefix(output, "snug.eval/"), *updated = after_prefix(output, "snug.update/");
        symbol *named = evaluated || updated ? model_lookup(model, 0, evaluated ? evaluated : updated) : NULL;
        if (!model->exact || !after_prefix(output, "snug."))
            MODEL_APPEND(model, model->outputs.at, model->outputs.count, output);
        else if (strcmp(output->text, "snug.check") == 0)
            model->check = output;
        else if (!named || (updated && !named->tensor))
            model_fail(model, "its output %s stands for nothing. Export it again", output->text);
        else
            *(evaluated ? &named->in_evaluation : &named->updated_by) = output;
        model->has_evaluation_graph |= model->exact && evaluated;
    }
    if (model->is_under_test && !model->check)
        model_fail(model, "it stores no self-test, as only snug_export.py writes one");
}

/* Stored as "axis least most", for each axis. */
void check_lengths(const onnx_model *model, snug_graph *graph, const symbol *input, snug_value value)
{
    char *rest = (char *)input->lengths;
    for (int32_t i = 0; value && rest && *rest && i < SNUG_MAX_RANK; i++) {
        const int64_t axis = strtoll(rest, &rest, 10), least = strtoll(rest, &rest, 10),
                      most = strtoll(rest, &rest, 10);
        if (axis < 0 || axis >= SNUG_MAX_RANK)
            return;
        const int64_t length = length_of(graph, value, (int32_t)axis + model->batch.whole_examples);
        if (length < least || length > most)
            graph->fail(graph, SNUG_BAD_INPUT,
                        "axis %d of input %s has a length of %" PRId64 ", and the export holds only from %" PRId64
                        " to %" PRId64 ", as the model's code depends on it. Export it with an example of that length",
                        (int)axis, input->text, length, least, most);
    }
}
