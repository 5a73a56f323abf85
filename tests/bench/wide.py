#!/usr/bin/env python3
"""Time every feature beside eager PyTorch, and print the rows from the worst ratio to the best.

The exit status is 1 if a row is slower than PyTorch, or fails. docs/performance.md describes the rows.
"""

import argparse
import fnmatch
import functools
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from wide_cases import Row
from wide_snug import Snug, SnugError


class Peer:
    """PyTorch, in a process that starts when it is first needed. Its answers are kept in the cache."""

    def __init__(self, python: str, cache: Path, threads: int, reuse: bool) -> None:
        self.command = [python, "-B", str(Path(__file__).with_name("wide_peer.py")), str(cache), str(threads)]
        self.cache, self.threads, self.reuse = cache, threads, reuse

    @functools.cached_property
    def process(self) -> "subprocess.Popen[str]":
        process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        (self.cache / "cases.json").write_text(self.answer(process))
        return process

    @staticmethod
    def answer(process: "subprocess.Popen[str]") -> str:
        assert process.stdout
        return process.stdout.readline() or sys.exit("the peer failed")

    def ask(self, request: str) -> str:
        print(request, file=self.process.stdin, flush=True)
        return self.answer(self.process)

    def cases(self) -> Any:
        if not (self.reuse and (self.cache / "cases.json").exists()):
            assert self.process
        return json.loads((self.cache / "cases.json").read_text())

    def rows(self, case: str) -> list[Row]:
        path = self.cache / case / f"peer{self.threads}.json"
        if not (self.reuse and path.exists()):
            answer = self.ask(f"time {case}")
            path.write_text(answer)
        return [Row(**row) for row in json.loads(path.read_text())]


def matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snug", type=Path, help="the command; its library is in ../lib")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has PyTorch and the exporter's packages")
    parser.add_argument("--cache", type=Path, default=Path("build/wide"), help="for exports, data and the peer's times")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="CASE", help="patterns, such as vit or 'read_*'")
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="ROW", help="patterns, such as 'predict*'")
    parser.add_argument("--reuse", action="store_true", help="take the peer's times from the cache, where it has them")
    parser.add_argument("--prepare", action="store_true", help="only write the exports and the data")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    cache = arguments.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    peer, snug = (
        Peer(arguments.peer, cache, arguments.threads, arguments.reuse),
        Snug(arguments.snug, arguments.threads),
    )
    results = []
    for case in (case for case in peer.cases() if matches(case, arguments.only)):
        print(case, end=" ", file=sys.stderr, flush=True)
        if arguments.prepare:
            peer.ask(f"prepare {case}")
            continue
        for row in (row for row in peer.rows(case) if matches(row.name, arguments.rows)):
            try:
                took = snug.milliseconds(row, cache / case)
            except SnugError as error:
                print(f"\n{case}, {row.name}: {error}", file=sys.stderr)
                took = math.inf
            results.append((row.peer_ms / took, case, row.name, took, row.peer_ms))
    print(file=sys.stderr)
    if not results:
        return int(not arguments.prepare)
    print("| Case | Row | Snug, ms | PyTorch, ms | Speed-up |\n|" + " --- |" * 5)
    for speed_up, case, name, took, peer_ms in sorted(results):
        print(f"| {case} | {name} | {took:.4g} | {peer_ms:.4g} | {speed_up:.2f} |")
    ran, slower = [result[0] for result in results if result[0]], sum(result[0] < 1 for result in results)
    mean = statistics.geometric_mean(ran) if ran else 0
    print(f"\nOf {len(results)} rows, {slower} are slower or failed. The geometric mean is {mean:.2f}.")
    return int(slower > 0)


if __name__ == "__main__":
    sys.exit(main())
