#!/usr/bin/env python3
"""Time a step in bf16 beside PyTorch's best, and fail if Snug misses its mark.

PyTorch's sides compile side by side, and then each is timed alone. A time is the median from one step's end to the
next. Neither side uses TF32, and both read each loss back. Snug's batches come from the host, one step ahead, while
PyTorch's stays on the GPU.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from pathlib import Path

from gpu_runs import LORA, Bench, Workload

WARM_UP, STEPS = 5, 20
MARKS = {"resnet50": 1.2, "gpt2": 1.2, "lora": 1.5}
# Modes of torch.compile. CUDA graphs matter only where steps are short.
MODES = {
    "resnet50": ["default", "reduce-overhead"],
    "gpt2": ["default", "reduce-overhead"],
    "lora": ["default", "eager"],
}


class Peer:
    def __init__(self, work: Workload, mode: str, rehearse: bool) -> None:
        self.mode = mode
        job = {"model": work.name, "batch": work.batch, "seq": work.seq, "config": work.model, "adapter": LORA}
        job |= {"mode": mode, "device": "cuda", "warm_up": WARM_UP, "steps": STEPS}
        if rehearse:
            job |= {"device": "cpu", "warm_up": 0, "steps": 1}
        command = [sys.executable, str(Path(__file__).with_name("gpu_peer.py")), json.dumps(job)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, request: str) -> float:
        print(request, file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self) -> float:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise ChildProcessError(f"PyTorch failed in the mode {self.mode}")
        return float(line)


def compare(bench: Bench, work: Workload, peers: list[Peer], peak: float) -> bool:
    theirs = {}
    for peer in peers:
        theirs[peer.mode] = peer.ask("time")
        peer.process.communicate()
    warm_up, steps = (1, 2) if bench.args.rehearse else (WARM_UP, STEPS)
    run = bench.train(work, warm_up + steps, {})
    ours = 1e3 * statistics.median(b - a for a, b in itertools.pairwise(run.step_ends[warm_up - 1 :]))
    if bench.args.rehearse:
        print(f"{work.name}: both sides ran")
        return True
    ratio = min(theirs.values()) / ours
    print(
        f"{work.name}: Snug takes {ours:.1f} ms, {work.operations / ours * 1e3 / peak:.0%} of the peak, after a first "
        f"step of {run.values('step', 'step_ms')[0] / 1e3:.1f} s; "
        f"PyTorch {', '.join(f'{ms:.1f} ms ({mode})' for mode, ms in theirs.items())}; "
        f"that is {ratio:.2f} times as fast, and the mark is {MARKS[work.name]}"
    )
    return ratio >= MARKS[work.name]


def main() -> None:
    bench = Bench(argparse.ArgumentParser(description=__doc__))
    rehearse = bench.args.rehearse
    peers = {
        work.name: [Peer(work, mode, rehearse) for mode in (["eager"] if rehearse else MODES[work.name])]
        for work in bench.workloads
    }
    sides = list(itertools.chain(*peers.values()))
    for peer in sides:
        peer.answer()
    peak = sides[0].ask("peak")
    if not rehearse:
        print(f"The peak, that of a large product in bf16, is {peak / 1e12:.0f} TFLOP/s.")
    verdicts = [compare(bench, work, peers[work.name], peak) for work in bench.workloads]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
