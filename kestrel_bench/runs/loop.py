"""The loop that keeps the model busy, and logs and shows each episode as it ends."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice

from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import Key, Record, missing_models
from kestrel_bench.core.text import count
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.runs.command import Command, EpisodeCalls
from kestrel_bench.runs.plan import task_by_task
from kestrel_bench.runs.play import Planned, Played

_OUTAGE = 5  # episodes in a row whose retries all failed, after which the server counts as gone
_LONG = 1 / 10  # of the budget: an episode that has spent this much lets the others go first


class Loop:
    """Plays episodes until all are done, the budget is spent, the server is gone, or Ctrl-C."""

    def __init__(
        self, command: Command, episodes: Sequence[Planned], scheduler: Scheduler | None
    ) -> None:
        self._command, self.episodes, self._scheduler = command, episodes, scheduler
        in_order = task_by_task(episodes) if command.settings.budget and not scheduler else episodes
        self._waiting = OrderedDict((planned.key, planned) for planned in in_order)
        self._postponed: dict[Key, Planned] = {}  # played again when nothing else waits
        self._running: dict[Future[Played], tuple[Planned, EpisodeCalls]] = {}
        self._postponed_by_pattern: Counter[str] = Counter()
        self._finished_by_pattern: Counter[str] = Counter()
        self._begun: set[Key] = set()  # the tasks on which this command has played something
        self._no_call: list[Record] = []  # episodes that the budget stopped before their first call
        self._errors: set[Key] = set()
        self._outage = 0
        self._scores: dict[str, Counter[str]] = {}  # each pattern's right, scored and unsure
        self._warned: set[str] = set()

    def skip(self, record: Record) -> None:
        """Take in an episode that needs no call."""
        if self._waiting.pop(record.key, None) and record.score is None:
            self._errors.add(record.key)
        self._note(record)

    def todo(self) -> list[Planned]:
        """What is still to play. For a race it is the most, as a result can revive a pattern."""
        return list(self._waiting.values()) if any(self._upcoming(spent=False)) else []

    def play(self, append: Callable[[Record], None]) -> int:
        """Returns how many wanted episodes went unscored for another reason than the budget."""
        meter, interrupted = self._command.meter, False
        with progress(len(self._waiting)) as show:
            try:
                while self._start_more():
                    show(self._finished_by_pattern.total(), self._activity(), meter.seconds_left())
                    wait(self._running, timeout=0.5, return_when=FIRST_COMPLETED)
                    self._collect(append)
            except KeyboardInterrupt:
                interrupted = True
                self._collect(append)
                say("Interrupted. Every finished call is kept.")
            finally:
                self._command.live.stopped.set()
        # Log these if another pattern played their task, so that all patterns list the same tasks.
        for record in self._no_call:
            if _task(record.key) in self._begun:
                append(record)
        if self._outage >= _OUTAGE:
            say("error: the server keeps failing; fix it and repeat the command.")
        unscored = self._errors
        if interrupted or self._outage >= _OUTAGE:
            running = (planned.key for planned, _ in self._running.values())
            unscored = unscored.union(self._waiting, self._postponed, running)
        return len(unscored & set(self._scheduler.wanted()) if self._scheduler else unscored)

    def _start_more(self) -> bool:
        """Fill the free slots. Says whether anything is being played."""
        command = self._command
        if spent := command.meter.exhausted:
            command.live.stopped.set()  # which ends the waits between retries too
        free = command.config.jobs - len(self._running) if self._outage < _OUTAGE else 0
        for planned in list(islice(self._upcoming(spent), free)):
            first_time = bool(self._waiting.pop(planned.key, None))
            self._postponed.pop(planned.key, None)
            must_wait = partial(self._is_long, planned.pattern, first_time)
            calls = EpisodeCalls(command, planned.key, must_wait)
            future = DaemonThreads().submit(command.config.play, planned, calls, calls.note_agent)
            self._running[future] = planned, calls
        return bool(self._running)

    def _upcoming(self, spent: bool) -> Iterator[Planned]:
        """The episodes to start next.

        Once the budget is `spent`, only those whose task has begun, so that they are logged as
        unfinished.
        """
        for queue in [self._waiting] if spent else [self._waiting, self._postponed]:
            for key in self._scheduler.wanted() if self._scheduler else queue:
                if key in queue and (not spent or _task(key) in self._begun):
                    yield queue[key]

    def _is_long(self, pattern: str, first_time: bool, spent: float) -> bool:
        """Whether to set an episode aside.

        All of a pattern's episodes may be long, so its threshold doubles for each one that was set
        aside beyond the number that finished.
        """
        excess = max(0, self._postponed_by_pattern[pattern] - self._finished_by_pattern[pattern])
        limit = self._command.meter.limit * _LONG * 2**excess
        return first_time and bool(self._waiting) and spent > limit

    def _collect(self, append: Callable[[Record], None]) -> None:
        for future in [future for future in self._running if future.done()]:
            planned, _ = self._running.pop(future)
            record, error = future.result().record, future.result().error
            if record.unfinished and not record.calls:
                self._no_call.append(record)
                continue
            append(record)
            self._begun.add(_task(record.key))
            if record.unfinished:
                self._postponed[planned.key] = planned
                self._postponed_by_pattern[planned.pattern] += 1
            else:
                self._finished_by_pattern[planned.pattern] += 1
                self._command.cache.forget_if_unsound(record)
                self._errors |= {record.key} if record.score is None else set()
            if error and error.gone:
                self._outage = _OUTAGE
            elif self._outage < _OUTAGE:
                self._outage = self._outage + 1 if error and error.retry else 0
            self._note(record)
            self._show(record)

    def _note(self, record: Record) -> None:
        """Tell the scheduler of an episode, count its score, and give each new warning."""
        if self._scheduler:
            self._scheduler.note(record)
        if record.score is not None:
            counts = self._scores.setdefault(record.pattern, Counter())
            counts.update(scored=1, right=int(record.score == 1), unsure=int(record.unsure))
        for warning in sorted(_warnings(record, self._command.settings.thinking) - self._warned):
            self._warned.add(warning)
            say(warning)

    def _show(self, record: Record) -> None:
        name = " ".join(filter(None, [record.pattern, record.condition, record.task]))
        took = f"{count(len(record.calls), 'call')}, {record.seconds:.0f} s"
        scores = ", ".join(_score(pattern, counts) for pattern, counts in self._scores.items())
        say(f"{name}: {_result(record)} ({took})." + (f" So far: {scores}" if scores else ""))

    def _activity(self) -> str:
        (planned, calls), others = next(iter(self._running.values())), len(self._running) - 1
        of_models = [model.activity() for model in self._command.models.values()]
        parts = [f"{planned.pattern} {planned.task.id}: {calls.activity()}", *of_models]
        return ", ".join(filter(None, [*parts, f"and {others} more" if others else ""]))


def _task(key: Key) -> Key:
    return key._replace(pattern="")


def _score(pattern: str, counts: Counter[str]) -> str:
    unsure = f" ({counts['unsure']} unsure)" if counts["unsure"] else ""
    return f"{pattern} {counts['right']}/{counts['scored']}{unsure}"


def _result(record: Record) -> str:
    if record.score is None:
        return "set aside, unfinished" if record.unfinished else "error"
    if record.passed is not None:
        return f"passed {record.passed} of {record.expected}"
    if record.unsure:
        return "unsure"
    if record.score in (0, 1):
        return "right" if record.score else "wrong"
    return f"scored {record.score:.0%}"


def _warnings(record: Record, thinking: bool) -> set[str]:
    warnings = {f"warning: {sentence}" for sentence in missing_models(record)}
    if record.error_by == "grader":
        kept = "The replies are kept, so a fix costs no call."
        warnings.add(f"error: the grader raises {record.explanation}. {kept}")
    elif record.ending == "error":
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
