#include "folder.h"

#include "common/json_file.h"
#include "common/safetensors.h"
#include "common/text.h"
#include "files.h"
#include "history.h"
#include "tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <snug/adapter.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEIGHTS_FILE "weights.safetensors"
#define SNAPSHOT_FILE "snapshot-%08" PRId64 ".snug"

typedef struct path {
    char text[PATH_MAX + 256];
} path;

static path within(const char *folder, const char *name)
{
    path out;
    snprintf(out.text, sizeof out.text, "%s/%s", folder, name);
    return out;
}

static path snapshot_in(const char *folder, int64_t step)
{
    char name[64];
    snprintf(name, sizeof name, SNAPSHOT_FILE, step);
    return within(folder, name);
}

static bool holds(const char *folder, const char *name)
{
    return access(within(folder, name).text, F_OK) == 0;
}

/* -1 for the name of any other file. */
static int64_t step_of_snapshot(const char *name)
{
    const int64_t step = strtoll(name + strcspn(name, "0123456789"), NULL, 10);
    return strcmp(name, snapshot_in("", step).text + 1) == 0 ? step : -1;
}

/* The step of the newest snapshot before `limit`, or -1. */
static int64_t snapshot_before(const char *folder, int64_t limit)
{
    int64_t newest = -1;
    DIR *listing = opendir(folder);
    for (const struct dirent *file; listing && (file = readdir(listing));)
        if (step_of_snapshot(file->d_name) < limit)
            newest = snug_max(newest, step_of_snapshot(file->d_name));
    if (listing)
        closedir(listing);
    return newest;
}

