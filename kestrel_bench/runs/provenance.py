"""One run, one model: a server that answers under another name must not inherit any score."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

from kestrel_bench.core.errors import CallFailed, Paused, model_changed
from kestrel_bench.core.log import Log
from kestrel_bench.core.model import Json, Model, ModelChoice

_HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16}


class ModelNames:
    """The name under which each of a run's models answers."""

    def __init__(self, models: Mapping[str, Model], choices: Mapping[str, ModelChoice]) -> None:
        self._names: dict[str, str] = {}
        # Ollama, for one, echoes the name as it was typed, which says nothing of the model.
        self._echoes = {
            role: (choices[role].model, model.identity.get("model"))
            for role, model in models.items()
            if model.server != "unknown"
        }

    def ask(self, models: Mapping[str, Model]) -> None:
        """One tiny call to each server of an unknown kind: it may list one name and be another."""
        for role in models.keys() - self._echoes.keys():
            try:
                if name := models[role].complete(_HELLO).get("model"):
                    self._names[role] = name
            except (CallFailed, Paused):
                pass  # the run's own calls will say what is wrong

    def conflict(self, log: Log) -> tuple[str, str] | None:
        """The name in this log and the name now, if they differ."""
        pairs = ((name, self._names.get(role, name)) for role, name in _logged(log).items())
        return next((pair for pair in pairs if pair[0] != pair[1]), None)

    def hold_to(self, log: Log, models: Mapping[str, Model]) -> dict[str, Model]:
        """The same models, which fail on a reply under another name than the run's."""
        if names := self.conflict(log):
            raise model_changed(*names)
        self._names |= _logged(log)

        def complete(role: str, body: Json) -> Json:
            response = models[role].complete(body)
            if name := response.get("model"):
                first = self._names.setdefault(role, name)
                if name != first and name not in self._echoes.get(role, ()):
                    error = model_changed(first, name)
                    error.usage = response.get("usage")
                    raise error
            return response

        return {role: replace(m, complete=partial(complete, role)) for role, m in models.items()}


def _logged(log: Log) -> dict[str, str]:
    """The names in the first episodes of a log, which are enough to meet each model."""
    scored = (record for record in log.lines_from(0) if record.score is not None)
    calls = (call for record in islice(scored, 200) for call in record.calls)
    named = [(call.request.get("model"), (call.reply or {}).get("model")) for call in calls]
    return {role: name for role, name in reversed(named) if name}
