/* `linear_cross_entropy`. The rows that have a target are gathered, and their logits are made a tile at a time.
 *
 * With a frozen weight a tile has only some of the classes. An online softmax then carries each row's sums and its dx
 * from tile to tile, as FlashAttention does. The gradients of the weight and the bias need a row's final probabilities,
 * and so does dx with label smoothing, so there a tile has every class of fewer rows. */
#include "common/head.h"

#include "gemm.h"
#include "pieces.h"
#include "vector/kernels.h"

#include <math.h>

/* Each tile of rows reads the whole weight, which with fewer would take long beside its products. */
enum { ONLINE_ROWS = 512, ONLINE_CLASSES = 2048, FEWEST_WHOLE_ROWS = 128, MOST_WHOLE_ROWS = 256 };
/* Only a run shows how many rows have a target, so products are planned for each multiple of this. */
enum { ROW_STEP = 16 };

typedef struct tile_products {
    gemm logits, dx, dweight;
} tile_products;

typedef struct row_state {
    int64_t index, label, argmax;
    float top, chosen;          /* the largest logit so far, and the label's */
    double exponentials, total; /* the sums of exp(logit - top) and of the logits */
} row_state;

typedef struct head_plan {
    int64_t rows, features, classes, ignore_index;
    float scale, soft_cap, smoothing;
    bool argmax, dx, dweight, dbias, online, allows_int16;
    snug_dtype x_dtype, error_dtype;
    matrix weight; /* [classes, features] */
    bool classes_first;
    int64_t tile_rows, tile_classes, pitch, error_pitch;
    int64_t states, gathered, logits, dx_sums, piece; /* where they start in the workspace */
    tile_products *products;                          /* [rows / ROW_STEP - 1][whether it has the last classes] */
} head_plan;

typedef struct tile {
    const head_plan *plan;
    const vector_rows *rows;
    const block_kernels *kernels;
    const snug_launch *launch;
    float *workspace;
    row_state *states;
    matrix weight; /* the tile's classes */
    int64_t count, first_class, classes;
    bool is_first; /* of the rows: it writes the weight's gradient, to which the others add */
} tile;

static bool makes_gradients(const head_plan *plan)
{
    return plan->dx || plan->dweight || plan->dbias;
}

/* A row whose classes so far are all masked has nothing to subtract. */
static float shift_of(const row_state *row)
{
    return row->top == -INFINITY ? 0 : row->top;
}

static double logsumexp_of(const row_state *row)
{
    return shift_of(row) + log(row->exponentials);
}

static void scale_and_cap(const tile *at, float *logits)
{
    const float scale = at->plan->scale, cap = at->plan->soft_cap;
    if (cap != 0) {
        at->rows->affine(logits, logits, 0, scale / cap, 0, at->classes);
        map_pair(at->rows, MAP_tanh, logits, logits, NULL, at->classes);
    }
    if (cap != 0 || scale != 1)
        at->rows->affine(logits, logits, 0, cap != 0 ? cap : scale, 0, at->classes);
}

/* Takes a tile's logits into the row's state, and returns the factor that its earlier sums need. */
static float absorb_logits(const tile *at, row_state *row, const float *logits)
{
    const float top = at->rows->max(logits, at->classes);
    float rescale = 1;
    if (!isnan(row->top) && !(top <= row->top)) {
        int64_t place = 0;
        while (at->plan->argmax && logits[place] != top && !isnan(logits[place]))
            place++;
        row->argmax = at->first_class + place;
        rescale = expf(row->top - top);
        row->top = top;
    }
    row->exponentials = row->exponentials * rescale + at->rows->exp_sum(NULL, logits, shift_of(row), at->classes);
    if (at->plan->smoothing != 0)
        row->total += at->rows->sum(logits, at->classes);
    if (row->label >= at->first_class && row->label < at->first_class + at->classes)
        row->chosen = logits[row->label - at->first_class];
    return rescale;
}

/* Turns logits into the gradients of their products. Online, those still lack the division by the row's sum, and the
 * label's own is left for the end. In bfloat16 they take the first half of the row. */
static void make_errors(const tile *at, const row_state *row, float *logits)
{
    const head_plan *plan = at->plan;
    const float shift = plan->online ? shift_of(row) : (float)logsumexp_of(row);
    const float spread = plan->scale * plan->smoothing / (float)plan->classes;
    for (int64_t first = 0; first < at->classes; first += BLOCK) {
        const int64_t count = snug_min(BLOCK, at->classes - first), place = row->label - at->first_class - first;
        float tangents[BLOCK], staged[BLOCK];
        float *errors = plan->error_dtype == SNUG_F32 ? logits + first : staged;
        if (plan->soft_cap != 0)
            at->rows->affine(tangents, logits + first, 0, 1 / plan->soft_cap, 0, count);
        at->rows->exp_affine(errors, logits + first, shift, plan->scale, -spread, count);
        if (place >= 0 && place < count)
            errors[place] = plan->online ? 0 : errors[place] - plan->scale * (1 - plan->smoothing);
        if (plan->soft_cap != 0)
            map_pair(at->rows, MAP_tanh_grad, errors, errors, tangents, count);
        if (errors == staged)
            at->rows->narrow((uint16_t *)logits + first, plan->error_dtype, staged, count);
    }
}

