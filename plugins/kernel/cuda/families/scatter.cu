/* Scatters, such as an embedding's gradient, with no atomics: the updates are sorted by their target, and one thread
 * applies all that meet in one place, in their order.
 *
 * The result is [outer, length, inner] and the updates are [outer, count, inner]. Where each element has an index of
 * its own, `outer` and `inner` are 1 and a target is an offset. */
#include "device/elements.cuh"
#include "device/faults.cuh"
#include "device/functions.cuh"
#include "device/indexes.cuh"

struct alignas(16) entry {
    int64_t target, source;
};

/* The target of an update that is dropped. */
constexpr int64_t NO_TARGET = INT64_MAX;

DEVICE bool precedes(const entry &a, const entry &b)
{
    return a.target < b.target || (a.target == b.target && a.source < b.source);
}

/* ---- Sorting. No two entries are equal, so an entry's new place is the count of those that precede it. ---- */

enum { INDEXES, TARGETS };
constexpr int FIRST_RUN = THREADS;

struct list_job {
    index_space space;
    grid_strides strides[2]; /* the targets' is 0 along the indexed axis */
    int64_t length, stride, frozen_index;
    elements indexes;
    entry *entries;
    fault_report report;
};

KERNEL(FIRST_RUN) list_entries(JOB list_job job)
{
    const int64_t first = (int64_t)blockIdx.x * FIRST_RUN;
    const int count = (int)min_of<int64_t>(job.space.count - first, FIRST_RUN);
    const bool listed = (int)threadIdx.x < count;
    entry own = {NO_TARGET, first + threadIdx.x};
    if (listed) {
        const int64_t given = load_integer(job.indexes, offset_of(job.space, job.strides[INDEXES], own.source));
        const int64_t index = checked_index(job.report, given, own.source, job.length, true);
        if (index >= 0 && index != job.frozen_index)
            own.target = offset_of(job.space, job.strides[TARGETS], own.source) + index * job.stride;
    }
    entry *run = shared_memory<entry>();
    run[threadIdx.x] = own;
    __syncthreads();
    if (!listed)
        return;
    int before = 0;
    for (int k = 0; k < count; k++)
        before += precedes(run[k], own);
    job.entries[first + before] = own;
}

struct merge_job {
    const entry *from;
    entry *to;
    int64_t count, run; /* a power of two */
};

KERNEL(THREADS) merge_runs(JOB merge_job job)
{
    const int64_t place = global_thread_id();
    if (place >= job.count)
        return;
    const entry own = job.from[place];
    const int64_t other = (place & -job.run) ^ job.run;
    int64_t low = other, high = min_of(other + job.run, job.count);
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (precedes(job.from[middle], own))
            low = middle + 1;
        else
            high = middle;
    }
    job.to[(place & ~job.run) + low - other] = own;
}

/* ---- Applying ---- */

/* Sums of floats first add up each `stretch` of entries that has a single target. One index that is very common, such
 * as that of padding, would else leave most of the work to a few threads. */
struct apply_job {
    divisor pieces, places;
    int64_t threads, count, length, inner, stretch;
    int combination;
    const entry *entries;
    float *stretch_sums; /* [outer, count / stretch, inner] */
    elements y, updates;
};

struct apply_site {
    int64_t outer, place, column;
    int count;
};

DEVICE apply_site site_of(const apply_job &job, int piece)
{
    apply_site site = {global_thread_id(), 0, 0, 0};
    site.column = take_remainder(site.outer, job.pieces) * piece;
    site.place = take_remainder(site.outer, job.places);
    site.count = pack_count(job.inner - site.column);
    return site;
}

DEVICE int64_t update_offset(const apply_job &job, const apply_site &site, int64_t place)
{
    return (site.outer * job.count + job.entries[place].source) * job.inner + site.column;
}

DEVICE int64_t stretch_offset(const apply_job &job, const apply_site &site, int64_t place)
{
    return (site.outer * (job.count / job.stretch) + place / job.stretch) * job.inner + site.column;
}

DEVICE bool starts_stretch(const apply_job &job, int64_t place, int64_t target)
{
    return job.stretch && (place & (job.stretch - 1)) == 0 && place + job.stretch <= job.count &&
           job.entries[place + job.stretch - 1].target == target;
}

KERNEL(THREADS) sum_stretches(JOB apply_job job)
{
    if (global_thread_id() >= job.threads)
        return;
    const apply_site site = site_of(job, PACK);
    const int64_t first = site.place * job.stretch, target = job.entries[first].target;
    if (target == NO_TARGET || !starts_stretch(job, first, target))
        return;
    pack sum = {};
    ROLLED (int64_t place = first; place < first + job.stretch; place++) {
        const pack update = load_pack(job.updates, update_offset(job, site, place), site.count);
        EACH_OF_PACK (i)
            sum.at[i] += update.at[i];
    }
    store_pack(job.stretch_sums, stretch_offset(job, site, first), site.count, sum);
}

