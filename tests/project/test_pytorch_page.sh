#!/usr/bin/env bash
# A small model trains with the settings of each row of docs/pytorch.md.
set -euo pipefail
snug=${1:?usage: test_pytorch_page.sh SNUG}
page=$(realpath "$(dirname "$0")/../../docs/pytorch.md")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

cat >manifest.json <<'END'
{
  "model": {"use": "zoo", "name": "bert", "layers": 2, "width": 16, "heads": 2, "vocabulary": 32, "seq": 8},
  "data": {"train": "synthetic", "eval": "synthetic"},
  "train": {"batch": 8, "steps": 2},
  "device": {"threads": 1},
  "output": {"dir": "run"}
}
END

rows=0
while IFS='|' read -r _ habit cell _; do
  flags=()
  # shellcheck disable=SC2016
  while read -r setting; do flags+=(--set "$setting"); done < <(grep -oP '`\K[a-z_.]+=[^`]+(?=`)' <<<"$cell")
  [ ${#flags[@]} -gt 0 ] || continue
  rm -rf run
  if ! "$snug" train manifest.json --json "${flags[@]}" >events || [ "$(grep -cE '"event": ?"step"' events)" -ne 2 ]; then
    echo "docs/pytorch.md: the settings for$habit do not train" >&2
    exit 1
  fi
  rows=$((rows + 1))
done < <(grep '^| ' "$page")
echo "$rows rows train"
[ "$rows" -gt 0 ]
