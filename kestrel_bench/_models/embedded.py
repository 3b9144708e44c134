"""The embedded engine: a GGUF file served inside this process by llama-cpp-python."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import cycle, islice
from pathlib import Path

from kestrel_bench._errors import ModelFault, UsageError
from kestrel_bench._models.llama import Llama, library
from kestrel_bench._models.model import Json, Model, ModelChoice
from kestrel_bench._models.prefix_cache import PrefixCache
from kestrel_bench._models.template import SEAM, chat_template, render
from kestrel_bench._models.tool_calls import parse_reply

ADAPTER = 1  # raise it when a change to rendering, sampling or parsing can change a reply
_REPLIES = 256
_GUESSES = ((96, 31), (32, 7), (10, 3))  # tokens matched, tokens guessed; CPU kernels work in fours


@contextmanager
def open_embedded(path: Path, name: str, sha256: str, choice: ModelChoice) -> Iterator[Model]:
    """Load the model. Leaving the context aborts a call in flight, then frees the memory."""
    with closing(Llama(path, choice.ctx, _threads())) as llama:
        template = chat_template(llama.template)
        cache = None if choice.exact else PrefixCache(llama, _cache_budget(path))
        engine = _Engine(name, llama, template, cache, choice.thinking)
        try:
            yield Model(
                name=name,
                server="embedded",
                identity={
                    "sha256": sha256,
                    "engine": "embedded",
                    "build": f"llama-cpp-python {library().__version__}",
                    "template": hashlib.sha256(template.encode()).hexdigest(),
                    "adapter": ADAPTER,
                    "context": llama.context,
                    "thinking": choice.thinking,
                    "exact": choice.exact,
                },
                details={
                    "gpu_layers": llama.gpu_layers,
                    "layers": llama.layers,
                    "threads": llama.threads,
                    "batch": llama.batch,
                    "vector_instructions": llama.vector_instructions,
                },
                context=llama.context,
                slots=1,
                complete=engine.complete,
                activity=lambda: engine.activity,
            )
        finally:
            engine.stop()


def prompt_for(llama: Llama, template: str, request: Json, thinking: bool) -> tuple[str, list[int]]:
    """What the model reads for a request, as text and as tokens."""
    text = render(template, request, thinking, llama.bos, llama.eos, llama.controls.values())
    if llama.adds_bos and not text.startswith(llama.bos):
        text = llama.bos + text
    return text, [token for part in text.split(SEAM) for token in llama.tokenize(part)]


class _Engine:
    def __init__(
        self, name: str, llama: Llama, template: str, cache: PrefixCache | None, thinking: bool
    ) -> None:
        self._name = name
        self._llama = llama
        self._template = template
        self._cache = cache
        self._thinking = thinking
        # The very same request, seed included, would only get the same reply again.
        self._replies: dict[object, list[int]] = {}  # the least recently used comes first
        self._lock = threading.Lock()
        self.activity = ""

    def complete(self, request: Json) -> Json:
        with self._lock:
            self._llama.check_open()
            try:
                return self._complete(request)
            finally:
                self.activity = ""

    def stop(self) -> None:
        """Return once no call is using the model, and none will."""
        self._llama.abort()
        while True:
            try:
                with self._lock:
                    self._cache = None
                    return
            except KeyboardInterrupt:  # freeing the model under a running call would crash
                continue

    def _complete(self, request: Json) -> Json:
        llama = self._llama
        text, prompt = prompt_for(llama, self._template, request, self._thinking)
        if not prompt:
            raise UsageError("The chat template gave an empty prompt; check KESTREL_CHAT_TEMPLATE")
        room = llama.context - len(prompt)
        if room <= 0:
            raise ModelFault(
                "context_overflow",
                f"the prompt has {len(prompt)} tokens and the context holds {llama.context}",
            )
        started = time.perf_counter()
        limit = min(room, request.get("max_tokens") or room)
        asked = (
            array("i", prompt).tobytes(),
            limit,
            request.get("temperature"),
            request.get("seed"),
        )
        reply = self._replies.pop(asked, None)
        cached = len(prompt) if reply else self._read(prompt)
        read = time.perf_counter()
        reply = reply or self._write(request, limit)
        if self._cache:
            self._replies[asked] = reply
            if len(self._replies) > _REPLIES:
                del self._replies[next(iter(self._replies))]
        ended = llama.ends_reply(reply[-1])
        message = parse_reply(
            llama.text(reply[:-1] if ended else reply),
            request.get("tools") or [],
            thinking=text.rstrip().endswith("<think>"),
            turn=len(request["messages"]),
        )
        reason = "length" if not ended else "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": "embedded",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self._name,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": len(reply),
                "total_tokens": len(prompt) + len(reply),
                "prompt_tokens_details": {"cached_tokens": cached},
            },
            "timings": {
                "cache_n": cached,
                **_timing("prompt", len(prompt) - cached, read - started),
                **_timing("predicted", len(reply), time.perf_counter() - read),
            },
        }

    def _read(self, prompt: list[int]) -> int:
        """Read the prompt, and return how many of its tokens came from the cache."""
        llama, cache = self._llama, self._cache
        cached = cache.resume(prompt) if cache else 0
        llama.rewind(cached)
        for stop in [*(cache.save_points(prompt) if cache else []), len(prompt)]:
            while (done := len(llama.tokens)) < stop:
                self.activity = f"reading {done}/{len(prompt)}"
                llama.read(prompt[done : min(stop, done + llama.batch)])
            if cache and stop < len(prompt):
                cache.save()
        return cached

    def _write(self, request: Json, limit: int) -> list[int]:
        llama = self._llama
        with llama.sampler(request.get("temperature") or 0, request.get("seed") or 0) as sample:
            reply = [sample(-1)]
            while len(reply) < limit and not llama.ends_reply(reply[-1]):
                self.activity = f"wrote {len(reply)}"
                # Reading tokens together is faster than writing them one by one. So where the
                # reply repeats earlier text, a guess at its next tokens is read along, and kept
                # only as far as the model itself picks the same.
                room = limit - len(reply) - 1 if self._cache and llama.rewinds else 0
                guess = _guess([*llama.tokens, reply[-1]], room)
                known = len(llama.tokens)
                llama.read([reply[-1], *guess], sample_each=True)
                for index, guessed in enumerate([*guess, None]):
                    reply.append(sample(index))
                    if reply[-1] != guessed or llama.ends_reply(reply[-1]):
                        break
                llama.rewind(known + index + 1)
        return reply


def _guess(tokens: list[int], room: int) -> list[int]:
    """What followed the last time that the text ended as it does now. A longer match dares more."""
    text = "".join(map(chr, tokens)) if room else ""
    for matched, size in _GUESSES:
        if len(text) > matched and (at := text.rfind(text[-matched:], 0, -1)) >= 0:
            return list(islice(cycle(tokens[at + matched :]), min(size, room)))
    return []


def _timing(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": round(seconds * 1000, 1),
        f"{phase}_per_second": round(tokens / max(seconds, 1e-6), 1),
    }


def _threads() -> int:
    import psutil

    if text := os.environ.get("KESTREL_THREADS"):
        if not (text.isdecimal() and 0 < int(text) <= 512):
            raise UsageError(f"KESTREL_THREADS is {text!r}; set it to a number from 1 to 512")
        return int(text)
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def _cache_budget(path: Path) -> int:
    import psutil

    # The mapped weights count as available, but pushing them out would cost more than it saves.
    return max(0, int(psutil.virtual_memory().available) - path.stat().st_size) // 3
