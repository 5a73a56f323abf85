#include "api/call.h"

#include "passes/gradients.h"
#include "session/setup.h"
#include "state/weights.h"

/* A rank that is a thread of this runtime, its leader. */
typedef struct follower {
    snug_runtime *runtime;
    const call *call;
    snug_status status; /* of that */
    worker thread;
} follower;

bool call_enter(snug_runtime *runtime)
{
    if (!runtime || atomic_exchange(&runtime->busy, true))
        return false;
    runtime->callers_locale = uselocale(runtime->c_locale);
    fegetenv(&runtime->callers_float_mode);
    fesetenv(FE_DFL_ENV);
    runtime->context.fault.message[0] = 0;
    pthread_mutex_lock(&runtime->context.lock);
    runtime->context.caller = pthread_self();
    pthread_mutex_unlock(&runtime->context.lock);
    if (runtime->session && runtime->session->device.instance && runtime->session->device.table->enter)
        runtime->session->device.table->enter(&runtime->session->device.instance->host);
    return true;
}

snug_status call_leave(snug_runtime *runtime, snug_status status)
{
    context *context = &runtime->context;
    log_flush(context);
    status = status < SNUG_OK || status > SNUG_FAILED ? SNUG_FAILED : status; /* a plugin may give any number */
    if (status == SNUG_CANCELLED) {
        atomic_store(&context->cancel, false);
        context_record(context, "the call was cancelled");
    }
    if (status) {
        if (!context->fault.message[0])
            context_record(context, "a plugin failed without saying why");
        const snug_attr fields[] = {SNUG_STRING("message", context->fault.message),
                                    SNUG_INT("minimum_bytes", context->fault.minimum_bytes)};
        send_event(context, "error", (snug_attrs){fields, status == SNUG_OVER_BUDGET ? 2 : 1});
    } else {
        context->fault.message[0] = 0;
    }
    if (runtime->session && runtime->session->device.instance && runtime->session->device.table->leave)
        runtime->session->device.table->leave(&runtime->session->device.instance->host);
    fesetenv(&runtime->callers_float_mode);
    uselocale(runtime->callers_locale);
    atomic_store(&runtime->busy, false);
    return status;
}

static snug_status take_part(snug_runtime *runtime, const call *call, snug_result *result)
{
    runtime->context.only_plans = call->only_plans;
    session *session = runtime->session;
    const snug_status status = call->work(runtime, call, result);
    return ranks_settle(&session->ranks,
                        weights_blame_misfit(&session->model, &session->device, session->config, status));
}

static void follow(void *argument)
{
    follower *self = argument;
    if (!self->call)
        snug_destroy(self->runtime);
    else if (call_enter(self->runtime))
        self->status = call_leave(self->runtime, take_part(self->runtime, self->call, &(snug_result){0}));
}

/* What the program has added, which stays the leader's. */
static void lend_additions(const snug_runtime *leader, snug_runtime *follower)
{
    follower->loader.embedded = leader->loader.embedded;
    follower->context.files = leader->context.files;
}

static snug_status dispatch(snug_runtime *runtime, const call *call, snug_result *result)
{
    FOR_EACH (other, runtime->followers) {
        lend_additions(runtime, other->runtime);
        other->call = call;
        worker_post(&other->thread, follow, other);
    }
    snug_status status = take_part(runtime, call, result);
    /* Ranks whose comm has failed cannot tell each other why. The first to notice knows the cause. */
    double first_ms = status && runtime->session->ranks.broken ? runtime->session->ranks.broken_ms : 0;
    FOR_EACH (other, runtime->followers) {
        worker_wait(&other->thread);
        const ranks *ranks = &other->runtime->session->ranks;
        if (other->status && ranks->broken && ranks->broken_ms < first_ms) {
            first_ms = ranks->broken_ms;
            status = FAIL(&runtime->context, other->status, "%s", other->runtime->context.fault.message);
        }
    }
    return status;
}

static snug_status add_follower(snug_runtime *leader, int32_t rank, bool only_plans)
{
    follower *added = POOL_NEW(&leader->session->pool, follower);
    NEED(added);
    TRY(LIST_PUSH(&leader->session->pool, leader->followers, added));
    snug_config config = leader->context.config;
    config.on_event = NULL;
    if (snug_create(&config, &added->runtime))
        return FAIL(&leader->context, SNUG_OUT_OF_MEMORY, "out of memory for rank %d", rank);
    snug_runtime *runtime = added->runtime;
    runtime->context.leader = &leader->context;
    lend_additions(leader, runtime);
    manifest_release(&runtime->manifest);
    TRY(manifest_copy(&leader->manifest, &runtime->manifest));
    runtime->manifest.context = &runtime->context;
    const snug_status status =
        session_create(&runtime->loader, &runtime->manifest, only_plans, rank, leader->session, &runtime->session);
    if (status)
        return FAIL(&leader->context, status, "rank %d: %s", rank, runtime->context.fault.message);

    const int error = worker_start(&added->thread);
    return error ? FAIL(&leader->context, SNUG_FAILED, "cannot start the thread of rank %d: %s", rank, strerror(error))
                 : SNUG_OK;
}

