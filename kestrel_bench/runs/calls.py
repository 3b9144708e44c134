"""How an episode's request gets its reply: from the cache, or from the model within the budget."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from kestrel_bench.core.client import Exchange, Live, Mismatch
from kestrel_bench.core.errors import Paused
from kestrel_bench.core.model import Json, Model, ModelChoice
from kestrel_bench.core.progress import say
from kestrel_bench.core.records import Key
from kestrel_bench.core.tools import TOOLS, Toolbox
from kestrel_bench.models.engines import open_model
from kestrel_bench.runs.budget import Meter
from kestrel_bench.runs.cache import CallKeys, ReplyCache, Sources


@contextmanager
def open_models(choices: Mapping[str, ModelChoice]) -> Iterator[dict[str, Model]]:
    """Open the "main" model, and the "second" if there is one, on this machine."""
    with ExitStack() as stack:
        yield {role: stack.enter_context(open_model(c, say)) for role, c in choices.items()}


def calls_at_once(choice: ModelChoice, model: Model) -> int:
    if choice.exact:
        return 1
    if model.server == "embedded":  # further calls would only queue for its slots
        return model.slots
    return choice.jobs or model.slots


class Caller:
    """What all of a command's episodes share to make their calls."""

    def __init__(
        self,
        models: Mapping[str, Model],
        jobs: int,
        meter: Meter,
        cache: ReplyCache,
        sources: Sources,
    ) -> None:
        self.models, self.jobs, self.meter = models, jobs, meter
        self.cache, self.sources = cache, sources
        self.live = Live(models, jobs, meter.spend)
        self._locks: WeakValueDictionary[bytes, threading.Lock] = WeakValueDictionary()
        self._making_lock = threading.Lock()

    def from_cache(self, episode: Key) -> Callable[[Json], Exchange]:
        """Sends nothing: a request that the cache lacks raises `Mismatch`."""
        keys = CallKeys(self.sources, episode)

        def send(request: Json) -> Exchange:
            if not (exchange := self.cache.get(keys(request))):
                raise Mismatch
            return exchange

        return send

    def lock_for(self, key: bytes) -> threading.Lock:
        """A request that is already in flight is waited for, and not sent a second time."""
        with self._making_lock:
            return self._locks.setdefault(key, threading.Lock())


class EpisodeCalls:
    """The `send` of one episode. It pauses the episode when `must_wait` says so."""

    def __init__(
        self,
        caller: Caller,
        episode: Key,
        must_wait: Callable[[float], bool] = lambda spent: False,
        tools: Toolbox | None = None,
    ) -> None:
        self._caller, self._must_wait, self._tools = caller, must_wait, tools
        self._keys = CallKeys(caller.sources, episode)
        self._spent = 0.0  # in the budget's unit; a cached reply is free
        self._agent, self._calls, self._since = "starting", 0, time.monotonic()

    def __call__(self, request: Json) -> Exchange:
        caller, key = self._caller, self._keys(request)
        with caller.lock_for(key):
            if exchange := caller.cache.get(key):
                return exchange
            if self._tools and request["model"] == TOOLS:
                result = self._tools.run(request["name"], request["arguments"])
                exchange = Exchange({"result": result})
            elif self._must_wait(self._spent):
                raise Paused
            else:
                exchange = caller.live(request)
                self._spent += caller.meter.cost(request, exchange)
            if not exchange.error:
                caller.cache.put(key, request, exchange)
            return exchange

    def note_agent(self, agent: str) -> None:
        self._agent, self._calls, self._since = agent or "agent", self._calls + 1, time.monotonic()

    def activity(self) -> str:
        return f"{self._agent}, call {self._calls}, {time.monotonic() - self._since:.0f} s"
