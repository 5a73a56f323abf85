"""The jobs that tests/gpu.sh runs at full size, and how Snug runs them."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]
MIB = 2**20


@dataclass(frozen=True)
class Workload:
    name: str
    model: Json  # options of the zoo, or for `lora` a config.json
    batch: int
    seq: int = 0
    operations: float = 0  # that a step needs: those of products and attention, with none counted twice


def transformer_operations(factor: int, weights: float, layers: int, width: int) -> float:
    """Of 8 x 1024 tokens. A weight takes two operations a token in each of `factor / 2` products."""
    return 8 * 1024 * (factor * weights + 6 * layers * 1024 * width)


def llama(layers: int, width: int, heads: int, vocabulary: int) -> Json:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "vocab_size": vocabulary}
    counts = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": heads}
    return {"model_type": "llama", **sizes, **counts, "tie_word_embeddings": True, "use_cache": False}


WORKLOADS = {
    "resnet50": Workload("resnet50", {"name": "resnet50"}, 64, 0, 64 * 6 * 4.089e9),
    "gpt2": Workload("gpt2", {"name": "gpt2", "seq": 1024}, 8, 1024, transformer_operations(6, 123.5e6, 12, 768)),
    # SmolLM2-1.7B's shape.
    "lora": Workload("lora", llama(24, 2048, 32, 49152), 8, 1024, transformer_operations(4, 1711.3e6, 24, 2048)),
}
TINY_GPT = {"name": "gpt2", "seq": 32, "layers": 3, "width": 32, "heads": 2, "vocabulary": 100}
REHEARSALS = {
    "resnet50": Workload("resnet50", {"name": "cifar_resnet", "depth": 14}, 2),
    "gpt2": Workload("gpt2", TINY_GPT, 8, 32),
    "lora": Workload("lora", llama(4, 64, 2, 100), 2, 64),
}
LORA = {"r": 8, "lora_alpha": 16}


@dataclass
class Run:
    events: list[Json] = field(default_factory=list)
    step_ends: list[float] = field(default_factory=list)  # by this process's clock, so that nothing is left out

    def values(self, event: str, name: str) -> list[float]:
        return [float(found[name]) for found in self.events if found["event"] == event]


class Bench:
    """The command's arguments, and a folder that lasts as long as it does."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.add_argument("snug")
        parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(WORKLOADS)}; all by default")
        parser.add_argument("--rehearse", action="store_true", help="tiny models, and PyTorch on the CPU")
        self.args = parser.parse_args()
        if unknown := set(self.args.models) - set(WORKLOADS):
            parser.error(f"no such model: {', '.join(sorted(unknown))}")
        self.workloads = [(REHEARSALS if self.args.rehearse else WORKLOADS)[n] for n in self.args.models or WORKLOADS]
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)

    def model_keys(self, work: Workload) -> Json:
        if work.name != "lora":
            return {"model": {"use": "zoo", **work.model}}
        base = self.folder / "base"
        if not base.exists():
            base.mkdir()
            (base / "config.json").write_text(json.dumps(work.model))
            script = Path(__file__).parents[1] / "language/random_weights.py"
            subprocess.run([sys.executable, script, self.args.snug, base], check=True)
        return {"model": {"use": "huggingface", "path": str(base), "seq": work.seq}, "adapter": {"use": "lora", **LORA}}

    def train(self, work: Workload, steps: int, changes: Json) -> Run:
        manifest = {
            **({} if "model" in changes else self.model_keys(work)),
            "data": {"train": "synthetic"},
            "train": {"batch": work.batch, "micro_batch": work.batch, "steps": steps},
            "optimizer": {"use": "adamw", "lr": 1e-5} if work.seq else {"use": "sgd", "lr": 0.01, "momentum": 0.9},
            "precision": "bf16",
            "device": "cuda",
            **changes,
        }
        run = Run()
        with tempfile.NamedTemporaryFile("w", suffix=".json", dir=self.folder) as file:
            json.dump(manifest, file)
            file.flush()
            with subprocess.Popen([self.args.snug, "train", file.name, "--json"], stdout=subprocess.PIPE) as snug:
                for line in snug.stdout or ():
                    run.events.append(json.loads(line))
                    run.step_ends += [time.perf_counter()] * (run.events[-1]["event"] == "step")
        if snug.returncode:
            raise subprocess.CalledProcessError(snug.returncode, snug.args)
        if any(run.values("plan", "host_tasks")):
            raise ValueError(f"a node of {work.name} ran on the host")
        return run
