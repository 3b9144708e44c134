"""Turns `--model` into a checked GGUF file, downloading or converting it if need be."""

import hashlib
import importlib.util
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub
from filelock import FileLock

from kestrel_bench.core.errors import UsageError
from kestrel_bench.models import hardware
from kestrel_bench.models.catalogue import MODELS, Known
from kestrel_bench.models.gguf_info import SPLIT, ModelFile, parts, read_info
from kestrel_bench.models.hardware import gigabytes

Say = Callable[[str], None]

_GPU_FOR_27B = 19.5e9  # 16.7 GB of weights, one slot's context and working space
_SOURCE_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json"]


class _NotOnHub(UsageError):
    """The hub doesn't give this model, so `auto` may try its next."""


def cache_folder() -> Path:
    """Where models and `make fast`'s build are kept."""
    if own := os.environ.get("KESTREL_CACHE"):
        return Path(own).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kestrel-bench")


def resolve(model: str, say: Say, gpu_memory: int = 0) -> ModelFile:
    """The file that `--model` means. `auto` chooses by `gpu_memory`, the bytes the engine has."""
    path = parts(_find(model, say, gpu_memory))[0]
    info = read_info(path)
    return ModelFile(path, SPLIT.sub("", path.name).removesuffix(".gguf"), _hash(path, say), info)


def check_memory(name: str, need: float) -> None:
    """Refuse a model that needs more bytes than the machine and its GPUs have together."""
    have = hardware.memory() + sum(gpu.memory for gpu in hardware.gpus() if not gpu.shared)
    if need > have:
        raise UsageError(
            f"{name} needs about {gigabytes(need)} of memory and this machine has "
            f"{gigabytes(have)}: choose a smaller --model or --ctx, or a server with --base-url."
        )


def _find(model: str, say: Say, gpu_memory: int) -> Path:
    if model.lower() == "auto":
        return _auto(say, gpu_memory)
    name, _, quant = model.partition(":")
    if name.lower() in MODELS:
        return _short(name.lower(), say, quant)
    path = Path(os.path.expanduser(model))
    if os.path.isfile(path):
        return path.absolute()
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*:[\w.-]+", model):
        return _fetch(name, quant.upper(), say)
    if model.lower().endswith(".gguf"):
        raise UsageError(f"There is no model file {model!r}: check the path.")
    raise UsageError(
        f"Unknown model {model!r}: give auto, {', '.join(MODELS)}, a GGUF file or "
        "OWNER/REPO:QUANT, or add --base-url for a model on a server."
    )


def _auto(say: Say, gpu_memory: int) -> Path:
    if gpu_memory >= _GPU_FOR_27B:
        names, why = ["qwen3.5-27b", "qwen3.5-4b"], f"the GPU has {gigabytes(gpu_memory)}"
    else:
        names, why = ["qwen3.5-4b"], f"qwen3.5-27b needs a GPU with {gigabytes(_GPU_FOR_27B)}"
    for name in names:
        say(f"Model: trying {name}, as {why}.")
        try:
            return _short(name, say)
        except _NotOnHub as refusal:
            why = str(refusal).partition(": ")[0].replace("The", "the", 1)
    say(f"Model: taking smollm3-3b, as {why}. It is small: expect low scores.")
    return _short("smollm3-3b", say)


def _short(name: str, say: Say, quant: str = "") -> Path:
    model = MODELS[name]
    usual = model.quant
    # Only llama-cpp-python can make a Q4_K_M file, and most users don't have it.
    to_make = model.weights and usual == "Q4_K_M" and not _converted(model.repo, usual).exists()
    if to_make and not importlib.util.find_spec("llama_cpp"):
        usual = "Q8_0"
    return _fetch(model.repo, quant.upper() or usual, say)


