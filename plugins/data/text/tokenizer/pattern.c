/* PCRE2 compiles to machine code, and so is many times faster than Oniguruma. Where the two read a pattern differently
 * it is rewritten, or else refused. */
#include "pattern.h"

#include "data/shared/check.h"

#include <ctype.h>
#include <stdio.h>

enum { MAX_GROUP_DEPTH = 64, MAX_EXPRESSION_BYTES = 1 << 16, MAX_TRANSLATED_BYTES = 1 << 20 };

/* The insides of classes. PCRE2's own \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define NOT_SPACES                                                                                                    \
    "\\x00-\\x08\\x0e-\\x1f!-\\x{84}\\x{86}-\\x{9f}\\x{a1}-\\x{167f}\\x{1681}-\\x{1fff}\\x{200b}-\\x{2027}\\x{202a}-" \
    "\\x{202e}\\x{2030}-\\x{205e}\\x{2060}-\\x{2fff}\\x{3001}-\\x{10ffff}"

typedef struct translator {
    ledger *memory;
    json_file *file;
    const char *at;
    buffer out;
    int64_t atom; /* where the last one starts in `out` */
    int64_t groups[MAX_GROUP_DEPTH];
    int32_t group_depth, class_depth;
    pcre2_general_context *general;
    doubts *doubted; /* NULL if recent characters are left to PCRE2 */
} translator;

static snug_status refuse_syntax(const translator *self, int32_t bytes)
{
    json_refuse(self->file, "pattern", "has %.*s in its regular expression, which Snug does not read", bytes, self->at);
    return self->file->status;
}

/* Writes `text` in the place of that many bytes of the expression. */
static snug_status rewrite(translator *self, int64_t bytes, const char *text)
{
    self->at += bytes;
    return append_span(self->memory, &self->out, span_of(text));
}

static snug_status copy(translator *self, int64_t bytes)
{
    self->at += bytes;
    return buffer_append(self->memory, &self->out, self->at - bytes, bytes);
}

static bool comes(const translator *self, const char *text)
{
    return strncmp(self->at, text, strlen(text)) == 0;
}

static snug_status compile(json_file *file, span expression, pcre2_general_context *general, program *self)
{
    const uint32_t flags = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    int error;
    PCRE2_SIZE place;
    pcre2_compile_context *context = pcre2_compile_context_create(general);
    if (!context)
        return SNUG_OUT_OF_MEMORY;
    self->code = pcre2_compile((PCRE2_SPTR)expression.text, (size_t)expression.length, flags, &error, &place, context);
    pcre2_compile_context_free(context);
    if (!self->code && error == PCRE2_ERROR_HEAP_FAILED)
        return SNUG_OUT_OF_MEMORY;
    if (!self->code) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(error, reason, sizeof reason);
        json_refuse(file, "pattern", "has a regular expression that Snug does not read: %s", (const char *)reason);
        return file->status;
    }
    self->match = pcre2_match_data_create(1, general);
    return self->match ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static void program_close(program *self)
{
    pcre2_match_data_free(self->match);
    pcre2_code_free(self->code);
}

static bool may_match(const program *property, int32_t code)
{
    uint8_t encoded[4];
    const size_t bytes = (size_t)utf8proc_encode_char(code, encoded);
    return pcre2_match(property->code, encoded, bytes, 0, 0, property->match, NULL) != PCRE2_ERROR_NOMATCH;
}

/* Lists the recent characters that have the property, since PCRE2 may not know them. A class has no way to leave out
 * those that PCRE2 takes wrongly, so they are doubted. */
static snug_status add_recent(translator *self, const program *property, span name, bool negates)
{
    const recent_range *range;
    for (int32_t i = 0; (range = recent_at(i)); i++) {
        code_range codes = range->codes;
        if (recent_has(range, name) == negates) {
            if (may_match(property, codes.first) || may_match(property, codes.last)) {
                self->doubted->has_any = true;
                self->doubted->bits[i / 8] |= (uint8_t)(1 << i % 8);
            }
            continue;
        }
        for (; (range = recent_at(i + 1)) && range->codes.first == codes.last + 1 && recent_has(range, name) != negates;
             i++)
            codes.last = range->codes.last;
        char text[32];
        snprintf(text, sizeof text, "\\x{%x}-\\x{%x}", (unsigned)codes.first, (unsigned)codes.last);
        TRY(rewrite(self, 0, text));
    }
    return SNUG_OK;
}

