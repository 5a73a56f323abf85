/* Strides, and the conversion of elements on their way in from or out to files and programs. */
#pragma once

#include <snug/kernel.h>

#define MAX_ELEMENTS (INT64_C(1) << 44)
enum { CHUNK_ELEMENTS = 8 << 10 }; /* of a buffer on the stack */

/* A known dtype and rank, no negative axis, and at most MAX_ELEMENTS elements. */
bool type_is_valid(const snug_type *type);
bool types_equal(const snug_type *a, const snug_type *b);

snug_tensor row_major(const snug_type *type);
/* Of two tensors of one shape: whether each element lies at the same place. */
bool same_strides(const snug_tensor *a, const snug_tensor *b);
bool is_row_major(const snug_tensor *tensor);
/* Whether the elements fill a block with no gap or overlap, in any order of axes. */
bool is_dense(const snug_tensor *tensor);
/* Whether a view with elements, at `offset` from element `start`, lies within `limit` elements. */
bool view_fits(const snug_tensor *view, int64_t offset, int64_t start, int64_t limit);

/* Returns the index of the first element that an integer type cannot hold exactly, or -1. */
int64_t convert_elements(void *to, snug_dtype to_dtype, const void *from, snug_dtype from_dtype, int64_t count);
