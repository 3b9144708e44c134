"""One run, one source of replies: its host, the model that answers, and the fields it refused."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from kestrel_bench.core.errors import model_changed
from kestrel_bench.core.log import folder_name, read_run, write_whole
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.runs.play import Played, unscored


def run_folder(results: Path, header: Json) -> Path:
    """Named by all that can change the reply to a request, and by nothing else."""
    identity = {key: header[key] for key in ("experiment", "name", "settings", "suite")}
    identity["models"] = [m["identity"] for m in (header["model"], header["second_model"]) if m]
    words, hosts = (header["experiment"], header["model"]["name"], header["name"]), header["hosts"]
    plain = results / folder_name(*words, identity)
    hosted = results / folder_name(*words, {**identity, "hosts": hosts})
    if hosted.exists():
        return hosted
    if (plain / "run.json").exists():
        # A run stored without its hosts goes to the first that resumes it.
        return plain if read_run(plain).get("hosts", hosts) == hosts else hosted
    return hosted if any(hosts) and not plain.exists() else plain


class Provenance:
    """Holds each new episode to the logged ones, whichever process or worker played them."""

    def __init__(
        self,
        folder: Path,
        logged: Iterable[Record],
        models: Mapping[str, Json],
        choices: Mapping[str, ModelChoice],
    ) -> None:
        self._folder, self._run = folder, read_run(folder)
        # Ollama, for one, echoes the name as it was typed. Its identity holds the weights anyway.
        self._echoes = {
            role: (choices[role].model, model["identity"].get("model"))
            for role, model in models.items()
            if model["server"] != "unknown"
        }
        self._names: dict[str, str] = {}
        for record in logged:
            self._names = dict(_answered_as(record)) | self._names
            if self._names.keys() >= models.keys():
                break

    def checked(self, played: Played) -> Played:
        self._note_refusals(played.record)
        for role, name in _answered_as(played.record):
            first = self._names.setdefault(role, name)
            if name != first and name not in self._echoes.get(role, ()):
                return unscored(played, model_changed(first, name))
        return played

    def _note_refusals(self, record: Record) -> None:
        for call in record.calls:
            for field, name in (call.reply or {}).get("refused_fields", {}).items():
                noted = self._run.setdefault("refused_fields", {})
                fields = noted.setdefault(call.request["model"], {})
                if field not in fields:
                    fields[field] = f"sent as {name}" if name else "dropped"
                    say(f"warning: the server refuses {field}, so it is {fields[field]}.")
                    write_whole(self._folder / "run.json", json.dumps(self._run, indent=2) + "\n")


def _answered_as(record: Record) -> list[tuple[str, str]]:
    """For each reply that names its model: "main" or "second", and that name."""
    named = ((call.request["model"], (call.reply or {}).get("model")) for call in record.calls)
    return [(role, name) for role, name in named if name]
