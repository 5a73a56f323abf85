#include "schedule/fit.h"

#include "compile/build.h"
#include "compile/update.h"
#include "state/weights.h"

/* A pipeline is idle while it fills and empties, which this many micro-batches for each stage make a small share. */
enum { MICRO_BATCHES_PER_STAGE = 4 };
#define NEGLIGIBLE_EXTRA_TIME 0.1

static snug_status compile_share(const fit_request *request, plan_set *set, int64_t samples)
{
    const bool accumulates = plan_set_accumulates(set);
    const int64_t sizes[] = {MIN(samples, set->micro_batch), samples % set->micro_batch};
    plan *ignored;
    for (int32_t i = 0; i < COUNT_OF(sizes) && sizes[i] > 0; i++) {
        TRY(plan_find(set, signature_for(request->train, accumulates ? MODE_ACCUMULATE : MODE_STEP, sizes[i]),
                      &ignored));
        if (accumulates)
            TRY(plan_find(set, signature_for(request->train, MODE_COUNT, sizes[i]), &ignored));
    }
    const signature closing = closing_signature(set, request->train, sizes[1] ? sizes[1] : sizes[0]);
    return closing.variant && samples > 0 ? plan_find(set, closing, &ignored) : SNUG_OK;
}

/* Every rank plans for both sizes that a share can have, so that the first can speak for the others. */
static snug_status compile_batch(const fit_request *request, plan_set *set, int64_t samples)
{
    TRY(compile_share(request, set, largest_share(set, samples)));
    return compile_share(request, set, samples / set->model->ranks->sizes[SNUG_GROUP_DATA]);
}

/* Compiles every plan that a run is known to need: the full batch, the short last one, and evaluation. */
static snug_status compile_set(const fit_request *request, int64_t micro_batch, levers levers, plan_set **out_set)
{
    TRY(plan_set_create(&request->like, out_set));
    plan_set *set = *out_set;
    set->trains = true;
    set->micro_batch = set->eval_samples = micro_batch;
    set->levers = levers;
    set->one_round = !plan_set_splits(set) && set->model->ranks->sizes[SNUG_GROUP_PIPELINE] == 1;
    set->budget = SNUG_NO_BUDGET;
    const int64_t share = largest_share(set, set->batch);
    set->flights = (int32_t)MIN(stages_after(set->model->ranks) + 1, (share + micro_batch - 1) / micro_batch);
    for (int32_t i = 0; i < COUNT_OF(request->staged); i++)
        if (request->staged[i])
            set->staging.slot_bytes = MAX(set->staging.slot_bytes, slot_bytes_for(request->staged[i], share));
    TRY(compile_batch(request, set, set->batch));
    TRY(compile_batch(request, set, request->train_samples % set->batch));
    set->staging.slot_bytes = MAX(set->staging.slot_bytes, slot_bytes_for(set->plans.items[0]->needs, share));
    plan *ignored;
    if (plan_set_accumulates(set))
        TRY(plan_find(set, update_signature(set), &ignored));
    return request->eval ? plan_find(set, signature_for(request->eval, MODE_EVALUATE, micro_batch), &ignored) : SNUG_OK;
}

typedef struct search {
    const fit_request *request;
    plan_set *plain; /* as the manifest asks, until it is tried */
    int64_t whole, budget, unconstrained, minimum;
    double unconstrained_seconds;
    bool hopeless; /* what a split batch holds beside its arena is above the budget, at any size */
    bool fits;     /* the last set that was weighed, or one with the same levers */
    plan_set *found;
    int64_t nanoseconds; /* of its step, on the slowest rank */
} search;

static int64_t plain_arena_bytes(const plan_set *set)
{
    int64_t bytes = 0;
    FOR_EACH (plan, set->plans)
        bytes = MAX(bytes, plan->plain_arena_bytes * plan_copies(set, plan));
    return bytes;
}

/* Keeps the set if it fits, and is no slower than one that did. */
static snug_status weigh(search *search, plan_set **set)
{
    ranks *ranks = (*set)->model->ranks;
    FOR_EACH (plan, (*set)->plans)
        TRY(plan_schedule(*set, plan));
    int64_t peak = plan_set_peak_bytes(*set),
            nanoseconds = (int64_t)fmin(plan_set_step_seconds(*set, false) * 1e9, 0x1p62);
    int64_t held = plan_set_splits(*set) ? plan_set_held_bytes(*set) : 0;
    TRY(ranks_max(ranks, &held));
    search->hopeless = held - held / 16 > search->budget;
    TRY(ranks_max(ranks, &peak));
    TRY(ranks_max(ranks, &nanoseconds));
    (*set)->peak_bytes = peak;
    search->minimum = MIN(search->minimum, peak);
    search->fits |= peak <= search->budget;
    if (peak <= search->budget && (!search->found || nanoseconds <= search->nanoseconds)) {
        plan_set *slower = search->found;
        search->found = *set;
        search->nanoseconds = nanoseconds;
        *set = slower;
    }
    return SNUG_OK;
}

/* What the arena gets of the budget saves recomputing, and what the weights get saves fetching. The first try fetches
 * all that it can, through the narrowest ring. If that fits, the next leave the arena all that it could use, a quarter
 * and a sixteenth of that. */
