"""One run, one source of replies: the model that answers, and the fields it refused."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from kestrel_bench.core.errors import model_changed
from kestrel_bench.core.log import read_run, write_whole
from kestrel_bench.core.model import Json, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Record
from kestrel_bench.runs.play import Played, unscored


class Provenance:
    """Holds each new episode to the logged ones, whichever process or worker played them."""

    def __init__(
        self,
        folder: Path,
        logged: Iterable[Record],
        models: Mapping[str, Json],
        choices: Mapping[str, ModelChoice],
    ) -> None:
        self._folder = folder
        self._refused: set[tuple[str, str]] = set()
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

    def fits(self, record: Record) -> bool:
        """Whether an episode from elsewhere may join this run."""
        return self.checked(Played(record)).error is None

    def _note_refusals(self, record: Record) -> None:
        for call in record.calls:
            role = call.request["model"]
            for field, name in (call.reply or {}).get("refused_fields", {}).items():
                if (role, field) in self._refused:
                    continue
                self._refused.add((role, field))
                run = read_run(self._folder)
                fields = run.setdefault("refused_fields", {}).setdefault(role, {})
                if field not in fields:
                    fields[field] = f"sent as {name}" if name else "dropped"
                    say(f"warning: the server refuses {field}, so it is {fields[field]}.")
                    write_whole(self._folder / "run.json", json.dumps(run, indent=2) + "\n")


def _answered_as(record: Record) -> list[tuple[str, str]]:
    """For each reply that names its model: "main" or "second", and that name."""
    named = ((call.request["model"], (call.reply or {}).get("model")) for call in record.calls)
    return [(role, name) for role, name in named if name]
