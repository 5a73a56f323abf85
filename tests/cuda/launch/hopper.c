#include "hopper.h"

#include "blocks.h"

enum { LINE = 128, LINE_ELEMENTS = LINE / 2, SWIZZLE_SPAN = 8 * LINE, RUBBISH = 0xFF, GROUP = 4 * LAUNCH_WARP };
enum { MAX_BARRIERS = 64, MAX_COPIES = 16, MAX_PRODUCTS = 32, NAMES = 16, MOST_COLUMNS = 256 };
enum { TILED = 0x54494C45, WINDOWS };

/* ---- Tensor maps ---- */

typedef struct tensor_map {
    int32_t kind, lines, line_bytes;
    const uint16_t *data;
    int64_t lengths[4], strides[4];
    int32_t axis;                         /* of a box: along which its lines lie */
    int32_t lower[2], upper[2], steps[2]; /* of windows */
} tensor_map;

_Static_assert(sizeof(tensor_map) <= sizeof(CUtensorMap), "it must fit");

static CUresult encode(CUtensorMap *out, tensor_map made, bool is_usual, const cuuint64_t *lengths,
                       const cuuint64_t *strides)
{
    bool valid =
        is_usual && emulation_capability() >= 90 && (uintptr_t)out % 64 == 0 && made.lines >= 1 && made.lines <= 256;
    size_t bytes = 2;
    for (int axis = 0; axis < 4; axis++) {
        made.lengths[axis] = (int64_t)lengths[axis];
        made.strides[axis] = axis ? (int64_t)strides[axis - 1] / 2 : 1;
        valid &= lengths[axis] >= 1 && lengths[axis] <= UINT32_MAX &&
                 (!axis || (strides[axis - 1] % 16 == 0 && strides[axis - 1]));
        bytes += 2 * (size_t)((made.lengths[axis] - 1) * made.strides[axis]);
    }
    if (!valid)
        emulation_misuse("a tensor map is not valid, or is of a kind that is not emulated");
    if (!valid || !emulation_check_memory("a tensor map", made.data, bytes, 16))
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(out, &made, sizeof made);
    return CUDA_SUCCESS;
}

#define IS_USUAL                                                                                   \
    (tensorDataType == CU_TENSOR_MAP_DATA_TYPE_UINT16 && tensorRank == 4 &&                        \
     interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && swizzle >= CU_TENSOR_MAP_SWIZZLE_32B &&        \
     swizzle <= CU_TENSOR_MAP_SWIZZLE_128B && l2Promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B && \
     oobFill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)

CUresult hopper_encode_tiled(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                             void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                             const cuuint32_t *boxDim, const cuuint32_t *elementStrides,
                             CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                             CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    const int axis = boxDim[1] > 1 ? 1 : 2;
    const bool plain = 2 * boxDim[0] == 16U << swizzle &&
                       boxDim[3 - axis] * boxDim[3] * elementStrides[1] * elementStrides[2] * elementStrides[3] == 1;
    return encode(tensorMap, (tensor_map){TILED, (int32_t)boxDim[axis], 16 << swizzle, globalAddress, .axis = axis},
                  IS_USUAL && plain, globalDim, globalStrides);
}

CUresult hopper_encode_im2col(CUtensorMap *tensorMap, CUtensorMapDataType tensorDataType, cuuint32_t tensorRank,
                              void *globalAddress, const cuuint64_t *globalDim, const cuuint64_t *globalStrides,
                              const int *pixelBoxLowerCorner, const int *pixelBoxUpperCorner,
                              cuuint32_t channelsPerPixel, cuuint32_t pixelsPerColumn, const cuuint32_t *elementStrides,
                              CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion l2Promotion, CUtensorMapFloatOOBfill oobFill)
{
    tensor_map made = {WINDOWS, (int32_t)pixelsPerColumn, LINE, .data = globalAddress};
    bool plain = channelsPerPixel == LINE_ELEMENTS && swizzle == CU_TENSOR_MAP_SWIZZLE_128B && elementStrides[3] == 1;
    for (int axis = 0; axis < 2; axis++) {
        const int lower = made.lower[axis] = pixelBoxLowerCorner[axis],
                  upper = made.upper[axis] = pixelBoxUpperCorner[axis];
        made.steps[axis] = (int32_t)elementStrides[1 + axis];
        plain &= lower == (int8_t)lower && upper == (int8_t)upper && made.steps[axis] <= 8 &&
                 lower < (int64_t)globalDim[1 + axis] + upper;
    }
    return encode(tensorMap, made, IS_USUAL && plain, globalDim, globalStrides);
}

/* ---- Barriers and copies ---- */

