#!/usr/bin/env python3
"""Write tiny models as transformers saves them, adapters as PEFT saves them, and their losses in float64.

With --check SNUG, nothing is written: Snug trains each case, PEFT loads the adapter that it saved, and the two must
give the same loss.
"""

import argparse
import json
import math
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import peft
import torch
import transformers as tf
from torch import nn

FIXTURES = Path(__file__).resolve().parent / "fixtures"
SAMPLES, LENGTH, TOKENS, CLASSES, STEPS, RATE = 6, 9, 19, 3, 3, 0.25
STACK = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
TEXT = STACK | {"vocab_size": TOKENS, "intermediate_size": 12, "max_position_embeddings": 24, "pad_token_id": 0}
DECODER = TEXT | {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 1}
DECODER |= {"eos_token_id": 2}
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0, "num_labels": CLASSES}
GPT2 = STACK | {"vocab_size": TOKENS, "n_positions": 12, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
GPT2 |= {"bos_token_id": 1, "eos_token_id": 2}
LORA = {"r": 2, "lora_alpha": 3, "init_lora_weights": False}


class Mixed(nn.Module):
    """Each kind of layer that an adapter changes, for an export."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, 4)
        self.wide = nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2)
        self.grouped = nn.Conv1d(6, 4, 2, groups=2)
        self.inner = nn.Linear(4, 5)
        self.head = nn.Linear(5, CLASSES)

    def forward(self, input_ids):
        x = self.grouped(self.wide(self.tokens(input_ids).transpose(1, 2)).tanh()).transpose(1, 2)
        return self.head(self.inner(x).tanh().mean(1))


class Causal(nn.Module):
    """A language model for an export, whose every logit depends on the whole text before it."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(TOKENS, 6)
        self.head = nn.Linear(6, TOKENS)

    def forward(self, input_ids):
        return self.head(self.tokens(input_ids).cumsum(1).sin())


@dataclass
class Case:
    kind: type
    config: dict = field(default_factory=dict)
    adapter: peft.PeftConfig | None = None
    stored: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    old_form: dict | None = None  # keys that take the place of rope_parameters and layer_types


def lora(targets="all-linear", **options):
    return peft.LoraConfig(**LORA, target_modules=targets, **options)


def ia3(targets, feedforward, **options):
    return peft.IA3Config(target_modules=targets, feedforward_modules=feedforward, init_ia3_weights=False, **options)


def cases():
    llama3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    llama3 |= {"original_max_position_embeddings": 12}
    yarn = {"rope_type": "yarn", "rope_theta": 9.0, "factor": 3.0, "original_max_position_embeddings": 8}
    longrope = {"type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [2.0, 5.0]}
    window = {"use_sliding_window": True, "sliding_window": 3}
    gemma = DECODER | {"head_dim": 4, "query_pre_attn_scalar": 6, "sliding_window": 4}
    phi3 = DECODER | {"num_attention_heads": 2, "num_key_value_heads": 1}
    return {
        "llama": Case(
            tf.LlamaForCausalLM,
            DECODER | {"tie_word_embeddings": True, "head_dim": 8},
            lora(),
            old_form={"rope_theta": 20.0, "rope_scaling": llama3},
        ),
        "llama_whole": Case(
            tf.LlamaForCausalLM,
            DECODER | {"attention_bias": True, "mlp_bias": True},
            shard_size="4KB",
            old_form={"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 2.0}},
        ),
        "mistral": Case(
            tf.MistralForCausalLM, DECODER | {"sliding_window": 4}, lora(".*mlp.(up|down)_proj", use_dora=True)
        ),
        "qwen2": Case(
            tf.Qwen2ForCausalLM,
            DECODER | window | {"max_window_layers": 1},
            lora(["q_proj", "v_proj"], use_rslora=True, modules_to_save=["lm_head"]),
            torch.float16,
            old_form={"rope_theta": 30.0},
        ),
        "qwen3": Case(
            tf.Qwen3ForSequenceClassification,
            DECODER | {"head_dim": 8, "rope_parameters": yarn | {"beta_fast": 1.0, "beta_slow": 0.3}, "num_labels": 3},
            ia3(["k_proj", "v_proj", "down_proj"], ["down_proj"], task_type="SEQ_CLS"),
        ),
        "gemma2": Case(
            tf.Gemma2ForCausalLM,
            gemma | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 2.0},
            lora(["embed_tokens", "lm_head", "k_proj"]),
            old_form={"rope_theta": 40.0},
        ),
        "gemma3": Case(
            tf.Gemma3ForCausalLM,
            gemma,
            lora(["embed_tokens", "q_proj"], use_dora=True),
            old_form={
                "rope_theta": 90.0,
                "rope_local_base_freq": 10.0,
                "rope_scaling": {"rope_type": "linear", "factor": 3.0},
                "sliding_window_pattern": 2,
            },
        ),
        "phi3": Case(
            tf.Phi3ForCausalLM,
            phi3 | {"original_max_position_embeddings": 6, "sliding_window": 5},
            lora(),
            old_form={"rope_theta": 10.0, "partial_rotary_factor": 0.5, "rope_scaling": longrope},
        ),
        "smollm3": Case(tf.SmolLM3ForCausalLM, DECODER | window | {"no_rope_layer_interval": 2}),
        "gpt2": Case(
            tf.GPT2LMHeadModel,
            GPT2 | {"scale_attn_by_inverse_layer_idx": True, "n_inner": 12},
            lora(use_dora=True, fan_in_fan_out=True),
            torch.float32,
        ),
        "bert": Case(tf.BertForSequenceClassification, TEXT | STILL, lora(["query", "value"], task_type="SEQ_CLS")),
        "roberta": Case(tf.RobertaForSequenceClassification, TEXT | STILL | {"type_vocab_size": 1}),
        "xlm_roberta": Case(
            tf.XLMRobertaForSequenceClassification,
            TEXT | STILL | {"pad_token_id": 4, "hidden_act": "relu"},
            ia3(["key", "output.dense"], ["output.dense"], task_type="SEQ_CLS"),
        ),
        "distilbert": Case(
            tf.DistilBertForSequenceClassification,
            STACK
            | {"vocab_size": TOKENS, "hidden_dim": 12, "max_position_embeddings": 12, "num_labels": CLASSES}
            | {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0},
        ),
        "vit": Case(
            tf.ViTForImageClassification,
            STACK | STILL | {"intermediate_size": 12, "image_size": [4, 6], "patch_size": 2, "num_channels": 2},
            lora(["projection", "q_proj", "fc2"], use_dora=True, modules_to_save=["classifier"]),
        ),
        "onnx_lora": Case(Mixed, adapter=lora(["tokens", "wide", "grouped", "inner"], modules_to_save=["head"])),
        "onnx_dora": Case(Mixed, adapter=lora(["tokens", "wide", "inner", "head"], use_dora=True)),
        "onnx_ia3": Case(Mixed, adapter=ia3(["inner", "head"], ["head"])),
    }


def datasets():
    random = np.random.default_rng(0)
    # Padding is shorter than any window, as transformers gives NaN in float64 for a query that sees no key.
    mask = (np.arange(LENGTH) < random.integers(LENGTH - 2, LENGTH + 1, (SAMPLES, 1))).astype(np.int64)
    text = {"input_ids": random.integers(3, TOKENS, mask.shape) * mask, "attention_mask": mask}
    classes = {"labels": random.integers(CLASSES, size=SAMPLES)}
    return {
        "tokens": text | {"labels": np.where(mask, random.integers(TOKENS, size=mask.shape), -100)},
        "texts": text | classes,
        "pictures": {"pixel_values": random.normal(size=(SAMPLES, 2, 4, 6)).astype(np.float32)} | classes,
    }


def data_name(case):
    name = case.kind.__name__
    return "pictures" if "Image" in name else "tokens" if "LM" in name.removeprefix("XLM") else "texts"


def new_model(case):
    torch.manual_seed(0)
    model = Mixed() if case.kind is Mixed else case.kind(case.kind.config_class(**case.config))
    for vector in (p for p in model.parameters() if p.dim() == 1):
        vector.data += 0.2 * torch.randn_like(vector)
    return model


def load_base(case, folder):
    if case.kind is Mixed:
        return new_model(case).double()
    return case.kind.from_pretrained(folder / "model", dtype=torch.float64, attn_implementation="eager")


def loss_of(case, model):
    data = {name: torch.from_numpy(array) for name, array in datasets()[data_name(case)].items()}
    labels = data.pop("labels")
    data = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in data.items()}
    logits = model(data["input_ids"]) if case.kind is Mixed else model(**data).logits
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def write_json(path, value):
    path.write_text(json.dumps(value) + "\n")


def save_onnx(model, name, free_axes):
    ids = torch.from_numpy(datasets()["texts"]["input_ids"])
    exported = torch.onnx.export(model.train(), (ids,), optimize=False, dynamic_shapes=(free_axes,))
    for node in exported.model.graph:
        node.metadata_props.pop("pkg.torch.onnx.stack_trace", None)
    exported.save(FIXTURES / name)


def save_base(case, folder):
    """Return the manifest's key `model`."""
    model = new_model(case)
    if case.kind is Mixed:
        save_onnx(model, "mixed.onnx", {0: "batch"})
        return {"use": "onnx", "path": "../mixed.onnx"}
    model.to(case.stored).save_pretrained(folder / "model", max_shard_size=case.shard_size)
    (folder / "model/generation_config.json").unlink(missing_ok=True)
    config = json.loads((folder / "model/config.json").read_text())
    if case.old_form:
        dropped = ("rope_parameters", "layer_types", "dtype", "_sliding_window_pattern")
        config = {k: v for k, v in config.items() if k not in dropped} | {"torch_dtype": config["dtype"]}
    write_json(folder / "model/config.json", config | (case.old_form or {}))
    return {"use": "huggingface", "path": "model"}


def write(case, folder):
    folder.mkdir()
    manifest = {
        "model": save_base(case, folder),
        "data": {"train": {"use": "arrays", "path": f"../{data_name(case)}.npz"}},
        "train": {"batch": SAMPLES, "steps": STEPS, "shuffle": False},
        "optimizer": {"use": "sgd", "lr": RATE},
    }
    model = load_base(case, folder)
    if case.adapter:
        model.name_or_path = "model"
        model = peft.get_peft_model(model, case.adapter).float()
        model.save_pretrained(folder / "adapter", save_embedding_layers=False)
        (folder / "adapter/README.md").unlink()
        path = folder / "adapter/adapter_config.json"
        write_json(path, json.loads(path.read_text()) | {"base_model_name_or_path": "model"})
        manifest["adapter"] = {"use": case.adapter.peft_type.value.lower(), "path": "adapter"}
        model = peft.PeftModel.from_pretrained(load_base(case, folder), folder / "adapter", is_trainable=True)
    write_json(folder / "manifest.json", manifest)
    optimizer = torch.optim.SGD([p for p in model.double().train().parameters() if p.requires_grad], RATE)
    with (folder / "losses.txt").open("w") as losses:
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss = loss_of(case, model)
            loss.backward()
            optimizer.step()
            print(f"{loss.item():.9g}", file=losses)


def check(case, folder, snug, fresh):
    """Return Snug's loss and PEFT's, after training on from the case's adapter or from a new one like it."""
    with tempfile.TemporaryDirectory() as out:
        settings = {"output.dir": out, "data.eval": {"use": "arrays", "path": f"{FIXTURES / data_name(case)}.npz"}}
        if fresh:
            given = json.loads((folder / "adapter/adapter_config.json").read_text())
            keys = ("r", "lora_alpha", "use_dora", "use_rslora", "target_modules", "feedforward_modules")
            settings |= {"adapter.path": None} | {f"adapter.{key}": given[key] for key in keys if key in given}
        command = [snug, "train", str(folder / "manifest.json"), "--json"]
        for key, value in settings.items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        events = map(json.loads, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines())
        model = peft.PeftModel.from_pretrained(load_base(case, folder), out).double().eval()
        return [e["loss"] for e in events if e["event"] == "eval"][-1], loss_of(case, model).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", metavar="SNUG")
    snug = parser.parse_args().check
    if not snug:
        shutil.rmtree(FIXTURES, ignore_errors=True)
        FIXTURES.mkdir()
        torch.manual_seed(0)
        save_onnx(Causal(), "causal.onnx", {0: "batch", 1: "length"})
        for name, arrays in datasets().items():
            np.savez(FIXTURES / name, **arrays)
        for name, case in cases().items():
            write(case, FIXTURES / name)
        return 0
    failures = 0
    for name, case in cases().items():
        for fresh in (False, True) if case.adapter else ():
            own, theirs = check(case, FIXTURES / name, snug, fresh)
            failures += not math.isclose(own, theirs, rel_tol=1e-5)
            print(f"{name}, {'new' if fresh else 'continued'}: Snug {own:.7f}, PEFT {theirs:.7f}")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
