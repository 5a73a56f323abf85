/* Arithmetic on indexes, masks and labels: element-wise operators, casts to integers, reductions and running sums.
 * All of it is done in 64 bits, and wraps around. */
#include "common/match.h"
#include "tiles.h"

#include <snug/util.h>

enum { MOST_OPERANDS = 3 };

/* ---- Element-wise ---- */

static inline int64_t wrapped(uint64_t bits)
{
    return (int64_t)bits;
}

static inline int64_t remainder_of(int64_t a, int64_t b, bool floored)
{
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    return floored && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* As X(name, a formula of the operands a, b and c). */
#define FORMULAS(X)                                                        \
    X(cast, a)                                                             \
    X(neg, wrapped(-(uint64_t)a))                                          \
    X(abs, a < 0 ? wrapped(-(uint64_t)a) : a)                              \
    X(sign, (a > 0) - (a < 0))                                             \
    X(relu, snug_max(a, 0))                                                \
    X(add, wrapped((uint64_t)a + (uint64_t)b))                             \
    X(sub, wrapped((uint64_t)a - (uint64_t)b))                             \
    X(mul, wrapped((uint64_t)a *(uint64_t)b))                              \
    X(div, b == 0 || b == -1 ? wrapped((uint64_t)a * (uint64_t)b) : a / b) \
    X(mod, remainder_of(a, b, true))                                       \
    X(fmod, remainder_of(a, b, false))                                     \
    X(maximum, snug_max(a, b))                                             \
    X(minimum, snug_min(a, b))                                             \
    X(equal, a == b)                                                       \
    X(less, a < b)                                                         \
    X(less_equal, a <= b)                                                  \
    X(where, a ? b : c)

typedef void formula_fn(int64_t *out, const int64_t *const *operands, int64_t count);

#define FORMULA_FUNCTION(name, formula)                                                     \
    static void integer_##name(int64_t *out, const int64_t *const *operands, int64_t count) \
    {                                                                                       \
        const int64_t *x = operands[0], *y = operands[1], *z = operands[2];                 \
        for (int64_t i = 0; i < count; i++) {                                               \
            __attribute__((unused)) const int64_t a = x[i], b = y[i], c = z[i];             \
            out[i] = (formula);                                                             \
        }                                                                                   \
    }
FORMULAS(FORMULA_FUNCTION)

static formula_fn *find_formula(const char *name)
{
#define FORMULA_ROW(name, formula) {#name, integer_##name},
    static const struct {
        const char *name;
        formula_fn *run;
    } formulas[] = {FORMULAS(FORMULA_ROW)};
    for (size_t i = 0; i < sizeof formulas / sizeof *formulas; i++)
        if (strcmp(formulas[i].name, name) == 0)
            return formulas[i].run;
    return NULL;
}

typedef struct formula_plan {
    formula_fn *run;
    grid space;
    grid_strides strides[1 + MOST_OPERANDS]; /* the result's first */
} formula_plan;

typedef struct integer_job {
    const void *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} integer_job;

/* As read_patch. */
static const int64_t *read_integers(const snug_tensor *x, patch part, int64_t *scratch)
{
    if (x->type.dtype == SNUG_I64 && patch_is_run(part))
        return (const int64_t *)x->data + part.offset;
    for (int64_t row = 0; row < part.rows; row++)
        for (int64_t column = 0; column < part.columns; column++)
            scratch[row * part.columns + column] =
                integer_at(x, part.offset + row * part.row_stride + column * part.column_stride);
    return scratch;
}

static void write_integers(const snug_tensor *y, int64_t offset, const int64_t *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        snug_store_integer(y->data, y->type.dtype, offset + i, values[i]);
}

static void compute_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const integer_job *job = argument;
    const formula_plan *plan = job->plan;
    const snug_tensor *inputs = job->launch->inputs, *y = job->launch->outputs;
    int64_t scratch[1 + MOST_OPERANDS][BLOCK];
    const int64_t *operands[MOST_OPERANDS] = {0};
    patch held[MOST_OPERANDS];
    tile at = tile_at(&plan->space, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->space, &at)) {
        const int64_t count = at.rows * at.columns, offset = tile_offset(&plan->space, &at, plan->strides);
        for (int32_t k = 0; k < MOST_OPERANDS; k++) {
            const patch part = tile_patch(&plan->space, &at, &plan->strides[1 + k]);
            if (k >= job->launch->input_count) {
                operands[k] = operands[0];
            } else if (index == begin || !patch_holds(held[k], part)) {
                operands[k] = read_integers(&inputs[k], part, scratch[1 + k]);
                held[k] = part;
            }
        }
        plan->run(y->type.dtype == SNUG_I64 ? (int64_t *)y->data + offset : scratch[0], operands, count);
        if (y->type.dtype != SNUG_I64)
            write_integers(y, offset, scratch[0], count);
    }
}

static void truncate_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const integer_job *job = argument;
    const formula_plan *plan = job->plan;
    const snug_tensor *y = job->launch->outputs;
    _Alignas(64) float scratch[BLOCK];
    tile at = tile_at(&plan->space, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->space, &at)) {
        const int64_t offset = tile_offset(&plan->space, &at, plan->strides);
        const float *x =
            read_patch(job->rows, job->launch->inputs, tile_patch(&plan->space, &at, &plan->strides[1]), scratch);
        for (int64_t i = 0; i < at.rows * at.columns; i++)
            snug_store_real(y->data, y->type.dtype, offset + i, x[i]);
    }
}

