"""The embedded engine: a GGUF file served inside this process by llama-cpp-python."""

from __future__ import annotations

import hashlib
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager

from kestrel_bench.core.errors import ModelFault, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models.embedded.batching import LANES, Batcher, Order, Written
from kestrel_bench.models.embedded.llama import DEFAULT_CONTEXT, Llama, library
from kestrel_bench.models.embedded.prefix_cache import PrefixCache
from kestrel_bench.models.embedded.render import SEAM, compile_template, render
from kestrel_bench.models.embedded.tool_calls import parse_reply
from kestrel_bench.models.files import ModelFile
from kestrel_bench.models.gguf_info import GgufInfo

ADAPTER = 1  # raise it when a change to rendering, sampling or parsing can change a reply
_REPLIES = 256
_MOST_SLOTS = 64  # each takes a place in the batch


@contextmanager
def open_embedded(file: ModelFile, choice: ModelChoice, template: str) -> Iterator[Model]:
    """Load the model. Leaving the context aborts the calls in flight, then frees the memory."""
    compile_template(template)
    path, name, info = file.path, file.name, file.info
    with closing(Llama(path, choice.ctx, _threads(), _slots(file, choice))) as llama:
        cache = None if choice.exact else PrefixCache(llama, _free_memory(info) // 3)
        # Measured: sharing a pass saves about the time that half of the weights take to fetch.
        batcher = Batcher(llama, cache, info.size // 2 // max(1, info.bytes_per_token))
        engine = _Engine(name, llama, template, batcher, choice)
        try:
            yield Model(
                name=name,
                server="embedded",
                identity={
                    "sha256": file.sha256,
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
                    "slots": len(llama.slots),
                    "vector_instructions": llama.vector_instructions,
                },
                context=llama.context,
                slots=len(llama.slots),
                complete=engine.complete,
                activity=lambda: engine.batcher.activity,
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
        self, name: str, llama: Llama, template: str, batcher: Batcher, choice: ModelChoice
    ) -> None:
        self._name = name
        self._llama = llama
        self._template = template
        self._thinking = choice.thinking
        self._replies: dict[Order, Future[Written]] = {}  # the least recently used comes first
        self._remembered = 0 if choice.exact else _REPLIES
        self._calls = 0
        self._idle = threading.Condition()
        self.batcher = batcher

    def complete(self, request: Json) -> Json:
        with self._idle:
            self._llama.check_open()
            self._calls += 1
        try:
            return self._complete(request)
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()

    def stop(self) -> None:
        """Return once no call is using the model, and none will."""
        self._llama.abort()
        while True:
            try:
                with self._idle:
                    self._idle.wait_for(lambda: not self._calls)
                return self.batcher.stop()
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
        sampling = request.get("temperature") or 0, request.get("seed") or 0
        written = self._written(Order(tuple(prompt), limit, *sampling))
        reply, cached = written.reply, written.cached
        writing = time.perf_counter() - started - written.reading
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
                **_timing("prompt", len(prompt) - cached, written.reading),
                **_timing("predicted", len(reply), writing),
            },
        }

    def _written(self, order: Order) -> Written:
        """The very same request, seed included, gets the same reply, even one still under way."""
        with self._idle:
            earlier = self._replies.pop(order, None)
            if earlier and earlier.done() and earlier.exception():
                earlier = None
            self._replies[order] = future = earlier or self.batcher.submit(order)
            if len(self._replies) > self._remembered:
                del self._replies[next(iter(self._replies))]
        written = future.result()
        return Written(written.reply, cached=len(order.prompt)) if earlier else written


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


def _slots(file: ModelFile, choice: ModelChoice) -> int:
    """As many as were asked for and fit half of the free memory."""
    if choice.exact:
        return 1
    info = file.info
    each = (choice.ctx or min(DEFAULT_CONTEXT, info.context)) * info.bytes_per_token
    return max(1, min(choice.jobs or LANES, _MOST_SLOTS, _free_memory(info) // 2 // max(1, each)))


def _free_memory(info: GgufInfo) -> int:
    import psutil

    # The mapped weights count as available, but pushing them out would cost more than it saves.
    return max(0, int(psutil.virtual_memory().available) - info.size)
