"""Export a PyTorch model to an ONNX file that Snug trains as PyTorch would.

    from snug_export import export
    export(model, {"x": images[:4]}, "model.onnx")

It needs torch, onnx and onnxscript. A plain export drops `no_grad`, `requires_grad=False`, custom backward passes,
updates of buffers, the dropout of recurrent layers and all that depends on `self.training`. This one keeps them, or
raises ExportError. It also stores PyTorch's loss and gradient norms on the example, which Snug checks on import.
"""

import contextlib
import copy
import functools
import inspect
import io
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.onnx.ops
from onnxscript import ir
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

__all__ = ["ExportError", "export"]

OPSET = 20
EXAMPLE_SAMPLES = 4
# While the check runs, here and in Snug, every draw gives these.
TESTED_UNIFORM, TESTED_NORMAL = 0.25, 0.5
# The most that one protobuf message can hold, less room for the graph.
LARGEST_SINGLE_FILE = 1800 << 20
KEPT_METADATA = ("pkg.torch.onnx.fx_node", "pkg.torch.onnx.name_scopes")


class ExportError(RuntimeError):
    """The model does something that the file could not hold."""


def export(
    model: nn.Module,
    example_inputs: Mapping[str, Tensor],
    path: str | os.PathLike[str],
    *,
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> None:
    """Write `model` to `path`, and leave the model as it was.

    `example_inputs` maps names to the tensors of a small batch. They are passed by name if `forward` has those names,
    and else in order. Axis 0 is the sample. `free_axes` lists, by input, the other axes whose length may vary; by
    default that is the length of integer matrices, such as tokens, if the model allows it.

    A model in training mode keeps the modes of its parts, so a batch norm that was set to `eval()` stays fixed. One in
    evaluation mode is exported as `model.train()` would make it.
    """
    if not example_inputs or not all(isinstance(tensor, Tensor) for tensor in example_inputs.values()):
        raise ExportError("example_inputs must map the name of each input to a tensor")
    if unknown := set(free_axes or ()) - set(example_inputs):
        raise ExportError(f"free_axes names {sorted(unknown)}, which example_inputs lacks")
    for name, part in [*model.named_modules(), *model.named_parameters()]:
        if any(getattr(part, kind, None) for kind in ("_backward_hooks", "_backward_pre_hooks")):
            raise ExportError(f"{name or 'the model'} has a backward hook; write it as a torch.autograd.Function")
    example = _small_batch(example_inputs)
    direct = _replacing(inspect.unwrap(checkpoint), _without_checkpoint)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad(), direct:
        whole = _Whole(_private_copy(model), list(example))
        with _padding(0):
            truth = _observe(whole, tuple(example.values()))
        _refuse_reading_padding(whole, tuple(example.values()))
        file = _convert(whole, example, free_axes)
    _mark(file, whole, truth, example)
    _save(file, Path(path))


def _without_checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Snug recomputes by itself, where the budget calls for it."""
    own = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
    return function(*args, **{key: value for key, value in kwargs.items() if key not in own})


def _is_batched(inputs: Mapping[str, Tensor]) -> bool:
    return all(t.ndim for t in inputs.values()) and len({len(t) for t in inputs.values()}) == 1


def _small_batch(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """PyTorch takes an axis of length 1 for fixed, so a lone sample is doubled."""
    batched, small = _is_batched(inputs), {}
    for name, given in inputs.items():
        tensor = given.detach().cpu()
        if batched:
            tensor = torch.cat([tensor, tensor]) if len(tensor) == 1 else tensor[:EXAMPLE_SAMPLES]
        small[name] = (tensor.float() if tensor.is_floating_point() else tensor).contiguous().clone()
    return small


def _private_copy(model: nn.Module) -> nn.Module:
    model = getattr(model, "_orig_mod", model)  # within torch.compile
    # The hooks of weight_norm and spectral_norm leave results behind, which deepcopy refuses.
    results = (v for part in model.modules() for v in vars(part).values() if isinstance(v, Tensor) and v.grad_fn)
    own = copy.deepcopy(model, {id(result): result.detach().clone() for result in results}).cpu().float()
    for part in own.modules():
        if hasattr(getattr(part, "config", None), "use_cache"):
            part.config.use_cache = False
    return own if own.training else own.train()


def _named_outputs(result: Any) -> dict[str, Tensor]:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        return {str(name): value for name, value in result.items() if isinstance(value, Tensor)}
    tensors = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]
    # A lone scalar is the model's own loss, as in `return logits, loss`.
    scalars = [tensor for tensor in tensors if tensor.ndim == 0]
    named = {"loss": scalars[0]} if len(scalars) == 1 else {}
    others = [tensor for tensor in tensors if tensor is not named.get("loss")]
    return {f"output_{i}" if i else "logits": tensor for i, tensor in enumerate(others)} | named


def _checked_loss(outputs: Mapping[str, Tensor]) -> Tensor:
    """The mean square distance of each output from a ramp, which a mere softmax or norm does not make constant."""
    terms = []
    for output in (output for output in outputs.values() if output.is_floating_point()):
        ramp = torch.arange(output.shape[-1]).remainder(7) * 0.25 - 0.5 if output.ndim else 0.0
        terms.append((torch.where(output.abs() < 1e6, output, 0.0) - ramp).square().mean())
    if not terms:
        raise ExportError("the model returns no floating-point tensor")
    return sum(terms[1:], terms[0])


class _Whole(nn.Module):
    """The model with flat inputs and outputs: its own, those of evaluation, its updated state, and the check."""

    def __init__(self, model: nn.Module, inputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs = model, inputs
        accepted = inspect.signature(model.forward).parameters
        kinds = {parameter.kind for parameter in accepted.values()}
        takes_any = inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds
        self.by_name = all(name in accepted for name in inputs) or (takes_any and inputs[0] in accepted)
        self.by_name &= inspect.Parameter.VAR_POSITIONAL not in {accepted[n].kind for n in inputs if n in accepted}
        self.differs_in_evaluation = False
        self.updated: list[str] = []

    def run(self, tensors: Sequence[Tensor], spared: Sequence[str] = ()) -> dict[str, Tensor]:
        """The model may write to its inputs and to the `spared` state, so it gets copies."""
        copies, state = tuple(t.clone() for t in tensors), {name: self.state()[name].clone() for name in spared}
        args, kwargs = ((), dict(zip(self.inputs, copies, strict=True))) if self.by_name else (copies, {})
        return _named_outputs(torch.func.functional_call(self.model, state, args, kwargs))

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(part, part.training) for part in self.model.modules()]
        self.model.eval()
        try:
            yield
        finally:
            for part, mode in modes:
                part.training = mode

    def state(self) -> dict[str, Tensor]:
        return dict(self.model.named_parameters()) | dict(self.model.named_buffers())

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        evaluated = {}
        with _faithful_tracing():
            if self.differs_in_evaluation:
                with self.evaluating():
                    evaluated = self.run(tensors, self.updated)
            outputs = self.run(tensors)
        state = self.state()
        extra = [evaluated[name] for name in outputs if name in evaluated] + [state[name] for name in self.updated]
        # Each output is a value of its own, so that it can have a name of its own.
        return *(tensor.clone() for tensor in [*outputs.values(), *extra]), _checked_loss(outputs)


# ---- What PyTorch does with the example ----


class _Truth(NamedTuple):
    outputs: list[str]
    # Each number has the distance within which Snug's must lie.
    loss: tuple[float, float]
    norms: dict[str, tuple[float, float]]


class _FixedDraws(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        before = torch.get_rng_state()
        result = func(*args, **kwargs)
        if name in ("rand", "rand_like", "uniform_"):
            return result.fill_(given.get("from", 0) * (1 - TESTED_UNIFORM) + given.get("to", 1) * TESTED_UNIFORM)
        if name in ("randn", "randn_like", "normal", "normal_"):
            return result.fill_(TESTED_NORMAL).mul_(given.get("std", 1)).add_(given.get("mean", 0))
        if name in ("bernoulli", "bernoulli_"):
            chance = given.get("p", 0.5 if name == "bernoulli_" else args[0])
            return result.copy_(torch.as_tensor(chance) > TESTED_UNIFORM)
        if name == "native_dropout" and given["train"] is not False:
            kept = TESTED_UNIFORM < 1 - given["p"]
            return args[0] * (1 / (1 - given["p"]) if kept else 0), result[1].fill_(kept)
        if not torch.equal(before, torch.get_rng_state()):
            raise ExportError(f"the model draws random numbers with {name}; only rand, randn and bernoulli export")
        return result


class _Calls(TorchFunctionMode):
    """Lists a run's calls, less the differences between the modes that Snug makes by itself."""

    FLAGS = {"dropout": 2, "dropout_": 2, "batch_norm": 5, "multi_head_attention_forward": 13}

    def __init__(self, whole: _Whole) -> None:
        super().__init__()
        self.calls: list[str] = []
        self.statistics = {id(t) for name, t in whole.state().items() if name.endswith("num_batches_tracked")}
        self.model, self.drops_out = whole.model, False

    def __torch_function__(self, func: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, shown, keywords = getattr(func, "__name__", ""), list(args), dict(kwargs or {})
        if func is F.batch_norm:
            self.statistics |= {id(tensor) for tensor in args[1:3]}
            if keywords["training"] and args[1] is not None and not self.model.training:
                raise ExportError("a batch norm trains in evaluation mode too; give it no running statistics")
        if name in self.FLAGS:
            place = self.FLAGS[name]
            flag = shown.pop(place) if len(shown) > place else keywords.pop("training", keywords.pop("train", True))
            self.drops_out |= flag and name != "batch_norm"
        elif name == "scaled_dot_product_attention":
            self.drops_out |= (shown.pop(4) if len(shown) > 4 else keywords.pop("dropout_p", 0)) > 0
        elif name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
            shown = []
        if not (name == "add_" and id(args[0]) in self.statistics) and name not in ("__get__", "size", "dim"):
            leaves = pytree.tree_leaves([shown, keywords])
            self.statistics -= {id(x) for x in leaves if isinstance(x, Tensor) and x.ndim == 0}  # a count that is read
            self.calls.append(repr([name, *(x.shape if isinstance(x, Tensor) else x for x in leaves)]))
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _restoring(model: nn.Module, nudge: float = 0) -> Iterator[None]:
    """Undo what a run does to the model's tensors. A nudge moves the weights by about that share meanwhile."""
    tables = [(table, dict(table)) for part in model.modules() for table in (part._buffers, part._parameters)]
    saved = [(tensor, tensor.detach().clone()) for tensor in [*model.parameters(), *model.buffers()]]
    for weight in model.parameters() if nudge else ():
        if weight.is_floating_point():
            weight.data.mul_(1 + nudge * torch.randn_like(weight))
    try:
        yield
    finally:
        for table, before in tables:
            table.update(before)
        for tensor, value in saved:
            tensor.data = value


def _loss_and_norms(whole: _Whole, example: Sequence[Tensor], nudge: float) -> dict[str | None, float]:
    weights = {name: weight for name, weight in whole.model.named_parameters() if weight.requires_grad}
    with _restoring(whole.model, nudge), _FixedDraws():
        loss = _checked_loss(whole.run(example))
        if not loss.requires_grad:
            raise ExportError("no output depends on a parameter that trains")
        gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True, materialize_grads=True)
    found: dict[str | None, float] = {None: loss.item()}
    for name, gradient in zip(weights, gradients, strict=True):
        found[name] = (gradient.to_dense() if gradient.is_sparse else gradient).double().norm().item()
    if unfit := [name or "the output" for name, value in found.items() if not math.isfinite(value)]:
        raise ExportError(f"on the example, {unfit[0]} or its gradient is not finite; give real samples")
    return found


def _run_in_training(whole: _Whole, example: Sequence[Tensor], calls: _Calls) -> dict[str, Tensor]:
    """Note which tensors the run updates, and return its outputs."""
    plain = {(name, key): v for name, part in whole.model.named_modules() for key, v in vars(part).items()}
    with _restoring(whole.model):
        before = {name: (t, t._version, t.detach().clone()) for name, t in whole.state().items()}
        with _applying_with(_checked_apply), _FixedDraws(), calls:
            outputs = whole.run(example)
        for name, tensor in whole.state().items():
            old, version, value = before.get(name, (None, 0, None))
            if old is None or tensor.shape != value.shape:
                raise ExportError(f"the model makes or resizes {name} as it runs; run it once before the export")
            changed = tensor is not old or tensor._version != version or not torch.equal(tensor, value)
            if changed and tensor.requires_grad and isinstance(tensor, nn.Parameter):
                raise ExportError(f"the model writes to {name}, which also trains; keep such state in a buffer")
            if changed and id(old) not in calls.statistics:
                whole.updated.append(name)
    for (name, key), old in plain.items():
        new = getattr(whole.model.get_submodule(name), key, old)
        if {type(old), type(new)} <= {int, float, bool} and new != old and key != "training":
            mend = "run it once before the export" if isinstance(old, bool) else "keep it in a buffer"
            raise ExportError(f"the model changes its attribute {name}.{key} as it runs; {mend}")
    return outputs


def _observe(whole: _Whole, example: Sequence[Tensor]) -> _Truth:
    training, evaluation = _Calls(whole), _Calls(whole)
    first = _run_in_training(whole, example, training)
    with _restoring(whole.model), whole.evaluating(), _FixedDraws(), evaluation:
        evaluated = whole.run(example)
    whole.differs_in_evaluation = training.calls != evaluation.calls or evaluation.drops_out or bool(whole.updated)
    names = [*first, *(f"snug.eval/{name}" for name in first if name in evaluated and whole.differs_in_evaluation)]
    names += [f"snug.update/{name}" for name in whole.updated]

    # Rounding moves a result about as far as a nudge in the weights' last digits does.
    exact, *nudged = (_loss_and_norms(whole, example, nudge) for nudge in (0, 1e-6, 1e-6))
    if not math.isclose(_checked_loss(first).item(), exact[None], rel_tol=2e-6):
        raise ExportError("two runs on the example differ, so the model has state in no buffer; use register_buffer")
    floor = 1e-5 * max(value for name, value in exact.items() if name)
    bounded = {
        name: (value, (5e-3 * value + floor if name else 1e-3 * value) + 20 * max(abs(n[name] - value) for n in nudged))
        for name, value in exact.items()
    }
    return _Truth([*names, "snug.check"], bounded[None], {name: pair for name, pair in bounded.items() if name})


@contextlib.contextmanager
def _padding(more: int) -> Iterator[None]:
    """Pad packed sequences to their input's length, as the file does, and `more` steps beyond it."""
    steps: dict[Tensor, int] = {}

    def pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> PackedSequence:
        packed = own_pack(input, lengths, batch_first, enforce_sorted)
        steps[packed.batch_sizes] = input.shape[batch_first] + more
        return packed

    def unpack(sequence: Any, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None) -> Any:
        return own_unpack(sequence, batch_first, padding_value, total_length or steps.get(sequence.batch_sizes))

    with _replacing(pack_padded_sequence, pack) as own_pack, _replacing(pad_packed_sequence, unpack) as own_unpack:
        yield


def _refuse_reading_padding(whole: _Whole, example: Sequence[Tensor]) -> None:
    """PyTorch pads to the batch's longest. A model that fails on another length agrees wherever it runs."""
    runs = []
    for padding in (contextlib.nullcontext(), _padding(1)):
        with contextlib.suppress(RuntimeError, IndexError), _restoring(whole.model), _FixedDraws(), padding:
            runs.append([output.detach().float() for output in whole.run(example).values()])
    for own, longer in zip(*runs, strict=True) if len(runs) == 2 else ():
        if not torch.allclose(own, longer[tuple(map(slice, own.shape))], 1e-4, 1e-5, equal_nan=True):
            raise ExportError("the result depends on the batch's longest; give pad_packed_sequence a total_length")


# ---- Tracing ----


def _node(op: str, inputs: Sequence[Tensor | None], shapes: Sequence[Any], **attributes: Any) -> Any:
    dtypes = [torch.float32] * len(shapes)
    return torch.onnx.ops.symbolic_multi_out(op, inputs, attributes, dtypes=dtypes, shapes=shapes, version=OPSET)


def _batch_norm(input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, **options: Any) -> Tensor:
    weight, bias, training, momentum, eps = (options[key] for key in ("weight", "bias", "training", "momentum", "eps"))
    ones = torch.ones(input.shape[1])
    affine = [ones if weight is None else weight, ones * 0 if bias is None else bias]
    statistics = [ones * 0 if running_mean is None else running_mean, ones if running_var is None else running_var]
    attributes = {"epsilon": float(eps), "momentum": 1.0 - momentum, "training_mode": int(training)}
    shapes = [input.shape, ones.shape, ones.shape] if training else [input.shape]
    return _node("BatchNormalization", [input, *affine, *statistics], shapes, **attributes)[0]


def _adaptive_max_pool(axes: int, input: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    if return_indices:
        raise ExportError("an adaptive max pool cannot export its indices")
    sizes = output_size if isinstance(output_size, Sequence) else [output_size] * axes
    for axis, size in zip(range(-1, -axes - 1, -1), reversed(sizes), strict=True):
        length = input.shape[axis]
        bounds = [(i * length // size, ((i + 1) * length + size - 1) // size) for i in range(size or 0)]
        if bounds:
            input = torch.cat([input.narrow(axis, a, b - a).max(axis, keepdim=True).values for a, b in bounds], axis)
    return input


def _embedding_bag(input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    """Bags of one length need no loop over the samples."""
    if input.ndim != 2 or any(options[key] is not None for key in ("per_sample_weights", "padding_idx", "max_norm")):
        return F.embedding_bag(input, weight, **options)
    rows = F.embedding(input, weight, scale_grad_by_freq=options["scale_grad_by_freq"])
    return rows.max(1).values if options["mode"] == "max" else getattr(rows, options["mode"])(1)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    """Its strides may change when the exporter decomposes it, under a view that has been traced already."""
    return F.scaled_dot_product_attention(*args, **kwargs).clone(memory_format=torch.contiguous_format)


def _recurrent_layer(
    self: nn.RNNBase, layer: int, x: Tensor, lengths: Tensor | None, first: Sequence[Tensor]
) -> Sequence[Tensor]:
    op, gates = {"LSTM": ("LSTM", (0, 3, 1, 2)), "GRU": ("GRU", (1, 0, 2))}.get(self.mode, ("RNN", (0,)))
    sides, width = ("", "_reverse")[: 1 + self.bidirectional], self.hidden_size

    def stacked(*kinds: str) -> Tensor:
        weights = ([getattr(self, f"{kind}_l{layer}{side}") for kind in kinds] for side in sides)
        return torch.stack([torch.cat([w[g * width : (g + 1) * width] for w in ws for g in gates]) for ws in weights])

    attributes: dict[str, Any] = {"hidden_size": width, "direction": ("forward", "bidirectional")[self.bidirectional]}
    if op == "GRU":
        attributes["linear_before_reset"] = 1
    elif op == "RNN":
        attributes["activations"] = ["Relu" if self.mode == "RNN_RELU" else "Tanh"] * len(sides)
    inputs = [x, stacked("weight_ih"), stacked("weight_hh"), stacked("bias_ih", "bias_hh") if self.bias else None]
    inputs += [lengths, *(state[layer * len(sides) : (layer + 1) * len(sides)] for state in first)]
    last = (len(sides), x.shape[1], width)
    y, *states = _node(op, inputs, [(x.shape[0], *last), *[last] * (1 + (op == "LSTM"))], **attributes)
    return y.transpose(1, 2).flatten(2), *states


def _recurrent(self: nn.RNNBase, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
    """One node for each layer, whatever the length. A packed sequence is here its padded data with its lengths."""
    packed = input if isinstance(input, PackedSequence) else None
    x, lengths = (packed.data, packed.batch_sizes.int()) if packed else (input, None)
    if self.proj_size or x.ndim != 3:
        raise ExportError("a recurrent layer needs a batch axis, and no proj_size")
    swaps = self.batch_first and not packed
    x, first, lasts = x.transpose(0, 1) if swaps else x, pytree.tree_leaves(hx) if hx is not None else [], []
    for layer in range(self.num_layers):
        x = F.dropout(x, self.dropout, self.training) if layer else x
        x, *last = _recurrent_layer(self, layer, x, lengths, first)
        lasts.append(last)
    states = tuple(torch.cat(layers) for layers in zip(*lasts, strict=True))
    output = packed._replace(data=x) if packed else x.transpose(0, 1) if swaps else x
    return output, states if len(states) == 2 else states[0]


def _pack(input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> PackedSequence:
    return PackedSequence._make((input.transpose(0, 1) if batch_first else input, torch.as_tensor(lengths), None, None))


def _unpack(sequence: Any, batch_first: bool = False, padding_value: float = 0.0, total_length: Any = None) -> Any:
    data, lengths = sequence.data, sequence.batch_sizes
    data = torch.where((torch.arange(data.shape[0])[:, None] < lengths)[..., None], data, padding_value)
    if total_length is not None:
        data = F.pad(data, (0, 0, 0, 0, 0, total_length - data.shape[0]), value=padding_value)
    return data.transpose(0, 1) if batch_first else data, lengths


_APPLY = torch.autograd.Function.apply.__func__


class _Context:
    """Stands in for the `ctx` of a torch.autograd.Function."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(isinstance(x, Tensor) and x.is_floating_point() for x in arguments)
        self.saved_tensors: Sequence[Tensor] = ()

    def save_for_backward(self, *tensors: Tensor) -> None:
        self.saved_tensors = self.saved_variables = tensors

    mark_dirty = mark_non_differentiable = set_materialize_grads = staticmethod(lambda *_: None)


def _run_custom(function: Any, arguments: Sequence[Any]) -> tuple[Any, Callable[[Tensor], list[Tensor | None]]]:
    """Its result with no gradient, and its backward pass."""
    context = _Context(arguments)
    copies = [x.detach().clone() if isinstance(x, Tensor) else x for x in arguments]
    if function.setup_context is torch.autograd.Function.setup_context:
        result = function.forward(context, *copies)
    else:
        result = function.forward(*copies)
        function.setup_context(context, tuple(copies), result)

    def backward(gradient: Tensor) -> list[Tensor | None]:
        found = function.backward(context, gradient.clone())
        listed = list(found) if isinstance(found, tuple) else [found]
        return [g if needed else None for g, needed in zip(listed, context.needs_input_grad, strict=False)]

    return result, backward


def _traced_apply(function: Any, *arguments: Any) -> Tensor:
    """An element-wise backward pass is a factor, which a term of value zero can carry."""
    result, backward = _run_custom(function, arguments)
    total = result.detach()
    for x, factor in zip(arguments, backward(torch.ones_like(result)), strict=False):
        if factor is not None and factor.shape == result.shape:
            total = total + torch.where(x.abs() < math.inf, x - x.detach(), 0.0) * factor.detach()
    return total


def _checked_apply(function: Any, *arguments: Any) -> Any:
    """Refuse a custom backward pass that is not element-wise."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        result, backward = _run_custom(function, arguments)
        fits = isinstance(result, Tensor) and result.is_floating_point()
        # Large numbers also show a backward pass that clips.
        probe = 1e4 * torch.randn_like(result) if fits else None
        pairs = zip(arguments, backward(torch.ones_like(result)), backward(probe), strict=False) if fits else ()
        for x, factor, found in pairs:
            if factor is not None and x.requires_grad:
                fits &= x.shape == result.shape and torch.allclose(found, probe * factor, 1e-3, 1e-2)
    if not fits:
        raise ExportError(
            f"{function.__name__} has a custom backward pass that is no element-wise factor on one result; "
            "write it with ordinary operators and detach()"
        )
    return _APPLY(function, *arguments)


def _applying_with(stand_in: Callable[..., Any]) -> Any:
    """PyTorch's own functions are left alone. One that is defined meanwhile keeps this `apply` for good."""

    def apply(function: Any, *arguments: Any) -> Any:
        is_own = function.__module__.startswith("torch.") or torch.autograd.Function.apply.__func__ is not apply
        return (_APPLY if is_own else stand_in)(function, *arguments)

    return mock.patch.object(torch.autograd.Function, "apply", classmethod(apply))


_STAND_INS: dict[Any, Any] = {
    F.batch_norm: _batch_norm,
    F.embedding_bag: _embedding_bag,
    F.scaled_dot_product_attention: _attention,
    **{getattr(F, f"adaptive_max_pool{axes}d"): functools.partial(_adaptive_max_pool, axes) for axes in (1, 2, 3)},
}


class _Tracing(TorchFunctionMode):
    """Replaces the calls that the exporter would lose or misread."""

    uniform: Tensor | None = None

    def __torch_function__(self, func: Any, _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("register_hook", "backward", "grad"):
            raise ExportError(f"the model calls {name} as it runs; write a torch.autograd.Function instead")
        if func is F.instance_norm and kwargs["use_input_stats"] and kwargs["running_mean"] is not None:
            raise ExportError("an instance norm cannot export the update of its statistics; unset track_running_stats")
        if name == "__get__" and func.__self__ is Tensor.data:
            return args[0].detach()
        if name == "__set__" and func.__self__ is Tensor.data:
            return args[0].detach().copy_(args[1].detach())
        # LayerDrop at a rate of 0 tosses a coin that cannot fall.
        if name == "lt" and args[0] is self.uniform and not isinstance(args[1], Tensor) and args[1] <= 0:
            return False
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if not torch.is_grad_enabled() and name != "__get__":
            if writes and args and isinstance(args[0], Tensor) and args[0].grad_fn:
                raise ExportError(f"under no_grad, {name} writes to a tensor that has a gradient; use detach()")
            out = {"out": kwargs["out"]} if "out" in kwargs else {}
            if func is F.batch_norm:  # whose statistics must stay the model's own
                return _batch_norm(*args, **kwargs).detach()
            args = (*args[:writes], *pytree.tree_map_only(Tensor, Tensor.detach, tuple(args[writes:])))
            kwargs = pytree.tree_map_only(Tensor, Tensor.detach, kwargs) | out
        result = _STAND_INS.get(func, func)(*args, **kwargs)
        if func is torch.rand:
            self.uniform = result
        return result


@contextlib.contextmanager
def _replacing(function: Any, stand_in: Any) -> Iterator[Any]:
    """Models import functions by name, so the function itself must change. Yields what it was."""
    code, defaults = function.__code__, function.__kwdefaults__
    function.__code__ = (lambda *args, _stand_in=None, **kwargs: _stand_in(*args, **kwargs)).__code__
    function.__kwdefaults__ = {"_stand_in": stand_in}
    try:
        yield FunctionType(code, function.__globals__)
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults


@contextlib.contextmanager
def _faithful_tracing() -> Iterator[None]:
    with contextlib.ExitStack() as stack, _applying_with(_traced_apply):
        for layer in (nn.LSTM, nn.GRU, nn.RNN):
            stack.enter_context(mock.patch.object(layer, "forward", _recurrent))
        with _replacing(pack_padded_sequence, _pack), _replacing(pad_packed_sequence, _unpack), _Tracing():
            yield


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with contextlib.ExitStack() as stack, warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        warnings.simplefilter("ignore")
        yield


def _trace(whole: _Whole, example: Mapping[str, Tensor], free: Mapping[str, Sequence[int]], kind: Any) -> Any:
    first = torch.export.Dim.DYNAMIC if _is_batched(example) else torch.export.Dim.AUTO
    shapes = tuple(
        ({0: first} if tensor.ndim else {}) | {axis % tensor.ndim: kind for axis in free.get(name, ())}
        for name, tensor in example.items()
    )
    with _restoring(whole.model):
        return torch.export.export(whole, tuple(example.values()), dynamic_shapes=(shapes,), strict=False)


def _convert(whole: _Whole, example: Mapping[str, Tensor], free: Mapping[str, Sequence[int]] | None) -> Any:
    tokens = {name: [1] for name, t in example.items() if t.ndim == 2 and not t.is_floating_point()}
    kind = torch.export.Dim.AUTO if free is None else torch.export.Dim.DYNAMIC
    try:
        with _quietly():
            program = _trace(whole, example, tokens if free is None else free, kind)
        with _quietly(), torch.no_grad():  # or its type promotion fails on `weight + 1`
            file = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False).model
    except ExportError:
        raise
    except Exception as error:
        if tokens and free is None:
            return _convert(whole, example, {})
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ExportError(f"PyTorch cannot export the model: {reason}") from error
    _note_lengths(file, program)
    return file


# ---- The file ----


def _note_lengths(file: Any, program: Any) -> None:
    """Record the lengths that the trace holds for, where the model's code has narrowed them."""
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    for value, node in zip(file.graph.inputs, inputs, strict=True):
        bounds = []
        for axis, length in enumerate(node.meta["val"].shape):
            known = program.range_constraints.get(length.node.expr) if isinstance(length, torch.SymInt) else None
            if known is not None and (known.lower > 2 or known.upper < 2**31):
                bounds += [axis, known.lower if known.lower > 2 else 0, min(known.upper, 2**31)]
        if bounds:
            value.metadata_props["snug.lengths"] = " ".join(map(str, bounds))


def _mark_state(file: Any, whole: _Whole, truth: _Truth) -> None:
    """Give each tensor its name in the model. Of a tied weight's names, that is the first."""
    model, names = whole.model, dict[int, list[str]]()
    state = dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))
    for name, tensor in state.items():
        names.setdefault(id(tensor), []).append(name)
    for value in list(file.graph.initializers.values()):
        tensor = state.get(value.name.removeprefix("model."))
        if tensor is None:
            continue
        name, *others = names[id(tensor)]
        del file.graph.initializers[value.name]
        if name in file.graph.initializers and file.graph.initializers[name].metadata_props.get("snug.name"):
            value.replace_all_uses_with(file.graph.initializers[name])
            continue
        value.name = name
        file.graph.register_initializer(value)
        value.metadata_props["snug.name"] = name
        if others:
            value.metadata_props["snug.other_names"] = "\n".join(others)
        if name in truth.norms:
            value.metadata_props["snug.gradient_norm"] = "{:.9g} {:.3g}".format(*truth.norms[name])
        elif isinstance(tensor, nn.Parameter):
            value.metadata_props["snug.frozen"] = "True"
    if lost := [name for name, (norm, _) in truth.norms.items() if norm and name not in file.graph.initializers]:
        raise ExportError(f"PyTorch's exporter lost {', '.join(lost)}")


def _mark(file: Any, whole: _Whole, truth: _Truth, example: Mapping[str, Tensor]) -> None:
    graph = file.graph
    # The exporter's own names for values must not meet the model's.
    for node in graph.all_nodes():
        kept = {key: text for key, text in node.metadata_props.items() if key in KEPT_METADATA}
        node.metadata_props.clear()
        for key, text in kept.items():
            node.metadata_props[key] = text.replace("'model.", "'").replace("'model'", "''")
        for value in (value for value in node.outputs if value.name):
            value.name = f"/{value.name}"
    for value, name in [*zip(graph.inputs, example, strict=True), *zip(graph.outputs, truth.outputs, strict=True)]:
        value.name = name
    _mark_state(file, whole, truth)
    # A buffer that is only written has no bearing on the model.
    for value in list(graph.outputs):
        if value.name.startswith("snug.update/") and value.name.removeprefix("snug.update/") not in graph.initializers:
            graph.outputs.remove(value)
    for name, tensor in example.items():
        stored = ir.tensor(tensor.numpy(), name=f"snug.example/{name}")
        graph.register_initializer(ir.Value(name=stored.name, const_value=stored))
    graph.metadata_props.clear()
    file.metadata_props.update({"snug.format": "1", "snug.loss": "{:.9g} {:.3g}".format(*truth.loss)})


def _save(file: Any, path: Path) -> None:
    size = sum(value.const_value.nbytes for value in file.graph.initializers.values())
    partial = path.with_name(path.name + ".partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    ir.save(file, partial, format="protobuf", external_data=path.name + ".data" if size > LARGEST_SINGLE_FILE else None)
    partial.replace(path)
