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
    float weight;               /* of the label's class */
    float top, chosen;          /* the largest logit so far, and the label's */
    double exponentials, total; /* the sums of exp(logit - top) and of the logits */
} row_state;

/* The logits are a product, plus that of a low-rank update if there is one. Each has these inputs and outputs. */
enum { BASE, UPDATE, TERMS };
static const struct {
    int32_t x, weight, dx, dweight;
} ports[TERMS] = {{HEAD_X, HEAD_WEIGHT, HEAD_DX, HEAD_DWEIGHT}, {HEAD_H, HEAD_UP, HEAD_DH, HEAD_DUP}};

typedef struct head_term {
    int64_t features;
    bool dx, dweight, classes_first;
    matrix weight;             /* [classes, features] */
    int64_t gathered, dx_sums; /* where they start in the workspace */
    tile_products *products;   /* [rows / ROW_STEP - 1][whether it has the last classes] */
} head_term;

typedef struct head_plan {
    int64_t rows, classes, ignore_index;
    float scale, soft_cap, smoothing;
    bool argmax, dbias, has_gradient_products, online, allows_int16;
    snug_dtype x_dtype, error_dtype;
    int32_t term_count;
    head_term terms[TERMS];
    int64_t tile_rows, tile_classes, pitch, error_pitch;
    int64_t states, logits, piece; /* where they start in the workspace */
} head_plan;

typedef struct tile {
    const head_plan *plan;
    const vector_rows *rows;
    const block_kernels *kernels;
    const snug_launch *launch;
    float *workspace;
    row_state *states;
    matrix weights[TERMS]; /* the tile's classes */
    int64_t count, first_class, classes;
    bool is_first; /* of the rows: it writes the weight's gradient, to which the others add */
} tile;

static bool makes_gradients(const head_plan *plan)
{
    return plan->has_gradient_products || plan->dbias;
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
    const float scale = plan->scale * row->weight, spread = scale * plan->smoothing / (float)plan->classes;
    for (int64_t first = 0; first < at->classes; first += BLOCK) {
        const int64_t count = snug_min(BLOCK, at->classes - first), place = row->label - at->first_class - first;
        float tangents[BLOCK], staged[BLOCK];
        float *errors = plan->error_dtype == SNUG_F32 ? logits + first : staged;
        if (plan->soft_cap != 0)
            at->rows->affine(tangents, logits + first, 0, 1 / plan->soft_cap, 0, count);
        at->rows->exp_affine(errors, logits + first, shift, scale, -spread, count);
        if (place >= 0 && place < count)
            errors[place] = plan->online ? 0 : errors[place] - scale * (1 - plan->smoothing);
        if (plan->soft_cap != 0)
            map_pair(at->rows, MAP_tanh_grad, errors, errors, tangents, count);
        if (errors == staged)
            at->rows->narrow((uint16_t *)logits + first, plan->error_dtype, staged, count);
    }
}

static float *dx_of(const tile *at, int32_t term, const row_state *row)
{
    return (float *)at->launch->outputs[ports[term].dx].data + row->index * at->plan->terms[term].features;
}

/* Rescales the sums of row i, and leaves the weights of its label in its dx. */
static void carry_dx(const tile *at, int32_t k, int64_t i, float rescale)
{
    const int64_t features = at->plan->terms[k].features, label = at->states[i].label - at->first_class;
    float *sums = at->workspace + at->plan->terms[k].dx_sums + i * features;
    if (rescale != 1)
        at->rows->affine(sums, sums, 0, rescale, 0, features);
    if (label >= 0 && label < at->classes)
        at->kernels->copy(float_matrix(dx_of(at, k, &at->states[i]), features), matrix_at(at->weights[k], label, 0), 1,
                          features);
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
            for (int32_t k = 0; plan->online && k < plan->term_count; k++)
                if (plan->terms[k].dx)
                    carry_dx(at, k, i, rescale);
            if (makes_gradients(plan))
                make_errors(at, &at->states[i], logits);
        } else {
            at->rows->fill(logits, 0, at->classes);
        }
    }
}

static const tile_products *products_of(const tile *at, int32_t term)
{
    return &at->plan->terms[term].products[2 * ((at->count - 1) / ROW_STEP) + (at->classes < at->plan->tile_classes)];
}

