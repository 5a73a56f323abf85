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
#define WEIGHTS_FILE "weights.safetensors"
#define SNAPSHOT_FILE "snapshot-%08" PRId64 ".snug"

typedef struct path {
    char text[PATH_MAX];
} path;

static path path_in(const char *folder, const char *name)
{
    path out;
    snprintf(out.text, sizeof out.text, "%s/%s", folder, name);
    return out;
}

static path snapshot_in(const char *folder, int64_t step)
{
    return path_in(folder, format_short(SNAPSHOT_FILE, step).text);
}

static bool holds(const char *folder, const char *name)
{
    return access(path_in(folder, name).text, F_OK) == 0;
}

/* -1 for the name of any other file. */
static int64_t step_of_snapshot(const char *name)
{
    const int64_t step = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
    return strcmp(name, format_short(SNAPSHOT_FILE, step).text) == 0 ? step : -1;
}

/* The step of the newest snapshot before `limit`, or -1. */
static int64_t snapshot_before(const char *folder, int64_t limit)
{
    int64_t newest = -1;
    DIR *listing = opendir(folder);
    for (const struct dirent *file; listing && (file = readdir(listing));)
        if (step_of_snapshot(file->d_name) < limit)
            newest = MAX(newest, step_of_snapshot(file->d_name));
    if (listing)
        closedir(listing);
    return newest;
}

static bool starts_from(const tensor_files *files, const char *folder, const char *name)
{
    struct stat input, other;
    return files->count && !stat(files->items[0]->file.path, &input) && !stat(path_in(folder, name).text, &other) &&
           input.st_dev == other.st_dev && input.st_ino == other.st_ino;
}

/* What a killed run was writing, steps that will be taken again, and another run's files, but for the weights that
 * this one starts from. */
static bool is_stale(const session *session, const char *folder, const char *name)
{
    const bool ours = session->output.ours;
    if (strcmp(name, WEIGHTS_FILE) == 0)
        return !ours && !starts_from(&session->model.files, folder, name);
    if (is_one_of(name, SNUG_ADAPTER_WEIGHTS "|" SNUG_ADAPTER_CONFIG))
        return !ours && !starts_from(&session->model.adapter_files, folder, SNUG_ADAPTER_WEIGHTS);
    return step_of_snapshot(name) > (ours ? session->progress.step : -1) ||
           pattern_matches("snapshot-*" PARTIAL_SUFFIX, name) || pattern_matches("adapter_*" PARTIAL_SUFFIX, name) ||
           pattern_matches(WEIGHTS_FILE ".*" PARTIAL_SUFFIX, name);
}

static snug_status lock(session *session)
{
    const char *name = settings_of(session)->output_dir;
    session->output.open = session->output.folder >= 0 || !rank_is_first(&session->ranks);
    if (session->output.open)
        return SNUG_OK;
    path parent = path_in(name, "");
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
    const char *folder = settings_of(session)->output_dir;
    if (!folder)
        return SNUG_OK;
    TRY(lock(session));
    const bool resumable = snapshot_before(folder, INT64_MAX) >= 0;
    if (session->output.ours || settings_of(session)->overwrite || !rank_is_first(&session->ranks) ||
        !(resumable || holds(folder, WEIGHTS_FILE) || holds(folder, SNUG_ADAPTER_WEIGHTS)))
        return SNUG_OK;
    return MANIFEST_FAIL(&session->config->manifest, "output.dir",
                         "%s holds another run%s choose another folder, or set output.overwrite to true", folder,
                         resumable ? "; resume it (--resume)," : ", with weights but no snapshot to resume from;");
}

/* A line that a full disk cut short is taken back. A step's stays in the progress, and so is written after a resume. */
static snug_status flush_metrics(session *session)
{
    progress *progress = &session->progress;
    const int64_t bytes = (int64_t)strlen(progress->unwritten);
    const snug_status status =
        write_all(context_of(session), session->output.metrics,
                  path_in(settings_of(session)->output_dir, METRICS_FILE).text, progress->unwritten, bytes);
    if (status)
        (void)!ftruncate(session->output.metrics, progress->metrics_bytes);
    TRY(status);
    progress->metrics_bytes += bytes;
    progress->unwritten[0] = 0;
    return SNUG_OK;
}

