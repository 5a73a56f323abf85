/* Kind "trainer": the loop behind snug_train, and the files that a run is kept in. It decides when to evaluate, save
 * and stop.
 *
 * Every rank runs it, and all must make the same calls. After a failure a rank goes straight to `settle`, which meets
 * whichever call of `max` or `settle` the others reach next. */
#ifndef SNUG_TRAINER_H
#define SNUG_TRAINER_H

#include "plugin.h"
#include "snug.h"

/* A file of weights or a snapshot, as it is written. */
typedef struct snug_saving snug_saving;
struct snug_saving {
    uint32_t size;
    int32_t is_snapshot;
    /* Where it goes: a path, or else a function. A rank that has neither makes the same reads, and drops the bytes. */
    const char *path;
    snug_write_fn *write;
    void *user;
    const char *adapter_config; /* optional: the text of SNUG_ADAPTER_CONFIG, to put beside the path */
    snug_attrs metadata;        /* strings; one that is NULL is left out */
    snug_batch tensors;         /* names and types, with no data */
    /* Gives elements of a tensor, from the first on. `out` needs room for whole words of four bytes. */
    snug_status (*read)(const snug_saving *saving, int32_t tensor, int64_t first, int64_t count, void *out);
};

/* The same, as it is opened. The host reads the tensors itself, so each is dense and row-major. */
typedef struct snug_loading snug_loading;
struct snug_loading {
    uint32_t size;
    int32_t is_snapshot; /* 1 if it must be one, and whole. Set it for any that is one. */
    const char *path;
    snug_file *file; /* for host->read_file */
    int64_t bytes;
    /* These copy what they are given. `type` has dtype 0 for one that Snug lacks, and `dtype_name` is the file's word.
     * Metadata under the name of a tied weight gives the tensor that stands for it. */
    snug_status (*add_tensor)(snug_loading *loading, const char *name, const snug_type *type, const char *dtype_name,
                              int64_t offset);
    snug_status (*add_metadata)(snug_loading *loading, const char *key, const char *value);
};

/* What a file is wanted for, and so how closely its identity must match. */
enum {
    SNUG_MATCH_WEIGHTS, /* to start a new run, which may be on a related model */
    SNUG_MATCH_MODEL,   /* as the run's own trained weights */
    SNUG_MATCH_RUN      /* to resume */
};

typedef struct snug_run snug_run;
struct snug_run {
    uint32_t size;
    int32_t writes; /* 1 on the rank that writes files */
    /* These are kept up to date by the calls below, and what they point to lasts until the next of those. */
    snug_attrs train, output;              /* the manifest's sections, with their defaults */
    const char *weights, *adapter_weights; /* the files that the run starts from; may be NULL */
    int32_t has_adapter;
    int32_t has_learnt;                   /* 1 once a step has updated the weights from a valid target */
    int64_t step, updates, epoch, offset; /* `offset` counts the samples of this epoch that were taken */
    int64_t train_samples, eval_samples; /* as snug_data_info has them; 0 if there is no such data, or it is not open */
    /* A JSON object that snapshots keep, or NULL. Loading one sets it to a text with those members among others. The
     * trainer may point it to a text that lasts as long as the instance. */
    const char *notes;

    /* Opens the data, plans, and allocates. */
    snug_status (*prepare)(snug_run *run);
    /* These give the fields of their event. A step gives none if the data has ended. A stop cancels either after a
     * second. The learning-rate schedule hears only of an evaluation that is `regular`. */
    snug_status (*take_step)(snug_run *run, snug_attrs *out_fields);
    snug_status (*evaluate)(snug_run *run, bool regular, snug_attrs *out_fields);
    /* An adapter's configuration goes beside its weights. With no path, only checks that the weights are finite. */
    snug_status (*save_weights)(snug_run *run, const char *path);
    snug_status (*save_snapshot)(snug_run *run, const char *path);
    /* `*out_damaged` tells a file that is not whole from one that belongs to another run. */
    snug_status (*load_snapshot)(snug_run *run, const char *path, bool *out_damaged);

    /* Whether snug_stop has reached this rank. */
    bool (*is_stopping)(snug_run *run);
    /* Gives every rank the largest of their numbers. */
    snug_status (*max)(snug_run *run, int64_t *number);
    /* Gives every rank the first failure among them. */
    snug_status (*settle)(snug_run *run, snug_status status);
    /* Puts a key, such as "output.dir", and its place in the manifest before the recorded message. */
    snug_status (*blame)(snug_run *run, snug_status status, const char *key);
    /* The recorded message, which the next failure replaces. */
    const char *message;
};

typedef struct snug_trainer {
    uint32_t size;
    /* [load] For snug_train, which has data.train, and for snug_resume. */
    snug_status (*train)(snug_host *host, snug_run *run);
    snug_status (*resume)(snug_host *host, snug_run *run);
    /* [load] The file with the trained weights of the run in a folder, which may be a whole snapshot. Leaves the path
     * NULL if no run has begun there. */
    snug_status (*find_weights)(snug_host *host, const char *folder, bool has_adapter, const char **out_path,
                                bool *out_is_snapshot);
    /* [load] The next three are optional as a whole; without them, those of "standard" are used. They serve every call
     * of the API that saves or loads, also from within the slots above. A path gets its file whole or not at all. For
     * one that is damaged, `list` gives SNUG_BAD_INPUT. */
    snug_status (*save)(snug_host *host, const snug_saving *saving);
    snug_status (*list)(snug_host *host, snug_loading *loading);
    /* Refuses a file of another model or run. An identity is JSON that gives each plugin's options under its kind, as
     * {"model": {"use": "zoo", "heads": 12}}. `saved` is the file's, and may be anything. */
    snug_status (*compare)(snug_host *host, const char *path, const char *saved, const char *own, int32_t match);
} snug_trainer;

#endif
