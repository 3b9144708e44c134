"""--estimate: what a run will cost.

Each episode's cost is guessed from its first request. The guess is then scaled by how far such
guesses were off for the most similar episodes in the log.
"""

import json
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from kestrel_bench.core.episode import Episode
from kestrel_bench.core.log import Log
from kestrel_bench.core.prices import Price, Prices, money
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Key, Record
from kestrel_bench.core.task import Grade, Task
from kestrel_bench.core.text import count, table, wrapped
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.budget import amount
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import Planned, Stage
from kestrel_bench.runs.players import Players
from kestrel_bench.runs.reuse import resume
from kestrel_bench.runs.settings import Budget, Unit
from kestrel_bench.suites.documents import tokens_in

Costs = Mapping[Unit, float | None]  # of an episode; its seconds are those of its calls, added up
Logged = Mapping[Key, tuple[Planned, Costs]]

_REPLY = 1 / 10  # of the reply limit, is what a call is guessed to write
_CALLS = 4  # a turn, where the first call can't be the last
_DOCUMENTS = 3  # that such a turn reads
_UNSEEN = 3.0  # the factor by which a guess may be off where the log has nothing like it
_SPREAD = 0.8  # of an episode's cost, as a share of the mean, until the log shows otherwise
_DRIFT = 0.15  # of a machine's speed, which more episodes don't average out
_NAMES: Mapping[Unit, str] = {"tokens": "Tokens", "seconds": "Time", "dollars": "Money"}


class Speed(NamedTuple):
    """Seconds a token. With a log only their ratio matters."""

    read: float = 0.1
    written: float = 1.0


class Range(NamedTuple):
    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Forecast:
    so_far: Mapping[Unit, float]
    to_come: Mapping[Unit, Range]  # a unit that is unknown is left out
    unseen: int  # episodes to come whose pattern has none in the log for that round and condition


def logged_costs(
    log: Log,
    others: Sequence[Log],
    plan: Plan,
    episodes: Sequence[Planned],
    stage: Stage,
    can_grade: bool,
    prices: Prices,
) -> Logged:
    """The episodes that a run would get with no call, asked for or not. Nothing is written."""
    costs = {record.key: (plan.find(record), _costs(record, prices)) for record in log}

    def note(record: Record) -> None:
        costs[record.key] = plan.find(record), _costs(record, prices)

    kept = resume(log, others, plan, episodes, stage, can_grade, note, bool).kept
    return {key: (planned, own) for key, (planned, own) in costs.items() if planned and key in kept}


def _costs(record: Record, prices: Prices) -> Costs:
    sent, written = record.prompt_tokens, record.completion_tokens
    tokens = None if sent is None or written is None else sent + written
    return {"tokens": tokens, "seconds": record.seconds, "dollars": money(record, prices)}


def estimate(
    players: Players,
    stage: Stage,
    episodes: Sequence[Planned],
    logged: Logged,
    prices: Prices,
    budget: Budget | None,
) -> str:
    left = sum(planned.key not in logged for planned in episodes)
    speed = _probe(players, stage) if left and not logged else Speed()
    jobs = min(players.jobs, len(episodes)) or 1
    found = forecast(stage, episodes, logged, prices, speed, jobs)
    rows = [["Episodes", f"{len(episodes) - left:,}", f"{left:,}", f"{len(episodes):,}"]]
    if stage.experiment.steer and left:
        rows[0][2:] = (f"at most {number}" for number in rows[0][2:])
    for unit, name in _NAMES.items():
        if (coming := found.to_come.get(unit)) is not None:
            done = found.so_far[unit]
            whole = Range(*(done + value for value in coming))
            rows.append(
                [name, *(_shown(r, unit) for r in (Range(done, done, done), coming, whole))]
            )
        else:
            rows.append([name, *["unknown"] * 3])
    notes = " ".join(_basis(found, len(logged), jobs, prices, budget)) if left else ""
    if stage.experiment.steer and left:
        notes += " These figures are for every episode, and this run stops as soon as it can."
    cells = table(rows, ["", "So far", "Still to play", "Whole run"], markdown=False)
    return f"{cells}\n\n{wrapped(notes)}".rstrip()


def forecast(
    stage: Stage,
    episodes: Sequence[Planned],
    logged: Logged,
    prices: Prices,
    speed: Speed | None,
    jobs: int,
) -> Forecast:
    known = {planned.key: planned for planned, _ in logged.values()}
    every = {planned.key: planned for planned in episodes} | known
    dearest = max(prices.values(), key=lambda price: price.sent + price.written, default=None)
    guesses = {key: _guess(stage, p, speed, dearest) for key, p in every.items()}
    so_far, to_come = {}, {}
    for unit in _NAMES:
        guessed = {key: value for key, own in guesses.items() if (value := own[unit]) is not None}
        if len(guessed) < len(guesses):
            continue
        seen = {key: cost for key, (_, own) in logged.items() if (cost := own[unit]) is not None}
        share = 1 / jobs if unit == "seconds" else 1
        so_far[unit] = share * sum(
            seen.get(p.key, guessed[p.key]) for p in episodes if p.key in known
        )
        coming = _scaled(guessed, seen, every.keys() - known, _DRIFT * (unit == "seconds"))
        to_come[unit] = Range(*(share * value for value in coming))
    cells = set(map(_cell, known))
    return Forecast(so_far, to_come, sum(_cell(key) not in cells for key in every))


