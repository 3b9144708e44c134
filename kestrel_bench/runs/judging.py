"""The judge's calls: within the run's budget, and logged in judge.jsonl, which is their cache."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kestrel_bench.core.client import Client, Exchange, Live, request_text
from kestrel_bench.core.errors import Paused, ServerError, UsageError
from kestrel_bench.core.log import read_run
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.prices import Price, Prices
from kestrel_bench.core.progress import progress, say
from kestrel_bench.core.records import UNREADABLE, Record
from kestrel_bench.core.replies import Reply
from kestrel_bench.core.suite import Question
from kestrel_bench.core.text import count
from kestrel_bench.grading.judge import Judge
from kestrel_bench.grading.marks import Marks
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.header import update_header

_FILE = "judge.jsonl"
_OUTAGE = 3  # failed calls in a row, after which the judge's server is left alone


@contextmanager
def open_judge(choice: ModelChoice | None) -> Iterator[Model | None]:
    """Open the judge's model, if the user named one. An error names the judge's own flags."""
    with ExitStack() as stack:
        try:
            model = stack.enter_context(open_model(choice, say)) if choice else None
        except UsageError as error:
            said = str(error).replace("--model", "--judge").replace("--base-", "--judge-base-")
            said = said.replace("KESTREL_API_KEY", choice.key_variable if choice else "")
            raise UsageError(f"the judge: {said}") from None
        yield model


def with_judge_price(prices: Prices, price: Price | None) -> Prices:
    """The prices that a budget counts with. The judge's is in no table."""
    return {**prices, "judge": price} if prices and price else prices


class Judging:
    """The judge's work during one command. Closing it notes in run.json how often it agreed."""

    def __init__(self, model: Model, marks: Marks, meter: Meter, folder: Path) -> None:
        self._folder, self._marks = folder, marks
        fresh = read_run(folder)["fresh"]
        logs = [folder / _FILE] if fresh else sorted(folder.parent.glob(f"*/{_FILE}"))
        self._calls = _Calls(model, meter, folder / _FILE, logs)
        self._judge = Judge(model.name, self._calls.ask, marks)

    def mark(self, record: Record) -> Record:
        """Return a record that was just graded, with its mark from marks.csv or from the judge."""
        return self._judge.settle(self._marks.apply(record))

    def catch_up(
        self,
        done: Callable[[], Iterable[Record]],
        questions: Sequence[Question],
        append: Callable[[Record], None],
    ) -> None:
        """Judge the episodes that the log has already. Tests go first, as the budget may end."""
        for self._calls.cached_only in (True, False):  # so a repeated command picks the same tests
            self._judge.check_on_references(questions)
            for record in done():
                if not record.unsure:
                    self._judge.settle(record)
        with progress(sum(record.unsure for record in done()), "open marks") as show:
            for number, record in enumerate(record for record in done() if record.unsure):
                show(number, f"judge {self._judge.name}")
                if (settled := self._judge.settle(record)) != record:
                    append(settled)

    def close(self) -> None:
        """Stop the judge's calls, and say what they cost."""
        calls, name = self._calls, self._judge.name
        calls.live.stopped.set()
        if (tested := self._judge.agreement())["checks"] and self._folder.exists():
            judges = read_run(self._folder)["judges"]
            if tested["checks"] >= judges.get(name, tested)["checks"]:  # keep the fuller test
                update_header(self._folder, judges={**judges, name: tested})
        took = f"{count(calls.made, 'call')} and {count(calls.tokens, 'token')}"
        say(f"The judge {name} took {took}, which are in no pattern's cost.")


class _Calls:
    def __init__(self, model: Model, meter: Meter, log: Path, earlier: Sequence[Path]) -> None:
        self.live = Live({"judge": model}, model.slots, meter.spend)
        self.made = self.tokens = self._failures = 0
        self.cached_only = False
        self._model, self._log = model, log
        self._cache: dict[str, Exchange] = {}
        self._cache.update(reply for path in earlier for reply in _replies_in(path))
        self._in_flight: dict[str, threading.Lock] = {}
        self._writing = threading.Lock()

    def ask(self, request: Json) -> Reply | None:
        client = Client(self._send, {"judge": self._model.context})
        try:
            return client.call({**request, "model": "judge"}, "judge").reply
        except Paused:
            return None
        except ServerError as error:
            say(f"warning: the judge failed, so a mark stays open: {error}")
            self._failures += 1
            if error.gone or self._failures >= _OUTAGE:
                self.live.stopped.set()
            return None

    def _send(self, request: Json) -> Exchange:
        source = [self._model.identity, self._model.details.get("host"), request_text(request)]
        key = hashlib.sha256(json.dumps(source, sort_keys=True).encode()).hexdigest()
        with self._in_flight.setdefault(key, threading.Lock()):
            if key in self._cache:
                return self._cache[key]
            if self.cached_only:
                raise Paused
            exchange = self.live(request)
            if not exchange.error:
                self._cache[key], self._failures = exchange, 0
                self._write(key, request, exchange)
            return exchange

    def _write(self, key: str, request: Json, exchange: Exchange) -> None:
        line: Json = {"key": key, "judge": self._model.name, "request": request}
        line |= {"reply": exchange.response, "fault": exchange.fault, "seconds": exchange.seconds}
        with self._writing, self._log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
            self.made += 1
            self.tokens += exchange.usage.total_tokens or 0


def _replies_in(path: Path) -> Iterator[tuple[str, Exchange]]:
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(*UNREADABLE):  # such as the half of a line that a crash left
            call = json.loads(line)
            yield call["key"], Exchange(call["reply"], call["fault"])
