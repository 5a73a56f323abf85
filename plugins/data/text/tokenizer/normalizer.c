#include "normalizer.h"

#include "charsmap.h"
#include "classes.h"
#include "data/shared/check.h"
#include "steps.h"

enum { MAX_GROWTH = 64, SPARE_GROWTH_BYTES = 4096, MAX_CONTENT_BYTES = 256 };

typedef enum step_kind { STEP_FORM, STEP_MAP, STEP_STRIP, STEP_REPLACE, STEP_PREPEND, STEP_CHARSMAP } step_kind;

/* Writes what a character becomes, and returns how many that is. */
typedef int32_t character_map(int32_t code, int32_t out[3]);

typedef struct step {
    step_kind kind;
    utf8proc_option_t form;
    character_map *map;
    bool strips_left, strips_right;
    pattern pattern;
    span content;
    charsmap charsmap;
} step;

static int32_t lowercase(int32_t code, int32_t out[3])
{
    out[0] = code >= 0x80 ? to_lower_case(code) : code >= 'A' && code <= 'Z' ? code + 'a' - 'A' : code;
    out[1] = 0x307;
    return code == 0x130 ? 2 : 1; /* the one letter whose lower case is two: i and a dot */
}

static int32_t drop_marks(int32_t code, int32_t out[3])
{
    out[0] = code;
    return code < 0x300 || !is_mark(code);
}

static int32_t drop_nonspacing_marks(int32_t code, int32_t out[3])
{
    out[0] = code;
    return code < 0x300 || !is_nonspacing_mark(code);
}

static int32_t drop_controls(int32_t code, int32_t out[3])
{
    out[0] = is_white_space(code) ? ' ' : code;
    return (code >= ' ' && code < 0x7F) || !is_control(code);
}

static int32_t space_chinese(int32_t code, int32_t out[3])
{
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    bool is_chinese = false;
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks && code >= blocks[i][0]; i++)
        is_chinese = code <= blocks[i][1];
    out[0] = out[2] = is_chinese ? ' ' : code;
    out[1] = code;
    return is_chinese ? 3 : 1;
}

/* ---- Reading ---- */

static snug_status add(normalizer *self, step added)
{
    return buffer_append(self->memory, &self->steps, &added, sizeof added);
}

static snug_status read_bert(normalizer *self, json_file *file, const json_t *given)
{
    const bool lowercases = json_read_flag(file, given, "lowercase", true);
    if (json_read_flag(file, given, "clean_text", true))
        TRY(add(self, (step){STEP_MAP, .map = drop_controls}));
    if (json_read_flag(file, given, "handle_chinese_chars", true))
        TRY(add(self, (step){STEP_MAP, .map = space_chinese}));
    if (json_read_flag(file, given, "strip_accents", lowercases)) {
        TRY(add(self, (step){STEP_FORM, .form = UTF8PROC_DECOMPOSE}));
        TRY(add(self, (step){STEP_MAP, .map = drop_nonspacing_marks}));
    }
    return lowercases ? add(self, (step){STEP_MAP, .map = lowercase}) : SNUG_OK;
}

static snug_status read_content(normalizer *self, json_file *file, const json_t *given, const char *key, step *added)
{
    TRY(read_span(self->memory, file, given, key, NULL, &added->content));
    if (added->content.length > MAX_CONTENT_BYTES)
        json_refuse(file, key, "is longer than the limit of %d bytes", MAX_CONTENT_BYTES);
    return file->status;
}

static snug_status read_step(normalizer *self, json_file *file, const json_t *given)
{
    static const struct {
        const char *type;
        step step;
    } known[] = {
        {"NFC", {STEP_FORM, .form = UTF8PROC_COMPOSE}},
        {"NFD", {STEP_FORM, .form = UTF8PROC_DECOMPOSE}},
        {"NFKC", {STEP_FORM, .form = UTF8PROC_COMPOSE | UTF8PROC_COMPAT}},
        {"NFKD", {STEP_FORM, .form = UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT}},
        {"Lowercase", {STEP_MAP, .map = lowercase}},
        {"StripAccents", {STEP_MAP, .map = drop_marks}},
        {"Strip", {.kind = STEP_STRIP}},
        {"Replace", {.kind = STEP_REPLACE}},
        {"Prepend", {.kind = STEP_PREPEND}},
        {"Precompiled", {.kind = STEP_CHARSMAP}},
    };
    if (step_is(given, "BertNormalizer"))
        return read_bert(self, file, given);
    size_t row = 0;
    while (!step_is(given, known[row].type))
        if (++row == sizeof known / sizeof *known)
            return refuse_step(file, "normalizer", given);
    TRY(add(self, known[row].step));
    step *added = (step *)self->steps.data + BUFFER_COUNT(self->steps, step) - 1;
    switch (added->kind) {
    case STEP_STRIP:
        added->strips_left = json_read_flag(file, given, "strip_left", true);
        added->strips_right = json_read_flag(file, given, "strip_right", true);
        return SNUG_OK;
    case STEP_REPLACE:
        TRY(pattern_read(self->memory, file, given, &added->pattern));
        return read_content(self, file, given, "content", added);
    case STEP_PREPEND: return read_content(self, file, given, "prepend", added);
    case STEP_CHARSMAP: return charsmap_read(self->memory, file, given, &added->charsmap);
    default: return SNUG_OK;
    }
}

