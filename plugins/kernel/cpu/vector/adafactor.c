/* Adafactor's update in three passes, with nothing of the weight's size in between: for the variances and the weight's
 * norm, for the direction's norm, and for the step. The work is cut into items by shapes alone. */
#include "kernels.h"

#include <float.h>
#include <math.h>

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_SLOT };
/* Among the outputs. A vector's variance stands in the place of the rows'. */
enum { STEP = 1, ROW_VAR, COL_VAR };
enum { PART_ELEMENTS = 16384, MOST_PARTS = 64 };

/* An item is several matrices that together fit in a BLOCK, or a part of the rows of a larger one. A vector counts as
 * matrices of one element. */
typedef struct adafactor_plan {
    bool factored;
    int64_t matrices, rows, columns;
    int64_t items, matrices_per_item, parts; /* one of the last two is 0 */
    double beta2_decay, eps2, d, weight_decay;
    float eps1;
} adafactor_plan;

typedef struct adafactor_job {
    const adafactor_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
    float gradient_scale, one_minus_beta2;
    const float *old_row_var, *old_col_var;
    float *row_var, *col_var;
    double *squares;    /* for each item: of the weight, and then of the direction */
    float *column_sums; /* for each part, of the gradient's squares */
    float *row_scales;  /* for each matrix that has parts */
    bool steps;         /* in the last pass */
    sgd_factors descent;
} adafactor_job;

typedef struct span {
    int64_t first, count;
} span;

static const snug_tensor *old_version(const snug_launch *launch, int32_t output)
{
    return &launch->inputs[output == 0 ? WEIGHT : FIRST_SLOT + output - 1];
}

/* Counted through all the matrices. */
static span rows_of(const adafactor_plan *plan, int64_t item)
{
    if (plan->parts) {
        const int64_t part = item % plan->parts, first = plan->rows * part / plan->parts;
        return (span){item / plan->parts * plan->rows + first, plan->rows * (part + 1) / plan->parts - first};
    }
    const int64_t first = item * plan->matrices_per_item;
    return (span){first * plan->rows, snug_min(plan->matrices_per_item, plan->matrices - first) * plan->rows};
}

static float averaged(const adafactor_job *job, float old, float mean)
{
    return (1 - job->one_minus_beta2) * old + job->one_minus_beta2 * mean;
}

static void read_gradient(const adafactor_job *job, int64_t first, int64_t count, float *out)
{
    const float *gradient = read_row(job->rows, &job->launch->inputs[GRADIENT], first, count, out);
    job->rows->affine(out, gradient, 0, job->gradient_scale, 0, count);
}

static void square_gradient(const adafactor_job *job, int64_t first, int64_t count, float *out)
{
    read_gradient(job, first, count, out);
    map_pair(job->rows, MAP_mul, out, out, out, count);
}

/* The variances of `count` lines from `first` on. Each line has `length` squares, `step` apart. */
static inline void average_lines(const adafactor_job *job, float *variances, const float *old, const float *squares,
                                 int64_t count, int64_t pitch, int64_t length, int64_t step, float share)
{
    for (int64_t line = 0; line < count; line++) {
        float sum = 0;
        for (int64_t i = 0; i < length; i++)
            sum += squares[line * pitch + i * step];
        variances[line] = averaged(job, old[line], sum * share);
    }
}

static void measure_matrices(const adafactor_job *job, span rows)
{
    const int64_t height = job->plan->rows, width = job->plan->columns;
    const float row_share = 1 / (float)width, column_share = 1 / (float)height;
    _Alignas(64) float squares[BLOCK];
    square_gradient(job, rows.first * width, rows.count * width, squares);
    average_lines(job, job->row_var + rows.first, job->old_row_var + rows.first, squares, rows.count, width, width, 1,
                  row_share);
    for (int64_t row = 0, column = rows.first / height * width; job->plan->factored && row < rows.count;
         row += height, column += width)
        average_lines(job, job->col_var + column, job->old_col_var + column, squares + row * width, width, 1, height,
                      width, column_share);
}

static void measure_part(const adafactor_job *job, span rows, float *column_sums)
{
    const int64_t width = job->plan->columns;
    _Alignas(64) float squares[BLOCK];
    job->rows->fill(column_sums, 0, width);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        double sum = 0;
        for (int64_t column = 0; column < width; column += BLOCK) {
            const int64_t count = snug_min(width - column, BLOCK);
            square_gradient(job, row * width + column, count, squares);
            sum += job->rows->sum(squares, count);
            map_pair(job->rows, MAP_add, column_sums + column, column_sums + column, squares, count);
        }
        job->row_var[row] = averaged(job, job->old_row_var[row], (float)(sum / (double)width));
    }
}

