#include "data/shared/spool.h"

#include "data/shared/check.h"

snug_status spool_append(snug_host *host, spool *out, const void *data, int64_t bytes)
{
    for (int64_t done = 0, step; done < bytes; done += step) {
        if (out->pending == sizeof out->block)
            TRY(spool_flush(host, out));
        step = snug_min(bytes - done, (int64_t)sizeof out->block - out->pending);
        memcpy(out->block + out->pending, (const char *)data + done, (size_t)step);
        out->pending += step;
    }
    return SNUG_OK;
}

snug_status spool_flush(snug_host *host, spool *out)
{
    TRY(file_write(host, &out->file, out->file.bytes, out->block, out->pending));
    out->pending = 0;
    return SNUG_OK;
}
