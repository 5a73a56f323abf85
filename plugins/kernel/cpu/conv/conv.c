/* conv, conv_grad_input and conv_grad_weight: reads the node, and picks the route with the least estimated time. */
#include "conv.h"

typedef struct conv_kernel {
    conv_pass pass;
    union {
        conv_route route;
        im2col_route patches;
        direct_route direct;
        winograd_route winograd;
        depthwise_route depthwise;
    };
    gemm *bias_gradient; /* optional: a row of ones times dy */
} conv_kernel;

const conv_kernels *conv_kernels_for(const snug_host *host, snug_dtype dtype)
{
    const cpu_state *cpu = host->self;
#ifdef __x86_64__
    const block_kernels *blocks = blocks_for(host, dtype);
    if (blocks != blocks_of(host))
        return blocks->uses_amx ? &conv_kernels_amx : &conv_kernels_avx512_bf16;
    if (cpu->level != CPU_BASELINE)
        return cpu->level == CPU_AVX512 ? &conv_kernels_avx512 : &conv_kernels_avx2;
#else
    (void)cpu;
    (void)dtype;
#endif
    return &conv_kernels_baseline;
}

static const conv_kernels *int16_kernels(const snug_host *host)
{
#ifdef __x86_64__
    const cpu_state *cpu = host->self;
    if (cpu->level == CPU_AVX512)
        return cpu->has_vnni ? &conv_kernels_avx512_vnni : &conv_kernels_avx512_int16;
    if (cpu->level == CPU_AVX2)
        return cpu->has_vnni ? &conv_kernels_avx2_vnni : &conv_kernels_avx2_int16;
#else
    (void)host;
#endif
    return NULL;
}

double step_time(const snug_host *host, const conv_kernels *kernels, double steps)
{
    return quantizes(kernels) ? steps * 2 / int16_blocks(host)->gain : steps;
}

void transpose_weights(const block_kernels *blocks, const conv_problem *problem, void *weights, channel_block block,
                       int64_t source, int64_t sources, matrix to)
{
    const int64_t taps = volume(problem->shape.kernel), filter = problem->shape.in_channels * taps;
    const matrix w = matrix_shifted((matrix){weights, problem->weight_dtype, 1, filter},
                                    block.group * problem->shape.out_channels * filter);
    if (problem->pass == CONV_FORWARD)
        blocks->copy(to, matrix_at(w, source * taps, block.first), sources * taps, block.count);
    else if (taps == 1)
        blocks->copy(to, matrix_at(matrix_transposed(w), source, block.first), sources, block.count);
    else
        for (int64_t k = 0; k < sources; k++)
            blocks->copy(matrix_at(to, k * taps, 0),
                         (matrix){matrix_at(w, block.first * taps, source + k).data, w.dtype, 1, taps}, taps,
                         block.count);
}

void stage_panel(const conv_kernels *kernels, float *to, int64_t to_pitch, const float *from, int64_t pitch,
                 int64_t terms, int64_t columns)
{
    const pixel_box rows = {from, SNUG_F32, {terms, 1, 1}, {pitch}, columns};
    const int64_t strides[BOX_AXES] = {to_pitch};
    if (quantizes(kernels))
        kernels->quantize_images(to, strides, &rows, to + (run_steps(kernels, terms) - 1) * to_pitch);
    else
        kernels->stage_images(to, strides, &rows);
}

static snug_status run_conv(snug_host *host, const snug_launch *launch)
{
    const conv_kernel *kernel = launch->prepared;
    void *first = launch->inputs[0].data, *second = launch->inputs[1].data, *result = launch->outputs[0].data;
    const bool forward = kernel->pass == CONV_FORWARD, epilogue = launch->input_count == EPILOGUE_INPUTS;
    const conv_data data = {
        .x = kernel->pass == CONV_GRAD_INPUT ? result : first,
        .w = kernel->pass == CONV_GRAD_WEIGHT ? result : second,
        .y = forward                           ? result
             : kernel->pass == CONV_GRAD_INPUT ? first
                                               : second,
        .bias = forward                    ? launch->inputs[2].data
                : launch->output_count > 1 ? launch->outputs[1].data
                                           : NULL,
        .workspace = launch->workspace,
        .addend = epilogue ? launch->inputs[EPILOGUE_ADDEND].data : NULL,
        .relu_mask = epilogue ? launch->inputs[EPILOGUE_RELU_MASK].data : NULL,
    };
    kernel->route.run(host, &kernel->route, &data);
    if (kernel->bias_gradient)
        gemm_run(host, kernel->bias_gradient, (void *[GEMM_OPERANDS]){&(float){1}, data.y, launch->outputs[1].data},
                 launch->workspace);
    return SNUG_OK;
}

static void put_channels_last(snug_tensor *tensor)
{
    lay_out(tensor, with_axis_innermost(tensor->type.rank, 1));
}

