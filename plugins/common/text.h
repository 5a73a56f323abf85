/* Names and text for messages. */
#ifndef COMMON_TEXT_H
#define COMMON_TEXT_H

#include <snug/names.h>

bool ends_with(const char *text, const char *end);

#endif
