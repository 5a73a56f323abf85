#include "balance.h"

#include "survey.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>

/* Data that cannot identify its samples must be read to be counted, which only a need justifies beyond this. */
enum { MOST_BYTES_UNASKED = 32 << 20 };
enum { LISTED_CLASSES = 12 };

static bool samples_evenly(const snug_holdout_request *request)
{
    const char *sampling = snug_attr_string(request->train, "sampling");
    return sampling && strcmp(sampling, "balanced") == 0;
}

static bool needs_counts(const snug_holdout_request *request)
{
    for (const snug_attr *option = request->loss.items; option < request->loss.items + request->loss.count; option++)
        if (option->type == SNUG_ATTR_STRING && strcmp(option->data, "balanced") == 0)
            return true;
    return samples_evenly(request);
}

static bool is_cheap_to_count(const snug_holdout_request *request)
{
    double bytes = 0;
    for (int32_t i = 0; i < request->field_count; i++)
        bytes += (double)snug_type_bytes(&request->fields[i].type) * (double)request->info->samples;
    return request->data->identify || bytes <= MOST_BYTES_UNASKED;
}

/* Where the counts are only to be shown, a bad sample is left for the step that meets it. */
static snug_status survey_if_worthwhile(division *work)
{
    const snug_holdout_request *request = work->request;
    if (request->share > 0 || !has_classes(request) || !(needs_counts(request) || is_cheap_to_count(request)))
        return SNUG_OK;
    const int64_t digest = work->chosen.digest; /* a record with no share has none */
    const snug_status status = survey_all(work);
    work->chosen.digest = digest;
    return status == SNUG_BAD_INPUT && !needs_counts(request) ? SNUG_OK : status;
}

static snug_status count_training(division *work, const data_file *training)
{
    for (int64_t i = 0; i < count_classes(work); i++)
        TRY(buffer_append(&work->memory, &work->chosen.class_counts, &(int64_t){0}, sizeof(int64_t)));
    for (cursor reader = cursor_over(training); reader.next < reader.end; reader.next++) {
        const entry *sample;
        TRY(cursor_peek(work->memory.host, &reader, &sample));
        ((int64_t *)work->chosen.class_counts.data)[sample->class]++;
    }
    return SNUG_OK;
}

static void report_counts(const division *work, int64_t fewest, int64_t most)
{
    const snug_data_info *info = work->request->info;
    const int64_t *counts = work->chosen.class_counts.data, classes = count_classes(work);
    char text[LISTED_CLASSES * 72] = "";
    for (int64_t i = 0; i < classes && classes <= LISTED_CLASSES; i++) {
        char *end = text + strlen(text);
        if (info->class_names && i < info->class_count)
            snprintf(end, sizeof text - strlen(text), "%s\"%.40s\" %" PRId64, i ? ", " : "", info->class_names[i],
                     counts[i]);
        else
            snprintf(end, sizeof text - strlen(text), "%sclass %" PRId64 " %" PRId64, i ? ", " : "", i, counts[i]);
    }
    if (classes > LISTED_CLASSES)
        snprintf(text, sizeof text, "from %" PRId64 " to %" PRId64, fewest, most);
    make_printable(text);
    work->memory.host->log(work->memory.host, SNUG_LOG_NOTE, "training samples by class: %s%s", text,
                           most >= 10 * fewest && !needs_counts(work->request)
                               ? "; loss.weight or train.sampling can make up for the imbalance"
                               : "");
}

/* Each class is repeated up to the size of the largest, so that an epoch misses no sample. */
static snug_status even_out(division *work, data_file *training, int64_t most, balance *out)
{
    snug_host *host = work->memory.host;
    int64_t *counts = work->chosen.class_counts.data;
    if (!(out->runs = host->allocate(host, count_classes(work) * (int64_t)sizeof *out->runs)))
        return SNUG_OUT_OF_MEMORY;
    for (int64_t class = 0, first = 0; class < count_classes(work); class ++) {
        if (counts[class] == 0)
            continue;
        out->runs[out->run_count++] = (class_run){first, counts[class]};
        first += counts[class];
        counts[class] = most;
    }
    out->list = *training;
    *training = (data_file){0};
    return list_sort(host, &out->list, by_class_and_key, &work->out);
}

snug_status balance_classes(division *work, balance *out_balance, int64_t *samples)
{
    const snug_holdout_request *request = work->request;
    TRY(survey_if_worthwhile(work));
    data_file *training = request->share > 0 ? &work->parts[SNUG_PART_TRAINING] : &work->all;
    if (!training->path || work->has_other_labels)
        return samples_evenly(request)
                   ? REFUSE(work->memory.host, "train.sampling: \"balanced\" needs one class for each sample")
                   : SNUG_OK;
    TRY(count_training(work, training));
    const int64_t *counts = work->chosen.class_counts.data;
    int64_t fewest = INT64_MAX, most = 0;
    for (int64_t i = 0; i < count_classes(work); i++) {
        fewest = counts[i] ? snug_min(fewest, counts[i]) : fewest;
        most = snug_max(most, counts[i]);
    }
    if (request->context->flags & SNUG_DATA_NEW_RUN)
        report_counts(work, fewest, most);
    if (!samples_evenly(request))
        return SNUG_OK;
    TRY(even_out(work, training, most, out_balance));
    *samples = out_balance->run_count * most;
    return SNUG_OK;
}

int64_t balance_place(const balance *self, int64_t place)
{
    const class_run *run = &self->runs[place % self->run_count];
    return run->first + place / self->run_count % run->count;
}
