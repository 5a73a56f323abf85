#!/usr/bin/env bash
# The checks of includes and calls must pass a sound tree, and catch each kind of breach.
set -euo pipefail
check=$(realpath "$(dirname "$0")/check_layers.sh")
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cd "$tree"
mkdir -p abi/snug core/{base,graph,session,stray} hosts/snug samples plugins/{common,loss/{shared,a,b},data/shared}
touch abi/snug/base.h core/{base,graph,session}/own.h plugins/{common/emit,loss/shared/terms,loss/b/own,data/shared/file}.h
printf '#include %s\n' '<snug/base.h>' '"common/emit.h"' '"loss/shared/terms.h"' '<zlib.h>' >plugins/loss/a/a.c
printf '#include "%s/own.h"\n' base graph >core/graph/a.c
"$check" .

while read -r file header; do
  echo "#include $header" >"$file"
  if "$check" . >output || ! grep -q "^$file:1: " output; then
    echo "not caught: $file includes $header"
    exit 1
  fi
  rm "$file"
done <<'BREACHES'
abi/snug/x.h <unistd.h>
abi/snug/x.h "../../core/graph/own.h"
core/x.c <cublas_v2.h>
core/x.c <omp.h>
core/graph/x.c "session/own.h"
core/base/x.c "../graph/own.h"
core/stray/x.c "base/own.h"
core/x.c "common/emit.h"
core/x.c "../plugins/common/emit.h"
hosts/snug/x.c <jansson.h>
hosts/snug/x.c "../../core/graph/own.h"
samples/x.c "common/emit.h"
plugins/loss/a/x.c "../../../core/graph/own.h"
plugins/loss/a/x.c <core/graph/own.h>
plugins/loss/a/x.c "../b/own.h"
plugins/loss/a/x.c "data/shared/file.h"
plugins/loss/a/x.c SOME_MACRO
plugins/common/x.c "loss/shared/terms.h"
BREACHES

echo 'void b(void); void a(void) { b(); }' >a.c
echo 'void c(void); void b(void) { c(); }' >b.c
echo 'void a(void); void c(void) { a(); }' >c.c
cc -c a.c b.c c.c
"${check%/*}/check_calls.sh" a.o b.o
if "${check%/*}/check_calls.sh" a.o b.o c.o 2>/dev/null; then
  echo "not caught: a cycle of calls"
  exit 1
fi
