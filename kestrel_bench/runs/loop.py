"""The loop that keeps the players busy, and logs each episode as it ends."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice

from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import Key, Record, missing_models
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.play import Planned, Played, Stage
from kestrel_bench.runs.players import Players
from kestrel_bench.runs.provenance import Provenance

_OUTAGE = 5  # episodes in a row whose retries all failed, after which the server counts as gone


def play_all(
    players: Players,
    stage: Stage,
    todo: Sequence[Planned],
    source: Provenance,
    append: Callable[[Record], None],
    thinking: bool,
    steering: Scheduler | None = None,
    meter: Meter | None = None,
) -> int:
    """Play and log until all is done, the budget is spent, the server is gone, or Ctrl-C.

    Counts the episodes that were wanted and not scored.
    """
    waiting = OrderedDict((planned.key, planned) for planned in (meter.todo if meter else todo))
    running: dict[Future[Played], Planned] = {}
    warned: set[str] = set()
    scored: set[Key] = set()
    finished = outage = 0

    def upcoming() -> Iterator[Planned]:
        keys = steering.wanted() if steering else waiting
        return (waiting[key] for key in keys if key in waiting)

    def collect() -> None:
        nonlocal finished, outage
        for future in [future for future in running if future.done()]:
            played = source.checked(future.result())
            append(played.record)
            del running[future]
            if steering:
                steering.note(played.record)
            if meter:
                meter.note(played.record)
            finished += 1
            if played.record.score is not None:
                scored.add(played.record.key)
            if error := played.error:
                outage += _OUTAGE if error.gone else error.retry
            elif outage < _OUTAGE:
                outage = 0
            for warning in _warnings(played.record, thinking) - warned:
                warned.add(warning)
                say(warning)

    with progress(len(todo)) as show:
        try:
            while True:
                free = players.jobs - len(running) if outage < _OUTAGE else 0
                allowed = meter.admitted(upcoming(), running.values()) if meter else upcoming()
                for planned in list(islice(allowed, free)):
                    running[players.submit(stage, planned)] = waiting.pop(planned.key)
                if not running:
                    break
                first = next(iter(running.values()))
                show(finished, f"{first.pattern} {first.task.id} {players.activity()}")
                wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
                collect()
        except KeyboardInterrupt:
            collect()
            say("Interrupted. Every finished episode is in the log.")
    if outage >= _OUTAGE:
        say("error: the server has stopped answering, or is unfit; fix it and repeat the command.")
    unscored = {planned.key for planned in todo} - scored
    if steering:  # an error in an episode that was played ahead in vain is no loss
        unscored &= set(steering.wanted())
    if meter and meter.exhausted:
        meter.report(upcoming())
        unscored -= waiting.keys()
    return len(unscored)


def _warnings(record: Record, thinking: bool) -> set[str]:
    warnings = {f"warning: {sentence}" for sentence in missing_models(record)}
    if record.ending == "error":
        warnings.add(f"error: {record.explanation}")
    if not thinking and any(call.thinking for call in record.calls):
        warnings.add(
            "warning: thinking is on. Reasoning is never graded but uses up the reply limit; "
            "`check` names the fix for this server."
        )
    if any(call.ending == "bad_output" for call in record.calls):
        warnings.add(
            "warning: a tool call could not be parsed (bad_output). If `show` has it well formed, "
            "check the server's tool parser."
        )
    return warnings
