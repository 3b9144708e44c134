"""A suite as the patterns and the grader see it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

DEFAULT_BUSINESS = "Kestrel Supply, an online shop"
UNNAMED_BUSINESS = "a company"  # for a user's suite that names none
TYPES = ("number", "text", "yes_no", "date", "choice", "set", "contains", "reply")
NOT_STATED = "NOT STATED"


@dataclass(frozen=True)
class Document:
    """What one specialist knows: a file, or the files of one subfolder."""

    name: str  # matches [a-z0-9_]{1,50}, so that it can stand in a tool's name and in a route
    description: str  # one line
    text: str  # without front matter


@dataclass(frozen=True)
class Question:
    id: str
    turns: tuple[str, ...]
    answer: Decimal | tuple[str, ...]  # a number, the accepted forms of a text, or a set
    docs: tuple[str, ...] = ()  # the documents that the answer needs, where the suite says
    template: str = ""  # questions that share one are not independent
    case: Mapping[str, Any] | None = None  # the calculator's input for the last turn
    type: str = ""  # one of TYPES, where the suite says
    quote: str = ""  # the passage that settles it
    drafted_by: str = ""  # the model that wrote it, if one did
    topic: str = ""  # a label by which results are broken down; the model never sees it
    unit: str = ""  # what was written beside a number: "$", "%", "days", "$/month"

    @property
    def form(self) -> str:
        """The type, or else the one that the answer shows."""
        return self.type or ("number" if isinstance(self.answer, Decimal) else "text")

    @property
    def expected(self) -> str:
        """The expected answer, as a person would read it."""
        if not isinstance(self.answer, Decimal):
            return ("; " if self.type == "set" else " | ").join(self.answer)
        if self.unit.startswith(tuple("$€£¥₹")):
            return f"{self.unit[0]}{self.answer:f}{self.unit[1:]}"
        return f"{self.answer:f}{'' if self.unit in ('', '%') else ' '}{self.unit}"

    @property
    def is_calculated(self) -> bool:
        """Whether its answer comes from the shop's calculator, so that nobody reviews its marks."""
        return "function" in (self.case or {})

    @property
    def unsettled(self) -> bool:
        """Whether the right answer is that the documents don't say."""
        return bool(self.type) and self.answer == (NOT_STATED,)


@dataclass(frozen=True)
class Case:
    """One test of the coding task: `function(**arguments)` must return `expected`."""

    name: str
    function: str
    arguments: Mapping[str, Any]
    expected: int | float
    rules: tuple[str, ...] = ()  # the calculator's rules that shape the expected value

    @property
    def call(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.function}({arguments})"


@dataclass(frozen=True)
class Checked:
    """How a saved file did on one case."""

    case: Case
    passed: bool
    loaded: bool  # whether the file could be imported
    detail: str  # what went wrong; empty for a pass


@dataclass(frozen=True)
class CodingTask:
    starter: str
    public: tuple[Case, ...]
    hidden: tuple[Case, ...]


@dataclass(frozen=True)
class Suite:
    documents: tuple[Document, ...]
    questions: tuple[Question, ...] = ()
    coding: CodingTask | None = None
    business: str = DEFAULT_BUSINESS  # completes "You work for ..."
    figures: Mapping[str, Any] | None = None  # shop.json, which only the calculator understands
    notes: tuple[str, ...] = field(default=(), compare=False)  # choices made in reading the files
    fixed_templates: bool = False  # its templates are a fixed design, and so not clusters
    instructions: str = ""  # the user's own words for every agent's system prompt

    @cached_property
    def has_unsettled(self) -> bool:
        return any(question.unsettled for question in self.questions)

    def problem(self, question: Question) -> str:
        """For `Task.problem`. Only questions in the same words are known to be the same."""
        return problem_name(question.turns) if self.fixed_templates else ""


def problem_name(facts: object) -> str:
    """From the facts alone, so that moving or renaming a question doesn't change it."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]
