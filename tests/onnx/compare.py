#!/usr/bin/env python3
"""Export the models of architectures.py in every way, and compare Snug's training with PyTorch's.

compare.py export FOLDER [--only NAME ...] [--ways WAY ...]    needs PyTorch, and takes minutes
compare.py check FOLDER --snug PATH [--only NAME ...]          needs NumPy, safetensors and onnxruntime
"""

import argparse
import copy
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

sys.path.append(str(Path(__file__).resolve().parents[2] / "hosts" / "pytorch"))

BATCH, STEPS = 7, 6
OPTIMIZER = {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.01}
# The exporter, the batch size to bake in (None keeps it symbolic), and the opset.
WAYS = {
    "snug": ("snug_export", None, 20),
    "script": ("script", None, 17),
    "script-1": ("script", 1, 20),
    "script-2": ("script", 2, 14),
    "script-old": ("script", None, 11),
    "dynamo": ("dynamo", None, 20),
    "dynamo-1": ("dynamo", 1, 18),
    "dynamo-2": ("dynamo", 2, 23),
}


def tidy(path: Path, model: Any) -> None:
    """Drop the stack traces, which name this machine's folders, and undo what tracing did to running statistics."""
    import onnx

    file = onnx.load(path)
    graphs = [file.graph, *file.functions]
    for graph in graphs:
        for node in graph.node:
            kept = [(p.key, p.value) for p in node.metadata_props if p.key.endswith(("name_scopes", "fx_node"))]
            del node.metadata_props[:]
            for key, value in kept:
                node.metadata_props.add(key=key, value=value)
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    for tensor in file.graph.initializer:
        if ".running_" in tensor.name:
            tensor.CopyFrom(onnx.numpy_helper.from_array(model.state_dict()[tensor.name].numpy(), tensor.name))
    onnx.save(file, path)
    # The TorchScript exporter does not tell parameters from buffers.
    parameters = dict(model.named_parameters(remove_duplicate=False))
    usual = ("weight", "bias", "running_mean", "running_var")
    names = [t.name for t in file.graph.initializer if t.data_type == t.FLOAT and not t.name.endswith(usual)]
    roles = {name: "parameter" if name in parameters else "buffer" for name in names}
    if roles and path.stem.startswith("script"):
        (path.parent / "roles.json").write_text(json.dumps(roles) + "\n")


def export(task: Any, way: str, path: Path) -> None:
    import torch

    exporter, fixed, opset = WAYS[way]
    if exporter == "snug_export":
        import snug_export

        return snug_export.export(task.model, task.inputs, path)
    has_batch_norm = any(name.endswith("running_mean") for name in task.model.state_dict())
    model = copy.deepcopy(task.model).train(exporter == "script" or not has_batch_norm)
    free = {0: "batch", 1: "length"} if task.free_length and not fixed else {0: "batch"}
    example = tuple(t[: fixed or 5, : 6 if 1 in free else None] for t in task.inputs.values())
    options: dict[str, Any] = {"dynamo": exporter == "dynamo", "opset_version": opset, "verbose": False}
    if exporter == "script":
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        options["dynamic_axes"] = None if fixed else dict.fromkeys(task.inputs, free)
    else:
        shapes = tuple(free for _ in example)
        options |= {"optimize": False, "external_data": False}
        options["dynamic_shapes"] = None if fixed else (shapes,) if hasattr(model, "connect") else shapes
    torch.onnx.export(model, example, path, input_names=list(task.inputs), output_names=["logits"], **options)
    tidy(path, task.model)


def write_expected(task: Any, folder: Path) -> None:
    """Train in float64, and write the data, the losses of each step and of an evaluation, and the weights."""
    import torch

    model = copy.deepcopy(task.model).double()
    inputs = [t.double() if t.is_floating_point() else t for t in task.inputs.values()]
    shape = copy.deepcopy(model)(*inputs).movedim(task.class_axis, -1).shape
    labels = torch.randint(shape[-1], shape[:-1])
    np.savez(folder / "train.npz", labels=labels.numpy(), **{name: t.numpy() for name, t in task.inputs.items()})

    def save(name: str) -> None:
        tensors = {key: t.float().numpy().copy() for key, t in model.state_dict().items() if t.is_floating_point()}
        save_file(tensors, folder / name)

    save("before.safetensors")
    optimizer = torch.optim.SGD(model.parameters(), **OPTIMIZER)
    batches, losses = torch.arange(len(labels)).split(BATCH), []
    for step in range(STEPS):
        rows = batches[step % len(batches)]
        logits = model(*(t[rows] for t in inputs))
        loss = torch.nn.functional.cross_entropy(logits.movedim(task.class_axis, 1), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    save("after.safetensors")
    # Not under no_grad, where nn.Transformer takes a fast path that zeroes padding.
    logits = model.eval()(*(t[:BATCH] for t in inputs))
    losses.append(torch.nn.functional.cross_entropy(logits.movedim(task.class_axis, 1), labels[:BATCH]).item())
    np.savez(folder / "eval.npz", labels=labels[:BATCH], **{name: t[:BATCH] for name, t in task.inputs.items()})
    (folder / "losses.txt").write_text("".join(f"{loss:.9g}\n" for loss in losses))
    manifest = {
        "loss": {"use": "cross_entropy", "class_axis": task.class_axis},
        "data": {"train": {"use": "arrays", "path": "train.npz"}, "eval": {"use": "arrays", "path": "eval.npz"}},
        "train": {"batch": BATCH, "steps": STEPS, "shuffle": False},
        "optimizer": {"use": "sgd"} | OPTIMIZER,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest) + "\n")


