"""What `check --suite` prints: how a suite was read, and what would spoil a comparison."""

import re
from collections.abc import Iterator

from kestrel_bench.core.suite import TYPES, Question, Suite
from kestrel_bench.core.text import count, listed
from kestrel_bench.suites.documents import tokens_in
from kestrel_bench.suites.files import shown

# Among the ten pairs of five patterns, the exact test needs nine questions to go one way and none
# the other. A 20-point gap gives nine in 45.
FEWEST_QUESTIONS = 45

_LISTED = 20  # how many answers and notes are printed
_TALK = 2_000  # tokens to leave for the instructions, the conversation and the reply


def describe(suite: Suite) -> str:
    """Say how the suite was read, for its author to check."""
    lines = [f"Business: {suite.business}", f"Specialists: {len(suite.documents)}"]
    for doc in suite.documents:
        size = f"{len(doc.text.split()):,} words, {len(doc.text):,} characters"
        lines.append(f"  {doc.name} ({size}): {doc.description}")
    longer = sum(len(q.turns) > 1 for q in suite.questions)
    lines.append(f"Questions: {len(suite.questions):,} ({longer:,} of several turns)")
    if suite.fixed_templates:
        lines.append("Templates: fixed by design, so the statistics count each distinct question")
    for form in TYPES:
        if questions := [q for q in suite.questions if q.form == form]:
            kind = "numbers" if form == "number" else form
            lines.append(f"Answers read as {kind}: {len(questions):,}")
            lines += _first([f"  {_answer_line(question)}" for question in questions])
    if suite.coding:
        public, hidden = len(suite.coding.public), len(suite.coding.hidden)
        lines.append(f"Coding task: {public} public and {hidden} hidden cases")
    else:
        lines.append("Coding task: none, so that round is skipped")
    lines += _first([f"Note: {note}" for note in suite.notes])
    return "\n".join(shown(line, 1000) for line in lines)


def _answer_line(question: Question) -> str:
    forms = shown(" ".join(question.expected.split()), 200)
    return f"{question.id}: {forms}  <- {shown(' '.join(question.turns[-1].split()), 60)}"


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _LISTED
    return lines if more <= 0 else [*lines[:_LISTED], f"  and {more:,} more"]


def warnings(suite: Suite, context: int) -> Iterator[str]:
    """Yield what would spoil a comparison, with a context of this many tokens."""
    if suite.questions and len(suite.documents) == 1:
        yield "One specialist is no team to compare. Cut the document with import --split."
    alike: dict[frozenset[str], list[str]] = {}
    for doc in suite.documents:
        # "Policy, part 1" and "Policy, part 2" tell a router nothing.
        words = frozenset(re.findall(r"[^\W\d_]+", doc.description.casefold()))
        alike.setdefault(words, []).append(doc.name)
    for names in (names for names in alike.values() if names[1:]):
        yield (
            f"The descriptions of {listed(names, most=5)} don't tell them apart, and agents choose "
            "by them. Say what each covers in a description: line of its front matter."
        )
    sizes = {doc.name: tokens_in(doc.text) for doc in suite.documents}
    if (total := sum(sizes.values())) + _TALK > context:
        over = [name for name, size in sizes.items() if size + _TALK > context]
        who = f"every pattern that reads {listed(over, 'or', 5)}" if over else "single"
        yield (
            f"The documents hold about {total:,} tokens, so {who} may overflow a context of "
            f"{context:,}. Raise --ctx or the server's context, or shorten them."
        )
    apart = len({q.turns if suite.fixed_templates else q.template or q.id for q in suite.questions})
    if 0 < apart < FEWEST_QUESTIONS:
        yield (
            f"{count(apart, 'independent question')} can't show a 20-point gap among five "
            f"patterns. That takes {FEWEST_QUESTIONS} at the very least, and usually about 100."
        )
