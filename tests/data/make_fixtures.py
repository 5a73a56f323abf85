"""Writes tests/data/fixtures: files as NumPy saves them, and tiny tokenizers with the ids that Hugging Face gives.

Needs numpy and tokenizers.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Regex, normalizers, pre_tokenizers

FOLDER = Path(__file__).parent / "fixtures"
CORPUS = [
    "The quick brown fox jumps over the lazy dog, and it's 42 times faster than they've said.",
    "Café au lait, naïve façade; ÅNGSTRÖM İstanbul straße.",
    "深度学习 ディープ 한국어 🙂🙂 for (i = 0; i < n; i++) { x += 1; }",
    "a good film, a bad film, unbelievable lovely lovelier loveliest\n\n\t  spaces",
]
CASES = [
    *CORPUS,
    "  leading, trailing  ",
    "tabs\t\tand\u00a0no-break\u2003em\u200bzero\u00adsoft\x0bvertical\x85next\r\nline\x00nul\ufffd",
    "cafe\u0301 CAFÉ 12345 $5+3=8 ¿qué? “quoted” I'LL we'll",
    "before<|endoftext|>after [SEP] and[MASK]<|endof",
    "unknown ☃ word" + "o" * 101 + " " + "o" * 100,
    "aaaaaaaaaaaaaaaaaaaaaaaaaaa llllllllll lovelovelove",
]


def write_arrays() -> None:
    x = np.arange(24).reshape(4, 2, 3)
    labels = np.array([3, 0, 2, 1])
    np.savez(FOLDER / "stored.npz", x=x.astype("f4"), labels=labels, names=np.array(["a", "b"]), count=4)
    np.savez_compressed(FOLDER / "deflated.npz", x=np.asfortranarray(x.astype(">f8")), labels=labels.astype(">u2"))
    np.savez(FOLDER / "pickled.npz", x=x, labels=np.array([{}, 1, 2, 3], dtype=object))
    vars(zipfile).update(ZIP64_LIMIT=1, ZIP_FILECOUNT_LIMIT=1)  # as if the arrays were over 4 GiB
    np.savez(FOLDER / "zip64.npz", x=x.astype("f2"), labels=labels.astype("i1"))
    for version in (2, 3):
        with open(FOLDER / f"version{version}.npy", "wb") as file:
            np.lib.format.write_array(file, x.astype("u1"), version=(version, 0))


def write_tokenizers() -> None:
    plain, split = ByteLevelBPETokenizer(), ByteLevelBPETokenizer()
    split.normalizer = normalizers.NFC()
    split.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"(?i:'ll)| ?\p{L}+|\p{N}|\s+(?!\S)"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    wordpiece = BertWordPieceTokenizer()
    for tokenizer in (plain, split):
        tokenizer.train_from_iterator(CORPUS, 330, 1, special_tokens=["<|endoftext|>"], show_progress=False)
    wordpiece.train_from_iterator(CORPUS, 170, 1, show_progress=False)
    for name, tokenizer in (("bpe", plain), ("split", split), ("wordpiece", wordpiece)):
        (FOLDER / name).mkdir(exist_ok=True)
        if name != "split":
            tokenizer.save_model(str(FOLDER / name))
        if name == "wordpiece":
            tokenizer = BertWordPieceTokenizer(str(FOLDER / name / "vocab.txt"))
        (FOLDER / f"{name}_json").mkdir(exist_ok=True)
        tokenizer.save(str(FOLDER / f"{name}_json" / "tokenizer.json"), pretty=False)
        ids = (" ".join(map(str, tokenizer.encode(case).ids)) + "\n" for case in CASES)
        (FOLDER / f"{name}.ids").write_text("".join(ids))
    (FOLDER / "split").rmdir()
    (FOLDER / "cases.jsonl").write_text("".join(json.dumps({"text": case, "label": 0}) + "\n" for case in CASES))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_arrays()
    write_tokenizers()