typedef struct copy {
    char *to;
    const void *from; /* or else the map */
    tensor_map map;
    int bytes, place[4], taps[2];
} copy;

typedef struct barrier_state {
    const uint64_t *address;
    int arrivals, arrived, bytes, phase, copy_count;
    copy copies[MAX_COPIES];
    waiters waiting;
} barrier_state;

typedef struct warp_products {
    int count;
    hopper_product lanes[MAX_PRODUCTS][LAUNCH_WARP];
} warp_products;

static barrier_state barriers[MAX_BARRIERS];
static int barrier_count;
static struct {
    int arrived;
    waiters waiting;
} named[NAMES];
static warp_products products[MAX_THREADS / LAUNCH_WARP];

bool hopper_end_block(void)
{
    bool settled = true;
    for (; barrier_count > 0; barrier_count--)
        settled &= barriers[barrier_count - 1].copy_count == 0;
    for (unsigned warp = 0; warp < MAX_THREADS / LAUNCH_WARP; products[warp++].count = 0)
        settled &= products[warp].count == 0;
    memset(named, 0, sizeof named);
    return settled;
}

void hopper_named_barrier(int name, int threads)
{
    if (name < 1 || name >= NAMES || threads % LAUNCH_WARP)
        launch_trap("there is no such barrier");
    if (++named[name].arrived < threads) {
        block_sleep(&named[name].waiting);
        return;
    }
    named[name].arrived = 0;
    block_wake(&named[name].waiting);
}

void hopper_barrier_init(uint64_t *barrier, int arrivals)
{
    block_check_shared(barrier, sizeof *barrier, sizeof *barrier);
    if (barrier_count == MAX_BARRIERS || emulation_capability() < 90)
        launch_trap("it has more barriers than the GPU or the emulation holds");
    *barrier = (uint64_t)barrier_count;
    barriers[barrier_count++] = (barrier_state){barrier, .arrivals = arrivals};
}

static barrier_state *state_of(const uint64_t *barrier)
{
    if (*barrier >= (uint64_t)barrier_count || barriers[*barrier].address != barrier)
        launch_trap("a barrier was not set up, or has been written over");
    return &barriers[*barrier];
}

static void end_phase_if_due(barrier_state *state)
{
    if (state->arrived == state->arrivals && state->bytes == 0) {
        state->arrived = 0;
        state->phase ^= 1;
    }
    block_wake(&state->waiting);
}

void hopper_barrier_arrive(uint64_t *barrier, int bytes)
{
    barrier_state *state = state_of(barrier);
    state->bytes += bytes;
    if (++state->arrived > state->arrivals)
        launch_trap("a barrier has more arrivals than it expects");
    if (state->arrived == state->arrivals)
        end_phase_if_due(state);
}

static size_t swizzled(size_t address, size_t line_bytes)
{
    return address ^ (address / LINE % (line_bytes / 16)) << 4;
}

static void land_tensor(const copy *what)
{
    const tensor_map *map = &what->map;
    int64_t place[4] = {what->place[0], what->place[1], what->place[2], what->place[3]};
    for (size_t line = 0; line < (size_t)map->lines; line++) {
        int64_t offset = 0;
        bool inside = true;
        for (int axis = 1; axis < 4; axis++) {
            const int64_t at = place[axis] + (axis < 3 ? what->taps[axis - 1] : 0);
            inside &= at >= 0 && at < map->lengths[axis];
            offset += at * map->strides[axis];
        }
        for (int64_t k = 0; k < map->line_bytes / 2; k++)
            *(uint16_t *)(what->to +
                          swizzled(line * (size_t)map->line_bytes + 2 * (size_t)k, (size_t)map->line_bytes)) =
                inside && place[0] + k < map->lengths[0] ? map->data[offset + place[0] + k] : 0;
        int axis = map->kind == TILED ? map->axis : 1;
        for (; map->kind == WINDOWS && axis < 3; axis++) {
            if ((place[axis] += map->steps[axis - 1]) < map->lengths[axis] + map->upper[axis - 1])
                break;
            place[axis] = map->lower[axis - 1];
        }
        place[axis] += map->kind == TILED || axis == 3;
    }
}

void hopper_barrier_wait(uint64_t *barrier, int parity)
{
    for (barrier_state *state = state_of(barrier); state->phase == parity;) {
        if (state->copy_count == 0) {
            block_sleep(&state->waiting);
            continue;
        }
        const copy *last = &state->copies[--state->copy_count];
        if (last->from)
            memcpy(last->to, last->from, (size_t)last->bytes);
        else
            land_tensor(last);
        state->bytes -= last->bytes;
        end_phase_if_due(state);
    }
}

