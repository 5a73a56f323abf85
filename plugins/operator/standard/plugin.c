#include "samples.h"
#include "standard.h"

static const snug_operator *const families[] = {view_operators,        movement_operators,   indexing_operators,
                                                unary_operators,       binary_operators,     activation_operators,
                                                reduction_operators,   matmul_operators,     quantization_operators,
                                                convolution_operators, pooling_operators,    sampling_operators,
                                                softmax_operators,     head_operators,       normalization_operators,
                                                attention_operators,   rotary_operators,     recurrence_operators,
                                                update_operators,      collective_operators, NULL};

static const snug_operators operators = {sizeof(snug_operators), families, follow_samples};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "operator",
                                 .name = "standard",
                                 .summary = "The operators that every model, gradient rule and kernel may rely on",
                                 .table = &operators};

SNUG_PLUGIN(&entry)
