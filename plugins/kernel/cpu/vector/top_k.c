/* The k largest elements of each line. A histogram finds the few that can be among them, and only those are sorted. */
#include "kernels.h"

#include <math.h>

#define BINS 1024
#define FEW 8 /* up to this k, elements are inserted among the best so far */

/* Keys are in the order of the elements, and equal for equal ones. */
typedef struct candidate {
    uint64_t key;
    int64_t place;
} candidate;

typedef struct top_k_plan {
    int64_t lines, length, k;
} top_k_plan;

typedef struct top_k_job {
    const top_k_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} top_k_job;

static void read_keys(const top_k_job *job, int64_t line, uint64_t *keys)
{
    const snug_tensor *x = job->launch->inputs;
    const int64_t length = job->plan->length;
    if (!snug_dtype_is_float(x->type.dtype)) {
        for (int64_t i = 0; i < length; i++)
            keys[i] = (uint64_t)integer_at(x, line * length + i) ^ UINT64_C(1) << 63;
        return;
    }
    _Alignas(64) float scratch[BLOCK];
    for (int64_t start = 0; start < length; start += BLOCK) {
        const int64_t count = snug_min(length - start, BLOCK);
        const float *values = read_row(job->rows, x, line * length + start, count, scratch);
        for (int64_t i = 0; i < count; i++)
            keys[start + i] = rank_of_float(values[i]);
    }
}

static void keep_few(const uint64_t *keys, int64_t length, int64_t k, candidate *best)
{
    for (int64_t place = 0; place < length; place++) {
        if (place >= k && keys[place] <= best[k - 1].key)
            continue;
        int64_t rank = snug_min(place, k - 1);
        for (; rank > 0 && best[rank - 1].key < keys[place]; rank--)
            best[rank] = best[rank - 1];
        best[rank] = (candidate){keys[place], place};
    }
}

/* Lists, in their order, the elements of the fewest top bins that hold k. Returns their number. */
static int64_t keep_top_bins(const uint64_t *keys, int64_t length, int64_t k, candidate *kept)
{
    uint64_t low = UINT64_MAX, high = 0;
    for (int64_t i = 0; i < length; i++) {
        low = keys[i] < low ? keys[i] : low;
        high = keys[i] > high ? keys[i] : high;
    }
    int shift = 0;
    while ((high - low) >> shift >= BINS)
        shift++;
    int64_t counts[BINS] = {0}, bin = BINS, count = 0;
    for (int64_t i = 0; i < length; i++)
        counts[(keys[i] - low) >> shift]++;
    for (int64_t above = 0; above < k;)
        above += counts[--bin];
    const uint64_t least = low + ((uint64_t)bin << shift);
    for (int64_t i = 0; i < length; i++) {
        kept[count] = (candidate){keys[i], i};
        count += keys[i] >= least;
    }
    return count;
}

/* A stable merge sort with no branch on the keys. Returns whichever of the two lists holds the result. */
static const candidate *sort_down(candidate *from, candidate *to, int64_t count)
{
    for (int64_t run = 1; run < count; run *= 2) {
        for (int64_t start = 0; start < count; start += 2 * run) {
            const int64_t middle = snug_min(start + run, count), end = snug_min(middle + run, count);
            int64_t left = start, right = middle, out = start;
            while (left < middle && right < end) {
                const int64_t takes_right = from[right].key > from[left].key;
                to[out++] = from[left + takes_right * (right - left)];
                right += takes_right;
                left += 1 - takes_right;
            }
            for (int64_t rest = left < middle ? left : right; out < end;)
                to[out++] = from[rest++];
        }
        candidate *const sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

static void search_lines(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    const top_k_job *job = argument;
    const int64_t length = job->plan->length, k = job->plan->k;
    candidate *kept = (candidate *)job->launch->workspace + 2 * length * thread, *spare = kept + length;
    uint64_t *keys = (uint64_t *)spare;
    for (int64_t line = begin; line < end; line++) {
        const candidate *best = kept;
        read_keys(job, line, keys);
        if (k <= FEW)
            keep_few(keys, length, k, kept);
        else
            best = sort_down(kept, spare, keep_top_bins(keys, length, k, kept));
        for (int64_t rank = 0; rank < k; rank++)
            ((int64_t *)job->launch->outputs->data)[line * k + rank] = best[rank].place;
    }
}

static snug_status run_top_k(snug_host *host, const snug_launch *launch)
{
    const top_k_job job = {launch->prepared, rows_in(host), launch};
    for_ranges(host, job.plan->lines, 8 * job.plan->length, search_lines, &job);
    return SNUG_OK;
}

static snug_status plan_top_k(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->given->type;
    const int32_t axis = (int32_t)snug_attr_int(node->attrs, "axis");
    const int64_t elements = snug_type_elements(type), length = type->shape[axis];
    top_k_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (top_k_plan){elements / length, length, snug_attr_int(node->attrs, "k")};
    lay_out(offer->inputs, with_axis_innermost(type->rank, axis));
    lay_out(offer->outputs, with_axis_innermost(type->rank, axis));
    node->choice->workspace_bytes = 2 * length * node->host->threads * (int64_t)sizeof(candidate);
    const double sorting = (double)(plan->lines * plan->k) * log2((double)plan->k);
    return accept_node(node, "vector top_k", run_top_k, 100 * ((double)elements + sorting), bytes_touched(offer));
}

const vector_kernel top_k_kernels[] = {{"standard", "top_k", plan_top_k, 0}, {0}};
