/* A plugin of each kind, all named "mine". They are right, but for the one mistake that is asked for. */
#ifndef TESTS_MISTAKES_H
#define TESTS_MISTAKES_H

#include <snug/plugin.h>

extern const char *mistake;

static inline bool makes(const char *name)
{
    return strcmp(mistake, name) == 0;
}

#define ENTRY(kind, name, options, type, ...)                                                             \
    &(const snug_entry)                                                                                   \
    {                                                                                                     \
        sizeof(snug_entry), kind, name, "", options, &(const type){sizeof(type), __VA_ARGS__}, NULL, NULL \
    }

/* The kinds that build a graph, and the others. Both lists end with NULL. */
extern const snug_entry *const builders[], *const services[];
/* Likewise those that drive a run, of which the holdout takes the place of the bundled one. */
extern const snug_entry *const drivers[];
/* These take the place of a bundled plugin, or cannot be loaded, so each is added for its own mistake only. */
const snug_entry *entry_for_mistake(void);

#endif
