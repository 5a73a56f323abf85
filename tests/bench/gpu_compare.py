#!/usr/bin/env python3
"""Compare one step at full size with PyTorch's, from generated weights and with no dropout.

PyTorch's float32 is the measure. Snug's float32 must be close to it, and Snug's bf16 may stray twice as far as
PyTorch's own does, in all and in each tensor.
"""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import peft
import torch
import torchvision
import transformers
from gpu_runs import LORA, Bench, Json, Workload
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch_models import llama_with_lora

RATE = 100.0  # so that rounding the weights hides nothing of the gradient
# What rounding alone does to a loss and to a gradient. In float32 a few ReLUs decide otherwise.
FLOORS = {"fp32": (1e-5, 1e-2), "bf16": (2**-9, 2**-6)}
Tensors = dict[str, Tensor]


@dataclass
class Case:
    model: nn.Module
    inputs: Tensors
    labels: Tensor
    keys: Json
    as_saved: Callable[[Tensors], Tensors] = dict


def zoo_keys(model: nn.Module, options: Json, folder: Path) -> Json:
    save_file({name: tensor.clone() for name, tensor in model.state_dict().items()}, folder / "start.safetensors")
    return {"model": {"use": "zoo", **options}, "weights": str(folder / "start.safetensors")}


def resnet(work: Workload, folder: Path) -> Case:
    name, side = ("resnet50", 224) if work.model["name"] == "resnet50" else ("resnet18", 40)
    model = torchvision.models.get_model(name)
    # As after some training. At their first values, a deep ResNet's gradients are mostly the echo of rounding.
    for place, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, *((0.05, 0.15) if place.endswith("bn3") else (0.5, 1)))
            nn.init.normal_(norm.bias, 0.2, 0.1)
    inputs = {"x": torch.randn(work.batch, 3, side, side)}
    return Case(model, inputs, torch.randint(1000, (work.batch,)), zoo_keys(model, {"name": name}, folder))


def tokens(work: Workload, vocabulary: int) -> tuple[Tensors, Tensor]:
    ids = torch.randint(vocabulary, (work.batch, work.seq + 1))
    return {"input_ids": ids[:, :-1]}, ids[:, 1:]


def gpt2(work: Workload, folder: Path) -> Case:
    names = {"layers": "n_layer", "width": "n_embd", "heads": "n_head", "vocabulary": "vocab_size"}
    sizes = {theirs: work.model[ours] for ours, theirs in names.items() if ours in work.model}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    return Case(model, *tokens(work, config.vocab_size), zoo_keys(model, {**work.model, "dropout": 0}, folder))


def lora(work: Workload, folder: Path) -> Case:
    model = llama_with_lora(work.model, LORA, folder / "base")
    for name, weight in model.named_parameters():
        if "lora_B" in name:  # at zero, the other half would have no gradient
            nn.init.normal_(weight, 0, 0.01)
    model.save_pretrained(folder / "adapter", save_embedding_layers=False)
    keys = {
        "model": {"use": "huggingface", "path": str(folder / "base")},
        "adapter": {"use": "lora", "path": str(folder / "adapter")},
    }
    return Case(
        model,
        *tokens(work, work.model["vocab_size"]),
        keys,
        lambda tensors: peft.get_peft_model_state_dict(model, tensors, save_embedding_layers=False),
    )


@dataclass
class Step:
    loss: float
    gradients: Tensors


def torch_step(case: Case, precision: str) -> Step:
    """Language models take a sample at a time, which needs less memory and changes nothing."""
    count, loss = len(case.labels), 0.0
    size = count if "x" in case.inputs else 1
    case.model.train().zero_grad()
    for first in range(0, count, size):
        with torch.autocast(case.labels.device.type, torch.bfloat16, enabled=precision == "bf16"):
            output = case.model(**{name: tensor[first : first + size] for name, tensor in case.inputs.items()})
        logits = getattr(output, "logits", output).float().flatten(0, -2)
        part = nn.functional.cross_entropy(logits, case.labels[first : first + size].flatten()) * size / count
        part.backward()
        loss += part.item()
    gradients = {name: weight.grad.cpu() for name, weight in case.model.named_parameters() if weight.requires_grad}
    return Step(loss, case.as_saved(gradients))