static void measure_items(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const adafactor_job *job = argument;
    const int64_t width = job->plan->columns;
    for (int64_t item = begin; item < end; item++) {
        const span rows = rows_of(job->plan, item);
        job->squares[item] = job->rows->squares(element_at(&job->launch->inputs[WEIGHT], rows.first * width), SNUG_F32,
                                                rows.count * width);
        if (job->plan->parts)
            measure_part(job, rows, job->column_sums + item * width);
        else
            measure_matrices(job, rows);
    }
}

static float row_scale(const adafactor_plan *plan, float sum_of_rows)
{
    const float least = plan->eps1 * (float)plan->rows;
    return (float)plan->rows / (sum_of_rows > least ? sum_of_rows : least);
}

static void join_parts(const adafactor_job *job, int64_t matrix)
{
    const adafactor_plan *plan = job->plan;
    const int64_t width = plan->columns;
    float *sums = job->column_sums + matrix * plan->parts * width;
    job->rows->add_lines(sums, sums + width, SNUG_F32, width, plan->parts - 1, width);
    for (int64_t i = 0, column = matrix * width; i < width; i++, column++)
        job->col_var[column] = averaged(job, job->old_col_var[column], sums[i] / (float)plan->rows);
    job->row_scales[matrix] = row_scale(plan, (float)job->rows->sum(job->row_var + matrix * plan->rows, plan->rows));
}

static void estimate_matrices(const adafactor_job *job, span rows, float *out)
{
    const int64_t height = job->plan->rows, width = job->plan->columns;
    const float *row_var = job->row_var + rows.first, *col_var = job->col_var + rows.first / height * width;
    for (int64_t done = 0; done < rows.count; done += height, row_var += height, col_var += width) {
        float sum = 0;
        for (int64_t row = 0; row < height; row++)
            sum += row_var[row];
        const float scale = row_scale(job->plan, sum);
        for (int64_t row = 0; row < height; row++)
            for (int64_t column = 0; column < width; column++)
                *out++ = col_var[column] * (row_var[row] * scale);
    }
}

/* For elements whose estimated variances are given, and spoilt: takes the step, or gives the direction's squares. */
static double follow(const adafactor_job *job, int64_t first, int64_t count, float *variances, const float *least)
{
    _Alignas(64) float direction[BLOCK];
    map_pair(job->rows, MAP_maximum, variances, variances, least, count);
    job->rows->map[MAP_rsqrt](variances, (const float *const[]){variances}, count);
    read_gradient(job, first, count, direction);
    map_pair(job->rows, MAP_mul, direction, direction, variances, count);
    if (!job->steps)
        return job->rows->squares(direction, SNUG_F32, count);
    const update_row row = {direction,
                            {floats_of(&job->launch->inputs[WEIGHT]) + first},
                            {(float *)job->launch->outputs->data + first},
                            count};
    job->rows->sgd(&row, &job->descent);
    return 0;
}

static double follow_item(const adafactor_job *job, int64_t item, const float *least)
{
    const adafactor_plan *plan = job->plan;
    const span rows = rows_of(plan, item);
    const int64_t width = plan->columns;
    _Alignas(64) float variances[BLOCK];
    if (!plan->parts) {
        if (plan->factored)
            estimate_matrices(job, rows, variances);
        else
            memcpy(variances, job->row_var + rows.first, (size_t)rows.count * sizeof(float));
        return follow(job, rows.first * width, rows.count * width, variances, least);
    }
    const int64_t matrix = item / plan->parts, end = (rows.first + rows.count) * width;
    double squares = 0;
    for (int64_t first = rows.first * width, row = rows.first, column = 0; first < end; first += BLOCK) {
        const int64_t count = snug_min(end - first, BLOCK);
        for (int64_t done = 0, run; done < count; done += run) {
            run = snug_min(count - done, width - column);
            job->rows->affine(variances + done, job->col_var + matrix * width + column, 0,
                              job->row_var[row] * job->row_scales[matrix], 0, run);
            column = column + run < width ? column + run : 0;
            row += column == 0;
        }
        squares += follow(job, first, count, variances, least);
    }
    return squares;
}

static void follow_items(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const adafactor_job *job = argument;
    _Alignas(64) float least[BLOCK];
    job->rows->fill(least, fmaxf(job->plan->eps1 * job->plan->eps1, FLT_MIN), BLOCK);
    for (int64_t item = begin; item < end; item++)
        job->squares[item] = follow_item(job, item, least);
}

