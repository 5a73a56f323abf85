#include "lexer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

typedef struct lexer {
    machine *vm;
    const char *start, *at, *end; /* of the source, which has a zero after it */
    token *tokens;
    int64_t count;
} lexer;

static span rest(const lexer *self)
{
    return (span){self->at, self->end - self->at};
}

static bool comes(const lexer *self, const char *text)
{
    return span_starts_with(rest(self), span_of(text));
}

static void move_to(lexer *self, const char *place)
{
    for (; self->at < place; self->at++)
        self->vm->line += *self->at == '\n';
}

static void skip_spaces(lexer *self)
{
    move_to(self, without_leading(rest(self), is_python_space).text);
}

static token *add(lexer *self, token_kind kind, int64_t bytes)
{
    self->tokens = with_room(self->vm, self->tokens, self->count, sizeof *self->tokens);
    token *added = &self->tokens[self->count++];
    *added = (token){kind, self->vm->line, .text = {self->at, bytes}};
    move_to(self, self->at + bytes);
    return added;
}

/* ---- Inside a tag ---- */

/* Returns what follows the escape, which starts after its backslash. */
static const char *write_escape(machine *vm, const char *at)
{
    static const char letters[] = "ntr\\'\"abfv", meanings[] = "\n\t\r\\'\"\a\b\f\v";
    const bool is_octal = *at >= '0' && *at <= '7';
    const size_t wanted = is_octal ? 3 : *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0;
    const char *known = *at ? strchr(letters, *at) : NULL;
    if (known)
        write_character(vm, meanings[known - letters]);
    else if (*at == 'N' || *at & 0x80)
        lack(vm, "the escape", (span){at - 1, 2});
    else if (!wanted && *at != '\n')
        write_span(vm, (span){at - 1, 2});
    if (!wanted)
        return at + 1;
    char digits[9] = "";
    at += !is_octal;
    size_t count = 0;
    for (; count < wanted && (is_octal ? at[count] >= '0' && at[count] <= '7' : isxdigit((uint8_t)at[count])); count++)
        digits[count] = at[count];
    const long long code = strtoll(digits, NULL, is_octal ? 8 : 16);
    if ((count < wanted && !is_octal) || code > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code))
        lack(vm, "the escaped character", span_of(digits));
    write_character(vm, (int32_t)code);
    return at + count;
}

static void read_string(lexer *self)
{
    machine *vm = self->vm;
    const char *at = self->at + 1;
    while (*at != *self->at) {
        if (at + (*at == '\\') >= self->end)
            fail(vm, "a string is not closed");
        if (*at == '\\')
            at = write_escape(vm, at + 1);
        else
            write_span(vm, (span){at++, 1});
    }
    const span text = take_written(vm, 0);
    add(self, TOKEN_LITERAL, at + 1 - self->at)->literal = string_value(text);
}

static void read_number(lexer *self)
{
    char *end;
    errno = 0;
    value number = integer_value(strtoll(self->at, &end, 10));
    const bool has_exponent =
        (*end == 'e' || *end == 'E') && isdigit((uint8_t)end[1 + (end[1] == '-' || end[1] == '+')]);
    if (self->at[-1] != '.' && ((*end == '.' && isdigit((uint8_t)end[1])) || has_exponent))
        number = float_value(strtod(self->at, &end));
    if (errno || *end == '_' || (*self->at == '0' && *end && strchr("xXoObB", *end)))
        lack(self->vm, "the number", (span){self->at, end + 1 - self->at});
    add(self, TOKEN_LITERAL, end - self->at)->literal = number;
}

/* Passes over the end of a tag, such as -%}, if that comes, and over the white space that it trims. */
static bool close_tag(lexer *self, const char *closer)
{
    const bool is_print = *closer == '}';
    const bool has_sign = *self->at == '-' || (*self->at == '+' && !is_print);
    if (!span_starts_with(span_part(rest(self), has_sign, self->end - self->at), span_of(closer)))
        return false;
    const bool trims_all = *self->at == '-';
    move_to(self, self->at + has_sign + 2);
    if (trims_all)
        skip_spaces(self);
    else if (!has_sign && !is_print && *self->at == '\n')
        move_to(self, self->at + 1);
    return true;
}

