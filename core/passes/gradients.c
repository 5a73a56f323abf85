#include "passes/gradients.h"

typedef struct inquiry {
    const runner *runner;
    const snug_batch *batch;
    signature fields;
    int64_t samples, part_samples;
    double count, loss_sum;
} inquiry;

static signature key_for(const inquiry *inquiry, plan_mode mode, int64_t samples)
{
    signature key = signature_for(&inquiry->fields, mode, samples);
    for (int32_t i = 0; mode == MODE_GRADIENTS && i < key.wanted_count; i++)
        key.variant = XXH3_64bits_withSeed(key.wanted[i].name, strlen(key.wanted[i].name) + 1,
                                           key.variant + (uint64_t)key.wanted[i].type.rank);
    return key;
}

/* As for a step: the size that is asked for or that training uses, halved while only rounding would change. */
static snug_status choose_part_samples(inquiry *inquiry, plan **out_plan)
{
    plan_set *set = inquiry->runner->plans;
    const signature whole = key_for(inquiry, MODE_GRADIENTS, inquiry->samples);
    const int64_t asked = inquiry->runner->config->settings.micro_batch;
    const int64_t known = SAME_SIGNATURE(&whole, &set->split_gradients) ? set->gradient_samples : 0;
    const int64_t most = least_limit(least_limit(asked, set->model->info.max_samples),
                                     least_limit(known, plan_set_splits(set) ? set->micro_batch : 0));
    for (int64_t size = MIN(inquiry->samples, most);; size = (size + 1) / 2) {
        const signature key = key_for(inquiry, MODE_GRADIENTS, inquiry->part_samples = size);
        TRY(plan_find(set, key, out_plan));
        const bool may_halve = size > 1 && !asked && !(*out_plan)->unsplittable;
        const snug_status status = plan_require(set, key, size, out_plan);
        if (!status && size < inquiry->samples) {
            set->split_gradients = whole;
            set->gradient_samples = size;
        }
        if (status != SNUG_OVER_BUDGET || !may_halve)
            return status;
    }
}

static snug_status check_arrays(const inquiry *inquiry, const plan *plan)
{
    for (int32_t i = 0; i < inquiry->fields.wanted_count; i++) {
        const snug_array *array = &inquiry->fields.wanted[i];
        const state *weight = map_get(&inquiry->runner->model->states.by_name, array->name);
        snug_type type = program_result(&plan->program, array->name)->type;
        REFUSE_IF(type.rank == 0 && inquiry->part_samples < inquiry->samples &&
                      !(weight && weight->part.whole.rank == 0),
                  inquiry->runner->context, "a split batch gives no norm of \"%s\"", array->name);
        type.shape[0] = weight ? type.shape[0] : inquiry->samples;
        REFUSE_IF(!snug_type_same_shape(&type, &array->type) || !snug_dtype_is_float(array->type.dtype),
                  inquiry->runner->context, "the gradient of \"%s\" is %s, but its array is %s", array->name,
                  snug_show_type(&type).text, snug_show_type(&array->type).text);
    }
    return SNUG_OK;
}

static snug_status run_part(const inquiry *inquiry, plan_mode mode, int64_t first, run *run)
{
    const runner *runner = inquiry->runner;
    const int64_t samples = MIN(inquiry->part_samples, inquiry->samples - first);
    plan *plan = NULL;
    batch *staged = NULL;
    TRY(plan_require(runner->plans, key_for(inquiry, mode, samples), samples, &plan));
    TRY(runner_stage(runner, inquiry->batch, &inquiry->fields, plan, first, samples, (share){0}, &staged));
    TRY(batch_check_ranges(runner->data, staged, plan->needs));
    *run = (struct run){.scalars.key = {runner->seed, runner->step + 1, first, samples, inquiry->samples}};
    return runner_run(runner, plan, staged, 0, run);
}

/* The part's gradient is that of its own mean loss, so it counts by its share of the valid targets. */
static snug_status take_part(const inquiry *inquiry, const run *run, const snug_array *array, int64_t first,
                             double share)
{
    const result *result = program_result(&run->plan->program, array->name);
    const snug_dtype dtype = array->type.dtype;
    const int64_t elements = snug_type_elements(&result->type);
    if (inquiry->part_samples == inquiry->samples)
        return result_read(run, result, 0, elements, array->data, dtype);
    const bool input = !map_get(&inquiry->runner->model->states.by_name, array->name);
    const int64_t start = input ? snug_type_elements(&array->type) / inquiry->samples * first : 0;
    double chunk[CHUNK_ELEMENTS];
    for (int64_t done = 0; done < elements; done += CHUNK_ELEMENTS) {
        const int64_t count = MIN(elements - done, CHUNK_ELEMENTS);
        char *to = (char *)array->data + (start + done) * snug_dtype_bytes(dtype);
        TRY(result_read(run, result, done, count, chunk, SNUG_F64));
        for (int64_t i = 0; i < count; i++)
            chunk[i] = chunk[i] * share + (input || first == 0 ? 0 : snug_load_real(to, dtype, i));
        convert_elements(to, dtype, chunk, SNUG_F64, count);
    }
    return SNUG_OK;
}

static snug_status run_parts(inquiry *inquiry)
{
    const bool split = inquiry->part_samples < inquiry->samples;
    run run;
    for (int64_t first = 0; split && first < inquiry->samples; first += inquiry->part_samples) {
        TRY(run_part(inquiry, MODE_COUNT, first, &run));
        TRY(add_scalar_result(&run, RESULT_COUNT, &inquiry->count));
    }
    for (int64_t first = 0; first < inquiry->samples; first += inquiry->part_samples) {
        double count = 0;
        TRY(run_part(inquiry, MODE_GRADIENTS, first, &run));
        TRY(add_scalar_result(&run, RESULT_COUNT, &count));
        TRY(add_scalar_result(&run, RESULT_LOSS_SUM, &inquiry->loss_sum));
        inquiry->count = split ? inquiry->count : count;
        for (int32_t i = 0; i < inquiry->fields.wanted_count && answers_caller(inquiry->runner->context); i++)
            TRY(take_part(inquiry, &run, &inquiry->fields.wanted[i], first, count > 0 ? count / inquiry->count : 0));
    }
    return SNUG_OK;
}

snug_status runner_gradients(const runner *runner, const snug_batch *batch, const snug_array *wanted, int32_t count,
                             snug_result *out)
{
    inquiry inquiry = {runner, .batch = batch};
    plan *plan = NULL;
    REFUSE_KEY_IF(
        runner->ranks->sizes[SNUG_GROUP_ALL] > runner->ranks->sizes[SNUG_GROUP_DATA] || runner->model->sharded,
        &runner->config->manifest, "parallel",
        "snug_gradients needs the whole model on one rank; leave out pipeline, tensor and the sharding of weights");
    TRY(batch_describe(runner->data, batch, true, &inquiry.fields, &inquiry.samples));
    inquiry.fields.wanted = wanted;
    inquiry.fields.wanted_count = count;
    TRY(choose_part_samples(&inquiry, &plan));
    TRY(check_arrays(&inquiry, plan));
    TRY(run_parts(&inquiry));
    const double loss = inquiry.count > 0 ? inquiry.loss_sum / inquiry.count : 0;
    *out = (snug_result){sizeof *out, 0, runner->step, inquiry.samples, loss, NAN};
    return SNUG_OK;
}
