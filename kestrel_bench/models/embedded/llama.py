"""Loading llama-cpp-python, and a model with it."""

import ctypes
import functools
import re
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError

DEFAULT_CONTEXT = 16384
# Each cached state holds a batch's logits too, which the cache doesn't count, so batches are small.
_BATCH = 64

_log: deque[tuple[int, str]] = deque(maxlen=5000)
_ERROR = 4  # ggml's log level


def _record(level: int, text: bytes, _: Any) -> None:
    _log.append((level, text.decode("utf-8", "replace")))


_log_callback = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_record)


@functools.cache
def library() -> Any:
    """The `llama_cpp` module, with its log kept off the terminal."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"llama-cpp-python can't be loaded ({_one_line(str(error))}); run `pip install "
            "llama-cpp-python`, or do without --engine embedded and conversion to Q4_K_M"
        ) from error
    llama_cpp.llama_log_set(_log_callback, None)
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
            cause = _one_line(next((text for level, text in _log if level == _ERROR), "no reason"))
    if re.search("alloc|memory", cause):
        raise UsageError(
            f"Too little memory for {path.name} ({cause}); lower --ctx or choose a smaller --model"
        )
    raise UsageError(
        f"llama.cpp can't load {path.name} ({cause}); "
        "download the file again or choose another --model"
    )


def detokenizer(llama: Any) -> Callable[..., bytes]:
    """A stand-in for `Llama.detokenize`.

    That garbles any token of more than 32 bytes, such as a deep indent. It also drops control
    tokens, and in some models `<tool_call>` is one.
    """
    vocab = library().llama_model_get_vocab(llama.model)

    @functools.cache
    def piece(token: int) -> bytes:
        room = ctypes.create_string_buffer(4096)
        size = library().llama_token_to_piece(vocab, token, room, len(room), 0, True)
        return room.raw[:size]

    def detokenize(tokens: Sequence[int], **_: object) -> bytes:
        return b"".join(map(piece, tokens))

    return detokenize


def loading_log() -> str:
    """What llama.cpp said as it loaded the last model."""
    return "".join(text for _, text in _log)


def _one_line(text: str) -> str:
    return "".join(c for c in " ".join(text.split()) if c.isprintable())[:200]
