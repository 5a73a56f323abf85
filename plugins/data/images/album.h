/* The pictures of a folder, of a list or of one file, in an order that does not depend on the file system. */
#ifndef IMAGES_ALBUM_H
#define IMAGES_ALBUM_H

#include "canvas.h"
#include "data/shared/classes.h"

typedef struct picture {
    int64_t path; /* into the album's `paths` */
    double mark;  /* for classes_label; with several labels, the place of the first in the album's `marks` */
} picture;

typedef struct album {
    ledger *memory;
    class_set *classes; /* NULL when predicting */
    faults bad;
    const char *label_separator; /* NULL if each has one label */
    buffer paths, pictures;
    buffer marks;                    /* double; -1 ends each picture's */
    int64_t max_side, decoder_bytes; /* the most of any picture */
} album;

/* `memory`, `classes` and `label_separator` are the caller's to set. It reads every header, so that most faults show at
 * once. */
snug_status album_load(album *self, const char *path);

static inline int64_t album_count(const album *self)
{
    return BUFFER_COUNT(self->pictures, picture);
}

static inline picture *album_picture(const album *self, int64_t index)
{
    return (picture *)self->pictures.data + index;
}

static inline const char *album_path(const album *self, int64_t index)
{
    return (const char *)self->paths.data + album_picture(self, index)->path;
}

#endif
