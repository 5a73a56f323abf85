/* `recurrence` and its gradient. The weight is packed once for all substeps, in blocks that hold every gate of some
 * units, so that a block's cells run while its product is still in the cache.
 *
 * Threads that divide the samples never meet. Where there are too few samples, or one core's cache is too small for the
 * weight, they divide the units too, and meet after each substep. */
#include "cells.h"
#include "dnn/dnn.h"

#include <math.h>

enum { STRIP_SAMPLES = 16 * TILE_ROWS, PIECE_DEPTH = 256 };

/* Nominal: threads that meet and read what the others fed, a vector of one gate's cells, and a substep's fixed cost. */
#define MEETING_SECONDS 2.5e-6
#define GATE_SECONDS 6e-9
#define SUBSTEP_SECONDS 1e-7
/* How much faster than memory a weight is read from the second-level cache, and from the third. */
#define NEAR_GAIN 8.0
#define FAR_GAIN 3.0

/* The weight of a substep's product, as [block][piece of the depth][panel][depth][pitch]. */
typedef struct packing {
    substep_product shape;
    int64_t offset; /* in the workspace */
    int64_t depth, pieces, pitch, piece_floats;
} packing;

typedef struct recurrence_plan {
    recurrence_job job;
    const block_kernels *kernels;
    cells_fn *work_on_cells;
    int64_t group_samples, groups;
    int64_t block_units, blocks, parts; /* a task has one group of samples, and one part of the blocks */
    packing packings[2];                /* for a step's substeps */
    int64_t between, fed_pitch;
    thread_scratch scratch;
} recurrence_plan;

typedef struct recurrence_run {
    const recurrence_plan *plan;
    recurrence_job job;
    matrix weight;
    float *workspace;
    int64_t first_substep, end_substep;
} recurrence_run;

static int64_t units_of_block(const recurrence_plan *plan, int64_t block)
{
    return snug_min(plan->block_units, plan->job.width - block * plan->block_units);
}

static float *packed_piece(const recurrence_run *run, const packing *packed, int64_t block, int64_t piece)
{
    return run->workspace + packed->offset + (block * packed->pieces + piece) * packed->piece_floats;
}

/* In a block, each gate's units are padded with zeros to whole vectors. */
static void pack_piece(const recurrence_run *run, const packing *packed, int64_t block, int64_t piece)
{
    const recurrence_plan *plan = run->plan;
    const block_kernels *kernels = plan->kernels;
    const int64_t units = units_of_block(plan, block), padded = round_up(units, kernels->lanes);
    const int64_t depth = snug_min(packed->depth, packed->shape.depth - piece * packed->depth);
    const matrix rows = matrix_at(run->weight, packed->shape.first_row, 0);
    const matrix right = matrix_at(plan->job.backward ? rows : matrix_transposed(rows), piece * packed->depth,
                                   block * plan->block_units);
    for (int64_t column = 0, length; column < packed->shape.gates * padded; column += length) {
        const int64_t unit = column % padded, place = column % kernels->panel;
        length = snug_min(padded - unit, kernels->panel - place);
        const int64_t real = snug_min(length, units - unit);
        float *to = packed_piece(run, packed, block, piece) + column / kernels->panel * packed->depth * packed->pitch;
        kernels->copy(float_matrix(to + place, packed->pitch),
                      matrix_at(right, 0, column / padded * plan->job.width + unit), depth, real);
        if (real < length)
            kernels->zero(to + place + real, packed->pitch, depth, length - real);
    }
}

static void pack_block(void *argument, int64_t block, int32_t thread)
{
    (void)thread;
    const recurrence_run *run = argument;
    for (int32_t k = 0; k < substeps_in_step(&run->job); k++)
        for (int64_t piece = 0; piece < run->plan->packings[k].pieces; piece++)
            pack_piece(run, &run->plan->packings[k], block, piece);
}

