#include "loss/shared/terms.h"

/* t * softplus(-x) + (1 - t) * softplus(x), in which nothing overflows or cancels however sure the model is. */
static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    (void)host;
    const snug_value x = emit_cast(graph, output, SNUG_F32), yes = target;
    const snug_value no = emit_binary(graph, "sub", emit_scalar(graph, SNUG_F32, 1), yes);
    const snug_value if_yes =
        emit_binary(graph, "mul", yes, emit_unary(graph, "softplus", emit_unary(graph, "neg", x)));
    const snug_value if_no = emit_binary(graph, "mul", no, emit_unary(graph, "softplus", x));
    count_every_element(graph, emit_binary(graph, "add", if_yes, if_no), out_terms);

    const snug_value says_no = emit_with_scalar(graph, "less_equal", x, 0);
    const snug_value is_no = emit_with_scalar(graph, "less_equal", yes, 0.5);
    out_terms->correct = total(graph, emit_binary(graph, "equal", says_no, is_no));
}

LOSS_PLUGIN("bce_with_logits", "Binary cross-entropy of each logit with a target from 0 to 1",
            SNUG_LOSS_OF_PROBABILITIES, NULL, target_like_output, emit)
