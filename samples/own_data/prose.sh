#!/bin/bash
# Fine-tunes GPT-2 on a text file, then prints how it continues a prompt.
# Usage: prose.sh [FILE [PROMPT [--set KEY=VALUE...]]]
# shellcheck source=samples/own_data/common.sh
source "$(dirname "$0")/common.sh"
settings=(--set "data.train.path=${1:-$here/../../docs/data.md}" "${@:3}")

fetch openai-community/gpt2 model.safetensors tokenizer.json
rm -rf "$work/prose"
snug train "$here/prose.json" "${settings[@]}"
snug generate "$here/prose.json" "${settings[@]}" --prompt "${2:-A file that is}" --tokens 40 --temperature 0.7
