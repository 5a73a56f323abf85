#include "support/harness.h"

#include <ftw.h>
#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct kept_text {
    struct kept_text *next;
    char *text;
} kept_text;

static kept_text *kept_texts;
static char scratch_folder[4096];
static pid_t scratch_owner;

/* Workspaces grow with the thread count, so the sizes that tests expect hold for two cores on any machine. */
__attribute__((constructor)) static void keep_to_two_cores(void)
{
    cpu_set_t allowed, chosen;
    CPU_ZERO(&chosen);
    const int current = sched_getcpu();
    if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed))
        return;
    for (int i = 0; i < CPU_SETSIZE && CPU_COUNT(&chosen) < 2; i++)
        if (CPU_ISSET((current + i) % CPU_SETSIZE, &allowed))
            CPU_SET((current + i) % CPU_SETSIZE, &chosen);
    sched_setaffinity(0, sizeof chosen, &chosen);
}

static char *keep(char *text)
{
    kept_text *kept = malloc(sizeof *kept);
    if (!kept || !text)
        abort();
    *kept = (kept_text){kept_texts, text};
    kept_texts = kept;
    return text;
}

static char *keep_formatted(const char *format, va_list arguments)
{
    char *text = NULL;
    return keep(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

static const char *swap_quotes(char *text)
{
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return text;
}

const char *json_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = keep_formatted(format, arguments);
    va_end(arguments);
    return swap_quotes(text);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    if (getpid() == scratch_owner)
        nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *format, ...)
{
    if (!scratch_owner) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/snug-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_folder));
        scratch_owner = getpid();
        atexit(remove_scratch_folder);
    }
    va_list arguments;
    va_start(arguments, format);
    const char *name = keep_formatted(format, arguments);
    va_end(arguments);
    char *path = NULL;
    return keep(asprintf(&path, "%s/%s", scratch_folder, name) < 0 ? NULL : path);
}

const char *scratch_write(const char *name, const void *data, size_t bytes)
{
    const char *path = scratch_path("%s", name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
    return path;
}

char *read_whole_file(const char *path, size_t *out_bytes)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        fail_msg("cannot open %s", path);
        abort();
    }
    fseek(file, 0, SEEK_END);
    const size_t bytes = (size_t)ftell(file);
    fseek(file, 0, SEEK_SET);
    char *contents = calloc(bytes + 1, 1);
    assert_int_equal(fread(contents, 1, bytes, file), bytes);
    fclose(file);
    if (out_bytes)
        *out_bytes = bytes;
    return contents;
}

static void print_field(FILE *line, const snug_attr *field)
{
    fprintf(line, " %s=", field->name);
    if (field->type == SNUG_ATTR_INT || field->type == SNUG_ATTR_BOOL)
        fprintf(line, "%" PRId64, field->integer);
    else if (field->type == SNUG_ATTR_FLOAT)
        fprintf(line, "%.17g", field->real);
    else if (field->type == SNUG_ATTR_STRING)
        fputs(field->data, line);
    for (int32_t i = 0; i < field->count; i++) {
        if (field->type == SNUG_ATTR_INTS)
            fprintf(line, "%s%" PRId64, i ? "," : "", ((const int64_t *)field->data)[i]);
        else if (field->type == SNUG_ATTR_FLOATS)
            fprintf(line, "%s%.9g", i ? "," : "", ((const double *)field->data)[i]);
        else if (field->type == SNUG_ATTR_STRINGS)
            fprintf(line, "%s%s", i ? "," : "", ((const char *const *)field->data)[i]);
    }
}

static void record_event(void *user, const char *event, snug_attrs fields)
{
    harness *test = user;
    char *text = NULL;
    size_t length = 0;
    FILE *line = open_memstream(&text, &length);
    fputs(event, line);
    for (int32_t i = 0; i < fields.count; i++)
        print_field(line, &fields.items[i]);
    fputc('\n', line);
    fclose(line);
    char *grown = realloc(test->events, test->events_length + length + 1);
    if (!grown)
        abort();
    test->events = grown;
    memcpy(test->events + test->events_length, text, length + 1);
    test->events_length += length;
    free(text);
}

static void *counted_allocate(void *user, int64_t bytes)
{
    harness *test = user;
    void *memory = NULL;
    if (++test->allocations == test->failing_allocation || posix_memalign(&memory, 64, (size_t)bytes))
        return NULL;
    const long long live = atomic_fetch_add(&test->live_bytes, bytes) + bytes;
    if (live > test->peak_bytes)
        test->peak_bytes = live;
    return memory;
}

