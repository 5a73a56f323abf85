/* Learns online, from batches that the program makes itself: is a point inside a circle?
 *
 *     cc embed.c $(pkg-config --cflags --libs snug) */
#include <snug/snug.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 64, STEPS = 600 };

static const char manifest[] =
    "{\"model\": {\"use\": \"zoo\", \"name\": \"mlp\", \"inputs\": 2, \"width\": 32, \"depth\": 2, \"num_classes\": 2},"
    " \"optimizer\": {\"use\": \"adam\", \"lr\": 0.01}}";

static void observe(float points[BATCH][2], int64_t labels[BATCH])
{
    for (int i = 0; i < BATCH; i++) {
        const float x = (float)rand() / (float)RAND_MAX * 2 - 1, y = (float)rand() / (float)RAND_MAX * 2 - 1;
        points[i][0] = x;
        points[i][1] = y;
        labels[i] = x * x + y * y < 0.6F;
    }
}

static snug_status learn(snug_runtime *runtime)
{
    float points[BATCH][2], scores[2];
    int64_t labels[BATCH];
    const snug_array arrays[] = {{"x", {SNUG_F32, 2, {BATCH, 2}}, points}, {"labels", {SNUG_I64, 1, {BATCH}}, labels}};
    const snug_batch batch = {arrays, 2};
    snug_result result = {.size = sizeof result};

    snug_status status = snug_parse_manifest(runtime, manifest, NULL);
    for (int step = 1; step <= STEPS && !status; step++) {
        observe(points, labels);
        status = snug_step(runtime, &batch, &result);
        if (!status && step % 100 == 0)
            printf("step %d: loss %.3f\n", step, result.loss);
    }
    observe(points, labels);
    if (status || (status = snug_evaluate(runtime, &batch, &result)))
        return status;
    printf("accuracy on new points: %.0f%%\n", result.accuracy * 100);

    float point[] = {0.1F, -0.2F};
    const snug_array question = {"x", {SNUG_F32, 2, {1, 2}}, point};
    snug_array answer = {"logits", {SNUG_F32, 2, {1, 2}}, scores};
    status = snug_predict(runtime, &(snug_batch){&question, 1}, &answer, 1);
    if (!status)
        printf("(0.1, -0.2) is %s the circle\n", scores[1] > scores[0] ? "inside" : "outside");
    return status;
}

int main(void)
{
    snug_runtime *runtime;
    if (snug_create(NULL, &runtime))
        return EXIT_FAILURE;
    const snug_status status = learn(runtime);
    if (status)
        fprintf(stderr, "%s\n", snug_error_message(runtime));
    snug_destroy(runtime);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
