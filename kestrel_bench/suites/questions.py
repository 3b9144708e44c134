"""Turn rows into questions. What is ambiguous is settled by the rest of the file, or refused."""

import ast
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

from kestrel_bench.core.suite import NOT_STATED, TYPES, Question
from kestrel_bench.suites.answers import (
    DATE,
    NO,
    YES,
    days_in,
    number_and_unit,
    readings,
    same_text,
)
from kestrel_bench.suites.documents import SUFFIXES, slug
from kestrel_bench.suites.files import JSON, Faults, Line, fault, read_text, refuse
from kestrel_bench.suites.rows import csv_rows, json_rows

FILE_MEGABYTES = 100
MOST_QUESTIONS = 200_000
MOST_TURNS = 50
LONGEST_ANSWER = 200
LONGEST_ID = 200

_KNOWN = re.compile(
    r"id|question|turns|turn\d{1,2}|answer|docs|template|case|type|quote|draftedby|topic|category"
    r"|messages"
)
_NO_VALUE = re.compile(r"#([A-Z/0]+[!?]|#+)|=[A-Z]+[(\d].*|(?i:#?n/a|nan|null|-?inf(inity)?)|\\N")
_TOTAL = re.compile(r"(?i)((grand |sub)?total|sum|average):?")
_SPACES = str.maketrans("\xa0\u202f", "  ", "\u200b\0")


def read_questions(
    path: Path, names: Collection[str], notes: list[str], may_be_empty: bool = False
) -> tuple[Question, ...]:
    """Read a file of questions, or list all of its faults. `names` are the suite's documents."""
    is_sheet = path.suffix.lower() != ".jsonl"  # in its cells, | separates accepted answers
    faults: Faults = []
    if path.suffix.lower() == ".xlsx":
        from kestrel_bench.suites.workbook import workbook_rows

        found = workbook_rows(path, notes, faults)
    else:
        text = read_text(path, FILE_MEGABYTES, notes)
        found = csv_rows(path, text, faults) if is_sheet else json_rows(text, faults)
    rows = list(itertools.islice(found, MOST_QUESTIONS + 1))
    if len(rows) > MOST_QUESTIONS:
        raise fault(path, None, f"the limit is {MOST_QUESTIONS:,} questions. Split the suite.")
    if not (rows or faults or may_be_empty):
        raise fault(path, None, "there is no question in this file. Add one.")
    if unused := {field for _, row in rows for field in row if not _KNOWN.fullmatch(field)}:
        notes.append(f"{path.name} has fields that are not used: {', '.join(sorted(unused))}.")
    if (types := {_type(row) for _, row in rows} - {""}) and types.isdisjoint(TYPES):
        notes.append(f"{path.name}: no value in the type column is a type, so it is not used.")
        rows = [(line, row | {"type": ""}) for line, row in rows]
    if any(map(_is_chat, (row for _, row in rows))):
        notes.append(
            f"{path.name}: a chat's user messages are its turns. Its system messages and earlier "
            "replies are not sent; put any instructions in suite.yaml."
        )
    # The decimal marks that the answers show. If there is only one, it settles what 1,234 means.
    amounts = (row.get("answer") for _, row in rows if _type(row) in ("", "number"))
    typed = (readings(answer) for answer in amounts if isinstance(answer, str))
    decimals = {mark for options in typed if len(options) == 1 for mark in options}
    if decimals == {","}:
        notes.append(f"{path.name} writes numbers with a decimal comma.")

    questions, lines = [], dict[str, Line]()
    for line, row in rows:
        try:
            fields = _from_chat(row) if _is_chat(row) else row
            question = _question(fields, names, decimals, is_sheet)
        except ValueError as error:
            faults += [(line, cause) for cause in error.args]
            continue
        if first := lines.get(question.id):
            what = f'id "{question.id}"' if row.get("id") not in (None, "") else "question"
            faults.append(
                (line, f"the {what} is also on line {first}. Remove one or change its id.")
            )
        lines.setdefault(question.id, line)
        questions.append(question)
    refuse(path, sorted(faults, key=lambda each: int(str(each[0]).split()[0])))
    if any(not q.type and same_text(q.expected, [NOT_STATED]) for q in questions):
        notes.append(f"{path.name}: the model is offered {NOT_STATED} only if that row has a type.")
    return tuple(questions)