static snug_status try_set(search *search, int64_t micro_batch, levers levers)
{
    const bool is_plain = micro_batch == search->whole && !levers.offload && !levers.second_backward;
    search->fits = false;
    for (int64_t turn = 0, fetched = -1, fetches = 1; turn < 4 && fetches && (turn == 0 || search->fits); turn++) {
        ON_EXIT(plan_set_destroy) plan_set *set = is_plain ? search->plain : NULL;
        search->plain = set ? NULL : search->plain;
        if (!set)
            TRY(compile_set(search->request, micro_batch, levers, &set));
        set->budget = search->budget;
        set->unconstrained_bytes = search->unconstrained;
        set->unconstrained_seconds = search->unconstrained_seconds;
        const int64_t room = turn ? plain_arena_bytes(set) >> 2 * (turn - 1) : search->budget;
        if (search->unconstrained > search->budget)
            plan_set_leave_room(set, room, turn ? 1.0 / 3 : 0);
        int64_t differs = set->fetching.bytes + set->fetching.ring_bytes != fetched;
        fetches = fetched = set->fetching.bytes + set->fetching.ring_bytes;
        TRY(ranks_max(set->model->ranks, &differs));
        TRY(ranks_max(set->model->ranks, &fetches));
        TRY(differs ? weigh(search, &set) : SNUG_OK);
    }
    return SNUG_OK;
}

/* With a folder to offload to, the first levers that fit need not be the quickest. */
static bool is_settled(const search *search)
{
    const plan_set *like = &search->request->like;
    return search->found && (!like->config->settings.offload_dir || ranks_are_many(like->model->ranks) ||
                             plan_set_extra_time(search->found) < NEGLIGIBLE_EXTRA_TIME);
}

static snug_status try_size(search *search, int64_t micro_batch)
{
    const plan_set *like = &search->request->like;
    const config *config = like->config;
    const int32_t most = weights_may_offload(like->model, like->device, config)           ? OFFLOAD_WEIGHTS
                         : device_may_offload(like->device, config->settings.offload_dir) ? OFFLOAD_SLOTS
                                                                                          : OFFLOAD_NO_STATE;
    const bool may_repeat = config->settings.early_update && update_awaits_norm(config) && micro_batch >= like->batch &&
                            !ranks_are_many(like->model->ranks);
    for (levers levers = {0}; (int32_t)levers.offload <= most && !is_settled(search); levers.offload++) {
        TRY(try_set(search, micro_batch, levers));
        if (may_repeat && !is_settled(search))
            TRY(try_set(search, micro_batch, (struct levers){levers.offload, true}));
    }
    return SNUG_OK;
}

static snug_status run_search(search *search)
{
    const fit_request *request = search->request;
    const settings *settings = &request->like.config->settings;
    context *context = request->like.config->pool.context;
    TRY(compile_set(request, search->whole, (levers){0}, &search->plain));
    search->unconstrained = plain_arena_bytes(search->plain) + plan_set_held_bytes(search->plain);
    TRY(ranks_max(request->like.model->ranks, &search->unconstrained));
    search->unconstrained_seconds = plan_set_step_seconds(search->plain, true);
    search->budget = request->budget ? request->budget : budget_in_bytes(settings, search->unconstrained);

    const char *unsplittable = request->like.model->unsplittable = search->plain->plans.items[0]->unsplittable;
    const bool may_split = request->may_split && !settings->micro_batch && !unsplittable;
    const int64_t kept = may_split && request->micro_batch < search->whole ? request->micro_batch : 0;
    if (kept > 0) {
        plan_set_destroy(&search->plain); /* the budget has room for one set of plans */
        TRY(try_size(search, kept));
    }
    for (int64_t size = search->whole; !search->found; size = search->hopeless ? 1 : (size + 1) / 2) {
        if (size != kept)
            TRY(try_size(search, size));
        if (size == 1 || !may_split)
            break;
    }
    if (search->found)
        return SNUG_OK;
    refuse_budget(context, search->budget, search->minimum);
    if (unsplittable && !settings->micro_batch && search->whole > 1)
        context_record(context, "%s. The batch was not split, because %s; train.micro_batch splits it all the same",
                       context->fault.message, unsplittable);
    return SNUG_OVER_BUDGET;
}

/* Two samples show all that more would, and every rank takes the same. */
static snug_status survey(const fit_request *request)
{
    model *model = request->like.model;
    const signature shapes = signature_for(request->train, MODE_ACCUMULATE, model->info.max_samples == 1 ? 1 : 2);
    const snug_status status =
        step_graph_dry_run((step_request){model, request->like.config, .signature = &shapes, .survey = true}, NULL);
    uint64_t *digest = &model->ranks->digests[DIGEST_MODEL];
    *digest = status ? 0 : *digest + (uint64_t)request->train_samples;
    TRY(status);
    model->surveyed = true;
    if (model->unsplittable && model->ranks->sizes[SNUG_GROUP_PIPELINE] > 1 &&
        !request->like.config->settings.micro_batch)
        log_message(model->ranks->context, SNUG_LOG_NOTE,
                    "the stages take turns, since the batch is not split: %s; train.micro_batch splits it all the same",
                    model->unsplittable);
    return SNUG_OK;
}

snug_status fit(const fit_request *request, plan_set **out_set)
{
    model *model = request->like.model;
    const int64_t asked = request->like.config->settings.micro_batch, most = model->info.max_samples;
    const int64_t stages = model->ranks->sizes[SNUG_GROUP_PIPELINE];
    *out_set = NULL;
    if (ranks_are_many(model->ranks) && !model->surveyed)
        TRY(survey(request));
    search search = {
        .request = request, .whole = largest_share(&request->like, request->like.batch), .minimum = INT64_MAX};
    if (stages > 1 && !asked && !model->unsplittable)
        search.whole = (search.whole - 1) / (MICRO_BATCHES_PER_STAGE * stages) + 1;
    search.whole = MIN(search.whole, least_limit(asked, most));
    const snug_status status = run_search(&search);
    plan_set_destroy(&search.plain);
    if (status)
        plan_set_destroy(&search.found);
    *out_set = search.found;
    model->fitted |= !status && search.budget != SNUG_NO_BUDGET;
    return status;
}
