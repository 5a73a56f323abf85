"""Tiny models of many families, for compare.py. None uses dropout, whose random numbers differ from PyTorch's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers as tf
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import models

SAMPLES, CLASSES, WORDS = 17, 4, 29


@dataclass
class Task:
    model: nn.Module
    inputs: dict[str, Tensor]
    class_axis: int = -1
    free_length: bool = False  # axis 1 of the inputs may be exported as symbolic
    plain: bool = True  # torch.onnx.export keeps it whole


ARCHITECTURES: dict[str, Callable[[], Task]] = {}


def architecture(build: Callable[[], Task]) -> Callable[[], Task]:
    ARCHITECTURES[build.__name__] = build
    return build


class Net(nn.Module):
    """A model made of named parts and a function that connects them."""

    def __init__(self, connect: Callable[..., Tensor], **parts: nn.Module | Tensor) -> None:
        super().__init__()
        self.connect = connect
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.connect(self, *inputs)


def signal(*shape: int) -> dict[str, Tensor]:
    return {"x": torch.randn(SAMPLES, *shape)}


def tokens(length: int = 9) -> dict[str, Tensor]:
    return {"ids": torch.randint(1, WORDS, (SAMPLES, length))}


def padded_tokens(length: int = 9) -> dict[str, Tensor]:
    mask = (torch.arange(length) < torch.randint(3, length + 1, (SAMPLES, 1))).long()
    return {"ids": tokens(length)["ids"] * mask, "mask": mask}


def pooled(width: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES))


def text_task(model: nn.Module) -> Task:
    net = Net(lambda m, ids, mask: m.body(input_ids=ids, attention_mask=mask).logits, body=model)
    return Task(net, padded_tokens(), free_length=True)


@architecture
def lenet() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        x = F.max_pool2d(m.conv(x).tanh(), 2)
        return F.log_softmax(m.head(x.view(x.size(0), -1)), 1)

    return Task(Net(connect, conv=nn.Conv2d(1, 3, 3), head=nn.Linear(27, CLASSES)), signal(1, 8, 8))


@architecture
def mobilenet() -> Task:
    v3 = models.mobilenetv3
    block = v3.InvertedResidual(v3.InvertedResidualConfig(8, 5, 16, 8, True, "HS", 1, 1, 1.0), nn.BatchNorm2d)
    return Task(
        pooled(8, nn.Conv2d(3, 4, 3), models.mobilenetv2.InvertedResidual(4, 8, 2, 2), block), signal(3, 11, 11)
    )


@architecture
def efficientnet() -> Task:
    block = models.efficientnet.MBConv(models.efficientnet.MBConvConfig(2, 3, 1, 8, 8, 1), 0.0, nn.BatchNorm2d)
    return Task(pooled(8, nn.Conv2d(3, 8, 4, padding="same"), block), signal(3, 6, 6))


@architecture
def convnext() -> Task:
    stages = [models.convnext.CNBlockConfig(6, 8, 1), models.convnext.CNBlockConfig(8, None, 1)]
    return Task(models.ConvNeXt(stages, layer_scale=0.5, num_classes=CLASSES), signal(3, 16, 16))


@architecture
def densenet() -> Task:
    return Task(models.DenseNet(4, (2, 1), 6, 2, num_classes=CLASSES), signal(3, 24, 24))


@architecture
def shufflenet() -> Task:
    blocks = [models.shufflenetv2.InvertedResidual(*sizes) for sizes in ((3, 8, 2), (8, 8, 1))]
    return Task(pooled(8, *blocks, nn.MaxPool2d(3, 2, ceil_mode=True)), signal(3, 12, 12))


@architecture
def vit() -> Task:
    model = models.VisionTransformer(8, 4, 1, 2, 12, 20, num_classes=CLASSES)
    nn.init.normal_(model.heads.head.weight)
    return Task(model, signal(3, 8, 8))


@architecture
def swin() -> Task:
    model = models.SwinTransformer([2, 2], 6, [2, 1], [2, 2], [2, 2], stochastic_depth_prob=0.0, num_classes=CLASSES)
    return Task(model, signal(3, 8, 8))


@architecture
def llama() -> Task:
    config = tf.LlamaConfig(
        vocab_size=WORDS, hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, initializer_range=0.2, use_cache=False, tie_word_embeddings=True,
    )  # fmt: skip
    return text_task(tf.LlamaForCausalLM(config))


@architecture
def t5() -> Task:
    config = tf.T5Config(
        vocab_size=WORDS, d_model=12, d_kv=6, d_ff=20, num_layers=1, num_heads=2, dropout_rate=0.0, use_cache=False,
        feed_forward_proj="gated-gelu",
    )  # fmt: skip

    def connect(m: Net, ids: Tensor, mask: Tensor) -> Tensor:
        return m.body(input_ids=ids, attention_mask=mask, decoder_input_ids=ids // 2).logits

    return Task(Net(connect, body=tf.T5ForConditionalGeneration(config)), padded_tokens())


@architecture
def distilbert() -> Task:
    config = tf.DistilBertConfig(
        vocab_size=WORDS, max_position_embeddings=12, n_layers=1, n_heads=2, dim=12, hidden_dim=20, dropout=0.0,
        attention_dropout=0.0, seq_classif_dropout=0.0, initializer_range=0.2, num_labels=CLASSES,
    )  # fmt: skip
    return text_task(tf.DistilBertForSequenceClassification(config))


@architecture
def roberta() -> Task:
    config = tf.RobertaConfig(
        vocab_size=WORDS, hidden_size=12, num_hidden_layers=1, num_attention_heads=2, intermediate_size=20,
        hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.2, pad_token_id=0,
        max_position_embeddings=14,
    )  # fmt: skip
    return text_task(tf.RobertaForSequenceClassification(config))


@architecture
def transformer() -> Task:
    def connect(m: Net, ids: Tensor, mask: Tensor) -> Tensor:
        x = m.embed(ids)
        causal = torch.full((ids.shape[1],) * 2, -torch.inf, dtype=x.dtype).triu(1)
        y = m.body(x, x, tgt_mask=causal, src_key_padding_mask=mask == 0, tgt_is_causal=True)
        return m.head(y)

    body = nn.Transformer(12, 2, 1, 1, 20, 0.0, batch_first=True)
    return Task(Net(connect, embed=nn.Embedding(WORDS, 12), body=body, head=nn.Linear(12, CLASSES)), padded_tokens())


@architecture
def einsum_attention() -> Task:
    def connect(m: Net, ids: Tensor) -> Tensor:
        x = m.embed(ids)
        q, k, v = m.qkv(m.norm(x)).view(x.shape[0], x.shape[1], 3, 2, -1).unbind(2)
        scores = torch.einsum("bshd,bthd->bhst", q, k).masked_fill(m.lower[: x.shape[1], : x.shape[1]] == 0, -torch.inf)
        y = torch.einsum("bhst,bthd->bshd", scores.softmax(-1), v).flatten(2)
        return F.linear(x + m.gain * F.glu(torch.cat([y, x], -1)), m.embed.weight)

    parts = {"embed": nn.Embedding(WORDS, 8), "norm": nn.LayerNorm(8), "qkv": nn.Linear(8, 24)}
    net = Net(connect, **parts, lower=torch.ones(16, 16).tril(), gain=nn.Parameter(torch.tensor([0.5])))
    return Task(net, tokens(), free_length=True)


@architecture
def gru() -> Task:
    def connect(m: Net, ids: Tensor) -> Tensor:
        return m.head(m.gru(m.embed(ids))[1][-2:].transpose(0, 1).flatten(1))

    body = nn.GRU(5, 6, 2, batch_first=True, bidirectional=True)
    return Task(Net(connect, embed=nn.Embedding(WORDS, 5), gru=body, head=nn.Linear(12, CLASSES)), tokens(4))


@architecture
def rnn() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        y = m.lstm(m.rnn(x.transpose(0, 1))[0])[0]
        h = c = x.new_zeros(x.shape[0], m.cell.hidden_size)
        for step in y:
            h, c = m.cell(step, (h, c))
        return m.head(h + y[-1])

    parts = {"rnn": nn.RNN(2, 6, nonlinearity="relu"), "lstm": nn.LSTM(6, 6), "cell": nn.LSTMCell(6, 6)}
    return Task(Net(connect, **parts, head=nn.Linear(6, CLASSES)), signal(4, 2))


@architecture
def lstm_cell() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        y, (h, c) = m.lstm(x)
        h, c = h[0], c[0]
        for step in y.unbind(1):
            h, c = m.cell(step, (h, c))
        return m.head(m.gru(h, c))

    parts = {"lstm": nn.LSTM(2, 6, batch_first=True), "cell": nn.LSTMCell(6, 6), "gru": nn.GRUCell(6, 6)}
    return Task(Net(connect, **parts, head=nn.Linear(6, CLASSES)), signal(3, 2))


@architecture
def packed_lstm() -> Task:
    def connect(m: Net, ids: Tensor, mask: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(m.embed(ids), mask.sum(1), batch_first=True, enforce_sorted=False)
        output, (hidden, _) = m.lstm(packed)
        summed = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0].sum(1)
        return m.head(hidden.sum(0) + summed[:, m.lstm.hidden_size :])

    parts = {"embed": nn.Embedding(WORDS, 5), "lstm": nn.LSTM(5, 6, bidirectional=True), "head": nn.Linear(6, CLASSES)}
    return Task(Net(connect, **parts), padded_tokens(5))


@architecture
def neox() -> Task:
    config = tf.GPTNeoXConfig(
        vocab_size=WORDS, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=20,
        initializer_range=0.2, use_cache=False, pad_token_id=0, num_labels=CLASSES,
    )  # fmt: skip
    return text_task(tf.GPTNeoXForSequenceClassification(config))


@architecture
def deberta() -> Task:
    config = tf.DebertaV2Config(
        vocab_size=WORDS, hidden_size=12, num_hidden_layers=1, num_attention_heads=2, intermediate_size=20,
        hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, initializer_range=0.2, max_position_embeddings=12,
        relative_attention=True, pos_att_type=["c2p", "p2c"], pooler_hidden_size=12, pad_token_id=WORDS - 1,
    )  # fmt: skip
    model = tf.DebertaV2ForSequenceClassification(config)
    model.deberta.embeddings.word_embeddings.padding_idx = None
    return text_task(model)


@architecture
def segnet() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        y = m.norm(m.conv(x))
        pooled, places = F.max_pool2d(y, 2, return_indices=True)
        channels, side, _ = m.norm.normalized_shape
        patches = F.unfold(y, 3, padding=1).view(-1, channels, 9, side, side).var(2)
        return m.head(F.max_unpool2d(F.hardtanh(pooled), places, 2) + patches + F.lp_pool2d(y, 2, side))

    conv = nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 3, 3))
    net = Net(connect, conv=conv, norm=nn.LayerNorm([3, 6, 6]), head=nn.Conv2d(3, CLASSES, 1))
    return Task(net, signal(2, 8, 8), class_axis=1)


@architecture
def siamese() -> Task:
    def connect(m: Net, a: Tensor, b: Tensor) -> Tensor:
        a, b = m.tower(a), m.tower(b)
        return m.mix(a * b) * (a - b).norm(dim=1, keepdim=True) * m.temperature.exp()

    tower = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5, momentum=0.3), nn.SELU())
    net = Net(connect, tower=tower, mix=nn.Linear(5, CLASSES), temperature=nn.Parameter(torch.tensor([0.1])))
    return Task(net, {"a": torch.randn(SAMPLES, 3), "b": torch.randn(SAMPLES, 3)})


@architecture
def warper() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        flow = m.flow(x).permute(0, 2, 3, 1) * 2
        warped = [
            F.grid_sample(m.conv(x), flow, padding_mode=mode, align_corners=False) for mode in ("zeros", "border")
        ]
        return m.head(F.adaptive_avg_pool2d(torch.cat(warped, 1), 2).flatten(1))

    parts = {"flow": nn.Conv2d(2, 2, 3), "conv": nn.Conv2d(2, 3, 1), "head": nn.Linear(24, CLASSES)}
    return Task(Net(connect, **parts), signal(2, 6, 6))


@architecture
def conv1d() -> Task:
    model = nn.Sequential(
        nn.ConstantPad1d((4, 0), 0.5), nn.Conv1d(2, 6, 3, dilation=2), nn.PReLU(6), nn.AvgPool1d(3, 2, 1, True, False),
        nn.Conv1d(6, 6, 3, padding=1, padding_mode="circular"), nn.InstanceNorm1d(6, affine=True), nn.Mish(),
        nn.ConvTranspose1d(6, 4, 3, 2, 1, 1, groups=2), nn.ReplicationPad1d((1, 2)), nn.Softplus(2.0),
        nn.Upsample(scale_factor=1.5, mode="linear", align_corners=True), nn.MaxPool1d(2), nn.CELU(),
    )  # fmt: skip
    return Task(model, signal(2, 12), class_axis=1)


@architecture
def conv3d() -> Task:
    model = nn.Sequential(
        nn.Conv3d(2, 4, (1, 3, 3), padding=(0, 1, 1)), nn.GroupNorm(2, 4), nn.ELU(), nn.MaxPool3d((1, 2, 2)),
        nn.Upsample(scale_factor=2, mode="trilinear"), nn.AvgPool3d(2), nn.ConvTranspose3d(4, CLASSES, 2, 2),
    )  # fmt: skip
    return Task(model, signal(2, 3, 4, 6), class_axis=1)


@architecture
def upsampler() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        x = m.conv(x)
        low = F.pixel_unshuffle(x, 2).clamp(-1, 2)
        parts = [F.interpolate(low, size=x.shape[2:], mode=mode) for mode in ("nearest", "bicubic", "bilinear")]
        parts += [F.pixel_shuffle(low, 2).roll(1, 3), F.adaptive_avg_pool2d(x, (2, 3)).repeat(1, 1, 3, 2)]
        return m.head(F.normalize(torch.cat(parts, 1)) * x.amax((2, 3), True).mean(1, True))

    return Task(Net(connect, conv=nn.Conv2d(3, 2, 3), head=nn.Conv2d(28, CLASSES, 1)), signal(3, 8, 8), class_axis=1)


@architecture
def gat() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.project(x)
        scores = F.leaky_relu((h[:, m.source] * m.left).sum(-1) + (h.index_select(1, m.target) * m.right).sum(-1))
        index = m.target.expand_as(scores)
        weights = (scores - scores.amax(1, True)).exp()
        weights = weights / x.new_zeros(x.shape[:2]).scatter_add(1, index, weights).gather(1, index)
        messages = h[:, m.source] * weights[..., None]
        return m.head(torch.zeros_like(h).scatter_add(1, index[..., None].expand_as(messages), messages))

    edges = {"source": torch.randint(7, (19,)), "target": torch.randint(7, (19,))}
    vectors = {"left": nn.Parameter(torch.randn(6)), "right": nn.Parameter(torch.randn(6))}
    net = Net(connect, project=nn.Linear(3, 6), head=nn.Linear(6, CLASSES), **edges, **vectors)
    return Task(net, signal(7, 3))


@architecture
def sage() -> Task:
    def connect(m: Net, x: Tensor, edges: Tensor) -> Tensor:
        h = m.project(x).tanh()
        source, target = (edges[:, side, :, None].expand(-1, -1, m.project.out_features) for side in (0, 1))
        strongest = h.scatter_reduce(1, target, h.gather(1, source) * 0.9, "amax")
        summed = torch.zeros_like(h).index_add(1, m.ring, strongest)
        summed[:, :, :2] = h[:, :, 4:6]
        return m.head(torch.cat([summed.std(1), summed.logsumexp(1), h.cumsum(1).max(1).values], -1))

    net = Net(connect, project=nn.Linear(3, 6), head=nn.Linear(18, CLASSES), ring=torch.arange(7).roll(1))
    return Task(net, signal(7, 3) | {"edges": torch.randint(7, (SAMPLES, 2, 11))})


@architecture
def mixture() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        top = m.router(x).topk(2)
        gates = torch.zeros_like(m.router(x)).scatter(-1, top.indices, top.values.softmax(-1))
        outputs = torch.stack([expert(x) for expert in m.experts], -1)
        return (outputs * gates[..., None, :]).sum(-1) * F.one_hot(gates.argmax(-1), 4).add(1).to(x.dtype)

    experts = nn.ModuleList(nn.Sequential(nn.Linear(6, CLASSES), nn.GELU("tanh")) for _ in range(4))
    return Task(Net(connect, router=nn.Linear(6, 4), experts=experts), signal(2, 6))


@architecture
def stacked_lstm() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        return m.head(m.norm(m.lstm(x)[0][:, -1]))

    body = nn.LSTM(2, 4, 2, batch_first=True, bidirectional=True)
    return Task(Net(connect, lstm=body, norm=nn.GroupNorm(2, 8), head=nn.Linear(8, CLASSES)), signal(3, 2))


@architecture
def gemma() -> Task:
    config = tf.Gemma2Config(
        vocab_size=WORDS, hidden_size=16, intermediate_size=24, num_hidden_layers=2, num_attention_heads=2,
        num_key_value_heads=1, head_dim=8, sliding_window=4, initializer_range=0.2, use_cache=False,
        pad_token_id=None, attn_implementation="eager",
    )  # fmt: skip
    task = text_task(tf.Gemma2ForCausalLM(config))
    task.inputs["mask"].fill_(1)  # a window of nothing but padding is NaN in PyTorch's float64
    return task


@architecture
def wav2vec2() -> Task:
    config = tf.Wav2Vec2Config(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=12, conv_dim=(4, 4),
        conv_stride=(3, 2), conv_kernel=(4, 3), num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=2,
        hidden_dropout=0.0, activation_dropout=0.0, attention_dropout=0.0, layerdrop=0.0, mask_time_prob=0.0,
        classifier_proj_size=6, num_labels=CLASSES, initializer_range=0.2,
    )  # fmt: skip
    model = tf.Wav2Vec2ForSequenceClassification(config)
    return Task(Net(lambda m, x: m.body(x).logits, body=model), signal(40))


@architecture
def segformer() -> Task:
    config = tf.SegformerConfig(
        num_encoder_blocks=2, depths=[1, 1], sr_ratios=[2, 1], hidden_sizes=[4, 8], patch_sizes=[3, 3], strides=[2, 2],
        num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=6, classifier_dropout_prob=0.0,
        drop_path_rate=0.0, num_labels=CLASSES, initializer_range=0.2,
    )  # fmt: skip
    model = tf.SegformerForSemanticSegmentation(config)
    return Task(Net(lambda m, x: m.body(x).logits, body=model), signal(3, 8, 8), class_axis=1)


@architecture
def dense_gcn() -> Task:
    def connect(m: Net, x: Tensor, links: Tensor) -> Tensor:
        adjacency = (links > 0).to(x.dtype) + torch.eye(int(x.shape[1]), dtype=x.dtype)
        scale = adjacency.sum(-1).rsqrt()
        h = torch.bmm(scale[:, :, None] * adjacency * scale[:, None], m.project(x))
        y, weights = m.attend(h, h, h, key_padding_mask=links[:, 0] > 9)
        h = m.norm(y.transpose(1, 2)).transpose(1, 2) + weights @ y
        return m.head(
            F.adaptive_max_pool1d(h.transpose(1, 2), 1).squeeze(-1) + h[torch.arange(x.shape[0]), scale.argmin(1) * 0]
        )

    parts = {"project": nn.Linear(3, 6), "attend": nn.MultiheadAttention(6, 2, batch_first=True)}
    net = Net(connect, **parts, norm=nn.InstanceNorm1d(6, affine=True), head=nn.Linear(6, CLASSES))
    return Task(net, signal(5, 3) | {"links": torch.randn(SAMPLES, 5, 5)})


@architecture
def fasttext() -> Task:
    def connect(m: Net, ids: Tensor) -> Tensor:
        return m.head(m.bag(ids) + F.avg_pool1d(m.embed(ids).transpose(1, 2).flip(2), 4, ceil_mode=True)[..., -1])

    parts = {"bag": nn.EmbeddingBag(WORDS, 6), "embed": nn.Embedding(WORDS, 6), "head": nn.Linear(6, CLASSES)}
    return Task(Net(connect, **parts), tokens())


# What follows trains as PyTorch does only when snug_export.py exports it.


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * gradient, None


class Binarize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.sign()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * (ctx.saved_tensors[0].abs() < 1)


@architecture
def frozen() -> Task:
    """A no_grad block, frozen weights, a buffer, and batch norms that train, are fixed and have frozen weights."""

    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.norm(m.first(x / m.deviation))
        with torch.no_grad():
            gate = m.teacher(h).sigmoid()
        return m.head(m.idle(m.fixed(m.second(h.tanh()))) * gate)

    parts = {name: nn.Linear(5, 5) for name in ("first", "second", "teacher")}
    parts |= {"norm": nn.BatchNorm1d(5), "fixed": nn.BatchNorm1d(5).eval(), "idle": nn.BatchNorm1d(5)}
    net = Net(connect, **parts, head=nn.Linear(5, CLASSES), deviation=torch.rand(5) + 0.5)
    net.fixed.running_mean.normal_()
    net.second.weight.requires_grad_(False)
    net.idle.requires_grad_(False)
    return Task(net, signal(5), plain=False)


@architecture
def adversary() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.first(x)
        return m.head(Binarize.apply(h)) + m.critic(Reverse.apply(h.tanh(), 0.7))

    parts = {"first": nn.Linear(3, 5), "head": nn.Linear(5, CLASSES), "critic": nn.Linear(5, CLASSES)}
    return Task(Net(connect, **parts), signal(3), plain=False)


@architecture
def stateful() -> Task:
    """Buffers that training updates, and a branch that only training takes."""

    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.second(m.first(x).tanh())
        if m.training:
            with torch.no_grad():
                m.centre.mul_(0.5).add_(h.mean(0), alpha=0.5)
            h = h + m.helper(x)
        return m.head(h - m.centre)

    first = nn.utils.spectral_norm(nn.Linear(3, 5))
    second = nn.utils.parametrizations.spectral_norm(nn.Linear(5, 5))
    parts = {"helper": nn.Linear(3, 5), "head": nn.Linear(5, CLASSES), "centre": torch.zeros(5)}
    return Task(Net(connect, first=first, second=second, **parts), signal(3), plain=False)


@architecture
def tallies() -> Task:
    """Counts that only training advances, a buffer that both modes update, and a whole number added to a weight."""

    def connect(m: Net, x: Tensor) -> Tensor:
        h = m.norm(m.first(x)) * (m.gain + 1)
        m.centre.mul_(0.5).add_(h.detach().mean(0), alpha=0.5)
        if m.training:
            m.count += 1
        return m.head(h - m.centre) * (1 + m.count / 4 - m.norm.num_batches_tracked / 8)

    parts = {"first": nn.Linear(3, 5), "head": nn.Linear(5, CLASSES), "gain": nn.Parameter(torch.zeros(5))}
    parts |= {"norm": nn.BatchNorm1d(5), "centre": torch.zeros(5), "count": torch.tensor(0)}
    return Task(Net(connect, **parts), signal(3), plain=False)


# snug_export.py must refuse what follows.


def hidden_state() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        m.centre = 0.5 * getattr(m, "centre", 0) + 0.5 * x.mean(0)
        return m.head(x - m.centre)

    return Task(Net(connect, head=nn.Linear(3, CLASSES)), signal(3))


def late_start() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        if not m.ready:
            m.centre, m.ready = x.mean(0), True
        return m.head(x - m.centre)

    net = Net(connect, head=nn.Linear(3, CLASSES))
    net.ready = False
    return Task(net, signal(3))


def mean_over_padding() -> Task:
    def connect(m: Net, x: Tensor, lengths: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(m.gru(packed)[0], batch_first=True)[0].mean(1)

    return Task(Net(connect, gru=nn.GRU(3, CLASSES)), signal(5, 3) | {"lengths": 5 - torch.arange(SAMPLES) % 4})


def restless_norm() -> Task:
    def connect(m: Net, x: Tensor) -> Tensor:
        return F.batch_norm(m.first(x), m.mean, m.variance, training=True)

    parts = {"first": nn.Linear(3, CLASSES), "mean": torch.zeros(CLASSES), "variance": torch.ones(CLASSES)}
    return Task(Net(connect, **parts), signal(3))


def tracking_instance_norm() -> Task:
    norm = nn.InstanceNorm1d(CLASSES, affine=True, track_running_stats=True)
    return Task(Net(lambda m, x: m.norm(x)[..., 0], norm=norm), signal(CLASSES, 5))


# Each with words of its error.
REFUSED = {
    hidden_state: "register_buffer",
    late_start: "run it once",
    mean_over_padding: "total_length",
    restless_norm: "evaluation mode",
    tracking_instance_norm: "instance norm",
}
