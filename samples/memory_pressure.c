/* A host that trains in the background of its real work. When that work needs memory, the host shrinks Snug's
 * budget between two steps, and grows it again afterwards. The losses are those of a run that never did. */
#include <inttypes.h>
#include <snug/snug.h>
#include <stdio.h>
#include <stdlib.h>

#define MIB (INT64_C(1) << 20)
#define ALLOWANCE (160 * MIB) /* for the host's work and for training, together */

static const char manifest[] =
    "{\"model\": {\"use\": \"zoo\", \"name\": \"cifar_resnet\", \"depth\": 20},"
    " \"data\": {\"train\": \"synthetic\"}, \"train\": {\"batch\": 64}, \"optimizer\": \"sgd\"}";

/* A refused budget comes with one that would be met. */
static void on_event(void *minimum, const char *event, snug_attrs fields)
{
    if (strcmp(event, "error") == 0)
        *(int64_t *)minimum = snug_attr_int(fields, "minimum_bytes");
}

static snug_status set_budget(snug_runtime *runtime, int64_t bytes)
{
    char changes[100];
    snprintf(changes, sizeof changes, "{\"memory\": {\"budget\": %" PRId64 "}}", bytes);
    return snug_swap(runtime, changes);
}

static long resident_mib(void)
{
    long kib = 0;
    char line[100];
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "VmRSS:", 6) == 0)
            kib = strtol(line + 6, NULL, 10);
    if (status)
        fclose(status);
    return kib / 1024;
}

int main(void)
{
    /* What the host's own work needs at each step. A real one might watch /proc/pressure/memory instead. */
    static const int64_t demands[] = {0, 0, 115 * MIB, 115 * MIB, 158 * MIB, 0};
    int64_t minimum = 0;
    const snug_config config = {.size = sizeof config, .user = &minimum, .on_event = on_event};
    snug_runtime *runtime;
    if (snug_create(&config, &runtime))
        return EXIT_FAILURE;
    snug_status status = snug_parse_manifest(runtime, manifest, NULL);
    for (size_t i = 0; i < sizeof demands / sizeof *demands && !status; i++) {
        int64_t budget = ALLOWANCE - demands[i];
        if (i == 0 || demands[i] != demands[i - 1])
            status = set_budget(runtime, budget);
        if (status == SNUG_OVER_BUDGET) {
            printf("refused: %s\n", snug_error_message(runtime));
            status = set_budget(runtime, budget = minimum);
        }
        snug_result result = {.size = sizeof result};
        if (!status && !(status = snug_step(runtime, NULL, &result)))
            printf("budget %3" PRId64 " MiB, resident %3ld MiB, loss %.6f\n", budget / MIB, resident_mib(),
                   result.loss);
    }
    if (status)
        fprintf(stderr, "%s\n", snug_error_message(runtime));
    snug_destroy(runtime);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
