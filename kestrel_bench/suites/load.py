"""Read a suite from its folder. A suite is data: nothing in it is run. See docs/suites.md."""

import ast
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kestrel_bench.core.suite import (
    DEFAULT_BUSINESS,
    NOT_STATED,
    UNNAMED_BUSINESS,
    Case,
    CodingTask,
    Question,
    Suite,
)
from kestrel_bench.core.text import count
from kestrel_bench.suites.documents import read_documents
from kestrel_bench.suites.drafted import drafted_files
from kestrel_bench.suites.files import fault, inside, read_json, read_text, refuse, settings
from kestrel_bench.suites.questions import read_questions

MOST_CASES = 1_000
_PARTS = re.compile(
    r"(?i)docs|questions\b.*\.(csv|jsonl|xlsx)|suite\.ya?ml|shop\.json|marks\.csv|coding_task"
    r"|hidden_tests"
)


def load_suite(folder: Path, *, may_be_empty: bool = False) -> Suite:
    """Read the suite in a folder, or raise `UsageError` with what is wrong with it."""
    try:
        return _load(folder, may_be_empty)
    except OSError as error:
        raise fault(error.filename or folder, None, f"{error.strerror}. Check it.") from error


def fingerprint(suite: Suite) -> str:
    """Hash what the model sees, and no more: correcting an expected answer keeps the run."""
    coding = suite.coding and [
        suite.coding.starter,
        [[c.name, c.function, dict(c.arguments), c.expected] for c in suite.coding.public],
    ]
    seen = [
        suite.business,
        sorted((doc.name, doc.description, doc.text) for doc in suite.documents),
        sorted((q.turns, q.form == "number", *_told_type(q)) for q in suite.questions),
        coding,
        *([NOT_STATED] if suite.has_unsettled else []),
        *([{"instructions": suite.instructions}] if suite.instructions else []),
    ]
    return hashlib.sha256(json.dumps(seen, sort_keys=True).encode()).hexdigest()


def as_shop(suite: Suite) -> Suite:
    """Return the suite as its runs up to 4c23b5f saw it, when the default business was the shop."""
    is_unnamed = suite.business == UNNAMED_BUSINESS
    return replace(suite, business=DEFAULT_BUSINESS) if is_unnamed else suite


def _told_type(question: Question) -> list[str]:
    """The question's type, unless the model is told the same as for an untyped question."""
    return [] if question.form in ("number", "text", "contains") else [question.form]


def _load(folder: Path, may_be_empty: bool) -> Suite:
    if not folder.is_dir():
        raise fault(folder, None, "there is no such folder. Give --suite the one that holds docs/.")
    for entry in folder.iterdir():
        if _PARTS.fullmatch(entry.name):
            inside(folder, entry)
    docs = _find(folder, "docs")
    if docs is None or not docs.is_dir():
        raise fault(folder, None, "there is no docs/ here. Make it, and put .md or .txt files in.")
    notes: list[str] = []
    if (policies := _find(docs, "policies")) and policies.is_dir():
        if any(not entry.name.startswith(".") for entry in docs.iterdir() if entry != policies):
            notes.append("docs/policies/ exists, so the rest of docs/ is not part of the suite.")
        docs = inside(folder, policies)
    documents = read_documents(docs, notes, folder)
    questions = _questions(folder, {doc.name for doc in documents}, notes, may_be_empty)
    coding = _coding(folder, notes)
    if not (questions or coding or may_be_empty):
        cause = "Add questions.jsonl or questions.csv (or .xlsx), or run `draft`."
        raise fault(folder, None, f"there are no questions. {cause}")
    (business, fixed, instructions), figures = _settings(folder, notes), _figures(folder, notes)
    is_shop = figures is not None or any(question.is_calculated for question in questions)
    business = business or (DEFAULT_BUSINESS if is_shop else UNNAMED_BUSINESS)
    return Suite(documents, questions, coding, business, figures, tuple(notes), fixed, instructions)


def _find(folder: Path, *names: str) -> Path | None:
    """The one entry with any of these names, in any case, as on Windows and macOS."""
    found = sorted(entry for entry in folder.iterdir() if entry.name.lower() in names)
    if len(found) > 1:
        raise fault(folder, None, f"both {found[0].name} and {found[1].name} are here. Keep one.")
    return found[0] if found else None


