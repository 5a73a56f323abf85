#include "operators.h"

#include "print.h"
#include "string_methods.h"

#include <math.h>

/* ---- Arithmetic ---- */

/* Python's integers have no limit. */
static value calculate_whole(machine *vm, span sign, int64_t a, int64_t b)
{
    int64_t result = 1;
    bool overflows = false;
    if (span_is(sign, "+")) {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (span_is(sign, "-")) {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (span_is(sign, "*")) {
        overflows = __builtin_mul_overflow(a, b, &result);
    } else if (span_is(sign, "**")) {
        for (; b > 0 && !overflows; b--, spend(vm, 1))
            overflows = __builtin_mul_overflow(result, a, &result);
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = span_is(sign, "%") ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflows)
        lack(vm, "integers over 64 bits, from", sign);
    return integer_value(result);
}

static value calculate_numbers(machine *vm, span sign, value a, value b)
{
    const double x = real_of(a), y = real_of(b);
    if (y == 0 && span_is_among(sign, "/|//|%"))
        fail(vm, "it divides by zero");
    if (is_whole(a) && is_whole(b) && !span_is(sign, "/") && !(span_is(sign, "**") && y < 0))
        return calculate_whole(vm, sign, a.integer, b.integer);
    if (span_is_among(sign, "+|-|*|/"))
        return float_value(*sign.text == '+' ? x + y : *sign.text == '-' ? x - y : *sign.text == '*' ? x * y : x / y);
    if (!span_is(sign, "**") || !isfinite(pow(x, y)))
        lack(vm, "such floats with", sign);
    return float_value(pow(x, y));
}

static void write_added(machine *vm, value x, bool escapes)
{
    static const char special[] = "&<>'\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    if (!escapes || x.is_safe) {
        write_span(vm, x.string);
        return;
    }
    for (int64_t i = 0; i < x.string.length; i++) {
        const char *found = x.string.text[i] ? strchr(special, x.string.text[i]) : NULL;
        write_span(vm, found ? span_of(entities[found - special]) : span_part(x.string, i, i + 1));
    }
}

static bool is_sequence(value x)
{
    return x.kind == VALUE_STRING || x.kind == VALUE_LIST || x.kind == VALUE_TUPLE;
}

/* `count` times the first, and then the second if it is not NULL. They are of one kind. */
static value join_sequences(machine *vm, value first, int64_t count, const value *second)
{
    const int64_t start = vm->text.bytes;
    value joined = first.kind == VALUE_STRING ? first : new_list(vm, first.kind);
    joined.is_safe = first.is_safe || (second && second->is_safe);
    for (int64_t turn = 0; turn < count || (second && turn == count); turn++, spend(vm, 1)) {
        const value part = turn < count ? first : *second;
        if (part.kind == VALUE_STRING)
            write_added(vm, part, joined.is_safe);
        for (int64_t i = 0; part.kind != VALUE_STRING && i < part.list->count; i++)
            push(vm, joined.list, part.list->items[i]);
    }
    if (first.kind == VALUE_STRING)
        joined.string = take_written(vm, start);
    return joined;
}

value calculate(machine *vm, span sign, value a, value b)
{
    if (span_is(sign, "~")) {
        const int64_t start = vm->text.bytes;
        write_value(vm, a);
        write_value(vm, b);
        return string_value(take_written(vm, start));
    }
    if (span_is(sign, "+") && is_sequence(a) && a.kind == b.kind)
        return join_sequences(vm, a, 1, &b);
    if (is_number(a) && is_number(b))
        return calculate_numbers(vm, sign, a, b);
    if (span_is(sign, "*") && ((is_sequence(a) && is_whole(b)) || (is_whole(a) && is_sequence(b))))
        return is_whole(b) ? join_sequences(vm, a, b.integer, NULL) : join_sequences(vm, b, a.integer, NULL);
    if (span_is(sign, "%") && a.kind == VALUE_STRING && !a.is_safe)
        return format_with_percent(vm, a.string, b.kind == VALUE_TUPLE ? b.list : &(list){&b, 1, false});
    fail_on(vm, a.kind == VALUE_UNDEFINED || b.kind == VALUE_STRING ? a : b,
            span_is(sign, "+") ? "added to the other value" : "used in such arithmetic");
}

bool holds(machine *vm, span sign, value a, value b)
{
    if (span_is(sign, "in"))
        return contains(vm, b, a);
    if (*sign.text == '=' || *sign.text == '!')
        return are_equal(vm, a, b) == (*sign.text == '=');
    const int order = compare(vm, a, b);
    return order == 0 ? sign.length == 2 : (order < 0) == (*sign.text == '<');
}

/* ---- Attributes and items ---- */

static value loop_attribute(machine *vm, value x, span name)
{
    const int64_t index = x.loop->index, count = x.loop->items->count;
    if (span_is_among(name, "index|index0"))
        return integer_value(index + span_is(name, "index"));
    if (span_is_among(name, "revindex|revindex0"))
        return integer_value(count - index - span_is(name, "revindex0"));
    if (span_is_among(name, "first|last"))
        return bool_value(index == (span_is(name, "first") ? 0 : count - 1));
    if (span_is_among(name, "length|depth|depth0"))
        return integer_value(span_is(name, "length") ? count : span_is(name, "depth"));
    if (span_is_among(name, "cycle|changed"))
        lack(vm, "the loop's method", name);
    const int64_t other = span_is(name, "previtem") ? index - 1 : span_is(name, "nextitem") ? index + 1 : -1;
    return other >= 0 && other < count ? x.loop->items->items[other] : undefined_value(name);
}

/* All that Python's types have, also those that cannot be called here, as they hide a dict's keys and count as defined.
 */
static const char *methods_of(value_kind kind)
{
    switch (kind) {
    case VALUE_DICT: return "items|keys|values|get|copy|fromkeys";
    case VALUE_LIST: return "index|count|copy";
    case VALUE_TUPLE:
    case VALUE_RANGE: return "index|count";
    case VALUE_STRING:
        return "split|startswith|endswith|strip|lstrip|rstrip|replace|capitalize|casefold|center|count|encode|"
               "expandtabs|find|format|format_map|index|isalnum|isalpha|isascii|isdecimal|isdigit|isidentifier|islower|"
               "isnumeric|isprintable|isspace|istitle|isupper|join|ljust|lower|maketrans|partition|removeprefix|"
               "removesuffix|rfind|rindex|rjust|rpartition|rsplit|splitlines|swapcase|title|translate|upper|zfill";
    default: return "";
    }
}

value get_own_attribute(machine *vm, value x, span name)
{
    if (x.kind == VALUE_UNDEFINED)
        fail_on(vm, x, "");
    if (x.kind == VALUE_LOOP)
        return loop_attribute(vm, x, name);
    if (x.kind == VALUE_NAMESPACE && !span_starts_with(name, span_of("_"))) { /* the sandbox hides the others */
        const value *found = dict_find(vm, x.dict, string_value(name));
        return found ? *found : undefined_value(name);
    }
    if (!span_is_among(name, methods_of(x.kind)))
        return undefined_value(name);
    return new_callable(vm, (callable){name, .owner = memcpy(allocate(vm, sizeof x), &x, sizeof x)});
}

value get_attribute(machine *vm, value x, span name)
{
    const value own = get_own_attribute(vm, x, name);
    /* The sandbox hides the methods that would change a dict, and they in turn hide its keys. */
    if (own.kind != VALUE_UNDEFINED || x.kind != VALUE_DICT ||
        span_is_among(name, "clear|pop|popitem|setdefault|update"))
        return own;
    const value *found = dict_find(vm, x.dict, string_value(name));
    return found ? *found : own;
}

static bool has_indexes(value x)
{
    return is_sequence(x) || x.kind == VALUE_RANGE;
}

/* Of the characters from `first` to before `end`. */
static value substring(value x, int64_t first, int64_t end)
{
    int64_t start = 0, stop;
    for (int64_t i = 0; i < first; i++)
        next_character(x.string, &start);
    for (stop = start; first < end; first++)
        next_character(x.string, &stop);
    x.string = span_part(x.string, start, stop);
    return x;
}

value get_item(machine *vm, value x, value key)
{
    const value *found = x.kind == VALUE_DICT ? dict_find(vm, x.dict, key) : NULL;
    if (found)
        return *found;
    if (key.kind == VALUE_STRING || x.kind == VALUE_UNDEFINED)
        return get_own_attribute(vm, x, key.kind == VALUE_STRING ? key.string : span_of(""));
    const int64_t count = has_indexes(x) && is_whole(key) ? length_of(vm, x) : 0;
    if (count == 0 || key.integer < -count || key.integer >= count)
        return undefined_value(span_of("an item that is not there"));
    const int64_t index = key.integer + (key.integer < 0 ? count : 0);
    return x.kind == VALUE_STRING ? substring(x, index, index + 1) : x.list->items[index];
}

static int64_t slice_bound(machine *vm, value given, int64_t count, bool is_backward, bool is_start)
{
    const int64_t least = is_backward ? -1 : 0, most = count + least;
    if (given.kind == VALUE_NONE)
        return is_start == is_backward ? most : least;
    const int64_t index = expect_integer(vm, given);
    return snug_max(least, snug_min(most, index < 0 ? index + count : index));
}

value get_slice(machine *vm, value x, const value bounds[3])
{
    if (!has_indexes(x))
        fail_on(vm, x, "sliced");
    const int64_t count = length_of(vm, x), written = vm->text.bytes;
    const int64_t step =
        bounds[2].kind == VALUE_NONE ? 1 : snug_max(-count - 1, snug_min(expect_integer(vm, bounds[2]), count + 1));
    const int64_t start = slice_bound(vm, bounds[0], count, step < 0, true),
                  stop = slice_bound(vm, bounds[1], count, step < 0, false);
    if (step == 0)
        fail(vm, "a slice's step is zero");
    if (x.kind == VALUE_STRING && step == 1)
        return substring(x, start, stop);
    const list *items = iterate(vm, x);
    value slice = x.kind == VALUE_STRING ? x : new_list(vm, x.kind);
    for (int64_t i = start; step > 0 ? i < stop : i > stop; i += step) {
        if (x.kind == VALUE_STRING)
            write_span(vm, items->items[i].string);
        else
            push(vm, slice.list, items->items[i]);
    }
    if (x.kind == VALUE_STRING)
        slice.string = take_written(vm, written);
    return slice;
}
