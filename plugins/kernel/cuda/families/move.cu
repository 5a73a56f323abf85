/* Copies between any layouts, and the operators that are made of them. */
#include "device/elements.cuh"
#include "device/indexes.cuh"

enum { TO, FROM };

/* ---- Rows that are consecutive on both sides ---- */

struct row_copy_job {
    row_space space;
    grid_strides strides[2];
    elements to, from;
    int size;  /* of an element, where the dtypes are the same */
    bool adds; /* to what is there */
};

/* Gives the piece's first column, and its row's offsets. */
DEVICE int64_t find_piece(const row_copy_job &job, int64_t number, int piece, int64_t (&out_offsets)[2])
{
    const int64_t column = take_remainder(number, job.space.pieces) * piece;
    UNROLLED (int side = TO; side <= FROM; side++)
        out_offsets[side] = offset_of(job.space.rows, job.strides[side], number) + column;
    return column;
}

KERNEL(THREADS) copy_runs(JOB row_copy_job job)
{
    if (global_thread_id() >= job.space.count)
        return;
    int64_t offsets[2];
    const int64_t column = find_piece(job, global_thread_id(), RUN_BYTES >> (__ffs(job.size) - 1), offsets);
    move_run(static_cast<char *>(job.to.data) + offsets[TO] * job.size,
             static_cast<const char *>(job.from.data) + offsets[FROM] * job.size,
             (job.space.columns - column) * job.size, job.size);
}

/* For long rows that are not aligned, such as the logits of an odd vocabulary: a warp takes a stripe. */
constexpr int STRIPE = WARP * PACK;

template <class Bits> KERNEL(THREADS) copy_stripes(JOB row_copy_job job)
{
    if (global_thread_id() / WARP >= job.space.count)
        return;
    int64_t offsets[2];
    const int lane = threadIdx.x % WARP;
    const int count =
        (int)min_of<int64_t>(job.space.columns - find_piece(job, global_thread_id() / WARP, STRIPE, offsets), STRIPE) -
        lane;
    const Bits *from = static_cast<const Bits *>(job.from.data) + offsets[FROM];
    Bits *to = static_cast<Bits *>(job.to.data) + offsets[TO], held[PACK];
    EACH_OF_PACK (i)
        held[i] = i * WARP < count ? from[i * WARP + lane] : 0;
    EACH_OF_PACK (i)
        if (i * WARP < count)
            to[i * WARP + lane] = held[i];
}

KERNEL(THREADS) convert_packs(JOB row_copy_job job)
{
    if (global_thread_id() >= job.space.count)
        return;
    int64_t offsets[2];
    const int count = pack_count(job.space.columns - find_piece(job, global_thread_id(), PACK, offsets));
    pack values = load_pack(job.from, offsets[FROM], count);
    if (job.adds) {
        const pack held = load_pack(job.to, offsets[TO], count);
        EACH_OF_PACK (i)
            values.at[i] += held.at[i];
    }
    store_pack(job.to, offsets[TO], count, values);
}

/* ---- Transposes, through a tile of shared memory so that both sides are coalesced ---- */

constexpr int TILE = 32, TILE_PITCH = TILE + 1, SHORTEST_TILED_AXIS = 16;

/* The target's innermost axis is the columns, and the source's is the rows. */
struct tile_job {
    index_space rest;
    grid_strides strides[2];
    divisor column_tiles, row_tiles;
    int64_t rows, columns, to_row_stride, from_column_stride;
    char *to;
    const char *from;
};

template <class Bits> KERNEL(THREADS) copy_tiles(JOB tile_job job)
{
    int64_t number = blockIdx.x;
    const int64_t column = take_remainder(number, job.column_tiles) * TILE;
    const int64_t row = take_remainder(number, job.row_tiles) * TILE;
    const Bits *from = reinterpret_cast<const Bits *>(job.from) + offset_of(job.rest, job.strides[FROM], number);
    Bits *to = reinterpret_cast<Bits *>(job.to) + offset_of(job.rest, job.strides[TO], number);
    uint32_t *tile = shared_memory<uint32_t>();
    const int inner = threadIdx.x % TILE;
    UNROLLED (int turn = 0; turn < TILE; turn += THREADS / TILE) {
        const int outer = turn + threadIdx.x / TILE;
        if (row + inner < job.rows && column + outer < job.columns)
            tile[outer * TILE_PITCH + inner] = from[(column + outer) * job.from_column_stride + row + inner];
    }
    __syncthreads();
    UNROLLED (int turn = 0; turn < TILE; turn += THREADS / TILE) {
        const int outer = turn + threadIdx.x / TILE;
        if (row + outer < job.rows && column + inner < job.columns)
            to[(row + outer) * job.to_row_stride + column + inner] = (Bits)tile[inner * TILE_PITCH + outer];
    }
}

