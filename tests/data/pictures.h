/* Writes test pictures into the scratch folder. Each has four quarters, in reading order red, green, blue and white. */
#ifndef DATA_PICTURES_H
#define DATA_PICTURES_H

#include <stdbool.h>

typedef struct picture_form {
    int width, height;
    int orientation;  /* EXIF's, or 0 for no EXIF data */
    bool progressive; /* or interlaced */
    int color;        /* libjpeg's J_COLOR_SPACE or libpng's colour type */
    int depth;        /* PNG only; with alpha, the red quarter is transparent */
    int low_bits;     /* at depth 16, those of each level are inverted */
} picture_form;

void write_jpeg(const char *name, picture_form form);
void write_png(const char *name, picture_form form);

#endif
