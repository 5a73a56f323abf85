#include "model/shared/attention.h"

#include <math.h>

static snug_value hide_where(snug_graph *graph, snug_value hidden)
{
    const snug_value lowest = emit_scalar(graph, SNUG_F32, -INFINITY);
    return emit_where(graph, hidden, lowest, emit_scalar(graph, SNUG_F32, 0));
}

snug_value padding_scores(module at, snug_value ids, snug_value attention_mask)
{
    require_same_tokens(at, ids, attention_mask);
    if (!attention_mask)
        return SNUG_NO_VALUE;
    snug_graph *graph = inside(child(at, "mask"));
    const snug_value scores = hide_where(graph, emit_with_scalar(graph, "equal", attention_mask, 0));
    return emit_reshape(graph, scores, AXES(length_of(at, ids, 0), 1, 1, length_of(at, ids, 1)));
}

snug_value position_column(module at, int64_t length)
{
    float *places = at.graph->allocate(at.graph, length * (int64_t)sizeof *places);
    for (int64_t i = 0; places && i < length; i++)
        places[i] = (float)i;
    return places ? at.graph->constant(at.graph, &FLOATS(length, 1), places) : SNUG_NO_VALUE;
}

snug_value soft_cap(module at, snug_value x, double cap)
{
    if (cap == 0)
        return x;
    snug_graph *graph = inside(at);
    return emit_with_scalar(graph, "mul", emit_unary(graph, "tanh", emit_with_scalar(graph, "div", x, cap)), cap);
}

snug_value split_heads(module at, snug_value x, int64_t heads)
{
    return emit_reshape(inside(at), x,
                        AXES(length_of(at, x, 0), length_of(at, x, 1), heads, length_of(at, x, 2) / heads));
}

snug_value heads_first(module at, snug_value x)
{
    return emit_swap_axes(inside(at), x, 1, 2);
}

static snug_value repeat_heads(module at, snug_value x, int64_t heads)
{
    const snug_type own = *snug_type_of(at.graph, x);
    const int64_t samples = own.shape[0], groups = own.shape[1], length = own.shape[2], features = own.shape[3];
    if (at.graph->status || groups == heads)
        return x;
    x = emit_reshape(at.graph, x, AXES(samples, groups, 1, length, features));
    x = emit_expand(at.graph, x, AXES(samples, groups, heads / groups, length, features));
    return emit_reshape(at.graph, x, AXES(samples, heads, length, features));
}

static snug_value positions_as_column(module at, const attention *kind)
{
    return emit_reshape(at.graph, kind->positions,
                        AXES(length_of(at, kind->positions, 0), 1, length_of(at, kind->positions, 1), 1));
}

/* The windowed operator also takes heads that may be too wide for a device's kernel, as it decomposes in blocks. */
static snug_value add_attention(module at, const attention *kind, const snug_value qkv[3], snug_value mask)
{
    enum { USUAL_HEAD = 128 };
    snug_graph *graph = at.graph;
    const double rate = graph->mode & SNUG_MODE_TRAINING ? kind->dropout : 0;
    const snug_value inputs[] = {
        qkv[0],         qkv[1],      qkv[2], mask, rate > 0 ? graph->random_key(graph) : SNUG_NO_VALUE,
        kind->lookback, kind->prefix};
    const int64_t window = kind->window < length_of(at, qkv[1], 2) ? kind->window : 0;
    const int64_t stream = at.net->streams++;
    const snug_attr attrs[] = {SNUG_FLOAT("scale", kind->scale), SNUG_FLAG("causal", kind->causal),
                               SNUG_FLOAT("dropout", rate),      SNUG_INT("stream", stream),
                               SNUG_INT("window", window),       SNUG_FLOAT("soft_cap", kind->soft_cap)};
    if (window || kind->lookback || kind->soft_cap != 0 || length_of(at, qkv[0], 3) > USUAL_HEAD)
        return graph->add(graph, "windowed_attention", (snug_values){inputs, 7}, (snug_attrs){attrs, 6});
    return graph->add(graph, "attention", (snug_values){inputs, 5}, (snug_attrs){attrs, 4});
}

/* Writes new keys or values to their places, and gives the whole cache. */
static snug_value extend_cache(module at, const char *name, snug_value x, snug_value positions)
{
    snug_graph *graph = at.graph;
    const snug_type added = *snug_type_of(graph, x);
    const module own = child(at, "%s", name);
    const snug_state_spec spec = {sizeof spec, SNUG_STATE_CACHE, own.path,
                                  .type = FLOATS(1, added.shape[1], graph->cache_length, added.shape[3])};
    const snug_value cache = graph->state(graph, &spec);
    const snug_value places =
        emit_expand(graph, emit_reshape(graph, positions, AXES(1, 1, added.shape[2], 1)), added.shape, added.rank);
    const snug_value next =
        graph->add(graph, "scatter_elements", SNUG_VALUES(cache, places, x), SNUG_ATTRS(SNUG_INT("axis", 2)));
    graph->assign(graph, cache, next);
    return next;
}

