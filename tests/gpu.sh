#!/usr/bin/env bash
# Checks Snug on a real GPU in about six minutes, and goes on after a failure. docs/cuda.md says more.
#
#   tests/gpu.sh --prepare                              where packages can be installed: gathers build/gpu-kit
#   tests/gpu.sh [--logs FILE] [--rehearse] [STEP ...]  where there is a GPU, nvcc, CMake, PyTorch and that folder
#
# Steps, all by default: kernels training language sanitizers pytorch repeats budgets speed ranks
# The build comes first, and redoes only what changed. --logs names the archive of logs, build/gpu/logs.tgz by default.
# --rehearse needs no GPU: it takes the same steps on the emulation, at tiny sizes.
# PYTHON names a Python that has PyTorch, torchvision, transformers and PEFT.
set -uo pipefail
caller=$PWD
cd "$(dirname "$0")/.." || exit

STEPS=(kernels training language sanitizers pytorch repeats budgets speed ranks)
kit=$PWD/build/gpu-kit build=$PWD/build/gpu python=${PYTHON:-python3}
logs=$build/logs tests=$build/tests/bin snug=$build/bin/snug

# Copies a library and its headers, and describes them in a way that names no folder of this machine.
gather() {
  local module=$1 library=$2 header file name
  shift 2
  file=$(gcc -print-file-name="lib$library.so")
  name=$(objdump -p "$file" | awk '$1 == "SONAME" { print $2 }')
  cp -L "$file" "$kit/lib"
  cp -L "$file" "$kit/lib/$name"
  for header; do cp "$(gcc -M -include stdio.h -DPCRE2_CODE_UNIT_WIDTH=8 -include "$header" -x c /dev/null | grep -o "[^ ]*/$header" | head -n 1)" "$kit/include"; done
  # shellcheck disable=SC2016
  printf 'Name: %s\nDescription: %s\nVersion: %s\nCflags: -I${pcfiledir}/../../include\nLibs: -L${pcfiledir}/.. -l%s\n' \
    "$module" "$module" "$(pkg-config --modversion "$module")" "$library" >"$kit/lib/pkgconfig/$module.pc"
}

prepare() {
  set -e
  # shellcheck source=cmake/packages.sh
  source cmake/packages.sh
  install_packages gcc pkg-config libjansson-dev libxxhash-dev zlib1g-dev libnanopb-dev libcmocka-dev libpcre2-dev \
    libutf8proc-dev libjpeg-dev libpng-dev
  rm -rf "$kit"
  mkdir -p "$kit"/{bin,include,lib/pkgconfig}
  gather jansson jansson jansson.h jansson_config.h
  gather libxxhash xxhash xxhash.h
  gather zlib z zlib.h zconf.h
  gather cmocka cmocka cmocka.h
  gather libpcre2-8 pcre2-8 pcre2.h
  gather libutf8proc utf8proc utf8proc.h
  gather libjpeg jpeg jpeglib.h jconfig.h jmorecfg.h jerror.h
  gather libpng png png.h pngconf.h pnglibconf.h
  cp "$(gcc -print-file-name=libprotobuf-nanopb.a)" "$kit/lib"
  find /usr/include -maxdepth 2 \( -name pb.h -o -name pb_common.h -o -name 'pb_*code.h' \) -type f \
    -exec cp {} "$kit/include" \;
  cp -L "$(command -v pkg-config)" "$kit/bin/pkg-config"
  ldd "$kit/bin/pkg-config" | awk '/libpkgconf/ { print $3 }' | xargs -r cp -L -t "$kit/lib"
  echo "Take this folder along with the sources, to a Linux on $(uname -m) that is no older than this one:"
  du -sh "$kit"
}

# run NAME SECONDS COMMAND... runs it with a log of its own, and notes how it went.
run() {
  local name=$1 limit=$2 start=$SECONDS verdict=passed
  shift 2
  ! $rehearsal || limit=3600
  timeout --kill-after 5 "$limit" "$@" >"$logs/$name.log" 2>&1
  case $? in
    0) ;;
    124) verdict="FAILED: not done in $limit s" ;;
    *) verdict="FAILED with status $?" ;;
  esac
  printf '%-22s %s (%d s)\n' "$name" "$verdict" $((SECONDS - start)) | tee -a "$logs/summary"
  [ "$verdict" != passed ] || return 0
  grep -v '^\[ *\(RUN\|OK\) *\]' "$logs/$name.log" | tail -n 12 | cut -c 1-300 | sed 's/^/    /'
  return 1
}

