/* Operators and kernels, on examples of each operator. */
#include "examples.h"
#include "guard.h"
#include "kinds.h"

#include <math.h>
#include <snug/kernel.h>
#include <stdlib.h>

/* Of a loss or a weight's change, between two kernels for one node. */
#define ROUNDING 1e-3

typedef struct example_list {
    example *items;
    int count;
    bool remarks; /* on the operators that have no example */
} example_list;

/* ---- Runtimes ---- */

/* The operators of the subject's file, with its kernels for the CPU. */
static snug_runtime *open_with_file(const void *how)
{
    snug_runtime *runtime = open_example(how);
    add_with_operators(runtime, NULL);
    for (const snug_entry *const *entry = tested.plugin->entries; *entry; entry++)
        if (is_kind(*entry, "kernel"))
            must(runtime, snug_add_entry(runtime, *entry, NULL));
    return runtime;
}

static const char *device_of_kernels(void)
{
    const char *name = ((const snug_kernels *)tested.entry->table)->device;
    if (!name[0])
        skip("it has no device, and only runs other plugins' kernels");
    return name;
}

static snug_runtime *on_kernels(snug_runtime *runtime, bool guarded)
{
    static const snug_entry *device;
    device = device ? device : installed_entry("device", device_of_kernels());
    const bool cpu = strcmp(device->name, "cpu") == 0;
    set(runtime, "device", "{'use': '%s'%s}", device->name, cpu ? ", 'threads': 2" : "");
    if (!cpu)
        set(runtime, "kernels", "null");
    const snug_entry *entry = tested.entry;
    if (guarded) {
        const snug_plugin *guard = guard_plugin(&(snug_plugin){.entries = &device},
                                                &(snug_plugin){.entries = (const snug_entry *[]){entry, NULL}});
        must(runtime, snug_add_entry(runtime, guard->entries[0], NULL));
        entry = guard->entries[1];
    } else {
        must(runtime, snug_add_entry(runtime, device, NULL));
    }
    add_with_operators(runtime, entry);
    return runtime;
}

/* Skips the check on a machine that lacks the kernels' device. */
static void require_device(const char *name)
{
    snug_runtime *runtime = open_small_model(MLP);
    must(runtime, snug_add_entry(runtime, installed_entry("device", name), NULL));
    set(runtime, "device", "{'use': '%s'}", name);
    set(runtime, "kernels", "[]");
    set(runtime, "model", "'no model'");
    snug_plan(runtime);
    if (!strstr(snug_error_message(runtime), "no model"))
        skip("its device cannot start here: %s", snug_error_message(runtime));
    snug_destroy(runtime);
}

/* ---- Examples ---- */

static bool lacks_kernel(snug_runtime *runtime, snug_status status)
{
    return status == SNUG_BAD_INPUT && strstr(snug_error_message(runtime), "no kernel takes it");
}

/* Finds inputs on which the example has a finite loss and gradient. Returns why it cannot be run, or NULL. */
static const char *settle_inputs(example *node)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        node->positive = attempt;
        const staging how = {node, SNUG_F32, false, true};
        snug_runtime *runtime = open_with_file(&how);
        training run;
        const snug_status status = try_training(runtime, 1, &run);
        const bool finite = !status && isfinite(run.losses[0]), unserved = lacks_kernel(runtime, status);
        if (status && status != SNUG_NOT_FINITE && !unserved)
            must(runtime, status);
        if (status)
            snug_destroy(runtime);
        forget(&run);
        if (finite || unserved)
            return finite ? NULL : "no kernel for the CPU";
    }
    return "no finite result";
}

/* With `runnable`, only those that `settle_inputs` can run. */
static void add_examples(example_list *list, const snug_entry *entry, bool runnable)
{
    int untried = 0;
    for (const snug_operator *const *table = ((const snug_operators *)entry->table)->tables; *table; table++)
        for (const snug_operator *op = *table; op->size; op = next_operator(op)) {
            example found[MOST_EXAMPLES];
            const int count = find_examples(entry->name, op, found), before = list->count;
            const char *reason = "no inputs found";
            if (!(list->items = realloc(list->items, (size_t)(list->count + MOST_EXAMPLES) * sizeof *found)))
                flunk("there is no room for the examples");
            for (int i = 0; i < count; i++)
                if (!runnable || !(reason = settle_inputs(&found[i])))
                    list->items[list->count++] = found[i];
            if (list->count == before && list->remarks)
                remark("%s%s (%s)", untried++ ? ", " : "not tried: ", op->name, reason);
        }
}

/* Found once in a process, so that they do not count as a leak. */
static const example_list *examples_for_operators(bool remarks)
{
    static example_list list;
    list.remarks = remarks;
    if (!list.items)
        add_examples(&list, tested.entry, true);
    if (list.count == 0)
        skip("none of its operators can be run on the CPU on inputs that the checker can find");
    return &list;
}

static const example_list *examples_for_kernels(void)
{
    static example_list list;
    if (list.items)
        return &list;
    require_device(device_of_kernels());
    const bool on_cpu = strcmp(device_of_kernels(), "cpu") == 0;
    for (const snug_entry *const *entry = tested.plugin->entries; *entry; entry++)
        if (is_kind(*entry, "operator"))
            add_examples(&list, *entry, on_cpu);
    const int own = list.count;
    add_examples(&list, installed_entry("operator", "standard"), false);
    /* One example of each, so that a logarithm or a root is tried too. */
    for (int i = own; i < list.count; i++)
        list.items[i].positive = i == own || list.items[i].op != list.items[i - 1].op;
    return &list;
}

