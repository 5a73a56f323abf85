/* Element-wise programs and norms of small tensors, such as running statistics and the gradients of biases. Each would
 * take little more than its launch, so many share one. */
#include "device/batches.cuh"
#include "device/formulas.cuh"
#include "device/teams.cuh"

constexpr int SMALL_INPUTS = 4, SMALL_STEPS = 4;
constexpr int64_t MOST_MAPPED = 1 << 17, MOST_NORMED = 1 << 17;

/* ---- Programs whose inputs are scalars or lie as the result does. A thread takes an element. ---- */

struct map_item {
    void *tensors[1 + SMALL_INPUTS]; /* the result first */
    int end_block, count;
    uint8_t dtypes[1 + SMALL_INPUTS], scalars, step_count;
    uint8_t steps[SMALL_STEPS][1 + MAP_MAX_OPERANDS]; /* an operation, and values: the inputs and then the steps */
};

KERNEL(THREADS) small_maps(JOB batch_job<map_item> job)
{
    int block = blockIdx.x;
    const map_item &item = item_of(job, block);
    const int at = block * THREADS + threadIdx.x;
    if (at >= item.count)
        return;
    float *values = shared_memory<float>() + threadIdx.x, last = 0;
    UNROLLED (int k = 0; k < SMALL_INPUTS; k++)
        if (item.dtypes[1 + k])
            values[k * THREADS] =
                load_as_float({item.tensors[1 + k], item.dtypes[1 + k]}, item.scalars >> k & 1 ? 0 : at);
    ROLLED (int k = 0; k < item.step_count; k++) {
        const auto operand = [&](int i) { return values[item.steps[k][1 + i] * THREADS]; };
        last = formula(item.steps[k][0], operand(0), operand(1), operand(2), operand(3));
        values[(SMALL_INPUTS + k) * THREADS] = last;
    }
    if (item.dtypes[0] == SNUG_BOOL)
        static_cast<uint8_t *>(item.tensors[0])[at] = last != 0;
    else
        store_float({item.tensors[0], item.dtypes[0]}, at, last);
}

static void describe_map(const snug_launch *launch, void *out_item)
{
    map_item item = plan_of<map_item>(launch);
    item.tensors[0] = launch->outputs->data;
    for (int k = 0; k < SMALL_INPUTS && item.dtypes[1 + k]; k++)
        item.tensors[1 + k] = launch->inputs[k].data;
    memcpy(out_item, &item, sizeof item);
}

static bool describe_steps(const map_program &program, map_item *out_item)
{
    for (const map_step *step = program.steps; step < program.steps + program.step_count; step++) {
        if (out_item->step_count == SMALL_STEPS || step->operation == MAP_DROPOUT)
            return false;
        uint8_t *made = out_item->steps[out_item->step_count++];
        made[0] = (uint8_t)step->operation;
        for (int i = 0; i < MAP_MAX_OPERANDS; i++) {
            const int value = step->operands[i < map_operand_count(step->operation) ? i : 0];
            made[1 + i] = (uint8_t)(value < MAP_MAX_INPUTS ? value : value - MAP_MAX_INPUTS + SMALL_INPUTS);
        }
    }
    return true;
}

snug_status plan_small_map(const cuda_offer *node)
{
    static const batcher maps = {
        MAP_BATCH, sizeof(map_item), describe_map,
        run_items<map_item, small_maps, THREADS, (SMALL_INPUTS + SMALL_STEPS) * THREADS * sizeof(float)>};
    snug_offer *offer = node->offer;
    const snug_type &type = offer->outputs->type;
    const int64_t count = snug_type_elements(&type);
    map_program program;
    map_item item = {{}, (int)ceil_div(count, THREADS), (int)count, {(uint8_t)type.dtype}, 0, 0, {}};
    if (count > MOST_MAPPED || offer->node->inputs.count == 0 ||
        !map_program_of(offer->node, offer->given->type.dtype, type.dtype, &program) || !describe_steps(program, &item))
        return SNUG_OK;
    const axis_order order = leading_order(offer);
    int inputs = 0;
    for (; inputs < offer->node->inputs.count && offer->given[inputs].type.dtype; inputs++) {
        const snug_tensor &given = offer->given[inputs];
        const bool scalar = distinct_elements(&given) == 1;
        if (inputs == SMALL_INPUTS || !(scalar || lies_densely(&given, &type, order)))
            return SNUG_OK;
        item.dtypes[1 + inputs] = (uint8_t)given.type.dtype;
        item.scalars |= scalar << inputs;
    }
    map_item *plan = new_plan<map_item>(node);
    const char *name = map_program_name(offer, "small map", &program);
    if (!plan || !name)
        return SNUG_OUT_OF_MEMORY;
    *plan = item;
    lay_out(offer->outputs, order);
    for (int k = 0; k < inputs; k++)
        take_as_given(offer, k);
    offer->in_place[0] = (1U << inputs) - 1;
    return accept_batched(node, name, &maps);
}

/* ---- Norms. A block takes a tensor. ---- */

struct norm_item {
    elements x;
    float *norm;
    int end_block, count;
};

KERNEL(THREADS) small_norms(JOB batch_job<norm_item> job)
{
    constexpr int AT_ONCE = 4;
    const norm_item &item = job.items[blockIdx.x];
    double sum = 0;
    ROLLED (int first = threadIdx.x * PACK; first < item.count; first += AT_ONCE * THREADS * PACK) {
        raw_pack raw[AT_ONCE];
        UNROLLED (int k = 0; k < AT_ONCE; k++)
            raw[k] = fetch_pack(item.x, first + k * THREADS * PACK,
                                max_of(pack_count(item.count - first - k * THREADS * PACK), 0));
        UNROLLED (int k = 0; k < AT_ONCE; k++)
            sum += sum_of_squares(unpack(raw[k], item.x.dtype));
    }
    sum = team_sum(sum, THREADS);
    if (threadIdx.x == 0)
        *item.norm = (float)sqrt(sum);
}

static void describe_norm(const snug_launch *launch, void *out_item)
{
    const norm_item item = {elements_of(launch->inputs[0]), data_of<float>(launch->outputs[0]), 1,
                            (int)snug_type_elements(&launch->inputs->type)};
    memcpy(out_item, &item, sizeof item);
}

snug_status plan_small_norm(const cuda_offer *node)
{
    static const batcher norms = {NORM_BATCH, sizeof(norm_item), describe_norm,
                                  run_items<norm_item, small_norms, THREADS, TEAM_SHARED_BYTES>};
    const snug_tensor &x = node->offer->given[0];
    if (snug_type_elements(&x.type) > MOST_NORMED || !lies_densely(&x, &x.type, stride_order(&x)))
        return SNUG_OK;
    take_as_given(node->offer, 0);
    return accept_batched(node, "small norm", &norms);
}
