"""The wide benchmark's data readers, each beside what a user of PyTorch would take.

A row is a whole job, from opening the data to the end of the last epoch, with a model that costs next to nothing.
"""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import tokenizers
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2
from wide_cases import Case, Row

Rows = Iterator[tuple[Row, Callable[[], object]]]
Batches = Iterable[tuple[Tensor, Tensor]]
BATCH, EPOCHS, CLASSES, WORDS, LENGTH = 64, 2, 4, 2000, 128
READERS: dict[str, Case] = {}


class Corner(nn.Module):
    """Gives each class a multiple of the sample's first element, or with `spread` of each along the first axes."""

    def __init__(self, classes: int, spread: int = 0) -> None:
        super().__init__()
        self.weight, self.spread = nn.Parameter(torch.zeros(classes)), spread

    def forward(self, x: Tensor) -> Tensor:
        if self.spread == 2:
            return x[:, :1] * self.weight[:, None, None]
        return x.flatten(1)[:, :1].float() * self.weight


class Tokens(Corner):
    def forward(self, input_ids: Tensor) -> Tensor:
        return super().forward(input_ids)


def job(
    folder: Path, name: str, model: nn.Module, example: Tensor, data: dict[str, Any], epoch: Callable[[], Any]
) -> tuple[Row, Callable[[], object]]:
    """`epoch` opens the data, and returns a function that gives an epoch's batches."""
    if not (folder / "model.onnx").exists():
        import snug_export

        snug_export.export(model, {"x" if example.is_floating_point() else "input_ids": example}, folder / "model.onnx")

    def train() -> None:
        batches, optimizer = epoch(), torch.optim.SGD(model.parameters(), 1e-9)
        for _ in range(EPOCHS):
            for x, labels in batches():
                F.cross_entropy(model(x), labels).backward()
                optimizer.step()
                optimizer.zero_grad()

    manifest = {
        "model": {"use": "onnx", "path": "model.onnx", "self_test": "skip"},
        "loss": {"use": "cross_entropy", "class_axis": 1},
        "optimizer": {"use": "sgd", "lr": 1e-9},
        "data": {"train": data},
        "train": {"batch": BATCH, "epochs": EPOCHS},
    }
    return Row(name, "job", manifest), train


def reader(rows: Case) -> Case:
    READERS[f"read_{rows.__name__}"] = rows
    return rows


def made(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        draft = path.with_name(f"draft_{path.name}")
        write(draft)
        draft.rename(path)
    return path


def shuffled(*tensors: Tensor) -> Callable[[], Batches]:
    """Indexing whole batches is many times as fast as a DataLoader over a TensorDataset."""
    return lambda: ((tensors[0][rows], tensors[1][rows]) for rows in torch.randperm(len(tensors[0])).split(BATCH))


def loader(dataset: Any) -> Callable[[], Batches]:
    return lambda: DataLoader(dataset, BATCH, shuffle=True)


def photo(seed: int, width: int, height: int) -> Image.Image:
    """Smooth colours with some grain, which compress as a photo does."""
    random = np.random.default_rng(seed)
    smooth = Image.fromarray(random.integers(30, 220, (12, 16, 3), np.uint8)).resize((width, height))
    grain = Image.fromarray(random.integers(0, 30, (height // 2, width // 2), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(smooth) + np.asarray(grain)[..., None])


def write_photos(count: int, width: int, height: int, ending: str, root: Path) -> None:
    for index in range(count):
        path = root / f"class{index % CLASSES}" / f"{index}.{ending}"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(index, width, height).save(path, quality=90)


def photo_transform() -> Any:
    steps = [v2.RandomResizedCrop(224, (0.25, 1)), v2.RandomHorizontalFlip(), v2.ToImage()]
    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.25] * 3)])