/* To PCRE2, the bare name of a script also takes the punctuation that it shares with others. */
static snug_status write_property(translator *self, int64_t bytes, span name, bool negates)
{
    TRY(rewrite(self, bytes, self->class_depth ? "" : negates ? "[^" : "["));
    negates &= self->class_depth > 0;
    const int64_t start = self->out.bytes;
    TRY(rewrite(self, 0, negates ? "\\P{" : "\\p{"));
    TRY(rewrite(self, 0, name.length > 2 ? "sc:" : ""));
    TRY(append_span(self->memory, &self->out, name));
    TRY(rewrite(self, 0, "}"));
    if (self->doubted) {
        const span alone = span_part(span_in(&self->out), start, self->out.bytes);
        program property = {0};
        snug_status status = compile(self->file, alone, self->general, &property);
        status = status ? status : add_recent(self, &property, name, negates);
        program_close(&property);
        TRY(status);
    }
    if (self->out.bytes > MAX_TRANSLATED_BYTES)
        json_refuse(self->file, "pattern", "has more classes in its regular expression than Snug reads");
    TRY(self->file->status);
    return rewrite(self, 0, self->class_depth ? "" : "]");
}

static snug_status translate_property(translator *self)
{
    const bool has_caret = self->at[3] == '^';
    const span name = {self->at + 3 + has_caret, (int64_t)strcspn(self->at + 3 + has_caret, "}")};
    if (!name.text[name.length])
        return refuse_syntax(self, 3);
    return write_property(self, name.length + 4 + has_caret, name, (self->at[1] == 'P') != has_caret);
}

static snug_status translate_escape(translator *self)
{
    const char letter = self->at[1];
    if (letter == 's')
        return rewrite(self, 2, self->class_depth ? SPACES : "[" SPACES "]");
    if (letter == 'S')
        return rewrite(self, 2, self->class_depth ? NOT_SPACES : "[^" SPACES "]");
    if (letter == 'd' || letter == 'D')
        return write_property(self, 2, span_of("Nd"), letter == 'D');
    if (letter == 'v')
        return rewrite(self, 2, "\\x0b");
    if (comes(self, "\\p{") || comes(self, "\\P{"))
        return translate_property(self);
    if (letter == 'u' && strspn(self->at + 2, "0123456789abcdefABCDEF") >= 4) {
        TRY(rewrite(self, 2, "\\x{"));
        TRY(copy(self, 4));
        return rewrite(self, 0, "}");
    }
    if (comes(self, "\\x{") && strchr(self->at, '}'))
        return copy(self, strchr(self->at, '}') + 1 - self->at);
    if (letter == 'x' && self->at[2] >= '0' && self->at[2] <= '7' && isxdigit((uint8_t)self->at[3]))
        return copy(self, 4);
    if (!letter || (isalnum((uint8_t)letter) && !strchr("tnrfaeAzZ", letter)))
        return refuse_syntax(self, 2);
    return copy(self, 2);
}

/* Oniguruma takes a class within a class as their union. */
static snug_status translate_in_class(translator *self)
{
    if (comes(self, "&&") || comes(self, "[:") || comes(self, "[^") || comes(self, "[]") || comes(self, "[-"))
        return refuse_syntax(self, 2);
    if (*self->at != '[' && *self->at != ']')
        return copy(self, 1);
    self->class_depth += *self->at == '[' ? 1 : -1;
    if (self->class_depth && comes(self, "]-"))
        return refuse_syntax(self, 2);
    return rewrite(self, 1, self->class_depth ? "" : "]");
}

