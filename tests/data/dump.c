/* Writes the samples that a data plugin gives for predicting, for scripts that compare them with other tools'.
 *
 *     data_dump text|images OPTIONS > FILE
 *
 * Text comes as int64 ids without padding, and pictures as float32. OPTIONS is as for driver_open. */
#include "driver.h"

#include <stdio.h>

int main(int count, char **arguments)
{
    static const consumer for_text = {.inputs = {INPUT("input_ids", I64, ANY), INPUT("attention_mask", I64, ANY)}};
    static const consumer for_images = {.inputs = {INPUT("x", F32, 3, ANY, ANY)}};
    if (count != 3)
        return 2;
    const bool is_text = strcmp(arguments[1], "text") == 0;
    driver test;
    snug_status status = driver_open(&test, arguments[1], is_text ? &for_text : &for_images, arguments[2]);
    for (int64_t i = 0; !status && i < test.info.samples && !(status = driver_read(&test, &i, 1)); i++) {
        const snug_type *type = &test.arrays[0].type;
        int64_t elements = snug_type_elements(type);
        while (is_text && driver_value(&test, "attention_mask", elements - 1) == 0)
            elements--;
        fwrite(test.arrays[0].data, (size_t)snug_dtype_bytes(type->dtype), (size_t)elements, stdout);
    }
    if (status)
        fprintf(stderr, "%s\n", test.message);
    driver_close(&test);
    return status;
}
