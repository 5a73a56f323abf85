#include "pre_tokenizer.h"

#include "byte_level.h"
#include "data/shared/check.h"
#include "steps.h"

#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
/* The inside of a class. */
#define WORD_LETTERS                                                                                                   \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{200c}\\x{200d}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}" \
    "\\x{1f170}-\\x{1f189}"

typedef enum step_kind { STEP_SPLIT, STEP_MARK_SPACES, STEP_SPELL_BYTES } step_kind;

/* What becomes of a match. */
typedef enum behavior {
    ISOLATED,
    REMOVED,
    CONTIGUOUS,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    BEHAVIOR_COUNT
} behavior;

typedef struct step {
    step_kind kind;
    pattern pattern;
    behavior behavior;
    bool inverts;
    span space; /* what a space becomes */
    prepend_scheme scheme;
    buffer result;
} step;

/* ---- Reading ---- */

static snug_status add(pre_tokenizer *self, step added)
{
    return buffer_append(self->memory, &self->steps, &added, sizeof added);
}

static step *last_step(const pre_tokenizer *self)
{
    return (step *)self->steps.data + BUFFER_COUNT(self->steps, step) - 1;
}

static snug_status add_split(pre_tokenizer *self, json_file *file, const char *expression, behavior kept, bool inverts)
{
    TRY(add(self, (step){STEP_SPLIT, .behavior = kept, .inverts = inverts}));
    return pattern_compile(self->memory, file, expression, &last_step(self)->pattern);
}

static snug_status add_class(pre_tokenizer *self, bool (*has)(int32_t), behavior kept)
{
    return add(self, (step){STEP_SPLIT, .pattern.has = has, .behavior = kept});
}

static behavior read_behavior(json_file *file, const json_t *given)
{
    static const char *const names[] = {"Isolated", "Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"};
    const char *name = json_read_text(file, given, "behavior", names[ISOLATED]);
    for (behavior known = 0; known < BEHAVIOR_COUNT; known++)
        if (strcmp(name, names[known]) == 0)
            return known;
    json_refuse(file, "behavior", "is \"%s\", which Snug does not know", name);
    return ISOLATED;
}

static snug_status read_character(ledger *memory, json_file *file, const json_t *given, const char *key,
                                  span *out_character)
{
    TRY(read_span(memory, file, given, key, NULL, out_character));
    if (count_characters(*out_character) != 1)
        json_refuse(file, key, "must be one character");
    return file->status;
}

snug_status read_metaspace(ledger *memory, json_file *file, const json_t *given, span *out_replacement,
                           prepend_scheme *out_scheme)
{
    const char *scheme = json_read_text(file, given, "prepend_scheme",
                                        json_read_flag(file, given, "add_prefix_space", true) ? "always" : "never");
    *out_scheme = strcmp(scheme, "always") == 0  ? PREPEND_ALWAYS
                  : strcmp(scheme, "first") == 0 ? PREPEND_FIRST
                                                 : PREPEND_NEVER;
    if (*out_scheme == PREPEND_NEVER && strcmp(scheme, "never") != 0)
        json_refuse(file, "prepend_scheme", "is \"%s\", which Snug does not know", scheme);
    return read_character(memory, file, given, "replacement", out_replacement);
}

static snug_status read_byte_level(pre_tokenizer *self, json_file *file, const json_t *given)
{
    if (json_read_flag(file, given, "add_prefix_space", true))
        TRY(add(self, (step){STEP_MARK_SPACES, .space = span_of(" "), .scheme = PREPEND_ALWAYS}));
    if (json_read_flag(file, given, "use_regex", true))
        TRY(add_split(self, file, GPT2_WORDS, ISOLATED, false));
    self->spells_bytes = true;
    return add(self, (step){.kind = STEP_SPELL_BYTES});
}

static snug_status read_step(pre_tokenizer *self, json_file *file, const json_t *given)
{
    step added = {.kind = STEP_SPLIT};
    if (step_is(given, "ByteLevel") && !self->spells_bytes)
        return read_byte_level(self, file, given);
    if (step_is(given, "BertPreTokenizer")) {
        TRY(add_class(self, is_white_space, REMOVED));
        return add_class(self, is_punctuation, ISOLATED);
    }
    if (step_is(given, "Whitespace"))
        return add_split(self, file, "[" WORD_LETTERS "]+|[^\\s" WORD_LETTERS "]+", REMOVED, true);
    if (step_is(given, "WhitespaceSplit"))
        return add_split(self, file, "\\S+", REMOVED, true);
    if (step_is(given, "Punctuation"))
        return add_class(self, is_punctuation, read_behavior(file, given));
    if (step_is(given, "Digits"))
        return add_class(self, is_number,
                         json_read_flag(file, given, "individual_digits", false) ? ISOLATED : CONTIGUOUS);
    if (step_is(given, "Split")) {
        added.behavior = read_behavior(file, given);
        added.inverts = json_read_flag(file, given, "invert", false);
        TRY(add(self, added));
        return pattern_read(self->memory, file, given, &last_step(self)->pattern);
    }
    if (step_is(given, "CharDelimiterSplit")) {
        added.behavior = REMOVED;
        TRY(read_character(self->memory, file, given, "delimiter", &added.pattern.literal));
        return add(self, added);
    }
    if (!step_is(given, "Metaspace"))
        return refuse_step(file, "pre_tokenizer", given);
    step marking = {.kind = STEP_MARK_SPACES};
    TRY(read_metaspace(self->memory, file, given, &marking.space, &marking.scheme));
    TRY(add(self, marking));
    added.behavior = MERGED_WITH_NEXT;
    added.pattern.literal = marking.space;
    return json_read_flag(file, given, "split", true) ? add(self, added) : SNUG_OK;
}

