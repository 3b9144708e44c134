"""`draft`: ask a model for questions on each section of a suite's documents.

Every reply goes into a log in the suite's folder, so a repeated command pays for nothing twice.
"""

import json
import os
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from kestrel_bench.authoring.drafting.checks import Draft, Rejected, checked, drafts_in
from kestrel_bench.authoring.drafting.sections import Section, sections_of
from kestrel_bench.core.client import Call, Client, Live
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.prices import dollars
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.replies import read_usage
from kestrel_bench.core.suite import Question
from kestrel_bench.core.text import count, plain
from kestrel_bench.core.threads import DaemonThreads
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.settings import DEFAULT_SEED, Settings
from kestrel_bench.suites.drafted import add_row, drafted_files
from kestrel_bench.suites.load import load_suite

SYSTEM = """You write up to 3 quiz questions on a company's rules, each on a different fact, as a \
customer or colleague would ask them. The asker can't see the rules, so a question names its \
subject and every condition. It never contains the answer, and is never a yes/no question. The \
quote is one sentence or table row, copied exactly. The answer is one number with its unit, or a \
few words, copied from the quote. Reply in JSON on one line, like this:
{"questions": [{"quote": "Students keep a DVD for 14 days.", "question": "How long can a student \
keep a library DVD?", "answer": "14 days"}]}"""
# A small model that is shown its earlier questions writes them again, so it is shown what is left.
WHAT_IS_LEFT = "\n\nAsk only about these parts:\n{sentences}"

LOG = "drafting.jsonl"
_REPLY_TOKENS, _THINKING_TOKENS = 600, 4096
_MOST_MISSES = 5  # sections in a row that gave nothing to keep
_MOST_ERRORS = 3  # calls in a row, each after its retries
_CUT_OFF = "the reply was cut off (raise --max-tokens, or turn thinking off)"


