/* The topic "plugins": every entry that a manifest can name, with its options, and every file that fails to load. */
#include <snug/names.h>
#include <snug/report.h>

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static void send_entry(const snug_subject *subject, const snug_entry *entry, const char *path)
{
    subject->send(subject, "plugin",
                  SNUG_ATTRS(SNUG_STRING("kind", entry->kind), SNUG_STRING("name", entry->name),
                             SNUG_STRING("summary", or_empty(entry->summary)), SNUG_STRING("path", path)));
    for (const snug_option *option = entry->options; option->name; option++) {
        const int32_t type = option->flags & SNUG_OPTION_MAP ? SNUG_ATTR_MAP : option->type;
        subject->send(subject, "option",
                      SNUG_ATTRS(SNUG_STRING("kind", entry->kind), SNUG_STRING("plugin", entry->name),
                                 SNUG_STRING("name", option->name), SNUG_STRING("type", snug_attr_type_name(type)),
                                 SNUG_FLAG("required", option->flags & SNUG_OPTION_REQUIRED),
                                 SNUG_STRING("default", or_empty(option->fallback)),
                                 SNUG_STRING("choices", or_empty(option->choices)),
                                 SNUG_STRING("help", or_empty(option->help))));
    }
}

static snug_status write_report(snug_host *host, const snug_subject *subject)
{
    (void)host;
    for (const snug_listed *listed = subject->entries; listed->path; listed++) {
        if (listed->entry)
            send_entry(subject, listed->entry, listed->path);
        else
            subject->send(subject, "broken_plugin",
                          SNUG_ATTRS(SNUG_STRING("path", listed->path), SNUG_STRING("message", listed->error)));
    }
    return SNUG_OK;
}

static const snug_report table = {.size = sizeof table, .write = write_report};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "report",
                                 .name = "plugins",
                                 .summary = "the plugins that a manifest can name, with their options",
                                 .table = &table};

SNUG_PLUGIN(&entry)
