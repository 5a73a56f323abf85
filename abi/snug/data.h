/* Kind "data": samples by index, or as a stream. The host shuffles, batches and remembers the position. */
#ifndef SNUG_DATA_H
#define SNUG_DATA_H

#include "model.h"
#include "operator.h"

/* Never grows. The type has a batch axis, of length 1; the other axes are the longest that they can be. */
typedef struct snug_field {
    const char *name;
    snug_type type;
    snug_range range; /* when bound: the values that the model can take, if low < high */
} snug_field;

enum {
    /* This is the data of a new training run, so any `preparation` is that of the weights which it starts from. Keep
     * what still fits, such as the numbers of known classes, and derive the rest. */
    SNUG_DATA_NEW_RUN = 1,
    SNUG_DATA_NOT_TRAINING = 2, /* this is data.eval or data.predict */
    /* There is no budget, so until `drop_cache` the plugin may keep data in memory beyond `held_bytes`. */
    SNUG_DATA_MAY_CACHE = 4
};

typedef struct snug_data_context {
    uint32_t size;
    const snug_model_info *model;
    const char *target; /* the name of the loss's target; NULL when only predicting */
    /* The `preparation` that goes with the weights or the training data, or NULL. A plugin that finds its own
     * there uses it and derives none, so that all data is treated alike. */
    const char *preparation;
    uint32_t flags;      /* SNUG_DATA_* */
    uint32_t loss_flags; /* SNUG_LOSS_*, which say what the target means */
} snug_data_context;

#define SNUG_STREAM (-1)  /* read in order, to an end that is not known */
#define SNUG_ENDLESS (-2) /* every index has a sample */

typedef struct snug_data_info {
    uint32_t size;
    int64_t samples; /* a count, SNUG_STREAM or SNUG_ENDLESS */
    int32_t field_count;
    const snug_field *fields; /* none if it can make any field */
    int64_t held_bytes;       /* the most memory that it will hold, which counts in the budget */
    const char *preparation;  /* optional: text that records class names, scaling and the like */
    int32_t class_count;
    const char *const *class_names; /* optional */
    int64_t label_count;            /* optional: if the labels are whole numbers from 0, one more than the largest */
    int64_t overlap; /* samples whose indexes differ by at most this share data, as windows of a series do */
} snug_data_info;

enum {
    /* For a model that `takes_packed_samples`, the plugin may write the samples into fewer rows, and then shortens the
     * first axis of every array to match. It still counts samples, and skips none. */
    SNUG_READ_MAY_PACK = 1,
    SNUG_READ_UNPADDED = 2, /* the one sample is only to be shown, so any shape will do */
    /* Those fewer rows may be longer than the bound type, by the whole number of times that they are fewer. */
    SNUG_READ_MAY_LENGTHEN = 4
};

typedef struct snug_read {
    uint32_t size;
    int32_t training; /* 1 if samples may be augmented, as a pure function of seed, epoch and index */
    uint64_t seed;
    int64_t epoch;
    int64_t count;
    const int64_t *indexes; /* a stream ignores them */
    /* One for each bound field, in that order, with room for `count` samples of the bound type. The plugin may
     * shorten axes after the first to suit this batch, and then writes densely in that shape. Each distinct shape
     * costs a plan, so use few. */
    snug_array *arrays;
    uint64_t flags; /* SNUG_READ_* */
} snug_read;

typedef struct snug_index_list snug_index_list;
struct snug_index_list {
    uint32_t size;
    /* Gives the next index, in rising order, or -1 at the end. */
    snug_status (*next)(snug_index_list *list, int64_t *out_index);
};

typedef struct snug_data {
    uint32_t size;
    /* [load] Opens the data. */
    snug_status (*describe)(snug_host *host, const snug_data_context *context, snug_data_info *out_info);
    /* [load] Names the fields that reads must fill, which stay valid as long as the instance. Their shapes are as
     * described; their dtypes are the model's, to which the plugin converts. A value that the dtype cannot hold,
     * such as a label of 1.5, is an error that names the sample. */
    snug_status (*bind)(snug_host *host, const snug_field *fields, int32_t count);
    /* [step] May run on another thread, while a step runs. `*out_count` is less than asked for at the end of a
     * stream, or if bad samples were skipped; those that were read come first. */
    snug_status (*read)(snug_host *host, const snug_read *read, int64_t *out_count);
    /* [step] Optional. Writes where a sample comes from, such as "train.csv line 12", for messages and
     * predictions. */
    void (*locate)(snug_host *host, int64_t index, char *out_text, int64_t capacity);
    /* [load] Optional, as a pair, for data that has a tokenizer. The ids last until the next `encode`. A token's
     * text may be only a part of a character. */
    snug_status (*encode)(snug_host *host, const char *text, snug_tokens *out_tokens);
    snug_status (*decode)(snug_host *host, int64_t id, const char **out_text);
    /* [load] Optional, the three together, beside those two. This one takes the place of `describe` and `bind` where
     * only the tokenizer is wanted, and gives only `held_bytes`. */
    snug_status (*open_tokenizer)(snug_host *host, const snug_data_context *context, snug_data_info *out_info);
    /* [load] As `encode`, for a conversation in the model's chat template, up to where the assistant's reply starts.
     * It is JSON: a list of messages, or an object with "messages" and optionally "tools". */
    snug_status (*encode_chat)(snug_host *host, const char *conversation, snug_tokens *out_tokens);
    /* [load] What the last of these ids adds to the text of those before it: whole characters, and nothing for a
     * special token. The text lasts until the next call. */
    snug_status (*decode_next)(snug_host *host, const int64_t *ids, int64_t count, const char **out_text);
    /* [load] Optional, and saves reading the sample. Gives a hash of what the model sees of it, which depends neither
     * on its index nor on the preparation, and its target if that is one number. Held-out samples are known by it. */
    snug_status (*identify)(snug_host *host, int64_t index, uint64_t *out_key, double *out_target);
    /* [step] Optional. Turns predictions of a target that the plugin scales back into the data's units, in place. The
     * array is float32. It gets the predictions of a read in their order, and before the next read. */
    snug_status (*unscale)(snug_host *host, const snug_array *predictions);
    /* [load] Optional, with `identify`; both then precede `bind`. If samples are held out, it lists the others. What
     * the plugin derives, such as a mean or categories, it takes again from these alone, and it updates `info`. */
    snug_status (*fit)(snug_host *host, snug_index_list *training, snug_data_info *info);
    /* [load] Needed by a plugin that uses SNUG_DATA_MAY_CACHE. There is now a budget, so it releases that memory for
     * good. It may be called again, after a `describe` that failed, or while a stream is being read. */
    void (*drop_cache)(snug_host *host);
} snug_data;

/* Never grows. An instance whose table has `encode` and `decode`, lent to another plugin. */
typedef struct snug_tokenizer {
    snug_host *host;
    const snug_data *table;
} snug_tokenizer;

#endif
