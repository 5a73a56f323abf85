#!/usr/bin/env bash
# Fails if a folder includes what docs/architecture.md forbids it, or a plugin reaches into the core.
set -euo pipefail
shopt -s extglob
cd "${1:?usage: check_layers.sh ROOT}"

C_LIBRARY='@(assert|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|signal|std*|string|time).h'
POSIX='@(dirent|fcntl|fnmatch|glob|libgen|poll|strings|unistd|sys/*).h'

# The core's folders. Each may include only itself and those before it.
LAYERS=' base manifest plugin state graph compile schedule run data passes report session api '

# Whether FILE may include a header that is not the project's.
allows_outside() {
  # shellcheck disable=SC2053
  case $1 in
    abi/snug/dlpack.h) [[ $2 == dlpack/dlpack.h ]] ;;
    hosts/cpp/* | samples/*.cpp) [[ $2 == +([a-z_]) ]] ;; # the C++ library
    samples/*.cu) [[ $2 == cuda_runtime.h ]] ;;
    samples/serve.c) [[ $2 == @($C_LIBRARY|pthread.h) ]] ;;
    samples/ranks/*) [[ $2 == @($C_LIBRARY|mpi.h) ]] ;;
    abi/snug/names.h) [[ $2 == @($C_LIBRARY|fnmatch.h) ]] ;;
    abi/*) [[ $2 == $C_LIBRARY ]] ;;
    core/*) [[ $2 == @($C_LIBRARY|$POSIX|jansson.h|xxhash.h|dlfcn.h|link.h|pthread.h|semaphore.h) ]] ;;
    plugins/common/cuda.h) [[ $2 == @($C_LIBRARY|cuda_runtime_api.h) ]] ;;
    plugins/common/thread.h) [[ $2 == pthread.h ]] ;;
    plugins/common/json_file.h | plugins/common/safetensors.h) [[ $2 == @($C_LIBRARY|jansson.h) ]] ;;
    hosts/snug/check/*) [[ $2 == @($C_LIBRARY|$POSIX|dlfcn.h|malloc.h|pthread.h) ]] ;;
    hosts/* | samples/* | plugins/common/*) [[ $2 == @($C_LIBRARY|$POSIX) ]] ;;
    plugins/*) [[ $2 != dlfcn.h ]] ;;
  esac
}

# Whether FILE may include the project's file TARGET.
allows_inside() {
  local top kind name
  IFS=/ read -r top kind name _ <<<"$1"
  case $top in
    abi) [[ $2 == abi/* ]] ;;
    core)
      IFS=/ read -r top name _ <<<"$2"
      [[ $top == abi || ($top == core && $LAYERS == *" $kind "* && "${LAYERS%% "$kind" *} $kind " == *" $name "*) ]]
      ;;
    hosts) [[ $2 == @(abi|hosts/"$kind")/* ]] ;;
    samples) [[ $2 == @(abi|hosts/cpp|samples)/* ]] ;;
    plugins) [[ $2 == @(abi|plugins/common|plugins/"${kind/holdout/data}"/shared|plugins/"$kind"/"$name")/* ]] ;;
  esac
}

faults=0
while IFS=: read -r file line text; do
  if [[ ! $text =~ include[[:space:]]*([\"\<])([^\"\>]+) ]]; then
    echo "$file:$line: an include must name its file"
    faults=$((faults + 1))
    continue
  fi
  header=${BASH_REMATCH[2]} target=
  IFS=/ read -r top kind name _ <<<"$file"
  folders=(abi hosts/cpp plugins "$top/$kind/$name" . core)
  [ "${BASH_REMATCH[1]}" = '<' ] || folders=("${file%/*}" "${folders[@]}")
  for folder in "${folders[@]}"; do
    if [ -f "$folder/$header" ]; then
      target=${folder#./}/$header
      [[ $target != *./* ]] || target=$(realpath --relative-to=. "$target")
      break
    fi
  done
  if [ -n "$target" ]; then allows_inside "$file" "$target"; else allows_outside "$file" "$header"; fi || {
    echo "$file:$line: may not include $header"
    faults=$((faults + 1))
  }
done < <(grep -rnE --include='*.[ch]' --include='*.cu' --include='*.cuh' --include='*.[ch]pp' \
  '^[[:space:]]*#[[:space:]]*include' abi core hosts plugins samples)

[ "$faults" -eq 0 ]
