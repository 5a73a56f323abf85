/* Walks a template's tree. */
#include "jinja.h"

#include "builtins.h"
#include "operators.h"
#include "parser.h"
#include "print.h"

typedef struct variable {
    span name;
    value value;
    struct variable *next;
} variable;

/* The template, each turn of a loop, a macro's call and a captured body have their own. `if` has none. */
typedef struct scope {
    struct scope *outer;
    variable *variables;
} scope;

typedef enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static value evaluate(machine *vm, scope *names, const node *expression);
static flow execute(machine *vm, scope *names, const node *body);

static scope *new_scope(machine *vm, scope *outer)
{
    scope *made = allocate(vm, sizeof *made);
    made->outer = outer;
    return made;
}

static variable *find_variable(machine *vm, const scope *names, span name)
{
    variable *found = names->variables;
    int64_t passed = 0;
    for (; found && !span_equals(found->name, name); passed++)
        found = found->next;
    spend(vm, passed / 8);
    return found;
}

static void define(machine *vm, scope *names, span name, value x)
{
    variable *known = find_variable(vm, names, name);
    if (!known) {
        known = allocate(vm, sizeof *known);
        *known = (variable){name, .next = names->variables};
        names->variables = known;
    }
    known->value = x;
}

static value look_up(machine *vm, const scope *names, span name)
{
    for (; names; names = names->outer) {
        const variable *found = find_variable(vm, names, name);
        if (found)
            return found->value;
    }
    return is_global_function(name) ? new_callable(vm, (callable){.name = name}) : undefined_value(name);
}

static void assign(machine *vm, scope *names, const node *target, value x)
{
    if (target->kind == NODE_NAME) {
        define(vm, names, target->name, x);
    } else if (target->kind == NODE_ATTRIBUTE) {
        const value owner = look_up(vm, names, target->parts[0]->name);
        if (owner.kind != VALUE_NAMESPACE)
            fail_on(vm, owner, "changed, as only a namespace can");
        dict_set(vm, owner.dict, string_value(target->name), x);
    } else {
        const list *items = iterate(vm, x);
        int64_t count = 0;
        for (target = target->parts[0]; target && count < items->count; target = target->next)
            assign(vm, names, target, items->items[count++]);
        if (target || count < items->count)
            fail(vm, "there are not as many names as values to unpack");
    }
}

/* ---- Calls ---- */

static arguments evaluate_arguments(machine *vm, scope *names, span callee, const node *argument)
{
    arguments given = {.callee = callee};
    for (; argument; argument = argument->next) {
        const bool is_named = argument->kind == NODE_NAMED;
        const value x = evaluate(vm, names, is_named ? argument->parts[0] : argument);
        if (!is_named) {
            push(vm, &given.ordered, x);
        } else if (span_is(argument->name, "*")) {
            const list *items = iterate(vm, x);
            for (int64_t i = 0; i < items->count; i++)
                push(vm, &given.ordered, items->items[i]);
        } else if (span_is(argument->name, "**")) {
            if (x.kind != VALUE_DICT)
                fail_on(vm, x, "spread as keywords");
            for (int64_t i = 0; i < x.dict->keys.count; i++)
                dict_set(vm, &given.named, x.dict->keys.items[i], x.dict->values.items[i]);
        } else {
            dict_set(vm, &given.named, string_value(argument->name), x);
        }
    }
    return given;
}

static value call_macro(machine *vm, const callable *callee, const arguments *given)
{
    scope *inside = new_scope(vm, callee->scope);
    int64_t place = 0, used = 0;
    for (const node *parameter = callee->macro->parts[0]; parameter; parameter = parameter->next, place++) {
        const value *x = place < given->ordered.count ? &given->ordered.items[place]
                                                      : dict_find(vm, &given->named, string_value(parameter->name));
        used += x != NULL;
        define(vm, inside, parameter->name, x ? *x : undefined_value(parameter->name));
        if (!x && parameter->parts[0])
            define(vm, inside, parameter->name, evaluate(vm, inside, parameter->parts[0]));
    }
    if (used < given->ordered.count + given->named.keys.count)
        fail(vm, "the macro \"%.*s\" takes no such arguments", (int)snug_min(callee->name.length, 80),
             callee->name.text);
    return evaluate(vm, inside, callee->macro->parts[1]);
}

static value call(machine *vm, scope *names, const node *expression)
{
    const value callee = evaluate(vm, names, expression->parts[0]);
    if (callee.kind != VALUE_CALLABLE)
        fail_on(vm, callee, "called");
    const callable *called = callee.callable;
    const arguments given = evaluate_arguments(vm, names, called->name, expression->parts[1]);
    vm->line = expression->line;
    return called->macro   ? call_macro(vm, called, &given)
           : called->owner ? call_method(vm, *called->owner, &given)
                           : call_function(vm, &given);
}

/* ---- Expressions ---- */

