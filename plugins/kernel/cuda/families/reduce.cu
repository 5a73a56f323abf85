/* Reductions and running sums. Floating-point totals are carried in float64. */
#include "device/columns.cuh"
#include "device/functions.cuh"

/* ---- Sums of columns, such as a bias's gradient ---- */

struct column_job {
    column_grid grid;
    elements x;
    double *partials;
};

KERNEL(THREADS) sum_columns(JOB column_job job)
{
    const column_site site = column_site_of(job.grid);
    pack sums = {};
    for_rows<1>(job.grid, site, job.x, {}, [&](int64_t, int64_t, const pack &x, const pack &) {
        EACH_OF_PACK (i)
            sums.at[i] += x.at[i];
    });
    write_partials(job.grid, site, job.partials, [&](int i) { return sums.at[i]; });
}

struct finish_job {
    const double *partials;
    int64_t count, parts; /* of sums in each result */
    int team, result_count;
    elements results[2];
};

KERNEL(THREADS) finish_sums(JOB finish_job job)
{
    const team_member member = join_team(job.team);
    const bool active = member.team < job.result_count * job.count, second = member.team >= job.count;
    const double sum =
        sum_partials(member, job.partials + (active ? member.team * job.parts : 0), active ? job.parts : 0);
    if (active && member.lane == 0)
        store_float(job.results[second], member.team - (second ? job.count : 0), (float)sum);
}

snug_status finish_column_sums(snug_host *host, const snug_launch *launch, const column_grid &grid,
                               const double *partials, elements first, elements second)
{
    const finish_job job = {partials,
                            grid.samples * grid.columns,
                            grid.parts.value,
                            partial_team(grid.parts.value),
                            second.dtype ? 2 : 1,
                            {first, second}};
    return launch_kernel(host, launch, finish_sums, teams_for(job.result_count * job.count, job.team), job);
}

int64_t cuda_sum_columns_bytes(axis_split shape)
{
    return partial_bytes(make_column_grid(shape));
}

snug_status cuda_sum_columns(snug_host *host, const snug_launch *launch, const snug_tensor *sums, const snug_tensor *x,
                             axis_split shape, void *workspace)
{
    const column_job job = {make_column_grid(shape), elements_of(*x), static_cast<double *>(workspace)};
    TRY(launch_kernel(host, launch, sum_columns, blocks_for(job.grid, COLUMN_SHARED_BYTES), job));
    return finish_column_sums(host, launch, job.grid, job.partials, elements_of(*sums));
}

static snug_status run_column_sums(snug_host *host, const snug_launch *launch)
{
    return cuda_sum_columns(host, launch, launch->outputs, launch->inputs, plan_of<axis_split>(launch),
                            launch->workspace);
}

/* ---- Any reduction, of any strides. A team takes one part of one result's terms. ---- */

/* Beside the combinations. */
enum { NORM = COMBINE_MIN + 1, FIRST_MAX, LAST_MAX };

/* T is double or int64_t. `place` is that of a maximum, and is -1 while there is no term. */
template <class T> struct total {
    T value;
    int64_t place;
};

template <class T> DEVICE total<T> shuffle_xor(total<T> own, int lanes_apart)
{
    return {shuffle_xor(own.value, lanes_apart), shuffle_xor(own.place, lanes_apart)};
}

struct reduce_job {
    index_space kept, reduced;
    grid_strides kept_strides, reduced_strides;
    divisor results;
    int64_t parts, part_terms;
    int operation, team;
    bool packed; /* it is a sum or a norm of floats, and a result's terms are consecutive */
    elements x, y;
    void *partials; /* [parts, results] */
};

template <class T> DEVICE total<T> join(int operation, total<T> a, total<T> b)
{
    if (a.place < 0 || b.place < 0)
        return a.place < 0 ? b : a;
    if (operation < FIRST_MAX)
        return {combine(operation == NORM ? COMBINE_ADD : operation, a.value, b.value), 0};
    const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
    const bool tie = a.value == b.value || (a_nan && b_nan);
    return (tie ? (a.place < b.place) == (operation == FIRST_MAX) : a_nan || a.value > b.value) ? a : b;
}

