"""Where a failure's point went: change one thing, and see whether the answer comes right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kestrel_bench.core.client import Exchange, request_text
from kestrel_bench.core.episode import Episode
from kestrel_bench.core.errors import Paused, ServerError
from kestrel_bench.core.experiment import Repairs
from kestrel_bench.core.model import Json
from kestrel_bench.core.records import LoggedCall, Record
from kestrel_bench.core.replies import Reply, read_reply
from kestrel_bench.core.suite import Document
from kestrel_bench.core.task import Task
from kestrel_bench.grading.marks import Answer
from kestrel_bench.runs.command import Command, EpisodeCalls
from kestrel_bench.runs.play import Planned
from kestrel_bench.suites.passages import searcher

_LIMITS = ("cut_off", "step_limit", "context_overflow")
# A repeated call has no tools, so that it must answer and can't ask for more.
_DROPPED = ("tools", "tool_choice", "parallel_tool_calls", "fresh")
_BYTES_PER_TOKEN = 3  # few, so that documents that seem to fit do fit
_DOCUMENTS_SHARE = 3 / 4  # of the context; the rest is for the conversation and the reply
_UNKNOWN_CONTEXT = 16_384

MARKS_FILE = "repair_marks.csv"  # in the run's folder, so that it can change no episode's mark

_UNSURE = (
    f"code can't mark the repaired reply. Write right or wrong in the run's {MARKS_FILE} and "
    "repeat the command, or add --judge MODEL"
)
_TOO_LONG = "the repaired call doesn't fit the context"
_NO_SUCH_CALL = "the answer is in no reply of the main model, so there is no call to repeat"
_NO_PASSAGE = "the documents don't fit the context, and no passage matches the question"
_OUTDATED = "the suite has changed, so repeat the run's command first"
_ALL_DOCUMENTS = "Where a question doesn't name its documents, explain used all of them."
_PASSAGES = "Where the documents don't fit the context, explain used their best passages."


class StaysOpen(Exception):
    """No repair can show where this failure's point went. The message says why."""


def is_failure(record: Record) -> bool:
    """An open mark is no failure yet, and code is not explained."""
    return record.score != 1 and not record.unsure and record.passed is None


def lost_without_a_call(record: Record) -> str | None:
    """Return "form" or "limit" if the log alone shows that."""
    if record.cause == "wrong_format":
        return "form"
    return "limit" if record.ending in _LIMITS or record.cause == "specialist_cut_off" else None


@dataclass(frozen=True)
class Setup:
    """What the repairs of all questions share, and what they have to say at the end."""

    command: Command
    repairs: Repairs
    settle: Callable[[Record], Record]  # marks an unsure repair, if a judge or the user has
    unsure: list[Answer] = field(default_factory=list)  # the repairs that still have no mark
    notes: list[str] = field(default_factory=list)
    why_open: list[str] = field(default_factory=list)
    errors: list[ServerError] = field(default_factory=list)


