"""PyTorch's side of gpu_time.py. It builds one model and warms it up, and then answers each line on its input.

`time` gives the median milliseconds of a step, its loss read back as Snug's is; `peak` the operations a second of a
large product; and `profile` the kernels of a step. The argument and the answers are JSON.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn
from torch_models import build

JOB = json.loads(sys.argv[1])
DEVICE = JOB["device"]


def make_step() -> Callable[[], None]:
    with torch.device(DEVICE):
        model, inputs, labels = build(JOB["model"], JOB["batch"], JOB["seq"])
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if JOB["seq"]:
        optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    else:
        optimizer = torch.optim.SGD(trained, lr=0.01, momentum=0.9, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=128, enabled=JOB["precision"] == "fp16")
    dtype = {"fp16": torch.float16}.get(JOB["precision"], torch.bfloat16)

    def compute_loss() -> torch.Tensor:
        return model(inputs, labels=labels).loss if JOB["seq"] else nn.functional.cross_entropy(model(inputs), labels)

    forward = compute_loss if JOB["mode"] == "eager" else torch.compile(compute_loss, mode=JOB["mode"])

    def step() -> None:
        with torch.autocast(DEVICE, dtype, enabled=JOB["precision"] != "fp32"):
            loss = forward()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()

    return step


def median_ms(work: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(JOB["warm_up"] + count):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[JOB["warm_up"] :]) * 1e3


def peak_rate() -> float:
    side, repeats = (8192, 10) if DEVICE == "cuda" else (64, 1)
    a, b = torch.randn(2, side, side, dtype=torch.bfloat16, device=DEVICE)
    return repeats * 2 * side**3 / median_ms(lambda: [a @ b for _ in range(repeats)][-1][0, 0].item(), 5) * 1e3


def profile(step: Callable[[], None]) -> list[tuple[float, int, str]]:
    """Each kernel's milliseconds and launches."""
    with torch.profiler.profile() as trace:
        step()
    kernels = [event for event in trace.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    return sorted(((event.device_time_total / 1e3, event.count, event.key) for event in kernels), reverse=True)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = JOB["tf32"]
    step = make_step()
    requests: dict[str, Callable[[], object]] = {
        "warm-up": lambda: median_ms(step, 1),
        "time": lambda: median_ms(step, JOB["steps"]),
        "peak": peak_rate,
        "profile": lambda: profile(step),
    }
    for line in sys.stdin:
        answer = requests[line.strip()]()
        torch.cuda.empty_cache()  # the other sides need the memory
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
