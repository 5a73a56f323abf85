#include "plugin/loader.h"

#include <dlfcn.h>
#include <glob.h>
#include <libgen.h>
#include <link.h>
#include <snug/adapter.h>
#include <snug/checkpoint.h>
#include <snug/comm.h>
#include <snug/data.h>
#include <snug/device.h>
#include <snug/generator.h>
#include <snug/holdout.h>
#include <snug/loss.h>
#include <snug/optimizer.h>
#include <snug/parallel.h>
#include <snug/precision.h>
#include <snug/quantizer.h>
#include <snug/rewrite.h>
#include <snug/scaler.h>
#include <snug/schedule.h>
#include <snug/trainer.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct kind {
    const char *name;
    size_t table_bytes;
    size_t required[6]; /* offsets of the pointers that must be set */
} kind;

/* The rest are the slots that are required; `size` stands for none. */
#define KIND(name, type, ...)                                                            \
    {                                                                                    \
        name, sizeof(type), SLOTS(type, __VA_ARGS__, size, size, size, size, size, size) \
    }
#define SLOTS(t, a, b, c, d, e, f, ...)                                                                \
    {                                                                                                  \
        offsetof(t, a), offsetof(t, b), offsetof(t, c), offsetof(t, d), offsetof(t, e), offsetof(t, f) \
    }
static const kind kinds[] = {
    KIND("adapter", snug_adapter, keep, adapt, initialize, configuration),
    KIND("checkpoint", snug_checkpoint, schedule),
    KIND("comm", snug_comm, join, add_group, start, finish, abort),
    KIND("data", snug_data, describe, bind, read),
    KIND("device", snug_device, describe, allocate, release, copy, zero, synchronize),
    KIND("generator", snug_generator, generate),
    KIND("holdout", snug_holdout, divide, find),
    KIND("kernel", snug_kernels, device, choose),
    KIND("loss", snug_loss, target_type, emit),
    KIND("model", snug_model, describe, build, initialize),
    KIND("operator", snug_operators, tables),
    KIND("optimizer", snug_optimizer, update),
    KIND("parallel", snug_parallel, size),
    KIND("precision", snug_precision, size),
    KIND("quantizer", snug_quantizer, choose, dequantize, quantize),
    KIND("report", snug_report, write),
    KIND("rewrite", snug_rewrite, run),
    KIND("scaler", snug_scaler, size),
    KIND("schedule", snug_schedule, rate),
    KIND("trainer", snug_trainer, train, resume, find_weights),
};

