"""Writes tests/text/fixtures: tiny tokenizers with what the `tokenizers` library makes of some texts, and templates
with what jinja2 makes of them.

Needs tokenizers, sentencepiece and jinja2.
"""

# ruff: noqa: E501 (a template is one line)
import base64
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
from oracle import render
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

FOLDER = Path(__file__).parent / "fixtures"
CORPUS = [
    "The quick brown fox jumps over the lazy dog, and it's 42 times faster... they've said 12345 123456.",
    "Café au lait, naïve façade; a good film, a bad film, lovely lovelier loveliest.. ....",
    "深度学习 한국어 for (i = 0; i < n; i++)  x += 1;",
]
TEXTS = [
    "It's a lovely film... 1234567 times, isn't it?",
    "  CAFÉ cafe\u0301\u00a0ﬁlm İΣ\t\r\n\x00x\u200b深度☃☃🙂 ①  ",
    "<s> a<m> <m>b film films the FILM</s>\n <w> x<w>",
    "x-y--z-, 中文。かな-" + "o" * 12,
]


def step(kind: str, **settings: object) -> Json:
    return {"type": kind, **settings}


def split(pattern: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern={"Regex": pattern}, behavior=behavior, invert=invert)


def parted(*steps: Json) -> Json:
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def normalized(*steps: Json) -> Json:
    return {"normalizer": step("Sequence", normalizers=steps)}


def metaspace(scheme: str, splits: bool = True) -> Json:
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def byte_level(prefix: bool = False, regex: bool = True) -> Json:
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def template(single: str, pair: str) -> Json:
    def items(layout: str) -> list[Json]:
        words = [(*word.split(":"), "0")[:2] for word in layout.split()]
        return [
            {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": int(kind)}} for name, kind in words
        ]

    specials = {
        name: {"id": name, "ids": ids, "tokens": [name] * len(ids)}
        for name, ids in (("s", [1]), ("e", [2]), ("two", [2, 1]))
    }
    return step("TemplateProcessing", single=items(single), pair=items(pair), special_tokens=specials)


def added(*tokens: tuple[str, str]) -> Json:
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    listed = [("<unk>", "special"), ("<s>", "special"), ("</s>", "special"), *tokens]
    return {"added_tokens": [{"id": 0, "content": text} | {flag: flag in on for flag in flags} for text, on in listed]}


def charsmap() -> Json:
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.write("FB01\t66 69\n65 301\tE9\nA0\t20\n200B\t\n9\t20\nD\t20\n2460\t31\n")
        rules.flush()
        trained = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=trained,
            model_type="char",
            normalization_rule_tsv=rules.name,
            minloglevel=2,
        )
    table = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue()).normalizer_spec.precompiled_charsmap
    return step("Precompiled", precompiled_charsmap=base64.b64encode(table).decode())


def train(model: models.Model, trainer: trainers.Trainer, parter: pre_tokenizers.PreTokenizer) -> Json:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = parter
    tokenizer.train_from_iterator(CORPUS, trainer)
    return {"model": json.loads(tokenizer.to_str())["model"]} | added()


def make_bases() -> dict[str, Json]:
    common = {"special_tokens": ["<unk>", "<s>", "</s>"], "show_progress": False}
    bytewise, spaced = pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.Metaspace()
    affixes = {"continuing_subword_prefix": "##", "end_of_word_suffix": "</w>"}
    words = pre_tokenizers.BertPreTokenizer()
    bases = {
        "bytes": train(
            models.BPE(), trainers.BpeTrainer(vocab_size=340, initial_alphabet=bytewise.alphabet(), **common), bytewise
        ),
        "pieces": train(models.BPE(unk_token="<unk>"), trainers.BpeTrainer(vocab_size=130, **common), spaced),
        "affixes": train(
            models.BPE(unk_token="<unk>", **affixes), trainers.BpeTrainer(vocab_size=170, **affixes, **common), words
        ),
        "wordpiece": train(
            models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(vocab_size=150, **common), words
        ),
        "unigram": train(models.Unigram(), trainers.UnigramTrainer(vocab_size=90, unk_token="<unk>", **common), spaced),
    }
    some_bytes = [f"<0x{byte:02X}>" for byte in (9, 10, 0xE2, 0x98, 0x83, 0xC3, 0x89)]
    vocabulary = bases["pieces"]["model"]["vocab"]
    vocabulary |= {piece: len(vocabulary) + i for i, piece in enumerate(some_bytes)}
    bases["unigram"]["model"]["vocab"] += [[piece, -9.5] for piece in some_bytes]
    bases["bytes"]["model"]["vocab"]["Ġisn"] = len(bases["bytes"]["model"]["vocab"])  # no merge makes it
    bases["bytes"] |= parted(byte_level()) | {"decoder": byte_level()}
    bases["pieces"] |= parted(metaspace("always")) | {"decoder": metaspace("always")}
    bases["unigram"] |= parted(metaspace("always")) | {"decoder": metaspace("always")}
    bases["affixes"] |= parted(step("Whitespace"))
    bases["wordpiece"] |= parted(step("BertPreTokenizer")) | {"decoder": step("WordPiece", prefix="##", cleanup=True)}
    return bases


