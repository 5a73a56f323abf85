/* GGUF, the format of llama.cpp: keys and values, then a table of tensors, then their data. */
#ifndef HUGGINGFACE_GGUF_H
#define HUGGINGFACE_GGUF_H

#include "../rope.h"
#include "export.h"

enum { GGUF_UINT32 = 4, GGUF_INT32 = 5, GGUF_FLOAT32 = 6, GGUF_BOOL = 7, GGUF_STRING = 8, GGUF_ARRAY = 9 };

/* A tensor of the file, and how it is made from a weight. */
typedef struct gguf_tensor {
    char name[64];
    const weight *from;
    const float *values; /* if there is no weight */
    int32_t rank;
    int64_t rows, columns; /* in the file; a vector is one column */
    encoding encoding;
    bool transposed;
    int64_t head_rows;  /* if not 0, the two halves of each run of so many rows are interleaved */
    float gain, offset; /* an element x becomes (x + offset) * gain */
} gguf_tensor;

/* Errors stick in `file`. */
typedef struct gguf {
    const exporter *from;
    output_file file;
    const char *architecture; /* as llama.cpp names it */
    int64_t keys;
    gguf_tensor *tensors;
    int32_t tensor_count;
    float rope_factors[2][WIDEST_HEAD / 2];
} gguf;

/* gguf_file.c. A key that starts with a dot is the architecture's own. */
snug_status gguf_write(const exporter *from, snug_status (*describe)(gguf *self));
void gguf_count(gguf *self, const char *key, int64_t value);
void gguf_real(gguf *self, const char *key, double value);
void gguf_flag(gguf *self, const char *key, bool value);
void gguf_text(gguf *self, const char *key, const char *text);
/* The items follow, through output_write or gguf_item. */
void gguf_array(gguf *self, const char *key, uint32_t type, int64_t count);
/* A string. */
void gguf_item(gguf *self, const char *text);
/* Refuses a model that llama.cpp would run with another result. */
snug_status gguf_refuse(const gguf *self, const char *what);

/* gguf_vocabulary.c */
snug_status gguf_add_tokenizer(gguf *out);

#endif
