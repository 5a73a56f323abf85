#ifndef TEXT_RENDER_H
#define TEXT_RENDER_H

#include <jansson.h>

/* Gives {"text": ...} or {"error": ...}, which the caller releases. The date is 2 January 2000. */
json_t *render_template(const char *source, size_t bytes, json_t *variables);

#endif
