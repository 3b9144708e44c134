"""The candidates: the five patterns of bench.py, and three more that people weigh against them.

retrieval           one agent with a search tool over the documents' passages
vote                the single agent is sampled, and the majority's answer counts
cheap_specialists   subagents, with the specialists on --second-model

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

RETRIEVAL = (
    "You can search the policies. Before you answer, call search for every rule and figure that "
    "the task needs and that you have not found yet.\n\nThe policies:\n{menu}"
)
NO_MATCH = "No passage matches. Try other words."

_VOTERS = 3
_VOTING_TEMPERATURE = 0.7  # unless the run has one; at 0 every sample would be the same


def retrieval(episode: Episode) -> Reply:
    from decide.search import searcher

    def search(query: str) -> str:
        return "\n\n".join(searcher(episode.suite.documents)(query)) or NO_MATCH

    query = {"query": "The words to look for."}
    tool = Tool("search", "Find the policies' best-matching passages.", search, query)
    return bench.converse(episode, Agent("agent", bench.system(episode, RETRIEVAL), (tool,)))


def vote(episode: Episode) -> Reply:
    """The majority of three. The third is asked only if the first two differ."""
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


# These two import numpy, which `bench.py --help` must not wait for.


def _scheduler(run: dict[str, Any]) -> Scheduler:
    from decide.scheduler import RaceScheduler

    return RaceScheduler(run)


def _report(folder: Path, records: Iterable[Record]) -> str:
    from decide.report import describe
    from kestrel_bench.reports.parts import render

    return render(describe, folder, records, quotes_nothing=True)


EXPERIMENT: Experiment = replace(
    bench.EXPERIMENT,
    name="decide",
    description="Name the cheapest pattern that is about as good as the best, and stop once sure.",
    patterns=bench.PATTERNS | {f.__name__: f for f in (retrieval, vote, cheap_specialists)},
    tasks=_tasks,
    flags=_flags,
    steer=_scheduler,
    report=_report,
    second_model=True,
)