def _fetch(repo: str, quant: str, say: Say) -> Path:
    known = next((model for model in MODELS.values() if model.repo.lower() == repo.lower()), None)
    if known and known.weights:
        return _convert(known, quant, say)
    repo = known.repo if known else repo
    folder = cache_folder() / repo.replace("/", "--")
    kept = [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf")]
    for first in _matching(kept, quant)[:1]:
        if all(part.exists() for part in parts(folder / first)):
            return folder / first
    if known and quant == known.quant:  # its name is known without a listing
        first = f"{repo.partition('/')[2].removesuffix('-GGUF')}-{quant}.gguf"
    else:
        first = _look_up(repo, quant)
    files = [part.as_posix() for part in parts(Path(first))]
    size = _hub_size(repo, files)
    check_memory(f"{repo}:{quant}", size)
    with _writing(folder.name):
        _download(repo, files, size, folder, say)
    return folder / first


def _matching(files: list[str], quant: str) -> list[str]:
    """The models of this quantisation, shortest name first: Q4_K is not Q4_K_M, nor F16 BF16."""
    ending = re.compile(rf"(^|[-._/]){re.escape(quant)}(-00001-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    found = [file for file in files if ending.search(file) and "mmproj" not in file.lower()]
    return sorted(found, key=lambda file: (len(file), file))


def _look_up(repo: str, quant: str) -> str:
    with _asking_hub(repo):
        files = huggingface_hub.list_repo_files(repo)
    found = _matching(files, quant)
    if not found:
        tags = {SPLIT.sub("", file)[:-5] for file in files if file.endswith(".gguf")}
        there = ", ".join(sorted({re.split("[-./]", tag)[-1] for tag in tags}))
        fix = f"choose one of {there}" if there else "name a repository of GGUF files"
        raise UsageError(f"{repo} has no {quant} file: {fix}.")
    return found[0]


def _converted(repo: str, quant: str) -> Path:
    return cache_folder() / f"{repo.partition('/')[2]}-{quant}.gguf"


def _convert(model: Known, quant: str, say: Say) -> Path:
    repo, wanted = model.repo, [*_SOURCE_FILES, *model.weights]
    target = _converted(repo, quant)
    if target.exists():
        return target
    from kestrel_bench.models.convert import QUANTS, convert

    if quant not in QUANTS:
        raise UsageError(f"{repo} can't be made as {quant}: choose one of {', '.join(QUANTS)}.")
    source = cache_folder() / repo.replace("/", "--")
    with _writing(source.name):
        if not target.exists():  # another run may have made it while we waited
            size = _hub_size(repo, wanted)
            # Conversion holds a 16-bit copy and the result beside the download.
            _download(repo, wanted, size, source, say, spare=size * 3 // 2)
            say(f"Converting it to {target.name}, once.")
            convert(source, target, quant)
            shutil.rmtree(source, ignore_errors=True)
    return target


def _hub_size(repo: str, files: list[str]) -> int:
    with _asking_hub(repo):
        urls = [huggingface_hub.hf_hub_url(repo, file) for file in files]
        return sum(huggingface_hub.get_hf_file_metadata(url).size or 0 for url in urls)


@contextmanager
def _asking_hub(repo: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub passes on its HTTP library's errors, and has changed it
        raise _NotOnHub(
            f"The hub did not give {repo} ({_cause(error)}): check the name, the network and "
            "HF_TOKEN, or give --model a GGUF file."
        ) from None


def _cause(error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    return f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__


@contextmanager
def _writing(name: str) -> Iterator[None]:
    """Keeps two runs from fetching one model at once."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_folder() / f".{name}.lock"):
            yield
    except OSError as error:
        raise UsageError(
            f"Cannot write in {cache_folder()} ({_cause(error)}): "
            "set KESTREL_CACHE to another folder."
        ) from None


def _download(
    repo: str, files: list[str], size: int, folder: Path, say: Say, spare: int = 0
) -> None:
    """Download `files` into `folder`. The hub's client names a file only once it is whole."""
    _remove_unfinished(folder)  # what a killed run left
    have = sum((folder / file).stat().st_size for file in files if (folder / file).exists())
    need, free = size - have + spare, shutil.disk_usage(cache_folder()).free
    if need > free:
        raise UsageError(
            f"{repo} needs {gigabytes(need)} of disk and {cache_folder()} has {gigabytes(free)}: "
            "free some, or set KESTREL_CACHE to another folder."
        )
    say(f"Downloading {repo} ({gigabytes(size)}) to {cache_folder()}.")
    try:
        for file in files:
            huggingface_hub.hf_hub_download(repo, file, local_dir=folder)
    except Exception as error:
        raise UsageError(
            f"The download of {repo} failed ({_cause(error)}): "
            "check the network and the disk, and run again."
        ) from None
    finally:
        _remove_unfinished(folder)


def _remove_unfinished(folder: Path) -> None:
    """The hub's client starts each download anew, so half a file only takes up the disk."""
    for path in folder.rglob("*.incomplete"):
        path.unlink(missing_ok=True)


def _hash(path: Path, say: Say) -> str:
    """SHA-256 of the parts in order, remembered for as long as their sizes and times stand."""
    files = parts(path)
    stamps = [[stat.st_size, stat.st_mtime_ns] for stat in map(os.stat, files)]
    note = cache_folder() / "hashes" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    with suppress(OSError, ValueError, TypeError):
        noted, sha256 = json.loads(note.read_text(encoding="utf-8"))
        if noted == stamps:
            return str(sha256)
    if sum(size for size, _ in stamps) > 2e9:
        say(f"Hashing {path.name}, once.")
    digest = hashlib.sha256()
    for part in files:
        with part.open("rb") as file:
            while block := file.read(1 << 22):
                digest.update(block)
    with suppress(OSError):  # a cache that can't be written only costs time
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps([stamps, digest.hexdigest()]), encoding="utf-8")
    return digest.hexdigest()
