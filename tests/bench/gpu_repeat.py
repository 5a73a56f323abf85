#!/usr/bin/env python3
"""Check at full size what must not change a run.

repeats   a second run, and one with no CUDA graphs, have the same bits
budgets   so have runs under a budget, which holds as the driver measures it; this needs the GPU to itself
ranks     two GPUs give the losses of one
"""

import argparse
import dataclasses
import hashlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gpu_runs import MIB, Bench, Json, Run, Workload

STEPS = 4  # the second is recorded as a graph, and later ones replay it
# The driver's own memory differs by so much between plans, as it rounds allocations and holds graphs.
DRIVER_SLACK = 32 * MIB
WHOLE_GPU = 1024 * MIB
USED_MEMORY = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]


@dataclass
class Outcome:
    run: Run
    bits: tuple[list[float], str]  # the losses, and a hash of the trained weights
    driver_bytes: float = 0


def train(bench: Bench, work: Workload, changes: Json) -> Outcome:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        run = bench.train(work, STEPS, {"output": {"dir": folder}, **changes})
        (weights,) = Path(folder).glob("*.safetensors")
        return Outcome(run, (run.values("step", "loss"), hashlib.sha256(weights.read_bytes()).hexdigest()))


def train_watched(bench: Bench, work: Workload, changes: Json) -> Outcome:
    """Also find the most that the driver gave out meanwhile, by asking it a hundred times a second."""
    if bench.args.rehearse:
        outcome = train(bench, work, changes)
        return dataclasses.replace(outcome, driver_bytes=outcome.run.values("plan", "peak_bytes")[0])
    idle = int(subprocess.check_output(USED_MEMORY))
    with subprocess.Popen([*USED_MEMORY, "--loop-ms=10"], stdout=subprocess.PIPE) as watcher:
        try:
            outcome = train(bench, work, changes)
        finally:
            watcher.terminate()
        return dataclasses.replace(outcome, driver_bytes=(max(map(int, watcher.communicate()[0].split())) - idle) * MIB)


def check_repeats(bench: Bench, work: Workload) -> bool:
    bench.model_keys(work)
    devices = ["cuda", "cuda", {"use": "cuda", "graphs": False}]
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(lambda device: train(bench, work, {"device": device}).bits, devices)
    print(
        f"{work.name}: a second run and one with no graphs have {'the same' if others == [first] * 2 else 'OTHER'} bits"
    )
    return others == [first] * 2


def check_budget(bench: Bench, work: Workload, plain: Outcome, limits: tuple[int, float], offload: bool) -> bool:
    budget, allowed = limits
    tight = train_watched(bench, work, {"memory": {"budget": budget}, "device": {"use": "cuda", "offload": offload}})
    (plan,) = (event for event in tight.run.events if event["event"] == "plan")
    ms = [outcome.run.values("step", "step_ms")[-1] for outcome in (tight, plain)]
    print(
        f"{work.name} at a batch of {work.batch} under {budget / MIB:.0f} MiB: the driver gave out "
        f"{tight.driver_bytes / MIB:.0f} of {allowed / MIB:.0f} MiB allowed; "
        f"{plan['recomputed_tasks']} tasks recomputed, {plan['offloaded_bytes'] / MIB:.0f} MiB offloaded, "
        f"{plan['fetched_weight_bytes'] / MIB:.0f} MiB fetched; a step takes {ms[0]:.1f} ms for {ms[1]:.1f}; "
        f"{'the same' if tight.bits == plain.bits else 'OTHER'} bits"
    )
    return tight.bits == plain.bits and tight.driver_bytes <= allowed


def check_budgets(bench: Bench, work: Workload) -> bool:
    if work.name == "lora":
        work = dataclasses.replace(work, batch=1)
    plain = train_watched(bench, work, {})
    peak = plain.run.values("plan", "peak_bytes")[0]
    own = plain.driver_bytes - peak
    print(
        f"{work.name} with no budget: {peak / MIB:.0f} MiB planned, and {own / MIB:.0f} MiB more that are the driver's"
    )
    budget = int((0.8 if bench.args.rehearse else 0.6) * peak)
    limits = [(budget, budget + own + DRIVER_SLACK)] * 2
    if work.name == "lora" and not bench.args.rehearse:
        limits = [(WHOLE_GPU, WHOLE_GPU + own + DRIVER_SLACK), (int(WHOLE_GPU - own - DRIVER_SLACK), WHOLE_GPU)]
    verdicts = [check_budget(bench, work, plain, limits[offload], offload) for offload in (False, True)]
    return all(verdicts)


def check_ranks(bench: Bench, work: Workload) -> bool:
    batch = {"train": {"batch": work.batch, "steps": STEPS}}
    runs = (bench.train(work, STEPS, {**batch, "parallel": {"data": ranks}}) for ranks in (1, 2))
    one, two = (run.values("step", "loss") for run in runs)
    print(f"{work.name} on one GPU: {one}, and on two: {two}")
    return all(abs(a - b) <= 2**-8 * a for a, b in zip(one, two, strict=True))


def main() -> None:
    checks = {"repeats": check_repeats, "budgets": check_budgets, "ranks": check_ranks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=checks)
    bench = Bench(parser)
    verdicts = [checks[bench.args.part](bench, work) for work in bench.workloads]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
