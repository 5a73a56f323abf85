/* Holds out a share of every class: by content where samples are shuffled, and else the last ones. With weights that
 * were trained on the same data it goes by their record, and refuses what would evaluate on a training sample. */
#include "balance.h"
#include "rules.h"
#include "survey.h"
#include "witnesses.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

#include <inttypes.h>

/* Keeps the products of two counts within 64 bits. */
#define MAX_SAMPLES INT32_MAX

#define ADVICE "evaluate on other samples through data.eval"

typedef struct stratified {
    snug_host *data_host;
    data_file parts[SNUG_PART_COUNT]; /* a closed one stands for all that it could hold */
    balance balance;
} stratified;

static bool is_new_run(const division *work)
{
    return work->request->context->flags & SNUG_DATA_NEW_RUN;
}

static snug_status refuse(const division *work, const char *cause)
{
    return REFUSE(work->memory.host, "data.holdout: %s; " ADVICE "%s", cause,
                  is_new_run(work) ? " or, if this is other data, set data.fresh" : "");
}

static int64_t hash_of_file_name(const snug_holdout_request *request)
{
    const snug_attr *path = snug_attr_get(request->data_host->options, "path");
    const char *name = path->type == SNUG_ATTR_STRING ? file_name(path->data) : NULL;
    return name ? (int64_t)(hash_block(0, name, (int64_t)strlen(name)) % KEY_LIMIT) : 0;
}

static bool has_grown_only(const division *work)
{
    return work->saved.digest == work->saved_prefix_digest;
}

/* The same share of a series that has grown lies no earlier, although its windows may repeat old ones. Of data that the
 * weights saw before their last, a few samples may be alike by chance. */
static snug_status refuse_leaks(division *work, bool related)
{
    const record *saved = &work->saved, *chosen = &work->chosen;
    leaks found;
    TRY(witnesses_find_leaks(work, &found));
    const bool lies_later =
        work->request->info->overlap > 0 && saved->digest && has_grown_only(work) && chosen->share <= saved->share;
    if (found.latest && related && chosen->rule == RULE_LAST && !lies_later)
        return refuse(work, "the weights were trained on samples that it would hold out");
    const int64_t earlier = BUFFER_COUNT(saved->earlier, int64_t), held = entry_count(&work->parts[SNUG_PART_HELD_OUT]);
    const int64_t if_all_leaked = snug_min(held, (int64_t)((double)earlier * chosen->share));
    if (found.earlier > snug_max(if_all_leaked / 16, 2))
        return refuse(work, "an earlier run trained the weights on samples that it would hold out");
    return SNUG_OK;
}

/* What a rule cannot show by itself: that the samples which it picks are those that it picked before. */
static snug_status check_saved_rule(const division *work)
{
    const record *saved = &work->saved, *chosen = &work->chosen;
    const bool goes_by_place = chosen->rule == RULE_LAST && saved->witnesses.bytes;
    if (chosen->share > saved->share && !goes_by_place)
        return refuse(work, saved->share > 0 ? "the weights were trained with a smaller share held out"
                                             : "the weights were trained on all of this data");
    if (chosen->rule == RULE_SEED
            ? saved->digest != chosen->digest
            : chosen->rule == RULE_LAST && !is_new_run(work) && saved->digest && !has_grown_only(work))
        return refuse(work, "the samples or their order have changed since the weights were trained, and those held "
                            "out are known by their places");
    return SNUG_OK;
}

