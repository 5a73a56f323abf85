/* Warp and block reductions in a fixed order. A team is the threads that share a row: a power of two of lanes within
 * a warp, which shuffle, or a whole block. Every thread of the block must take part in each reduction. */
#ifndef CUDA_DEVICE_TEAMS_CUH
#define CUDA_DEVICE_TEAMS_CUH

#include "launch.cuh"

/* For a block's team: one value of up to 16 bytes from each warp. */
constexpr int TEAM_SHARED_BYTES = THREADS / WARP * 16;

/* A team for so many pieces of work, with a few for each thread. */
inline int team_for(int64_t pieces)
{
    return pieces <= 4 * WARP ? power_of_two(pieces, WARP) : power_of_two(ceil_div(pieces, 4), THREADS);
}

inline launch_shape teams_for(int64_t count, int team)
{
    if (team > WARP)
        return {count, team, TEAM_SHARED_BYTES};
    return threads_for(count * team);
}

struct team_member {
    int size, lane;
    int64_t team;
};

DEVICE team_member join_team(int size)
{
    return {size, (int)threadIdx.x & (size - 1), global_thread_id() >> (__ffs(size) - 1)};
}

template <class T> DEVICE T shuffle_xor(T value, int lanes_apart)
{
    return __shfl_xor_sync(0xFFFFFFFFU, value, lanes_apart);
}

/* Gives every member the result. `join` must not depend on the order of its two arguments. */
template <class T, class Join> DEVICE T team_combine(T value, int size, Join join)
{
    ROLLED (int apart = min_of(size, WARP) / 2; apart > 0; apart /= 2)
        value = join(value, shuffle_xor(value, apart));
    if (size <= WARP)
        return value;
    T *warps = shared_memory<T>();
    __syncthreads();
    if (threadIdx.x % WARP == 0)
        warps[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warps[0];
    ROLLED (int warp = 1; warp < size / WARP; warp++)
        value = join(value, warps[warp]);
    return value;
}

template <class T> DEVICE T team_sum(T value, int size)
{
    return team_combine(value, size, [](T a, T b) { return a + b; });
}

/* Calls visit(column, count) for this member's packs of the row that starts at element `start` of its tensor. Packs
 * start at multiples of PACK in the tensor, so that they are aligned even where the rows are not. */
template <class Visit> DEVICE void for_packs(const team_member &member, int64_t start, int64_t length, Visit visit)
{
    const int lead = length > 8 * PACK ? (int)(start & (PACK - 1)) : 0;
    ROLLED (int64_t at = member.lane * PACK - lead; at < length; at += member.size * PACK) {
        const int64_t column = max_of<int64_t>(at, 0);
        visit(column, (int)(min_of(at + PACK, length) - column));
    }
}

#endif
