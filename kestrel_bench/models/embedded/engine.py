"""The embedded engine: a GGUF file served inside this process by llama-cpp-python."""

import functools
import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.embedded.llama import Llama, library
from kestrel_bench.models.embedded.prefix_cache import PrefixCache
from kestrel_bench.models.embedded.render import SEAM, compile_template, render
from kestrel_bench.models.embedded.tool_calls import parse_reply, reads_calls
from kestrel_bench.models.gguf_info import ModelFile

ADAPTER = 1  # raise it when a change to rendering, sampling or parsing can change a reply


@contextmanager
def open_embedded(file: ModelFile, choice: ModelChoice, template: str) -> Iterator[Model]:
    """Load the model. Leaving the context aborts the call in flight, then frees the memory."""
    compile_template(template)
    with closing(Llama(file.path, choice.ctx, hardware.threads())) as llama:
        # The mapped weights count as available, but pushing them out would cost more than it saves.
        free = max(0, int(psutil.virtual_memory().available) - file.info.size)
        cache = None if choice.exact else PrefixCache(llama, free // 3)
        engine = _Engine(file.name, llama, template, cache, choice.thinking)
        try:
            yield Model(
                name=file.name,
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
                    "slots": 1,
                    "vector_instructions": llama.vector_instructions,
                },
                context=llama.context,
                slots=1,
                complete=engine.complete,
                activity=lambda: engine.activity,
                prompt=engine.prompt,
            )
        finally:
            engine.stop()


@dataclass
class _Engine:
    name: str
    llama: Llama
    template: str
    cache: PrefixCache | None
    thinking: bool
    activity: str = ""
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def prompt(self, request: Json) -> str:
        llama = self.llama
        controls = llama.controls.values()
        text = render(self.template, request, self.thinking, llama.bos, llama.eos, controls)
        return llama.bos + text if llama.adds_bos and not text.startswith(llama.bos) else text

    def complete(self, request: Json) -> Json:
        with self._turn:
            self.llama.check_open()
            try:
                return self._complete(request)
            finally:
                self.activity = ""

    def stop(self) -> None:
        """Return once no call is using the model, and none will."""
        self.llama.abort()
        while True:
            # Freeing the model under a running call would crash.
            with suppress(KeyboardInterrupt), self._turn:
                self.cache = None
                return

    @functools.cached_property
    def _reads_calls(self) -> bool:
        return reads_calls(self.prompt)

    def _complete(self, request: Json) -> Json:
        llama, tools = self.llama, request.get("tools") or []
        if tools and not self._reads_calls:
            raise ServerError(
                "the embedded engine can't read tool calls in this model's form; "
                "drop --engine embedded to use the default engine, llama-server",
                gone=True,
            )
        text = self.prompt(request)
        prompt = [token for part in text.split(SEAM) for token in llama.tokenize(part)]
        if not prompt:
            raise UsageError("The chat template gave an empty prompt; check KESTREL_CHAT_TEMPLATE")
        room = llama.context - len(prompt)
        if room <= 0:
            raise ModelFault(
                "context_overflow",
                f"the prompt has {len(prompt)} tokens and the context holds {llama.context}",
            )
        started = time.perf_counter()
        cached = self._read(prompt)
        reading = time.perf_counter() - started
        reply, stop = self._write(request, min(room, request.get("max_tokens") or room))
        writing = time.perf_counter() - started - reading
        ended = llama.ends_reply(reply[-1])
        said = llama.text(reply[:-1] if ended else reply)
        message = parse_reply(
            said.partition(stop)[0] if stop else said,
            tools,
            thinking=text.rstrip().endswith("<think>"),
            turn=len(request["messages"]),
            stop=stop,
        )
        whole = "tool_calls" if "tool_calls" in message else "stop"
        reason = whole if ended or stop else "length"
        return {
            "id": "embedded",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.name,
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": len(reply),
                "total_tokens": len(prompt) + len(reply),
                "prompt_tokens_details": {"cached_tokens": cached},
            },
            "timings": {
                "cache_n": cached,
                **_timing("prompt", len(prompt) - cached, reading),
                **_timing("predicted", len(reply), writing),
            },
        }

    def _read(self, prompt: list[int]) -> int:
        """Read the prompt, and return how many of its tokens the cache spared."""
        llama, cache = self.llama, self.cache
        if cache:
            cache.resume(prompt)
        else:
            llama.rewind(0)
        cached = len(llama.tokens)
        for point in [*(cache.save_points(prompt) if cache else []), len(prompt)]:
            while (done := len(llama.tokens)) < point:
                self.activity = f"reading {done}/{len(prompt)}"
                llama.read(prompt[done : min(point, done + llama.batch)])
            if cache and point < len(prompt):
                cache.save()
        return cached

    def _write(self, request: Json, limit: int) -> tuple[list[int], str]:
        """The reply's tokens, and the stop string that ended it, if one did."""
        llama, asked = self.llama, request.get("stop") or []
        stops = [stop for stop in ([asked] if isinstance(asked, str) else asked) if stop]
        reach = max((len(stop.encode("utf-8", "replace")) for stop in stops), default=1)
        reply: list[int] = []
        with llama.sampler(request.get("temperature") or 0, request.get("seed") or 0) as sample:
            while True:
                reply.append(sample())
                self.activity = f"wrote {len(reply)}"
                tail = llama.text(reply[-reach:])  # a token is at least a byte
                stop = min((stop for stop in stops if stop in tail), key=tail.index, default="")
                if stop or len(reply) >= limit or llama.ends_reply(reply[-1]):
                    return reply, stop
                llama.read(reply[-1:])


def _timing(phase: str, tokens: int, seconds: float) -> Json:
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": round(seconds * 1000, 1),
        f"{phase}_per_second": round(tokens / max(seconds, 1e-6), 1),
    }
