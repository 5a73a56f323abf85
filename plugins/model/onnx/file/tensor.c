/* Tensor data, read in runs from the model's file or an external one, and converted to the dtype that Snug holds. */
#include "common/util.h"
#include "schema.h"
#include "wire.h"

#include <inttypes.h>
#include <limits.h>
#include <snug/half.h>
#include <stdio.h>
#include <stdlib.h>

/* Every floating-point type becomes float32, since the manifest's precision decides what a model computes in. */
static const struct {
    uint8_t dtype, bytes;
} elements[] = {
    [ELEMENT_FLOAT] = {SNUG_F32, 4},    [ELEMENT_DOUBLE] = {SNUG_F32, 8}, [ELEMENT_FLOAT16] = {SNUG_F32, 2},
    [ELEMENT_BFLOAT16] = {SNUG_F32, 2}, [ELEMENT_INT64] = {SNUG_I64, 8},  [ELEMENT_UINT64] = {SNUG_I64, 8},
    [ELEMENT_UINT32] = {SNUG_I64, 4},   [ELEMENT_INT32] = {SNUG_I32, 4},  [ELEMENT_INT16] = {SNUG_I32, 2},
    [ELEMENT_UINT16] = {SNUG_I32, 2},   [ELEMENT_INT8] = {SNUG_I32, 1},   [ELEMENT_UINT8] = {SNUG_U8, 1},
    [ELEMENT_BOOL] = {SNUG_BOOL, 1},
};

snug_dtype dtype_of_element(int64_t element)
{
    return element >= 0 && element <= ELEMENT_BFLOAT16 ? elements[element].dtype : 0;
}

int64_t element_bytes(int32_t element)
{
    return dtype_of_element(element) ? elements[element].bytes : 0;
}