snug_status loader_init(loader *loader, pool *pool)
{
    *loader = (struct loader){.pool = pool};
    const char *given = secure_getenv("SNUG_PLUGIN_PATH");
    char *rest = pool_string(pool, given ? given : ""), library[PATH_MAX];
    NEED(rest);
    /* An empty or relative part would mean the working directory, which may hold anyone's files. */
    for (const char *folder; (folder = strsep(&rest, ":"));)
        TRY(folder[0] == '/' ? LIST_PUSH(pool, loader->folders, folder) : SNUG_OK);
    Dl_info self;
    if (!dladdr(kinds, &self) || !realpath(self.dli_fname, library))
        return SNUG_OK;
    TRY(LIST_PUSH(pool, loader->folders, path_join(pool, dirname(library), "snug")));
    return LAST(loader->folders) ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static snug_status adopt_entry(pool *pool, library *library, const snug_entry *offered)
{
    entry *out = POOL_NEW(pool, entry);
    NEED(out && !LIST_PUSH(pool, library->entries, out));
    copy_sized(&out->offered, sizeof out->offered, offered);
    out->library = library;
    offered = &out->offered;
    REFUSE_IF(!offered->kind || !offered->name || !offered->table, pool->context,
              "an entry lacks its size, kind, name or table");
    NEED(out->offered.options = options_copy_table(pool, offered->options));
    for (const kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        if (strcmp(kind->name, offered->kind) != 0)
            continue;
        char *table = pool_allocate(pool, (int64_t)kind->table_bytes);
        NEED(table);
        copy_sized(table, kind->table_bytes, offered->table);
        out->offered.table = table;
        if (strcmp(kind->name, "device") == 0 && ((const snug_device *)table)->candidates)
            break;
        for (int32_t i = 0; i < COUNT_OF(kind->required) && kind->required[i]; i++)
            REFUSE_IF(memcmp(table + kind->required[i], &(void *){NULL}, sizeof(void *)) == 0, pool->context,
                      "the table of %s \"%s\" lacks its size or a required slot; see snug/%s.h", kind->name,
                      offered->name, kind->name);
    }
    return SNUG_OK; /* a kind that is unknown here may be meant for a later release */
}

static snug_status adopt(loader *loader, const char *path, const snug_plugin *offered, const library **out_library)
{
    context *context = loader->pool->context;
    snug_plugin plugin = {0};
    if (offered)
        copy_sized(&plugin, sizeof plugin, offered);
    REFUSE_IF(plugin.abi_version != SNUG_ABI_VERSION, context,
              "it was built for ABI version %u, and this is version %d; rebuild it against this Snug's headers",
              plugin.abi_version, SNUG_ABI_VERSION);
    library *library = POOL_NEW(loader->pool, struct library);
    NEED(library && (library->path = pool_string(loader->pool, path)));
    library->plugin = offered; /* only compared */
    for (int32_t i = 0; plugin.entries && plugin.entries[i]; i++)
        TRY(adopt_entry(loader->pool, library, plugin.entries[i]));
    *out_library = library;
    return SNUG_OK;
}

snug_status loader_embed(loader *loader, const snug_plugin *plugin, void *self)
{
    const library *library = NULL;
    TRY(annotate(loader->pool->context, adopt(loader, "the program's own plugin", plugin, &library),
                 "cannot add a plugin"));
    assert(library);
    FOR_EACH (entry, library->entries)
        entry->self = self;
    return LIST_PUSH(loader->pool, loader->embedded, library);
}

/* The dynamic linker crashes on a truncated file rather than refuse it. */
static snug_status check_whole(context *context, const char *path)
{
    ON_EXIT(file_close) snug_file file;
    ElfW(Ehdr) header = {0};
    TRY(file_open(context, &context->fault, path, &file));
    if (file.bytes >= (int64_t)sizeof header)
        TRY(file_read(&context->fault, &file, 0, &header, sizeof header));
    REFUSE_IF(memcmp(header.e_ident, ELFMAG, SELFMAG) != 0, context, "it is not a shared object");
    REFUSE_IF(header.e_ident[EI_CLASS] == ELFCLASS64 &&
                  header.e_shoff + (uint64_t)header.e_shnum * header.e_shentsize > (uint64_t)file.bytes,
              context, "the file is truncated");
    return SNUG_OK;
}

/* Code is never unloaded, so the linker would hand back the old file's for a path that it knows. */
static bool was_replaced(const void *code, const char *path)
{
    static _Atomic uint64_t loaded[4096][2]; /* in the whole process: where the code lies, and its inode */
    struct stat file;
    const bool exists = stat(path, &file) == 0;
    for (uint64_t i = 0, held = 0, inode = 0; exists && i < COUNT_OF(loaded); i++, held = 0)
        if (atomic_compare_exchange_strong(&loaded[i][0], &held, (uintptr_t)code) || held == (uintptr_t)code)
            return !atomic_compare_exchange_strong(&loaded[i][1], &inode, file.st_ino) && inode != file.st_ino;
    return false;
}

static snug_status open_library(loader *loader, const char *path, const library **out_library)
{
    context *context = loader->pool->context;
    TRY(check_whole(context, path));
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    REFUSE_IF(!handle, context, "%s", dlerror());
    void *symbol = dlsym(handle, "snug_plugin_main");
    dlclose(handle);
    REFUSE_IF(!symbol, context, "it is no Snug plugin, as it does not export snug_plugin_main");
    REFUSE_IF(was_replaced(symbol, path), context,
              "the file was replaced after this process loaded it; give the new one another name");
    const snug_plugin *(*plugin_main)(void);
    memcpy(&plugin_main, &symbol, sizeof symbol);
    const snug_plugin *plugin = plugin_main();
    FOR_EACH (library, loader->opened)
        if ((*out_library = library)->plugin == plugin)
            return SNUG_OK;
    TRY(adopt(loader, path, plugin, out_library));
    return LIST_PUSH(loader->pool, loader->opened, *out_library);
}

snug_status loader_open(loader *loader, const char *path, const library **out_library)
{
    return annotate(loader->pool->context, open_library(loader, path, out_library), "cannot load the plugin %s", path);
}

static const entry *find_in(const library *library, const char *kind, const char *name)
{
    FOR_EACH (entry, library->entries)
        if (strcmp(entry->offered.kind, kind) == 0 && strcmp(entry->offered.name, name) == 0)
            return entry;
    return NULL;
}

bool loader_find_file(const loader *loader, const char *kind, const char *name, char path[PATH_MAX])
{
    for (int32_t i = 0; i < loader->folders.count && !strchr(name, '/'); i++) {
        snprintf(path, PATH_MAX, "%s/%s_%s.so", loader->folders.items[i], kind, name);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

/* The files PREFIX*.so of every folder. */
static glob_t list_files(const loader *loader, const char *prefix)
{
    glob_t found = {0};
    FOR_EACH (folder, loader->folders) {
        char pattern[2 * PATH_MAX + 64];
        size_t length = 0;
        for (const char *at = folder; *at && length < 2 * PATH_MAX; pattern[length++] = *at++)
            if (strchr("*?[\\", *at))
                pattern[length++] = '\\';
        snprintf(pattern + length, sizeof pattern - length, "/%s*.so", prefix);
        glob(pattern, found.gl_pathv ? GLOB_APPEND : 0, NULL, &found);
    }
    return found;
}

snug_status loader_list(loader *loader, pool *pool, const library_list *listed, const snug_listed **out)
{
    LIST(snug_listed) all = {0};
    ON_EXIT(globfree) glob_t files = list_files(loader, "");
    for (int32_t i = -listed->count; i < (int32_t)files.gl_pathc; i++) {
        const library *library = i < 0 ? listed->items[-1 - i] : NULL;
        const snug_status status = i < 0 ? SNUG_OK : open_library(loader, files.gl_pathv[i], &library);
        if (status) {
            const char *error = pool_string(pool, pool->context->fault.message);
            TRY(LIST_PUSH(pool, all, (snug_listed){NULL, pool_string(pool, files.gl_pathv[i]), error}));
            NEED(status != SNUG_OUT_OF_MEMORY && error && LAST(all).path);
            continue;
        }
        FOR_EACH (entry, library->entries)
            TRY(LIST_PUSH(pool, all, (snug_listed){&entry->offered, .path = library->path}));
    }
    TRY(LIST_PUSH(pool, all, (snug_listed){0}));
    *out = all.items;
    return SNUG_OK;
}

static snug_status not_found(const loader *loader, const library_list *listed, const char *kind, const char *name)
{
    suggestion meant = {.given = name};
    FOR_EACH (library, *listed)
        FOR_EACH (entry, library->entries)
            if (strcmp(entry->offered.kind, kind) == 0)
                suggestion_consider(&meant, entry->offered.name);
    ON_EXIT(globfree) glob_t files = list_files(loader, format_short("%s_", kind).text);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *stem = strrchr(files.gl_pathv[i], '/') + strlen(kind) + 2;
        suggestion_consider(&meant, format_short("%.*s", (int)(strlen(stem) - strlen(".so")), stem).text);
    }
    name_list folders = {0};
    FOR_EACH (folder, loader->folders)
        name_list_add(&folders, "%s", folder);
    return FAIL(loader->pool->context, SNUG_BAD_INPUT,
                "no %s plugin \"%s\"; %s. Searched the manifest's \"plugins\", then for %s_%s.so in SNUG_PLUGIN_PATH "
                "and beside libsnug: %s",
                kind, name, suggestion_text(&meant), kind, name, folders.text);
}

snug_status loader_find(loader *loader, const library_list *listed, const char *kind, const char *name,
                        const entry **out)
{
    for (int32_t i = listed->count - 1; i >= 0; i--)
        if ((*out = find_in(listed->items[i], kind, name)))
            return SNUG_OK;
    char path[PATH_MAX];
    if (!loader_find_file(loader, kind, name, path))
        return not_found(loader, listed, kind, name);
    const library *library = NULL;
    TRY(loader_open(loader, path, &library));
    assert(library);
    *out = find_in(library, kind, name);
    return *out ? SNUG_OK : FAIL(loader->pool->context, SNUG_BAD_INPUT, "%s offers no %s \"%s\"", path, kind, name);
}
