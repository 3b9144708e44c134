"""Resume: every paid episode that today's code would play the same way is used, with no call."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from kestrel_bench.core.client import request_text
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Key, Record, missing_models
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import Planned, Stage, is_paid


@dataclass
class Resumed:
    kept: set[Key] = field(default_factory=set)  # these need no call
    ungraded: dict[Key, str] = field(default_factory=dict)  # of those, the grader's errors
    stale: int = 0
    warnings: set[str] = field(default_factory=set)
    lenders: set[Path] = field(default_factory=set)  # the folders that episodes were taken from
    used: set[bytes] = field(default_factory=set)  # a sample counts once, under whatever id

    def keep(self, record: Record) -> None:
        self.kept.add(record.key)
        self.used.add(_sample(record))
        self.warnings |= missing_models(record)
        if record.score is None:
            self.ungraded[record.key] = record.explanation or ""


def resume(
    log: Log,
    others: Sequence[Log],
    plan: Plan,
    wanted: Iterable[Planned],
    stage: Stage,
    can_grade: bool,
    append: Callable[[Record], None],
    fits: Callable[[Record], bool],
) -> Resumed:
    """Replay the log, fill its gaps from itself and `others`, and append the lines that differ.

    `can_grade` says whether model-written code can be run here.
    """
    resumed, outdated = Resumed(), []
    for history in log.histories():
        standing = next(history)
        if standing.moved or standing.pattern not in stage.experiment.patterns:
            continue  # the second is another script's
        planned = plan.find(standing)
        if planned and planned.task.needs_sandbox and not can_grade:
            continue
        # Earlier lines count too, so undoing an edit brings back its episodes without a call.
        lines = filter(is_paid, chain([standing], history))
        replayed = (stage.replay(planned, line) for line in lines) if planned else ()
        if record := next(filter(None, replayed), None):
            resumed.keep(record)
            if record != standing:
                append(record)
        elif not planned or standing.score is not None:  # an error stays one until it is run again
            outdated.append(standing.key)

    # An outdated episode may only have another id now, though this command doesn't ask for it.
    renamed = plan.beside(record for record in log.standing(outdated) if not record.stale)
    gaps = {
        planned.key: planned
        for planned in chain(renamed, wanted)
        if planned.key not in resumed.kept and (can_grade or not planned.task.needs_sandbox)
    }
    for folder, record in reusable([log, *others], list(gaps.values()), stage, resumed.used, fits):
        resumed.lenders |= {folder} - {log.folder}
        resumed.keep(record)
        append(record)

    for standing in log.standing(key for key in outdated if key not in resumed.kept):
        moved = _sample(standing) in resumed.used
        resumed.stale += not moved
        if moved or not standing.stale:
            append(Record({**standing, "stale": True, **({"moved": True} if moved else {})}))
    return resumed


def reusable(
    logs: Sequence[Log],
    wanted: Sequence[Planned],
    stage: Stage,
    used: Iterable[bytes] = (),
    fits: Callable[[Record], bool] = bool,
) -> Iterator[tuple[Path, Record]]:
    """The wanted episodes that the logs hold under any id, graded afresh, and where each was."""
    used = set(used)
    by_id, by_opening = _index(logs, {_kind(planned.key) for planned in wanted}, used)
    if not by_opening:
        return
    firsts = ((planned, stage.first_request(planned)) for planned in wanted)
    left = {p.key: (p, _opening(p.key, request)) for p, request in firsts if request}
    # Each takes its own first, so that of two tasks that ask the same, neither takes the other's.
    for own in (True, False):
        for key, (planned, opening) in list(left.items()):
            shelf = by_opening.get(opening, {})
            for sample in by_id.get((opening, key.task), ()) if own else shelf:
                if sample not in shelf:
                    continue
                log, offset = shelf[sample]
                logged = log.at(offset)
                if logged and (record := stage.replay(planned, logged)) and fits(record):
                    del shelf[sample], left[key]
                    if logged.task != record.task:
                        record.setdefault("played_as", logged.task)
                    yield log.folder, record
                    break


_Shelf = dict[bytes, tuple[Log, int]]  # where each sample is logged


def _index(
    logs: Sequence[Log], kinds: set[Key], used: set[bytes]
) -> tuple[dict[tuple[bytes, str], _Shelf], dict[bytes, _Shelf]]:
    by_id: defaultdict[tuple[bytes, str], _Shelf] = defaultdict(dict)
    by_opening: defaultdict[bytes, _Shelf] = defaultdict(dict)
    for log in logs:
        for offset, record in log.lines(lambda key: _kind(key) in kinds):
            if record.calls and is_paid(record) and (sample := _sample(record)) not in used:
                opening = _opening(record.key, record.calls[0].request)
                by_opening[opening].setdefault(sample, (log, offset))
                by_id[opening, record.task].setdefault(sample, (log, offset))
    return by_id, by_opening


def readable(folders: Iterable[Path]) -> list[Log]:
    logs = []
    for folder in folders:
        with suppress(OSError):
            logs.append(Log(folder))
    return logs


def _kind(key: Key) -> Key:
    """The seed is in it, since a pattern need not send its seed."""
    return key._replace(task="")


def _opening(key: Key, request: Json) -> bytes:
    return _digest([_kind(key), request_text(request)])


def _sample(record: Record) -> bytes:
    """The same for every copy of an episode that was paid for once."""
    replies = [(call.reply, call.seconds) for call in record.calls]
    return _digest([_kind(record.key), record.get("played_as", record.task), replies])


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()[:16]
