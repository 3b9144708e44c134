"""marks.csv: the marks that the user or a judge gave, and how they change a graded record."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import Question
from kestrel_bench.grading.sheet import Sheet, comparable
from kestrel_bench.suites.files import fault

USER = "user"

_RIGHT = ("right", "r", "correct", "yes", "y", "true", "1")
_WRONG = ("wrong", "w", "incorrect", "no", "n", "false", "0")
# The fields of a record that a mark replaces. Its `code_mark` keeps what the grader gave.
_REPLACED = ("score", "unsure", "marked_by", "ending", "cause", "explanation", "failed_call")


@dataclass(frozen=True, order=True)
class Answer:
    """An answer to a question. Two are the same if they differ only in case and spacing.

    The expected answer is part of it, so a mark lapses when the question or that answer changes.
    """

    question: str = field(compare=False)
    expected: str = field(compare=False)
    given: str = field(compare=False)
    key: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        texts = self.question, self.expected, self.given
        object.__setattr__(self, "key", tuple(map(comparable, texts)))

    @classmethod
    def of(cls, record: Record) -> "Answer | None":
        """The record's answer. None if there is nothing to mark, as after a cut-off reply."""
        if record.given and record.score is not None:
            return cls("\n\n".join(record.turns), record.reference, record.given)
        return None

    @classmethod
    def to(cls, question: Question, given: str) -> "Answer":
        """The answer `given` to one of a suite's questions."""
        return cls("\n\n".join(question.turns), question.expected, given)


@dataclass(frozen=True)
class Mark:
    """Whether an answer is right, and who said so."""

    right: bool
    by: str = USER  # or a judge's name


class Marks:
    """One marks.csv. The file need not exist yet."""

    def __init__(self, path: Path, questions: Sequence[Question] = ()) -> None:
        """`questions` are the suite's, from which a row that the user typed is completed."""
        self.path, self._questions = path, questions
        self._read()

    def get(self, answer: Answer) -> Mark | None:
        """The mark that the file gives this answer, if any."""
        return self._marks.get(answer)

    def apply(self, record: Record) -> Record:
        """Return the record with its answer's mark, or with the grader's if the file has none."""
        mark = self.get(answer) if (answer := Answer.of(record)) else None
        if not (mark or record.code_mark):
            return record
        by_code = record.code_mark or {name: record.line[name] for name in _REPLACED}
        fields = {**by_code, "code_mark": None}
        if mark:
            fields |= {"score": float(mark.right), "unsure": False, "marked_by": mark.by}
            fields["code_mark"] = by_code
            if mark.right:
                fields |= dict.fromkeys(("cause", "explanation", "failed_call"))
                fields["ending"] = "answered"
            elif by_code["cause"] in (None, "wrong_format"):  # code saw a right answer in it
                fields["cause"] = "unexplained"
                fields["explanation"] = "The answer was marked wrong, and no check found why."
        if fields["score"] != record.score or fields["unsure"]:
            fields |= {"lost_to": None, "repairs": []}
        return record.with_fields(**fields)

    def save(self, marks: Mapping[Answer, Mark | None]) -> None:
        """Write these marks. None leaves a row to fill in. Only the user can replace a mark."""
        if self._sheet.is_outdated():
            self._read()
        for answer, mark in marks.items():
            if answer in self._marks and not (mark and mark.by == USER):
                continue
            if answer not in self._lines:
                cells = {"question": answer.question, "expected": answer.expected}
                self._lines[answer] = [self._sheet.put(None, **cells, answer=answer.given)]
            if mark:
                self._marks[answer] = mark
                for line in self._lines[answer]:
                    self._sheet.put(line, mark="right" if mark.right else "wrong", by=mark.by)
        self._sheet.save()

    def is_current(self, answer: Answer) -> bool:
        """Whether the suite still asks this question and expects the same, as far as is known."""
        return not self._questions or answer.key[:2] in self._asked

    def lapsed(self) -> int:
        """Count the marks whose question, or its expected answer, is not in the suite."""
        return sum(not self.is_current(answer) for answer in self._marks)

    @cached_property
    def _asked(self) -> set[tuple[str, ...]]:
        return {Answer.to(question, "").key[:2] for question in self._questions}

    @cached_property
    def _by_name(self) -> dict[str, Question]:
        return {comparable(name): q for q in self._questions for name in (q.id, " ".join(q.turns))}

    def _read(self) -> None:
        sheet = Sheet(self.path)
        lines: dict[Answer, list[int]] = {}
        marks: dict[Answer, Mark] = {}
        first: dict[tuple[Answer, bool], tuple[int, bool]] = {}  # of the user, and of any judge
        completed = False
        for line, row in sheet.rows():
            answer = Answer(row["question"], row["expected"], row["answer"])
            question = self._by_name.get(answer.key[0]) if answer.given else None
            if question and (not answer.expected or answer.key[0] == comparable(question.id)):
                # Complete a row that the user typed, so that it lapses when the question changes.
                words, expected = "\n\n".join(question.turns), answer.expected or question.expected
                sheet.put(line, question=words, expected=expected)
                answer, completed = Answer(words, expected, answer.given), True
            lines.setdefault(answer, []).append(line)
            if not (mark := self._mark_in(row, line)):
                continue
            earlier, right = first.setdefault((answer, mark.by == USER), (line, mark.right))
            if right != mark.right:
                cause = f"line {earlier} gives this answer the opposite mark. Delete one of them."
                raise fault(self.path, line, cause)
            if mark.by == USER or answer not in marks:
                marks[answer] = mark
        self._sheet, self._lines, self._marks = sheet, lines, marks
        if completed:
            with suppress(UsageError):  # a file that is read-only or open still counts
                sheet.save()

    def _mark_in(self, row: Mapping[str, str], line: int) -> Mark | None:
        if not (word := comparable(row["mark"])):
            return None
        if word not in (*_RIGHT, *_WRONG):
            raise fault(self.path, line, f'"{row["mark"]}" is no mark. Write right or wrong.')
        if not (row["question"] and row["answer"]):
            raise fault(self.path, line, "a mark needs the question and the answer. Fill them in.")
        return Mark(word in _RIGHT, USER if row["by"].lower() in ("", USER, "code") else row["by"])
