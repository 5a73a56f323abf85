#include "parser.h"

#include "lexer.h"

typedef struct parser {
    machine *vm;
    const token *at;
    bool is_in_loop, is_in_macro;
} parser;

static const token *take(parser *self)
{
    const token *taken = self->at;
    self->at += taken->kind != TOKEN_END;
    self->vm->line = taken->line;
    return taken;
}

/* `words` are names or signs, as "a|b". */
static bool token_is(const token *next, const char *words)
{
    return (next->kind == TOKEN_NAME || next->kind == TOKEN_SIGN) &&
           (span_is(next->text, words) || span_is_among(next->text, words));
}

static bool skip(parser *self, const char *word)
{
    return token_is(self->at, word) && take(self);
}

static _Noreturn void fail_to_find(parser *self, const char *wanted)
{
    const token *found = take(self);
    const span text =
        found->text.length ? found->text : span_of(found->kind == TOKEN_END ? "the end" : "the end of the tag");
    fail(self->vm, "expected %s, but found: %.*s", wanted, (int)snug_min(text.length, 40), text.text);
}

static void expect(parser *self, const char *word)
{
    if (!skip(self, word))
        fail_to_find(self, word);
}

static span expect_kind(parser *self, token_kind kind)
{
    if (self->at->kind != kind)
        fail_to_find(self, kind == TOKEN_NAME ? "a name" : "the end of the tag");
    return take(self)->text;
}

static node *make(parser *self, node_kind kind, span name, node *first)
{
    node *made = allocate(self->vm, sizeof *made);
    *made = (node){kind, self->vm->line, name, .parts = {first}};
    return made;
}

static node *make_unnamed(parser *self, node_kind kind, node *first)
{
    return make(self, kind, span_of(""), first);
}

static node *make_literal(parser *self, value literal)
{
    node *made = make_unnamed(self, NODE_LITERAL, NULL);
    made->literal = literal;
    return made;
}

/* Returns the list's new end. */
static node **append(node **end, node *item)
{
    *end = item;
    return &item->next;
}

/* Whether another item comes in a list that is parted by commas. If none does, it passes over `closer`. */
static bool has_item(parser *self, bool is_first, const char *closer)
{
    if (!is_first && !token_is(self->at, closer))
        expect(self, ",");
    return !skip(self, closer);
}

/* ---- Expressions ---- */

typedef node *parse_fn(parser *self);
static node *parse_expression(parser *self);

/* One item, or a tuple of them with no brackets. */
static node *parse_tuple(parser *self, parse_fn *parse_item)
{
    node *first = parse_item(self), **end = &first->next;
    if (!token_is(self->at, ","))
        return first;
    while (skip(self, ",") && self->at->kind != TOKEN_CLOSE && !token_is(self->at, ")|in"))
        end = append(end, parse_item(self));
    return make_unnamed(self, NODE_TUPLE, first);
}

static node *parse_items(parser *self, node_kind kind, const char *closer)
{
    node *made = make_unnamed(self, kind, NULL);
    for (node **end = made->parts; has_item(self, end == made->parts, closer);) {
        end = append(end, parse_expression(self));
        if (kind == NODE_DICT) {
            expect(self, ":");
            end = append(end, parse_expression(self));
        }
    }
    return made;
}

static node *parse_name(parser *self)
{
    const span name = expect_kind(self, TOKEN_NAME);
    if (span_is_among(name, "true|True|false|False"))
        return make_literal(self, bool_value(name.length == 4));
    if (span_is(name, "self") || (self->is_in_macro && span_is_among(name, "varargs|kwargs|caller")))
        lack(self->vm, "the variable", name);
    return span_is_among(name, "none|None") ? make_literal(self, none_value()) : make(self, NODE_NAME, name, NULL);
}