static value evaluate_items(machine *vm, scope *names, const node *expression)
{
    const bool is_dict = expression->kind == NODE_DICT;
    const value made =
        is_dict ? new_dict(vm, VALUE_DICT) : new_list(vm, expression->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE);
    for (const node *item = expression->parts[0]; item; item = item->next) {
        const value x = evaluate(vm, names, item);
        if (is_dict)
            dict_set(vm, made.dict, x, evaluate(vm, names, item = item->next));
        else
            push(vm, made.list, x);
    }
    return made;
}

static value evaluate_chain(machine *vm, scope *names, const node *chain, value left)
{
    for (const node *link = chain->parts[1]; link; link = link->next) {
        if (chain->kind == NODE_LOGIC && is_true(left) == span_is(link->name, "or"))
            return left;
        const value right = evaluate(vm, names, link->parts[0]);
        const bool is_not_in = span_is(link->name, "not in");
        if (chain->kind == NODE_COMPARISON &&
            holds(vm, is_not_in ? span_of("in") : link->name, left, right) == is_not_in)
            return bool_value(false);
        left = chain->kind == NODE_ARITHMETIC ? calculate(vm, link->name, left, right) : right;
    }
    return chain->kind == NODE_COMPARISON ? bool_value(true) : left;
}

static value evaluate_slice(machine *vm, scope *names, const node *slice, value owner)
{
    value bounds[3];
    for (int32_t i = 0; i < 3; i++)
        bounds[i] = slice->parts[i + 1] ? evaluate(vm, names, slice->parts[i + 1]) : none_value();
    return get_slice(vm, owner, bounds);
}

/* For the kinds of node that start by evaluating their first part. */
static value operate(machine *vm, scope *names, const node *expression, value first)
{
    const node *const *parts = (const node *const *)expression->parts;
    switch (expression->kind) {
    case NODE_ATTRIBUTE: return get_attribute(vm, first, expression->name);
    case NODE_ITEM: return get_item(vm, first, evaluate(vm, names, parts[1]));
    case NODE_SLICE: return evaluate_slice(vm, names, expression, first);
    case NODE_NOT: return bool_value(!is_true(first));
    case NODE_SIGNED:
        if (!is_number(first))
            fail_on(vm, first, "given a sign");
        return calculate(vm, span_of("*"), integer_value(span_is(expression->name, "-") ? -1 : 1), first);
    case NODE_CHOICE:
        return is_true(first) ? evaluate(vm, names, parts[1])
               : parts[2]     ? evaluate(vm, names, parts[2])
                              : undefined_value(span_of("an \"if\" with no \"else\""));
    case NODE_FILTER:
    case NODE_TEST: {
        const arguments given = evaluate_arguments(vm, names, expression->name, parts[1]);
        return expression->kind == NODE_TEST ? bool_value(apply_test(vm, first, &given))
                                             : apply_filter(vm, first, &given);
    }
    default: return evaluate_chain(vm, names, expression, first);
    }
}

static value evaluate(machine *vm, scope *names, const node *expression)
{
    const int64_t start = vm->text.bytes;
    value result;
    vm->line = expression->line;
    descend(vm);
    switch (expression->kind) {
    case NODE_LITERAL: result = expression->literal; break;
    case NODE_NAME: result = look_up(vm, names, expression->name); break;
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT: result = evaluate_items(vm, names, expression); break;
    case NODE_CALL: result = call(vm, names, expression); break;
    case NODE_CAPTURE:
        execute(vm, new_scope(vm, names), expression->parts[0]);
        result = string_value(take_written(vm, start));
        break;
    default: result = operate(vm, names, expression, evaluate(vm, names, expression->parts[0]));
    }
    ascend(vm);
    return result;
}

/* ---- Statements ---- */

static const list *loop_items(machine *vm, scope *names, const node *statement)
{
    const list *all = iterate(vm, evaluate(vm, names, statement->parts[1]));
    if (!statement->parts[2])
        return all;
    list *kept = new_list(vm, VALUE_LIST).list;
    scope *inside = new_scope(vm, names);
    for (int64_t i = 0; i < all->count; i++) {
        assign(vm, inside, statement->parts[0], all->items[i]);
        if (is_true(evaluate(vm, inside, statement->parts[2])))
            push(vm, kept, all->items[i]);
    }
    return kept;
}

static flow execute_for(machine *vm, scope *names, const node *statement)
{
    loop *state = allocate(vm, sizeof *state);
    state->items = loop_items(vm, names, statement);
    bool has_ended_a_turn = false; /* jinja2 takes `else` unless a turn has reached its end */
    flow last = FLOW_ON;
    for (int64_t i = 0; i < state->items->count && last != FLOW_BREAK; i++) {
        scope *inside = new_scope(vm, names);
        state->index = i;
        define(vm, inside, span_of("loop"), (value){VALUE_LOOP, .loop = state});
        assign(vm, inside, statement->parts[0], state->items->items[i]);
        last = execute(vm, inside, statement->parts[3]);
        has_ended_a_turn |= last == FLOW_ON;
    }
    return has_ended_a_turn ? FLOW_ON : execute(vm, new_scope(vm, names), statement->parts[4]);
}