DEVICE void load_term(const reduce_job &job, int64_t offset, double &out_term)
{
    out_term = load_float(job.x, offset);
    out_term *= job.operation == NORM ? out_term : 1;
}

DEVICE void load_term(const reduce_job &job, int64_t offset, int64_t &out_term)
{
    out_term = load_integer(job.x, offset);
}

DEVICE void store_total(const reduce_job &job, int64_t result, total<double> found)
{
    const int operation = job.operation;
    const double none = operation == COMBINE_MAX   ? -INFINITY
                        : operation == COMBINE_MIN ? INFINITY
                                                   : operation == COMBINE_MUL;
    store_float(job.y, result, (float)(found.place < 0 ? none : operation == NORM ? sqrt(found.value) : found.value));
}

DEVICE void store_total(const reduce_job &job, int64_t result, total<int64_t> found)
{
    const snug_dtype dtype = job.y.dtype;
    const int64_t highest = dtype == SNUG_I64 ? INT64_MAX : dtype == SNUG_I32 ? INT32_MAX : UINT8_MAX;
    const int64_t lowest = highest > UINT8_MAX ? -highest - 1 : 0;
    const int64_t none = job.operation == COMBINE_MAX   ? lowest
                         : job.operation == COMBINE_MIN ? highest
                                                        : job.operation == COMBINE_MUL;
    store_integer(job.y, result, found.place < 0 ? none : found.value);
}

DEVICE double sum_packs(const reduce_job &job, const team_member &member, int64_t start, int64_t count)
{
    double sum = 0;
    for_packs(member, start, count, [&](int64_t column, int length) {
        const pack x = load_pack(job.x, start + column, length);
        sum += job.operation == NORM ? sum_of_squares(x) : pack_sum(x);
    });
    return sum;
}

/* With FINISH, the terms are the partial results of the launch before. */
template <class T, bool FINISH> KERNEL(THREADS) reduce(JOB reduce_job job)
{
    const team_member member = join_team(job.team);
    total<T> *partials = static_cast<total<T> *>(job.partials), found = {0, -1};
    int64_t part = member.team;
    const int64_t result = take_remainder(part, job.results);
    const bool active = part < (FINISH ? 1 : job.parts);
    if (active && FINISH) {
        ROLLED (int64_t k = member.lane; k < job.parts; k += member.size)
            found = join(job.operation, found, partials[k * job.results.value + result]);
    } else if (active) {
        const int64_t base = offset_of(job.kept, job.kept_strides, result), first = part * job.part_terms;
        const int64_t end = min_of(first + job.part_terms, job.reduced.count);
        if (job.packed) {
            found = {(T)sum_packs(job, member, base + first, end - first), 0};
        } else {
            ROLLED (total<T> term = {0, first + member.lane}; term.place < end; term.place += member.size) {
                load_term(job, base + offset_of(job.reduced, job.reduced_strides, term.place), term.value);
                found = join(job.operation, found, term);
            }
        }
    }
    found = team_combine(found, member.size, [&](total<T> a, total<T> b) { return join(job.operation, a, b); });
    if (!active || member.lane > 0)
        return;
    if (!FINISH && job.parts > 1)
        partials[member.team] = found;
    else if (job.operation >= FIRST_MAX)
        store_integer(job.y, result, max_of<int64_t>(found.place, 0));
    else
        store_total(job, result, found);
}

static snug_status run_reduce(snug_host *host, const snug_launch *launch)
{
    reduce_job job = plan_of<reduce_job>(launch);
    job.x = elements_of(launch->inputs[0]);
    job.y = elements_of(launch->outputs[0]);
    job.partials = launch->workspace;
    const bool floats = snug_dtype_is_float(job.x.dtype);
    TRY(launch_kernel(host, launch, floats ? reduce<double, false> : reduce<int64_t, false>,
                      teams_for(job.kept.count * job.parts, job.team), job));
    job.team = team_for(job.parts);
    return job.parts == 1 ? SNUG_OK
                          : launch_kernel(host, launch, floats ? reduce<double, true> : reduce<int64_t, true>,
                                          teams_for(job.kept.count, job.team), job);
}