def snug_step(bench: Bench, work: Workload, keys: Json, start: Tensors, precision: str) -> Step:
    folder = bench.folder / work.name / precision
    parts = work.batch if work.name == "lora" and precision == "fp32" else 1
    changes = {
        **keys,
        "data": {"train": {"use": "arrays", "path": str(folder.with_name("data.npz"))}},
        "train": {"batch": work.batch, "micro_batch": work.batch // parts, "steps": 1, "shuffle": False},
        "optimizer": {"use": "sgd", "lr": RATE},
        "precision": precision,
        "output": {"dir": str(folder)},
    }
    loss = bench.train(work, 1, changes).values("step", "loss")[0]
    (path,) = folder.glob("*.safetensors")
    trained = load_file(path)
    return Step(loss, {name: (weight - trained[name]) / RATE for name, weight in start.items()})


@dataclass
class Errors:
    loss: float = 0
    whole: float = 0
    each: dict[str, float] = dataclasses.field(default_factory=dict)


def errors_of(step: Step, exact: Step) -> Errors:
    apart = {name: float((step.gradients[name] - wanted).norm()) for name, wanted in exact.gradients.items()}
    sizes = {name: float(wanted.norm()) for name, wanted in exact.gradients.items()}
    whole = float(np.linalg.norm(list(apart.values())) / np.linalg.norm(list(sizes.values())))
    return Errors(abs(step.loss / exact.loss - 1), whole, {name: apart[name] / sizes[name] for name in apart})


def judge(title: str, ours: Errors, theirs: Errors, floors: tuple[float, float]) -> bool:
    worst = max(ours.each, key=lambda name: ours.each[name] - 2 * theirs.each.get(name, 0))
    rows = [
        ("the loss", ours.loss, theirs.loss, floors[0]),
        ("the gradient", ours.whole, theirs.whole, floors[1]),
        (worst, ours.each[worst], theirs.each.get(worst, 0), floors[1]),
    ]
    passed = all(own <= 2 * other + floor for _, own, other, floor in rows)
    said = (f"{what} by {own:.1e}" + (f" (PyTorch {other:.1e})" if theirs.each else "") for what, own, other, _ in rows)
    print(f"{title} strays: {', '.join(said)}{'' if passed else ', which FAILS'}")
    return passed


def check(bench: Bench, work: Workload) -> bool:
    folder = bench.folder / work.name
    folder.mkdir()
    torch.manual_seed(0)
    with torch.device("cpu" if bench.args.rehearse else "cuda"):
        case = {"resnet50": resnet, "gpt2": gpt2, "lora": lora}[work.name](work, folder)
    arrays = {name: tensor.cpu().numpy() for name, tensor in {**case.inputs, "labels": case.labels}.items()}
    np.savez(folder / "data.npz", **arrays)
    trained = {name: weight.detach().cpu() for name, weight in case.model.named_parameters() if weight.requires_grad}
    start, half = case.as_saved(trained), torch_step(case, "bf16")
    case.model.float()
    exact = torch_step(case, "fp32")
    torch.cuda.empty_cache()
    verdicts = [
        judge(
            f"{work.name} in {precision}",
            errors_of(snug_step(bench, work, case.keys, start, precision), exact),
            theirs,
            FLOORS[precision],
        )
        for precision, theirs in (("fp32", Errors()), ("bf16", errors_of(half, exact)))
    ]
    return all(verdicts)


def main() -> None:
    bench = Bench(argparse.ArgumentParser(description=__doc__))
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    verdicts = [check(bench, work) for work in bench.workloads]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
