#!/usr/bin/env python3
"""Time training steps of Snug and of PyTorch in turn, on the same cores, and print the tables of docs/performance.md.

    tests/bench/step_time.py build/release/bin/snug --peer openblas/python --peer mkl/python --exporter export/python

Each --peer is a Python with PyTorch, torchvision and transformers. All of them run eager. The first also runs compiled,
and so does any other that is a tenth faster than it when eager. TORCHINDUCTOR_CACHE_DIR names the compiler's cache.

Results are saved as they come. A later run replaces those that it measures again and keeps the others, and one with
an empty --parts only reports.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import step_report
from step_report import Json


@dataclass(frozen=True)
class Workload:
    batch: int
    steps: int
    seq: int = 0


WORKLOADS = {
    "lenet": Workload(256, 100),
    "resnet18": Workload(16, 7),
    "resnet50": Workload(16, 3),
    "bert": Workload(8, 3, seq=128),
    "gpt2": Workload(4, 3, seq=256),
}
PARTS = ["fp32", "bf16", "avx2", "onnx", "threads", "budgets"]
ONLY_AVX2 = {
    "SNUG_CPU_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
}
INT16 = {"precision": "int16"}
BUDGETS = ["80%", "60%", "45%", "35%", "30%"]
CLEARLY_FASTER = 0.9
HOPELESS = 1.3  # times the best so far: a peer that slow is timed for two steps only
HERE = Path(__file__).resolve().parent


class Peer(ExitStack):
    """A PyTorch process that holds one model, and sleeps between requests."""

    def __init__(self, python: str, job: Json) -> None:
        super().__init__()
        self.python, start = python, time.perf_counter()
        command = [python, str(HERE / "torch_peer.py"), json.dumps(job)]
        self.child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.enter_context(self.child)
        self.version = self.answer()["version"]
        self.setup_s = time.perf_counter() - start

    def answer(self) -> Json:
        line = self.child.stdout.readline() if self.child.stdout else ""
        if not line:
            raise SystemExit(f"{self.python} gave no answer; its error is above")
        return dict(json.loads(line))

    def measure(self, request: Json) -> Json:
        print(json.dumps(request), file=self.child.stdin, flush=True)
        answer = self.answer()
        return answer | {"first_step_s": self.setup_s + answer["first_step_s"]}


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.cores = sorted(os.sched_getaffinity(0))[: args.threads]
        if len(self.cores) < args.threads:
            raise SystemExit(f"{args.threads} threads need as many cores, but this process has {len(self.cores)}")
        os.sched_setaffinity(0, self.cores)
        self.results: Json = json.loads(args.results.read_text()) if args.results.exists() else {}

    def note(self, key: str, result: Json) -> None:
        self.results[key] = result
        self.args.results.write_text(json.dumps(self.results, indent=1) + "\n")
        shown = {name: round(value, 1) if isinstance(value, float) else value for name, value in result.items()}
        print(time.strftime("%T"), key, json.dumps(shown), file=sys.stderr, flush=True)

    def forget(self, prefix: str) -> None:
        self.results = {key: result for key, result in self.results.items() if not key.startswith(prefix)}

    def measure_machine(self) -> None:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cpu = {line.split(":")[0].strip(): line.partition(":")[2].strip() for line in lines}
        name = f"{cpu.get('model name', 'a CPU')} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
        machine: Json = {"cpu": name, "threads": self.args.threads}
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(self.cores)) as pool:
            peak = str(Path(folder, "peak"))
            plugins = HERE.parents[1] / "plugins"
            sources = [HERE / "peak.c", plugins / "kernel/cpu/dnn/amx_permission.c"]
            subprocess.run([os.environ.get("CC", "cc"), "-O2", f"-I{plugins}", "-o", peak, *sources], check=True)
            for variant in step_report.VARIANTS:
                commands = [["taskset", "-c", str(core), peak, variant] for core in self.cores]
                machine[variant] = sum(map(float, pool.map(subprocess.check_output, commands)))
        # Noise only ever slows the loop, so the best that this machine has shown is its peak.
        known = self.results.get("machine", {})
        if (known.get("cpu"), known.get("threads")) == (name, self.args.threads):
            machine |= {variant: max(machine[variant], known[variant]) for variant in step_report.VARIANTS}
        self.note("machine", machine)

    def snug(self, model: str, variant: str = "fp32", core: int | None = None, keys: Json | None = None) -> Json:
        """Train on all the cores or on one. A budget that is refused gives no result."""
        work = WORKLOADS[model]
        manifest = {
            "model": {"use": "zoo", "name": model, **({"seq": work.seq} if work.seq else {})},
            "data": {"train": "synthetic"},
            "train": {"batch": work.batch, "micro_batch": work.batch, "steps": 1 + work.steps},
            "optimizer": {"use": "adamw", "lr": 1e-5} if work.seq else {"use": "sgd", "lr": 0.01, "momentum": 0.9},
            "precision": step_report.precision_of(variant),
            "device": {"use": "cpu", "threads": self.args.threads if core is None else 1},
        } | (keys or {})
        environment = os.environ | (ONLY_AVX2 if variant == "avx2" else {})
        result: Json = {}
        times = []
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            print(json.dumps(manifest), file=file, flush=True)
            pinning = [] if core is None else ["taskset", "-c", str(core)]
            command, start = [*pinning, self.args.snug, "train", file.name, "--json"], time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as child:
                for event in map(json.loads, child.stdout or []):
                    if event["event"] == "plan":
                        result |= {"peak_bytes": event["peak_bytes"], "precision": event["precision"]}
                    elif event["event"] == "step":
                        result.setdefault("first_step_s", time.perf_counter() - start)
                        times.append(event["step_ms"])
                    elif event["event"] == "error" and "minimum_bytes" in event:
                        return {}
                    elif event["event"] == "error":
                        raise SystemExit(f"Snug failed on {json.dumps(manifest)}: {event['message']}")
        if child.returncode:
            raise SystemExit(f"Snug ended with status {child.returncode} on {json.dumps(manifest)}")
        return result | {"step_ms": statistics.median(times[1:])}

    def exported(self, model: str) -> Path:
        path = Path(self.args.exports, f"{model}.onnx").resolve()
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            command = [self.args.exporter, HERE / "torch_export.py", model, str(WORKLOADS[model].seq), path]
            subprocess.run(command, check=True, stdout=sys.stderr)
        return path

    def time_export(self, model: str) -> None:
        """Machines drift by more than the difference in question, so each side runs twice and keeps its faster run."""
        onnx = {"model": {"use": "onnx", "path": str(self.exported(model))}}
        zoo, first, second, again = (self.snug(model, keys=keys)["step_ms"] for keys in (None, onnx, onnx, None))
        self.note(f"{model}/onnx", {"zoo_ms": min(zoo, again), "step_ms": min(first, second)})

    def time_threads(self, model: str) -> None:
        together = self.snug(model)["step_ms"]
        with ThreadPoolExecutor(len(self.cores)) as pool:
            apart = [run["step_ms"] for run in pool.map(lambda core: self.snug(model, core=core), self.cores)]
        self.note(f"{model}/threads", {"step_ms": together, "apart_ms": apart})

    def time_budgets(self, model: str) -> None:
        self.forget(f"{model}/budgets/")
        self.note(f"{model}/budgets/snug/none", self.snug(model))
        for budget in BUDGETS:
            if result := self.snug(model, keys={"memory": {"budget": budget}}):
                self.note(f"{model}/budgets/snug/{budget}", result)
        for python in self.args.peer[:1]:
            with self.start_peer(python, model, "fp32") as peer:
                for name, (mode, share) in step_report.PLOTTED_PEERS.items():
                    request = self.request(model, "fp32", mode) | {"share": share, "memory": True}
                    self.note(f"{model}/budgets/torch/{name}", peer.measure(request))

    def start_peer(self, python: str, model: str, variant: str) -> Peer:
        work, environment = WORKLOADS[model], ONLY_AVX2 if variant == "avx2" else {}
        job = {"model": model, "batch": work.batch, "seq": work.seq, "threads": self.args.threads}
        return Peer(python, job | {"environment": environment})

    def request(self, model: str, variant: str, mode: str) -> Json:
        precision, steps = step_report.precision_of(variant), WORKLOADS[model].steps
        return {"mode": mode, "precision": precision, "steps": steps, "share": 1.0, "hopeless_ms": math.inf}

    def time_peer(self, peer: Peer, number: int, model: str, variant: str) -> None:
        prefix, first = f"{model}/{variant}/torch/", number == 0 and variant == "fp32"
        for mode in ["eager"] if self.args.eager else ["eager", "compiled"]:
            known = step_report.under(self.results, prefix)
            rival = mode == "compiled" and number > 0
            if rival and known[f"{number}/eager"]["step_ms"] > CLEARLY_FASTER * known["0/eager"]["step_ms"]:
                return
            best = min((result["step_ms"] for result in known.values()), default=math.inf)
            extras = {"hopeless_ms": HOPELESS * best, "memory": first, "count": number == 0 and mode == "eager"}
            result = peer.measure(self.request(model, variant, mode) | extras)
            self.note(f"{prefix}{number}/{mode}", result | {"version": peer.version})

    def compare(self, model: str, variants: list[str]) -> None:
        """The variants share each peer's process, so they must allow the same instructions."""
        for variant in variants:
            self.forget(f"{model}/{variant}/" if self.args.peer else f"{model}/{variant}/snug")
        for number, python in enumerate(self.args.peer or [None]):
            with self.start_peer(python, model, variants[0]) if python else ExitStack() as peer:
                if number == 0:
                    self.note(f"{model}/{variants[0]}/snug int16", self.snug(model, variants[0], keys=INT16))
                for variant in variants:
                    if number == 0:
                        self.note(f"{model}/{variant}/snug", self.snug(model, variant))
                    if isinstance(peer, Peer):
                        self.time_peer(peer, number, model, variant)

    def run(self) -> None:
        parts, models = self.args.parts, self.args.models
        if parts:
            self.measure_machine()
        for group in (["fp32", "bf16"], ["avx2"]):
            variants = [variant for variant in group if variant in parts and self.results["machine"][variant]]
            for model in models if variants else []:
                self.compare(model, variants)
        for model in models if "onnx" in parts else []:
            if self.args.exporter or Path(self.args.exports, f"{model}.onnx").exists():
                self.time_export(model)
        for model in models if "threads" in parts else []:
            self.time_threads(model)
        if "budgets" in parts and step_report.PLOTTED in models:
            self.time_budgets(step_report.PLOTTED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("snug")
    parser.add_argument("--peer", action="append", default=[], metavar="PYTHON")
    parser.add_argument("--exporter", metavar="PYTHON", help="one with onnxscript too, for exports that are missing")
    parser.add_argument("--exports", type=Path, default="build/exports", help="the folder of the ONNX files")
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=[*WORKLOADS])
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out of the comparison")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--results", type=Path, default="build/step_time.json")
    parser.add_argument("--page", type=Path, help="docs/performance.md, to put the tables in it and the plot beside it")
    args = parser.parse_args()
    args.results.parent.mkdir(parents=True, exist_ok=True)
    bench = Bench(args)
    bench.run()
    labels = {
        name: f"`{name}`, {work.batch} × {work.seq}" if work.seq else f"`{name}`, batch {work.batch}"
        for name, work in WORKLOADS.items()
    }
    sections = step_report.sections(bench.results, labels)
    print("\n\n".join(sections.values()))
    if args.page:
        step_report.fill_page(args.page, sections, bench.results)


if __name__ == "__main__":
    main()
