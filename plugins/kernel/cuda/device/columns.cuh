/* Work on a dense [samples, rows, columns] in which each thread keeps to one pack of columns, so that what belongs to
 * those stays in its registers. A block takes a tile of the columns and one part of the rows.
 *
 * Sums over rows take two launches: the blocks leave float64 partial sums, and a warp adds up each column's. */
#ifndef CUDA_DEVICE_COLUMNS_CUH
#define CUDA_DEVICE_COLUMNS_CUH

#include "indexes.cuh"
#include "teams.cuh"

constexpr int TILE_COLUMNS = WARP * PACK;
/* For a block's sums, padded against bank conflicts. */
constexpr int SUM_PITCH = PACK + 1, COLUMN_SHARED_BYTES = THREADS * SUM_PITCH * sizeof(double);

struct column_grid {
    int64_t samples, rows, columns;
    int across; /* threads of a block side by side: a power of two */
    divisor tiles, parts;
    int64_t part_rows;
};

inline column_grid make_column_grid(axis_split shape)
{
    /* Fewer rows would not pay for a thread's set-up, and more would cost its float32 sums too many digits. */
    constexpr int64_t FEWEST_ROWS = 8, MOST_ROWS = 256;
    const int across = power_of_two(ceil_div(shape.inner, PACK), WARP), down = THREADS / across;
    const int64_t tiles = ceil_div(shape.inner, across * PACK);
    const int64_t wanted = ceil_div(shape.length * shape.outer * tiles, ENOUGH_BLOCKS * down);
    const int64_t part_rows = down * min_of(max_of(wanted, FEWEST_ROWS), MOST_ROWS);
    return {shape.outer, shape.length,        shape.inner,
            across,      make_divisor(tiles), make_divisor(ceil_div(shape.length, part_rows)),
            part_rows};
}

inline launch_shape blocks_for(const column_grid &grid, int shared_bytes)
{
    return {grid.columns ? grid.samples * grid.tiles.value * grid.parts.value : 0, THREADS, shared_bytes};
}

/* Partial sums lie as [samples, columns, parts]. */
inline int64_t partial_bytes(const column_grid &grid)
{
    return grid.samples * grid.columns * grid.parts.value * (int64_t)sizeof(double);
}

struct column_site {
    int64_t sample, part, tile_column; /* the block's */
    int64_t column, row, end_row;      /* the thread's */
    int count, down;
    int64_t base; /* the offset of its pack in row 0 */
};

DEVICE column_site column_site_of(const column_grid &grid)
{
    const team_member beside = join_team(grid.across);
    column_site site;
    site.sample = blockIdx.x;
    site.tile_column = take_remainder(site.sample, grid.tiles) * grid.across * PACK;
    site.part = take_remainder(site.sample, grid.parts);
    site.column = site.tile_column + beside.lane * PACK;
    site.count = max_of(pack_count(grid.columns - site.column), 0);
    site.down = THREADS / grid.across;
    site.row = site.part * grid.part_rows + (beside.team & (site.down - 1));
    site.end_row = site.count ? min_of((site.part + 1) * grid.part_rows, grid.rows) : 0;
    site.base = site.sample * grid.rows * grid.columns + site.column;
    return site;
}

/* Calls visit(row, offset, a, b) for the thread's rows, with the packs of one tensor or of two; `second` may be
 * absent even so. Several rows are loaded at a time. */
template <int TENSORS, class Visit>
DEVICE void for_rows(const column_grid &grid, const column_site &site, elements first, elements second, Visit visit)
{
    constexpr int AT_ONCE = 4 / TENSORS;
    ROLLED (int64_t row = site.row; row < site.end_row; row += AT_ONCE * site.down) {
        raw_pack raw[AT_ONCE][2] = {};
        UNROLLED (int k = 0; k < AT_ONCE; k++) {
            const int64_t at = row + k * site.down, offset = site.base + at * grid.columns;
            if (at < site.end_row) {
                raw[k][0] = fetch_pack(first, offset, site.count);
                if (TENSORS == 2 && second.data)
                    raw[k][1] = fetch_pack(second, offset, site.count);
            }
        }
        UNROLLED (int k = 0; k < AT_ONCE; k++) {
            const int64_t at = row + k * site.down;
            if (at < site.end_row)
                visit(at, site.base + at * grid.columns, unpack(raw[k][0], first.dtype),
                      unpack(raw[k][1], second.dtype));
        }
    }
}

/* Adds up term(i), for column i of each thread's pack, over the block. */
template <class Term>
DEVICE void write_partials(const column_grid &grid, const column_site &site, double *partials, Term term)
{
    double *terms = shared_memory<double>();
    __syncthreads();
    EACH_OF_PACK (i)
        terms[threadIdx.x * SUM_PITCH + i] = term(i);
    __syncthreads();
    const int64_t column = site.tile_column + threadIdx.x;
    if ((int)threadIdx.x >= grid.across * PACK || column >= grid.columns)
        return;
    double sum = 0;
    for (int thread = threadIdx.x / PACK; thread < THREADS; thread += grid.across)
        sum += terms[thread * SUM_PITCH + threadIdx.x % PACK];
    partials[(site.sample * grid.columns + column) * grid.parts.value + site.part] = sum;
}

/* The team that adds up so many partial sums. */
inline int partial_team(int64_t count)
{
    return power_of_two(ceil_div(count, 2), WARP);
}

DEVICE double sum_partials(const team_member &member, const double *partials, int64_t count)
{
    double sum = 0;
    for (int64_t k = member.lane; k < count; k += member.size)
        sum += partials[k];
    return team_sum(sum, member.size);
}

/* The second launch, for the partial sums of one result or, one after the other, of two. */
snug_status finish_column_sums(snug_host *host, const snug_launch *launch, const column_grid &grid,
                               const double *partials, elements first, elements second = {});

#endif
