"""--estimate: what a run will cost.

Each episode's cost is guessed from its first request. The guess is then scaled by how far such
guesses were off for the same pattern's episodes in the log.
"""

import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from kestrel_bench.core.client import Client
from kestrel_bench.core.log import Log
from kestrel_bench.core.prices import Prices, money, prices_of
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.core.text import count, table, wrapped
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.budget import amount
from kestrel_bench.runs.command import Command
from kestrel_bench.runs.loop import Loop
from kestrel_bench.runs.plan import Plan
from kestrel_bench.runs.play import Planned, RunConfig, texts_in
from kestrel_bench.runs.resume import resume
from kestrel_bench.runs.settings import Unit
from kestrel_bench.suites.documents import tokens_in

Costs = Mapping[Unit, float | None]  # of an episode; its seconds are those of its calls, added up
Logged = Sequence[tuple[Planned, Costs]]

_REPLY = 1 / 10  # the share of its reply limit that a call is guessed to write
_CALLS = 4  # in a turn that takes more than one
_DOCUMENTS = 3  # read in such a turn
_UNSEEN = 3.0  # the factor by which a guess may be off where the log has nothing like it
_SPREAD = 2.0  # that factor after one such episode; more episodes narrow it
_NAMES: Mapping[Unit, str] = {"tokens": "Tokens", "seconds": "Time", "dollars": "Money"}


class Speed(NamedTuple):
    """Seconds a token. With a log only their ratio matters."""

    read: float = 0.1
    written: float = 1.0


class Range(NamedTuple):
    expected: float
    low: float
    high: float


def estimate(command: Command, loop: Loop) -> str:
    """A table of what is played and what is still to play, and a line on what it rests on."""
    plan, config, prices = command.plan, command.config, prices_of(command.header)
    logged: list[tuple[Planned, Costs]] = []
    for record in resume(command, loop.episodes, append=lambda record: None):
        loop.skip(record)
        logged += _logged(plan, [record], prices)
    todo, asked = loop.todo(), {planned.key for planned in plan.episodes}
    so_far = [costs for planned, costs in logged if planned.key in asked]
    speed = _probe(command) if todo and not logged else Speed()
    jobs = min(config.jobs, len(so_far) + len(todo)) or 1
    to_come = forecast(config, todo, logged, prices, speed)
    most = "at most " if config.experiment.steer and todo else ""
    episodes = [f"{len(so_far):,}", f"{most}{len(todo):,}", f"{most}{len(so_far) + len(todo):,}"]
    rows = [["Episodes", *episodes]]
    for unit, name in _NAMES.items():
        if (coming := to_come.get(unit)) is None or (unit == "dollars" and not prices):
            rows.append([name, *["unknown"] * 3])
            continue
        spent, at_once = sum(costs[unit] or 0 for costs in so_far), jobs if unit == "seconds" else 1
        ranges = ([spent] * 3, coming, [spent + value for value in coming])
        rows.append([name, *(_as_text([v / at_once for v in each], unit) for each in ranges)])
    notes = [
        f"This is from {count(len(logged), 'logged episode')}."
        if logged
        else "This is a rough guess from the prompts and a probe. Twenty episodes would narrow it.",
        f"Time is for {count(jobs, 'call')} at once.",
        "" if prices else "--price IN OUT adds the money.",
        "These figures are for every episode, and this run stops as soon as it can." * bool(most),
    ]
    if (limit := command.meter.limit) < math.inf and (coming := to_come.get(command.meter.unit)):
        needed = coming.expected / (jobs if command.meter.unit == "seconds" else 1)
        notes.append(f"The budget covers about {limit / max(needed, limit):.0%} of what is left.")
    cells = table(rows, ["", "So far", "Still to play", "Whole run"], markdown=False)
    return f"{cells}\n\n{wrapped(' '.join(filter(None, notes)))}" if todo else cells


def time_for(other: Plan, command: Command) -> str:
    """How long another plan might take at this run's pace; empty if the run has made no call.

    Longer documents bring longer replies too, so time is taken to grow with all of the tokens.
    """
    done = (record for record in Log(command.folder) if record.calls)  # the unfinished ones too
    logged = _logged(command.plan, done, {})
    timed: Logged = [(planned, {**costs, "tokens": costs["seconds"]}) for planned, costs in logged]
    seconds = forecast(command.config, other.episodes, timed, {}, None)["tokens"].expected
    seconds /= command.config.jobs
    guess = [seconds, seconds / _UNSEEN, seconds * _UNSEEN]
    return f"very roughly {_as_text(guess, 'seconds')}" if timed else ""


