#include "examples.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRAWS = 3000, MOST_DRAWS = 20000, CAPACITY = 8, MOST_ELEMENTS = 1 << 16 };

/* Lengths of 3 let most shapes meet as matrices, channels or windows; the others catch a mix-up of axes. */
static const snug_type shapes[] = {
    {SNUG_F32, 2, {3, 5}},       {SNUG_F32, 4, {2, 3, 5, 5}}, {SNUG_F32, 1, {3}},  {SNUG_F32, 0, {0}},
    {SNUG_F32, 4, {3, 3, 3, 3}}, {SNUG_F32, 2, {3, 3}},       {SNUG_F32, 1, {5}},  {SNUG_F32, 2, {5, 3}},
    {SNUG_F32, 3, {2, 3, 37}},   {SNUG_F32, 2, {4, 16}},      {SNUG_F32, 1, {16}}, {SNUG_F32, 1, {37}},
    {SNUG_F32, 3, {2, 5, 3}},
};
static const int64_t ones[] = {1, 1, 1, 1}, zeros[] = {0, 0, 0, 0}, twos[] = {2, 2}, swap[] = {1, 0}, parts[] = {1, 2};

#define PICK(random, items) ((items)[draw(random, sizeof(items) / sizeof *(items))])

/* ---- A graph that holds only the inputs of one node, so that a refusal costs nothing ---- */

static struct {
    snug_graph public;
    snug_value_info values[MOST_INPUTS + 1];
    _Alignas(64) char memory[1 << 16];
    int64_t used;
} bench;

static snug_status bench_fail(snug_graph *graph, snug_status status, const char *format, ...)
{
    (void)format;
    return graph->status = graph->status ? graph->status : status;
}

static void *bench_allocate(snug_graph *graph, int64_t bytes)
{
    if (bytes < 0 || bytes > (int64_t)sizeof bench.memory - bench.used) {
        graph->status = SNUG_OUT_OF_MEMORY;
        return NULL;
    }
    char *memory = memset(bench.memory + bench.used, 0, (size_t)bytes);
    bench.used += (bytes + 63) / 64 * 64;
    return memory;
}

static const snug_value_info *bench_value(snug_graph *graph, snug_value value)
{
    (void)graph;
    return &bench.values[value > 0 && value <= MOST_INPUTS ? value : 0];
}

static const void *bench_constant_data(snug_graph *graph, snug_value value)
{
    (void)graph, (void)value;
    return NULL;
}

