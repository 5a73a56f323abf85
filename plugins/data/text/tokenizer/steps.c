#include "steps.h"

static const char *type_of(const json_t *step)
{
    const char *type = json_string_value(json_object_get(step, "type"));
    return type ? type : "";
}

bool step_is(const json_t *step, const char *type)
{
    return strcmp(type_of(step), type) == 0;
}

snug_status refuse_step(json_file *file, const char *stage, const json_t *step)
{
    json_refuse(file, stage,
                "has a step \"%s\", which Snug lacks in this form; tokenize the text yourself, and give the ids to the "
                "data plugin \"arrays\" or \"tokens\"",
                type_of(step));
    return file->status;
}

static void flatten(json_file *file, const json_t *step, const char *list, step_list *steps)
{
    const json_t *inner = json_member(step, list);
    for (size_t i = 0; i < json_array_size(inner); i++)
        flatten(file, json_array_get(inner, i), list, steps);
    if (!step || json_is_array(inner))
        return;
    if (steps->count == MAX_STEPS)
        json_refuse(file, list, "has more steps than the limit of %d", MAX_STEPS);
    else
        steps->items[steps->count++] = step;
}

snug_status list_steps(json_file *file, const char *stage, const char *list, step_list *out_steps)
{
    out_steps->count = 0;
    flatten(file, json_member(file->root, stage), list, out_steps);
    return file->status;
}
