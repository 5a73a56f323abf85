#include "trial.h"

#include <math.h>
#include <snug/model.h>
#include <snug/rewrite.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_WEIGHTS 64

snug_graph *graph;

static struct {
    formula_fn *formula;
    uint64_t seed, random;
    int states;
    const char *census;
    char mismatch[200];
} trial;

int64_t pick(int64_t limit)
{
    return test_random_below(&trial.random, limit);
}

static snug_value new_state(int32_t role, const int64_t *shape, int32_t rank)
{
    char name[20];
    snprintf(name, sizeof name, "%s%d", role == SNUG_STATE_WEIGHT ? "w" : "buffer", trial.states++);
    snug_state_spec spec = {.size = sizeof spec, .role = role, .name = name, .type = {SNUG_F32, rank, {0}}};
    memcpy(spec.type.shape, shape, (size_t)rank * sizeof *shape);
    return graph->state(graph, &spec);
}

snug_value weight(const int64_t *shape, int32_t rank)
{
    return new_state(SNUG_STATE_WEIGHT, shape, rank);
}

snug_value flags(const int64_t *shape, int32_t rank)
{
    return emit_with_scalar(graph, "less", new_state(SNUG_STATE_BUFFER, shape, rank), 0);
}

snug_value number(double value)
{
    return emit_scalar(graph, SNUG_F32, value);
}

snug_value indexes(const int64_t *items, int32_t count)
{
    return graph->constant(graph, &(snug_type){SNUG_I64, 1, {count}}, items);
}

snug_value triangle(int64_t length, int64_t offset)
{
    int64_t *places = graph->allocate(graph, length * (int64_t)sizeof *places);
    for (int64_t i = 0; places && i < length; i++)
        places[i] = i;
    const snug_value keys = places ? indexes(places, (int32_t)length) : SNUG_NO_VALUE;
    const snug_value queries = emit_with_scalar(graph, "add", reshape(keys, DIMS(length, 1)), (double)offset);
    return emit_binary(graph, "less_equal", keys, queries);
}

snug_value plus(snug_value a, snug_value b)
{
    return pick(2) ? emit_binary(graph, "add", a, b) : emit_binary(graph, "add", b, a);
}

snug_value times(snug_value a, snug_value b)
{
    return pick(2) ? emit_binary(graph, "mul", a, b) : emit_binary(graph, "mul", b, a);
}

snug_value minus(snug_value a, snug_value b)
{
    return emit_binary(graph, "sub", a, b);
}

snug_value over(snug_value a, snug_value b)
{
    return emit_binary(graph, "div", a, b);
}

snug_value scale(snug_value x, double factor)
{
    return pick(2) ? times(x, number(factor)) : over(x, number(1 / factor));
}

snug_value apply(const char *op, snug_value x)
{
    return emit_unary(graph, op, x);
}

snug_value along(const char *op, snug_value x, int64_t axis)
{
    return graph->add(graph, op, SNUG_VALUES(x), SNUG_ATTRS(SNUG_INT("axis", axis)));
}

snug_value matmul(snug_value a, snug_value b)
{
    return emit_binary(graph, "matmul", a, b);
}

snug_value reshape(snug_value x, const int64_t *shape, int32_t rank)
{
    return graph->add(graph, "reshape", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("shape", shape, rank)));
}

snug_value transpose(snug_value x, const int64_t *axes, int32_t rank)
{
    return graph->add(graph, "transpose", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("axes", axes, rank)));
}

snug_value reduce(const char *op, snug_value x, uint32_t axes)
{
    const snug_value kept = emit_reduce(graph, op, x, axes, true);
    const snug_type *type = snug_type_of(graph, kept);
    return pick(2) ? kept : reshape(emit_reduce(graph, op, x, axes, false), type->shape, type->rank);
}

snug_value mean(snug_value x, uint32_t axes)
{
    const snug_value sum = reduce("sum", x, axes);
    return scale(sum, (double)snug_type_elements(snug_type_of(graph, sum)) /
                          (double)snug_type_elements(snug_type_of(graph, x)));
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input input = {"x", {SNUG_F32, 1, {SNUG_FREE_AXIS}}, {0}, 0};
    out_info->input_count = 1;
    out_info->inputs = &input;
}

/* The loss is a dot product with one more weight, whose gradient therefore shows every element of the result. The
 * sine keeps the rewrites from reaching into the loss. */
static void build(snug_host *host, snug_graph *built, const snug_value *inputs)
{
    (void)host, (void)inputs;
    graph = built;
    trial.random = trial.seed;
    trial.states = 0;
    graph->set_name(graph, "formula");
    const snug_value result = trial.formula();
    const snug_type *type = snug_type_of(graph, result);
    graph->set_name(graph, "loss");
    const snug_value weighed =
        emit_binary(graph, "mul", emit_unary(graph, "sin", result), weight(type->shape, type->rank));
    graph->output(graph, "loss", emit_reduce(graph, "sum", weighed, UINT32_MAX, false));
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    uint64_t name = trial.seed;
    for (const char *letter = chunk->name; *letter; letter++)
        name = name * 131 + (uint8_t)*letter;
    name = test_random(&name);
    for (int64_t i = 0; i < chunk->count; i++) {
        uint64_t state = name + (uint64_t)(chunk->first + i);
        ((float *)chunk->data)[i] = test_random_float(&state);
    }
    return SNUG_OK;
}

