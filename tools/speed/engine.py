"""The default engine's speed, on the logged requests of the three team patterns."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.models import engines, files, hardware, llama_server
from kestrel_bench.models.embedded.llama import Llama
from kestrel_bench.models.embedded.prefix_cache import shared_length

_Rows = Iterator[tuple[str, str]]
_TEAMS = ("subagents", "handoffs", "router")
_RELEASE = "93fb70d"
_CONTEXT, _ROUNDS = 8192, 3
_NGRAM = {"speculative.types": [6]}  # ngram-simple


@dataclass(frozen=True)
class Sample:
    model: str
    episodes: list[list[Json]]  # each one's requests


@dataclass(frozen=True)
class _Timed:
    seconds: float
    written: int
    read: int = 0
    reading: float = 0  # seconds
    prompts: Sequence[str] = ()


def sample(run: Path, model: str, tasks: Sequence[str]) -> Sample:
    """Each reply is held to its logged length, so that no chance loop decides an engine's time."""
    records = [r for r in Log(run) if r.pattern in _TEAMS and r.task in tasks and not r.stale]
    records.sort(key=lambda record: (_TEAMS.index(record.pattern), record.task))
    episodes = [
        [{**c.request, "max_tokens": c.usage.completion_tokens} for c in record.calls if c.reply]
        for record in records
    ]
    return Sample(str(files.resolve(model, say).path), episodes)


def replay(sample: Sample) -> _Rows:
    """From cold, in turns, so that a busy moment falls on all alike."""
    with TemporaryDirectory() as release:
        archive = subprocess.check_output(["git", "archive", _RELEASE, "kestrel_bench"])
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        rounds = []
        for _ in range(_ROUNDS):
            others = (_baseline(sample, engine, release) for engine in ("embedded", "plain"))
            rounds.append((_wheel(sample), *others))
            say(", ".join(f"{timed.seconds:.0f} s" for timed in rounds[-1]))
    ours, *baselines = _medians(rounds)
    yield f"Replay of {len(ours.prompts)} requests, the wheel's server", _work(ours)
    for name, timed in zip(
        (f"{_RELEASE}'s embedded engine", "a plain loop"), baselines, strict=True
    ):
        ratio = f"; the wheel takes {ours.seconds / timed.seconds:.2f} of it"
        yield f"Replay, {name}", _work(timed) + ratio
    read, floor = median(each[0].read for each in rounds), _floor(sample.model, ours.prompts)
    yield "Prompt tokens read", f"{read:,}, or {read / floor:.2f} times the floor of {floor:,}"


def tuning(sample: Sample) -> _Rows:
    """Our settings on a CPU, and each one changed alone."""
    sizes = {f"speculative.ngram_simple.size_{key}": size for key, size in (("n", 12), ("m", 48))}
    threads = ("cpuparams.n_threads", "cpuparams_batch.n_threads")
    other = hardware.threads() // 2 or 2
    variants: dict[str, Json] = {
        "Our settings": {},
        "No speculation": {"speculative.types": [0]},
        "llama.cpp's own n-gram sizes": _NGRAM | sizes,
        f"{other} threads, not {hardware.threads()}": dict.fromkeys(threads, other),
        "Batches of 128": {"n_ubatch": 128},
        "Flash attention": {"flash_attn_type": 1},
        "Weights not repacked": {"no_extra_bufts": True},
    }

    def changed(changes: Json) -> _Timed:
        with patch.dict(llama_server.SPECULATION, changes):  # it has the last word
            return _wheel(sample)

    rounds = [list(map(changed, variants.values())) for _ in range(_ROUNDS)]
    yield from zip(variants, map(_work, _medians(rounds)), strict=True)


def _medians(rounds: Sequence[Sequence[_Timed]]) -> list[_Timed]:
    return [
        sorted(each, key=lambda t: t.seconds)[_ROUNDS // 2] for each in zip(*rounds, strict=True)
    ]


def _wheel(sample: Sample) -> _Timed:
    requests = list(chain.from_iterable(sample.episodes))
    with (
        patch.object(engines, "find_program", llama_server.wheel_program),
        engines.open_model(ModelChoice(sample.model, ctx=_CONTEXT), lambda _: None) as model,
    ):
        start = time.perf_counter()
        timings = [model.complete(request)["timings"] for request in requests]
        seconds = time.perf_counter() - start
        assert model.prompt
        keys = ("predicted_n", "prompt_n", "prompt_ms")
        written, read, reading = (sum(t[key] for t in timings) for key in keys)
        return _Timed(seconds, written, read, reading / 1000, list(map(model.prompt, requests)))


def _baseline(sample: Sample, engine: str, release: str) -> _Timed:
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("baselines.py")],
        input=json.dumps({**vars(sample), "engine": engine, "context": _CONTEXT}).encode(),
        env={**os.environ, "PYTHONPATH": release},
    )
    return _Timed(*json.loads(output))


def _floor(model: str, texts: Sequence[str]) -> int:
    """The tokens of all the distinct prefixes."""
    with closing(Llama(Path(model), 256, 1)) as llama:
        prompts = sorted(map(llama.tokenize, texts))
    return sum(map(len, prompts)) - sum(shared_length(*pair) for pair in pairwise(prompts))


def _work(timed: _Timed) -> str:
    reading = f" ({timed.reading:.1f} s reading)" if timed.reading else ""
    return f"{timed.seconds:.1f} s{reading}, {timed.written:,} tokens written"
