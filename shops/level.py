"""What sets one level of shop apart from another."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from kestrel_bench.core.suite import Document

Figures = Mapping[str, Any]  # a shop's JSON, as calculator.Shop writes it
Facts = dict[str, Any]  # the arguments of one of the calculator's functions


@dataclass(frozen=True)
class Level:
    """One level of difficulty. Its templates and test cases are recipes: see recipes.py."""

    figures: Callable[[Random], dict[str, Any]]
    forms: Callable[[], Sequence[Document]]  # the documents, with a field for each figure
    doc_tokens: int  # about the mean size of a document before any padding
    price_step: int  # in cents
    templates: Sequence[Sequence[str]]  # for one, two and three documents, then for two turns
    question: Callable[[Sequence[str], Facts, Random], str]  # words a question, given its recipe
    follow_up: Callable[[Sequence[str], str, Facts], str]  # words a turn that changes one fact
    public: Sequence[str]  # the coding task's test cases
    hidden: Sequence[str]


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Put the values into the text's fields, and turn "1 days" into "1 day"."""
    return re.sub(r"(?<![\d.])1 (more )?days", r"1 \1day", text.format_map(values))
