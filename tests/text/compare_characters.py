"""Checks the ids of every character against the `tokenizers` library, for each step that classes characters.

    python tests/text/compare_characters.py build/dev

The vocabulary is bytes, each of which shows whether it starts a word.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from compare_tokens import dump, write_lines
from tokenizers import Tokenizer

CODES = [
    *range(1, 0xD800),
    *range(0xE000, 0x20100),
    *range(0x2A600, 0x34000),
    *range(0xE0000, 0xE0200),
    0xFFFFD,
    0xFFFFE,
]
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CLASSES = r"\p{Han}+|[\p{Lu}\p{Lt}]+|[\p{Ll}\p{M}]+|\d+|[\p{P}\p{S}]+|\P{L}"
BERT = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def split(expression: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": expression}, "behavior": "Isolated", "invert": False}


PIPELINES: dict[str, tuple[list[dict[str, Any]], dict[str, Any]]] = {
    "Qwen 2": ([{"type": "NFC"}], split(QWEN)),
    "BERT": ([BERT], {"type": "BertPreTokenizer"}),
    "NFKC and digits": ([{"type": "NFKC"}], {"type": "Digits", "individual_digits": False}),
    "accents and words": ([{"type": "StripAccents"}, {"type": "NFKD"}], {"type": "Whitespace"}),
    "properties": ([], split(CLASSES)),
}


def count_differences(build: Path, work: Path, normalizers: list[dict[str, Any]], parter: dict[str, Any]) -> int:
    letters = [start + chr(code) for start in ("", "##") for code in range(0x21, 0x144)]
    model = {"type": "WordPiece", "unk_token": "!", "continuing_subword_prefix": "##", "max_input_chars_per_word": 999}
    pipeline = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [parter, BYTES]},
        "model": model | {"vocab": {letter: number for number, letter in enumerate(letters)}},
    }
    (work / "tokenizer.json").write_text(json.dumps(pipeline))
    texts = [
        "".join(f"a{chr(c)}!{chr(c)}1{chr(c)}\u0334 " for c in CODES[i : i + 16]) for i in range(0, len(CODES), 16)
    ]
    path = write_lines(work / "texts.jsonl", [(text, None) for text in texts])
    samples = dump(build, "sentences", path=path, tokenizer=work, max_length=1 << 16)[0]
    wanted = Tokenizer.from_file(str(work / "tokenizer.json")).encode_batch_fast(texts)
    wrong = [text for text, own, other in zip(texts, samples, wanted, strict=True) if own["input_ids"] != other.ids]
    for text in wrong[:8]:
        print(f"    among the 16 from U+{ord(text[1]):04X}")
    return len(wrong)


if __name__ == "__main__":
    total = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, stages in PIPELINES.items():
            total += (count := count_differences(Path(sys.argv[1]), Path(scratch), *stages))
            print(f"{name}: {count} texts differ, of {len(CODES)} characters", flush=True)
    sys.exit(total > 0)
