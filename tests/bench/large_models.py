#!/usr/bin/env python3
"""Print what it costs to train models whose weights do not fit the budget.

    tests/bench/large_models.py build/dev/bin/snug MODELS [--only NAME ...]

MODELS holds the folders SmolLM2-135M-Instruct, SmolLM2-360M-Instruct and SmolLM2-1.7B-Instruct. The runs write about
4 GB beside it, and `8b` writes 16 GB. Each job runs with no budget too, which takes up to 6 GB of memory.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from memory import MIB, Json, Run, job, run, step_ms

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "dtype": "bfloat16",
}
LORA = {"use": "lora", "r": 8}


def language_job(folder: Path, batch: int = 1, steps: int = 4, **keys: Any) -> Json:
    return {
        "model": {"use": "huggingface", "path": str(folder), "seq": 256},
        "data": {"train": "synthetic", "eval": "synthetic"},
        "train": {"batch": batch, "steps": steps},
        "optimizer": {"use": "adamw", "lr": 1e-4},
        **keys,
    }


def mib(count: float) -> str:
    return f"{count / MIB:.0f} MiB"


def digest(folder: Path) -> bytes:
    """Of the trained tensors, without the header."""
    with next(folder.glob("*.safetensors")).open("rb") as file:
        file.seek(8 + int.from_bytes(file.read(8), "little"))
        return hashlib.file_digest(file, "sha256").digest()


def show(name: str, tight: Run, plain: Run) -> None:
    print(
        f"{name}: {mib(plain.plan['peak_bytes'])} -> {mib(tight.plan['peak_bytes'])}, "
        f"resident {mib(tight.resident_bytes)}; {step_ms(plain):.0f} -> {step_ms(tight):.0f} ms, "
        f"{step_ms(tight) / step_ms(plain):.2f} times; reads {mib(tight.plan['read_bytes'])} and "
        f"writes {mib(tight.plan['written_bytes'])} a step",
        flush=True,
    )


def compare(snug: str, name: str, manifest: Json, memory: Json, scratch: Path) -> tuple[Json, Run]:
    """Returns the manifest with its budget, and the run without."""
    plain, tight = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    budgeted = {**manifest, "memory": memory, "output": {"dir": str(tight)}}
    free = run(snug, {**manifest, "output": {"dir": str(plain)}}, "train")
    show(name, run(snug, budgeted, "train"), free)
    print(f"    {'the same' if digest(plain) == digest(tight) else 'OTHER'} bits")
    return budgeted, free


def show_other_commands(snug: str, manifest: Json, scratch: Path) -> None:
    output = str(Path(tempfile.mkdtemp(dir=scratch)) / "merged")
    commands = {
        "eval": [],
        "generate": ["--prompt", "Once upon a time", "--tokens", "4"],
        "export": ["--format", "huggingface", "--output", output],
    }
    for verb, flags in commands.items():
        print(f"    {verb}: resident {mib(run(snug, manifest, verb, *flags).resident_bytes)}", flush=True)


def show_lora(snug: str, folder: Path, budget_mib: int, scratch: Path) -> None:
    manifest, memory = language_job(folder, adapter=LORA), {"budget": budget_mib * MIB}
    budgeted, free = compare(snug, f"{folder.name}, LoRA", manifest, memory, scratch)
    show_other_commands(snug, budgeted, scratch)
    os.sync()  # only pages that are on the disk can be dropped
    os.environ["LD_PRELOAD"] = str(Path(snug).resolve().parents[1] / "tests/lib/libbench_drop_pages.so")
    show("    with pages dropped as they are read", run(snug, {**manifest, "memory": memory}, "train"), free)
    del os.environ["LD_PRELOAD"]


def show_8b(snug: str, scratch: Path) -> None:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "config.json").write_text(json.dumps(LLAMA_8B))
    manifest = language_job(folder, steps=2, adapter=LORA, memory={"budget": "1GiB"}, data={"train": "synthetic"})
    planned = run(snug, manifest)
    print(f"8B, LoRA: {mib(planned.plan['peak_bytes'])}, planned in {planned.seconds:.1f} s", flush=True)
    subprocess.run([sys.executable, Path(__file__).parents[1] / "language/random_weights.py", snug, folder], check=True)
    trained = run(snug, manifest, "train")
    steps = ", ".join(f"loss {step['loss']:.3f} in {step['step_ms'] / 1e3:.0f} s" for step in trained.all("step"))
    print(f"    {steps}; resident {mib(trained.resident_bytes)}")


def show_zero(snug: str, folder: Path) -> None:
    one = run(snug, language_job(folder, 4)).plan["peak_bytes"]
    for shard in ["none", "optimizer", "gradients", "weights"]:
        peak = run(snug, language_job(folder, 4, parallel={"data": {"size": 4, "shard": shard}})).plan["peak_bytes"]
        print(f"{folder.name} on 4 ranks, shard {shard}: {mib(peak)}, {100 * peak / one:.1f}% of {mib(one)}")


def main() -> None:
    names = ["1.7b", "360m", "8b", "every_weight", "bert", "resnet50", "zero"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug")
    parser.add_argument("models", type=Path)
    parser.add_argument("--only", nargs="*", choices=names, default=names)
    args = parser.parse_args()
    small, middle, large = (args.models.resolve() / f"SmolLM2-{size}-Instruct" for size in ["135M", "360M", "1.7B"])
    for name in args.only:
        with tempfile.TemporaryDirectory(dir=args.models.resolve()) as folder:
            scratch = Path(folder)
            levers = {"offload_dir": folder, "early_update": True}
            if name in ("1.7b", "360m"):
                show_lora(args.snug, *((large, 320) if name == "1.7b" else (middle, 128)), scratch)
            elif name == "8b":
                show_8b(args.snug, scratch)
            elif name == "every_weight":
                memory = {"budget": "512MiB", "offload_dir": folder}
                budgeted, _ = compare(args.snug, f"{small.name}, every weight", language_job(small), memory, scratch)
                show_other_commands(args.snug, budgeted, scratch)
            elif name == "bert":
                compare(args.snug, name, job({"name": name, "seq": 128}, 64), {"budget": "1250MiB", **levers}, scratch)
            elif name == "resnet50":
                compare(args.snug, name, job({"name": name}, 64), {"budget": "1090MiB", **levers}, scratch)
            else:
                show_zero(args.snug, middle)


if __name__ == "__main__":
    main()
