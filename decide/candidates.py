"""The candidates: the five patterns of bench.py, and four more that people weigh against them.

python bench.py decide --suite DIR
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import bench
from bench import Agent, Tool
from kestrel_bench import Document, Episode, Experiment, Record, Reply, Task, same_text
from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.suites.passages import searcher

RAG = "The passages of the policies that best match the task come with it."
PASSAGES = "Passages from the policies:\n\n{passages}\n\nThe task:"
NO_PASSAGES = "No passage of the policies matches the task."
RETRIEVAL = (
    "You can search the policies. Before you answer, call search for every rule and figure that "
    "the task needs and that you have not found yet."
)
MENU = "\n\nThe policies:\n{menu}"
NO_MATCH = "No passage matches. Try other words."

_LONGEST_MENU = 3000  # characters, which is about three passages
_MOST_SEARCH_CALLS = 30  # a turn, since a task's own limit grows with the number of documents
_VOTERS = 3
_VOTING_TEMPERATURE = 0.7  # unless the run has one; at 0 every sample would be the same


def rag(episode: Episode) -> Reply:
    """One call, with the best passages in the prompt."""
    agent = Agent("agent", bench.system(episode, RAG))
    history: list[bench.Message] = []
    asked = ""
    for turn in episode.turns():
        asked += f"{turn}\n"  # a follow-up may not name its subject
        found = _passages(episode, asked)
        passages = PASSAGES.format(passages=found) if found else NO_PASSAGES
        _, reply = bench.put(episode, agent, history, passages, turn)
    return reply


def retrieval(episode: Episode) -> Reply:
    """One agent searches the documents with a tool, as often as it likes."""

    def search(query: str) -> str:
        return _passages(episode, query) or NO_MATCH

    query = {"query": "The words to look for."}
    tool = Tool("search", "Find the policies' best-matching passages.", search, query)
    has_menu = len(bench.system(episode, MENU)) - len(bench.system(episode, "")) <= _LONGEST_MENU
    agent = Agent("agent", bench.system(episode, RETRIEVAL + MENU * has_menu), (tool,))
    history: list[bench.Message] = []
    for turn in episode.turns():
        episode.allow(min(episode.calls_left, _MOST_SEARCH_CALLS))
        _, reply = bench.put(episode, agent, history, turn)
    return reply


def _passages(episode: Episode, query: str) -> str:
    return "\n\n".join(searcher(episode.suite.documents)(query))


def vote(episode: Episode) -> Reply:
    """The single agent answers up to three times, until two answers agree."""
    temperature = episode.sampling["temperature"] or _VOTING_TEMPERATURE
    cast: list[tuple[object, Reply]] = []
    for number in range(_VOTERS):
        seed = (episode.sampling["seed"] * _VOTERS + number) % (2**32 - 1)
        voter = replace(
            bench.generalist(episode), sampling={"temperature": temperature, "seed": seed}
        )
        reply = bench.converse(episode, voter)
        if (answer := _ballot(reply, episode.task.data)) is not None:
            if any(_alike(answer, earlier) for earlier, _ in cast):
                return reply
            cast.append((answer, reply))
    return cast[-1][1] if cast else reply


def _ballot(reply: Reply, question: Any) -> object:
    """Read without the right answer, which would otherwise pool its own spellings' votes."""
    blind = replace(question, answer=Decimal(0) if question.form == "number" else ())
    return bench.mark(reply.content, blind)[0] if reply.ending == "answered" else None


def _alike(one: object, other: object) -> bool:
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(same_text(member, other) for member in one)
    if isinstance(one, str) and isinstance(other, str):
        return same_text(one, [other])
    return one == other


def cheap_specialists(episode: Episode) -> Reply:
    """A supervisor asks specialists who run on a second, cheaper model."""

    def specialist(episode: Episode, doc: Document) -> Agent:
        return replace(bench.specialist(episode, doc), model="second")

    return bench.converse(episode, bench.supervisor(episode, specialist))


def _tasks(options: Namespace) -> Iterator[Task]:
    """The coding task is one task, which can settle nothing."""
    return (task for task in bench.tasks(options) if task.round == "questions")


def _points(text: str) -> float:
    with suppress(ValueError):
        if 1 <= (points := float(text.removesuffix("%"))) < 100:
            return points
    raise ArgumentTypeError(f"{text} is not a number of points from 1 to 99, such as 10")


def _flags(parser: ArgumentParser) -> None:
    meaning = "how many right answers in 100 you would give up for a lower cost; default 10"
    parser.add_argument("--margin", type=_points, default=10.0, metavar="POINTS", help=meaning)
    meaning = "what counts as cost where there is no --price; default tokens"
    units = ["tokens", "uncached", "time"]
    parser.add_argument("--cost", choices=units, default="tokens", help=meaning)


# These two import numpy, which `bench.py --help` must not wait for.


def _scheduler(run: dict[str, Any]) -> Scheduler:
    from decide.scheduler import RaceScheduler

    return RaceScheduler(run)


def _report(folder: Path, records: Iterable[Record]) -> str:
    from decide.report import report

    return report(folder, EXPERIMENT.about())


EXPERIMENT: Experiment = replace(
    bench.EXPERIMENT,
    name="decide",
    description="Which design is the cheapest that answers your questions about as well as any?",
    patterns=bench.PATTERNS | {f.__name__: f for f in (rag, retrieval, vote, cheap_specialists)},
    only_when_named=("vote",),
    tasks=_tasks,
    flags=_flags,
    steer=_scheduler,
    report=_report,
    second_model=True,
)
