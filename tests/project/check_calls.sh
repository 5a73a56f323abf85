#!/usr/bin/env bash
# Fails if the object files call each other in a cycle, which tsort then lists.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: check_calls.sh OBJECT..." >&2; exit 2; }

nm --print-file-name --portability "$@" |
  awk '$3 ~ /^[BDRT]$/ { home[$2] = $1 }
       $3 == "U" { uses[$1 " " $2] }
       END { for (use in uses) { split(use, part); if (part[2] in home) print part[1], home[part[2]] } }' |
  tsort >/dev/null
