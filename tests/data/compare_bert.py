"""Fine-tunes a small BERT on sentences of 8 to 512 tokens with Snug and with PyTorch, and compares the losses.

    python tests/data/compare_bert.py build/dev

Needs torch and transformers, and downloads the tokenizer.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

LENGTHS = [8, 512, 20, 100, 300, 50] * 3
BATCH, LAYERS, WIDTH, HEADS, RATE, TOLERANCE = 4, 2, 128, 2, 0.02, 1e-4


def main(build: Path, work: Path) -> bool:
    folder = snapshot_download("google-bert/bert-base-uncased", allow_patterns=["tokenizer*.json", "vocab.txt"])
    tokenizer, rng = AutoTokenizer.from_pretrained(folder), random.Random(0)
    words = sorted(word for word in tokenizer.vocab if word.isascii() and word.isalpha())
    rows = [
        {"text": " ".join(rng.choices(words, k=rng.randint(6, length - 2) if i else length - 2)), "label": i % 2}
        for length in LENGTHS
        for i in range(BATCH)
    ]
    (work / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    torch.manual_seed(0)
    torch.set_num_threads(1)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "num_hidden_layers": LAYERS}
    model = BertForSequenceClassification(BertConfig(**sizes, num_attention_heads=HEADS, initializer_range=0.1)).eval()
    model.save_pretrained(work)
    manifest = {
        "model": {"use": "zoo", "name": "bert", "layers": LAYERS, "width": WIDTH, "heads": HEADS, "dropout": 0},
        "weights": "model.safetensors",
        "data": {"train": {"use": "text", "path": "train.jsonl", "tokenizer": folder}},
        "train": {"batch": BATCH, "epochs": 1, "shuffle": False},
        "optimizer": {"use": "sgd", "lr": RATE},
        "device": {"use": "cpu", "threads": 1},
    }
    (work / "manifest.json").write_text(json.dumps(manifest))
    output = subprocess.check_output([build / "bin/snug", "train", work / "manifest.json", "--json"])
    steps = [event for event in map(json.loads, output.splitlines()) if event["event"] == "step"]

    optimizer, worst = torch.optim.SGD(model.parameters(), lr=RATE), 0.0
    for number, step in enumerate(steps):
        batch = rows[number * BATCH : (number + 1) * BATCH]
        inputs = tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt")
        loss = model(**inputs, labels=torch.tensor([row["label"] for row in batch])).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        worst = max(worst, abs(loss.item() - step["loss"]))
    best_ms = {
        n: min(step["step_ms"] for step, length in zip(steps, LENGTHS, strict=True) if length == n)
        for n in sorted(LENGTHS)
    }
    print(f"{len(steps)} steps; the losses differ by at most {worst:.2g}")
    print("best step:", ", ".join(f"{ms:.1f} ms at {length} tokens" for length, ms in best_ms.items()))
    return len(steps) == len(LENGTHS) and worst < TOLERANCE and best_ms[8] < best_ms[100] < best_ms[512]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1]), Path(scratch)))
