/* A convolution as im2col and one GEMM for each group. The patch under each place of the window becomes a row, for
 * as many places at a time as fit a piece. */
#include "own_kernels.h"
#include "product.h"

/* Keeps the address of each piece as aligned as the tensor's. */
enum { PLACE_STEP = 16 };

typedef struct im2col_plan {
    conv_shape shape;
    bool gathers;   /* a pointwise one has the tensor itself for its patches */
    bool sums;      /* the weight's gradient adds up its pieces in float32 */
    int64_t places; /* of all samples */
    int64_t piece_places, sums_offset, product_offset;
    product whole, last;
} im2col_plan;

/* Its elements are gathered. Places are counted on the other tensor that has samples. */
static conv_tensor source_of(const conv_shape *shape)
{
    return shape->computed == CONV_INPUT ? CONV_OUTPUT : CONV_INPUT;
}

static conv_tensor counterpart_of(const conv_shape *shape)
{
    return shape->computed == CONV_INPUT ? CONV_INPUT : CONV_OUTPUT;
}

static int64_t channels_of(const conv_shape *shape, conv_tensor tensor)
{
    return tensor == CONV_INPUT ? shape->inputs : shape->outputs;
}

static int64_t patch_length(const conv_shape *shape)
{
    return conv_places(shape, CONV_WEIGHT) * channels_of(shape, source_of(shape));
}

/* Groups would each need their own. */
static bool adds_bias(const conv_shape *shape)
{
    return shape->accumulates && shape->computed == CONV_OUTPUT && shape->groups == 1;
}

static gemm_shape shape_of_product(const conv_shape *shape, int64_t places)
{
    const int64_t patch = patch_length(shape), groups = shape->groups;
    const int64_t channels = channels_of(shape, counterpart_of(shape));
    if (shape->computed == CONV_WEIGHT)
        return (gemm_shape){{[ROWS] = channels, [COLUMNS] = patch, [DEPTH] = places, [BATCH] = groups},
                            {[LEFT] = {[ROWS] = 1, [DEPTH] = groups * channels, [BATCH] = channels},
                             [RIGHT] = {[COLUMNS] = 1, [DEPTH] = groups * patch, [BATCH] = patch},
                             [RESULT] = {[ROWS] = patch, [COLUMNS] = 1, [BATCH] = channels * patch}},
                            shape->dtype,
                            shape->dtype};
    const bool forward = shape->computed == CONV_OUTPUT;
    return (gemm_shape){
        {[ROWS] = places, [COLUMNS] = channels, [DEPTH] = patch, [BATCH] = groups},
        {[LEFT] = {[ROWS] = groups * patch, [DEPTH] = 1, [BATCH] = patch},
         [RIGHT] = {[COLUMNS] = forward ? patch : 1, [DEPTH] = forward ? 1 : channels, [BATCH] = channels * patch},
         [RESULT] = {[ROWS] = groups * channels, [COLUMNS] = 1, [BATCH] = channels}},
        shape->dtype,
        shape->dtype};
}

static snug_status run_piece(snug_host *host, const snug_launch *launch, const im2col_plan *plan, int64_t first,
                             void *const data[CONV_TENSORS])
{
    const conv_shape *shape = &plan->shape;
    const int64_t count = snug_min(plan->places - first, plan->piece_places);
    char *workspace = launch->workspace;
    void *patches = plan->gathers ? workspace : data[source_of(shape)];
    if (plan->gathers)
        TRY(im2col(host, launch, shape, data[source_of(shape)], first, count, patches));
    const conv_tensor other = counterpart_of(shape);
    void *rows = element_at(data[other], shape->dtype, first * shape->groups * channels_of(shape, other));
    void *const for_weight[] = {rows, patches, plan->sums ? workspace + plan->sums_offset : data[CONV_WEIGHT]};
    void *const for_places[] = {patches, data[CONV_WEIGHT], rows};
    return product_run(host, launch, count == plan->piece_places ? &plan->whole : &plan->last,
                       shape->computed == CONV_WEIGHT ? for_weight : for_places,
                       adds_bias(shape) ? launch->inputs[2].data : NULL, workspace + plan->product_offset);
}

static snug_status run_im2col(snug_host *host, const snug_launch *launch, const void *prepared,
                              void *const data[CONV_TENSORS])
{
    const im2col_plan *plan = prepared;
    const snug_tensor weight = conv_view(&plan->shape, CONV_WEIGHT, data[CONV_WEIGHT]);
    snug_tensor sums = conv_view(&plan->shape, CONV_WEIGHT, (char *)launch->workspace + plan->sums_offset);
    sums.type.dtype = SNUG_F32;
    if (plan->sums)
        TRY(enqueue_zeros(host, launch, sums.data, snug_type_bytes(&sums.type)));
    /* With no places at all, the one empty product makes the weight's gradient zero. */
    int64_t first = 0;
    do {
        TRY(run_piece(host, launch, plan, first, data));
        first += plan->piece_places;
    } while (first < plan->places);
    return plan->sums ? cuda_copy(host, launch, &weight, &sums) : SNUG_OK;
}

static snug_status plan_product(snug_host *host, const im2col_plan *plan, int64_t places, product *out_work)
{
    out_work->shape = shape_of_product(&plan->shape, places);
    out_work->shape.result_dtype = plan->sums ? SNUG_F32 : plan->shape.dtype;
    out_work->term = adds_bias(&plan->shape)                 ? ADD_BIAS
                     : plan->sums || plan->shape.accumulates ? ADD_RESULT
                                                             : ADD_NOTHING;
    return product_plan(host, out_work);
}

snug_status route_through_im2col(snug_host *host, snug_offer *offer, const conv_shape *shape, conv_route *out_route)
{
    im2col_plan *plan = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->shape = *shape;
    plan->gathers = !conv_is_pointwise(shape);
    plan->places = shape->samples * conv_places(shape, counterpart_of(shape));
    const int64_t row_bytes = plan->gathers ? shape->groups * patch_length(shape) * snug_dtype_bytes(shape->dtype) : 0;
    plan->piece_places =
        row_bytes ? snug_min(round_up(PIECE_BYTES / row_bytes + 1, PLACE_STEP), plan->places) : plan->places;
    plan->sums = shape->computed == CONV_WEIGHT && plan->piece_places < plan->places;
    TRY(plan_product(host, plan, plan->piece_places, &plan->whole));
    if (plan->places && plan->places % plan->piece_places)
        TRY(plan_product(host, plan, plan->places % plan->piece_places, &plan->last));

    const snug_tensor weight = conv_view(shape, CONV_WEIGHT, NULL);
    int64_t bytes = plan->piece_places * row_bytes;
    plan->sums_offset = reserve(&bytes, plan->sums ? snug_type_elements(&weight.type) * (int64_t)sizeof(float) : 0);
    plan->product_offset = reserve(&bytes, snug_max(plan->whole.workspace_bytes, plan->last.workspace_bytes));
    *out_route = (conv_route){"cuBLASLt convolution", plan, bytes, run_im2col, NULL, adds_bias(shape)};
    return SNUG_OK;
}
