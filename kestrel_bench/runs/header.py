"""run.json: what a run is, and what its commands have learnt since."""

import json
from collections.abc import Mapping
from datetime import datetime, timezone
from itertools import chain
from pathlib import Path

from kestrel_bench import sandbox
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.log import FORMAT, read_run, write_whole
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.core.suite import Suite
from kestrel_bench.models import hardware
from kestrel_bench.runs.folders import source_files
from kestrel_bench.runs.settings import Settings
from kestrel_bench.suites.built_in import SHIPPED
from kestrel_bench.suites.load import fingerprint

NO_SANDBOX = "this system has no sandbox for the model's code; --unsafe-no-sandbox runs it anyway"

_OF_A_MODEL = ("name", "server", "context", "identity", "details")
# Each command replaces these.
_LATEST = ("plan", "planned", "last_run", "hosts", "suite_location", "suite_notes")


def new_header(
    experiment: Experiment, settings: Settings, suite: Suite | None, models: Mapping[str, Model]
) -> Json:
    """The run.json that this command would write in an empty folder."""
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
        "suite_notes": list(suite.notes)
        if suite and settings.suite not in SHIPPED.values()
        else [],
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
    run = {**read_run(folder), **changes}
    _write(folder, run)
    return run


def machines(*runs: Json) -> list[str]:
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
