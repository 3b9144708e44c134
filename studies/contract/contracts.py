"""Reading a contract, from a model or from a user's file, and matching paths against its scope."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate, count
from typing import Any

from kestrel_bench.suites.files import shown as quoted

_PATH_LISTS = ("allowed_paths", "forbidden_paths")
_MOST_NODES = 20_000  # aliases can make a few lines stand for billions
_DEEPEST = 40  # the YAML scanner's time for each bracket grows with the brackets still open
_RESULTS = {
    "pass": re.compile(r"\b(?:pass(?:es|ed|ing)?|succe\w+|green|ok)\b"),
    "fail": re.compile(r"\bfail\w*"),
}


class ContractError(Exception):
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
    acceptance: tuple[tuple[str, str | None], ...]  # each command, and "pass", "fail" or None
    max_turns: int


def tidied(path: str) -> str:
    """The path from the repository's root, without a leading "/" or "./"."""
    return "/".join(part for part in path.strip().split("/") if part not in ("", "."))


def matches(rule: str, path: str) -> bool:
    """Whether the path is at or under the rule. `*` and `?` stay in a name; `**` spans folders."""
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
    """Read YAML as dicts, lists and strings only, so that a path named `no` stays a string."""
    import yaml

    seen = count()
    # Text copied from a chat or a web page may have code fences and no-break spaces.
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text).replace("\N{NO-BREAK SPACE}", " ")
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps, lambda depth, step: max(0, depth + step)), default=0) > _DEEPEST:
        raise ContractError("too many brackets are open at once; write lists with dashes")

    def to_python(node: Any) -> Any:
        line = f"line {node.start_mark.line + 1}"
        if next(seen) > _MOST_NODES:
            raise ContractError("the YAML is too large; write it without aliases")
        if not re.fullmatch(r"tag:yaml.org,2002:\w+", node.tag):
            raise ContractError(f"{line} has a YAML tag; remove it, or put the value in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [to_python(item) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            value = node.value.encode("utf-8", "replace").decode()
            return "" if node.tag.endswith(":null") else value
        fields = {}
        for key, value in node.value:
            name = re.sub("[ -]", "_", str(to_python(key)).strip().lower())
            if name in fields:
                raise ContractError(f"line {key.start_mark.line + 1} repeats a key; give it once")
            fields[name] = to_python(value)
        return fields

    try:
        documents = [to_python(node) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise ContractError(f"this is not valid YAML{_hint(error, text)}") from None
    documents = [document for document in documents if document]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise ContractError("a contract must be one YAML mapping, with a scope")
    return documents[0]


def _hint(error: Exception, text: str) -> str:
    """Where the fault is, and the remedy that fits that line."""
    if not (mark := getattr(error, "problem_mark", None)):
        return "; write plain keys, lists and text"
    if "quoted scalar" in str(getattr(error, "context", "")):
        mark = getattr(error, "context_mark", mark)
    line = text[text.rfind("\n", 0, mark.index) + 1 :].split("\n")[0]
    value = re.sub(r"^\s*(?:- +)?(?:[\w ]{1,40}: +)?", "", line)
    if line.lstrip(" ").startswith("\t"):
        remedy = "indent with spaces, not tabs"
    elif value.startswith(tuple("`*@%&!|>[{\"'")):
        first = "a backtick" if value[0] == "`" else value[0]
        remedy = f"the value starts with {first}, so put all of it in one pair of quotes"
    elif ": " in f"{value} " and not re.fullmatch(r"\w+:", value):
        remedy = "the value holds a colon, so put it in quotes"
    else:
        remedy = "check that line's indentation, and the brackets and colons before it"
    return f" at line {mark.line + 1}; {remedy}"


def scope_of(fields: dict[str, Any]) -> Scope:
    """The allowed and forbidden paths among a contract's fields."""
    scope = fields.get("scope", fields)
    if not isinstance(scope, dict) or (scope is not fields and fields.keys() & _PATH_LISTS):
        raise ContractError("put allowed_paths and forbidden_paths under scope, indented")
    _refuse_placeholders([scope.get(name) for name in _PATH_LISTS])
    allowed, forbidden = (tuple(map(_rule, _texts(scope, name))) for name in _PATH_LISTS)
    return Scope(allowed, forbidden)


def read_contract(reply: str) -> Contract:
    """The whole contract in a model's reply. Fences and sentences around it are left out."""
    start = r"(?:task_id|goal|why|scope|context|acceptance|forbidden_moves|done_signal|budget)"
    # A contract runs from its first key to the first line that is no key, item or continuation.
    blocks = re.findall(rf"(?mi)^ *{start}:.*(?:\n(?:[ \t#].*|- .*|{start}:.*|(?=\n)))*", reply)
    fenced = [block.partition("\n")[2] for block in reply.split("```")[1::2]]
    whole = [block for block in fenced if "allowed_paths" in block]
    whole = whole or [block for block in blocks if "allowed_paths" in block]
    text = (whole[-1] if whole else reply).rstrip()
    fields = read_yaml(text)
    _refuse_placeholders(fields)
    for name in ("goal", "why", "context", "forbidden_moves", "done_signal"):
        if not _says_something(fields.get(name)):
            raise ContractError(f"{name} is missing or empty")
    scope = scope_of(fields)
    steps = fields.get("acceptance")
    steps = [steps] if isinstance(steps, dict) else steps
    if not (isinstance(steps, list) and steps and all(map(_is_step, steps))):
        raise ContractError("acceptance must be a list, each item with run and expect")
    budget = fields.get("budget")
    turns = budget.get("max_turns") if isinstance(budget, dict) else budget
    if not (number := re.fullmatch(r"([1-9]\d{0,8})(?: turns?)?", str(turns))):
        raise ContractError("budget must have max_turns, a whole number from 1")
    acceptance = tuple((step["run"], expected(step["expect"])) for step in steps)
    return Contract(text, scope, acceptance, int(number[1]))


def expected(text: str) -> str | None:
    """What a step expects once the change is made: "pass", "fail", or None if that is unclear."""
    clean = r"\b(?:no|0|zero|without) (?:failures|errors)|\bexits? (?:with )?(?:code |status )?0"
    text = re.sub(clean, "pass", text.lower())
    head = re.split(r"[,;:(\u2013\u2014]|\. | - | because ", text)[0]
    results = [result for result, words in _RESULTS.items() if words.search(text)]
    if re.search(r"\b(?:before|until|currently|today|may|might|or|if|unless|either)\b", text):
        return None
    if len(results) != 1 or re.search(r"\b(?:not?|non|none|nothing|never|cannot|stop)|n.t\b", head):
        return None
    return results[0] if _RESULTS[results[0]].search(head) else None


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


def _says_something(value: object) -> bool:
    """Whether a field is filled in, in any shape: YAML reads "- Live: a.py" as a mapping."""
    if isinstance(value, list):
        return any(map(_says_something, value))
    return bool(value) if isinstance(value, dict) else _is_text(value)


def _is_step(step: object) -> bool:
    return isinstance(step, dict) and _is_text(step.get("run")) and _is_text(step.get("expect"))


def _texts(fields: dict[str, Any], name: str) -> list[str]:
    values = fields.get(name)
    values = [values] if isinstance(values, str) and len(values.split()) == 1 else values
    if not (isinstance(values, list) and values and all(map(_is_text, values))):
        raise ContractError(f"{name} must be a list of one or more texts, each after a dash")
    return values


def _rule(text: str) -> str:
    """Tidy a path rule. Refuse syntax that `matches` lacks, since it would forbid nothing."""
    path = unicodedata.normalize("NFC", text.strip()).replace("\\", "/")
    if ".." in path.split("/") or re.search(
        r"^!|^~/|^\w:/|\{[^{},]*,[^{}]*\}|\n|\s- |,\s|^[\u2018\u201c]", path
    ):
        raise ContractError(
            f"the path {quoted(text, 80)} is not understood; give one path an item, from the "
            "repository's root, in straight quotes or none, and without !, .. or {a,b}"
        )
    return tidied(path) or "**"
