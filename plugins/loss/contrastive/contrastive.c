/* sentence-transformers' MultipleNegativesRankingLoss: each anchor is to pick its own positive from all the positives
 * and negatives of the batch. So it does not claim SNUG_LOSS_INDEPENDENT, and the host keeps the batch whole. */
#include "common/unit_length.h"
#include "loss/shared/terms.h"

#include <snug/names.h>

static void target_type(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    (void)host;
    const snug_type *type = snug_type_of(graph, output);
    if (!snug_dtype_is_float(type->dtype) || type->rank != 3 || type->shape[1] < 2 || !offered)
        graph->fail(graph, SNUG_BAD_INPUT,
                    "it needs embeddings of [samples, texts, width], with an anchor and a positive among the texts, "
                    "but the output is %s; give pairs to a model with \"pooling\"",
                    snug_show_type(type).text);
    else
        *out_type = *offered;
}

static snug_value texts_as_rows(snug_graph *graph, snug_value x, int64_t first, int64_t count)
{
    const int64_t *shape = snug_type_of(graph, x)->shape;
    return emit_reshape(graph, emit_narrow(graph, x, 1, first, count), (const int64_t[]){shape[0] * count, shape[2]},
                        2);
}

static snug_value own_positives(snug_graph *graph, int64_t samples, int64_t candidates_each)
{
    int64_t *places = graph->allocate(graph, samples * (int64_t)sizeof *places);
    for (int64_t i = 0; places && i < samples; i++)
        places[i] = i * candidates_each;
    return graph->constant(graph, &(snug_type){SNUG_I64, 1, {samples}}, places);
}

static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    (void)target;
    const int64_t samples = snug_type_of(graph, output)->shape[0], each = snug_type_of(graph, output)->shape[1] - 1;
    const snug_value x = emit_unit_length(graph, emit_cast(graph, output, SNUG_F32));
    const snug_value anchors = texts_as_rows(graph, x, 0, 1), candidates = texts_as_rows(graph, x, 1, each);
    const snug_value cosines =
        graph->add(graph, "matmul", SNUG_VALUES(anchors, candidates), SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
    const snug_value scores = emit_with_scalar(graph, "mul", cosines, snug_attr_float(host->options, "scale"));
    const snug_value labels = own_positives(graph, samples, each);
    const snug_value losses =
        graph->add(graph, "cross_entropy", SNUG_VALUES(scores, labels), SNUG_ATTRS(SNUG_INT("axis", 1)));
    count_every_element(graph, losses, out_terms);
    const snug_value nearest = graph->add(graph, "argmax", SNUG_VALUES(scores), SNUG_ATTRS(SNUG_INT("axis", 1)));
    out_terms->correct = total(graph, emit_binary(graph, "equal", nearest, labels));
}

static const snug_option options[] = {
    SNUG_OPTION("scale", FLOAT, "20", .help = "multiplies the cosines; 1 over the temperature", .min = 1e-6,
                .max = 1e6),
    {0},
};

static const snug_loss table = {
    .size = sizeof table, .flags = SNUG_LOSS_OF_EMBEDDINGS, .target_type = target_type, .emit = emit};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "loss",
    .name = "contrastive",
    .summary = "Draws each text's embedding to its partner's, and away from the others in the batch",
    .options = options,
    .table = &table,
};

SNUG_PLUGIN(&entry)