/* `next` is the block that follows, or -1. */
static void multiply_block(const recurrence_run *run, const substep *now, const cell_block *cells, int64_t block,
                           int64_t next)
{
    const packing *packed = &run->plan->packings[now->kind == SUBSTEP_SECOND];
    const cell_array *fed = &run->job.arrays[ROW_FED];
    float *left = (float *)fed->data + !now->parity * fed->step_stride + cells->first_sample * fed->sample_stride;
    for (int64_t piece = 0; piece < packed->pieces; piece++) {
        const int64_t start = piece * packed->depth;
        block_gemm work = {
            .rows = cells->samples,
            .columns = packed->shape.gates * cells->gate_pitch,
            .depth = snug_min(packed->depth, packed->shape.depth - start),
            .a = left_in_place(float_matrix(left + start, fed->sample_stride)),
            .b = {packed_piece(run, packed, block, piece), packed->depth * packed->pitch, packed->pitch, 0},
            .c = cells->product,
            .c_pitch = cells->pitch,
            .addend = piece ? cells->product : NULL,
            .addend_pitch = cells->pitch};
        const bool last = piece == packed->pieces - 1;
        if (cells->samples > TILE_ROWS && (!last || next >= 0))
            work.prefetches[0] = prefetch_bytes(packed_piece(run, packed, last ? next : block, last ? 0 : piece + 1),
                                                packed->piece_floats * (int64_t)sizeof(float));
        run->plan->kernels->multiply(&work);
    }
}

static void run_substep(const recurrence_run *run, int64_t index, int64_t task, float *scratch)
{
    const recurrence_plan *plan = run->plan;
    const recurrence_job *job = &run->job;
    const substep now = substep_at(job, index);
    const int64_t part = task % plan->parts, first_block = part * plan->blocks / plan->parts;
    const int64_t blocks = (part + 1) * plan->blocks / plan->parts - first_block;
    const int64_t first_sample = task / plan->parts * plan->group_samples;
    const int64_t end_sample = snug_min(first_sample + plan->group_samples, job->samples);
    const bool fed_zeros = index == 1 && (job->backward || !job->arrays[ROW_FIRST_HIDDEN].data);
    /* Steps go through the blocks to and fro, so that each starts on what the one before has left in the cache. */
    const int64_t way = now.step % 2 ? -1 : 1;
    for (int64_t k = 0, block = way > 0 ? first_block : first_block + blocks - 1; k < blocks; k++, block += way) {
        cell_block cells = {first_sample, 0, block * plan->block_units, units_of_block(plan, block),
                            .product = scratch};
        cells.gate_pitch = round_up(cells.units, plan->kernels->lanes);
        cells.pitch = padded_pitch(plan->packings[0].shape.gates * cells.gate_pitch);
        for (; cells.first_sample < end_sample; cells.first_sample += cells.samples) {
            cells.samples = snug_min(end_sample - cells.first_sample, STRIP_SAMPLES);
            if (fed_zeros)
                plan->kernels->zero(scratch, cells.pitch, cells.samples, cells.pitch);
            else if (now.kind != SUBSTEP_OPEN)
                multiply_block(run, &now, &cells, block, k + 1 < blocks ? block + way : -1);
            plan->work_on_cells(job, &now, &cells);
        }
    }
}

static void run_substeps(void *argument, int64_t task, int32_t thread)
{
    const recurrence_run *run = argument;
    float *scratch = scratch_of(run->plan->scratch, run->workspace, task, thread);
    for (int64_t index = run->first_substep; index < run->end_substep; index++)
        run_substep(run, index, task, scratch);
}

static snug_status run_recurrence(snug_host *host, const snug_launch *launch)
{
    const recurrence_plan *plan = launch->prepared;
    const snug_tensor *weight = &launch->inputs[RECUR_WEIGHT];
    recurrence_run run = {plan,
                          plan->job,
                          {weight->data, weight->type.dtype, weight->strides[0], weight->strides[1]},
                          .workspace = launch->workspace};
    bind_substeps(&run.job, launch, run.workspace + plan->between, plan->fed_pitch);
    host->parallel_for(host, plan->blocks, pack_block, &run);
    for (const int64_t substeps = count_substeps(&run.job); run.end_substep < substeps;
         run.first_substep = run.end_substep) {
        run.end_substep = plan->parts > 1 ? run.first_substep + 1 : substeps;
        host->parallel_for(host, plan->groups * plan->parts, run_substeps, &run);
    }
    return SNUG_OK;
}

/* ---- Planning ---- */

