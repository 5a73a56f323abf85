/* Writes a model's outputs to a file, a batch at a time. */
#ifndef SNUG_COMMAND_PREDICTIONS_H
#define SNUG_COMMAND_PREDICTIONS_H

#include <snug/snug.h>
#include <stdio.h>

enum { MAX_OUTPUTS = 32 };

typedef enum file_format { FORMAT_CSV, FORMAT_NPY, FORMAT_SAFETENSORS } file_format;

typedef struct predictions {
    const char *path;
    file_format format;
    char partial[4200]; /* the file takes its name once it is whole */
    FILE *file;
    int32_t output_count;
    struct {
        char name[256];
        snug_type type; /* of all samples so far */
        FILE *data;     /* waits here until the header can be written */
    } outputs[MAX_OUTPUTS];
    snug_status status;
    char error[4400];
} predictions;

/* Each returns `status`, with `error` set if the failure is the file's. */
snug_status predictions_open(predictions *writer, const char *path);
snug_status predictions_receive(void *user, const snug_prediction *prediction);
/* Keeps the file only if `keep` is set. */
snug_status predictions_close(predictions *writer, bool keep);

#endif