/* Runs a pass, and gives the root mean square of what it measures. */
static double run_pass(snug_host *host, const adafactor_job *job, range_fn *pass)
{
    const int64_t elements = snug_type_elements(&job->launch->outputs->type);
    for_ranges(host, job->plan->items, elements / job->plan->items, pass, job);
    double sum = 0;
    for (int64_t item = 0; item < job->plan->items; item++)
        sum += job->squares[item];
    return sqrt(sum / (double)elements);
}

static snug_status run_adafactor(snug_host *host, const snug_launch *launch)
{
    const adafactor_plan *plan = launch->prepared;
    if (!integer_at(&launch->inputs[APPLY], 0)) {
        for (int32_t k = 0; k < launch->output_count; k++)
            start_from(host, &launch->outputs[k], old_version(launch, k));
        return SNUG_OK;
    }
    const double lr = *floats_of(&launch->inputs[LR]), step = *floats_of(old_version(launch, STEP)) + 1.0;
    const int32_t col_var = plan->factored ? COL_VAR : ROW_VAR;
    adafactor_job job = {.plan = plan,
                         .rows = rows_in(host),
                         .launch = launch,
                         .gradient_scale = *floats_of(&launch->inputs[GRADIENT_SCALE]),
                         .one_minus_beta2 = (float)pow(step, plan->beta2_decay),
                         .old_row_var = old_version(launch, ROW_VAR)->data,
                         .old_col_var = old_version(launch, col_var)->data,
                         .row_var = launch->outputs[ROW_VAR].data,
                         .col_var = launch->outputs[col_var].data,
                         .squares = launch->workspace};
    job.row_scales = (float *)(job.squares + plan->items);
    job.column_sums = job.row_scales + (plan->parts ? plan->matrices : 0);

    const double alpha = fmax(plan->eps2, run_pass(host, &job, measure_items)) * fmin(lr, 1 / sqrt(step));
    for (int64_t matrix = 0; plan->parts && matrix < plan->matrices; matrix++)
        join_parts(&job, matrix);
    const double clipping = fmax(1, run_pass(host, &job, follow_items) / plan->d);
    job.steps = true;
    job.descent =
        (sgd_factors){.gradient_scale = (float)(alpha / clipping), .decay = (float)(lr * plan->weight_decay), .lr = 1};
    run_pass(host, &job, follow_items);
    *(float *)launch->outputs[STEP].data = (float)step;
    return SNUG_OK;
}

snug_status plan_adafactor(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->outputs->type;
    const int64_t elements = snug_type_elements(type);
    if (elements == 0)
        return decline_node(node, "the weight is empty");
    adafactor_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (adafactor_plan){.factored = type->rank >= 2,
                             .rows = type->rank >= 2 ? type->shape[type->rank - 2] : 1,
                             .columns = type->rank >= 2 ? type->shape[type->rank - 1] : 1,
                             .beta2_decay = snug_attr_float(node->attrs, "beta2_decay"),
                             .eps1 = fmaxf((float)snug_attr_float(node->attrs, "eps1"), FLT_MIN),
                             .eps2 = snug_attr_float(node->attrs, "eps2"),
                             .d = snug_attr_float(node->attrs, "d"),
                             .weight_decay = snug_attr_float(node->attrs, "weight_decay")};
    const int64_t size = plan->rows * plan->columns;
    plan->matrices = elements / size;
    plan->matrices_per_item = BLOCK / size;
    plan->parts = size > BLOCK ? clamp(size / PART_ELEMENTS, 1, snug_min(MOST_PARTS, ceil_div(plan->rows, 8))) : 0;
    plan->items = plan->parts ? plan->matrices * plan->parts : ceil_div(plan->matrices, plan->matrices_per_item);
    node->choice->workspace_bytes =
        plan->items * (int64_t)sizeof(double) +
        (plan->parts ? plan->matrices + plan->items * plan->columns : 0) * (int64_t)sizeof(float);
    for (int32_t k = 0; k < offer->node->output_count; k++)
        offer->in_place[k] = 1U << (k == 0 ? WEIGHT : FIRST_SLOT + k - 1);
    return accept_node(node, "vector adafactor", run_adafactor, 16 * (double)elements,
                       2 * (double)snug_type_bytes(type) + 3 * (double)snug_type_bytes(&offer->given[GRADIENT].type));
}
