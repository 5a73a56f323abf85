/* What the two routes of attention share. */
#ifndef CUDA_FAMILIES_ATTENTION_CUH
#define CUDA_FAMILIES_ATTENTION_CUH

#include "device/attention.cuh"

/* The inputs that both operators have, counted from q. The gradient has dy before them. */
enum { QUERY, KEY, VALUE, MASK, RANDOM_KEY, RESULT, STATS };

constexpr int64_t LONGEST_SEQUENCE = 1 << 30;

/* The job, without its tensors. */
attention_job describe_attention(const cuda_offer *node);
/* Accepts a node whose products run at that multiple of the GPU's float32 rate. */
snug_status accept_attention(const cuda_offer *node, const char *name,
                             snug_status (*run)(snug_host *, const snug_launch *), double speedup);
/* Leaves the choice untouched for a node that Hopper's kernels do not take. */
snug_status plan_flash_attention(const cuda_offer *node);

#endif