static const snug_operator *find_in(const snug_entry *entry, const char *name)
{
    for (const snug_operator *const *table = ((const snug_operators *)entry->table)->tables; *table; table++)
        for (const snug_operator *op = *table; op->size; op = next_operator(op))
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

static const snug_operator *bench_find_operator(snug_graph *graph, const char *op)
{
    (void)graph;
    static const snug_entry *standard;
    const char *own = strstr(op, "::");
    for (const snug_entry *const *entry = tested.plugin->entries; own && *entry; entry++)
        if (is_kind(*entry, "operator") && find_in(*entry, own + 2))
            return find_in(*entry, own + 2);
    standard = standard ? standard : installed_entry("operator", "standard");
    return find_in(standard, op);
}

static void check_output(const snug_type *type, int32_t index)
{
    bool valid = type->dtype >= SNUG_F32 && type->dtype < SNUG_F64 && type->rank >= 0 && type->rank <= SNUG_MAX_RANK;
    for (int32_t axis = 0; valid && axis < type->rank; axis++)
        valid = type->shape[axis] >= 0;
    if (!valid)
        flunk("the shape rule gives output %d no valid dtype, rank and shape", index);
}

static void check_traits(const example *node, const snug_type *output)
{
    for (int32_t i = 0; node->op->traits & SNUG_OP_ELEMENTWISE && i < node->input_count; i++) {
        const snug_type *input = &node->inputs[i];
        bool fits = input->rank <= output->rank;
        for (int32_t axis = 1; fits && axis <= input->rank; axis++)
            fits = input->shape[input->rank - axis] == 1 ||
                   input->shape[input->rank - axis] == output->shape[output->rank - axis];
        if (!fits)
            flunk("it claims SNUG_OP_ELEMENTWISE, but input %d does not broadcast to the output's shape", i);
    }
}

/* Returns whether all indexes can differ. Where one repeats in a scatter, its gradient need not be its slope. */
static bool read_limits(example *node, const snug_node *offered)
{
    for (int32_t i = 0; node->op->index_range && i < node->input_count; i++) {
        snug_range range;
        if (node->op->index_range(&bench.public, offered, i, &range) &&
            (node->limits[i] = range.high) < snug_type_elements(&node->inputs[i]))
            return false;
    }
    return true;
}

/* Whether the shape rule takes the node, and gives something small that is not empty. */
static bool is_accepted(example *node)
{
    snug_value inputs[MOST_INPUTS] = {0};
    for (int32_t i = 0; i < node->input_count; i++) {
        bench.values[inputs[i] = i + 1] =
            (snug_value_info){.size = sizeof(snug_value_info), .kind = SNUG_VALUE_INPUT, .type = node->inputs[i]};
    }
    bench.used = 0;
    bench.public = (snug_graph){.size = sizeof bench.public,
                                .mode = SNUG_MODE_TRAINING,
                                .fail = bench_fail,
                                .allocate = bench_allocate,
                                .value = bench_value,
                                .constant_data = bench_constant_data,
                                .find_operator = bench_find_operator};
    const snug_operator *op = node->op;
    const snug_node offered = {
        .size = sizeof offered,
        .op = op,
        .domain = node->domain,
        .name = "example",
        .attrs = {node->attributes, node->attribute_count},
        .inputs = {inputs, op->max_inputs == SNUG_ANY_INPUTS ? node->input_count : op->max_inputs}};
    snug_type *outputs = memset(new_guarded(CAPACITY * sizeof *outputs), 0, CAPACITY * sizeof *outputs);
    const int32_t count = op->infer(&bench.public, &offered, outputs, CAPACITY);
    bool accepted = !bench.public.status && count <= CAPACITY;
    if (accepted && count < 1)
        flunk("the shape rule gives no output, and no error through graph->fail");
    for (int32_t i = 0; accepted && i < count; i++)
        check_output(&outputs[i], i);
    if (accepted)
        check_traits(node, outputs);
    accepted = accepted && snug_type_elements(outputs) > 0 && snug_type_elements(outputs) <= MOST_ELEMENTS;
    free_guarded(outputs, CAPACITY * sizeof *outputs, "the room for the outputs' types");
    return accepted && read_limits(node, &offered);
}

/* ---- Drawing ---- */

static bool is_in_range(const snug_option *option, double value)
{
    return !(option->min < option->max) || (value >= option->min && value <= option->max);
}

/* The texts of attributes must last, and there are only as many as the tables have. */
static const char *lasting_text(const char *text, size_t length)
{
    static struct remembered {
        struct remembered *next;
        char text[];
    } * first;
    struct remembered *known = first;
    while (known && !(strlen(known->text) == length && memcmp(known->text, text, length) == 0))
        known = known->next;
    if (!known) {
        known = new_bytes((int64_t)(sizeof *known + length));
        memcpy(known->text, text, length);
        known->next = first;
        first = known;
    }
    return known->text;
}

/* Defaults that are lists or maps are left to the runtime. */
static snug_attr default_attribute(const snug_option *option)
{
    const char *text = option->fallback;
    switch (text ? option->type : 0) {
    case SNUG_ATTR_BOOL: return SNUG_FLAG(option->name, text[0] == 't');
    case SNUG_ATTR_INT: return SNUG_INT(option->name, (int64_t)strtod(text, NULL));
    case SNUG_ATTR_FLOAT: return SNUG_FLOAT(option->name, strtod(text, NULL));
    case SNUG_ATTR_STRING: return SNUG_STRING(option->name, lasting_text(text + 1, strcspn(text + 1, "\"")));
    default: return (snug_attr){0};
    }
}

static snug_attr draw_list(uint64_t *random, const char *name, const snug_type *like)
{
    const snug_type *other = &PICK(random, shapes);
    const int32_t spatial = like->rank > 2 ? like->rank - 2 : like->rank;
    if (strstr(name, "shape"))
        return SNUG_INTS(name, other->shape, other->rank);
    if (strstr(name, "pad"))
        return SNUG_INTS(name, draw(random, 2) ? ones : zeros, 2 * spatial);
    const snug_attr lists[] = {SNUG_INTS(name, ones, spatial), SNUG_INTS(name, ones, spatial),
                               SNUG_INTS(name, twos, 2),       SNUG_INTS(name, zeros, like->rank),
                               SNUG_INTS(name, ones, 1),       SNUG_INTS(name, ones, like->rank),
                               SNUG_INTS(name, swap, 2),       SNUG_INTS(name, parts, 2)};
    return PICK(random, lists);
}

static snug_attr draw_attribute(uint64_t *random, const snug_option *option, const snug_type *like)
{
    static const int64_t integers[] = {1, 1, 0, 2, 3};
    static const double reals[] = {0.25, 0.5};
    const int64_t integer = PICK(random, integers);
    switch (option->type) {
    case SNUG_ATTR_BOOL: return SNUG_FLAG(option->name, draw(random, 2));
    case SNUG_ATTR_INT:
        return SNUG_INT(option->name, is_in_range(option, (double)integer) ? integer : (int64_t)option->min);
    case SNUG_ATTR_FLOAT:
        return SNUG_FLOAT(option->name, is_in_range(option, *reals) ? *reals
                                        : isfinite(option->min)     ? option->min
                                                                    : option->max);
    case SNUG_ATTR_INTS: return draw_list(random, option->name, like);
    case SNUG_ATTR_FLOATS: return SNUG_FLOATS(option->name, reals, 1 + (int32_t)draw(random, 2));
    case SNUG_ATTR_STRING:
        return SNUG_STRING(option->name,
                           option->choices ? lasting_text(option->choices, strcspn(option->choices, "|")) : "");
    default: return (snug_attr){0};
    }
}

/* Most inputs are like the first. `wide` allows integers and bools. */
static example draw_example(uint64_t *random, const char *domain, const snug_operator *op, bool wide)
{
    static const snug_dtype dtypes[] = {SNUG_F32, SNUG_F32, SNUG_F32, SNUG_F32, SNUG_I64, SNUG_BOOL};
    example node = {.domain = domain, .op = op};
    const int32_t most = op->max_inputs == SNUG_ANY_INPUTS ? op->min_inputs + 2 : op->max_inputs;
    node.input_count = draw(random, 2) && most <= MOST_INPUTS ? most : op->min_inputs;
    const snug_type first = PICK(random, shapes), second = PICK(random, shapes);
    for (int32_t i = 0; i < node.input_count; i++) {
        const int64_t which = i ? draw(random, 5) : 0;
        node.inputs[i] = which < 2 ? first : which < 4 ? second : PICK(random, shapes);
        node.inputs[i].dtype = wide ? PICK(random, dtypes) : SNUG_F32;
    }
    const snug_option *option;
    for (int index = 0; (option = option_at(op->attributes, index)) && index < MOST_ATTRIBUTES; index++) {
        const bool drawn = option->flags & SNUG_OPTION_REQUIRED || (option->type == SNUG_ATTR_BOOL && draw(random, 2));
        node.attributes[node.attribute_count] =
            drawn ? draw_attribute(random, option, &first) : default_attribute(option);
        node.attribute_count += node.attributes[node.attribute_count].type != 0;
    }
    return node;
}

const char *describe_example(const example *node)
{
    static char text[400];
    FILE *out = fmemopen(text, sizeof text, "w");
    if (!out)
        return node->op->name;
    fprintf(out, "%s(", node->op->name);
    for (int32_t i = 0; i < node->input_count; i++) {
        fprintf(out, "%s%s[", i ? ", " : "", snug_dtype_name(node->inputs[i].dtype));
        for (int32_t axis = 0; axis < node->inputs[i].rank; axis++)
            fprintf(out, "%s%lld", axis ? ", " : "", (long long)node->inputs[i].shape[axis]);
        fputc(']', out);
    }
    fputc(')', out);
    const snug_attr *value = node->varied.type ? &node->varied : NULL;
    if (value && value->type == SNUG_ATTR_STRING)
        fprintf(out, " with %s \"%s\"", value->name, (const char *)value->data);
    else if (value && value->type < SNUG_ATTR_STRING)
        fprintf(out, " with %s %g", value->name, value->type == SNUG_ATTR_FLOAT ? value->real : (double)value->integer);
    else if (value)
        fprintf(out, " with other %s", value->name);
    fclose(out);
    return text;
}

/* Some standard operators are no collectives themselves, but have one for a gradient. */
static bool needs_ranks(const char *domain, const snug_operator *op)
{
    const snug_option *first = option_at(op->attributes, 0);
    return op->traits & SNUG_OP_COLLECTIVE ||
           (strcmp(domain, "standard") == 0 && first && strcmp(first->name, "group") == 0);
}

/* Value number `turn` to try for an attribute. Of a list there is a new draw each turn. */
static snug_attr other_attribute(uint64_t *random, const snug_option *option, const snug_type *like, int turn)
{
    static const double integers[] = {2, 1, 0, 3, -1}, reals[] = {0.375, 1.5, -0.625};
    static const double lists[][2] = {{0.375, 0.625}, {1.5, 0.125}};
    const char *choice = option->choices;
    switch (option->type) {
    case SNUG_ATTR_BOOL: return SNUG_FLAG(option->name, turn % 2);
    case SNUG_ATTR_INT: return SNUG_INT(option->name, (int64_t)(turn < 5 ? integers[turn] : option->min + turn - 5));
    case SNUG_ATTR_FLOAT:
        return SNUG_FLOAT(option->name,
                          turn < 3 ? reals[turn] : option->min + (option->max - option->min) / (turn - 1));
    case SNUG_ATTR_INTS: return draw_list(random, option->name, like);
    case SNUG_ATTR_FLOATS: return SNUG_FLOATS(option->name, lists[turn % 2], 2 - turn / 2 % 2);
    case SNUG_ATTR_STRING:
        for (; choice && turn > 0; turn--)
            choice = strchr(choice, '|') ? strchr(choice, '|') + 1 : NULL;
        return choice ? SNUG_STRING(option->name, lasting_text(choice, strcspn(choice, "|"))) : (snug_attr){0};
    default: return (snug_attr){0};
    }
}

static bool is_allowed(const snug_option *option, const snug_attr *value)
{
    bool allowed = value->type != SNUG_ATTR_INT || is_in_range(option, (double)value->integer);
    allowed &= value->type != SNUG_ATTR_FLOAT || (isfinite(value->real) && is_in_range(option, value->real));
    for (int32_t i = 0; i < value->count; i++)
        allowed &= is_in_range(option, value->type == SNUG_ATTR_INTS ? (double)((const int64_t *)value->data)[i]
                                                                     : ((const double *)value->data)[i]);
    return value->type && allowed;
}

static bool has_attribute(const example *node, const snug_attr *value)
{
    const snug_attr *own = snug_attr_get((snug_attrs){node->attributes, node->attribute_count}, value->name);
    const bool same_data =
        value->count > 0 ? own->count == value->count && memcmp(own->data, value->data, (size_t)value->count * 8) == 0
                         : own->data == value->data;
    return own->type && own->integer == value->integer && own->real == value->real && same_data;
}

/* Adds examples like the first `shapes_found`, with other values of one attribute: every choice, or else two. */
static int vary_attribute(uint64_t *random, const snug_option *option, example *examples, int shapes_found, int count)
{
    enum { TURNS = 24, VALUES = 2 };
    const int first = count;
    for (int turn = 0; turn < TURNS && count < MOST_EXAMPLES && (option->choices || count < first + VALUES); turn++) {
        for (const example *base = examples; base < examples + shapes_found; base++) {
            const snug_attr value = other_attribute(random, option, base->inputs, turn);
            bool tried = !is_allowed(option, &value) || has_attribute(base, &value);
            for (int i = first; i < count && !tried; i++)
                tried = has_attribute(&examples[i], &value);
            example node = *base;
            int32_t place = 0;
            while (place < node.attribute_count && strcmp(node.attributes[place].name, option->name) != 0)
                place++;
            node.attribute_count += place == node.attribute_count;
            node.replaced = place < base->attribute_count ? node.attributes[place] : (snug_attr){0};
            node.varied = node.attributes[place] = value;
            if (!tried && is_accepted(&node)) {
                examples[count++] = node;
                break;
            }
        }
    }
    return count;
}

int find_examples(const char *domain, const snug_operator *op, example out_examples[MOST_EXAMPLES])
{
    uint64_t random = 0;
    int count = 0;
    if (op->min_inputs > MOST_INPUTS || op->max_inputs > MOST_INPUTS || needs_ranks(domain, op))
        return 0;
    doing("the shape rule of %s", op->name);
    for (int turn = 0; turn < (count ? DRAWS : MOST_DRAWS) && count < MOST_SHAPES; turn++) {
        example node = draw_example(&random, domain, op, turn > DRAWS / 2 && turn % 2);
        /* One example has more than a few elements, and the others differ in their first input. */
        bool repeated = count == 0 && node.input_count > 0 && node.inputs[0].rank < 2 && turn < DRAWS / 4;
        for (int i = 0; i < count; i++)
            repeated |= snug_type_same_shape(out_examples[i].inputs, node.inputs);
        if (!repeated && is_accepted(&node))
            out_examples[count++] = node;
    }
    const int shapes_found = count;
    const snug_option *option;
    for (int index = 0; index < MOST_ATTRIBUTES && (option = option_at(op->attributes, index)); index++)
        count = vary_attribute(&random, option, out_examples, shapes_found, count);
    return count;
}
