#include "machine.h"

#include "data/shared/unicode.h"

#include <stdarg.h>
#include <stdio.h>

enum { BLOCK_BYTES = 1 << 16, ALIGNMENT = 8, LEAST_ROOM = 4 };

typedef struct block {
    struct block *older;
    int64_t bytes;
    char data[];
} block;

static _Noreturn void escape(machine *vm, snug_status status)
{
    vm->status = status;
    longjmp(vm->escape, 1);
}

/* Keeps the first block, which is all that most renderings need. */
static void empty_arena(machine *vm)
{
    for (block *gone; (gone = vm->arena.newest) && (gone->older || gone->bytes > BLOCK_BYTES);) {
        vm->arena.newest = gone->older;
        ledger_release(vm->memory, gone, (int64_t)sizeof *gone + gone->bytes);
    }
    vm->arena.used = vm->arena.total = 0;
}

snug_status machine_run(machine *vm, void (*work)(machine *vm, void *user), void *user)
{
    empty_arena(vm);
    vm->text.bytes = vm->steps = 0;
    vm->depth = 0;
    vm->line = 1;
    vm->status = SNUG_OK;
    if (setjmp(vm->escape) == 0)
        work(vm, user);
    return vm->status;
}

void fail(machine *vm, const char *format, ...)
{
    const int used = snprintf(vm->error, sizeof vm->error, "line %d: ", vm->line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(vm->error + used, sizeof vm->error - (size_t)used, format, arguments);
    va_end(arguments);
    make_printable(vm->error);
    escape(vm, SNUG_BAD_INPUT);
}

void lack(machine *vm, const char *what, span name)
{
    fail(vm, "Snug's Jinja lacks %s \"%.*s\"", what, (int)snug_min(name.length, 80), name.text);
}

void spend(machine *vm, int64_t steps)
{
    if ((vm->steps += steps) > MAX_RENDER_STEPS)
        fail(vm, "it takes more than the limit of %d steps", MAX_RENDER_STEPS);
}

void descend(machine *vm)
{
    spend(vm, 1);
    if (++vm->depth > MAX_NESTING)
        fail(vm, "it nests deeper than the limit of %d", MAX_NESTING);
}

void ascend(machine *vm)
{
    vm->depth--;
}

static void check_size(machine *vm, int64_t more)
{
    if (vm->arena.total + vm->text.bytes + more > MAX_RENDER_BYTES)
        fail(vm, "it needs more than the limit of %d MiB", MAX_RENDER_BYTES >> 20);
}

void *allocate(machine *vm, int64_t bytes)
{
    arena *pool = &vm->arena;
    bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!pool->newest || pool->used + bytes > pool->newest->bytes) {
        const int64_t size = snug_max(bytes, BLOCK_BYTES);
        check_size(vm, size);
        block *added = ledger_allocate(vm->memory, (int64_t)sizeof *added + size);
        if (!added)
            escape(vm, SNUG_OUT_OF_MEMORY);
        added->older = pool->newest;
        added->bytes = size;
        *pool = (arena){added, 0, pool->total + size};
    }
    pool->used += bytes;
    return memset(pool->newest->data + pool->used - bytes, 0, (size_t)bytes);
}

void *with_room(machine *vm, void *items, int64_t count, int64_t item_bytes)
{
    if (count > 0 && (count < LEAST_ROOM || (count & (count - 1))))
        return items;
    void *grown = allocate(vm, snug_max(2 * count, LEAST_ROOM) * item_bytes);
    return count ? memcpy(grown, items, (size_t)(count * item_bytes)) : grown;
}

void write_span(machine *vm, span text)
{
    spend(vm, 1 + text.length / BYTES_PER_STEP);
    check_size(vm, text.length);
    if (text.length && append_span(vm->memory, &vm->text, text))
        escape(vm, SNUG_OUT_OF_MEMORY);
}

void write_text(machine *vm, const char *text)
{
    write_span(vm, span_of(text));
}

void write_character(machine *vm, int32_t code)
{
    char bytes[4];
    write_span(vm, (span){bytes, utf8proc_encode_char(code, (uint8_t *)bytes)});
}

void write_formatted(machine *vm, const char *format, ...)
{
    char text[400]; /* holds any double in full */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    write_text(vm, text);
}

span take_written(machine *vm, int64_t start)
{
    const span written = span_part(span_in(&vm->text), start, vm->text.bytes);
    vm->text.bytes = start;
    return (span){memcpy(allocate(vm, written.length + 1), written.text, (size_t)written.length), written.length};
}

bool span_is_among(span text, const char *words)
{
    for (int64_t length; *words; words += length + (words[length] == '|')) {
        length = (int64_t)strcspn(words, "|");
        if (span_equals(text, (span){words, length}))
            return true;
    }
    return false;
}
