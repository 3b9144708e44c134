"""Resume: every episode that today's code can play from stored replies is graded with no call."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from kestrel_bench.core.client import Mismatch
from kestrel_bench.core.log import Log
from kestrel_bench.core.records import Key, Record, missing_models
from kestrel_bench.runs.calls import Caller
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import Planned, RunConfig


@dataclass
class Resumed:
    kept: set[Key] = field(default_factory=set)  # these need no call
    ungraded: dict[Key, str] = field(default_factory=dict)  # of those, the grader's errors
    stale: int = 0
    warnings: set[str] = field(default_factory=set)

    def keep(self, record: Record) -> None:
        self.kept.add(record.key)
        self.warnings |= missing_models(record)
        if record.score is None:
            self.ungraded[record.key] = record.explanation or ""


def resume(
    log: Log,
    plan: Plan,
    wanted: Iterable[Planned],
    config: RunConfig,
    caller: Caller,
    append: Callable[[Record], None],
) -> Resumed:
    """Replay the log, fill its gaps from the reply cache, and append the lines that differ."""
    resumed, outdated = Resumed(), []
    for record in log:
        if record.pattern not in config.experiment.patterns:
            continue  # it is another script's
        planned = plan.find(record)
        if planned and not config.can_grade(planned.task):
            continue
        if planned and (replayed := config.replay(planned, record)):
            resumed.keep(replayed)
            if replayed.line != record.line:
                append(replayed)
        elif not planned or record.score is not None:  # an error stays one until it is run again
            outdated.append(record.key)

    # An outdated episode may only have another id now, though this command doesn't ask for it.
    renamed = plan.beside(log.standing(outdated))
    gaps = {p.key: p for p in chain(renamed, wanted) if p.key not in resumed.kept}
    found = set()
    for planned in gaps.values() if gaps and caller.cache.fill() else ():
        with suppress(Mismatch):
            if config.can_grade(planned.task):
                record = config.play(planned, caller.from_cache(planned.key)).record
                if record.score is not None:
                    resumed.keep(record)
                    found.add(_asked(record))
                    append(record)

    for record in log.standing(key for key in outdated if key not in resumed.kept):
        moved = bool(record.turns) and _asked(record) in found and not plan.find(record)
        resumed.stale += not moved
        if moved or not record.stale:
            append(record.with_fields(stale=True, moved=moved))
    return resumed


def _asked(record: Record) -> tuple[object, ...]:
    return record.key._replace(task=""), *record.turns
