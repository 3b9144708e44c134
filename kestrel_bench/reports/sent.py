"""What a run's calls really asked for and who answered, which its flags alone don't say."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import as_object
from kestrel_bench.core.text import count, listed


class Sent:
    """Collects the sampling and size of the requests, and the providers of the replies."""

    def __init__(self) -> None:
        self._values: defaultdict[str, defaultdict[str, set[float]]]  # by field, then by pattern
        self._values = defaultdict(lambda: defaultdict(set))
        self._providers: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by model
        self._longest: Counter[str] = Counter()  # prompt tokens, by model

    def add(self, record: Record) -> None:
        """Take in the calls of one episode."""
        for call in record.calls:
            model = str(call.request.get("model"))
            self._longest[model] = max(self._longest[model], call.usage.prompt_tokens or 0)
            for field in ("temperature", "max_tokens"):
                if isinstance(value := call.request.get(field), (int, float)):
                    self._values[field][record.pattern].add(value)
            if isinstance(provider := as_object(call.reply).get("provider"), str):
                self._providers[model][provider] += 1

    def temperature(self, of_run: float) -> str:
        """For example "Temperature 0 (0.7 for vote)"."""
        texts = {
            pattern: " to ".join(f"{end:g}" for end in sorted({min(values), max(values)}))
            for pattern, values in self._values["temperature"].items()
        }
        return _with_exceptions("Temperature {}", f"{of_run:g}", texts)

    def reply_limit(self, of_run: int | None) -> str:
        """For example "at most 2,048 tokens a reply (99,999 for own)", or nothing if unknown."""
        limits = {pattern: max(values) for pattern, values in self._values["max_tokens"].items()}
        if not (usual := of_run or min(limits.values(), default=None)):
            return ""
        higher = {pattern: f"{limit:,}" for pattern, limit in limits.items() if limit > usual}
        return _with_exceptions("at most {} tokens a reply", f"{usual:,}", higher)

    def notes(self, run: Json) -> Iterator[str]:
        """Notes on prompts longer than the preflight tested, and on a mix of providers."""
        tested = (run.get("preflight") or {}).get("tokens")
        for model, key in (("main", "model"), ("second", "second_model")):
            if tested and self._longest[model] > tested and not run[key]["context"]:
                yield (
                    f"The {model} model's server doesn't state its context. It was tested with "
                    f"{tested:,} tokens, and prompts reached {self._longest[model]:,}, so a small "
                    "cut to the longest ones could have gone unseen."
                )
        for model, calls in sorted(self._providers.items()):
            if len(calls) > 1:
                shares = [f"{name} ({count(calls[name], 'call')})" for name in sorted(calls)]
                yield (
                    f"The {model} model's replies came from {len(calls)} providers, which may "
                    f"serve it differently: {listed(shares)}. --extra-body can choose one."
                )


def _with_exceptions(phrase: str, usual: str, by_pattern: Mapping[str, str]) -> str:
    others = [f"{text} for {name}" for name, text in sorted(by_pattern.items()) if text != usual]
    return phrase.format(usual) + (f" ({'; '.join(others)})" if others else "")
