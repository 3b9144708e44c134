"""--budget, checked before every call.

In tokens or money, a call starts only if its worst cost fits beside that of the calls in flight.
In time, no call starts after the deadline.
"""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from kestrel_bench.core.client import Exchange
from kestrel_bench.core.errors import CallFailed, Paused, UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.prices import Prices, dollars
from kestrel_bench.core.progress import say
from kestrel_bench.core.replies import Usage, read_usage
from kestrel_bench.core.text import count
from kestrel_bench.runs.settings import Budget, Unit

_TEMPLATE_TOKENS = 400  # more than a chat template adds to a request, beyond the bytes of its JSON


class Meter:
    """What one command has spent. With no budget it allows everything."""

    def __init__(self, budget: Budget | None, prices: Prices) -> None:
        self.limit, self.unit = (budget.limit, budget.unit) if budget else (math.inf, "seconds")
        if self.unit == "dollars" and "main" not in prices:
            raise UsageError("a budget in money needs --price IN OUT, in dollars a million tokens")
        self._prices, self._start = prices, time.monotonic()
        self._counted = 0.0
        self._in_flight: list[float] = []  # the worst that each may cost
        self._changed = threading.Condition()
        # What the server adds to a prompt. A host may add a lot, so the first call goes alone.
        self._added_tokens, self._has_answered = _TEMPLATE_TOKENS, False
        self._warned = False
        self._refused_cost: float | None = None  # the worst case of the call that didn't fit

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start if self.unit == "seconds" else self._counted

    @property
    def exhausted(self) -> bool:
        return self._refused_cost is not None or self.spent >= self.limit

    def seconds_left(self) -> float:
        """Until the budget is gone, at the pace so far."""
        elapsed = time.monotonic() - self._start
        return max(0.0, elapsed * (self.limit / self.spent - 1)) if self.spent else math.inf

    def guard(self, models: Mapping[str, Model]) -> dict[str, Model]:
        """The same models, with each call checked against the budget."""

        def complete(role: str, body: Json) -> Json:
            return self.spend({**body, "model": role}, partial(models[role].complete, body))

        return {role: replace(m, complete=partial(complete, role)) for role, m in models.items()}

    def spend(self, request: Json, attempt: Callable[[], Json]) -> Json:
        """Make one attempt at a call once the budget covers it, or raise `Paused`."""
        if self.unit == "seconds":
            if self.exhausted:
                raise Paused
            return attempt()
        size = len(json.dumps(request, ensure_ascii=False).encode(errors="replace"))
        worst, usage, billed = self._reserve(request, size), None, True
        try:
            response = attempt()
            usage = read_usage(response)
            return response
        except CallFailed as failure:
            usage, billed = read_usage({"usage": failure.usage}), failure.may_be_billed
            raise
        finally:
            with self._changed:
                self._settle(request["model"], size, usage or Usage(), worst if billed else 0)
                self._in_flight.remove(worst)
                self._changed.notify_all()

    def cost(self, request: Json, exchange: Exchange) -> float:
        """What a call cost with its retries, as far as the server counted."""
        if self.unit == "seconds":
            return exchange.seconds
        usages = [exchange.usage, *(read_usage({"usage": u}) for u in exchange.retried_usage)]
        return sum(self._cost(request.get("model", "main"), usage) or 0 for usage in usages)

    def summary(self) -> str:
        """A sentence on what this command spent, and on the call that it couldn't afford."""
        spent = f"spent {amount(self.spent, self.unit)} of {self}"
        if self._refused_cost:
            spent += f", and the next call could have cost {amount(self._refused_cost, self.unit)}"
        return f"{'Stopped at the budget: this' if self.exhausted else 'This'} command {spent}."

    def __str__(self) -> str:
        return amount(self.limit, self.unit)

    def _reserve(self, request: Json, size: int) -> float:
        """Calls in flight mostly cost less than their worst, so wait for them before giving up."""
        role, limit = request["model"], request["max_tokens"] * request.get("n", 1)
        with self._changed:
            while self._refused_cost is None:
                sent = size + self._added_tokens  # no token is shorter than a byte
                cases = Usage(sent, limit), Usage(sent, limit, cache_write_tokens=sent)
                worst = max(self._cost(role, usage) or 0 for usage in cases)
                fits = self._counted + sum(self._in_flight) + worst <= self.limit
                if fits and (self._has_answered or not self._in_flight):
                    self._in_flight.append(worst)
                    return worst
                if self._in_flight:
                    self._changed.wait()
                else:
                    self._refused_cost = worst
                    self._changed.notify_all()
        raise Paused

    def _settle(self, role: str, size: int, usage: Usage, if_uncounted: float) -> None:
        if (cost := self._cost(role, usage)) is None and if_uncounted and not self._warned:
            self._warned = True
            say("warning: a call came back with no token counts, so the budget assumes the worst.")
        self._counted += if_uncounted if cost is None else cost
        self._added_tokens = max(self._added_tokens, 2 * ((usage.prompt_tokens or 0) - size))
        self._has_answered |= cost is not None or bool(if_uncounted)

    def _cost(self, role: str, usage: Usage) -> float | None:
        if self.unit == "dollars":
            return self._prices[role].of_usage(usage) if role in self._prices else None
        return usage.total_tokens


def amount(value: float, unit: Unit) -> str:
    """Such as "$0.25", "900 tokens" or "15 min"."""
    if unit != "seconds":
        return dollars(value) if unit == "dollars" else count(round(value), "token")
    if value < 2 * 3600:
        return f"{value:.0f} s" if value < 120 else f"{value / 60:.0f} min"
    return f"{value / 3600:,.1f} h"
