#include "passes/infer.h"

#include "run/relay.h"

enum { SUM_LOSS, SUM_COUNT, SUM_CORRECT, SUM_SAMPLES, SUMS_OF_LOSS };

typedef struct pass pass;
/* Takes the results of a run on `samples` samples, from `first` in the staged batch. */
typedef snug_status chunk_fn(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples);

struct pass {
    const runner *runner;
    plan_mode mode;
    chunk_fn *take;
    int64_t done, total;
    const field_need *read; /* by a feed: also the targets, which a prediction's plan leaves no room for */

    share share; /* predictions come back in order, so each rank makes all of them */
    double *sums;
    snug_array *outputs;
    int32_t output_count;
    snug_prediction_fn *receive;
    void *user; /* for that, or the evaluation */
};

/* A chunk that does not fit is halved. Where samples mix, it is a whole batch: the program's, or one of train.batch. */
static snug_status require_chunk(const pass *pass, const signature *fields, int64_t *samples, bool staging, plan **out)
{
    plan_set *set = pass->runner->plans;
    const int64_t all = *samples, slot = set->staging.slot_bytes;
    for (int64_t most = set->eval_samples;; most = (*samples + 1) / 2) {
        *samples = MIN(*samples, most);
        TRY(plan_find(set, signature_for(fields, pass->mode, *samples), out));
        const bool whole = (*out)->mixing && !set->config->settings.micro_batch;
        *samples = whole && pass->total ? all : *samples;
        set->staging.slot_bytes = MAX(slot, pass->read ? slot_bytes_for(pass->read, *samples) : 0);
        const snug_status status =
            plan_require(set, signature_for(fields, pass->mode, *samples), staging ? *samples : 0, out);
        int64_t over = status ? pass->runner->context->fault.minimum_bytes : 0; /* the most that any rank needs */
        TRY(status && status != SNUG_OVER_BUDGET ? status : ranks_max(pass->runner->ranks, &over));
        set->staging.slot_bytes = over ? slot : set->staging.slot_bytes;
        set->eval_samples = over ? set->eval_samples : most;
        if (!over || *samples == 1 || whole)
            return over ? refuse_budget(pass->runner->context, set->budget, over) : status;
    }
}

static snug_status run_chunk(pass *pass, plan *plan, const batch *batch, int64_t first, int64_t samples)
{
    const runner *runner = pass->runner;
    run run = {.scalars.key = {runner->seed, runner->step, 0, samples, samples}, .idle = samples == 0};
    if (samples && first == 0)
        TRY(batch_check_ranges(runner->data, batch, plan->needs));
    TRY(workspace_prepare(runner->workspace, runner->plans, plan));
    TRY(ranks_agree(runner->ranks));
    if (plan) {
        runner_aim(runner, plan, batch, first, &run);
        TRY(relay_with_previous(NULL, &run));
        TRY(execute(&run));
        TRY(relay_with_next(&run, NULL));
        if (pass->mode == MODE_PREDICT)
            TRY(relay_predictions(&run));
        TRY(ranks_finish(runner->ranks));
    }
    TRY(ranks_agree(runner->ranks));
    if (samples)
        TRY(pass->take(pass, &run, batch, first, samples));
    pass->done += samples;
    return SNUG_OK;
}

/* Among several ranks, a share is never more than the chunk that they agreed on. */
static snug_status run_batch(pass *pass, const batch *batch)
{
    plan *plan = NULL;
    if (ranks_are_many(pass->runner->ranks)) {
        const signature wanted = signature_for(&batch->fields, pass->mode, MAX(batch->samples, 1));
        if (batch->samples || pass->runner->model->sharded)
            TRY(plan_require(pass->runner->plans, wanted, 0, &plan));
        return run_chunk(pass, plan, batch, 0, batch->samples);
    }
    for (int64_t first = 0, samples; first < batch->samples; first += samples) {
        samples = batch->samples - first;
        TRY(require_chunk(pass, &batch->fields, &samples, false, &plan));
        TRY(run_chunk(pass, plan, batch, first, samples));
    }
    return SNUG_OK;
}

/* After a step, running statistics differ between ranks, and the first one's are the model's. */
static snug_status adopt_first_buffers(const runner *runner)
{
    const state_table *states = &runner->model->states;
    if (runner->ranks->sizes[SNUG_GROUP_DATA] == 1 || runner->step == 0)
        return SNUG_OK;
    TRY(ranks_agree(runner->ranks));
    FOR_EACH (buffer, states->all) {
        const snug_exchange exchange =
            exchange_of(SNUG_BROADCAST, SNUG_GROUP_DATA, 0, buffer->at.memory, state_bytes(buffer));
        TRY(ranks_start(runner->ranks, &exchange, buffer->changes && buffer->at.memory, false));
    }
    return ranks_finish(runner->ranks);
}