void close_ranks(snug_runtime *runtime)
{
    FOR_EACH (other, runtime->followers) {
        other->call = NULL;
        if (other->thread.started)
            worker_post(&other->thread, follow, other);
        else
            follow(other);
    }
    FOR_EACH (other, runtime->followers)
        worker_stop(&other->thread);
    memset(&runtime->followers, 0, sizeof runtime->followers);
    if (runtime->session)
        session_destroy(runtime->session);
    runtime->session = NULL;
    runtime->context.rank = 0;
}

WORK(open_session, session_open(session))

static snug_status open_ranks(snug_runtime *runtime, bool only_plans)
{
    TRY(session_create(&runtime->loader, &runtime->manifest, only_plans, 0, NULL, &runtime->session));
    NEED(runtime->session);
    const ranks *ranks = &runtime->session->ranks;
    for (int32_t rank = 1; rank < ranks->count && (TABLE(snug_comm, ranks->host_comm)->flags & SNUG_COMM_THREADS);
         rank++)
        TRY(add_follower(runtime, rank, only_plans));
    return dispatch(runtime, &(call){.work = open_session}, NULL);
}

static snug_status run_self_test(snug_runtime *runtime, model *model)
{
    const snug_self_test *test = model->info.self_test;
    snug_runtime *own = NULL;
    snug_result result = {0};
    NEED(!snug_create(&runtime->context.config, &own) && call_enter(own));
    own->context.config.on_event = NULL;
    lend_additions(runtime, own);
    manifest_release(&own->manifest);
    snug_status status = manifest_parse(&own->context, "its manifest", test->manifest, "/", &own->manifest);
    status = status ? status : open_ranks(own, false);
    if (!status)
        own->session->config->settings.budget_bytes = settings_of(runtime->session)->budget_bytes;
    if (!status && !(status = session_plan_inference(own->session))) {
        const runner runner = runner_of(own->session);
        status = runner_gradients(&runner, &(snug_batch){test->batch, test->batch_count}, test->norms, test->norm_count,
                                  &result);
    }
    call_leave(own, status);
    status = test->judge(&model->instance->host, status, own->context.fault.message, result.loss);
    snug_destroy(own);
    model->info.self_test = status ? test : NULL;
    return status;
}

snug_status call_ranks(snug_runtime *runtime, const call *call)
{
    if (runtime->session && runtime->session->ranks.preview && !call->only_plans)
        close_ranks(runtime);
    snug_status status = runtime->session ? SNUG_OK : open_ranks(runtime, call->only_plans);
    if (status) {
        close_ranks(runtime);
        return status;
    }
    if (runtime->session->model.info.self_test && !call->only_plans)
        TRY(run_self_test(runtime, &runtime->session->model));
    snug_result result;
    TRY(dispatch(runtime, call, &result));
    if (call->out_result)
        fill_sized(call->out_result, &result, sizeof result);
    return SNUG_OK;
}

snug_status snug_create(const snug_config *config, snug_runtime **out_runtime)
{
    context boot = {0};
    if (config)
        copy_sized(&boot.config, sizeof boot.config, config);
    if (out_runtime)
        *out_runtime = NULL;
    if (!out_runtime || !boot.config.allocate != !boot.config.release)
        return SNUG_BAD_INPUT;
    snug_runtime *runtime = heap_allocate(&boot, sizeof *runtime);
    NEED(runtime);
    runtime->context.config = boot.config;
    pthread_mutex_init(&runtime->context.lock, NULL);
    runtime->pool.context = &runtime->context;
    runtime->c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    const char *directory = runtime->c_locale ? path_join(&runtime->pool, NULL, ".") : NULL;
    if (!directory || loader_init(&runtime->loader, &runtime->pool) ||
        manifest_parse(&runtime->context, "the manifest", "{}", directory, &runtime->manifest)) {
        snug_destroy(runtime);
        return SNUG_OUT_OF_MEMORY;
    }
    *out_runtime = runtime;
    return SNUG_OK;
}

void snug_destroy(snug_runtime *runtime)
{
    if (!call_enter(runtime))
        return;
    close_ranks(runtime);
    manifest_release(&runtime->manifest);
    pool_release(&runtime->pool);
    fesetenv(&runtime->callers_float_mode);
    uselocale(runtime->callers_locale);
    if (runtime->c_locale)
        freelocale(runtime->c_locale);
    pthread_mutex_destroy(&runtime->context.lock);
    context boot = {.config = runtime->context.config};
    heap_release(&boot, runtime, sizeof *runtime);
}
