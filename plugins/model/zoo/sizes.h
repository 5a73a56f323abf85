/* The width of a model's input and of its head, as the training data shows them. */
#ifndef ZOO_SIZES_H
#define ZOO_SIZES_H

#include <snug/data.h>

/* Leaves a size as it is if the data does not show it. */
void sizes_from_data(const snug_data_context *context, const snug_data_info *data, const snug_model_input *input,
                     snug_model_sizes *sizes);

#endif
