"""Checks the plugin `text` against the `tokenizers` library on a megabyte of mixed text, and measures both.

    python tests/text/compare_tokens.py build/dev [FOLDER...]

With no folders it downloads a published tokenizer of each kind. Needs tokenizers and huggingface_hub.
"""

import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM3-3B",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
]
FILES = ["tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt"]
SCRIPTS = [
    (0xA0, 0x24F), (0x250, 0x34E), (0x391, 0x3A1), (0x3A3, 0x4FF), (0x5D0, 0x5EA), (0x621, 0x652), (0x905, 0x94D),
    (0xE01, 0xE3A), (0x1E00, 0x1EFF), (0x2000, 0x2064), (0x2100, 0x2188), (0x3000, 0x30FF), (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3), (0xF900, 0xFA2D), (0xFF01, 0xFF9F), (0x1F300, 0x1F64F), (0x1D400, 0x1D454), (0x20000, 0x2A6D6),
]  # fmt: skip
ODDITIES = [
    " ", "  ", "\t", "\n", "\n\n", " \n ", "\x0b", "\x0c", "\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000", "\x00",
    "\u200d", "\ufeff", "\ufffd", "\ue000", "'s", "'LL", "👩‍👩‍👧", "🇫🇷", "❤️", "İ", "ß", "ΟΔΟΣ", "e\u0301", "1,234.5",
    "<|endoftext|>", "[SEP]", " <mask>", "</s>", "x" * 120, "=" * 70, "....", "<|im_end|>", "▁", "\r\n",
]  # fmt: skip


def mixed_parts(size: int) -> list[str]:
    root = Path(__file__).parents[2]
    prose = "".join(path.read_text() for path in sorted([*root.glob("abi/snug/*.h"), *root.glob("docs/*.md")]))
    rng, parts, total = random.Random(0), [], 0
    while total < size:
        start, (low, high) = rng.randrange(len(prose)), rng.choice(SCRIPTS)
        letters = "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 12)))
        chosen = [prose[start : start + rng.randint(1, 240)], letters, *rng.choices(ODDITIES, k=2)]
        parts.append("".join(rng.sample(chosen, 4)))
        total += len(parts[-1].encode())
    return parts


def dump(build: Path, mode: str, **options: object) -> tuple[list[dict[str, Any]], float]:
    """Also gives the processor time of the whole program."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [str(build / "tests/bin/text_dump"), mode, json.dumps(options, default=str)[1:-1]]
    run = subprocess.run(command, capture_output=True, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if run.returncode:
        raise RuntimeError(run.stderr.decode())
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return [json.loads(line) for line in run.stdout.splitlines()], seconds


def write_lines(path: Path, texts: Sequence[tuple[str, str | None]]) -> Path:
    lines = (json.dumps({"text": text, "text_pair": pair, "label": 0}, ensure_ascii=False) for text, pair in texts)
    path.write_text("".join(line + "\n" for line in lines))
    return path


def count_differences(build: Path, work: Path, folder: Path, reference: Tokenizer, parts: list[str]) -> int:
    texts: list[tuple[str, str | None]] = [("".join(parts), None), *((part, None) for part in parts)]
    texts += zip(parts[:500], parts[500:], strict=False)
    path = write_lines(work / "texts.jsonl", texts)
    samples, differences = dump(build, "sentences", path=path, tokenizer=folder, max_length=1 << 22)[0], 0
    for (text, pair), sample in zip(texts, samples, strict=True):
        wanted, ids = reference.encode(text, pair), sample["input_ids"]
        decoded = reference.decode(wanted.ids).replace("\0", "")
        if (ids, sample["token_type_ids"], "".join(sample["decoded"])) == (wanted.ids, wanted.type_ids, decoded):
            continue
        differences += 1
        place = len(os.path.commonprefix([ids, wanted.ids]))  # noqa: RUF071
        for side in (ids, wanted.ids) if differences < 4 else ():
            print("   ", ascii([reference.id_to_token(i) for i in side[max(place - 3, 0) : place + 6]]))
    return differences


def compare(build: Path, work: Path, folder: Path, parts: list[str]) -> bool:
    start = time.process_time()
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    their_load = time.process_time() - start
    reference.no_padding()
    reference.no_truncation()
    texts = ["".join(parts[i : i + 8]) for i in range(0, len(parts), 8)]
    start = time.process_time()
    reference.encode_batch_fast(texts)
    their_seconds, megabytes = time.process_time() - start, len("".join(parts).encode()) / 1e6
    own_load, own_seconds = (
        min(dump(build, "load", path=path, tokenizer=folder, max_length=1 << 22)[1] for _ in range(3))
        for path in (
            write_lines(work / "one.jsonl", [("a", None)]),
            write_lines(work / "many.jsonl", [(text, None) for text in texts] * 4),
        )
    )
    differences = count_differences(build, work, folder, reference, parts)
    if list(folder.glob("vocab.*")) and "SmolLM2" not in str(folder):  # whose older files lack its splitting of digits
        older = shutil.copytree(folder, work / "older", ignore=shutil.ignore_patterns("tokenizer.json"))
        differences += count_differences(build, work, older, reference, parts)
        shutil.rmtree(older)
    print(
        f"{folder}: {differences} texts differ; {4 * megabytes / (own_seconds - own_load):.1f} MB/s against "
        f"{megabytes / their_seconds:.1f}; loads in {own_load:.2f} s against {their_load:.2f}"
    )
    return differences == 0


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    folders = sys.argv[2:] or [snapshot_download(model, allow_patterns=FILES) for model in MODELS]
    with tempfile.TemporaryDirectory() as scratch:
        mixed = mixed_parts(1 << 20)
        results = [compare(Path(sys.argv[1]), Path(scratch), Path(folder).resolve(), mixed) for folder in folders]
    sys.exit(not all(results))
