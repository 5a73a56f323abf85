"""Prints pytorch_updates.h, which test_pytorch_updates.c expects. Needs torch."""

import math
from collections.abc import Callable
from unittest import mock

import torch

SHAPES = [(12, 20), (20, 12), (6, 2, 3, 3), (9,)]
STEPS, STRIDE = 6, 19

Factory = Callable[[list[torch.Tensor]], list[torch.optim.Optimizer]]


def first_values(shape: tuple[int, ...]) -> torch.Tensor:
    i = torch.arange(math.prod(shape))
    return (((i * 37 + 11) % 101 - 50).float() / 101).reshape(shape)


def gradients(step: int) -> tuple[torch.Tensor, ...]:
    sizes = [math.prod(shape) for shape in SHAPES]
    i = torch.arange(sum(sizes), dtype=torch.float64)
    return (torch.sin(1.7 * i * i + step) * (1 + i % 7) * (1 + step % 3) / 8).float().split(sizes)


def show(name: str, make: Factory, *, flatten: bool = False) -> None:
    weights = [first_values(shape) for shape in SHAPES]
    weights = [w.flatten(1) if flatten and w.dim() > 2 else w for w in weights]
    start = torch.cat([w.flatten() for w in weights])
    optimizers = make(weights)
    for step in range(STEPS):
        for weight, gradient in zip(weights, gradients(step), strict=True):
            weight.grad = gradient.reshape(weight.shape)
        for optimizer in optimizers:
            optimizer.step()
    moves = (torch.cat([w.flatten() for w in weights]) - start).flip(0)[::STRIDE]
    print(f"static const double {name}[] = {{{', '.join(f'{move:.7g}' for move in moves.tolist())}}};")


def show_muon(dtype: str) -> None:
    show(
        f"muon_defaults_{dtype}",
        lambda w: [torch.optim.Muon(w[:-1]), torch.optim.AdamW(w[-1:], weight_decay=0.1)],
        flatten=True,
    )
    show(
        f"muon_options_{dtype}",
        lambda w: [
            torch.optim.Muon(
                w[:-1],
                lr=0.02,
                weight_decay=0.3,
                momentum=0.6,
                nesterov=False,
                ns_coefficients=(2, -1.5, 0.5),
                ns_steps=3,
                adjust_lr_fn="match_rms_adamw",
            ),
            torch.optim.AdamW(w[-1:], lr=0.005, betas=(0.8, 0.95), eps=0.1, weight_decay=0.3),
        ],
        flatten=True,
    )


def main() -> None:
    print(
        "/* Made by reference_optimizers.py: how far every 19th element moves in six steps, from the last one back. */"
    )
    show("adafactor_defaults", lambda w: [torch.optim.Adafactor(w)])
    show(
        "adafactor_options",
        lambda w: [torch.optim.Adafactor(w, lr=0.45, beta2_decay=-0.5, eps=(0.4, 0.5), d=1.1, weight_decay=0.1)],
    )
    show_muon("bf16")
    with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
        show_muon("fp32")


if __name__ == "__main__":
    main()
