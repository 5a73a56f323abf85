#include "value.h"

#include <math.h>

value new_list(machine *vm, value_kind kind)
{
    return (value){kind, .list = allocate(vm, sizeof(list))};
}

value new_dict(machine *vm, value_kind kind)
{
    return (value){kind, .dict = allocate(vm, sizeof(dict))};
}

value new_callable(machine *vm, callable described)
{
    return (value){VALUE_CALLABLE, .callable = memcpy(allocate(vm, sizeof described), &described, sizeof described)};
}

void push(machine *vm, list *items, value item)
{
    spend(vm, 1);
    items->items = with_room(vm, items->items, items->count, sizeof item);
    items->items[items->count++] = item;
}

value *dict_find(machine *vm, const dict *entries, value key)
{
    for (int64_t i = 0; i < entries->keys.count; i++)
        if (are_equal(vm, entries->keys.items[i], key))
            return &entries->values.items[i];
    return NULL;
}

static void require_key(machine *vm, value key)
{
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        fail_on(vm, key, "a key");
}

void dict_set(machine *vm, dict *entries, value key, value item)
{
    require_key(vm, key);
    value *known = dict_find(vm, entries, key);
    if (known) {
        *known = item;
        return;
    }
    push(vm, &entries->keys, key);
    push(vm, &entries->values, item);
}

value dict_items(machine *vm, const dict *entries, value_kind kind)
{
    const value pairs = new_list(vm, kind);
    for (int64_t i = 0; i < entries->keys.count; i++) {
        const value pair = new_list(vm, VALUE_TUPLE);
        push(vm, pair.list, entries->keys.items[i]);
        push(vm, pair.list, entries->values.items[i]);
        push(vm, pairs.list, pair);
    }
    return pairs;
}

void fail_on(machine *vm, value x, const char *use)
{
    static const char *const names[] = {
        "",          "none",    "a boolean",        "an integer",  "a float", "a string",    "a list",
        "a tuple",   "a range", "a view of a dict", "a generator", "a dict",  "a namespace", "a loop",
        "a function"};
    if (x.kind == VALUE_UNDEFINED)
        fail(vm, "\"%.*s\" is undefined", (int)snug_min(x.string.length, 80), x.string.text);
    fail(vm, "%s cannot be %s", names[x.kind], use);
}

span expect_string(machine *vm, value x)
{
    if (x.kind != VALUE_STRING)
        fail_on(vm, x, "used as a string");
    spend(vm, x.string.length / BYTES_PER_STEP);
    return x.string;
}

int64_t expect_integer(machine *vm, value x)
{
    if (!is_whole(x))
        fail_on(vm, x, "used as an integer");
    return x.integer;
}

bool is_true(value x)
{
    switch (x.kind) {
    case VALUE_UNDEFINED:
    case VALUE_NONE: return false;
    case VALUE_STRING: return x.string.length > 0;
    case VALUE_DICT: return x.dict->keys.count > 0;
    case VALUE_GENERATOR: return true;
    default: return is_number(x) ? real_of(x) != 0 : !has_list(x) || x.list->count > 0;
    }
}

static int64_t count_equal_items(machine *vm, const list *a, const list *b)
{
    int64_t count = 0;
    descend(vm);
    while (count < a->count && count < b->count && are_equal(vm, a->items[count], b->items[count]))
        count++;
    ascend(vm);
    return count;
}

static bool dicts_are_equal(machine *vm, const dict *a, const dict *b)
{
    bool equal = a->keys.count == b->keys.count;
    descend(vm);
    for (int64_t i = 0; equal && i < a->keys.count; i++) {
        const value *other = dict_find(vm, b, a->keys.items[i]);
        equal = other && are_equal(vm, a->values.items[i], *other);
    }
    ascend(vm);
    return equal;
}

