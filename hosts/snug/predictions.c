#include "predictions.h"

#include "answers.h"
#include "display.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define REFUSE(writer, code, ...) \
    (snprintf((writer)->error, sizeof(writer)->error, __VA_ARGS__), (writer)->status = (code))

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static snug_status write_failed(predictions *writer, snug_status status)
{
    return REFUSE(writer, status, "cannot write %s: %s", writer->path, strerror(errno));
}

snug_status predictions_open(predictions *writer, const char *path)
{
    *writer = (predictions){.path = path, .file = strcmp(path, "-") == 0 ? stdout : NULL};
    writer->format = ends_with(path, ".npy")           ? FORMAT_NPY
                     : ends_with(path, ".safetensors") ? FORMAT_SAFETENSORS
                                                       : FORMAT_CSV;
    if (writer->file)
        return SNUG_OK;
    if (writer->format == FORMAT_CSV && !ends_with(path, ".csv"))
        return REFUSE(writer, SNUG_BAD_INPUT,
                      "--output %s: the name must end in .csv, .npy or .safetensors, or in / for a folder of masks",
                      path);
    snprintf(writer->partial, sizeof writer->partial, "%s.%ld.partial", path, (long)getpid());
    writer->file = fopen(writer->partial, "wbx");
    return writer->file ? SNUG_OK : write_failed(writer, SNUG_BAD_INPUT);
}

/* A leading apostrophe keeps a spreadsheet from taking text for a formula. A plain number is harmless. */
static void print_cell(FILE *file, const char *text)
{
    char *end;
    const bool is_number = strtod(text, &end) < 0 && !*end && strspn(text, "-.0123456789") == strlen(text);
    const bool guarded = text[0] && strchr("=+-@\t\r", text[strspn(text, " ")]) && !is_number;
    const bool quoted = strpbrk(text, ",;\t\"\r\n");
    fprintf(file, "%s%s", quoted ? "\"" : "", guarded ? "'" : "");
    for (; *text; text++)
        fprintf(file, *text == '"' ? "\"%c" : "%c", *text);
    fputs(quoted ? "\"" : "", file);
}

static void print_names(FILE *file, const char *stem, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        char name[300];
        snprintf(name, sizeof name, "%s_%" PRId64, stem, i);
        fputc(',', file);
        print_cell(file, name);
    }
}

static void print_answer(FILE *file, const answer *given)
{
    fputc(',', file);
    print_cell(file, given->text);
}

static void print_rows(FILE *file, const snug_prediction *prediction, const snug_array *output)
{
    const int64_t each = sample_elements(prediction, output),
                  targets = sample_elements(prediction, &prediction->target);
    const bool classifies = output->type.rank == 2 && prediction->class_count > 0;
    const bool names_truth = has_true_answer(prediction, output);
    if (prediction->first_sample == 0) {
        fputs(classifies ? "sample,class,probability" : "sample", file);
        print_names(file, output->name, each);
        if (names_truth || targets == 1)
            fputs(",label", file);
        else
            print_names(file, "label", targets);
        fputc('\n', file);
    }
    for (int64_t sample = 0; sample < prediction->samples; sample++) {
        if (prediction->sources)
            print_cell(file, prediction->sources[sample]);
        else
            fprintf(file, "%" PRId64, prediction->first_sample + sample);
        if (classifies) {
            const answer guess = likeliest_answer(prediction, output, sample);
            print_answer(file, &guess);
            fprintf(file, ",%.6g", guess.probability);
        }
        for (int64_t i = 0; i < each; i++)
            fprintf(file, ",%.9g", element(output, sample * each + i));
        if (names_truth) {
            const answer truth = true_answer(prediction, output, sample);
            print_answer(file, &truth);
        }
        for (int64_t i = 0; i < targets && !names_truth; i++)
            fprintf(file, snug_dtype_is_float(prediction->target.type.dtype) ? ",%.7g" : ",%.0f",
                    element(&prediction->target, sample * targets + i));
        fputc('\n', file);
    }
}