/* Online, it first takes the weights of the row's label. */
static float *dx_of(const tile *at, const row_state *row)
{
    return (float *)at->launch->outputs[HEAD_DX].data + row->index * at->plan->features;
}

static void work_on_rows(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tile *at = argument;
    const head_plan *plan = at->plan;
    for (int64_t i = begin; i < end; i++) {
        float *logits = at->workspace + plan->logits + i * plan->pitch;
        if (i < at->count) {
            scale_and_cap(at, logits);
            const float rescale = absorb_logits(at, &at->states[i], logits);
            if (plan->dx && rescale != 1) {
                float *sums = at->workspace + plan->dx_sums + i * plan->features;
                at->rows->affine(sums, sums, 0, rescale, 0, plan->features);
            }
            const int64_t label = at->states[i].label - at->first_class;
            if (plan->dx && plan->online && label >= 0 && label < at->classes)
                at->kernels->copy(float_matrix(dx_of(at, &at->states[i]), plan->features),
                                  matrix_at(at->weight, label, 0), 1, plan->features);
            if (makes_gradients(plan))
                make_errors(at, &at->states[i], logits);
        } else {
            at->rows->fill(logits, 0, at->classes);
        }
    }
}

static void run_tile(snug_host *host, const tile *at)
{
    const head_plan *plan = at->plan;
    const int64_t padded = round_up(at->count, ROW_STEP);
    const tile_products *products = &plan->products[2 * (padded / ROW_STEP - 1) + (at->classes < plan->tile_classes)];
    float *workspace = at->workspace, *x = workspace + plan->gathered, *logits = workspace + plan->logits;
    float *errors = logits, *dx = workspace + plan->dx_sums;
    const snug_tensor *bias = &at->launch->inputs[HEAD_BIAS], *outputs = at->launch->outputs;
    void *weight = at->weight.data, *dweight = outputs[HEAD_DWEIGHT].data;
    gemm_run(host, &products->logits,
             (void *[GEMM_OPERANDS]){x, weight, logits, bias->type.dtype ? element_at(bias, at->first_class) : NULL},
             workspace);
    for_ranges(host, padded, at->classes, work_on_rows, at);
    if (plan->dx)
        gemm_run(host, &products->dx, (void *[GEMM_OPERANDS]){errors, weight, dx, dx}, workspace);
    if (plan->dweight)
        gemm_run(host, &products->dweight,
                 (void *[GEMM_OPERANDS]){plan->classes_first ? errors : x, plan->classes_first ? x : errors, dweight,
                                         at->is_first ? NULL : dweight},
                 workspace);
    if (plan->dbias)
        at->rows->add_lines(outputs[HEAD_DBIAS].data, errors, plan->error_dtype, plan->error_pitch, at->count,
                            plan->classes);
}

/* Takes rows with a target, from row `next` on, until the tile is full. Returns where to go on. */
static int64_t gather_rows(tile *at, int64_t next)
{
    const head_plan *plan = at->plan;
    const snug_tensor *inputs = at->launch->inputs;
    const size_t bytes = (size_t)(plan->features * snug_dtype_bytes(plan->x_dtype));
    char *to = (char *)(at->workspace + plan->gathered);
    for (at->count = 0; next < plan->rows && at->count < plan->tile_rows; next++) {
        const int64_t label = integer_at(&inputs[HEAD_LABELS], next);
        if (label == plan->ignore_index)
            continue;
        at->states[at->count++] = (row_state){next, label, .top = -INFINITY};
        memcpy(to, element_at(&inputs[HEAD_X], next * plan->features), bytes);
        to += bytes;
    }
    const int64_t padded = round_up(at->count, ROW_STEP);
    memset(to, 0, (size_t)(padded - at->count) * bytes);
    if (plan->dx)
        at->rows->fill(at->workspace + plan->dx_sums, 0, padded * plan->features);
    return next;
}

