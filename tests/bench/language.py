#!/usr/bin/env python3
"""Train LoRA on chats in Snug and in PEFT, on the same cores, and print their tokens a second.

    tests/bench/language.py build/release/bin/snug SmolLM2-135M-Instruct chats.jsonl --peer openblas/python

Both sides start from one adapter of rank 8 on all linear layers, and take the file's first batches in order. The first
step is not timed. The tokens are those of the samples, whatever either side pads or shares.

Each --peer is a Python with PyTorch, transformers and PEFT. In each precision, all run eager with one sample at a time,
and the fastest also runs padded, and compiled in the faster of those two ways. A peer first runs two steps, and goes on
to all of them only if it is close to the best so far. TORCHINDUCTOR_CACHE_DIR names the compiler's cache.
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from step_report import Json, table
from step_time import HERE, ONLY_AVX2

LEARNING_RATE = 2e-4
CLOSE = 1.15  # times the second step of the best so far


@dataclass(frozen=True)
class Way:
    python: str
    precision: str
    padded: bool = False
    compiled: bool = False


@dataclass(frozen=True)
class Run:
    label: str
    precision: str
    steps: list[Json]
    way: Way | None = None


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.environment = ONLY_AVX2 if args.avx2 else {}
        self.manifest = folder / "job.json"
        job = {
            "model": {"use": "huggingface", "path": str(args.model.resolve())},
            "adapter": {"use": "lora", "r": 8, "lora_alpha": 16},
            "data": {"train": {"use": "text", "path": str(args.chats.resolve())}},
            "train": {"batch": args.batch, "steps": args.steps, "shuffle": False},
            "optimizer": {"use": "adamw", "lr": LEARNING_RATE, "weight_decay": 0},
            "device": {"use": "cpu", "threads": args.threads},
        }
        self.manifest.write_text(json.dumps(job))
        count = args.batch * args.steps
        samples = self.snug("sample", "data", "--count", str(count))
        if len(samples) < count:
            raise SystemExit(f"{args.chats} has fewer than {count} chats")
        batches = [samples[first : first + args.batch] for first in range(0, count, args.batch)]
        (folder / "batches.json").write_text(json.dumps(batches))
        self.tokens = [sum(len(sample["input_ids"]) for sample in batch) for batch in batches]
        # A step at a rate of zero writes the adapter as it starts.
        self.snug("step", "train", *settings("train.steps=1", "train.batch=1", "optimizer.lr=0", "output.dir=start"))

    def snug(self, event: str, command: str, *flags: str) -> list[Json]:
        line = [str(self.args.snug.resolve()), command, str(self.manifest), "--json", *flags]
        printed = subprocess.check_output(line, cwd=self.folder, env=os.environ | self.environment, text=True)
        return [found for found in map(json.loads, printed.splitlines()) if found["event"] == event]

    def run_snug(self, precision: str) -> Run:
        flags = settings(f"precision={precision}", "adapter.path=start", f"output.dir={precision}")
        return Run("Snug", precision, self.snug("step", "train", *flags))

    def run_peer(self, way: Way, steps: int) -> Run:
        job = vars(way) | {
            "folder": str(self.args.model),
            "adapter": str(self.folder / "start"),
            "batches": str(self.folder / "batches.json"),
            "lr": LEARNING_RATE,
            "steps": steps,
            "threads": self.args.threads,
            "environment": self.environment | {"OMP_NUM_THREADS": str(self.args.threads), "TQDM_DISABLE": "1"},
        }
        printed = subprocess.check_output([way.python, str(HERE / "language_peer.py"), json.dumps(job)], text=True)
        answer = json.loads(printed.splitlines()[-1])
        manner = f"{'compiled' if way.compiled else 'eager'}, {'padded' if way.padded else 'one by one'}"
        return Run(f"{way.python} ({answer['version']}), {manner}", way.precision, answer["steps"], way)

    def rate(self, run: Run) -> float:
        return 1000 * sum(self.tokens[1 : len(run.steps)]) / float(sum(step["step_ms"] for step in run.steps[1:]))

    def try_peers(self, precision: str) -> list[Run]:
        runs: list[Run] = []

        def add(way: Way) -> None:
            if runs and not way.compiled:  # which is not worth compiling twice
                trial = self.run_peer(way, 2)
                if trial.steps[1]["step_ms"] > CLOSE * min(run.steps[1]["step_ms"] for run in runs):
                    runs.append(trial)
                    return
            runs.append(self.run_peer(way, self.args.steps))

        def best_way() -> Way:
            return self.best(runs).way or Way(self.args.peer[0], precision)

        for python in self.args.peer:
            add(Way(python, precision))
        add(replace(best_way(), padded=True))
        if not self.args.eager:
            add(replace(best_way(), compiled=True))
        return runs

    def best(self, runs: list[Run]) -> Run:
        return max((run for run in runs if len(run.steps) == self.args.steps), key=self.rate)

    def report(self, own: list[Run], peers: list[Run]) -> None:
        heads = ["Program", "Precision", "Tokens a second", "Steps", "First loss", "Last loss"]
        rows = [
            [run.label, run.precision, f"{self.rate(run):.0f}", str(len(run.steps))]
            + [f"{run.steps[index]['loss']:.5f}" for index in (0, -1)]
            for run in own + peers
        ]
        print(table(heads, rows))
        for title, wanted in (("In float32", ["fp32"]), ("Each at its fastest precision", ["fp32", "bf16", "int16"])):
            sides = [[run for run in side if run.precision in wanted] for side in (own, peers)]
            if all(sides):
                ours, theirs = map(self.best, sides)
                ratio = self.rate(ours) / self.rate(theirs)
                print(f"\n{title}: {ratio:.2f} times the peer's best ({ours.precision} and {theirs.precision}).")


def settings(*pairs: str) -> list[str]:
    return [word for pair in pairs for word in ("--set", pair)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug", type=Path)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("chats", type=Path)
    parser.add_argument("--peer", action="append", default=[], metavar="PYTHON")
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "bf16", "int16"], default=["fp32", "bf16", "int16"])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes minutes to start")
    parser.add_argument("--avx2", action="store_true", help="limit both sides to AVX2")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: args.threads]
    if args.steps < 2 or len(cores) < args.threads:
        parser.error("it needs two steps or more, and a core for each thread")
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        own = [bench.run_snug(precision) for precision in args.precisions]
        compared = [precision for precision in args.precisions if precision != "int16" and args.peer]
        bench.report(own, [run for precision in compared for run in bench.try_peers(precision)])


if __name__ == "__main__":
    main()