static snug_status keep_output(predictions *writer, const snug_array *output)
{
    int32_t index = 0;
    while (index < writer->output_count &&
           strncmp(writer->outputs[index].name, output->name, sizeof writer->outputs->name - 1) != 0)
        index++;
    if (index == MAX_OUTPUTS)
        return REFUSE(writer, SNUG_BAD_INPUT, "the model has over %d outputs", MAX_OUTPUTS);
    snug_type *whole = &writer->outputs[index].type;
    if (index == writer->output_count) {
        char path[sizeof writer->partial + 8];
        snprintf(writer->outputs[index].name, sizeof writer->outputs->name, "%s", output->name);
        snprintf(path, sizeof path, "%s.data", writer->partial);
        writer->outputs[index].data = fopen(path, "w+bx");
        if (!writer->outputs[index].data)
            return write_failed(writer, SNUG_IO_ERROR);
        unlink(path);
        writer->output_count++;
        *whole = output->type;
        whole->shape[0] = 0;
    }
    if (memcmp(whole->shape + 1, output->type.shape + 1, (size_t)(whole->rank - 1) * sizeof(int64_t)) != 0)
        return REFUSE(writer, SNUG_BAD_INPUT,
                      "the shape of \"%s\" changes from batch to batch, so it cannot be one array", output->name);
    whole->shape[0] += output->type.shape[0];
    const size_t bytes = (size_t)snug_type_bytes(&output->type);
    return fwrite(output->data, 1, bytes, writer->outputs[index].data) == bytes ? SNUG_OK
                                                                                : write_failed(writer, SNUG_IO_ERROR);
}

snug_status predictions_receive(void *user, const snug_prediction *prediction)
{
    predictions *writer = user;
    int32_t written = 0;
    for (int32_t i = 0; i < prediction->outputs.count && !writer->status; i++) {
        const snug_array *output = &prediction->outputs.arrays[i];
        if (!has_sample_axis(prediction, output) || (written++ && writer->format != FORMAT_SAFETENSORS))
            continue;
        if (writer->format == FORMAT_CSV)
            print_rows(writer->file, prediction, output);
        else
            keep_output(writer, output);
    }
    if (!writer->status && !written)
        return REFUSE(writer, SNUG_BAD_INPUT, "the model has no output whose first axis is the sample");
    return ferror(writer->file) ? write_failed(writer, SNUG_IO_ERROR) : writer->status;
}

static void print_shape(FILE *file, const snug_type *type, const char *after_last)
{
    for (int32_t axis = 0; axis < type->rank; axis++)
        fprintf(file, "%" PRId64 "%s", type->shape[axis], axis + 1 < type->rank ? "," : after_last);
}

/* Both formats have a length, and then a header that spaces pad to a multiple of 64 bytes. */
static void print_header(const predictions *writer)
{
    static const char *const numpy_names[] = {"", "<f4", "<V2", "<f2", "<i8", "<i4", "|u1", "|b1"};
    static const char *const tensor_names[] = {"", "F32", "BF16", "F16", "I64", "I32", "U8", "BOOL"};
    const bool numpy = writer->format == FORMAT_NPY;
    FILE *file = writer->file;
    fwrite(numpy ? "\x93NUMPY\1\0\0\0" : "\0\0\0\0\0\0\0\0", 1, numpy ? 10 : 8, file);
    const long start = ftell(file);
    int64_t offset = 0;
    for (int32_t i = 0; i < writer->output_count; i++) {
        const snug_type *type = &writer->outputs[i].type;
        fputs(i ? "," : "{", file);
        if (!numpy)
            print_json_string(file, writer->outputs[i].name);
        fprintf(file, numpy ? "'descr': '%s', 'fortran_order': False, 'shape': (" : ":{\"dtype\":\"%s\",\"shape\":[",
                (numpy ? numpy_names : tensor_names)[type->dtype]);
        print_shape(file, type, numpy ? ",)" : "]");
        if (!numpy)
            fprintf(file, ",\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", offset, offset + snug_type_bytes(type));
        offset += snug_type_bytes(type);
    }
    fprintf(file, "}%*s%c", (int)(63 - (ftell(file) + 1) % 64), "", numpy ? '\n' : ' ');
    const uint64_t length = (uint64_t)(ftell(file) - start);
    fseek(file, numpy ? 8 : 0, SEEK_SET);
    fwrite(&length, numpy ? 2 : 8, 1, file);
    fseek(file, 0, SEEK_END);
}

snug_status predictions_close(predictions *writer, bool keep)
{
    if (!writer->file)
        return writer->status;
    if (keep && writer->format != FORMAT_CSV)
        print_header(writer);
    bool failed = false;
    for (int32_t i = 0; i < writer->output_count; i++) {
        FILE *data = writer->outputs[i].data;
        char buffer[1 << 16];
        failed |= fflush(data) || fseek(data, 0, SEEK_SET);
        for (size_t bytes; keep && (bytes = fread(buffer, 1, sizeof buffer, data)) > 0;)
            fwrite(buffer, 1, bytes, writer->file);
        failed |= ferror(data);
        fclose(data);
    }
    failed |= fflush(writer->file) || ferror(writer->file);
    if (writer->file != stdout)
        failed |= fclose(writer->file) || (keep && !failed && rename(writer->partial, writer->path));
    if (keep && failed)
        write_failed(writer, SNUG_IO_ERROR);
    if (writer->file != stdout && (!keep || failed))
        unlink(writer->partial);
    return writer->status;
}
