#!/usr/bin/env python3
"""Print what memory budgets cost on the zoo, by planning alone unless --measure is given.

    tests/bench/memory.py build/release/bin/snug [--measure] [--only NAME ...] [--plot docs/memory_depth.svg]

--measure also trains each model with and without its budget, which takes minutes and up to 12 GB, and compares the
measured extra time with the predicted, and the peak resident memory with the budget.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MIB = 1 << 20
RESIDENT_ALLOWANCE = 48 * MIB
MEASURED_STEPS = 2
DEPTHS = [20, 56, 110, 218, 434, 866, 1202]
COLOURS = {
    "none": "#6b7684",
    "speed": "#9a7fd1",
    "memory": "#2f9e77",
    "sqrt": "#3b7dd8",
    "genetic": "#27b3c9",
    "recursive": "#d9566b",
    "auto": "#ee8a2b",
}


@dataclass(frozen=True)
class Target:
    model: Json
    batch: int
    budget_mib: int
    most_extra_percent: int


TARGETS = {
    "resnet50": Target({"name": "resnet50"}, 64, 1637, 20),
    "resnet18": Target({"name": "resnet18"}, 64, 720, 20),
    "bert": Target({"name": "bert", "seq": 128}, 64, 2080, 23),
    "depth1202": Target({"name": "cifar_resnet", "depth": 1202}, 128, 1047, 25),
}


@dataclass(frozen=True)
class Run:
    events: list[Json]
    seconds: float
    resident_bytes: int

    def all(self, name: str) -> list[Json]:
        return [event for event in self.events if event["event"] == name]

    @property
    def plan(self) -> Json:
        return self.all("plan")[0]


def job(model: Json, batch: int, **keys: Any) -> Json:
    return {
        "model": {"use": "zoo", **model},
        "data": {"train": "synthetic"},
        "train": {"batch": batch, "micro_batch": batch, "steps": 1 + MEASURED_STEPS},
        "optimizer": {"use": "adamw", "lr": 1e-5} if "seq" in model else {"use": "sgd", "lr": 1e-3, "momentum": 0.9},
        **keys,
    }


def run(snug: str, manifest: Json, verb: str = "plan", *flags: str) -> Run:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file, tempfile.TemporaryFile("w+") as output:
        json.dump(manifest, file)
        file.flush()
        start = time.perf_counter()
        with subprocess.Popen([snug, verb, file.name, "--json", *flags], stdout=output) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        if status:
            raise SystemExit(f"snug {verb} failed on {json.dumps(manifest)}: {output.read()[-1000:]}")
        return Run([json.loads(line) for line in output], seconds, usage.ru_maxrss * 1024)


def floor_percent(plain: Run, budget: int) -> float:
    """The extra time if the whole arena held the saved tensors that are dearest for their size, and each other one
    were made once more. A saved tensor is charged its task, and the unsaved tasks just before it."""
    tasks = plain.all("task")
    saved = [0] * len(tasks)
    for tensor in plain.all("tensor"):
        if tasks[tensor["last"]]["phase"] != "forward":
            saved[tensor["task"]] += tensor["bytes"]
    items, pending = [], 0.0
    for task, size in zip(tasks, saved, strict=True):
        if task["phase"] == "forward":
            pending += task["predicted_ms"]
            if size:
                items.append((pending / size, size))
                pending = 0
    room = budget - (plain.plan["peak_bytes"] - plain.plan["arena_bytes"])
    remade = 0.0
    for ms_per_byte, size in sorted(items, reverse=True):
        kept = min(size, room)
        room -= kept
        remade += ms_per_byte * (size - kept)
    return float(100 * remade / plain.plan["predicted_ms"])


def step_ms(trained: Run) -> float:
    return float(statistics.median(step["step_ms"] for step in trained.all("step")[1:]))


def recomputed_percent(profiled: Run) -> float:
    """The time of tasks' repeated runs as a share of that of their first ones, from the second step on. Both lie in
    the same steps, so a machine whose speed drifts changes this far less than it does a ratio of two runs."""
    first = again = 0.0
    seen: set[int] = set()
    for event in profiled.events[profiled.events.index(profiled.all("step")[0]) :]:
        if event["event"] == "step":
            seen.clear()
        elif event["event"] == "kernel" and event["task"] in seen:
            again += event["ms"]
        elif event["event"] == "kernel":
            first += event["ms"]
            seen.add(event["task"])
    return 100 * again / first


def measure(snug: str, plain: Json, budgeted: Json, budget: int) -> None:
    tight, free = run(snug, budgeted, "train", "--set", "train.profile=true"), run(snug, plain, "train")
    same = [step["loss"] for step in tight.all("step")] == [step["loss"] for step in free.all("step")]
    within = tight.resident_bytes <= budget + RESIDENT_ALLOWANCE
    print(
        f"    measured: {recomputed_percent(tight):+.1f}% within the step; "
        f"{step_ms(free):.0f} -> {step_ms(tight):.0f} ms, {100 * (step_ms(tight) / step_ms(free) - 1):+.1f}%, "
        f"between two runs; resident {tight.resident_bytes / MIB:.0f} MiB, "
        f"{'within' if within else 'ABOVE'} the budget plus 48 MiB; {'the same' if same else 'OTHER'} losses"
    )


def show_target(snug: str, name: str, measured: bool) -> None:
    target = TARGETS[name]
    budget = target.budget_mib * MIB
    plain, budgeted = job(target.model, target.batch), job(target.model, target.batch, memory={"budget": budget})
    tight = run(snug, budgeted)
    plan = tight.plan
    print(
        f"{name}: {plan['unconstrained_bytes'] / MIB:.0f} -> {plan['peak_bytes'] / MIB:.0f} MiB "
        f"for {100 * plan['extra_time']:+.1f}% predicted (target {target.most_extra_percent}%, "
        f"floor {floor_percent(run(snug, plain, 'plan', '--tasks', '--timeline'), budget):.1f}%); "
        f"arena {100 * (plan['arena_bytes'] / plan['live_bytes'] - 1):.2f}% above the live bytes; "
        f"planned in {tight.seconds:.1f} s"
    )
    if measured:
        measure(snug, plain, budgeted, budget)


def show_largest_batches(snug: str) -> None:
    for strategy in ["none", "sqrt", "genetic", "auto"]:
        manifest = job({"name": "resnet50"}, 1, checkpoint=strategy, memory={"budget": "11GB"})
        del manifest["train"]["micro_batch"]
        found = run(snug, manifest, "plan", "--largest-batch").all("largest_batch")[0]
        print(f"resnet50 in 11 GB under {strategy}: batch {found['batch']} for {100 * found['extra_time']:+.1f}%")


def show_growth(snug: str) -> None:
    for strategy in ["none", "sqrt", "recursive"]:
        shallow, deep = (
            run(snug, job({"name": "mlp", "depth": depth}, 1024, checkpoint=strategy)).plan["activation_bytes"] / MIB
            for depth in [64, 1024]
        )
        print(f"mlp depth 64 -> 1024 under {strategy}: {shallow:.0f} -> {deep:.0f} MiB, {deep / shallow:.1f} times")


def panel(left: int, title: str, ticks: list[int], lines: dict[str, list[float]]) -> list[str]:
    """One chart against depth, which is logarithmic. So is its other axis, unless the ticks start at 0."""

    def share(value: float, low: float, high: float) -> float:
        return math.log(value / low) / math.log(high / low) if low else value / high

    def x(depth: int) -> float:
        return round(left + 360 * share(depth, DEPTHS[0], DEPTHS[-1]), 1)

    def y(value: float) -> float:
        return round(290 - 250 * share(value, ticks[0], ticks[-1]), 1)

    parts = [f'<text x="{left}" y="24" font-weight="bold">{title}</text>']
    for tick in ticks:
        parts.append(f'<path d="M{left} {y(tick)}h360" stroke="#dde1e6"/>')
        parts.append(f'<text x="{left - 6}" y="{y(tick) + 4}" text-anchor="end">{tick}</text>')
    parts += [f'<text x="{x(depth)}" y="308" text-anchor="middle">{depth}</text>' for depth in DEPTHS]
    parts.append(f'<text x="{left + 180}" y="326" text-anchor="middle">depth</text>')
    for strategy, values in lines.items():
        points = " ".join(f"{x(depth)},{y(value)}" for depth, value in zip(DEPTHS, values, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[strategy]}" stroke-width="2"/>')
    return parts


def draw_plot(snug: str, path: Path) -> None:
    budget_mib = TARGETS["depth1202"].budget_mib
    plans = {}
    for strategy in COLOURS:
        keys = {"checkpoint": strategy, "memory": {"budget": budget_mib * MIB} if strategy == "auto" else {}}
        plans[strategy] = [run(snug, job({"name": "cifar_resnet", "depth": d}, 128, **keys)).plan for d in DEPTHS]
    memory = {name: [plan["peak_bytes"] / MIB for plan in row] for name, row in plans.items()}
    extra = {name: [100 * plan["extra_time"] for plan in row] for name, row in plans.items()}
    highest = max(max(row) for row in extra.values())
    parts = ['<rect width="900" height="364" fill="#fff"/>']
    parts += panel(60, "Peak memory, MiB", [32 << power for power in range(10)], memory)
    parts += panel(510, "Predicted extra time, %", list(range(0, int(highest) + 26, 25)), extra)
    for place, (strategy, colour) in enumerate(COLOURS.items()):
        label = f"auto in {budget_mib} MiB" if strategy == "auto" else strategy
        parts.append(f'<path d="M{60 + 110 * place} 346h22" stroke="{colour}" stroke-width="3"/>')
        parts.append(f'<text x="{88 + 110 * place}" y="350">{label}</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 364" font-family="sans-serif" font-size="12">'
    path.write_text("\n".join([head, *parts, "</svg>", ""]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug")
    parser.add_argument("--measure", action="store_true")
    parser.add_argument("--only", nargs="*", choices=[*TARGETS, "batches", "growth"])
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    for name in [*TARGETS, "batches", "growth"] if args.only is None else args.only:
        if name == "batches":
            show_largest_batches(args.snug)
        elif name == "growth":
            show_growth(args.snug)
        else:
            show_target(args.snug, name, args.measure)
    if args.plot:
        draw_plot(args.snug, args.plot)


if __name__ == "__main__":
    main()
