"""The wide benchmark's models: those of tests/onnx at the sizes that people train, recurrent layers, and a few more.

Deep networks keep their real widths but only a few layers of each kind, which changes no ratio.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import models

sys.path.append(str(Path(__file__).resolve().parents[1] / "onnx"))
from architectures import ARCHITECTURES, Net  # noqa: E402

CLASSES, WORDS, LENGTH = 10, 8000, 128


@dataclass
class Job:
    model: nn.Module
    inputs: dict[str, Tensor]  # the large batch
    class_axis: int = -1
    channels_last: bool = False  # PyTorch is faster so


# An architecture with no larger form below is timed as it is.
MODELS: dict[str, Callable[[], Job]] = {
    name: functools.partial(lambda build: Job((task := build()).model, task.inputs, task.class_axis), build)
    for name, build in ARCHITECTURES.items()
}


def sized(build: Callable[[], Job]) -> Callable[[], Job]:
    MODELS[build.__name__] = build
    return build


def like(architecture: str, **parts: Any) -> Any:
    """That architecture's connections between other parts."""
    return Net(ARCHITECTURES[architecture]().model.connect, **parts)


def signal(*shape: int) -> dict[str, Tensor]:
    return {"x": torch.randn(shape)}


def tokens(batch: int, length: int = LENGTH) -> dict[str, Tensor]:
    return {"ids": torch.randint(1, WORDS, (batch, length))}


