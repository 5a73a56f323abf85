#include "session/output.h"

#include "session/save.h"
#include "session/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define METRICS_FILE "metrics.jsonl"
#define SNAPSHOT_PREFIX "snapshot-"
#define SNAPSHOT_SUFFIX ".snug"

typedef struct path {
    char text[PATH_MAX];
} path;

static path path_of(const session *session, const char *name)
{
    path out;
    snprintf(out.text, sizeof out.text, "%s/%s", settings_of(session)->output_dir, name);
    return out;
}

static path snapshot_path(const session *session, int64_t step)
{
    char name[64];
    snprintf(name, sizeof name, SNAPSHOT_PREFIX "%08" PRId64 SNAPSHOT_SUFFIX, step);
    return path_of(session, name);
}

/* The step of the newest snapshot before `limit`, or -1. */
static int64_t snapshot_before(const session *session, int64_t limit)
{
    int64_t newest = -1;
    DIR *folder = opendir(settings_of(session)->output_dir);
    for (const struct dirent *file; folder && (file = readdir(folder));) {
        if (strncmp(file->d_name, SNAPSHOT_PREFIX, strlen(SNAPSHOT_PREFIX)) != 0)
            continue;
        const int64_t step = strtoll(file->d_name + strlen(SNAPSHOT_PREFIX), NULL, 10);
        if (step < limit && strcmp(strrchr(snapshot_path(session, step).text, '/') + 1, file->d_name) == 0)
            newest = MAX(newest, step);
    }
    if (folder)
        closedir(folder);
    return newest;
}

/* What a killed run was writing. The lock shows that nothing is writing it now. */
static void remove_partial_files(const session *session)
{
    DIR *folder = opendir(settings_of(session)->output_dir);
    for (const struct dirent *file; folder && (file = readdir(folder));)
        if (pattern_matches(SNAPSHOT_PREFIX "*" PARTIAL_SUFFIX, file->d_name) ||
            pattern_matches(session->model.adapter ? "adapter_*" PARTIAL_SUFFIX : WEIGHTS_FILE ".*" PARTIAL_SUFFIX,
                            file->d_name))
            unlink(path_of(session, file->d_name).text);
    if (folder)
        closedir(folder);
}