/* One of the wanted outputs, and its type for all `total` samples. */
static snug_status find_output(const pass *pass, const plan *plan, int64_t index, int64_t samples,
                               const result **out_result, snug_type *out_type)
{
    *out_result = &LAST(plan->program.results) + 1 - plan->program.handed_on_count - pass->output_count + index;
    *out_type = (*out_result)->type;
    if (samples == pass->total)
        return SNUG_OK;
    REFUSE_IF(out_type->rank == 0 || out_type->shape[0] != samples, pass->runner->context,
              "the output \"%s\" has no sample axis, so at most %" PRId64 " samples can be predicted at once",
              (*out_result)->name, samples);
    out_type->shape[0] = pass->total;
    return SNUG_OK;
}

/* The model is built with a typical stand-in for each input that the batch lacks, as long as the first that it has. */
static void add_stand_ins(const pass *pass, signature *fields)
{
    signature typical;
    typical_fields(pass->runner->data, &typical);
    const snug_type *first = fields->fields;
    while (!first->dtype)
        first++;
    for (int32_t i = 0; i < MAX_FIELDS; i++) {
        for (int32_t axis = 1; axis < MIN(typical.fields[i].rank, first->rank); axis++)
            if (pass->runner->model->info.inputs[i].type.shape[axis] == SNUG_FREE_AXIS)
                typical.fields[i].shape[axis] = first->shape[axis];
        fields->fields[i] = fields->fields[i].dtype ? fields->fields[i] : typical.fields[i];
    }
    for (const snug_array *output = pass->outputs; output < pass->outputs + pass->output_count; output++)
        fields->variant =
            XXH3_64bits_withSeed(output->name, output->name ? strlen(output->name) + 1 : 0, fields->variant + 1);
    fields->wanted = pass->outputs;
    fields->wanted_count = pass->output_count;
}

/* With nothing to take the results, it only gives the outputs their types. */
static snug_status pass_over_batch(pass *pass, const snug_batch *given)
{
    const int32_t ranks = MAX(pass->share.ranks, 1);
    signature fields;
    TRY(adopt_first_buffers(pass->runner));
    TRY(batch_describe(pass->runner->data, given, pass->mode == MODE_EVALUATE, &fields, &pass->total));
    if (pass->output_count)
        add_stand_ins(pass, &fields);
    for (int64_t first = 0, samples; first < pass->total; first += samples) {
        plan *plan = NULL;
        batch *staged = NULL;
        samples = snug_share_length(pass->total - first, 0, ranks);
        TRY(require_chunk(pass, &fields, &samples, true, &plan));
        TRY(ranks_agree(pass->runner->ranks));
        for (int32_t i = 0; !pass->take && i < pass->output_count && answers_caller(pass->runner->context); i++)
            TRY(find_output(pass, plan, i, samples, &(const result *){NULL}, &pass->outputs[i].type));
        if (!pass->take)
            break;
        samples = MIN(samples * ranks, pass->total - first);
        TRY(runner_stage(pass->runner, given, &fields, plan, first, samples, pass->share, &staged));
        TRY(run_batch(pass, staged));
    }
    return SNUG_OK;
}

static snug_status pass_over_feed(pass *pass, feed_kind kind)
{
    const runner *runner = pass->runner;
    feed *feed = NULL;
    TRY(feed_open(runner->data, kind, &feed));
    TRY(adopt_first_buffers(runner));
    pass->read = feed->needs;
    const int32_t ranks = MAX(pass->share.ranks, 1);
    const int64_t asked = kind == FEED_EVAL ? runner->config->settings.eval_samples : 0;
    const int64_t limit = asked ? asked : feed->samples == SNUG_ENDLESS ? runner->plans->batch : INT64_MAX;
    int64_t chunk = snug_share_length(feed->samples > 0 ? MIN(limit, feed->samples) : limit, 0, ranks);
    TRY(require_chunk(pass, &feed->fields, &chunk, true, &(plan *){NULL}));
    TRY(staging_fit(&runner->data->staging, runner->plans->staging));

    read_job job = {feed, staging_take(&runner->data->staging, runner->position), .seed = runner->seed,
                    .share = pass->share, .flags = pass->mode == MODE_EVALUATE ? SNUG_READ_MAY_PACK : 0};
    bool any = false;
    for (; job.from.epoch == 0 && job.from.offset < limit; job.from = job.slot->batch.next) {
        job.count = MIN(chunk * ranks, limit - job.from.offset);
        TRY(annotate(runner->context, feed_read(&job), "%s", feed->place));
        if (job.slot->batch.total == 0)
            break;
        any = true;
        TRY(slot_upload(runner->plans->device, job.slot));
        TRY(run_batch(pass, &job.slot->batch));
    }
    return any ? SNUG_OK
               : FAIL(runner->context, SNUG_BAD_INPUT, "%s gave no samples; a stream can be read only once",
                      feed->place);
}

