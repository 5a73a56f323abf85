#include "driver.h"

#include <dirent.h>
#include <dlfcn.h>
#include <jansson.h>
#include <snug/half.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct allocation {
    struct allocation *next;
    void *memory;
    int64_t bytes;
} allocation;

static void *allocate(driver *test, int64_t bytes)
{
    allocation *added = malloc(sizeof *added);
    void *memory = NULL;
    if (!added || posix_memalign(&memory, 64, (size_t)bytes) != 0)
        abort();
    *added = (allocation){test->allocations, memset(memory, 0, (size_t)bytes), bytes};
    test->allocations = added;
    return memory;
}

static snug_status host_fail(snug_host *host, snug_status status, const char *format, ...)
{
    driver *test = (driver *)host;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(test->message, sizeof test->message, format, arguments);
    va_end(arguments);
    return status;
}

static void host_log(snug_host *host, int32_t level, const char *format, ...)
{
    driver *test = (driver *)host;
    const size_t used = strlen(test->log);
    va_list arguments;
    (void)level;
    va_start(arguments, format);
    vsnprintf(test->log + used, sizeof test->log - used, format, arguments);
    va_end(arguments);
}

static void *host_allocate(snug_host *host, int64_t bytes)
{
    driver *test = (driver *)host;
    if (++test->allocation_count == test->failing_allocation) {
        host_fail(host, SNUG_OUT_OF_MEMORY, "out of memory");
        return NULL;
    }
    test->live_bytes += bytes;
    if (test->live_bytes > test->peak_bytes)
        test->peak_bytes = test->live_bytes;
    return allocate(test, bytes);
}

static void host_release(snug_host *host, void *memory)
{
    driver *test = (driver *)host;
    for (allocation **link = &test->allocations; *link; link = &(*link)->next) {
        allocation *gone = *link;
        if (gone->memory != memory)
            continue;
        *link = gone->next;
        test->live_bytes -= gone->bytes;
        free(memory);
        free(gone);
        return;
    }
    assert_null(memory);
}

static snug_status host_poll_cancel(snug_host *host)
{
    (void)host;
    return SNUG_OK;
}

static const char *keep_text(driver *test, const char *text)
{
    return memcpy(allocate(test, (int64_t)strlen(text) + 1), text, strlen(text) + 1);
}

static snug_attr read_value(driver *test, const snug_option *option, const char *name, const json_t *value)
{
    const char *text = json_string_value(value);
    snug_attr attr = {keep_text(test, name),           option->type,
                      (int32_t)json_array_size(value), json_is_true(value) + json_integer_value(value),
                      json_number_value(value),        NULL};
    if (text)
        attr.data = option->flags & SNUG_OPTION_PATH && *text != '/' ? scratch_path("%s", text) : keep_text(test, text);
    void *items = attr.count ? allocate(test, attr.count * (int64_t)sizeof(double)) : NULL;
    for (size_t i = 0; items && i < json_array_size(value); i++) {
        if (option->type == SNUG_ATTR_FLOATS)
            ((double *)items)[i] = json_number_value(json_array_get(value, i));
        else
            ((const char **)items)[i] = keep_text(test, json_string_value(json_array_get(value, i)));
        attr.data = items;
    }
    return attr;
}

static snug_attr read_option(driver *test, const snug_option *option, json_t *value)
{
    if (!(option->flags & SNUG_OPTION_MAP))
        return read_value(test, option, option->name, value);
    snug_attr *items = allocate(test, (int64_t)(json_object_size(value) * sizeof *items));
    int32_t count = 0;
    for (void *item = json_object_iter(value); item; item = json_object_iter_next(value, item))
        items[count++] = read_value(test, option, json_object_iter_key(item), json_object_iter_value(item));
    return (snug_attr){option->name, SNUG_ATTR_MAP, count, 0, 0, items};
}

static void read_options(driver *test, const char *text)
{
    json_t *given = json_loads(json_text("{%s}", text), 0, NULL);
    snug_attr *items = allocate(test, 32 * sizeof *items);
    size_t used = 0;
    assert_non_null(given);
    test->host.options.items = items;
    for (const snug_option *option = test->entry->options; option && option->name; option++) {
        json_t *value = json_incref(json_object_get(given, option->name));
        used += value != NULL;
        if (!value && option->fallback)
            value = json_loads(option->fallback, JSON_DECODE_ANY, NULL);
        if (value)
            items[test->host.options.count++] = read_option(test, option, value);
        json_decref(value);
    }
    assert_int_equal(used, json_object_size(given));
    json_decref(given);
}

static snug_status host_open_file(snug_host *host, const char *path, snug_file **out_file, int64_t *out_bytes)
{
    struct stat facts;
    if (stat(path, &facts) != 0 || !(*out_file = (snug_file *)fopen(path, "rb")))
        return host->fail(host, SNUG_BAD_INPUT, "cannot open %s", path);
    *out_bytes = facts.st_size;
    return SNUG_OK;
}

