/* Masks for segmentation: a PNG picture beside each picture, whose levels are the classes of its pixels. */
#ifndef IMAGES_MASKS_H
#define IMAGES_MASKS_H

#include "album.h"
#include "cache.h"

#include <snug/data.h>

typedef struct masks {
    album *pictures;
    const char *root; /* of the pictures */
    bool is_used;
    bool is_binary;       /* they have only 0 and 255, so that the second is class 1. Otherwise it is ignored */
    int64_t class_count;  /* one more than the largest */
    int64_t next_written; /* the picture that the next prediction is of */
} masks;

/* Reads every mask, and leaves out the pictures whose masks are bad, if that is allowed. With `binds`, `is_binary` is
 * as in training. */
snug_status masks_survey(masks *self, canvas *room, bool binds);
/* Under the canvas's framing. */
snug_status masks_read(const masks *self, int64_t index, canvas *room, picture_cache *cache, faults *bad);
/* Stores the mask that is on the canvas as one row of a batch. */
snug_status masks_store(const masks *self, const canvas *room, int64_t index, const snug_array *array, int64_t row);

/* The folder of the option "write_masks" must be new or empty. */
snug_status masks_check_folder(const masks *self);
/* Writes a file for each row of the logits, of the size of its picture. */
snug_status masks_write(masks *self, const snug_array *logits);

#endif
