"""Turns the results of step_time.py into Markdown tables and a plot. Their keys are paths, as in `bert/fp32/snug`."""

import math
import re
import statistics
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MIB = 1 << 20
ABSENT = "not measured"
VARIANTS = {"fp32": "float32", "bf16": "bfloat16", "avx2": "float32, AVX2 only"}
# The variants that allow the same instructions, and so compete for each side's fastest precision.
FASTEST = {"fastest": ("fp32", "bf16"), "fastest, AVX2 only": ("avx2",)}
PLOTTED = "resnet50"
# A mode, and the share of activations that the compiler may keep. Checkpointing changes the model, so it comes last.
PLOTTED_PEERS = {
    "plain": ("eager", 1.0),
    "compiled": ("compiled", 1.0),
    "compiled, half kept": ("compiled", 0.5),
    "checkpointed": ("checkpointed", 1.0),
}
PLOT_FILE = "time_memory.svg"


def under(results: Json, prefix: str) -> Json:
    return {key.removeprefix(prefix): result for key, result in results.items() if key.startswith(prefix)}


def table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [heads, ["---"] * len(heads), *rows]) if rows else ""


def figure(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.1f}" if value < 100 else f"{value:.0f}"


def precision_of(variant: str) -> str:
    return "bf16" if variant == "bf16" else "fp32"


def speed_table(results: Json, labels: dict[str, str], variant: str) -> str:
    rows, ratios = [], []
    for model, label in labels.items():
        ours, peers = results.get(f"{model}/{variant}/snug"), under(results, f"{model}/{variant}/torch/")
        if not ours:
            continue
        times = [
            min((peer["step_ms"] for key, peer in peers.items() if key.endswith(mode)), default=None)
            for mode in ("eager", "compiled")
        ]
        ratio = share = ABSENT
        if peers:
            ratios.append(min(filter(None, times)) / ours["step_ms"])
            ratio = f"{ratios[-1]:.2f}"
            share = f"{peers['0/eager']['flops'] / 1e6 / ours['step_ms'] / results['machine'][variant]:.0%}"
        rows.append([label, figure(ours["step_ms"]), *map(figure, times), ratio, share])
    if len(ratios) > 1:
        rows.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}", ""])
    return table([f"In {VARIANTS[variant]}", "Snug", "PyTorch, eager", "Compiled", "Speed-up", "Share of peak"], rows)


def peer_best(results: Json, model: str, variant: str) -> float:
    return float(
        min((run["step_ms"] for run in under(results, f"{model}/{variant}/torch/").values()), default=math.inf)
    )


def fastest_table(results: Json, labels: dict[str, str], title: str) -> str:
    """Each side's best in any precision, with the speed-up in float32 beside it."""
    variants, rows, ratios = FASTEST[title], [], []
    for model, label in labels.items():
        keys = [f"{model}/{variant}/snug" for variant in variants] + [f"{model}/{variants[0]}/snug int16"]
        peers = {variant: peer_best(results, model, variant) for variant in variants}
        best = min(peers, key=lambda variant: peers[variant])
        if keys[0] not in results or keys[-1] not in results or math.isinf(peers[variants[0]]):
            continue
        plain, ours = (
            results[keys[0]],
            min((results[key] for key in keys if key in results), key=lambda run: run["step_ms"]),
        )
        ratios.append((peers[best] / ours["step_ms"], peers[variants[0]] / plain["step_ms"]))
        times = [f"{figure(ours['step_ms'])} in {ours['precision']}", f"{figure(peers[best])} in {precision_of(best)}"]
        rows.append([label, *times, *(f"{ratio:.2f}" for ratio in ratios[-1])])
    if len(ratios) > 1:
        means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
        rows.append(["geometric mean", "", "", *(f"{mean:.2f}" for mean in means)])
    return table([f"Each at its {title}", "Snug", "PyTorch", "Speed-up", "Speed-up in float32"], rows)


def start_table(results: Json, labels: dict[str, str]) -> str:
    rows = []
    for model, label in labels.items():
        runs = [results.get(f"{model}/fp32/{who}", {}) for who in ("snug", "torch/0/eager", "torch/0/compiled")]
        starts = [figure(run.get("first_step_s")) for run in runs]
        if runs[2]:
            starts[2] += ", cache warm" if runs[2]["cache_warm"] else ", cache cold"
        if runs[0]:
            rows.append([label, *starts, *(figure(run["peak_bytes"] / MIB if run else None) for run in runs)])
    return table(["Model", "First step, s: Snug", "Eager", "Compiled", "Memory, MiB: Snug", "Eager", "Compiled"], rows)


