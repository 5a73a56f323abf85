/* A file of text or of examples, tokenized once into temporary files. */
#ifndef TEXT_CORPUS_H
#define TEXT_CORPUS_H

#include "chat/template.h"
#include "data/shared/classes.h"
#include "data/shared/sequences.h"
#include "data/shared/spool.h"
#include "keys.h"

typedef enum text_task { TASK_UNKNOWN, TASK_RUNNING_TEXT, TASK_LABEL, TASK_COMPLETION, TASK_CHAT } text_task;

/* Where a sample is several texts: those to embed, or a chosen and a rejected reply. */
typedef enum group_kind { GROUP_NONE, GROUP_EMBEDDINGS, GROUP_PREFERENCES } group_kind;
enum { MAX_GROUP_TEXTS = 64 };

typedef struct text_group {
    group_kind kind;
    int64_t size;       /* the texts of every sample, which follow each other among the examples */
    int64_t count;      /* those of the sample in hand */
    int64_t reply_room; /* the tokens of its longer completion, so that both keep the same part of the prompt */
    sequence texts[MAX_GROUP_TEXTS];
} text_group;

typedef struct corpus {
    tokenizer *tokenizer;
    chat_template *template;
    class_set *classes;
    text_task task;  /* the file settles it if it is not known */
    bool has_labels; /* false when predicting */
    int64_t max_length;
    text_group group;       /* only its kind is the caller's to set */
    bool takes_label_lists; /* the loss does */

    key_names keys;
    faults bad;
    buffer ids, second_ids, framed; /* int32_t, of the example in hand */
    spool tokens;                   /* int32_t, with marks */
    spool examples;                 /* a `sequence` for each, unless it is running text */
    buffer label_lists; /* double: marks of classes, with -1 after each list; empty unless the labels are lists */
    int64_t longest, cut;
    int64_t without_target; /* chats that are left out, since no reply starts within the length */
    bool has_fractions;     /* among the labels */
    bool has_named_leftovers;
} corpus;

/* The first eight fields are the caller's to set. Close it even if this fails. */
snug_status corpus_load(corpus *text, const char *path);
void corpus_close(corpus *text);

/* examples.c */
snug_status corpus_add_object(corpus *text, json_t *example);
snug_status corpus_add_messages(corpus *text, json_t *messages);
/* A line of plain text as an example, for predicting. */
snug_status corpus_add_line(corpus *text, span line);
/* Running text. The part that ends a document may be empty. */
snug_status corpus_begin_document(corpus *text);
snug_status corpus_write_document(corpus *text, span part, bool is_last);
/* Whether text with no label is still taken as sentences. */
bool corpus_expects_sentences(const corpus *text);

#endif