static snug_status hold_out(division *work)
{
    const snug_holdout_request *request = work->request;
    const record *saved = &work->saved;
    record *chosen = &work->chosen;
    const bool related = witnesses_relate(work), in_order = !request->shuffle || request->info->overlap > 0;
    chosen->rule = in_order ? RULE_LAST : RULE_CONTENT;
    if (request->saved && !*request->saved && !(is_new_run(work) && in_order)) {
        chosen->rule = RULE_SEED;
        chosen->seed = request->shuffle ? request->seed : -1;
    } else if (related) {
        chosen->rule = saved->rule ? saved->rule : chosen->rule;
        chosen->seed = saved->seed;
        TRY(check_saved_rule(work));
    } else if (saved->name && saved->name == chosen->name && !is_new_run(work)) {
        return refuse(work, "the data has changed since the weights were trained on it");
    }
    TRY(chosen->rule == RULE_SEED   ? divide_by_seed(work)
        : chosen->rule == RULE_LAST ? divide_by_place(work, related)
                                    : divide_by_content(work, related));
    if (chosen->rule == RULE_SEED && chosen->seed >= 0 && request->info->overlap > 1)
        work->memory.host->log(work->memory.host, SNUG_LOG_WARNING,
                               "this run began with held-out windows that share rows with training, so its evaluation "
                               "is too good; " ADVICE);
    TRY(refuse_leaks(work, related));
    if (work->parts[SNUG_PART_HELD_OUT].bytes && work->parts[SNUG_PART_TRAINING].bytes)
        return SNUG_OK;
    return REFUSE(work->memory.host, "data.holdout: that share leaves no sample on one side%s",
                  request->info->overlap > 0 ? ", since windows that overlap a held-out one cannot train" : "");
}

/* A few samples may have been mended. */
static snug_status check_same_order(const division *work)
{
    const int64_t *before = work->saved.witnesses.data, *now = work->chosen.witnesses.data;
    const bool comparable = work->saved.samples == work->chosen.samples && work->saved.share == work->chosen.share &&
                            work->saved.witnesses.bytes == work->chosen.witnesses.bytes;
    const int64_t count = comparable ? BUFFER_COUNT(work->saved.witnesses, int64_t) : 0;
    int64_t changed = 0;
    for (int64_t i = 0; i < count; i++)
        changed += before[i] != now[i];
    if (4 * changed <= count)
        return SNUG_OK;
    return REFUSE(work->memory.host, "the samples or their order have changed since the snapshot; put them back or, "
                                     "to train on other data, start a new run from its weights");
}

typedef struct training_list {
    snug_index_list public;
    snug_host *host;
    cursor reader;
} training_list;

static snug_status next_training(snug_index_list *public, int64_t *out_index)
{
    training_list *list = (training_list *)public;
    const entry *sample;
    TRY(cursor_peek(list->host, &list->reader, &sample));
    list->reader.next++;
    *out_index = sample ? sample->index : -1;
    return SNUG_OK;
}

/* The seed's rule leaves its list in the shuffled order, which a resumed run must find again. */
static snug_status fit_data(division *work)
{
    const snug_holdout_request *request = work->request;
    snug_host *host = work->memory.host;
    const data_file *training = &work->parts[SNUG_PART_TRAINING];
    if (!request->data->fit || !training->path)
        return SNUG_OK;
    if (work->chosen.rule == RULE_SEED) {
        TRY(list_start(host, &work->out));
        for (cursor reader = cursor_over(training); reader.next < reader.end; reader.next++) {
            const entry *sample;
            TRY(cursor_peek(host, &reader, &sample));
            TRY(list_add(host, &work->out, sample));
        }
        TRY(list_finish(host, &work->out, &work->all));
        TRY(list_sort(host, &work->all, by_index, &work->out));
        training = &work->all;
    }
    training_list list = {{sizeof list.public, next_training}, host, cursor_over(training)};
    return request->data->fit(request->data_host, &list.public, request->info);
}