def make_variants() -> list[tuple[str, Json]]:
    """Each changes keys of a base, or of its model."""
    marks = step("Replace", pattern={"String": " "}, content="▁")
    unmarks = [step("Replace", pattern={"String": "▁"}, content=" "), step("ByteFallback"), step("Fuse")]
    llama = {"model": {"byte_fallback": True, "fuse_unk": True}, "pre_tokenizer": None}
    llama["decoder"] = step("Sequence", decoders=[*unmarks, step("Strip", content=" ", start=1, stop=0)])
    bert = step("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True)
    strip = step("Strip", strip_left=True, strip_right=True)
    frame = {"cls": ["<s>", 1], "sep": ["</s>", 2]}
    patterns = [
        r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        r"\p{N}{1,3}+|(?:l|o){2}?v|[a-z]{,2}|[^\S\n]+$",
        r"\p{Han}+|[\u3040-\u30ff]| ?[^(\s|[.,!?…。])]+",
        r"(?=\d{3})|^ ",
    ]
    behaviors = ["Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]
    return [
        ("bytes", {"post_processor": step("RobertaProcessing", **frame, trim_offsets=True, add_prefix_space=False)}),
        ("bytes", parted(step("Digits", individual_digits=True), byte_level(prefix=True))),
        (
            "bytes",
            parted(step("Digits", individual_digits=False), step("Punctuation", behavior="Contiguous"), byte_level()),
        ),
        ("bytes", {"model": {"ignore_merges": True}} | normalized(step("NFC"))),
        ("bytes", {"post_processor": step("Sequence", processors=[template("s A", "s A s:1 B:1"), byte_level()])}),
        ("bytes", {"post_processor": template("A e two", "B:1 two A e:2")}),
        ("bytes", added(("<m>", "lstrip"), ("<w>", "rstrip single_word"), ("film", "single_word"))),
        ("bytes", normalized(step("NFKD"), step("StripAccents"), step("Lowercase")) | added(("FILM", "normalized"))),
        *(("bytes", parted(split(pattern), byte_level(regex=False))) for pattern in patterns),
        *(
            ("bytes", parted(split("[-l]", how, invert), byte_level(regex=False)))
            for how in behaviors
            for invert in (False, True)
        ),
        ("pieces", {}),
        (
            "pieces",
            {"model": {"fuse_unk": True}} | parted(step("CharDelimiterSplit", delimiter="-"), metaspace("first")),
        ),
        (
            "pieces",
            {"model": {"unk_token": None}} | normalized(step("NFKC"), strip) | parted(metaspace("first", False)),
        ),
        ("pieces", llama | normalized(step("Prepend", prepend="▁"), marks) | added(("<m>", "normalized"))),
        ("pieces", llama | parted(metaspace("first", False)) | {"post_processor": template("s A", "s A s:1 B:1")}),
        ("affixes", normalized(step("NFD"))),
        ("wordpiece", {"normalizer": bert, "post_processor": step("BertProcessing", **frame)}),
        (
            "wordpiece",
            {
                "normalizer": bert | {"strip_accents": False, "clean_text": False},
                "model": {"max_input_chars_per_word": 5},
            },
        ),
        ("unigram", normalized(charsmap(), step("Replace", pattern={"Regex": " {2,}"}, content=" "))),
        (
            "unigram",
            parted(step("WhitespaceSplit"), metaspace("always")) | {"post_processor": template("A e", "A e B e")},
        ),
        ("unigram", llama | {"model": {"byte_fallback": True}} | parted(metaspace("never"))),
    ]


def changed(base: Json, change: Json) -> Json:
    return base | change | {"model": base["model"] | change.get("model", {})}


def write_tokenizers() -> None:
    bases, lines = make_bases(), []
    texts = [*((text, None) for text in TEXTS), (TEXTS[0], TEXTS[3])]
    for name, change in make_variants():
        tokenizer = Tokenizer.from_str(json.dumps(changed(bases[name], change)))
        encodings = [tokenizer.encode(*pair) for pair in texts]
        wanted = {
            "ids": [" ".join(map(str, encoding.ids)) for encoding in encodings],
            "pair_types": " ".join(map(str, encodings[-1].type_ids)),
            "decoded": [tokenizer.decode(encoding.ids).replace("\0", "") for encoding in encodings[:2]],
        }
        lines.append({"base": name, "change": change} | wanted)
    write_lines("tokenizers.jsonl", [bases, *lines])
    write_lines("texts.jsonl", [{"text": text, "text_pair": pair, "label": 0} for text, pair in texts])


VARIABLES = {
    "s": " Héllo, wörld\n",
    "n": None,
    "xs": [3, 1, 2],
    "d": {"b": 1.5, "a": [True, None], "C": 'it\'s "é"\n\x7f🙂', "items": 7},
    "ms": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "k": {"v": 1}}, {"role": "user"}],
}
EXPRESSIONS = r"""
1 + 2 * 3 ** 2 - -1, 7 // -2, -7 % 3, 7 / 2, 2 ** -1, 1e16, 1e15, 0.1 + 0.2, 1.5e-7, true + 1, -0.0
1 ~ n ~ missing ~ 2.0 ~ xs, 'a' * 3, xs * 2 + [0], 'a' 'b', "\x41\u00e9\101\q\n", (1,), (), {'a': {'b': 1}}
1 < 2 < 2, 1 == 1.0, 'a' < 'B', [1, 2] < [1, 3], 2 in xs, 'z' not in d, 'll' in s, 1 in missing, not 1 == 2
0 or '' or 'x', 1 and [], 1 if n else 2 if xs else 3, (1 if n) is defined, missing == missing, xs == (3, 1, 2)
s[2], s[-2], s[1:4], s[::-1], s[8:2:-2], xs[1:], xs[:-1], xs[::-1], xs[5] is defined, xs.0, xs[-9:9]
d.b, d['items'], d.items is callable, d.update is defined, ms[0]['items'] is defined, n.x is defined, s.title is defined
d, d | string | length, [missing, '\x00\xa0\t\\', "'"]
d | tojson, d | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':')), {1: [], n: {}} | tojson
d | tojson(indent=2), ('<' | safe) + '<&', '"' + (1 | tojson | safe), '<' ~ ('<' | safe), "<'" | e
s.strip(), s.lstrip(' H'), s.rstrip('\nd'), s.split(), s.split('l'), s.split('l', 1), s.rsplit('l', 1), s.split(none, 1)
s.startswith((' H', 'x')), s.endswith('d'), s.find('ö'), s.rfind('l'), s.count('l'), s.replace('l', 'L', 2), s.splitlines()
s.upper(), 'ΟΔΟΣ İ'.lower(), 'ßﬁ'.upper(), "it's a-b".title(), "it's a-b" | title, 'aB' | capitalize, '-'.join(['a', 'b'])
s.partition(','), s.rpartition('z'), s.removeprefix(' '), '{} {{{x}}}'.format(n, x=1), '%s%d%%' % ('a', 1), '%s' | format(xs)
d.get('z'), d.get('z', 1), d.keys() | list, d.values() | first, d.items() | length, d | items | list, xs.index(2), xs.count(1)
missing | default('a'), n | default('a'), n | d('a', true), missing | length, missing | list, missing | trim, n | trim
xs | sort, xs | sort(reverse=true), d | dictsort, d | dictsort(true), ms | sort(attribute='role'), ['a', 'A', 'b'] | unique | list
xs | min, xs | max, xs | sum, xs | last, xs | reverse | list, xs | join('-'), ms | join(attribute='role'), s | reverse, -2 | abs
ms | selectattr('role', 'equalto', 'user') | list, ms | rejectattr('content') | list, xs | select('odd') | list, xs | reject('in', [1]) | list
ms | map(attribute='k.v', default=0) | list if false, ms | map(attribute='content', default='-') | map('upper') | list, 1 if [] | select else 0
' 12 ' | int, '1.9' | int, 'x' | int(5), n | int, '2e3' | float, 3 | float, 'a\n\nb\n' | indent(2), 'a\n\nb' | indent(1, true, true), 1 | replace(1, 2)
s is iterable, d is sequence, missing is iterable, n is iterable, true is number, true is integer, 1 is true, n is sameas none, 0 is sameas false
4 is divisibleby 2, 1 is not string, 1 is eq 1 and 2 is gt(1), d is mapping, 1.0 is float, range(3) | list, range(5, 0, -2) | list, range(4)[1:] | list
dict(d, z=1) | length, dict([(1, 2)], **{'a': 3}), namespace(a=1).a, strftime_now('%d %b %Y'), range(*[1, 3]) | list
missing.x
missing + 1
'a' + 1
n | length
xs | select | length
xs.append(1)
1 in s
1 / 0
n[1:]
raise_exception('no')
range(1000000)
missing | tojson
"""
STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {%- endif %}  \n  {# c #}\n\t{%+ if 1 +%}\n{{- ' d ' -}} \n {% endif %} e {% if 1 %}f{% endif -%} \n g\r\n",
    "{% raw %}\n {{ a }} {% if %}\n  {% endraw %}\nb {#- c -#} d{{ '}}' }}{{ {'a': {'b': 1}}['a'] }}\n\n",
    "{% for x in xs if x > 1 %}{{ loop.index, loop.index0, loop.revindex, loop.first, loop.last, loop.length }}{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
    "{% for k, v in d.items() %}{% if k == 'a' %}{% continue %}{% elif k == 'items' %}{% break %}{% else %}{{ k }}{% endif %}{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{% for x in xs %}{% break %}{% else %}c{% endfor %}{% for c in 'é1' %}{{ c }},{% endfor %}",
    "{% set a = 1 %}{% for x in xs %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{% if a %}{% set b, c = 2, 3 %}{% endif %}{{ b }}{{ c }}{{ x }}",
    "{% set ns = namespace(n=0) %}{% for x in xs %}{% for y in xs %}{% set ns.n = ns.n + loop.index %}{% endfor %}{{ loop.index }}{% endfor %}{{ ns.n }}",
    "{% macro f(a, b=a + 1, c=none) %}{{ a, b, c, g }}{% if a %}{{ f(a - 1, c=x) }}{% endif %}{% endmacro %}{% set g = 5 %}{% for x in [1] %}{{ f(x) | upper }}{% endfor %}",
    "{% set t | trim %} a{% set u = 1 %} {% endset %}{{ t }}{{ u }}{% filter upper %}b{% endfilter %}{% generation %}c{% set v = 1 %}{% endgeneration %}{{ v }}",
    "{% for x in xs %}{{ n }}{% endfor %}{% set n = 1 %}{{ n }}{% for x in xs %}{{ s }}{% endfor %}{% if true %}{% set s = 2 %}{% endif %}",
    "{% if false %}{{ 1 | no_such_filter }}{% endif %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{% set xs.a = 1 %}",
    "{% for a, b in xs %}{% endfor %}",
    "{% if true %}",
    "{% break %}",
    "{{ 'a }}",
    "{{ (1 }}",
]


def write_templates() -> None:
    sources = [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().splitlines()] + STATEMENTS
    write_lines("templates.jsonl", [VARIABLES, *({"template": s, "text": render(s, VARIABLES)} for s in sources)])


def write_lines(name: str, lines: list[Json]) -> None:
    (FOLDER / name).write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_tokenizers()
    write_templates()
