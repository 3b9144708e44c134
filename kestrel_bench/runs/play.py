"""From a pattern and a task to a record, with a live model or from logged replies."""

import json
import math
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from kestrel_bench import sandbox
from kestrel_bench.core.client import Client, Exchange, Mismatch, Replay
from kestrel_bench.core.episode import Episode, outcome_of
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.experiment import Experiment
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.records import Key, Record, encode_calls, regraded
from kestrel_bench.core.suite import CodingTask, Question
from kestrel_bench.core.task import Task
from kestrel_bench.core.text import as_text
from kestrel_bench.core.tools import Toolbox
from kestrel_bench.grading.diagnosis.endings import explained
from kestrel_bench.proxy.endpoint import Endpoint
from kestrel_bench.runs.settings import DEFAULT_SEED, Settings
from kestrel_bench.sandbox.workspace import Workspace

NO_SANDBOX = "this system has no sandbox for the model's code; --unsafe-no-sandbox runs it anyway"

_UNFINISHED = {
    "ending": "unfinished",
    "score": None,
    "explanation": "The budget stopped this episode. The same command goes on from its last call.",
}


@dataclass(frozen=True)
class Planned:
    """An episode before it is played."""

    pattern: str
    task: Task
    seed: int
    options: Json  # the values of the experiment's flags that made the task

    @property
    def key(self) -> Key:
        return Key(self.task.condition, self.pattern, self.task.round, self.task.id, self.seed)


@dataclass(frozen=True)
class Played:
    record: Record
    error: ServerError | None = None


@dataclass(frozen=True)
class RunConfig:
    """What every episode of a run has in common."""

    experiment: Experiment
    contexts: Mapping[str, int | None]
    jobs: int = 1  # calls at once
    temperature: float = 0.0
    max_tokens: int | None = None
    unsafe: bool = False
    given: frozenset[str] = frozenset()  # as `Settings.given`
    tools: Toolbox | None = None
    mark: Callable[[Record], Record] = field(default=lambda record: record)  # applies marks.csv

    @classmethod
    def of(
        cls, experiment: Experiment, settings: Settings, models: Mapping[str, Model]
    ) -> "RunConfig":
        choice, main = settings.models["main"], models["main"]
        # On the embedded engine, further calls would only queue for its slots.
        jobs = choice.jobs if choice.jobs and main.server != "embedded" else main.slots
        contexts = {role: model.context for role, model in models.items()}
        flags = settings.temperature, settings.max_tokens, settings.unsafe, settings.given
        return cls(experiment, contexts, 1 if choice.exact else jobs, *flags, settings.tools)

    def can_grade(self, task: Task) -> bool:
        return self.unsafe or not task.needs_sandbox or sandbox.mechanism() is not None

    def play(
        self,
        planned: Planned,
        send: Callable[[Json], Exchange],
        note_agent: Callable[[str], None] = lambda agent: None,
    ) -> Played:
        """Run the pattern on the task, with `send` for its requests, and grade the result."""
        episode, task = self._episode(planned, send), planned.task
        episode.client.note_agent = note_agent
        place = {**planned.key._asdict(), "cluster": task.cluster or task.id, "kind": task.kind}
        place["problem"], place["turns"] = task.problem, list(map(str, task.turns))
        place["topic"] = task.topic
        place["drafted_by"] = task.data.drafted_by if isinstance(task.data, Question) else ""

        def record(marks: Json) -> Record:
            calls = encode_calls(episode.calls, episode.in_view)
            calls["tool_results"] = episode.tool_results
            return Record({**place, "stale": False, **marks, "options": planned.options, **calls})

        at_work = "pattern"
        try:
            outcome = outcome_of(self.experiment.patterns[planned.pattern], episode)
            at_work = "grader"
            grade = explained(self.experiment.grade(episode, outcome), episode.calls)
            # Through JSON now, so that a grade that can't be logged fails this episode alone.
            marks = {**vars(grade), "measures": dict(grade.measures)}
            marks = json.loads(json.dumps(marks, allow_nan=False, default=_number))
            return Played(self.mark(record(marks | _texts_to_mark(marks, task))))
        except Paused:
            return Played(record(_UNFINISHED))
        except ServerError as error:
            return Played(record(_error_marks("server", str(error), episode)), error)
        except UsageError:
            raise
        except Exception as error:  # a fault of ours must never be scored as the model's
            return Played(record(_error_marks(at_work, _describe(error), episode)))

    def replay(self, planned: Planned, logged: Record) -> Record | None:
        """The episode graded afresh, if today's code sends exactly the logged requests.

        It is an error if the grader raises, which no new call would mend.
        """
        if logged.unfinished or logged.error_by == "server":
            return None
        replies = Replay(logged.exchanges())
        try:
            played = replace(self, jobs=1).play(planned, replies)
        except Mismatch:
            return None
        finished = played.record.score is not None or played.record.error_by == "grader"
        return regraded(logged, played.record) if finished and replies.used_up else None

    def first_request(self, planned: Planned) -> Json | None:
        """What the episode would send first. No model is called."""
        sent: list[Json] = []

        def note(request: Json) -> Exchange:
            sent.append(request)
            return Exchange(error=ServerError("only a rehearsal"))

        replace(self, jobs=1).play(planned, note)
        return sent[0] if sent else None

    def _episode(self, planned: Planned, send: Callable[[Json], Exchange]) -> Episode:
        sampling = {
            "max_tokens": self.max_tokens or planned.task.max_tokens,
            "temperature": self.temperature,
            "seed": planned.seed,
        }
        tools = self.tools.tools if self.tools else ()
        client = Client(send, self.contexts, sampling=sampling, user_tools=[t.name for t in tools])
        task = planned.task
        file = Workspace(task.data, self.unsafe) if isinstance(task.data, CodingTask) else None
        # Another seed was given once, though perhaps not to the command that replays it now.
        given = self.given if planned.seed == DEFAULT_SEED else self.given | {"seed"}
        endpoint = partial(Endpoint, given=given)
        episode = Episode(task, client, sampling, self.unsafe, self.jobs == 1, file, endpoint)
        episode.tools = tools
        return episode


def texts_in(request: Json) -> list[str]:
    """What the model reads of a request: its tools, and then its messages."""
    tools = map(json.dumps, request.get("tools", ()))
    return [*tools, *(str(message.get("content")) for message in request["messages"])]


def _texts_to_mark(marks: Json, task: Task) -> Json:
    """The answer and the expected one as a person reads them. Any grader may leave a mark open."""
    if not (given := marks["given"] or (as_text(marks["answer"]) if marks["unsure"] else "")):
        return {}
    expected = task.data.expected if isinstance(task.data, Question) else marks["expected"]
    return {"given": given, "reference": as_text(expected)}


def _number(value: object) -> float | str:
    if not isinstance(value, Decimal):
        raise TypeError(f"a grade can't hold a {type(value).__name__}")
    return float(value) if math.isfinite(value) else str(value)  # a model can write 400 digits


def _error_marks(by: str, message: str, episode: Episode) -> Json:
    return {
        "ending": "error",
        "score": None,
        "error_by": by,
        "cause": "error",
        "explanation": message.replace(str(Path.home()), "~"),
        "failed_call": len(episode.calls) - 1 if episode.calls else None,
    }


def _describe(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"
