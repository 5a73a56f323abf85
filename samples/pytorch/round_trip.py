#!/usr/bin/env python3
"""Export a PyTorch model to ONNX, train it with Snug, and load the trained weights back into PyTorch.

Needs torch, onnx, onnxscript, numpy and safetensors, and on PYTHONPATH the folder of snug_export.py: share/snug of an
installation, or hosts/pytorch of the source. The task is to tell upright stripes from level ones.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from snug_export import export
from torch import Tensor, nn


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        nn.Dropout(0.1), nn.Linear(8, 2),
    )  # fmt: skip


def make_data(samples: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(2, (samples,))
    stripes = torch.randn(samples, 1, 1, 12).expand(-1, -1, 12, -1)
    images = torch.where(labels.view(-1, 1, 1, 1) == 1, stripes, stripes.transpose(2, 3))
    return images + 0.5 * torch.randn_like(images), labels


def load_back(model: nn.Module, path: Path) -> None:
    """Load Snug's weights. The export has no counters of batches, and only one name for a tied weight."""
    weights = load_file(path)
    outcome = model.load_state_dict(weights, strict=False)
    state = model.state_dict()
    loaded = {state[name].data_ptr() for name in weights if name in state}
    lost = [
        name
        for name in outcome.missing_keys
        if state[name].is_floating_point() and state[name].data_ptr() not in loaded
    ]
    if lost or outcome.unexpected_keys:
        raise ValueError(f"{path} lacks {lost} and has the unknown {outcome.unexpected_keys}")


def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    with torch.no_grad():
        return float((model.eval()(images).argmax(1) == labels).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the model, the data and the result")
    parser.add_argument("--snug", default="snug", help="the snug command")
    args = parser.parse_args()
    args.folder.mkdir(parents=True)

    torch.manual_seed(0)
    model, train, test = make_model(), make_data(1024), make_data(256)
    print(f"accuracy in PyTorch before: {accuracy(model, *test):.3f}", flush=True)

    export(model, {"x": train[0][:4]}, args.folder / "model.onnx")
    for name, (images, labels) in {"train": train, "test": test}.items():
        np.savez(args.folder / f"{name}.npz", x=images.numpy(), labels=labels.numpy())
    manifest = {
        "model": {"use": "onnx", "path": "model.onnx"},
        "data": {"train": {"use": "arrays", "path": "train.npz"}, "eval": {"use": "arrays", "path": "test.npz"}},
        "train": {"batch": 32, "epochs": 3},
        "optimizer": {"use": "adamw", "lr": 0.01},
        "output": {"dir": "run"},
    }
    (args.folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")
    subprocess.run([args.snug, "train", args.folder / "manifest.json"], check=True)

    load_back(model, args.folder / "run" / "weights.safetensors")
    print(f"accuracy in PyTorch after: {accuracy(model, *test):.3f}")


if __name__ == "__main__":
    main()
