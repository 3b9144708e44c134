"""Write a shop as a suite's folder. It is written whole or not at all, and overwrites nothing."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.suite import Case, Document, Question, Suite


def write(suite: Suite, out: Path) -> None:
    """Write the suite's files into a new or empty folder."""
    if (out.exists() or out.is_symlink()) and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{str(out)!r} is already in use; give a new or an empty folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shop-", dir=out if out.exists() else out.parent) as staged:
        for name, text in files(suite).items():
            Path(staged, name).parent.mkdir(parents=True, exist_ok=True)
            Path(staged, name).write_bytes(text.encode("utf-8"))
        # The folder is filled rather than replaced, since it may be a shell's working folder.
        out.mkdir(exist_ok=True)
        # Until docs/ is there, the folder does not load as a suite.
        for entry in sorted(Path(staged).iterdir(), key=lambda entry: entry.name == "docs"):
            entry.rename(out / entry.name)


def files(suite: Suite) -> dict[str, str]:
    """The text of each of the suite's files, by its path."""
    assert suite.coding and suite.figures
    figures = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in suite.figures.items())
    return {
        **{f"docs/policies/{doc.name}.md": _page(doc) for doc in suite.documents},
        "questions.jsonl": "".join(map(_line, suite.questions)),
        "shop.json": "{\n" + ",\n".join(figures) + "\n}\n",
        "coding_task/kestrel.py": suite.coding.starter,
        "coding_task/cases.json": _cases(suite.coding.public),
        "hidden_tests/cases.json": _cases(suite.coding.hidden),
    }


def _page(doc: Document) -> str:
    return f"---\ndescription: {doc.description}\n---\n{doc.text}\n"


def _line(question: Question) -> str:
    answer = question.answer
    assert isinstance(answer, Decimal)
    number = float(answer) if answer % 1 else int(answer)
    fields = {name: value for name, value in asdict(question).items() if value != ""}
    return json.dumps(fields | {"answer": number}) + "\n"


def _cases(cases: Iterable[Case]) -> str:
    return "[\n" + ",\n".join(json.dumps(asdict(case)) for case in cases) + "\n]\n"
