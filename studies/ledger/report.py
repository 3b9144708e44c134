"""The ledger study's tables and plot."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kestrel_bench.reports.parts import Heading, Part, Plot, Records, table
from studies.shared import average, by_arm, finding, formatted, mean, per_arm

MAIN_CARRIER = " carrier=main"  # ends a condition that differs from another in nothing else


def describe(folder: Path, records: Records) -> Iterator[Part]:
    if not (conditions := by_arm(records)):
        return
    lines = {}
    for condition, arms in conditions.items():
        lines[_in_words(condition)] = {arm: _by_hop(runs, "intact") for arm, runs in arms.items()}
        shares = {arm: mean(r["arrived"] / r["records"] for r in own) for arm, own in arms.items()}
        yield finding(f"Accounts delivered ({_in_words(condition)})", shares, arms)
    labels = "Accounts intact", "Hop (0 is the first agent)"
    yield Plot("ledger.png", "Accounts surely intact after each hop", lines, *labels)
    for condition, arms in conditions.items():
        yield from (Heading(f"What arrived: {_in_words(condition)}"), per_arm(arms, _state))
        for fate in ("intact", "unclear"):
            yield table(
                {f"{fate.title()} after": arm}
                | {f"Hop {hop}": formatted(share) for hop, share in _by_hop(runs, fate).items()}
                for arm, runs in arms.items()
            )
        yield per_arm(arms, _work)
    yield (
        "Delivered is the score: the accounts that the final agent gave back exactly. Intact and "
        "Unclear are what code read in the last handoff; unclear is neither kept nor lost. "
        "Guessed accounts were delivered though that handoff had lost them. An empty run "
        "delivered none. It is an empty success if the handoff surely had none and every call "
        "returned normally, and stopped if the orchestrator raised an alarm. Accounts: runs is the "
        "distribution. Where conditions differ in both accounts and hops, compare the same hop."
    )
    yield from _dial(conditions)


def _in_words(condition: str) -> str:
    words = re.sub(r"records=(\d+) hops=(\d+)", r"\1 accounts, up to hop \2", condition)
    return words.replace(MAIN_CARRIER, " on the main model").replace(" no-", ", no ")


def _dial(conditions: dict[str, dict[str, list[Any]]]) -> Iterator[Part]:
    """What the handoffs cost against what they delivered, with an arm's carriers side by side."""
    sizes: dict[str, dict[tuple[str, str], list[Any]]] = {}
    for condition, arms in conditions.items():
        for arm, runs in arms.items():
            for run in runs:
                cells = sizes.setdefault(condition.removesuffix(MAIN_CARRIER), {})
                cells.setdefault((arm, run.get("carrier", "")), []).append(run)
    for size, cells in sizes.items():
        yield Heading(f"Tokens against accounts: {size}")
        yield table(
            {"Handoff": arm, "Carrier": carrier or None, **_value(cells[arm, carrier])}
            for arm, carrier in sorted(cells)
        )


def _value(runs: list[Any]) -> dict[str, object]:
    tokens, accounts = (mean(run[key] for run in runs) for key in ("handoff_tokens", "arrived"))
    return {
        "Handoff tokens": formatted(tokens, ",.0f"),
        "Accounts delivered": formatted(accounts, ".1f"),
        "Tokens an account": formatted(tokens / accounts if tokens and accounts else None, ",.0f"),
        "Empty": average(run["arrived"] == 0 for run in runs),
        "Fallbacks": sum(run["fallbacks"] for run in runs),
    }


def _share(run: Any, fate: str, hop: int) -> float | None:
    """None for a measure that an earlier release didn't log."""
    return run[fate][hop] / run["records"] if fate in run else None


def _by_hop(runs: list[Any], fate: str) -> dict[int, float | None]:
    hops = range(len(runs[0]["intact"]))
    return {hop: mean(_share(run, fate, hop) for run in runs) for hop in hops}


def _at_the_end(runs: list[Any], fate: str) -> str | None:
    return average(_share(run, fate, -1) if run["stopped_at"] is None else 0 for run in runs)


def _state(runs: list[Any]) -> dict[str, object]:
    spread = sorted(Counter(run["arrived"] for run in runs).items(), reverse=True)
    return {
        "Runs": len(runs),
        "Delivered": average(run["arrived"] / run["records"] for run in runs),
        "Intact": _at_the_end(runs, "intact"),
        "Unclear": _at_the_end(runs, "unclear"),
        "Guessed": average(r["guessed"] / r["records"] if "guessed" in r else None for r in runs),
        "Perfect": average(run["arrived"] == run["records"] for run in runs),
        "Empty": average(run["arrived"] == 0 for run in runs),
        "Empty success": average(run["empty_success"] for run in runs),
        "Stopped": average(run["stopped_at"] is not None for run in runs),
        "Accounts: runs": ", ".join(f"{arrived}: {count}" for arrived, count in spread),
    }


def _work(runs: list[Any]) -> dict[str, object]:
    return {
        "Handoff tokens": average((run["handoff_tokens"] for run in runs), ",.0f"),
        "Answered in head": average(run["in_head"] for run in runs),
        "Answered with tool": average(run["with_tool"] for run in runs),
        "Sent back": sum(run.get("retries", 0) for run in runs),
        "Fallbacks": sum(run["fallbacks"] for run in runs),
    }
