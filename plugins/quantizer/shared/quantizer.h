/* Weight-only quantization of linear layers, in one of ggml's block formats. */
#ifndef QUANTIZER_QUANTIZER_H
#define QUANTIZER_QUANTIZER_H

#include "common/ggml_blocks.h"

#include <snug/quantizer.h>

extern const snug_quantizer quantizer_table;
snug_status quantizer_create(snug_host *host, const char *name, block_format format);
void quantizer_destroy(snug_host *host);

#define QUANTIZER_PLUGIN(name_, summary_, format_)                                               \
    static snug_status create(snug_host *host)                                                   \
    {                                                                                            \
        return quantizer_create(host, name_, format_);                                           \
    }                                                                                            \
    static const snug_entry entry = {sizeof entry, "quantizer",      name_,  summary_,           \
                                     NULL,         &quantizer_table, create, quantizer_destroy}; \
    SNUG_PLUGIN(&entry)

#endif