static snug_status host_read_file(snug_host *host, snug_file *file, int64_t offset, void *buffer, int64_t bytes)
{
    const bool is_whole = pread(fileno((FILE *)file), buffer, (size_t)bytes, offset) == bytes;
    return is_whole ? SNUG_OK : host->fail(host, SNUG_BAD_INPUT, "cannot read a file");
}

static void host_close_file(snug_host *host, snug_file *file)
{
    (void)host;
    fclose((FILE *)file);
}

static void choose_field(driver *test, snug_field wanted)
{
    const snug_dtype dtype = wanted.type.dtype ? wanted.type.dtype : SNUG_I64;
    bool found = test->info.field_count == 0;
    for (int32_t i = 0; i < test->info.field_count; i++) {
        if (strcmp(test->info.fields[i].name, wanted.name) == 0) {
            wanted.type = test->info.fields[i].type;
            found = true;
        }
    }
    wanted.type.dtype = dtype;
    wanted.type.shape[0] = 1;
    if (found)
        test->fields[test->field_count++] = wanted;
}

static snug_status open_failing(driver *test, const char *plugin, const consumer *model, const char *options,
                                int64_t failing)
{
    void *library = dlopen(json_text("%s/data_%s.so", SNUG_PLUGIN_DIR, plugin), RTLD_NOW | RTLD_NODELETE);
    const snug_plugin *(*plugin_main)(void) = NULL;
    assert_non_null(library);
    *(void **)&plugin_main = dlsym(library, "snug_plugin_main");
    dlclose(library);
    *test = (driver){.host = {.size = sizeof(snug_host),
                              .threads = 1,
                              .fail = host_fail,
                              .log = host_log,
                              .allocate = host_allocate,
                              .release = host_release,
                              .poll_cancel = host_poll_cancel,
                              .open_file = host_open_file,
                              .read_file = host_read_file,
                              .close_file = host_close_file},
                     .entry = plugin_main()->entries[0],
                     .info.size = sizeof(snug_data_info),
                     .request.size = sizeof(snug_read),
                     .failing_allocation = failing};
    test->table = test->entry->table;
    read_options(test, options);
    snug_model_info info = {.size = sizeof info,
                            .inputs = model->inputs,
                            .folder = model->folder,
                            .takes_packed_samples = model->takes_packed_samples,
                            .takes_shared_prefix = model->takes_shared_prefix,
                            .max_length = model->max_length};
    while (info.input_count < 4 && model->inputs[info.input_count].name)
        info.input_count++;
    const snug_data_context context = {sizeof context,     &info,        model->target.name,
                                       model->preparation, model->flags, model->loss_flags};
    const snug_status status = test->table->describe(&test->host, &context, &test->info);
    if (status != SNUG_OK)
        return status;
    for (int32_t i = 0; i < info.input_count; i++)
        choose_field(test, (snug_field){.name = model->inputs[i].name, .type = model->inputs[i].type});
    if (model->target.name)
        choose_field(test, model->target);
    return test->table->bind(&test->host, test->fields, test->field_count);
}

snug_status driver_open(driver *test, const char *plugin, const consumer *model, const char *options)
{
    return open_failing(test, plugin, model, options, 0);
}

snug_status driver_read(driver *test, const int64_t *indexes, int64_t count)
{
    const int64_t allocations = test->allocation_count;
    for (int32_t f = 0; f < test->field_count; f++) {
        const snug_field *field = &test->fields[f];
        const size_t bytes = (size_t)(count * snug_type_bytes(&field->type));
        free(test->arrays[f].data);
        test->arrays[f] = (snug_array){field->name, field->type, malloc(bytes)};
        test->arrays[f].type.shape[0] = count;
        memset(test->arrays[f].data, 0x5A, bytes);
    }
    test->request.indexes = indexes;
    test->request.count = count;
    test->request.arrays = test->arrays;
    const snug_status status = test->table->read(&test->host, &test->request, &test->count);
    assert_int_equal(test->allocation_count, allocations);
    for (int32_t f = 0; f < test->field_count && !(test->request.flags & SNUG_READ_MAY_PACK); f++)
        test->arrays[f].type.shape[0] = test->count;
    return status;
}

snug_status driver_read_range(driver *test, int64_t first, int64_t count)
{
    int64_t *indexes = calloc((size_t)count + 1, sizeof *indexes);
    for (int64_t i = 0; i < count; i++)
        indexes[i] = first + i;
    const snug_status status = driver_read(test, indexes, count);
    free(indexes);
    return status;
}

void driver_close(driver *test)
{
    if (test->entry->destroy)
        test->entry->destroy(&test->host);
    while (test->allocations)
        host_release(&test->host, test->allocations->memory);
    for (int32_t f = 0; f < test->field_count; f++)
        free(test->arrays[f].data);
}

const snug_array *driver_array(const driver *test, const char *name)
{
    for (int32_t f = 0; f < test->field_count; f++)
        if (strcmp(test->fields[f].name, name) == 0)
            return &test->arrays[f];
    fail_msg("the data has no field %s", name);
    abort();
}

