"""`review`: show each distinct open answer once, without its pattern, and take the user's mark."""

import shlex
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log, find_run, read_run
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import as_text, block, count, wrapped
from kestrel_bench.grading.marks import USER, Answer, Mark, Marks
from kestrel_bench.grading.sheet import comparable
from kestrel_bench.runs.header import update_header
from kestrel_bench.runs.marking import apply_marks, marks_of, say_what_lapsed, say_what_waits
from kestrel_bench.runs.runner import publish
from kestrel_bench.suites.built_in import location_of, suite_at
from kestrel_bench.suites.load import load_suite

_KEYS = {"r": "right", "w": "wrong", "s": "skip", "b": "back", "q": "quit"}
_EXPECTED_IS_WRONG = "e"


@dataclass
class Item:
    """One answer to ask the user about."""

    answer: Answer
    standing: str  # its present mark in words, or empty while that is open
    # Where most patterns gave this answer: how many, in which wordings, and the answers that would
    # be wrong if the expected one is.
    agreed: str = ""
    wordings: set[Answer] = field(default_factory=set)
    now_right: set[Answer] = field(default_factory=set)

    def marks(self, key: str) -> dict[Answer, Mark]:
        """The marks that this key gives."""
        if key == _EXPECTED_IS_WRONG:
            right = dict.fromkeys(self.wordings, Mark(True))
            return dict.fromkeys(self.now_right, Mark(False)) | right
        return dict.fromkeys({self.answer, *self.wordings}, Mark(key == "r"))


def review(args: Namespace) -> int:
    """Take the user's marks on a run, and rebuild its reports."""
    folder = find_run(args.run, args.results)
    _find_suite(folder, args.suite)
    marks = marks_of(folder)
    say_what_lapsed(marks)
    items = items_in(map(marks.apply, Log(folder).scored()), args.all)
    if not all(marks.is_current(item.answer) for item in items):
        say("Note: the suite has changed since this run. Repeat the run's command to follow it.")
    if not items:
        say("No answer waits for a mark.")
    elif args.csv:
        _write_rows(items, marks, folder)
        return 0
    else:
        _ask_all(items, marks)
    apply_marks(folder, marks)
    if experiment := args.experiments.get(name := read_run(folder)["experiment"]):
        publish(experiment, folder)
    else:
        say(f"To rebuild its tables, run `report` with the script that made this {name} run.")
    say_what_waits(folder)
    return 0


def items_in(records: Iterable[Record], everything: bool = False) -> list[Item]:
    """The open answers, then those on which most patterns agree, in an order that hides patterns.

    `everything` adds the judge's marks, and the texts that code marked wrong.
    """
    items: dict[Answer, Item] = {}
    wanted: set[Answer] = set()
    patterns: dict[object, set[str]] = defaultdict(set)  # by question, as is the next
    now_right: dict[object, set[Answer]] = defaultdict(set)
    others: dict[tuple[object, str], dict[Answer, set[str]]] = defaultdict(lambda: defaultdict(set))
    for record in records:
        answer, right = Answer.of(record), record.score == 1
        patterns[question := tuple(record.turns)].add(record.pattern)
        if answer and right:
            now_right[question].add(answer)
        if not answer or record.marked_by == USER:
            continue
        standing = f"{record.marked_by} marked it {'right' if right else 'wrong'}"
        items.setdefault(answer, Item(answer, "" if record.unsure else standing))
        wrong_text = not right and any(map(str.isalpha, answer.given))
        if record.unsure or (everything and (wrong_text or record.marked_by != "code")):
            wanted.add(answer)
        if not right:  # $90 and 90.00 are one answer, but 4 days and 4 weeks are two
            words = comparable("".join(filter(str.isalpha, answer.given)))
            value = comparable(as_text(record.answer))
            others[question, f"{value} {words}"][answer].add(record.pattern)
    for (asked, _), wordings in others.items():
        agreeing, everyone = len(set().union(*wordings.values())), len(patterns[asked])
        if agreeing > max(everyone / 2, 1):
            item = items[min(wordings)]
            item.agreed = f"{agreeing} of {everyone} patterns"
            item.wordings, item.now_right = set(wordings), now_right[asked]
            wanted = wanted - item.wordings | {item.answer}
    return sorted((items[each] for each in wanted), key=lambda i: (bool(i.standing), i.answer))