static snug_status run_formula(snug_host *host, const snug_launch *launch)
{
    const formula_plan *plan = launch->prepared;
    for_ranges(host, plan->space.tiles, 4 * tile_elements(&plan->space),
               snug_dtype_is_float(launch->inputs->type.dtype) ? truncate_tiles : compute_tiles,
               &(integer_job){plan, rows_in(host), launch});
    return SNUG_OK;
}

static snug_status plan_formula(const vector_offer *node, formula_fn *run)
{
    snug_offer *offer = node->offer;
    snug_tensor *y = offer->outputs;
    const int32_t count = offer->node->inputs.count;
    const axis_order order = leading_order(offer);
    formula_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    lay_out(y, order);
    plan->run = run;
    plan->strides[0] = broadcast_strides(y, y->type.rank);
    for (int32_t k = 0; k < count; k++) {
        take_as_given(offer, k);
        plan->strides[1 + k] = broadcast_strides(&offer->given[k], y->type.rank);
    }
    plan->space = merge_axes(&y->type, order, plan->strides, 1 + count);
    cut_runs(&plan->space, BLOCK);
    offer->in_place[0] = (1U << count) - 1;
    return accept_node(node, "integers", run_formula, 16 * (double)snug_type_elements(&y->type), bytes_touched(offer));
}

/* ---- Along axes, which are made the innermost ---- */

typedef enum fold_kind { SUM, PRODUCT, MAXIMUM, MINIMUM, ARGMAX, CUMSUM, FOLD_KINDS } fold_kind;

typedef struct fold_plan {
    fold_kind kind;
    int64_t lines, length;
    bool backwards;
} fold_plan;

static void fold_lines(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const integer_job *job = argument;
    const fold_plan plan = *(const fold_plan *)job->plan;
    const snug_tensor x = job->launch->inputs[0], y = job->launch->outputs[0];
    for (int64_t line = begin; line < end; line++) {
        const int64_t first = line * plan.length + (plan.backwards ? plan.length - 1 : 0),
                      step = plan.backwards ? -1 : 1;
        int64_t total = integer_at(&x, first), best = first;
        if (plan.kind == CUMSUM)
            write_integers(&y, first, &total, 1);
        for (int64_t i = 1, place = first + step; i < plan.length; i++, place += step) {
            const int64_t value = integer_at(&x, place);
            best = value > total ? place : best;
            switch (plan.kind) {
            case PRODUCT: total = wrapped((uint64_t)total * (uint64_t)value); break;
            case MAXIMUM:
            case ARGMAX: total = snug_max(total, value); break;
            case MINIMUM: total = snug_min(total, value); break;
            default: total = wrapped((uint64_t)total + (uint64_t)value); break;
            }
            if (plan.kind == CUMSUM)
                write_integers(&y, place, &total, 1);
        }
        if (plan.kind != CUMSUM)
            write_integers(&y, line, &(int64_t){plan.kind == ARGMAX ? best - line * plan.length : total}, 1);
    }
}

static snug_status run_fold(snug_host *host, const snug_launch *launch)
{
    const fold_plan *plan = launch->prepared;
    for_ranges(host, plan->lines, 4 * plan->length, fold_lines, &(integer_job){plan, NULL, launch});
    return SNUG_OK;
}

static snug_status plan_fold(const vector_offer *node, fold_kind kind)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->given->type;
    const int64_t elements = snug_type_elements(type);
    const uint32_t axes = kind >= ARGMAX ? 1U << snug_attr_int(node->attrs, "axis") : reduced_axes(offer->node);
    if (elements == 0)
        return decline_node(node, "it takes no empty tensor");
    fold_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (fold_plan){kind, 1, 1, snug_attr_int(node->attrs, "last") || snug_attr_int(node->attrs, "reverse")};
    axis_order order = row_major();
    for (uint32_t folded = 0, place = 0; folded < 2; folded++)
        for (int32_t axis = 0; axis < type->rank; axis++)
            if ((axes >> axis & 1U) == folded) {
                order.axes[place++] = axis;
                *(folded ? &plan->length : &plan->lines) *= type->shape[axis];
            }
    lay_out(offer->inputs, order);
    if (kind == CUMSUM) {
        lay_out(offer->outputs, order);
        offer->in_place[0] = 1;
    }
    return accept_node(node, "integer lines", run_fold, 32 * (double)elements, bytes_touched(offer));
}

static bool is_integer(snug_dtype dtype)
{
    return dtype == SNUG_I64 || dtype == SNUG_I32 || dtype == SNUG_U8;
}

snug_status plan_integers(const vector_offer *node)
{
    static const char *const folds[FOLD_KINDS] = {"sum", "prod", "max", "min", "argmax", "cumsum"};
    const snug_offer *offer = node->offer;
    const char *name = offer->node->op->name;
    if (strcmp(offer->node->domain, "standard") != 0 || offer->node->inputs.count == 0)
        return SNUG_OK;
    const snug_dtype first = offer->given->type.dtype, result = offer->outputs->type.dtype;
    for (fold_kind kind = SUM; kind < FOLD_KINDS && !snug_dtype_is_float(first); kind++)
        if (strcmp(name, folds[kind]) == 0)
            return plan_fold(node, kind);
    /* Element-wise programs take the casts from integers to other types. */
    if (!is_integer(result) && (!is_integer(first) || strcmp(name, "cast") == 0))
        return SNUG_OK;
    formula_fn *run = find_formula(snug_attr_int(node->attrs, "fmod") ? "fmod" : name);
    return run ? plan_formula(node, run) : SNUG_OK;
}
