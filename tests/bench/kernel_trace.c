/* Lists every kernel that a program runs on the GPU, inside CUDA graphs too, through NVIDIA's CUPTI:
 *
 *     CUDA_INJECTION64_PATH=libbench_kernel_trace.so KERNEL_TRACE=FILE program...
 *
 * A line of FILE has the start and the length in nanoseconds, the stream, the blocks and the name. */
#include <cupti.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFER_BYTES = 16 << 20 };

static FILE *trace;

static void lend_buffer(uint8_t **out_buffer, size_t *out_bytes, size_t *out_most_records)
{
    *out_buffer = malloc(BUFFER_BYTES);
    *out_bytes = *out_buffer ? BUFFER_BYTES : 0;
    *out_most_records = 0;
}

static void write_line(uint64_t start, uint64_t end, uint32_t stream, int32_t blocks, const char *name)
{
    fprintf(trace, "%" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRId32 " %s\n", start, end - start, stream, blocks, name);
}

static void write_records(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t filled)
{
    (void)context, (void)stream, (void)bytes;
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
        const CUpti_ActivityKernel9 *kernel = (const void *)record;
        const CUpti_ActivityMemcpy5 *copy = (const void *)record;
        const CUpti_ActivityMemset4 *fill = (const void *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
            write_line(kernel->start, kernel->end, kernel->streamId, kernel->gridX * kernel->gridY * kernel->gridZ,
                       kernel->name);
        else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
            write_line(copy->start, copy->end, copy->streamId, 0, "memcpy");
        else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
            write_line(fill->start, fill->end, fill->streamId, 0, "memset");
    }
    free(buffer);
}

static void finish(void)
{
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    fflush(trace);
}

/* The driver calls this as it starts. */
__attribute__((visibility("default"))) int InitializeInjection(void);

int InitializeInjection(void)
{
    const char *path = getenv("KERNEL_TRACE");
    return path && (trace = fopen(path, "w")) && !cuptiActivityRegisterCallbacks(lend_buffer, write_records) &&
           !cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) &&
           !cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY) && !cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET) &&
           !atexit(finish);
}