static void store_dx(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tile *at = argument;
    const head_plan *plan = at->plan;
    for (int64_t i = begin; i < end; i++) {
        const row_state *row = &at->states[i];
        const float *sums = at->workspace + plan->dx_sums + i * plan->features;
        float *dx = dx_of(at, row);
        if (!plan->online) {
            memcpy(dx, sums, (size_t)plan->features * sizeof *dx);
            continue;
        }
        const double tangent = plan->soft_cap != 0 ? row->chosen / plan->soft_cap : 0;
        const double error = expm1(row->chosen - logsumexp_of(row)) * plan->scale * (1 - tangent * tangent);
        at->rows->affine(dx, dx, 0, (float)error, 0, plan->features);
        at->rows->scale_add(dx, sums, (float)(1 / row->exponentials), dx, plan->features);
    }
}

static double loss_of(const head_plan *plan, const row_state *row)
{
    const double logsumexp = logsumexp_of(row), loss = (1.0 - plan->smoothing) * (logsumexp - row->chosen);
    return plan->smoothing != 0 ? loss + plan->smoothing * (logsumexp - row->total / (double)plan->classes) : loss;
}

static snug_status run_head(snug_host *host, const snug_launch *launch)
{
    const head_plan *plan = launch->prepared;
    TRY(check_labels(host, &launch->inputs[HEAD_LABELS], plan->classes, plan->ignore_index));
    tile at = {plan, rows_in(host), blocks_of(host), launch, launch->workspace, .weight = plan->weight};
    at.states = (row_state *)(at.workspace + plan->states);
    int64_t next = gather_rows(&at, 0);
    for (int32_t k = HEAD_ARGMAX; k < HEAD_OUTPUTS; k++)
        if (k != HEAD_DWEIGHT || !plan->dweight || at.count == 0)
            start_from(host, &launch->outputs[k], NULL);
    int64_t *argmaxes = launch->outputs[HEAD_ARGMAX].data;
    double sum = 0;
    for (at.is_first = true; at.count > 0; at.is_first = false, next = gather_rows(&at, next)) {
        for (at.first_class = 0; at.first_class < plan->classes; at.first_class += at.classes) {
            at.classes = snug_min(plan->tile_classes, plan->classes - at.first_class);
            TRY(take_rows(launch, HEAD_WEIGHT, plan->weight, at.first_class, at.classes, at.workspace + plan->piece,
                          &at.weight));
            run_tile(host, &at);
        }
        if (plan->dx)
            for_ranges(host, at.count, plan->features, store_dx, &at);
        for (int64_t i = 0; i < at.count; i++) {
            sum += loss_of(plan, &at.states[i]);
            if (plan->argmax)
                argmaxes[at.states[i].index] = at.states[i].argmax;
        }
    }
    *(float *)launch->outputs[HEAD_SUM].data = (float)sum;
    return SNUG_OK;
}

/* ---- Planning ---- */

/* The products run one after another, so each has the same room, from `start` on. Returns where the largest ends. */
static int64_t plan_products(const snug_host *host, const head_plan *plan, tile_products *products, gemm_extent size,
                             matrix bias, int64_t start)
{
    const matrix x = {NULL, plan->x_dtype, plan->features, 1}, errors = {NULL, plan->error_dtype, plan->error_pitch, 1};
    const matrix by_features = float_matrix(NULL, plan->features), by_classes = float_matrix(NULL, plan->classes);
    products->logits =
        (gemm){size, .operands = {x, matrix_transposed(plan->weight), float_matrix(NULL, plan->pitch), bias}};
    products->dx =
        (gemm){{size.rows, size.depth, size.columns}, .operands = {errors, plan->weight, by_features, by_features}};
    products->dweight = plan->classes_first
                            ? (gemm){{size.columns, size.depth, size.rows},
                                     .operands = {matrix_transposed(errors), x, by_features, by_features}}
                            : (gemm){{size.depth, size.columns, size.rows},
                                     .operands = {matrix_transposed(x), errors, by_classes, by_classes}};
    products->logits.allows_int16 = products->dx.allows_int16 = products->dweight.allows_int16 = plan->allows_int16;
    int64_t ends[] = {start, start, start};
    gemm_plan(host, &products->logits, host->threads, &ends[0]);
    if (plan->dx)
        gemm_plan(host, &products->dx, host->threads, &ends[1]);
    if (plan->dweight)
        gemm_plan(host, &products->dweight, host->threads, &ends[2]);
    return snug_max(ends[0], snug_max(ends[1], ends[2]));
}

