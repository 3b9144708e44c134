"""What the embedded engine's prefix cache saves, on the requests of a real run."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from kestrel_bench._log import Log, read_run
from kestrel_bench._models import files
from kestrel_bench._models.embedded import open_embedded, prompt_for
from kestrel_bench._models.llama import Llama, library
from kestrel_bench._models.model import Json, ModelChoice
from kestrel_bench._models.prefix_cache import shared_length
from kestrel_bench._models.template import chat_template
from kestrel_bench._progress import say
from kestrel_bench._records import request_of

_Rows = Iterator[tuple[str, str]]
_TEAMS = ("subagents", "handoffs", "router")


def floor(run: Path, model: str) -> _Rows:
    """The tokens that the run's questions round read, over those of all its distinct prefixes."""
    calls = [each for record in _questions(run) for each in _answered_calls(record)]
    prompts = sorted(_prompts(model, [request for request, _ in calls]))
    shared = sum(shared_length(*pair) for pair in pairwise(prompts))
    sent = sum(map(len, prompts))
    if sent != sum(usage["prompt_tokens"] for _, usage in calls):
        raise RuntimeError(f"{run} was not made with {model} and today's template")
    read = sent - sum(usage["cached_tokens"] for _, usage in calls)
    yield (
        f"Prompt tokens read, of {sent:,} sent in {len(calls)} calls",
        f"{read:,}, or {read / (sent - shared):.3f} times the floor of {sent - shared:,}",
    )


def replay(run: Path, model: str, tasks: Sequence[str]) -> _Rows:
    """The teams' requests for some tasks, from cold: ours, a plain loop, and ours with --exact."""
    sample = [r for r in _questions(run) if r["pattern"] in _TEAMS and r["task"] in tasks]
    requests = [request for record in sample for request, _ in _answered_calls(record)]
    file, context = files.resolve(model, say), read_run(run)["model"]["context"]

    def ours(exact: bool) -> tuple[float, list[Json], int]:
        choice = ModelChoice(ctx=context, exact=exact)
        with open_embedded(file.path, file.name, file.sha256, choice) as engine:
            start = time.perf_counter()
            replies = [engine.complete(request) for request in requests]
            return time.perf_counter() - start, replies, engine.details["threads"]

    seconds, cached, threads = ours(exact=False)
    yield f"Replay of {len(requests)} requests, cached", _work(seconds, cached)

    prompts = _prompts(model, requests)
    settings = {"n_ctx": context, "n_threads": threads, "n_threads_batch": threads}
    with closing(library().Llama(str(file.path), verbose=False, **settings)) as loop:
        start = time.perf_counter()
        plain = [
            loop.create_completion(prompt, max_tokens=request["max_tokens"], temperature=0)
            for prompt, request in zip(prompts, requests, strict=True)
        ]
        baseline = time.perf_counter() - start
    ratio = f"; cached is {seconds / baseline:.2f} of it"
    yield "Replay, plain llama-cpp-python loop", _work(baseline, plain) + ratio

    seconds, exact, _ = ours(exact=True)
    differing = sum(a["choices"] != b["choices"] for a, b in zip(cached, exact, strict=True))
    yield "Replay, --exact", _work(seconds, exact)
    yield "Replies that differ between cached and --exact", f"{differing} of {len(requests)}"


def _questions(run: Path) -> Iterator[Json]:
    return (r for r in Log(run) if r["round"] == "questions" and not r["stale"])


def _answered_calls(record: Json) -> Iterator[tuple[Json, Json]]:
    return ((request_of(record, call), call["usage"]) for call in record["calls"] if call["reply"])


def _prompts(model: str, requests: Sequence[Json]) -> list[list[int]]:
    with closing(Llama(files.resolve(model, say).path, 256, 1)) as llama:
        template = chat_template(llama.template)
        return [prompt_for(llama, template, request, thinking=False)[1] for request in requests]


def _work(seconds: float, replies: Sequence[Json]) -> str:
    return f"{seconds:.0f} s, {sum(r['usage']['completion_tokens'] for r in replies):,} written"