static snug_status translate_group(translator *self)
{
    static const char *const known[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:"};
    if (self->out.bytes == 0 && comes(self, "(?i)"))
        return copy(self, 4);
    if (self->group_depth == MAX_GROUP_DEPTH)
        return refuse_syntax(self, 1);
    self->groups[self->group_depth++] = self->out.bytes;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (comes(self, known[i]))
            return rewrite(self, (int64_t)strlen(known[i]), known[i]);
    return comes(self, "(?") || comes(self, "(*") ? refuse_syntax(self, 3) : rewrite(self, 1, "(?:");
}

/* In Oniguruma, {n,m}+ and {n}? repeat the repetition, where in PCRE2 they make it possessive and lazy. */
static snug_status translate_repetition(translator *self)
{
    const int64_t inside = (int64_t)strspn(self->at + 1, "0123456789,");
    const bool has_comma = memchr(self->at + 1, ',', (size_t)inside) != NULL;
    if (self->at[1 + inside] != '}' || inside == has_comma) {
        self->atom = self->out.bytes;
        return rewrite(self, 1, "\\{");
    }
    TRY(rewrite(self, 1, self->at[1] == ',' ? "{0" : "{"));
    TRY(copy(self, inside + 1));
    if (*self->at != '+' && (*self->at != '?' || has_comma))
        return SNUG_OK;
    const int64_t repeated = self->out.bytes - self->atom;
    TRY(rewrite(self, 0, "(?:"));
    char *atom = (char *)self->out.data + self->atom;
    memmove(atom + 3, atom, (size_t)repeated);
    memcpy(atom, (const char[]){'(', '?', ':'}, 3);
    return rewrite(self, 0, ")");
}

static snug_status translate_next(translator *self)
{
    const char next = *self->at;
    if (!self->class_depth && !strchr("{*+?", next) && !is_continuation_byte(next))
        self->atom = next == ')' && self->group_depth ? self->groups[--self->group_depth] : self->out.bytes;
    if (next == '\\')
        return translate_escape(self);
    if (self->class_depth)
        return translate_in_class(self);
    if (comes(self, "[]") || comes(self, "[^]"))
        return refuse_syntax(self, 3);
    self->class_depth = next == '[';
    return next == '(' ? translate_group(self) : next == '{' ? translate_repetition(self) : copy(self, 1);
}

static void *allocate_for_pcre(size_t bytes, void *data)
{
    return ledger_allocate(data, (int64_t)bytes);
}

static void release_for_pcre(void *block, void *data)
{
    ledger_release(data, block, 0);
}

static snug_status translate(translator self, program *out_program)
{
    snug_status status = SNUG_OK;
    while (*self.at && !status)
        status = translate_next(&self);
    status = status ? status : compile(self.file, span_in(&self.out), self.general, out_program);
    out_program->is_native = !status && pcre2_jit_compile(out_program->code, PCRE2_JIT_COMPLETE) == 0;
    buffer_free(self.memory, &self.out);
    return status;
}

snug_status pattern_compile(ledger *memory, json_file *file, const char *expression, pattern *out_pattern)
{
    *out_pattern = (pattern){.host = memory->host, .path = file->path};
    if (strlen(expression) > MAX_EXPRESSION_BYTES)
        json_refuse(file, "pattern", "is longer than the limit of %d bytes", MAX_EXPRESSION_BYTES);
    TRY(file->status);
    pcre2_general_context *general = pcre2_general_context_create(allocate_for_pcre, release_for_pcre, memory);
    if (!general)
        return SNUG_OUT_OF_MEMORY;
    translator self = {.memory = memory, .file = file, .at = expression, .general = general};
    snug_status status = translate(self, &out_pattern->plain);
    self.doubted = &out_pattern->doubted;
    status = status ? status : translate(self, &out_pattern->extended);
    pcre2_general_context_free(general);
    return status;
}

snug_status read_span(ledger *memory, json_file *file, const json_t *object, const char *key, const char *fallback,
                      span *out_text)
{
    const char *text = json_read_text(file, object, key, fallback);
    if (!text)
        json_refuse(file, key, "is missing");
    TRY(file->status);
    if (!(text = ledger_format(memory, "%s", text)))
        return SNUG_OUT_OF_MEMORY;
    *out_text = span_of(text);
    return SNUG_OK;
}

snug_status pattern_read(ledger *memory, json_file *file, const json_t *step, pattern *out_pattern)
{
    const json_t *given = json_member(step, "pattern");
    const char *expression = json_read_text(file, given, "Regex", NULL);
    if (expression)
        return pattern_compile(memory, file, expression, out_pattern);
    TRY(read_span(memory, file, given, "String", "", &out_pattern->literal));
    if (out_pattern->literal.length == 0)
        json_refuse(file, "pattern", "is missing or empty");
    return file->status;
}

void pattern_close(pattern *self)
{
    program_close(&self->plain);
    program_close(&self->extended);
}

void doubts_add(doubts *all, const pattern *source)
{
    all->has_any |= source->doubted.has_any;
    for (size_t i = 0; i < sizeof all->bits; i++)
        all->bits[i] |= source->doubted.bits[i];
}

int32_t doubts_find(const doubts *all, span text)
{
    for (int64_t place = 0; all->has_any && place < text.length;) {
        const int32_t code = next_character(text, &place), range = recent_find(code);
        if (range >= 0 && all->bits[range / 8] >> range % 8 & 1)
            return code;
    }
    return 0;
}

static bool find_character(span text, bool (*has)(int32_t), int64_t from, int64_t *out_start, int64_t *out_end)
{
    for (int64_t start = from; start < text.length; start = from)
        if (has(next_character(text, &from))) {
            *out_start = start;
            *out_end = from;
            return true;
        }
    return false;
}

static bool has_recent(span text)
{
    for (int64_t place = 0; place < text.length;) {
        const int32_t code = next_character(text, &place);
        if (code >= 0x80 && recent_find(code) >= 0)
            return true;
    }
    return false;
}

/* Gives the text's length for both places if there is no match. */
static bool find_match(segments *walk, int64_t from, int64_t *out_start, int64_t *out_end)
{
    const pattern *self = walk->pattern;
    const PCRE2_SPTR text = (PCRE2_SPTR)walk->text.text;
    const size_t length = (size_t)walk->text.length;
    *out_start = *out_end = walk->text.length;
    if (self->has)
        return find_character(walk->text, self->has, from, out_start, out_end);
    if (!self->plain.code) {
        const int64_t found = span_find(walk->text, self->literal, from);
        if (found >= 0)
            *out_end = (*out_start = found) + self->literal.length;
        return found >= 0;
    }
    if (!walk->program)
        walk->program = has_recent(walk->text) ? &self->extended : &self->plain;
    const program *chosen = walk->program;
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    if (chosen->is_native)
        result = pcre2_jit_match(chosen->code, text, length, (size_t)from, 0, chosen->match, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(chosen->code, text, length, (size_t)from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, chosen->match,
                             NULL);
    if (result == PCRE2_ERROR_NOMEMORY)
        walk->status = SNUG_OUT_OF_MEMORY;
    else if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        walk->status = REFUSE(self->host, "a regular expression in %s takes too long on this text", self->path);
    if (result < 0)
        return false;
    const PCRE2_SIZE *places = pcre2_get_ovector_pointer(chosen->match);
    *out_start = (int64_t)places[0];
    *out_end = (int64_t)places[1];
    return true;
}

bool next_segment(segments *walk)
{
    walk->start = walk->end;
    if (!walk->has_waiting_match) {
        int64_t start, from = walk->start;
        bool found = find_match(walk, from, &start, &walk->waiting_end);
        /* An empty match where the last one ended does not count. */
        if (found && walk->has_matched && walk->waiting_end == from && (found = from < walk->text.length)) {
            next_character(walk->text, &from);
            found = find_match(walk, from, &start, &walk->waiting_end);
        }
        walk->has_waiting_match = found;
        if (!found || start > walk->start) {
            walk->end = start;
            walk->is_match = false;
            return !walk->status && walk->end > walk->start;
        }
    }
    walk->end = walk->waiting_end;
    walk->has_waiting_match = false;
    walk->is_match = walk->has_matched = true;
    return true;
}