def _questions(
    folder: Path, names: set[str], notes: list[str], may_be_empty: bool
) -> tuple[Question, ...]:
    """The user's own questions, and then the drafted ones."""
    path = _find(folder, "questions.jsonl", "questions.csv") or _find(folder, "questions.xlsx")
    drafts = drafted_files(folder)
    for entry in sorted(set(folder.iterdir()) - {path, *drafts}):
        if re.fullmatch(r"(?i)questions\b.*\.(csv|xls[xm]?|ods|numbers)", entry.name):
            notes.append(f"{entry.name} is not read. Copy its rows if they should count.")
    questions = read_questions(path, names, notes, may_be_empty or bool(drafts)) if path else ()
    for path in drafts:  # a draft that the user has copied into their own file counts once
        ids, asked = {q.id for q in questions}, {q.turns for q in questions}
        drafted = read_questions(path, names, notes, may_be_empty=True)
        new = tuple(q for q in drafted if q.id not in ids and q.turns not in asked)
        if twice := len(drafted) - len(new):
            notes.append(f"Left out: {count(twice, 'drafted row')} that another file has too.")
        questions += new
    return questions


def _settings(folder: Path, notes: list[str]) -> tuple[str, bool, str]:
    """The business, whether the templates are fixed, and the instructions."""
    path = _find(folder, "suite.yaml", "suite.yml")
    given = (
        settings(path, read_text(path, 1, notes), notes, "business", "instructions") if path else {}
    )
    fixed = given.get("templates", "").lower() == "fixed"
    if path and not given.get("business") and not fixed and not given.get("instructions"):
        raise fault(path, None, "it names no business. Write a line like business: a law firm.")
    if unused := sorted(given.keys() - {"business", "templates", "instructions"}):
        notes.append(f"suite.yaml has keys that are not used: {', '.join(unused)}.")
    if "templates" in given and not fixed:
        notes.append("suite.yaml's templates is not used: its only value is fixed.")
    business = " ".join(given.get("business", "").split())
    return business, fixed, given.get("instructions", "")


def _figures(folder: Path, notes: list[str]) -> dict[str, Any] | None:
    path = _find(folder, "shop.json")
    if path is None:
        return None
    figures = read_json(path, notes)
    if not isinstance(figures, dict):
        raise fault(path, None, "this must be a JSON object. Generate the shop again.")
    return figures


def _coding(folder: Path, notes: list[str]) -> CodingTask | None:
    starter = folder / "coding_task" / "kestrel.py"
    public, hidden = folder / "coding_task" / "cases.json", folder / "hidden_tests" / "cases.json"
    if not [path for path in (starter, public, hidden) if inside(folder, path).exists()]:
        return None
    task = CodingTask(read_text(starter, 1, notes), _cases(public, notes), _cases(hidden, notes))
    refuse(starter, _misfits(task))
    return task


def _misfits(task: CodingTask) -> Iterator[tuple[int, str]]:
    """Yield a fault where a case can't call the starter's function: right code would fail it."""
    try:
        body = ast.parse(task.starter).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # mending the starter may be the task
    functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
    for case in (case for case in task.public + task.hidden if case.function in functions):
        line, takes = functions[case.function].lineno, functions[case.function].args
        ordered = takes.posonlyargs + takes.args
        required = ordered[: len(ordered) - len(takes.defaults)]
        required += [a for a, d in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if not d]
        names = [parameter.arg for parameter in takes.args + takes.kwonlyargs]
        for name in (name for name in case.arguments if name not in names and not takes.kwarg):
            yield line, f"a case passes {name}, which {case.function} doesn't take. Rename one."
        for name in (each.arg for each in required if each.arg not in case.arguments):
            yield line, f"{case.function} needs {name}, which a case doesn't pass. Add it there."


def _cases(path: Path, notes: list[str]) -> tuple[Case, ...]:
    rows = read_json(path, notes)
    if not isinstance(rows, list) or not 0 < len(rows) <= MOST_CASES:
        raise fault(path, None, f"this must be a JSON list of 1 to {MOST_CASES:,} cases.")
    cases: dict[str, Case] = {}
    causes = []
    for number, row in enumerate(rows, 1):
        match row:
            case {
                "name": str(name),
                "function": str(function),
                "arguments": dict(arguments),
                "expected": int(expected) | float(expected),
            } if function.isidentifier() and type(expected) is not bool and abs(expected) < 1e15:
                rules = row.get("rules") or []
            case _:
                cause = "needs a name, a function, arguments as an object, and a number as expected"
                causes.append(f"case {number} {cause}.")
                continue
        if not isinstance(rules, list) or not all(isinstance(rule, str) for rule in rules):
            causes.append(f"case {number} must give its rules as a list of names.")
        elif name in cases:
            causes.append(f'case {number} repeats the name "{name}". Rename it.')
        else:
            cases[name] = Case(name, function, arguments, expected, tuple(rules))
    refuse(path, [(None, cause) for cause in causes])
    return tuple(cases.values())