double driver_value(const driver *test, const char *name, int64_t index)
{
    const snug_array *array = driver_array(test, name);
    switch (array->type.dtype) {
    case SNUG_F32: return ((const float *)array->data)[index];
    case SNUG_BF16: return snug_bf16_to_float(((const uint16_t *)array->data)[index]);
    case SNUG_F16: return snug_f16_to_float(((const uint16_t *)array->data)[index]);
    case SNUG_I64: return (double)((const int64_t *)array->data)[index];
    case SNUG_I32: return ((const int32_t *)array->data)[index];
    default: return ((const uint8_t *)array->data)[index];
    }
}

const char *driver_values(const driver *test, const char *name)
{
    char text[8192] = "";
    size_t used = 0;
    for (int64_t i = 0; i < snug_type_elements(&driver_array(test, name)->type) && used < sizeof text; i++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s%.7g", i ? " " : "", driver_value(test, name, i));
    return json_text("%s", text);
}

const char *driver_locate(driver *test, int64_t index)
{
    char text[512];
    test->table->locate(&test->host, index, text, sizeof text);
    return json_text("%s", text);
}

const char *driver_preparation(const driver *test)
{
    assert_non_null(test->info.preparation);
    return json_text("%s", test->info.preparation);
}

static snug_status load(driver *test, const char *plugin, const consumer *model, const char *options)
{
    const snug_status status = driver_open(test, plugin, model, options);
    const int64_t samples = test->info.samples;
    return status ? status : driver_read_range(test, 0, samples < 0 || samples > 64 ? 64 : samples);
}

void check_load(driver *test, const char *plugin, const consumer *model, const char *options, const char *words,
                const char *file, int line)
{
    const snug_status status = load(test, plugin, model, options);
    if (status != (words ? SNUG_BAD_INPUT : SNUG_OK)) {
        print_error("status %d: %s\n", status, test->message);
        _fail(file, line);
    }
    if (words) {
        check_contains(test->message, words, file, line);
        driver_close(test);
    } else if (test->peak_bytes > test->info.held_bytes + 4096) {
        print_error("it held %lld bytes, not %lld\n", (long long)test->peak_bytes, (long long)test->info.held_bytes);
        _fail(file, line);
    }
}

static int count_open_files(void)
{
    DIR *listing = opendir("/proc/self/fd");
    int count = 0;
    if (!listing)
        abort();
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

void check_allocation_failures(const char *plugin, const consumer *model, const char *options)
{
    const int open_files = count_open_files();
    driver test;
    int64_t failing = 0;
    do {
        const snug_status status = open_failing(&test, plugin, model, options, ++failing);
        if (status != SNUG_OK)
            assert_int_equal(status, SNUG_OUT_OF_MEMORY);
        else /* a library may do without */
            assert_int_equal(driver_read_range(&test, 0, 1), SNUG_OK);
        driver_close(&test);
        assert_int_equal(count_open_files(), open_files);
    } while (failing <= test.allocation_count);
}

static size_t damage(char *data, size_t bytes, uint64_t *seed)
{
    static const char telling[] = "\0\xFF\x7F\x80\x01\"\n\r,;.9-{[(";
    if (test_random_below(seed, 8) == 0)
        return (size_t)test_random_below(seed, (int64_t)bytes);
    for (int64_t count = 1 + test_random_below(seed, 3); count--;) {
        const int64_t span = test_random_below(seed, 2) && bytes > 256 ? 256 : (int64_t)bytes; /* headers matter most */
        const size_t offset = (size_t)test_random_below(seed, span);
        data[test_random_below(seed, 3) ? offset : bytes - 1 - offset] =
            test_random_below(seed, 2) ? (char)test_random(seed) : telling[test_random_below(seed, sizeof telling - 1)];
    }
    return bytes;
}

int check_corruptions(const char *plugin, const consumer *model, const char *options, const char *name, int rounds)
{
    const int open_files = count_open_files();
    size_t bytes;
    char *clean = read_whole_file(scratch_path("%s", name), &bytes), *damaged = malloc(bytes);
    int refused = 0;
    for (int round = 0; round < rounds; round++) {
        driver test;
        scratch_write(name, damaged, damage(memcpy(damaged, clean, bytes), bytes, &(uint64_t){(uint64_t)round << 32}));
        const snug_status status = load(&test, plugin, model, options);
        if (status != SNUG_OK && (status != SNUG_BAD_INPUT || !*test.message))
            fail_msg("round %d on %s gives status %d: %s", round, name, status, test.message);
        refused += status != SNUG_OK;
        driver_close(&test);
    }
    scratch_write(name, clean, bytes);
    free(clean);
    free(damaged);
    assert_int_equal(count_open_files(), open_files);
    return refused;
}

const char *scratch_text(const char *name, const char *text)
{
    return scratch_write(name, text, strlen(text));
}

void scratch_folder(const char *name)
{
    assert_int_equal(mkdir(scratch_path("%s", name), 0700), 0);
}
