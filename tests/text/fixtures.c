#include "fixtures.h"

#include "support/harness.h"

#include <stdio.h>

json_t *read_fixture(const char *name)
{
    FILE *file = fopen(json_text(TEXT_FIXTURES "%s", name), "r");
    json_t *lines = json_array();
    assert_non_null(file);
    for (json_t *line; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));)
        json_array_append_new(lines, line);
    assert_true(feof(file));
    fclose(file);
    return lines;
}

json_t *fixture_tokenizer(const json_t *lines, size_t line)
{
    const json_t *variant = json_array_get(lines, line);
    json_t *change = json_object_get(variant, "change");
    json_t *made =
        json_deep_copy(json_object_get(json_array_get(lines, 0), json_string_value(json_object_get(variant, "base"))));
    json_t *model = json_incref(json_object_get(made, "model"));
    json_object_update(made, change);
    json_object_update(model, json_object_get(change, "model"));
    json_object_set_new(made, "model", model);
    return made;
}
