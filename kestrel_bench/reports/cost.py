"""What a pattern costs: as the server counted it, and under a perfect prefix cache."""

import json
from array import array
from collections.abc import Iterable, Sequence
from statistics import fmean

from kestrel_bench.core.model import Json
from kestrel_bench.core.records import Record
from kestrel_bench.core.replies import read_reply
from kestrel_bench.reports.entries import Entry

_Path = list[tuple[int, int]]  # for each message: the hash and the length of the request up to it
_COUNTED = 1  # a flag: a request ended with this prefix, so the server counted its tokens
_WRITTEN = 2  # a flag: the model wrote this prefix's last message


class PrefixCache:
    """Works out how many prompt tokens a perfect prefix cache would leave one pattern to read.

    The requests form a tree, in which a node is a prefix of whole messages. No text is kept. A
    node's hash includes the seed, the model and the tools, so each of those has its own cache.
    """

    def __init__(self) -> None:
        self._nodes = array("q")  # node, parent, tokens up to its end, flags
        self.episodes = 0

    def add(self, record: Record) -> None:
        """Add the requests of a scored episode whose prompt tokens are known."""
        paths: list[_Path] = []
        counted: dict[int, int] = {}
        written: dict[int, int | None] = {}
        for call in record.calls:
            request, usage = call.request, call.usage
            if usage.prompt_tokens is None:  # rejected as too long, so never read
                continue
            paths.append(path := _path(request, record.seed))
            counted[path[-1][0]] = usage.prompt_tokens
            if call.reply is None:  # read and counted, but the server withheld the reply
                continue
            reply = read_reply(request, call.reply, usage, None)
            node, _ = _extend(path[-1][0], reply.as_message())
            # Reasoning and half a tool call are written, but not sent back.
            whole = reply.ending == "answered" and not call.thinking
            size = usage.completion_tokens if whole else None
            written[node] = None if size is None else usage.prompt_tokens + size

        known = {node: size for node, size in written.items() if size is not None} | counted
        nodes: dict[int, tuple[int, int, int, int]] = {}
        for path in paths:
            parent = 0
            for (node, _), size in zip(path, _sizes(path, known), strict=True):
                flags = _COUNTED * (node in counted) + _WRITTEN * (node in written)
                nodes.setdefault(node, (node, parent, size, flags))
                parent = node
        self._nodes.extend(number for node in nodes.values() for number in node)
        self.episodes += 1

    def tokens_read(self) -> int:
        """The prompt tokens of all the episodes, with each prefix counted once."""
        import numpy as np

        hashes, parents, sizes, flags = np.frombuffer(self._nodes, np.int64).reshape(-1, 4).T
        nodes, first, place = np.unique(hashes, return_index=True, return_inverse=True)

        def anywhere(flag: int) -> np.typing.NDArray[np.bool_]:
            return np.bincount(place, flags & flag, len(nodes)) > 0

        # Episodes may estimate one prefix differently. Averaging makes their order irrelevant.
        trusted = (flags & _COUNTED > 0) | ~anywhere(_COUNTED)[place]
        size = np.rint(np.bincount(place, sizes * trusted) / np.bincount(place, trusted))
        parent = parents[first]
        before = np.where(parent == 0, 0, size[np.searchsorted(nodes, parent) % len(nodes)])
        return int(np.maximum(size - before, 0)[~anywhere(_WRITTEN)].sum())


class Cost:
    """Averages per episode, over the scored episodes that have the count. None if none has."""

    def __init__(self, scored: Sequence[Entry], cache: PrefixCache) -> None:
        self.sent = mean(entry.prompt_tokens for entry in scored)
        self.cached = mean(entry.cached_tokens for entry in scored)
        self.read = mean(
            entry.prompt_tokens - entry.cached_tokens
            for entry in scored
            if entry.prompt_tokens is not None and entry.cached_tokens is not None
        )
        self.written = mean(entry.completion_tokens for entry in scored)
        self.new: float | None = None  # an estimate: written, plus what a perfect cache must read
        if cache.episodes and self.written is not None:
            self.new = cache.tokens_read() / cache.episodes + self.written
        self.seconds = mean(entry.seconds for entry in scored)
        tokens, correct = mean(e.tokens for e in scored), sum(e.correct for e in scored)
        self.tokens_per_correct = tokens * len(scored) / correct if tokens and correct else None
        self.money = mean(entry.money for entry in scored)  # dollars


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are known."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _path(request: Json, seed: int) -> _Path:
    tools = json.dumps(request["tools"]) if request.get("tools") else ""
    node, characters, path = hash((str(seed), request.get("model"), tools)), len(tools), []
    for message in request["messages"]:
        node, length = _extend(node, message)
        characters += length
        path.append((node, characters))
    return path


def _extend(prefix: int, message: Json) -> tuple[int, int]:
    """The node that a message leads to, and the message's length in characters."""
    calls = [str(call["function"]) for call in message.get("tool_calls") or ()]
    parts = (message["role"], str(message.get("content") or ""), *calls)
    return hash((prefix, parts)), sum(map(len, parts))


def _sizes(path: _Path, known: dict[int, int]) -> list[int]:
    """Tokens up to the end of each message: the server's count, or estimated from characters."""
    sizes: list[int] = []
    tokens = characters = 0
    total = known[path[-1][0]]
    for end, (node, reached) in enumerate(path, 1):
        if node in known and (tokens <= known[node] < total or end == len(path)):
            rate = (known[node] - tokens) / (reached - characters)
            sizes += [round(tokens + rate * (at - characters)) for _, at in path[len(sizes) : end]]
            tokens, characters = known[node], reached
    return sizes