static void cp_async(const copy *what, size_t alignment, uint64_t *barrier)
{
    barrier_state *state = state_of(barrier);
    block_check_shared(what->to, (size_t)what->bytes, alignment);
    if (state->copy_count == MAX_COPIES || what->bytes % 16 || (uintptr_t)what->from % 16)
        launch_trap("a copy is not aligned, or there are more than the emulation holds");
    memset(what->to, RUBBISH, (size_t)what->bytes);
    state->copies[state->copy_count++] = *what;
    block_wake(&state->waiting);
}

void hopper_copy_bytes(void *to, const void *from, int bytes, uint64_t *barrier)
{
    cp_async(&(copy){to, from, .bytes = bytes}, 16, barrier);
}

void hopper_copy_tensor(void *to, const void *map, const int place[4], const int *taps, uint64_t *barrier)
{
    copy what = {to, .place = {place[0], place[1], place[2], place[3]},
                 .taps = {taps ? taps[0] : 0, taps ? taps[1] : 0}};
    memcpy(&what.map, map, sizeof what.map);
    if (what.map.kind != (taps ? WINDOWS : TILED) || place[0] < 0 || place[0] % 8)
        launch_trap("a copy has no map of its kind, or starts off a boundary");
    what.bytes = what.map.lines * what.map.line_bytes;
    cp_async(&what, SWIZZLE_SPAN, barrier);
}

/* ---- Products ---- */

static void wgmma_fence(void *const operands[LAUNCH_WARP])
{
    warp_products *own = &products[threadIdx.x / LAUNCH_WARP];
    if (own->count == MAX_PRODUCTS)
        launch_trap("it has more products under way than the emulation holds");
    for (int lane = 0; lane < LAUNCH_WARP; lane++)
        own->lanes[own->count][lane] = *(const hopper_product *)operands[lane];
    own->count++;
}

void hopper_start_product(const hopper_product *product)
{
    launch_with_warp(wgmma_fence, (void *)product);
}

/* The element at a row or column, and a depth. */
static uint16_t described_element(uint64_t descriptor, size_t place, size_t depth, bool depth_major)
{
    const size_t start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4,
                 stride = (descriptor >> 32 & 0x3FFF) << 4, line_bytes = 2 * LINE >> (descriptor >> 62);
    if (line_bytes > LINE || (depth_major && line_bytes < LINE))
        launch_trap("that swizzle is not emulated");
    const size_t address = depth_major ? start + place / LINE_ELEMENTS * leading + depth / 8 * stride +
                                             depth % 8 * LINE + place % LINE_ELEMENTS * 2
                                       : start + place / 8 * stride + place % 8 * line_bytes + depth * 2;
    return *(const uint16_t *)((const char *)launch_shared_memory() + swizzled(address, line_bytes));
}

static void multiply(const hopper_product lanes[LAUNCH_WARP])
{
    static float left[16][16], right[16][MOST_COLUMNS], sums[16][MOST_COLUMNS];
    const float *values = launch_widened_values(lanes->bfloat16);
    const size_t columns = (size_t)lanes->columns, first_row = threadIdx.x % GROUP / LAUNCH_WARP * 16;
    for (size_t k = 0; k < 16; k++) {
        for (size_t row = 0; row < 16; row++)
            left[row][k] =
                values[lanes->left
                           ? described_element(lanes->left, first_row + row, k, false)
                           : (uint16_t)(lanes[row % 8 * 4 + k % 8 / 2].words[row / 8 + k / 8 * 2] >> k % 2 * 16)];
        for (size_t column = 0; column < columns; column++)
            right[k][column] = values[described_element(lanes->right, column, k, lanes->depth_major)];
    }
    for (size_t row = 0; row < 16; row++) {
        memset(sums[row], 0, columns * sizeof(float));
        for (size_t k = 0; k < 16; k++)
            for (size_t column = 0; column < columns; column++)
                sums[row][column] += left[row][k] * right[k][column];
    }
    for (size_t lane = 0; lane < LAUNCH_WARP; lane++)
        for (size_t i = 0; i < columns / 2; i++)
            lanes[lane].sums[i] = (lanes->adds ? lanes[lane].sums[i] : 0) +
                                  sums[lane / 4 + (i & 2) * 4][i / 4 * 8 + lane % 4 * 2 + i % 2];
}

static void wgmma_commit_and_wait(void *const operands[LAUNCH_WARP])
{
    (void)operands;
    warp_products *own = &products[threadIdx.x / LAUNCH_WARP];
    for (int k = 0; k < own->count; k++)
        multiply(own->lanes[k]);
    own->count = 0;
}

void hopper_finish_products(void)
{
    launch_with_warp(wgmma_commit_and_wait, NULL);
}
