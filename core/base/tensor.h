/* Checks of types and views, and the conversion of elements on their way in from or out to files and programs. */
#pragma once

#include <snug/strides.h>

#define MAX_ELEMENTS (INT64_C(1) << 44)
enum { CHUNK_ELEMENTS = 8 << 10 }; /* of a buffer on the stack */

/* A known dtype and rank, no negative axis, and at most MAX_ELEMENTS elements. */
bool type_is_valid(const snug_type *type);
bool types_equal(const snug_type *a, const snug_type *b);

/* Whether a view with elements, at `offset` from element `start`, lies within `limit` elements. */
bool view_fits(const snug_tensor *view, int64_t offset, int64_t start, int64_t limit);

/* Returns the index of the first element that an integer type cannot hold exactly, or -1. */
int64_t convert_elements(void *to, snug_dtype to_dtype, const void *from, snug_dtype from_dtype, int64_t count);
