#include "runs.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char *write_npy(const char *name, const char *descr, const char *shape, const void *data, size_t bytes)
{
    char *file = malloc(128 + bytes), header[119];
    snprintf(header, sizeof header, "{'descr': '%s', 'fortran_order': False, 'shape': (%s), }%118s", descr, shape, "");
    header[117] = '\n';
    memcpy(file, (const char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, 118, 0}, 10);
    memcpy(file + 10, header, 118);
    memcpy(file + 128, data, bytes);
    const char *path = scratch_write(name, file, 128 + bytes);
    free(file);
    return path;
}

const char *mlp_data(int samples)
{
    float(*x)[6] = malloc((size_t)samples * sizeof *x);
    int64_t *labels = malloc((size_t)samples * sizeof *labels);
    uint64_t seed = 1;
    for (int i = 0; i < samples; i++) {
        labels[i] = test_random_below(&seed, 3);
        for (int k = 0; k < 6; k++)
            x[i][k] = test_random_float(&seed) + (float)(k == labels[i]) * 2;
    }
    const char *slot = json_text(
        "{'use': 'arrays', 'files': {'x': '%s', 'labels': '%s'}}",
        write_npy(json_text("x%d.npy", samples), "<f4", json_text("%d, 6", samples), x, (size_t)samples * sizeof *x),
        write_npy(json_text("y%d.npy", samples), "<i8", json_text("%d,", samples), labels,
                  (size_t)samples * sizeof *labels));
    free(x);
    free(labels);
    return slot;
}

const char *gpt_data(int samples)
{
    const size_t count = (size_t)samples * 12;
    int64_t *ids = malloc(2 * count * sizeof *ids), *labels = ids + count;
    uint64_t seed = 2;
    for (size_t i = 0; i < count; i++) {
        ids[i] = test_random_below(&seed, 200);
        labels[i] = i < 24 || i % 5 == 0 ? -100 : ids[i];
    }
    const char *shape = json_text("%d, 12", samples);
    const char *slot =
        json_text("{'use': 'arrays', 'files': {'input_ids': '%s', 'labels': '%s'}}",
                  write_npy(json_text("ids%d.npy", samples), "<i8", shape, ids, count * sizeof *ids),
                  write_npy(json_text("next%d.npy", samples), "<i8", shape, labels, count * sizeof *ids));
    free(ids);
    return slot;
}

weights read_weights(harness *test)
{
    weights all = {0};
    for (int32_t i = 0;; i++) {
        snug_array weight;
        assert_ok(test, snug_list_weight(test->runtime, i, &weight));
        if (!weight.name)
            return all;
        const size_t count = (size_t)snug_type_elements(&weight.type);
        float *grown = realloc(all.values, (all.count + count) * sizeof(float));
        if (!grown)
            abort();
        weight.data = grown + all.count;
        weight.type.dtype = SNUG_F32;
        assert_ok(test, snug_read_weight(test->runtime, &weight));
        all = (weights){grown, all.count + count};
    }
}

void assert_same_bits(weights a, weights b)
{
    assert_true(a.count == b.count && a.count > 0);
    const bool same = memcmp(a.values, b.values, a.count * sizeof(float)) == 0;
    const double difference = largest_difference(a, b);
    if (!same)
        fail_msg("the weights differ by up to %g", difference);
}

double largest_difference(weights a, weights b)
{
    double largest = a.count == b.count ? 0 : INFINITY;
    for (size_t i = 0; i < a.count && i < b.count; i++)
        largest = isnan(a.values[i] - b.values[i]) ? INFINITY : fmax(largest, fabsf(a.values[i] - b.values[i]));
    free(a.values);
    free(b.values);
    return largest;
}

void take_steps(harness *test, int count)
{
    for (int i = 0; i < count; i++)
        assert_ok(test, snug_step(test->runtime, NULL, NULL));
}
