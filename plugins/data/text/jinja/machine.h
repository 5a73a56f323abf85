/* What compiling and rendering run on: memory that is freed whole, limits, and errors that jump straight out. */
#ifndef JINJA_MACHINE_H
#define JINJA_MACHINE_H

#include "../characters.h"
#include "data/shared/check.h"

#include <setjmp.h>
#include <time.h>

enum {
    MAX_TEMPLATE_BYTES = 1 << 20,
    MAX_RENDER_BYTES = 128 << 20,
    MAX_RENDER_STEPS = 20000000,
    MAX_NESTING = 256,
    BYTES_PER_STEP = 16
};

typedef struct arena {
    struct block *newest;
    int64_t used, total;
} arena;

typedef struct machine {
    ledger *memory;
    arena arena;
    /* The output. A string is also built at its end, and then taken off. */
    buffer text;
    int64_t steps;
    int32_t depth, line;
    time_t now; /* for strftime_now; the caller's to set */
    bool has_read_clock;
    jmp_buf escape;
    snug_status status;
    char error[320];
} machine;

/* Calls `work`, with an empty arena and text. */
snug_status machine_run(machine *vm, void (*work)(machine *vm, void *user), void *user);

_Noreturn void fail(machine *vm, const char *format, ...) SNUG_PRINTF(2);
/* For what is valid Jinja, such as: "the filter", "wordwrap". */
_Noreturn void lack(machine *vm, const char *what, span name);
void spend(machine *vm, int64_t steps);
/* Around each level of recursion. */
void descend(machine *vm);
void ascend(machine *vm);

/* Zeroed. */
void *allocate(machine *vm, int64_t bytes);
/* Makes room for one more in an array that has only ever grown this way. */
void *with_room(machine *vm, void *items, int64_t count, int64_t item_bytes);

void write_span(machine *vm, span text);
void write_text(machine *vm, const char *text);
void write_character(machine *vm, int32_t code);
void write_formatted(machine *vm, const char *format, ...) SNUG_PRINTF(2);
/* Moves what was written from `start` on into the arena, with a zero after it. */
span take_written(machine *vm, int64_t start);

/* Python's str.isspace. */
static inline bool is_python_space(int32_t code)
{
    return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

static inline bool span_is(span text, const char *word)
{
    return text.length > 0 && *text.text == *word && span_equals(text, span_of(word));
}

/* `words` is like "a|b|c". */
bool span_is_among(span text, const char *words);

#endif
