"""The questions in their seeded order, and a race that is fed from the log in that order alone."""

import heapq
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from decide.race import Array, Race
from decide.results import ABSENT, Result, mean, result_of, unit_of
from kestrel_bench import Record
from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.prices import prices_of
from kestrel_bench.core.records import Key
from kestrel_bench.reports.entries import grouped

Json = dict[str, Any]

_TRIES = 5  # a candidate whose first rounds are all errors is dropped after this many
_DELAY = 4  # rounds that the others go ahead, for each episode of a candidate's that is set aside
_USUALLY_CHEAP = {"rag": -5, "single": -4, "skills": -3, "retrieval": -2, "handoffs": -1}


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
    """Chooses a race's episodes, and keeps its standing.

    An episode that ends before its turn waits, and one that is played again restarts the count.
    So neither `--jobs` nor an interruption changes how a race ends.
    """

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
        self.prices, self.unit = prices_of(run), unit_of(run)
        self.seeds: list[int] = plan["seeds"]
        self.rounds = in_order(plan["tasks"], min(self.seeds))
        self._results: dict[Key, Result] = {}
        self._restart()

    def note(self, record: Record) -> None:
        """Take in an episode, and count every round that is now complete."""
        if record.unfinished and not record.calls:
            return
        self._results[record.key] = result_of(record, self.prices, self.unit)
        if record.key in self._counted:
            self._restart()
        while (players := self._next_up(self.standing.needed[0])) and all(
            key in self._results for player in players for key in self._next_keys(player)
        ):
            self._count(players)

    def count_the_rest(self) -> None:
        """For the report of an interrupted race: count each candidate as far as it has got."""
        while True:
            begun = [self._results.keys() & self._next_keys(n) for n in range(len(self.names))]
            if not (players := self._next_up(self.standing.needed[0] & list(map(bool, begun)))):
                return
            self._count(players)

    def wanted(self) -> Iterator[Key]:
        """The episodes to play again, and then round by round those needed, cheapest first."""
        entered = self.race.entered[0]
        for key in self._to_repeat:  # a dropped candidate's are no loss, if the race goes on
            if entered[self.names.index(key.pattern)] or entered.sum() < 2:
                yield key
        aside = Counter(key.pattern for key in self._to_repeat if self._counted[key].unfinished)

        def queue(player: int) -> Iterator[tuple[int, float, int, list[Key]]]:
            delay = _DELAY * aside[self.names[player]]
            cost = self.standing.cost[0, player]
            if np.isnan(cost):  # as in the first round
                cost = _USUALLY_CHEAP.get(self.names[player], 0)
            for number in range(self.race.played[0, player], len(self.rounds)):
                yield number + delay, cost, player, self._keys(player, number)

        for *_, keys in heapq.merge(*map(queue, np.flatnonzero(self.standing.needed[0]).tolist())):
            yield from keys

    def by_round(self, player: int) -> list[list[Result]]:
        """A candidate's counted results, round by round."""
        return [self._round(player, number) for number in range(self.race.played[0, player])]

    def _restart(self) -> None:
        shape = (1, len(self.rounds), len(self.names))
        tables = np.zeros(shape), np.zeros(shape), np.zeros((*shape, len(self.names)))
        self.race = Race(*tables, self.margin / 100)
        self.standing = self.race.standing()
        self.counted: list[list[Result]] = [[] for _ in self.names]  # what the standing rests on
        self._counted: dict[Key, Result] = {}
        self._to_repeat: list[Key] = []  # of those, the errors and the unfinished

    def _next_up(self, needed: Array) -> list[int]:
        return list(map(int, np.flatnonzero(self.race.next_up(needed[None]))))

    def _keys(self, player: int, number: int) -> list[Key]:
        return [
            Key(task["condition"], self.names[player], task["round"], task["id"], seed)
            for tasks in self.rounds[number : number + 1]
            for task in tasks
            for seed in self.seeds
        ]

    def _next_keys(self, player: int) -> list[Key]:
        return self._keys(player, self.race.played[0, player])

    def _round(self, player: int, number: int) -> list[Result]:
        return [self._counted.get(key, ABSENT) for key in self._keys(player, number)]

    def _count(self, players: list[int]) -> None:
        """Count one round. Its seeds, and its questions from one template, are averaged."""
        race, everyone = self.race, range(len(self.names))
        number = race.played[0, players[0]]
        for key in (key for player in players for key in self._keys(player, number)):
            self._counted[key] = result = self._results.get(key, ABSENT)
            self.counted[self.names.index(key.pattern)].append(result)
            self._to_repeat += [key] if result.error or result.unfinished else []
        results = [self._round(player, number) for player in everyone]
        race.scores[0, number] = [mean(each.score for each in own) for own in results]
        race.costs[0, number] = [mean(each.cost for each in own) for own in results]
        race.leads[0, number] = [[_greatest_lead(b, a) for b in results] for a in results]
        race.play(np.isin([everyone], players))
        never_scored = np.isnan(race.standing().score[0])
        for player in players:
            too_long = number == 0 and all(each.too_long for each in results[player])
            race.entered[0, player] = not (
                too_long or (never_scored[player] and number + 1 >= _TRIES)
            )
        self.standing = race.standing()


def _greatest_lead(own: Sequence[Result], other: Sequence[Result]) -> float:
    """The most by which some results may beat another candidate's on the same questions."""
    return mean(
        0 if one.open_answer and one.open_answer == two.open_answer else one.most - two.least
        for one, two in zip(own, other, strict=True)
    )
