/* Evaluation and prediction: forward passes, in chunks that fit the budget. */
#pragma once

#include "passes/runner.h"

/* With no batch, the first and the last go over the manifest's data. */
snug_status runner_evaluate(const runner *runner, const snug_batch *batch, snug_evaluation *out);
snug_status runner_predict(const runner *runner, const snug_batch *batch, snug_array *outputs, int32_t count);
snug_status runner_predict_each(const runner *runner, const snug_batch *batch, snug_prediction_fn *receive, void *user);
