/* Convolution and its two gradients: three sums over the same products of x [N, C, ...], w [O, C / groups, ...]
 * and y [N, O, ...]. */
#include "elements.h"
#include "reference.h"
#include "window.h"

typedef struct convolution {
    sliding_window window;
    int64_t samples, groups;
    int64_t inputs, outputs; /* channels in each group */
} convolution;

static snug_status run_conv(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const convolution *conv = launch->prepared;
    const snug_tensor x = as_volume(&launch->inputs[0]), w = as_volume(&launch->inputs[1]);
    const snug_tensor y = as_volume(launch->outputs), *bias = optional_input(launch, 2);
    for (int64_t n = 0; n < conv->samples; n++)
        FOR_EACH_POINT (place, whole_box(conv->window.output)) {
            const box taps = taps_inside(&conv->window, place, false);
            for (int64_t o = 0; o < conv->groups * conv->outputs; o++) {
                const int64_t first_input = o / conv->outputs * conv->inputs;
                double sum = bias ? get_real(bias, o * bias->strides[0]) : 0;
                FOR_EACH_POINT (tap, taps) {
                    const point source = tapped_point(&conv->window, place, tap);
                    sum += dot_product((line){&x, volume_offset(&x, n, first_input, source), x.strides[1]},
                                       (line){&w, volume_offset(&w, o, 0, tap), w.strides[1]}, conv->inputs);
                }
                set_real(&y, volume_offset(&y, n, o, place), sum);
            }
        }
    return SNUG_OK;
}

/* Adds up the gradient of one channel of one sample in `sums`. */
static void accumulate_plane(const convolution *conv, const snug_tensor *dy, const snug_tensor *w, int64_t n, int64_t c,
                             double *sums)
{
    const int64_t first_output = c / conv->inputs * conv->outputs;
    FOR_EACH_POINT (tap, whole_box(conv->window.kernel)) {
        const line weights = {w, volume_offset(w, first_output, c % conv->inputs, tap), w->strides[0]};
        const box places = outputs_inside(&conv->window, tap);
        FOR_EACH_POINT (place, places)
            sums[plane_index(&conv->window, tapped_point(&conv->window, place, tap))] += dot_product(
                (line){dy, volume_offset(dy, n, first_output, place), dy->strides[1]}, weights, conv->outputs);
    }
}

static snug_status run_conv_grad_input(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const convolution *conv = launch->prepared;
    const snug_tensor dy = as_volume(&launch->inputs[0]), w = as_volume(&launch->inputs[1]);
    const snug_tensor dx = as_volume(launch->outputs);
    for (int64_t n = 0; n < conv->samples; n++)
        for (int64_t c = 0; c < conv->groups * conv->inputs; c++) {
            memset(launch->workspace, 0, (size_t)plane_bytes(&conv->window));
            accumulate_plane(conv, &dy, &w, n, c, launch->workspace);
            store_plane(&conv->window, &dx, n, c, launch->workspace);
        }
    return SNUG_OK;
}

static double weight_gradient(const convolution *conv, const snug_tensor *x, const snug_tensor *dy, int64_t o,
                              int64_t c, point tap)
{
    /* Each row of outputs is one dot product. */
    box rows = outputs_inside(&conv->window, tap);
    const int64_t width = rows.end.at[2] - rows.first.at[2];
    const int64_t x_step = width > 1 ? x->strides[4] * conv->window.stride.at[2] : 0;
    rows.end.at[2] = rows.first.at[2] + (width > 0);
    double sum = 0;
    for (int64_t n = 0; n < conv->samples; n++)
        FOR_EACH_POINT (row, rows)
            sum += dot_product((line){x, volume_offset(x, n, c, tapped_point(&conv->window, row, tap)), x_step},
                               (line){dy, volume_offset(dy, n, o, row), dy->strides[4]}, width);
    return sum;
}

static double bias_gradient(const convolution *conv, const snug_tensor *dy, int64_t o)
{
    double sum = 0;
    for (int64_t n = 0; n < conv->samples; n++)
        FOR_EACH_POINT (place, whole_box(conv->window.output))
            sum += get_real(dy, volume_offset(dy, n, o, place));
    return sum;
}

static snug_status run_conv_grad_weight(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const convolution *conv = launch->prepared;
    const snug_tensor x = as_volume(&launch->inputs[0]), dy = as_volume(&launch->inputs[1]);
    const snug_tensor dw = as_volume(&launch->outputs[0]);
    for (int64_t o = 0; o < conv->groups * conv->outputs; o++) {
        const int64_t first_input = o / conv->outputs * conv->inputs;
        for (int64_t c = 0; c < conv->inputs; c++)
            FOR_EACH_POINT (tap, whole_box(conv->window.kernel))
                set_real(&dw, volume_offset(&dw, o, c, tap), weight_gradient(conv, &x, &dy, o, first_input + c, tap));
        if (launch->output_count > 1)
            set_real(&launch->outputs[1], o * launch->outputs[1].strides[0], bias_gradient(conv, &dy, o));
    }
    return SNUG_OK;
}

static void plan(const snug_offer *offer, snug_choice *choice, const snug_type *x, const snug_type *w,
                 const snug_type *y)
{
    convolution *conv = choice->prepared;
    conv->window = read_window(offer->node->attrs, x, y, w->shape + 2);
    conv->samples = x->shape[0];
    conv->groups = snug_attr_int(offer->node->attrs, "groups");
    conv->inputs = w->shape[1];
    conv->outputs = conv->groups > 1 ? w->shape[0] / conv->groups : w->shape[0];
    const double taps = (double)snug_type_elements(y) * (double)point_count(conv->window.kernel);
    choice->flops = 2 * taps * (double)conv->inputs;
    choice->seconds = taps * ((double)conv->inputs * SECONDS_PER_PRODUCT + SECONDS_PER_ELEMENT);
}

static void plan_conv(snug_offer *offer, snug_choice *choice)
{
    plan(offer, choice, &offer->given[0].type, &offer->given[1].type, &offer->outputs->type);
}

static void plan_conv_grad_input(snug_offer *offer, snug_choice *choice)
{
    plan(offer, choice, &offer->outputs->type, &offer->given[1].type, &offer->given[0].type);
    choice->workspace_bytes = plane_bytes(&((const convolution *)choice->prepared)->window);
}

static void plan_conv_grad_weight(snug_offer *offer, snug_choice *choice)
{
    plan(offer, choice, &offer->given[0].type, &offer->outputs->type, &offer->given[1].type);
}

const reference_kernel conv_kernels[] = {
    {"conv", run_conv, plan_conv, sizeof(convolution)},
    {"conv_grad_input", run_conv_grad_input, plan_conv_grad_input, sizeof(convolution)},
    {"conv_grad_weight", run_conv_grad_weight, plan_conv_grad_weight, sizeof(convolution)},
    {0},
};
