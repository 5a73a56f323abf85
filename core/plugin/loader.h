/* Finds plugin files, opens them and checks what they offer. Libraries stay loaded for the runtime's life. */
#pragma once

#include "manifest/settings.h"

/* An entry with its structs brought to today's size. */
typedef struct entry {
    snug_entry offered;
    const struct library *library;
    void *self; /* what its instances start with */
} entry;

typedef struct library {
    const char *path;
    const snug_plugin *plugin;
    LIST(entry *) entries;
} library;

typedef LIST(const library *) library_list;

typedef struct loader {
    pool *pool;
    library_list opened;
    library_list embedded; /* added by the program */
    LIST(const char *) folders;
} loader;

snug_status loader_init(loader *loader, pool *pool);
snug_status loader_embed(loader *loader, const snug_plugin *plugin, void *self);
snug_status loader_open(loader *loader, const char *path, const library **out_library);

/* Looks in `listed`, last first, and then for KIND_NAME.so in the folders. */
snug_status loader_find(loader *loader, const library_list *listed, const char *kind, const char *name,
                        const entry **out);
bool loader_find_file(const loader *loader, const char *kind, const char *name, char path[PATH_MAX]);
#define loader_has_file(loader, kind, name) loader_find_file(loader, kind, name, (char[PATH_MAX]){0})

/* The entries of the listed and of all installed files, as report.h has them, in `pool`. */
snug_status loader_list(loader *loader, pool *pool, const library_list *listed, const snug_listed **out);
