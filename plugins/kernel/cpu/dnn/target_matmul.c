/* A product whose rows matter only where there is a target. Those are gathered a tile at a time, unless they are most
 * of the rows. */
#include "gemm.h"
#include "vector/kernels.h"

/* Only a run shows how many rows have a target, so a product is planned for each multiple of the step. */
enum { ROW_STEP = 32, TILE_STEPS = 4, GATHERED_SHARE = 2 };

typedef struct target_plan {
    int64_t ignore_index;
    gemm whole, tiles[TILE_STEPS];
    int64_t gathered, results; /* where they start in the workspace */
} target_plan;

static void multiply_tile(snug_host *host, const snug_launch *launch, const int64_t *rows, int64_t count)
{
    const target_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs;
    const gemm *product = &plan->tiles[(count - 1) / ROW_STEP];
    const snug_type *type = &launch->outputs->type;
    const int64_t depth = inputs->type.shape[inputs->type.rank - 1], columns = type->shape[type->rank - 1];
    const size_t size = (size_t)snug_dtype_bytes(type->dtype), a_bytes = (size_t)depth * size,
                 c_bytes = (size_t)columns * size;
    const bool adds = inputs[TARGET_ADDEND].type.dtype;
    float *workspace = launch->workspace;
    char *a = (char *)(workspace + plan->gathered), *c = (char *)(workspace + plan->results);
    for (size_t i = 0; i < (size_t)round_up(count, ROW_STEP); i++) {
        const int64_t row = rows[snug_min((int64_t)i, count - 1)]; /* the last one fills the tile */
        memcpy(a + i * a_bytes, element_at(inputs, row * depth), a_bytes);
        if (adds)
            memcpy(c + i * c_bytes, element_at(launch->outputs, row * columns), c_bytes);
    }
    gemm_run(host, product, (void *[GEMM_OPERANDS]){a, inputs[1].data, c, adds ? c : inputs[TARGET_BIAS].data},
             workspace);
    for (size_t i = 0; i < (size_t)count; i++)
        memcpy(element_at(launch->outputs, rows[i] * columns), c + i * c_bytes, c_bytes);
}

static snug_status run_targets(snug_host *host, const snug_launch *launch)
{
    const target_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs, *labels = &inputs[TARGET_LABELS];
    const snug_tensor *addend = inputs[TARGET_ADDEND].type.dtype ? &inputs[TARGET_ADDEND] : NULL;
    const int64_t all = snug_type_elements(&labels->type);
    int64_t targets = 0;
    for (int64_t row = 0; row < all; row++)
        targets += integer_at(labels, row) != plan->ignore_index;
    if (targets > all / GATHERED_SHARE) {
        gemm_run(host, &plan->whole,
                 (void *[GEMM_OPERANDS]){inputs[0].data, inputs[1].data, launch->outputs->data,
                                         addend ? addend->data : inputs[TARGET_BIAS].data},
                 launch->workspace);
        return SNUG_OK;
    }
    start_from(host, launch->outputs, addend);
    int64_t rows[TILE_STEPS * ROW_STEP], count = 0;
    for (int64_t row = 0; targets > 0; row++) {
        if (integer_at(labels, row) == plan->ignore_index)
            continue;
        rows[count++] = row;
        if (--targets == 0 || count == TILE_STEPS * ROW_STEP) {
            multiply_tile(host, launch, rows, count);
            count = 0;
        }
    }
    return SNUG_OK;
}

static gemm read_product(const snug_offer *offer, int64_t rows)
{
    const snug_type *a = &offer->inputs[0].type, *c = &offer->outputs[0].type;
    const gemm_extent size = {rows, c->shape[c->rank - 1], a->shape[a->rank - 1]};
    const matrix result = {NULL, c->dtype, size.columns, 1}, bias = {NULL, offer->inputs[TARGET_BIAS].type.dtype, 0, 1};
    return (gemm){size,
                  .operands = {{NULL, a->dtype, size.depth, 1},
                               last_axes(&offer->inputs[1], snug_attr_int(offer->node->attrs, "transpose_b")),
                               result,
                               offer->inputs[TARGET_ADDEND].type.dtype ? result : bias},
                  .allows_int16 = allows_int16(offer)};
}

snug_status choose_target_matmul(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    if (offer->given[1].type.dtype != SNUG_U8)
        take_as_given(offer, 1);
    offer->in_place[0] = offer->inputs[TARGET_ADDEND].type.dtype ? 1U << TARGET_ADDEND : 0;
    target_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->ignore_index = snug_attr_int(offer->node->attrs, "ignore_index");
    plan->whole = read_product(offer, snug_type_elements(&offer->inputs[TARGET_LABELS].type));
    const gemm_extent size = plan->whole.size;
    const int64_t steps = snug_min(ceil_div(size.rows / GATHERED_SHARE, ROW_STEP), TILE_STEPS);
    const int64_t row_floats =
        steps * ROW_STEP * snug_dtype_bytes(offer->outputs[0].type.dtype) / (int64_t)sizeof(float);
    int64_t start = 0, floats = 0;
    plan->gathered = reserve_floats(&start, row_floats * size.depth);
    plan->results = reserve_floats(&start, row_floats * size.columns);
    gemm_plan(host, &plan->whole, host->threads, &floats);
    for (int64_t i = 0; i < steps; i++) {
        int64_t end = start;
        plan->tiles[i] = read_product(offer, (i + 1) * ROW_STEP);
        gemm_plan(host, &plan->tiles[i], host->threads, &end);
        floats = snug_max(floats, end);
    }
    out_choice->name = plan->whole.kernels->quantizes ? "int16 product" : "product";
    out_choice->flops = 2.0 * (double)size.rows * (double)size.columns * (double)size.depth;
    out_choice->seconds = plan->whole.seconds;
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->run = run_targets;
    return SNUG_OK;
}
