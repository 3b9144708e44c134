"""Check a read-back (the implementer's restatement of a contract). Unclear ones pass."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from studies.contract.contracts import Scope, matches, tidied

_LABEL = re.compile(
    r"(files to change|files to leave alone|done when|moves to avoid|open questions?)"
    r"[ *_]{0,4}[:|\n\u2013\u2014]",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(?mi)^[ #*>]*([1-5])[.):]\W(?:[a-z *']{0,40}:)?")
_WORD = re.compile(r"[\w./*-]+")
_PATH = "\N{SECTION SIGN}"  # replaces each path in a line
# A line with only paths and these words is a simple list, which negates none of its paths.
_FILLER = re.compile(
    r"and|also|both|plus|only|just|i|ll|will|the|files?|module|as|well|too|none|nothing"
)
_CHANGING = re.compile(r"change|edit|fix|update|modify|tidy|up|to|in|for|same|match|consistency")
_NOT = re.compile(rf"\b(?:not|never|rather than|instead of|except|other than|but) {_PATH}")
_THE_REST = re.compile(
    r"\b(?:(?:all|any|every) (?:the )?(?:other|remaining)|everything|anything|the rest"
    r"|(?:all|any|every) files?)"
)
_NONE = re.compile(r"(?i)\W*(?:none|no|nothing|n/a|(?:i have|there are) no\w*|all clear)\b")


@dataclass(frozen=True)
class Echo:
    fault: str | None = None
    question: str | None = None
    unclear: bool = False  # it passes, but part of it could not be checked


def read_echo(text: str, scope: Scope, files: Collection[str]) -> Echo:
    """Find a read-back's five lines, and check the first two against the contract's scope."""
    text = re.sub(r"(?<![/*])\*\*(?!/)|`", "", text.replace("\\", "/"))  # bold, but no glob
    labelled, numbered = _LABEL.split(text), _NUMBER.split(text)
    if len(labelled) == 11:
        lines = labelled[2::2]
    elif numbered[1::2] == list("12345"):
        lines = numbered[2::2]
    elif 3 < len(labelled) == len(numbered) < 11 or not (_paths(text, files)[0] or numbered[1:]):
        lines = [""]
    else:
        return Echo(unclear=True)
    last = lines[-1].strip().split("\n\n")[0]
    none = _NONE.match(last) and not re.search(r"\?|\b(?:but|except|though|however)\b", last)
    if "?" in last and not _NONE.match(last):
        return Echo("a question is still open", last)
    if not all(re.search("[A-Za-z]", line) for line in lines[:4]):
        return Echo("the read-back must have all five numbered lines, filled in")
    change, leave = _to_change(lines[0], scope, files), _to_leave(lines[1], scope, files)
    if change is False:
        return Echo("line 1 must name only paths that the contract allows")
    if leave is False:
        return Echo("line 2 must name every path that the contract forbids, and not the target")
    return Echo(unclear=not (change and leave and none))


def _to_change(line: str, scope: Scope, files: Collection[str]) -> bool | None:
    """Whether the line of files to change is right, or None if that is unclear."""
    named, rest = _paths(line, files)
    outside = [all(map(scope.objection, paths)) for paths in named]
    ruled_out = _ruled_out(rest)
    if not all(outside) and outside == ruled_out:
        return None if any(scope.objection(p) for ps in named if len(ps) > 1 for p in ps) else True
    return False if _is_simple_list(rest, _CHANGING) else None


def _to_leave(line: str, scope: Scope, files: Collection[str]) -> bool | None:
    named, rest = _paths(line, files)
    left = [paths for paths, out in zip(named, _ruled_out(rest), strict=True) if not out]
    allowed = [path for path in files if not scope.objection(path)]
    forbidden = {path for path in files if any(matches(rule, path) for rule in scope.forbidden)}
    covered = forbidden <= {path for paths in left for path in paths} or _THE_REST.search(rest)
    if covered and not all([path] in left for path in allowed):
        return True
    return False if _is_simple_list(rest, _FILLER) else None


def _paths(line: str, files: Collection[str]) -> tuple[list[list[str]], str]:
    """The files that each path in a line may mean, and the line with a sign for each path."""
    named = []

    def mark(word: re.Match[str]) -> str:
        rule = tidied(word[0].rstrip(".").strip("_"))
        if not re.search(r"\w[./]\w|\w/", word[0]) or len(rule) > 200:
            return word[0]
        meant = [path for path in files if matches(f"**/{rule}", path)]
        if not meant and not re.search(r"/[\w-]+\.py$", rule):
            return word[0]
        named.append(meant or [rule])
        return _PATH

    return named, _WORD.sub(mark, line.replace(_PATH, "")).lower()


def _ruled_out(rest: str) -> list[bool]:
    ends = {found.end() for found in _NOT.finditer(rest)}
    return [found.end() in ends for found in re.finditer(_PATH, rest)]


def _is_simple_list(rest: str, also: re.Pattern[str]) -> bool:
    words = re.findall("[a-z]+", rest)
    listed = _PATH in rest or {"none", "nothing"} & set(words)
    marked = re.search(r"[~\u2190-\U0001faff]", rest)  # struck out, or a cross or an arrow
    simple = all(_FILLER.fullmatch(word) or also.fullmatch(word) for word in words)
    return bool(listed and simple and not marked)
