/* What every plugin has: its one exported symbol, its entries, and the host's services.
 *
 * A plugin never links libsnug, and never aborts, exits or prints. Each slot's comment starts with its phase:
 *   [load]  while a runtime is set up or swapped
 *   [plan]  while a step is compiled, which happens again for every new input shape
 *   [step]  while a step runs; it must not allocate
 * An instance's slots run one at a time, on the thread that called the runtime, unless their comment says otherwise.
 * Ranks that are threads each have their own instances, which run at the same time, so keep no state in globals.
 * A pointer passed to a slot is borrowed for the call; one that a slot hands back must last as long as the instance.
 * A slot marked optional may be NULL. */
#ifndef SNUG_PLUGIN_H
#define SNUG_PLUGIN_H

#include "base.h"

/* One row of an option or attribute table. A table ends with a row of zeros. */
enum {
    SNUG_OPTION_REQUIRED = 1,
    SNUG_OPTION_PATH = 2, /* strings are paths, which the host resolves */
    SNUG_OPTION_MAP = 4,  /* an object of free names whose values have `type`; arrives as SNUG_ATTR_MAP */
    /* For a data plugin: it says how one file is read, and not what samples mean. Other options, but for paths, are
     * saved with the weights and apply to all later data. */
    SNUG_OPTION_PER_FILE = 8
};

typedef struct snug_option {
    uint32_t size;
    const char *name;
    int32_t type;         /* SNUG_ATTR_* */
    const char *fallback; /* the default as JSON text; with NULL the option may be absent */
    const char *help;
    uint32_t flags;      /* SNUG_OPTION_* */
    double min, max;     /* inclusive bounds of numbers, checked when min < max */
    const char *choices; /* optional: the allowed strings, as "a|b|c"; FLOATS then also takes one of them */
} snug_option;

/* SNUG_OPTION("lr", FLOAT, "0.001", .help = "learning rate", .min = 0, .max = INFINITY) */
#define SNUG_OPTION(name_, type_, fallback_, ...)                                                                     \
    {                                                                                                                 \
        .size = sizeof(snug_option), .name = (name_), .type = SNUG_ATTR_##type_, .fallback = (fallback_), __VA_ARGS__ \
    }

enum { SNUG_LOG_NOTE = 1, SNUG_LOG_WARNING = 2 };

typedef struct snug_file snug_file;

/* `thread` is below snug_host.threads, and no two items that run at once share it. */
typedef void snug_work_fn(void *argument, int64_t item, int32_t thread);

/* One instance of an entry: its options, its own state, and the services that it may call. */
typedef struct snug_host snug_host;
struct snug_host {
    uint32_t size;
    int32_t threads;    /* the device's thread count; 1 while the device itself is created */
    snug_attrs options; /* checked against the entry's table, defaults filled in; they last as long as the instance */
    void *self;         /* the plugin's to set */

    /* Records what went wrong, where, and how to mend it. Returns `status`, for the slot to return. */
    snug_status (*fail)(snug_host *host, snug_status status, const char *format, ...) SNUG_PRINTF(3);
    /* Tells the user something. A runtime reports each distinct message once. */
    void (*log)(snug_host *host, int32_t level, const char *format, ...) SNUG_PRINTF(3);
    /* Zeroed and aligned to 64 bytes. On NULL the failure is already recorded: return SNUG_OUT_OF_MEMORY.
     * What an instance has not released when it ends is released for it. */
    void *(*allocate)(snug_host *host, int64_t bytes);
    void (*release)(snug_host *host, void *memory);
    /* Long loops outside a step poll this, and return it unless it is SNUG_OK. */
    snug_status (*poll_cancel)(snug_host *host);
    /* Runs items 0 to count - 1 on the device's threads and returns when all are done. They must not call the
     * host. Not for data plugins, whose reads overlap the step. */
    void (*parallel_for)(snug_host *host, int64_t count, snug_work_fn *work, void *argument);

    /* Models and weights are read through these, so that a program can supply them from memory. A read past the
     * end is an error, and a read also polls for cancelling. Failures are already recorded. */
    snug_status (*open_file)(snug_host *host, const char *path, snug_file **out_file, int64_t *out_bytes);
    snug_status (*read_file)(snug_host *host, snug_file *file, int64_t offset, void *buffer, int64_t bytes);
    void (*close_file)(snug_host *host, snug_file *file);

    /* For a device: this rank's place among those of its machine, and how many ranks, itself included, share its
     * cores. */
    int32_t local_rank, core_sharers;
};

typedef struct snug_entry {
    uint32_t size;
    const char *kind; /* the name of the header that defines `table`, such as "optimizer" */
    const char *name;
    const char *summary;
    const snug_option *options; /* optional */
    const void *table;
    /* [load] Optional. `destroy` also follows a `create` that failed. */
    snug_status (*create)(snug_host *host);
    void (*destroy)(snug_host *host);
} snug_entry;

typedef struct snug_plugin {
    uint32_t size;
    uint32_t abi_version;
    const snug_entry *const *entries; /* ends with NULL */
} snug_plugin;

/* The one exported symbol. It must run on the baseline CPU. A plugin that is found by name lives in KIND_NAME.so. */
SNUG_API const snug_plugin *snug_plugin_main(void);

/* Defines that symbol: SNUG_PLUGIN(&first_entry, &second_entry) */
#define SNUG_PLUGIN(...)                                                                    \
    const snug_plugin *snug_plugin_main(void)                                               \
    {                                                                                       \
        static const snug_entry *const entries[] = {__VA_ARGS__, NULL};                     \
        static const snug_plugin plugin = {sizeof(snug_plugin), SNUG_ABI_VERSION, entries}; \
        return &plugin;                                                                     \
    }

#endif