snug_status pre_tokenizer_read(ledger *memory, json_file *file, pre_tokenizer *out_parter)
{
    step_list steps;
    *out_parter = (pre_tokenizer){.memory = memory};
    TRY(list_steps(file, "pre_tokenizer", "pretokenizers", &steps));
    for (int32_t i = 0; i < steps.count; i++)
        TRY(read_step(out_parter, file, steps.items[i]));
    return file->status;
}

void pre_tokenizer_close(pre_tokenizer *self)
{
    for (int64_t i = 0; i < BUFFER_COUNT(self->steps, step); i++)
        pattern_close(&((step *)self->steps.data)[i].pattern);
}

void pre_tokenizer_add_doubts(const pre_tokenizer *self, doubts *all)
{
    for (int64_t i = 0; i < BUFFER_COUNT(self->steps, step); i++)
        doubts_add(all, &((const step *)self->steps.data)[i].pattern);
}

/* ---- Applying. Each step hands its pieces to the next as it finds them. ---- */

static snug_status apply_from(pre_tokenizer *self, int64_t index, span text, text_place place);

static bool joins(behavior rule, bool previous_is_match, bool is_match)
{
    return (rule == CONTIGUOUS && previous_is_match == is_match) ||
           (rule == MERGED_WITH_PREVIOUS && !previous_is_match && is_match) ||
           (rule == MERGED_WITH_NEXT && previous_is_match && !is_match);
}

static snug_status split(pre_tokenizer *self, int64_t index, span text, text_place place)
{
    const step *rule = (const step *)self->steps.data + index;
    segments walk = {.pattern = &rule->pattern, .text = text};
    int64_t start = 0; /* of the piece that is growing */
    for (bool previous_is_match = false; next_segment(&walk);) {
        const bool is_match = walk.is_match != rule->inverts;
        if (!joins(rule->behavior, previous_is_match, is_match)) {
            TRY(apply_from(self, index + 1, span_part(text, start, walk.start), start ? PLACE_INSIDE : place));
            start = rule->behavior == REMOVED && is_match ? walk.end : walk.start;
        }
        previous_is_match = is_match;
    }
    TRY(walk.status);
    return apply_from(self, index + 1, span_part(text, start, text.length), start ? PLACE_INSIDE : place);
}

static snug_status mark_spaces(ledger *memory, step *rule, span text, text_place place)
{
    const bool prepends = rule->scheme == PREPEND_FIRST ? place == PLACE_START
                                                        : rule->scheme == PREPEND_ALWAYS && place != PLACE_CONTINUATION;
    if (prepends && *text.text != ' ' && !span_starts_with(text, rule->space))
        TRY(append_span(memory, &rule->result, rule->space));
    for (const char *space; (space = memchr(text.text, ' ', (size_t)text.length));) {
        TRY(append_span(memory, &rule->result, span_part(text, 0, space - text.text)));
        TRY(append_span(memory, &rule->result, rule->space));
        text = span_part(text, space + 1 - text.text, text.length);
    }
    return append_span(memory, &rule->result, text);
}

static snug_status spell_bytes(ledger *memory, span text, buffer *out)
{
    TRY(buffer_reserve(memory, out, 2 * text.length));
    uint8_t *end = out->data;
    for (int64_t i = 0; i < text.length; i++) {
        const int32_t letter = letter_of_byte((uint8_t)text.text[i]);
        if (letter >= 0x80)
            *end++ = (uint8_t)(0xC0 | letter >> 6);
        *end++ = (uint8_t)(letter >= 0x80 ? 0x80 | (letter & 0x3F) : letter);
    }
    out->bytes = end - (uint8_t *)out->data;
    return SNUG_OK;
}

static snug_status apply_from(pre_tokenizer *self, int64_t index, span text, text_place place)
{
    if (text.length == 0)
        return SNUG_OK;
    if (index == BUFFER_COUNT(self->steps, step))
        return self->take(self->user, text);
    step *rule = (step *)self->steps.data + index;
    if (rule->kind == STEP_SPLIT)
        return split(self, index, text, place);
    rule->result.bytes = 0;
    TRY(rule->kind == STEP_MARK_SPACES ? mark_spaces(self->memory, rule, text, place)
                                       : spell_bytes(self->memory, text, &rule->result));
    return apply_from(self, index + 1, span_in(&rule->result), place);
}

snug_status pre_tokenize(pre_tokenizer *self, span text, text_place place)
{
    return apply_from(self, 0, text, place);
}