/* For the queries of a group's heads, one head after another. */
static snug_value cache_mask(module at, attention *kind, int64_t group)
{
    snug_graph *graph = at.graph;
    const int64_t length = length_of(at, kind->positions, 1), places = graph->cache_length;
    if (kind->mask)
        return kind->mask;
    const snug_value queries = emit_cast(graph, positions_as_column(at, kind), SNUG_F32);
    const snug_value keys = emit_reshape(graph, position_column(at, places), AXES(1, 1, 1, places));
    snug_value hidden = emit_binary(graph, "less", queries, keys);
    if (kind->window > 0 && kind->window < places)
        hidden = emit_binary(
            graph, "or", hidden,
            emit_binary(graph, "less_equal", keys, emit_with_scalar(graph, "sub", queries, (double)kind->window)));
    kind->mask = hide_where(graph, hidden);
    if (length > 1)
        kind->mask = emit_reshape(graph, emit_expand(graph, kind->mask, AXES(1, group, length, places)),
                                  AXES(1, 1, group * length, places));
    return kind->mask;
}

/* The heads that share keys become more queries of one head, so that the cache is read once and never repeated. */
static snug_value attend_to_cache(module at, attention *kind, const snug_value qkv[3])
{
    snug_graph *graph = at.graph;
    const snug_type queries = *snug_type_of(graph, qkv[0]);
    if (graph->status)
        return SNUG_NO_VALUE;
    const int64_t kv_heads = length_of(at, qkv[1], 1), group = queries.shape[1] / kv_heads;
    snug_value all[3] = {emit_reshape(graph, qkv[0], AXES(1, kv_heads, group * queries.shape[2], queries.shape[3]))};
    for (int i = 1; i < 3; i++)
        all[i] = extend_cache(at, i == 1 ? "key_cache" : "value_cache", qkv[i], kind->positions);
    const snug_value mask = cache_mask(at, kind, group);
    const attention masked = {.scale = kind->scale, .soft_cap = kind->soft_cap};
    const snug_value y = add_attention(at, &masked, all, mask);
    return emit_reshape(graph, y, queries.shape, queries.rank);
}

/* A packed sample starts where the positions do not rise, and its position there is the length of the prefix. Past
 * that, a token sees as many before it as its position says. */
static void tell_samples_apart(module at, attention *kind)
{
    snug_graph *graph = at.graph;
    const snug_value positions = positions_as_column(at, kind);
    const int64_t length = length_of(at, positions, 2);
    kind->lookback = positions;
    if (length < 2)
        return;
    const snug_value places = emit_cast(graph, positions, SNUG_F32),
                     later = emit_narrow(graph, places, 2, 1, length - 1);
    const snug_value starts = emit_binary(graph, "less_equal", later, emit_narrow(graph, places, 2, 0, length - 1));
    const snug_value firsts = emit_where(graph, starts, later, emit_scalar(graph, SNUG_F32, 0));
    kind->prefix = emit_cast(graph, emit_reduce(graph, "max", firsts, 1U << 2, true), SNUG_I64);
    kind->lookback = emit_binary(graph, "sub", positions, kind->prefix);
}

static snug_value attend_within(module at, attention *kind, const snug_value qkv[3])
{
    snug_value repeated[3];
    for (int i = 0; i < 3; i++)
        repeated[i] = repeat_heads(at, qkv[i], length_of(at, qkv[0], 1));
    if (kind->positions && !kind->padding && !kind->lookback)
        tell_samples_apart(at, kind);
    return add_attention(at, kind, repeated, kind->padding);
}

snug_value attend_heads(module at, attention *kind, const snug_value qkv[3])
{
    snug_graph *graph = inside(at);
    const snug_value y = (is_decoding(graph) ? attend_to_cache : attend_within)(at, kind, qkv);
    return emit_reshape(graph, emit_swap_axes(graph, y, 1, 2),
                        AXES(length_of(at, y, 0), length_of(at, y, 2), length_of(at, y, 1) * length_of(at, y, 3)));
}

snug_value attend(module at, attention *kind, const snug_value qkv[3], int64_t heads)
{
    snug_value parted[3];
    for (int i = 0; i < 3; i++)
        parted[i] = heads_first(at, split_heads(at, qkv[i], heads));
    return attend_heads(at, kind, parted);
}