static head_plan read_head(const snug_offer *offer)
{
    const snug_attrs attrs = offer->node->attrs;
    const snug_tensor *weight = &offer->inputs[HEAD_WEIGHT];
    const bool classes_first = snug_attr_int(attrs, "transpose_b");
    head_plan plan = {
        .rows = snug_type_elements(&offer->inputs[HEAD_LABELS].type),
        .features = weight->type.shape[classes_first],
        .classes = weight->type.shape[!classes_first],
        .ignore_index = snug_attr_int(attrs, "ignore_index"),
        .scale = (float)snug_attr_float(attrs, "scale"),
        .soft_cap = (float)snug_attr_float(attrs, "soft_cap"),
        .smoothing = (float)snug_attr_float(attrs, "label_smoothing"),
        .argmax = snug_attr_int(attrs, "argmax"),
        .dx = snug_attr_int(attrs, "dx"),
        .dweight = snug_attr_int(attrs, "dweight"),
        .dbias = snug_attr_int(attrs, "dbias"),
        .allows_int16 = allows_int16(offer),
        .x_dtype = offer->inputs[HEAD_X].type.dtype,
        .weight = {NULL, weight->type.dtype, weight->strides[!classes_first], weight->strides[classes_first]},
        .classes_first = classes_first};
    plan.online = !plan.dweight && !plan.dbias && !(plan.dx && plan.smoothing != 0);
    plan.error_dtype = plan.x_dtype == SNUG_BF16 && (plan.dx || plan.dweight) ? SNUG_BF16 : SNUG_F32;
    return plan;
}

static bool reads_pieces(const head_plan *plan)
{
    return plan->online && lies_by_rows(plan->weight, plan->features);
}

/* Returns the floats that a tile needs. */
static int64_t lay_out_tile(const snug_host *host, head_plan *plan)
{
    const int64_t online_classes = ONLINE_CLASSES * clamp(host->threads / 4, 1, 4);
    const int64_t whole_rows = clamp(piece_length(plan->rows, 4, ROW_STEP), FEWEST_WHOLE_ROWS, MOST_WHOLE_ROWS);
    plan->tile_rows = snug_min(round_up(plan->rows, ROW_STEP), plan->online ? ONLINE_ROWS : whole_rows);
    plan->tile_classes = plan->online ? snug_min(online_classes, plan->classes) : plan->classes;
    plan->pitch = padded_pitch(plan->tile_classes);
    plan->error_pitch = plan->error_dtype == SNUG_F32 ? plan->pitch : 2 * plan->pitch;
    int64_t floats = 0;
    plan->states = reserve_floats(&floats, plan->tile_rows * (int64_t)(sizeof(row_state) / sizeof(float)));
    plan->gathered = reserve_floats(&floats, plan->tile_rows * plan->features);
    plan->dx_sums = reserve_floats(&floats, plan->dx ? plan->tile_rows * plan->features : 0);
    plan->logits = reserve_floats(&floats, plan->tile_rows * plan->pitch);
    plan->piece = reserve_floats(&floats, reads_pieces(plan) ? floats_of_rows(plan->weight, plan->tile_classes) : 0);
    return floats;
}

snug_status choose_head(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    if (offer->inputs[HEAD_X].type.dtype == SNUG_BF16 && offer->inputs[HEAD_WEIGHT].type.dtype == SNUG_F16) {
        out_choice->name = "bfloat16 products take no float16 weight";
        return SNUG_OK;
    }
    take_as_given(offer, HEAD_WEIGHT);
    head_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = read_head(offer);
    const int64_t start = lay_out_tile(host, plan), count = 2 * plan->tile_rows / ROW_STEP;
    if (!(plan->products = offer->allocate(offer, count * (int64_t)sizeof *plan->products)))
        return SNUG_OUT_OF_MEMORY;
    const matrix bias = {NULL, offer->inputs[HEAD_BIAS].type.dtype, 0, 1};
    int64_t end = start;
    for (int64_t i = 0; i < count; i++) {
        const gemm_extent size = {(i / 2 + 1) * ROW_STEP,
                                  i % 2 ? plan->classes % plan->tile_classes : plan->tile_classes, plan->features};
        if (size.columns > 0)
            end = snug_max(end, plan_products(host, plan, &plan->products[i], size, bias, start));
    }
    const tile_products *full = &plan->products[count - 2];
    const double logits = (double)plan->rows * (double)plan->classes;
    out_choice->flops = 2 * logits * (double)plan->features * (1 + plan->dx + plan->dweight);
    out_choice->seconds = (full->logits.seconds + full->dx.seconds + full->dweight.seconds) * logits /
                          (double)(plan->tile_rows * plan->tile_classes);
    out_choice->workspace_bytes = end * (int64_t)sizeof(float);
    static const char *const names[2][2] = {{"tiles of rows", "online softmax"},
                                            {"int16 tiles of rows", "int16 online softmax"}};
    out_choice->name = names[full->logits.kernels->quantizes][plan->online];
    out_choice->piecewise = (uint64_t)reads_pieces(plan) << HEAD_WEIGHT;
    out_choice->run = run_head;
    return SNUG_OK;
}
