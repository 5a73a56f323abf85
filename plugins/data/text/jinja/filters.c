#include "builtins.h"

#include "operators.h"
#include "print.h"
#include "sort.h"
#include "string_methods.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* The arguments from `first` on, for a filter or a test that the one before them names. */
static arguments pass_on(machine *vm, const arguments *given, int64_t first)
{
    return (arguments){expect_string(vm, given->ordered.items[first - 1]),
                       {given->ordered.items + first, given->ordered.count - first, false},
                       given->named};
}

/* `path` is none, an index, or names and indexes parted by dots. A `fallback` of none stands for no fallback. */
static value follow(machine *vm, value x, value path, value fallback)
{
    if (path.kind == VALUE_NONE)
        return x;
    const list *parts = &(list){&path, 1, false};
    if (path.kind == VALUE_STRING)
        parts = call_string_method(
                    vm, path.string,
                    &(arguments){span_of("split"), .ordered = {(value[]){string_value(span_of("."))}, 1, false}})
                    .list;
    for (int64_t i = 0; i < parts->count; i++) {
        value key = parts->items[i];
        if (key.kind == VALUE_STRING && key.string.length == 1 && *key.string.text >= '0' && *key.string.text <= '9')
            key = integer_value(*key.string.text - '0');
        x = get_item(vm, x, key);
        x = x.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE ? fallback : x;
    }
    return x;
}

/* What the items are compared by. */
static const list *keys_of(machine *vm, const list *items, value path, value is_case_sensitive)
{
    list *keys = new_list(vm, VALUE_LIST).list;
    if (path.kind == VALUE_STRING && span_find(path.string, span_of(","), 0) >= 0)
        lack(vm, "sorting by", path.string);
    for (int64_t i = 0; i < items->count; i++) {
        const value key = follow(vm, items->items[i], path, none_value());
        push(vm, keys,
             key.kind == VALUE_STRING && !is_true(is_case_sensitive) ? apply_string_method(vm, key.string, "lower")
                                                                     : key);
    }
    return keys;
}

/* ---- Of any value ---- */

static value or_default(machine *vm, value x, const arguments *given)
{
    value set[] = {string_value(span_of("")), bool_value(false)};
    bind_arguments(vm, given, "default_value boolean", 0, set);
    return x.kind == VALUE_UNDEFINED || (is_true(set[1]) && !is_true(x)) ? set[0] : x;
}

static value length(machine *vm, value x, const arguments *given)
{
    bind_arguments(vm, given, "", 0, NULL);
    return integer_value(length_of(vm, x));
}

static value to_string(machine *vm, value x, const arguments *given)
{
    bind_arguments(vm, given, "", 0, NULL);
    value text = string_value(text_of(vm, x));
    text.is_safe = x.is_safe;
    if (span_is_among(given->callee, "e|escape"))
        return calculate(vm, span_of("+"), (value){VALUE_STRING, true, .string = span_of("")}, text);
    text.is_safe |= span_is(given->callee, "safe");
    return text;
}

static value attribute(machine *vm, value x, const arguments *given)
{
    value name;
    bind_arguments(vm, given, "name", 1, &name);
    return get_own_attribute(vm, x, expect_string(vm, name));
}

/* ---- Of numbers ---- */

/* None if it is no number. Python also reads other scripts' digits, underscores, "inf" and "nan". */
static value parse_number(machine *vm, span text)
{
    const int64_t start = vm->text.bytes;
    write_span(vm, without_trailing(without_leading(text, is_python_space), is_python_space));
    text = take_written(vm, start);
    char *end;
    errno = 0;
    const long long whole = strtoll(text.text, &end, 10);
    if (text.length && end == text.text + text.length && !errno)
        return integer_value(whole);
    const double real = strtod(text.text, &end);
    const bool is_read = text.length && end == text.text + text.length;
    if (is_read ? strspn(text.text, "0123456789+-.eE") < (size_t)text.length
                : *end == '_' ||
                      (*end && utf8proc_category(next_character(span_of(end), &(int64_t){0})) == UTF8PROC_CATEGORY_ND))
        lack(vm, "reading the number", text);
    return is_read ? float_value(real) : none_value();
}

