"""--budget: play task by task, and start no task that would probably go over."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from kestrel_bench.core.prices import Prices, call_money, dollars
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.text import count
from kestrel_bench.runs.plan import spread
from kestrel_bench.runs.play import Planned
from kestrel_bench.runs.settings import Budget, Unit


class Meter:
    """What this command's episodes have spent. A task, once begun, is played by every pattern."""

    def __init__(
        self, budget: Budget, prices: Prices, episodes: Sequence[Planned], todo: Sequence[Planned]
    ) -> None:
        self._budget, self._prices = budget, prices
        self._ended: dict[Key, int] = {}  # episodes, for each task that was begun
        self._start, self._counted, self._finished = time.monotonic(), 0.0, 0
        self._blind = False  # a reply came without its counts
        self.exhausted = False
        say(f"This command may spend {amount(budget.limit, budget.unit)}.")

        self._earlier = Counter(map(_task, episodes)) - Counter(map(_task, todo))
        tasks = {(p.task.condition, p.task.round, p.task.id): p.task for p in episodes}.values()
        rank = {(t.condition, t.round, t.id): place for place, t in enumerate(spread(tasks))}
        # Tasks that an earlier command left uneven go first.
        self.todo = sorted(
            todo,
            key=lambda p: (
                -self._earlier[_task(p)],
                p.seed,
                rank[p.task.condition, p.task.round, p.task.id],
            ),
        )

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start if self._budget.unit == "seconds" else self._counted

    def admitted(
        self, upcoming: Iterable[Planned], running: Iterable[Planned]
    ) -> Iterator[Planned]:
        """Those that may start now."""
        pending = Counter(map(_task, running))
        for task, group in groupby(upcoming, _task):
            episodes = list(group)
            if self._ended and task not in self._ended and not self._affords(pending, episodes):
                self.exhausted = not (pending or self._blind)
                return
            self._ended.setdefault(task, 0)
            pending[task] += len(episodes)
            yield from episodes

    def _affords(self, pending: Counter[Key], more: Sequence[Planned]) -> bool:
        # Cheap episodes end first, so only whole tasks show what one costs.
        whole = self._finished - sum(self._ended[task] for task in pending)
        if self._blind or not whole:
            return False
        expected = self.spent / whole * (self._finished + pending.total() + len(more))
        return round(expected, 9) <= self._budget.limit

    def note(self, record: Record) -> None:
        """An episode that ends in an error has still paid for the replies that it got."""
        self._finished += 1
        self._ended[_task(record)] += 1
        for call in record.calls if self._budget.unit != "seconds" else ():
            sent, written = call.usage.prompt_tokens, call.usage.completion_tokens
            if sent is not None and written is not None:
                in_money = self._budget.unit == "dollars"
                self._counted += call_money(call, self._prices) or 0 if in_money else sent + written
            elif call.reply is not None and not self._blind:
                self._blind = True
                say("error: the server doesn't count tokens, so only a budget in time can be kept.")

    def report(self, left: Iterable[Planned]) -> None:
        unit, tasks = self._budget.unit, Counter(map(_task, left))
        say(
            f"Stopped at the budget: this command spent {amount(self.spent, unit)} of "
            f"{amount(self._budget.limit, unit)}, on {count(self._finished, 'episode')}. "
            "Repeat it to go on, with the whole budget again."
        )
        if uneven := sum(task in self._earlier for task in tasks):
            say(
                f"warning: an earlier command left {count(uneven, 'task')} that some patterns lack."
            )


def _task(episode: Planned | Record) -> Key:
    return episode.key._replace(pattern="")


def amount(value: float, unit: Unit) -> str:
    if unit != "seconds":
        return dollars(value) if unit == "dollars" else count(round(value), "token")
    if value < 2 * 3600:
        return f"{value:.0f} s" if value < 120 else f"{value / 60:.0f} min"
    return f"{value / 3600:,.1f} h"
