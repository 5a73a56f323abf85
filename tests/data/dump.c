/* Writes the pictures that the plugin `images` gives for predicting, as float32, for scripts that compare them with
 * other tools'.
 *
 *     data_dump images OPTIONS > FILE
 *
 * OPTIONS is as for driver_open. */
#include "driver.h"

#include <stdio.h>

int main(int count, char **arguments)
{
    static const consumer model = {.inputs = {INPUT("x", F32, 3, ANY, ANY)}};
    if (count != 3)
        return 2;
    driver test;
    snug_status status = driver_open(&test, arguments[1], &model, arguments[2]);
    for (int64_t i = 0; !status && i < test.info.samples && !(status = driver_read(&test, &i, 1)); i++)
        fwrite(test.arrays[0].data, 1, (size_t)snug_type_bytes(&test.arrays[0].type), stdout);
    if (status)
        fprintf(stderr, "%s\n", test.message);
    driver_close(&test);
    return status;
}