snug_status output_begin(session *session)
{
    const char *folder = settings_of(session)->output_dir;
    output *output = &session->output;
    if (output->folder < 0)
        return SNUG_OK;
    DIR *listing = opendir(folder);
    for (const struct dirent *file; listing && (file = readdir(listing));)
        if (is_stale(session, folder, file->d_name))
            unlinkat(output->folder, file->d_name, 0);
    if (listing)
        closedir(listing);
    if (output->metrics < 0)
        output->metrics = openat(output->folder, METRICS_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    /* Steps after the snapshot will be taken again, so their lines go. */
    const int64_t bytes = output->metrics < 0 ? -1 : lseek(output->metrics, 0, SEEK_END);
    session->progress.metrics_bytes = output->ours ? MIN(session->progress.metrics_bytes, MAX(bytes, 0)) : 0;
    if (bytes < 0 || (bytes > 0 && ftruncate(output->metrics, session->progress.metrics_bytes)))
        return FAIL(context_of(session), SNUG_IO_ERROR, "cannot write %s/" METRICS_FILE ": %s", folder,
                    strerror(errno));
    output->ours = true;
    return flush_metrics(session);
}

snug_status output_resume(session *session)
{
    if (!settings_of(session)->output_dir)
        return MANIFEST_FAIL(&session->config->manifest, "output.dir",
                             "is missing, so there is nothing to resume from");
    TRY(lock(session));
    snug_status status = SNUG_OK;
    bool damaged = true;
    for (int64_t step = INT64_MAX; damaged;) {
        step = rank_is_first(&session->ranks) ? snapshot_before(settings_of(session)->output_dir, step) : -1;
        TRY(ranks_max(&session->ranks, &step));
        if (step < 0)
            return status;
        if (status)
            log_message(context_of(session), SNUG_LOG_WARNING, "%s; trying an older snapshot",
                        context_of(session)->fault.message);
        status = snapshot_load(session, snapshot_in(settings_of(session)->output_dir, step).text, &damaged);
    }
    TRY(status);
    log_message(context_of(session), SNUG_LOG_NOTE, "resuming after step %" PRId64, session->progress.step);
    session->output.ours = true;
    return SNUG_OK;
}

static snug_status append_metrics(session *session, const char *event, snug_attrs fields)
{
    TRY(flush_metrics(session));
    char *line = session->progress.unwritten;
    size_t length = (size_t)snprintf(line, METRICS_LINE_BYTES, "{\"event\": \"%s\"", event);
    for (const snug_attr *field = fields.items; field < fields.items + fields.count; field++) {
        short_text value =
            field->type == SNUG_ATTR_INT ? format_short("%" PRId64, field->integer) : format_short("%.9g", field->real);
        if (field->type == SNUG_ATTR_BOOL || !isfinite(field->real))
            value = format_short("%s", field->type != SNUG_ATTR_BOOL ? "null" : field->integer ? "true" : "false");
        length += (size_t)snprintf(line + length, METRICS_LINE_BYTES - length, ", \"%s\": %s", field->name, value.text);
    }
    snprintf(line + length, METRICS_LINE_BYTES - length, "}\n");
    const snug_status status = flush_metrics(session);
    if (strcmp(event, "eval") == 0) /* one that fails is made again */
        line[0] = 0;
    return status;
}

snug_status output_metrics(session *session, const char *event, snug_attrs fields)
{
    if (session->output.metrics >= 0 && session->progress.unevaluated)
        TRY(append_metrics(session, event, fields));
    return settings_of(session)->output_dir ? ranks_agree(&session->ranks) : SNUG_OK;
}

snug_status output_snapshot(session *session)
{
    const settings *settings = settings_of(session);
    int64_t step = session->progress.step;
    if (!session->output.open || settings->keep_snapshots == 0)
        return SNUG_OK;
    const path saved = snapshot_in(settings->output_dir, step);
    TRY(snapshot_save(session, saved.text));
    send_event(context_of(session), "snapshot", SNUG_ATTRS(SNUG_INT("step", step), SNUG_STRING("path", saved.text)));
    for (int64_t kept = 1; rank_is_first(&session->ranks) && (step = snapshot_before(settings->output_dir, step)) >= 0;
         kept++)
        if (kept >= settings->keep_snapshots)
            unlink(snapshot_in(settings->output_dir, step).text);
    return SNUG_OK;
}

snug_status output_weights(session *session)
{
    if (!session->output.open)
        return SNUG_OK;
    context *context = context_of(session);
    const char *folder = settings_of(session)->output_dir, *text = NULL;
    const path saved = path_in(folder, session->model.adapter ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE),
               config = path_in(folder, SNUG_ADAPTER_CONFIG);
    if (session->model.adapter && rank_is_first(&session->ranks)) {
        atomic_file file;
        TRY(model_adapter_config(&session->model, &session->model.info, &text));
        TRY(atomic_open(context, config.text, &file));
        TRY(atomic_close(context, &file,
                         write_all(context, file.descriptor, config.text, text, (int64_t)strlen(text))));
    }
    TRY(weights_save(session, saved.text));
    send_event(context, "weights",
               SNUG_ATTRS(SNUG_INT("step", session->progress.step), SNUG_STRING("path", saved.text)));
    return SNUG_OK;
}

snug_status output_find_weights(pool *pool, const char *folder, bool adapted, const char **out_path, bool *out_snapshot)
{
    const char *name = adapted ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE;
    const int64_t newest = snapshot_before(folder, INT64_MAX);
    const bool has_weights = holds(folder, name);
    ON_EXIT(tensor_file_close) tensor_file weights = {.file.descriptor = -1}, snapshot = weights;
    if (has_weights && newest >= 0)
        TRY(tensor_file_open(pool->context, path_in(folder, name).text, &weights));
    /* Weights that a run started from have the step of the run before. */
    struct stat saved;
    if (newest >= 0 &&
        (newest > tensor_file_number(&weights, STEP_KEY) ||
         (!stat(snapshot_in(folder, newest).text, &saved) && saved.st_mtime > weights.file.modified.tv_sec)))
        TRY(tensor_file_open(pool->context, snapshot_in(folder, newest).text, &snapshot));
    *out_snapshot = snapshot.header && (!has_weights || tensor_file_number(&snapshot, STEP_KEY));
    if (*out_snapshot)
        TRY(tensor_file_verify(&snapshot));
    if (has_weights || *out_snapshot)
        NEED(*out_path = *out_snapshot ? pool_string(pool, snapshot.file.path) : path_join(pool, folder, name));
    else if (holds(folder, METRICS_FILE))
        return FAIL(pool->context, SNUG_BAD_INPUT,
                    "the run in %s has saved no %s; train it, or set output.dir to null to use the starting weights",
                    folder, name);
    return SNUG_OK;
}

void output_close(output *output)
{
    if (output->metrics >= 0)
        close(output->metrics);
    if (output->folder >= 0)
        close(output->folder);
}