/* Divides the work among at most that many threads, and returns the nominal time of a step. */
static double divide_work(const snug_host *host, recurrence_plan *plan, int64_t groups, int64_t parts)
{
    const block_kernels *kernels = plan->kernels;
    const recurrence_job *job = &plan->job;
    const int64_t width = snug_max(job->width, 1), gates = product_of_substep(job, false).gates;
    plan->group_samples = piece_length(job->samples, groups, 1);
    plan->groups = ceil_div(job->samples, plan->group_samples);
    /* Blocks are whole panels, unless that leaves a thread without one. */
    const int64_t whole = gates * kernels->lanes % kernels->panel ? kernels->panel : kernels->lanes;
    const int64_t blocks = round_up(ceil_div(gates * width, kernels->columns), parts);
    plan->block_units = piece_length(width, blocks, width >= parts * whole ? whole : kernels->lanes);
    plan->block_units = snug_min(plan->block_units, round_up(width, kernels->lanes));
    plan->blocks = ceil_div(width, plan->block_units);
    plan->parts = snug_min(parts, plan->blocks);

    const thread_rates rates = rates_of(host);
    const double sums = (double)(ceil_div(plan->blocks, plan->parts) * plan->block_units * job->cell.gates);
    const double weights = sums * (double)width, samples = (double)round_up(plan->group_samples, 2);
    const double gain = weights > 1.5 * (double)kernels->cached_floats ? FAR_GAIN : NEAR_GAIN;
    return 2 * samples * weights / rates.flops + weights * sizeof(float) / (rates.bytes * gain) +
           (double)plan->group_samples * sums / (double)kernels->lanes * GATE_SECONDS +
           substeps_in_step(job) * (plan->parts > 1 ? MEETING_SECONDS : SUBSTEP_SECONDS);
}

static double choose_division(const snug_host *host, recurrence_plan *plan)
{
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t parts = 1; parts <= host->threads; parts++) {
        const double seconds = divide_work(host, plan, host->threads / parts, parts);
        best = seconds < least ? parts : best;
        least = fmin(seconds, least);
    }
    return divide_work(host, plan, host->threads / best, best);
}

/* Returns its size in floats. */
static int64_t lay_out_workspace(const snug_host *host, recurrence_plan *plan)
{
    int64_t floats = 0;
    for (int32_t k = 0; k < substeps_in_step(&plan->job); k++) {
        packing *packed = &plan->packings[k];
        packed->shape = product_of_substep(&plan->job, k);
        const int64_t columns = packed->shape.gates * plan->block_units;
        packed->depth = piece_length(packed->shape.depth, ceil_div(packed->shape.depth, PIECE_DEPTH), 1);
        packed->pieces = ceil_div(packed->shape.depth, packed->depth);
        packed->pitch = snug_min(columns, plan->kernels->panel);
        packed->piece_floats = round_up(packed->depth * round_up(columns, packed->pitch), LINE_FLOATS);
        packed->offset = reserve_floats(&floats, plan->blocks * packed->pieces * packed->piece_floats);
    }
    const substep_product *widest = &plan->packings[0].shape;
    plan->fed_pitch = padded_pitch(widest->depth);
    plan->between = reserve_floats(&floats, floats_between_substeps(&plan->job, plan->fed_pitch));
    const int64_t strip =
        snug_min(plan->group_samples, STRIP_SAMPLES) * padded_pitch(widest->gates * plan->block_units);
    plan->scratch = reserve_scratch(&floats, strip, plan->groups * plan->parts, host->threads);
    return floats;
}

static cells_fn *cells_of(const snug_host *host)
{
#ifdef __x86_64__
    const cpu_level level = ((const cpu_state *)host->self)->level;
    if (level != CPU_BASELINE)
        return level == CPU_AVX512 ? work_on_cells_avx512 : work_on_cells_avx2;
#endif
    (void)host;
    return work_on_cells_baseline;
}

snug_status choose_recurrence(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    recurrence_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->job = plan_substeps(offer, out_choice);
    plan->kernels = blocks_of(host);
    plan->work_on_cells = cells_of(host);
    const double weight_bytes = (double)snug_type_bytes(&offer->given[RECUR_WEIGHT].type);
    out_choice->seconds =
        (double)plan->job.steps * choose_division(host, plan) + weight_bytes / ((const cpu_state *)host->self)->bytes;
    out_choice->workspace_bytes = lay_out_workspace(host, plan) * (int64_t)sizeof(float);
    out_choice->name = plan->parts > 1 ? "substeps by units" : "substeps by samples";
    out_choice->run = run_recurrence;
    return SNUG_OK;
}
