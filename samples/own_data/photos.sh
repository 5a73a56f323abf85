#!/bin/bash
# Fine-tunes ResNet-18 on a folder that has a folder of photos for each class, then classifies new photos.
# Usage: photos.sh FOLDER NEW_PHOTOS [--set KEY=VALUE...]
# shellcheck source=samples/own_data/common.sh
source "$(dirname "$0")/common.sh"
folder=${1:?name a folder with a folder of photos for each class}
new=${2:?name a photo, or a folder of photos, to classify}
shift 2

classes=$(find -L "$folder" -mindepth 1 -maxdepth 1 -type d ! -name '.*' | wc -l)
settings=(--set "data.train.path=$folder" --set "model.num_classes=$classes" "$@")
fetch timm/resnet18.a1_in1k model.safetensors
rm -rf "$work/photos"
snug train "$here/photos.json" "${settings[@]}"
snug predict "$here/photos.json" "${settings[@]}" --output - --input "$new"
