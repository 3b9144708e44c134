"""Tests the server on what this run will ask of it, once for each run."""

from collections.abc import Mapping, Sequence

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import say
from kestrel_bench.models.preflight import preflight
from kestrel_bench.runs.play import Planned, RunConfig, texts_in

_MOST_LOADED = 5  # documents that one conversation is expected to load


def run_preflight(
    models: Mapping[str, Model],
    config: RunConfig,
    episodes: Sequence[Planned],
    thinking: bool,
    passed: Json | None = None,
) -> Json | None:
    """Raise `UsageError` if a server is unfit. Returns `passed`, with what it has now passed."""
    prompts: dict[str, int] = {}
    tools, longest, max_tokens = False, 0, 0
    for planned in {(p.pattern, p.task.round, p.task.condition): p for p in episodes}.values():
        if not (request := config.first_request(planned)):
            continue
        text = "\n".join(texts_in(request))
        unseen = [_size(doc.text) for doc in planned.task.suite.documents if doc.text not in text]
        longest = max(longest, _size(text) + sum(sorted(unseen)[-_MOST_LOADED:]))
        prompts[planned.pattern] = max(prompts.get(planned.pattern, 0), _size(text) // 4)
        tools |= "tools" in request
        max_tokens = max(max_tokens, request.get("max_tokens", 0))
    if not prompts:
        return passed
    longest //= 3  # prose takes four bytes a token, but figures and other scripts take fewer
    before, needed = {"tools": False, "tokens": 0, **(passed or {})}, longest + max_tokens
    # A stated context is checked with no call, and a slightly longer question needs no new test.
    fits = all(config.contexts.values()) or needed <= 1.1 * before["tokens"]
    known = bool(passed and fits and before["tools"] >= tools)
    if not known:
        say("Preflight: testing the server with a few small calls.")
    needs: Json = {"thinking": thinking, "needs_tools": tools, "max_tokens": max_tokens}
    needs |= {"prompts": prompts, "longest": longest, "calls": not known}
    findings = dict.fromkeys(each for m in models.values() for each in preflight(m, **needs))
    for finding in findings:
        if not finding.fatal:
            say(f"warning: {finding.message}")
    if fatal := [finding.message for finding in findings if finding.fatal]:
        raise UsageError(f"{' '.join(fatal)} (--no-preflight runs anyway)")
    if known:
        return passed
    return {"tools": tools or before["tools"], "tokens": max(needed, before["tokens"])}


def _size(text: str) -> int:
    return len(text.encode("utf-8", "replace"))
