/* Direct preference optimization (Rafailov et al. 2023), as TRL's "sigmoid" loss. The frozen base is the reference. */
#include "loss/shared/terms.h"

#include <snug/names.h>
#include <snug/util.h>

enum { IGNORED = -100 };

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    (void)host, (void)offered;
    const snug_type *logits = snug_type_of(graph, output);
    if (!snug_dtype_is_float(logits->dtype) || logits->rank != 3)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "it needs a language model's logits of [samples, tokens, vocabulary], but the output is %s",
                    snug_show_type(logits).text);
    *out_type = (snug_type){SNUG_I64, 3, {logits->shape[0], 2, logits->shape[1]}};
}

/* Goes back through the nodes that lead to the reference, which come before it. */
static void require_frozen(snug_graph *graph, snug_value reference)
{
    snug_value last = reference;
    for (int32_t i = 0; i < graph->node_count(graph); i++)
        last = (snug_value)snug_max(last, graph->node(graph, i)->output);
    bool *is_needed = graph->allocate(graph, (int64_t)last + 1); /* by a node's first output */
    const snug_node *end = graph->value(graph, reference)->producer;
    if (!is_needed || !end)
        return;
    is_needed[end->output] = true;
    for (int32_t i = graph->node_count(graph) - 1; i >= 0; i--) {
        const snug_node *node = graph->node(graph, i);
        for (int32_t k = 0; is_needed[node->output] && k < node->inputs.count; k++) {
            const snug_value_info *input = graph->value(graph, node->inputs.items[k]);
            if (input->producer)
                is_needed[input->producer->output] = true;
            else if (input->trains)
                graph->fail(graph, SNUG_BAD_INPUT,
                            "its reference is the frozen base, but the model's own \"%s\" trains; give the manifest an "
                            "\"adapter\", without modules_to_save",
                            input->name);
        }
    }
}

static snug_value target_row(snug_graph *graph, snug_value target, int64_t row)
{
    const int64_t *shape = snug_type_of(graph, target)->shape;
    return emit_reshape(graph, emit_narrow(graph, target, 1, row, 1), (const int64_t[]){shape[0], shape[2]}, 2);
}

/* Minus each label's log-probability. */
static snug_value surprises(snug_graph *graph, snug_value logits, snug_value labels)
{
    return graph->add(graph, "cross_entropy", SNUG_VALUES(logits, labels),
                      SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_INT("ignore_index", IGNORED)));
}

/* The models are compared token by token, since their sums over a long reply would nearly cancel. */
static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    if (out_terms->size <= offsetof(snug_loss_terms, reference) || !out_terms->reference) {
        graph->fail(graph, SNUG_BAD_INPUT, "this libsnug is too old to give the reference's output; update it");
        return;
    }
    require_frozen(graph, out_terms->reference);
    const snug_value labels = target_row(graph, target, 0), base = surprises(graph, out_terms->reference, labels);
    const snug_value gains = emit_binary(graph, "sub", base, surprises(graph, output, labels));
    const snug_value is_rejected = emit_with_scalar(graph, "equal", target_row(graph, target, 1), 0);
    const snug_value against = emit_where(graph, is_rejected, gains, emit_unary(graph, "neg", gains));
    const snug_value deficits = emit_with_scalar(graph, "mul", emit_reduce(graph, "sum", against, 1U << 1, false),
                                                 snug_attr_float(host->options, "beta"));
    count_every_element(graph, emit_unary(graph, "softplus", deficits), out_terms);
    out_terms->correct = total(graph, emit_with_scalar(graph, "less", deficits, 0));
}

static const snug_option options[] = {
    SNUG_OPTION("beta", FLOAT, "0.1", .help = "the higher, the closer the model stays to its base", .min = 1e-6,
                .max = 1e6),
    {0},
};

static const snug_loss table = {.size = sizeof table,
                                .flags = SNUG_LOSS_INDEPENDENT | SNUG_LOSS_OF_PREFERENCES,
                                .target_type = target_type,
                                .emit = emit};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "loss",
    .name = "dpo",
    .summary = "Makes an adapter prefer each chosen reply to the rejected one, more than its base does",
    .options = options,
    .table = &table,
};

SNUG_PLUGIN(&entry)
