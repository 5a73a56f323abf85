#include "cpu.h"

#include <oneapi/dnnl/dnnl.h>

snug_status dnn_create(snug_host *host)
{
    cpu_state *cpu = host->self;
    if (dnnl_engine_create(&cpu->engine, dnnl_cpu, 0) ||
        dnnl_stream_create(&cpu->stream, cpu->engine, dnnl_stream_default_flags))
        return host->fail(host, SNUG_FAILED, "oneDNN cannot create its CPU engine");
    return SNUG_OK;
}

void dnn_destroy(snug_host *host)
{
    cpu_state *cpu = host->self;
    if (cpu->stream)
        dnnl_stream_destroy(cpu->stream);
    if (cpu->engine)
        dnnl_engine_destroy(cpu->engine);
}

snug_status dnn_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host, (void)offer, (void)out_choice;
    return SNUG_OK;
}