def _is_chat(row: dict[str, Any]) -> bool:
    return "messages" in row and not row.keys() & {"question", "turns", "turn1"}


def _from_chat(row: dict[str, Any]) -> dict[str, Any]:
    """OpenAI-style messages as turns. Without an `answer`, the last reply is the reference."""
    messages = row["messages"]
    if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        raise ValueError('write the messages as [{"role": "user", "content": "..."}, ...].')
    spoken = [m for m in messages if m.get("role") in ("user", "assistant") and _content(m)]
    merged = [
        (role, "\n\n".join(map(_content, group)))
        for role, group in itertools.groupby(spoken, key=lambda message: message["role"])
    ]
    if "answer" not in row:
        replies = [index for index, (role, _) in enumerate(merged) if role == "assistant"]
        if not replies:
            raise ValueError("the chat has no reply to compare with. Add one, or an answer.")
        row = row | {"answer": merged[replies[-1]][1], "type": _type(row) or "reply"}
        merged = merged[: replies[-1]]
    return row | {"turns": [text for role, text in merged if role == "user"] or [""]}


def _content(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and "text" in part for part in parts):
        raise ValueError("a message holds something other than text, such as a picture. Remove it.")
    return "\n".join(_text(part["text"], "message") for part in parts).strip()


def _type(row: dict[str, Any]) -> str:
    name = _any_text(row.get("type")).lower()
    return "yes_no" if re.fullmatch(r"yes[\W_]*(or[\W_])?no", name) else name


def _any_text(value: Any) -> str:
    """Any value as text, for a column that a user may have had for something else."""
    return "" if value is None else str(value).encode(errors="replace").decode().strip()


