/* Small jobs on UTF-8 text. */
#ifndef DATA_UNICODE_H
#define DATA_UNICODE_H

#include <snug/base.h>

/* How many bytes at the start are valid UTF-8. */
int64_t valid_utf8_bytes(const char *text, int64_t length);
/* Replaces control characters and invalid bytes with '?', for a message. */
void make_printable(char *text);
/* The length of the space that starts a C string, or 0. Spaces that do not break, or do not show, count. */
int32_t space_bytes(const char *text);
/* Drops such spaces from both ends, in place. */
char *trim_spaces(char *text);

#endif
