#include "print.h"

#include "sort.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* With the fewest digits that read back as the same number. */
static void write_float(machine *vm, double real)
{
    enum { MOST_DIGITS = 17, LEAST_PLAIN_EXPONENT = -4, MOST_PLAIN_EXPONENT = 15, STEPS_PER_TRY = 16 };
    if (!isfinite(real)) {
        write_text(vm, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char text[32];
    int decimals = -1;
    do
        snprintf(text, sizeof text, "%.*e", ++decimals, real);
    while (decimals + 1 < MOST_DIGITS && strtod(text, NULL) != real);
    spend(vm, STEPS_PER_TRY * (decimals + 1));
    const int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < LEAST_PLAIN_EXPONENT || exponent > MOST_PLAIN_EXPONENT)
        write_text(vm, text);
    else
        write_formatted(vm, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
}

static void write_quoted(machine *vm, span text)
{
    const bool has_single = memchr(text.text, '\'', (size_t)text.length) != NULL;
    const char quote = has_single && !memchr(text.text, '"', (size_t)text.length) ? '"' : '\'';
    write_character(vm, quote);
    for (int64_t place = 0; place < text.length;) {
        const int32_t code = next_character(text, &place);
        const bool is_hidden = code != ' ' && (is_in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_CO) ||
                                               utf8proc_category(code) == UTF8PROC_CATEGORY_CN);
        if (code == quote || code == '\\' || code == '\n' || code == '\r' || code == '\t')
            write_formatted(vm, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : code == '\t' ? 't' : code);
        else if (is_hidden)
            write_formatted(vm, code < 0x100 ? "\\x%02x" : code < 0x10000 ? "\\u%04x" : "\\U%08x", (unsigned)code);
        else
            write_character(vm, code);
    }
    write_character(vm, quote);
}

static void write_repr(machine *vm, value x)
{
    descend(vm);
    if (x.kind == VALUE_STRING) {
        write_text(vm, x.is_safe ? "Markup(" : "");
        write_quoted(vm, x.string);
        write_text(vm, x.is_safe ? ")" : "");
    } else if (x.kind == VALUE_UNDEFINED) {
        write_text(vm, "Undefined");
    } else {
        write_value(vm, x);
    }
    ascend(vm);
}

/* `keys` is NULL but for a dict. */
static void write_items(machine *vm, const char *opening, const list *keys, const list *items, const char *closing)
{
    write_text(vm, opening);
    for (int64_t i = 0; i < items->count; i++) {
        write_text(vm, i ? ", " : "");
        if (keys) {
            write_repr(vm, keys->items[i]);
            write_text(vm, ": ");
        }
        write_repr(vm, items->items[i]);
    }
    write_text(vm, closing);
}

void write_value(machine *vm, value x)
{
    switch (x.kind) {
    case VALUE_UNDEFINED: break;
    case VALUE_NONE: write_text(vm, "None"); break;
    case VALUE_BOOL: write_text(vm, x.integer ? "True" : "False"); break;
    case VALUE_INTEGER: write_formatted(vm, "%" PRId64, x.integer); break;
    case VALUE_FLOAT: write_float(vm, x.real); break;
    case VALUE_STRING: write_span(vm, x.string); break;
    case VALUE_LIST: write_items(vm, "[", NULL, x.list, "]"); break;
    case VALUE_TUPLE: write_items(vm, "(", NULL, x.list, x.list->count == 1 ? ",)" : ")"); break;
    case VALUE_DICT: write_items(vm, "{", &x.dict->keys, &x.dict->values, "}"); break;
    default: fail_on(vm, x, "printed");
    }
}

span text_of(machine *vm, value x)
{
    const int64_t start = vm->text.bytes;
    if (x.kind == VALUE_STRING)
        return expect_string(vm, x);
    write_value(vm, x);
    return take_written(vm, start);
}

/* ---- JSON ---- */

typedef struct json_style {
    bool is_ascii, sorts_keys, is_indented;
    span indent, after_item, after_key;
} json_style;

static void write_json_string(machine *vm, const json_style *style, span text)
{
    static const char escaped[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";
    int64_t written = 0;
    write_text(vm, "\"");
    for (int64_t start = 0, end = 0; start < text.length; start = end) {
        const unsigned code = (unsigned)next_character(text, &end);
        if (code >= ' ' && code != '"' && code != '\\' && (code < 0x7F || !style->is_ascii))
            continue;
        const char *known = code && code < 0x7F ? strchr(escaped, (int)code) : NULL;
        write_span(vm, span_part(text, written, start));
        written = end;
        if (known)
            write_formatted(vm, "\\%c", letters[known - escaped]);
        else if (code < 0x10000)
            write_formatted(vm, "\\u%04x", code);
        else
            write_formatted(vm, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
    }
    write_span(vm, span_part(text, written, text.length));
    write_text(vm, "\"");
}

static void break_line(machine *vm, const json_style *style, int32_t level)
{
    write_text(vm, style->is_indented ? "\n" : "");
    for (int32_t i = 0; style->is_indented && i < level; i++)
        write_span(vm, style->indent);
}

static void write_json(machine *vm, const json_style *style, value x, int32_t level);

static void write_json_key(machine *vm, const json_style *style, value key)
{
    if (key.kind != VALUE_STRING && key.kind != VALUE_NONE && !is_number(key))
        fail_on(vm, key, "a key in JSON");
    write_text(vm, key.kind == VALUE_STRING ? "" : "\"");
    write_json(vm, style, key, 0);
    write_text(vm, key.kind == VALUE_STRING ? "" : "\"");
    write_span(vm, style->after_key);
}

static void write_json_items(machine *vm, const json_style *style, value x, int32_t level)
{
    const bool is_dict = x.kind == VALUE_DICT;
    const list *items = is_dict ? &x.dict->values : x.list;
    const int64_t *order = is_dict && style->sorts_keys ? sorted_order(vm, &x.dict->keys, false) : NULL;
    descend(vm);
    write_text(vm, is_dict ? "{" : "[");
    for (int64_t i = 0; i < items->count; i++) {
        write_span(vm, i ? style->after_item : span_of(""));
        break_line(vm, style, level + 1);
        if (is_dict)
            write_json_key(vm, style, x.dict->keys.items[order ? order[i] : i]);
        write_json(vm, style, items->items[order ? order[i] : i], level + 1);
    }
    if (items->count)
        break_line(vm, style, level);
    write_text(vm, is_dict ? "}" : "]");
    ascend(vm);
}

static void write_json(machine *vm, const json_style *style, value x, int32_t level)
{
    if (x.kind == VALUE_STRING)
        write_json_string(vm, style, x.string);
    else if (x.kind == VALUE_NONE || x.kind == VALUE_BOOL)
        write_text(vm, x.kind == VALUE_NONE ? "null" : x.integer ? "true" : "false");
    else if (is_number(x) && isfinite(real_of(x)))
        write_value(vm, x);
    else if (x.kind == VALUE_LIST || x.kind == VALUE_TUPLE || x.kind == VALUE_DICT)
        write_json_items(vm, style, x, level);
    else
        fail_on(vm, x, "written as JSON");
}

value to_json(machine *vm, value x, const arguments *given)
{
    enum { ENSURE_ASCII, INDENT, SEPARATORS, SORT_KEYS };
    value set[] = {bool_value(false), none_value(), none_value(), bool_value(false)};
    bind_arguments(vm, given, "ensure_ascii indent separators sort_keys", 0, set);
    const int64_t start = vm->text.bytes;
    for (int64_t i = 0; is_whole(set[INDENT]) && i < set[INDENT].integer; i++)
        write_text(vm, " ");
    json_style style = {is_true(set[ENSURE_ASCII]),
                        is_true(set[SORT_KEYS]),
                        set[INDENT].kind != VALUE_NONE,
                        take_written(vm, start),
                        span_of(set[INDENT].kind == VALUE_NONE ? ", " : ","),
                        span_of(": ")};
    if (style.is_indented && !is_whole(set[INDENT]))
        style.indent = expect_string(vm, set[INDENT]);
    if (set[SEPARATORS].kind != VALUE_NONE) {
        const list *pair = iterate(vm, set[SEPARATORS]);
        if (pair->count != 2)
            fail(vm, "tojson takes two separators");
        style.after_item = expect_string(vm, pair->items[0]);
        style.after_key = expect_string(vm, pair->items[1]);
    }
    write_json(vm, &style, x, 0);
    return string_value(take_written(vm, start));
}
