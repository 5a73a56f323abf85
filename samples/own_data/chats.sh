#!/bin/bash
# Fine-tunes SmolLM2-135M-Instruct on a file of chats with LoRA, and prints its answer to a question before and after.
# The chats beside this script, which a language model wrote, teach it about Snug.
# Usage: chats.sh [FILE [QUESTION [--set KEY=VALUE...]]]
# shellcheck source=samples/own_data/common.sh
source "$(dirname "$0")/common.sh"
settings=(--set "data.train.path=${1:-$here/chats.jsonl}" "${@:3}")
question=${2:-So what is this Snug thing?}

answer() {
    snug generate "$here/chats.json" "${settings[@]}" --chat --prompt "$question" --tokens 60 "$@"
}

fetch HuggingFaceTB/SmolLM2-135M-Instruct config.json generation_config.json model.safetensors tokenizer.json \
    tokenizer_config.json
rm -rf "$work/chats"
before=$(answer --set output.dir=null)
snug train "$here/chats.json" "${settings[@]}"
after=$(answer)
printf '\nQuestion: %s\nBefore:   %s\nAfter:    %s\n' "$question" "$before" "$after"
