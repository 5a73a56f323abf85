/* A job has no barrier: it is over when its tasks are, whoever ran them. So a worker whose core another program has
 * taken holds up nobody, unless it is in the middle of a task. */
#include "team.h"

#include "common/util.h"
#include "cores.h"

#include <limits.h>
#include <linux/futex.h>
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __SSE__
#include <pmmintrin.h>
#endif

#define SPIN_NANOSECONDS 300000 /* several times what waking a thread costs, and far below a time slice */
#define SPINS_PER_LOOK 32       /* at the clock */
#define NO_JOB (-1)

typedef struct share {
    _Alignas(64) atomic_llong next_task;
    int64_t end_task;
} share;

snug_status team_create(snug_host *host, team *threads, int32_t size)
{
    if (size == 0) {
        /* OpenMP knows the affinity mask as it was before OMP_PROC_BIND pinned this thread to one core. */
        const int cores = omp_get_num_procs(), quota = quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
        size = (int32_t)snug_max(snug_min(cores, quota) / snug_max(host->core_sharers, 1), 1);
    }
    if (host->core_sharers > 1 && omp_get_proc_bind() != omp_proc_bind_false)
        host->log(host, SNUG_LOG_WARNING,
                  "OpenMP binds the threads of %d ranks to the same cores; unset OMP_PROC_BIND and OMP_PLACES, or let "
                  "the launcher give each rank cores of its own",
                  host->core_sharers);
    const char *policy = getenv("OMP_WAIT_POLICY");
    threads->spin_nanoseconds = policy && strcasecmp(policy, "passive") == 0 ? 0 : SPIN_NANOSECONDS;
    threads->open_job = NO_JOB;
    threads->size = size < omp_get_thread_limit() ? size : omp_get_thread_limit();
    threads->shares = host->allocate(host, threads->size * (int64_t)sizeof(share));
    return threads->shares ? SNUG_OK : SNUG_OUT_OF_MEMORY;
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
    fegetenv(&threads->caller_mode);
    set_float_mode();
}

void team_leave(team *threads)
{
    if (threads->depth == 0 || --threads->depth)
        return;
    fesetenv(&threads->caller_mode);
    omp_set_num_threads(threads->caller_threads);
    omp_set_dynamic(threads->caller_dynamic);
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void relax(void)
{
#if defined(__SSE__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Returns the new value. */
static unsigned wait_for_change(beacon *watched, unsigned old, int64_t spin_nanoseconds)
{
    for (const int64_t end = nanoseconds() + spin_nanoseconds; watched->value == old && nanoseconds() < end;)
        for (int spin = 0; spin < SPINS_PER_LOOK && watched->value == old; spin++)
            relax();
    unsigned value;
    while ((value = watched->value) == old) {
        watched->sleepers++;
        syscall(SYS_futex, &watched->value, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
        watched->sleepers--;
    }
    return value;
}

static void wake(beacon *watched, int64_t most)
{
    if (watched->sleepers)
        syscall(SYS_futex, &watched->value, FUTEX_WAKE_PRIVATE, (int)snug_min(most, INT_MAX), NULL, NULL, 0);
}

/* Each thread starts on its own run of tasks, which the last kernel may have left in its cache, and then helps the
 * others. */
static void run_tasks(const team *threads, int32_t thread)
{
    const int32_t share_count = threads->share_count;
    for (int32_t turn = 0; turn < share_count; turn++) {
        share *tasks = &threads->shares[(thread + turn) % share_count];
        while (atomic_load_explicit(&tasks->next_task, memory_order_relaxed) < tasks->end_task) {
            const int64_t index = atomic_fetch_add_explicit(&tasks->next_task, 1, memory_order_relaxed);
            if (index < tasks->end_task)
                threads->task(threads->argument, index, thread);
        }
    }
}

/* A worker says that it helps before it looks whether a job is open, and the caller closes a job before it looks who
 * helps. So nobody reads a job that is being replaced. */
static void work(team *threads, int32_t thread)
{
    set_float_mode();
    for (unsigned seen = threads->posted.value; !threads->stopping.value;
         seen = wait_for_change(&threads->posted, seen, threads->spin_nanoseconds)) {
        /* On many cores, a job of few tasks would otherwise wait for all the workers to look it over. */
        if (threads->open_job != seen || (int)threads->helping.value >= threads->share_count - 1)
            continue;
        threads->helping.value++;
        if (threads->open_job == seen)
            run_tasks(threads, thread);
        if (--threads->helping.value == 0)
            wake(&threads->helping, 1);
    }
}

/* The workers are a team of OpenMP's, so that it binds them as the environment says. It also counts them, and so
 * keeps the threads of a plugin that uses OpenMP from spinning on their cores. */
static void *run_workers(void *argument)
{
    team *threads = argument;
    omp_set_dynamic(0);
#pragma omp parallel num_threads(threads->size)
    if (omp_get_thread_num() > 0) {
        work(threads, omp_get_thread_num());
        atomic_fetch_add(&threads->ended, 1);
    } else {
        wait_for_change(&threads->stopping, 0, 0); /* in OpenMP's barrier it might spin */
    }
    /* With that count, this shows a race detector the order that OpenMP's barrier gives. */
    (void)atomic_load(&threads->ended);
    return NULL;
}

/* If that fails, the caller works alone. The program's signal handlers stay on its own threads. */
static void start_workers(team *threads)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    threads->started = pthread_create(&threads->starter, NULL, run_workers, threads) == 0;
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
}

void team_destroy(team *threads)
{
    if (!threads->started)
        return;
    threads->stopping.value = 1;
    wake(&threads->stopping, 1);
    threads->posted.value++;
    wake(&threads->posted, INT_MAX);
    pthread_join(threads->starter, NULL);
}

void team_run(team *threads, int64_t count, snug_work_fn *task, void *argument)
{
    const int32_t size = count < threads->size ? (int32_t)count : threads->size;
    if (size <= 1) {
        for (int64_t index = 0; index < count; index++)
            task(argument, index, 0);
        return;
    }
    if (!threads->started)
        start_workers(threads);
    for (int32_t thread = 0; thread < size; thread++) {
        share *tasks = &threads->shares[thread];
        atomic_store_explicit(&tasks->next_task, (count * thread + size - 1) / size, memory_order_relaxed);
        tasks->end_task = (count * (thread + 1) + size - 1) / size;
    }
    atomic_store_explicit(&threads->share_count, size, memory_order_relaxed);
    threads->task = task;
    threads->argument = argument;
    threads->open_job = (unsigned)(threads->posted.value + 1);
    threads->posted.value++;
    wake(&threads->posted, count - 1);
    run_tasks(threads, 0);
    threads->open_job = NO_JOB;
    for (unsigned helpers = threads->helping.value; helpers;)
        helpers = wait_for_change(&threads->helping, helpers, threads->spin_nanoseconds);
}