/* ---- Operators ---- */

void check_shape_rules(void)
{
    example_list list = {0};
    add_examples(&list, tested.entry, false);
    if (list.count == 0)
        skip("no shape rule takes any inputs that the checker can find");
    /* The runtime checks the types that gradient rules and decompositions give. */
    for (int i = 0; i < list.count; i++)
        settle_inputs(&list.items[i]);
    free(list.items);
}

/* A view may stop gradients on purpose, as `detach` does. */
static bool stops_gradients(const staging *how)
{
    training run = train(open_with_file(how), 1);
    const bool stops =
        run.tensor_count > 0 && memcmp(run.before, run.after, (size_t)run.tensors[0].count * sizeof(float)) == 0;
    forget(&run);
    return stops;
}

/* An attribute that changes no result is there to change the gradient, as an embedding's padding index is. */
static bool varies_only_gradients(const staging *how)
{
    if (!how->node->varied.type)
        return false;
    example plain = *how->node;
    plain.attribute_count -= !plain.replaced.type;
    for (int32_t i = 0; i < plain.attribute_count; i++)
        plain.attributes[i] = plain.attributes[i].name == plain.varied.name ? plain.replaced : plain.attributes[i];
    const staging before = {&plain, how->dtype, how->transposed, how->all_outputs};
    training runs[2] = {train(open_with_file(how), 1)};
    snug_runtime *runtime = open_with_file(&before);
    const snug_status status = try_training(runtime, 1, &runs[1]);
    if (status)
        snug_destroy(runtime);
    const bool same = !status && runs[0].losses[0] == runs[1].losses[0];
    forget(&runs[0]);
    forget(&runs[1]);
    return same;
}

void check_gradient_rules(void)
{
    const example_list *list = examples_for_operators(true);
    for (const example *node = list->items; node < list->items + list->count; node++) {
        const staging how = {node, SNUG_F32, false, false};
        if ((node->op->gradient || node->op->decompose) && !(node->op->view && stops_gradients(&how)) &&
            !varies_only_gradients(&how))
            expect_true_gradients(open_with_file, &how);
    }
}

static uint64_t hash_examples(const example_list *list, bool on_subject)
{
    uint64_t hash = 0;
    for (int i = 0; i < list->count; i++) {
        if (i > 0 && list->items[i].op == list->items[i - 1].op)
            continue;
        const staging how = {&list->items[i], SNUG_F32, false, true};
        snug_runtime *runtime = on_subject ? on_kernels(open_example(&how), false) : open_with_file(&how);
        set(runtime, "optimizer.lr", "1e-5");
        training run;
        const snug_status status = try_training(runtime, 3, &run);
        must(runtime, status == SNUG_NOT_FINITE || lacks_kernel(runtime, status) ? SNUG_OK : status);
        if (status)
            snug_destroy(runtime);
        hash = hash_training(hash, run);
    }
    return hash;
}

uint64_t exercise_operators(void)
{
    return hash_examples(examples_for_operators(false), false);
}

/* ---- Kernels ---- */

uint64_t exercise_kernels(void)
{
    return hash_examples(examples_for_kernels(), true);
}

/* An example that overflows, or whose operator refuses 16 bits, has been tried as far as it goes. */
static void run_under_guard(const staging *how)
{
    snug_runtime *runtime = on_kernels(open_example(how), true);
    training run;
    const snug_status status = try_training(runtime, 1, &run);
    const bool excused = status == SNUG_NOT_FINITE || lacks_kernel(runtime, status) ||
                         (status == SNUG_BAD_INPUT && how->dtype != SNUG_F32);
    must(runtime, excused ? SNUG_OK : status);
    if (status)
        snug_destroy(runtime);
    forget(&run);
}

void check_kernel_bounds(void)
{
    const example_list *list = examples_for_kernels();
    for (int i = 0; i < list->count; i++) {
        run_under_guard(&(staging){&list->items[i], SNUG_F32, false, true});
        run_under_guard(&(staging){&list->items[i], i % 2 ? SNUG_F16 : SNUG_F32, true, true});
    }
    for (small_model model = 0; (int)model < SMALL_MODELS; model++) {
        doing("training %s", small_model_name(model));
        training run = train(on_kernels(open_small_model(model), true), 1);
        forget(&run);
    }
}

/* The file's own operators have an oracle only if they decompose. */
static void compare_with_reference(const staging *how)
{
    snug_runtime *oracle = open_example(how);
    add_with_operators(oracle, NULL);
    training wanted;
    if (try_training(oracle, 1, &wanted))
        snug_destroy(oracle);
    else if (isfinite(wanted.losses[0]))
        expect_alike(train(on_kernels(open_example(how), false), 1), &wanted, ROUNDING, "on the `reference` kernels");
    forget(&wanted);
}

void check_kernel_results(void)
{
    const example_list *list = examples_for_kernels();
    for (int i = 0; i < list->count; i++)
        compare_with_reference(&(staging){&list->items[i], SNUG_F32, i % 2, true});
    for (small_model model = 0; (int)model < SMALL_MODELS; model++) {
        doing("training %s", small_model_name(model));
        training wanted = train(open_small_model(model), 1);
        expect_alike(train(on_kernels(open_small_model(model), false), 1), &wanted, ROUNDING,
                     "on the `reference` kernels");
        forget(&wanted);
    }
}
