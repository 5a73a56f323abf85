/* Evaluating and predicting: forward passes, in chunks that fit the budget. */
#include "runtime.h"

#include "tensor.h"
#include "text.h"

#include <math.h>

typedef struct pass pass;
/* Takes the results of a run on `samples` samples, from `first` in the staged batch. */
typedef snug_status chunk_fn(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples);

struct pass {
    session *session;
    plan_mode mode;
    chunk_fn *take;
    int64_t done, total;

    double loss_sum, count, correct;
    snug_array *outputs;
    int32_t output_count;
    snug_prediction_fn *receive;
    void *user;
};

/* Samples do not meet in these passes, so a chunk that does not fit is halved. */
static snug_status require_chunk(const pass *pass, const signature *fields, int64_t *samples, bool staging,
                                 plan **out_plan)
{
    plan_set *set = pass->session->plans;
    for (int64_t most = set->eval_samples;; most = (*samples + 1) / 2) {
        *samples = SMALLER(*samples, most);
        const signature wanted = signature_for(fields, pass->mode, *samples);
        const snug_status status = plan_require(set, &wanted, NULL, 0, staging ? *samples : 0, out_plan);
        set->eval_samples = status ? set->eval_samples : most;
        if (status != SNUG_OVER_BUDGET || *samples == 1)
            return status;
    }
}

static snug_status run_batch(pass *pass, const batch *batch)
{
    for (int64_t first = 0, samples; first < batch->samples; first += samples) {
        plan *plan = NULL;
        samples = batch->samples - first;
        TRY(require_chunk(pass, &batch->fields, &samples, false, &plan));
        TRY(first ? SNUG_OK : batch_check_ranges(pass->session, batch, plan->needs));
        run run = {
            .scalars.key = {settings_of(pass->session)->seed, pass->session->progress.step, 0, samples, samples}};
        TRY(session_run(pass->session, plan, batch, first, &run));
        TRY(pass->take(pass, &run, batch, first, samples));
        pass->done += samples;
    }
    return SNUG_OK;
}

static snug_status pass_over_batch(pass *pass, const snug_batch *given)
{
    signature fields;
    TRY(session_plan_inference(pass->session));
    TRY(batch_describe(pass->session, given, pass->mode == MODE_EVALUATE, &fields, &pass->total));
    while (pass->done < pass->total) {
        plan *plan = NULL;
        batch *staged = NULL;
        int64_t samples = pass->total - pass->done;
        TRY(require_chunk(pass, &fields, &samples, true, &plan));
        TRY(batch_stage(pass->session, given, &fields, plan, pass->done, samples, &staged));
        TRY(run_batch(pass, staged));
    }
    return SNUG_OK;
}

static snug_status pass_over_feed(pass *pass, feed_kind kind)
{
    session *session = pass->session;
    feed *feed = NULL;
    plan *largest = NULL;
    TRY(feed_open(session, kind, &feed));
    TRY(session_plan_inference(session));
    plan_set *set = session->plans;
    const int64_t asked = kind == FEED_EVAL ? settings_of(session)->eval_samples : 0;
    const int64_t limit = asked ? asked : feed->samples == SNUG_ENDLESS ? set->batch : INT64_MAX;
    int64_t chunk = feed->samples > 0 ? SMALLER(limit, feed->samples) : limit;
    TRY(require_chunk(pass, &feed->fields, &chunk, true, &largest));
    /* A feed that training shares also reads the targets, which a prediction's plan leaves no room for. */
    set->staging.slot_bytes = LARGER(set->staging.slot_bytes, slot_bytes_for(feed->needs, chunk));
    TRY(staging_fit(&session->staging, set->staging));

    read_job job = {feed, staging_take(&session->staging, session->progress.position),
                    .seed = settings_of(session)->seed};
    for (; job.from.epoch == 0 && job.from.offset < limit; job.from = job.slot->batch.next) {
        job.count = SMALLER(chunk, limit - job.from.offset);
        TRY(annotate(context_of(session), feed_read(&job), "%s", feed->place));
        if (job.slot->batch.samples == 0)
            break;
        TRY(slot_upload(&session->device, job.slot));
        TRY(run_batch(pass, &job.slot->batch));
    }
    return pass->done ? SNUG_OK
                      : FAIL(context_of(session), SNUG_BAD_INPUT, "%s gave no samples; a stream can be read only once",
                             feed->place);
}

static snug_status add_up(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    (void)batch, (void)first, (void)samples;
    TRY(add_scalar_result(run, RESULT_LOSS_SUM, &pass->loss_sum));
    TRY(add_scalar_result(run, RESULT_COUNT, &pass->count));
    return add_scalar_result(run, RESULT_CORRECT, &pass->correct);
}

snug_status session_evaluate(session *session, const snug_batch *batch, snug_result *out)
{
    pass pass = {session, MODE_EVALUATE, .take = add_up};
    TRY(batch ? pass_over_batch(&pass, batch) : pass_over_feed(&pass, FEED_EVAL));
    *out = (snug_result){sizeof *out,
                         0,
                         session->progress.step,
                         pass.done,
                         pass.count > 0 ? pass.loss_sum / pass.count : 0,
                         pass.correct / pass.count};
    const snug_attrs fields = SNUG_ATTRS(SNUG_FLOAT("loss", out->loss), SNUG_FLOAT("accuracy", out->accuracy),
                                         SNUG_INT("step", out->step), SNUG_INT("samples", out->samples));
    send_event(context_of(session), "eval", fields);
    return output_metrics(session, "eval", fields);
}

