/* A host for one data plugin, so that a test can make any read and look at exactly what it gives. */
#ifndef DATA_DRIVER_H
#define DATA_DRIVER_H

#include "support/harness.h"

#include <snug/data.h>
#include <snug/loss.h>

enum { DRIVER_MAX_FIELDS = 8 };

/* The model and the loss that the data is for. */
typedef struct consumer {
    snug_model_input inputs[4];
    snug_field target; /* with no name when predicting, and no dtype for int64 */
    const char *preparation;
    uint32_t flags, loss_flags;
    bool takes_packed_samples, takes_shared_prefix;
    int64_t max_length;
    const char *folder;
} consumer;

#define ANY SNUG_FREE_AXIS
#define INPUT(name_, dtype_, ...)                                                                               \
    {                                                                                                           \
        .name = (name_), .type = { SNUG_##dtype_, sizeof((int64_t[]){0, __VA_ARGS__}) / 8, {ANY, __VA_ARGS__} } \
    }
#define CLASS_TARGET(classes)                             \
    {                                                     \
        .name = "labels", .range = { 0, (classes), -100 } \
    }
#define REAL_TARGET                                    \
    {                                                  \
        .name = "labels", .type = {.dtype = SNUG_F32 } \
    }

typedef struct driver {
    snug_host host;
    const snug_entry *entry;
    const snug_data *table;
    snug_data_info info;
    snug_field fields[DRIVER_MAX_FIELDS];
    snug_array arrays[DRIVER_MAX_FIELDS];
    int32_t field_count;
    snug_read request; /* a test may set `training`, `seed`, `epoch` and `flags` */
    int64_t count;     /* of the last read */
    char message[2048], log[4096];
    struct allocation *allocations;
    int64_t allocation_count, failing_allocation, live_bytes, peak_bytes;
} driver;

/* Describes and binds. Options are JSON in which ' stands for ", and paths are relative to the scratch folder. */
snug_status driver_open(driver *test, const char *plugin, const consumer *model, const char *options);
/* Fails the test if the plugin allocates. */
snug_status driver_read(driver *test, const int64_t *indexes, int64_t count);
snug_status driver_read_range(driver *test, int64_t first, int64_t count);
void driver_close(driver *test);

const snug_array *driver_array(const driver *test, const char *name);
double driver_value(const driver *test, const char *name, int64_t index);
/* The last read's values of a field, as "1 2.5 3". It lasts until the program ends. */
const char *driver_values(const driver *test, const char *name);
const char *driver_locate(driver *test, int64_t index);
/* A copy of the preparation, which outlasts the driver. */
const char *driver_preparation(const driver *test);

/* Opens it, which must work and hold no more memory than it says, and reads the first samples, up to 64. */
#define assert_loads(test, plugin, model, options) check_load(test, plugin, model, options, NULL, __FILE__, __LINE__)
/* Opening or reading must give SNUG_BAD_INPUT, and a message that holds `words`. */
#define assert_refused(plugin, model, options, words) \
    check_load(&(driver){0}, plugin, model, options, words, __FILE__, __LINE__)
void check_load(driver *test, const char *plugin, const consumer *model, const char *options, const char *words,
                const char *file, int line);
#define assert_values(test, name, wanted) assert_string_equal(driver_values(test, name), wanted)

/* Fails each allocation in turn, and checks that no file stays open. */
void check_allocation_failures(const char *plugin, const consumer *model, const char *options);
/* Damages a scratch file in many seeded ways. Each must load or be refused with a message. Returns how many were
 * refused. */
int check_corruptions(const char *plugin, const consumer *model, const char *options, const char *name, int rounds);

const char *scratch_text(const char *name, const char *text);
void scratch_folder(const char *name);

#endif
