/* The tuned kernels of the `cpu` device. */
#include "common/util.h"
#include "cpu.h"

#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* A core of 3 GHz with two multiply-add units, and the share of the memory bus that one core can use. */
#define CORE_FLOPS_PER_LANE 12e9
#define CORE_BYTES 12e9
#define BUS_BYTES 100e9
#ifdef __aarch64__
#define BASELINE_LANES 4
#else
#define BASELINE_LANES 2 /* four, but with no FMA */
#endif

static cpu_level supported_level(void)
{
#ifdef __x86_64__
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    if (!f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return CPU_BASELINE;
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? CPU_AVX512 : CPU_AVX2;
#else
    return CPU_BASELINE;
#endif
}

static void find_extensions(cpu_state *cpu)
{
#ifdef __x86_64__
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    const bool avx_vnni = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI);
    cpu->has_vnni =
        cpu->level == CPU_AVX512 ? __builtin_cpu_supports("avx512vnni") : cpu->level == CPU_AVX2 && avx_vnni;
    cpu->has_bf16 = cpu->level == CPU_AVX512 && __builtin_cpu_supports("avx512bf16");
#else
    (void)cpu;
#endif
}

static snug_status choose_level(snug_host *host, cpu_state *cpu)
{
    static const struct {
        const char *name;
        cpu_level level;
        bool extended;
    } caps[] = {{"amx", CPU_AVX512, true},    {"avx512", CPU_AVX512, true}, {"avx512bw", CPU_AVX512, false},
                {"avx_vnni", CPU_AVX2, true}, {"avx2", CPU_AVX2, false},    {"baseline", CPU_BASELINE, false}};
    const char *cap = getenv("SNUG_CPU_ISA");
    for (size_t i = 0; i < sizeof caps / sizeof *caps; i++) {
        if (cap && *cap && strcmp(cap, caps[i].name) != 0)
            continue;
        cpu->level = caps[i].level < supported_level() ? caps[i].level : supported_level();
        cpu->allows_amx = i == 0;
        if (caps[i].extended)
            find_extensions(cpu);
        return SNUG_OK;
    }
    return host->fail(host, SNUG_BAD_INPUT,
                      "SNUG_CPU_ISA is \"%s\": unset it, or use baseline, avx2, avx_vnni, avx512bw, avx512 or amx",
                      cap);
}

static const vector_rows *rows_of(cpu_level level)
{
#ifdef __x86_64__
    if (level != CPU_BASELINE)
        return level == CPU_AVX512 ? &vector_rows_avx512 : &vector_rows_avx2;
#endif
    (void)level;
    return &vector_rows_baseline;
}

static snug_status create(snug_host *host)
{
    static const int lanes[] = {[CPU_BASELINE] = BASELINE_LANES, [CPU_AVX2] = 8, [CPU_AVX512] = 16};
    cpu_state *cpu = host->self = host->allocate(host, sizeof *cpu);
    if (!cpu)
        return SNUG_OUT_OF_MEMORY;
    TRY(choose_level(host, cpu));
    cpu->rows = rows_of(cpu->level);
    cpu->flops = CORE_FLOPS_PER_LANE * lanes[cpu->level] * host->threads;
    cpu->bytes = CORE_BYTES * host->threads < BUS_BYTES ? CORE_BYTES * host->threads : BUS_BYTES;
    return SNUG_OK;
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    const snug_status status = dnn_choose(host, offer, out_choice);
    return status || out_choice->run ? status : vector_choose(host, offer, out_choice);
}

static const snug_kernels kernels = {
    .size = sizeof kernels, .device = "cpu", .choose = choose, .fuse = fuse_graph, .accelerates = dnn_accelerates};

static const snug_entry kernel_entry = {
    .size = sizeof kernel_entry,
    .kind = "kernel",
    .name = "cpu",
    .summary = "tuned kernels for AMX, AVX-512, AVX2, NEON and any CPU",
    .table = &kernels,
    .create = create,
};

SNUG_PLUGIN(&kernel_entry, &fused_operator_entry)
