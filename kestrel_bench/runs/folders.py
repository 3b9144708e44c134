"""Which folder a run writes to, and which others hold replies that it may reuse."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import folder_name, read_run, runs_in
from kestrel_bench.core.model import Json
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import UNREADABLE
from kestrel_bench.core.text import listed
from kestrel_bench.runs.cache import Runs, sources_of
from kestrel_bench.suites.built_in import CHECKOUT, MAIN_SCRIPT

_OURS = "kestrel-bench"
_OF_A_RUN = ("experiment", "name", "settings", "suite")  # with its models, these make its identity


def source_files(experiment: Experiment) -> dict[str, str]:
    """The file that defines each part, by which one script's run is told from another's."""
    patterns = {f"pattern {name}": _file_of(each) for name, each in experiment.patterns.items()}
    grader = _file_of(experiment.grade, named=True)
    return {"grader": grader, "tasks": _file_of(experiment.tasks), **patterns}


def _file_of(function: Any, named: bool = False) -> str:
    while isinstance(function, partial):
        function = function.func
    # By its code, since a decorator copies the name and module of what it wraps.
    function = function if hasattr(function, "__code__") else type(function).__call__
    if not hasattr(function, "__code__"):
        return "built-in"
    file, package = Path(function.__code__.co_filename), function.__globals__.get("__package__")
    if file.name == MAIN_SCRIPT.name or (package and (CHECKOUT / package.split(".")[0]).is_dir()):
        return _OURS
    return f"{file.name}:{function.__code__.co_name}" if named else file.name


def stored_runs(results: Path) -> Runs:
    runs = {}
    for folder in runs_in(results):
        with suppress(UsageError, *UNREADABLE):  # another run's damage must not stop this one
            run = read_run(folder)
            _identity(run), sources_of(run)
            runs[folder] = run
    return runs


def run_folder(results: Path, header: Json, stored: Runs) -> Path:
    """The folder that this command continues, or else a new one, with the reason."""
    own: list[Path] = []
    notices = []
    for folder in _candidates(results, header, stored):
        if not folder.exists():
            break
        theirs = stored[folder]["authors"] if folder in stored else {}
        ours = header["authors"].items()
        if parts := [part for part, file in ours if theirs.get(part, file) != file]:
            foreign = listed(parts, most=3)
            notices = [f"{folder} has another script's {foreign}, and stays as it is."]
        elif not own or stored.get(folder, {}).get("fresh"):  # --fresh replaced those before
            own.append(folder)
    if own and not header["fresh"]:
        return own[-1]
    for notice in (*notices, *_other_engines(header, stored)):
        say(f"This starts a new folder: {notice}")
    return folder


def has_folder(results: Path, header: Json, stored: Runs) -> bool:
    """Whether a run with this header has been started before."""
    return next(_candidates(results, header, stored)).exists()


def reusable_runs(folder: Path, header: Json, stored: Runs) -> Runs:
    """The other runs whose model would have given the same reply to the same request."""
    sources = set(sources_of(header).values())
    return {
        other: run
        for other, run in stored.items()
        if other != folder and sources & set(sources_of(run).values())
    }


def _identity(run: Json) -> Json:
    models = [dict(model["identity"]) for model in _models(run)]
    return {**{key: run[key] for key in _OF_A_RUN}, "models": models}


def _models(run: Json) -> list[Json]:
    return [run["model"], *filter(None, [run["second_model"]])]


def _same(keys: tuple[str, ...], one: Json, other: Json) -> bool:
    return all(one.get(key) == other.get(key) for key in keys)


def _on_same_hosts(run: Json, header: Json) -> bool:
    return bool(run.get("hosts", header["hosts"]) == header["hosts"])


def _candidates(results: Path, header: Json, stored: Runs) -> Iterator[Path]:
    """The folders that this run may have: named by a hash of its identity, and then numbered."""
    words, hosts = (header["experiment"], header["model"]["name"], header["name"]), header["hosts"]
    for number in count():
        identity = _identity(header) | ({"number": number} if number else {})
        plain = results / folder_name(*words, identity)
        hosted = results / folder_name(*words, {**identity, "hosts": hosts})
        if hosted.exists():
            yield hosted
        elif plain in stored:
            yield plain if _on_same_hosts(stored[plain], header) else hosted
        else:
            yield hosted if any(hosts) and not plain.exists() else plain


def _other_engines(header: Json, stored: Runs) -> Iterator[str]:
    """A sentence on each run that differs only in its engine, and on how to continue it."""
    for folder, run in stored.items():
        models = list(zip(_models(run), _models(header), strict=False))
        is_alike = _same(_OF_A_RUN, run, header) and _on_same_hosts(run, header)
        if is_alike and all(same_model(old, new) for old, new in models):
            ways = (_way_back(old["identity"], new["identity"]) for old, new in models)
            if way := next(filter(None, ways), None):
                yield f"{folder} holds the same run, made {way}"


def same_model(one: Json, other: Json) -> bool:
    """Whether two models of run.json have the same weights, or else the same name."""
    old, new = one["identity"], other["identity"]
    if hashes := tuple(key for key in ("sha256", "digest") if old.get(key) and new.get(key)):
        return _same(hashes, old, new)
    return _same(("name",), one, other)


def _way_back(old: Json, new: Json) -> str | None:
    """How the `old` identity differs from the `new`, and how to get it back."""
    engine, build, new_build = old.get("engine"), old.get("build"), new.get("build")
    started_by_us = "sha256" in old
    if engine != new.get("engine") or started_by_us != ("sha256" in new):
        flags = f"--engine {engine}" if started_by_us else "that server's --base-url"
        if started_by_us and not _same(("context",), old, new):
            flags += f" --ctx {old.get('context')}"
        flags += " and no --base-url" * (started_by_us and "sha256" not in new)
        made = f"with the {engine} engine" + (f" ({build})" if build else "")
        return f"{made}. To continue it, repeat the command with {flags}."
    if build != new_build:
        made = f"with {engine} build {build}, not {new_build}"
        on_wheel = re.fullmatch(r"xllamacpp \S+", str(build)) and str(build) in str(new_build)
        way = "repeat the command with --engine wheel" if on_wheel else "go back to that build"
        return f"{made}. To continue it, {way}."
    if changed := sorted(key for key in old | new if old.get(key) != new.get(key)):
        made = f"with other engine settings ({listed(changed)})"
        return f"{made}. To continue it, use the settings and the release that made it."
    return None