static value to_number(machine *vm, value x, const arguments *given)
{
    const bool is_int = span_is(given->callee, "int");
    value fallback = is_int ? integer_value(0) : float_value(0);
    bind_arguments(vm, given, "default", 0, &fallback);
    if (x.kind == VALUE_UNDEFINED)
        fail_on(vm, x, "");
    x = x.kind == VALUE_STRING ? parse_number(vm, x.string) : x;
    if (!is_number(x))
        return fallback;
    if (is_int && !is_whole(x) && !(fabs(x.real) < 0x1p63))
        lack(vm, "integers over 64 bits, from", given->callee);
    return !is_int ? float_value(real_of(x)) : integer_value(is_whole(x) ? x.integer : (int64_t)x.real);
}

static value absolute(machine *vm, value x, const arguments *given)
{
    bind_arguments(vm, given, "", 0, NULL);
    if (x.kind == VALUE_FLOAT)
        return float_value(fabs(x.real));
    return calculate(vm, span_of(expect_integer(vm, x) < 0 ? "-" : "+"), integer_value(0), x);
}

/* ---- Of strings ---- */

static value as_method(machine *vm, value x, const arguments *given)
{
    arguments renamed = *given;
    renamed.callee = span_is(given->callee, "trim") ? span_of("strip") : given->callee;
    value changed = call_string_method(vm, text_of(vm, x), &renamed);
    changed.is_safe = x.is_safe;
    return changed;
}

static value replace(machine *vm, value x, const arguments *given)
{
    value set[3] = {[2] = none_value()};
    bind_arguments(vm, given, "old new count", 2, set);
    set[0] = string_value(text_of(vm, set[0]));
    set[1] = string_value(text_of(vm, set[1]));
    return call_string_method(vm, text_of(vm, x),
                              &(arguments){given->callee, .ordered = {set, set[2].kind == VALUE_NONE ? 2 : 3, false}});
}

static bool parts_words(int32_t code)
{
    return is_python_space(code) || (code && code < 0x80 && strchr("-({[<", code));
}

static bool is_in_word(int32_t code)
{
    return !parts_words(code);
}

/* Unlike the method, this takes an apostrophe or a digit as part of a word. */
static value title(machine *vm, value x, const arguments *given)
{
    span text = text_of(vm, x);
    const int64_t start = vm->text.bytes;
    bind_arguments(vm, given, "", 0, NULL);
    while (text.length) {
        int64_t first = 0;
        const bool is_gap = parts_words(next_character(text, &first));
        const int64_t end = text.length - without_leading(text, is_gap ? parts_words : is_in_word).length;
        write_value(vm, apply_string_method(vm, span_part(text, 0, first), "upper"));
        write_value(vm, apply_string_method(vm, span_part(text, first, end), "lower"));
        text = span_part(text, end, text.length);
    }
    return string_value(take_written(vm, start));
}

static value indent(machine *vm, value x, const arguments *given)
{
    enum { WIDTH, FIRST, BLANK };
    value set[] = {integer_value(4), bool_value(false), bool_value(false)};
    bind_arguments(vm, given, "width first blank", 0, set);
    const value margin = set[WIDTH].kind == VALUE_STRING
                             ? set[WIDTH]
                             : calculate(vm, span_of("*"), string_value(span_of(" ")), set[WIDTH]);
    const list *lines = split_lines(vm, calculate(vm, span_of("+"), x, string_value(span_of("\n"))).string).list;
    const int64_t start = vm->text.bytes;
    for (int64_t i = 0; i < lines->count; i++) {
        write_text(vm, i ? "\n" : "");
        if (i ? is_true(set[BLANK]) || is_true(lines->items[i]) : is_true(set[FIRST]))
            write_value(vm, margin);
        write_value(vm, lines->items[i]);
    }
    return (value){VALUE_STRING, x.is_safe, .string = take_written(vm, start)};
}

