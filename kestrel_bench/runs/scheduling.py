"""A run that may stop early: what it was asked for, and what its experiment still wants."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path

from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.core.model import Json
from kestrel_bench.core.progress import typed_program
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import problem_name
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.play import Planned, RunConfig
from kestrel_bench.suites.documents import CHARACTERS_PER_TOKEN

_SHORT_REPLY = 200  # tokens
_PRIVATE = {"--cluster": "ADDRESS", "--extra-body": "JSON"}  # with what stands in for their values


def outline(episodes: Sequence[Planned], config: RunConfig, command: Sequence[str]) -> Json:
    """For run.json, since the episodes that were played can't tell what else was asked for."""
    tasks = {(p.task.condition, p.task.round, p.task.id): p.task for p in episodes}.values()
    fields = ("condition", "round", "id", "kind", "cluster", "problem")
    patterns = grouped(episodes, lambda planned: planned.pattern)
    return {
        "options": episodes[0].options if episodes else {},
        "command": [typed_program().replace(str(Path.home()), "~"), *_to_repeat(command)],
        "patterns": list(patterns),
        "unfit": {name: why for name, own in patterns.items() if (why := _unfit(own, config))},
        "seeds": list(dict.fromkeys(planned.seed for planned in episodes)),
        "tasks": [
            {**{name: getattr(task, name) for name in fields}, "words": problem_name(task.turns)}
            for task in tasks
        ],
    }


def still_wanted(
    scheduler: Scheduler, done: Iterable[Record], todo: Sequence[Planned]
) -> list[Planned]:
    """Tell the scheduler of the episodes that need no call. Returns the most that it may play."""
    for record in done:
        scheduler.note(record)
    # One result may bring back a pattern that is not wanted now, so nothing is struck off.
    return list(todo) if {each.key for each in todo}.intersection(scheduler.wanted()) else []


def _to_repeat(command: Sequence[str]) -> Iterator[str]:
    """The arguments that go on with the run, without a host name, key or home path."""
    split = (word.split("=", 1) if word.startswith("--") else [word] for word in command)
    for before, word in pairwise(["", *chain(*split)]):
        if before.endswith("base-url") or before in _PRIVATE:
            yield _PRIVATE.get(before, "URL")
        elif word != "--fresh":
            yield os.path.relpath(word) if os.path.isabs(word) else word


def _unfit(own: Sequence[Planned], config: RunConfig) -> str | None:
    """Why a pattern can't so much as start its shortest task."""
    request = config.first_request(min(own, key=lambda p: sum(map(len, p.task.turns[:1]))))
    if not request or not (context := config.contexts[request["model"]]):
        return None
    texts = (str(message.get("content")) for message in request["messages"])
    text = "".join(texts) + json.dumps(request.get("tools", ""))
    size = len(text.encode(errors="replace")) // CHARACTERS_PER_TOKEN  # bytes suit any script
    why = f"its prompt of about {size:,} tokens can't fit a context of {context:,}"
    return why if size + min(request["max_tokens"], _SHORT_REPLY) > context else None