static uint32_t reduced_axes(const cuda_offer *node)
{
    if (node->variant == NORM)
        return ~0U;
    if (node->variant == FIRST_MAX)
        return 1U << snug_attr_int(node->attrs, "axis");
    uint32_t axes = 0;
    for (int k = 0; k < snug_attr_get(node->attrs, "axes")->count; k++)
        axes |= 1U << snug_attr_ints(node->attrs, "axes")[k];
    return axes;
}

/* The space of some of x's axes, in the order in which they lie. */
static index_space space_of_axes(const snug_tensor &x, uint32_t axes, grid_strides *out_strides)
{
    snug_type type = x.type;
    for (int axis = 0; axis < type.rank; axis++)
        type.shape[axis] = axes >> axis & 1 ? type.shape[axis] : 1;
    *out_strides = broadcast_strides(&x, type.rank);
    return merged_space(type, stride_order(&x), out_strides, 1);
}

/* The kept axes lie in the result as they do in x. */
static void lay_out_result(snug_tensor *y, const snug_tensor &x, uint32_t axes)
{
    axis_order order = stride_order(&x);
    if (y->type.rank < x.type.rank)
        for (int place = 0, kept = 0; place < x.type.rank; place++) {
            const int axis = order.axes[place];
            if (!(axes >> axis & 1))
                order.axes[kept++] = __builtin_popcount(~axes & ((1U << axis) - 1));
        }
    lay_out(y, order);
}

/* Whether x is a dense [outer, reduced, inner] with rows that are worth packs. */
static bool has_columns(const reduce_job &job, axis_split *out_shape)
{
    const axis_split shape = {job.kept.lengths[0].value, job.reduced.count, job.kept.lengths[1].value};
    *out_shape = shape;
    return job.kept.rank == 2 && job.reduced.rank == 2 && job.reduced.lengths[0].value == 1 &&
           shape.length >= 2 * WARP && shape.inner >= PACK && job.kept.count > 0 && job.kept_strides.along[1] == 1 &&
           job.reduced_strides.along[1] == shape.inner &&
           (shape.outer == 1 || job.kept_strides.along[0] == shape.length * shape.inner);
}

static void cut_terms(reduce_job &job, bool floats)
{
    constexpr int64_t FEWEST_TURNS = 4; /* of a thread's loop */
    const int64_t terms = job.reduced.count, term_stride = job.reduced_strides.along[job.reduced.rank - 1];
    const int64_t result_stride = job.kept_strides.along[job.kept.rank - 1];
    job.packed = floats && (job.operation == COMBINE_ADD || job.operation == NORM) && terms >= PACK &&
                 term_stride == 1 && job.reduced.lengths[job.reduced.rank - 1].value == terms;
    const int turn = job.packed ? PACK : 1;
    /* Neighbouring threads should read neighbouring elements. */
    const bool side_by_side = job.kept.count >= WARP && result_stride > 0 && result_stride < term_stride;
    job.team = side_by_side ? 1 : team_for(ceil_div(terms, turn));
    const int64_t wanted_parts = ceil_div(ENOUGH_BLOCKS * THREADS, max_of<int64_t>(job.kept.count, 1) * job.team);
    job.part_terms = max_of(ceil_div(terms, wanted_parts * job.team * turn), FEWEST_TURNS) * job.team * turn;
    job.parts = max_of<int64_t>(ceil_div(terms, job.part_terms), 1);
}

static snug_status plan_reduce(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_tensor &x = offer->given[0];
    if (node->variant == NORM)
        TRY(plan_small_norm(node));
    if (node->choice->run)
        return SNUG_OK;
    const uint32_t axes = reduced_axes(node);
    const bool floats = snug_dtype_is_float(x.type.dtype);
    reduce_job job = {};
    job.operation = snug_attr_int(node->attrs, "last") ? LAST_MAX : node->variant;
    job.kept = space_of_axes(x, ~axes, &job.kept_strides);
    job.reduced = space_of_axes(x, axes, &job.reduced_strides);
    job.results = make_divisor(job.kept.count);
    take_as_given(offer, 0);
    lay_out_result(offer->outputs, x, axes);

    axis_split shape;
    if (floats && job.operation == COMBINE_ADD && has_columns(job, &shape)) {
        axis_split *columns = new_plan<axis_split>(node);
        if (!columns)
            return SNUG_OUT_OF_MEMORY;
        *columns = shape;
        reserve_workspace(node, cuda_sum_columns_bytes(shape));
        return accept_node(node, "column sums", run_column_sums, 2);
    }
    cut_terms(job, floats);
    reduce_job *plan = new_plan<reduce_job>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = job;
    if (job.parts > 1)
        reserve_workspace(node, job.parts * job.kept.count * sizeof(total<double>));
    return accept_node(node, "reduce", run_reduce, job.parts > 1 ? 2 : 1);
}