/* `kind` is such as "attention+causal+input3". */
static bool is_of_kind(const snug_node *node, const char *kind)
{
    char words[100], *rest = NULL;
    snprintf(words, sizeof words, "%s", kind);
    const char *op = strtok_r(words, "+", &rest);
    bool matches = strcmp(op, "all") == 0 || snug_node_is(node, op);
    for (const char *word; matches && (word = strtok_r(NULL, "+", &rest));)
        matches = strncmp(word, "input", 5) == 0
                      ? node->inputs.items[word[5] - '0'] != SNUG_NO_VALUE
                      : snug_attr_int(node->attrs, word) != 0 || snug_attr_float(node->attrs, word) != 0;
    return matches && strcmp(node->name, "formula") == 0;
}

/* The rounds end when all rewrites have run with no change, so the last verdict is on the final graph. */
static void take_census(snug_host *host, snug_graph *counted)
{
    (void)host;
    trial.mismatch[0] = 0;
    for (const char *item = trial.census; *item; item += strspn(item, " ")) {
        char kind[100], *end;
        snprintf(kind, sizeof kind, "%.*s", (int)strcspn(item, "="), item);
        const long wanted = strtol(item + strlen(kind) + 1, &end, 10);
        long found = 0;
        for (int32_t i = 0; i < counted->node_count(counted); i++)
            found += is_of_kind(counted->node(counted, i), kind);
        if (found != wanted)
            snprintf(trial.mismatch, sizeof trial.mismatch, "%ld of %s, not %ld", found, kind, wanted);
        item = end;
    }
}

static const snug_model model = {sizeof model, describe, build, .initialize = initialize};
static const snug_rewrite census_rewrite = {sizeof census_rewrite, take_census};
static const snug_entry model_entry = {.size = sizeof(snug_entry), .kind = "model", .name = "formula", .table = &model};
static const snug_entry census_entry = {
    .size = sizeof(snug_entry), .kind = "rewrite", .name = "census", .table = &census_rewrite};
static const snug_entry *const entries[] = {&census_entry, &model_entry, NULL};
static const snug_plugin model_and_census = {sizeof(snug_plugin), SNUG_ABI_VERSION, entries};
static const snug_plugin model_alone = {sizeof(snug_plugin), SNUG_ABI_VERSION, entries + 1};

static void open_trial(harness *test, bool rewritten)
{
    harness_open(test,
                 "{'model': 'formula', 'kernels': ['reference'], 'rewrites': [%s], 'train': {'batch': 1},"
                 " 'optimizer': 'sgd', 'device': {'use': 'cpu', 'threads': 1}}",
                 rewritten ? "'simplify', 'composites'" : "");
    assert_ok(test, snug_add_plugin(test->runtime, rewritten ? &model_and_census : &model_alone));
    snprintf(trial.mismatch, sizeof trial.mismatch, "%s", rewritten ? "no census" : "");
}

static void close_trial(harness *test)
{
    harness_close(test);
    if (trial.mismatch[0])
        fail_msg("seed %d: %s", (int)trial.seed, trial.mismatch);
}

typedef struct gradients {
    int32_t count;
    snug_array arrays[MOST_WEIGHTS];
} gradients;

static gradients differentiate(bool rewritten)
{
    harness test;
    open_trial(&test, rewritten);
    gradients found = {0};
    for (int32_t index = 0; found.count < MOST_WEIGHTS; index++) {
        snug_array *array = &found.arrays[found.count];
        assert_ok(&test, snug_list_weight(test.runtime, index, array));
        if (!array->name)
            break;
        if (array->name[0] == 'w')
            found.arrays[found.count++].data = malloc((size_t)snug_type_bytes(&array->type) + 1);
    }
    const snug_array x = {"x", {SNUG_F32, 1, {1}}, (float[]){0}};
    assert_ok(&test, snug_gradients(test.runtime, &(snug_batch){&x, 1}, found.arrays, found.count, NULL));
    close_trial(&test);
    return found;
}

static void compare(const snug_array *got, const snug_array *wanted, int32_t index)
{
    const float *a = got->data, *b = wanted->data;
    const int64_t count = snug_type_elements(&wanted->type);
    double largest = 1;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabs(b[i]));
    for (int64_t i = 0; i < count; i++)
        if (!(fabs(a[i] - b[i]) <= 1e-4 * largest))
            fail_msg("seed %d: weight %d has gradient %g at %d, not %g", (int)trial.seed, index, a[i], (int)i, b[i]);
}

void check_rewrite(formula_fn *formula, const char *census, int seeds)
{
    trial.formula = formula;
    trial.census = census;
    for (trial.seed = 1; trial.seed <= (uint64_t)seeds; trial.seed++) {
        const gradients plain = differentiate(false), rewritten = differentiate(true);
        assert_int_equal(rewritten.count, plain.count);
        for (int32_t i = 0; i < plain.count; i++) {
            compare(&rewritten.arrays[i], &plain.arrays[i], i);
            free(plain.arrays[i].data);
            free(rewritten.arrays[i].data);
        }
    }
}
