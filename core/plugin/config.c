#include "plugin/config.h"

#include "plugin/operators.h"

#include <snug/checkpoint.h>
#include <snug/precision.h>

snug_status config_open(loader *loader, const manifest *manifest, config **out_config)
{
    config *config = *out_config = pool_create_owner(manifest->context, sizeof *config);
    NEED(config);
    config->loader = loader;
    config->instances.pool = &config->pool;
    TRY(manifest_copy(manifest, &config->manifest));
    TRY(settings_read(manifest, &config->pool, &config->settings));
    FOR_EACH (library, loader->embedded)
        TRY(LIST_PUSH(&config->pool, config->listed, library));
    const snug_attr *paths = config->settings.plugins;
    for (int32_t i = 0; i < paths->count; i++) {
        const library *opened = NULL;
        TRY(manifest_annotate(manifest, loader_open(loader, ((const char *const *)paths->data)[i], &opened),
                              "plugins"));
        TRY(LIST_PUSH(&config->pool, config->listed, opened));
    }
    return SNUG_OK;
}

void config_destroy(config **config)
{
    if (!*config)
        return;
    instances_destroy(&(*config)->instances);
    manifest_release(&(*config)->manifest);
    pool_release(&(*config)->pool);
}

static snug_status create_from(config *config, instance_set *set, const entry *entry, const char *place,
                               const json_t *options, const char *others, instance **out)
{
    snug_attrs attrs;
    TRY(options_read(&config->manifest, set->pool, place, options, entry->offered.options, others, &attrs));
    return manifest_annotate(&config->manifest, instance_create(set, entry, attrs, out), place);
}

snug_status config_create_slot(config *config, instance_set *set, const char *place, const char *kind,
                               const char *fallback, const char *others, instance **out)
{
    const json_t *slot = manifest_get(&config->manifest, place);
    /* A count of ranks names no plugin. */
    const json_t *name = json_is_number(slot) && strcmp(kind, "parallel") == 0 ? NULL : name_in_slot(slot);
    REFUSE_KEY_IF(!slot && !fallback, &config->manifest, place, "is missing; name a %s plugin, as {\"use\": name, ...}",
                  kind);
    REFUSE_KEY_IF(name ? !json_is_string(name) : !fallback, &config->manifest, place,
                  "expected the %s plugin's name, or {\"use\": name, ...}", kind);
    const entry *entry = NULL;
    TRY(manifest_annotate(
        &config->manifest,
        loader_find(config->loader, &config->listed, kind, name ? json_string_value(name) : fallback, &entry), place));
    return create_from(config, set, entry, place, json_is_object(slot) ? slot : NULL, others, out);
}

snug_status config_create_named(config *config, instance_set *set, const char *kind, const char *name, instance **out)
{
    const entry *found = NULL;
    /* The core relies on what the bundled ones of these kinds do, so no listed plugin takes their place. */
    const bool bundled = snug_is_one_of(kind, "kernel|checkpoint|trainer");
    TRY(loader_find(config->loader, bundled ? &(library_list){0} : &config->listed, kind, name, &found));
    return create_from(config, set, found, kind, NULL, NULL, out);
}

static bool is_kernel_for(const entry *entry, const char *device)
{
    return strcmp(entry->offered.kind, "kernel") == 0 &&
           strcmp(((const snug_kernels *)entry->offered.table)->device, device) == 0;
}

static snug_status add_to_list(config *config, const entry *entry, const char *place, instance_list *list)
{
    if (list == &config->kernels && !is_kernel_for(entry, NAME_OF(config->instances.device)))
        list = &config->host_kernels;
    FOR_EACH (known, *list)
        if (known->entry == entry)
            return SNUG_OK;
    instance *created = NULL;
    TRY(operators_add(&config->pool, &config->operators, entry->library));
    TRY(create_from(config, &config->instances, entry, place, NULL, NULL, &created));
    return LIST_PUSH(&config->pool, *list, created);
}

static bool serves_device(const config *config, const entry *entry)
{
    return strcmp(entry->offered.kind, "kernel") != 0 || is_kernel_for(entry, NAME_OF(config->instances.device)) ||
           is_kernel_for(entry, SNUG_HOST_DEVICE);
}

