#!/usr/bin/env python3
"""Give a folder that holds only a config.json random bfloat16 weights, for measuring speed and memory."""

import argparse
import json
import math
import random
import struct
import subprocess
import tempfile
from pathlib import Path

POOL_ELEMENTS = 1_000_003  # a prime, so that no two rows are alike


def list_weights(snug: str, folder: Path) -> dict[str, list[int]]:
    manifest = {
        "model": {"use": "huggingface", "path": str(folder.resolve()), "seq": 2},
        "data": {"train": "synthetic"},
        "train": {"batch": 1, "steps": 1},
    }
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(manifest, file)
        file.flush()
        said = subprocess.run([snug, "plan", file.name, "--tasks", "--json"], stdout=subprocess.PIPE, check=True)
    events = map(json.loads, said.stdout.splitlines())
    return {event["name"]: event["shape"] for event in events if event["event"] == "weight"}


def bfloat16(number: float) -> bytes:
    return struct.pack("<f", number)[2:]


def write(path: Path, shapes: dict[str, list[int]]) -> None:
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    draw = random.Random(0)
    pool = b"".join(bfloat16(draw.gauss(0, 0.02)) for _ in range(POOL_ELEMENTS))
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for name, shape in shapes.items():
            left, start = 2 * math.prod(shape), 2 * draw.randrange(POOL_ELEMENTS)
            source = pool if len(shape) > 1 else bfloat16(name.endswith("weight")) * POOL_ELEMENTS
            while left:
                left -= file.write(source[start : start + left])
                start = 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snug")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    weights = args.folder / "model.safetensors"
    if weights.exists():
        parser.error(f"{weights} exists")
    write(weights, list_weights(args.snug, args.folder))
