/* The dynamo exporter's record of the PyTorch call behind each node, such as
 *
 *     %embedding : [num_users=1] = call_function[target=torch.ops.aten.embedding.default](args = (%p_w, %x, 0), ...) */
#ifndef ONNX_CALLS_H
#define ONNX_CALLS_H

#include "../model.h"

/* The symbols of this scope are the calls' own names for parameters, buffers and inputs. Those of the next
 * are their names for results, and are `computed` if a node still has that call. */
enum { PLACEHOLDER_SCOPE = -1, RESULT_SCOPE = -2 };

/* Whether the call's target starts with that text, such as "aten.max.dim". False for NULL or a node with no record. */
bool call_is(const onnx_node *node, const char *target);
/* The text from a positional argument on, or NULL if the call leaves it out. */
const char *call_argument(const onnx_node *node, int32_t index);
/* Takes the next "%name" from `*rest`, which starts as argument 0. The text is empty when there is none. */
short_text call_next_tensor(const char **rest);

#endif
