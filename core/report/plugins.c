#include "report/plugins.h"

#define TOPICS "plugins|schema|paths|samples|weights|tasks|timeline|tradeoff|largest_batch"

static void send(const snug_subject *public, const char *event, snug_attrs fields)
{
    send_event(((const subject *)public)->context, event ? event : "", fields);
}

static snug_status list_entries(config *config, pool *pool, snug_subject *subject)
{
    LIST(const snug_entry *) entries = {0};
    TRY(loader_open_all(config->loader, false));
    for (const snug_entry *section = settings_sections; section->size; section++)
        TRY(LIST_PUSH(pool, entries, section));
    for (int32_t i = -config->listed.count; i < config->loader->opened.count; i++) {
        const library *library = i < 0 ? config->listed.items[-1 - i] : config->loader->opened.items[i];
        for (int32_t k = 0; k < library->entry_count; k++)
            TRY(LIST_PUSH(pool, entries, &library->entries[k].offered));
    }
    TRY(LIST_PUSH(pool, entries, NULL));
    subject->entries = entries.items;
    return SNUG_OK;
}

snug_status run_report(config *config, const char *topic, subject subject, bool *out_plans)
{
    SCRATCH(scratch, subject.context = config->pool.context);
    ON_EXIT(instances_destroy) instance_set set = {.pool = &scratch};
    instance *report = NULL;
    const snug_status status = config_create_named(config, &set, "report", topic, &report);
    suggestion meant = {.given = topic};
    suggestion_consider_all(&meant, TOPICS);
    if (status == SNUG_BAD_INPUT && !report && !is_one_of(topic, TOPICS))
        return FAIL(scratch.context, status, "unknown topic \"%s\"; %s", topic, suggestion_text(&meant));
    TRY(status);
    *out_plans = TABLE(snug_report, report)->flags & SNUG_REPORT_PLANS;
    if (*out_plans && !subject.public.plan)
        return SNUG_OK;
    subject.public = (snug_subject){sizeof subject.public, config->settings.budget_bytes, send, NULL,
                                    subject.public.plan,   subject.public.open_data};
    if (!*out_plans)
        TRY(list_entries(config, &scratch, &subject.public));
    return TABLE(snug_report, report)->write(&report->host, &subject.public);
}
