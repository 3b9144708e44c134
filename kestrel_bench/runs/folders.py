"""Which folder a run writes to, and which others hold replies that it may reuse."""

from collections.abc import Iterator, Mapping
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

Stored = Mapping[Path, Json]  # each run's folder, and its run.json

_OURS = "kestrel-bench"
# A run stored without its authors is ours as far as its names are. The rest is the first comer's.
_FIVE = ("single", "skills", "subagents", "handoffs", "router")
_STUDIES = ("chain", "contract", "doc_size", "ledger", "remedies", "telephone")
_OUR_PARTS = {
    "bench": ("grader", "tasks", *(f"pattern {name}" for name in _FIVE)),
    **dict.fromkeys(_STUDIES, ("grader", "tasks")),
}


def authors(experiment: Experiment) -> dict[str, str]:
    """The file that defines each part. An edit keeps the author, and another script is another."""
    patterns = {f"pattern {name}": _author(each) for name, each in experiment.patterns.items()}
    grader = _author(experiment.grade, named=True)
    return {"grader": grader, "tasks": _author(experiment.tasks), **patterns}


def _author(function: Any, named: bool = False) -> str:
    while isinstance(function, partial):
        function = function.func
    # By its code, since a decorator copies the name and module of what it wraps.
    function = function if hasattr(function, "__code__") else type(function).__call__
    if not hasattr(function, "__code__"):
        return "built-in"
    file, package = (
        Path(function.__code__.co_filename).name,
        function.__globals__.get("__package__"),
    )
    if file == "bench.py" or str(package).partition(".")[0] in ("studies", "decide"):
        return _OURS
    return f"{file}:{function.__code__.co_name}" if named else file


def stored_runs(results: Path) -> Stored:
    runs: dict[Path, Json] = {}
    hosts: Json = {}
    for folder in runs_in(results):
        with suppress(UsageError, *UNREADABLE):  # another run's damage must not stop this one
            run = read_run(folder)
            _identity(run)
            hosts |= dict.fromkeys(run.get("reused_from", ()), run.get("hosts"))
            ours = dict.fromkeys(_OUR_PARTS.get(run["experiment"], ()), _OURS)
            runs[folder] = {**run, "authors": dict(run.get("authors", ours))}
    # A run stored without its hosts goes to the first that resumes it or reuses its replies.
    return {
        folder: {"hosts": hosts[folder.name], **run} if folder.name in hosts else run
        for folder, run in runs.items()
    }


def run_folder(results: Path, header: Json, stored: Stored) -> Path:
    """The first folder for these requests whose episodes are not someone else's to change."""
    taken = []
    for folder in _candidates(results, header, stored):
        theirs = stored[folder]["authors"] if folder in stored else {}
        parts = [part for part, own in header["authors"].items() if theirs.get(part, own) != own]
        if not parts:
            break
        taken.append(f"{folder} has another script's {listed(parts, most=3)}, and stays as it is.")
    if not folder.exists():
        for notice in (*taken[:1], *_other_engines(header, stored)):
            say(f"This starts a new folder: {notice}")
    return folder


def lenders(folder: Path, header: Json, stored: Stored) -> Stored:
    """The other runs that would have got the same reply to the same request.

    One with no second model sent only requests for the main one, so it can lend to a run with two.
    """
    return {
        other: run
        for other, run in stored.items()
        if other != folder
        and any(
            _same(("name", "settings", "models"), _identity(run), _identity(own))
            and _on_same_hosts(run, own)
            for own in (header, {**header, "second_model": None, "hosts": header["hosts"][:1]})
        )
    }


def _identity(run: Json) -> Json:
    identity = {key: run[key] for key in ("experiment", "name", "settings", "suite")}
    models = [run["model"], *filter(None, [run["second_model"]])]
    return {**identity, "models": [dict(model["identity"]) for model in models]}


def _same(keys: tuple[str, ...], one: Json, other: Json) -> bool:
    return all(one.get(key) == other.get(key) for key in keys)


def _on_same_hosts(run: Json, header: Json) -> bool:
    return bool(run.get("hosts", header["hosts"]) == header["hosts"])


def _candidates(results: Path, header: Json, stored: Stored) -> Iterator[Path]:
    """Named by all that can change the reply to a request, and then numbered."""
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


def _other_engines(header: Json, stored: Stored) -> Iterator[str]:
    """For each run that this command would have continued on another engine, how to."""
    for folder, run in stored.items():
        if not _same(("experiment", "name", "settings", "suite"), run, header):
            continue
        roles = [role for role in ("model", "second_model") if run[role] or header[role]]
        if not all(
            run[role] and header[role] and _same_model(run[role], header[role]) for role in roles
        ):
            continue
        ways = [_way_back(run[role]["identity"], header[role]["identity"]) for role in roles]
        if any(ways) and _on_same_hosts(run, header):
            yield f"{folder} holds the same run, made {next(filter(None, ways))}"


def _same_model(one: Json, other: Json) -> bool:
    old, new = one["identity"], other["identity"]
    if hashes := tuple(key for key in ("sha256", "digest") if old.get(key) and new.get(key)):
        return _same(hashes, old, new)
    return _same(("name",), one, other)


def _way_back(old: Json, new: Json) -> str | None:
    engine, build = old.get("engine"), old.get("build")
    started_by_us = "sha256" in old
    if engine != new.get("engine") or started_by_us != ("sha256" in new):
        flags = f"--engine {engine}" if started_by_us else "that server's --base-url"
        if started_by_us and not _same(("context",), old, new):
            flags += f" --ctx {old.get('context')}"
        flags += " and no --base-url" * (started_by_us and "sha256" not in new)
        made = f"with the {engine} engine" + (f" ({build})" if build else "")
        return f"{made}. To continue it, repeat the command with {flags}."
    if build != new.get("build"):
        made = f"with {engine} build {build}, not {new.get('build')}"
        return f"{made}. To continue it, go back to that build."
    if not _same(("template", "adapter", "stop"), old, new):
        source = "the Kestrel Bench release" if started_by_us else "the template and release"
        return f"with another chat template or adapter. To continue it, use {source} that made it."
    return None