static bool is_same_file(const char *input, const char *folder, const char *name)
{
    struct stat one, other;
    return input && !stat(input, &one) && !stat(within(folder, name).text, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

/* What a killed run was writing, steps that will be taken again, and another run's files, but for the weights that
 * this one starts from. */
static bool is_stale(const trainer *self, const char *name)
{
    if (strcmp(name, WEIGHTS_FILE) == 0)
        return !self->ours && !is_same_file(self->run->weights, self->dir, name);
    if (snug_is_one_of(name, SNUG_ADAPTER_WEIGHTS "|" SNUG_ADAPTER_CONFIG))
        return !self->ours && !is_same_file(self->run->adapter_weights, self->dir, SNUG_ADAPTER_WEIGHTS);
    if (snug_pattern_matches(EVENTS_PREFIX "*" EVENTS_SUFFIX, name))
        return !self->ours;
    return step_of_snapshot(name) > (self->ours ? self->run->step : -1) ||
           snug_pattern_matches("snapshot-*.partial", name) || snug_pattern_matches("adapter_*.partial", name) ||
           snug_pattern_matches(WEIGHTS_FILE ".*.partial", name);
}

static snug_status lock(trainer *self)
{
    if (self->lock >= 0 || !self->run->writes)
        return SNUG_OK;
    path parent = within(self->dir, "");
    for (char *slash = strchr(parent.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(parent.text, 0777);
        *slash = '/';
    }
    const int folder = access(self->dir, W_OK) == 0 ? open(self->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0)
        return REFUSE(self, "output.dir", "cannot make or write to the folder %s: %s", self->dir, strerror(errno));
    if (flock(folder, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) {
        close(folder);
        return REFUSE(self, "output.dir", "another run is using %s; wait for it, or choose another folder", self->dir);
    }
    self->lock = folder;
    return SNUG_OK;
}

static bool starts_from_own_snapshot(const trainer *self)
{
    for (int64_t step = INT64_MAX; (step = snapshot_before(self->dir, step)) >= 0;)
        if (is_same_file(self->run->weights, self->dir, snapshot_in("", step).text + 1))
            return true;
    return false;
}

/* Those of a run that saved nothing are worth nothing, but another program's file may have the name. */
static bool holds_foreign_metrics(const trainer *self)
{
    const path name = within(self->dir, METRICS_FILE);
    struct stat status;
    char start[sizeof METRICS_START] = "";
    FILE *file = !stat(name.text, &status) && status.st_size > 0 ? fopen(name.text, "re") : NULL;
    const size_t length = file ? fread(start, 1, sizeof start - 1, file) : 0;
    if (file)
        fclose(file);
    return memcmp(start, METRICS_START, length) != 0;
}

snug_status folder_lock(trainer *self)
{
    if (!self->dir[0] || !self->run->writes)
        return SNUG_OK;
    TRY(lock(self));
    if (!self->ours && self->overwrite && starts_from_own_snapshot(self))
        return REFUSE(self, "output.overwrite",
                      "it would remove %s, which this run starts from; copy that elsewhere, or choose another folder",
                      self->run->weights);
    if (!self->ours && !self->overwrite && holds_foreign_metrics(self))
        return REFUSE(self, "output.dir",
                      "%s holds another program's " METRICS_FILE "; move it, or choose another folder", self->dir);
    const bool resumable = snapshot_before(self->dir, INT64_MAX) >= 0;
    if (self->ours || self->overwrite ||
        !(resumable || holds(self->dir, WEIGHTS_FILE) || holds(self->dir, SNUG_ADAPTER_WEIGHTS)))
        return SNUG_OK;
    return REFUSE(self, "output.dir", "%s holds another run%s choose another folder, or set output.overwrite to true",
                  self->dir, resumable ? "; resume it (--resume)," : ", with weights but no snapshot to resume from;");
}

void folder_clear(const trainer *self)
{
    DIR *listing = self->lock < 0 ? NULL : opendir(self->dir);
    for (const struct dirent *file; listing && (file = readdir(listing));)
        if (is_stale(self, file->d_name))
            unlinkat(self->lock, file->d_name, 0);
    if (listing)
        closedir(listing);
}

snug_status folder_resume(trainer *self)
{
    snug_run *run = self->run;
    if (!self->dir[0])
        return REFUSE(self, "output.dir", "is missing, so there is nothing to resume from");
    TRY(lock(self));
    snug_status status = SNUG_OK;
    bool damaged = true;
    for (int64_t step = INT64_MAX; damaged;) {
        step = run->writes ? snapshot_before(self->dir, step) : -1;
        TRY(run->max(run, &step));
        if (step < 0)
            return status;
        if (status)
            self->host->log(self->host, SNUG_LOG_WARNING, "%s; trying an older snapshot", run->message);
        status = run->load_snapshot(run, snapshot_in(self->dir, step).text, &damaged);
    }
    TRY(status);
    self->host->log(self->host, SNUG_LOG_NOTE, "resuming after step %" PRId64, run->step);
    self->ours = true;
    return SNUG_OK;
}

/* A save follows a folder that was moved during the run, and makes one anew that was removed. */
static snug_status find_again(trainer *self)
{
    struct stat held, named;
    if (self->lock < 0 || fstat(self->lock, &held) ||
        (!stat(self->dir, &named) && held.st_dev == named.st_dev && held.st_ino == named.st_ino))
        return SNUG_OK;
    char link[32], moved[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", self->lock);
    if (held.st_nlink > 0 && realpath(link, moved)) {
        self->host->log(self->host, SNUG_LOG_WARNING, "%s was moved, so the run is saved in %s", self->dir, moved);
        memcpy(self->dir, moved, sizeof moved);
        return SNUG_OK;
    }
    close(self->lock);
    self->lock = -1;
    self->ours = false; /* another run may have taken its place */
    TRY(folder_lock(self));
    self->ours = true;
    return SNUG_OK;
}

snug_status folder_save_snapshot(trainer *self)
{
    int64_t step = self->run->step;
    if (!self->dir[0] || self->keep_snapshots == 0)
        return SNUG_OK;
    TRY(find_again(self));
    history_note(self);
    TRY(self->run->save_snapshot(self->run, snapshot_in(self->dir, step).text));
    for (int64_t kept = 1; self->run->writes && (step = snapshot_before(self->dir, step)) >= 0; kept++)
        if (kept >= self->keep_snapshots)
            unlink(snapshot_in(self->dir, step).text);
    return SNUG_OK;
}

snug_status folder_save_weights(trainer *self)
{
    TRY(find_again(self));
    const path saved = within(self->dir, self->run->has_adapter ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE);
    return self->dir[0] ? self->run->save_weights(self->run, saved.text) : SNUG_OK;
}

/* As a file's metadata has it. That is 0 for the snapshots of a run that keeps its best weights, since they do not
 * outdate those. It is -1 for a damaged file, of which whoever reads it will say more. */
static int64_t saved_step(snug_host *host, const char *name)
{
    snug_file *file = NULL;
    int64_t bytes = 0;
    json_auto_t *header = NULL;
    if (!host->open_file(host, name, &file, &bytes))
        safetensors_load(host, file, name, bytes, &header, &(int64_t){0});
    host->close_file(host, file);
    const char *saved = json_string_value(json_object_get(json_object_get(header, SAFETENSORS_METADATA), "snug.step"));
    return saved ? strtoll(saved, NULL, 10) : header ? 0 : -1;
}

static snug_status check_snapshot(snug_host *host, const char *name)
{
    snug_loading loading = {.size = sizeof loading, .is_snapshot = 1, .path = name};
    TRY(host->open_file(host, name, &loading.file, &loading.bytes));
    const snug_status status = list_file(host, &loading);
    host->close_file(host, loading.file);
    return status;
}

snug_status folder_find_weights(snug_host *host, const char *folder, bool has_adapter, const char **out_path,
                                bool *out_is_snapshot)
{
    const char *name = has_adapter ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE;
    const int64_t newest = snapshot_before(folder, INT64_MAX);
    const path weights = within(folder, name), snapshot = snapshot_in(folder, newest);
    struct stat of_weights, of_snapshot;
    const bool has_weights = !stat(weights.text, &of_weights);
    *out_is_snapshot = newest >= 0 && !stat(snapshot.text, &of_snapshot);
    /* Weights that a run started from have the step of the run before, so their time counts too. */
    if (*out_is_snapshot && has_weights)
        *out_is_snapshot = (newest > saved_step(host, weights.text) || of_snapshot.st_mtime > of_weights.st_mtime) &&
                           saved_step(host, snapshot.text);
    if (has_weights || *out_is_snapshot) {
        *out_path = path_in(host, folder, *out_is_snapshot ? strrchr(snapshot.text, '/') + 1 : name);
        return !*out_path ? SNUG_OUT_OF_MEMORY : *out_is_snapshot ? check_snapshot(host, *out_path) : SNUG_OK;
    }
    if (!holds(folder, METRICS_FILE))
        return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT,
                      "the run in %s has saved no %s; train it, or set output.dir to null to use the starting weights",
                      folder, name);
}