static value format(machine *vm, value x, const arguments *given)
{
    if (given->named.keys.count || x.is_safe)
        lack(vm, "such arguments for", given->callee);
    return format_with_percent(vm, text_of(vm, x), &given->ordered);
}

/* ---- Of lists and dicts ---- */

static value copy_items(machine *vm, value x, const arguments *given)
{
    const bool reverses = span_is(given->callee, "reverse");
    bind_arguments(vm, given, "", 0, NULL);
    if (reverses && x.kind == VALUE_STRING)
        return get_slice(vm, x, (value[]){none_value(), none_value(), integer_value(-1)});
    const list *items = iterate(vm, x);
    const value copy = new_list(vm, reverses && x.kind != VALUE_GENERATOR ? VALUE_GENERATOR : VALUE_LIST);
    for (int64_t i = 0; i < items->count; i++)
        push(vm, copy.list, items->items[reverses ? items->count - 1 - i : i]);
    return copy;
}

static value first_or_last(machine *vm, value x, const arguments *given)
{
    const bool is_last = span_is(given->callee, "last");
    bind_arguments(vm, given, "", 0, NULL);
    if (is_last && x.kind == VALUE_GENERATOR)
        fail_on(vm, x, "read from its end");
    if (is_last && x.kind == VALUE_STRING) /* which stays safe */
        return get_item(vm, x, integer_value(-1));
    const list *items = iterate(vm, x);
    return items->count ? items->items[is_last ? items->count - 1 : 0] : undefined_value(given->callee);
}

static value items_of(machine *vm, value x, const arguments *given)
{
    bind_arguments(vm, given, "", 0, NULL);
    if (x.kind != VALUE_DICT && x.kind != VALUE_UNDEFINED)
        fail_on(vm, x, "read as a dict");
    return x.kind == VALUE_DICT ? dict_items(vm, x.dict, VALUE_GENERATOR) : new_list(vm, VALUE_GENERATOR);
}

static value join(machine *vm, value x, const arguments *given)
{
    value set[] = {string_value(span_of("")), none_value()};
    bind_arguments(vm, given, "d attribute", 0, set);
    const list *items = iterate(vm, x);
    const int64_t start = vm->text.bytes;
    for (int64_t i = 0; i < items->count; i++) {
        if (i)
            write_value(vm, set[0]);
        write_value(vm, follow(vm, items->items[i], set[1], none_value()));
    }
    return string_value(take_written(vm, start));
}

static value sum(machine *vm, value x, const arguments *given)
{
    value set[] = {none_value(), integer_value(0)};
    bind_arguments(vm, given, "attribute start", 0, set);
    const list *items = iterate(vm, x);
    for (int64_t i = 0; i < items->count; i++)
        set[1] = calculate(vm, span_of("+"), set[1], follow(vm, items->items[i], set[0], none_value()));
    if (set[1].kind == VALUE_FLOAT || set[1].kind == VALUE_STRING) /* Python's versions round differently */
        lack(vm, "such items for", given->callee);
    return set[1];
}

static value map(machine *vm, value x, const arguments *given)
{
    value set[] = {none_value(), none_value()};
    const value mapped = new_list(vm, VALUE_GENERATOR);
    const list *items = is_true(x) ? iterate(vm, x) : &(list){0};
    if (given->ordered.count == 0)
        bind_arguments(vm, given, "attribute default", 1, set);
    const arguments inner = given->ordered.count ? pass_on(vm, given, 1) : *given;
    descend(vm);
    for (int64_t i = 0; i < items->count; i++)
        push(vm, mapped.list,
             given->ordered.count ? apply_filter(vm, items->items[i], &inner)
                                  : follow(vm, items->items[i], set[0], set[1]));
    ascend(vm);
    return mapped;
}