/* The output of that name, and its type for all `total` samples. */
static snug_status find_output(const pass *pass, const plan *plan, const char *name, int64_t samples,
                               const result **out_result, snug_type *out_type)
{
    *out_result = program_result(&plan->program, name);
    if (!*out_result) {
        suggestion meant = {.given = name ? name : ""};
        for (int32_t i = 0; i < plan->program.results.count; i++)
            suggestion_consider(&meant, plan->program.results.items[i].name,
                                strlen(plan->program.results.items[i].name));
        return FAIL(context_of(pass->session), SNUG_BAD_INPUT, "the model has no output \"%s\"; %s", meant.given,
                    suggestion_text(&meant));
    }
    *out_type = (*out_result)->type;
    if (samples == pass->total)
        return SNUG_OK;
    if (out_type->rank == 0 || out_type->shape[0] != samples)
        return FAIL(context_of(pass->session), SNUG_BAD_INPUT,
                    "the output \"%s\" has no sample axis, so at most %" PRId64 " samples can be predicted at once",
                    (*out_result)->name, samples);
    out_type->shape[0] = pass->total;
    return SNUG_OK;
}

static snug_status copy_out(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    (void)batch, (void)first;
    for (const snug_array *output = pass->outputs; output < pass->outputs + pass->output_count; output++) {
        const result *result = NULL;
        snug_type whole;
        TRY(find_output(pass, run->plan, output->name, samples, &result, &whole));
        if (!type_is_valid(&output->type) || !snug_type_same_shape(&whole, &output->type) ||
            (!output->data && snug_type_elements(&whole)))
            return FAIL(context_of(pass->session), SNUG_BAD_INPUT,
                        "the output \"%s\" is %s, so its array needs that shape and room for it", result->name,
                        describe_type(&whole).text);
        const int64_t elements = snug_type_elements(&result->type), before = elements / samples * pass->done;
        if (elements > 0)
            TRY(result_read(run, result, 0, elements,
                            (char *)output->data + before * snug_dtype_bytes(output->type.dtype), output->type.dtype));
    }
    return SNUG_OK;
}

snug_status session_predict(session *session, const snug_batch *batch, snug_array *outputs, int32_t count)
{
    pass pass = {session, MODE_PREDICT, copy_out, .outputs = outputs, .output_count = count};
    for (int32_t i = 0; i < count; i++)
        if (outputs[i].data)
            return pass_over_batch(&pass, batch);

    signature fields;
    plan *plan = NULL;
    TRY(session_plan_inference(session));
    TRY(batch_describe(session, batch, false, &fields, &pass.total));
    int64_t samples = pass.total;
    TRY(require_chunk(&pass, &fields, &samples, true, &plan));
    for (int32_t i = 0; i < count; i++) {
        const result *result = NULL;
        TRY(find_output(&pass, plan, outputs[i].name, samples, &result, &outputs[i].type));
    }
    return SNUG_OK;
}

static snug_status build_prediction(const pass *pass, pool *scratch, const run *run, const batch *batch, int64_t first,
                                    snug_prediction *prediction)
{
    const program *program = &run->plan->program;
    snug_array *outputs = POOL_ARRAY(scratch, snug_array, program->results.count);
    NEED(outputs);
    prediction->outputs = (snug_batch){outputs, program->results.count};
    for (int32_t i = 0; i < program->results.count; i++) {
        const result *result = &program->results.items[i];
        outputs[i] = (snug_array){result->name, result->type, (void *)result_address(run, result)};
        if (pass->session->device.info.host_memory)
            continue;
        NEED(outputs[i].data = pool_allocate(scratch, snug_type_bytes(&result->type)));
        TRY(result_read(run, result, 0, snug_type_elements(&result->type), outputs[i].data, result->type.dtype));
    }
    instance *data = batch->feed->data;
    if (!TABLE(snug_data, data)->locate || !batch->indexes)
        return SNUG_OK;
    const char **sources = POOL_ARRAY(scratch, const char *, prediction->samples);
    NEED(prediction->sources = sources);
    for (int64_t i = 0; i < prediction->samples; i++) {
        char source[4096] = "";
        TABLE(snug_data, data)->locate(&data->host, batch->indexes[first + i], source, sizeof source);
        NEED(sources[i] = pool_string(scratch, source));
    }
    return SNUG_OK;
}

static snug_status hand_over(pass *pass, const run *run, const batch *batch, int64_t first, int64_t samples)
{
    pool scratch = {.context = context_of(pass->session)};
    snug_prediction prediction = {sizeof prediction, pass->done, samples, .class_count = batch->feed->info.class_count,
                                  .class_names = batch->feed->info.class_names};
    snug_status status = build_prediction(pass, &scratch, run, batch, first, &prediction);
    if (!status) {
        context_record(scratch.context, "the receiver of the predictions gave up");
        status = pass->receive(pass->user, &prediction);
    }
    pool_release(&scratch);
    return status;
}

snug_status session_predict_data(session *session, snug_prediction_fn *receive, void *user)
{
    pass pass = {session, MODE_PREDICT, hand_over, .receive = receive, .user = user};
    if (!feed_is_named(session, FEED_PREDICT))
        return MANIFEST_FAIL(&session->config->manifest, "data.predict",
                             "is missing, and so is data.eval; name the data to predict");
    return pass_over_feed(&pass, FEED_PREDICT);
}
