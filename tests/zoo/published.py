#!/usr/bin/env python3
"""Compare the zoo with PyTorch on the published weights of ResNet-50, BERT and GPT-2.

    published.py path/to/snug [MODEL ...]

It needs torch, torchvision, transformers and safetensors, and downloads 1.1 GB from Hugging Face, so it is not part
of CI. The logits, and five fine-tuning losses with dropout off, must each be within 1e-4 of their largest value.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

TOLERANCE = 1e-4
STEPS = 5
BATCH = 2
MOMENTUM = 0.9
TEXTS = [
    "The ferry leaves at dawn, and the harbour is still dark when the first passengers come aboard.",
    "Bread needs time.",
    "A small library opened next to the station last spring, and it has been full ever since then.",
    "Nobody had thought to bring a map.",
]


@dataclass
class Case:
    repository: str
    options: dict[str, Any]
    model: nn.Module
    inputs: dict[str, Tensor]
    labels: Tensor
    rate: float = 1e-4


def weights_of(repository: str) -> str:
    return str(hf_hub_download(repository, "model.safetensors"))


def resnet50() -> Case:
    repository, model = "timm/resnet50.a1_in1k", torchvision.models.resnet50()
    model.load_state_dict(load_file(weights_of(repository)))
    # Batch norm over two images amplifies rounding: on smooth noise at a rate of 1e-4, PyTorch's float32 parts from
    # its own float64 by a tenth within five steps. Detail at every scale, as photos have, and a low rate tame that.
    layers = [torch.randn(len(TEXTS), 3, side, side) for side in (4, 16, 64, 224)]
    images = torch.stack([nn.functional.interpolate(layer, size=224, mode="bilinear") for layer in layers]).sum(0) / 2
    return Case(repository, {}, model, {"x": images}, torch.randint(1000, (len(TEXTS),)), rate=1e-6)


def bert() -> Case:
    repository = "google-bert/bert-base-uncased"
    model = transformers.BertForSequenceClassification.from_pretrained(
        repository, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    inputs = tokenizer(TEXTS, ["Is that so?"] * len(TEXTS), padding=True, return_tensors="pt")
    return Case(repository, {"dropout": 0}, model, dict(inputs), torch.arange(len(TEXTS)) % 2)


def gpt2() -> Case:
    repository = "openai-community/gpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(repository, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, pad_token="<|endoftext|>")
    text = tokenizer(TEXTS, padding=True, return_tensors="pt")
    labels = text["input_ids"].masked_fill(text["attention_mask"] == 0, -100)[:, 1:]
    inputs = {name: text[name][:, :-1] for name in ("input_ids", "attention_mask")}
    return Case(repository, {"dropout": 0}, model, inputs, labels)


CASES: dict[str, Callable[[], Case]] = {"resnet50": resnet50, "bert": bert, "gpt2": gpt2}


def logits_of(case: Case, rows: slice) -> Tensor:
    output = case.model(**{name: tensor[rows] for name, tensor in case.inputs.items()})
    return output if isinstance(output, Tensor) else torch.as_tensor(output.logits)


def fine_tune(case: Case) -> Tensor:
    optimizer = torch.optim.SGD(case.model.train().parameters(), lr=case.rate, momentum=MOMENTUM)
    losses = []
    for step in range(STEPS):
        first = step * BATCH % len(case.labels)
        rows = slice(first, first + BATCH)
        loss = nn.functional.cross_entropy(logits_of(case, rows).movedim(-1, 1), case.labels[rows])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.float64)


def write_manifest(name: str, case: Case, folder: Path) -> Path:
    arrays: dict[str, Any] = {key: tensor.numpy() for key, tensor in case.inputs.items()}
    np.savez(folder / "data.npz", labels=case.labels.numpy(), **arrays)
    data = {"use": "arrays", "path": "data.npz"}
    manifest = {
        "model": {"use": "zoo", "name": name} | case.options,
        "weights": weights_of(case.repository),
        "data": {"train": data, "predict": data},
        "train": {"batch": BATCH, "steps": STEPS, "shuffle": False},
        "optimizer": {"use": "sgd", "lr": case.rate, "momentum": MOMENTUM},
    }
    path = folder / "manifest.json"
    path.write_text(json.dumps(manifest))
    return path


def run(*command: str | Path) -> list[dict[str, Any]]:
    lines = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def copy_fresh_head(snug: Path, manifest: Path, case: Case) -> None:
    """Give PyTorch the head that Snug starts with. A step at a rate of zero saves it unchanged."""
    folder = manifest.parent / "start"
    run(snug, "train", manifest, "--set", "optimizer.lr=0", "--set", "train.steps=1", "--set", f"output.dir={folder}")
    saved = load_file(folder / "weights.safetensors")
    case.model.load_state_dict({k: v for k, v in saved.items() if k.startswith("classifier.")}, strict=False)


def is_close(what: str, got: Tensor, wanted: Tensor) -> bool:
    error = float((got - wanted).abs().max() / wanted.abs().max())
    print(f"{what}: off by {error:.1e} of the largest value{'' if error <= TOLERANCE else ', which FAILS'}", flush=True)
    return error <= TOLERANCE


def check(snug: Path, name: str, folder: Path) -> bool:
    torch.manual_seed(0)
    case = CASES[name]()
    manifest = write_manifest(name, case, folder)
    if hasattr(case.model, "classifier"):
        copy_fresh_head(snug, manifest, case)

    run(snug, "predict", manifest, "--output", folder / "outputs.safetensors")
    case.model.eval()
    with torch.no_grad():
        wanted = logits_of(case, slice(None))
    logits_match = is_close(f"{name} logits", load_file(folder / "outputs.safetensors")["logits"], wanted)

    losses = [event["loss"] for event in run(snug, "train", manifest) if event["event"] == "step"]
    print(f"{name} losses: {losses}; on the first batch they moved by {abs(losses[-1] / losses[0] - 1):.1e}")
    return is_close(f"{name} losses", torch.tensor(losses, dtype=torch.float64), fine_tune(case)) and logits_match


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(CASES)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.models) - set(CASES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    passed = True
    for name in args.models or CASES:
        with tempfile.TemporaryDirectory() as folder:
            passed &= check(args.snug.resolve(), name, Path(folder))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
