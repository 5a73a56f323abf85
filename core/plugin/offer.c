#include "plugin/offer.h"

static void *allocate(snug_offer *public, int64_t bytes)
{
    return pool_allocate(((offer *)public)->lasting, bytes);
}

snug_status offer_init(offer *offer, pool *scratch, pool *lasting, const snug_node *node)
{
    const int32_t inputs = node->inputs.count, outputs = node->output_count;
    snug_tensor *tensors = POOL_ARRAY(scratch, snug_tensor, 2 * inputs + outputs);
    uint32_t *in_place = POOL_ARRAY(scratch, uint32_t, outputs);
    NEED(tensors && in_place);
    *offer = (struct offer){.lasting = lasting, NULL, inputs, outputs, tensors};
    offer->public = (snug_offer){sizeof(snug_offer),  node, tensors, tensors + inputs, tensors + 2 * inputs, in_place,
                                 .allocate = allocate};
    return SNUG_OK;
}

void choice_release(instance *kernels, snug_choice *choice)
{
    if (choice->run && choice->release)
        choice->release(&kernels->host, choice->prepared);
    choice->run = NULL;
}

static bool answer_is_valid(const offer *offer)
{
    bool valid = offer->choice.workspace_bytes >= 0 && offer->choice.workspace_bytes <= MAX_ELEMENTS &&
                 offer->choice.seconds >= 0 && offer->choice.flops >= 0;
    for (int32_t i = 0; i < offer->input_count; i++) {
        const snug_tensor *wanted = &offer->public.inputs[i];
        valid = valid && types_equal(&wanted->type, &offer->given[i].type) &&
                (snug_same_strides(wanted, &offer->given[i]) || snug_is_dense(wanted));
    }
    for (int32_t i = 0; i < offer->output_count; i++)
        valid = valid && type_is_valid(&offer->public.outputs[i].type) && snug_is_dense(&offer->public.outputs[i]);
    return valid;
}

static snug_status choose_on_host(snug_offer *public, snug_choice *out_choice, snug_host **out_host)
{
    offer *offer = (struct offer *)public;
    FOR_EACH (kernels, offer->asked->host_kernels) {
        TRY(offer_make(offer, kernels));
        offer->choice.name = offer->choice.run ? NAME_OF(kernels) : offer->choice.name;
        *out_choice = offer->choice;
        *out_host = &kernels->host;
        if (out_choice->run)
            break;
    }
    return SNUG_OK;
}

snug_status offer_make(offer *offer, instance *kernels)
{
    for (int32_t i = 0; i < offer->input_count; i++)
        offer->public.inputs[i] = snug_row_major(&offer->given[i].type);
    memset(offer->public.in_place, 0, (size_t)offer->output_count * sizeof(uint32_t));
    offer->asked = kernels;
    offer->public.device_host = &kernels->device->host;
    offer->public.device = TABLE(snug_device, kernels->device);
    offer->public.device_options = kernels->device->host.options;
    offer->public.choose_on_host = is_host_bridge(kernels) ? choose_on_host : NULL;
    offer->choice = (snug_choice){.size = sizeof(snug_choice)};
    TRY(poll_cancel(kernels->context));
    snug_status status = CALL(snug_kernels, kernels, choose, &offer->public, &offer->choice);
    if (status)
        offer->choice.run = NULL;
    if (offer->choice.run && !answer_is_valid(offer)) {
        choice_release(kernels, &offer->choice);
        status = FAIL(kernels->context, SNUG_FAILED,
                      "it asks for another type, strides that are not dense, or an impossible workspace or cost");
    }
    return instance_blame(kernels, status);
}