static node *parse_primary(parser *self)
{
    if (self->at->kind == TOKEN_NAME)
        return parse_name(self);
    if (self->at->kind == TOKEN_LITERAL && self->at->literal.kind != VALUE_STRING)
        return make_literal(self, take(self)->literal);
    if (self->at->kind == TOKEN_LITERAL) {
        while (self->at->kind == TOKEN_LITERAL && self->at->literal.kind == VALUE_STRING)
            write_span(self->vm, take(self)->literal.string);
        return make_literal(self, string_value(take_written(self->vm, 0)));
    }
    if (skip(self, "["))
        return parse_items(self, NODE_LIST, "]");
    if (skip(self, "{"))
        return parse_items(self, NODE_DICT, "}");
    if (!skip(self, "("))
        fail_to_find(self, "a value");
    node *inside = token_is(self->at, ")") ? make_unnamed(self, NODE_TUPLE, NULL) : parse_tuple(self, parse_expression);
    expect(self, ")");
    return inside;
}

/* After the opening bracket. */
static node *parse_arguments(parser *self)
{
    node *first = NULL;
    for (node **end = &first; has_item(self, !first, ")");) {
        const bool has_keyword = self->at->kind == TOKEN_NAME && token_is(self->at + 1, "=");
        const span name = has_keyword || token_is(self->at, "*|**") ? take(self)->text : span_of("");
        if (has_keyword)
            take(self);
        node *argument = parse_expression(self);
        end = append(end, name.length ? make(self, NODE_NAMED, name, argument) : argument);
    }
    return first;
}

static node *parse_call(parser *self, node *callee)
{
    node *call = make_unnamed(self, NODE_CALL, callee);
    call->parts[1] = parse_arguments(self);
    return call;
}

static node *parse_subscript(parser *self, node *owner)
{
    node *made = make_unnamed(self, NODE_ITEM, owner);
    made->parts[1] = token_is(self->at, ":") ? NULL : parse_expression(self);
    for (int32_t part = 2; part <= 3 && skip(self, ":"); part++) {
        made->kind = NODE_SLICE;
        made->parts[part] = token_is(self->at, ":|]") ? NULL : parse_expression(self);
    }
    expect(self, "]");
    return made;
}

static node *parse_postfix(parser *self, node *operand)
{
    for (;;) {
        if (skip(self, "(")) {
            operand = parse_call(self, operand);
        } else if (skip(self, "[")) {
            operand = parse_subscript(self, operand);
        } else if (!skip(self, ".")) {
            return operand;
        } else if (self->at->kind == TOKEN_LITERAL && self->at->literal.kind == VALUE_INTEGER) {
            operand = make_unnamed(self, NODE_ITEM, operand);
            operand->parts[1] = make_literal(self, take(self)->literal);
        } else {
            operand = make(self, NODE_ATTRIBUTE, expect_kind(self, TOKEN_NAME), operand);
        }
    }
}

static node *parse_filter(parser *self, node *operand)
{
    node *filter = make(self, NODE_FILTER, expect_kind(self, TOKEN_NAME), operand);
    filter->parts[1] = skip(self, "(") ? parse_arguments(self) : NULL;
    return filter;
}

static node *parse_test(parser *self, node *operand)
{
    const bool is_negated = skip(self, "not");
    node *test = make(self, NODE_TEST, expect_kind(self, TOKEN_NAME), operand);
    const token *next = self->at;
    if (skip(self, "("))
        test->parts[1] = parse_arguments(self);
    else if (next->kind == TOKEN_LITERAL || token_is(next, "[|{") ||
             (next->kind == TOKEN_NAME && !token_is(next, "else|or|and")))
        test->parts[1] = parse_postfix(self, parse_primary(self));
    return is_negated ? make_unnamed(self, NODE_NOT, test) : test;
}

static node *parse_signed(parser *self)
{
    if (!token_is(self->at, "-|+"))
        return parse_postfix(self, parse_primary(self));
    descend(self->vm);
    const span sign = take(self)->text;
    node *made = make(self, NODE_SIGNED, sign, parse_signed(self));
    ascend(self->vm);
    return made;
}

static node *parse_filtered(parser *self)
{
    for (node *operand = parse_signed(self);;) {
        if (skip(self, "|"))
            operand = parse_filter(self, operand);
        else if (skip(self, "is"))
            operand = parse_test(self, operand);
        else if (skip(self, "("))
            operand = parse_call(self, operand);
        else
            return operand;
    }
}

