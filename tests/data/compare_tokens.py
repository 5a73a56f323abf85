"""Checks the text plugin's token ids against Hugging Face's on a megabyte of mixed text, and measures its speed.

    python tests/data/compare_tokens.py build/dev

Needs numpy and transformers, and downloads the tokenizers.
"""

import json
import random
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

MODELS = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
]
SCRIPTS = [
    (0xA0, 0x24F), (0x250, 0x34E), (0x391, 0x3A1), (0x3A3, 0x4FF), (0x5D0, 0x5EA), (0x621, 0x652), (0x905, 0x94D),
    (0xE01, 0xE3A), (0x1E00, 0x1EFF), (0x2000, 0x2064), (0x2100, 0x2188), (0x3000, 0x30FF), (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3), (0xF900, 0xFA2D), (0xFF01, 0xFF9F), (0x1F300, 0x1F64F), (0x1D400, 0x1D454), (0x20000, 0x2A6D6),
]  # fmt: skip
ODDITIES = [
    " ", "  ", "\t", "\n", "\n\n", " \n ", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000", "\x00",
    "\u200d", "\ufeff", "\ufffd", "\ue000", "'s", "'LL", "👩‍👩‍👧", "🇫🇷", "❤️", "İ", "ß", "ΟΔΟΣ", "e\u0301", "1,234.5",
    "<|endoftext|>", "[SEP]", " <mask>", "</s>", "x" * 120, "=" * 70,
]  # fmt: skip


def mixed_text(size: int) -> str:
    root = Path(__file__).parents[2]
    code = "".join(path.read_text() for path in sorted(root.glob("abi/snug/*.h")))
    rng, parts, total = random.Random(0), ["Mixed"], 0
    while total < size:
        start, (low, high) = rng.randrange(len(code)), rng.choice(SCRIPTS)
        letters = "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 12)))
        parts += rng.sample([code[start : start + rng.randint(0, 120)], letters, *rng.choices(ODDITIES, k=2)], 4)
        total += sum(len(part.encode()) for part in parts[-4:])
    return "".join(parts)


def snug_ids(build: Path, path: Path, tokenizer: Path, length: int) -> tuple[list[int], float]:
    """Also gives the processor time of the whole program, which includes loading the tokenizer."""
    options = json.dumps({"path": str(path), "tokenizer": str(tokenizer), "max_length": length})[1:-1]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output([build / "tests/bin/data_dump", "text", options])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return np.frombuffer(output, np.int64).tolist(), seconds


def main(build: Path, work: Path) -> bool:
    text, passed = mixed_text(1 << 20), True
    (work / "text.txt").write_text(text)
    (work / "text.jsonl").write_text(json.dumps({"text": text + "\r\n\r", "label": 0}, ensure_ascii=False))
    for model in MODELS:
        published = Path(snapshot_download(model, allow_patterns=["tokenizer*.json", "vocab.*", "merges.txt"]))
        older = shutil.copytree(published, work / model, ignore=shutil.ignore_patterns("tokenizer.json"))
        reference = AutoTokenizer.from_pretrained(model)
        for folder, files in ((published, "tokenizer.json"), (older, "vocabulary files")):
            checks = [("text.jsonl", reference(text + "\r\n\r", verbose=False).input_ids, 1 << 21)]
            if "gpt2" in model:
                checks.append(("text.txt", reference(text, verbose=False).input_ids, 1024))
            for name, wanted, length in checks:
                ids, seconds = snug_ids(build, work / name, folder, length)
                passed &= ids == wanted
                verdict, speed = "equal" if ids == wanted else "DIFFERENT", len(text.encode()) / seconds / 1e6
                print(f"{model}, {files}, {name}: {len(wanted)} ids {verdict}, {speed:.1f} MB/s")
                for place in [i for i, (a, b) in enumerate(zip(ids, wanted, strict=False)) if a != b][:1]:
                    for side in (ids, wanted):
                        print("   ", ascii(reference.convert_ids_to_tokens(side[max(place - 3, 0) : place + 6])))
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1]), Path(scratch)))
