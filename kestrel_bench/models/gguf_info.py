"""Reads a GGUF file's header, and checks that the file is whole.

`gguf.GGUFReader` makes an array for every token of the vocabulary, which takes seconds at the
start of each run. This reader steps over them.
"""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json

SPLIT = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)")
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LONGEST_KEPT = 1024  # a figure for each layer is kept; a vocabulary is not


@dataclass(frozen=True)
class GgufInfo:
    size: int  # bytes, over all parts
    context: int  # tokens that the model was trained for
    template: str  # empty if it has none
    bytes_per_token: int  # of attention cache; an estimate
    recurrent: bool = False  # its state can be restored at a saved point, but not rewound
    state_bytes: int = 0  # of that state, for one conversation of any length
    layers: int = 0

    def slot_bytes(self, context: int, checkpoints: int = 0) -> int:
        """The memory for one conversation, with this many saved copies of its recurrent state."""
        return context * self.bytes_per_token + (1 + checkpoints) * self.state_bytes


@dataclass(frozen=True)
class ModelFile:
    path: Path  # the first part, if it is split
    name: str
    sha256: str
    info: GgufInfo


def parts(path: Path) -> list[Path]:
    """Every file of a model that may be split, given any one of them."""
    split = SPLIT.search(path.name)
    if not split:
        return [path]
    return [
        path.with_name(SPLIT.sub(f"-{number:05d}-of-{split[2]}", path.name))
        for number in range(1, max(1, int(split[2])) + 1)
    ]


def read_info(path: Path) -> GgufInfo:
    """What the header says of the model, or an error if any of its parts is not whole."""
    files = parts(path)
    fields, *_ = [_checked_header(file) for file in files]
    prefix = f"{fields.get('general.architecture')}."
    model = {key.removeprefix(prefix): value for key, value in fields.items()}
    try:
        return GgufInfo(
            size=sum(file.stat().st_size for file in files),
            context=int(model["context_length"]),
            template=str(fields.get("tokenizer.chat_template", "")),
            bytes_per_token=_bytes_per_token(model),
            recurrent=any(str(key).startswith(("ssm.", "wkv.", "shortconv.")) for key in model),
            state_bytes=_state_bytes(model),
            layers=int(model.get("block_count", 0)),
        )
    except (KeyError, TypeError, ValueError, ArithmeticError):
        raise UsageError(f"{path} is not a language model: name the model's own file.") from None


def _bytes_per_token(model: Json) -> int:
    def mean(value: Any) -> float:
        return float(sum(value) / len(value) if isinstance(value, list) else value)

    heads = mean(model.get("attention.head_count", 0))
    if not heads:
        return 0
    width = model.get("attention.key_length") or model["embedding_length"] / heads
    # In a partly recurrent model only some of the layers attend.
    layers = model["block_count"] / model.get("full_attention_interval", 1)
    keys = layers * mean(model.get("attention.head_count_kv", heads)) * mean(width)
    return int(keys * 2 * 2)  # keys and values, two bytes each


def _state_bytes(model: Json) -> int:
    """The recurrent state of a model like Qwen3.5 or Mamba, as llama.cpp lays it out."""
    inner, state = model.get("ssm.inner_size", 0), model.get("ssm.state_size", 0)
    channels = inner + 2 * model.get("ssm.group_count", 0) * state
    floats = inner * state + (model.get("ssm.conv_kernel", 1) - 1) * channels
    layers, interval = model.get("block_count", 0), model.get("full_attention_interval")
    return int(4 * floats * (layers - layers // interval if interval else layers))


def _checked_header(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UsageError(f"{path} is not a GGUF file: name one, or download it again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _header(data)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check --model.") from None
    except (struct.error, KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
        raise UsageError(
            f"{path} is cut short or damaged: delete it and download it again."
        ) from None


def _header(data: mmap.mmap) -> Json:
    from gguf.constants import GGML_QUANT_SIZES

    def number(code: str) -> Any:
        return struct.unpack("<" + code, data.read(struct.calcsize(code)))[0]

    def value(kind: int) -> Any:
        if kind == _STRING:
            start = data.tell() + 8
            data.seek(number("Q"), 1)
            return data[start : data.tell()].decode("utf-8", "replace")
        if kind != _ARRAY:
            return number(_NUMBERS[kind])
        kind, count = number("I"), number("Q")
        if count <= _LONGEST_KEPT:
            return [value(kind) for _ in range(count)]
        if kind == _STRING:
            for _ in range(count):
                data.seek(number("Q"), 1)
        else:
            data.seek(count * struct.calcsize(_NUMBERS[kind]), 1)
        return None

    data.seek(8)
    tensors, count = number("Q"), number("Q")
    fields = {value(_STRING): value(number("I")) for _ in range(count)}
    sizes = {int(kind): size for kind, size in GGML_QUANT_SIZES.items()}
    end = 0
    for _ in range(tensors):
        value(_STRING)
        weights = math.prod(number("Q") for _ in range(min(number("I"), 4)))
        # A quantisation newer than the gguf package is left for the engine to judge.
        block, block_bytes = sizes.get(number("I"), (1, 0))
        end = max(end, number("Q") + weights // block * block_bytes)
    padding = -data.tell() % fields.get("general.alignment", 32)
    if tensors and data.tell() + padding + end > len(data):
        raise ValueError("the weights run past the end of the file")
    return fields
