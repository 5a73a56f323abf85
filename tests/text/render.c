#include "render.h"

#include "data/text/jinja/jinja.h"

#include <stdlib.h>

enum { NOON_ON_2_JANUARY_2000 = 946814400 };

typedef struct block {
    struct block *next, **link;
} block;

static void *allocate_block(snug_host *host, int64_t bytes)
{
    block **first = host->self, *added = calloc(1, sizeof *added + (size_t)bytes);
    *added = (block){*first, first};
    if (added->next)
        added->next->link = &added->next;
    *first = added;
    return added + 1;
}

static void release_block(snug_host *host, void *memory)
{
    block *gone = (block *)memory - 1;
    (void)host;
    *gone->link = gone->next;
    if (gone->next)
        gone->next->link = gone->link;
    free(gone);
}

json_t *render_template(const char *source, size_t bytes, json_t *variables)
{
    block *blocks = NULL;
    snug_host host = {.size = sizeof host, .self = &blocks, .allocate = allocate_block, .release = release_block};
    ledger memory = {.host = &host};
    jinja_template template;
    span text = {0};
    snug_status status = jinja_compile(&memory, (span){source, (int64_t)bytes}, &template);
    template.machine.now = NOON_ON_2_JANUARY_2000;
    if (!status)
        status = jinja_render(&template, variables, &text);
    json_t *result = status ? json_pack("{ss}", "error", template.machine.error)
                            : json_pack("{ss%}", "text", text.text, (size_t)text.length);
    for (block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
    return result;
}