static void read_tag(lexer *self, const char *closer)
{
    for (int64_t depth = 0; skip_spaces(self), depth > 0 || !close_tag(self, closer);) {
        const uint8_t next = (uint8_t)*self->at;
        int64_t bytes = 1;
        if (self->at == self->end)
            fail(self->vm, "a tag is not closed");
        if (next == '"' || next == '\'') {
            read_string(self);
        } else if (isdigit(next)) {
            read_number(self);
        } else if (isalpha(next) || next == '_') {
            while (isalnum((uint8_t)self->at[bytes]) || self->at[bytes] == '_')
                bytes++;
            add(self, TOKEN_NAME, bytes);
        } else if (next && strchr("+-*/%~[](){}<>=!.:|,", next)) {
            depth += (strchr("[({", next) != NULL) - (strchr("])}", next) != NULL);
            add(self, TOKEN_SIGN, 1 + span_is_among((span){self->at, 2}, "==|!=|<=|>=|//|**"));
        } else {
            bytes = 0;
            next_character(rest(self), &bytes);
            lack(self->vm, "the character", (span){self->at, bytes});
        }
    }
    add(self, TOKEN_CLOSE, 0);
}

/* ---- Between tags ---- */

/* The text up to the tag at `tag`, less the white space that the tag trims. */
static void read_text(lexer *self, const char *tag)
{
    span text = {self->at, tag - self->at};
    if (tag < self->end && tag[2] == '-') {
        text = without_trailing(text, is_python_space);
    } else if (tag < self->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > self->at && line[-1] != '\n')
            line--;
        if ((line == self->start || line[-1] == '\n') &&
            !without_leading((span){line, tag - line}, is_python_space).length)
            text.length = line - self->at;
    }
    if (text.length)
        add(self, TOKEN_TEXT, text.length);
    move_to(self, tag);
}

static const char *find_tag(const lexer *self, const char *from)
{
    while (from < self->end && !(from[0] == '{' && (from[1] == '{' || from[1] == '%' || from[1] == '#')))
        from++;
    return from;
}

/* If the tag is a statement of that one word, gives the place after the word and its spaces; else NULL. */
static const char *match_statement(const lexer *self, const char *tag, const char *word)
{
    if (tag[1] != '%')
        return NULL;
    tag += 2 + (tag[2] == '-' || tag[2] == '+');
    span after = without_leading((span){tag, self->end - tag}, is_python_space);
    if (!span_starts_with(after, span_of(word)))
        return NULL;
    after = without_leading(span_part(after, (int64_t)strlen(word), after.length), is_python_space);
    return strncmp(after.text + (*after.text == '-' || *after.text == '+'), "%}", 2) == 0 ? after.text : NULL;
}

static void read_raw(lexer *self)
{
    if (*self->at == '%')
        move_to(self, self->at + 2); /* this one keeps its newline */
    else
        close_tag(self, "%}");
    const char *tag = self->at;
    while ((tag = find_tag(self, tag)) < self->end && !match_statement(self, tag, "endraw"))
        tag++;
    if (tag == self->end)
        fail(self->vm, "\"raw\" is not closed");
    read_text(self, tag);
    move_to(self, match_statement(self, tag, "endraw"));
    close_tag(self, "%}");
}

static void skip_comment(lexer *self)
{
    while (!close_tag(self, "#}")) {
        if (self->at == self->end)
            fail(self->vm, "a comment is not closed");
        move_to(self, self->at + 1);
    }
}

/* Every line end becomes \n, and the last one is dropped. */
static span with_plain_lines(machine *vm, span source)
{
    for (int64_t i = 0; i < source.length; i++)
        if (source.text[i] != '\n' || i == 0 || source.text[i - 1] != '\r')
            write_span(vm, source.text[i] == '\r' ? span_of("\n") : span_part(source, i, i + 1));
    vm->text.bytes -= span_ends_with(span_in(&vm->text), span_of("\n"));
    return take_written(vm, 0);
}

const token *tokenize_template(machine *vm, span source)
{
    source = with_plain_lines(vm, source);
    lexer self = {vm, source.text, source.text, .end = source.text + source.length};
    for (read_text(&self, find_tag(&self, self.at)); self.at < self.end; read_text(&self, find_tag(&self, self.at))) {
        const bool is_comment = comes(&self, "{#"), is_print = comes(&self, "{{");
        const char *raw = match_statement(&self, self.at, "raw");
        move_to(&self, raw ? raw : self.at + 2 + (self.at[2] == '-' || self.at[2] == '+'));
        if (raw) {
            read_raw(&self);
        } else if (is_comment) {
            skip_comment(&self);
        } else {
            add(&self, is_print ? TOKEN_PRINT : TOKEN_STATEMENT, 0);
            read_tag(&self, is_print ? "}}" : "%}");
        }
    }
    add(&self, TOKEN_END, 0);
    return self.tokens;
}