def _find_suite(folder: Path, given: Path | None) -> None:
    """Note in run.json where the suite is now, or say that it can't be found."""
    run = read_run(folder)
    location = run["suite_location"]
    if given:
        asked = {question.turns for question in load_suite(given).questions}
        turns = {tuple(record.turns) for record in Log(folder) if record.turns}
        if turns and not turns & asked:
            raise UsageError(f"{given} has none of this run's questions; give the run's own suite")
        update_header(folder, suite_location=location_of(given, folder))
    elif run["suite"] and not (location and suite_at(location, folder).is_dir()):
        raise UsageError(f"the suite of {folder} can't be found; give its folder with --suite")
    if not location and run["suite"]:
        say("Note: this run is older than open marks. Repeat its command to have it marked again.")


def _write_rows(items: Sequence[Item], marks: Marks, folder: Path) -> None:
    marks.save(dict.fromkeys(each for i in items for each in sorted({i.answer, *i.wordings})))
    for item in items:
        if item.agreed and item.standing:
            _show(item, f"{item.agreed} agree. If the expected answer is wrong, correct the suite.")
    say(f"{marks.path} has {count(len(items), 'answer')} for you to mark.")
    command = f"{typed_program()} report {shlex.quote(str(folder))}"
    say(f"Write right or wrong in its column mark, save it as CSV, and run: {command}")


def _ask_all(items: Sequence[Item], marks: Marks) -> None:
    """Each mark is saved at once, so that stopping loses nothing."""
    pressed: dict[int, str] = {}
    place = 0
    while place < len(items):
        item, keys = items[place], dict(_KEYS)
        _show(item, f"{place + 1} of {len(items)}" + (item.standing and f": {item.standing}"))
        if item.agreed:
            print(f"{item.agreed} gave this answer. Is the expected answer wrong?")
            keys = {_EXPECTED_IS_WRONG: "expected is wrong", **keys}
        if (key := _read_key(keys)) == "q":
            break
        if key not in ("s", "b"):
            if pressed.get(place) == _EXPECTED_IS_WRONG:  # the user came back to undo that
                marks.save(dict.fromkeys(item.now_right, Mark(True)))
            marks.save(item.marks(key))
            pressed[place] = key
        place = max(place - 1, 0) if key == "b" else place + 1
    print(flush=True)
    say(f"You marked {count(len(pressed), 'answer')}. The marks are in {marks.path}.")
    for place, key in pressed.items():
        if key == _EXPECTED_IS_WRONG:
            answer = items[place].answer
            say(f"Correct the suite's answer to {answer.given!r}, for: {answer.question}")


def _show(item: Item, heading: str) -> None:
    print(f"\n{wrapped(heading)}")
    answer = item.answer
    parts = {"Question:": answer.question, "Expected:": answer.expected, "Answer:": answer.given}
    for label, text in parts.items():
        for line in filter(str.strip, block(text).expandtabs().split("\n")):
            print(wrapped(line, f"  {label:10}"))
            label = ""


def _read_key(keys: dict[str, str]) -> str:
    """One key from a terminal, or one line from a pipe. Ctrl-C and the end of the input quit."""
    from click import getchar

    print("  ".join(f"[{key}] {meaning}" for key, meaning in keys.items()), end=" > ", flush=True)
    while True:
        try:
            typed = (getchar() if sys.stdin.isatty() else input()).strip().lower()
        except (EOFError, KeyboardInterrupt):
            typed = "q"
        if key := next((key for key, meaning in keys.items() if typed in (key, meaning)), ""):
            print(keys[key])
            return key
        if not sys.stdin.isatty() and typed:  # or each later mark would go to the wrong answer
            raise UsageError(f"{typed!r} is none of the keys {', '.join(keys)}; give one a line")
