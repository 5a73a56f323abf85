#!/usr/bin/env bash
# Fuzzes each parser, or those named, with libFuzzer under ASan and UBSan.
#
#     tests/fuzz/run.sh [SECONDS [TARGET...]]
#
# An input that shows a fault is left in build/fuzz/findings. Mend the fault, and move it to tests/fuzz/findings.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh

seconds=${1:-300}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] ||
  targets=(manifest onnx safetensors snapshot numpy idx csv tokenizer template examples pairs model_config
    shard_index adapter_config data_record gguf_vocabulary metrics)

install_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" clang libclang-rt-dev libomp-dev
cmake --preset fuzz --log-level=WARNING
cmake --build build/fuzz --target fuzzer
cd build/fuzz
status=0
for target in "${targets[@]}"; do
  mkdir -p findings "corpus/$target"
  SNUG_FUZZ_TARGET=$target SNUG_FUZZ_CORPUS=corpus/$target tests/fuzz/fuzzer "corpus/$target" \
    -max_total_time="$seconds" -max_len=16384 -timeout=60 -artifact_prefix="findings/$target-" \
    -print_final_stats=1 >"$target.log" 2>&1 || status=1
  echo "$target: $(grep -E 'SUMMARY|^Done' "$target.log")"
done
exit $status