def forecast(
    config: RunConfig, todo: Sequence[Planned], logged: Logged, prices: Prices, speed: Speed | None
) -> dict[Unit, Range]:
    """The cost of `todo`. A unit that can't be guessed is left out."""
    seen = [(planned, _guess(config, planned, speed, prices), costs) for planned, costs in logged]
    totals = {unit: Range(0, 0, 0) for unit in _NAMES if speed or unit != "seconds"}
    for kind, own in grouped(todo, _kind).items():
        guesses = [_guess(config, planned, speed, prices) for planned in own]
        alike = [each for each in seen if _kind(each[0]) == kind]
        factor = 1.15 * _SPREAD ** (2 / math.sqrt(len(alike) + 3)) if alike else _UNSEEN
        for unit, total in totals.items():
            pairs = [
                (g[unit], c) for _, g, costs in alike or seen if (c := costs[unit]) is not None
            ]
            guessed = sum(guess for guess, _ in pairs)
            ratio = sum(cost for _, cost in pairs) / guessed if guessed else 1
            cost = ratio * sum(guess[unit] for guess in guesses)
            totals[unit] = Range(
                total.expected + cost, total.low + cost / factor, total.high + cost * factor
            )
    return totals


def _kind(planned: Planned) -> tuple[str, str, str]:
    return planned.pattern, planned.task.round, planned.task.condition


def _logged(plan: Plan, records: Iterable[Record], prices: Prices) -> Logged:
    return [
        (planned, {"tokens": r.tokens, "seconds": r.seconds, "dollars": money(r, prices)})
        for r in records
        if (planned := plan.find(r))
    ]


def _guess(
    config: RunConfig, planned: Planned, speed: Speed | None, prices: Prices
) -> dict[Unit, float]:
    task, request = planned.task, config.first_request(planned) or {"messages": []}
    texts = texts_in(request)
    opening = sum(map(tokens_in, texts))
    sizes = [tokens_in(document.text) for document in task.suite.documents]
    fetched = min(sum(sizes), _DOCUMENTS * fmean(sizes)) if opening < sum(sizes) else 0
    turns = len(task.turns) or 1
    direct = sizes and not (fetched or "tools" in request)
    calls = turns * (1 if direct else min(_CALLS, task.max_calls))
    written = calls * _REPLY * task.max_tokens / (1 if direct else 2)  # a tool call is short
    sent = calls * opening + turns * fetched + written * (calls - 1) / 2
    # What stands before the user's turn is the same for every task, and so is cached.
    read = min(sent, sum(map(tokens_in, texts[-1:])) * calls + fetched / 2)
    return {
        "tokens": sent + written,
        "seconds": read * speed.read + written * speed.written if speed else 0,
        "dollars": max((p.of(sent, sent - read, written) for p in prices.values()), default=0),
    }


def _probe(command: Command) -> Speed | None:
    """Two calls in each of up to 16 slots at once, since a busy server is slower at each."""
    say("Timing the server with a few small calls.")

    def write_and_read() -> Client:
        client = Client(command.live, command.config.contexts)
        for text, limit in ("Count from 1 to 100.", 48), ("Parcels go by weight. " * 40, 1):
            # A new start each time, so that no cache has it.
            messages = [{"role": "user", "content": f"Note {uuid.uuid4().hex[:4]}. {text}"}]
            client.create(messages=messages, max_tokens=limit, temperature=0)
        return client

    futures = [DaemonThreads().submit(write_and_read) for _ in range(min(command.config.jobs, 16))]
    reads, writes = [], []
    for writing, reading in (future.result().calls for future in futures):
        sent, written = writing.usage.prompt_tokens, writing.usage.completion_tokens
        if not (sent and written and reading.usage.prompt_tokens):
            return None
        reads.append(reading.exchange.seconds / reading.usage.prompt_tokens)
        # The writing call has a prompt to read too, which on a CPU can take as long.
        seconds = writing.exchange.seconds
        writes.append(max(seconds - reads[-1] * sent, seconds / 2) / written)
    return Speed(fmean(reads), fmean(writes))


def _as_text(values: Sequence[float], unit: Unit) -> str:
    exact = values[1] == values[2]
    expected, low, high = (
        amount(value if exact else float(f"{value:.2g}"), unit).removesuffix(" tokens")
        for value in values
    )
    return expected if exact else f"{expected} ({low} to {high})"
