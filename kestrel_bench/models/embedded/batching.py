"""Turns prompts into replies, several at a time.

Writing one token means fetching every weight from memory, so one pass that serves several tokens
costs less than a pass for each. Prompts are still read one after another, which lets each find the
one before it in the cache.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle, islice
from queue import SimpleQueue

from kestrel_bench.models.embedded.llama import Llama, Slot
from kestrel_bench.models.embedded.prefix_cache import PrefixCache

LANES = 4  # llama.cpp's CPU kernels work on four tokens at a time
_GUESSES = ((96, 31), (32, 7), (10, 3))  # tokens matched, tokens guessed


@dataclass(frozen=True)
class Order:
    prompt: tuple[int, ...]
    limit: int
    temperature: float
    seed: int


@dataclass
class Written:
    reply: list[int]
    cached: int  # tokens of the prompt that were not read again
    reading: float = 0  # seconds


@dataclass
class _Job:
    order: Order
    done: Future[Written] = field(default_factory=Future)
    written: Written = field(default_factory=lambda: Written([], 0))
    resources: ExitStack = field(default_factory=ExitStack)
    sample: Callable[[int], int] = field(init=False)  # once its prompt is read


class Batcher:
    """One thread owns the model, and any other may `submit` to it.

    `pass_cost` is what sharing a pass saves, in tokens of context that take as long to attend to.
    """

    def __init__(self, llama: Llama, cache: PrefixCache | None, pass_cost: int) -> None:
        self._llama = llama
        self._cache = cache
        self._pass_cost = pass_cost
        self._waiting: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: dict[Slot, _Job] = {}
        self._stopped = threading.Event()
        self.activity = ""
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, order: Order) -> Future[Written]:
        self._waiting.put(job := _Job(order))
        return job.done

    def stop(self) -> None:
        """Return once the model is out of use. Every order must be done, and none may follow."""
        self._waiting.put(None)
        self._stopped.wait()
        self._cache = None

    def _serve(self) -> None:
        while True:
            free = [slot for slot in self._llama.slots if slot not in self._jobs]
            if self._jobs and (not free or self._waiting.empty()):
                try:
                    self._advance()
                except Exception as error:
                    for slot in list(self._jobs):
                        self._release(slot).done.set_exception(error)
            elif job := self._waiting.get():
                try:
                    self._start(job, free)
                except Exception as error:
                    self.activity = ""
                    job.resources.close()
                    job.done.set_exception(error)
            else:
                self._stopped.set()
                return

    def _start(self, job: _Job, free: Sequence[Slot]) -> None:
        llama, cache, prompt = self._llama, self._cache, job.order.prompt
        started = time.perf_counter()
        slot = cache.resume(prompt, free) if cache else free[0]
        job.written.cached = len(slot.tokens) if cache else 0
        slot.rewind(job.written.cached)
        for stop in [*(cache.save_points(prompt, slot) if cache else []), len(prompt)]:
            while (done := len(slot.tokens)) < stop:
                self.activity = f"reading {done}/{len(prompt)}"
                llama.read({slot: prompt[done : min(stop, done + llama.batch)]})
            if cache and stop < len(prompt):
                cache.save(slot)
        job.written.reading = time.perf_counter() - started
        sampler = llama.sampler(job.order.temperature, job.order.seed)
        job.sample = job.resources.enter_context(sampler)
        first = job.sample(-1)
        self._jobs[slot] = job
        self._append(slot, first)

    def _advance(self) -> None:
        """Add at least one token to every reply."""
        self.activity = "wrote " + "+".join(str(len(j.written.reply)) for j in self._jobs.values())
        lengths = {slot.number: len(slot.tokens) for slot in self._jobs}
        for numbers in _passes(lengths, self._pass_cost):
            slots = [self._llama.slots[number] for number in numbers]
            if together := len(slots) > 1:
                self._write_together(slots)
            for slot in filter(self._jobs.__contains__, slots):
                job = self._jobs[slot]
                reply = job.written.reply
                guessing = self._cache and self._llama.rewinds
                room = job.order.limit - len(reply) - 1 if guessing else 0
                guess = _guess([*slot.tokens, reply[-1]], room)
                # Beside other replies, only the surest guess is worth a pass of its own.
                if not together or len(guess) == _GUESSES[0][1]:
                    self._write_alone(slot, guess)

    def _write_together(self, slots: Sequence[Slot]) -> None:
        last = {slot: self._jobs[slot].written.reply[-1:] for slot in slots}
        self._llama.read(last, sample_each=True)
        for index, slot in enumerate(slots):
            self._append(slot, self._jobs[slot].sample(index))

    def _write_alone(self, slot: Slot, guess: list[int]) -> None:
        """A guess is read along, and kept only as far as the model itself picks the same."""
        known, job = len(slot.tokens), self._jobs[slot]
        self._llama.read({slot: [job.written.reply[-1], *guess]}, sample_each=True)
        for index, guessed in enumerate([*guess, None]):
            self._append(slot, token := job.sample(index))
            if token != guessed or slot not in self._jobs:
                break
        slot.rewind(known + index + 1)

    def _append(self, slot: Slot, token: int) -> None:
        job = self._jobs[slot]
        job.written.reply.append(token)
        if len(job.written.reply) >= job.order.limit or self._llama.ends_reply(token):
            self._release(slot).done.set_result(job.written)

    def _release(self, slot: Slot) -> _Job:
        job = self._jobs.pop(slot)
        job.resources.close()
        if not self._jobs:
            self.activity = ""
        return job


def _passes(lengths: Mapping[int, int], pass_cost: int) -> list[list[int]]:
    """The slots that share each pass, given the tokens in each busy one.

    llama.cpp makes one pass only over neighbouring slots, and pads them all to the longest. So one
    long conversation would slow the short ones by more than the sharing saves.
    """
    passes: list[list[int]] = []
    for number, length in sorted(lengths.items()):
        if passes and passes[-1][-1] == number - 1:
            longest = max(lengths[other] for other in passes[-1])
            if max(longest - length, (length - longest) * len(passes[-1])) <= pass_cost:
                passes[-1].append(number)
                continue
        passes.append([number])
    return passes


def _guess(tokens: list[int], room: int) -> list[int]:
    """What followed the last time that the text ended as it does now. A longer match dares more."""
    text = "".join(map(chr, tokens)) if room else ""
    for matched, size in _GUESSES:
        if len(text) > matched and (at := text.rfind(text[-matched:], 0, -1)) >= 0:
            return list(islice(cycle(tokens[at + matched :]), min(size, room)))
    return []