static snug_status add_up(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    if (!rank_reports(pass->runner->ranks))
        return SNUG_OK;
    pass->sums[SUM_SAMPLES] += (double)(samples + (first ? 0 : batch->packed));
    TRY(add_scalar_result(run, RESULT_LOSS_SUM, &pass->sums[SUM_LOSS]));
    if (!isfinite(pass->sums[SUM_LOSS]) && batch_blame_non_finite(pass->runner->data, batch, run->plan->needs))
        return SNUG_NOT_FINITE;
    TRY(add_scalar_result(run, RESULT_COUNT, &pass->sums[SUM_COUNT]));
    const result *observed = program_result(&run->plan->program, RESULT_OBSERVED);
    double piece[CHUNK_ELEMENTS];
    for (int64_t done = 0, count; observed && done < snug_type_elements(&observed->type); done += count) {
        count = MIN(snug_type_elements(&observed->type) - done, CHUNK_ELEMENTS);
        TRY(result_read(run, observed, done, count, piece, SNUG_F64));
        CALL(snug_loss, pass->runner->config->loss, tally, pass->user, piece, done, count);
    }
    return add_scalar_result(run, RESULT_CORRECT, &pass->sums[SUM_CORRECT]);
}

snug_status runner_evaluate(const runner *runner, const snug_batch *batch, snug_evaluation *out)
{
    SCRATCH(scratch, runner->ranks->context);
    pass pass = {runner, MODE_EVALUATE, .take = add_up, .share = data_share(runner->ranks), .user = out};
    NEED(pass.sums = POOL_ARRAY(&scratch, double, SUMS_OF_LOSS + SNUG_MAX_SUMS));
    *out = (snug_evaluation){sizeof *out, &runner->plans->model->info, {0}, pass.sums + SUMS_OF_LOSS, .field_count = 4};
    TRY(batch ? pass_over_batch(&pass, batch) : pass_over_feed(&pass, FEED_EVAL));
    TRY(ranks_max(runner->ranks, &out->sum_count));
    for (int64_t i = 0; i < SUMS_OF_LOSS + MIN(out->sum_count, SNUG_MAX_SUMS); i += BALLOT_SUMS)
        TRY(ranks_sum(runner->ranks, pass.sums + i, BALLOT_SUMS));
    out->fields[0] = SNUG_FLOAT("loss", pass.sums[SUM_COUNT] > 0 ? pass.sums[SUM_LOSS] / pass.sums[SUM_COUNT] : 0);
    out->fields[1] = SNUG_FLOAT("accuracy", pass.sums[SUM_CORRECT] / pass.sums[SUM_COUNT]);
    out->fields[2] = SNUG_INT("step", runner->step);
    out->fields[3] = SNUG_INT("samples", (int64_t)pass.sums[SUM_SAMPLES]);
    const feed *feed = &runner->data->feeds[FEED_EVAL];
    out->data = batch ? out->data : (snug_evaluated){&feed->data->host, TABLE(snug_data, feed->data), &feed->info};
    instance *loss = runner->config->loss;
    return TABLE(snug_loss, loss)->measure ? CALL(snug_loss, loss, measure, out) : SNUG_OK;
}

static snug_status copy_out(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    (void)batch, (void)first;
    for (const snug_array *output = pass->outputs; output < pass->outputs + pass->output_count; output++) {
        const result *result = NULL;
        snug_type whole;
        TRY(find_output(pass, run->plan, output - pass->outputs, samples, &result, &whole));
        REFUSE_IF(!type_is_valid(&output->type) || !snug_type_same_shape(&whole, &output->type) ||
                      (!output->data && snug_type_elements(&whole)),
                  pass->runner->context, "the output \"%s\" is %s, so its array needs that shape and room for it",
                  result->name, snug_show_type(&whole).text);
        const int64_t elements = snug_type_elements(&result->type), before = elements / samples * pass->done;
        if (elements > 0 && answers_caller(pass->runner->context))
            TRY(result_read(run, result, 0, elements,
                            (char *)output->data + before * snug_dtype_bytes(output->type.dtype), output->type.dtype));
    }
    return SNUG_OK;
}

