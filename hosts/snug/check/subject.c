#include "subject.h"

#include <dlfcn.h>
#include <limits.h>
#include <snug/snug.h>
#include <stdio.h>
#include <stdlib.h>

subject tested;

static void search_folder(const char *folder, size_t length, const char *pattern, glob_t *found)
{
    if (found->gl_pathc || length == 0 || length >= PATH_MAX || folder[0] != '/')
        return;
    char whole[3 * PATH_MAX], *end = whole;
    for (size_t i = 0; i < length; *end++ = folder[i++])
        if (strchr("*?[\\", folder[i]))
            *end++ = '\\';
    snprintf(end, PATH_MAX, "/%s", pattern);
    globfree(found);
    glob(whole, 0, NULL, found);
}

glob_t find_plugin_files(const char *pattern)
{
    glob_t found = {0};
    for (const char *path = getenv("SNUG_PLUGIN_PATH"); path && *path;) {
        const size_t length = strcspn(path, ":");
        search_folder(path, length, pattern, &found);
        path += length + (path[length] == ':');
    }
    Dl_info library;
    char beside[PATH_MAX + sizeof "/snug"];
    if (dladdr(snug_version(), &library) && realpath(library.dli_fname, beside)) {
        memcpy(strrchr(beside, '/'), "/snug", sizeof "/snug");
        search_folder(beside, strlen(beside), pattern, &found);
    }
    return found;
}

const snug_plugin *open_plugin(const char *path)
{
    if (strcmp(path, tested.path) == 0 && !tested.plugin)
        doing("loading %s", path);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library)
        refuse("cannot load the plugin: %s", dlerror());
    void *symbol = dlsym(library, "snug_plugin_main");
    if (!symbol)
        refuse("%s is no Snug plugin, as it does not export snug_plugin_main", path);
    const snug_plugin *(*plugin_main)(void);
    memcpy(&plugin_main, &symbol, sizeof symbol);
    const snug_plugin *plugin = plugin_main();
    if (!plugin || plugin->size < sizeof *plugin)
        flunk("snug_plugin_main gives no snug_plugin, or one without its size; use SNUG_PLUGIN");
    if (plugin->abi_version != SNUG_ABI_VERSION)
        flunk("it was built for ABI version %u, and this is version %d", plugin->abi_version, SNUG_ABI_VERSION);
    if (!plugin->entries || !plugin->entries[0])
        flunk("it offers no entry");
    return plugin;
}

bool is_kind(const snug_entry *entry, const char *kind)
{
    return strcmp(entry->kind, kind) == 0;
}

const snug_entry *installed_entry(const char *kind, const char *name)
{
    char file[200];
    snprintf(file, sizeof file, "%s_%s.so", kind, name);
    glob_t found = find_plugin_files(file);
    const snug_plugin *plugin = found.gl_pathc ? open_plugin(found.gl_pathv[0]) : tested.plugin;
    globfree(&found);
    for (const snug_entry *const *entry = plugin->entries; *entry; entry++)
        if (is_kind(*entry, kind) && strcmp((*entry)->name, name) == 0)
            return *entry;
    skip("it needs the %s plugin \"%s\", which is not installed", kind, name);
}

const snug_option *option_at(const snug_option *table, int index)
{
    for (; table && table->size && index > 0; index--)
        table = (const snug_option *)((const char *)table + table->size);
    return table && table->size ? table : NULL;
}

bool is_option_of(const snug_entry *entry, const char *set)
{
    const size_t length = strcspn(set, ".=");
    const snug_option *option;
    for (int i = 0; (option = option_at(entry->options, i)); i++)
        if (strlen(option->name) == length && strncmp(option->name, set, length) == 0)
            return true;
    return false;
}

const char *manifest_setting(const char *set)
{
    return strncmp(set, "manifest.", strlen("manifest.")) == 0 ? set + strlen("manifest.") : NULL;
}
