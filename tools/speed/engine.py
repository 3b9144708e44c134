"""The embedded engine's speed, on the requests of a real run."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, pairwise
from pathlib import Path

from kestrel_bench.core.log import Log, read_run
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import Usage
from kestrel_bench.models import files
from kestrel_bench.models.embedded.batching import LANES
from kestrel_bench.models.embedded.engine import _threads, open_embedded, prompt_for
from kestrel_bench.models.embedded.llama import Llama, Slot, Tuning, library
from kestrel_bench.models.embedded.prefix_cache import shared_length
from kestrel_bench.models.template import chat_template

_Rows = Iterator[tuple[str, str]]
_TEAMS = ("subagents", "handoffs", "router")
_EXACT_EVERY = 4  # --exact reads every prompt whole, so it gets only a share of the sample
_READ, _WRITTEN = 512, 12


def floor(run: Path, model: str) -> _Rows:
    """The tokens that the run's questions round read, over those of all its distinct prefixes."""
    calls = [each for record in _questions(run) for each in _answered_calls(record)]
    prompts = sorted(_prompts(model, [request for request, _ in calls]))
    shared = sum(shared_length(*pair) for pair in pairwise(prompts))
    sent = sum(map(len, prompts))
    if sent != sum(usage.prompt_tokens or 0 for _, usage in calls):
        raise RuntimeError(f"{run} was not made with {model} and today's template")
    read = sent - sum(usage.cached_tokens or 0 for _, usage in calls)
    yield (
        f"Prompt tokens read, of {sent:,} sent in {len(calls)} calls",
        f"{read:,}, or {read / (sent - shared):.3f} times the floor of {sent - shared:,}",
    )


def replay(run: Path, model: str, tasks: Sequence[str]) -> _Rows:
    """The teams' requests for some tasks, from cold: ours, a plain loop, and ours with --exact."""
    sample = [r for r in _questions(run) if r.pattern in _TEAMS and r.task in tasks]
    sample.sort(key=lambda record: (_TEAMS.index(record.pattern), record.task))
    episodes = [[request for request, _ in _answered_calls(record)] for record in sample]
    requests = list(chain.from_iterable(episodes))
    file, context = files.resolve(model, say), read_run(run)["model"]["context"]

    def ours(episodes: Sequence[Sequence[Json]], exact: bool) -> tuple[float, list[Json]]:
        choice = ModelChoice(ctx=context, exact=exact)
        with open_embedded(file, choice) as engine:
            start = time.perf_counter()
            with ThreadPoolExecutor(engine.slots) as pool:  # an episode's calls stay in order
                played = pool.map(lambda episode: list(map(engine.complete, episode)), episodes)
                replies = list(chain.from_iterable(played))
            return time.perf_counter() - start, replies

    seconds, cached = ours(episodes, exact=False)
    yield f"Replay of {len(requests)} requests, cached", _work(seconds, cached)

    prompts = _prompts(model, requests)
    settings = {"n_ctx": context, "n_threads": _threads(), "n_threads_batch": _threads()}
    with closing(library().Llama(str(file.path), verbose=False, **settings)) as loop:
        start = time.perf_counter()
        plain = [
            loop.create_completion(prompt, max_tokens=request["max_tokens"], temperature=0)
            for prompt, request in zip(prompts, requests, strict=True)
        ]
        baseline = time.perf_counter() - start
    ratio = f"; cached is {seconds / baseline:.2f} of it"
    yield "Replay, plain llama-cpp-python loop", _work(baseline, plain) + ratio

    _, exact = ours([requests[::_EXACT_EVERY]], exact=True)
    pairs = zip(cached[::_EXACT_EVERY], exact, strict=True)
    differing = sum(a["choices"] != b["choices"] for a, b in pairs)
    yield "Replies that differ between cached and --exact", f"{differing} of {len(exact)}"


def tuning(run: Path, model: str) -> _Rows:
    """Our settings on a CPU, and each one changed alone: the best of two rounds, in turns."""
    first = next(record for record in _questions(run) if record.pattern == "single")
    tokens = _prompts(model, [first.calls[0].request])[0][: _READ + _WRITTEN]
    threads = _threads()
    variants = {
        "Our settings": (threads, LANES, Tuning()),
        "One slot": (threads, 1, Tuning()),
        "Eight slots": (threads, 8, Tuning()),
        "Half the threads": (max(1, threads // 2), LANES, Tuning()),
        "Batches of 32": (threads, LANES, Tuning(batch=32)),
        "Batches of 512": (threads, LANES, Tuning(batch=512)),
        "Flash attention": (threads, LANES, Tuning(flash_attention=True)),
        "Weights repacked": (threads, LANES, Tuning(repack=True)),
    }
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in variants}
    for name in [*variants] * 2:
        with closing(Llama(files.resolve(model, say).path, 1024, *variants[name])) as llama:
            one, *others = llama.slots
            reading = _rate(llama, [one], tokens[:_READ], llama.batch)
            for slot in others:
                slot.restore(one.tokens, one.save())
            rates[name].append((reading, _rate(llama, llama.slots, tokens[_READ:], 1)))
    for name, rounds in rates.items():
        reading, writing = map(max, zip(*rounds, strict=True))
        yield name, f"reads {reading:.0f} and writes {writing:.1f} tokens/s"


def _rate(llama: Llama, slots: Sequence[Slot], tokens: Sequence[int], step: int) -> float:
    start = time.perf_counter()
    for at in range(0, len(tokens), step):
        llama.read(dict.fromkeys(slots, tokens[at : at + step]), sample_each=step == 1)
    return len(slots) * len(tokens) / (time.perf_counter() - start)


def _questions(run: Path) -> Iterator[Record]:
    return (r for r in Log(run) if r.round == "questions" and not r.stale)


def _answered_calls(record: Record) -> Iterator[tuple[Json, Usage]]:
    return ((call.request, call.usage) for call in record.calls if call.reply)


def _prompts(model: str, requests: Sequence[Json]) -> list[list[int]]:
    with closing(Llama(files.resolve(model, say).path, 256, 1)) as llama:
        template = chat_template(llama.template)
        return [prompt_for(llama, template, request, thinking=False)[1] for request in requests]


def _work(seconds: float, replies: Sequence[Json]) -> str:
    return f"{seconds:.0f} s, {sum(r['usage']['completion_tokens'] for r in replies):,} written"
