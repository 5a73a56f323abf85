#include "manifest/settings.h"

#include <strings.h>

#define COUNT_FROM(least) .min = (least), .max = 1e15

static const snug_option top_keys[] = {
    SNUG_OPTION("plugins", STRINGS, NULL, .flags = SNUG_OPTION_PATH, .help = "paths of plugin files"),
    SNUG_OPTION("kernels", STRINGS, NULL, .help = "the kernel plugins, in order"),
    SNUG_OPTION("rewrites", STRINGS, NULL, .help = "the rewrite plugins, in order"),
    SNUG_OPTION("weights", STRING, NULL, .flags = SNUG_OPTION_PATH, .help = "a safetensors file to start from"),
    SNUG_OPTION("freeze", STRINGS, NULL, .help = "patterns of weights that do not train"),
    {0},
};

static const snug_option data_keys[] = {
    SNUG_OPTION("holdout", FLOAT, NULL, .min = 0, .max = 0.9, .help = "a share of the training data to evaluate on"),
    SNUG_OPTION("eval_samples", INT, NULL, COUNT_FROM(1), .help = "evaluate on at most this many"),
    SNUG_OPTION("fresh", BOOL, "false", .help = "train without what the weights record of their own data"),
    {0},
};

static const snug_option train_keys[] = {
    SNUG_OPTION("batch", INT, NULL, .min = 1, .max = 1 << 24, .help = "samples in a step"),
    SNUG_OPTION("steps", INT, NULL, .min = 1, .max = UINT32_MAX, .help = "the most steps of the run"),
    SNUG_OPTION("epochs", INT, NULL, .min = 1, .max = UINT32_MAX, .help = "the most passes over the data"),
    SNUG_OPTION("shuffle", BOOL, "true", .help = "take the samples in a new order each epoch"),
    SNUG_OPTION("sampling", STRING, "\"uniform\"", .choices = "uniform|balanced", .help = "of samples, or of classes"),
    SNUG_OPTION("seed", INT, "0", .min = 0, .max = INFINITY, .help = "of the first weights, the order and dropout"),
    SNUG_OPTION("clip_norm", FLOAT, NULL, .min = 1e-30, .max = INFINITY,
                .help = "the largest global norm of the gradients"),
    SNUG_OPTION("freeze_batch_norm", BOOL, "false", .help = "keep every running statistic as it is"),
    SNUG_OPTION("eval_every", INT, NULL, COUNT_FROM(1), .help = "steps between evaluations"),
    SNUG_OPTION("keep_best", BOOL, "false", .help = "save the weights with the best evaluation"),
    SNUG_OPTION("metric_for_best_model", STRING, "\"loss\"", .help = "what keep_best and patience follow, such as f1"),
    SNUG_OPTION("profile", BOOL, "false", .help = "time each kernel"),
    SNUG_OPTION("patience", INT, NULL, COUNT_FROM(1), .help = "stop after this many evaluations with no better one"),
    {0},
};

static const snug_option memory_keys[] = {
    SNUG_OPTION("offload_dir", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "a folder to which tensors may be offloaded"),
    SNUG_OPTION("early_update", BOOL, "false", .help = "update each weight as soon as its gradient is ready"),
    {0},
};

static const snug_option output_keys[] = {
    SNUG_OPTION("dir", STRING, NULL, .flags = SNUG_OPTION_PATH,
                .help = "the folder for weights, metrics and snapshots"),
    SNUG_OPTION("snapshot_every", INT, NULL, COUNT_FROM(0), .help = "steps between snapshots"),
    SNUG_OPTION("snapshot_minutes", FLOAT, "3", COUNT_FROM(0), .help = "the most time between snapshots"),
    SNUG_OPTION("keep_snapshots", INT, "3", COUNT_FROM(0), .help = "how many to keep"),
    SNUG_OPTION("tensorboard", BOOL, "false", .help = "also write TensorBoard's event files"),
    SNUG_OPTION("overwrite", BOOL, "false", .help = "start afresh in a folder that holds another run"),
    {0},
};

static const snug_option timed_swap_keys[] = {
    SNUG_OPTION("after_step", INT, NULL, .help = "the step that the swap follows", .flags = SNUG_OPTION_REQUIRED,
                COUNT_FROM(0)),
    {0},
};

const snug_option loss_keys[] = {
    SNUG_OPTION("output", STRING, NULL, .help = "the model's output; by default logits, or the only one"),
    SNUG_OPTION("target", STRING, "\"labels\"", .help = "the data's field"),
    {0},
};

const snug_option optimizer_keys[] = {
    SNUG_OPTION("lr_reference_batch", INT, NULL, .help = "multiplies every rate by train.batch divided by this",
                .min = 1, .max = INFINITY),
    {0},
};

const snug_option group_keys[] = {
    SNUG_OPTION("params", STRINGS, NULL, .help = "patterns of the weights' names", .flags = SNUG_OPTION_REQUIRED),
    {0},
};

const snug_section settings_sections[] = {{"", top_keys},          {"data", data_keys},
                                          {"train", train_keys},   {"memory", memory_keys},
                                          {"output", output_keys}, {"swaps", timed_swap_keys},
                                          {"loss", loss_keys},     {"optimizer", optimizer_keys},
                                          {"group", group_keys},   {0}};

