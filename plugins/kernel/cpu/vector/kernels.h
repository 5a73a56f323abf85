/* What the vector kernels share: their tables, staging as float32, threads and costs. */
#ifndef CPU_VECTOR_KERNELS_H
#define CPU_VECTOR_KERNELS_H

#include "cpu.h"
#include "kernel/shared/layout.h"

#include <snug/half.h>

/* Elements that a kernel works on at once. A dozen such blocks of float32 fit in the first-level cache. */
#define BLOCK 512

/* A node on offer, with the choice to fill. */
typedef struct vector_offer {
    snug_host *host;
    const cpu_state *cpu;
    snug_offer *offer;
    snug_attrs attrs;
    snug_choice *choice;
    int32_t variant; /* from the kernel's row */
} vector_offer;

/* A table ends with a row of zeros. `plan` declines by leaving the choice's `run` NULL. */
typedef struct vector_kernel {
    const char *domain, *name;
    snug_status (*plan)(const vector_offer *node);
    int32_t variant;
} vector_kernel;

extern const vector_kernel channel_kernels[], index_kernels[], line_kernels[], move_kernels[], pool_kernels[],
    reduce_kernels[], sampling_kernels[], top_k_kernels[], transformer_kernels[], update_kernels[];

/* Leaves the choice untouched for a node that is no arithmetic on integers. */
snug_status plan_integers(const vector_offer *node);

snug_status plan_adafactor(const vector_offer *node);

/* For cross-entropy or its gradient. Leaves the choice untouched unless there are few classes at many places. */
snug_status plan_few_classes(const vector_offer *node, bool backward);

/* Whether the pools take an input and a result of these types. */
bool pool_fits(const snug_type *x, const snug_type *y);

/* Zeroed memory for the kernel's plan, which a launch gets as `prepared`. */
void *new_plan(const vector_offer *node, int64_t bytes);
snug_status decline_node(const vector_offer *node, const char *reason);
/* Accepts the node. Its cost is that of moving `bytes` and of `flops` element-wise operations. */
snug_status accept_node(const vector_offer *node, const char *name,
                        snug_status (*run)(snug_host *, const snug_launch *), double flops, double bytes);

typedef void range_fn(const void *job, int64_t begin, int64_t end, int32_t thread);
/* Runs items 0 to count - 1, of about `elements` each, in ranges that are long enough to be worth a thread. */
void for_ranges(snug_host *host, int64_t count, int64_t elements, range_fn *run, const void *job);
/* For a kernel that changes part of an input: makes the output that input, which is laid out alike, or zeros for
 * NULL. */
void start_from(snug_host *host, const snug_tensor *output, const snug_tensor *input);
/* Fails if one of the labels, which are dense, is neither a class nor ignored. */
snug_status check_labels(snug_host *host, const snug_tensor *labels, int64_t classes, int64_t ignore_index);
/* Into how many parts to cut each of `sums` sums of `elements` terms, so that all threads have work. */
int64_t parts_of_sum(const snug_host *host, int64_t sums, int64_t elements);

static inline const vector_rows *rows_in(const snug_host *host)
{
    return ((const cpu_state *)host->self)->rows;
}

static inline char *element_at(const snug_tensor *tensor, int64_t offset)
{
    return (char *)tensor->data + offset * snug_dtype_bytes(tensor->type.dtype);
}

static inline int64_t integer_at(const snug_tensor *tensor, int64_t offset)
{
    return tensor->type.dtype == SNUG_I64   ? ((const int64_t *)tensor->data)[offset]
           : tensor->type.dtype == SNUG_I32 ? ((const int32_t *)tensor->data)[offset]
                                            : ((const uint8_t *)tensor->data)[offset];
}

/* In the order of the numbers, with both zeros equal and NaN above all. */
static inline uint32_t rank_of_float(float value)
{
    const uint32_t bits = snug_float_bits(value), size = bits & INT32_MAX, negative = -(bits >> 31);
    return size > 0x7F800000U ? UINT32_MAX : (1U << 31) + ((size ^ negative) - negative);
}

/* NULL for an input that is left out. */
static inline const float *floats_of(const snug_tensor *tensor)
{
    return tensor->type.dtype ? tensor->data : NULL;
}

/* Consecutive elements as float32: in place if they are that already, and else in `scratch`. */
static inline const float *read_row(const vector_rows *rows, const snug_tensor *tensor, int64_t offset, int64_t count,
                                    float *scratch)
{
    if (tensor->type.dtype == SNUG_F32)
        return (const float *)tensor->data + offset;
    rows->widen(scratch, element_at(tensor, offset), tensor->type.dtype, count);
    return scratch;
}

/* Where to compute consecutive elements, which then go to write_row. */
static inline float *row_target(const snug_tensor *tensor, int64_t offset, float *scratch)
{
    return tensor->type.dtype == SNUG_F32 ? (float *)tensor->data + offset : scratch;
}

static inline void write_row(const vector_rows *rows, const snug_tensor *tensor, int64_t offset, int64_t count,
                             const float *row)
{
    void *to = element_at(tensor, offset);
    if (to != row)
        rows->narrow(to, tensor->type.dtype, row, count);
}

static inline void map_pair(const vector_rows *rows, map_operation operation, float *out, const float *a,
                            const float *b, int64_t count)
{
    rows->map[operation](out, (const float *const[]){a, b}, count);
}

#endif
