"""Compares the images plugin with Pillow, and measures what photos cost ResNet-50 in time and in memory.

    python tests/data/measure_photos.py build/dev [pixels] [time] [memory]

Needs numpy and Pillow. Times are processor time, so they hold on a busy machine. The photos are fractal noise, saved
with about as many bytes for each pixel as a camera's.
"""

import io
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

BATCH, BUDGET, MAX_RESIDENT = 32, "500 MB", 600e6


def make_photo(width: int, height: int, orientation: int = 1) -> bytes:
    rng = np.random.default_rng(width)
    picture = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
    while picture.width < width:
        size = (min(4 * picture.width, width), min(4 * picture.height, height))
        grain = Image.fromarray(rng.integers(0, 256, size[::-1], np.uint8)).convert("RGB")
        picture = Image.blend(picture.resize(size, Image.Resampling.BICUBIC), grain, 0.05 if size[0] == width else 0.2)
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x112] = orientation
    picture.save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


def make_folder(folder: Path, photo: bytes, count: int) -> Path:
    folder.mkdir()
    (folder / ".photo").write_bytes(photo)
    for number in range(count):
        (folder / f"class{number % 2}").mkdir(exist_ok=True)
        os.link(folder / ".photo", folder / f"class{number % 2}" / f"{number}.jpg")
    return folder


def run(command: list[str | Path]) -> tuple[bytes, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return output, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def dump(build: Path, path: Path) -> tuple[bytes, float]:
    return run([build / "tests/bin/data_dump", "images", f"'path': '{path}', 'mean': [0], 'std': [1]"])


def train_command(build: Path, work: Path, data: dict[str, str], steps: int, **more: object) -> list[str | Path]:
    manifest = {
        "model": {"use": "zoo", "name": "resnet50", "num_classes": 2},
        "data": {"train": data},
        "train": {"batch": BATCH, "steps": steps, "freeze_batch_norm": True},
        "optimizer": {"use": "sgd", "lr": 1e-9, "momentum": 0.9},
    }
    (work / "manifest.json").write_text(json.dumps(manifest | more))
    return [build / "bin/snug", "train", work / "manifest.json", "--json"]


def check_pixels(build: Path, work: Path) -> bool:
    passed = True
    for width, height, suffix in ((500, 375, "png"), (150, 100, "png"), (500, 375, "jpg"), (4000, 3000, "jpg")):
        path = work / f"one.{suffix}"
        path.write_bytes(make_photo(width, height, orientation=6))
        if suffix == "png":
            Image.open(io.BytesIO(path.read_bytes())).save(path, exif=Image.open(path).getexif())
        upright = ImageOps.exif_transpose(Image.open(path))
        side = 0.875 * min(upright.size)
        left, top = (upright.width - side) / 2, (upright.height - side) / 2
        wanted = np.asarray(upright.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))
        got = np.frombuffer(dump(build, path)[0], np.float32).reshape(3, 224, 224).transpose(1, 2, 0) * 255
        error = np.abs(got - wanted)
        print(f"{width}x{height} {suffix}: off Pillow by {error.mean():.2f} of 255, and at most {error.max():.1f}")
        passed &= bool(error.mean() < 1)
    return passed


def check_time(build: Path, work: Path) -> bool:
    one, three = (run(train_command(build, work, {"use": "synthetic"}, steps))[1] for steps in (1, 3))
    step, shares = (three - one) / 2, []
    print(f"a step of {BATCH} takes {step:.1f} s")
    for width, height in ((500, 375), (1600, 1200), (4000, 3000)):
        photo = make_photo(width, height)
        reading = dump(build, make_folder(work / f"time{width}", photo, BATCH))[1]
        shares.append(reading / step)
        print(f"{width}x{height}, {len(photo) // 1000} kB: {reading / BATCH * 1000:.1f} ms each, {shares[-1]:.1%} more")
    return max(shares[:2]) < 0.1


def check_memory(build: Path, work: Path) -> bool:
    data = {"use": "images", "path": str(make_folder(work / "large", make_photo(8000, 6000), BATCH))}
    command = train_command(build, work, data, 2, memory={"budget": BUDGET})
    output, _ = run(["/usr/bin/time", "-f", "%M", "-o", work / "resident", *command])
    resident = int((work / "resident").read_text()) * 1024
    split = next(event["micro_batch"] for event in map(json.loads, output.splitlines()) if event["event"] == "plan")
    print(f"48 megapixels under a budget of {BUDGET}: {resident / 1e6:.0f} MB resident, in micro-batches of {split}")
    return resident <= MAX_RESIDENT


if __name__ == "__main__":
    CHECKS = {"pixels": check_pixels, "time": check_time, "memory": check_memory}
    with tempfile.TemporaryDirectory() as scratch:
        RESULTS = [CHECKS[name](Path(sys.argv[1]), Path(scratch)) for name in sys.argv[2:] or CHECKS]
    sys.exit(not all(RESULTS))
