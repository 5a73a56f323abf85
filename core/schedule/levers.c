#include "schedule/levers.h"

#include <snug/loss.h>

/* The options that save memory. */
static const struct {
    const char *key, *value, *words;
} options[] = {{"checkpoint", "{\"use\": \"auto\"}", "checkpoint auto"},
               {"memory.offload_dir", "\".\"", "a memory.offload_dir"},
               {"memory.early_update", "true", "memory.early_update"},
               {"train.micro_batch", "1", "train.micro_batch 1"},
               {"precision", "\"bf16\"", "precision bf16"}};

static bool is_left_off(const fit_request *request, int32_t lever)
{
    const config *config = request->like.config;
    const bool splits = TABLE(snug_loss, config->loss)->flags & SNUG_LOSS_INDEPENDENT;
    const bool whole = !config->settings.micro_batch && request->like.model->unsplittable;
    const bool has_bf16 = !(request->like.device->info.refused_dtypes >> SNUG_BF16 & 1U);
    const bool off[] = {!snug_is_one_of(NAME_OF(config->checkpoint), "auto"), !config->settings.offload_dir,
                        !config->settings.early_update, splits && (config->settings.micro_batch > 1 || whole),
                        has_bf16 && snug_is_one_of(NAME_OF(config->precision), "fp32|int16")};
    return off[lever];
}

/* Leaves the least budget in the fault. */
static snug_status refuse_with(fit_request request, uint32_t chosen)
{
    ON_EXIT(manifest_release) manifest changed;
    ON_EXIT(config_destroy) config *config = NULL;
    TRY(manifest_copy(&request.like.config->manifest, &changed));
    for (int32_t i = 0; i < COUNT_OF(options); i++) {
        json_auto_t *value = json_loads(options[i].value, JSON_DECODE_ANY, NULL);
        if (chosen >> i & 1U)
            TRY(manifest_set(&changed, options[i].key, value, (origin){"as a lever", ""}));
    }
    TRY(config_open(request.like.config->loader, &changed, &config));
    TRY(config_create_policies(config, request.like.device->instance));
    request.like.config = config;
    request.budget = 1;
    return fit(&request, &(plan_set *){NULL});
}

snug_status name_levers(fit_request request)
{
    context *context = request.like.config->pool.context;
    const fault refusal = context->fault;
    uint32_t helpful = 0;
    name_list gains = {0};
    for (int32_t i = 0; i <= COUNT_OF(options) && refusal.minimum_bytes; i++) {
        const bool all = i == COUNT_OF(options);
        if (all ? gains.count < 2 : !is_left_off(&request, i))
            continue;
        context->muted = true;
        const snug_status status = refuse_with(request, all ? helpful : 1U << i);
        context->muted = false;
        const int64_t least = status == SNUG_OVER_BUDGET ? context->fault.minimum_bytes : 0;
        TRY(ranks_are_many(request.like.model->ranks) && status != SNUG_OVER_BUDGET ? status : poll_cancel(context));
        if (least == 0 || least > refusal.minimum_bytes - refusal.minimum_bytes / 100)
            continue;
        helpful |= all ? 0 : 1U << i;
        name_list_add(&gains, "%s with %s", describe_bytes(least).text, all ? "all of these" : options[i].words);
    }
    context->fault = refusal;
    return gains.count ? FAIL(context, SNUG_OVER_BUDGET, "%s. The least is %s", refusal.message, gains.text)
                       : SNUG_OVER_BUDGET;
}
