/* Tests, global functions, and the methods of lists and dicts. */
#include "builtins.h"

#include "operators.h"
#include "print.h"
#include "string_methods.h"

/* ---- Tests ---- */

#define KIND(name) (1U << VALUE_##name)
/* Jinja's undefined has a length and items, as far as Python can tell. */
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

static bool test_alone(machine *vm, value x, span name)
{
    static const struct {
        const char *name;
        uint32_t kinds;
    } types[] = {
        {"defined", ~KIND(UNDEFINED)},
        {"undefined", KIND(UNDEFINED)},
        {"none", KIND(NONE)},
        {"string", KIND(STRING)},
        {"mapping", KIND(DICT)},
        {"boolean", KIND(BOOL)},
        {"integer", KIND(INTEGER)},
        {"float", KIND(FLOAT)},
        {"number", KIND(BOOL) | KIND(INTEGER) | KIND(FLOAT)},
        {"sequence", SEQUENCES},
        {"iterable", SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP)},
        {"callable", KIND(CALLABLE) | KIND(UNDEFINED) | KIND(LOOP)},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (span_is(name, types[i].name))
            return types[i].kinds >> x.kind & 1;
    if (span_is_among(name, "true|false"))
        return x.kind == VALUE_BOOL && x.integer == span_is(name, "true");
    if (!span_is_among(name, "odd|even"))
        lack(vm, "the test", name);
    return (expect_integer(vm, x) & 1) == span_is(name, "odd");
}

bool apply_test(machine *vm, value x, const arguments *given)
{
    static const char *const comparisons[][2] = {
        {"==", "equalto|eq|=="}, {"!=", "ne|!="}, {"<", "lt|lessthan|<"}, {"<=", "le|<="}, {">", "gt|greaterthan|>"},
        {">=", "ge|>="},         {"in", "in"}};
    value other;
    if (given->ordered.count + given->named.keys.count == 0)
        return test_alone(vm, x, given->callee);
    bind_arguments(vm, given, "other", 1, &other);
    for (size_t i = 0; i < sizeof comparisons / sizeof *comparisons; i++)
        if (span_is_among(given->callee, comparisons[i][1]))
            return holds(vm, span_of(comparisons[i][0]), x, other);
    if (span_is(given->callee, "divisibleby") && is_number(x))
        return !is_true(calculate(vm, span_of("%"), x, other));
    /* Whether equal strings or numbers are one object is up to Python's implementation. */
    if (!span_is(given->callee, "sameas") || (x.kind == other.kind && x.kind != VALUE_NONE && x.kind != VALUE_BOOL))
        lack(vm, "such a use of the test", given->callee);
    return x.kind == other.kind && are_equal(vm, x, other);
}

/* ---- Functions ---- */

bool is_global_function(span name)
{
    return span_is_among(name, "namespace|range|raise_exception|strftime_now|dict|lipsum|cycler|joiner");
}

static value make_dict(machine *vm, const arguments *given)
{
    const value made = new_dict(vm, span_is(given->callee, "dict") ? VALUE_DICT : VALUE_NAMESPACE);
    if (given->ordered.count > 1)
        lack(vm, "such arguments for", given->callee);
    const value first = given->ordered.count ? given->ordered.items[0] : new_list(vm, VALUE_LIST);
    const list *pairs = iterate(vm, first.kind == VALUE_DICT ? dict_items(vm, first.dict, VALUE_LIST) : first);
    for (int64_t i = 0; i < pairs->count; i++) {
        const list *pair = iterate(vm, pairs->items[i]);
        if (pair->count != 2)
            fail_on(vm, first, "made a dict unless it holds pairs");
        dict_set(vm, made.dict, pair->items[0], pair->items[1]);
    }
    for (int64_t i = 0; i < given->named.keys.count; i++)
        dict_set(vm, made.dict, given->named.keys.items[i], given->named.values.items[i]);
    return made;
}

