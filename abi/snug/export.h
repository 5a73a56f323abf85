/* What a model's `export_to` writes from. All of it lasts for that call. */
#ifndef SNUG_EXPORT_H
#define SNUG_EXPORT_H

#include "adapter.h"
#include "data.h"

typedef struct snug_export_source {
    uint32_t size;
    const snug_base *weights; /* as they are now, the adapter's among them */
    /* With no adapter, both are NULL. Its `merge` and `configuration` may be called. */
    snug_host *adapter_host;
    const snug_adapter *adapter;
    const char *preparation; /* as in data.h; NULL if it is not known */
    /* With no table if there is none, and then the reason is recorded: return SNUG_BAD_INPUT if it is needed. */
    snug_tokenizer tokenizer;
} snug_export_source;

#endif
