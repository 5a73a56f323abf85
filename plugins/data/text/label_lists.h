/* Several labels for a text, which the model gets as a 0 or 1 for each class. */
#ifndef TEXT_LABEL_LISTS_H
#define TEXT_LABEL_LISTS_H

#include "corpus.h"

/* Also a list that is written as JSON in a string, as a table's cell has it, if the loss takes lists. */
bool is_label_list(const corpus *text, const json_t *label);
/* Gives the place of the list, which stands in for the example's label. */
snug_status label_list_read(corpus *text, json_t *label, double *out_place);
/* Once the classes are finished: gives the offered label its shape. */
snug_status label_lists_offer(const corpus *text, field_list *fields);
/* Writes over the labels of a batch that is otherwise filled. */
snug_status label_lists_write(const corpus *text, const field_list *fields, const snug_read *read);

#endif
