/* A data plugin's slots, called directly. */
#include "kinds.h"

#include <snug/data.h>
#include <stdio.h>

enum { MOST_FIELDS = 32, BATCH = 3, READS = 3 };

typedef struct reader {
    snug_host *host;
    const snug_data *slots;
    snug_model_info model;
    snug_data_info info;
    int32_t field_count;
    snug_field fields[MOST_FIELDS];
} reader;

/* What one read gave, as hashes. */
typedef struct batch {
    int64_t count;
    uint64_t shapes, samples[BATCH];
} batch;

/* For a plugin that makes any field. */
static const snug_field usual_fields[] = {{"x", {SNUG_F32, 2, {1, 8}}, {0, 0, 0}},
                                          {"labels", {SNUG_I64, 1, {1}}, {0, 4, -100}}};

static void check_field(const snug_field *field)
{
    const snug_type *type = &field->type;
    bool valid = field->name && snug_dtype_bytes(type->dtype) && type->rank >= 1 && type->rank <= SNUG_MAX_RANK &&
                 type->shape[0] == 1;
    for (int32_t axis = 1; valid && axis < type->rank; axis++)
        valid = type->shape[axis] >= 0;
    if (!valid)
        flunk("a field lacks a name, a dtype, or a shape whose first axis has length 1");
}

/* The data is offered models with one of these inputs in turn, and first one with none, until it fits. */
static const snug_model_input inputs[] = {
    {.name = "x", .type = {SNUG_F32, 2, {SNUG_FREE_AXIS, SNUG_FREE_AXIS}}},
    {.name = "x", .type = {SNUG_F32, 4, {SNUG_FREE_AXIS, SNUG_FREE_AXIS, SNUG_FREE_AXIS, SNUG_FREE_AXIS}}},
    {.name = "input_ids", .type = {SNUG_I64, 2, {SNUG_FREE_AXIS, SNUG_FREE_AXIS}}}};

enum { MODELS = 1 + sizeof inputs / sizeof *inputs };

typedef struct attempt {
    int model;
    bool fits;
    uint64_t hash;
    char refusal[1000];
} attempt;

static bool open_reader(reader *self, attempt *turn)
{
    self->model =
        (snug_model_info){sizeof self->model, turn->model > 0, .inputs = turn->model ? &inputs[turn->model - 1] : NULL};
    doing("describing the data");
    const snug_data_context context = {.size = sizeof context, .model = &self->model, .target = "labels"};
    self->info.size = sizeof self->info;
    const snug_status status = self->slots->describe(self->host, &context, &self->info);
    if (status == SNUG_BAD_INPUT && failure_of(self->host)[0]) {
        if (turn->model <= 1)
            snprintf(turn->refusal, sizeof turn->refusal, "%s", failure_of(self->host));
        return false;
    }
    must_on(self->host, status);
    const snug_data_info *info = &self->info;
    if (info->samples < SNUG_ENDLESS || info->held_bytes < 0 || info->field_count < 0 ||
        (info->field_count && !info->fields))
        flunk("its count of samples, held bytes or fields is not valid");
    const snug_field *fields = info->field_count ? info->fields : usual_fields;
    self->field_count = !info->field_count ? 2 : info->field_count < MOST_FIELDS ? info->field_count : MOST_FIELDS;
    for (int32_t i = 0; i < self->field_count; i++) {
        check_field(&fields[i]);
        self->fields[i] = fields[i];
        if (fields[i].type.dtype == SNUG_F64)
            self->fields[i].type.dtype = SNUG_F32;
    }
    doing("binding its fields");
    must_on(self->host, self->slots->bind(self->host, self->fields, self->field_count));
    return true;
}

static void check_shape(const snug_array *array, const snug_field *field)
{
    bool valid = array->type.dtype == field->type.dtype && array->type.rank == field->type.rank;
    for (int32_t axis = 1; valid && axis < field->type.rank; axis++)
        valid = array->type.shape[axis] >= 0 && array->type.shape[axis] <= field->type.shape[axis];
    if (!valid)
        flunk("it changed the type of \"%s\" other than by shortening an axis", field->name);
}

static batch read_batch(const reader *self, const int64_t *indexes, int64_t count)
{
    snug_array arrays[MOST_FIELDS];
    void *rooms[MOST_FIELDS];
    for (int32_t i = 0; i < self->field_count; i++) {
        arrays[i] = (snug_array){self->fields[i].name, self->fields[i].type, NULL};
        arrays[i].type.shape[0] = count;
        arrays[i].data = rooms[i] = new_guarded(snug_type_bytes(&arrays[i].type));
    }
    doing("reading %lld samples", (long long)count);
    batch got = {.count = -1};
    const snug_read read = {sizeof read, 1, 7, 0, count, indexes, .arrays = arrays};
    must_on(self->host, self->slots->read(self->host, &read, &got.count));
    if (got.count < 0 || got.count > count)
        flunk("it gives the count %lld", (long long)got.count);
    for (int32_t i = 0; i < self->field_count; i++) {
        check_shape(&arrays[i], &self->fields[i]);
        snug_type sample = arrays[i].type;
        sample.shape[0] = 1;
        const int64_t bytes = snug_type_bytes(&sample);
        got.shapes = hash_bytes(got.shapes, sample.shape, sample.rank * (int64_t)sizeof *sample.shape);
        for (int64_t k = 0; k < got.count; k++)
            got.samples[k] = hash_bytes(got.samples[k], (char *)rooms[i] + k * bytes, bytes);
        free_guarded(rooms[i], count * snug_type_bytes(&self->fields[i].type), "a field's room");
    }
    return got;
}

/* A sample is a function of its index, and not of its neighbours, of earlier reads or of what its room held. */
static void check_by_index(const reader *self, const int64_t *indexes, const batch *together)
{
    for (int64_t k = 0; together->count == BATCH && k < BATCH; k++) {
        rubbish ^= 0x84;
        const batch alone = read_batch(self, &indexes[k], 1);
        rubbish ^= 0x84;
        if (alone.count == 1 && alone.shapes == together->shapes && alone.samples[0] != together->samples[k])
            flunk("sample %lld differs from when it was read with others, or is not written whole",
                  (long long)indexes[k]);
    }
}

static void read_some(snug_host *host, void *argument)
{
    attempt *current = argument;
    reader self = {.host = host, .slots = tested.entry->table};
    current->fits = open_reader(&self, current);
    uint64_t random = 0;
    const int64_t samples = self.info.samples < 0 ? 1000 : self.info.samples;
    for (int turn = 0; current->fits && turn < READS && samples > 0; turn++) {
        const int64_t indexes[BATCH] = {samples - 1, draw(&random, samples), turn ? draw(&random, samples) : 0};
        const batch got = read_batch(&self, indexes, BATCH);
        if (self.info.samples != SNUG_STREAM)
            check_by_index(&self, indexes, &got);
        current->hash = hash_bytes(current->hash, &got, sizeof got);
    }
}

uint64_t exercise_data(void)
{
    attempt current = {0};
    for (; current.model < MODELS && !current.fits; current.model++)
        with_instance(read_some, &current);
    if (!current.fits)
        skip("it needs other options, through --set: %s", current.refusal);
    return current.hash;
}

void check_data_reads(void)
{
    exercise_data();
}
