"""Resume: every episode that today's code can play from stored replies is graded with no call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from kestrel_bench.core.client import Mismatch
from kestrel_bench.core.log import Log
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import count
from kestrel_bench.runs.command import Command
from kestrel_bench.runs.play import Planned


def resume(
    command: Command, wanted: Iterable[Planned], append: Callable[[Record], None]
) -> Iterator[Record]:
    """Replay the log, fill its gaps from the reply cache, and append the lines that differ.

    It yields each episode that needs no call. One on which the grader raised has no score.
    """
    log, plan, config = Log(command.folder), command.plan, command.config
    kept, outdated = set(), []
    for record in log:
        if record.pattern not in config.experiment.patterns:
            continue  # it is another script's
        planned = plan.find(record)
        if planned and not config.can_grade(planned.task):
            continue
        if planned and (replayed := config.replay(planned, record)):
            kept.add(record.key)
            if replayed != record:
                append(replayed)
            yield replayed
        elif not planned or record.score is not None:  # an error stays one until it is run again
            outdated.append(record.key)

    # An outdated episode may only have another id now, though this command doesn't ask for it.
    renamed = plan.beside(log.standing(outdated))
    gaps = {p.key: p for p in chain(renamed, wanted) if p.key not in kept}
    found, stale = set(), 0
    for planned in gaps.values() if gaps and command.cache.fill() else ():
        with suppress(Mismatch):
            if config.can_grade(planned.task):
                record = config.play(planned, command.cache.replay(planned.key)).record
                if record.score is not None:
                    kept.add(record.key)
                    found.add(_asked(record))
                    append(record)
                    yield record

    for record in log.standing(key for key in outdated if key not in kept):
        moved = bool(record.turns) and _asked(record) in found and not plan.find(record)
        stale += not moved
        if moved or not record.stale:
            append(record.with_fields(stale=True, moved=moved))
    if stale:
        say(f"The log has {count(stale, 'stale episode')}, which today's code can't replay.")


def _asked(record: Record) -> tuple[object, ...]:
    return record.key._replace(task=""), *record.turns
