"""PyTorch's side of wide.py: wide_peer.py CACHE THREADS.

It prints the names of the cases, and then answers each line `prepare NAME` or `time NAME` with that case's rows.
"""

import dataclasses
import functools
import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_model, save_model
from torch import Tensor, nn
from torch.nn import functional as F
from wide_cases import Case, Row, typical_ms
from wide_models import MODELS, Job
from wide_readers import READERS

sys.path.append(str(Path(__file__).resolve().parents[2] / "hosts" / "pytorch"))

Rows = Iterator[tuple[Row, Callable[[], object]]]
RATE = 1e-4
SMALL_BATCH = 2  # batch norm needs two samples


class Trainee:
    """A model with its batch, as PyTorch runs it, and the same as files for Snug."""

    def __init__(self, name: str, cache: Path) -> None:
        torch.manual_seed(0)
        self.job: Job = MODELS[name]()
        self.model, self.inputs = self.job.model, list(self.job.inputs.values())
        self.modes = [(part, part.training) for part in self.model.modules()]
        self.batch = len(self.inputs[0])
        folder = cache / name
        if not (folder / "batch.npz").exists():
            self.write(folder)
        self.labels = torch.from_numpy(np.load(folder / "batch.npz")["labels"])
        if self.job.channels_last:
            self.model.to(memory_format=torch.channels_last)
            self.inputs = [x.contiguous(memory_format=torch.channels_last) for x in self.inputs]
        self.manifest = {
            "model": {"use": "onnx", "path": f"../{name}/model.onnx", "self_test": "skip"},
            "loss": {"use": "cross_entropy", "class_axis": self.job.class_axis},
            "optimizer": {"use": "adamw", "lr": RATE},
        }

    def write(self, folder: Path) -> None:
        import snug_export

        folder.mkdir(exist_ok=True)
        snug_export.export(self.model, self.job.inputs, folder / "model.onnx")
        with torch.no_grad():
            shape = self.model(*self.inputs).movedim(self.job.class_axis, -1).shape
        arrays = self.job.inputs | {"labels": torch.randint(shape[-1], shape[:-1])}
        np.savez(folder / "batch.npz", **{name: tensor.numpy() for name, tensor in arrays.items()})

    def samples(self, count: int, length: int | None = None) -> tuple[list[Tensor], Tensor]:
        return [x[:count, :length] for x in self.inputs], self.labels[:count]

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self.job.class_axis == -1:
            return F.cross_entropy(logits.flatten(0, -2), labels.flatten())
        return F.cross_entropy(logits, labels)

    def adamw(self) -> list[Any]:
        return [torch.optim.AdamW(self.model.parameters(), RATE, fused=True)]

    def stepper(self, optimizers: list[Any], count: int, length: int | None = None) -> Callable[[], float]:
        inputs, labels = self.samples(count, length)
        for part, mode in self.modes:
            part.training = mode

        def step() -> float:
            loss = self.loss(self.model(*inputs), labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            return float(loss.item())

        return step

    def evaluator(self, count: int) -> Callable[[], object]:
        inputs, labels = self.samples(count)
        self.model.eval()

        def evaluate() -> object:
            with torch.inference_mode():
                logits = self.model(*inputs)
                return self.loss(logits, labels).item(), (logits.argmax(self.job.class_axis) == labels).sum().item()

        return evaluate

    def predictor(self) -> Callable[[], object]:
        inputs, _ = self.samples(1)
        self.model.eval()

        def predict() -> object:
            with torch.inference_mode():
                return self.model(*inputs)

        return predict


def model_rows(folder: Path) -> Rows:
    trainee = Trainee(folder.name, folder.parent)
    manifest, large, optimizers = trainee.manifest, trainee.batch, trainee.adamw()
    if large > SMALL_BATCH:
        yield Row(f"step {SMALL_BATCH}", "step", manifest, SMALL_BATCH), trainee.stepper(optimizers, SMALL_BATCH)
    job = {"data": {"train": {"use": "arrays", "path": "batch.npz"}}, "train": {"batch": large}}
    yield Row(f"train {large}", "train", manifest | job), trainee.stepper(optimizers, large)
    yield Row(f"evaluate {large}", "evaluate", manifest, large), trainee.evaluator(large)
    yield Row("predict 1", "predict", manifest, 1), trainee.predictor()


def shape_rows(folder: Path) -> Rows:
    trainee = Trainee("short_texts", folder.parent)
    (folder / "batch.npz").write_bytes((folder.parent / "short_texts" / "batch.npz").read_bytes())
    optimizers = trainee.adamw()
    for count in (10, 70, 120):
        lengths = list(range(4, 4 + count))
        steps = [trainee.stepper(optimizers, SMALL_BATCH, length) for length in lengths]
        row = Row(f"steps of {count} lengths", "step", trainee.manifest, SMALL_BATCH, lengths)
        yield row, functools.partial(lambda calls: [call() for call in calls], steps)


def muon(weights: list[nn.Parameter]) -> list[Any]:
    matrices = weights[:-2:2]
    others = [weight for weight in weights if not any(weight is matrix for matrix in matrices)]
    return [torch.optim.Muon(matrices, RATE), torch.optim.AdamW(others, RATE, fused=True)]


# Snug's options, and PyTorch's fastest optimizer of that kind. It has none in 8 bits.
OPTIMIZERS: dict[str, tuple[dict[str, Any], Callable[[list[nn.Parameter]], list[Any]]]] = {
    "sgd": ({"momentum": 0.9}, lambda weights: [torch.optim.SGD(weights, RATE, 0.9, fused=True)]),
    "adam": ({}, lambda weights: [torch.optim.Adam(weights, RATE, fused=True)]),
    "adamw": ({}, lambda weights: [torch.optim.AdamW(weights, RATE, fused=True)]),
    "adamw8bit": ({}, lambda weights: [torch.optim.AdamW(weights, RATE, fused=True)]),
    "adafactor": ({}, lambda weights: [torch.optim.Adafactor(weights, RATE)]),
    "muon": ({}, muon),
}


def optimizer_rows(folder: Path) -> Rows:
    options, make = OPTIMIZERS[folder.name]
    for model in ("narrow_mlp", "wide_mlp"):
        trainee = Trainee(model, folder.parent)
        manifest = trainee.manifest | {"optimizer": {"use": folder.name, "lr": RATE} | options}
        manifest |= {"data": {"train": {"use": "arrays", "path": f"../{model}/batch.npz"}}, "train": {"batch": 8}}
        yield Row(model, "train", manifest), trainee.stepper(make(list(trainee.model.parameters())), 8)


def save_safely(path: str, write: Callable[[str], object]) -> None:
    """As Snug does: the old file or the new one is there whole, even after a power cut."""

    def sync(name: str) -> None:
        descriptor = os.open(name, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)

    write(f"{path}.draft")
    sync(f"{path}.draft")
    os.rename(f"{path}.draft", path)
    sync(os.path.dirname(path))


def file_rows(folder: Path) -> Rows:
    name = folder.name.removeprefix("files_")
    trainee = Trainee(name, folder.parent)
    (folder / "batch.npz").write_bytes((folder.parent / name / "batch.npz").read_bytes())
    model, manifest, (optimizer,) = trainee.model, trainee.manifest, trainee.adamw()
    trainee.stepper([optimizer], SMALL_BATCH)()
    weights, snapshot = str(folder / "peer.safetensors"), str(folder / "peer.pt")

    def save_weights() -> None:
        save_safely(weights, lambda draft: save_model(model, draft))

    def save_snapshot() -> None:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        save_safely(snapshot, functools.partial(torch.save, state))

    def load_snapshot() -> None:
        saved = torch.load(snapshot)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])

    def start() -> None:
        fresh = MODELS[name]().model.eval()
        load_model(fresh, weights)
        with torch.inference_mode():
            fresh(*trainee.samples(1)[0])

    yield Row("save weights", "save_weights", manifest, SMALL_BATCH), save_weights
    yield Row("load weights", "load_weights", manifest, SMALL_BATCH), lambda: load_model(model, weights)
    yield Row("save snapshot", "save_snapshot", manifest, SMALL_BATCH), save_snapshot
    yield Row("load snapshot", "load_snapshot", manifest, SMALL_BATCH), load_snapshot
    yield Row("open and predict", "start", manifest, 1), start


CASES: dict[str, Case] = {
    **dict.fromkeys(MODELS, model_rows),
    "shapes": shape_rows,
    **dict.fromkeys(OPTIMIZERS, optimizer_rows),
    **READERS,
    **dict.fromkeys(("files_narrow_mlp", "files_roberta"), file_rows),
}


def main() -> None:
    cache = Path(sys.argv[1])
    torch.set_num_threads(int(sys.argv[2]))
    torch.set_flush_denormal(True)  # as Snug does; gradients fade along a sequence
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr
    print(json.dumps(list(CASES)), file=answers, flush=True)
    for line in sys.stdin:
        action, name = line.split()
        (cache / name).mkdir(exist_ok=True)
        rows = [
            dataclasses.replace(row, peer_ms=typical_ms(call) if action == "time" else 0)
            for row, call in CASES[name](cache / name)
        ]
        print(json.dumps([dataclasses.asdict(row) for row in rows]), file=answers, flush=True)


if __name__ == "__main__":
    main()