static value select_items(machine *vm, value x, const arguments *given)
{
    const bool has_path = span_ends_with(given->callee, span_of("attr")), has_test = given->ordered.count > has_path;
    if (given->ordered.count < has_path)
        lack(vm, "such arguments for", given->callee);
    const arguments test = has_test ? pass_on(vm, given, has_path + 1) : *given;
    const value chosen = new_list(vm, VALUE_GENERATOR);
    const list *items = is_true(x) ? iterate(vm, x) : &(list){0};
    for (int64_t i = 0; i < items->count; i++) {
        const value key = follow(vm, items->items[i], has_path ? given->ordered.items[0] : none_value(), none_value());
        spend(vm, 1);
        if ((has_test ? apply_test(vm, key, &test) : is_true(key)) == (*given->callee.text == 's'))
            push(vm, chosen.list, items->items[i]);
    }
    return chosen;
}

static value in_order(machine *vm, const list *items, const list *keys, value reverses)
{
    const int64_t *order = sorted_order(vm, keys, expect_integer(vm, reverses) != 0);
    const value sorted = new_list(vm, VALUE_LIST);
    for (int64_t i = 0; i < items->count; i++)
        push(vm, sorted.list, items->items[order[i]]);
    return sorted;
}

static value sort(machine *vm, value x, const arguments *given)
{
    value set[] = {bool_value(false), bool_value(false), none_value()};
    bind_arguments(vm, given, "reverse case_sensitive attribute", 0, set);
    const list *items = iterate(vm, x);
    return in_order(vm, items, keys_of(vm, items, set[2], set[1]), set[0]);
}

static value sort_dict(machine *vm, value x, const arguments *given)
{
    value set[] = {bool_value(false), string_value(span_of("key")), bool_value(false)};
    bind_arguments(vm, given, "case_sensitive by reverse", 0, set);
    if (x.kind != VALUE_DICT || !span_is_among(expect_string(vm, set[1]), "key|value"))
        fail_on(vm, x, "sorted as a dict that way");
    const list *pairs = dict_items(vm, x.dict, VALUE_LIST).list;
    return in_order(vm, pairs, keys_of(vm, pairs, integer_value(span_is(set[1].string, "value")), set[0]), set[2]);
}

static value unique_or_extreme(machine *vm, value x, const arguments *given)
{
    value set[] = {bool_value(false), none_value()};
    bind_arguments(vm, given, "case_sensitive attribute", 0, set);
    const list *items = iterate(vm, x), *keys = keys_of(vm, items, set[1], set[0]);
    if (!span_is(given->callee, "unique"))
        return items->count ? items->items[*sorted_order(vm, keys, span_is(given->callee, "max"))]
                            : undefined_value(given->callee);
    dict *firsts = new_dict(vm, VALUE_DICT).dict;
    for (int64_t i = 0; i < items->count; i++)
        if (!dict_find(vm, firsts, keys->items[i]))
            dict_set(vm, firsts, keys->items[i], items->items[i]);
    return (value){VALUE_GENERATOR, .list = &firsts->values};
}

value apply_filter(machine *vm, value x, const arguments *given)
{
    static const struct {
        const char *names;
        value (*apply)(machine *vm, value x, const arguments *given);
    } filters[] = {
        {"trim|lower|upper|capitalize", as_method},
        {"length|count", length},
        {"tojson", to_json},
        {"default|d", or_default},
        {"string|safe|escape|e", to_string},
        {"list|reverse", copy_items},
        {"join", join},
        {"items", items_of},
        {"replace", replace},
        {"select|reject|selectattr|rejectattr", select_items},
        {"map", map},
        {"first|last", first_or_last},
        {"sort", sort},
        {"dictsort", sort_dict},
        {"unique|min|max", unique_or_extreme},
        {"int|float", to_number},
        {"abs", absolute},
        {"sum", sum},
        {"title", title},
        {"indent", indent},
        {"format", format},
        {"attr", attribute},
    };
    for (size_t i = 0; i < sizeof filters / sizeof *filters; i++)
        if (span_is_among(given->callee, filters[i].names))
            return filters[i].apply(vm, x, given);
    lack(vm, "the filter", given->callee);
}
