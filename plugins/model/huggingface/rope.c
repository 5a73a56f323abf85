#include "rope.h"

#include "common/text.h"

#include <inttypes.h>
#include <math.h>

#define KNOWN_KEYS                                                                                              \
    "rope_type|type|rope_theta|partial_rotary_factor|factor|original_max_position_embeddings|attention_factor|" \
    "low_freq_factor|high_freq_factor|beta_fast|beta_slow|mscale|mscale_all_dim|truncate|finetuned|"            \
    "short_factor|long_factor"

typedef struct scaling {
    json_file *config;
    const json_t *given; /* may be NULL */
    double theta;
    double trained_length; /* before it was stretched */
    double factor;
    rope *rope;
} scaling;

static double positive(const scaling *how, const char *key, double fallback)
{
    return json_read_real(how->config, how->given, key, fallback, 1e-9, 1e18);
}

static double plain_frequency(const scaling *how, int64_t pair)
{
    return pow(how->theta, -(double)pair / (double)how->rope->pairs);
}

/* `kept` runs from 0, for a frequency that is divided by the whole factor, to 1. */
static void stretch(const scaling *how, int64_t pair, double kept)
{
    kept = fmin(fmax(kept, 0), 1);
    how->rope->frequencies[pair] = (float)(plain_frequency(how, pair) * (kept + (1 - kept) / how->factor));
}

/* Pairs that turn often within the trained length keep their frequency. */
static void scale_as_llama3(const scaling *how)
{
    const double low = positive(how, "low_freq_factor", 0), high = positive(how, "high_freq_factor", 0);
    how->rope->kind = ROPE_LLAMA3;
    if (high < low)
        json_refuse(how->config, "high_freq_factor", "must not be below low_freq_factor");
    for (int64_t pair = 0; pair < how->rope->pairs; pair++)
        stretch(how, pair, (how->trained_length * plain_frequency(how, pair) / (2 * M_PI) - low) / (high - low));
}

static double pair_that_turns(const scaling *how, double turns)
{
    return (double)how->rope->pairs * log(how->trained_length / (2 * M_PI * turns)) / log(how->theta);
}

static double yarn_magnitude(const scaling *how, double weight)
{
    return 1 + 0.1 * weight * log(fmax(how->factor, 1));
}

/* Peng et al. 2024. */
static void scale_as_yarn(const scaling *how)
{
    const bool rounds = json_read_flag(how->config, how->given, "truncate", true);
    const double beta_fast = positive(how, "beta_fast", 32), beta_slow = positive(how, "beta_slow", 1);
    double fast = pair_that_turns(how, beta_fast), slow = pair_that_turns(how, beta_slow);
    how->rope->kind = rounds && beta_fast == 32 && beta_slow == 1 && how->factor > 1 ? ROPE_YARN : ROPE_TUNED_YARN;
    fast = fmax(rounds ? floor(fast) : fast, 0);
    slow = fmin(rounds ? ceil(slow) : slow, 2 * (double)how->rope->pairs - 1);
    for (int64_t pair = 0; pair < how->rope->pairs; pair++)
        stretch(how, pair, 1 - ((double)pair - fast) / (slow == fast ? 1e-3 : slow - fast));
    const double own = json_read_real(how->config, how->given, "mscale", 0, 0, 1e9);
    const double all = json_read_real(how->config, how->given, "mscale_all_dim", 0, 0, 1e9);
    const double usual =
        own > 0 && all > 0 ? yarn_magnitude(how, own) / yarn_magnitude(how, all) : yarn_magnitude(how, 1);
    how->rope->magnitude = positive(how, "attention_factor", usual);
}

static void divide_by_list(const scaling *how, const char *key, float *out_frequencies)
{
    const json_t *list = json_object_get(how->given, key);
    for (int64_t pair = 0; pair < how->rope->pairs; pair++) {
        const double divisor = json_number_value(json_array_get(list, (size_t)pair));
        if (!(divisor >= 1e-9) || (int64_t)json_array_size(list) != how->rope->pairs)
            json_refuse(how->config, key, "must list %" PRId64 " positive numbers", how->rope->pairs);
        else
            out_frequencies[pair] = (float)(plain_frequency(how, pair) / divisor);
    }
}

/* Ding et al. 2024. */
static void scale_as_longrope(const scaling *how)
{
    divide_by_list(how, "short_factor", how->rope->frequencies);
    divide_by_list(how, "long_factor", how->rope->long_frequencies);
    how->rope->kind = ROPE_LONG;
    how->rope->longest_short = (int64_t)how->trained_length;
    how->rope->magnitude =
        positive(how, "attention_factor", sqrt(1 + log(fmax(how->factor, 1)) / log(how->trained_length)));
}

/* The new form has one object, or in Gemma 3 one for each type of layer. The old has `rope_scaling` beside
 * `rope_theta`, and for Gemma 3's sliding layers only `rope_local_base_freq`. */