/* ---- cumsum: a scan. Each member of a team takes a stretch of a line, from the sum of those before. ---- */

struct scan_job {
    int64_t lines, length, stretch;
    divisor inner;
    int team;
    bool reverse;
    elements x, y;
};

template <class T> KERNEL(THREADS) scan(JOB scan_job job)
{
    constexpr bool FLOATS = (T)0.5 != 0;
    const team_member member = join_team(job.team);
    int64_t outer = member.team;
    const int64_t column = take_remainder(outer, job.inner), first = member.lane * job.stretch;
    const int64_t end = member.team < job.lines ? min_of(first + job.stretch, job.length) : 0;
    const auto offset_at = [&](int64_t k) {
        return (outer * job.length + (job.reverse ? job.length - 1 - k : k)) * job.inner.value + column;
    };
    const auto term_at = [&](int64_t k) {
        return FLOATS ? (T)load_float(job.x, offset_at(k)) : (T)load_integer(job.x, offset_at(k));
    };
    T sum = 0;
    if (member.size > 1) {
        ROLLED (int64_t k = first; k < end; k++)
            sum = plus(sum, term_at(k));
        T *sums = shared_memory<T>();
        sums[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        ROLLED (int before = member.lane; before > 0; before--)
            sum = plus(sum, sums[threadIdx.x - before]);
    }
    ROLLED (int64_t k = first; k < end; k++) {
        sum = plus(sum, term_at(k));
        if (FLOATS)
            store_float(job.y, offset_at(k), (float)sum);
        else
            store_integer(job.y, offset_at(k), (int64_t)sum);
    }
}

static snug_status run_cumsum(snug_host *host, const snug_launch *launch)
{
    scan_job job = plan_of<scan_job>(launch);
    job.x = elements_of(launch->inputs[0]);
    job.y = elements_of(launch->outputs[0]);
    const launch_shape shape = {ceil_div(job.lines * job.team, THREADS), THREADS, THREADS * sizeof(double)};
    return launch_kernel(host, launch, snug_dtype_is_float(job.x.dtype) ? scan<double> : scan<int64_t>, shape, job);
}

static snug_status plan_cumsum(const cuda_offer *node)
{
    constexpr int64_t SHORTEST_STRETCH = 8;
    snug_offer *offer = node->offer;
    scan_job *job = new_plan<scan_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const axis_order order = stride_order(offer->given);
    lay_out(offer->inputs, order);
    lay_out(offer->outputs, order);
    const axis_split shape = split_at_axis(&offer->given->type, order, (int)snug_attr_int(node->attrs, "axis"));
    job->lines = shape.outer * shape.inner;
    job->length = shape.length;
    job->inner = make_divisor(shape.inner);
    job->team = power_of_two(
        min_of(shape.length / SHORTEST_STRETCH, ENOUGH_BLOCKS * THREADS / max_of<int64_t>(job->lines, 1)), THREADS);
    job->stretch = ceil_div(shape.length, job->team);
    job->reverse = snug_attr_int(node->attrs, "reverse");
    offer->in_place[0] = 1;
    return accept_node(node, "running sum", run_cumsum, 1);
}

const cuda_kernel reduce_kernels[] = {
    {"standard", "sum", plan_reduce, COMBINE_ADD}, {"standard", "prod", plan_reduce, COMBINE_MUL},
    {"standard", "max", plan_reduce, COMBINE_MAX}, {"standard", "min", plan_reduce, COMBINE_MIN},
    {"standard", "norm", plan_reduce, NORM},       {"standard", "argmax", plan_reduce, FIRST_MAX},
    {"standard", "cumsum", plan_cumsum, 0},        {},
};
