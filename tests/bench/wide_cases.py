"""What the wide benchmark's driver and its peer share. A case is a folder of files, and some rows that use them."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

LEAST_SECONDS, LEAST_CALLS = 0.1, 3
ENOUGH_SECONDS = 0.6


@dataclass
class Row:
    """Snug's side of a row. wide_snug.py has a function for each `call`."""

    name: str
    call: str
    manifest: dict[str, Any]
    batch: int = 0  # the first samples of the folder's batch.npz
    lengths: list[int] = field(default_factory=list)  # a call then takes a batch of each of these lengths
    peer_ms: float = 0


# Writes what its folder lacks, and yields each row with PyTorch's way to do the same.
Case = Callable[[Path], Iterator[tuple[Row, Callable[[], object]]]]


def typical_ms(call: Callable[[], object]) -> float:
    """The median of the calls after the first. A long call is its own warm-up."""

    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    first = seconds()
    if first > 2 * ENOUGH_SECONDS:
        return 1000 * first
    times: list[float] = []
    total = 0.0
    while total < (LEAST_SECONDS if len(times) >= LEAST_CALLS else ENOUGH_SECONDS):
        times.append(seconds())
        total += times[-1]
    return 1000 * statistics.median_low(times)
