#!/usr/bin/env python3
"""Write pairs of texts, preferences and lists of labels, and PyTorch's losses on them in float64, a text at a time.

The models are those of make_fixtures.py, and the tokenizer is the one in letters/.
"""

import json
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peft
import tokenizers
import torch
import transformers as tf
from torch.nn import functional

HERE = Path(__file__).resolve().parent
FIXTURES = HERE / "fixtures"
OUT = HERE / "pairs"
SAMPLES, STEPS, SCALE, BETA = 6, 3, 20, 0.3


def load_letters() -> tf.PreTrainedTokenizerFast:
    """The library wants keys that the file leaves at their defaults."""
    spec = json.loads((HERE / "letters" / "tokenizer.json").read_text())
    for token in spec["added_tokens"]:
        token |= {"single_word": False, "lstrip": False, "rstrip": False}
    template = json.loads((HERE / "letters" / "tokenizer_config.json").read_text())["chat_template"]
    coder = tokenizers.Tokenizer.from_str(json.dumps(spec))
    return tf.PreTrainedTokenizerFast(tokenizer_object=coder, eos_token="</s>", chat_template=template)


TOKENIZER = load_letters()


def word(most: int) -> str:
    return "".join(random.choices("cdefghijkl", k=random.randint(1, most)))


def write_lines(name: str, rows: list[dict]) -> list[dict]:
    (OUT / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def train(name: str, model: torch.nn.Module, rate: float, loss_of: Callable[[], torch.Tensor]) -> None:
    optimizer = torch.optim.SGD([weight for weight in model.parameters() if weight.requires_grad], rate)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        losses.append(f"{loss.item():.9g}\n")
    (OUT / f"{name}.txt").write_text("".join(losses))


def embed(model: torch.nn.Module, pooling: str, texts: list[str]) -> torch.Tensor:
    most = model.config.max_position_embeddings
    states = [model(torch.tensor([TOKENIZER(text).input_ids[:most]])).last_hidden_state[0] for text in texts]
    return functional.normalize(torch.stack([each.mean(0) if pooling == "mean" else each[0] for each in states]))


def contrastive(model: torch.nn.Module, pooling: str, rows: list[dict]) -> torch.Tensor:
    others = [row["positive"] for row in rows] + [text for row in rows for text in row.get("negative", [])]
    scores = embed(model, pooling, [row["anchor"] for row in rows]) @ embed(model, pooling, others).T
    return functional.cross_entropy(SCALE * scores, torch.arange(len(rows)))


def tokens(row: dict, key: str) -> tuple[list[int], int]:
    """The prompt with a reply, and where that starts."""
    if isinstance(row["prompt"], str):
        whole = TOKENIZER(row["prompt"] + row[key]).input_ids + [TOKENIZER.eos_token_id]
        return whole, len(TOKENIZER(row["prompt"]).input_ids)
    render = partial(TOKENIZER.apply_chat_template, return_dict=False)
    return render(row["prompt"] + row[key]), len(render(row["prompt"], add_generation_prompt=True))


def margins(model: torch.nn.Module, rows: list[dict]) -> torch.Tensor:
    def log_probability(ids: list[int], start: int) -> torch.Tensor:
        logits = model(torch.tensor([ids])).logits[0, start - 1 : -1]
        return -functional.cross_entropy(logits, torch.tensor(ids[start:]), reduction="sum")

    return torch.stack(
        [log_probability(*tokens(row, "chosen")) - log_probability(*tokens(row, "rejected")) for row in rows]
    )


def dpo(model: peft.PeftModel, rows: list[dict]) -> torch.Tensor:
    with torch.no_grad(), model.disable_adapter():
        reference = margins(model, rows)
    return -functional.logsigmoid(BETA * (margins(model, rows) - reference)).mean()


def several_labels(model: torch.nn.Module, rows: list[dict]) -> torch.Tensor:
    logits = torch.cat([model(torch.tensor([TOKENIZER(row["text"]).input_ids])).logits for row in rows])
    targets = torch.tensor([[name in row["label"] for name in "xyz"] for row in rows], dtype=torch.float64)
    return functional.binary_cross_entropy_with_logits(logits, targets)


def main() -> None:
    random.seed(0)
    OUT.mkdir(exist_ok=True)
    pairs = write_lines("pairs", [{"anchor": word(6), "positive": word(18)} for _ in range(SAMPLES)])
    triplets = write_lines("triplets", [row | {"negative": [word(9), word(9)]} for row in pairs])
    for family, pooling, rows in [("bert", "mean", pairs), ("roberta", "mean", triplets), ("distilbert", "cls", pairs)]:
        model = tf.AutoModel.from_pretrained(FIXTURES / family / "model", dtype=torch.float64)
        train(family, model, 0.02, partial(contrastive, model, pooling, rows))
    model = tf.AutoModel.from_pretrained(FIXTURES / "bert" / "model", dtype=torch.float64)
    vectors = embed(model, "mean", [row["anchor"] for row in pairs])
    (OUT / "anchors.txt").write_text("".join(row["anchor"] + "\n" for row in pairs))
    (OUT / "embeddings.txt").write_text("".join(" ".join(f"{x:.7f}" for x in row) + "\n" for row in vectors.tolist()))

    plain = write_lines("plain", [{"prompt": word(3), "chosen": word(5), "rejected": word(5)} for _ in range(SAMPLES)])
    roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    chats = write_lines("chats", [{k: [{"role": roles[k], "content": row[k]}] for k in row} for row in plain])
    write_lines(
        "whole_chats",
        [{"prompt": row["prompt"][0]["content"]} | {k: row["prompt"] + row[k] for k in list(row)[1:]} for row in chats],
    )
    for name, rows in [("plain", plain), ("chats", chats)]:
        base = tf.AutoModelForCausalLM.from_pretrained(FIXTURES / "llama" / "model", dtype=torch.float64)
        model = peft.PeftModel.from_pretrained(base, FIXTURES / "llama" / "adapter", is_trainable=True).double()
        train(name, model, 0.02, partial(dpo, model, rows))

    lists = ["zx", "", "y", "xyz", "z", "yx"]
    labelled = write_lines("labels", [{"text": word(9), "label": list(names)} for names in lists])
    model = tf.AutoModelForSequenceClassification.from_pretrained(FIXTURES / "bert" / "model", dtype=torch.float64)
    train("labels", model, 0.02, partial(several_labels, model, labelled))


if __name__ == "__main__":
    main()
