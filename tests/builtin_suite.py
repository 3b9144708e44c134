"""The built-in suite's files, read without the product's loader so that its faults hide nothing."""

import json
from pathlib import Path

ROOT = Path(__file__).parent.parent


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


DOCS = {name: read(f"docs/policies/{name}.md") for name in ("shipping", "returns", "membership")}
QUESTIONS = [json.loads(line) for line in read("questions.jsonl").splitlines()]
PUBLIC = json.loads(read("coding_task/cases.json"))
HIDDEN = json.loads(read("hidden_tests/cases.json"))


def paths(value, path=()):
    """The way to every figure in a shop's JSON."""
    if isinstance(value, str):
        return [path]
    keys = value if isinstance(value, dict) else range(len(value))
    return [found for key in keys for found in paths(value[key], (*path, key))]
