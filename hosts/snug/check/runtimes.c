#include "runtimes.h"

#include <snug/model.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { GUARD_BYTES = 128, GUARD = 0xA5, ALIGNMENT = 64, MOST_PROBES = 8 };

unsigned char rubbish = 0xFF;
static atomic_llong allocations;

void *new_guarded(int64_t bytes)
{
    void *block = NULL;
    if (posix_memalign(&block, ALIGNMENT, (size_t)bytes + 2 * GUARD_BYTES))
        flunk("there is no room for %lld bytes", (long long)bytes);
    unsigned char *memory = (unsigned char *)block + GUARD_BYTES;
    memset(memory - GUARD_BYTES, GUARD, GUARD_BYTES);
    memset(memory + bytes, GUARD, GUARD_BYTES);
    return memset(memory, rubbish, (size_t)bytes);
}

void free_guarded(void *memory, int64_t bytes, const char *what)
{
    unsigned char *start = memory;
    for (int i = 0; i < GUARD_BYTES; i++)
        if (start[bytes + i] != GUARD || start[-1 - i] != GUARD)
            flunk("it wrote out of bounds, %s %s", start[bytes + i] != GUARD ? "past the end of" : "before", what);
    free(start - GUARD_BYTES);
}

static void *allocate(void *user, int64_t bytes)
{
    (void)user;
    allocations++;
    return new_guarded(bytes);
}

static void release(void *user, void *memory, int64_t bytes)
{
    (void)user;
    free_guarded(memory, bytes, "memory from the host");
}

int64_t host_allocations(void)
{
    return allocations;
}

uint64_t hash_bytes(uint64_t hash, const void *data, int64_t bytes)
{
    for (int64_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * 0x100000001B3U + 1;
    return hash;
}

int64_t draw(uint64_t *state, int64_t limit)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(*state >> 33) % limit;
}

void must(snug_runtime *runtime, snug_status status)
{
    if (!status)
        return;
    /* The manifest is the checker's own, so a place in it tells the person nothing. */
    const char *message = snug_error_message(runtime);
    for (const char *at; (at = strstr(message, "the manifest:")) || (at = strstr(message, " (override): "));)
        message = at[0] == ' ' ? at + strlen(" (override): ")
                               : at + strlen("the manifest:") + strspn(at + strlen("the manifest:"), "0123456789: ");
    flunk("%s", message);
}

static char *with_double_quotes(char *text)
{
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text;
}

double last_loss_scale;

static void hear(void *user, const char *event, snug_attrs fields)
{
    (void)user;
    if (strcmp(event, "step") == 0)
        last_loss_scale = snug_attr_float(fields, "loss_scale");
}

snug_runtime *open_runtime(const char *manifest)
{
    static const snug_config config = {
        .size = sizeof config, .on_event = hear, .allocate = allocate, .release = release};
    char text[1000];
    snug_runtime *runtime = NULL;
    if (snug_create(&config, &runtime))
        flunk("there is no room for a runtime");
    snprintf(text, sizeof text, "%s", manifest);
    must(runtime, snug_parse_manifest(runtime, with_double_quotes(text), NULL));
    return runtime;
}