static void multiply_errors(snug_host *host, const tile *at, int32_t k)
{
    const head_term *term = &at->plan->terms[k];
    float *workspace = at->workspace, *errors = workspace + at->plan->logits;
    float *x = workspace + term->gathered, *dx = workspace + term->dx_sums;
    void *dweight = at->launch->outputs[ports[k].dweight].data;
    if (term->dx)
        gemm_run(host, &products_of(at, k)->dx, (void *[GEMM_OPERANDS]){errors, at->weights[k].data, dx, dx},
                 workspace);
    if (term->dweight)
        gemm_run(host, &products_of(at, k)->dweight,
                 (void *[GEMM_OPERANDS]){term->classes_first ? errors : x, term->classes_first ? x : errors, dweight,
                                         at->is_first ? NULL : dweight},
                 workspace);
}

static void run_tile(snug_host *host, const tile *at)
{
    const head_plan *plan = at->plan;
    float *workspace = at->workspace, *logits = workspace + plan->logits;
    const snug_tensor *bias = &at->launch->inputs[HEAD_BIAS];
    void *addends[TERMS] = {bias->type.dtype ? element_at(bias, at->first_class) : NULL, logits};
    for (int32_t k = 0; k < plan->term_count; k++)
        gemm_run(host, &products_of(at, k)->logits,
                 (void *[GEMM_OPERANDS]){workspace + plan->terms[k].gathered, at->weights[k].data, logits, addends[k]},
                 workspace);
    for_ranges(host, round_up(at->count, ROW_STEP), at->classes, work_on_rows, at);
    for (int32_t k = 0; k < plan->term_count; k++)
        multiply_errors(host, at, k);
    if (plan->dbias)
        at->rows->add_lines(at->launch->outputs[HEAD_DBIAS].data, logits, plan->error_dtype, plan->error_pitch,
                            at->count, plan->classes);
}

static void gather_term(const tile *at, int32_t k)
{
    const head_term *term = &at->plan->terms[k];
    const size_t bytes = (size_t)(term->features * snug_dtype_bytes(at->plan->x_dtype));
    const int64_t padded = round_up(at->count, ROW_STEP);
    char *to = (char *)(at->workspace + term->gathered);
    for (int64_t i = 0; i < at->count; i++, to += bytes)
        memcpy(to, element_at(&at->launch->inputs[ports[k].x], at->states[i].index * term->features), bytes);
    memset(to, 0, (size_t)(padded - at->count) * bytes);
    if (term->dx)
        at->rows->fill(at->workspace + term->dx_sums, 0, padded * term->features);
}

/* Takes rows with a target, from row `next` on, until the tile is full. Returns where to go on. */
static int64_t gather_rows(tile *at, int64_t next)
{
    const head_plan *plan = at->plan;
    const float *class_weights = floats_of(&at->launch->inputs[HEAD_CLASS_WEIGHTS]);
    for (at->count = 0; next < plan->rows && at->count < plan->tile_rows; next++) {
        const int64_t label = integer_at(&at->launch->inputs[HEAD_LABELS], next);
        if (label != plan->ignore_index)
            at->states[at->count++] =
                (row_state){next, label, .weight = class_weights ? class_weights[label] : 1, .top = -INFINITY};
    }
    for (int32_t k = 0; k < plan->term_count; k++)
        gather_term(at, k);
    return next;
}

static void store_dx(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const tile *at = argument;
    const head_plan *plan = at->plan;
    for (int32_t k = 0; k < plan->term_count; k++) {
        const head_term *term = &plan->terms[k];
        for (int64_t i = begin; term->dx && i < end; i++) {
            const row_state *row = &at->states[i];
            const float *sums = at->workspace + term->dx_sums + i * term->features;
            float *dx = dx_of(at, k, row);
            if (!plan->online) {
                memcpy(dx, sums, (size_t)term->features * sizeof *dx);
                continue;
            }
            const double tangent = plan->soft_cap != 0 ? row->chosen / plan->soft_cap : 0;
            const double error =
                expm1(row->chosen - logsumexp_of(row)) * plan->scale * row->weight * (1 - tangent * tangent);
            at->rows->affine(dx, dx, 0, (float)error, 0, term->features);
            at->rows->scale_add(dx, sums, (float)(1 / row->exponentials), dx, term->features);
        }
    }
}

static double loss_of(const head_plan *plan, const row_state *row)
{
    const double logsumexp = logsumexp_of(row),
                 loss = row->weight * (1.0 - plan->smoothing) * (logsumexp - row->chosen);
    return plan->smoothing != 0 ? loss + plan->smoothing * (logsumexp - row->total / (double)plan->classes) : loss;
}

