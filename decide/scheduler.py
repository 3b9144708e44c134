"""The questions in their seeded order, and a race that is fed from the log in that order alone."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from decide.race import Numbers, Race
from kestrel_bench import Record
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.prices import money, prices_of
from kestrel_bench.core.records import Key
from kestrel_bench.reports.entries import grouped

Json = dict[str, Any]

_HOPELESS = 5  # errors in a row of one candidate's, after which more questions would be wasted


@dataclass(frozen=True)
class Result:
    """What the race keeps of an episode. NaN stands for what is unknown."""

    score: float
    tokens: float
    money: float
    seconds: float
    overflowed: bool
    cause: str | None  # of a wrong answer


def in_order(tasks: Sequence[Json], seed: int) -> list[list[Json]]:
    """The rounds of a race. Each is one independent draw, and any stretch has the suite's mix.

    A problem is asked once. Questions from one template make one round, unless the suite's
    templates are fixed by design. Neither ids nor the order of the file matter.
    """
    by_words = sorted(tasks, key=lambda task: task["words"])
    distinct = {task["problem"] or task["words"]: task for task in by_words}.values()
    rounds = grouped(distinct, lambda task: task["problem"] or task["cluster"] or task["words"])

    def luck(name: str) -> float:
        return random.Random(f"{seed} {name}").random()

    places = {}
    for kind, names in grouped(rounds, lambda name: rounds[name][0]["kind"]).items():
        for rank, name in enumerate(sorted(names, key=luck)):
            places[name] = (rank + luck(kind)) / len(names)
    return [rounds[name] for name in sorted(rounds, key=places.__getitem__)]


class RaceScheduler:
    """Steers the run. An episode that ends before its turn waits, so `--jobs` changes nothing."""

    def __init__(self, run: Json) -> None:
        plan = run["plan"]
        self.not_run: dict[str, str] = dict(plan["unfit"])
        if "cheap_specialists" in plan["patterns"] and not run["second_model"]:
            self.not_run["cheap_specialists"] = "it needs a --second-model"
        self.names: list[str] = [name for name in plan["patterns"] if name not in self.not_run]
        if len(self.names) < 2:
            why = "".join(f"; {name} can't run, as {why}" for name, why in self.not_run.items())
            raise UsageError(f"a race needs at least two candidates{why}")
        self.margin: float = plan["options"]["margin"]
        self.prices = prices_of(run)
        self.seeds: list[int] = plan["seeds"]
        self.questions = len(plan["tasks"])
        self.rounds = in_order(plan["tasks"], min(self.seeds))
        self.race = Race(len(self.names), self.margin / 100)
        self.results: dict[Key, Result] = {}
        self.used: dict[str, list[Result]] = {name: [] for name in self.names}
        self.history: list[dict[str, tuple[float, float]]] = []  # mean score and cost, by round
        self._errors: list[Key] = []  # among those used
        self._streaks = np.zeros(len(self.names))

    @property
    def live(self) -> list[str]:
        return [name for name, live in zip(self.names, self.race.live, strict=True) if live]

    @property
    def failing(self) -> list[str]:
        return [self.names[n] for n in np.flatnonzero(self._streaks >= _HOPELESS)]

    def note(self, record: Record) -> None:
        sent, written = record.prompt_tokens, record.completion_tokens
        tokens = None if sent is None or written is None else sent + written
        if all(call.reply is None for call in record.calls):  # turned away unread
            tokens = 0
        figures = np.array([record.score, tokens, money(record, self.prices)], float)
        score, tokens, paid = figures if record.score is not None else figures * np.nan
        overflowed = record.ending == "context_overflow"
        cause = (record.cause or record.ending) if score < 1 else None
        self.results[record.key] = Result(score, tokens, paid, record.seconds, overflowed, cause)
        while (keys := next(self._ahead(), [])) and all(key in self.results for key in keys):
            self._take(keys)

    def wanted(self) -> Iterator[Key]:
        yield from self._errors
        for keys in self._ahead():
            yield from keys

    def _ahead(self) -> Iterator[list[Key]]:
        """The episodes of each round that may still be needed."""
        live = self.live if self.race.winner < 0 and not self.failing else []
        for number in range(self.race.rounds, len(self.rounds) if live else 0):
            yield [
                Key(task["condition"], name, task["round"], task["id"], seed)
                for task in self.rounds[number]
                for seed in self.seeds
                for name in live
            ]

    def _take(self, keys: list[Key]) -> None:
        """Seeds, and questions from one template, are averaged into one score and one cost."""
        seen: Numbers = np.full((len(self.names), 2), np.nan)
        playing = self.race.live.copy()
        for name, own in grouped(keys, lambda key: key.pattern).items():
            results = [self.results[key] for key in own]
            self.used[name] += results
            pairs = [(each.score, each.money if self.prices else each.tokens) for each in results]
            seen[self.names.index(name)] = np.mean(pairs, axis=0)
        self._errors += [key for key in keys if np.isnan(self.results[key].score)]
        self._streaks = (self._streaks + 1) * (playing & np.isnan(seen[:, 0]))
        self.race.step(seen[:, 0], seen[:, 1], last=self.race.rounds + 1 == len(self.rounds))
        score, cost = self.race.means
        self.history.append({self.names[n]: (score[n], cost[n]) for n in np.flatnonzero(playing)})
