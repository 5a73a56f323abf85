/* What each weight is for, read from the forward graph rather than from names, so that it holds for any model. */
#ifndef OPTIMIZER_SHARED_LAYERS_H
#define OPTIMIZER_SHARED_LAYERS_H

#include <snug/optimizer.h>

/* A tied weight has several. A bias or a norm's scale has none. */
enum {
    USED_AS_EMBEDDING = 1,
    USED_AS_MATRICES = 2, /* a product reads its last two axes */
    USED_AS_FILTERS = 4,  /* as in a convolution: it is one matrix, with a row for each index of its first axis */
    USED_FOR_OUTPUT = 8   /* by a layer that no other follows */
};

/* For snug_optimizer.inspect. It takes `host->self`. */
void find_layers(snug_host *host, snug_graph *graph);
/* USED_* */
uint32_t uses_of_weight(const snug_host *host, const char *name);

#endif
