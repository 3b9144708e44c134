"""The embedded engine: a GGUF file served inside this process by llama-cpp-python."""

import functools
import hashlib
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import psutil

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.embedded.llama import detokenizer, library, load, loading_log
from kestrel_bench.models.embedded.render import SEAM, compile_template, render
from kestrel_bench.models.gguf_info import ModelFile
from kestrel_bench.models.tool_calls import call_form, parse_reply, reads_calls, stop_strings

ADAPTER = 2  # raise it when a change to rendering, sampling or parsing can change a reply

_TEMPERATURE_ALONE = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repeat_penalty": 1.0}
_turn = threading.Lock()  # a call takes every core and isn't thread-safe, so all calls take turns


@contextmanager
def open_embedded(
    file: ModelFile, template: str, context: int, choice: ModelChoice
) -> Iterator[Model]:
    """Load the model. Leaving the context aborts the call in flight, then frees the memory."""
    compile_template(template)
    with closing(load(file.path, context, hardware.threads())) as llama:
        log = f"{loading_log()}system_info: {library().llama_print_system_info().decode()}"
        engine = _Engine(file, llama, template, context, choice)
        with closing(engine):
            yield Model(
                name=file.name,
                server="embedded",
                identity={
                    "sha256": file.sha256,
                    "engine": "embedded",
                    "build": f"llama-cpp-python {library().__version__}",
                    "template": hashlib.sha256(template.encode()).hexdigest(),
                    "adapter": ADAPTER,
                    "context": context,
                    "thinking": choice.thinking,
                    "exact": choice.exact,
                },
                details={**hardware.in_use(log), "slots": 1},
                context=context,
                slots=1,
                complete=engine.complete,
                activity=lambda: engine.activity,
                prompt=engine.prompt,
            )


class _Engine:
    """Answers chat requests with `Llama.create_completion`, which knows only plain text."""

    def __init__(
        self, file: ModelFile, llama: Any, template: str, context: int, choice: ModelChoice
    ) -> None:
        self._name, self._llama, self._template = file.name, llama, template
        self._context, self._choice = context, choice
        self.activity, self._closed = "", False
        self._evaluated: list[int] = []  # in this call: the prompt's new tokens, then 1 at a time
        lib, vocab = library(), library().llama_model_get_vocab(llama.model)
        llama.detokenize = detokenizer(llama)
        llama.eval = functools.partial(self._evaluate, llama.eval)
        self._controls = {
            token: llama.detokenize([token]).decode("utf-8", "replace")
            for token in range(llama.n_vocab())
            if lib.llama_vocab_is_control(vocab, token)
        }
        self._adds_bos = lib.llama_vocab_get_add_bos(vocab)
        if not choice.exact:
            # The mapped weights count as available, but to push them out would slow every call.
            free = max(0, psutil.virtual_memory().available - file.info.size)
            llama.set_cache(lib.LlamaRAMCache(min(free // 8, 2 << 30)))

    def prompt(self, request: Json) -> str:
        """The text that the model reads for this request."""
        bos = self._controls.get(self._llama.token_bos(), "")
        eos = self._controls.get(self._llama.token_eos(), "")
        controls = self._controls.values()
        text = render(self._template, request, self._choice.thinking, bos, eos, controls)
        return bos + text if self._adds_bos and not text.startswith(bos) else text

    def complete(self, request: Json) -> Json:
        """Answer one request, in the shape of a server's response."""
        with _turn:
            self._check_open()
            try:
                return self._complete(request)
            except RuntimeError as error:
                self._llama.reset()
                raise ServerError(f"llama.cpp failed ({error})") from error
            finally:
                self.activity = ""

    def close(self) -> None:
        """Return once no call is using the model, since to free it under one would crash."""
        self._closed = True
        while True:
            with suppress(KeyboardInterrupt), _turn:
                self._llama.set_cache(None)
                return

    def _complete(self, request: Json) -> Json:
        llama, tools = self._llama, request.get("tools") or []
        if tools and not reads_calls(self.prompt):
            raise ServerError(
                "the embedded engine can't read tool calls in this model's form; "
                "drop --engine embedded to use the default engine, llama-server",
                gone=True,
            )
        text = self.prompt(request)
        parts = (part.encode("utf-8", "replace") for part in text.split(SEAM))
        prompt = [token for part in parts for token in llama.tokenize(part, False, special=True)]
        if not prompt:
            raise UsageError("The chat template gave an empty prompt; check KESTREL_CHAT_TEMPLATE")
        room = self._context - len(prompt)
        if room <= 0:
            raise ModelFault(
                "context_overflow",
                f"the prompt has {len(prompt)} tokens and the context holds {self._context}",
            )
        if self._choice.exact:
            llama.reset()
        self._evaluated = []
        after_calls = bool(tools and not self._choice.thinking and call_form(self.prompt))
        [written] = llama.create_completion(
            prompt,
            max_tokens=min(room, request.get("max_tokens") or room),
            temperature=request.get("temperature") or 0,
            seed=(request.get("seed") or 0) % 0xFFFFFFFF,  # that number asks for a random seed
            stop=stop_strings(request, after_calls),
            **_TEMPERATURE_ALONE,
        )["choices"]
        stopped = written["finish_reason"] == "stop"
        in_thought = text.rstrip().endswith("<think>")
        message = parse_reply(written["text"], tools, in_thought, len(request["messages"]), stopped)
        finish = "tool_calls" if stopped and "tool_calls" in message else written["finish_reason"]
        wrote = len(self._evaluated)  # each evaluation gives one token, the reply's end included
        return {
            "id": "embedded",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self._name,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": wrote,
                "total_tokens": len(prompt) + wrote,
                "prompt_tokens_details": {"cached_tokens": len(prompt) - self._evaluated[0]},
            },
        }

    def _evaluate(self, evaluate: Any, tokens: Sequence[int]) -> None:
        """Stands in for `Llama.eval`, to count tokens, show progress and stop between batches."""
        wrote, batch = len(self._evaluated), self._llama.n_batch
        self._evaluated.append(len(tokens))
        for done in range(0, len(tokens), batch):
            self._check_open()
            self.activity = f"wrote {wrote}" if wrote else f"reading {done}/{len(tokens)}"
            evaluate(tokens[done : done + batch])

    def _check_open(self) -> None:
        if self._closed:
            raise ServerError("the embedded engine was closed", gone=True)