/* ---- Anything else, an element at a time ---- */

struct element_move_job {
    index_space space;
    grid_strides strides[2];
    elements to, from;
    int size;  /* 0 if the dtypes differ, or with `adds` */
    bool adds; /* to what is there */
};

KERNEL(THREADS) copy_elements(JOB element_move_job job)
{
    const int64_t number = global_thread_id();
    if (number >= job.space.count)
        return;
    const int64_t to = offset_of(job.space, job.strides[TO], number);
    const int64_t from = offset_of(job.space, job.strides[FROM], number);
    if (job.size)
        move_element(static_cast<char *>(job.to.data) + to * job.size,
                     static_cast<const char *>(job.from.data) + from * job.size, job.size);
    else if (job.adds)
        store_float(job.to, to, load_float(job.to, to) + load_float(job.from, from));
    else
        store_float(job.to, to, load_as_float(job.from, from));
}

static element_move_job pair_elements(const snug_tensor &to, const snug_tensor &from, bool adds)
{
    element_move_job job = {{},
                            {broadcast_strides(&to, to.type.rank), broadcast_strides(&from, to.type.rank)},
                            elements_of(to),
                            elements_of(from),
                            to.type.dtype == from.type.dtype && !adds ? (int)snug_dtype_bytes(to.type.dtype) : 0,
                            adds};
    job.space = merged_space(to.type, stride_order(&to), job.strides, 2);
    return job;
}

/* The axis that a tiled copy would take as its rows, or -1. */
static int tiled_axis(const element_move_job &job)
{
    const int last = job.space.rank - 1;
    if ((job.size != 2 && job.size != 4) || job.strides[TO].along[last] != 1 ||
        job.space.lengths[last].value < SHORTEST_TILED_AXIS)
        return -1;
    int axis = last - 1;
    while (axis >= 0 && (job.strides[FROM].along[axis] != 1 || job.space.lengths[axis].value < SHORTEST_TILED_AXIS))
        axis--;
    return axis;
}

static snug_status transpose(snug_host *host, const snug_launch *launch, const element_move_job &pair, int axis)
{
    const int last = pair.space.rank - 1;
    int64_t shape[SNUG_MAX_RANK];
    for (int k = 0; k < last; k++)
        shape[k] = k == axis ? 1 : pair.space.lengths[k].value;
    const int64_t rows = pair.space.lengths[axis].value, columns = pair.space.lengths[last].value;
    const tile_job job = {make_space(shape, last),
                          {pair.strides[TO], pair.strides[FROM]},
                          make_divisor(ceil_div(columns, TILE)),
                          make_divisor(ceil_div(rows, TILE)),
                          rows,
                          columns,
                          pair.strides[TO].along[axis],
                          pair.strides[FROM].along[last],
                          static_cast<char *>(pair.to.data),
                          static_cast<const char *>(pair.from.data)};
    const launch_shape blocks = {job.rest.count * job.row_tiles.value * job.column_tiles.value, THREADS,
                                 TILE * TILE_PITCH * sizeof(uint32_t)};
    return launch_kernel(host, launch, pair.size == 2 ? copy_tiles<uint16_t> : copy_tiles<uint32_t>, blocks, job);
}

static bool has_aligned_rows(const element_move_job &pair)
{
    int64_t bits = (int64_t)(reinterpret_cast<uintptr_t>(pair.to.data) | reinterpret_cast<uintptr_t>(pair.from.data));
    for (int axis = 0; axis < pair.space.rank - 1; axis++)
        bits |= (pair.strides[TO].along[axis] | pair.strides[FROM].along[axis]) * pair.size;
    return bits % RUN_BYTES == 0;
}

