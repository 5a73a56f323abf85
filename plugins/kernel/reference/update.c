/* AdamW with 8-bit moments. It lists the dynamic maps as they are defined, and searches them. */
#include "common/dynamic_map.h"
#include "elements.h"
#include "reference.h"

#include <float.h>
#include <math.h>

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_SLOT };
/* Among the outputs. */
enum { CODES = 1, ABSMAX = 3, STEP = 5, CODE_COUNT = 256 };

typedef struct adamw8bit {
    double betas[2], eps, weight_decay;
    double maps[2][CODE_COUNT]; /* the signed one and the unsigned one, in rising order */
} adamw8bit;

/* From 0 to 1. */
static void list_magnitudes(double *map, int spare)
{
    *map++ = 0;
    for (int decade = 0; decade < DYNAMIC_DECADES; decade++)
        for (int steps = 1 << (decade + spare), step = 0; step < steps; step++)
            *map++ = pow(10, decade - 6) * (0.1 + 0.9 * (step + 0.5) / steps);
    *map = 1;
}

static void plan_adamw8bit(snug_offer *offer, snug_choice *choice)
{
    const snug_attrs attrs = offer->node->attrs;
    adamw8bit *how = choice->prepared;
    *how = (adamw8bit){{snug_attr_float(attrs, "beta1"), snug_attr_float(attrs, "beta2")},
                       snug_attr_float(attrs, "eps"),
                       .weight_decay = snug_attr_float(attrs, "weight_decay")};
    double *zero = &how->maps[0][DYNAMIC_SIGNED_ZERO];
    list_magnitudes(zero, 0);
    for (int rank = 1; rank <= DYNAMIC_SIGNED_ZERO; rank++)
        zero[-rank] = -zero[rank];
    list_magnitudes(how->maps[1], 1);
    choice->seconds = choice->flops * 4 * SECONDS_PER_SLOW_ELEMENT;
}

static int nearest_code(const double *map, double x)
{
    int code = 0;
    for (int stride = CODE_COUNT / 2; stride > 0; stride /= 2)
        code += x >= (map[code + stride - 1] + map[code + stride]) / 2 ? stride : 0;
    return code;
}

/* Where the element with this row-major index lies. */
static int64_t place_of(const snug_tensor *x, int64_t index)
{
    int64_t place = 0;
    for (int32_t axis = x->type.rank - 1; axis >= 0; index /= x->type.shape[axis--])
        place += index % x->type.shape[axis] * x->strides[axis];
    return place;
}

static double element(const snug_tensor *x, int64_t index)
{
    return get_real(x, place_of(x, index));
}

static const snug_tensor *old_version(const snug_launch *launch, int32_t output)
{
    return &launch->inputs[output == 0 ? WEIGHT : FIRST_SLOT + output - 1];
}

/* Gives the block's next first (0) or second (1) moments, as they are before they are stored. */
static void update_moments(const snug_launch *launch, int which, int64_t first, int64_t count, double *moments)
{
    const adamw8bit *how = launch->prepared;
    const double *map = how->maps[which], beta = how->betas[which];
    const double old_absmax = element(old_version(launch, ABSMAX + which), first / DYNAMIC_BLOCK);
    double absmax = 0;
    for (int64_t i = 0; i < count; i++) {
        const double g = element(&launch->inputs[GRADIENT], first + i) * element(&launch->inputs[GRADIENT_SCALE], 0);
        const double old = map[(int)element(old_version(launch, CODES + which), first + i)] * old_absmax;
        moments[i] = beta * old + (1 - beta) * (which ? g * g : g);
        absmax = fmax(absmax, fabs(moments[i]));
    }
    absmax = absmax < FLT_MIN ? 0 : absmax;
    set_real(&launch->outputs[ABSMAX + which], first / DYNAMIC_BLOCK, absmax);
    for (int64_t i = 0; i < count; i++) {
        const double x = absmax > 0 ? moments[i] / absmax : 0;
        set_integer(&launch->outputs[CODES + which], first + i, snug_max(nearest_code(map, x), which));
    }
}

static snug_status run_adamw8bit(snug_host *host, const snug_launch *launch)
{
    (void)host;
    if (!get_integer(&launch->inputs[APPLY], 0)) {
        for (int32_t k = 0; k < launch->output_count; k++)
            copy_tensor(&launch->outputs[k], 0, old_version(launch, k));
        return SNUG_OK;
    }
    const adamw8bit *how = launch->prepared;
    const double lr = element(&launch->inputs[LR], 0), step = element(old_version(launch, STEP), 0) + 1;
    const double step_size = lr / (1 - pow(how->betas[0], step)), correction = sqrt(1 - pow(how->betas[1], step));
    const int64_t elements = snug_type_elements(&launch->inputs[WEIGHT].type);
    for (int64_t first = 0; first < elements; first += DYNAMIC_BLOCK) {
        const int64_t count = snug_min(elements - first, DYNAMIC_BLOCK);
        double m[DYNAMIC_BLOCK], v[DYNAMIC_BLOCK];
        update_moments(launch, 0, first, count, m);
        update_moments(launch, 1, first, count, v);
        for (int64_t i = 0; i < count; i++)
            set_real(&launch->outputs[0], first + i,
                     element(&launch->inputs[WEIGHT], first + i) * (1 - lr * how->weight_decay) -
                         step_size * m[i] / (sqrt(v[i]) / correction + how->eps));
    }
    set_real(&launch->outputs[STEP], 0, step);
    return SNUG_OK;
}

const reference_kernel update_kernels[] = {
    {"adamw8bit_update", run_adamw8bit, plan_adamw8bit, sizeof(adamw8bit)},
    {0},
};