def padded_tokens(batch: int, length: int = LENGTH) -> dict[str, Tensor]:
    mask = (torch.arange(length) < length - torch.arange(batch)[:, None] % 4 * (length // 8)).long()
    return {"ids": tokens(batch, length)["ids"] * mask, "mask": mask}


def pictures(model: nn.Module, batch: int) -> Job:
    return Job(model, signal(batch, 3, 224, 224), channels_last=True)


def text(model: nn.Module) -> Job:
    return Job(like("llama", body=model), padded_tokens(4))


def mlp(*widths: int) -> nn.Module:
    layers = [layer for a, b in zip(widths, widths[1:], strict=False) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


@sized
def lenet() -> Job:
    net = like("lenet", conv=nn.Conv2d(1, 32, 3), head=nn.Linear(32 * 13 * 13, CLASSES))
    return Job(net, signal(128, 1, 28, 28))


@sized
def mobilenet() -> Job:
    model = models.mobilenet_v3_small(num_classes=CLASSES)
    model.features = nn.Sequential(*(model.features[k] for k in (0, 1, 2, 3, 4, 5, 7, 9, 10, 12)))
    return pictures(model, 8)


@sized
def efficientnet() -> Job:
    stages = [(1, 3, 1, 32, 16, 1), (6, 3, 2, 16, 24, 1), (6, 5, 2, 24, 40, 2), (6, 3, 2, 40, 80, 1)]
    settings = [models.efficientnet.MBConvConfig(*stage) for stage in stages]
    return pictures(models.EfficientNet(settings, 0.2, num_classes=CLASSES), 4)


@sized
def convnext() -> Job:
    stages = [models.convnext.CNBlockConfig(*stage) for stage in ((96, 192, 1), (192, 384, 1), (384, None, 1))]
    return pictures(models.ConvNeXt(stages, num_classes=CLASSES), 4)


@sized
def densenet() -> Job:
    return pictures(models.DenseNet(32, (2, 3, 3), 64, num_classes=CLASSES), 4)


@sized
def shufflenet() -> Job:
    return pictures(models.ShuffleNetV2([2, 2, 2], [24, 116, 232, 464, 1024], CLASSES), 8)


@sized
def vit() -> Job:
    model = models.VisionTransformer(224, 16, 2, 6, 384, 1536, num_classes=CLASSES)
    nn.init.normal_(model.heads.head.weight, std=0.02)
    return Job(model, signal(4, 3, 224, 224))


@sized
def swin() -> Job:
    model = models.SwinTransformer([4, 4], 96, [2, 1], [3, 6], [7, 7], num_classes=CLASSES)
    return Job(model, signal(3, 3, 224, 224))


DECODER = {
    "vocab_size": WORDS, "hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 2,
    "num_attention_heads": 8, "use_cache": False,
}  # fmt: skip
ENCODER = {
    "vocab_size": WORDS, "hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 2,
    "num_attention_heads": 8, "num_labels": CLASSES, "pad_token_id": 0,
}  # fmt: skip


@sized
def llama() -> Job:
    return text(tf.LlamaForCausalLM(tf.LlamaConfig(**DECODER, num_key_value_heads=2, tie_word_embeddings=True)))


@sized
def gemma() -> Job:
    config = tf.Gemma2Config(
        **DECODER, num_key_value_heads=4, head_dim=64, sliding_window=96, attn_implementation="eager"
    )
    return text(tf.Gemma2ForCausalLM(config))


@sized
def t5() -> Job:
    config = tf.T5Config(vocab_size=WORDS, d_ff=1024, num_layers=1, use_cache=False, feed_forward_proj="gated-gelu")
    return Job(like("t5", body=tf.T5ForConditionalGeneration(config)), padded_tokens(4))


@sized
def distilbert() -> Job:
    config = tf.DistilBertConfig(vocab_size=WORDS, n_layers=1, num_labels=CLASSES)
    return text(tf.DistilBertForSequenceClassification(config))


@sized
def roberta() -> Job:
    return text(tf.RobertaForSequenceClassification(tf.RobertaConfig(**ENCODER)))


@sized
def neox() -> Job:
    return text(tf.GPTNeoXForSequenceClassification(tf.GPTNeoXConfig(**ENCODER, use_cache=False)))


@sized
def deberta() -> Job:
    config = tf.DebertaV2Config(
        **ENCODER, relative_attention=True, pos_att_type=["c2p", "p2c"], position_buckets=256, pooler_hidden_size=512
    )
    return text(tf.DebertaV2ForSequenceClassification(config))


@sized
def transformer() -> Job:
    body = nn.Transformer(512, 8, 1, 1, batch_first=True)
    net = like("transformer", embed=nn.Embedding(WORDS, 512), body=body, head=nn.Linear(512, CLASSES))
    return Job(net, padded_tokens(4))


@sized
def einsum_attention() -> Job:
    parts = {"embed": nn.Embedding(WORDS, 128), "norm": nn.LayerNorm(128), "qkv": nn.Linear(128, 384)}
    nn.init.normal_(parts["embed"].weight, std=0.02)
    net = like("einsum_attention", **parts, lower=torch.ones(256, 256).tril(), gain=nn.Parameter(torch.tensor([0.5])))
    return Job(net, tokens(4, 256))


@sized
def gru() -> Job:
    body = nn.GRU(128, 128, 2, batch_first=True, bidirectional=True)
    return Job(like("gru", embed=nn.Embedding(WORDS, 128), gru=body, head=nn.Linear(256, CLASSES)), tokens(32, 48))


@sized
def rnn() -> Job:
    parts = {"rnn": nn.RNN(32, 256, nonlinearity="relu"), "lstm": nn.LSTM(256, 256), "cell": nn.LSTMCell(256, 256)}
    return Job(like("rnn", **parts, head=nn.Linear(256, CLASSES)), signal(32, 16, 32))


@sized
def lstm_cell() -> Job:
    parts = {"lstm": nn.LSTM(32, 256, batch_first=True), "cell": nn.LSTMCell(256, 256), "gru": nn.GRUCell(256, 256)}
    return Job(like("lstm_cell", **parts, head=nn.Linear(256, CLASSES)), signal(32, 16, 32))


@sized
def packed_lstm() -> Job:
    parts = {"embed": nn.Embedding(WORDS, 128), "lstm": nn.LSTM(128, 256, bidirectional=True)}
    return Job(like("packed_lstm", **parts, head=nn.Linear(256, CLASSES)), padded_tokens(32, 48))


@sized
def stacked_lstm() -> Job:
    body = nn.LSTM(32, 128, 2, batch_first=True, bidirectional=True)
    net = like("stacked_lstm", lstm=body, norm=nn.GroupNorm(8, 256), head=nn.Linear(256, CLASSES))
    return Job(net, signal(32, 64, 32))


@sized
def segnet() -> Job:
    conv = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 32, 3))
    net = like("segnet", conv=conv, norm=nn.LayerNorm([32, 64, 64]), head=nn.Conv2d(32, CLASSES, 1))
    return Job(net, signal(4, 3, 66, 66), class_axis=1)


@sized
def siamese() -> Job:
    tower = nn.Sequential(nn.Linear(768, 512), nn.BatchNorm1d(512), nn.SELU())
    net = like("siamese", tower=tower, mix=nn.Linear(512, CLASSES), temperature=nn.Parameter(torch.tensor([-3.0])))
    return Job(net, {"a": torch.randn(256, 768), "b": torch.randn(256, 768)})


@sized
def warper() -> Job:
    parts = {"flow": nn.Conv2d(3, 2, 3), "conv": nn.Conv2d(3, 16, 1), "head": nn.Linear(128, CLASSES)}
    return Job(like("warper", **parts), signal(8, 3, 98, 98))


@sized
def conv1d() -> Job:
    model = nn.Sequential(
        nn.ConstantPad1d((4, 0), 0.5), nn.Conv1d(8, 64, 3, dilation=2), nn.PReLU(64),
        nn.AvgPool1d(3, 2, 1, True, False), nn.Conv1d(64, 64, 3, padding=1, padding_mode="circular"),
        nn.InstanceNorm1d(64, affine=True), nn.Mish(), nn.ConvTranspose1d(64, 32, 3, 2, 1, 1, groups=2),
        nn.ReplicationPad1d((1, 2)), nn.Softplus(2.0), nn.Upsample(scale_factor=1.5, mode="linear", align_corners=True),
        nn.MaxPool1d(2), nn.CELU(),
    )  # fmt: skip
    return Job(model, signal(16, 8, 1024), class_axis=1)


@sized
def conv3d() -> Job:
    model = nn.Sequential(
        nn.Conv3d(2, 32, 3, padding=1), nn.GroupNorm(8, 32), nn.ELU(), nn.MaxPool3d((1, 2, 2)),
        nn.Conv3d(32, 32, 3, padding=1), nn.Upsample(scale_factor=2, mode="trilinear"), nn.AvgPool3d(2),
        nn.ConvTranspose3d(32, CLASSES, 2, 2),
    )  # fmt: skip
    return Job(model, signal(4, 2, 16, 32, 32), class_axis=1)


@sized
def upsampler() -> Job:
    def connect(m: Net, x: Tensor) -> Tensor:
        x = m.conv(x)
        low = F.pixel_unshuffle(x, 2).clamp(-1, 2)
        parts = [F.interpolate(low, size=x.shape[2:], mode=mode) for mode in ("nearest", "bicubic", "bilinear")]
        parts += [F.pixel_shuffle(low, 2).roll(1, 3), F.adaptive_avg_pool2d(x, (2, 4)).repeat(1, 1, 32, 16)]
        return m.head(F.normalize(torch.cat(parts, 1)) * x.amax((2, 3), True).mean(1, True))

    return Job(Net(connect, conv=nn.Conv2d(3, 8, 3), head=nn.Conv2d(112, CLASSES, 1)), signal(4, 3, 66, 66), 1)


@sized
def gat() -> Job:
    nodes, edges = 2708, 10556  # Cora's
    lists = {"source": torch.randint(nodes, (edges,)), "target": torch.randint(nodes, (edges,))}
    vectors = {"left": nn.Parameter(torch.randn(64) / 8), "right": nn.Parameter(torch.randn(64) / 8)}
    net = like("gat", project=nn.Linear(128, 64), head=nn.Linear(64, CLASSES), **lists, **vectors)
    return Job(net, signal(4, nodes, 128))


@sized
def sage() -> Job:
    net = like("sage", project=nn.Linear(64, 128), head=nn.Linear(384, CLASSES), ring=torch.arange(256).roll(1))
    return Job(net, signal(16, 256, 64) | {"edges": torch.randint(256, (16, 2, 1024))})


@sized
def dense_gcn() -> Job:
    parts = {"project": nn.Linear(64, 128), "attend": nn.MultiheadAttention(128, 4, batch_first=True)}
    net = like("dense_gcn", **parts, norm=nn.InstanceNorm1d(128, affine=True), head=nn.Linear(128, CLASSES))
    return Job(net, signal(32, 128, 64) | {"links": torch.randn(32, 128, 128)})


@sized
def mixture() -> Job:
    def connect(m: Net, x: Tensor) -> Tensor:
        scores = m.router(x)
        top = scores.topk(2)
        gates = torch.zeros_like(scores).scatter(-1, top.indices, top.values.softmax(-1))
        return m.head((torch.stack([expert(x) for expert in m.experts], -1) * gates[..., None, :]).sum(-1))

    experts = nn.ModuleList(nn.Sequential(nn.Linear(256, 256), nn.GELU("tanh")) for _ in range(8))
    return Job(Net(connect, router=nn.Linear(256, 8), experts=experts, head=mlp(256, CLASSES)), signal(8, 128, 256))


@sized
def wav2vec2() -> Job:
    config = tf.Wav2Vec2Config(
        hidden_size=512, num_hidden_layers=1, num_attention_heads=8, intermediate_size=2048, conv_dim=(256,) * 7,
        layerdrop=0.0, mask_time_prob=0.0, num_labels=CLASSES,
    )  # fmt: skip
    return Job(like("wav2vec2", body=tf.Wav2Vec2ForSequenceClassification(config)), signal(4, 16000))


@sized
def segformer() -> Job:
    config = tf.SegformerConfig(depths=[1, 1, 1, 1], num_labels=CLASSES)
    return Job(like("segformer", body=tf.SegformerForSemanticSegmentation(config)), signal(3, 3, 192, 192), 1)


@sized
def fasttext() -> Job:
    parts = {"bag": nn.EmbeddingBag(WORDS, 100), "embed": nn.Embedding(WORDS, 100), "head": nn.Linear(100, CLASSES)}
    return Job(like("fasttext", **parts), tokens(128))


@sized
def frozen() -> Job:
    parts: dict[str, Any] = {name: nn.Linear(512, 512) for name in ("first", "second", "teacher")}
    parts |= {"norm": nn.BatchNorm1d(512), "fixed": nn.BatchNorm1d(512).eval(), "idle": nn.BatchNorm1d(512)}
    parts["second"].weight.requires_grad_(False)
    parts["idle"].requires_grad_(False)
    return Job(like("frozen", **parts, head=nn.Linear(512, CLASSES), deviation=torch.rand(512) + 0.5), signal(256, 512))


@sized
def adversary() -> Job:
    parts = {"first": nn.Linear(784, 1024), "head": nn.Linear(1024, CLASSES), "critic": nn.Linear(1024, CLASSES)}
    return Job(like("adversary", **parts), signal(256, 784))


@sized
def stateful() -> Job:
    first = nn.utils.spectral_norm(nn.Linear(784, 512))
    second = nn.utils.parametrizations.spectral_norm(nn.Linear(512, 512))
    parts = {"helper": nn.Linear(784, 512), "head": nn.Linear(512, CLASSES), "centre": torch.zeros(512)}
    return Job(like("stateful", first=first, second=second, **parts), signal(256, 784))


@sized
def tallies() -> Job:
    parts = {"first": nn.Linear(784, 512), "head": nn.Linear(512, CLASSES), "gain": nn.Parameter(torch.zeros(512))}
    parts |= {"norm": nn.BatchNorm1d(512), "centre": torch.zeros(512), "count": torch.tensor(0)}
    return Job(like("tallies", **parts), signal(256, 784))


@sized
def sparse_autoencoder() -> Job:
    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.encode(x)
        top = h.topk(256)
        return m.decode(torch.zeros_like(h).scatter(-1, top.indices, top.values))

    return Job(Net(connect, encode=nn.Linear(256, 4096), decode=nn.Linear(4096, 256)), signal(64, 256))


@sized
def siren() -> Job:
    def connect(m: Net, x: Tensor) -> Tensor:
        for layer in m.layers:
            x = torch.sin(30 * layer(x))
        return m.head(x)

    layers = nn.ModuleList(nn.Linear(width, 128) for width in (2, 128, 128))
    for layer in layers[1:]:
        nn.init.uniform_(layer.weight, -0.007, 0.007)
    return Job(Net(connect, layers=layers, head=nn.Linear(128, CLASSES)), signal(4096, 2))


@sized
def wide_mlp() -> Job:
    return Job(mlp(1024, 2048, 2048, 2048, CLASSES), signal(64, 1024))


@sized
def narrow_mlp() -> Job:
    return Job(mlp(32, 128, 128, 128, CLASSES), signal(1024, 32))


@sized
def short_texts() -> Job:
    layer = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    parts = {"embed": nn.Embedding(WORDS, 64), "body": layer, "head": nn.Linear(64, CLASSES)}
    return Job(Net(lambda m, ids: m.head(m.body(m.embed(ids)).mean(1)), **parts), tokens(8))


def recurrent(cell: str, batch: int, steps: int, features: int, width: int, layers: int) -> Job:
    def connect(m: Net, x: Tensor) -> Tensor:
        last = m.body(x)[1]
        return m.head((last[0] if isinstance(last, tuple) else last)[-1])

    body = getattr(nn, cell)(features, width, layers, batch_first=True)
    return Job(Net(connect, body=body, head=nn.Linear(width, CLASSES)), signal(batch, steps, features))


# The cell, and then the batch, the steps, the inputs, the units and the layers.
RECURRENT = [
    ("LSTM", 1, 100, 16, 64, 1),
    ("LSTM", 1, 100, 128, 512, 1),
    ("LSTM", 4, 8192, 1, 32, 1),
    ("LSTM", 64, 28, 28, 128, 1),
    ("LSTM", 32, 64, 256, 256, 2),
    ("LSTM", 64, 8, 1024, 1024, 1),
    ("GRU", 1, 100, 16, 64, 1),
    ("GRU", 32, 64, 256, 256, 2),
    ("RNN", 32, 64, 256, 256, 2),
]
MODELS |= {f"{row[0]}_{row[5]}x{row[4]}": functools.partial(recurrent, *row) for row in RECURRENT}