snug_status runner_predict(const runner *runner, const snug_batch *batch, snug_array *outputs, int32_t count)
{
    pass pass = {runner, MODE_PREDICT, .outputs = outputs, .output_count = count};
    for (int32_t i = 0; i < count; i++)
        pass.take = outputs[i].data ? copy_out : pass.take;
    return pass_over_batch(&pass, batch);
}

static snug_status build_prediction(const pass *pass, pool *scratch, const run *run, const batch *batch, int64_t first,
                                    snug_prediction *prediction)
{
    const program *program = &run->plan->program;
    const int32_t count = program->results.count - program->handed_on_count;
    snug_array *outputs = POOL_ARRAY(scratch, snug_array, count);
    NEED(outputs);
    prediction->outputs = (snug_batch){outputs, count};
    instance *data = batch->feed ? batch->feed->data : NULL;
    const char *estimate = pass->runner->config->loss_output;
    for (int32_t i = 0; i < count; i++) {
        const result *result = &program->results.items[i];
        const bool scaled = data && TABLE(snug_data, data)->unscale && snug_dtype_is_float(result->type.dtype) &&
                            (count == 1 || strcmp(result->name, estimate ? estimate : "logits") == 0);
        outputs[i] = (snug_array){result->name, result->type, (void *)result_address(run, result)};
        outputs[i].type.dtype = scaled ? SNUG_F32 : result->type.dtype;
        if (pass->runner->plans->device->info.host_memory && !scaled)
            continue;
        NEED(outputs[i].data = pool_allocate(scratch, snug_type_bytes(&outputs[i].type)));
        TRY(result_read(run, result, 0, snug_type_elements(&result->type), outputs[i].data, outputs[i].type.dtype));
        if (scaled)
            TRY(CALL(snug_data, data, unscale, &outputs[i]));
    }
    if (!data)
        return SNUG_OK;
    prediction->loss_flags = TABLE(snug_loss, pass->runner->config->loss)->flags;
    const int32_t last = target_field(pass->runner->plans->model);
    const snug_type type = signature_for(&batch->fields, MODE_PREDICT, prediction->samples).fields[last];
    prediction->target = (snug_array){"", type, type.dtype ? batch->host[last] + first * batch->sample_bytes[last] : 0};
    if (type.dtype == SNUG_F32 && TABLE(snug_data, data)->unscale)
        TRY(CALL(snug_data, data, unscale, &prediction->target));
    prediction->class_count = batch->feed->info.class_count;
    prediction->class_names = batch->feed->info.class_names;
    if (!TABLE(snug_data, data)->locate || !batch->indexes)
        return SNUG_OK;
    const char **sources = POOL_ARRAY(scratch, const char *, prediction->samples);
    NEED(prediction->sources = sources);
    for (int64_t i = 0; i < prediction->samples; i++) {
        char source[4096] = "";
        CALL(snug_data, data, locate, batch->indexes[first + i], source, sizeof source - 1);
        NEED(sources[i] = pool_string(scratch, source));
    }
    return SNUG_OK;
}

static snug_status hand_over(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    if (!answers_caller(pass->runner->context))
        return SNUG_OK;
    SCRATCH(scratch, pass->runner->context);
    snug_prediction prediction = {sizeof prediction, pass->done, .samples = samples};
    TRY(build_prediction(pass, &scratch, run, batch, first, &prediction));
    context_record(scratch.context, "the receiver of the predictions gave up");
    return pass->receive(pass->user, &prediction);
}

snug_status runner_predict_each(const runner *runner, const snug_batch *batch, snug_prediction_fn *receive, void *user)
{
    pass pass = {runner, MODE_PREDICT, hand_over, .receive = receive, .user = user};
    REFUSE_KEY_IF(!batch && !feed_is_named(runner->data, FEED_PREDICT), &runner->config->manifest, "data.predict",
                  "is missing, and so is data.eval; name the data to predict");
    return batch ? pass_over_batch(&pass, batch) : pass_over_feed(&pass, FEED_PREDICT);
}
