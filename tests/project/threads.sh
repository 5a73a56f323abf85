#!/usr/bin/env bash
# Runs the suites in which threads meet under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh

suites=(device local embedding in_code rank_files rank_faults wrapper)
plugins=(checkpoint_{auto,memory,none,recursive,sqrt} comm_local data_{arrays,synthetic} device_cpu kernel_{cpu,reference}
  loss_{cross_entropy,mse} model_{onnx,zoo} operator_standard optimizer_{adamw,sgd} parallel_{data,pipeline,tensor}
  precision_{auto,bf16,fp16,fp32,int16} rewrite_{composites,simplify} scaler_{dynamic,none,static}
  generator_sampling holdout_stratified report_{plugins,schema,tradeoff} schedule_{constant,cosine,linear,step,warmup}
  trainer_standard adapter_lora data_text model_huggingface)

install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
cmake --preset threads --log-level=WARNING
cmake --build build/threads --target "${suites[@]/#/test_}" test_budget test_zero "${plugins[@]}"
names="${suites[*]}"
export TSAN_OPTIONS="halt_on_error=1 suppressions=$PWD/tests/project/threads.supp"
tests/project/fixed_addresses.sh build/threads/tests/bin/test_budget '*offload*'
tests/project/fixed_addresses.sh build/threads/tests/bin/test_zero 'a_program_gives*'
tests/project/fixed_addresses.sh ctest --test-dir build/threads --output-on-failure --parallel "$(nproc)" --tests-regex "^(${names// /|})$"
