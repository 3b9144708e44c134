"""The loop that keeps the model busy, and logs and shows each episode as it ends."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice

from kestrel_bench.core.experiment import Scheduler
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.runs.calls import Caller, EpisodeCalls
from kestrel_bench.runs.play import Planned, Played, RunConfig
from kestrel_bench.runs.scoreboard import Scoreboard

_OUTAGE = 5  # episodes in a row whose retries all failed, after which the server counts as gone
_LONG = 1 / 10  # of the budget: an episode that has spent this much lets the others go first


class Loop:
    """Plays episodes until all are done, the budget is spent, the server is gone, or Ctrl-C."""

    def __init__(
        self,
        caller: Caller,
        config: RunConfig,
        todo: Sequence[Planned],
        append: Callable[[Record], None],
        scores: Scoreboard,
        scheduler: Scheduler | None = None,
    ) -> None:
        self._caller, self._config, self._append = caller, config, append
        self._scores, self._scheduler, self._total = scores, scheduler, len(todo)
        self._waiting = OrderedDict((planned.key, planned) for planned in todo)
        self._postponed: dict[Key, Planned] = {}  # played again when nothing else waits
        self._running: dict[Future[Played], tuple[Planned, EpisodeCalls]] = {}
        self._postponed_by_pattern: Counter[str] = Counter()
        self._finished_by_pattern: Counter[str] = Counter()
        self._begun: set[Key] = set()  # the tasks on which this command has played something
        self._no_call: list[Record] = []  # episodes that the budget stopped before their first call
        self._errors: set[Key] = set()
        self._outage, self._interrupted = 0, False

    def play(self) -> int:
        """Returns how many wanted episodes went unscored for another reason than the budget."""
        meter = self._caller.meter
        with progress(self._total) as show:
            try:
                while self._start_more():
                    show(self._finished_by_pattern.total(), self._activity(), meter.seconds_left())
                    wait(self._running, timeout=0.5, return_when=FIRST_COMPLETED)
                    self._collect()
            except KeyboardInterrupt:
                self._interrupted = True
                self._collect()
                say("Interrupted. Every finished call is kept.")
            finally:
                self._caller.live.stopped.set()
        # Log these if another pattern played their task, so that all patterns list the same tasks.
        for record in self._no_call:
            if _task(record.key) in self._begun:
                self._append(record)
        if self._outage >= _OUTAGE:
            say("error: the server keeps failing; fix it and repeat the command.")
        unscored = set(self._errors)
        if self._interrupted or self._outage >= _OUTAGE:
            unscored |= {
                *self._waiting,
                *self._postponed,
                *(p.key for p, _ in self._running.values()),
            }
        return len(unscored & set(self._scheduler.wanted()) if self._scheduler else unscored)

    def _start_more(self) -> bool:
        """Fill the free slots. Says whether anything is being played."""
        if self._caller.meter.exhausted:
            self._caller.live.stopped.set()  # which ends the waits between retries too
        free = self._caller.jobs - len(self._running) if self._outage < _OUTAGE else 0
        for planned in list(islice(self._upcoming(), free)):
            first_time = bool(self._waiting.pop(planned.key, None))
            self._postponed.pop(planned.key, None)
            must_wait = partial(self._is_long, planned.pattern, first_time)
            calls = EpisodeCalls(self._caller, planned.key, must_wait, self._config.tools)
            future = DaemonThreads().submit(self._config.play, planned, calls, calls.note_agent)
            self._running[future] = planned, calls
        return bool(self._running)

    def _upcoming(self) -> Iterator[Planned]:
        """The episodes to start next.

        Once the budget is spent, only those whose task has begun, so that they are logged as
        unfinished.
        """
        spent = self._caller.meter.exhausted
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
        limit = self._caller.meter.limit * _LONG * 2**excess
        return first_time and bool(self._waiting) and spent > limit

    def _collect(self) -> None:
        for future in [future for future in self._running if future.done()]:
            planned, _ = self._running.pop(future)
            record, error = future.result().record, future.result().error
            if record.unfinished and not record.calls:
                self._no_call.append(record)
                continue
            self._append(record)
            self._begun.add(_task(record.key))
            if record.unfinished:
                self._postponed[planned.key] = planned
                self._postponed_by_pattern[planned.pattern] += 1
            else:
                self._finished_by_pattern[planned.pattern] += 1
                self._caller.cache.forget_if_unsound(record, self._caller.sources)
                self._errors |= {record.key} if record.score is None else set()
            if self._scheduler:
                self._scheduler.note(record)
            if error and error.gone:
                self._outage = _OUTAGE
            elif self._outage < _OUTAGE:
                self._outage = self._outage + 1 if error and error.retry else 0
            self._scores.show(record)

    def _activity(self) -> str:
        (planned, calls), others = next(iter(self._running.values())), len(self._running) - 1
        of_models = [model.activity() for model in self._caller.models.values()]
        parts = [f"{planned.pattern} {planned.task.id}: {calls.activity()}", *of_models]
        return ", ".join(filter(None, [*parts, f"and {others} more" if others else ""]))


def _task(key: Key) -> Key:
    return key._replace(pattern="")