static snug_status write_parts(division *work, snug_holdout_result *out_result)
{
    const snug_holdout_request *request = work->request;
    const int64_t samples = request->info->samples;
    if (request->share == 1 && !has_classes(request)) {
        out_result->samples[SNUG_PART_HELD_OUT] = samples;
        out_result->samples[SNUG_PART_EVALUATED] = snug_min(request->eval_samples, samples);
        return choose_evaluated_evenly(work, out_result->samples[SNUG_PART_EVALUATED]);
    }
    if (request->share > 0 && samples > MAX_SAMPLES)
        return REFUSE(work->memory.host,
                      "data.holdout and data.eval_samples choose among at most %d samples, and it has %" PRId64,
                      MAX_SAMPLES, samples);
    if (request->share < 1 && request->saved && *request->saved)
        TRY(record_parse(&work->memory, request->saved, &work->saved));
    TRY(witnesses_index(work));
    if (request->share > 0)
        TRY(survey_all(work));
    if (request->share == 1) {
        work->parts[SNUG_PART_HELD_OUT] = work->all;
        work->all = (data_file){0};
    } else if (request->share > 0) {
        TRY(hold_out(work));
    }
    const int64_t held = entry_count(&work->parts[SNUG_PART_HELD_OUT]);
    const int64_t evaluated = request->eval_samples ? snug_min(request->eval_samples, held) : held;
    if (evaluated < held)
        TRY(choose_evaluated(work, evaluated));
    out_result->samples[SNUG_PART_TRAINING] = held ? entry_count(&work->parts[SNUG_PART_TRAINING]) : samples;
    out_result->samples[SNUG_PART_HELD_OUT] = held;
    out_result->samples[SNUG_PART_EVALUATED] = evaluated;
    if (request->share == 1)
        return SNUG_OK;
    TRY(survey_witnesses(work));
    TRY(witnesses_pass_on(work, is_new_run(work)));
    if (request->resumes)
        TRY(check_same_order(work));
    TRY(fit_data(work));
    TRY(balance_classes(work, &((stratified *)work->memory.host->self)->balance,
                        &out_result->samples[SNUG_PART_TRAINING]));
    return record_format(&work->memory, &work->chosen, &out_result->record);
}

static snug_status divide(snug_host *host, const snug_holdout_request *request, snug_holdout_result *out_result)
{
    if (request->data->fit && !request->data->identify)
        return host->fail(host, SNUG_FAILED, "a data plugin that has `fit` needs `identify` too");
    stratified *self = host->self = host->allocate(host, sizeof *self);
    division *work = self ? host->allocate(host, sizeof *work) : NULL;
    if (!work)
        return SNUG_OUT_OF_MEMORY;
    self->data_host = request->data_host;
    *work = (division){{.host = host}, request, .parts = self->parts};
    work->chosen =
        (record){.share = request->share, .samples = request->info->samples, .name = hash_of_file_name(request)};
    const snug_status status = write_parts(work, out_result);
    file_close(&work->all);
    file_close(&work->out.file);
    buffer_free(&work->memory, &work->classes);
    buffer_free(&work->memory, &work->known);
    record_free(&work->memory, &work->saved);
    record_free(&work->memory, &work->chosen);
    host->release(host, work);
    return status;
}

static snug_status find(snug_host *host, int32_t part, int64_t *places, int64_t count)
{
    const stratified *self = host->self;
    const data_file *list =
        &self->parts[part == SNUG_PART_EVALUATED && !self->parts[part].path ? SNUG_PART_HELD_OUT : part];
    const bool is_balanced = part == SNUG_PART_TRAINING && self->balance.run_count;
    list = is_balanced ? &self->balance.list : list;
    for (int64_t i = 0; i < count && list->path; i++) {
        const int64_t place = is_balanced ? balance_place(&self->balance, places[i]) : places[i];
        entry sample;
        TRY(file_read(self->data_host, list, place * (int64_t)sizeof sample, &sample, sizeof sample));
        places[i] = sample.index;
    }
    return SNUG_OK;
}

static void destroy(snug_host *host)
{
    stratified *self = host->self;
    for (int32_t part = 0; self && part < SNUG_PART_COUNT; part++)
        file_close(&self->parts[part]);
    if (self)
        file_close(&self->balance.list);
}

static const snug_holdout table = {sizeof table, divide, find};

static const snug_entry plugin_entry = {
    .size = sizeof plugin_entry,
    .kind = "holdout",
    .name = "stratified",
    .summary = "a share of every class, known by content and sharing no rows with training",
    .table = &table,
    .destroy = destroy,
};

SNUG_PLUGIN(&plugin_entry)