bool are_equal(machine *vm, value a, value b)
{
    spend(vm, 1);
    if (is_number(a) && is_number(b))
        return is_whole(a) && is_whole(b) ? a.integer == b.integer : real_of(a) == real_of(b);
    if (a.kind != b.kind)
        return false;
    switch (a.kind) {
    case VALUE_STRING: return a.string.length == b.string.length && span_equals(expect_string(vm, a), b.string);
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE: return a.list->count == b.list->count && count_equal_items(vm, a.list, b.list) == a.list->count;
    case VALUE_DICT: return dicts_are_equal(vm, a.dict, b.dict);
    case VALUE_NAMESPACE: return a.dict == b.dict;
    case VALUE_UNDEFINED:
    case VALUE_NONE: return true;
    default: fail_on(vm, a, "compared");
    }
}

static int order(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

int compare(machine *vm, value a, value b)
{
    spend(vm, 1);
    if (is_whole(a) && is_whole(b))
        return order(a.integer, b.integer);
    if (is_number(a) && is_number(b) && !isnan(real_of(a)) && !isnan(real_of(b)))
        return (real_of(a) > real_of(b)) - (real_of(a) < real_of(b));
    if (a.kind == b.kind && a.kind == VALUE_STRING) {
        const int bytes =
            memcmp(expect_string(vm, a).text, b.string.text, (size_t)snug_min(a.string.length, b.string.length));
        return bytes ? bytes : order(a.string.length, b.string.length);
    }
    if (a.kind != b.kind || (a.kind != VALUE_LIST && a.kind != VALUE_TUPLE))
        fail_on(vm, b.kind == VALUE_UNDEFINED ? b : a, "ordered against the other value");
    const int64_t same = count_equal_items(vm, a.list, b.list);
    return same < a.list->count && same < b.list->count ? compare(vm, a.list->items[same], b.list->items[same])
                                                        : order(a.list->count, b.list->count);
}

bool contains(machine *vm, value whole, value part)
{
    if (whole.kind == VALUE_STRING)
        return span_find(expect_string(vm, whole), expect_string(vm, part), 0) >= 0;
    if (whole.kind == VALUE_DICT)
        require_key(vm, part);
    const list *items = iterate(vm, whole);
    for (int64_t i = 0; i < items->count; i++)
        if (are_equal(vm, items->items[i], part))
            return true;
    return false;
}

int64_t length_of(machine *vm, value x)
{
    if (x.kind == VALUE_STRING)
        return count_characters(expect_string(vm, x));
    if (x.kind == VALUE_LOOP)
        return x.loop->items->count;
    if (x.kind != VALUE_UNDEFINED && x.kind != VALUE_DICT && (!has_list(x) || x.kind == VALUE_GENERATOR))
        fail_on(vm, x, "measured by length");
    return iterate(vm, x)->count;
}

const list *iterate(machine *vm, value x)
{
    if (x.kind == VALUE_DICT)
        return &x.dict->keys;
    if (x.kind == VALUE_GENERATOR && x.list->is_spent)
        fail_on(vm, x, "read twice");
    if (has_list(x)) {
        x.list->is_spent = x.kind == VALUE_GENERATOR;
        return x.list;
    }
    if (x.kind != VALUE_STRING && x.kind != VALUE_UNDEFINED)
        fail_on(vm, x, "looped over");
    list *characters = new_list(vm, VALUE_LIST).list;
    for (int64_t start = 0, end = 0; x.kind == VALUE_STRING && start < x.string.length; start = end) {
        next_character(x.string, &end);
        push(vm, characters, string_value(span_part(x.string, start, end)));
    }
    return characters;
}

void bind_arguments(machine *vm, const arguments *given, const char *parameters, int32_t required, value *out)
{
    int64_t used = 0;
    bool is_whole_call = true;
    for (int64_t i = 0, length; *parameters; i++, parameters += length + (parameters[length] == ' ')) {
        length = (int64_t)strcspn(parameters, " ");
        const value *argument = i < given->ordered.count
                                    ? &given->ordered.items[i]
                                    : dict_find(vm, &given->named, string_value((span){parameters, length}));
        is_whole_call &= argument || i >= required;
        used += argument != NULL;
        if (argument)
            out[i] = *argument;
    }
    if (!is_whole_call || used < given->ordered.count + given->named.keys.count)
        lack(vm, "such arguments for", given->callee);
}
