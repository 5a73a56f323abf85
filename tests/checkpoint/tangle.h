/* The model "tangle": a random graph for each value of its option `seed`, with skips, views, dropout, batch norm and
 * tied weights. Its nodes are named by the option `prefix` and a number. It always has a weight called "w0". */
#ifndef CHECKPOINT_TANGLE_H
#define CHECKPOINT_TANGLE_H

#include <snug/plugin.h>

extern const snug_plugin tangle_plugin;

#endif