/* Also asks for the layouts that every route works on. */
static conv_problem read_problem(snug_offer *offer, conv_pass pass)
{
    const snug_attrs attrs = offer->node->attrs;
    snug_tensor *x = pass == CONV_GRAD_INPUT ? &offer->outputs[0] : &offer->inputs[0];
    snug_tensor *y = pass == CONV_FORWARD ? &offer->outputs[0] : &offer->inputs[pass == CONV_GRAD_WEIGHT];
    const snug_type *w = pass == CONV_GRAD_WEIGHT ? &offer->outputs[0].type : &offer->inputs[1].type;
    put_channels_last(x);
    put_channels_last(y);
    const int64_t groups = snug_max(snug_attr_int(attrs, "groups"), 1);
    conv_problem problem = {
        .pass = pass,
        .shape = {x->type.shape[0], groups, w->shape[1], w->shape[0] / groups},
        .axes = w->rank - 2,
        .dtype = x->type.dtype,
        .weight_dtype = w->dtype,
        .bias = pass == CONV_FORWARD ? offer->inputs[2].type.dtype != 0 : offer->node->output_count > 1,
    };
    if (has_epilogue(offer->node)) {
        accept_epilogue(offer);
        problem.addend = offer->inputs[EPILOGUE_ADDEND].type.dtype != 0;
        problem.relu_mask = offer->inputs[EPILOGUE_RELU_MASK].type.dtype != 0;
    }
    conv_shape *shape = &problem.shape;
    for (int axis = 0, own = problem.axes - CONV_AXES; axis < CONV_AXES; axis++, own++) {
        shape->input[axis] = own < 0 ? 1 : x->type.shape[2 + own];
        shape->output[axis] = own < 0 ? 1 : y->type.shape[2 + own];
        shape->kernel[axis] = own < 0 ? 1 : w->shape[2 + own];
        shape->strides[axis] = own < 0 ? 1 : snug_attr_ints(attrs, "strides")[own];
        shape->dilations[axis] = own < 0 ? 1 : snug_attr_ints(attrs, "dilations")[own];
        shape->pads[axis] = own < 0 ? 0 : snug_attr_ints(attrs, "pads")[own];
        shape->end_pads[axis] = own < 0 ? 0 : snug_attr_ints(attrs, "pads")[problem.axes + own];
    }
    return problem;
}

static snug_status plan_bias_gradient(snug_host *host, snug_offer *offer, const conv_problem *problem,
                                      conv_kernel *kernel)
{
    const int64_t channels = problem->shape.groups * problem->shape.out_channels;
    gemm *work = kernel->bias_gradient = offer->allocate(offer, sizeof *work);
    if (!work)
        return SNUG_OUT_OF_MEMORY;
    work->size = (gemm_extent){1, channels, problem->shape.batch * volume(problem->shape.output)};
    work->operands[GEMM_A] = (matrix){NULL, SNUG_F32, 0, 0};
    work->operands[GEMM_B] = (matrix){NULL, problem->dtype, channels, 1};
    work->operands[GEMM_C] = float_matrix(NULL, channels);
    int64_t floats = 0;
    gemm_plan(host, work, host->threads, &floats);
    kernel->route.workspace_floats = snug_max(kernel->route.workspace_floats, floats);
    kernel->route.seconds += work->seconds;
    return SNUG_OK;
}

/* Takes a route that uses the indirect microkernel, if one needs less time than `limit`. Returns whether it did. */
static bool try_indirect(const snug_host *host, const conv_problem *problem, double limit, conv_kernel *kernel)
{
    direct_route direct;
    const bool takes_direct = plan_direct(host, problem, &direct) && direct.route.seconds < limit;
    if (takes_direct)
        kernel->direct = direct;
    winograd_route winograd;
    const bool takes_winograd = !problem->addend && !problem->relu_mask && plan_winograd(host, problem, &winograd) &&
                                winograd.route.seconds < (takes_direct ? direct.route.seconds : limit);
    if (takes_winograd)
        kernel->winograd = winograd;
    return takes_direct || takes_winograd;
}

static snug_status plan_route(snug_host *host, snug_offer *offer, const conv_problem *problem, snug_choice *out_choice)
{
    conv_kernel *kernel = offer->allocate(offer, sizeof *kernel);
    if (!kernel)
        return SNUG_OUT_OF_MEMORY;
    kernel->pass = problem->pass;
    conv_problem rounded = *problem;
    rounded.integers = offer->node->allows & SNUG_ALLOWS_INT16 ? int16_kernels(host) : NULL;
    plan_im2col(host, problem->dtype == SNUG_F32 ? &rounded : problem, &kernel->patches);
    const double exact_seconds = kernel->route.seconds / (kernel->patches.work.kernels->quantizes ? INT16_SHARE : 1);
    const bool indirect = try_indirect(host, problem, exact_seconds, kernel);
    if (rounded.integers)
        try_indirect(host, &rounded, INT16_SHARE * (indirect ? kernel->route.seconds : exact_seconds), kernel);
    const bool plain = !has_epilogue(offer->node);
    depthwise_route depthwise;
    /* Where a group is one channel, the others spend their time on moves that their estimates leave out. */
    if (plain && plan_depthwise(host, problem, &depthwise) &&
        (problem->shape.groups >= NARROW_GROUP || depthwise.route.seconds < kernel->route.seconds))
        kernel->depthwise = depthwise;
    const bool sums_bias = problem->pass == CONV_GRAD_WEIGHT && problem->bias && !kernel->route.sums_bias;
    const snug_status status = sums_bias ? plan_bias_gradient(host, offer, problem, kernel) : SNUG_OK;
    out_choice->name = kernel->route.name;
    out_choice->prepared = kernel;
    out_choice->workspace_bytes = kernel->route.workspace_floats * (int64_t)sizeof(float);
    out_choice->seconds = kernel->route.seconds;
    out_choice->run = run_conv;
    return status;
}

snug_status choose_conv(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    const conv_pass pass = snug_node_is(offer->node, "conv")               ? CONV_FORWARD
                           : snug_node_is(offer->node, "conv_grad_weight") ? CONV_GRAD_WEIGHT
                                                                           : CONV_GRAD_INPUT;
    const conv_problem problem = read_problem(offer, pass);
    const conv_shape *shape = &problem.shape;
    out_choice->flops = 2.0 * (double)(shape->batch * volume(shape->output)) * (double)volume(shape->kernel) *
                        (double)(shape->groups * shape->in_channels * shape->out_channels);
    return plan_route(host, offer, &problem, out_choice);
}
