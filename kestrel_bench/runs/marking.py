"""Where a run's marks are kept, and how they get into its log with no model call."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.log import Log, read_run, writing
from kestrel_bench.core.model import Json
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.core.suite import Question
from kestrel_bench.core.text import count
from kestrel_bench.grading.marks import Answer, Marks
from kestrel_bench.suites.built_in import SHIPPED, suite_at
from kestrel_bench.suites.load import load_suite


def marks_file(folder: Path, run: Json) -> Path:
    """In the user's own suite. Marks on a suite that ships with us go beside the runs."""
    location = run["suite_location"]
    if location and location not in SHIPPED:
        return suite_at(location, folder) / "marks.csv"
    return folder.resolve().parent / str(location or run["experiment"]) / "marks.csv"


def marks_of(folder: Path) -> Marks:
    """Read the marks of a stored run's suite."""
    run = read_run(folder)
    questions: Sequence[Question] = ()
    if run["suite_location"]:
        with suppress(UsageError):  # a run's report doesn't depend on the state of its suite
            questions = load_suite(suite_at(run["suite_location"], folder)).questions
    return Marks(marks_file(folder, run), questions)


def apply_marks(folder: Path, marks: Marks | None = None) -> None:
    """Append to the log each episode whose mark has changed.

    A run that was moved away from its marks.csv keeps the marks that it has.
    """
    if not (marks or marks_file(folder, read_run(folder)).exists()):
        return
    marks = marks or marks_of(folder)
    if any(marks.apply(record) != record for record in Log(folder).scored()):
        with writing(folder) as writer:
            for record in Log(folder).scored():
                if (marked := marks.apply(record)) != record:
                    writer.append(marked)


def say_what_waits(folder: Path) -> None:
    """Say how many distinct answers have an open mark, and the command that settles them."""
    if waiting := {Answer.of(record) for record in Log(folder).scored() if record.unsure}:
        verb = "waits" if len(waiting) == 1 else "wait"
        command = f"{typed_program()} review {shlex.quote(str(folder))}"
        say(f"{count(len(waiting), 'distinct answer')} {verb} for a mark: {command}")


def say_what_lapsed(marks: Marks) -> None:
    """Say if some rows of marks.csv no longer count, so that nobody wonders why."""
    if lapsed := marks.lapsed():
        say(
            f"Note: {marks.path} has {count(lapsed, 'mark')} for a question or an expected answer "
            "that is not in the suite now."
        )