/* From the loosest. Each level makes one node of a whole chain, so that a long sum does not make a deep tree. */
static const struct {
    node_kind kind;
    const char *signs;
} levels[] = {{NODE_LOGIC, "or"},
              {NODE_LOGIC, "and"},
              {NODE_NOT, "not"},
              {NODE_COMPARISON, "==|!=|<|<=|>|>=|in"},
              {NODE_ARITHMETIC, "+|-"},
              {NODE_ARITHMETIC, "~"},
              {NODE_ARITHMETIC, "*|/|//|%"},
              {NODE_ARITHMETIC, "**"}};

static node *parse_level(parser *self, size_t level)
{
    if (level == sizeof levels / sizeof *levels)
        return parse_filtered(self);
    const node_kind kind = levels[level].kind;
    if (kind == NODE_NOT && skip(self, "not")) {
        descend(self->vm);
        node *negated = make_unnamed(self, NODE_NOT, parse_level(self, level));
        ascend(self->vm);
        return negated;
    }
    node *first = parse_level(self, level + 1), *others = NULL;
    for (node **end = &others; kind != NODE_NOT;) {
        const bool is_not_in =
            kind == NODE_COMPARISON && token_is(self->at, "not") && token_is(self->at + 1, "in") && take(self);
        if (!token_is(self->at, levels[level].signs))
            break;
        const span sign = take(self)->text;
        end = append(end, make(self, NODE_NAMED, is_not_in ? span_of("not in") : sign, parse_level(self, level + 1)));
    }
    if (!others)
        return first;
    node *chain = make_unnamed(self, kind, first);
    chain->parts[1] = others;
    return chain;
}

static node *parse_without_choice(parser *self)
{
    return parse_level(self, 0);
}

static node *parse_expression(parser *self)
{
    descend(self->vm);
    node *result = parse_without_choice(self);
    while (skip(self, "if")) {
        node *choice = make_unnamed(self, NODE_CHOICE, parse_without_choice(self));
        choice->parts[1] = result;
        choice->parts[2] = skip(self, "else") ? parse_expression(self) : NULL;
        result = choice;
    }
    ascend(self->vm);
    return result;
}

/* ---- Statements ---- */

static node *parse_body(parser *self, const char *enders);

static node *parse_target(parser *self)
{
    if (skip(self, "(")) {
        descend(self->vm);
        node *inside = parse_tuple(self, parse_target);
        ascend(self->vm);
        expect(self, ")");
        return inside;
    }
    node *name = parse_name(self);
    if (name->kind != NODE_NAME)
        fail(self->vm, "it assigns to a constant");
    return skip(self, ".") ? make(self, NODE_ATTRIBUTE, expect_kind(self, TOKEN_NAME), name) : name;
}

/* Closes the tag in hand, and reads a body that loop controls cannot leave, with the word that ends it. */
static node *parse_sealed_body(parser *self, const char *ender)
{
    const bool was_in_loop = self->is_in_loop;
    self->is_in_loop = false;
    node *body = parse_body(self, ender);
    self->is_in_loop = was_in_loop;
    expect(self, ender);
    return body;
}

static node *parse_if(parser *self)
{
    node *first = NULL;
    node **place = &first;
    do {
        node *made = *place = make_unnamed(self, NODE_IF, parse_tuple(self, parse_without_choice));
        made->parts[1] = parse_body(self, "elif|else|endif");
        place = &made->parts[2];
    } while (skip(self, "elif"));
    *place = skip(self, "else") ? parse_body(self, "endif") : NULL;
    expect(self, "endif");
    return first;
}

static node *parse_for(parser *self)
{
    const bool was_in_loop = self->is_in_loop;
    node *made = make_unnamed(self, NODE_FOR, parse_tuple(self, parse_target));
    expect(self, "in");
    made->parts[1] = parse_tuple(self, parse_without_choice);
    made->parts[2] = skip(self, "if") ? parse_expression(self) : NULL;
    if (token_is(self->at, "recursive"))
        lack(self->vm, "loops that are", self->at->text);
    self->is_in_loop = true;
    made->parts[3] = parse_body(self, "else|endfor");
    self->is_in_loop = was_in_loop;
    made->parts[4] = skip(self, "else") ? parse_body(self, "endfor") : NULL;
    expect(self, "endfor");
    return made;
}

