"""Hands out llama-server's slots so that a prompt which they share is read only once.

When a slot gets a new request, the server copies the slot's old prompt into its prompt cache, and
then moves the best match out of that cache into the slot. As the match is moved and not copied, a
second slot finds nothing and reads the shared prompt again, which on a CPU can take minutes.

So a slot that takes on another opening (system prompt and tools) first reads its prompt, and is
then given the same prompt again, which leaves a copy in the cache for the next slot.
"""

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from kestrel_bench.core.model import Json
from kestrel_bench.core.replies import as_object, read_usage

# While one slot reads, the others hardly write. So that a run's first result doesn't wait for four
# prompts, a request that finds the server idle has it to itself for up to this many seconds.
_HEAD_START = 60


@dataclass
class _Slot:
    number: int
    opening: str = ""
    messages: str = ""


class SharedPrompts:
    """A `Model.complete` for a server that consults its prompt cache at every request."""

    def __init__(self, complete: Callable[[Json], Json], slots: int) -> None:
        self._complete = complete
        self._free = [_Slot(number) for number in range(slots)]  # the longest idle comes first
        self._slots, self._freed = slots, threading.Condition()
        self._head_start_over = threading.Event()
        self._reading = threading.Lock()  # reading takes every core, so to take turns costs nothing

    def __call__(self, body: Json) -> Json:
        opening = json.dumps([body["messages"][0], body.get("tools")])
        messages = json.dumps(body["messages"])
        slot, alone = self._take(opening, messages)
        try:
            request, first = {**body, "id_slot": slot.number}, None
            if slot.opening != opening:
                if not alone and not self._head_start_over.wait(_HEAD_START):
                    self._head_start_over.set()
                first = self._read(slot, request)
            slot.opening, slot.messages = opening, messages
            response = self._complete(request)
            return _with_reading_of(first, response) if first else response
        finally:
            with self._freed:
                self._head_start_over.set()
                self._free.append(slot)
                self._freed.notify()

    def _take(self, opening: str, messages: str) -> tuple[_Slot, bool]:
        """The free slot that holds the most of this prompt, and whether all were free."""

        def held(slot: _Slot) -> int:
            shared = os.path.commonprefix([slot.messages, messages])  # noqa: RUF071 (no paths)
            return len(shared) if slot.opening == opening else 0

        with self._freed:
            self._freed.wait_for(lambda: self._free)
            if alone := len(self._free) == self._slots:
                self._head_start_over.clear()
            slot = max(self._free, key=held)
            self._free.remove(slot)
        return slot, alone

    def _read(self, slot: _Slot, request: Json) -> Json:
        """Have the slot read the prompt and copy it to the cache. Returns the first response."""
        with self._reading:
            slot.opening = ""  # in case the reading fails
            first = self._complete({**request, "max_tokens": 1})
            self._complete({**request, "max_tokens": 1})
        return first


def _with_reading_of(first: Json, response: Json) -> Json:
    """Report the tokens that were cached before `first` read the rest, and the time that took."""
    cached = read_usage(first).cached_tokens or 0
    response["usage"]["prompt_tokens_details"] = {"cached_tokens": cached}
    timings = as_object(first.get("timings"))
    reading = {key: timings[key] for key in timings if key.startswith(("cache_", "prompt_"))}
    response["timings"] = as_object(response.get("timings")) | reading
    return response