static scaling find_scaling(json_file *config, bool sliding)
{
    const bool by_type = json_object_get(config->root, "rope_local_base_freq"), local = by_type && sliding;
    const char *key =
        local || json_is_unset(json_object_get(config->root, "rope_scaling")) ? "rope_parameters" : "rope_scaling";
    const json_t *given = json_member(config->root, key);
    if (by_type && (json_object_get(given, "full_attention") || json_object_get(given, "sliding_attention")))
        given = json_member(given, sliding ? "sliding_attention" : "full_attention");
    if (given && !json_is_object(given))
        json_refuse(config, key, "must be an object");
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)given, name, value)
        if (!snug_is_one_of(name, KNOWN_KEYS) && !json_is_unset(value))
            json_refuse(config, name, "in %s is not supported; export the model as ONNX", key);

    const double theta =
        json_read_real(config, config->root, local ? "rope_local_base_freq" : "rope_theta", 1e4, 1.001, 1e18);
    const double longest = json_read_real(config, config->root, "max_position_embeddings", 0, 1, 1e12);
    const char *trained = "original_max_position_embeddings";
    scaling how = {config, given, .theta = json_read_real(config, given, "rope_theta", theta, 1.001, 1e18)};
    how.trained_length = json_read_real(config, !by_type && json_member(config->root, trained) ? config->root : given,
                                        trained, fmax(longest, 2), 2, 1e12);
    how.factor = positive(&how, "factor", fmax(longest / how.trained_length, 1e-9));
    return how;
}

void read_rope(json_file *config, uint32_t traits, int64_t head_width, bool sliding, rope *out)
{
    scaling how = find_scaling(config, sliding);
    const char *part = "partial_rotary_factor";
    const double share = json_read_real(config, json_member(how.given, part) ? how.given : config->root, part, 1, 0, 1);
    const int64_t rotated = (int64_t)((double)head_width * share);
    if (share != 1 && !(traits & FUSED_PROJECTIONS))
        json_refuse(config, part, "must be 1 in this family");
    if (rotated < 2 || rotated % 2)
        json_refuse(config, share != 1 ? part : "head_dim", "must leave an even number of features to rotate");

    const char *type =
        json_read_text(config, how.given, "rope_type", json_read_text(config, how.given, "type", "default"));
    if (snug_is_one_of(type, "linear|llama3"))
        how.factor = positive(&how, "factor", 0);
    *out = (rope){snug_is_one_of(type, "linear") ? ROPE_LINEAR : ROPE_PLAIN,
                  how.theta,
                  how.factor,
                  (int64_t)how.trained_length,
                  .pairs = rotated / 2,
                  .magnitude = 1};
    how.rope = out;
    /* Early Phi-3 folders have other names for LongRoPE. */
    if (snug_is_one_of(type, traits & FUSED_PROJECTIONS ? "longrope|su|yarn" : "longrope"))
        scale_as_longrope(&how);
    else if (snug_is_one_of(type, "yarn"))
        scale_as_yarn(&how);
    else if (snug_is_one_of(type, "llama3"))
        scale_as_llama3(&how);
    else if (snug_is_one_of(type, "default|linear"))
        for (int64_t pair = 0; pair < out->pairs; pair++)
            stretch(&how, pair, snug_is_one_of(type, "default"));
    else
        json_refuse(config, "rope_type", "is \"%s\", and Snug has default, linear, llama3, yarn and longrope", type);
}

bool ropes_equal(const rope *a, const rope *b)
{
    bool equal = a->pairs == b->pairs && a->magnitude == b->magnitude && a->longest_short == b->longest_short;
    for (int64_t pair = 0; equal && pair < a->pairs; pair++)
        equal = a->frequencies[pair] == b->frequencies[pair] && a->long_frequencies[pair] == b->long_frequencies[pair];
    return equal;
}

rotation rotation_for(module at, const rope *positions, int64_t length, snug_value given)
{
    snug_graph *graph = inside(at);
    const bool is_long =
        positions->longest_short && (is_decoding(graph) ? graph->cache_length : length) > positions->longest_short;
    const snug_value frequencies = graph->constant(graph, &FLOATS(positions->pairs),
                                                   is_long ? positions->long_frequencies : positions->frequencies);
    const int64_t samples = given ? length_of(at, given, 0) : 1;
    const snug_value places = given ? emit_reshape(graph, emit_cast(graph, given, SNUG_F32), AXES(samples, length, 1))
                                    : position_column(at, length);
    const snug_value angles = emit_binary(graph, "mul", places, frequencies);
    snug_value waves[2];
    for (int i = 0; i < 2; i++) {
        waves[i] = emit_unary(graph, i ? "sin" : "cos", angles);
        if (positions->magnitude != 1)
            waves[i] = emit_with_scalar(graph, "mul", waves[i], positions->magnitude);
        waves[i] = emit_reshape(graph, waves[i], AXES(samples, 1, length, positions->pairs));
    }
    return (rotation){waves[0], waves[1]};
}

snug_value rotate(module at, snug_value x, rotation by)
{
    snug_graph *graph = inside(at);
    const int64_t rotated = 2 * length_of(at, by.cos, 3), rest = length_of(at, x, 3) - rotated;
    const snug_value y =
        graph->add(graph, "rotary", SNUG_VALUES(emit_narrow(graph, x, 3, 0, rotated), by.cos, by.sin), SNUG_NO_ATTRS);
    if (rest == 0)
        return y;
    return graph->add(graph, "concat", SNUG_VALUES(y, emit_narrow(graph, x, 3, rotated, rest)),
                      SNUG_ATTRS(SNUG_INT("axis", 3)));
}
