/* Comes first in every compiled kernel. NVRTC has no C library, so this is as much of one as the headers use. */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long int64_t;
typedef unsigned long uint64_t;
typedef unsigned long uintptr_t;

#define INT64_MAX 0x7FFFFFFFFFFFFFFFL
#define INFINITY __int_as_float(0x7F800000)
#define NAN __int_as_float(0x7FFFFFFF)

int memcmp(const void *, const void *, size_t);
int strcmp(const char *, const char *);

/* The emulation has a variable in place of the constant. */
#define RECIPE(type) __device__ constexpr type recipe = {RECIPE_WORDS}
#define COMPILED_KERNEL(job_type)                                                             \
    extern "C" __global__ void __launch_bounds__(recipe.block.threads, recipe.block.resident) \
        KERNEL_NAME(const __grid_constant__ job_type job)

/* Numbers as types. The compiler gives up on unrolling long loops, but not on these. */
template <int VALUE> struct constant {
    constexpr operator int() const
    {
        return VALUE;
    }
};

#define AS_CONSTANT(value) constant<(value)>()

template <int COUNT, class Visit> __forceinline__ void for_each_index(constant<COUNT>, Visit visit)
{
    if constexpr (COUNT > 0) {
        for_each_index(constant<COUNT - 1>(), visit);
        visit(constant<COUNT - 1>());
    }
}
