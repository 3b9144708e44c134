"""run.json: what a run is, and what its commands have learnt since."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from itertools import chain, pairwise
from pathlib import Path

from kestrel_bench import sandbox
from kestrel_bench.core.log import FORMAT, read_run, write_whole
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import say, typed_program
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import problem_name
from kestrel_bench.models import hardware
from kestrel_bench.reports.entries import grouped
from kestrel_bench.runs.folders import source_files
from kestrel_bench.runs.plan import Plan, place_of
from kestrel_bench.runs.play import NO_SANDBOX, Planned, RunConfig, texts_in
from kestrel_bench.suites.built_in import SHIPPED
from kestrel_bench.suites.documents import CHARACTERS_PER_TOKEN
from kestrel_bench.suites.load import fingerprint

_OF_A_MODEL = ("name", "server", "context", "identity", "details")
# Each command replaces these.
_LATEST = ("plan", "planned", "last_run", "hosts", "suite_location", "suite_notes")
_PRIVATE = {"--cluster": "ADDRESS", "--extra-body": "JSON"}  # with what stands in for their values
_SHORT_REPLY = 200  # tokens


def new_header(plan: Plan, models: Mapping[str, Model]) -> Json:
    """The run.json that this command would write in an empty folder."""
    experiment, settings, suite = plan.experiment, plan.settings, plan.suite
    is_shipped = settings.suite in SHIPPED.values()
    described = {role: {key: getattr(m, key) for key in _OF_A_MODEL} for role, m in models.items()}
    return {
        "format": FORMAT,
        "experiment": experiment.name,
        "name": settings.name,
        "last_run": datetime.now(timezone.utc).isoformat(timespec="microseconds"),
        "model": described["main"],
        "second_model": described.get("second"),
        "hosts": [model.details.get("host", "") for model in models.values()],
        "settings": {
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens,
            "thinking": settings.thinking,
            "exact": settings.models["main"].exact,
            **({"tools": settings.tools.fingerprint} if settings.tools else {}),
        },
        "fresh": settings.fresh,
        "suite": fingerprint(suite) if suite else None,
        "suite_notes": list(suite.notes) if suite and not is_shipped else [],
        "sandbox": sandbox.mechanism(),
        "hardware": hardware.describe(),
        "machines": [],
        "patterns": list(experiment.patterns),
        "about": experiment.about(),
        "authors": source_files(experiment),
        "baselines": dict(experiment.baselines),
        "not_run": [],
        "prices": {role: price.as_json() for role, price in settings.prices.items()},
    }


def episode_counts(episodes: Sequence[Planned]) -> list[Json]:
    """`planned`: the number of episodes of each condition, round and pattern."""
    groups = grouped(episodes, lambda p: (p.task.condition, p.task.round, p.pattern))
    return [
        {"condition": condition, "round": round_, "pattern": pattern, "episodes": len(own)}
        for (condition, round_, pattern), own in groups.items()
    ]


def outline(episodes: Sequence[Planned], config: RunConfig, command: Sequence[str]) -> Json:
    """`plan`: what a run that may stop early was asked for, which its episodes can't tell."""
    tasks = {place_of(planned.task): planned.task for planned in episodes}.values()
    fields = ("condition", "round", "id", "kind", "cluster", "problem")
    patterns = grouped(episodes, lambda planned: planned.pattern)
    return {
        "options": episodes[0].options if episodes else {},
        "command": [typed_program().replace(str(Path.home()), "~"), *_to_repeat(command)],
        "patterns": list(patterns),
        "unfit": {name: why for name, own in patterns.items() if (why := _unfit(own, config))},
        "seeds": list(dict.fromkeys(planned.seed for planned in episodes)),
        "tasks": [
            {**{name: getattr(task, name) for name in fields}, "words": problem_name(task.turns)}
            for task in tasks
        ],
    }


def _to_repeat(command: Sequence[str]) -> Iterator[str]:
    """The arguments that go on with the run, without a host name, key or home path."""
    split = (word.split("=", 1) if word.startswith("--") else [word] for word in command)
    for before, word in pairwise(["", *chain(*split)]):
        if before.endswith("base-url") or before in _PRIVATE:
            yield _PRIVATE.get(before, "URL")
        elif word != "--fresh":
            yield os.path.relpath(word) if os.path.isabs(word) else word


def _unfit(own: Sequence[Planned], config: RunConfig) -> str | None:
    """Why a pattern can't so much as start its shortest task."""
    request = config.first_request(min(own, key=lambda p: sum(map(len, p.task.turns[:1]))))
    if not request or not (context := config.contexts[request["model"]]):
        return None
    text = "".join(texts_in(request))
    size = len(text.encode(errors="replace")) // CHARACTERS_PER_TOKEN  # bytes suit any script
    why = f"its prompt of about {size:,} tokens can't fit a context of {context:,}"
    return why if size + min(request["max_tokens"], _SHORT_REPLY) > context else None


def save_header(folder: Path, header: Json) -> Json:
    """Merge this command's header into the folder's run.json, and return the result."""
    if not (folder / "run.json").exists():
        _write(folder, header)
    earlier = read_run(folder)
    kept = [each for each in earlier["not_run"] if each["reason"] != NO_SANDBOX]
    return update_header(
        folder,
        **{key: header[key] for key in _LATEST if key in header},
        prices=header["prices"] or earlier["prices"],
        patterns=list(dict.fromkeys([*header["patterns"], *earlier["patterns"]])),
        authors={**earlier["authors"], **header["authors"]},
        about={**earlier["about"], **header["about"]},
        not_run=kept + [each for each in header["not_run"] if each not in kept],
    )


def update_header(folder: Path, **changes: object) -> Json:
    """Change these fields of the folder's run.json, and return all of it."""
    run = {**read_run(folder), **changes}
    _write(folder, run)
    return run


def note_extension(folder: Path, preflight: Json | None) -> None:
    """Note that this machine is about to add episodes, and what the server has passed."""
    run, here = read_run(folder), {"hardware": hardware.describe()}
    looks = run["looks"] + (folder / "summary.json").exists()
    update_header(folder, preflight=preflight, machines=_machines(run, here), looks=looks, **here)


def note_reuse(folder: Path, others: Mapping[Path, Json]) -> None:
    """Note the other runs from which replies were taken, and the machines that timed those."""
    if others:
        run = read_run(folder)
        names = sorted({*run["reused_from"], *(other.name for other in others)})
        update_header(folder, reused_from=names, machines=_machines(*others.values(), run))


def _machines(*runs: Json) -> list[str]:
    """Every machine that timed an episode of these runs; `hardware` is only the latest."""
    names = (run.get("machines", [hardware.name(run["hardware"])]) for run in runs)
    return list(dict.fromkeys(filter(None, chain(*names))))


def note_refused_fields(folder: Path, known: Json, record: Record) -> None:
    """Add to `known`, and to run.json, each field of a request that the server refused."""
    for call in record.calls:
        for field, name in (call.reply or {}).get("refused_fields", {}).items():
            if field not in (fields := known.setdefault(call.request["model"], {})):
                fields[field] = f"sent as {name}" if name else "dropped"
                say(f"warning: the server refuses {field}, so it is {fields[field]}.")
                update_header(folder, refused_fields=known)


def _write(folder: Path, run: Json) -> None:
    write_whole(folder / "run.json", json.dumps(run, indent=2) + "\n")
