"""Writes the tokenizer's tables of characters, by asking the `tokenizers` library about each one.

    python tests/text/make_unicode.py

Needs tokenizers, regex, and Python 3.11, whose Unicode 14 is the oldest that the system's libraries may have.
"""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import regex
from regex._regex_core import PROPERTIES
from tokenizers import Regex, __version__, normalizers, pre_tokenizers

Value = TypeVar("Value")
# The other planes are empty or private. ASCII is left to the code.
CODES = [*range(0x80, 0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]


def runs(values: dict[int, Value]) -> list[tuple[int, int, Value]]:
    found: list[tuple[int, int, Value]] = []
    for code, value in sorted(values.items()):
        first = found.pop()[0] if found and found[-1][1:] == (code - 1, value) else code
        found.append((first, code, value))
    return found


def array(kind: str, name: str, items: Iterable[str]) -> str:
    rows = textwrap.fill(" ".join(f"{{{item}}},".replace(" ", "~") for item in items), 116).replace("~", " ")
    return f"static const {kind} {name}[] = {{\n{textwrap.indent(rows, '    ')}\n}};\n"


def ranges(name: str, codes: Iterable[int]) -> str:
    return array("code_range", name, (f"0x{a:X}, 0x{b:X}" for a, b, _ in runs(dict.fromkeys(codes))))


def normalized(step: normalizers.Normalizer, form: str = "{}") -> dict[int, str]:
    return dict(zip(CODES, step.normalize_str("\n".join(form.format(chr(c)) for c in CODES)).split("\n"), strict=True))


def dropped(step: normalizers.Normalizer, codes: list[int]) -> set[int]:
    return set(codes) - set(map(ord, step.normalize_str("".join(map(chr, codes)))))


def isolated(step: pre_tokenizers.PreTokenizer) -> set[int]:
    return {code for code in CODES if len(step.pre_tokenize_str(f"a{chr(code)}")) == 2}


def matched(expression: str) -> set[int]:
    return set(map(ord, regex.findall(expression, "".join(map(chr, CODES)))))


def property_names(codes: list[int]) -> dict[int, str]:
    """The general categories and scripts that Oniguruma finds each in."""
    names = defaultdict(list)
    for name in sorted({*(name for name in PROPERTIES["GC"][1] if len(name) <= 2), *PROPERTIES["SCRIPT"][1]}):
        try:
            members = dropped(normalizers.Replace(Regex(rf"\p{{{name}}}+"), ""), codes)
        except Exception:  # noqa: S112 (the library has no narrower one for a name that it does not know)
            continue
        for code in members:
            names[code].append(name.lower())
    return {code: " ".join(names[code]) for code in codes}


def tables() -> list[str]:
    recent = {code for code in matched(r"\P{Cn}") if unicodedata.category(chr(code)) == "Cn"}
    decomposed, compatible = normalized(normalizers.NFD()), normalized(normalizers.NFKD())
    between = normalized(normalizers.NFD(), "\u0345{}\u0334")
    parts = {ord(part) for text in decomposed.values() if len(text) > 1 for part in text}
    inert = {code for code in CODES if compatible[code] == chr(code) and between[code][0] == "\u0345"} - parts
    whole = [code for code in CODES if decomposed[code] == chr(code)]
    lower = {code: ord(text[0]) - code for code, text in normalized(normalizers.Lowercase()).items()}
    shifts = {code: shift for code, shift in lower.items() if shift and chr(code).lower() == chr(code)}
    classes = runs(property_names(sorted(recent | {0x1171E})))  # which went from Mn to Mc
    return [
        ranges("punctuation", isolated(pre_tokenizers.Punctuation())),
        ranges("numbers", isolated(pre_tokenizers.Digits())),
        ranges("controls", dropped(normalizers.BertNormalizer(True, False, False, False), CODES) - matched(r"\s")),
        ranges("marks", dropped(normalizers.StripAccents(), CODES)),
        ranges("nonspacing_marks", dropped(normalizers.BertNormalizer(False, False, True, False), whole)),
        ranges("unnormalized", inert & (recent | matched(r"\P{ccc=0}|\P{dt=none}|\p{NFC_QC=M}"))),
        array("case_range", "recent_capitals", (f"{{0x{a:X}, 0x{b:X}}}, {shift}" for a, b, shift in runs(shifts))),
        array("recent_range", "recent", (f'{{0x{a:X}, 0x{b:X}}}, "{names}"' for a, b, names in classes)),
    ]


if __name__ == "__main__":
    if unicodedata.unidata_version != "14.0.0":
        raise SystemExit("this needs Python 3.11")
    head = f"/* Written by tests/text/make_unicode.py from tokenizers {__version__}, for classes.c alone. */\n"
    path = Path(__file__).parents[2] / "plugins/data/text/tokenizer/class_tables.h"
    path.write_text("\n".join([head + "/* clang-format off */", *tables()]))
