/* Gradients with no update. A batch that is split has its parts' gradients put together in the program's arrays. */
#pragma once

#include "passes/runner.h"

snug_status runner_gradients(const runner *runner, const snug_batch *batch, const snug_array *wanted, int32_t count,
                             snug_result *out);
