"""Test the server for the requests that this run will send, once for each run."""

import json
from collections.abc import Mapping, Sequence

from kestrel_bench.core.errors import UsageError
from kestrel_bench.core.model import Json, Model
from kestrel_bench.core.progress import say
from kestrel_bench.models.preflight import preflight
from kestrel_bench.runs.play import Planned, RunConfig


def run_preflight(
    models: Mapping[str, Model],
    config: RunConfig,
    episodes: Sequence[Planned],
    thinking: bool,
    passed: Json | None = None,
) -> Json | None:
    """Returns what the server has now passed, which this run need not test again."""
    samples = {(p.pattern, p.task.round, p.task.condition): p for p in episodes}.values()
    openings = [(p.pattern, request) for p in samples if (request := config.first_request(p))]
    if not openings:
        return passed
    prompts: dict[str, str] = {}
    for pattern, request in openings:
        texts = [str(message.get("content")) for message in request["messages"]]
        text = "\n".join([*texts, *map(json.dumps, request.get("tools", ()))])
        prompts[pattern] = max(prompts.get(pattern, ""), text, key=len)
    tools = any("tools" in request for _, request in openings)
    size = max(map(len, prompts.values()))
    # Only a context that isn't stated takes calls to test; a longer question needs no new ones.
    fits = all(config.contexts.values()) or size <= 1.1 * (passed or {}).get("characters", 0)
    known = bool(passed and fits and passed["tools"] >= tools)
    needs: Json = {
        "calls": not known,
        "thinking": thinking,
        "needs_tools": tools,
        "prompts": prompts,
        "max_tokens": max(request.get("max_tokens", 0) for _, request in openings),
    }
    if not known:
        say("Preflight: testing the server with a few small calls.")
    findings = list(dict.fromkeys(each for m in models.values() for each in preflight(m, **needs)))
    for finding in findings:
        if not finding.fatal:
            say(f"warning: {finding.message}")
    if fatal := [finding.message for finding in findings if finding.fatal]:
        raise UsageError(f"{' '.join(fatal)} (--no-preflight runs anyway)")
    if known:
        return passed
    before = passed or {"tools": False, "characters": 0}
    return {"tools": tools or before["tools"], "characters": max(size, before["characters"])}
