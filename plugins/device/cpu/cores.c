/* A container's CPU quota. More busy threads than it pays for are stopped in turn, and hold up every barrier. */
#include "cores.h"
#include "common/util.h"

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file that cannot be read gives no text. */
static char *read_text(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", folder, name);
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t length = file < 0 ? 0 : read(file, text, capacity - 1);
    if (file >= 0)
        close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

static int group_cores(const char *folder, bool unified)
{
    char text[64], *rest;
    const long long quota =
        strtoll(read_text(folder, unified ? "/cpu.max" : "/cpu.cfs_quota_us", text, sizeof text), &rest, 10);
    const long long period =
        strtoll(unified ? rest : read_text(folder, "/cpu.cfs_period_us", text, sizeof text), NULL, 10);
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
        return INT_MAX;
    return quota < period ? 1 : (int)(quota / period);
}

/* Every ancestor's quota applies. Inside a container the group's own folder is often the root of the mount. */
static int ancestry_cores(const char *mount, const char *controllers, const char *group)
{
    char folder[PATH_MAX];
    const size_t root = strlen(mount) + 1 + strlen(controllers);
    snprintf(folder, sizeof folder, "%s/%s%s", mount, controllers, group);
    for (int cores = INT_MAX;;) {
        const int allowed = group_cores(folder, !*controllers);
        cores = (int)snug_min(allowed, cores);
        char *last = strrchr(folder, '/');
        if (!last || (size_t)(last - folder) < root)
            return cores;
        *last = 0;
    }
}

static bool lists_cpu(const char *controllers)
{
    char list[256];
    snprintf(list, sizeof list, ",%s,", controllers);
    return strstr(list, ",cpu,") != NULL;
}

int quota_cores(const char *membership, const char *mount)
{
    char text[8192], *place = NULL;
    int cores = INT_MAX;
    read_text(membership, "", text, sizeof text);
    /* A line is "ID:CONTROLLERS:GROUP", with no controllers in version 2. */
    for (char *line = strtok_r(text, "\n", &place); line; line = strtok_r(NULL, "\n", &place)) {
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = 0;
        const int allowed = !*controllers || lists_cpu(controllers) ? ancestry_cores(mount, controllers, group) : cores;
        cores = (int)snug_min(allowed, cores);
    }
    return cores;
}