static value make_range(machine *vm, const arguments *given)
{
    enum { SANDBOX_LIMIT = 100000 };
    value set[] = {none_value(), none_value(), integer_value(1)};
    bind_arguments(vm, given, "start stop step", 1, set);
    const bool has_start = given->ordered.count > 1;
    const int64_t stop = expect_integer(vm, set[has_start]), step = expect_integer(vm, set[2]);
    const value range = new_list(vm, VALUE_RANGE);
    for (int64_t i = has_start ? expect_integer(vm, set[0]) : 0; step == 0 || (step > 0 ? i < stop : i > stop);) {
        if (step == 0 || range.list->count == SANDBOX_LIMIT)
            fail(vm, "a range has no step, or more than the limit of %d numbers", SANDBOX_LIMIT);
        push(vm, range.list, integer_value(i));
        if (__builtin_add_overflow(i, step, &i))
            break;
    }
    return range;
}

static value format_now(machine *vm, span format)
{
    const int64_t start = vm->text.bytes;
    struct tm local;
    char text[256];
    write_span(vm, format);
    format = take_written(vm, start);
    for (const char *sign = format.text; (sign = strchr(sign, '%')); sign += 2)
        if (!sign[1] || strchr("fzZ:", sign[1])) /* Python has its own */
            lack(vm, "the format", format);
    const size_t length = localtime_r(&vm->now, &local) ? strftime(text, sizeof text, format.text, &local) : 0;
    if (length == 0 && format.length)
        lack(vm, "the format", format);
    vm->has_read_clock = true;
    write_span(vm, (span){text, (int64_t)length});
    return string_value(take_written(vm, start));
}

value call_function(machine *vm, const arguments *given)
{
    value argument;
    if (span_is_among(given->callee, "namespace|dict"))
        return make_dict(vm, given);
    if (span_is(given->callee, "range"))
        return make_range(vm, given);
    if (span_is(given->callee, "strftime_now")) {
        bind_arguments(vm, given, "format", 1, &argument);
        return format_now(vm, expect_string(vm, argument));
    }
    if (!span_is(given->callee, "raise_exception"))
        lack(vm, "the function", given->callee);
    bind_arguments(vm, given, "message", 1, &argument);
    const span message = text_of(vm, argument);
    fail(vm, "it raises \"%.*s\"", (int)snug_min(message.length, sizeof vm->error), message.text);
}

/* ---- Methods ---- */

static value call_dict_method(machine *vm, value owner, const arguments *given)
{
    value set[] = {none_value(), none_value()};
    if (span_is(given->callee, "get")) {
        bind_arguments(vm, given, "key default", 1, set);
        const value *found = contains(vm, owner, set[0]) ? dict_find(vm, owner.dict, set[0]) : NULL;
        return found ? *found : set[1];
    }
    bind_arguments(vm, given, "", 0, NULL);
    if (span_is(given->callee, "items"))
        return dict_items(vm, owner.dict, VALUE_VIEW);
    if (!span_is_among(given->callee, "keys|values"))
        lack(vm, "the method", given->callee);
    return (value){VALUE_VIEW, .list = span_is(given->callee, "keys") ? &owner.dict->keys : &owner.dict->values};
}

value call_method(machine *vm, value owner, const arguments *given)
{
    if (owner.is_safe)
        lack(vm, "the use of a string marked \"safe\" with the method", given->callee);
    if (owner.kind == VALUE_STRING)
        return call_string_method(vm, owner.string, given);
    if (span_is(given->callee, "copy")) {
        bind_arguments(vm, given, "", 0, NULL);
        return owner;
    }
    if (owner.kind == VALUE_DICT)
        return call_dict_method(vm, owner, given);
    value wanted;
    int64_t count = 0;
    bind_arguments(vm, given, "value", 1, &wanted);
    for (int64_t i = 0; i < owner.list->count; i++)
        if ((count += are_equal(vm, owner.list->items[i], wanted)) && span_is(given->callee, "index"))
            return integer_value(i);
    if (span_is(given->callee, "index"))
        fail(vm, "the value is not in the list");
    return integer_value(count);
}
