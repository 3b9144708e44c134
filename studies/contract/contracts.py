"""Reading a contract, from a model or from a user's file, and matching paths against its scope."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from typing import Any

from studies.shared import quoted

_PATH_LISTS = ("allowed_paths", "forbidden_paths")
_MOST_NODES = 20_000  # aliases can make a few lines stand for billions


class ContractError(ValueError):
    """One line that says what to correct."""


@dataclass(frozen=True)
class Scope:
    allowed: tuple[str, ...]
    forbidden: tuple[str, ...]

    def objection(self, path: str) -> str | None:
        """Why the path may not change, if it may not. Forbidden wins over allowed."""
        if rule := next((rule for rule in self.forbidden if matches(rule, path)), None):
            return f"forbidden by {rule}"
        return None if any(matches(rule, path) for rule in self.allowed) else "not in allowed_paths"


@dataclass(frozen=True)
class Contract:
    text: str
    scope: Scope
    acceptance: tuple[str, ...]  # commands


def tidied(path: str) -> str:
    """A path from the repository's root, which a leading slash or dot also means."""
    return "/".join(part for part in path.strip().split("/") if part not in ("", "."))


def matches(rule: str, path: str) -> bool:
    """From the root: `*` and `?` stay within a name, `**` spans folders, a folder covers all."""
    # In an ASCII locale, a name's UTF-8 bytes arrive undecoded.
    path = path.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")
    names = unicodedata.normalize("NFC", path.replace("\N{NO-BREAK SPACE}", " ")).split("/")
    reached = {0}  # how many names the parts so far can have matched
    for part in rule.replace("[", "[[]").split("/"):  # brackets are literal, as in [id].tsx
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
        if not reached:
            return False
    return True


def read_yaml(text: str) -> dict[str, Any]:
    """Mappings, lists and text alone: nothing is constructed, and a path named `no` stays text."""
    import yaml

    seen = count()
    # What comes with text that was copied from a chat or a web page. Line numbers are kept.
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text).replace("\N{NO-BREAK SPACE}", " ")

    def plain(node: Any) -> Any:
        line = f"line {node.start_mark.line + 1}"
        if next(seen) > _MOST_NODES:
            raise ContractError("the YAML is too large; write it without aliases")
        if not re.fullmatch(r"tag:yaml.org,2002:\w+", node.tag):
            raise ContractError(f"{line} has a YAML tag; remove it, or put the value in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            value = node.value.encode("utf-8", "replace").decode()
            return "" if node.tag.endswith(":null") else value
        fields = {}
        for key, value in node.value:
            name = re.sub("[ -]", "_", str(plain(key)).strip().lower())
            if name in fields:
                raise ContractError(f"line {key.start_mark.line + 1} repeats a key; give it once")
            fields[name] = plain(value)
        return fields

    try:
        documents = [plain(node) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except ContractError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        raise ContractError(
            f"this is not valid YAML{f' at line {mark.line + 1}' if mark else ''}; indent with "
            "spaces, and put quotes around text that holds a colon or starts with *"
        ) from None
    documents = [document for document in documents if document]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise ContractError("a contract must be one YAML mapping, with a scope")
    return documents[0]


def scope_of(fields: dict[str, Any]) -> Scope:
    scope = fields.get("scope", fields)
    if not isinstance(scope, dict) or (scope is not fields and fields.keys() & _PATH_LISTS):
        raise ContractError("put allowed_paths and forbidden_paths under scope, indented")
    _refuse_placeholders([scope.get(name) for name in _PATH_LISTS])
    allowed, forbidden = (tuple(map(_rule, _texts(scope, name))) for name in _PATH_LISTS)
    return Scope(allowed, forbidden)


def read_contract(reply: str) -> Contract:
    """The whole contract in a model's reply. Fences and sentences around it are left out."""
    start = r"(?:task_id|goal|why|scope|context|acceptance|forbidden_moves|done_signal|budget)"
    # It runs from its first key to the first line that is no key, item or continuation.
    blocks = re.findall(rf"(?mi)^ *{start}:.*(?:\n(?:[ \t#].*|- .*|{start}:.*|(?=\n)))*", reply)
    fenced = re.findall(r"(?s)```[^\n]*\n(.*?)```", reply)
    whole = [block for block in fenced if "allowed_paths" in block]
    whole = whole or [block for block in blocks if "allowed_paths" in block]
    text = (whole[-1] if whole else reply).rstrip()
    fields = read_yaml(text)
    _refuse_placeholders(fields)
    for name in ("goal", "why", "done_signal"):
        if not _is_text(fields.get(name)):
            raise ContractError(f"{name} must be some text")
    scope = scope_of(fields)
    for name in ("context", "forbidden_moves"):
        _texts(fields, name)
    steps = fields.get("acceptance")
    if not (isinstance(steps, list) and steps and all(map(_is_step, steps))):
        raise ContractError("acceptance must be a list, each item with run and expect")
    budget = fields.get("budget")
    if not isinstance(budget, dict) or not re.fullmatch(r"[1-9]\d*", str(budget.get("max_turns"))):
        raise ContractError("budget must have max_turns, a whole number")
    return Contract(text, scope, tuple(step["run"] for step in steps))


def _refuse_placeholders(fields: object) -> None:
    def found(value: object, label: str = "") -> Iterator[str]:
        if isinstance(value, dict):
            yield from (left for key, inner in value.items() for left in found(inner, f"{key}: "))
        elif isinstance(value, list):
            yield from (left for item in value for left in found(item))
        elif re.fullmatch(r"<[^<>]*>", text := str(value).strip()):
            yield label + text

    if left := ", ".join(found(fields)):
        raise ContractError(f"replace each placeholder in {quoted(left, 200)}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_step(step: object) -> bool:
    return isinstance(step, dict) and _is_text(step.get("run")) and _is_text(step.get("expect"))


def _texts(fields: dict[str, Any], name: str) -> list[str]:
    values = fields.get(name)
    if not (isinstance(values, list) and values and all(map(_is_text, values))):
        raise ContractError(f"{name} must be a list of one or more texts, each after a dash")
    return values


def _rule(text: str) -> str:
    """A rule that would silently match nothing is refused, since it would forbid nothing."""
    path = unicodedata.normalize("NFC", text.strip()).replace("\\", "/")
    if ".." in path.split("/") or re.search(
        r"^!|^~/|^\w:/|\{.*,.*\}|\n|\s- |,\s|^[\u2018\u201c]", path
    ):
        raise ContractError(
            f"the path {quoted(text, 80)} is not understood; give one path an item, from the "
            "repository's root, in straight quotes or none, and without !, .. or {a,b}"
        )
    return tidied(path) or "**"
