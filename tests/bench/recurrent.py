#!/usr/bin/env python3
"""Time a training step of recurrent layers beside PyTorch's, on one thread and in turn, and print a table.

Each figure is CPU time in milliseconds, so that other work on the machine counts for little. Snug trains PyTorch's
export, and its figure is the difference between a short run and a long one.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

CLASSES = 10
WARM_UP = 2


@dataclass
class Job:
    cell: str
    batch: int
    steps: int
    features: int
    width: int
    layers: int
    repeats: int


JOBS = [
    Job("LSTM", 1, 100, 16, 64, 1, 1000),
    Job("LSTM", 1, 100, 128, 512, 1, 50),
    Job("LSTM", 4, 8192, 1, 32, 1, 100),
    Job("LSTM", 64, 28, 28, 128, 1, 100),
    Job("LSTM", 32, 128, 256, 256, 2, 20),
    Job("LSTM", 64, 32, 1024, 1024, 1, 4),
    Job("GRU", 1, 100, 16, 64, 1, 300),
    Job("GRU", 32, 128, 256, 256, 2, 20),
    Job("RNN", 32, 128, 256, 256, 2, 20),
]


class Classifier(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.body = getattr(nn, job.cell)(job.features, job.width, job.layers, batch_first=True)
        self.head = nn.Linear(job.width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        last = self.body(x)[1]
        logits: Tensor = self.head((last[0] if isinstance(last, tuple) else last)[-1])
        return logits


def torch_ms(job: Job, model: Classifier, x: Tensor) -> float:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    labels = torch.randint(CLASSES, (job.batch,))
    for step in range(WARM_UP + job.repeats):
        if step == WARM_UP:
            start = time.process_time()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return 1000 * (time.process_time() - start) / job.repeats


def snug_seconds(snug: str, folder: Path, batch: int, steps: int) -> float:
    manifest = {
        "model": {"use": "onnx", "path": "model.onnx"},
        "data": {"train": "synthetic"},
        "optimizer": "adamw",
        "train": {"batch": batch, "steps": steps},
        "device": {"use": "cpu", "threads": 1},
    }
    (folder / "m.json").write_text(json.dumps(manifest))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([snug, "train", folder / "m.json"], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def snug_ms(job: Job, snug: str, folder: Path) -> float:
    short, long = (snug_seconds(snug, folder, job.batch, WARM_UP + steps) for steps in (0, job.repeats))
    return 1000 * (long - short) / job.repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snug")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as Snug does; gradients fade along a sequence
    warnings.simplefilter("ignore")
    print("| Cell | Batch × steps | Inputs | Units × layers | Snug | PyTorch | Speed-up |\n|" + " --- |" * 7)
    for job in JOBS:
        model, x = Classifier(job), torch.randn(job.batch, job.steps, job.features)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            torch.onnx.export(model, (x,), folder / "model.onnx", dynamo=False, input_names=["x"])
            ours, theirs = snug_ms(job, arguments.snug, folder), torch_ms(job, model, x)
        shape = f"{job.cell} | {job.batch} × {job.steps} | {job.features} | {job.width} × {job.layers}"
        print(f"| {shape} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