def check_refusals(path: Path) -> None:
    import snug_export
    from architectures import REFUSED

    for build, words in REFUSED.items():
        task, message = build(), "it was exported"
        try:
            snug_export.export(task.model, task.inputs, path)
        except snug_export.ExportError as error:
            message = str(error)
        if words not in message:
            sys.exit(f"{build.__name__} must be refused for its {words}, but: {message}")


def export_all(parent: Path, only: list[str], ways: list[str]) -> None:
    import torch
    from architectures import ARCHITECTURES

    check_refusals(parent / "refused.onnx")
    for name in only or ARCHITECTURES:
        torch.manual_seed(0)
        task, folder = ARCHITECTURES[name](), parent / name
        folder.mkdir(parents=True, exist_ok=True)
        write_expected(task, folder)
        for way in (way for way in ways if task.plain or way == "snug"):
            try:
                export(task, way, folder / f"{way}.onnx")
            except Exception as error:  # noqa: BLE001 (the exporters raise all sorts)
                print(f"{name} does not export as {way}: {str(error).strip()[:300]!r}", flush=True)


def first_fault(snug: str, model: Path, out: Path, settings: list[str]) -> str | None:
    folder = model.parent
    command = [snug, "train", str(folder / "manifest.json"), "--json"]
    if model.stem.startswith("script") and (folder / "roles.json").exists():
        settings = [f"model.roles={(folder / 'roles.json').read_text()}", *settings]
    for setting in ("model.use=onnx", f"model.path={model}", f"output.dir={out}", *settings):
        command += ["--set", setting]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    events = [json.loads(line) for line in run.stdout.splitlines()]
    for event in events:
        if event["event"] == "log":
            print(f"     {event['message'][:200]}")
    if run.returncode:
        return f"exit {run.returncode}: {(run.stderr or run.stdout).strip()[-400:]}"
    steps, evaluations = ([e["loss"] for e in events if e["event"] == kind] for kind in ("step", "eval"))
    losses = np.array(steps + evaluations[-1:], float)
    expected = np.loadtxt(folder / "losses.txt")
    if not np.allclose(losses, expected, rtol=2e-4, atol=0):
        return f"losses {losses}, expected {expected}"
    before, after = load_file(folder / "before.safetensors"), load_file(folder / "after.safetensors")
    weights = load_file(out / "weights.safetensors")
    for name, wanted in after.items():
        moved = np.linalg.norm(wanted - before[name])
        # A tied weight is saved under one of its names.
        saved = [key for key in (name, *after) if key in weights and np.array_equal(after[key], wanted)]
        if not saved and moved:
            return f"{name} was not saved"
        if saved and not np.linalg.norm(weights[saved[0]] - wanted) <= 0.01 * moved + 1e-6 * wanted.size**0.5:
            return f"{name} differs from PyTorch's"
    if model.stem != "snug":  # onnxruntime cannot load some of the plain exports
        return None
    return first_fault_of_export([snug, "export", *command[2:]], model, out, expected[-1])


def first_fault_of_export(command: list[str], model: Path, out: Path, expected: float) -> str | None:
    """Evaluate the trained model's file with onnxruntime."""
    import onnxruntime

    run = subprocess.run([*command, "--format", "onnx", "--output", str(out / "trained.onnx")], capture_output=True)
    if run.returncode:
        return f"export: {run.stderr.decode().strip()[-300:]}"
    session, data = onnxruntime.InferenceSession(out / "trained.onnx"), np.load(model.parent / "eval.npz")
    logits = session.run(["logits"], {port.name: data[port.name] for port in session.get_inputs()})[0].astype(float)
    logits = np.moveaxis(logits, json.loads((model.parent / "manifest.json").read_text())["loss"]["class_axis"], -1)
    picked = np.take_along_axis(logits, data["labels"][..., None], -1)[..., 0]
    loss = np.mean(np.logaddexp.reduce(logits, -1) - picked)
    return None if math.isclose(loss, expected, rel_tol=2e-4) else f"onnxruntime's loss is {loss}, not {expected}"


def check_all(snug: str, parent: Path, only: list[str], ways: list[str], settings: list[str]) -> int:
    found = [p for p in sorted(parent.glob("*/*.onnx")) if p.stem in ways and (not only or p.parent.name in only)]
    failed = 0
    for model in found:
        with tempfile.TemporaryDirectory() as scratch:
            fault = first_fault(snug, model, Path(scratch, "run"), settings)
        print(f"{'FAIL' if fault else 'ok  '} {model.parent.name} {model.stem} {fault or ''}")
        failed += bool(fault)
    print(f"{len(found) - failed} passed, {failed} failed")
    return int(failed > 0 or not found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["export", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--snug", default="snug")
    parser.add_argument("--only", nargs="+", default=[])
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=list(WAYS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as parallel.tensor=2")
    args = parser.parse_args()
    if args.action == "check":
        return check_all(args.snug, args.folder, args.only, args.ways, args.set)
    export_all(args.folder, args.only, args.ways)
    return 0


if __name__ == "__main__":
    sys.exit(main())
