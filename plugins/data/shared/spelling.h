/* One spelling for names that look the same. It needs utf8proc. */
#ifndef DATA_SPELLING_H
#define DATA_SPELLING_H

#include <snug/base.h>

#define MAX_NAME_BYTES 1024

/* Composes accents (macOS takes them apart in file names), and turns each run of spaces of any kind into one. Returns
 * false if the name is not UTF-8 or does not fit. */
bool respell(const char *name, bool fold_case, char out[MAX_NAME_BYTES]);
/* Also folds case and width, and drops a final full stop: names that are then equal are probably slips for one. */
bool respell_loosely(const char *name, char out[MAX_NAME_BYTES]);

#endif
