"""What calls cost in money. Prices change no reply, so they are no part of a run's identity."""

from collections.abc import Mapping
from dataclasses import dataclass

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import UNREADABLE, LoggedCall, Record
from kestrel_bench.core.replies import Usage


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    sent: float
    written: float
    cached: float
    cache_write: float | None = None  # None is the usual 1.25 times `sent`

    def of(self, sent: float, cached: float, written: float) -> float:
        """Dollars for these tokens. `sent` includes the cached ones."""
        return ((sent - cached) * self.sent + cached * self.cached + written * self.written) / 1e6

    def of_usage(self, usage: Usage) -> float | None:
        """None if a count is missing. Where the server doesn't say what was cached, nothing was."""
        if usage.prompt_tokens is None or usage.completion_tokens is None:
            return None
        cached = min(usage.cached_tokens or 0, usage.prompt_tokens)
        stored = min(usage.cache_write_tokens or 0, usage.prompt_tokens - cached)
        extra = self.sent / 4 if self.cache_write is None else self.cache_write - self.sent
        return self.of(usage.prompt_tokens, cached, usage.completion_tokens) + stored * extra / 1e6

    def as_json(self) -> Json:
        return {name: value for name, value in vars(self).items() if value is not None}


Prices = Mapping[str, Price]  # "main", and perhaps "second"; empty if none was given


def prices_of(run: Json) -> Prices:
    """The prices that run.json holds."""
    try:
        return {
            role: Price(**{name: float(value) for name, value in price.items()})
            for role, price in (run.get("prices") or {}).items()
        }
    except UNREADABLE:
        raise UsageError("the prices in run.json can't be read; run again with --price") from None


def money(record: Record, prices: Prices) -> float | None:
    """An episode's cost in dollars, or None if a price or a count is unknown."""
    costs = [_call_money(call, prices) for call in record.calls]
    return sum(filter(None, costs), 0.0) if prices and None not in costs else None


def _call_money(call: LoggedCall, prices: Prices) -> float | None:
    if call.reply is None and call.ending == "context_overflow":  # turned away unread
        return 0.0
    price = prices.get(call.request.get("model", "main"))
    return price.of_usage(call.usage) if price else None


def dollars(amount: float) -> str:
    """To the cent, or to two significant figures for less than ten cents."""
    places = 2 if amount >= 0.1 or not amount else 1 - int(f"{amount:.1e}".partition("e")[2])
    return f"${amount:,.{places}f}"
