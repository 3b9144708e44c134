"""The fallback engine: a GGUF file served inside this process by llama-cpp-python."""

import ctypes
import functools
import hashlib
import json
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from jinja2 import TemplateError, Undefined

from kestrel_bench.core.errors import ModelFault, ServerError, UsageError
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.models import hardware
from kestrel_bench.models.catalogue import DATE
from kestrel_bench.models.gguf_info import ModelFile
from kestrel_bench.models.tool_calls import call_form, parse_reply, reads_calls, stop_strings

ADAPTER = 2  # raise it when a change to rendering, sampling or parsing can change a reply
SEAM = "\ufdd0"  # a code point that Unicode keeps for a program's own use

# Each cached state holds a batch's logits too, which the cache doesn't count, so batches are small.
_BATCH = 64
_TEMPERATURE_ALONE = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "repeat_penalty": 1.0}
_ERROR = 4  # ggml's log level
_log: deque[tuple[int, str]] = deque(maxlen=5000)
_turn = threading.Lock()  # a call takes every core and isn't thread-safe, so all calls take turns
_record = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(
    lambda level, text, _: _log.append((level, text.decode("utf-8", "replace")))
)


@functools.cache
def library() -> Any:
    """The `llama_cpp` module, with its log kept off the terminal."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"llama-cpp-python can't be loaded ({' '.join(str(error).split())}); run "
            "`pip install llama-cpp-python`. Only --engine embedded and making Q4_K_M need it."
        ) from error
    llama_cpp.llama_log_set(_record, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


def load(path: Path, context: int, threads: int) -> Any:
    """A `llama_cpp.Llama`, with as many layers on the GPU as it has room for."""
    settings = {"n_ctx": context, "n_batch": _BATCH, "verbose": False}
    settings |= {"n_threads": threads, "n_threads_batch": threads}
    for gpu_layers in (-1, 48, 32, 16, 8, 0) if library().llama_supports_gpu_offload() else (0,):
        _log.clear()
        try:
            return library().Llama(str(path), n_gpu_layers=gpu_layers, **settings)
        except ValueError:
            cause = next((text.strip() for level, text in _log if level == _ERROR), "no reason")
    if re.search("alloc|memory", cause):
        raise UsageError(
            f"Too little memory for {path.name} ({cause}); lower --ctx or choose a smaller --model"
        )
    raise UsageError(
        f"llama.cpp can't load {path.name} ({cause}); "
        "download the file again or choose another --model"
    )


@contextmanager
def open_embedded(
    file: ModelFile, template: str, context: int, choice: ModelChoice
) -> Iterator[Model]:
    """Load the model. Leaving the context aborts the call in flight, then frees the memory."""
    _formatter(template)  # a broken one fails now, and not after the loading
    with closing(load(file.path, context, hardware.threads())) as llama:
        log = "".join(text for _, text in _log)
        log += f"system_info: {library().llama_print_system_info().decode()}"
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
        # `Llama.detokenize` garbles any token of more than 32 bytes, such as a deep indent. It also
        # drops control tokens, and in some models `<tool_call>` is one.
        piece = functools.cache(functools.partial(_piece, vocab))
        llama.detokenize = lambda tokens, **_: b"".join(map(piece, tokens))
        llama.eval = functools.partial(self._evaluate, llama.eval)
        self._controls = {
            token: piece(token).decode("utf-8", "replace")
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


def _piece(vocab: Any, token: int) -> bytes:
    room = ctypes.create_string_buffer(4096)
    size = library().llama_token_to_piece(vocab, token, room, len(room), 0, True)
    return room.raw[:size]


def render(
    source: str,
    request: Json,
    thinking: bool = False,
    bos: str = "",
    eos: str = "",
    controls: Iterable[str] = (),
) -> str:
    """The prompt for a chat completion request, as transformers would render it.

    Where the request spells one of the `controls`, such as `<|im_end|>`, a SEAM is put inside it.
    Tokenise the parts between seams one by one, and that text stays text.
    """
    formatter = _formatter(source, bos, eos)
    controls = [text for text in controls if len(text) > 1]
    try:
        rendered = formatter(
            messages=_seamed([_for_template(message) for message in request["messages"]], controls),
            tools=_seamed(request.get("tools") or None, controls),
            enable_thinking=thinking,
            # The formatter would define these as None, and transformers doesn't define them.
            **dict.fromkeys(("functions", "function_call", "tool_choice"), Undefined()),
        )
    except Exception as error:  # a template is a program, and may raise anything
        raise ServerError(f"the chat template refused the request: {error}") from error
    return str(rendered.prompt)


def _seamed(value: Any, controls: list[str]) -> Any:
    if isinstance(value, dict):
        return {_seamed(key, controls): _seamed(item, controls) for key, item in value.items()}
    if isinstance(value, list):
        return [_seamed(item, controls) for item in value]
    if isinstance(value, str):
        for control in controls:
            value = value.replace(control, control[0] + SEAM + control[1:])
    return value


def _for_template(message: Json) -> Json:
    """Templates expect text where the API allows null, and arguments as a mapping."""
    message = {**message, "content": message.get("content") or ""}
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = [{**c, "function": _with_mapping(c["function"])} for c in calls]
    return message


def _with_mapping(function: Json) -> Json:
    arguments = function["arguments"]
    if isinstance(arguments, str):
        arguments = json.loads(arguments or "{}")
    return {**function, "arguments": arguments}


@functools.lru_cache(maxsize=8)
def _formatter(source: str, bos: str = "", eos: str = "") -> Any:
    """llama-cpp-python's formatter for this template, with our date for today's."""
    try:
        formatter = library().llama_chat_format.Jinja2ChatFormatter(source, eos, bos)
    except TemplateError as error:
        raise UsageError(
            f"The chat template isn't valid Jinja ({error}); "
            "name a working one in KESTREL_CHAT_TEMPLATE"
        ) from error
    formatter.strftime_now = DATE.strftime
    return formatter
