/* AdamW with block-wise 8-bit moments (Dettmers et al. 2022), under the names of bitsandbytes. */
#include "common/dynamic_map.h"
#include "optimizer/shared/adam.h"
#include "optimizer/shared/layers.h"

/* An embedding's rare rows have second moments far below those of the common rows in their block. */
static bool is_quantised(const snug_host *host, const char *name, const snug_type *whole)
{
    return snug_type_elements(whole) >= snug_attr_int(host->options, "min_8bit_size") &&
           (snug_attr_int(host->options, "quantize_embeddings") || !(uses_of_weight(host, name) & USED_AS_EMBEDDING));
}

static int64_t block_of(snug_host *host, const char *name, const snug_type *whole)
{
    return is_quantised(host, name, whole) ? DYNAMIC_BLOCK : 1;
}

static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const adam_settings settings = adam_read(host, "betas", "eps");
    if (!is_quantised(host, graph->value(graph, update->weight)->name, update->whole)) {
        adam_emit(graph, update, update->lr, settings);
        return;
    }
    const snug_type code = {.dtype = SNUG_U8}, scale = {.dtype = SNUG_F32};
    const snug_value m = update->typed_slot(update, "state1", &code, 1);
    const snug_value v = update->typed_slot(update, "state2", &code, 1);
    const snug_value m_absmax = update->typed_slot(update, "absmax1", &scale, DYNAMIC_BLOCK);
    const snug_value v_absmax = update->typed_slot(update, "absmax2", &scale, DYNAMIC_BLOCK);
    /* Not "step": a swap from or to AdamW would take that for the age of moments that have only just begun. */
    const snug_value step = update->slot(update, "state_steps", SNUG_SLOT_SCALAR);
    const snug_value next = graph->add(graph, "adamw8bit_update",
                                       SNUG_VALUES(update->weight, update->gradient, update->lr, update->gradient_scale,
                                                   update->apply, m, v, m_absmax, v_absmax, step),
                                       SNUG_ATTRS(ADAM_ATTRIBUTES(settings)));
    assign_outputs(graph, SNUG_VALUES(update->weight, m, v, m_absmax, v_absmax, step), next);
}

static const snug_option options[] = {
    ADAM_OPTIONS("0.01"),
    SNUG_OPTION("min_8bit_size", INT, "4096", .help = "a weight with fewer elements keeps float32 moments",
                .max = 1e18),
    SNUG_OPTION("quantize_embeddings", BOOL, "false", .help = "embeddings get 8-bit moments too"),
    {0}};

static const snug_optimizer optimizer = {.size = sizeof optimizer,
                                         .flags = SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE,
                                         .update = update_weight,
                                         .inspect = find_layers,
                                         .block = block_of};

static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "optimizer",
                                 .name = "adamw8bit",
                                 .summary = "AdamW with block-wise 8-bit moments, in a quarter of the memory",
                                 .options = options,
                                 .table = &optimizer,
                                 .create = adam_check_options};

SNUG_PLUGIN(&entry)
