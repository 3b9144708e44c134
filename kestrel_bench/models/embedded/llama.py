"""llama.cpp's C interface, as far as the embedded engine needs it: one model, one sequence.

llama-cpp-python's own `Llama` class copies every logit with a saved state, can't be interrupted,
and shortens replies silently, so this goes to the calls beneath it.
"""

import ctypes
import functools
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import ServerError, UsageError

DEFAULT_CONTEXT = 16384
_CPU_BATCH, _GPU_BATCH = 128, 512

_log: deque[tuple[int, str]] = deque(maxlen=5000)
_ERROR = 4  # ggml's log level
_cores = threading.Lock()  # a pass spins on every core, so two models take turns


@functools.cache
def library() -> Any:
    """The `llama_cpp` module, with its log kept off the terminal."""
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError) as error:
        raise UsageError(
            f"llama-cpp-python can't be loaded ({_one_line(str(error))}); run "
            "`pip install llama-cpp-python`, or name a running server with --base-url"
        ) from error
    lib: Any = llama_cpp
    lib.llama_log_set(_log_callback, None)
    lib.llama_backend_init()
    return lib


def _record(level: int, text: bytes, _: Any) -> None:
    _log.append((level, text.decode("utf-8", "replace")))


_log_callback = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_record)


def _one_line(text: str) -> str:
    return "".join(c for c in " ".join(text.split()) if c.isprintable())[:200]


def _complaint() -> str:
    return _one_line(next((text for level, text in _log if level == _ERROR), "no reason given"))


