#!/usr/bin/env bash
# The installed tree works after it is moved: the command, pkg-config and the CMake package.
set -euo pipefail
source_dir=$1 build_dir=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cmake --install "$build_dir" --prefix first >/dev/null
mv first moved
library=$(dirname "$(find "$work/moved" -name libsnug.so)")

moved/bin/snug plugins --json >plugins.jsonl
grep -q "\"path\": \"$library/snug/kernel_cpu.so\"" plugins.jsonl
if grep -F -e broken_plugin -e "$build_dir" plugins.jsonl; then exit 1; fi
moved/bin/snug train "$source_dir/samples/lenet.json" --set train.steps=2 --set data.eval=null | grep 'step 2/2'

echo "The library exports only snug_ names, and a plugin only its entry."
if nm -D --defined-only "$library/libsnug.so" | grep -v ' snug_'; then exit 1; fi
for plugin in "$library"/snug/*.so; do
  if nm -D --defined-only "$plugin" | grep -v ' snug_plugin_main$'; then exit 1; fi
  if readelf -d "$plugin" | grep libsnug; then exit 1; fi
done

read -ra flags < <(PKG_CONFIG_PATH=$library/pkgconfig pkg-config --cflags --libs snug)
cc -std=c11 "$source_dir/samples/embed.c" "${flags[@]}" -Wl,-rpath,"$library" -o embed
./embed | tee embed.txt
grep -qE 'accuracy on new points: (9[0-9]|100)%' embed.txt
grep -q 'is inside the circle' embed.txt

mkdir project
cat >project/CMakeLists.txt <<CMAKE
cmake_minimum_required(VERSION 3.21)
project(host C)
find_package(Snug REQUIRED)
add_executable(host "$source_dir/samples/memory_pressure.c")
target_link_libraries(host Snug::snug)
CMAKE
cmake -S project -B project/build -G Ninja -DCMAKE_PREFIX_PATH="$work/moved" >/dev/null
cmake --build project/build >/dev/null
project/build/host | tee host.txt
grep -q '^refused: .* cannot be met' host.txt
echo "Lowering the budget gives memory back to the system."
mapfile -t resident < <(awk '/^budget/ {print $5}' host.txt)
[ $((resident[1] - resident[3])) -ge 30 ] && [ $((resident[5] - resident[3])) -ge 30 ]
