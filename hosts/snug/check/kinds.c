#include "kinds.h"

#include <snug/adapter.h>
#include <snug/checkpoint.h>
#include <snug/data.h>
#include <snug/device.h>
#include <snug/generator.h>
#include <snug/holdout.h>
#include <snug/kernel.h>
#include <snug/loss.h>
#include <snug/optimizer.h>
#include <snug/parallel.h>
#include <snug/precision.h>
#include <snug/quantizer.h>
#include <snug/report.h>
#include <snug/rewrite.h>
#include <snug/scaler.h>
#include <snug/schedule.h>
#include <snug/trainer.h>

static const kind kinds[] = {
    {"adapter", sizeof(snug_adapter), exercise_policy, {{"results", check_adapter}, {"chunks", check_adapter_chunks}}},
    {"checkpoint", offsetof(snug_checkpoint, place), exercise_checkpoint, {{"schedules", check_schedules}}},
    {"comm",
     sizeof(snug_comm),
     exercise_comm,
     {{"exchanges", check_comm_exchanges}, {"deadline", check_comm_deadline}}},
    {"data", sizeof(snug_data), exercise_data, {{"reads", check_data_reads}}},
    {"device",
     offsetof(snug_device, read_file),
     exercise_device,
     {{"memory", check_device_memory},
      {"threads", check_device_threads},
      {"offloading", check_device_offloading},
      {"results", check_device_training}}},
    {"holdout", sizeof(snug_holdout), exercise_holdout, {{"parts", check_holdout_parts}}},
    {"generator", sizeof(snug_generator), exercise_generator, {{"text", check_greedy_text}}},
    {"kernel",
     sizeof(snug_kernels),
     exercise_kernels,
     {{"bounds", check_kernel_bounds}, {"results", check_kernel_results}}},
    {"loss", sizeof(snug_loss), exercise_policy, {{"gradients", check_loss_gradients}, {"splits", check_loss_splits}}},
    {"model", sizeof(snug_model), exercise_model, {{"chunks", check_model_chunks}}},
    {"operator",
     sizeof(snug_operators),
     exercise_operators,
     {{"shapes", check_shape_rules}, {"gradients", check_gradient_rules}}},
    {"optimizer",
     offsetof(snug_optimizer, inspect),
     exercise_policy,
     {{"updates", check_optimizer_guards},
      {"descent", check_optimizer_descent},
      {"slots", check_optimizer_slots},
      {"slices", check_optimizer_slices},
      {"shards", check_optimizer_shards}}},
    {"parallel", sizeof(snug_parallel), exercise_parallel, {{"results", check_parallel}}},
    {"precision", sizeof(snug_precision), exercise_policy, {{"results", check_precision}}},
    {"quantizer", sizeof(snug_quantizer), exercise_quantizer, {{"chunks", check_quantizer_chunks}}},
    {"trainer", offsetof(snug_trainer, save), exercise_trainer, {{0}}},
    {"report", sizeof(snug_report), exercise_report, {{0}}},
    {"schedule", sizeof(snug_schedule), exercise_rate_schedule, {{"rates", check_schedule_rates}}},
    {"rewrite", sizeof(snug_rewrite), exercise_policy, {{"results", check_rewrite}}},
    {"scaler", sizeof(snug_scaler), exercise_policy, {{"results", check_scaler}, {"overflow", check_scaler_overflow}}},
};

const kind *find_kind(const char *name)
{
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    return NULL;
}
