"""Saved states of the model, so that a prefix that it has read is not read again.

A plain transformer's state can be cut back to any token, so one state serves every prefix of its
tokens. A partly recurrent one can only continue from the very point where it was saved.
"""

from collections.abc import Sequence
from typing import Any

from kestrel_bench.models.embedded.llama import Llama

_NEAR = 8  # tokens; reading so few again is cheaper than holding one more state


class PrefixCache:
    def __init__(self, llama: Llama, budget: int) -> None:
        self._llama = llama
        self._budget = budget  # bytes
        self._states: dict[tuple[int, ...], Any] = {}  # the least recently used comes first

    @property
    def size(self) -> int:
        return sum(map(len, self._states.values()))

    def resume(self, prompt: Sequence[int]) -> None:
        """Bring the model to the longest known prefix of `prompt`."""
        wanted = prompt[:-1]  # reading the last token is what gives the logits for the reply
        own = tuple(self._llama.tokens)
        best = max([own, *self._states], key=lambda tokens: self._usable(tokens, wanted))
        length = self._usable(best, wanted)
        state = self._states.pop(best, None) if length else None
        if state is not None:
            self._states[best] = state
        # The end of the last reply is saved only now that it would be lost: a conversation that
        # simply goes on costs no copy.
        if best != own or length < len(own):
            self.save()
        if best != own:
            self._llama.restore(best, state)
        self._llama.rewind(length)

    def save_points(self, prompt: Sequence[int]) -> list[int]:
        """The lengths at which to call `save` while reading the rest of `prompt`."""
        if self._llama.rewinds:
            return []
        # Control tokens mark the messages' boundaries in any template. Where this prompt parts
        # from an earlier one inside a message, a third is likely to part too.
        ends = [at for at, token in enumerate(prompt[:-1], 1) if token in self._llama.controls]
        fork = max((shared_length(tokens, prompt[:-1]) for tokens in self._states), default=0)
        points = [len(self._llama.tokens)]
        for point in sorted([*ends, fork]):
            if point >= points[-1] + _NEAR:
                points.append(point)
        return points[1:]

    def save(self) -> None:
        """Keep the model's present state, if it is new and fits the budget."""
        tokens = tuple(self._llama.tokens)
        if not tokens or any(self._usable(kept, tokens) == len(tokens) for kept in self._states):
            return
        size = self._llama.state_size()
        if size > self._budget:
            return
        if self._llama.rewinds:
            for covered in [kept for kept in self._states if kept == tokens[: len(kept)]]:
                del self._states[covered]
        while self.size + size > self._budget:
            del self._states[next(iter(self._states))]
        self._states[tokens] = self._llama.save()

    def _usable(self, tokens: Sequence[int], prompt: Sequence[int]) -> int:
        """How much of `prompt` the state after `tokens` spares us."""
        shared = shared_length(tokens, prompt)
        return shared if self._llama.rewinds or shared == len(tokens) else 0


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    differences = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