static double unit_bytes(const char *unit)
{
    static const char prefixes[] = "kmgt";
    if (!unit[0] || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, unit[0] | 0x20);
    if (!prefix || (strcasecmp(unit + 1, "b") != 0 && strcasecmp(unit + 1, "ib") != 0))
        return 0;
    return pow(unit[2] ? 1024 : 1000, (double)(prefix - prefixes + 1));
}

static snug_status read_budget(const manifest *manifest, settings *out)
{
    const json_t *budget = manifest_get(manifest, "memory.budget");
    if (!budget)
        return SNUG_OK;
    double bytes = json_number_value(budget);
    if (json_is_string(budget)) {
        char *unit;
        bytes = strtod(json_string_value(budget), &unit);
        unit += strspn(unit, " ");
        if (strcmp(unit, "%") == 0 && bytes > 0 && bytes <= 1e6) {
            out->budget_share = bytes / 100;
            return SNUG_OK;
        }
        bytes *= unit_bytes(unit);
    }
    REFUSE_KEY_IF(!(bytes >= 1 && bytes < 0x1p62), manifest, "memory.budget",
                  "expected a positive number of bytes, a size such as \"512MiB\" or "
                  "\"2 GB\", or a share such as \"40%%\"");
    out->budget_bytes = json_is_integer(budget) ? json_integer_value(budget) : (int64_t)bytes;
    return SNUG_OK;
}

int64_t budget_in_bytes(const settings *settings, int64_t unconstrained_bytes)
{
    if (settings->budget_share > 0)
        return (int64_t)fmin(ceil(settings->budget_share * (double)unconstrained_bytes), 0x1p62);
    return settings->budget_bytes ? settings->budget_bytes : INT64_MAX;
}

int64_t swap_step(const json_t *swap)
{
    return (int64_t)json_number_value(json_object_get(swap, "after_step"));
}

static snug_status check_swaps(const manifest *manifest, pool *pool)
{
    const json_t *swaps = manifest_get(manifest, "swaps");
    REFUSE_KEY_IF(swaps && !json_is_array(swaps), manifest, "swaps",
                  "expected a list, such as [{\"after_step\": 500, \"checkpoint\": \"sqrt\"}]");
    for (size_t i = 0; i < json_array_size(swaps); i++) {
        const short_text place = format_short("swaps[%zu]", i);
        TRY(options_read(manifest, pool, place.text, json_array_get(swaps, i), timed_swap_keys, SWAPPABLE_KEYS,
                         &(snug_attrs){0}));
        REFUSE_KEY_IF(i > 0 && swap_step(json_array_get(swaps, i)) < swap_step(json_array_get(swaps, i - 1)), manifest,
                      place.text, "list the swaps in the order of their after_step");
    }
    return SNUG_OK;
}

snug_status settings_read(const manifest *manifest, pool *pool, settings *out)
{
    snug_attrs top, data, train, memory, output;
    TRY(options_read(
        manifest, pool, "", manifest->root, top_keys,
        "model|adapter|quantize|generator|trainer|loss|data|train|optimizer|precision|scaler|checkpoint|memory|device|"
        "parallel|comm|swaps|output|$schema",
        &top));
    TRY(options_read(manifest, pool, "data", manifest_get(manifest, "data"), data_keys, "train|eval|predict", &data));
    TRY(options_read(manifest, pool, "train", manifest_get(manifest, "train"), train_keys, "micro_batch", &train));
    TRY(options_read(manifest, pool, "memory", manifest_get(manifest, "memory"), memory_keys, "budget", &memory));
    TRY(options_read(manifest, pool, "output", manifest_get(manifest, "output"), output_keys, NULL, &output));
    *out = (settings){
        .plugins = snug_attr_get(top, "plugins"),
        .kernels = snug_attr_get(top, "kernels"),
        .rewrites = snug_attr_get(top, "rewrites"),
        .freeze = snug_attr_get(top, "freeze"),
        .weights = snug_attr_string(top, "weights"),
        .holdout = snug_attr_float(data, "holdout"),
        .eval_samples = snug_attr_int(data, "eval_samples"),
        .fresh_data = snug_attr_int(data, "fresh"),
        .batch = snug_attr_int(train, "batch"),
        .steps = snug_attr_int(train, "steps"),
        .epochs = snug_attr_int(train, "epochs"),
        .seed = snug_attr_int(train, "seed"),
        .shuffle = snug_attr_int(train, "shuffle"),
        .freeze_batch_norm = snug_attr_int(train, "freeze_batch_norm"),
        .keep_best = snug_attr_int(train, "keep_best"),
        .profile = snug_attr_int(train, "profile"),
        .clip_norm = snug_attr_float(train, "clip_norm"),
        .offload_dir = snug_attr_string(memory, "offload_dir"),
        .early_update = snug_attr_int(memory, "early_update"),
        .train = train,
        .output = output,
    };
    REFUSE_KEY_IF(out->holdout > 0 && manifest_get(manifest, "data.eval"), manifest, "data.holdout",
                  "give either this or data.eval, not both");
    TRY(read_budget(manifest, out));
    const json_t *micro = manifest_get(manifest, "train.micro_batch");
    const double samples = json_number_value(micro);
    const bool is_auto = !micro || (json_is_string(micro) && strcmp(json_string_value(micro), "auto") == 0);
    REFUSE_KEY_IF(!is_auto && (samples < 1 || samples > 1 << 24 || samples != floor(samples)), manifest,
                  "train.micro_batch", "expected \"auto\" or a whole number from 1 to %d", 1 << 24);
    out->micro_batch = (int64_t)samples;
    return check_swaps(manifest, pool);
}