static void counted_release(void *user, void *memory, int64_t bytes)
{
    ((harness *)user)->live_bytes -= bytes;
    free(memory);
}

snug_status harness_create(harness *test, long long failing_allocation)
{
    *test = (harness){.events = calloc(1, 1), .failing_allocation = failing_allocation};
    const snug_config config = {sizeof config, test, record_event, counted_allocate, counted_release};
    return snug_create(&config, &test->runtime);
}

void harness_open(harness *test, const char *format, ...)
{
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    va_list arguments;
    va_start(arguments, format);
    const char *manifest = swap_quotes(keep_formatted(format, arguments));
    va_end(arguments);
    assert_ok(test, snug_parse_manifest(test->runtime, manifest, scratch_path(".")));
}

void harness_open_export(harness *test, const char *path)
{
    const char *name = strrchr(path, '/') + 1, *folder = json_text("%.*s", (int)(name - path), path);
    assert_int_equal(harness_create(test, 0), SNUG_OK);
    assert_ok(test, snug_read_manifest(test->runtime, json_text("%smanifest.json", folder)));
    assert_ok(test, snug_set(test->runtime, "model.use", "onnx"));
    assert_ok(test, snug_set(test->runtime, "model.path", path));
    if (strstr(name, "script") && access(json_text("%sroles.json", folder), F_OK) == 0) {
        char *roles = read_whole_file(json_text("%sroles.json", folder), NULL);
        assert_ok(test, snug_set(test->runtime, "model.roles", roles));
        free(roles);
    }
}

void harness_close(harness *test)
{
    snug_destroy(test->runtime);
    free(test->events);
    assert_int_equal(test->live_bytes, 0);
}

static const char *find_event(const harness *test, const char *event, int nth, int *out_count)
{
    const size_t length = strlen(event);
    const char *found = NULL;
    *out_count = 0;
    for (const char *line = test->events; *line; line = strchr(line, '\n') + 1) {
        if (strncmp(line, event, length) != 0 || (line[length] != ' ' && line[length] != '\n'))
            continue;
        if (nth < 0 || nth == *out_count)
            found = line;
        ++*out_count;
    }
    return found;
}

int harness_count(const harness *test, const char *event)
{
    int count;
    find_event(test, event, -1, &count);
    return count;
}

double harness_number(const harness *test, const char *event, int nth, const char *field)
{
    int count;
    char key[100];
    snprintf(key, sizeof key, " %s=", field);
    const char *line = find_event(test, event, nth, &count);
    const char *place = line ? memmem(line, strcspn(line, "\n"), key, strlen(key)) : NULL;
    if (place)
        return strtod(place + strlen(key), NULL);
    fail_msg("event %s number %d (of %d) has no field %s", event, nth, count, field);
    return NAN;
}

void harness_check(const harness *test, snug_status got, snug_status wanted, const char *words, const char *file,
                   int line)
{
    const char *message = got ? snug_error_message(test->runtime) : "";
    if (got == wanted && strstr(message, words))
        return;
    print_error("wanted status %d with \"%s\", got %d: %s\n", wanted, words, got, message);
    _fail(file, line);
}

void check_near(double got, double wanted, double tolerance, const char *file, int line)
{
    if (fabs(got - wanted) <= tolerance)
        return;
    print_error("%.9g is not within %.3g of %.9g\n", got, tolerance, wanted);
    _fail(file, line);
}

void check_contains(const char *text, const char *words, const char *file, int line)
{
    if (strstr(text, words))
        return;
    print_error("\"%s\" is not in: %.2000s\n", words, text);
    _fail(file, line);
}

uint64_t test_random(uint64_t *state)
{
    uint64_t mixed = *state += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBU;
    return mixed ^ mixed >> 31;
}

int64_t test_random_below(uint64_t *state, int64_t limit)
{
    return (int64_t)(test_random(state) % (uint64_t)limit);
}

float test_random_float(uint64_t *state)
{
    return (float)(test_random(state) >> 40) / 8388608.0F - 1;
}

#ifdef __SANITIZE_ADDRESS__
/* With glibc 2.36, GCC 12's leak check can misjudge where a loaded library's thread-local storage lies, and then
 * crashes at exit. It finds that storage without the interception too. */
SNUG_API const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}
#endif