snug_status normalizer_read(ledger *memory, json_file *file, normalizer *out_normalizer)
{
    step_list steps;
    *out_normalizer = (normalizer){.memory = memory, .path = file->path};
    TRY(list_steps(file, "normalizer", "normalizers", &steps));
    for (int32_t i = 0; i < steps.count; i++)
        TRY(read_step(out_normalizer, file, steps.items[i]));
    return file->status;
}

void normalizer_close(normalizer *self)
{
    for (int64_t i = 0; i < BUFFER_COUNT(self->steps, step); i++)
        pattern_close(&((step *)self->steps.data)[i].pattern);
}

void normalizer_add_doubts(const normalizer *self, doubts *all)
{
    for (int64_t i = 0; i < BUFFER_COUNT(self->steps, step); i++)
        doubts_add(all, &((const step *)self->steps.data)[i].pattern);
}

/* ---- Applying ---- */

static snug_status append_in_form(normalizer *self, span text, utf8proc_option_t form, buffer *out)
{
    form |= UTF8PROC_STABLE;
    int64_t count = text.length, room;
    do {
        room = count;
        TRY(buffer_reserve(self->memory, &self->codes, (room + 1) * (int64_t)sizeof(int32_t)));
        count = utf8proc_decompose((const uint8_t *)text.text, text.length, self->codes.data, room, form);
    } while (count > room);
    return buffer_append(self->memory, out, self->codes.data,
                         utf8proc_reencode(self->codes.data, snug_max(count, 0), form));
}

static snug_status append_around_unnormalized(normalizer *self, span text, utf8proc_option_t form, buffer *out)
{
    int64_t done = 0;
    for (int64_t start = 0, end = 0; start < text.length; start = end) {
        if (!is_unnormalized(next_character(text, &end)))
            continue;
        TRY(append_in_form(self, span_part(text, done, start), form, out));
        TRY(append_span(self->memory, out, span_part(text, start, end)));
        done = end;
    }
    return append_in_form(self, span_part(text, done, text.length), form, out);
}

/* ASCII is in every form, but its last letter may take the accents that follow. */
static snug_status apply_form(normalizer *self, span text, utf8proc_option_t form, buffer *out)
{
    for (int64_t done = 0, end; done < text.length; done = end) {
        int64_t start = done;
        while (start < text.length && !(text.text[start] & 0x80))
            start++;
        for (end = start; end < text.length && text.text[end] & 0x80;)
            end++;
        start -= start > done && end > start;
        TRY(append_span(self->memory, out, span_part(text, done, start)));
        TRY(append_around_unnormalized(self, span_part(text, start, end), form, out));
    }
    return SNUG_OK;
}

static snug_status apply_map(ledger *memory, span text, character_map *map, buffer *out)
{
    int32_t codes[3];
    for (int64_t place = 0; place < text.length;) {
        if (out->bytes + (int64_t)sizeof codes > out->capacity)
            TRY(buffer_reserve(memory, out, out->bytes + text.length - place + (int64_t)sizeof codes));
        const int32_t count = map(next_character(text, &place), codes);
        for (int32_t i = 0; i < count; i++) {
            uint8_t *end = (uint8_t *)out->data + out->bytes;
            *end = (uint8_t)codes[i];
            out->bytes += codes[i] < 0x80 ? 1 : utf8proc_encode_char(codes[i], end);
        }
    }
    return SNUG_OK;
}

static snug_status apply(normalizer *self, const step *rule, span text, buffer *out)
{
    segments walk = {.pattern = &rule->pattern, .text = text};
    switch (rule->kind) {
    case STEP_FORM: return apply_form(self, text, rule->form, out);
    case STEP_MAP: return apply_map(self->memory, text, rule->map, out);
    case STEP_CHARSMAP: return charsmap_apply(self->memory, &rule->charsmap, text, out);
    case STEP_STRIP:
        text = rule->strips_left ? without_leading(text, is_white_space) : text;
        return append_span(self->memory, out, rule->strips_right ? without_trailing(text, is_white_space) : text);
    case STEP_PREPEND: TRY(append_span(self->memory, out, rule->content)); return append_span(self->memory, out, text);
    default:
        while (next_segment(&walk))
            TRY(append_span(self->memory, out, walk.is_match ? rule->content : span_part(text, walk.start, walk.end)));
        return walk.status;
    }
}

snug_status normalize(normalizer *self, span text, bool continues, span *out_text)
{
    const int64_t most = MAX_GROWTH * text.length + SPARE_GROWTH_BYTES;
    for (int64_t i = 0, turn = 0; i < BUFFER_COUNT(self->steps, step) && text.length; i++) {
        step rule = ((const step *)self->steps.data)[i];
        rule.strips_left &= !continues;
        if (continues && rule.kind == STEP_PREPEND)
            continue;
        buffer *out = &self->results[turn++ % 2];
        out->bytes = 0;
        TRY(apply(self, &rule, text, out));
        text = span_in(out);
        if (text.length > most)
            return REFUSE(self->memory->host, "the normalizer in %s makes a text over %d times as long", self->path,
                          MAX_GROWTH);
    }
    *out_text = text;
    return SNUG_OK;
}
