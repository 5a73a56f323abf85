#!/usr/bin/env python3
"""Train a small random model of each family, export it, and have transformers, PEFT and llama.cpp load the result.

Each must give Snug's loss on a text.
TOKENIZER is a folder with a tokenizer.json, and LLAMA one with llama.cpp's programs.
"""

import argparse
import json
import math
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import peft
import torch
import transformers as tf

CONTEXT = 64
SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.15}
DECODER = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2, "max_position_embeddings": 128, "pad_token_id": 0}
GEMMA = DECODER | {"head_dim": 32, "query_pre_attn_scalar": 9, "sliding_window": 8}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
STRETCHED = {"rope_theta": 200.0, "original_max_position_embeddings": 32}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 3.0, 5.0, 7.0]}
LORA = {"use": "lora", "r": 4, "lora_alpha": 6}
CASES: dict[str, tuple[type, dict, dict | None]] = {
    "llama": (tf.LlamaForCausalLM, DECODER | {"rope_parameters": LLAMA3 | STRETCHED, "attention_bias": True}, LORA),
    "llama_tied": (
        tf.LlamaForCausalLM,
        DECODER | {"tie_word_embeddings": True, "head_dim": 8},
        LORA | {"target_modules": ["embed_tokens", "k_proj"], "use_dora": True},
    ),
    "mistral": (
        tf.MistralForCausalLM,
        DECODER | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}},
        LORA | {"target_modules": ["embed_tokens", "q_proj", "lm_head"], "use_rslora": True},
    ),
    "qwen2": (tf.Qwen2ForCausalLM, DECODER, {"use": "ia3", "feedforward_modules": ["down_proj"]}),
    "qwen3": (
        tf.Qwen3ForCausalLM,
        DECODER | {"head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 4.0} | STRETCHED},
        LORA,
    ),
    "gemma2": (tf.Gemma2ForCausalLM, GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}, LORA),
    "gemma3": (
        tf.Gemma3ForCausalLM,
        GEMMA | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 3.0}},
        LORA,
    ),
    "phi3": (
        tf.Phi3ForCausalLM,
        DECODER | STRETCHED | {"partial_rotary_factor": 0.5, "rope_scaling": LONGROPE},
        LORA,
    ),
    "smollm3": (tf.SmolLM3ForCausalLM, DECODER | {"num_hidden_layers": 4}, None),
    "gpt2": (tf.GPT2LMHeadModel, SIZES | {"n_positions": 128}, LORA),
}


def run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)


def prepare(name: str, tokenizer_folder: Path, work: Path) -> tuple[torch.Tensor, torch.Tensor]:
    """Write the model, the text and the manifest. Return the inputs and the labels that llama-perplexity scores."""
    kind, config, adapter = CASES[name]
    tokenizer = tf.PreTrainedTokenizerFast.from_pretrained(tokenizer_folder)
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    model = kind(kind.config_class(**config, **ends, vocab_size=len(tokenizer) + 3))
    for vector in (p for p in model.parameters() if p.dim() == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    model.to(torch.bfloat16).save_pretrained(work / "model")
    for file in tokenizer_folder.glob("tokenizer*.json"):
        shutil.copy(file, work / "model")
    text = Path(__file__).read_text()[:2000]
    (work / "text.txt").write_text(text)
    ids = np.array([tokenizer(text)["input_ids"][: CONTEXT + 1]])
    labels = np.where((np.arange(CONTEXT) >= CONTEXT // 2) & (np.arange(CONTEXT) < CONTEXT - 1), ids[:, 1:], -100)
    np.savez(work / "text.npz", input_ids=ids[:, :-1], labels=labels)
    data = {"use": "arrays", "path": "text.npz"}
    manifest = {
        "model": {"use": "huggingface", "path": "model"},
        "adapter": adapter,
        "data": {"train": data, "eval": data},
        "train": {"batch": 1, "steps": 3},
        "optimizer": {"use": "adamw", "lr": 0.01 if adapter else 0.001},
        "output": {"dir": "run"},
    }
    (work / "m.json").write_text(json.dumps(manifest))
    return torch.from_numpy(ids[:, :-1]), torch.from_numpy(labels)


def llama_loss(llama: Path, work: Path, *files: object) -> float:
    options = ("-c", CONTEXT, "-b", CONTEXT, "--chunks", 1, "-t", 1, "-fa", "off", "--no-warmup", "--no-escape")
    for _ in range(5):  # it may exit before its log is written
        done = run(llama / "llama-perplexity", *files, "-f", work / "text.txt", *options)
        if found := re.search(r"PPL = ([\d.]+)", done.stderr + done.stdout):
            return math.log(float(found[1]))
    raise RuntimeError(done.stderr[-1500:])


def check(name: str, snug: Path, tokenizer: Path, llama: Path, work: Path) -> bool:
    ids, labels = prepare(name, tokenizer, work)

    def export(kind: str, output: str, *more: str) -> bool:
        done = run(snug, "export", work / "m.json", "--format", kind, "--output", work / output, *more)
        if done.returncode:
            print(f"{name}: {done.stderr.splitlines()[-1]}")
        return done.returncode == 0

    def loss_of(model: torch.nn.Module) -> float:
        return torch.nn.functional.cross_entropy(model.eval()(ids).logits[0], labels[0]).item()

    export("gguf", "base.gguf", "--dtype", "float32")
    events = map(json.loads, run(snug, "train", work / "m.json", "--json").stdout.splitlines())
    wanted = [event["loss"] for event in events if event["event"] == "eval"][-1]
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    losses = {"transformers": math.nan, "gguf": math.nan}
    if export("huggingface", "merged"):
        losses["transformers"] = loss_of(tf.AutoModelForCausalLM.from_pretrained(work / "merged", **options))
    if export("gguf", "merged.gguf"):
        losses["gguf"] = llama_loss(llama, work, "-m", work / "merged.gguf")
    if CASES[name][2]:
        losses["peft"] = loss_of(peft.AutoPeftModelForCausalLM.from_pretrained(work / "run", **options))
        if export("gguf-lora", "lora.gguf"):
            losses["gguf-lora"] = llama_loss(llama, work, "-m", work / "base.gguf", "--lora", work / "lora.gguf")
    print(f"{name}: Snug {wanted:.5f},", ", ".join(f"{key} {loss - wanted:+.1e}" for key, loss in losses.items()))
    return all(abs(loss - wanted) < (1e-2 if "gguf" in key else 1e-4) for key, loss in losses.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("snug", "tokenizer", "llama"):
        parser.add_argument(argument, type=Path, metavar=argument.upper())
    parser.add_argument("cases", nargs="*", default=list(CASES))
    given = parser.parse_args()
    tf.utils.logging.disable_progress_bar()
    passed = []
    for name in given.cases:
        with tempfile.TemporaryDirectory() as work:
            passed.append(check(name, given.snug, given.tokenizer, given.llama, Path(work)))
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
