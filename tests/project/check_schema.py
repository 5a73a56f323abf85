"""The manifest's schema takes the manifests of the samples and the docs, and judges changes as `snug plan` does."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator

BASE = {
    "model": {"use": "zoo", "name": "mlp", "inputs": 2, "width": 2, "depth": 1},
    "data": {"train": "synthetic"},
    "train": {"batch": 2, "steps": 2},
}

VALID: list[dict[str, Any]] = [
    {"$schema": "manifest.schema.json", "weights": None, "optimizer": None},
    {"train": {"batch": 2.0, "micro_batch": "auto", "steps": 1e3}, "freeze": "fc.*"},
    {"optimizer": {"lr": 0.1, "schedule": "cosine", "groups": [{"params": ["*.bias"], "eps": 0.1}]}},
    {"optimizer": {"use": "sgd", "momentum": 0.9, "schedule": {"use": "step", "step_size": 2}}},
    {"precision": "fp16", "scaler": {"init_scale": 8}, "memory": {"budget": "1MiB"}, "device": {"threads": 1}},
    {"loss": {"use": "mse", "target": "y"}, "swaps": [{"after_step": 1, "checkpoint": "sqrt", "memory": {}}]},
    {"parallel": {"data": {"size": 2, "shard_optimizer": True}, "tensor": 1, "pipeline": None}},
    {"parallel": {"data": 2}, "comm": {"use": "local", "timeout_s": 5}},
    {"loss": {"weight": [1, 2, 1, 1, 1, 1, 1, 1, 1, 0.5]}},
]

INVALID: list[dict[str, Any]] = [
    {"trian": {}},
    {"train": {"batch": 0}},
    {"train": {"batch": 2.5}},
    {"train": {"batch": 2, "micro_batch": "half"}},
    {"model": {"use": "onnx"}},
    {"model": {"use": "zoo", "name": "lennet"}},
    {"data": {"train": {"use": "csv", "path": "a.csv", "columns": {"x": [1]}}}},
    {"optimizer": "adamax"},
    {"optimizer": {"use": "adamax"}},
    {"optimizer": {"momentum": 0.9}},
    {"optimizer": {"use": "sgd", "lr": -1}},
    {"optimizer": {"groups": [{"lr": 0.1}]}},
    {"optimizer": {"schedule": {"use": "cosine", "gamma": 0.5}}},
    {"loss": {"use": "mse", "label_smoothing": 0.1}},
    {"loss": {"weight": "even"}},
    {"checkpoint": 3},
    {"parallel": {"model": 2}},
    {"parallel": {"data": 0}},
    {"parallel": {"tensor": {"size": 2, "shard_optimizer": True}}},
    {"comm": {"timeout_s": 5, "use": "smoke"}},
    {"swaps": [{"checkpoint": "sqrt"}]},
    {"swaps": [{"after_step": 1, "model": "zoo"}]},
]


def library_takes(manifest: dict[str, Any]) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(manifest, file)
        file.flush()
        return subprocess.run(["snug", "plan", file.name], capture_output=True).returncode == 0


def main() -> None:
    source, schema, with_plugins = map(Path, sys.argv[1:])
    validator = Draft7Validator(json.loads(schema.read_text()))
    Draft7Validator.check_schema(validator.schema)
    for change in VALID + INVALID:
        verdicts = validator.is_valid(BASE | change), library_takes(BASE | change)
        assert verdicts == (change in VALID,) * 2, f"the schema and the library give {verdicts} for {change}"

    table = {"use": "csv", "path": "a.csv", "columns": {"x": ["*"], "labels": ["y"]}}
    for other in {"path": "b.csv"}, {"use": "csv", "path": "b.csv"}:
        data = {"train": table, "eval": other, "predict": other}
        validator.validate(BASE | {"data": data, "loss": {"weight": "balanced"}})
    assert not validator.is_valid(BASE | {"data": {"train": table, "eval": {"use": "csv", "pth": "b.csv"}}})

    for path in [source / "samples/lenet.json", *source.glob("samples/own_data/*.json")]:
        validator.validate(json.loads(path.read_text()))
    for page in [source / "README.md", *source.glob("docs/*.md")]:
        for block in re.findall(r"^```json\n(\{.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            if '"model"' in block and "..." not in block:
                validator.validate(json.loads(block))

    manifest = json.loads(with_plugins.read_text())
    assert not validator.is_valid(manifest)
    own = subprocess.check_output(["snug", "plugins", str(with_plugins), "--schema"])
    Draft7Validator(json.loads(own)).validate(manifest)


if __name__ == "__main__":
    main()
