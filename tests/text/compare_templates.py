"""Checks that chat templates render as in jinja2, and that only the assistant's words count in the loss.

    python tests/text/compare_templates.py build/dev TEMPLATE.jinja...

Published templates are in `models/templates` of llama.cpp and in `trl/chat_templates` of TRL. Needs jinja2.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from oracle import render

Message = dict[str, Any]


def say(role: str, content: object, **more: object) -> Message:
    return {"role": role, "content": content, **more}


def call(arguments: object, content: str | None = "", count: int = 1, **more: object) -> Message:
    function = {"name": "get_weather", "arguments": arguments}
    calls = [{"id": f"call0000{i}", "type": "function", "function": function} for i in range(count)]
    return say("assistant", content, tool_calls=calls, **more)


PLACE = {"type": "string", "description": 'A city, such as "Köln" <or> it\'s'}
PROPERTIES = {
    "city": PLACE,
    "unit": {"type": "string", "enum": ["C", "F"], "description": "Unit", "default": "C"},
    "days": {"type": "array", "items": {"type": "integer"}, "description": "Days", "minItems": 1},
    "area": {"type": "object", "properties": {"Radius": {"type": "number", "maximum": 1e20}}, "description": "Area"},
    "exact": {"type": ["boolean", "null"], "description": "Exact", "nullable": True},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "description": "Weather\nnow", "parameters": PARAMETERS}},
    {
        "type": "function",
        "function": {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"city": 'REPLY0 東京 "x"\n', "days": [1, 2], "area": {"Radius": 0.1}, "exact": None, "ok": True}
RESULT = say("tool", '{"t": "OTHER9"}', tool_call_id="call00000", name="get_weather")
ASK, ANSWER = say("user", " OTHER1 Héllo, 世界 🙂 <b> & 'q'\n"), say("assistant", "REPLY1 Yes.\n\nİß ")
AGAIN, LAST = say("user", "OTHER2 and?"), say("assistant", "REPLY2 No.")
SYSTEM = say("system", "OTHER0 Be brief. /no_think")
PLAIN = [
    [ASK, ANSWER],
    [SYSTEM, ASK, ANSWER, AGAIN, LAST],
    [ASK, say("assistant", "<think>\nHm\n</think>\n\nREPLY1"), AGAIN, LAST],
]
WITH_TOOLS = [[SYSTEM, ASK, call(ARGUMENTS), RESULT, ANSWER, AGAIN, LAST], [ASK, call(ARGUMENTS)]]
CHATS = [
    *PLAIN,
    *WITH_TOOLS,
    [ASK],
    [SYSTEM, ASK, ANSWER, AGAIN],
    [
        ASK,
        say("assistant", "Yes", reasoning_content="Hm", thinking="Hm"),
        AGAIN,
        say("assistant", "No", reasoning_content="Ah"),
    ],
    [ASK, call(json.dumps(ARGUMENTS), None), RESULT],
    [ASK, call(ARGUMENTS, "Looking.", 2), RESULT, RESULT | {"tool_call_id": "call00001"}, LAST],
    [
        say("user", [{"type": "text", "text": "Look "}, {"type": "image"}]),
        say("assistant", [{"type": "text", "text": "Ok"}]),
    ],
    [say("developer", "Rules"), ASK, ASK, say("assistant", "")],
]
SETTINGS = [{}, {"enable_thinking": False}, {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}]
SPECIAL = re.compile(r"<\|[^<>\s'\"{}]+\|>|<｜[^<>]+?｜>|<(?:start|end)_of_turn>|<turn\|>|\[/?INST\]")


def compare_renderings(dump: Path, source: str) -> tuple[int, int, set[str]]:
    """How many are equal, how many differ in silence, and why Snug refuses those that jinja2 renders."""
    fixed = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}
    jobs = [
        fixed | settings | {"messages": chat, "tools": tools, "add_generation_prompt": prompts}
        for chat, tools, prompts, settings in itertools.product(CHATS, (None, TOOLS), (False, True), SETTINGS)
    ]
    lines = "".join(json.dumps({"template": source, "variables": job}) for job in jobs)
    output = subprocess.run([dump, "render"], input=lines.encode(), capture_output=True, check=True).stdout
    equal, different, refusals = 0, 0, set()
    for job, line in zip(jobs, output.splitlines(), strict=True):
        got, wanted = json.loads(line), render(source, job)
        if "error" in got:
            refusals |= {got["error"]} if wanted is not None else set()
        else:
            equal += got["text"] == wanted
            different += got["text"] != wanted
    return equal, different, refusals


def check_targets(dump: Path, source: str, work: Path) -> tuple[int, int]:
    """With a tokenizer of single bytes: in how many chats just the replies count, and in how many not."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    specials = ["<s>", "</s>", *sorted(set(SPECIAL.findall(source)))]
    added = [{"content": content, "special": True} for content in specials]
    model = {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []}
    (work / "tokenizer.json").write_text(json.dumps({"added_tokens": added, "model": model}))
    (work / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    (work / "chat_template.jinja").write_text(source)
    right = wrong = 0
    for chat in PLAIN + WITH_TOOLS:
        (work / "chat.jsonl").write_text(json.dumps({"messages": chat, "tools": TOOLS if chat in WITH_TOOLS else None}))
        options = f'"path": "{work}/chat.jsonl", "tokenizer": "{work}", "max_length": 100000'
        run = subprocess.run([dump, "targets", options], capture_output=True, check=False)
        if run.returncode:
            continue
        sample = json.loads(run.stdout)
        whole, counted = (bytes(i for i in sample[field] if 0 <= i < 256) for field in ("input_ids", "labels"))
        is_right = re.findall(rb"REPLY\d", whole) == re.findall(rb"REPLY\d|OTHER\d", counted)
        is_right &= sample["labels"][-1] >= 256
        right, wrong = right + is_right, wrong + (not is_right)
    return right, wrong


def main(dump: Path, paths: list[Path], work: Path) -> bool:
    sources = {path.read_text(): path.name for path in paths}
    totals, whole = [0, 0, 0, 0], 0
    for source, name in sources.items():
        equal, different, refusals = compare_renderings(dump, source)
        right, wrong = check_targets(dump, source, work)
        totals = [total + count for total, count in zip(totals, (equal, different, right, wrong), strict=True)]
        whole += equal > 0 and not different and not refusals
        if different or refusals or wrong or not equal:
            print(
                f"{name}: {equal} equal, {different} DIFFERENT, {wrong} with wrong targets",
                *sorted(refusals),
                sep="\n    ",
            )
    print(f"{whole} of {len(sources)} templates render all that jinja2 does")
    print("{} renderings are equal and {} differ; {} chats have the right targets and {} not".format(*totals))
    return not totals[1] and not totals[3]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1]) / "tests/bin/text_dump", list(map(Path, sys.argv[2:])), Path(scratch)))
