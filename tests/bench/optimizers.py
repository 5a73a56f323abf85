#!/usr/bin/env python3
"""Time each optimizer's update of a model's weights, in Snug and in PyTorch, and print the table of docs/optimizers.md.

    tests/bench/optimizers.py build/release/bin/snug --threads 2 gpt2 resnet18

Run it with a Python that has PyTorch. Its time is that of the better of its implementations, and for adamw8bit, which
it lacks, that of its fused AdamW. Neither time includes the gradients' norms.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

CORES = os.sched_getaffinity(0)  # before PyTorch's OpenMP may bind this thread to one

import torch  # noqa: E402

MODELS = {
    "gpt2": {"layers": 2, "vocabulary": 4096, "seq": 4},
    "resnet18": {},
}
OPTIMIZERS = ["adamw", "adamw8bit", "adafactor", "muon"]
STEPS = 4


def time_snug(snug: str, model: str, optimizer: str, threads: int) -> tuple[float, dict[str, list[int]]]:
    """Gives the milliseconds, and the shape of each tensor in a snapshot."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = {
            "model": {"use": "zoo", "name": model, **MODELS[model]},
            "data": {"train": "synthetic"},
            "train": {"batch": 2, "steps": STEPS},
            "optimizer": optimizer,
            "device": {"threads": threads},
            "output": {"dir": "run"},
        }
        (folder / "m.json").write_text(json.dumps(manifest))
        command = [snug, "train", str(folder / "m.json"), "--profile", "--output", str(folder / "trace.json")]
        bound = os.sched_getaffinity(0)
        os.sched_setaffinity(0, CORES)
        subprocess.run(command, check=True, capture_output=True)
        os.sched_setaffinity(0, bound)
        with next((folder / "run").glob("**/*.snug")).open("rb") as snapshot:
            header = json.loads(snapshot.read(int.from_bytes(snapshot.read(8), "little")))
        steps: dict[int, float] = defaultdict(float)
        checked = set()  # a weight's first norm in a step is that of its gradient
        for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
            step, node = (event.get("args", {}).get(key) for key in ("step", "node"))
            if event["name"] == "norm" and (step, node) not in checked:
                checked.add((step, node))
            elif node in header:
                steps[step] += event["dur"] / 1e3
    return min(steps.values()), {key: entry["shape"] for key, entry in header.items() if "shape" in entry}


def peers(optimizer: str, shapes: dict[str, list[int]]) -> list[list[torch.optim.Optimizer]]:
    def weights(slot: str, *, flat: bool = False) -> list[torch.Tensor]:
        names = [key.split("/", 2)[2] for key in shapes if key.startswith(f"optimizer/{slot}/")]
        made = [torch.randn(shapes[name]).flatten(1) if flat else torch.randn(shapes[name]) for name in names]
        for weight in made:
            weight.grad = torch.randn_like(weight)
        return made

    if optimizer == "adafactor":
        return [[torch.optim.Adafactor(weights("variance_steps"), foreach=foreach)] for foreach in (False, True)]
    adamw = torch.optim.AdamW(weights("step") + weights("state_steps"), fused=True)
    return [[adamw, torch.optim.Muon(weights("momentum_average", flat=True))] if optimizer == "muon" else [adamw]]


def time_step(optimizers: list[torch.optim.Optimizer]) -> float:
    start = time.perf_counter()
    for optimizer in optimizers:
        optimizer.step()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug")
    parser.add_argument("models", nargs="+", choices=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--optimizers", nargs="+", choices=OPTIMIZERS, default=OPTIMIZERS)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| Model | Optimizer | Snug, ms | PyTorch, ms |\n| --- | --- | --- | --- |")
    for model in arguments.models:
        for optimizer in arguments.optimizers:
            ours, shapes = time_snug(arguments.snug, model, optimizer, arguments.threads)
            theirs = min(time_step(peer) for peer in peers(optimizer, shapes) for _ in range(STEPS - 1))
            print(f"| `{model}` | `{optimizer}` | {ours:.1f} | {theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
