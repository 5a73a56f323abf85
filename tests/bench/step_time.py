#!/usr/bin/env python3
"""Time a training step of Snug and of PyTorch in turn, on the same machine and threads.

    tests/bench/step_time.py build/release/bin/snug lenet resnet18 --peer path/to/python

Each --peer is a Python that has PyTorch (and torchvision or transformers for their models). The ratio is that of
the fastest peer, eager or compiled, to Snug.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    batch: int
    steps: int
    seq: int = 0


WORKLOADS = {
    "lenet": Workload(256, 200),
    "resnet18": Workload(16, 5),
    "resnet50": Workload(16, 3),
    "bert": Workload(8, 3, seq=128),
    "gpt2": Workload(4, 3, seq=256),
}
WARM_UP_STEPS = 2


def snug_ms(snug: str, model: str, precision: str, threads: int) -> float:
    work = WORKLOADS[model]
    manifest = {
        "model": {"use": "zoo", "name": model, **({"seq": work.seq} if work.seq else {})},
        "data": {"train": "synthetic"},
        "train": {"batch": work.batch, "steps": work.steps + WARM_UP_STEPS},
        "optimizer": {"use": "adamw", "lr": 1e-5} if work.seq else {"use": "sgd", "lr": 0.01, "momentum": 0.9},
        "precision": precision,
        "device": {"use": "cpu", "threads": threads},
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "manifest.json")
        path.write_text(json.dumps(manifest))
        lines = subprocess.check_output([snug, "train", str(path), "--json"], text=True).splitlines()
    times = [float(event["step_ms"]) for event in map(json.loads, lines) if event["event"] == "step"]
    return statistics.median(times[WARM_UP_STEPS:])


def peer_ms(python: str, model: str, precision: str, threads: int, mode: str) -> float:
    work = WORKLOADS[model]
    numbers = [work.batch, work.seq, WARM_UP_STEPS, work.steps, threads]
    command = [python, str(Path(__file__).with_name("torch_peer.py")), model, precision, mode, *map(str, numbers)]
    return float(subprocess.check_output(command, text=True).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug")
    parser.add_argument("models", nargs="+", choices=WORKLOADS)
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--modes", nargs="+", choices=["eager", "compiled"], default=["eager", "compiled"])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for model in args.models:
        ours = snug_ms(args.snug, model, args.precision, args.threads)
        print(f"{model}: Snug {ours:.1f} ms", flush=True)
        theirs = []
        for peer in args.peer:
            for mode in args.modes:
                theirs.append(peer_ms(peer, model, args.precision, args.threads, mode))
                print(f"{model}: {peer}, {mode}, {theirs[-1]:.1f} ms", flush=True)
        if theirs:
            print(f"{model}: Snug is {min(theirs) / ours:.2f} times as fast as PyTorch's best", flush=True)


if __name__ == "__main__":
    main()
