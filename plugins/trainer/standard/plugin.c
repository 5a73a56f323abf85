#include "files.h"
#include "folder.h"
#include "history.h"
#include "loop.h"

#include <stdio.h>
#include <unistd.h>

static snug_status create(snug_host *host)
{
    trainer *self = host->self = host->allocate(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    self->host = host;
    self->lock = self->metrics = self->events = -1;
    return SNUG_OK;
}

static void destroy(snug_host *host)
{
    const trainer *self = host->self;
    if (self && self->metrics >= 0)
        close(self->metrics);
    if (self && self->events >= 0)
        close(self->events);
    if (self && self->lock >= 0)
        close(self->lock);
}

static trainer *read_settings(snug_host *host, snug_run *run)
{
    trainer *self = host->self;
    const char *dir = snug_attr_string(run->output, "dir");
    self->run = run;
    self->steps = snug_attr_int(run->train, "steps");
    self->epochs = snug_attr_int(run->train, "epochs");
    self->eval_every = snug_attr_int(run->train, "eval_every");
    self->patience = snug_attr_int(run->train, "patience");
    self->keep_best = snug_attr_int(run->train, "keep_best");
    self->snapshot_every = snug_attr_int(run->output, "snapshot_every");
    self->snapshot_minutes = snug_attr_float(run->output, "snapshot_minutes");
    self->keep_snapshots = snug_attr_int(run->output, "keep_snapshots");
    self->overwrite = snug_attr_int(run->output, "overwrite");
    self->tensorboard = snug_attr_int(run->output, "tensorboard");
    const char *metric = snug_attr_string(run->train, "metric_for_best_model");
    /* The prefix is that of transformers. */
    snprintf(self->metric, sizeof self->metric, "%s", metric + (strncmp(metric, "eval_", 5) == 0 ? 5 : 0));
    snprintf(self->dir, sizeof self->dir, "%s", dir ? dir : "");
    return self;
}

static snug_status train(snug_host *host, snug_run *run)
{
    trainer *self = read_settings(host, run);
    TRY(history_read(self));
    const snug_status status = run_loop(self);
    history_note(self);
    return status;
}

static snug_status resume(snug_host *host, snug_run *run)
{
    return folder_resume(read_settings(host, run));
}

static const snug_trainer table = {.size = sizeof table,
                                   .train = train,
                                   .resume = resume,
                                   .find_weights = folder_find_weights,
                                   .save = save_file,
                                   .list = list_file,
                                   .compare = compare_identities};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "trainer",
                                 .name = "standard",
                                 .summary = "trains, evaluates, takes snapshots and stops early, as the manifest says",
                                 .table = &table,
                                 .create = create,
                                 .destroy = destroy};

SNUG_PLUGIN(&entry)
