/* The pictures of a folder, of a list or of one file, in an order that does not depend on the file system. */
#ifndef IMAGES_ALBUM_H
#define IMAGES_ALBUM_H

#include "canvas.h"
#include "data/shared/classes.h"

typedef struct picture {
    int64_t path; /* into the album's `paths` */
    double mark;  /* for classes_label */
} picture;

typedef struct album {
    ledger *memory;
    class_set *classes; /* NULL when predicting */
    faults bad;
    buffer paths, pictures;
    int64_t max_side, decoder_bytes; /* the most of any picture */
} album;

/* The first two fields are the caller's to set. It reads every header, so that most faults show at once. */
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
