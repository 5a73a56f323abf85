#!/usr/bin/env bash
# Cross-builds Snug for arm64 with no optional dependency. Under qemu it runs every Nth case of the kernels' table, where
# N is the argument or 11, trains LeNet, and compares the losses with those of build/dev. Debian's arm64 packages are
# unpacked in build/arm64, so the system gains no architecture.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/packages.sh
source cmake/packages.sh

install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
root=$PWD/build/arm64/root
if [ ! -f "$root/usr/include/cmocka.h" ]; then
  rm -rf "$root"
  mkdir -p build/arm64/apt/lists/partial
  (
    cd build/arm64/apt
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::Lists="$PWD/lists"
      -o Dir::State::Status=/dev/null -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" download libjansson4 libjansson-dev libxxhash0 libxxhash-dev libcmocka0 libcmocka-dev
    for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
    mv unpacked "$root"
  )
fi

export PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig
cmake -S . -B build/arm64 -G Ninja --log-level=WARNING --toolchain cmake/aarch64.cmake -DCMAKE_FIND_ROOT_PATH="$root" \
  -DCMAKE_C_FLAGS_RELEASE=-O1 -DSNUG_WERROR=ON -DSNUG_CUDA=OFF -DSNUG_BUILD_SAMPLES=OFF -DSNUG_BUILD_TESTS=ON
cmake --build build/arm64 --target snug_command operator_standard kernel_reference device_cpu model_zoo data_synthetic \
  loss_cross_entropy optimizer_adamw precision_fp32 scaler_none checkpoint_auto kernel_cpu optimizer_sgd \
  checkpoint_none trainer_standard test_kernels

emulated=(qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$root/usr/lib/aarch64-linux-gnu")
OMP_WAIT_POLICY=passive "${emulated[@]}" build/arm64/tests/bin/test_kernels --part "1/${1:-11}"

losses() {
  "$@" train samples/lenet.json --json --set 'data={"train": "synthetic", "eval": null}' \
    --set 'rewrites=[]' --set 'train={"batch": 4, "steps": 3}' --set optimizer.schedule=null |
    sed -n 's/.*"step".*"loss": \([^,]*\),.*/\1/p'
}
paste <(losses build/dev/bin/snug) <(losses "${emulated[@]}" build/arm64/bin/snug) |
  awk '{print} NF != 2 || ($1 - $2) ^ 2 > 1e-8 {wrong = 1} END {exit wrong || NR != 3}'
echo "arm64 gives the same losses."