class QuestionRepairs:
    """The repairs of one question's failures. `episodes` are all that the run has for it."""

    def __init__(self, setup: Setup, task: Task, episodes: Sequence[Record]) -> None:
        self._setup, self._episodes = setup, episodes
        self._documents = _needed(setup, task)
        self._task = replace(task, suite=replace(task.suite, documents=self._documents))

    def explain_all(self) -> list[Record]:
        """Try each failure that is still open, and return the records that this changed."""
        changed = []
        for record in (each for each in self._episodes if is_failure(each) and not each.lost_to):
            lost_to, repairs = None, list[Json]()
            try:
                lost_to = self._explain(record, repairs)
            except StaysOpen as reason:
                self._setup.why_open.append(str(reason))
            except Paused:
                pass  # a later failure may need no new call
            except ServerError as error:
                self._setup.errors.append(error)
                if error.gone or error.retry:  # it has been retried already
                    self._setup.command.live.stopped.set()
            if repairs and (lost_to or repairs != record.repairs):
                changed.append(record.with_fields(lost_to=lost_to, repairs=repairs))
        return changed

    def _explain(self, record: Record, repairs: list[Json]) -> str:
        """Return the failure's `lost_to`, and add each repair to `repairs` as it is made."""
        if self._is_outdated(record):
            raise StaysOpen(_OUTDATED)
        if not self._documents:
            raise StaysOpen(_NO_PASSAGE)
        if self._lacked_a_document(record) and (index := self._answering_call(record)) is not None:
            repairs.append(self._with_documents(record, index))
            if _came_right(repairs[-1]):
                return "documents"
        repairs.append(self._alone())
        return "handoff" if _came_right(repairs[-1]) else "model"

    def _is_outdated(self, record: Record) -> bool:
        now = self._graded(record, lambda episode: "", _no_call)
        return now.expected != record.expected or record.turns not in ([], now.turns)

    def _lacked_a_document(self, record: Record) -> bool:
        """The passage that a question quotes counts for its document."""
        texts = {str(m["content"]) for call in record.calls for m in call.request["messages"]}
        read = " ".join(" ".join(texts).split())
        quote = " ".join(self._task.data.quote.split())
        if quote and quote in read and len(self._task.data.docs) < 2:
            return False
        lines = (line for doc in self._documents for line in doc.text.splitlines())
        return any(" ".join(line.split()) not in read for line in lines)

    def _answering_call(self, record: Record) -> int | None:
        """The last call whose reply has an answer, if the episode had one, and else the last.

        None if that reply was right already, so that the answer was spoilt after it.
        """
        for index, call in reversed(list(enumerate(record.calls))):
            logged = self._graded(record, _sending(call.request, call), _replying(call.exchange))
            has_answer = logged.ending == "answered" or record.ending != "answered"
            if has_answer and call.request["model"] == "main":
                return None if logged.score == 1 else index
        raise StaysOpen(_NO_SUCH_CALL)

    def _with_documents(self, record: Record, index: int) -> Json:
        """Repeat a call, with the documents that it didn't hold added to its system prompt."""
        call = record.calls[index]
        lacking = [doc for doc in self._documents if doc.name not in call.docs]
        handout = self._setup.repairs.handout(lacking)
        first, *rest = call.request["messages"]
        if first["role"] == "system" and isinstance(first["content"], str):
            messages = [{**first, "content": f"{first['content']}\n\n{handout}"}, *rest]
        else:
            messages = [{"role": "system", "content": handout}, first, *rest]
        kept = {name: value for name, value in call.request.items() if name not in _DROPPED}
        pattern = _sending({**kept, "messages": messages}, call)
        return self._repair("documents", index, record, pattern)

    def _alone(self) -> Json:
        """The fresh agent's try, which all patterns and seeds share through the reply cache."""
        for repair in (repair for record in self._episodes for repair in record.repairs):
            if repair["step"] == "alone" and repair["right"] is not None:
                return repair
        first = min(self._episodes, key=lambda record: record.seed).with_fields(pattern="")
        return self._repair("alone", None, first, self._setup.repairs.alone)

    def _repair(
        self, step: str, index: int | None, record: Record, pattern: Callable[[Episode], Any]
    ) -> Json:
        key = record.key._replace(condition=step)
        live = EpisodeCalls(self._setup.command, key, must_wait=lambda spent: False)
        exchanges = (pair for each in self._episodes for pair in each.exchanges())
        logged = {request_text(request): exchange for request, exchange in exchanges}

        def send(request: Json) -> Exchange:
            # Asked again, another build or sample might get right what was not changed at all.
            return logged.get(request_text(request)) or live(request)

        result = self._graded(record, pattern, send)
        result = self._setup.settle(result) if result.unsure else result
        if result.unsure and (answer := Answer.of(result)):
            self._setup.unsure.append(answer)
        if result.ending == "context_overflow":
            raise StaysOpen(_TOO_LONG)
        last = result.calls[-1]
        reply = read_reply(last.request, last.reply, last.usage, None) if last.reply else Reply()
        return {
            "step": step,
            "call": index,
            "messages": last.request["messages"],
            "reply": reply.content,
            "right": None if result.unsure else result.score == 1,
        }

    def _graded(
        self, record: Record, pattern: Callable[[Episode], Any], send: Callable[[Json], Exchange]
    ) -> Record:
        """Play a pattern in this record's place, and have the experiment's grader mark it."""
        config = self._setup.command.config
        experiment = replace(config.experiment, patterns={record.pattern: pattern})
        planned = Planned(record.pattern, self._task, record.seed, record.options)
        played = replace(config, experiment=experiment).play(planned, send)
        if played.error or played.record.unfinished:
            raise played.error or Paused
        if played.record.score is None:
            raise StaysOpen(f"the repair raised {played.record.explanation}")
        return played.record


def _needed(setup: Setup, task: Task) -> tuple[Document, ...]:
    """The documents that a question needs. If they have to be guessed, a note says so."""
    names, context = task.data.docs, setup.command.config.contexts["main"] or _UNKNOWN_CONTEXT
    documents = tuple(doc for doc in task.suite.documents if doc.name in names or not names)
    tokens = sum(len(doc.text.encode()) for doc in documents) / _BYTES_PER_TOKEN
    if tokens <= _DOCUMENTS_SHARE * context:
        setup.notes.extend([] if names else [_ALL_DOCUMENTS])
        return documents
    setup.notes.append(_PASSAGES)
    found = (text.partition("\n") for text in searcher(documents)("\n".join(task.turns)))
    return tuple(Document(title, "", text) for title, _, text in found)


def _came_right(repair: Json) -> bool:
    if repair["right"] is None:
        raise StaysOpen(_UNSURE)
    return bool(repair["right"])


def _sending(request: Json, original: LoggedCall) -> Callable[[Episode], Any]:
    """A pattern that makes this one call."""
    return lambda episode: episode.client.call(request, original.agent).reply


def _replying(exchange: Exchange) -> Callable[[Json], Exchange]:
    return lambda request: exchange


def _no_call(request: Json) -> Exchange:
    raise Paused
