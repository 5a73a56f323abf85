#include "team.h"

#include "cores.h"

#include <fenv.h>
#include <omp.h>
#include <stdatomic.h>

#ifdef __SSE__
#include <pmmintrin.h>
#endif

typedef struct member {
    _Alignas(64) atomic_llong next_task; /* of this thread's share */
    int64_t end_task;
    fenv_t saved_mode;
    bool saved;
} member;

snug_status team_create(snug_host *host, team *threads, int32_t size)
{
    if (size == 0) {
        /* OpenMP knows the affinity mask as it was before OMP_PROC_BIND pinned this thread to one core. */
        const int cores = omp_get_num_procs(), quota = quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
        size = cores < quota ? cores : quota;
    }
    threads->size = size < omp_get_thread_limit() ? size : omp_get_thread_limit();
    threads->members = host->allocate(host, threads->size * (int64_t)sizeof(member));
    return threads->members ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

/* Round to nearest, no traps, and subnormal numbers taken as zero: some CPUs take a hundred times as long on them. */
static void set_float_mode(void)
{
    fesetenv(FE_DFL_ENV);
#if defined(__SSE__)
    _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(UINT64_C(1) << 24));
#endif
}

void team_enter(team *threads)
{
    if (threads->depth++)
        return;
    threads->caller_threads = omp_get_max_threads();
    threads->caller_dynamic = omp_get_dynamic();
    omp_set_dynamic(0);
    omp_set_num_threads(threads->size);
#pragma omp parallel num_threads(threads->size)
    {
        member *self = &threads->members[omp_get_thread_num()];
        self->saved = fegetenv(&self->saved_mode) == 0;
        set_float_mode();
    }
}

void team_leave(team *threads)
{
    if (threads->depth == 0 || --threads->depth)
        return;
#pragma omp parallel num_threads(threads->size)
    {
        member *self = &threads->members[omp_get_thread_num()];
        if (self->saved)
            fesetenv(&self->saved_mode);
        self->saved = false;
    }
    omp_set_num_threads(threads->caller_threads);
    omp_set_dynamic(threads->caller_dynamic);
}

static void run_share(member *owner, snug_task_fn *task, void *argument, int32_t thread)
{
    while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) < owner->end_task) {
        const int64_t index = atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed);
        if (index < owner->end_task)
            task(argument, index, thread);
    }
}

/* Each thread starts on its own run of tasks, which the last kernel may have left in its cache, and then helps the
 * others. The team always has one size, since OpenMP ends the threads that a smaller one leaves out. */
void team_run(team *threads, int64_t count, snug_task_fn *task, void *argument)
{
    const int32_t size = threads->size;
    if (size == 1 || count <= 1) {
        for (int64_t index = 0; index < count; index++)
            task(argument, index, 0);
        return;
    }
    for (int32_t thread = 0; thread < size; thread++) {
        atomic_store_explicit(&threads->members[thread].next_task, count * thread / size, memory_order_relaxed);
        threads->members[thread].end_task = count * (thread + 1) / size;
    }
#pragma omp parallel num_threads(size)
    {
        const int32_t thread = omp_get_thread_num();
        for (int32_t turn = 0; turn < size; turn++)
            run_share(&threads->members[(thread + turn) % size], task, argument, thread);
    }
}
