/* What the command's pages share. They have no script and no outside link. */
#ifndef SNUG_COMMAND_HTML_H
#define SNUG_COMMAND_HTML_H

#include <stdio.h>

/* The head, the style sheet and the heading. */
void html_open(FILE *out, const char *kind, const char *title);
/* All text from outside the program passes through this. */
void html_text(FILE *out, const char *text);
/* Between the ticks of an axis: one, two or five times a power of ten, and no less than `least`. */
double html_tick_spacing(double least);

#endif
