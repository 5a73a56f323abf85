"""PyTorch's side of gpu_time.py. It builds the model that its argument describes, compiles it, and prints a number.

Then it answers each line on its input. `time` gives the median milliseconds of a step, its loss read back as Snug's
is, and `peak` the operations a second of a large product.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import nn
from torch_models import build, llama_with_lora

JOB = json.loads(sys.argv[1])
DEVICE = JOB["device"]


def make_step() -> Callable[[], None]:
    with torch.device(DEVICE):
        if JOB["model"] == "lora":
            model = llama_with_lora(JOB["config"], JOB["adapter"])
            inputs = labels = torch.randint(JOB["config"]["vocab_size"], (JOB["batch"], JOB["seq"]))
        else:
            model, inputs, labels = build(JOB["model"], JOB["batch"], JOB["seq"])
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if JOB["seq"]:
        optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    else:
        optimizer = torch.optim.SGD(trained, lr=0.01, momentum=0.9, fused=True)

    def compute_loss() -> torch.Tensor:
        return model(inputs, labels=labels).loss if JOB["seq"] else nn.functional.cross_entropy(model(inputs), labels)

    forward = compute_loss if JOB["mode"] == "eager" else torch.compile(compute_loss, mode=JOB["mode"])

    def step() -> None:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = forward()
        loss.backward()
        optimizer.step()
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


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    step = make_step()
    requests: dict[str, Callable[[], float]] = {
        "compile": lambda: 0 if JOB["mode"] == "eager" else median_ms(step, 1),
        "time": lambda: median_ms(step, JOB["steps"]),
        "peak": peak_rate,
    }
    for line in itertools.chain(["compile"], sys.stdin):
        answer = requests[line.strip()]()
        torch.cuda.empty_cache()  # the other sides need the memory
        print(answer, flush=True)


if __name__ == "__main__":
    main()
