/* A text file, tokenized once into temporary files. */
#ifndef TEXT_CORPUS_H
#define TEXT_CORPUS_H

#include "data/shared/classes.h"
#include "data/shared/lines.h"
#include "data/shared/sequences.h"
#include "data/shared/spool.h"
#include "tokenizer.h"

typedef enum text_task { TASK_UNKNOWN, TASK_RUNNING_TEXT, TASK_LABEL, TASK_COMPLETION } text_task;

typedef struct corpus {
    tokenizer *tokenizer;
    class_set *classes;
    text_task task;  /* the file settles it if it is not known */
    bool has_labels; /* false when predicting */
    int64_t max_length;

    line_reader lines;
    faults bad;
    spool tokens;   /* int32_t */
    spool examples; /* a `sequence` for each, unless it is running text */
    int64_t longest, truncated;
    bool has_fractions; /* among the labels */
} corpus;

/* The first five fields are the caller's to set. Close it even if this fails. */
snug_status corpus_load(corpus *text, const char *path);
void corpus_close(corpus *text);

#endif
