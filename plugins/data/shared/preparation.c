#include "data/shared/preparation.h"

#include "data/shared/check.h"

/* Never saved. */
#define NEW_RUN_KEY "new run"

snug_status preparation_load(snug_host *host, const snug_data_context *context, const char *plugin, json_t **out_saved)
{
    json_error_t error;
    *out_saved = NULL;
    if (!context->preparation)
        return SNUG_OK;
    json_t *saved = json_loads(context->preparation, 0, &error);
    if (!saved && json_error_code(&error) == json_error_out_of_memory)
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    const char *writer = json_string_value(json_object_get(saved, "plugin"));
    if (writer && strcmp(writer, plugin) == 0)
        *out_saved = saved;
    else
        json_decref(saved);
    if (*out_saved && (context->flags & SNUG_DATA_NEW_RUN) && json_object_set_new(saved, NEW_RUN_KEY, json_true())) {
        json_decref(saved);
        *out_saved = NULL;
        return host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
    }
    return SNUG_OK;
}

bool preparation_binds(const json_t *saved)
{
    return saved && !json_object_get(saved, NEW_RUN_KEY);
}

snug_status json_to_text(ledger *memory, json_t *object, const char **out_text)
{
    const size_t flags = JSON_COMPACT | JSON_SORT_KEYS, bytes = object ? json_dumpb(object, NULL, 0, flags) : 0;
    char *text = bytes ? ledger_allocate(memory, (int64_t)bytes + 1) : NULL;
    const bool written = text && json_dumpb(object, text, bytes, flags) == bytes;
    json_decref(object);
    *out_text = text;
    return written ? SNUG_OK : memory->host->fail(memory->host, SNUG_OUT_OF_MEMORY, "out of memory");
}

/* What is held outside the ledger when a text is loaded or saved: jansson's tree of it, and the runtime's copies. Only
 * a large one counts, as for very many classes. */
static int64_t outside_bytes(const char *text)
{
    enum { BYTES_PER_VALUE = 96, TEXT_COPIES = 4, UNCOUNTED_BYTES = 1 << 20 };
    int64_t bytes = 0;
    for (; *text; text++)
        bytes += TEXT_COPIES + (*text == ',' ? BYTES_PER_VALUE : 0);
    return bytes > UNCOUNTED_BYTES ? bytes : 0;
}

snug_status preparation_save(ledger *memory, const char *plugin, json_t *object, snug_data_info *out_info)
{
    if (json_object_set_new(object, "plugin", json_string(plugin)) != 0) {
        json_decref(object);
        object = NULL;
    }
    TRY(json_to_text(memory, object, &out_info->preparation));
    memory->held += outside_bytes(out_info->preparation);
    memory->peak = snug_max(memory->peak, memory->held);
    return SNUG_OK;
}

snug_status refuse_preparation(snug_host *host)
{
    return REFUSE(host, "the data preparation saved with the weights is damaged, or does not fit this model and these "
                        "options; use the options that they were trained with");
}

json_t *json_reals(const double *values, int32_t count)
{
    json_t *array = json_array();
    for (int32_t i = 0; i < count; i++) {
        if (json_array_append_new(array, json_real(values[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

snug_status preparation_reals(snug_host *host, const json_t *array, double *out_values, int32_t count)
{
    if (json_array_size(array) != (size_t)count)
        return refuse_preparation(host);
    for (int32_t i = 0; i < count; i++) {
        if (!json_is_number(json_array_get(array, (size_t)i)))
            return refuse_preparation(host);
        out_values[i] = json_number_value(json_array_get(array, (size_t)i));
    }
    return SNUG_OK;
}
