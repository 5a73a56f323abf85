"""The benchmark's models as PyTorch has them."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Checkpointed(nn.Module):
    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return checkpoint(self.block, x, use_reentrant=False)


def llama_with_lora(config: dict[str, Any], adapter: dict[str, int], folder: Path | None = None) -> nn.Module:
    """A base in bfloat16, which is saved in `folder`, with float32 adapters on every linear layer."""
    import peft
    import transformers

    base = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
    )
    if folder:
        base.save_pretrained(folder)
    return peft.get_peft_model(base, peft.LoraConfig(**adapter, target_modules="all-linear")).train()


def build(
    name: str, batch: int, seq: int, layout: torch.memory_format = torch.channels_last
) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """Return the model in training mode, a batch of inputs and its labels."""
    torch.manual_seed(0)
    if name in ("bert", "gpt2"):
        import transformers

        tokens = torch.randint(30000, (batch, seq))
        if name == "gpt2":
            return transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False)).train(), tokens, tokens
        return transformers.BertForSequenceClassification(transformers.BertConfig()).train(), tokens, tokens[:, 0] % 2
    if name == "lenet":
        stages = [(nn.Conv2d(*sizes), nn.ReLU(), nn.AvgPool2d(2)) for sizes in ((1, 20, 3), (20, 50, 5))]
        model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10))
        pictures = torch.randn(batch, 1, 28, 28)
    else:
        import torchvision

        model, pictures = torchvision.models.get_model(name), torch.randn(batch, 3, 224, 224)
    return model.to(memory_format=layout), pictures.to(memory_format=layout), torch.randint(10, (batch,))


def checkpoint_blocks(model: nn.Module) -> None:
    """Recompute every block of a transformer or a ResNet, as people do by hand."""
    if hasattr(model, "gradient_checkpointing_enable"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
        return
    for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
        for index, block in enumerate(stage):
            stage[index] = Checkpointed(block)