class Llama:
    """A loaded model and the `tokens` that it has read. Only `abort` is thread-safe."""

    def __init__(self, path: Path, context: int | None, threads: int) -> None:
        self._lib = lib = library()
        self._aborted = ctypes.create_string_buffer(2)
        self._resources = ExitStack()
        self.threads = threads
        self.tokens: list[int] = []
        # A GPU too small for the whole model still takes some layers.
        for gpu_layers in (-1, 48, 32, 16, 8, 0) if lib.llama_supports_gpu_offload() else (0,):
            if self._load(path, context, gpu_layers):
                break
            self.close()
        else:
            if re.search("alloc|memory", _complaint()):
                raise UsageError(
                    f"Too little memory for {path.name} ({_complaint()}); "
                    "lower --ctx or choose a smaller --model"
                )
            raise UsageError(
                f"llama.cpp can't load {path.name} ({_complaint()}); "
                "download the file again or choose another --model"
            )
        model = self._model
        self._vocab = vocab = lib.llama_model_get_vocab(model)
        self._memory = lib.llama_get_memory(self._context)
        offloaded = re.search(r"offloaded (\d+)/", "".join(text for _, text in _log))
        self.layers: int = lib.llama_model_n_layer(model) + 1  # llama.cpp counts the output too
        self.gpu_layers = min(int(offloaded[1]), self.layers) if offloaded else 0
        features = lib.llama_print_system_info().decode()
        self.vector_instructions = bool(re.search(r"(AVX\w*|NEON|VSX|VXE|RISCV_V) = 1", features))
        self.controls = {
            token: self.text([token])
            for token in range(lib.llama_vocab_n_tokens(vocab))
            if lib.llama_vocab_is_control(vocab, token)
        }
        self.bos = self.controls.get(lib.llama_vocab_bos(vocab), "")
        self.eos = self.controls.get(lib.llama_vocab_eos(vocab), "")
        self.adds_bos: bool = lib.llama_vocab_get_add_bos(vocab)

    def _load(self, path: Path, context: int | None, gpu_layers: int) -> bool:
        lib = self._lib
        _log.clear()
        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        params.use_extra_bufts = False  # repacking writes a little faster, but reads much slower
        self._model = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not self._model:
            return False
        self._resources.callback(lib.llama_model_free, self._model)
        trained: int = lib.llama_model_n_ctx_train(self._model)
        self.context = context or min(DEFAULT_CONTEXT, trained)
        self.batch = _GPU_BATCH if gpu_layers else _CPU_BATCH
        self.rewinds = not (
            lib.llama_model_is_recurrent(self._model)
            or lib.llama_model_is_hybrid(self._model)
            or lib.llama_model_n_swa(self._model)
        )
        params = lib.llama_context_default_params()
        params.n_ctx = self.context
        params.n_batch = params.n_ubatch = self.batch
        params.n_threads = params.n_threads_batch = self.threads
        params.swa_full = False
        if not gpu_layers:
            params.flash_attn_type = 0  # it reads faster, but writes slower in a long context
        # llama.cpp asks after every operation whether to stop. A Python function would wait for
        # the GIL each time; C's strlen of a flag answers 0 or 1 without it.
        strlen = ctypes.CDLL("msvcrt" if os.name == "nt" else None).strlen
        params.abort_callback = ctypes.cast(strlen, lib.ggml_abort_callback)
        params.abort_callback_data = ctypes.addressof(self._aborted)
        self._context = lib.llama_init_from_model(self._model, params)
        if self._context:
            self._resources.callback(lib.llama_free, self._context)
        return bool(self._context)

    def abort(self) -> None:
        """Make the read under way, and every later one, fail."""
        self._aborted.value = b"1"

    def check_open(self) -> None:
        if self._aborted.value:
            raise ServerError("the embedded engine was closed", gone=True)

    def close(self) -> None:
        self._resources.close()

    def tokenize(self, text: str) -> list[int]:
        data = text.encode("utf-8", "replace")
        room = (ctypes.c_int32 * (2 * len(data) + 8))()
        count = self._lib.llama_tokenize(self._vocab, data, len(data), room, len(room), False, True)
        return list(room[:count])

    def text(self, tokens: Sequence[int]) -> str:
        data, room = b"", ctypes.create_string_buffer(4096)
        for token in tokens:
            size = self._lib.llama_token_to_piece(self._vocab, token, room, len(room), 0, True)
            data += room[:size]  # type: ignore[operator]
        return data.decode("utf-8", "replace")

    def ends_reply(self, token: int) -> bool:
        return bool(self._lib.llama_vocab_is_eog(self._vocab, token))

    def read(self, tokens: Sequence[int]) -> None:
        """Append at most `batch` tokens."""
        self.check_open()
        _log.clear()
        array = (ctypes.c_int32 * len(tokens))(*tokens)
        batch = self._lib.llama_batch_get_one(array, len(tokens))
        with _cores:
            failed = self._lib.llama_decode(self._context, batch)
        if failed:
            self.check_open()
            self.rewind(0)
            raise ServerError(f"llama.cpp failed to read the prompt ({_complaint()})")
        self.tokens += tokens

    @contextmanager
    def sampler(self, temperature: float, seed: int) -> Iterator[Callable[[], int]]:
        """A function that picks the token to follow the last one read."""
        lib = self._lib
        chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
        try:
            if temperature > 0:
                lib.llama_sampler_chain_add(chain, lib.llama_sampler_init_temp(temperature))
                # 0xFFFFFFFF would ask llama.cpp for a random seed.
                lib.llama_sampler_chain_add(chain, lib.llama_sampler_init_dist(seed % 0xFFFFFFFF))
            else:
                lib.llama_sampler_chain_add(chain, lib.llama_sampler_init_greedy())
            yield lambda: lib.llama_sampler_sample(chain, self._context, -1)
        finally:
            lib.llama_sampler_free(chain)

    def rewind(self, length: int) -> None:
        """Keep the first `length` tokens, or none where the model can't go back."""
        if length >= len(self.tokens) > 0:
            return
        if not (length and self.rewinds and self._forget_from(length)):
            length = 0
            self._forget_from(-1)
        del self.tokens[length:]

    def _forget_from(self, position: int) -> bool:
        return bool(self._lib.llama_memory_seq_rm(self._memory, 0, position, -1))

    def state_size(self) -> int:
        return int(self._lib.llama_state_seq_get_size(self._context, 0))

    def save(self) -> Any:
        state = (ctypes.c_uint8 * self.state_size())()
        self._lib.llama_state_seq_get_data(self._context, state, len(state), 0)
        return state

    def restore(self, tokens: Sequence[int], state: Any) -> None:
        """Take on a saved state, or no tokens if llama.cpp refuses it."""
        self.rewind(0)
        if self._lib.llama_state_seq_set_data(self._context, state, len(state), 0):
            self.tokens = list(tokens)
        else:
            self.rewind(0)