static snug_status run_head(snug_host *host, const snug_launch *launch)
{
    const head_plan *plan = launch->prepared;
    TRY(check_labels(host, &launch->inputs[HEAD_LABELS], plan->classes, plan->ignore_index));
    tile at = {plan, rows_in(host), blocks_of(host), launch, launch->workspace, .is_first = true};
    at.states = (row_state *)(at.workspace + plan->states);
    matrix up = plan->terms[UPDATE].weight;
    up.data = launch->inputs[HEAD_UP].data;
    int64_t next = gather_rows(&at, 0);
    for (int32_t k = HEAD_ARGMAX; k < HEAD_OUTPUTS; k++)
        if (k != HEAD_DWEIGHT || !plan->terms[BASE].dweight || at.count == 0)
            start_from(host, &launch->outputs[k], NULL);
    int64_t *argmaxes = launch->outputs[HEAD_ARGMAX].data;
    double sum = 0;
    for (; at.count > 0; at.is_first = false, next = gather_rows(&at, next)) {
        for (at.first_class = 0; at.first_class < plan->classes; at.first_class += at.classes) {
            at.classes = snug_min(plan->tile_classes, plan->classes - at.first_class);
            TRY(take_rows(launch, HEAD_WEIGHT, plan->terms[BASE].weight, at.first_class, at.classes,
                          at.workspace + plan->piece, &at.weights[BASE]));
            if (plan->term_count > UPDATE)
                at.weights[UPDATE] = matrix_at(up, at.first_class, 0);
            run_tile(host, &at);
        }
        if (plan->has_gradient_products)
            for_ranges(host, at.count, plan->terms[BASE].features, store_dx, &at);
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
static int64_t plan_products(const snug_host *host, const head_plan *plan, const head_term *term,
                             tile_products *products, gemm_extent size, matrix addend, int64_t start)
{
    const matrix x = {NULL, plan->x_dtype, term->features, 1}, errors = {NULL, plan->error_dtype, plan->error_pitch, 1};
    const matrix by_features = float_matrix(NULL, term->features), by_classes = float_matrix(NULL, plan->classes);
    products->logits =
        (gemm){size, .operands = {x, matrix_transposed(term->weight), float_matrix(NULL, plan->pitch), addend}};
    products->dx =
        (gemm){{size.rows, size.depth, size.columns}, .operands = {errors, term->weight, by_features, by_features}};
    products->dweight = term->classes_first
                            ? (gemm){{size.columns, size.depth, size.rows},
                                     .operands = {matrix_transposed(errors), x, by_features, by_features}}
                            : (gemm){{size.depth, size.columns, size.rows},
                                     .operands = {matrix_transposed(x), errors, by_classes, by_classes}};
    products->logits.allows_int16 = products->dx.allows_int16 = products->dweight.allows_int16 = plan->allows_int16;
    int64_t ends[] = {start, start, start};
    gemm_plan(host, &products->logits, host->threads, &ends[0]);
    if (term->dx)
        gemm_plan(host, &products->dx, host->threads, &ends[1]);
    if (term->dweight)
        gemm_plan(host, &products->dweight, host->threads, &ends[2]);
    return snug_max(ends[0], snug_max(ends[1], ends[2]));
}

/* Plans a term's products for each size of a tile, and adds their cost to the choice. */
static snug_status plan_term(const snug_host *host, snug_offer *offer, head_plan *plan, int32_t k, int64_t start,
                             snug_choice *choice)
{
    head_term *term = &plan->terms[k];
    const int64_t count = 2 * plan->tile_rows / ROW_STEP;
    if (!(term->products = offer->allocate(offer, count * (int64_t)sizeof *term->products)))
        return SNUG_OUT_OF_MEMORY;
    const matrix addend =
        k == UPDATE ? float_matrix(NULL, plan->pitch) : (matrix){NULL, offer->inputs[HEAD_BIAS].type.dtype, 0, 1};
    int64_t end = start;
    for (int64_t i = 0; i < count; i++) {
        const gemm_extent size = {(i / 2 + 1) * ROW_STEP,
                                  i % 2 ? plan->classes % plan->tile_classes : plan->tile_classes, term->features};
        if (size.columns > 0)
            end = snug_max(end, plan_products(host, plan, term, &term->products[i], size, addend, start));
    }
    const tile_products *full = &term->products[count - 2];
    const double logits = (double)plan->rows * (double)plan->classes;
    choice->flops += 2 * logits * (double)term->features * (1 + term->dx + term->dweight);
    choice->seconds += (full->logits.seconds + full->dx.seconds + full->dweight.seconds) * logits /
                       (double)(plan->tile_rows * plan->tile_classes);
    choice->workspace_bytes = snug_max(choice->workspace_bytes, end * (int64_t)sizeof(float));
    return SNUG_OK;
}

static head_term read_term(const snug_offer *offer, int32_t k)
{
    const snug_attrs attrs = offer->node->attrs;
    const snug_tensor *weight = &offer->inputs[ports[k].weight];
    const bool classes_first = k == UPDATE || snug_attr_int(attrs, "transpose_b");
    return (head_term){
        .features = weight->type.shape[classes_first],
        .dx = snug_attr_int(attrs, k == UPDATE ? "dh" : "dx"),
        .dweight = snug_attr_int(attrs, k == UPDATE ? "dup" : "dweight"),
        .classes_first = classes_first,
        .weight = {NULL, weight->type.dtype, weight->strides[!classes_first], weight->strides[classes_first]}};
}

static head_plan read_head(const snug_offer *offer)
{
    const snug_attrs attrs = offer->node->attrs;
    head_plan plan = {.rows = snug_type_elements(&offer->inputs[HEAD_LABELS].type),
                      .classes = offer->inputs[HEAD_WEIGHT].type.shape[!snug_attr_int(attrs, "transpose_b")],
                      .ignore_index = snug_attr_int(attrs, "ignore_index"),
                      .scale = (float)snug_attr_float(attrs, "scale"),
                      .soft_cap = (float)snug_attr_float(attrs, "soft_cap"),
                      .smoothing = (float)snug_attr_float(attrs, "label_smoothing"),
                      .argmax = snug_attr_int(attrs, "argmax"),
                      .dbias = snug_attr_int(attrs, "dbias"),
                      .allows_int16 = allows_int16(offer),
                      .x_dtype = offer->inputs[HEAD_X].type.dtype,
                      .term_count = operand(offer->node, HEAD_UP) ? TERMS : 1};
    plan.online = !plan.dbias;
    for (int32_t k = 0; k < plan.term_count; k++) {
        const head_term term = plan.terms[k] = read_term(offer, k);
        plan.has_gradient_products |= term.dx || term.dweight;
        plan.online &= !term.dweight && !(term.dx && plan.smoothing != 0);
    }
    plan.error_dtype = plan.x_dtype == SNUG_BF16 && plan.has_gradient_products ? SNUG_BF16 : SNUG_F32;
    return plan;
}

static bool reads_pieces(const head_plan *plan)
{
    return plan->online && lies_by_rows(plan->terms[BASE].weight, plan->terms[BASE].features);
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
    for (head_term *term = plan->terms; term < plan->terms + plan->term_count; term++) {
        term->gathered = reserve_floats(&floats, plan->tile_rows * term->features);
        term->dx_sums = reserve_floats(&floats, term->dx ? plan->tile_rows * term->features : 0);
    }
    plan->logits = reserve_floats(&floats, plan->tile_rows * plan->pitch);
    plan->piece =
        reserve_floats(&floats, reads_pieces(plan) ? floats_of_rows(plan->terms[BASE].weight, plan->tile_classes) : 0);
    return floats;
}

snug_status choose_head(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    if (offer->inputs[HEAD_X].type.dtype == SNUG_BF16 &&
        (offer->inputs[HEAD_WEIGHT].type.dtype == SNUG_F16 || offer->inputs[HEAD_UP].type.dtype == SNUG_F16)) {
        out_choice->name = "bfloat16 products take no float16 weight";
        return SNUG_OK;
    }
    take_as_given(offer, HEAD_WEIGHT);
    head_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = read_head(offer);
    const int64_t start = lay_out_tile(host, plan);
    for (int32_t k = 0; k < plan->term_count; k++)
        TRY(plan_term(host, offer, plan, k, start, out_choice));
    const tile_products *full = &plan->terms[BASE].products[2 * plan->tile_rows / ROW_STEP - 2];
    static const char *const names[2][2] = {{"tiles of rows", "online softmax"},
                                            {"int16 tiles of rows", "int16 online softmax"}};
    out_choice->name = names[full->logits.kernels->quantizes][plan->online];
    out_choice->piecewise = (uint64_t)reads_pieces(plan) << HEAD_WEIGHT;
    out_choice->run = run_head;
    return SNUG_OK;
}
