/* What most tests need: cmocka, a runtime whose events and allocations are recorded, and scratch files. */
#ifndef SUPPORT_HARNESS_H
#define SUPPORT_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <snug/snug.h>
#include <stdatomic.h>

#undef fail /* cmocka's macro would hide the slots of that name in the ABI */
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

/* A runtime, with a record of what it did. It must not move while it is open. */
typedef struct harness {
    snug_runtime *runtime;
    char *events; /* a line each, as "name key=value key=value" */
    size_t events_length;
    atomic_llong allocations, live_bytes, peak_bytes;
    long long failing_allocation; /* counted from 1; 0 for none */
} harness;

/* Creates the runtime and parses a manifest in which ' stands for ". Paths are relative to the scratch folder. */
void harness_open(harness *test, const char *format, ...) SNUG_PRINTF(2);
/* Opens a file of tests/onnx/fixtures with the manifest beside it, and with the roles that it leaves in doubt. */
void harness_open_export(harness *test, const char *path);
/* Only creates it, and lets the given allocation fail. */
snug_status harness_create(harness *test, long long failing_allocation);
/* Destroys the runtime and checks that it freed all it allocated. */
void harness_close(harness *test);

/* A field of the nth event of that name, where -1 is the last. Fails the test if there is none. */
double harness_number(const harness *test, const char *event, int nth, const char *field);
int harness_count(const harness *test, const char *event);

#define assert_ok(test, call) harness_check(test, call, SNUG_OK, "", __FILE__, __LINE__)
/* The call must give this status, and a message that holds `words`. */
#define assert_fails(test, call, status, words) harness_check(test, call, status, words, __FILE__, __LINE__)
void harness_check(const harness *test, snug_status got, snug_status wanted, const char *words, const char *file,
                   int line);

#define assert_near(got, wanted, tolerance) check_near(got, wanted, tolerance, __FILE__, __LINE__)
void check_near(double got, double wanted, double tolerance, const char *file, int line);

#define assert_contains(text, words) check_contains(text, words, __FILE__, __LINE__)
void check_contains(const char *text, const char *words, const char *file, int line);

/* Formats text in which ' stands for ". Like the paths below, it lasts until the program ends. */
const char *json_text(const char *format, ...) SNUG_PRINTF(1);
/* A path in a folder that is removed when the program ends. */
const char *scratch_path(const char *format, ...) SNUG_PRINTF(1);
const char *scratch_write(const char *name, const void *data, size_t bytes);
/* The caller frees the contents, which a zero byte follows. `out_bytes` may be NULL. */
char *read_whole_file(const char *path, size_t *out_bytes);

/* A small seeded generator, for property tests. */
uint64_t test_random(uint64_t *state);
int64_t test_random_below(uint64_t *state, int64_t limit);
/* In [-1, 1). */
float test_random_float(uint64_t *state);

#endif
