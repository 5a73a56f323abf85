#!/usr/bin/env python3
"""Write this folder's files with the first release, which read each of these exports otherwise than Snug now does.

make.py PATH_OF_THAT_SNUG
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from compare import tidy  # noqa: E402


class Merged(nn.Module):
    """The release trained one pair of tensors for both norms, and also the fixed matrix and the detached layer."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.norm1, self.norm2 = nn.LayerNorm(4), nn.LayerNorm(4)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.norm1(self.first(x).detach()) @ (torch.arange(16.0).reshape(4, 4) % 3 / 4)
        return self.out(self.norm2(self.second(hidden)))


class Roles(nn.Module):
    """The release trained the buffer, kept the scalar as a constant, and reset the running statistics."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.randn(4))
        self.gain = nn.Parameter(torch.tensor(1.5))
        self.first, self.norm, self.out = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.norm(self.first(x - self.mean))) * self.gain


def run(snug: str, name: str, folder: str, *words: str) -> list[dict]:
    settings = ["--set", f"model.path={HERE / name}.onnx", "--set", f"output.dir={folder}"]
    done = subprocess.run([snug, *words, HERE / "manifest.json", *settings, "--json"], capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main(snug: str) -> None:
    torch.manual_seed(0)
    x = torch.randn(8, 4)
    np.savez(HERE / "data.npz", x=x.numpy(), labels=torch.randint(3, (8,)).numpy())
    names = {"input_names": ["x"], "output_names": ["logits"]}
    merged = Merged()
    torch.onnx.export(merged, (x,), HERE / "merged.onnx", dynamic_shapes=({0: "batch"},), external_data=False, **names)
    tidy(HERE / "merged.onnx", merged)
    modes = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(Roles(), (x,), HERE / "roles.onnx", dynamic_axes={"x": {0: "batch"}}, **modes, **names)
    for name in ("merged", "roles"):
        with tempfile.TemporaryDirectory() as folder:
            run(snug, name, folder, "train")
            shutil.copy(max(Path(folder).rglob("*.snug")), HERE / f"{name}.snug")
            shutil.copy(Path(folder, "weights.safetensors"), HERE / f"{name}.safetensors")
            losses = [e["loss"] for e in run(snug, name, folder, "eval") if e["event"] == "eval"]
            resumed = run(snug, name, folder, "train", "--resume", "--set", "train.steps=5")
            losses += [e["loss"] for e in resumed if e["event"] == "step"]
            (HERE / f"{name}.txt").write_text("".join(f"{loss:.9g}\n" for loss in losses))


if __name__ == "__main__":
    main(sys.argv[1])
