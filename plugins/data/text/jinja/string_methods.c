#include "string_methods.h"

#include "print.h"

#include <stdlib.h>

/* ---- Case ---- */

static bool is_cased(int32_t code)
{
    return is_in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool is_case_ignorable(int32_t code)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return code == '\'' || code == '.' || code == ':' || code == 0xB7 || code == 0x2018 || code == 0x2019 ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_SK;
}

static bool ends_word(span text, int64_t start, int64_t end)
{
    span before = without_trailing(span_part(text, 0, start), is_case_ignorable);
    const span after = without_leading(span_part(text, end, text.length), is_case_ignorable);
    return before.length && is_cased(previous_character(before, &before.length)) &&
           !(after.length && is_cased(next_character(after, &(int64_t){0})));
}

static void write_lower(machine *vm, span text, int64_t start, int64_t end)
{
    enum { CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2, DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    const int32_t code = next_character(text, &(int64_t){start});
    write_character(vm, code == CAPITAL_SIGMA && ends_word(text, start, end) ? FINAL_SIGMA : utf8proc_tolower(code));
    if (code == DOTTED_I)
        write_character(vm, DOT_ABOVE);
}

/* Some letters, such as ß, have several capitals. They are those of its folded case. */
static void write_capital(machine *vm, int32_t code, bool is_title)
{
    int32_t folded[4];
    const int64_t count = utf8proc_category(code) == UTF8PROC_CATEGORY_LU
                              ? 1
                              : utf8proc_decompose_char(code, folded, 4, UTF8PROC_CASEFOLD, &(int){0});
    if (count <= 1)
        write_character(vm, is_title ? utf8proc_totitle(code) : utf8proc_toupper(code));
    for (int64_t i = 0; count > 1 && i < count; i++)
        write_character(vm, is_title && i ? folded[i] : utf8proc_toupper(folded[i]));
}

static value change_case(machine *vm, span text, const arguments *given)
{
    const int64_t written = vm->text.bytes;
    const bool is_upper = span_is(given->callee, "upper"), is_title = span_is(given->callee, "title");
    bool wants_capital = !span_is(given->callee, "lower");
    bind_arguments(vm, given, "", 0, NULL);
    for (int64_t start = 0, end = 0; start < text.length; start = end) {
        const int32_t code = next_character(text, &end);
        if (wants_capital)
            write_capital(vm, code, !is_upper);
        else
            write_lower(vm, text, start, end);
        wants_capital = is_upper || (is_title && !is_cased(code));
    }
    return string_value(take_written(vm, written));
}

/* ---- Searching ---- */

static value strip(machine *vm, span text, const arguments *given)
{
    value characters = none_value();
    bind_arguments(vm, given, "chars", 0, &characters);
    const bool strips_left = *given->callee.text != 'r', strips_right = *given->callee.text != 'l';
    if (characters.kind == VALUE_NONE) {
        text = strips_left ? without_leading(text, is_python_space) : text;
        return string_value(strips_right ? without_trailing(text, is_python_space) : text);
    }
    const value set = string_value(expect_string(vm, characters));
    int64_t start = 0, end = text.length;
    for (int64_t next = 0; strips_left && start < end; start = next) {
        next_character(text, &next);
        if (!contains(vm, set, string_value(span_part(text, start, next))))
            break;
    }
    for (int64_t last = end; strips_right && start < end; end = last) {
        previous_character(text, &last);
        if (!contains(vm, set, string_value(span_part(text, last, end))))
            break;
    }
    return string_value(span_part(text, start, end));
}

static value has_affix(machine *vm, span text, const arguments *given)
{
    value affix;
    bind_arguments(vm, given, "affix", 1, &affix);
    const list *choices = affix.kind == VALUE_TUPLE ? affix.list : &(list){&affix, 1, false};
    bool found = false;
    for (int64_t i = 0; i < choices->count && !found; i++)
        found = (span_is(given->callee, "startswith") ? span_starts_with
                                                      : span_ends_with)(text, expect_string(vm, choices->items[i]));
    return bool_value(found);
}

static value remove_affix(machine *vm, span text, const arguments *given)
{
    value argument;
    bind_arguments(vm, given, "affix", 1, &argument);
    const span affix = expect_string(vm, argument);
    if (span_is(given->callee, "removeprefix"))
        return string_value(span_part(text, span_starts_with(text, affix) ? affix.length : 0, text.length));
    return string_value(span_part(text, 0, text.length - (span_ends_with(text, affix) ? affix.length : 0)));
}

static int64_t find_last(machine *vm, span text, span wanted)
{
    for (; text.length >= wanted.length; text.length--) {
        spend(vm, 1 + wanted.length / BYTES_PER_STEP);
        if (span_ends_with(text, wanted))
            return text.length - wanted.length;
    }
    return -1;
}

static value find(machine *vm, span text, const arguments *given)
{
    value wanted;
    bind_arguments(vm, given, "sub", 1, &wanted);
    const int64_t place = *given->callee.text == 'r' ? find_last(vm, text, expect_string(vm, wanted))
                                                     : span_find(text, expect_string(vm, wanted), 0);
    if (place < 0 && span_ends_with(given->callee, span_of("index")))
        fail(vm, "the substring is not found");
    return integer_value(place < 0 ? -1 : count_characters(span_part(text, 0, place)));
}

/* At most `cuts` times, unless that is negative. */
static value split_at(machine *vm, span text, span separator, int64_t cuts, bool from_right)
{
    const value parts = new_list(vm, VALUE_LIST);
    if (separator.length == 0)
        lack(vm, "searching for", separator);
    for (int64_t place;
         cuts != 0 && (place = from_right ? find_last(vm, text, separator) : span_find(text, separator, 0)) >= 0;
         cuts -= cuts > 0) {
        const span before = span_part(text, 0, place), after = span_part(text, place + separator.length, text.length);
        push(vm, parts.list, string_value(from_right ? after : before));
        text = from_right ? before : after;
    }
    push(vm, parts.list, string_value(text));
    value *items = parts.list->items;
    for (int64_t i = 0, k = parts.list->count - 1; from_right && i < k; i++, k--) {
        const value first = items[i];
        items[i] = items[k];
        items[k] = first;
    }
    return parts;
}

static bool is_not_space(int32_t code)
{
    return !is_python_space(code);
}

static value split(machine *vm, span text, const arguments *given)
{
    value set[] = {none_value(), integer_value(-1)};
    bind_arguments(vm, given, "sep maxsplit", 0, set);
    const int64_t cuts = expect_integer(vm, set[1]);
    if (set[0].kind != VALUE_NONE)
        return split_at(vm, text, expect_string(vm, set[0]), cuts, span_is(given->callee, "rsplit"));
    if (span_is(given->callee, "rsplit") && cuts >= 0)
        lack(vm, "such arguments for", given->callee);
    const value words = new_list(vm, VALUE_LIST);
    while ((text = without_leading(text, is_python_space)).length) {
        const int64_t end = text.length - (words.list->count == cuts ? 0 : without_leading(text, is_not_space).length);
        push(vm, words.list, string_value(span_part(text, 0, end)));
        text = span_part(text, end, text.length);
    }
    return words;
}

static value partition(machine *vm, span text, const arguments *given)
{
    value separator;
    bind_arguments(vm, given, "sep", 1, &separator);
    const bool from_right = *given->callee.text == 'r';
    const list *parts = split_at(vm, text, expect_string(vm, separator), 1, from_right).list;
    const value three = new_list(vm, VALUE_TUPLE), empty = string_value(span_of(""));
    push(vm, three.list, parts->count == 1 && from_right ? empty : parts->items[0]);
    push(vm, three.list, parts->count == 1 ? empty : separator);
    push(vm, three.list, parts->count == 1 && !from_right ? empty : parts->items[parts->count - 1]);
    return three;
}

value split_lines(machine *vm, span text)
{
    const value lines = new_list(vm, VALUE_LIST);
    int64_t start = 0;
    for (int64_t place = 0, next = 0; place < text.length; place = next) {
        const int32_t code = next_character(text, &next);
        if ((code < '\n' || code > '\r') && (code < 0x1C || code > 0x1E) && code != 0x85 && code != 0x2028 &&
            code != 0x2029)
            continue;
        push(vm, lines.list, string_value(span_part(text, start, place)));
        start = next += code == '\r' && next < text.length && text.text[next] == '\n';
    }
    if (start < text.length)
        push(vm, lines.list, string_value(span_part(text, start, text.length)));
    return lines;
}

static value splitlines(machine *vm, span text, const arguments *given)
{
    bind_arguments(vm, given, "", 0, NULL);
    return split_lines(vm, text);
}

static value count(machine *vm, span text, const arguments *given)
{
    value wanted;
    bind_arguments(vm, given, "sub", 1, &wanted);
    return integer_value(split_at(vm, text, expect_string(vm, wanted), -1, false).list->count - 1);
}

/* ---- Building ---- */

static value join_strings(machine *vm, span separator, const list *parts)
{
    const int64_t start = vm->text.bytes;
    for (int64_t i = 0; i < parts->count; i++) {
        write_span(vm, i ? separator : span_of(""));
        write_span(vm, expect_string(vm, parts->items[i]));
    }
    return string_value(take_written(vm, start));
}

static value join(machine *vm, span text, const arguments *given)
{
    value parts;
    bind_arguments(vm, given, "iterable", 1, &parts);
    return join_strings(vm, text, iterate(vm, parts));
}

static value replace(machine *vm, span text, const arguments *given)
{
    value set[3] = {[2] = integer_value(-1)};
    bind_arguments(vm, given, "old new count", 2, set);
    return join_strings(vm, expect_string(vm, set[1]),
                        split_at(vm, text, expect_string(vm, set[0]), expect_integer(vm, set[2]), false).list);
}

static value format_field(machine *vm, span field, const arguments *given, int64_t *next)
{
    const bool is_numbered = field.length == 1 && *field.text >= '0' && *field.text <= '9';
    const int64_t index = is_numbered ? *field.text - '0' : field.length ? INT64_MAX : (*next)++;
    const value *found =
        index < given->ordered.count ? &given->ordered.items[index] : dict_find(vm, &given->named, string_value(field));
    if (!found)
        lack(vm, "the field of a format", field);
    return *found;
}

static value format(machine *vm, span text, const arguments *given)
{
    const int64_t start = vm->text.bytes;
    for (int64_t i = 0, next = 0; i < text.length; i++) {
        const bool is_brace = text.text[i] == '{' || text.text[i] == '}';
        if (!is_brace || (i + 1 < text.length && text.text[i + 1] == text.text[i])) {
            write_span(vm, span_part(text, i, i + 1));
            i += is_brace;
            continue;
        }
        const int64_t end = span_find(text, span_of("}"), i);
        if (end <= i)
            fail(vm, "a format has a single brace");
        write_value(vm, format_field(vm, span_part(text, i + 1, end), given, &next));
        i = end;
    }
    return string_value(take_written(vm, start));
}

value format_with_percent(machine *vm, span text, const list *items)
{
    const int64_t start = vm->text.bytes;
    int64_t used = 0;
    for (int64_t place; (place = span_find(text, span_of("%"), 0)) >= 0;) {
        const span field = span_part(text, place, place + 2 > text.length ? text.length : place + 2);
        write_span(vm, span_part(text, 0, place + span_is(field, "%%")));
        if (used < items->count &&
            (span_is(field, "%s") || (span_is(field, "%d") && items->items[used].kind == VALUE_INTEGER)))
            write_value(vm, items->items[used++]);
        else if (!span_is(field, "%%"))
            lack(vm, "the field of a format", field);
        text = span_part(text, place + 2, text.length);
    }
    if (used < items->count)
        fail(vm, "a format has too few fields");
    write_span(vm, text);
    return string_value(take_written(vm, start));
}

value call_string_method(machine *vm, span text, const arguments *given)
{
    static const struct {
        const char *names;
        value (*call)(machine *vm, span text, const arguments *given);
    } methods[] = {
        {"split|rsplit", split},
        {"strip|lstrip|rstrip", strip},
        {"startswith|endswith", has_affix},
        {"lower|upper|capitalize|title", change_case},
        {"replace", replace},
        {"find|rfind|index|rindex", find},
        {"removeprefix|removesuffix", remove_affix},
        {"partition|rpartition", partition},
        {"splitlines", splitlines},
        {"count", count},
        {"join", join},
        {"format", format},
    };
    spend(vm, text.length / BYTES_PER_STEP);
    for (size_t i = 0; i < sizeof methods / sizeof *methods; i++)
        if (span_is_among(given->callee, methods[i].names))
            return methods[i].call(vm, text, given);
    lack(vm, "the method", given->callee);
}

value apply_string_method(machine *vm, span text, const char *name)
{
    return call_string_method(vm, text, &(arguments){.callee = span_of(name)});
}