def same_work_table(results: Json, labels: dict[str, str]) -> str:
    rows = []
    for model, label in labels.items():
        onnx, threads = results.get(f"{model}/onnx"), results.get(f"{model}/threads")
        export = f"{onnx['step_ms'] / onnx['zoo_ms'] - 1:+.1%}" if onnx else ABSENT
        scaling = f"{1 / sum(threads['step_ms'] / ms for ms in threads['apart_ms']):.0%}" if threads else ABSENT
        if onnx or threads:
            rows.append([label, export, scaling])
    return table(["Model", "Time of the ONNX export", "Throughput of the threads together"], rows)


def machine_table(results: Json) -> str:
    machine = results.get("machine")
    if not machine:
        return ""
    versions = ", ".join(sorted({result["version"] for result in results.values() if "version" in result}))
    peaks = [f"{machine[variant]:.0f}" if machine[variant] else "none" for variant in VARIANTS]
    heads = ["CPU", "Threads", "PyTorch", "Peak GFLOP/s: float32", "bfloat16", "AVX2"]
    return table(heads, [[machine["cpu"], str(machine["threads"]), versions or ABSENT, *peaks]])


def sections(results: Json, labels: dict[str, str]) -> dict[str, str]:
    tables = {
        "machine": machine_table(results),
        **{variant: speed_table(results, labels, variant) for variant in VARIANTS},
        **{title: fastest_table(results, labels, title) for title in FASTEST},
        "start": start_table(results, labels),
        "same work": same_work_table(results, labels),
    }
    return {name: text for name, text in tables.items() if text}


def ticks_to(highest: float) -> range:
    """Up to eight round numbers from 0, the last of which is above `highest`."""
    power = 10 ** max(math.floor(math.log10(highest / 7)), 0)
    step = next(power * factor for factor in (1, 2, 5, 10) if 7 * power * factor >= highest)
    return range(0, (int(highest // step) + 2) * step, step)


def plot(ours: Json, theirs: Json) -> str:
    runs = [*ours.values(), *theirs.values()]
    across = ticks_to(max(run["peak_bytes"] for run in runs) / MIB)
    up = ticks_to(max(run["step_ms"] for run in runs))

    def x(mib: float) -> float:
        return round(60 + 560 * mib / across[-1], 1)

    def y(ms: float) -> float:
        return round(310 - 270 * ms / up[-1], 1)

    parts = ['<rect width="700" height="360" fill="#fff"/>']
    parts.append(f'<text x="60" y="24" font-weight="bold">{PLOTTED}: milliseconds a step</text>')
    parts.append('<text x="340" y="348" text-anchor="middle">peak memory, MiB</text>')
    for tick in up:
        parts.append(f'<path d="M60 {y(tick)}h560" stroke="#dde1e6"/>')
        parts.append(f'<text x="54" y="{y(tick) + 4}" text-anchor="end">{tick}</text>')
    parts += [f'<text x="{x(tick)}" y="328" text-anchor="middle">{tick}</text>' for tick in across]
    line = sorted((x(run["peak_bytes"] / MIB), y(run["step_ms"])) for run in ours.values())
    points = " ".join(f"{left},{top}" for left, top in line)
    parts.append(f'<polyline points="{points}" fill="none" stroke="#ee8a2b" stroke-width="2"/>')
    parts += [f'<circle cx="{left}" cy="{top}" r="4" fill="#ee8a2b"/>' for left, top in line]
    parts.append(
        f'<text x="{line[0][0]}" y="{max(top for _, top in line) + 22}" fill="#c96a10">Snug under budgets</text>'
    )
    for name, run in theirs.items():
        left, top = x(run["peak_bytes"] / MIB), y(run["step_ms"])
        side = -8 if name == "compiled" else 8
        anchor = "start" if side > 0 else "end"
        parts.append(f'<circle cx="{left}" cy="{top}" r="4" fill="#3b7dd8"/>')
        parts.append(
            f'<text x="{left + side}" y="{top + 4}" text-anchor="{anchor}" fill="#3b7dd8">PyTorch, {name}</text>'
        )
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 360" font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>", ""])


def fill_page(page: Path, tables: dict[str, str], results: Json) -> None:
    """Each table replaces the lines, up to an empty one, after the comment that names it."""
    text = page.read_text()
    if ours := under(results, f"{PLOTTED}/budgets/snug/"):
        page.with_name(PLOT_FILE).write_text(plot(ours, under(results, f"{PLOTTED}/budgets/torch/")))
        tables = tables | {"plot": f"![Step time against peak memory]({PLOT_FILE})"}
    for name, lines in tables.items():
        text, count = re.subn(rf"(<!-- {name} -->\n)(.+\n)*", rf"\g<1>{lines}\n", text)
        if count != 1:
            raise SystemExit(f"{page} must have one line that reads <!-- {name} -->")
    page.write_text(text)