/* Those of the listed plugins come first, then the named ones or, if the manifest names none, the usual two. */
static snug_status create_list(config *config, const char *kind, const char *place, const snug_attr *names,
                               const char *const usual[2], instance_list *list)
{
    FOR_EACH (library, config->listed)
        FOR_EACH (entry, library->entries)
            if (strcmp(entry->offered.kind, kind) == 0 && serves_device(config, entry))
                TRY(add_to_list(config, entry, place, list));
    for (int32_t i = 0; i < (names->type ? names->count : 2); i++) {
        const char *name = names->type ? ((const char *const *)names->data)[i] : usual[i];
        if (!names->type && !loader_has_file(config->loader, kind, name)) {
            log_message(config->pool.context, SNUG_LOG_NOTE,
                        "the %s plugin \"%s\" is not installed, so steps may be slow", kind, name);
            continue;
        }
        const entry *entry = NULL;
        TRY(manifest_annotate(&config->manifest, loader_find(config->loader, &config->listed, kind, name, &entry),
                              place));
        REFUSE_KEY_IF(names->type && !serves_device(config, entry), &config->manifest, place,
                      "\"%s\" is for another device", name);
        if (serves_device(config, entry))
            TRY(add_to_list(config, entry, place, list));
    }
    return SNUG_OK;
}

static snug_status create_compiler(config *config)
{
    const entry *found = NULL;
    TRY(loader_find(config->loader, &(library_list){0}, "operator", "standard", &found));
    config->standard = found->offered.table;
    TRY(operators_add(&config->pool, &config->operators, found->library));
    FOR_EACH (library, config->listed)
        TRY(operators_add(&config->pool, &config->operators, library));
    TRY(config_create_named(config, &config->instances, "kernel", "reference", &config->reference));
    const char *const kernels[] = {NAME_OF(config->instances.device), "reference"};
    const char *const rewrites[] = {"simplify", "composites"};
    TRY(create_list(config, "kernel", "kernels", config->settings.kernels, kernels, &config->kernels));
    if (config->host_kernels.count > 0) {
        TRY(LIST_PUSH(&config->pool, config->kernels, NULL));
        TRY(config_create_named(config, &config->instances, "kernel", "host", &LAST(config->kernels)));
        LAST(config->kernels)->host_kernels = config->host_kernels;
    }
    return create_list(config, "rewrite", "rewrites", config->settings.rewrites, rewrites, &config->rewrites);
}

/* Reads the core's own keys from a slot whose other keys belong to the plugin. */
static snug_status read_own_keys(config *config, const char *place, const snug_option *keys, snug_attrs *out)
{
    const json_t *slot = manifest_get(&config->manifest, place);
    return options_read(&config->manifest, &config->pool, place, json_is_object(slot) ? slot : NULL, keys, ANY_KEYS,
                        out);
}

/* A group's options are the optimizer's, with its own laid over them. */
static snug_status create_group(config *config, const instance *base, const char *place, const json_t *own)
{
    const snug_option *table = base->entry->offered.options;
    snug_attrs chosen, given;
    TRY(options_read(&config->manifest, &config->pool, place, own, table, "params", &given));
    TRY(options_read(&config->manifest, &config->pool, place, own, group_keys, ANY_KEYS, &chosen));
    snug_attr *merged = POOL_ARRAY(&config->pool, snug_attr, given.count + base->host.options.count);
    NEED(merged);
    int32_t count = 0;
    for (const snug_option *option = table; option->name; option++) {
        const snug_attr *value = snug_attr_get(member_of(own, option->name) ? given : base->host.options, option->name);
        if (value->type)
            merged[count++] = *value;
    }
    group added = {snug_attr_get(chosen, "params"), NULL, member_of(own, "lr"), 0};
    TRY(manifest_annotate(
        &config->manifest,
        instance_create(&config->instances, base->entry, (snug_attrs){merged, count}, &added.optimizer), place));
    added.rate = snug_attr_float(added.optimizer->host.options, "lr");
    return LIST_PUSH(&config->pool, config->groups, added);
}