def draft(folder: Path, wanted: int, settings: Settings) -> int:
    """Draft until the suite has `wanted` drafted questions. Return 1 if that can't be done."""
    load_suite(folder, may_be_empty=True)  # so that a wrong folder is left without a log
    try:
        lock = FileLock(folder / ".drafting.lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"another draft is writing to {folder}; wait for it") from None
    with lock, (folder / LOG).open("a+b") as file:
        log = _Log(file)
        drafts, stopped = _Drafts(folder, wanted, log), ""
        if drafts.have < wanted:
            with open_model(settings.models["main"], say) as model:
                meter = Meter(settings.budget, settings.prices)
                try:
                    stopped = _ask_all(drafts, _Writer(model, settings, meter, log))
                except Paused:
                    say("Repeat the command to go on, with the whole budget again.")
                except KeyboardInterrupt:
                    stopped = "Interrupted. The same command resumes."
                if settings.budget:
                    say(meter.summary())
        if price := settings.prices.get("main"):
            costs = (price.of_usage(read_usage(line.get("response") or {})) for line in log.lines)
            say(f"This suite's drafts have cost {dollars(sum(filter(None, costs)))} in all.")
        print(drafts.outcome(), flush=True)
    if stopped:
        say(stopped)
    return int(bool(stopped))


class _Log:
    """A line of JSON for every call, and for every draft that was written to the suite."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, text = file, b"\n"
        self.lines: list[Json] = []
        file.seek(0)
        for text in file:
            with suppress(ValueError):  # a kill tore it
                self.lines.append(json.loads(text))
        if not text.endswith(b"\n"):
            file.write(b"\n")

    def append(self, line: Json) -> None:
        self._file.write(json.dumps(line).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        self.lines.append(line)


class _Drafts:
    """The drafts that a suite has, and what became of those that this command read."""

    def __init__(self, folder: Path, wanted: int, log: _Log) -> None:
        self.folder, self.wanted, self._log = folder, wanted, log
        self.suite = load_suite(folder, may_be_empty=True)
        # From the log, so that a draft which the user has deleted or reworded doesn't come back.
        written = [line for line in log.lines if "written" in line]
        self._written = {line["written"] for line in written}
        self._known = [*self.suite.questions, *map(_question, written)]
        quotes = {line.get("quote") for line in written}  # a reviewed draft has no `drafted_by`
        self.have = sum(bool(q.drafted_by) or q.quote in quotes for q in self.suite.questions)
        self.rejected: Counter[str] = Counter()  # by the reason

    def add(self, found: Draft, section: Section, model: str) -> bool:
        """Write a draft to the suite if it passes the checks. Return whether it ever did."""
        if found.question in self._written:
            return True
        try:
            quote, question, answer = checked(found, section, self._known)
        except Rejected as why:
            self.rejected[str(why)] += 1
            return False
        add_row(self.folder, question, answer, section.doc, quote, model)
        self._log.append(line := {"written": question, "answer": answer, "quote": quote})
        self._written.add(question)
        self._known.append(_question(line))
        self.have += 1
        say(f"Kept {self.have} of {self.wanted}: {question} ({answer})")
        return True

    def outcome(self) -> str:
        lines = [f"The suite has {count(self.have, 'drafted question')}."]
        lines += [f"  {number:,} not kept: {why}" for why, number in self.rejected.most_common()]
        if files := ", ".join(map(str, drafted_files(self.folder))):
            lines.append(f"Review {files} in a spreadsheet: correct or delete what is wrong.")
            lines.append("Empty the drafted_by cell of each row that you have checked.")
        lines.append(f"Every call is in {self.folder / LOG}.")
        return "\n".join(map(plain, lines))


def _question(line: Json) -> Question:
    return Question("", (line["written"],), (line.get("answer", ""),), quote=line.get("quote", ""))


class _Writer:
    """The model, behind the log and the budget."""

    def __init__(self, model: Model, settings: Settings, meter: Meter, log: _Log) -> None:
        self.name, self._log = model.name, log
        self._live = Live({"main": model}, 1, meter.spend)
        self._client = Client(self._live, {"main": model.context})
        own = (line for line in log.lines if "ending" in line and line["model"] == model.name)
        self._logged = {json.dumps(line["request"]): line for line in own}
        self._takes_schema = True
        limit = _THINKING_TOKENS if settings.thinking else _REPLY_TOKENS
        self._sampling = {
            "max_tokens": settings.max_tokens or limit,
            "temperature": settings.temperature,
            "seed": DEFAULT_SEED,
        }

    def ask(self, section: Section, left: Sequence[str], tick: Callable[[], None]) -> Json:
        """Return the log's line for a request on these sentences, calling the model if need be."""
        prompt = section.text
        if len(left) < len(section.sentences()):
            prompt += WHAT_IS_LEFT.format(sentences="\n".join(left))
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
        request = {"model": "main", "messages": messages, **self._sampling}
        if logged := self._logged.get(json.dumps(request)):
            return logged | {"replayed": True}
        future = DaemonThreads().submit(self._call, request, left)
        try:
            while not wait([future], timeout=0.5).done:
                tick()
        except KeyboardInterrupt:
            self._live.stopped.set()
            raise
        call = future.result()
        line = {"model": self.name, "request": request, "response": call.exchange.response}
        self._log.append(line := line | {"ending": call.reply.ending, "reply": call.reply.content})
        return line

    def _call(self, request: Json, quotes: Sequence[str]) -> Call:
        """Some hosts refuse a schema. The prompt describes the JSON too, so they go without."""
        if self._takes_schema:
            try:
                return self._client.call(request | {"response_format": _schema(quotes)}, "draft")
            except ServerError as error:
                if error.retry or error.gone:
                    raise
        call = self._client.call(request, "draft")
        self._takes_schema = False
        return call


def _schema(quotes: Sequence[str]) -> Json:
    """The reply's form. A server that enforces it lets the model quote only what is there."""

    def object_of(**fields: Json) -> Json:
        strict = {"required": list(fields), "additionalProperties": False}
        return {"type": "object", "properties": fields, **strict}

    text = {"type": "string"}
    allowed = list(dict.fromkeys(" ".join(quote.split()) for quote in quotes))
    one = object_of(quote={**text, "enum": allowed}, question=text, answer=text)
    schema = object_of(questions={"type": "array", "items": one, "maxItems": 3})
    named = {"name": "questions", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": named}


def _ask_all(drafts: _Drafts, writer: _Writer) -> str:
    """Ask about each section, then about its unquoted sentences. Return why it stopped short."""
    sections = sections_of(drafts.suite.documents)
    queue = deque((section, [each[0] for each in section.sentences()]) for section in sections)
    misses = errors = failed = 0
    with progress(drafts.wanted, "questions") as show:
        while queue:
            section, left = queue.popleft()
            try:
                line = writer.ask(section, left, lambda: show(drafts.have, writer.name))
            except ServerError as error:
                errors, failed = errors + 1, failed + 1
                if errors >= _MOST_ERRORS or error.gone:
                    return f"error: {error}; put the server right and repeat the command."
                say(f"warning: {error}")
                continue
            errors, kept, found = 0, 0, list(drafts_in(line["reply"]))
            for each in found:
                kept += drafts.add(each, section, writer.name)
                if drafts.have >= drafts.wanted:
                    return ""
            is_first = len(left) == len(section.sentences())  # leftovers often give nothing
            if line["ending"] == "cut_off":
                drafts.rejected[_CUT_OFF] += 1
            elif is_first and not found:
                drafts.rejected["the reply held no draft"] += 1
            quoted = {sentence[0] for each in found for sentence in section.around(each.quote)}
            if kept and 0 < len(rest := [each for each in left if each not in quoted]) < len(left):
                queue.append((section, rest))
            misses = 0 if kept else misses + (is_first and not line.get("replayed"))
            if misses >= _MOST_MISSES:
                return (
                    f"error: the model's last {misses} replies gave nothing to keep. Read them in "
                    f"{LOG}; then try a larger model, or repeat the command."
                )
    if failed:
        return f"error: the server failed on {count(failed, 'section')}; repeat the command."
    return (
        f"Only {drafts.have} of {drafts.wanted}: this model finds nothing more to ask. "
        "Add documents, or try another model."
    )