@reader
def images(folder: Path) -> Rows:
    def open_photos(root: Path) -> Callable[[], Batches]:
        return loader(datasets.ImageFolder(root, photo_transform()))

    for count, width, height, ending in ((128, 500, 375, "jpg"), (8, 4000, 3000, "jpg"), (32, 500, 375, "png")):
        root = made(folder / f"{ending}{width}", functools.partial(write_photos, count, width, height, ending))
        data, name = {"use": "images", "path": root.name}, f"{count} {ending} of {width}x{height}"
        yield job(folder, name, Corner(CLASSES), torch.ones(2, 3, 224, 224), data, functools.partial(open_photos, root))


@reader
def masks(folder: Path) -> Rows:
    def write(count: int, side: int, root: Path) -> None:
        for kind in ("images", "masks"):
            (root / kind).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            picture = photo(index, side, side)
            picture.save(root / "images" / f"{index}.jpg", quality=90)
            levels = picture.resize((8, 8)).resize((side, side)).convert("L")
            levels.point(lambda level: level // 64).save(root / "masks" / f"{index}.png")

    class Pairs:
        def __init__(self, root: Path) -> None:
            self.paths, self.transform = sorted((root / "images").iterdir()), photo_transform()

        def __len__(self) -> int:
            return len(self.paths)

        def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
            path = self.paths[index]
            mask = tv_tensors.Mask(Image.open(path.parents[1] / "masks" / f"{path.stem}.png"))
            x, mask = self.transform(Image.open(path), mask)
            return x, mask[0].long()

    for count, side in ((64, 256), (16, 1024)):
        root = made(folder / f"side{side}", functools.partial(write, count, side))
        data = {"use": "images", "path": f"{root.name}/images", "masks": "../masks", "classes": list("abcd")}
        opening = functools.partial(lambda root: loader(Pairs(root)), root)
        yield job(folder, f"{count} of {side}x{side}", Corner(CLASSES, 2), torch.ones(2, 3, 224, 224), data, opening)


@reader
def cifar(folder: Path) -> Rows:
    class Records:
        def __init__(self, path: Path) -> None:
            self.records = np.fromfile(path, np.uint8).reshape(-1, 3073)
            steps = [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
            self.transform = v2.Compose([*steps, v2.Normalize([0.5] * 3, [0.25] * 3)])

        def __len__(self) -> int:
            return len(self.records)

        def __getitem__(self, index: int) -> tuple[Tensor, int]:
            record = self.records[index]
            return self.transform(torch.from_numpy(record[1:]).view(3, 32, 32)), int(record[0])

    for count in (256, 2000):
        path = made(folder / f"{count}.bin", np.random.default_rng(0).integers(0, 10, (count, 3073), np.uint8).tofile)
        opening = functools.partial(lambda path: loader(Records(path)), path)
        data = {"use": "cifar", "path": path.name}
        yield job(folder, f"{count} pictures", Corner(10), torch.ones(2, 3, 32, 32), data, opening)


@reader
def arrays(folder: Path) -> Rows:
    def write(save: Any, count: int, dtype: Any, path: Path) -> None:
        random = np.random.default_rng(0)
        x = random.integers(0, 256, (count, 784)) * (random.random((count, 784)) < 0.3)
        save(path, x=x.astype(dtype), labels=random.integers(0, CLASSES, count))

    def open_arrays(path: Path) -> Callable[[], Batches]:
        file = np.load(path)
        return shuffled(torch.from_numpy(file["x"]).float(), torch.from_numpy(file["labels"]))

    kinds = [(np.savez, 2000, "float32"), (np.savez, 60000, "float32"), (np.savez_compressed, 30000, "uint8")]
    for save, count, dtype in kinds:
        path = made(folder / f"{count}.npz", functools.partial(write, save, count, dtype))
        data, name = {"use": "arrays", "path": path.name}, f"{count}x784 {dtype} by {save.__name__}"
        yield job(folder, name, Corner(CLASSES), torch.ones(2, 784), data, functools.partial(open_arrays, path))


@reader
def csv(folder: Path) -> Rows:
    def write(count: int, path: Path) -> None:
        random = np.random.default_rng(0)
        table = pandas.DataFrame(random.normal(0, 100, (count, 20)).round(3)).add_prefix("column")
        table.assign(
            colour=random.choice(["red", "green", "blue"], count), state=random.choice(list("abcd"), count)
        ).to_csv(path, index=False)

    def open_table(path: Path) -> Callable[[], Batches]:
        table = pandas.read_csv(path)
        labels = table.pop("state").astype("category").cat.codes.to_numpy(np.int64)
        x = torch.from_numpy(pandas.get_dummies(table).to_numpy(np.float32)).contiguous()
        return shuffled((x - x.mean(0)) / x.std(0), torch.from_numpy(labels))

    for count in (2000, 100000):
        path = made(folder / f"{count}.csv", functools.partial(write, count))
        data = {"use": "csv", "path": path.name, "columns": {"x": ["*"], "labels": ["state"]}, "standardize": True}
        opening = functools.partial(open_table, path)
        yield job(folder, f"{count} rows", Corner(CLASSES), torch.ones(2, 23), data, opening)


def sentences(count: int) -> list[str]:
    """Words of made-up syllables, some far more common than others."""
    random = np.random.default_rng(0)
    syllables = [first + second for first in "bcdfghklmnprstvw" for second in "aeiou"]
    words = np.array(["".join(random.choice(syllables, random.integers(1, 5))) for _ in range(20000)])
    return [" ".join(words[random.zipf(1.2, random.integers(10, 60)) % len(words)]) + "." for _ in range(count)]


def write_tokenizer(kind: str, root: Path) -> None:
    model = tokenizers.BertWordPieceTokenizer() if kind == "wordpiece" else tokenizers.ByteLevelBPETokenizer()
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"] if kind == "wordpiece" else ["<|endoftext|>"]
    model.train_from_iterator(sentences(2000), WORDS, special_tokens=special, show_progress=False)
    root.mkdir()
    model.save(str(root / "tokenizer.json"))
    (root / "tokenizer_config.json").write_text(json.dumps({"pad_token": special[0], "eos_token": special[-1]}))


@reader
def text(folder: Path) -> Rows:
    def write(count: int, path: Path) -> None:
        examples = ({"text": line, "label": index % CLASSES} for index, line in enumerate(sentences(count)))
        path.write_text("".join(json.dumps(example) + "\n" for example in examples))

    def open_examples(path: Path, root: Path) -> Callable[[], Batches]:
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(root)
        examples = [json.loads(line) for line in path.read_text().splitlines()]
        texts = [example["text"] for example in examples]
        ids = tokenizer(texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="np")["input_ids"]
        return shuffled(torch.from_numpy(ids), torch.tensor([example["label"] for example in examples]))

    for kind in ("wordpiece", "bpe"):
        root = made(folder / kind, functools.partial(write_tokenizer, kind))
        for count in (500, 8000):
            path = made(folder / f"{count}.jsonl", functools.partial(write, count))
            data = {"use": "text", "path": path.name, "tokenizer": kind, "max_length": LENGTH}
            example, opening = torch.ones(2, LENGTH).long(), functools.partial(open_examples, path, root)
            yield job(folder, f"{count} sentences by {kind}", Tokens(CLASSES), example, data, opening)


@reader
def tokens(folder: Path) -> Rows:
    class Next(Corner):
        def forward(self, input_ids: Tensor) -> Tensor:
            return input_ids[:, None].float() * self.weight[:, None]

    def open_tokens(path: Path) -> Callable[[], Batches]:
        ids = np.memmap(path, np.uint16, "r")

        def batches() -> Batches:
            for starts in (torch.randperm((len(ids) - 1) // LENGTH) * LENGTH).split(BATCH):
                windows = torch.from_numpy(ids[starts.numpy()[:, None] + np.arange(LENGTH + 1)].astype(np.int64))
                yield windows[:, :-1], windows[:, 1:]

        return batches

    for count in (200_000, 4_000_000):
        path = made(folder / f"{count}.bin", np.random.default_rng(0).integers(0, CLASSES, count, np.uint16).tofile)
        data = {"use": "tokens", "path": path.name, "bits": 16, "max_length": LENGTH}
        opening = functools.partial(open_tokens, path)
        yield job(folder, f"{count} tokens", Next(CLASSES), torch.ones(2, LENGTH).long(), data, opening)