static snug_status create_optimizer(config *config)
{
    instance *base = NULL;
    snug_attrs own;
    TRY(config_create_slot(config, &config->instances, "optimizer", "optimizer", "adamw",
                           "use|schedule|groups|lr_reference_batch", &base));
    EXPECT(base, snug_attr_get(base->host.options, "lr")->type == SNUG_ATTR_FLOAT,
           "it needs a FLOAT option \"lr\" with a value");
    TRY(read_own_keys(config, "optimizer", optimizer_keys, &own));
    config->reference_batch = snug_attr_int(own, "lr_reference_batch");
    const json_t *groups = manifest_get(&config->manifest, "optimizer.groups");
    REFUSE_KEY_IF(groups && (!json_is_array(groups) || json_array_size(groups) >= MAX_GROUPS), &config->manifest,
                  "optimizer.groups",
                  "expected a list of under %d groups, such as [{\"params\": [\"*.bias\"], \"weight_decay\": 0}]",
                  MAX_GROUPS);
    for (size_t i = 0; i < json_array_size(groups); i++)
        TRY(create_group(config, base, format_short("optimizer.groups[%zu]", i).text, json_array_get(groups, i)));
    TRY(LIST_PUSH(&config->pool, config->groups,
                  (group){NULL, base, false, snug_attr_float(base->host.options, "lr")}));
    if (manifest_get(&config->manifest, "optimizer.schedule"))
        TRY(config_create_slot(config, &config->instances, "optimizer.schedule", "schedule", "constant", "use",
                               &config->schedule));
    return SNUG_OK;
}

/* A choice among candidates is written into the manifest, where a snapshot finds and keeps it as it does a swap. */
static snug_status create_precision(config *config)
{
    TRY(config_create(config, &config->instances, "precision", "fp32", &config->precision));
    const char *const *names = TABLE(snug_precision, config->precision)->candidates;
    const char *asked = NAME_OF(config->precision), *found = NULL;
    for (int32_t i = 0; names && names[i] && !found; i++)
        FOR_EACH (kernels, config->kernels)
            if (TABLE(snug_kernels, kernels)->accelerates && CALL(snug_kernels, kernels, accelerates, names[i]))
                found = names[i];
    const char *taken = found ? found : "fp32";
    if (!names || strcmp(taken, asked) == 0)
        return SNUG_OK;
    log_message(config->pool.context, SNUG_LOG_NOTE, "the precision \"%s\" takes \"%s\": %s", asked, taken,
                found ? "the fastest here, unless a snapshot kept another" : "this device has no faster kernels");
    json_t *root = config->manifest.root, *slot = member_of(root, "precision"), *name = json_string(taken);
    TRY(json_succeeded(config->pool.context, found && json_is_object(slot)
                                                 ? !json_object_set_new(slot, "use", name)
                                                 : !json_object_set_new(root, "precision", name)));
    return config_create(config, &config->instances, "precision", "fp32", &config->precision);
}

snug_status config_create_policies(config *config, instance *device)
{
    instance_set *set = &config->instances;
    set->device = device;
    snug_device_info info = {.size = sizeof info};
    CALL(snug_device, device, describe, &info);
    set->threads = info.threads;
    config->plans_count = info.host_memory;
    TRY(create_compiler(config));
    snug_attrs names;
    TRY(read_own_keys(config, "loss", loss_keys, &names));
    config->loss_output = snug_attr_string(names, "output");
    config->loss_target = snug_attr_string(names, "target");
    TRY(config_create_slot(config, set, "loss", "loss", "cross_entropy", "use|output|target", &config->loss));
    TRY(create_optimizer(config));
    TRY(create_precision(config));
    const char *scaler = TABLE(snug_precision, config->precision)->scaler;
    TRY(config_create(config, set, "scaler", scaler ? scaler : "none", &config->scaler));
    TRY(config_create(config, set, "checkpoint", "auto", &config->checkpoint));
    config->placer = config->checkpoint;
    return TABLE(snug_checkpoint, config->placer)->place
               ? SNUG_OK
               : config_create_named(config, set, "checkpoint", "auto", &config->placer);
}
