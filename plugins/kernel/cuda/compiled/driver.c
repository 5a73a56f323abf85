/* Finds the driver's functions, and encodes the TMA's tensor maps. */
#include "driver.h"

_Static_assert(sizeof(tensor_map) == sizeof(CUtensorMap), "kernels get a map as its bytes");

enum { ELEMENT_BYTES = 2, LONGEST_STEP = 8 };

snug_status driver_open(snug_host *host, driver *out_driver)
{
#define FIND(name) TRY(cuda_driver_function(host, #name, &out_driver->name));
    DRIVER_FUNCTIONS(FIND)
    return SNUG_OK;
}

snug_status driver_check(snug_host *host, CUresult result, const char *call)
{
    const char *name = NULL;
    if (result == CUDA_SUCCESS)
        return SNUG_OK;
    driver_of(host)->cuGetErrorName(result, &name);
    return host->fail(host, result == CUDA_ERROR_OUT_OF_MEMORY ? SNUG_OUT_OF_MEMORY : SNUG_FAILED, "%s failed with %s",
                      call, name ? name : "an unknown error");
}

typedef struct map_axes {
    cuuint64_t lengths[4], strides[3];
} map_axes;

/* An axis of length 1 may have any stride, but the driver checks them all. */
static map_axes axes_of(const tensor_view *view)
{
    map_axes axes;
    for (int axis = 0; axis < 4; axis++)
        axes.lengths[axis] = (cuuint64_t)view->lengths[axis];
    for (int axis = 1; axis < 4; axis++)
        axes.strides[axis - 1] =
            view->lengths[axis] > 1 ? (cuuint64_t)view->strides[axis] * ELEMENT_BYTES : TENSOR_ALIGNMENT;
    return axes;
}

snug_status encode_tiled_map(snug_host *host, const tensor_view *view, int32_t line, int32_t axis, int32_t lines,
                             tensor_map *out_map)
{
    const map_axes axes = axes_of(view);
    const cuuint32_t steps[4] = {1, 1, 1, 1};
    cuuint32_t box[4] = {(cuuint32_t)line, 1, 1, 1};
    box[axis] = (cuuint32_t)lines;
    const CUtensorMapSwizzle swizzle = line == TILE_DEPTH       ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : line == TILE_DEPTH / 2 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                                : CU_TENSOR_MAP_SWIZZLE_32B;
    DRIVER_TRY(host, cuTensorMapEncodeTiled, (CUtensorMap *)out_map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, view->data,
               axes.lengths, axes.strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return SNUG_OK;
}

/* How far the last window's first tap lies past the last element. */
static int64_t upper_corner(const window_axis *axis, int64_t length)
{
    return axis->corner + (int64_t)(axis->results - 1) * axis->stride - (length - 1);
}

bool can_encode_im2col(const window_axis *axis, int64_t length)
{
    const int64_t upper = upper_corner(axis, length);
    return axis->stride <= LONGEST_STEP && snug_min(axis->corner, upper) >= INT8_MIN &&
           snug_max(axis->corner, upper) <= INT8_MAX && (int64_t)(axis->taps - 1) * axis->dilation <= UINT8_MAX;
}

snug_status encode_im2col_map(snug_host *host, const tensor_view *view, const window_axis *width,
                              const window_axis *height, int32_t lines, tensor_map *out_map)
{
    const map_axes axes = axes_of(view);
    const int lower[] = {width->corner, height->corner};
    const int upper[] = {(int)upper_corner(width, view->lengths[1]), (int)upper_corner(height, view->lengths[2])};
    const cuuint32_t steps[4] = {1, (cuuint32_t)width->stride, (cuuint32_t)height->stride, 1};
    DRIVER_TRY(host, cuTensorMapEncodeIm2col, (CUtensorMap *)out_map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, view->data,
               axes.lengths, axes.strides, lower, upper, TILE_DEPTH, (cuuint32_t)lines, steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return SNUG_OK;
}