/* NO_TARGET unless the entry is the first with its target. */
DEVICE int64_t target_led(const apply_job &job, int64_t place)
{
    const int64_t target = job.entries[place].target;
    return place > 0 && job.entries[place - 1].target == target ? NO_TARGET : target;
}

KERNEL(THREADS) apply_floats(JOB apply_job job)
{
    if (global_thread_id() >= job.threads)
        return;
    const apply_site site = site_of(job, PACK);
    const int64_t target = target_led(job, site.place);
    if (target == NO_TARGET)
        return;
    const int64_t offset = (site.outer * job.length + target) * job.inner + site.column;
    pack held = load_pack(job.y, offset, site.count);
    ROLLED (int64_t place = site.place; place < job.count && job.entries[place].target == target;) {
        const bool summed = starts_stretch(job, place, target);
        const pack update =
            load_pack(summed ? elements{job.stretch_sums, SNUG_F32} : job.updates,
                      summed ? stretch_offset(job, site, place) : update_offset(job, site, place), site.count);
        EACH_OF_PACK (i)
            held.at[i] = combine(job.combination, held.at[i], update.at[i]);
        place += summed ? job.stretch : 1;
    }
    store_pack(job.y, offset, site.count, held);
}

KERNEL(THREADS) apply_integers(JOB apply_job job)
{
    if (global_thread_id() >= job.threads)
        return;
    const apply_site site = site_of(job, 1);
    const int64_t target = target_led(job, site.place);
    if (target == NO_TARGET)
        return;
    const int64_t offset = (site.outer * job.length + target) * job.inner + site.column;
    int64_t held = load_integer(job.y, offset);
    ROLLED (int64_t place = site.place; place < job.count && job.entries[place].target == target; place++)
        held = combine(job.combination, held, load_integer(job.updates, update_offset(job, site, place)));
    store_integer(job.y, offset, held);
}

/* ---- Plans ---- */

struct scatter_plan {
    list_job list;
    apply_job apply;
    int64_t outer;
    int updates_input, start_input; /* -1 starts from zeros */
    int64_t lists[2], stretch_sums; /* in the workspace */
};

static snug_status sort_entries(snug_host *host, const snug_launch *launch, const entry **out_sorted)
{
    const scatter_plan &plan = plan_of<scatter_plan>(launch);
    list_job list = plan.list;
    list.indexes = elements_of(launch->inputs[1]);
    list.entries = workspace_at<entry>(launch, plan.lists[0]);
    list.report = report_of(launch);
    const int64_t count = list.space.count;
    TRY(launch_kernel(host, launch, list_entries, {ceil_div(count, FIRST_RUN), FIRST_RUN, FIRST_RUN * sizeof(entry)},
                      list));
    *out_sorted = list.entries;
    for (int64_t run = FIRST_RUN, side = 1; run < count; run *= 2, side ^= 1) {
        const merge_job merge = {*out_sorted, workspace_at<entry>(launch, plan.lists[side]), count, run};
        TRY(launch_kernel(host, launch, merge_runs, threads_for(count), merge));
        *out_sorted = merge.to;
    }
    return SNUG_OK;
}

static snug_status apply_at(snug_host *host, const snug_launch *launch, void (*kernel)(apply_job), apply_job job,
                            int64_t places)
{
    job.places = make_divisor(places);
    job.threads = plan_of<scatter_plan>(launch).outer * places * job.pieces.value;
    return launch_kernel(host, launch, kernel, threads_for(job.threads), job);
}

static snug_status run_scatter(snug_host *host, const snug_launch *launch)
{
    const scatter_plan &plan = plan_of<scatter_plan>(launch);
    apply_job job = plan.apply;
    job.y = elements_of(launch->outputs[0]);
    job.updates = elements_of(launch->inputs[plan.updates_input]);
    job.stretch_sums = workspace_at<float>(launch, plan.stretch_sums);
    TRY(sort_entries(host, launch, &job.entries));
    TRY(cuda_start_from(host, launch, launch->outputs,
                        plan.start_input < 0 ? nullptr : &launch->inputs[plan.start_input]));
    if (job.stretch)
        TRY(apply_at(host, launch, sum_stretches, job, job.count / job.stretch));
    return apply_at(host, launch, snug_dtype_is_float(job.y.dtype) ? apply_floats : apply_integers, job, job.count);
}

