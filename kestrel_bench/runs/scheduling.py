"""A run that may stop early: what it was asked for, and what its experiment still wants."""

import json
from collections.abc import Iterable, Sequence

from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import problem_name
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.play import Planned, RunConfig
from kestrel_bench.suites.documents import tokens_in


def outline(episodes: Sequence[Planned], config: RunConfig) -> Json:
    """For run.json, since the episodes that were played can't tell what else was asked for."""
    tasks = {(p.task.condition, p.task.round, p.task.id): p.task for p in episodes}.values()
    fields = ("condition", "round", "id", "kind", "cluster", "problem")
    patterns = grouped(episodes, lambda planned: planned.pattern)
    return {
        "options": episodes[0].options if episodes else {},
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
    planned = {each.key: each for each in todo}
    return [planned[key] for key in scheduler.wanted() if key in planned]


def _unfit(own: Sequence[Planned], config: RunConfig) -> str | None:
    """Why a pattern can't so much as start its shortest task."""
    request = config.first_request(min(own, key=lambda p: sum(map(len, p.task.turns[:1]))))
    if not request or not (context := config.contexts[request["model"]]):
        return None
    texts = (str(message.get("content")) for message in request["messages"])
    size = tokens_in("".join(texts) + json.dumps(request.get("tools", "")))
    why = f"its prompt of about {size:,} tokens can't fit a context of {context:,}"
    return why if size >= context else None
