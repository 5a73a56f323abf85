"""PyTorch's side of step_time.py: prints the median milliseconds of a step."""

import statistics
import sys
import time

import torch
from torch import nn


def build(name: str, batch: int, seq: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """Return the model, a batch of inputs and its labels."""
    if name in ("bert", "gpt2"):
        import transformers

        tokens = torch.randint(30000, (batch, seq))
        if name == "gpt2":
            return transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)), tokens, tokens
        return transformers.BertForSequenceClassification(transformers.BertConfig()), tokens, tokens[:, 0] % 2
    if name == "lenet":
        stages = [(nn.Conv2d(*sizes), nn.ReLU(), nn.AvgPool2d(2)) for sizes in ((1, 20, 3), (20, 50, 5))]
        model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10))
        pictures = torch.randn(batch, 1, 28, 28)
    else:
        import torchvision

        model, pictures = torchvision.models.get_model(name), torch.randn(batch, 3, 224, 224)
    layout = torch.channels_last
    return model.to(memory_format=layout), pictures.to(memory_format=layout), torch.randint(10, (batch,))


def main() -> None:
    name, precision, mode = sys.argv[1:4]
    batch, seq, warm_up, steps, threads = map(int, sys.argv[4:])
    torch.set_num_threads(threads)
    model, inputs, labels = build(name, batch, seq)
    if seq:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    forward = torch.compile(model.train()) if mode == "compiled" else model.train()
    times = []
    for _ in range(warm_up + steps):
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = forward(inputs, labels=labels).loss if seq else nn.functional.cross_entropy(forward(inputs), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[warm_up:]) * 1e3)


if __name__ == "__main__":
    main()