/* The list's strides must be set. `listed` is the shape of the indexes that differ. */
static snug_status accept_scatter(const cuda_offer *node, scatter_plan *plan, const snug_type &listed, axis_split y,
                                  int combination)
{
    constexpr int64_t SHORTEST_STRETCH = 16;
    snug_offer *offer = node->offer;
    const bool floats = snug_dtype_is_float(offer->outputs->type.dtype);
    plan->list.space = merged_space(listed, row_major(), plan->list.strides, 2);
    plan->outer = y.outer;
    apply_job &job = plan->apply;
    job.count = plan->list.space.count;
    job.length = y.length;
    job.inner = y.inner;
    job.pieces = make_divisor(ceil_div(y.inner, floats ? PACK : 1));
    job.combination = combination;
    if (floats && combination == COMBINE_ADD && job.count >= SHORTEST_STRETCH * SHORTEST_STRETCH) {
        job.stretch = SHORTEST_STRETCH;
        while (4 * job.stretch * job.stretch < job.count)
            job.stretch *= 2;
        plan->stretch_sums = reserve_workspace(node, y.outer * (job.count / job.stretch) * y.inner * sizeof(float));
    }
    int launches = 4;
    for (int64_t run = FIRST_RUN; run < job.count; run *= 2)
        launches++;
    plan->lists[0] = reserve_workspace(node, job.count * sizeof(entry));
    plan->lists[1] = job.count > FIRST_RUN ? reserve_workspace(node, job.count * sizeof(entry)) : 0;

    take_as_given(offer, 1);
    if (plan->start_input >= 0) {
        const snug_value *inputs = offer->node->inputs.items;
        take_as_given(offer, plan->start_input);
        offer->in_place[0] = (uint32_t)(inputs[plan->start_input] != inputs[plan->updates_input]) << plan->start_input;
    }
    node->choice->explain = explain_index;
    return accept_node(node, "sorted scatter", run_scatter, launches);
}

static snug_status plan_index_add(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    scatter_plan *plan = new_plan<scatter_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_tensor &indexes = offer->given[1];
    const axis_order order = indexes.type.rank == 1 ? stride_order(offer->given) : row_major();
    lay_out(offer->inputs, order);
    lay_out(offer->outputs, order);
    const axis_split y = split_at_axis(&offer->outputs->type, order, (int)snug_attr_int(node->attrs, "axis"));
    plan->start_input = node->variant;
    plan->list.strides[INDEXES] = broadcast_strides(&indexes, indexes.type.rank);
    plan->list.length = y.length;
    plan->list.stride = 1;
    plan->list.frozen_index = snug_attr_int(node->attrs, "frozen_index");
    return accept_scatter(node, plan, indexes.type, y, COMBINE_ADD);
}

/* Graph networks expand one list of indexes over all features. Then only that list is sorted. */
static bool names_whole_slices(const snug_tensor &indexes, const snug_type &y, int indexed)
{
    for (int axis = 0; axis < y.rank; axis++)
        if (axis != indexed &&
            (indexes.type.shape[axis] != y.shape[axis] || (y.shape[axis] > 1 && indexes.strides[axis])))
            return false;
    return true;
}

static int named_combination(const char *name)
{
    static const char *const names[] = {"none", "add", "mul", "max", "min"};
    int combination = COMBINE_MIN;
    while (combination > COMBINE_REPLACE && strcmp(names[combination], name) != 0)
        combination--;
    return combination;
}

static snug_status plan_scatter_elements(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    scatter_plan *plan = new_plan<scatter_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_tensor &indexes = offer->given[1], &y = offer->outputs[0];
    const int axis = (int)snug_attr_int(node->attrs, "axis");
    const int combination = named_combination(snug_attr_string(node->attrs, "reduction"));
    plan->updates_input = 2;
    list_job &list = plan->list;
    list.length = y.type.shape[axis];
    list.frozen_index = -1;
    if (names_whole_slices(indexes, y.type, axis)) {
        list.strides[INDEXES].along[0] = indexes.strides[axis];
        list.stride = 1;
        return accept_scatter(node, plan, {indexes.type.dtype, 1, {indexes.type.shape[axis]}},
                              split_at_axis(&y.type, row_major(), axis), combination);
    }
    list.strides[INDEXES] = broadcast_strides(&indexes, y.type.rank);
    list.strides[TARGETS] = broadcast_strides(&y, y.type.rank);
    list.strides[TARGETS].along[axis] = 0;
    list.stride = y.strides[axis];
    return accept_scatter(node, plan, indexes.type, {1, snug_type_elements(&y.type), 1}, combination);
}

const cuda_kernel scatter_kernels[] = {
    {"standard", "index_add", plan_index_add, -1},
    {FUSED_DOMAIN, "index_add_to", plan_index_add, 2},
    {"standard", "scatter_elements", plan_scatter_elements, 0},
    {},
};