static const char *name_of(const onnx_tensor *tensor)
{
    return tensor->name ? tensor->name->text : "(an attribute)";
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool stays_in_folder(const char *location)
{
    if (!*location || *location == '/' || strchr(location, '\\'))
        return false;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        const size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return true;
}

/* A symbolic link may lead into the model's folder or, as in a download cache, beside the model's own target. */
static bool links_stay_in_folder(const char *model_path, const char *path)
{
    char target[PATH_MAX], folder[PATH_MAX], given[PATH_MAX];
    if (!realpath(path, target))
        return true; /* it is in memory, or opening it will say what is wrong */
    snprintf(given, sizeof given, "%.*s.", folder_length(model_path), model_path);
    if (realpath(given, folder)) {
        const size_t length = strlen(folder);
        if (length == 1 || (strncmp(target, folder, length) == 0 && target[length] == '/'))
            return true;
    }
    return realpath(model_path, folder) && strncmp(target, folder, (size_t)folder_length(folder)) == 0;
}

/* One external file is open at a time, since a model may have one for each tensor. */
static void open_external(onnx_model *model, const onnx_tensor *tensor)
{
    if (model->external_location == tensor->location)
        return;
    snug_host *host = model->host;
    if (model->external_file)
        host->close_file(host, model->external_file);
    model->external_file = NULL;
    model->external_location = NULL;

    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%.*s%s", folder_length(model->path), model->path, tensor->location);
    if (length >= PATH_MAX || !stays_in_folder(tensor->location) || !links_stay_in_folder(model->path, path))
        model_fail(model, "tensor %s has its data in \"%s\", which is outside the model's folder. Move it there",
                   name_of(tensor), tensor->location);
    else if (!(model->status = host->open_file(host, path, &model->external_file, &model->external_bytes)))
        model->external_location = tensor->location;
}

void check_tensor(onnx_model *model, onnx_tensor *tensor)
{
    int64_t count = 1, bound = 1;
    for (int32_t axis = 0; axis < tensor->type.rank; axis++) {
        const int64_t length = tensor->type.shape[axis];
        if (length < 0 || length > ONNX_MAX_LENGTH || length > ONNX_MAX_ELEMENTS / bound) {
            model_fail(model, "tensor %s has a length of %" PRId64 " on axis %d, which is negative or past the limits",
                       name_of(tensor), length, axis);
            return;
        }
        count *= length;
        bound *= length ? length : 1;
    }
    if (!tensor->type.dtype)
        return; /* an error only if it is used */

    const int64_t needed = count * elements[tensor->element].bytes;
    if (tensor->bytes < 0)
        tensor->bytes = needed;
    if (tensor->varints ? tensor->bytes < count : tensor->bytes != needed)
        model_fail(model, "tensor %s has %" PRId64 " bytes of data, and its shape needs %" PRId64, name_of(tensor),
                   tensor->bytes, needed);
    if (!tensor->location || model->status)
        return;
    open_external(model, tensor);
    if (tensor->offset > model->external_bytes - needed)
        model_fail(model,
                   "tensor %s needs %" PRId64 " bytes from byte %" PRId64 " of %s, which has %" PRId64
                   ": that file is truncated, or belongs to another export",
                   name_of(tensor), needed, tensor->offset, tensor->location, model->external_bytes);
}

/* `bits` holds the element as the file has it, in its low bytes. */
static void store(int32_t element, uint64_t bits, void *out, int64_t index)
{
    double wide;
    switch (element) {
    case ELEMENT_FLOAT: ((float *)out)[index] = snug_float_from_bits((uint32_t)bits); break;
    case ELEMENT_FLOAT16: ((float *)out)[index] = snug_f16_to_float((uint16_t)bits); break;
    case ELEMENT_BFLOAT16: ((float *)out)[index] = snug_bf16_to_float((uint16_t)bits); break;
    case ELEMENT_DOUBLE:
        memcpy(&wide, &bits, sizeof wide);
        ((float *)out)[index] = (float)wide;
        break;
    case ELEMENT_INT32:
    case ELEMENT_UINT16: ((int32_t *)out)[index] = (int32_t)bits; break;
    case ELEMENT_INT16: ((int32_t *)out)[index] = (int16_t)bits; break;
    case ELEMENT_INT8: ((int32_t *)out)[index] = (int32_t)((bits & 0xFFU) ^ 0x80U) - 0x80; break;
    case ELEMENT_UINT8: ((uint8_t *)out)[index] = (uint8_t)bits; break;
    case ELEMENT_BOOL: ((uint8_t *)out)[index] = bits != 0; break;
    default: ((int64_t *)out)[index] = (int64_t)bits; break;
    }
}

static void read_varints(onnx_model *model, onnx_tensor *tensor, int64_t first, int64_t count, void *out)
{
    if (first < tensor->resume_element)
        tensor->resume_element = tensor->resume_offset = 0;
    wire in = {.model = model};
    field rest = {.start = tensor->offset + tensor->resume_offset, .end = tensor->offset + tensor->bytes};
    for (int64_t index = tensor->resume_element; index < first + count; index++) {
        uint64_t bits;
        if (!wire_take_varint(&in, &rest, &bits)) {
            model_fail(model, "tensor %s has only %" PRId64 " elements, fewer than its shape", name_of(tensor), index);
            return;
        }
        if (index >= first)
            store(tensor->element, bits, out, index - first);
    }
    tensor->resume_element = first + count;
    tensor->resume_offset = rest.start - tensor->offset;
}

static void read_raw(onnx_model *model, onnx_tensor *tensor, int64_t first, int64_t count, void *out)
{
    snug_host *host = model->host;
    snug_file *file = tensor->location ? model->external_file : model->file;
    const int64_t width = elements[tensor->element].bytes, start = tensor->offset + first * width;
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && tensor->element == ELEMENT_FLOAT) {
        model->status = host->read_file(host, file, start, out, count * width);
        return;
    }
    uint8_t run[16384];
    const int64_t most = (int64_t)sizeof run / width;
    for (int64_t done = 0; done < count; done += most) {
        const int64_t length = snug_min(count - done, most);
        if ((model->status = host->read_file(host, file, start + done * width, run, length * width)))
            return;
        for (int64_t i = 0; i < length; i++) {
            uint64_t bits = 0;
            for (int64_t byte = 0; byte < width; byte++)
                bits |= (uint64_t)run[i * width + byte] << 8 * byte;
            store(tensor->element, bits, out, done + i);
        }
    }
}

snug_status read_tensor(onnx_model *model, onnx_tensor *tensor, int64_t first, int64_t count, void *out)
{
    if (tensor->location && !model->status)
        open_external(model, tensor);
    if (count && !model->status)
        (tensor->varints ? read_varints : read_raw)(model, tensor, first, count, out);
    return model->status;
}
