#!/bin/bash
# Fine-tunes BERT on labelled sentences, then classifies new ones.
# For your own: sentences.sh --set data.train.path=FILE.jsonl --set model.num_classes=N
# shellcheck source=samples/own_data/common.sh
source "$(dirname "$0")/common.sh"

fetch google-bert/bert-base-uncased model.safetensors tokenizer.json
rm -rf "$work/sentences"
printf '%s\n' "The kettle broke within a week." "Best boots I have ever owned!" >"$work/new_sentences.txt"
snug train "$here/sentences.json" "$@"
snug predict "$here/sentences.json" "$@" --output - --input "$work/new_sentences.txt"