static flow execute(machine *vm, scope *names, const node *body)
{
    flow next = FLOW_ON;
    descend(vm);
    for (; body && next == FLOW_ON; body = body->next) {
        switch (body->kind) {
        case NODE_PRINT: write_value(vm, evaluate(vm, names, body->parts[0])); break;
        case NODE_IF:
            next = execute(vm, names, body->parts[is_true(evaluate(vm, names, body->parts[0])) ? 1 : 2]);
            break;
        case NODE_FOR: next = execute_for(vm, names, body); break;
        case NODE_SET: assign(vm, names, body->parts[0], evaluate(vm, names, body->parts[1])); break;
        case NODE_MACRO:
            define(vm, names, body->name, new_callable(vm, (callable){body->name, body, names, NULL}));
            break;
        default: next = body->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
        }
    }
    ascend(vm);
    return next;
}

/* ---- The two calls ---- */

/* Strings are borrowed. */
static value from_json(machine *vm, json_t *json)
{
    if (json_is_string(json))
        return string_value((span){json_string_value(json), (int64_t)json_string_length(json)});
    if (json_is_number(json))
        return json_is_integer(json) ? integer_value(json_integer_value(json)) : float_value(json_real_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? bool_value(json_is_true(json)) : none_value();
    const value made = json_is_array(json) ? new_list(vm, VALUE_LIST) : new_dict(vm, VALUE_DICT);
    descend(vm);
    for (size_t i = 0; i < json_array_size(json); i++)
        push(vm, made.list, from_json(vm, json_array_get(json, i)));
    for (void *item = json_object_iter(json); item; item = json_object_iter_next(json, item)) {
        push(vm, &made.dict->keys, string_value(span_of(json_object_iter_key(item))));
        push(vm, &made.dict->values, from_json(vm, json_object_iter_value(item)));
    }
    ascend(vm);
    return made;
}

typedef struct job {
    jinja_template *template;
    span source;
    json_t *variables;
} job;

/* Whether a list of nodes, up to `end`, uses the name outside the scopes that it opens. */
static bool mentions(machine *vm, const node *part, const node *end, span name)
{
    bool found = false;
    descend(vm);
    for (; part != end && !found; part = part->next) {
        found = (part->kind == NODE_NAME || part->kind == NODE_MACRO) && span_equals(part->name, name);
        for (int32_t i = 0; i < MAX_NODE_PARTS && part->kind != NODE_MACRO && part->kind != NODE_CAPTURE; i++)
            found = found ||
                    ((part->kind != NODE_FOR || i == 1) && part->parts[i] && mentions(vm, part->parts[i], NULL, name));
    }
    ascend(vm);
    return found;
}

/* A name that the top level sets before it uses it hides the caller's variable from the start, also in the loops and
 * macros that run earlier. */
static const list *find_hidden(machine *vm, const node *body)
{
    list *hidden = new_list(vm, VALUE_LIST).list;
    for (const node *statement = body; statement; statement = statement->next) {
        const node *target = statement->kind == NODE_SET ? statement->parts[0] : NULL;
        if (target && target->kind == NODE_NAME && !mentions(vm, body, statement, target->name) &&
            !mentions(vm, statement->parts[1], NULL, target->name))
            push(vm, hidden, undefined_value(target->name));
    }
    return hidden;
}

static void compile(machine *vm, void *user)
{
    const job *work = user;
    if (work->source.length > MAX_TEMPLATE_BYTES)
        fail(vm, "it is longer than the limit of %d MiB", MAX_TEMPLATE_BYTES >> 20);
    work->template->body = parse_template(vm, work->source);
    work->template->hidden = find_hidden(vm, work->template->body);
}

static void render(machine *vm, void *user)
{
    const job *work = user;
    scope *names = new_scope(vm, NULL);
    for (void *item = json_object_iter(work->variables); item; item = json_object_iter_next(work->variables, item))
        define(vm, names, span_of(json_object_iter_key(item)), from_json(vm, json_object_iter_value(item)));
    const list *hidden = work->template->hidden;
    for (int64_t i = 0; i < hidden->count; i++)
        define(vm, names, hidden->items[i].string, hidden->items[i]);
    execute(vm, names, work->template->body);
}

snug_status jinja_compile(ledger *memory, span source, jinja_template *out_template)
{
    *out_template = (jinja_template){.machine = {.memory = memory, .now = time(NULL)}};
    const snug_status status = machine_run(&out_template->machine, compile, &(job){out_template, .source = source});
    out_template->machine.arena = (arena){0}; /* the tree keeps it, for as long as the instance */
    return status;
}

snug_status jinja_render(jinja_template *self, json_t *variables, span *out_text)
{
    const snug_status status = machine_run(&self->machine, render, &(job){self, .variables = variables});
    *out_text = span_in(&self->machine.text);
    return status;
}
