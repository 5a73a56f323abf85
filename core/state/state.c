#include "state/state.h"

snug_status state_declare(state_table *table, const snug_state_spec *spec, state **out_state)
{
    state *found = *out_state = map_get(&table->by_name, spec->name);
    REFUSE_IF(found && (!snug_type_same_shape(&found->part.whole, &spec->type) || found->spec.role != spec->role ||
                        (found->spec.type.dtype != spec->type.dtype && spec->role != SNUG_STATE_WEIGHT)),
              table->pool->context, "the state \"%s\" is declared as %s and also as %s, or in two roles", spec->name,
              snug_show_type(&found->part.whole).text, snug_show_type(&spec->type).text);
    if (found)
        return SNUG_OK;
    state *added = POOL_NEW(table->pool, state);
    NEED(added);
    added->spec = *spec;
    added->id = 2 * table->all.count + (spec->role >= SNUG_STATE_POLICY);
    added->saved = spec->role != SNUG_STATE_FIXED;
    added->part.whole = spec->type;
    NEED(added->spec.name = pool_string(table->pool, spec->name));
    int32_t count = 0;
    while (spec->aliases && spec->aliases[count])
        count++;
    const char **aliases = POOL_ARRAY(table->pool, const char *, count + 1);
    NEED(added->spec.aliases = aliases);
    for (int32_t i = 0; i < count; i++)
        NEED(aliases[i] = pool_string(table->pool, spec->aliases[i]));
    TRY(LIST_PUSH(table->pool, table->all, added));
    const snug_status status = map_put(table->pool, &table->by_name, added->spec.name, added);
    table->all.count -= status != SNUG_OK;
    *out_state = added;
    return status;
}
