/* Element-wise operators on integers, which float32 would round, and casts to them. */
#include "device/elements.cuh"
#include "device/functions.cuh"
#include "device/indexes.cuh"

constexpr int MAX_OPERANDS = 3;
/* Beside the operations of programs. */
constexpr int SAME = MAP_OPERATION_COUNT;

struct integer_job {
    index_space space;
    int operation, input_count;
    elements output, inputs[MAX_OPERANDS];
    grid_strides strides[MAX_OPERANDS];
};

DEVICE int64_t truncated(float value, snug_dtype dtype)
{
    const int64_t low = dtype == SNUG_I64 ? INT64_MIN : dtype == SNUG_I32 ? INT32_MIN : 0;
    const int64_t high = dtype == SNUG_I64 ? INT64_MAX : dtype == SNUG_I32 ? INT32_MAX : UINT8_MAX;
    return value != value ? 0 : value <= (float)low ? low : value >= (float)high ? high : (int64_t)value;
}

DEVICE int64_t power_of(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    int64_t power = 1;
    ROLLED (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, base = times(base, base))
        if (bits & 1)
            power = times(power, base);
    return power;
}

DEVICE int64_t negated(int64_t a)
{
    return times(a, (int64_t)-1);
}

DEVICE int64_t integer_function(int operation, int64_t a, int64_t b, int64_t c)
{
    const bool divides = b != 0 && b != -1; /* the lowest number over -1 would overflow */
    switch (operation) {
    case MAP_neg: return negated(a);
    case MAP_abs: return a < 0 ? negated(a) : a;
    case MAP_sign: return (a > 0) - (a < 0);
    case MAP_relu: return a < 0 ? 0 : a;
    case MAP_not: return a == 0;
    case MAP_is_nan: return 0;
    case MAP_is_finite: return 1;
    case MAP_add: return plus(a, b);
    case MAP_sub: return plus(a, negated(b));
    case MAP_mul: return times(a, b);
    case MAP_div: return divides ? a / b : times(a, b);
    case MAP_pow: return power_of(a, b);
    case MAP_mod: return divides ? floored_remainder(a % b, b) : 0;
    case MAP_fmod: return divides ? a % b : 0;
    case MAP_maximum: return max_of(a, b);
    case MAP_minimum: return min_of(a, b);
    case MAP_equal: return a == b;
    case MAP_less: return a < b;
    case MAP_less_equal: return a <= b;
    case MAP_and: return a & b;
    case MAP_or: return a | b;
    case MAP_xor: return a ^ b;
    case MAP_where: return a ? b : c;
    default: return a;
    }
}

KERNEL(THREADS) integer_kernel(JOB integer_job job)
{
    const int64_t number = global_thread_id();
    if (number >= job.space.count)
        return;
    int64_t values[MAX_OPERANDS] = {};
    UNROLLED (int k = 0; k < MAX_OPERANDS; k++)
        if (k < job.input_count) {
            const elements x = job.inputs[k];
            const int64_t offset = offset_of(job.space, job.strides[k], number);
            values[k] =
                is_float(x.dtype) ? truncated(load_float(x, offset), job.output.dtype) : load_integer(x, offset);
        }
    store_integer(job.output, number, integer_function(job.operation, values[0], values[1], values[2]));
}

static snug_status run_integers(snug_host *host, const snug_launch *launch)
{
    integer_job job = plan_of<integer_job>(launch);
    job.output = elements_of(launch->outputs[0]);
    for (int k = 0; k < job.input_count; k++)
        job.inputs[k] = elements_of(launch->inputs[k]);
    return launch_kernel(host, launch, integer_kernel, threads_for(job.space.count), job);
}

/* Returns -1 for any other operator. */
static int integer_operation(const snug_node *node)
{
    static const int own[] = {MAP_neg,       MAP_abs,     MAP_sign,    MAP_relu,  MAP_not,  MAP_is_nan,
                              MAP_is_finite, MAP_add,     MAP_sub,     MAP_mul,   MAP_div,  MAP_pow,
                              MAP_mod,       MAP_maximum, MAP_minimum, MAP_equal, MAP_less, MAP_less_equal,
                              MAP_and,       MAP_or,      MAP_xor,     MAP_where};
    static const char *const unchanging[] = {"cast", "floor", "ceil", "round"};
    for (const int operation : own)
        if (snug_node_is(node, map_operation_name(operation)))
            return snug_attr_int(node->attrs, "fmod") ? MAP_fmod : operation;
    for (const char *name : unchanging)
        if (snug_node_is(node, name))
            return SAME;
    return -1;
}

snug_status plan_integers(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const int operation = integer_operation(offer->node);
    if (operation < 0)
        return SNUG_OK;
    integer_job *job = new_plan<integer_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const snug_type &type = offer->outputs->type;
    const axis_order order = leading_order(offer);
    job->operation = operation;
    job->input_count = offer->node->inputs.count;
    lay_out(offer->outputs, order);
    for (int k = 0; k < job->input_count; k++) {
        take_as_given(offer, k);
        job->strides[k] = broadcast_strides(&offer->given[k], type.rank);
        offer->in_place[0] |= 1U << k;
    }
    job->space = merged_space(type, order, job->strides, job->input_count);
    return accept_node(node, "integers", run_integers, 1);
}
