/* The last stage, the post-processor: the tokens around a text or a pair of them, such as [CLS] and [SEP]. */
#ifndef TOKENIZER_FRAME_H
#define TOKENIZER_FRAME_H

#include "common/json_file.h"

enum { MAX_FRAME_ITEMS = 32, FIRST_TEXT = -1, SECOND_TEXT = -2 };

typedef struct frame_item {
    int32_t id; /* or the place of a text */
    int32_t token_type;
} frame_item;

typedef struct frame {
    frame_item items[MAX_FRAME_ITEMS];
    int32_t count;
} frame;

snug_status frames_read(json_file *file, frame *out_single, frame *out_pair);
/* How many tokens come before the first text. */
int32_t frame_opening(const frame *self);

#endif