void set(snug_runtime *runtime, const char *key, const char *format, ...)
{
    char value[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    must(runtime, snug_set(runtime, key, with_double_quotes(value)));
}

void add_with_operators(snug_runtime *runtime, const snug_entry *entry)
{
    /* The runtime loads the standard operators itself. */
    for (const snug_entry *const *other = tested.plugin->entries; *other; other++)
        if (is_kind(*other, "operator") && strcmp((*other)->name, "standard") != 0)
            must(runtime, snug_add_entry(runtime, *other, NULL));
    if (entry)
        must(runtime, snug_add_entry(runtime, entry, NULL));
}

static void require_options(void)
{
    const snug_option *option;
    for (int index = 0; (option = option_at(tested.entry->options, index)); index++) {
        bool given = !(option->flags & SNUG_OPTION_REQUIRED);
        for (int i = 0; i < tested.set_count; i++)
            given |= strcspn(tested.sets[i], ".=") == strlen(option->name) &&
                     strncmp(tested.sets[i], option->name, strlen(option->name)) == 0;
        if (!given)
            skip("it needs --set %s=VALUE", option->name);
    }
}

static void apply_settings(snug_runtime *runtime, const char *slot)
{
    require_options();
    for (int i = 0; i < tested.set_count; i++) {
        const char *setting = tested.sets[i], *rest = manifest_setting(setting), *value = strchr(setting, '=');
        char key[400];
        if (is_option_of(tested.entry, setting))
            snprintf(key, sizeof key, "%s.%.*s", slot, (int)(value - setting), setting);
        else if (rest)
            snprintf(key, sizeof key, "%.*s", (int)(value - rest), rest);
        else
            continue;
        if (snug_set(runtime, key, value + 1))
            refuse("%s", snug_error_message(runtime));
    }
}

void choose_subject(snug_runtime *runtime, const char *slot)
{
    char key[100];
    snprintf(key, sizeof key, "%s.use", slot);
    set(runtime, key, "'%s'", tested.entry->name);
    apply_settings(runtime, slot);
}

/* ---- A bare instance: the subject's options on a model, whose `create` does all the work ---- */

typedef struct probe {
    snug_host *host;
    void (*use)(snug_host *host, void *argument);
    void *argument;
    bool used;
    char failure[1000];
} probe;

static probe *probes[MOST_PROBES];
static int probe_count;

static probe *probe_of(const snug_host *host)
{
    int index = 0;
    while (index < probe_count - 1 && probes[index]->host != host)
        index++;
    return probes[index];
}

static snug_status record_failure(snug_host *host, snug_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(probe_of(host)->failure, sizeof probe_of(host)->failure, format, arguments);
    va_end(arguments);
    return status;
}

const char *failure_of(const snug_host *host)
{
    return probe_of(host)->failure;
}

void must_on(snug_host *host, snug_status status)
{
    if (status)
        flunk("%s", failure_of(host)[0] ? failure_of(host) : "it failed, and did not say why through host->fail");
}

static snug_status use_instance(snug_host *host)
{
    const snug_entry *entry = tested.entry;
    probe *self = host->self;
    self->host = host;
    host->self = NULL;
    host->fail = record_failure;
    const snug_status status = entry->create ? entry->create(host) : SNUG_OK;
    if (status && self->failure[0] && (is_kind(entry, "device") || is_kind(entry, "comm")))
        skip("it cannot start here: %s", self->failure);
    must_on(host, status);
    self->use(host, self->argument);
    if (entry->destroy)
        entry->destroy(host);
    self->used = true;
    return SNUG_CANCELLED;
}

static void describe_nothing(snug_host *host, snug_model_info *out_info)
{
    (void)host, (void)out_info;
}

static void build_nothing(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    (void)host, (void)graph, (void)inputs;
}

static snug_status initialize_nothing(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host, (void)chunk;
    return SNUG_OK;
}

void with_instance(void (*use)(snug_host *host, void *argument), void *argument)
{
    static const snug_model table = {sizeof table, describe_nothing, build_nothing, .initialize = initialize_nothing};
    const snug_entry entry = {.size = sizeof entry,
                              .kind = "model",
                              .name = "probe",
                              .options = tested.entry->options,
                              .table = &table,
                              .create = use_instance};
    probe self = {.use = use, .argument = argument};
    probes[probe_count++] = &self;
    snug_runtime *runtime =
        open_runtime("{'model': {'use': 'probe'}, 'kernels': ['reference'], 'train': {'batch': 1}}");
    must(runtime, snug_add_entry(runtime, &entry, &self));
    apply_settings(runtime, "model");
    snug_plan(runtime);
    if (!self.used)
        flunk("its options are refused: %s", snug_error_message(runtime));
    snug_destroy(runtime);
    probes[--probe_count] = NULL;
}
