/* Tells the user what is not split. */
#include "tensor.h"

#include <stdio.h>

enum { MOST_NAMED = 4 };

typedef struct node_list {
    int32_t count;
    const snug_node *last;
    char text[MOST_NAMED * 128];
} node_list;

/* The nodes of one module, and the chunks of a recurrent layer, count as one. */
static void list_node(node_list *list, const snug_node *node)
{
    if (list->last && list->last->op == node->op && node->name[0] && strcmp(list->last->name, node->name) == 0)
        return;
    const size_t used = strlen(list->text);
    list->last = node;
    if (list->count++ < MOST_NAMED)
        snprintf(list->text + used, sizeof list->text - used, "%s%.30s \"%.80s\"", used ? ", " : "", node->op->name,
                 node->name);
}

static const char *list_text(node_list *list)
{
    const size_t used = strlen(list->text);
    if (list->count > MOST_NAMED)
        snprintf(list->text + used, sizeof list->text - used, " and %d more", list->count - MOST_NAMED);
    return list->text;
}

static bool gathers_an_input(const split_plan *plan, const node_plan *reader)
{
    for (int32_t i = 0; i < reader->node->inputs.count; i++) {
        const value_plan *value = &plan->values[reader->node->inputs.items[i]];
        if (value->made.block &&
            !(same_cut(value->made, input_cut(reader->chosen, i)) && value->pieces == reader->pieces))
            return true;
    }
    return false;
}

void report(const split_plan *plan)
{
    snug_host *host = plan->host;
    node_list whole = {0}, gathering = {0};
    bool any_split = false;
    for (const node_plan *node = plan->nodes; node < plan->nodes + plan->node_count; node++) {
        any_split |= node->chosen.way != NULL;
        if (!node->chosen.way && is_main_work(plan, node))
            list_node(&whole, node->node);
        if (gathers_an_input(plan, node))
            list_node(&gathering, node->node);
    }
    const int32_t ranks = plan->division->ranks;
    if (!any_split)
        host->log(host, SNUG_LOG_WARNING,
                  "parallel.tensor: no layer can be split among %d ranks, so each computes the whole model; use "
                  "parallel.data or parallel.pipeline",
                  ranks);
    else if (whole.count)
        host->log(host, SNUG_LOG_NOTE,
                  "parallel.tensor: these are not split among the %d ranks, and are replicated: %s", ranks,
                  list_text(&whole));
    if (gathering.count)
        host->log(host, SNUG_LOG_NOTE, "parallel.tensor: the ranks gather their shares for %s", list_text(&gathering));
}
