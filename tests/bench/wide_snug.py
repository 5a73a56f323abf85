"""Snug's side of wide.py: a row's time through the command, or through the C API."""

import contextlib
import ctypes
import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from wide_cases import LEAST_CALLS, LEAST_SECONDS, Row, typical_ms

DTYPES = {"float32": 1, "int64": 4}
MAX_RANK = 8


class SnugError(Exception):
    pass


class Type(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_int32), ("rank", ctypes.c_int32), ("shape", ctypes.c_int64 * MAX_RANK))


class Array(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("type", Type), ("data", ctypes.c_void_p))


class Batch(ctypes.Structure):
    _fields_ = (("arrays", ctypes.POINTER(Array)), ("count", ctypes.c_int32))


def read_batch(path: Path, samples: int, length: int | None) -> Batch:
    with np.load(path) as file:
        held = {name: (x[:samples, :length] if x.ndim > 1 else x[:samples]).copy() for name, x in file.items()}
    arrays = [
        Array(name.encode(), Type(DTYPES[x.dtype.name], x.ndim, x.shape), x.ctypes.data) for name, x in held.items()
    ]
    batch = Batch((Array * len(arrays))(*arrays), len(arrays))
    batch.held = held
    return batch


class Snug:
    def __init__(self, command: Path, threads: int) -> None:
        self.command, self.threads = command, threads
        self.library = ctypes.CDLL(str(command.resolve().parents[1] / "lib" / "libsnug.so"))
        self.library.snug_error_message.restype = ctypes.c_char_p

    def milliseconds(self, row: Row, folder: Path) -> float:
        """The manifest stays in the folder, for `snug plan --tasks` and `snug train --profile`."""
        manifest = folder / f"{row.name.replace(' ', '_')}.json"
        manifest.write_text(json.dumps(row.manifest | {"device": {"use": "cpu", "threads": self.threads}}))
        if row.call == "job":
            return typical_ms(lambda: self.train(manifest))
        if row.call == "train":
            steps = 1 + max(LEAST_CALLS, math.ceil(1000 * LEAST_SECONDS / row.peer_ms))
            events = map(json.loads, self.train(manifest, "--json", "--set", f"train.steps={steps}").splitlines())
            return float(statistics.median([event["step_ms"] for event in events if event["event"] == "step"][1:]))
        lengths: list[int | None] = [*row.lengths] or [None]
        batches = [read_batch(folder / "batch.npz", row.batch, length) for length in lengths]
        if row.call == "start":
            return typical_ms(lambda: self.start(manifest, batches[0]))
        with self.runtime(manifest) as call, tempfile.TemporaryDirectory(dir=folder) as scratch:
            if row.call == "predict":
                return typical_ms(self.predictor(call, batches[0]))
            if row.call in ("step", "evaluate"):
                return typical_ms(lambda: [call(row.call, ctypes.byref(batch), None) for batch in batches])
            path = bytes(Path(scratch, "saved"))
            call("step", ctypes.byref(batches[0]), None)
            call(row.call.replace("load", "save"), path)
            return typical_ms(lambda: call(row.call, path))

    def train(self, manifest: Path, *flags: str) -> str:
        run = subprocess.run([self.command, "train", manifest, *flags], capture_output=True, text=True, check=False)
        if run.returncode:
            raise SnugError((run.stderr or run.stdout).strip().splitlines()[-1])
        return run.stdout

    @contextlib.contextmanager
    def runtime(self, manifest: Path) -> Iterator[Callable[..., None]]:
        """Gives a function that calls snug_NAME on a new runtime."""
        handle = ctypes.c_void_p()

        def call(name: str, *arguments: Any) -> None:
            if getattr(self.library, f"snug_{name}")(handle, *arguments):
                raise SnugError(self.library.snug_error_message(handle).decode())

        if self.library.snug_create(None, ctypes.byref(handle)):
            raise MemoryError
        try:
            call("read_manifest", bytes(manifest))
            yield call
        finally:
            self.library.snug_destroy(handle)

    @staticmethod
    def predictor(call: Callable[..., None], batch: Batch) -> Callable[[], object]:
        output = Array()
        call("predict", ctypes.byref(batch), ctypes.byref(output), 1)
        room = np.empty(output.type.shape[: output.type.rank], np.float32)
        output.data = room.ctypes.data

        def predict() -> object:
            call("predict", ctypes.byref(batch), ctypes.byref(output), 1)
            return room

        return predict

    def start(self, manifest: Path, batch: Batch) -> None:
        with self.runtime(manifest) as call:
            self.predictor(call, batch)()