skip() { printf '%-22s skipped: %s\n' "$1" "$2" | tee -a "$logs/summary"; }

# Checks that time nothing share the GPU, until `gather_runs`.
beside() { if $rehearsal; then run "$@"; else run "$@" & running+=($!); fi; }
gather_runs() { ((${#running[@]} == 0)) || wait "${running[@]}"; running=(); }

refuse() { echo "$1" >&2; exit 2; }

wanted() { [[ " ${chosen[*]} " == *" $1 "* ]]; }

build_snug() {
  local wheels options targets=(snug_gpu_checks)
  # What the toolkit lacks, PyTorch's wheels may have.
  wheels=$("$python" -c 'import glob, nvidia; print(*(f for p in nvidia.__path__ for f in glob.glob(p + "/*")), sep=";")' 2>/dev/null)
  options=(-DCMAKE_BUILD_TYPE=Release -DSNUG_BUILD_TESTS=ON -DSNUG_BUILD_SAMPLES=OFF "-DCMAKE_PREFIX_PATH=$kit"
    "-DPKG_CONFIG_EXECUTABLE=$kit/bin/pkg-config" "-DSNUG_CUDA_ARCHITECTURES=$architectures" "-DSNUG_CUDA_ROOTS=$wheels")
  ! $rehearsal || targets+=(snug_emulated_plugins)
  [ -e "$build/Makefile" ] || ! command -v ninja >/dev/null || options+=(-G Ninja)
  run configure 90 cmake -S . -B "$build" "${options[@]}" &&
    run build 400 cmake --build "$build" --parallel "$(nproc)" --target "${targets[@]}"
}

# In parts, as the CPU's side of it is slow.
check_kernels() {
  local part parts=$(($(nproc) / 2 + 1))
  ((parts < 8)) || parts=8
  for part in $(seq $parts); do beside "kernels-$part" 240 "$tests/test_kernels" --device cuda --part "$part/$parts"; done
  beside kernels-without-cudnn 240 "$tests/test_kernels" --device cuda --without-cudnn convolution
}

check_training() {
  beside training 240 "$tests/test_cuda_training" --thorough
  beside training-compiled 240 env SNUG_CUDA_COMPILE_FROM=0 "$tests/test_cuda_training" 'no_budget*'
}

check_language() { beside language 240 "$tests/test_language_on_cuda"; }

# A case of each kernel that shares memory between threads or uses the copy engine.
check_sanitizers() {
  local sanitize=(compute-sanitizer --error-exitcode 1 --report-api-errors no) tool
  local cases=('layer_norm([3,11,40]' 'matmul([1100,8]' 'matmul([2,131,264]' 'conv([3,24,9,7] last' '[1,1,70,64]')
  if $rehearsal || ! command -v compute-sanitizer >/dev/null; then
    skip sanitizers "they need a GPU and compute-sanitizer"
    return
  fi
  for tool in memcheck racecheck; do
    # racecheck does not follow the barriers in cuBLAS's own kernels.
    [ $tool = memcheck ] || sanitize+=(--kernel-name-exclude kns=nvjet)
    beside "$tool-compiled" 240 "${sanitize[@]}" --tool $tool "$tests/test_kernels" --device cuda "${cases[@]}"
    beside "$tool-training" 240 "${sanitize[@]}" --tool $tool "$tests/test_cuda_training" 'a_swap*'
  done
}

check_pytorch() {
  local model
  for model in resnet50 gpt2 lora; do beside "pytorch-$model" 180 "$python" tests/bench/gpu_compare.py "${bench[@]}" $model; done
}

check_repeats() { run repeats 120 "$python" tests/bench/gpu_repeat.py repeats "${bench[@]}"; }
check_budgets() { run budgets 180 "$python" tests/bench/gpu_repeat.py budgets "${bench[@]}"; }
check_speed() { run speed 600 "$python" tests/bench/gpu_time.py "${bench[@]}"; }

check_ranks() {
  if ((gpus < 2)) || [ ! -x "$tests/test_nccl_gpu" ]; then
    skip ranks "it needs NCCL and two GPUs"
    return
  fi
  $rehearsal || run nccl 120 "$tests/test_nccl_gpu"
  $rehearsal || run nccl-training 120 "$tests/test_nccl_training_gpu"
  run ranks 120 "$python" tests/bench/gpu_repeat.py ranks "${bench[@]}" gpt2
}

take() {
  local name
  for name; do if wanted "$name"; then "check_$name"; fi; done
  gather_runs
}

check() {
  local gpus=2 architectures=90-real bench=("$snug") running=() name
  [ -d "$kit" ] || refuse "There is no $kit: run tests/gpu.sh --prepare, and bring that folder."
  $rehearsal || command -v nvidia-smi >/dev/null || refuse "There is no nvidia-smi, and so no GPU. --rehearse needs none."
  if wanted pytorch || wanted speed; then
    "$python" -c 'import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))' \
      torch torchvision transformers peft ||
      refuse "The steps pytorch and speed need torch, torchvision, transformers and peft: set PYTHON to a Python with them."
  fi
  command -v nvcc >/dev/null || PATH=$PATH:/usr/local/cuda/bin
  export PKG_CONFIG_LIBDIR=$kit/lib/pkgconfig PKG_CONFIG_PATH='' LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export PYTHONUNBUFFERED=1 TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$build/torch} HF_HUB_OFFLINE=1 OMP_WAIT_POLICY=passive
  unset SNUG_PLUGIN_PATH
  rm -rf "$logs"
  mkdir -p "$logs"
  trap 'tar -C "$build" -czf "$archive" logs' EXIT
  if $rehearsal; then
    echo "This is a rehearsal on the emulation. It says nothing about a GPU." | tee "$logs/summary"
    export SNUG_PLUGIN_PATH=$build/tests/emulated SNUG_EMULATION=gpus=$gpus
    bench=(--rehearse "$snug")
  else
    run machine 20 nvidia-smi --query-gpu=name,compute_cap,memory.total,driver_version --format=csv,noheader || exit
    cat "$logs/machine.log"
    gpus=$(grep -c MiB "$logs/machine.log")
    architectures=$(sed -n 's/.*, \([0-9]*\)\.\([0-9]\), .* MiB.*/\1\2-real/p' "$logs/machine.log" | sort -u | paste -sd ';')
  fi
  if build_snug; then
    take kernels training language sanitizers
    take pytorch
    take repeats budgets speed ranks
  fi
  for name in "${STEPS[@]}"; do wanted "$name" || skip "$name" "it was not asked for"; done

  echo
  grep -hE '^(resnet50|gpt2|lora|The peak)' "$logs"/{pytorch-*,repeats,budgets,speed,ranks}.log 2>/dev/null
  echo
  grep FAILED "$logs/summary" || echo "Nothing failed in $SECONDS s."
  echo "The logs are in $archive"
  ! grep -q FAILED "$logs/summary"
}

rehearsal=false archive=$build/logs.tgz chosen=()
while (($#)); do
  case $1 in
    --prepare) prepare; exit ;;
    --help) sed -n '2,/^set /s/^# \?//p' tests/gpu.sh; exit ;;
    --rehearse) rehearsal=true ;;
    --logs)
      archive=$(cd "$caller" && realpath -q -- "${2-}")
      [[ ${2--} != -* && -n $archive && ! -d $archive && -w ${archive%/*}/ ]] ||
        refuse "--logs needs the name of a file, in a folder that exists and can be written."
      shift
      ;;
    *)
      [[ " ${STEPS[*]} " == *" $1 "* ]] || refuse "There is no step or option $1. See --help."
      chosen+=("$1")
      ;;
  esac
  shift
done
((${#chosen[@]})) || chosen=("${STEPS[@]}")
check
