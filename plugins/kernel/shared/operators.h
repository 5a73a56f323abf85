/* The operators that the shared rules add, and what a plugin needs to define more. */
#ifndef KERNEL_SHARED_OPERATORS_H
#define KERNEL_SHARED_OPERATORS_H

#include <snug/operator.h>

extern const snug_operator shared_operators[];

void require_type(snug_graph *graph, const snug_node *node, int32_t input, const snug_type *wanted);
/* The shape rule of a node that is the standard operator `plain` on its first inputs. `extra_like`, unless it is -1,
 * names the output whose type one more input has. */
int32_t infer_as(snug_graph *graph, const snug_node *node, const char *plain, int32_t extra_like, snug_type *out_types,
                 int32_t capacity);
/* That of the standard product `plain` on the node's first two inputs, with no bias. */
int32_t infer_product(snug_graph *graph, const snug_node *node, const char *plain, snug_type *out_types,
                      int32_t capacity);

#define REQUIRED(name, type) \
    SNUG_OPTION(name, type, NULL, .help = "as in the standard operator", .flags = SNUG_OPTION_REQUIRED)
#define OPTIONAL(name, type) SNUG_OPTION(name, type, NULL, .help = "as in the standard operator")

#define OPERATOR(name_, signature_, summary_, least, most, attributes_, ...)                                         \
    {                                                                                                                \
        .size = sizeof(snug_operator), .name = (name_), .version = 1, .signature = (signature_),                     \
        .summary = (summary_), .min_inputs = (least), .max_inputs = (most), .attributes = (attributes_), __VA_ARGS__ \
    }

#endif