def _guess(stage: Stage, planned: Planned, speed: Speed | None, price: Price | None) -> Costs:
    task, request = planned.task, stage.first_request(planned) or {"messages": []}
    texts = [str(message.get("content")) for message in request["messages"]]
    opening = sum(map(tokens_in, [*texts, *map(json.dumps, request.get("tools", ()))]))
    sizes = [tokens_in(document.text) for document in task.suite.documents]
    fetched = min(sum(sizes), _DOCUMENTS * fmean(sizes)) if opening < sum(sizes) else 0
    turns = len(task.turns) or 1
    direct = sizes and not (fetched or "tools" in request)
    calls = turns * (1 if direct else min(_CALLS, task.max_calls))
    written = calls * _REPLY * task.max_tokens / (1 if direct else 2)  # a tool call is short
    sent = calls * opening + turns * fetched + written * (calls - 1) / 2
    # What stands before the user's turn is the same for every task, and so is cached.
    read = min(sent, sum(map(tokens_in, texts[-1:])) * calls + fetched / 2)
    costs: dict[Unit, float | None] = {"tokens": sent + written, "seconds": None, "dollars": None}
    if speed:
        costs["seconds"] = read * speed.read + written * speed.written
    if price:
        costs["dollars"] = price.of(sent, sent - read, written)
    return costs


def _scaled(
    guessed: Mapping[Key, float], seen: Mapping[Key, float], todo: Iterable[Key], drift: float
) -> Range:
    """A ratio estimate, with two standard errors each way."""
    ratios: defaultdict[object, list[Key]] = defaultdict(list)
    for key in filter(guessed.get, seen):
        for pool in _pools(key):
            ratios[pool].append(key)
    sampled = variance = unsampled = 0.0
    for cell, keys in grouped(sorted(todo), _cell).items():
        like = next(filter(None, map(ratios.get, _pools(cell))), [])
        ratio = (
            sum(map(seen.__getitem__, like)) / sum(map(guessed.__getitem__, like)) if like else 1
        )
        total = ratio * sum(map(guessed.__getitem__, keys))
        if cell not in ratios:
            unsampled += total
        elif total:
            misses = sum((seen[key] / guessed[key] / ratio - 1) ** 2 for key in like)
            spread = (misses + 3 * _SPREAD**2) / (len(like) + 2)
            sampled += total
            variance += total**2 * spread * (1 / len(like) + 1 / len(keys))
    factor = math.exp(2 * math.hypot(math.sqrt(variance) / sampled, drift)) if sampled else 1
    low, high = sampled / factor + unsampled / _UNSEEN, sampled * factor + unsampled * _UNSEEN
    return Range(sampled + unsampled, low, high)


def _cell(key: Key) -> Key:
    return key._replace(task="", seed=0)


def _pools(key: Key) -> tuple[object, ...]:
    """From the most alike to the least."""
    return _cell(key), (key.pattern, key.round), (key.pattern,), ()


def _probe(players: Players, stage: Stage) -> Speed | None:
    """Two calls in each of up to 16 slots at once, since a busy server is slower at each."""
    say("Timing the server with a few small calls.")
    done = Grade(ending="answered", score=1)
    probe = replace(stage.experiment, patterns={"probe": _write_and_read}, grade=lambda *_: done)
    job = replace(stage, experiment=probe), Planned("probe", Task(id="probe", round=""), 0, {})
    futures = [players.submit(*job) for _ in range(min(players.jobs, 16))]
    played = [future.result() for future in futures]
    if error := next((each.error for each in played if each.error), None):
        raise error
    writing, reading = zip(*(each.record.calls for each in played), strict=True)
    if not all(c.usage.prompt_tokens and c.usage.completion_tokens for c in writing + reading):
        return None
    read = fmean(call.seconds / call.usage.prompt_tokens for call in reading)
    # The writing call has a prompt to read too, which on a CPU can take as long.
    seconds = sum(max(c.seconds - read * c.usage.prompt_tokens, c.seconds / 2) for c in writing)
    return Speed(read, seconds / sum(call.usage.completion_tokens for call in writing))


def _write_and_read(episode: Episode) -> None:
    for text, limit in ("Count from 1 to 100.", 48), ("Parcels go by weight and zone. " * 30, 1):
        # A new start each time, so that no cache has it.
        messages = [{"role": "user", "content": f"Note {uuid.uuid4().hex[:4]}. {text}"}]
        episode.client.create(messages=messages, **{**episode.sampling, "max_tokens": limit})


def _shown(values: Range, unit: Unit) -> str:
    exact = values.low == values.high
    expected, low, high = (
        amount(value if exact else float(f"{value:.2g}"), unit).removesuffix(" tokens")
        for value in values
    )
    return expected if exact else f"{expected} ({low} to {high})"


def _basis(
    found: Forecast, logged: int, jobs: int, prices: Prices, budget: Budget | None
) -> Iterator[str]:
    if not logged:
        yield "This is a rough guess from the prompts and a probe. Twenty episodes would narrow it."
    else:
        yield f"This is from {count(logged, 'logged episode')}."
        if found.unseen:
            yield f"The log has nothing like {found.unseen:,} of those to come, which are guessed."
    yield f"Time is for {count(jobs, 'call')} at once."
    if not prices:
        yield "--price IN OUT adds the money."
    if budget and (coming := found.to_come.get(budget.unit)):
        share = budget.limit / max(coming.expected, budget.limit)
        yield f"The budget covers about {share:.0%} of what is still to play."