static snug_status lock(session *session)
{
    const char *name = settings_of(session)->output_dir;
    session->output.open = session->output.folder >= 0 || !rank_is_first(&session->ranks);
    if (session->output.open)
        return SNUG_OK;
    path parent = path_of(session, "");
    for (char *slash = strchr(parent.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(parent.text, 0777);
        *slash = '/';
    }
    const int folder = access(name, W_OK) == 0 ? open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0)
        return MANIFEST_FAIL(&session->config->manifest, "output.dir", "cannot make or write to the folder %s: %s",
                             name, strerror(errno));
    if (flock(folder, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        close(folder);
        return MANIFEST_FAIL(&session->config->manifest, "output.dir",
                             "another run is using %s; wait for it, or choose another folder", name);
    }
    session->output.folder = folder;
    session->output.open = true;
    return SNUG_OK;
}

snug_status output_lock(session *session)
{
    const settings *settings = settings_of(session);
    if (!settings->output_dir)
        return SNUG_OK;
    TRY(lock(session));
    if (session->output.ours || settings->overwrite || !rank_is_first(&session->ranks) ||
        (snapshot_before(session, INT64_MAX) < 0 &&
         access(path_of(session, TRAINED_FILE(session->model.adapter)).text, F_OK)))
        return SNUG_OK;
    return MANIFEST_FAIL(&session->config->manifest, "output.dir",
                         "%s holds another run; resume it (--resume), choose another folder, or set "
                         "output.overwrite to true",
                         settings->output_dir);
}

snug_status output_begin(session *session)
{
    output *output = &session->output;
    if (output->folder < 0)
        return SNUG_OK;
    remove_partial_files(session);
    for (int64_t step = INT64_MAX; !output->ours && (step = snapshot_before(session, step)) >= 0;)
        unlink(snapshot_path(session, step).text);
    output->ours = true;
    /* Steps after the snapshot will be taken again, so their lines go. */
    const path metrics = path_of(session, METRICS_FILE);
    if (output->metrics < 0)
        output->metrics = open(metrics.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat status;
    if (output->metrics < 0 || fstat(output->metrics, &status) ||
        (status.st_size > session->progress.metrics_bytes &&
         ftruncate(output->metrics, session->progress.metrics_bytes)))
        return FAIL(context_of(session), SNUG_IO_ERROR, "cannot write %s: %s", metrics.text, strerror(errno));
    session->progress.metrics_bytes = MIN(session->progress.metrics_bytes, status.st_size);
    return SNUG_OK;
}

snug_status output_resume(session *session, const manifest *original)
{
    if (!settings_of(session)->output_dir)
        return MANIFEST_FAIL(&session->config->manifest, "output.dir",
                             "is missing, so there is nothing to resume from");
    TRY(lock(session));
    snug_status status = SNUG_OK;
    for (int64_t step = INT64_MAX;;) {
        step = rank_is_first(&session->ranks) ? snapshot_before(session, step) : -1;
        TRY(ranks_max(&session->ranks, &step));
        if (step < 0)
            break;
        if (status)
            log_message(context_of(session), SNUG_LOG_WARNING, "%s; trying an older snapshot",
                        context_of(session)->fault.message);
        bool damaged;
        status = snapshot_load(session, original, snapshot_path(session, step).text, &damaged);
        if (!status)
            log_message(context_of(session), SNUG_LOG_NOTE, "resuming after step %" PRId64, session->progress.step);
        if (!damaged)
            break;
    }
    session->output.ours |= !status;
    return status;
}

static snug_status append_metrics(session *session, const char *event, snug_attrs fields)
{
    char line[1024];
    int length = snprintf(line, sizeof line, "{\"event\": \"%s\"", event);
    for (const snug_attr *field = fields.items; field < fields.items + fields.count; field++) {
        short_text value =
            field->type == SNUG_ATTR_INT ? format_short("%" PRId64, field->integer) : format_short("%.9g", field->real);
        if (field->type == SNUG_ATTR_BOOL || !isfinite(field->real))
            value = format_short("%s", field->type != SNUG_ATTR_BOOL ? "null" : field->integer ? "true" : "false");
        length += snprintf(line + length, sizeof line - (size_t)length, ", \"%s\": %s", field->name, value.text);
    }
    length += snprintf(line + length, sizeof line - (size_t)length, "}\n");
    TRY(write_all(context_of(session), session->output.metrics, path_of(session, METRICS_FILE).text, line, length));
    session->progress.metrics_bytes += length;
    return SNUG_OK;
}

snug_status output_metrics(session *session, const char *event, snug_attrs fields)
{
    if (session->output.metrics >= 0)
        TRY(append_metrics(session, event, fields));
    return settings_of(session)->output_dir ? ranks_agree(&session->ranks) : SNUG_OK;
}

snug_status output_snapshot(session *session)
{
    int64_t step = session->progress.step;
    if (!session->output.open || settings_of(session)->keep_snapshots == 0)
        return SNUG_OK;
    const path saved = snapshot_path(session, step);
    TRY(snapshot_save(session, saved.text));
    send_event(context_of(session), "snapshot", SNUG_ATTRS(SNUG_INT("step", step), SNUG_STRING("path", saved.text)));
    for (int64_t kept = 1; rank_is_first(&session->ranks) && (step = snapshot_before(session, step)) >= 0; kept++)
        if (kept >= settings_of(session)->keep_snapshots)
            unlink(snapshot_path(session, step).text);
    return SNUG_OK;
}

static snug_status write_adapter_config(const session *session)
{
    instance *adapter = session->model.adapter;
    const path saved = path_of(session, SNUG_ADAPTER_CONFIG);
    const char *text = "";
    atomic_file file;
    TRY(instance_blame(adapter,
                       TABLE(snug_adapter, adapter)->configuration(&adapter->host, &session->model.info, &text)));
    TRY(atomic_open(adapter->context, saved.text, &file));
    return atomic_close(adapter->context, &file,
                        write_all(adapter->context, file.descriptor, saved.text, text, (int64_t)strlen(text)));
}

snug_status output_weights(session *session)
{
    if (!session->output.open)
        return SNUG_OK;
    const path saved = path_of(session, TRAINED_FILE(session->model.adapter));
    if (session->model.adapter && rank_is_first(&session->ranks))
        TRY(write_adapter_config(session));
    TRY(weights_save(session, saved.text));
    send_event(context_of(session), "weights",
               SNUG_ATTRS(SNUG_INT("step", session->progress.step), SNUG_STRING("path", saved.text)));
    return SNUG_OK;
}

void output_close(output *output)
{
    if (output->metrics >= 0)
        close(output->metrics);
    if (output->folder >= 0)
        close(output->folder);
}