/* The text of a body, through any filters that come first. */
static node *parse_capture(parser *self, bool starts_with_filter, const char *ender)
{
    node *capture = make_unnamed(self, NODE_CAPTURE, NULL), *filtered = capture;
    for (; starts_with_filter || skip(self, "|"); starts_with_filter = false)
        filtered = parse_filter(self, filtered);
    capture->parts[0] = parse_sealed_body(self, ender);
    return filtered;
}

static node *parse_set(parser *self)
{
    node *made = make_unnamed(self, NODE_SET, parse_tuple(self, parse_target));
    made->parts[1] = skip(self, "=") ? parse_tuple(self, parse_expression) : parse_capture(self, false, "endset");
    return made;
}

static node *parse_macro(parser *self)
{
    const bool was_in_macro = self->is_in_macro;
    node *made = make(self, NODE_MACRO, expect_kind(self, TOKEN_NAME), NULL);
    expect(self, "(");
    for (node **end = made->parts; has_item(self, !made->parts[0], ")");) {
        const span name = expect_kind(self, TOKEN_NAME);
        end = append(end, make(self, NODE_NAMED, name, skip(self, "=") ? parse_expression(self) : NULL));
    }
    self->is_in_macro = true;
    made->parts[1] = make_unnamed(self, NODE_CAPTURE, parse_sealed_body(self, "endmacro"));
    self->is_in_macro = was_in_macro;
    return made;
}

static node *parse_statement(parser *self)
{
    const span word = expect_kind(self, TOKEN_NAME);
    if (span_is(word, "if"))
        return parse_if(self);
    if (span_is(word, "for"))
        return parse_for(self);
    if (span_is(word, "set"))
        return parse_set(self);
    if (span_is(word, "macro"))
        return parse_macro(self);
    if (span_is(word, "filter"))
        return make_unnamed(self, NODE_PRINT, parse_capture(self, true, "endfilter"));
    if (span_is(word, "generation")) /* transformers' mark on the assistant's text */
        return make_unnamed(self, NODE_PRINT, parse_capture(self, false, "endgeneration"));
    if (span_is_among(word, "elif|else|endif|endfor|endset|endmacro|endfilter|endgeneration|endraw"))
        fail(self->vm, "the tag \"%.*s\" does not belong to the block that it is in", (int)word.length, word.text);
    if (!span_is_among(word, "break|continue"))
        lack(self->vm, "the tag", word);
    if (!self->is_in_loop)
        fail(self->vm, "the tag \"%.*s\" is not directly in a loop", (int)word.length, word.text);
    return make_unnamed(self, span_is(word, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
}

/* Closes the tag in hand, and stops before the word of the tag that ends the body. No `enders` mean the whole template.
 */
static node *parse_body(parser *self, const char *enders)
{
    node *first = NULL, **end = &first;
    descend(self->vm);
    if (enders) {
        skip(self, ":");
        expect_kind(self, TOKEN_CLOSE);
    }
    for (const token *next; (next = take(self))->kind != TOKEN_END;) {
        if (next->kind == TOKEN_TEXT) {
            end = append(end, make_unnamed(self, NODE_PRINT, make_literal(self, string_value(next->text))));
            continue;
        }
        if (next->kind == TOKEN_STATEMENT && enders && token_is(self->at, enders))
            break;
        end = append(end, next->kind == TOKEN_STATEMENT
                              ? parse_statement(self)
                              : make_unnamed(self, NODE_PRINT, parse_tuple(self, parse_expression)));
        expect_kind(self, TOKEN_CLOSE);
    }
    if (enders && self->at->kind == TOKEN_END)
        fail_to_find(self, enders);
    ascend(self->vm);
    return first;
}

const node *parse_template(machine *vm, span source)
{
    return parse_body(&(parser){vm, .at = tokenize_template(vm, source)}, NULL);
}