def _question(
    row: dict[str, Any], names: Collection[str], decimals: set[str], is_sheet: bool
) -> Question:
    """Read one row, or raise a ValueError whose arguments are all of its faults."""
    causes: list[str] = []

    def read(reader: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return reader(*arguments)
        except ValueError as error:
            causes.append(str(error))
            return ()

    turns, written = read(_turns, row), row.get("answer")
    answer = read(_typed_answer, written, _type(row), turns, decimals, is_sheet)
    has_unit = isinstance(answer, Decimal) and isinstance(written, str)
    question = Question(
        id=read(_id, row.get("id"), turns),
        turns=turns,
        answer=answer,
        unit=number_and_unit(str(written).strip())[1] if has_unit else "",
        docs=read(_docs, row.get("docs"), names),
        template=read(_text, row.get("template"), "template"),
        case=read(_case, row.get("case")),
        type=_type(row),
        quote=re.sub(r"^'(?=[-=+@])", "", _any_text(row.get("quote"))),  # a guard against formulas
        drafted_by=_any_text(row.get("draftedby")),
        topic=" ".join((_any_text(row.get("topic")) or _any_text(row.get("category"))).split()),
    )
    if causes:
        raise ValueError(*causes)
    return question


def _id(value: Any, turns: tuple[str, ...]) -> str:
    """The default is a hash of the turns, which a moved row or a corrected answer keeps."""
    given = " ".join(_text(value, "id").split())
    if len(given) > LONGEST_ID or not given.isprintable():
        raise ValueError(f"the id must be at most {LONGEST_ID} printable characters. Change it.")
    return given or "q" + hashlib.sha256(json.dumps(turns).encode()).hexdigest()[:12]


def _text(value: Any, what: str) -> str:
    if isinstance(value, dict | list | bool):
        raise ValueError(f"the {what} must be text. Put it in quotes.")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = "" if value is None else str(value).translate(_SPACES).strip()
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(f"the {what} has a broken \\u escape. Type the character itself.")
    return text


def _as_list(value: Any) -> Any:
    """Read a list that was saved in one cell, as JSON or by pandas. Other values pass through."""
    if not isinstance(value, str) or not re.match(r"\s*\[\s*[\"'\]]", value):
        return value
    for parse in (JSON.decode, ast.literal_eval):
        try:
            items = parse(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list):
            return items
    raise ValueError(f'{value[:60]} is a broken list. Write it as ["first", "second"].')


def _turns(row: dict[str, Any]) -> tuple[str, ...]:
    firsts = [row[key] for key in ("question", "turns", "turn1") if row.get(key)]
    options = [item if isinstance(item, list) else [item] for item in map(_as_list, firsts)]
    if any(option != options[0] for option in options):
        raise ValueError("both question and turns are given. Keep one.")
    later = sorted((int(key[4:]), row[key]) for key in row if re.fullmatch(r"turn\d{1,2}", key))
    items = [*(options[0] if options else [""]), *(v for n, v in later if n > 1 and v)]
    turns = tuple(_text(item, "question") for item in items)
    if not turns or not all(turns):
        raise ValueError("the question, or one of its turns, is missing. Add it or remove the row.")
    if len(turns) == 1 and _TOTAL.fullmatch(turns[0]):
        raise ValueError("this is a spreadsheet's total, not a question. Remove the row.")
    if len(turns) > MOST_TURNS:
        raise ValueError(f"the limit is {MOST_TURNS} turns. Split the question.")
    return turns


def _typed_answer(
    value: Any, kind: str, turns: Iterable[str], decimals: set[str], is_sheet: bool
) -> Decimal | tuple[str, ...]:
    if not kind:
        return _answer(value, decimals, is_sheet)
    if kind not in TYPES:
        raise ValueError(f'"{kind[:60]}" is not a type of answer. Use one of {", ".join(TYPES)}.')
    if kind == "reply":
        if not (reply := _text(value, "answer")):
            raise ValueError("the reference reply is missing. Add it or remove the row.")
        return (reply,)
    forms = _typed_forms(value, kind, is_sheet)
    if any(same_text(form.replace("_", " "), [NOT_STATED]) for form in forms):
        if forms[1:]:
            raise ValueError(f"{NOT_STATED} can't stand beside another answer. Keep one.")
        return (NOT_STATED,)
    unfit = f'the answer "{forms[0][:60]}" does not fit the type {kind}.'
    if kind == "number":
        digits = number_and_unit(value.strip())[0] if isinstance(value, str) else ""
        if not isinstance(number := _answer(digits or value, decimals, is_sheet), Decimal):
            raise ValueError(f"{unfit} Write one number, and then its unit if it has one.")
        return number
    if kind == "yes_no":
        for word, same in (("yes", (*YES, "1", "sí")), ("no", (*NO, "0", "não"))):
            if all(same_text(form, same) for form in forms):
                return (word,)
        raise ValueError(f"{unfit} Write yes or no.")
    if kind == "date":
        return tuple(map(_iso_date, forms))
    if kind == "choice":
        forms = tuple(re.sub(r"(?i)^(?:option )?[(\[]?|[).\]]$", "", form) for form in forms)
        asked = " ".join(turns)
        if not all(re.search(rf"(?i)(?<!\w){re.escape(form)}(?!\w)", asked) for form in forms):
            raise ValueError(f"{unfit} Give the label of an option that stands in the question.")
    return tuple(dict.fromkeys(forms))


def _typed_forms(value: Any, kind: str, is_sheet: bool) -> tuple[str, ...]:
    value = _as_list(value)
    if isinstance(value, list):
        return _forms(value)
    text = _text(str(value).lower() if isinstance(value, bool) else value, "answer")
    if _NO_VALUE.fullmatch(text):
        raise ValueError(f'the answer {text} is no value. Fill it in, or write ["{text}"].')
    text = re.sub(r'^="(.*)"$', r"\1", text)
    if kind == "set":  # a comma separates only where nothing else does, and not within 1,000
        last = "" if ", and " in text else r"| and (?!.*,)"
        commas = r",(?!\d{3}\b)" + last
        parts = re.split(r"[;|\n]" if re.search(r"[;|\n]", text) else commas, text)
        parts = [re.sub(r"^\s+and ", "", part) for part in parts]
    else:
        parts = text.split("|") if is_sheet else [text]
    return _forms([part for part in parts if part.strip()])


def _iso_date(text: str) -> str:
    # A spreadsheet adds the weekday, or midnight.
    bare = re.sub(r"^[A-Za-z]+day,? |[ T]0?0:00(?::00(?:\.0+)?)?Z?$", "", text)
    days = sorted(days_in(bare)) if DATE.fullmatch(bare) else []
    iso = ["{:04}-{:02}-{:02}".format(*day) for day in days]
    if len(days) > 1:
        raise ValueError(f"the date {text} is ambiguous. Write {iso[0]} or {iso[1]}.")
    if not days:
        raise ValueError(f'"{text[:60]}" is no date. Write it like 2026-04-02 or April 2.')
    return iso[0] if all(days[0]) else bare


def _answer(value: Any, decimals: set[str], is_sheet: bool) -> Decimal | tuple[str, ...]:
    value = _as_list(value)
    if isinstance(value, list) and len(value) == 1 and not isinstance(value[0], str | list):
        value = value[0]
    if isinstance(value, bool):
        return ("true", "yes") if value else ("false", "no")
    if isinstance(value, int | float):
        if not abs(value) < 10**15:
            raise ValueError('the answer is too large for a number. Write a code as ["123"].')
        return Decimal(repr(value))
    if isinstance(value, list):
        if any(isinstance(form, float) for form in value):
            raise ValueError("a list holds accepted texts. Give one number, or quote each form.")
        return _forms(value)
    text = _text(value, "answer")
    if _NO_VALUE.fullmatch(text):
        raise ValueError(f'the answer {text} is no value. Fill it in, or write ["{text}"].')
    if kept := re.fullmatch(r'="(.*)"', text):  # how an export keeps a code from being a number
        return _forms([kept[1]])
    text = re.sub(r"^'(?=[-+\d][^']*$)", "", text)  # a spreadsheet's guard against formulas
    if re.fullmatch(r"\(\d+\)", text):
        raise ValueError(f'the answer {text} is ambiguous. Write -{text[1:-1]} or ["{text}"].')
    options = readings(text)
    if not options:
        return _forms([form for form in text.split("|") if form.strip()] if is_sheet else [text])
    if len(set(options.values())) == 1:
        return next(iter(options.values()))
    if len(decimals) == 1:
        return options[next(iter(decimals))]
    small, large = sorted(options.values(), key=abs)
    raise ValueError(
        f"the answer {text} could be {large:f} or {small:f}, and the other answers don't show "
        f"which. Write {large:f} or {small:f}0."
    )


def _forms(values: list[Any]) -> tuple[str, ...]:
    forms = tuple(" ".join(_text(value, "answer").split()) for value in values)
    if not forms or not all(forms):
        raise ValueError("the answer is missing or empty. Add it or remove the row.")
    if max(map(len, forms)) > LONGEST_ANSWER:
        raise ValueError(
            f"an answer may have {LONGEST_ANSWER} characters, unless its type is reply."
        )
    return forms


def _docs(value: Any, names: Collection[str]) -> tuple[str, ...]:
    value = _as_list(value)
    items = value if isinstance(value, list) else [value]
    found = [name for item in items for name in _named(_text(item, "docs"), names, r"[,;|\n]")]
    return tuple(dict.fromkeys(found))


def _named(text: str, names: Collection[str], separator: str | None) -> list[str]:
    """The specialists that `text` names, by their names or their files' paths."""
    if not text:
        return []
    parts = re.split(r"[/\\]", text)
    if parts[-1].lower().endswith(SUFFIXES):
        parts[-1] = parts[-1].rpartition(".")[0]
    if len(parts) == 1 and slug(parts[0]) in names:
        return [slug(parts[0])]
    if separator and len(pieces := re.split(separator, text)) > 1:
        return [name for piece in pieces for name in _named(piece.strip(), names, None)]
    for candidates in ([slug(part) for part in parts], text.split()):
        known = [name for name in candidates if name in names]
        if known and (len(parts) > 1 or known == candidates):
            return known[:1] if len(parts) > 1 else known
    raise ValueError(f'there is no document "{text[:60]}". Use one of: {", ".join(sorted(names))}.')


def _case(value: Any) -> dict[str, Any] | None:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = JSON.decode(value)
        except (ValueError, RecursionError) as error:
            raise ValueError("the case is not valid JSON. Correct it or remove it.") from error
    return value if isinstance(value, dict) else None  # else it is a user's own column, "Case"
