"""PEFT's side of language.py: trains the job that its argument gives as JSON, and prints one line of JSON.

It does what a careful user would for speed: logits only where there is a target, no key-value cache, and a fused AdamW.
"""

import json
import os
import sys
import time
from typing import Any

JOB = json.loads(sys.argv[1])
os.environ.update(JOB["environment"])

import peft  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402

IGNORED = -100


def padded(samples: list[dict[str, list[int]]], field: str, value: int) -> torch.Tensor:
    """On the right, where causal attention needs no mask for it."""
    longest = max(len(sample[field]) for sample in samples)
    return torch.tensor([sample[field] + [value] * (longest - len(sample[field])) for sample in samples])


class Trainer:
    def __init__(self) -> None:
        self.half = JOB["precision"] == "bf16"
        dtype = torch.bfloat16 if self.half else torch.float32
        self.base = transformers.AutoModelForCausalLM.from_pretrained(JOB["folder"], dtype=dtype)
        self.model = peft.PeftModel.from_pretrained(self.base, JOB["adapter"], is_trainable=True).train()
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, lr=JOB["lr"], weight_decay=0.0, fused=True)
        self.layers = torch.compile(self.base.base_model, dynamic=True) if JOB["compiled"] else self.base.base_model

    def add_gradients(self, samples: list[dict[str, list[int]]], targets: int) -> float:
        labels = padded(samples, "labels", IGNORED)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.half):
            hidden = self.layers(input_ids=padded(samples, "input_ids", 0), use_cache=False).last_hidden_state
            logits = self.base.get_output_embeddings()(hidden[labels != IGNORED])
        loss = torch.nn.functional.cross_entropy(logits.float(), labels[labels != IGNORED], reduction="sum") / targets
        loss.backward()
        return float(loss.item())

    def step(self, batch: list[dict[str, list[int]]]) -> dict[str, Any]:
        start = time.perf_counter()
        targets = sum(label != IGNORED for sample in batch for label in sample["labels"])
        parts = [batch] if JOB["padded"] else [[sample] for sample in batch]
        loss = sum(self.add_gradients(part, targets) for part in parts)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return {"loss": loss, "step_ms": 1000 * (time.perf_counter() - start)}


def main() -> None:
    torch.set_num_threads(JOB["threads"])
    with open(JOB["batches"]) as file:
        batches = json.load(file)[: JOB["steps"]]
    trainer = Trainer()
    print(json.dumps({"version": torch.__version__, "steps": [trainer.step(batch) for batch in batches]}))


if __name__ == "__main__":
    main()