static row_copy_job rows_of(const element_move_job &pair, int piece)
{
    return {
        cut_rows(pair.space, piece), {pair.strides[TO], pair.strides[FROM]}, pair.to, pair.from, pair.size, pair.adds};
}

/* All routes give the same bits, so the addresses may choose. */
static snug_status move_pair(snug_host *host, const snug_launch *launch, const element_move_job &pair)
{
    const int last = pair.space.rank - 1, tiled = tiled_axis(pair);
    const int64_t columns = pair.space.lengths[last].value;
    const bool in_rows = pair.strides[TO].along[last] == 1 && pair.strides[FROM].along[last] == 1;
    if (in_rows && pair.size && has_aligned_rows(pair)) {
        const row_copy_job job = rows_of(pair, RUN_BYTES / pair.size);
        return launch_kernel(host, launch, copy_runs, threads_for(job.space.count), job);
    }
    if (in_rows && (pair.size == 2 || pair.size == 4) && columns >= STRIPE / 2) {
        const row_copy_job job = rows_of(pair, STRIPE);
        return launch_kernel(host, launch, pair.size == 2 ? copy_stripes<uint16_t> : copy_stripes<uint32_t>,
                             threads_for(job.space.count * WARP), job);
    }
    if (in_rows && !pair.size && snug_dtype_is_float(pair.from.dtype)) {
        const row_copy_job job = rows_of(pair, PACK);
        return launch_kernel(host, launch, convert_packs, threads_for(job.space.count), job);
    }
    return tiled >= 0 && !in_rows ? transpose(host, launch, pair, tiled)
                                  : launch_kernel(host, launch, copy_elements, threads_for(pair.space.count), pair);
}

snug_status cuda_copy(snug_host *host, const snug_launch *launch, const snug_tensor *to, const snug_tensor *from)
{
    return snug_type_elements(&to->type) ? move_pair(host, launch, pair_elements(*to, *from, false)) : SNUG_OK;
}

static snug_status run_copy(snug_host *host, const snug_launch *launch)
{
    return cuda_copy(host, launch, launch->outputs, launch->inputs);
}

static snug_status plan_copy(const cuda_offer *node)
{
    take_as_given(node->offer, 0);
    return accept_node(node, "copy", run_copy, 1);
}

/* ---- concat. Dense parts share launches, as there is one for each weight in the norm of the gradients. ---- */

constexpr int PARTS_A_LAUNCH = 64;

struct concat_part {
    const char *from;
    int64_t start, row_bytes; /* within a row of the result */
    int64_t end_block;
    divisor pieces;
};

struct concat_job {
    char *to;
    int64_t rows, row_bytes;
    int size, count;
    concat_part parts[PARTS_A_LAUNCH];
};

KERNEL(THREADS) concat_parts(JOB concat_job job)
{
    int k = 0;
    while (job.parts[k].end_block <= blockIdx.x)
        k++;
    const concat_part &part = job.parts[k];
    int64_t row = global_thread_id() - (k ? job.parts[k - 1].end_block * THREADS : 0);
    const int64_t start = take_remainder(row, part.pieces) * RUN_BYTES;
    if (row < job.rows)
        move_run(job.to + row * job.row_bytes + part.start + start, part.from + row * part.row_bytes + start,
                 part.row_bytes - start, job.size);
}

struct concat_plan {
    axis_order order;
    int axis;
};

static bool is_dense_in(const snug_tensor &tensor, axis_order order)
{
    snug_tensor dense = tensor;
    lay_out(&dense, order);
    for (int axis = 0; axis < tensor.type.rank; axis++)
        if (tensor.type.shape[axis] > 1 && tensor.strides[axis] != dense.strides[axis])
            return false;
    return true;
}

static snug_status flush_parts(snug_host *host, const snug_launch *launch, concat_job &job)
{
    const int64_t blocks = job.count ? job.parts[job.count - 1].end_block : 0;
    const snug_status status = launch_kernel(host, launch, concat_parts, {blocks, THREADS, 0}, job);
    job.count = 0;
    return status;
}

