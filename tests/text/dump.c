/* What the plugin `text` gives, as a line of JSON each, for scripts that compare it with other tools.
 *
 *     text_dump sentences|targets|load OPTIONS   each sample, for a classifier or a language model; or only their count
 *     text_dump render < LINES                   each {"template": ..., "variables": ...}
 *
 * OPTIONS is as for driver_open. */
#include "data/driver.h"
#include "render.h"

#include <stdio.h>
#include <stdlib.h>

static void print_line(json_t *line)
{
    json_dumpf(line, stdout, JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(line);
}

static int render_lines(void)
{
    for (json_t *job; (job = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL)); json_decref(job)) {
        const json_t *source = json_object_get(job, "template");
        print_line(
            render_template(json_string_value(source), json_string_length(source), json_object_get(job, "variables")));
    }
    return EXIT_SUCCESS;
}

static json_t *describe_sample(driver *test)
{
    json_t *sample = json_object(), *parts = json_array();
    for (const snug_array *array = test->arrays; array < test->arrays + test->field_count; array++) {
        json_t *values = json_array();
        for (int64_t i = 0; i < snug_type_elements(&array->type); i++)
            json_array_append_new(values, json_integer(((const int64_t *)array->data)[i]));
        json_object_set_new(sample, array->name, values);
    }
    const char *part;
    for (int64_t count = 1; count <= snug_type_elements(&test->arrays[0].type); count++)
        if (!test->table->decode_next(&test->host, test->arrays[0].data, count, &part))
            json_array_append_new(parts, json_string(part));
    json_object_set_new(sample, "decoded", parts);
    return sample;
}

int main(int count, char **arguments)
{
    static const consumer classifier = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("token_type_ids", I64, ANY)},
                                        .target = CLASS_TARGET(2)};
    static const consumer language_model = {.inputs = {INPUT("input_ids", I64, ANY)}, .target = CLASS_TARGET(1 << 24)};
    if (count != 3)
        return count == 2 && strcmp(arguments[1], "render") == 0 ? render_lines() : EXIT_FAILURE;
    driver test;
    snug_status status = driver_open(
        &test, "text", strcmp(arguments[1], "sentences") == 0 ? &classifier : &language_model, arguments[2]);
    test.request.flags = SNUG_READ_UNPADDED;
    if (strcmp(arguments[1], "load") == 0)
        print_line(json_pack("{sI sI}", "samples", (json_int_t)test.info.samples, "held_bytes",
                             (json_int_t)test.info.held_bytes));
    else
        for (int64_t i = 0; !status && i < test.info.samples && !(status = driver_read(&test, &i, 1)); i++)
            print_line(describe_sample(&test));
    fprintf(stderr, "%s%s", test.log, status ? test.message : "");
    driver_close(&test);
    return status;
}
