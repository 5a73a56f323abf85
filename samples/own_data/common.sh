# shellcheck shell=bash
# What the samples in this folder share. Downloads and results go to build/own_data.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(cd "$here/../.." && pwd)/build/own_data
mkdir -p "$work"

# Runs the command that samples/quickstart.sh builds, or the one that SNUG names.
snug() {
    "${SNUG:-$here/../../build/release/bin/snug}" "$@"
}

# fetch REPOSITORY FILE... downloads from Hugging Face, once.
fetch() {
    local repository=$1 file
    shift
    for file in "$@"; do
        local path=$work/$repository/$file
        [[ -e $path ]] && continue
        echo "Downloading $repository/$file" >&2
        curl --fail --location --progress-bar --create-dirs --output "$path.part" \
            "https://huggingface.co/$repository/resolve/main/$file"
        mv "$path.part" "$path"
    done
}
