#!/usr/bin/env python3
"""Time generation and prompt processing beside transformers in float32 and llama.cpp in q8_0, and print a table.

As in llama-bench, generation follows an almost empty context, and a prompt is timed apart. Loading is left out. The
programs take turns, and each figure is the best of its rounds, in tokens a second.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

STORY = "Once upon a time, in a cave far away, there lived a dragon who"
Rates = tuple[float, float]  # of the prompt, and of new tokens


def output_of(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def time_snug(options: argparse.Namespace, manifest: Path, quantize: str) -> Rates:
    def generate(prompt: str, tokens: int) -> Any:
        events = output_of(
            *(options.snug, "generate", manifest, "--json", "--prompt", prompt, "--tokens", tokens),
            *("--set", f"device.threads={options.threads}", "--set", f"quantize={quantize}"),
        )
        return next(event for event in map(json.loads, events.splitlines()) if event["event"] == "text")

    read, written = generate(" the" * options.prompt, 1), generate(STORY, options.tokens + 1)
    passes = written["tokens"] - 1 + written["ended"]
    return 1e3 * read["prompt_tokens"] / read["prompt_ms"], 1e3 * passes / written["generate_ms"]


def time_transformers(options: argparse.Namespace) -> Rates:
    """Runs in the peer's Python. A bare loop is a little faster than `generate`."""
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(options.models[0], dtype=torch.float32).eval()

    def rate(length: int, passes: int) -> float:
        ids, cache, start = torch.arange(length)[None], None, time.perf_counter()
        for _ in range(passes):
            result = model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = result.logits.argmax(-1), result.past_key_values
        return length * passes / (time.perf_counter() - start)

    with torch.inference_mode():
        rate(options.prompt, 1), rate(1, 4)
        return rate(options.prompt, 1), rate(1, options.tokens)


def time_peer(options: argparse.Namespace, python: str, model: Path) -> Rates:
    sizes = ("--threads", options.threads, "--prompt", options.prompt, "--tokens", options.tokens)
    prompt, tokens = json.loads(output_of(python, __file__, options.snug, model, "--as-peer", *sizes).splitlines()[-1])
    return prompt, tokens


def time_llama_cpp(options: argparse.Namespace, file: Path) -> Rates:
    sizes = ("-t", options.threads, "-p", options.prompt, "-n", options.tokens)
    prompt, tokens = json.loads(output_of(options.llama_bench, "-m", file, "-r", 1, "-o", "json", *sizes))
    return prompt["avg_ts"], tokens["avg_ts"]


def compare(options: argparse.Namespace, model: Path, folder: Path) -> None:
    manifest, file = folder / "job.json", folder / "q8_0.gguf"
    manifest.write_text(json.dumps({"model": {"use": "huggingface", "path": str(model.resolve())}}))
    runs: dict[str, Callable[[], Rates]] = {
        f"Snug, {name}": partial(time_snug, options, manifest, quantize)
        for name, quantize in [("stored type", "null"), ("q8_0", "q8_0"), ("q4_0", "q4_0")]
    }
    for python in options.peer:
        runs[f"transformers, {python}"] = partial(time_peer, options, python, model)
    if options.llama_bench:
        output_of(options.snug, "export", manifest, "--format", "gguf", "--dtype", "q8_0", "--output", file)
        runs["llama.cpp, q8_0"] = partial(time_llama_cpp, options, file)
    rounds = [{name: run() for name, run in runs.items()} for _ in range(options.rounds)]
    best = {name: [max(each[name][i] for each in rounds) for i in range(2)] for name in runs}
    for name, (prompt, tokens) in best.items():
        print(f"| {model.name} | {name} | {prompt:.0f} | {tokens:.1f} |", flush=True)
    for own, peer in [("Snug, stored type", "transformers"), ("Snug, q8_0", "llama.cpp")]:
        if rivals := [rates for name, rates in best.items() if name.startswith(peer)]:
            prompt, tokens = (best[own][i] / max(rates[i] for rates in rivals) for i in range(2))
            print(f"| {model.name} | {own} ÷ {peer} | {prompt:.2f} | {tokens:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snug", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="Hugging Face folders")
    parser.add_argument("--peer", action="append", default=[], help="a Python with transformers; may be repeated")
    parser.add_argument("--llama-bench", type=Path, help="one that was built for this CPU")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=512, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=128, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(time_transformers(options)))
        return
    print("| Model | Program | Prompt | Generation |\n| --- | --- | --- | --- |")
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(options, model, Path(folder))


if __name__ == "__main__":
    main()
