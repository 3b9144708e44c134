"""The judge's calls: within the run's budget, and logged in judge.jsonl, which is their cache."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from kestrel_bench.core.client import Client, Exchange, Live, request_text
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.log import read_run
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import UNREADABLE, Record
from kestrel_bench.core.replies import Reply
from kestrel_bench.core.text import count
from kestrel_bench.grading.judge import Judge
from kestrel_bench.grading.marks import Marks
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs.command import Command
from kestrel_bench.runs.header import update_header

_FILE = "judge.jsonl"
_OUTAGE = 3  # failed calls in a row, after which the judge's server is left alone


class Judging:
    """The judge's work during one command. It writes its marks to `marks`."""

    def __init__(self, model: Model, command: Command, marks: Marks) -> None:
        self.judge = Judge(model.name, self._ask, marks)
        self._model, self._folder, self._suite = model, command.folder, command.plan.suite
        self._live = Live({"judge": model}, model.slots, command.meter.spend)
        own, every = self._folder.glob(_FILE), self._folder.parent.glob(f"*/{_FILE}")
        self._cache = dict(_replies_in(own if command.is_fresh else sorted(every)))
        self._cached_only = False
        self._calls = self._tokens = self._failures = 0
        self._in_flight: dict[str, threading.Lock] = {}
        self._writing = threading.Lock()

    def catch_up(
        self, done: Callable[[], Iterable[Record]], append: Callable[[Record], None]
    ) -> None:
        """Judge the episodes that the log has already. Tests go first, as the budget may end."""
        for self._cached_only in (True, False):  # so a repeated command picks the same tests
            self.judge.check_on_references(self._suite.questions if self._suite else ())
            for record in done():
                if not record.unsure:
                    self.judge.settle(record)
        with progress(sum(record.unsure for record in done()), "open marks") as show:
            for number, record in enumerate(record for record in done() if record.unsure):
                show(number, f"judge {self._model.name}")
                if (settled := self.judge.settle(record)) != record:
                    append(settled)

    def close(self) -> None:
        """Stop the judge's calls, say what they cost, and note in run.json how often it agreed."""
        self._live.stopped.set()
        name = self._model.name
        if (tested := self.judge.agreement())["checks"] and self._folder.exists():
            judges = read_run(self._folder)["judges"]
            if tested["checks"] >= judges.get(name, tested)["checks"]:  # keep the fuller test
                update_header(self._folder, judges={**judges, name: tested})
        took = f"{count(self._calls, 'call')} and {count(self._tokens, 'token')}"
        say(f"The judge {name} took {took}, which are in no pattern's cost.")

    def _ask(self, request: Json) -> Reply | None:
        client = Client(self._send, {"judge": self._model.context})
        try:
            return client.call({**request, "model": "judge"}, "judge").reply
        except Paused:
            return None
        except ServerError as error:
            say(f"warning: the judge failed, so a mark stays open: {error}")
            self._failures += 1
            if error.gone or self._failures >= _OUTAGE:
                self._live.stopped.set()
            return None

    def _send(self, request: Json) -> Exchange:
        source = [self._model.identity, self._model.details.get("host"), request_text(request)]
        key = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()
        with self._in_flight.setdefault(key, threading.Lock()):
            if key in self._cache:
                return self._cache[key]
            if self._cached_only:
                raise Paused
            exchange = self._live(request)
            if not exchange.error:
                self._cache[key], self._failures = exchange, 0
                self._write(key, request, exchange)
            return exchange

    def _write(self, key: str, request: Json, exchange: Exchange) -> None:
        line: Json = {"key": key, "judge": self._model.name, "request": request}
        line |= {"reply": exchange.response, "fault": exchange.fault, "seconds": exchange.seconds}
        with self._writing, (self._folder / _FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            self._calls += 1
            self._tokens += exchange.usage.total_tokens or 0


@contextmanager
def open_judge(command: Command, marks: Marks) -> Iterator[Judging | None]:
    """Open the judge's model, if the user named one. An error names the judge's own flags."""
    if not (choice := command.settings.judge):
        yield None
        return
    with ExitStack() as stack:
        try:
            model = stack.enter_context(open_model(choice, say))
        except UsageError as error:
            said = str(error).replace("--model", "--judge").replace("--base-", "--judge-base-")
            said = said.replace("KESTREL_API_KEY", choice.key_variable)
            raise UsageError(f"the judge: {said}") from None
        yield stack.enter_context(closing(Judging(model, command, marks)))


def _replies_in(logs: Iterable[Path]) -> Iterator[tuple[str, Exchange]]:
    for line in (line for path in logs for line in path.read_bytes().splitlines()):
        with suppress(*UNREADABLE):  # such as the half of a line that a crash left
            call = json.loads(line)
            yield call["key"], Exchange(call["reply"], call["fault"])
