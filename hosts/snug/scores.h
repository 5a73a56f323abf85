/* An evaluation's lists for each class, which the command shows as events of their own. */
#ifndef SNUG_COMMAND_SCORES_H
#define SNUG_COMMAND_SCORES_H

#include "display.h"

/* Of the event "eval": how many classes it reports on, and the fields of one's event "class". A class that neither
 * occurs nor is predicted has none. They last until the next call. */
int32_t scores_class_count(snug_attrs eval);
snug_attrs scores_of_class(snug_attrs eval, int32_t number);

/* Shows the event without its lists, after the classes if those are wanted. */
void scores_display(display *screen, snug_attrs eval, bool with_classes);

#endif
