/* Crops and resizes a picture while it is decoded, a row at a time, so that no picture is ever held whole. The
 * filter is bilinear with antialiasing, as in Pillow. */
#ifndef IMAGES_CANVAS_H
#define IMAGES_CANVAS_H

#include "data/shared/memory.h"

/* Index 0 is x, and 1 is y. */
typedef struct picture_info {
    int64_t size[2];        /* as stored */
    int32_t orientation;    /* EXIF's, from 1 to 8 */
    bool is_deep;           /* it has 16 bits for each level */
    int32_t most_reduction; /* the decoder can divide the size by each power of two up to this */
    int64_t decoder_bytes;  /* what the library needs to decode it */
} picture_info;

/* Which part of the upright picture to take. */
typedef struct framing {
    double fill;     /* the share of the largest box of the output's shape that is taken, along each side */
    double stretch;  /* the box's shape against the output's, as width over height */
    double place[2]; /* from 0 to 1; a half is the middle */
    bool flip;
    bool squeezes; /* the box has the picture's shape in place of the output's, so it can be all of it */
} framing;

/* The source pixels that one output pixel mixes, along one axis. */
typedef struct taps {
    int32_t first, count;
    const float *weights;
} taps;

typedef struct canvas {
    int64_t size[2];  /* of the output, upright */
    int64_t max_side; /* of a source */
    framing framing;  /* the caller sets it for each picture */
    bool is_mask;     /* levels are class numbers, of which the nearest is taken */
    uint8_t *source;  /* the decoder writes each row here, as red, green, blue and a level that is not used */
    bool is_deep;     /* those levels are uint16_t, and not bytes */

    /* From here on, axes are those of the picture as stored. */
    bool transposed, reversed[2];
    int64_t output[2];
    double start[2], extent[2];
    int64_t rows[2]; /* the first row of the source that the box needs, and the one after its last */
    taps *taps[2];
    float *weights[2], *wide_row, *narrow_row, *sums;
} canvas;

snug_status canvas_create(ledger *memory, const int64_t size[2], int64_t max_side, canvas *out_canvas);
/* Places the box, and returns the most that the decoder can shrink the picture by with no loss of detail. */
int canvas_frame(canvas *self, const picture_info *info);
/* Rows of this size follow, which is the picture's divided by `reduction`. */
void canvas_start(canvas *self, int64_t width, int64_t height, int reduction);
/* Adds a row that is laid out as `source` is. Rows may come in any order, and one may come in parts whose other pixels
 * are zero. */
void canvas_add_row(canvas *self, const uint8_t *row, int64_t y);
/* The levels of the red, green and blue, from 0 to 255, of an upright row's first pixel. Each next one is `*out_step`
 * further on. */
const float *canvas_row(const canvas *self, int64_t y, int64_t *out_step);

#endif