static snug_status run_concat(snug_host *host, const snug_launch *launch)
{
    const concat_plan &plan = plan_of<concat_plan>(launch);
    const snug_tensor &y = launch->outputs[0];
    const axis_split split = split_at_axis(&y.type, plan.order, plan.axis);
    const int size = (int)snug_dtype_bytes(y.type.dtype);
    concat_job job = {static_cast<char *>(y.data), split.outer, split.length * split.inner * size, size, 0, {}};
    int64_t start = 0;
    for (const snug_tensor *part = launch->inputs; part < launch->inputs + launch->input_count; part++) {
        const int64_t row_bytes = part->type.shape[plan.axis] * split.inner * size;
        if (!is_dense_in(*part, plan.order)) {
            snug_tensor target = y;
            target.type = part->type;
            target.data = job.to + start;
            TRY(cuda_copy(host, launch, &target, part));
        } else if (row_bytes > 0) {
            const int64_t pieces = ceil_div(row_bytes, RUN_BYTES);
            const int64_t first_block = job.count ? job.parts[job.count - 1].end_block : 0;
            job.parts[job.count++] = {static_cast<const char *>(part->data), start, row_bytes,
                                      first_block + ceil_div(job.rows * pieces, THREADS), make_divisor(pieces)};
            if (job.count == PARTS_A_LAUNCH)
                TRY(flush_parts(host, launch, job));
        }
        start += row_bytes;
    }
    return flush_parts(host, launch, job);
}

static snug_status plan_concat(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    concat_plan *plan = new_plan<concat_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = {leading_order(offer), (int)snug_attr_int(node->attrs, "axis")};
    for (int k = 0; k < offer->node->inputs.count; k++)
        take_as_given(offer, k);
    lay_out(offer->outputs, plan->order);
    return accept_node(node, "concat", run_concat, (int)ceil_div(offer->node->inputs.count, PARTS_A_LAUNCH));
}

/* ---- unslice, and its sum with another tensor ---- */

struct slice_plan {
    int64_t starts[SNUG_MAX_RANK], steps[SNUG_MAX_RANK];
};

static snug_status run_unslice(snug_host *host, const snug_launch *launch)
{
    const slice_plan &plan = plan_of<slice_plan>(launch);
    const snug_tensor &part = launch->inputs[0], &y = launch->outputs[0];
    const bool adds = launch->input_count > 1;
    TRY(cuda_start_from(host, launch, &y, adds ? &launch->inputs[1] : nullptr));
    if (snug_type_elements(&part.type) == 0)
        return SNUG_OK;
    snug_tensor target = part;
    int64_t offset = 0;
    for (int axis = 0; axis < y.type.rank; axis++) {
        offset += plan.starts[axis] * y.strides[axis];
        target.strides[axis] = part.type.shape[axis] > 1 ? plan.steps[axis] * y.strides[axis] : 0;
    }
    target.data = static_cast<char *>(y.data) + offset * snug_dtype_bytes(y.type.dtype);
    return move_pair(host, launch, pair_elements(target, part, adds));
}

static snug_status plan_unslice(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    slice_plan *plan = new_plan<slice_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    for (int axis = 0; axis < offer->outputs->type.rank; axis++) {
        plan->starts[axis] = snug_attr_ints(node->attrs, "starts")[axis];
        plan->steps[axis] = snug_attr_ints(node->attrs, "steps")[axis];
    }
    const snug_values inputs = offer->node->inputs;
    for (int k = 0; k < inputs.count; k++)
        take_as_given(offer, k);
    lay_out(offer->outputs, leading_order(offer));
    offer->in_place[0] = inputs.count > 1 && inputs.items[0] != inputs.items[1] ? 1U << 1 : 0;
    return accept_node(node, inputs.count > 1 ? "add to slice" : "unslice", run_unslice, 2);
}

const cuda_kernel move_kernels[] = {
    {"standard", "copy", plan_copy, 0},
    {"standard", "concat", plan_concat, 0},
    {"standard", "unslice", plan_unslice, 0},
    {FUSED_DOMAIN, "add_to_slice", plan_unslice, 0},
    {},
};
