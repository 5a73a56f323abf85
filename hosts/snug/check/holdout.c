/* A holdout plugin's slots, called directly on made-up data. */
#include "kinds.h"

#include <snug/holdout.h>
#include <stdio.h>

enum { SAMPLES = 200, CLASSES = 4, EVALUATED = 10 };

typedef struct trial {
    int64_t seed;
    char record[1 << 16];   /* empty before the first run */
    uint8_t parts[SAMPLES]; /* for each sample, a bit for each part that has it */
} trial;

static snug_status read_made_up(snug_host *host, const snug_read *read, int64_t *out_count)
{
    (void)host;
    for (int64_t i = 0; i < read->count; i++) {
        ((float *)read->arrays[0].data)[i] = (float)read->indexes[i];
        ((int64_t *)read->arrays[1].data)[i] = read->indexes[i] * CLASSES / SAMPLES;
    }
    *out_count = read->count;
    return SNUG_OK;
}

static void list_part(snug_host *host, trial *self, int32_t part, int64_t count)
{
    const snug_holdout *slots = tested.entry->table;
    if (count < 1 || count > SAMPLES || (part == SNUG_PART_EVALUATED && count > EVALUATED))
        flunk("its part %d has %lld samples", part, (long long)count);
    for (int64_t place = 0; place < count; place++) {
        int64_t index = place;
        must_on(host, slots->find(host, part, &index, 1));
        if (index < 0 || index >= SAMPLES || self->parts[index] >> part & 1)
            flunk("its part %d has sample %lld, twice or out of range", part, (long long)index);
        self->parts[index] |= (uint8_t)(1 << part);
    }
}

static void divide(snug_host *host, void *argument)
{
    static const snug_field fields[] = {{"x", {SNUG_F32, 2, {1, 1}}, {0, 0, 0}},
                                        {"labels", {SNUG_I64, 1, {1}}, {0, CLASSES, -100}}};
    static const snug_data data = {.size = sizeof data, .read = read_made_up};
    static snug_data_info info = {sizeof info, SAMPLES, 2, .fields = fields};
    static const snug_model_info model = {.size = sizeof model};
    trial *self = argument;
    const snug_data_context context = {sizeof context, &model, "labels", .flags = SNUG_DATA_NEW_RUN};
    const snug_holdout_request request = {
        sizeof request, 2,    fields,    host,       &data,        &context,
        &info,          0.25, EVALUATED, self->seed, .shuffle = 1, .saved = self->record[0] ? self->record : NULL};
    snug_holdout_result result = {.size = sizeof result};
    doing("dividing %d samples", SAMPLES);
    must_on(host, ((const snug_holdout *)tested.entry->table)->divide(host, &request, &result));
    memset(self->parts, 0, sizeof self->parts);
    for (int32_t part = 0; part < SNUG_PART_COUNT; part++)
        list_part(host, self, part, result.samples[part]);
    snprintf(self->record, sizeof self->record, "%s", result.record ? result.record : "");
}

uint64_t exercise_holdout(void)
{
    trial first = {0};
    with_instance(divide, &first);
    return hash_bytes(0, first.parts, sizeof first.parts);
}

void check_holdout_parts(void)
{
    trial first = {0};
    with_instance(divide, &first);
    trial later = first;
    later.seed++;
    with_instance(divide, &later);
    for (int32_t i = 0; i < SAMPLES; i++) {
        if ((first.parts[i] >> SNUG_PART_TRAINING & 1) && (first.parts[i] | later.parts[i]) >> SNUG_PART_HELD_OUT)
            flunk("sample %d trains, and is held out in the same run or in a later one with another seed", i);
        if (first.parts[i] >> SNUG_PART_HELD_OUT == 2)
            flunk("sample %d is evaluated, but not held out", i);
    }
}
