#include "common/text.h"
#include "loss/shared/terms.h"
#include "loss/shared/weights.h"

/* SNUG_NO_VALUE if there is none. */
static snug_value positive_weight(snug_host *host, snug_graph *graph, const snug_type *logits,
                                  const snug_loss_terms *terms)
{
    const snug_attr *given = snug_attr_get(host->options, "pos_weight");
    if (given->type == SNUG_ATTR_STRING) {
        const double *weights = balanced_weights(host, graph, terms, 2);
        return weights ? emit_scalar(graph, SNUG_F32, weights[1] / weights[0]) : SNUG_NO_VALUE;
    }
    if (given->type && given->count != 1 && (logits->rank < 2 || given->count != logits->shape[logits->rank - 1]))
        graph->fail(graph, SNUG_BAD_INPUT,
                    "loss.pos_weight has %d numbers, but the output is %s; give one, or one for each label of the "
                    "last axis",
                    given->count, snug_show_type(logits).text);
    return given->type ? emit_weights(graph, given->data, given->count) : SNUG_NO_VALUE;
}

/* One logit tells two classes apart, of a sample or of each place in a mask. Several are as many labels. */
static void observe(snug_host *host, snug_graph *graph, snug_value says_yes, snug_value is_yes,
                    snug_loss_terms *out_terms)
{
    const snug_type *type = snug_type_of(graph, says_yes);
    const int64_t each = snug_type_elements(type) / (type->shape[0] ? type->shape[0] : 1);
    const meter_kind kind = each == 1 ? METER_CLASSES : type->rank == 2 ? METER_LABELS : METER_PIXELS;
    meter_observe(host, graph, kind, kind == METER_LABELS ? each : 2, says_yes, is_yes, out_terms);
}

/* t * softplus(-x) + (1 - t) * softplus(x), in which nothing overflows or cancels however sure the model is. */
static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    const snug_value x = emit_cast(graph, output, SNUG_F32);
    const snug_value weight = positive_weight(host, graph, snug_type_of(graph, output), out_terms);
    const snug_value yes = weight ? emit_binary(graph, "mul", target, weight) : target;
    const snug_value no = emit_binary(graph, "sub", emit_scalar(graph, SNUG_F32, 1), target);
    const snug_value if_yes =
        emit_binary(graph, "mul", yes, emit_unary(graph, "softplus", emit_unary(graph, "neg", x)));
    const snug_value if_no = emit_binary(graph, "mul", no, emit_unary(graph, "softplus", x));
    count_every_element(graph, emit_binary(graph, "add", if_yes, if_no), out_terms);

    const snug_value says_yes = emit_unary(graph, "not", emit_with_scalar(graph, "less_equal", x, 0));
    const snug_value is_yes = emit_unary(graph, "not", emit_with_scalar(graph, "less_equal", target, 0.5));
    out_terms->correct = total(graph, emit_binary(graph, "equal", says_yes, is_yes));
    observe(host, graph, says_yes, is_yes, out_terms);
}

static const snug_option options[] = {
    WEIGHTS_OPTION("pos_weight", "how much a yes counts against a no: one number, or one for each label"), {0}};

LOSS_PLUGIN("bce_with_logits", "Binary cross-entropy of each logit with a target from 0 to 1",
            SNUG_LOSS_OF_PROBABILITIES, options, target_like_output, emit)
